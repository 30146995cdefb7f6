//! The pointer parameters that a kernel dereferences, itself or in the functions that it calls.
//!
//! An access that passes its inline check leaves no trace, so this is all that the host can know of it.

use rustc_hash::{FxHashMap, FxHashSet};
use serde::{Deserialize, Serialize};

use crate::analysis::provenance::Root;
use crate::analysis::values::Field;
use crate::call_graph::{CallPath, FunctionId};
use crate::plan::{BasePointer, Plan, Step};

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
    #[serde(rename = "trail")]
    pub call_path: u64,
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
    let is_loaded = |base_pointer| match base_pointer {
        BasePointer::Pointer(Root::Loaded(_)) => true,
        BasePointer::Pointer(Root::Chosen(value)) => {
            plan.candidates.get(&value).is_some_and(|roots| !roots.are_at_hand)
        }
        _ => false,
    };
    plan.steps.iter().any(|(_, step)| {
        step.checks().iter().any(|check| is_loaded(check.full_base_pointer)) || step.base_pointers().any(is_loaded)
    })
}

fn parameter(base_pointer: BasePointer) -> Option<Field> {
    match base_pointer {
        BasePointer::Pointer(Root::Parameter(field)) | BasePointer::Inherited(field) => Some(field),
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
    let mut add = |base_pointer, access, call_path, size| {
        let first = parameter(base_pointer).filter(|&root| seen.insert(root));
        touches.extend(first.map(|root| Touch { param: root.param, field: root.offset, access, call_path, size }));
    };
    for (_, step) in &plans[id].steps {
        for check in step.checks() {
            add(check.full_base_pointer, check.word.0, 0, check.access.used.end - check.access.used.start);
        }
        // Any other call path is a recursion's.
        if let Step::Call { callee, call_path: CallPath::Longer(longer), base_pointers, .. } = step
            && depth > 0
        {
            for touch in in_function(plans, *callee, depth - 1, known) {
                let mut passed = plans[*callee].inherited.iter().zip(base_pointers);
                if let Some((_, &(base_pointer, _))) =
                    passed.find(|(field, _)| (field.param, field.offset) == (touch.param, touch.field))
                {
                    add(base_pointer, touch.access, touch.call_path + longer, touch.size);
                }
            }
        }
    }
    known.insert(id, touches.clone());
    touches
}
