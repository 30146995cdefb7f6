//! Which registers of a finished body hold a value that is still to be read.
//!
//! Registers are followed 64 at a time, and only through the blocks in which one of those is live.

use std::ops::Range;

use ptxsan_ptx::{Body, Label, Reg, Statement};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::code::Code;
use super::sheet::{Line, Role};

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

struct Block {
    lines: Range<usize>,
    /// What is live at its start, in order.
    live: SmallVec<[Members; 3]>,
}

pub(super) struct Liveness {
    /// For each register, the hardware registers that it takes; 0 if it is not followed.
    words: Vec<u8>,
    blocks: Vec<Block>,
    block_of_label: Vec<Option<usize>>,
    /// Each way from one block to another, in order.
    edges: Vec<(usize, usize)>,
}

/// Only a plain number that the assembler cannot make again from nothing needs a register.
fn words(code: &Code) -> Vec<u8> {
    let registers = &code.names.registers;
    let (mut writes, mut is_given) = (vec![0u32; registers.len()], vec![false; registers.len()]);
    code.lines.iter().flat_map(|line| code.sheet.written(line)).for_each(|reg| writes[reg.0 as usize] += 1);
    for line in code.lines.iter().filter(|line| line.role == Role::Copy) {
        let is_constant = code.sheet.read(line).iter().all(|reg| is_given[reg.0 as usize]);
        for reg in code.sheet.written(line) {
            is_given[reg.0 as usize] = is_constant && writes[reg.0 as usize] == 1;
        }
    }
    let words = |(register, is_given): (&ptxsan_ptx::Register, bool)| match register.ty.size() {
        size @ (2 | 4 | 8) if register.vector == 1 && !register.is_parameter && !is_given => size.div_ceil(4) as u8,
        _ => 0,
    };
    registers.iter().zip(is_given).map(words).collect()
}

/// The second of each of the sorted `pairs` whose first is `key`.
fn paired_with(pairs: &[(usize, usize)], key: usize) -> impl Iterator<Item = usize> {
    let rest = &pairs[pairs.partition_point(|&(first, _)| first < key)..];
    rest.iter().take_while(move |&&(first, _)| first == key).map(|&(_, second)| second)
}

impl Liveness {
    /// Of `code`, which was made from `original`. `None` if very many registers are live.
    pub fn new(code: &Code, original: &Body) -> Option<Self> {
        let block_of_label = vec![None; code.names.labels.len()];
        let (blocks, edges) =
            (Vec::with_capacity(2 * code.names.labels.len()), Vec::with_capacity(4 * code.names.labels.len()));
        let mut liveness = Self { words: words(code), blocks, block_of_label, edges };
        liveness.split(&code.lines);
        liveness.connect(&code.lines, original);
        liveness.spread(code)?;
        Some(liveness)
    }

    fn split(&mut self, lines: &[Line]) {
        let ends_a_block =
            |one: &Line, next: &Line| matches!(one.role, Role::Branch { .. }) || matches!(next.role, Role::Label(_));
        let mut start = 0;
        for block in lines.chunk_by(|one, next| !ends_a_block(one, next)) {
            if let Role::Label(label) = block[0].role {
                self.block_of_label[label.0 as usize] = Some(self.blocks.len());
            }
            self.blocks.push(Block { lines: start..start + block.len(), live: SmallVec::new() });
            start += block.len();
        }
    }

    fn connect(&mut self, lines: &[Line], original: &Body) {
        let tables = original.statements.iter().filter_map(|statement| match statement {
            Statement::BranchTargets(label, targets) => Some((*label, targets)),
            _ => None,
        });
        let tables: FxHashMap<Label, &Vec<Label>> = tables.collect();
        for (id, block) in self.blocks.iter().enumerate() {
            let (to, falls_through) = match lines[block.lines.end - 1].role {
                Role::Branch { to, is_guarded } => (to, is_guarded),
                _ => (None, true),
            };
            let targets = to.and_then(|to| tables.get(&to)).map_or(to.as_slice(), |targets| targets);
            let targets = targets.iter().filter_map(|label| self.block_of_label[label.0 as usize]);
            let next = Some(id + 1).filter(|&next| falls_through && next < self.blocks.len());
            self.edges.extend(targets.chain(next).map(|to| (id, to)));
        }
    }

    /// By batch, in the order of the blocks.
    fn mentions(&self, code: &Code) -> Vec<Vec<Mention>> {
        let mut all = Vec::new();
        all.resize_with(self.words.len().div_ceil(BATCH as usize), || Vec::<Mention>::with_capacity(32));
        for (id, block) in self.blocks.iter().enumerate() {
            let mut mention = |reg: &Reg, is_read: bool| {
                let (mentions, bit) = (&mut all[(reg.0 / BATCH) as usize], 1 << (reg.0 % BATCH));
                let mention = match mentions.last_mut() {
                    Some(last) if last.block == id => last,
                    _ => mentions.push_mut(Mention { block: id, reads: 0, writes: 0 }),
                };
                if is_read { mention.reads |= bit & !mention.writes } else { mention.writes |= bit }
            };
            for line in &code.lines[block.lines.clone()] {
                let is_followed = |reg: &&Reg| self.words[reg.0 as usize] > 0;
                code.sheet.read(line).iter().filter(is_followed).for_each(|reg| mention(reg, true));
                code.sheet.written(line).iter().filter(is_followed).for_each(|reg| mention(reg, false));
            }
        }
        all
    }

    /// Carries each read backwards, as far as the writes that it may see.
    fn spread(&mut self, code: &Code) -> Option<()> {
        let mut backwards: Vec<(usize, usize)> = self.edges.iter().map(|&(from, to)| (to, from)).collect();
        backwards.sort_unstable();
        let mut starts = vec![0; self.blocks.len() + 1];
        backwards.iter().for_each(|&(to, _)| starts[to + 1] += 1);
        (1..starts.len()).for_each(|block| starts[block] += starts[block - 1]);

        let (mut live, mut written) = (vec![0u64; self.blocks.len()], vec![0u64; self.blocks.len()]);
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
                for &(_, before) in &backwards[starts[block]..starts[block + 1]] {
                    let new = live[block] & !written[before] & !live[before];
                    if new != 0 {
                        reached.extend((live[before] == 0).then_some(before));
                        live[before] |= new;
                        work.push(before);
                    }
                }
            }
            for &block in &reached {
                self.blocks[block].live.push(Members { batch, bits: std::mem::take(&mut live[block]) });
            }
            mentions.iter().for_each(|mention| written[mention.block] = 0);
        }
        Some(())
    }

    fn at_start(&self, block: usize) -> impl Iterator<Item = Reg> {
        self.blocks[block].live.iter().flat_map(|&Members { batch, bits }| {
            let rest = std::iter::successors(Some(bits), |bits| Some(bits & (bits - 1)).filter(|&rest| rest != 0));
            rest.map(move |bits| Reg(batch * BATCH + bits.trailing_zeros()))
        })
    }

    /// What is live at a label, in order.
    pub fn at(&self, label: Label) -> impl Iterator<Item = Reg> {
        self.block_of_label[label.0 as usize].into_iter().flat_map(|block| self.at_start(block))
    }

    /// The hardware registers that `reg` takes.
    pub fn words(&self, reg: Reg) -> u64 {
        self.words[reg.0 as usize].into()
    }

    /// The most [`Liveness::words`] that are live at once among the first `lines` lines, or `enough` if that is less.
    pub fn peak(&self, code: &Code, lines: usize, enough: u64) -> u64 {
        let (mut live_in_block, mut peak) = (vec![usize::MAX; self.words.len()], 0);
        for (id, block) in self.blocks.iter().enumerate().take_while(|(_, block)| block.lines.start < lines) {
            let mut total = 0;
            let mut set = |reg: Reg, is_live: bool| {
                let mark = if is_live { id } else { usize::MAX };
                if (std::mem::replace(&mut live_in_block[reg.0 as usize], mark) == id) != is_live {
                    total = if is_live { total + self.words(reg) } else { total - self.words(reg) };
                    peak = peak.max(total);
                }
            };
            paired_with(&self.edges, id).for_each(|next| self.at_start(next).for_each(|reg| set(reg, true)));
            for line in code.lines[block.lines.clone()].iter().rev() {
                code.sheet.written(line).iter().for_each(|&reg| set(reg, false));
                code.sheet.read(line).iter().for_each(|&reg| set(reg, true));
            }
            if peak >= enough {
                return enough;
            }
        }
        peak
    }
}
