//! Proof at launch: where the arguments, the grid and the allocations show accesses safe, they need no checks.
//!
//! When a kernel is instrumented, `slice` cuts out the integer code that decides its addresses, and `trial` picks the
//! accesses that launches are likely to prove. At a launch, `prover` evaluates that code for all threads at once:
//!
//! | module | its part |
//! |---|---|
//! | `flow`, `loops` | the order of evaluation, joins, and induction |
//! | `machine`, `arithmetic` | each register as a `form`: a sum of multiples of unknown integers |
//! | `knowledge`, `eliminate` | what the guards say of those unknowns, and whether a bound follows |
//!
//! Every step may give up, and none may guess: an access that is proved has no check left.

mod arithmetic;
mod eliminate;
mod flow;
mod form;
mod knowledge;
mod layout;
mod loops;
mod machine;
mod program;
mod prover;
mod slice;
#[cfg(test)]
mod tests;
mod translate;
mod trial;
mod witness;

use std::ops::Range;

use ptxsan_ptx::cfg::Cfg;
use ptxsan_ptx::{Body, Function, Name, Operand, StateSpace};
use serde::{Deserialize, Serialize};

use crate::DirectEntry;
use crate::analysis::symbols::{self, Objects};
use crate::analysis::values::Field;
pub use machine::Shape;
pub use program::Proof;
pub use prover::Prover;
pub use witness::Witness;

/// What must hold of one range of one instruction, whenever its guard lets it run.
#[derive(Clone, Debug)]
pub(crate) struct Obligation {
    pub statement: usize,
    /// A register as it is before the statement, or a symbol.
    pub base: Operand,
    /// `base + offset` must be a multiple of `alignment`.
    pub offset: i64,
    pub alignment: u64,
    /// The bytes from `base + offset` that must lie in the anchor.
    pub bytes: Range<u64>,
    /// A number or a predicate, where the access touches nothing if that is 0 or false.
    pub touches_if: Option<Operand>,
    /// `None` for a generic address.
    pub space: Option<StateSpace>,
    pub anchor: Anchor,
}

/// What an access must lie in.
#[derive(Clone, Debug)]
pub(crate) enum Anchor {
    /// The live allocation that this parameter points into.
    Parameter(Field),
    /// A variable, or only `part` of it. Dynamic shared memory has the size that the launch gives.
    Symbol { name: Name, part: Option<Range<u64>> },
    /// Any one variable, or any one allocation that a parameter points into.
    Any,
}

/// A copy of a kernel that lacks the checks which its proof stands in for.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct ProvedEntry {
    /// How to launch it.
    pub entry: DirectEntry,
    /// What a launch must satisfy.
    pub proof: Proof,
}

/// For each obligation, whether the proof answers for it; `None` if that is so of none.
pub(crate) fn prepare(
    kernel: &Function,
    body: &Body,
    cfg: &Cfg,
    module_objects: &Objects,
    obligations: &[Obligation],
) -> Option<(Vec<bool>, Proof)> {
    // Its grid is counted in clusters.
    if kernel.tuning("blocksareclusters").is_some() {
        return None;
    }
    let own_objects = symbols::of_function(kernel);
    let slicer = slice::Slicer::new(kernel, body, cfg, [&own_objects, module_objects]);
    let (mut proof, mut goals) = slicer.slice(obligations, &vec![true; obligations.len()])?;
    let is_likely = trial::likely_goals(&proof);
    if is_likely.contains(&false) {
        let wanted: Vec<bool> = goals.iter().map(|goal| goal.is_some_and(|goal| is_likely[goal as usize])).collect();
        (proof, goals) = slicer.slice(obligations, &wanted)?;
    }
    Some((goals.iter().map(Option::is_some).collect(), proof))
}
