//! The part of a kernel that decides its addresses, as a small register program. It is stored in the site table.
//!
//! Operands are *slots*, numbered in three runs: the carried ones, whose value depends on the path taken; the inputs;
//! and the temporaries, each of whose reads sees the write that was evaluated last. Blocks are in topological order
//! but for back edges, and the blocks of a loop follow its header with no gap.

use std::ops::Range;

use serde::{Deserialize, Serialize};

use crate::Param;

pub(super) type Slot = u32;

/// Past these a kernel has no proof. They bound the recursion of an evaluation, and the state that it copies.
pub(super) const MAX_LOOP_DEPTH: usize = 12;
pub(super) const MAX_CARRIED: usize = 512;

/// What a launch must satisfy for a kernel's proved entry to be safe.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Proof {
    /// The width of each carried slot, in bits.
    pub(super) carried: Vec<u8>,
    pub(super) inputs: Vec<Input>,
    pub(super) temporaries: u32,
    pub(super) ops: Vec<Op>,
    pub(super) goals: Vec<Goal>,
    pub(super) blocks: Vec<Block>,
    /// `.reqntid`: under it the driver may run another block than a launch names.
    pub(super) required_block: Option<[u32; 3]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Space {
    Global,
    Shared,
    Local,
    Const,
    Param,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
pub(super) enum Input {
    Constant(i64),
    /// Bytes of an argument, zero-extended.
    Argument {
        param: u32,
        offset: u32,
        bytes: u8,
    },
    /// `%tid`, `%ntid`, `%ctaid` and `%nctaid`, by axis.
    Thread(u8),
    Threads(u8),
    Block(u8),
    Blocks(u8),
    Lane,
    DynamicSharedSize,
    /// A variable's address in its own space. With no size it is dynamic shared memory; `name` tells variables apart.
    Variable {
        name: u32,
        space: Space,
        size: Option<u64>,
        alignment: u64,
    },
    /// What `cvta` adds to an address in this space.
    Window(Space),
}

/// What an [`Op`] computes. Results are taken modulo its width; at a width of 1, the logical ones work on predicates.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(super) enum Opcode {
    /// Any number of that width and signedness, extended.
    Unknown,
    Copy,
    /// The operand at that width and signedness, extended.
    Extend,
    /// The operand as some thread of a full warp has it.
    AnyLane,
    Add,
    Sub,
    Mul,
    /// The upper half of a product of 64-bit numbers.
    MulHigh,
    Div,
    Rem,
    Shl,
    Shr,
    And,
    Or,
    Xor,
    Min,
    Max,
    /// The first or the second operand, as the third is true or not.
    Select,
    Less,
    Equal,
    Not,
    /// Writes nothing: its destination is the index of a [`Goal`], and it reads an address, a guard and an anchor.
    Access,
}

/// A code, a width in bits, whether it is signed, a destination and its operands.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Op(pub Opcode, pub u8, pub bool, pub Slot, pub [Slot; 3]);

/// What must hold of an address. An anchor that is neither an argument nor a variable stands for any of them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Goal {
    /// `None` for a generic address.
    pub space: Option<Space>,
    /// The bytes that it reaches, from the address.
    pub bytes: Range<i64>,
    /// The address plus `skew` must be a multiple of `alignment`.
    pub alignment: u32,
    pub skew: u32,
    /// The part of the anchor that it must stay in, if not all.
    pub part: Option<Range<u64>>,
}

/// A predicate, the value that it must have, and the block that then follows.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Exit(pub Slot, pub bool, pub u32);

/// Where its ops end, where the blocks of the loop that it heads end (or 0), and its exits.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(super) struct Block(pub u32, pub u32, pub Vec<Exit>);

impl Input {
    pub fn is_argument(&self) -> bool {
        matches!(self, Self::Argument { .. })
    }
}

impl Op {
    pub fn reads(&self) -> &[Slot] {
        let count = match self.0 {
            Opcode::Unknown => 0,
            Opcode::Copy | Opcode::Extend | Opcode::AnyLane | Opcode::Not => 1,
            Opcode::Select | Opcode::Access => 3,
            _ => 2,
        };
        &self.4[..count]
    }

    pub fn writes(&self) -> Option<Slot> {
        (self.0 != Opcode::Access).then_some(self.3)
    }
}

impl Proof {
    pub(super) fn slots(&self) -> usize {
        self.carried.len() + self.inputs.len() + self.temporaries as usize
    }

    pub(super) fn input(&self, slot: Slot) -> Option<&Input> {
        self.inputs.get((slot as usize).checked_sub(self.carried.len())?)
    }

    pub(super) fn ops_of(&self, block: usize) -> &[Op] {
        let start = block.checked_sub(1).map_or(0, |before| self.blocks[before].0);
        &self.ops[start as usize..self.blocks[block].0 as usize]
    }

    /// Whether an evaluation stays inside it, and inside arguments of these sizes.
    pub(crate) fn is_consistent(&self, params: &[Param]) -> bool {
        let is_slot = |slot: &Slot| (*slot as usize) < self.slots();
        let is_width = |bits: &u8| (1..=64).contains(bits);
        let input_fits = |input: &Input| match *input {
            Input::Argument { param, offset, bytes } => {
                let end = u64::from(offset) + u64::from(bytes);
                bytes <= 8 && params.get(param as usize).is_some_and(|param| end <= param.size)
            }
            Input::Thread(axis) | Input::Threads(axis) | Input::Block(axis) | Input::Blocks(axis) => axis < 3,
            Input::Variable { alignment, .. } => alignment.is_power_of_two(),
            _ => true,
        };
        let op_fits = |op: &Op| {
            let has_destination = op.writes().map_or((op.3 as usize) < self.goals.len(), |slot| is_slot(&slot));
            has_destination && is_width(&op.1) && op.4.iter().all(is_slot)
        };
        let mut loops: Vec<(usize, usize)> = Vec::new();
        let block_fits = |(index, Block(_, loop_end, exits)): (usize, &Block)| {
            loops.retain(|&(_, end)| index < end);
            let (end, outer_end) = (*loop_end as usize, loops.last().map_or(self.blocks.len(), |&(_, end)| end));
            loops.extend((end != 0).then_some((index, end)));
            let exit_fits = |Exit(slot, _, target): &Exit| {
                let target = *target as usize;
                let is_forward = index < target && target < self.blocks.len();
                is_slot(slot) && (is_forward || loops.iter().any(|&(header, _)| header == target))
            };
            (end == 0 || index < end && end <= outer_end)
                && loops.len() <= MAX_LOOP_DEPTH
                && exits.iter().all(exit_fits)
        };
        self.carried.len() <= MAX_CARRIED
            && self.temporaries as usize <= 4 * self.ops.len() + 2 * self.blocks.len()
            && self.carried.iter().all(is_width)
            && self.inputs.iter().all(input_fits)
            && self.ops.iter().all(op_fits)
            && self.goals.iter().all(|goal| goal.alignment.is_power_of_two())
            && self.blocks.is_sorted_by_key(|block| block.0)
            && self.blocks.last().is_some_and(|last| last.0 as usize == self.ops.len())
            && self.blocks.iter().enumerate().all(block_fits)
    }
}
