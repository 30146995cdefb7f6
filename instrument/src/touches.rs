//! The pointer parameters that a kernel dereferences, itself or in the functions that it calls.
//!
//! An access that passes its inline check leaves no trace, so this is all that the host can know of it.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::analysis::provenance::Root;
use crate::analysis::values::Field;
use crate::call_graph::{FunctionId, Trail};
use crate::plan::{Lineage, Plan, Step};

/// The first access in a kernel's text through one of its pointers.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Touch {
    /// The parameter that holds the pointer.
    pub param: u32,
    /// The pointer's offset in that parameter.
    pub field: u32,
    /// The bits of the [`Access`](ptxsan_abi::check::Access).
    pub access: u64,
    /// The chain of calls that leads to it.
    pub trail: u64,
    /// The bytes accessed.
    pub size: u64,
}

/// Calls deeper than this are not followed.
const DEPTH: usize = 32;

pub(crate) fn of(plans: &[Plan], kernel: FunctionId) -> Vec<Touch> {
    in_function(plans, kernel, DEPTH, &mut FxHashMap::default())
}

/// Whether the function dereferences or passes on a pointer that it has loaded from memory.
pub(crate) fn loads_pointers(plan: &Plan) -> bool {
    let is_loaded = |lineage| match lineage {
        Lineage::Pointer(Root::Loaded(_)) => true,
        Lineage::Pointer(Root::Chosen(value)) => plan.candidates.get(&value).is_some_and(|roots| !roots.are_at_hand),
        _ => false,
    };
    plan.steps.iter().any(|(_, step)| {
        step.checks().iter().any(|check| is_loaded(check.full_lineage)) || step.lineages().any(is_loaded)
    })
}

fn parameter(lineage: Lineage) -> Option<Field> {
    match lineage {
        Lineage::Pointer(Root::Parameter(field)) | Lineage::Inherited(field) => Some(field),
        _ => None,
    }
}

fn in_function(
    plans: &[Plan],
    id: FunctionId,
    depth: usize,
    known: &mut FxHashMap<FunctionId, Vec<Touch>>,
) -> Vec<Touch> {
    if let Some(touches) = known.get(&id) {
        return touches.clone();
    }
    let (mut touches, mut seen) = (Vec::new(), FxHashSet::default());
    let mut add = |lineage, access, trail, size| {
        let first = parameter(lineage).filter(|&root| seen.insert(root));
        touches.extend(first.map(|root| Touch { param: root.param, field: root.offset, access, trail, size }));
    };
    for (_, step) in &plans[id].steps {
        for check in step.checks() {
            add(check.full_lineage, check.word.0, 0, check.access.used.end - check.access.used.start);
        }
        // Any other trail is a recursion's.
        if let Step::Call { callee, trail: Trail::Longer(longer), lineages, .. } = step
            && depth > 0
        {
            for touch in in_function(plans, *callee, depth - 1, known) {
                let mut passed = plans[*callee].inherited.iter().zip(lineages);
                if let Some((_, &(lineage, _))) =
                    passed.find(|(field, _)| (field.param, field.offset) == (touch.param, touch.field))
                {
                    add(lineage, touch.access, touch.trail + longer, touch.size);
                }
            }
        }
    }
    known.insert(id, touches.clone());
    touches
}
