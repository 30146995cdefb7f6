//! Decides at each launch whether a proof holds, and remembers the last few outcomes.
//!
//! An outcome depends on the launch's shape, its scalars, and where in an allocation of which size each pointer is,
//! but not on the addresses. So launches over like buffers cost one evaluation.

use std::cell::RefCell;

use super::flow::{Liveness, Run};
use super::machine::{Argument, KEPT_ALIGNMENT, MAX_ADDRESS, Purpose, Shape, Workspace};
use super::program::{Input, Proof};

const REMEMBERED: usize = 32;
/// The most work that one evaluation may do, in units of some 10 ns.
pub(super) const BUDGET: i64 = 400_000;
/// A kernel whose arguments never repeat spends this much on evaluations, and then only what its launches earn.
const CREDIT: i64 = 8 * BUDGET;
const EARNED_BY_A_LAUNCH: i64 = 20;
const THREADS_THAT_EARN_ONE: u64 = 4096;

thread_local! {
    static WORKSPACE: RefCell<Workspace> = RefCell::default();
}

/// Evaluates `proof`, and hands `read` the workspace and whether it came to the end.
pub(super) fn evaluate<T>(
    (proof, liveness): (&Proof, &Liveness),
    (shape, arguments): (&Shape, &[Argument]),
    (budget, purpose): (i64, Purpose),
    read: impl FnOnce(&Workspace, bool) -> T,
) -> Option<T> {
    let run = |workspace: &RefCell<Workspace>| {
        let at = &mut *workspace.borrow_mut();
        at.purpose = purpose;
        at.start(proof, shape, arguments, budget);
        let is_done = Run { proof, liveness, at }.all();
        read(at, is_done)
    };
    WORKSPACE.try_with(run).ok()
}

/// What the launches of one kernel have proved.
#[derive(Debug)]
pub struct Prover {
    liveness: Liveness,
    /// The parameter, the offset and the size of each argument that the proof reads.
    fields: Vec<(usize, usize, usize)>,
    /// Of this launch: the arguments, and the base of the allocation that each points into.
    arguments: Vec<Argument>,
    bases: Vec<Option<u64>>,
    /// Of earlier ones: the outcomes, all their arguments end to end, and which is to give way next.
    outcomes: Vec<(Shape, bool)>,
    past_arguments: Vec<Argument>,
    oldest: usize,
    credit: i64,
}

impl Prover {
    /// For launches with `proof`, and no other.
    pub fn new(proof: &Proof) -> Self {
        let field = |input: &Input| match *input {
            Input::Argument { param, offset, bytes } => Some((param as usize, offset as usize, bytes.into())),
            _ => None,
        };
        let fields: Vec<_> = proof.inputs.iter().filter_map(field).collect();
        Self {
            liveness: Liveness::new(proof),
            arguments: Vec::with_capacity(fields.len()),
            bases: Vec::with_capacity(fields.len()),
            outcomes: Vec::with_capacity(REMEMBERED),
            past_arguments: Vec::with_capacity(REMEMBERED * fields.len()),
            fields,
            oldest: 0,
            credit: CREDIT,
        }
    }

    /// Whether every access that the proof answers for is safe in this launch.
    ///
    /// `read(param, offset, bytes)` fills `bytes` from an argument. `allocation` is as for
    /// [`DirectEntry::fill`](crate::DirectEntry::fill), and all of what it gives must be fit for any access.
    pub fn proves(
        &mut self,
        proof: &Proof,
        shape: Shape,
        read: impl Fn(usize, usize, &mut [u8]),
        mut allocation: impl FnMut(u64) -> Option<(u64, u64)>,
    ) -> bool {
        self.arguments.clear();
        self.bases.clear();
        for &(param, offset, size) in &self.fields {
            let mut bytes = [0; 8];
            read(param, offset, &mut bytes[..size]);
            let value = u64::from_le_bytes(bytes);
            let found = if size == 8 { allocation(value) } else { None };
            let found = found.filter(|(base, _)| (KEPT_ALIGNMENT..MAX_ADDRESS).contains(base));
            self.bases.push(found.map(|(base, _)| base));
            self.arguments.push(found.map_or(Argument::Number(value), |(base, size)| Argument::Pointer {
                first: self.bases.iter().position(|&earlier| earlier == Some(base)).unwrap_or_default() as u32,
                skew: (base % KEPT_ALIGNMENT) as u8,
                offset: value.wrapping_sub(base) as i64,
                size,
            }));
        }

        let threads =
            shape.grid.into_iter().chain(shape.block).fold(1, |all: u64, count| all.saturating_mul(count.into()));
        self.credit = CREDIT.min(self.credit + EARNED_BY_A_LAUNCH + (threads / THREADS_THAT_EARN_ONE) as i64);
        let count = self.fields.len();
        let is_same = |&index: &usize| {
            self.outcomes[index].0 == shape && self.past_arguments[index * count..][..count] == self.arguments
        };
        if let Some(index) = (0..self.outcomes.len()).find(is_same) {
            return self.outcomes[index].1;
        } else if self.credit <= 0 || threads == 0 || proof.required_block.is_some_and(|block| block != shape.block) {
            return false;
        }

        let outcome = |at: &Workspace, is_done| (is_done, BUDGET - at.numbers.all.budget);
        let (holds, spent) =
            evaluate((proof, &self.liveness), (&shape, &self.arguments), (BUDGET, Purpose::Launch), outcome)
                .unwrap_or_default();
        self.credit -= spent;
        if self.outcomes.len() < REMEMBERED {
            self.outcomes.push((shape, holds));
            self.past_arguments.extend(&self.arguments);
        } else {
            self.outcomes[self.oldest] = (shape, holds);
            self.past_arguments[self.oldest * count..][..count].copy_from_slice(&self.arguments);
            self.oldest = (self.oldest + 1) % REMEMBERED;
        }
        holds
    }
}
