//! Which registers of a finished body hold a value that is still to be read.
//!
//! Registers are followed 64 at a time, and only through the blocks in which one of those is live.

use ptxsan_ptx::cfg::{Cfg, Control};
use ptxsan_ptx::{Body, Label, Reg};
use smallvec::SmallVec;

use super::builder::BodyBuilder;
use super::text_buffer::{Line, Role};

/// Finding what is live may take this many steps for each line, so that the time stays linear.
const STEPS: usize = 64;
const BATCH: u32 = u64::BITS;

/// Some registers of one batch.
#[derive(Clone, Copy)]
struct Members {
    batch: u32,
    bits: u64,
}

/// The registers of one batch that a block reads before it writes them, and those that it writes.
#[derive(Clone, Copy)]
struct Mention {
    block: usize,
    reads: u64,
    writes: u64,
}

pub(super) struct Liveness {
    /// For each register, the hardware registers that it takes; 0 if it is not followed.
    words: Vec<u8>,
    /// Its statements are the lines.
    cfg: Cfg,
    /// For each block, what is live at its start, in order.
    live_in: Vec<SmallVec<[Members; 3]>>,
}

/// Only a plain number that the assembler cannot make again from nothing needs a register.
fn words(code: &BodyBuilder) -> Vec<u8> {
    let registers = &code.names.registers;
    let (mut writes, mut is_given) = (vec![0u32; registers.len()], vec![false; registers.len()]);
    code.lines.iter().flat_map(|line| code.text_buffer.written(line)).for_each(|reg| writes[reg.0 as usize] += 1);
    for line in code.lines.iter().filter(|line| line.role == Role::Copy) {
        let is_constant = code.text_buffer.read(line).iter().all(|reg| is_given[reg.0 as usize]);
        for reg in code.text_buffer.written(line) {
            is_given[reg.0 as usize] = is_constant && writes[reg.0 as usize] == 1;
        }
    }
    let words = |(register, is_given): (&ptxsan_ptx::Register, bool)| match register.ty.size() {
        size @ (2 | 4 | 8) if register.vector == 1 && !register.is_parameter && !is_given => size.div_ceil(4) as u8,
        _ => 0,
    };
    registers.iter().zip(is_given).map(words).collect()
}

fn control(line: &Line) -> Control {
    match line.role {
        Role::Label(label) => Control::Target(label),
        Role::Branch { to, is_guarded } => Control::Terminator { to, is_guarded },
        _ => Control::Next,
    }
}

impl Liveness {
    /// Of `code`, which was made from `original`. `None` if very many registers are live.
    pub fn new(code: &BodyBuilder, original: &Body) -> Option<Self> {
        let cfg = Cfg::of_rewritten(original, code.names.labels.len(), code.lines.iter().map(control));
        let mut liveness = Self { words: words(code), live_in: vec![SmallVec::new(); cfg.blocks.len()], cfg };
        liveness.spread(code)?;
        Some(liveness)
    }

    /// By batch, in the order of the blocks.
    fn mentions(&self, code: &BodyBuilder) -> Vec<Vec<Mention>> {
        let mut all = Vec::new();
        all.resize_with(self.words.len().div_ceil(BATCH as usize), || Vec::<Mention>::with_capacity(32));
        for (id, block) in self.cfg.blocks.iter().enumerate() {
            let mut mention = |reg: &Reg, is_read: bool| {
                let (mentions, bit) = (&mut all[(reg.0 / BATCH) as usize], 1 << (reg.0 % BATCH));
                let mention = match mentions.last_mut() {
                    Some(last) if last.block == id => last,
                    _ => mentions.push_mut(Mention { block: id, reads: 0, writes: 0 }),
                };
                if is_read { mention.reads |= bit & !mention.writes } else { mention.writes |= bit }
            };
            for line in &code.lines[block.statements.clone()] {
                let is_followed = |reg: &&Reg| self.words[reg.0 as usize] > 0;
                code.text_buffer.read(line).iter().filter(is_followed).for_each(|reg| mention(reg, true));
                code.text_buffer.written(line).iter().filter(is_followed).for_each(|reg| mention(reg, false));
            }
        }
        all
    }

    /// Carries each read backwards, as far as the writes that it may see.
    fn spread(&mut self, code: &BodyBuilder) -> Option<()> {
        let (mut live, mut written) = (vec![0u64; self.cfg.blocks.len()], vec![0u64; self.cfg.blocks.len()]);
        let (mut steps, mut work, mut reached) =
            (STEPS * code.lines.len(), Vec::with_capacity(live.len()), Vec::with_capacity(live.len()));
        for (batch, mentions) in (0..).zip(self.mentions(code)) {
            for &Mention { block, reads, writes } in &mentions {
                (live[block], written[block]) = (reads, writes);
                work.extend((reads != 0).then_some(block));
            }
            reached.clone_from(&work);
            while let Some(block) = work.pop() {
                steps = steps.checked_sub(1)?;
                for &before in &self.cfg.blocks[block].predecessors {
                    let new = live[block] & !written[before] & !live[before];
                    if new != 0 {
                        reached.extend((live[before] == 0).then_some(before));
                        live[before] |= new;
                        work.push(before);
                    }
                }
            }
            for &block in &reached {
                self.live_in[block].push(Members { batch, bits: std::mem::take(&mut live[block]) });
            }
            mentions.iter().for_each(|mention| written[mention.block] = 0);
        }
        Some(())
    }

    fn at_start(&self, block: usize) -> impl Iterator<Item = Reg> {
        self.live_in[block].iter().flat_map(|&Members { batch, bits }| {
            let rest = std::iter::successors(Some(bits), |bits| Some(bits & (bits - 1)).filter(|&rest| rest != 0));
            rest.map(move |bits| Reg(batch * BATCH + bits.trailing_zeros()))
        })
    }

    /// What is live at a label, in order.
    pub fn at(&self, label: Label) -> impl Iterator<Item = Reg> {
        self.cfg.block_at(label).into_iter().flat_map(|block| self.at_start(block))
    }

    /// The hardware registers that `reg` takes.
    pub fn words(&self, reg: Reg) -> u64 {
        self.words[reg.0 as usize].into()
    }

    /// The most [`Liveness::words`] that are live at once among the first `lines` lines, or `enough` if that is less.
    pub fn peak(&self, code: &BodyBuilder, lines: usize, enough: u64) -> u64 {
        let (mut live_in_block, mut peak) = (vec![usize::MAX; self.words.len()], 0);
        for (id, block) in self.cfg.blocks.iter().enumerate().take_while(|(_, block)| block.statements.start < lines) {
            let mut total = 0;
            let mut set = |reg: Reg, is_live: bool| {
                let mark = if is_live { id } else { usize::MAX };
                if (std::mem::replace(&mut live_in_block[reg.0 as usize], mark) == id) != is_live {
                    total = if is_live { total + self.words(reg) } else { total - self.words(reg) };
                    peak = peak.max(total);
                }
            };
            block.successors.iter().for_each(|&next| self.at_start(next).for_each(|reg| set(reg, true)));
            for line in code.lines[block.statements.clone()].iter().rev() {
                code.text_buffer.written(line).iter().for_each(|&reg| set(reg, false));
                code.text_buffer.read(line).iter().for_each(|&reg| set(reg, true));
            }
            if peak >= enough {
                return enough;
            }
        }
        peak
    }
}
