//! The pointer parameters that a kernel's own code dereferences.
//!
//! An access that passes its inline check leaves no trace, so this is all that the host can know of it.

use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::analysis::provenance::Root;
use crate::plan::{Check, Lineage, Plan};

/// The first access in a kernel's text through one of its pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Touch {
    /// The parameter that holds the pointer.
    pub param: u32,
    /// The pointer's offset in that parameter.
    pub field: u32,
    /// The bits of the [`Access`](ptxsan_abi::check::Access).
    pub access: u64,
    /// The bytes accessed.
    pub size: u64,
}

pub(crate) fn of(plan: &Plan) -> Vec<Touch> {
    let mut seen = FxHashSet::default();
    let first = |check: &Check| {
        let Lineage::Pointer(Root::Parameter(root)) = check.lineage else { return None };
        let size = check.access.used.end - check.access.used.start;
        seen.insert(root).then_some(Touch { param: root.param, field: root.offset, access: check.word.0, size })
    };
    plan.steps.iter().flat_map(|(_, step)| step.checks()).filter_map(first).collect()
}
