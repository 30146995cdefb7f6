//! The other use of a proof: showing that a launch does make an access, by running its code for one thread.
//!
//! What comes from memory is not known. A thread is followed until its path depends on that, and a call is taken to
//! return.

use super::Shape;
use super::program::{Block, Exit, Input, Op, Opcode, Proof, Space};
use crate::Touch;

/// Arguments that a proof reads after so many are not known either.
const KEPT_ARGUMENTS: usize = 12;
/// How many ops and blocks one thread is followed for.
const STEPS: usize = 20_000;

/// All that a proof reads of one launch. It holds nothing on the heap, so any launch can keep one.
#[derive(Clone, Copy, Debug)]
pub struct Witness {
    shape: Shape,
    arguments: [u64; KEPT_ARGUMENTS],
}

fn typed(value: u64, bits: u8, is_signed: bool) -> i128 {
    let unused = 64 - bits;
    if is_signed { ((value << unused) as i64 >> unused).into() } else { (value << unused >> unused).into() }
}

/// Bits above the result's width mean nothing.
fn compute(&Op(code, bits, is_signed, ..): &Op, from: [Option<u64>; 3]) -> Option<u64> {
    let [a, b] = [0, 1].map(|index| from[index].map(|value| typed(value, bits, is_signed)));
    let shift = || Some((from[1]? as u32).min(bits.into()));
    Some(match code {
        Opcode::Unknown | Opcode::AnyLane | Opcode::Access => return None,
        Opcode::Copy | Opcode::Extend => a?,
        Opcode::Add => a? + b?,
        Opcode::Sub => a? - b?,
        Opcode::Mul => a?.wrapping_mul(b?),
        Opcode::MulHigh => a?.wrapping_mul(b?) >> 64,
        Opcode::Div => a?.checked_div(b?)?,
        Opcode::Rem => a?.checked_rem(b?)?,
        Opcode::Shl => a? << shift()?,
        Opcode::Shr => a? >> shift()?,
        Opcode::And => a? & b?,
        Opcode::Or => a? | b?,
        Opcode::Xor => a? ^ b?,
        Opcode::Min => a?.min(b?),
        Opcode::Max => a?.max(b?),
        Opcode::Select => [b, a][from[2]? as usize & 1]?,
        Opcode::Less => (a? < b?).into(),
        Opcode::Equal => (a? == b?).into(),
        Opcode::Not => !a?,
    } as u64)
}

impl Witness {
    /// `read` is as for [`Prover::proves`](super::Prover::proves).
    pub fn new(proof: &Proof, shape: Shape, read: impl Fn(usize, usize, &mut [u8])) -> Self {
        let mut arguments = [0; KEPT_ARGUMENTS];
        for (input, kept) in proof.inputs.iter().filter(|input| input.is_argument()).zip(&mut arguments) {
            if let &Input::Argument { param, offset, bytes: size } = input {
                let mut bytes = [0; 8];
                read(param as usize, offset as usize, &mut bytes[..size.into()]);
                *kept = u64::from_le_bytes(bytes);
            }
        }
        Self { shape, arguments }
    }

    /// An address that the launch's first, middle or last thread is sure to access through the pointer of `touch`.
    pub fn address(&self, proof: &Proof, touch: Touch) -> Option<u64> {
        let Shape { grid, block, .. } = self.shape;
        let runs = proof.required_block.is_none_or(|required| required == block);
        let last = [grid, block].map(|shape| shape.map(|size| size.saturating_sub(1)));
        let middle = [grid, block].map(|shape| shape.map(|size| size / 2));
        let pointer = Input::Argument { param: touch.param, offset: touch.field, bytes: 8 };
        [[[0; 3]; 2], middle, last].into_iter().filter(|_| runs).find_map(|place| self.follow(proof, place, pointer))
    }

    fn follow(&self, proof: &Proof, [block, thread]: [[u32; 3]; 2], pointer: Input) -> Option<u64> {
        let (mut slots, mut arguments) = (vec![None; proof.slots()], self.arguments.into_iter());
        for (slot, input) in slots[proof.carried.len()..].iter_mut().zip(&proof.inputs) {
            *slot = match *input {
                Input::Constant(value) => Some(value as u64),
                Input::Argument { .. } => arguments.next(),
                Input::Thread(axis) => Some(thread[axis as usize].into()),
                Input::Threads(axis) => Some(self.shape.block[axis as usize].into()),
                Input::Block(axis) => Some(block[axis as usize].into()),
                Input::Blocks(axis) => Some(self.shape.grid[axis as usize].into()),
                Input::Lane => (thread == [0; 3]).then_some(0),
                Input::DynamicSharedSize => Some(self.shape.shared.into()),
                Input::Variable { .. } | Input::Window(_) => None,
            };
        }
        let (mut at, mut left) = (0, STEPS);
        loop {
            left = left.checked_sub(proof.ops_of(at).len() + 1)?;
            for op in proof.ops_of(at) {
                let from = op.4.map(|slot| slots[slot as usize]);
                if let Some(to) = op.writes() {
                    slots[to as usize] = compute(op, from);
                } else if let ([Some(address), Some(guard), _], goal) = (from, &proof.goals[op.3 as usize])
                    && guard & 1 == 1
                    && matches!(goal.space, None | Some(Space::Global))
                    && proof.input(op.4[2]) == Some(&pointer)
                {
                    return Some(address.wrapping_add_signed(goal.bytes.start));
                }
            }
            let Block(.., exits) = &proof.blocks[at];
            let is_taken = |&&Exit(slot, when, _): &&Exit| slots[slot as usize].map(|it| it & 1 == 1) == Some(when);
            at = exits.iter().find(is_taken)?.2 as usize;
        }
    }
}
