//! What one instruction does to memory and to registers.

use ptxsan_abi::check::Operation;
use ptxsan_ptx::{Instruction, Operand, Reg, StateSpace, Statement};

/// An `ld`, `ldu`, `st`, `atom` or `red`.
#[derive(Clone, Debug)]
pub(crate) struct MemoryAccess {
    pub operation: Operation,
    /// `None` for a generic address.
    pub space: Option<StateSpace>,
    /// A register, a symbol or a constant.
    pub base: Operand,
    pub offset: i64,
    /// The bytes that the instruction names, which is also the alignment that it needs.
    pub width: u64,
    /// Those of them that the program uses: compilers widen loads past the end of an object.
    pub used: std::ops::Range<u64>,
}

pub(crate) enum Effect {
    None,
    Access(MemoryAccess),
    /// It may touch memory in a way that has no check.
    Unchecked,
}

/// The mask of a `used_bytes_mask` pragma, which must stay right before its load.
pub(crate) fn used_bytes_mask(statement: &Statement) -> Option<u64> {
    let Statement::Pragma(strings) = statement else { return None };
    let number = strings.iter().find_map(|string| string.strip_prefix("used_bytes_mask"))?.trim();
    match number.strip_prefix("0x") {
        Some(digits) => u64::from_str_radix(digits, 16).ok(),
        None => number.parse().ok(),
    }
}

/// The base and offset of its first `[address]`.
pub(crate) fn address_of(instruction: &Instruction) -> Option<(&Operand, i64)> {
    instruction.operands.iter().find_map(|operand| match operand {
        Operand::Address(base, offset) => Some((&**base, *offset)),
        _ => None,
    })
}

pub(crate) fn is_param(instruction: &Instruction, opcode: &str) -> bool {
    instruction.opcode() == opcode && instruction.space() == Some(StateSpace::Param)
}

/// `mask` is that of the pragma before the instruction.
pub(crate) fn effect(instruction: &Instruction, mask: Option<u64>) -> Effect {
    let operation = match instruction.opcode() {
        "ld" | "ldu" => Operation::Read,
        "st" => Operation::Write,
        "atom" | "red" => Operation::Atomic,
        // These name memory or a space, and touch none.
        "prefetch" | "prefetchu" | "applypriority" | "createpolicy" | "fence" | "membar" | "cvta" | "isspacep"
        | "mapa" | "getctarank" | "txq" | "suq" => return Effect::None,
        // These reach memory through descriptors.
        "wgmma" | "tcgen05" if instruction.has("mma_async") || instruction.has("mma") => return Effect::Unchecked,
        _ if is_thread_private(instruction) => return Effect::None,
        _ => {
            let names_memory = |operand: &Operand| matches!(operand, Operand::Address(..) | Operand::Coordinates(_));
            let may_touch = instruction.operands.iter().any(names_memory) || instruction.space().is_some();
            return if may_touch { Effect::Unchecked } else { Effect::None };
        }
    };
    let is_special = instruction.modifiers().any(|word| matches!(word, "async" | "bulk" | "shared::cluster"));
    let (Some((base, offset)), Some(ty), false) =
        (address_of(instruction), instruction.types().next_back(), is_special)
    else {
        return Effect::Unchecked;
    };
    let width = ty.size() * u64::from(instruction.vector());
    if width > 32 || !matches!(base, Operand::Register(_) | Operand::Symbol(..) | Operand::Constant(_)) {
        return Effect::Unchecked;
    }

    let mut mask = mask.unwrap_or(u64::MAX) & ((1 << width) - 1);
    for operand in &instruction.operands {
        let Operand::Vector(elements) = operand else { continue };
        for (index, _) in elements.iter().enumerate().filter(|(_, element)| **element == Operand::Sink) {
            mask &= !((1u64 << ty.size()) - 1).unbounded_shl(index as u32 * ty.size() as u32);
        }
    }
    // An atomic that discards a result still happens.
    let whole = mask == 0 || operation == Operation::Atomic;
    let used = if whole { 0..width } else { mask.trailing_zeros().into()..(64 - mask.leading_zeros()).into() };
    Effect::Access(MemoryAccess { operation, space: instruction.space(), base: base.clone(), offset, width, used })
}

/// Whether it only computes registers from its own thread's registers, so that a copy of it can stand in for it.
pub(crate) fn is_thread_private(instruction: &Instruction) -> bool {
    matches!(
        instruction.opcode(),
        "mov"
            | "add"
            | "sub"
            | "mul"
            | "mad"
            | "fma"
            | "div"
            | "rem"
            | "abs"
            | "neg"
            | "min"
            | "max"
            | "mul24"
            | "mad24"
            | "and"
            | "or"
            | "xor"
            | "not"
            | "shl"
            | "shr"
            | "shf"
            | "lop3"
            | "prmt"
            | "bfe"
            | "bfi"
            | "popc"
            | "clz"
            | "brev"
            | "cvt"
            | "cvta"
            | "setp"
            | "set"
            | "selp"
            | "slct"
            | "copysign"
            | "dp4a"
            | "dp2a"
            | "rcp"
            | "sqrt"
            | "rsqrt"
            | "sin"
            | "cos"
            | "lg2"
            | "ex2"
            | "tanh"
    )
}

/// Calls `visit` on the registers that it may write. For an unknown instruction that is its first operand, as for
/// nearly all; taking a read for a write only loses what was known of the register.
pub(crate) fn for_each_written(instruction: &Instruction, mut visit: impl FnMut(Reg)) {
    match instruction.operands.first() {
        None | Some(Operand::Address(..) | Operand::Coordinates(_)) => {}
        Some(Operand::Register(_)) if matches!(instruction.opcode(), "call" | "brx") => {}
        Some(first) => first.for_each_leaf(&mut |leaf| leaf.register().into_iter().for_each(&mut visit)),
    }
}

/// Whether it may write a register that one of `operands` names.
pub(crate) fn overwrites(writer: &Instruction, operands: &[Operand]) -> bool {
    let mut found = false;
    for operand in operands {
        operand.for_each_leaf(&mut |leaf| for_each_written(writer, |reg| found |= leaf.register() == Some(reg)));
    }
    found
}
