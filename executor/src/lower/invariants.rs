//! Takes out of a kernel what is the same for every warp of a launch: parameters, the grid's shape, the addresses of
//! symbols, and all that is computed from only those.
//!
//! Such values move to a preamble, once each, and get registers that nothing else writes. A warp's registers are handed
//! on from block to block, so the preamble runs only when they are first made. Where an instruction stood, an empty one
//! stays, which keeps the count of executed instructions.

use ptxsan_ptx::{Body, Function, Guard, Instruction, Name, Op, Operand, Reg, Register, Statement};
use rustc_hash::FxHashMap;

use super::frame::{for_each_register, overwritten};
use super::order::Flow;

const FIXED_SPECIALS: &str = "%ntid. %nctaid. %laneid %lanemask_ %dynamic_smem_size %total_smem_size %cluster_n";

/// How many earlier instructions of its operation one is compared with.
const SEARCHED: usize = 64;

/// How a register is written and read.
#[derive(Clone, Copy, Default)]
struct Usage {
    writes: u32,
    /// One more than the last block that wrote it.
    written_in: usize,
    is_read_across_blocks: bool,
    /// Whether a write may leave some of it as it was.
    is_updated: bool,
}

fn usages(body: &Body) -> Vec<Usage> {
    let mut usages = vec![Usage::default(); body.registers.len()];
    for (instructions, block) in Flow::of(body).blocks.iter().zip(1..) {
        for it in instructions {
            let (written, read) = it.operands.split_at(overwritten(it));
            let updated = it.destinations().len() - written.len();
            for (index, operand) in read.iter().enumerate() {
                for_each_register(std::slice::from_ref(operand), |reg, _| {
                    let usage = &mut usages[reg.0 as usize];
                    usage.is_read_across_blocks |= usage.written_in != block;
                    usage.is_updated |= index < updated;
                });
            }
            if let Some(Guard { predicate, .. }) = it.guard {
                usages[predicate.0 as usize].is_read_across_blocks |= usages[predicate.0 as usize].written_in != block;
            }
            for_each_register(written, |reg, is_whole| {
                let usage = &mut usages[reg.0 as usize];
                (usage.writes, usage.written_in) = (usage.writes + 1, block);
                usage.is_updated |= !is_whole;
            });
        }
    }
    usages
}

fn rename(operands: &mut [Operand], names: &[Reg]) {
    for operand in operands {
        operand.for_each_leaf_mut(&mut |leaf| {
            if let Operand::Register(reg) | Operand::Part(reg, _) | Operand::Not(reg) = leaf {
                *reg = names.get(reg.0 as usize).copied().unwrap_or(*reg);
            }
        });
    }
}

fn rename_sources(it: &mut Instruction, names: &[Reg]) {
    let written = overwritten(it);
    rename(&mut it.operands[written..], names);
    if let Some(Guard { predicate, .. }) = &mut it.guard {
        *predicate = names.get(predicate.0 as usize).copied().unwrap_or(*predicate);
    }
}

/// Whether `it` gives the same in every warp, if the registers from `first_fixed` on do.
fn is_invariant(it: &Instruction, kernel: &Function, first_fixed: usize) -> bool {
    if let (Op::Load(access), [_, Operand::Address(base, offset)]) = (it.op(), &it.operands[..]) {
        let size = access.size();
        let holds = |name: &Name, offset: u64| {
            let is_it = |param: &&ptxsan_ptx::Variable| param.name == *name;
            let param = kernel.params.iter().find(is_it).filter(|param| offset + size <= param.size());
            param.is_some_and(|param| offset.is_multiple_of(size) && param.alignment().is_multiple_of(size))
        };
        return matches!((&**base, u64::try_from(*offset)), (Operand::Symbol(name, 0), Ok(at)) if holds(name, at));
    }
    let mut is_fixed = it.op().is_arithmetic() && !it.op().reads_carry() && !it.op().writes_carry();
    for operand in &it.operands[1..] {
        operand.for_each_leaf(&mut |leaf| {
            is_fixed &= match leaf {
                Operand::Special(name) => FIXED_SPECIALS.split(' ').any(|start| name.starts_with(start)),
                leaf => leaf.register().is_none_or(|reg| reg.0 as usize >= first_fixed),
            }
        });
    }
    is_fixed
}

/// Whether it is what stays behind of a hoisted instruction. The parser lets no arithmetic and no load lack its operands.
pub fn is_hoisted(it: &Instruction) -> bool {
    it.operands.is_empty() && (it.op().is_arithmetic() || matches!(it.op(), Op::Load(_)))
}

/// The kernel's body without its invariants, and the preamble that computes them. Its registers come after the body's.
pub fn hoist(kernel: &Function, body: &Body) -> (Body, Vec<Instruction>) {
    let (usages, first_fixed) = (usages(body), body.registers.len());
    let Body { mut registers, labels, mut statements } = body.clone();
    let mut names: Vec<Reg> = (0..first_fixed as u32).map(Reg).collect();
    let mut known = FxHashMap::<Op, Vec<usize>>::default();
    let mut preamble = Vec::<Instruction>::new();
    let shapes = |registers: &[Register], result: &Operand| {
        let mut shapes = Vec::new();
        result.for_each_leaf(&mut |leaf| {
            shapes.push(leaf.register().map(|reg| (registers[reg.0 as usize].ty, registers[reg.0 as usize].vector)))
        });
        shapes
    };
    for statement in &mut statements {
        let Statement::Instruction(it) = statement else { continue };
        let written = overwritten(it);
        rename_sources(it, &names);
        let (mut results, mut can_move) = (Vec::new(), written == 1);
        for_each_register(&it.operands[..written], |reg, _| {
            let usage = usages[reg.0 as usize];
            can_move &= !usage.is_updated && (usage.writes == 1 || !usage.is_read_across_blocks);
            names[reg.0 as usize] = reg;
            results.push(reg);
        });
        if !can_move || !is_invariant(it, kernel, first_fixed) {
            continue;
        }
        let alike = known.entry(it.op()).or_default();
        let is_same = |other: &Instruction| {
            other.operands[1..] == it.operands[1..]
                && shapes(&registers, &other.operands[0]) == shapes(&registers, &it.operands[0])
        };
        let index = match alike.iter().rev().take(SEARCHED).find(|&&index| is_same(&preamble[index])) {
            Some(&index) => index,
            None => {
                for &reg in &results {
                    names[reg.0 as usize] = Reg(registers.len() as u32);
                    registers.push(registers[reg.0 as usize].clone());
                }
                let mut moved = it.clone();
                rename(&mut moved.operands[..1], &names);
                alike.push(preamble.len());
                preamble.push(moved);
                preamble.len() - 1
            }
        };
        let mut results = results.into_iter();
        for_each_register(&preamble[index].operands[..1], |fixed, _| {
            results.next().inspect(|reg| names[reg.0 as usize] = fixed);
        });
        it.operands.clear();
    }
    // The text may read a register before the one place that writes it.
    names
        .iter_mut()
        .zip(0..)
        .filter(|&(_, own)| usages[own as usize].writes != 1)
        .for_each(|(name, own)| *name = Reg(own));
    for statement in &mut statements {
        if let Statement::Instruction(it) = statement {
            rename_sources(it, &names);
        }
    }
    (Body { registers, labels, statements }, preamble)
}
