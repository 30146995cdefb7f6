//! Proof at launch: where the arguments, the grid and the allocations show accesses safe, they need no checks.

use std::ops::Range;

use ptxsan_ptx::{Body, Function, Name, Operand, StateSpace};
use serde::{Deserialize, Serialize};

use crate::DirectEntry;
use crate::analysis::cfg::Cfg;
use crate::analysis::symbols::Objects;
use crate::analysis::values::Field;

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

/// The part of a kernel that decides its addresses.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Proof {}

/// For each obligation, whether the proof answers for it; `None` if that is so of none.
pub(crate) fn prepare(
    _kernel: &Function,
    _body: &Body,
    _cfg: &Cfg,
    _module_objects: &Objects,
    _obligations: &[Obligation],
) -> Option<(Vec<bool>, Proof)> {
    None
}
