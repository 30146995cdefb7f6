//! The memory accesses of one instruction, in the form that checks take.

use ptxsan_abi::check::Operation;
use ptxsan_ptx::op::{Access, AccessKind, Extent, MemoryEffect, Space};
use ptxsan_ptx::{Body, Instruction, Op, Operand, StateSpace, Statement};

use super::descriptors::{self, Described, tensor_copy};

/// No instruction that is checked has more `[address]` operands.
pub(crate) const MAX_ADDRESSES: usize = 3;
/// No access that is checked needs a larger alignment.
const MAX_WIDTH: u64 = 32;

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
    /// A descriptor tells.
    Described(Described),
}

impl Amount {
    /// Whether the access may go on past its [`MemoryAccess::used`].
    pub fn may_be_more(&self) -> bool {
        matches!(self, Self::Bytes(_) | Self::Lines { .. } | Self::Described(_))
    }
}

impl MemoryAccess {
    /// `effect` is that of the instruction's address number `position`.
    fn new(position: usize, effect: MemoryEffect<'_>) -> Option<Self> {
        let MemoryEffect { kind, space, address: Operand::Address(base, offset), width, extent, lanes, .. } = effect
        else {
            return None;
        };
        let (size, amount) = match extent {
            Extent::Fixed => (width, Amount::Fixed),
            Extent::Prefix(size) => (width, Amount::Prefix(size.clone())),
            Extent::Unless(predicate) => (width, Amount::Unless(predicate.clone())),
            Extent::Bytes(size) => (width, Amount::Bytes(size.clone())),
            // The gaps between a tile's lines belong to the same matrix.
            Extent::Lines { count, length, stride, element_bits } => {
                let stride = stride.cloned().unwrap_or(Operand::int(length as i64));
                (length * element_bits / 8, Amount::Lines { stride, bits: count.checked_sub(1)? * element_bits })
            }
        };
        let is_known = matches!(**base, Operand::Register(_) | Operand::Symbol(..) | Operand::Constant(_));
        (is_known && width <= MAX_WIDTH).then(|| Self {
            operation: match kind {
                AccessKind::Read => Operation::Read,
                AccessKind::Write => Operation::Write,
                AccessKind::Atomic => Operation::Atomic,
            },
            space: space.state_space(),
            is_in_cluster: space == Space::Cluster,
            position,
            base: (**base).clone(),
            offset: *offset,
            width,
            used: 0..size,
            amount,
            lanes,
        })
    }

    /// Works an operand that is known to be a constant into [`MemoryAccess::used`].
    pub fn fold_constant(&mut self, constant: u32) {
        let constant = u64::from(constant);
        self.used.end = match self.amount {
            Amount::Prefix(_) => constant.min(self.used.end),
            Amount::Bytes(_) => constant,
            Amount::Lines { bits, .. } => self.used.end + constant * bits / 8,
            Amount::Fixed | Amount::Unless(_) | Amount::Described(_) => return,
        };
        self.amount = Amount::Fixed;
    }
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

/// The base and offset of each of its `[address]` operands, and then of its tensor map.
pub(crate) fn addresses(instruction: &Instruction) -> impl Iterator<Item = (&Operand, i64)> {
    let plain = instruction.operands.iter().filter_map(|operand| match operand {
        Operand::Address(base, offset) => Some((&**base, *offset)),
        _ => None,
    });
    plain.chain(std::iter::once_with(|| Some((tensor_copy(instruction)?.map, 0))).flatten())
}

/// The first of its [`addresses`].
pub(crate) fn address_of(instruction: &Instruction) -> Option<(&Operand, i64)> {
    addresses(instruction).next()
}

/// Whether it is an `ld.param`.
pub(crate) fn is_param_load(instruction: &Instruction) -> bool {
    matches!(instruction.op(), Op::Load(Access { space: Space::Param, .. }))
}

/// Whether it is an `st.param`, which passes an argument or a result.
pub(crate) fn is_param_store(instruction: &Instruction) -> bool {
    matches!(instruction.op(), Op::Store(Access { space: Space::Param, .. }))
}

/// Whether it is a `cvta` to or from the parameters' state space.
pub(crate) fn converts_param_address(instruction: &Instruction) -> bool {
    matches!(instruction.op(), Op::ToGeneric(Space::Param, _) | Op::FromGeneric(Space::Param, _))
}

/// Whether it is one of the matrix instructions that a whole warp runs together.
pub(crate) fn is_matrix_instruction(instruction: &Instruction) -> bool {
    matches!(instruction.op(), Op::Mma(_) | Op::MatrixTile(_) | Op::MatrixRows(_) | Op::TransposeMatrix)
}

/// Its accesses, which are often none; `None` if it may touch memory in a way that has no check. `mask` is that of the
/// pragma before it.
pub(crate) fn accesses(instruction: &Instruction, body: &Body, mask: Option<u64>) -> Option<Vec<MemoryAccess>> {
    if let Some(accesses) = descriptors::accesses(instruction) {
        return Some(accesses);
    }
    let effects = instruction.memory_effects(body)?.into_iter().enumerate();
    let mut accesses: Vec<_> =
        effects.map(|(position, effect)| MemoryAccess::new(position, effect)).collect::<Option<_>>()?;
    // An atomic that discards a result still happens.
    if let (Op::Load(Access { ty, .. }) | Op::Store(Access { ty, .. }), [access]) = (instruction.op(), &mut *accesses) {
        let mut mask = mask.unwrap_or(u64::MAX) & ((1 << access.width) - 1);
        for operand in &instruction.operands {
            let Operand::Vector(elements) = operand else { continue };
            for (index, _) in elements.iter().enumerate().filter(|(_, element)| **element == Operand::Sink) {
                mask &= !((1u64 << ty.size()) - 1).unbounded_shl(index as u32 * ty.size() as u32);
            }
        }
        if mask != 0 {
            access.used = mask.trailing_zeros().into()..(64 - mask.leading_zeros()).into();
        }
    }
    Some(accesses)
}

/// The operand that gives the size or the stride of one of its accesses.
pub(crate) fn amount_operand<'a>(instruction: &'a Instruction, body: &Body) -> Option<&'a Operand> {
    instruction.memory_effects(body)?.into_iter().find_map(|effect| match effect.extent {
        Extent::Fixed => None,
        Extent::Prefix(operand) | Extent::Unless(operand) | Extent::Bytes(operand) => Some(operand),
        Extent::Lines { stride, .. } => stride,
    })
}

/// Whether `writer` may write a register that one of `operands` names.
pub(crate) fn overwrites(writer: &Instruction, operands: &[Operand]) -> bool {
    let mut found = false;
    writer.for_each_written(|written| {
        operands.iter().for_each(|operand| operand.for_each_register(&mut |reg| found |= reg == written));
    });
    found
}
