//! Which registers hold a value that is still to be read.

use ptxsan_ptx::{Body, Instruction, Name, Operand, Reg};
use rustc_hash::FxHashSet;

use super::access::{address_of, for_each_written, is_param};
use super::cfg::{BlockId, Cfg};

/// Finding what is live may take this many steps for each statement, so that the time stays linear.
const STEPS: usize = 64;

/// Calls `visit` on the registers that it reads. A guarded write may leave the old value, so it reads that too.
pub(crate) fn for_each_read(instruction: &Instruction, mut visit: impl FnMut(Reg)) {
    instruction.guard.iter().for_each(|guard| visit(guard.predicate));
    let mut is_written = false;
    for_each_written(instruction, |_| is_written = true);
    for operand in instruction.operands.iter().skip((is_written && instruction.guard.is_none()).into()) {
        operand.for_each_leaf(&mut |leaf| leaf.register().into_iter().for_each(&mut visit));
    }
}

/// For each register, whether it holds a plain number that the assembler cannot make again from nothing.
pub(crate) fn needs_a_register(body: &Body) -> Vec<bool> {
    let (mut writes, mut is_given) = (vec![0u32; body.registers.len()], vec![false; body.registers.len()]);
    for instruction in body.instructions() {
        for_each_written(instruction, |reg| writes[reg.0 as usize] += 1);
    }
    let results: FxHashSet<&Name> = body.variables().map(|variable| &variable.name).collect();
    for instruction in body.instructions() {
        let is_parameter =
            || matches!(address_of(instruction), Some((Operand::Symbol(name, _), _)) if !results.contains(name));
        let mut is_constant =
            matches!(instruction.opcode(), "mov" | "cvta") || is_param(instruction, "ld") && is_parameter();
        if is_constant {
            for_each_read(instruction, |reg| is_constant &= is_given[reg.0 as usize]);
            for_each_written(instruction, |reg| is_given[reg.0 as usize] = is_constant && writes[reg.0 as usize] == 1);
        }
    }
    let is_plain = |index: usize| {
        let register = &body.registers[index];
        register.vector == 1 && matches!(register.ty.size(), 2 | 4 | 8) && !register.is_parameter
    };
    (0..is_given.len()).map(|index| is_plain(index) && !is_given[index]).collect()
}

/// The hardware registers that `reg` takes.
pub(crate) fn words(body: &Body, reg: Reg) -> u64 {
    body.register(reg).ty.size().div_ceil(4)
}

/// The most [`words`] that are ever live at once; `None` if they are very many.
pub(crate) fn peak(body: &Body) -> Option<u64> {
    let (cfg, counts) = (Cfg::new(body), needs_a_register(body));
    let live_in = live_in(body, &cfg, &vec![true; cfg.blocks.len()], &counts)?;
    let (mut live_in_block, mut peak) = (vec![BlockId::MAX; counts.len()], 0);
    for (id, block) in cfg.blocks.iter().enumerate() {
        let mut total = 0;
        let mut set = |reg: Reg, is_live: bool| {
            let was_live =
                std::mem::replace(&mut live_in_block[reg.0 as usize], if is_live { id } else { BlockId::MAX }) == id;
            if counts[reg.0 as usize] && was_live != is_live {
                total = if is_live { total + words(body, reg) } else { total - words(body, reg) };
                peak = peak.max(total);
            }
        };
        block.successors.iter().flat_map(|&next| &live_in[next]).for_each(|&reg| set(reg, true));
        for instruction in
            body.statements[block.statements.clone()].iter().rev().filter_map(|found| found.instruction())
        {
            for_each_written(instruction, |reg| set(reg, false));
            for_each_read(instruction, |reg| set(reg, true));
        }
    }
    Some(peak)
}

/// For each block that `is_asked`, the registers that are live at its start, in order, of those that `count`.
/// `None` if they are very many.
pub(crate) fn live_in(body: &Body, cfg: &Cfg, is_asked: &[bool], counts: &[bool]) -> Option<Vec<Vec<Reg>>> {
    let mut steps = STEPS * body.statements.len();
    // Each register's first mention in each block, and whether that reads it.
    let mut mentions: Vec<(Reg, BlockId, bool)> = Vec::new();
    let mut mentioned_in = vec![BlockId::MAX; body.registers.len()];
    for (id, block) in cfg.blocks.iter().enumerate() {
        for instruction in body.statements[block.statements.clone()].iter().filter_map(|found| found.instruction()) {
            let mut mention = |reg: Reg, reads| {
                if std::mem::replace(&mut mentioned_in[reg.0 as usize], id) != id && counts[reg.0 as usize] {
                    mentions.push((reg, id, reads));
                }
            };
            for_each_read(instruction, |reg| mention(reg, true));
            for_each_written(instruction, |reg| mention(reg, false));
        }
    }
    mentions.sort_unstable();

    let (mut live, mut decided) = (vec![Vec::new(); cfg.blocks.len()], vec![None; cfg.blocks.len()]);
    for mentions in mentions.chunk_by(|a, b| a.0 == b.0) {
        let reg = mentions[0].0;
        mentions.iter().for_each(|&(_, block, _)| decided[block] = Some(reg));
        let mut work: Vec<BlockId> = mentions.iter().filter(|mention| mention.2).map(|mention| mention.1).collect();
        while let Some(block) = work.pop() {
            steps = steps.checked_sub(1)?;
            live[block].extend(is_asked[block].then_some(reg));
            let before = cfg.blocks[block].predecessors.iter();
            work.extend(before.filter(|&&before| decided[before].replace(reg) != Some(reg)));
        }
    }
    Some(live)
}
