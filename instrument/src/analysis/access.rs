//! What one instruction does to memory and to registers.

use ptxsan_abi::check::Operation;
use ptxsan_ptx::{Body, Guard, Instruction, Operand, Reg, StateSpace, Statement};

use super::transfers;

/// No instruction that is checked has more `[address]` operands.
pub(crate) const MAX_ADDRESSES: usize = 3;
pub(crate) const WARP_SIZE: u32 = 32;

/// One range of memory that an instruction touches.
#[derive(Clone, Debug)]
pub(crate) struct MemoryAccess {
    pub operation: Operation,
    /// `None` for a generic address.
    pub space: Option<StateSpace>,
    /// Whether the space is `.shared::cluster`.
    pub is_in_cluster: bool,
    /// Which of the instruction's [`addresses`] it is.
    pub position: usize,
    /// A register, a symbol or a constant.
    pub base: Operand,
    pub offset: i64,
    /// The alignment that it needs. For an ordinary access, that is the bytes that the instruction names.
    pub width: u64,
    /// The bytes that the program uses: compilers widen loads past the end of an object.
    pub used: std::ops::Range<u64>,
    pub amount: Amount,
    /// Only this many of a warp's first lanes give an address.
    pub lanes: u32,
}

/// How an operand changes [`MemoryAccess::used`].
#[derive(Clone, Debug, PartialEq)]
pub(crate) enum Amount {
    Fixed,
    /// Only this many of its first bytes are read, and perhaps none.
    Prefix(Operand),
    /// Nothing is read where this predicate holds.
    Unless(Operand),
    /// It is this many bytes instead.
    Bytes(Operand),
    /// It is the first line of a tile, and the last starts `stride * bits` bits later.
    Lines {
        stride: Operand,
        bits: u64,
    },
}

impl MemoryAccess {
    /// `width` bytes at the instruction's address number `position`. `space` is as [`space_of`] gives it.
    pub fn new(
        instruction: &Instruction,
        position: usize,
        space: Option<(StateSpace, bool)>,
        operation: Operation,
        width: u64,
    ) -> Option<Self> {
        let (base, offset) = addresses(instruction).nth(position)?;
        let is_known = matches!(base, Operand::Register(_) | Operand::Symbol(..) | Operand::Constant(_));
        (is_known && width <= 32).then(|| Self {
            operation,
            space: space.map(|(space, _)| space),
            is_in_cluster: space.is_some_and(|(_, is_in_cluster)| is_in_cluster),
            position,
            base: base.clone(),
            offset,
            width,
            used: 0..width,
            amount: Amount::Fixed,
            lanes: WARP_SIZE,
        })
    }

    /// Works an operand that is known to be a constant into [`MemoryAccess::used`].
    pub fn settle(&mut self, constant: u32) {
        let constant = u64::from(constant);
        self.used.end = match self.amount {
            Amount::Prefix(_) => constant.min(self.used.end),
            Amount::Bytes(_) => constant,
            Amount::Lines { bits, .. } => self.used.end + constant * bits / 8,
            Amount::Fixed | Amount::Unless(_) => return,
        };
        self.amount = Amount::Fixed;
    }
}

pub(crate) enum Effect {
    /// Often none.
    Accesses(Vec<MemoryAccess>),
    /// It may touch memory in a way that has no check.
    Unchecked,
}

/// The state space that a modifier names, and whether it is the shared memory of the whole cluster.
pub(crate) fn space_of(modifier: &str) -> Option<(StateSpace, bool)> {
    Some((StateSpace::of_modifier(modifier)?, modifier == "shared::cluster"))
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

/// The base and offset of each of its `[address]` operands.
pub(crate) fn addresses(instruction: &Instruction) -> impl Iterator<Item = (&Operand, i64)> {
    instruction.operands.iter().filter_map(|operand| match operand {
        Operand::Address(base, offset) => Some((&**base, *offset)),
        _ => None,
    })
}

/// The first of its [`addresses`].
pub(crate) fn address_of(instruction: &Instruction) -> Option<(&Operand, i64)> {
    addresses(instruction).next()
}

#[inline]
pub(crate) fn is_param(instruction: &Instruction, opcode: &str) -> bool {
    instruction.mnemonic.starts_with(opcode)
        && instruction.opcode() == opcode
        && instruction.space() == Some(StateSpace::Param)
}

/// Whether a whole warp runs it together.
pub(crate) fn is_matrix_instruction(instruction: &Instruction) -> bool {
    matches!(instruction.opcode(), "ldmatrix" | "stmatrix" | "movmatrix" | "mma" | "wmma")
}

/// `mask` is that of the pragma before the instruction.
pub(crate) fn effect(instruction: &Instruction, body: &Body, mask: Option<u64>) -> Effect {
    let ordinary = |operation| ordinary(instruction, operation, mask).map(|access| vec![access]);
    let accesses = match instruction.opcode() {
        _ if is_thread_private(instruction) => Some(Vec::new()),
        "st" | "red" if instruction.has("async") || instruction.has("bulk") => transfers::accesses(instruction, body),
        "cp" | "mbarrier" | "ldmatrix" | "stmatrix" | "wmma" => transfers::accesses(instruction, body),
        "ld" | "ldu" => ordinary(Operation::Read),
        "st" => ordinary(Operation::Write),
        "atom" | "red" => ordinary(Operation::Atomic),
        // These name memory or a space, and touch none.
        "prefetch" | "prefetchu" | "applypriority" | "createpolicy" | "fence" | "membar" | "isspacep" | "mapa"
        | "getctarank" | "txq" | "suq" => Some(Vec::new()),
        // These reach memory through descriptors.
        "wgmma" | "tcgen05" if instruction.has("mma_async") || instruction.has("mma") => None,
        _ => {
            let names_memory = |operand: &Operand| matches!(operand, Operand::Address(..) | Operand::Coordinates(_));
            (!instruction.operands.iter().any(names_memory) && instruction.space().is_none()).then(Vec::new)
        }
    };
    accesses.map_or(Effect::Unchecked, Effect::Accesses)
}

fn ordinary(instruction: &Instruction, operation: Operation, mask: Option<u64>) -> Option<MemoryAccess> {
    let ty = instruction.types().next_back()?;
    let width = ty.size() * u64::from(instruction.vector());
    let access = MemoryAccess::new(instruction, 0, instruction.modifiers().find_map(space_of), operation, width)?;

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
    Some(MemoryAccess { used, ..access })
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

/// The operand that an instruction may write. For an unknown instruction that is its first, as for nearly all; taking a
/// read for a write only loses what was known of the register. One that `jumps` reads a lone register there.
pub(crate) fn first_written(operands: &[Operand], jumps: impl FnOnce() -> bool) -> Option<&Operand> {
    operands.first().filter(|first| match first {
        Operand::Address(..) | Operand::Coordinates(_) => false,
        Operand::Register(_) => !jumps(),
        _ => true,
    })
}

/// Calls `visit` on the registers that it may write.
pub(crate) fn for_each_written(instruction: &Instruction, visit: impl FnMut(Reg)) {
    if let Some(first) = first_written(&instruction.operands, || matches!(instruction.opcode(), "call" | "brx")) {
        for_each_register(first, visit);
    }
}

/// Calls `visit` on the registers that an instruction reads. A guarded write may leave the old value, so it reads that too.
pub(crate) fn for_each_read(guard: Option<Guard>, operands: &[Operand], writes: bool, mut visit: impl FnMut(Reg)) {
    guard.iter().for_each(|guard| visit(guard.predicate));
    operands[usize::from(writes && guard.is_none())..]
        .iter()
        .for_each(|operand| for_each_register(operand, &mut visit));
}

#[inline]
pub(crate) fn for_each_register(operand: &Operand, mut visit: impl FnMut(Reg)) {
    match operand {
        Operand::Register(reg) => visit(*reg),
        Operand::Constant(_) => {}
        _ => operand.for_each_leaf(&mut |leaf| leaf.register().into_iter().for_each(&mut visit)),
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
