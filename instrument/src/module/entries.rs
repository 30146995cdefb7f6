//! The entries that stand for one kernel: the kernel under its own name, and its faster copies for direct launches.

use ptxsan_ptx::{Directive, Function, StateSpace};

use super::with_body;
use crate::analysis::access::Amount;
use crate::analysis::liveness;
use crate::analysis::provenance::Root;
use crate::analysis::symbols::Objects;
use crate::emit::{self, Flavor};
use crate::plan::{Check, Lineage, Plan, Step, Subject};
use crate::proof::{self, Anchor, Obligation, ProvedEntry};
use crate::table::DirectEntry;
use crate::{Checks, SymbolKind};

/// With this many registers a thread, any block of 1,024 threads fits.
const REGISTERS_FOR_ANY_BLOCK: u64 = 64;
/// What ptxas needs beside the values that are live in the PTX.
const SPARE_REGISTERS: u64 = 15;
/// With this many, any device holds as many threads at once as it ever can, as a cooperative grid may need.
const REGISTERS_FOR_ANY_GRID: u64 = 32;
/// The size of a parameter block; newer targets take the larger one.
const PARAM_LIMITS: [u64; 2] = [4096, 32764];

/// Keeps the registers that checks add from making a launch fail that worked without them. A kernel that
/// `is_leaf` calls none of the module's functions.
pub(crate) fn cap_registers(kernel: &mut Function, is_cooperative: bool, is_leaf: bool) {
    let has_block_size = kernel.tuning("maxntid").or(kernel.tuning("reqntid")).is_some();
    if kernel.tuning("maxnreg").is_none() && (is_cooperative || !has_block_size) {
        // ptxas takes a cap as leave to use that many, so it is the least that does no harm.
        let enough = || Some(liveness::peak(kernel.body.as_ref().filter(|_| is_leaf)?)? + SPARE_REGISTERS);
        let cap = match is_cooperative {
            true => REGISTERS_FOR_ANY_GRID,
            false => {
                enough().unwrap_or(u64::MAX).clamp(REGISTERS_FOR_ANY_GRID, REGISTERS_FOR_ANY_BLOCK).next_multiple_of(8)
            }
        };
        kernel.directives.push(Directive::Tuning("maxnreg".into(), vec![cap]));
    }
}

/// The copy that takes its bounds from the host.
pub(crate) fn direct(subject: &Subject<'_>, plan: &Plan) -> Option<(Function, DirectEntry)> {
    (!plan.steps.is_empty()).then(|| copy(subject, plan, "direct"))?
}

/// The copy that lacks the checks which a proof at launch stands in for.
pub(crate) fn proved(subject: &Subject<'_>, plan: &Plan, objects: &Objects) -> Option<(Function, ProvedEntry)> {
    if plan.checks != Checks::Inline {
        return None;
    }
    let checks = plan.steps.iter().flat_map(|(statement, step)| step.checks().iter().map(|check| (*statement, check)));
    let (places, obligations): (Vec<(usize, usize)>, Vec<Obligation>) = checks
        .filter_map(|(statement, check)| {
            Some(((statement, check.access.position), obligation(subject, statement, check)?))
        })
        .unzip();
    let (is_proved, proof) =
        proof::prepare(subject.function, subject.body, &subject.analysis.cfg, objects, &obligations)?;
    let mut plan = plan.clone();
    plan.steps.retain_mut(|(statement, step)| {
        let Step::Checks(checks) = step else { return true };
        checks.retain(|check| {
            !places.binary_search(&(*statement, check.access.position)).is_ok_and(|index| is_proved[index])
        });
        !checks.is_empty()
    });
    let (function, entry) = copy(subject, &plan, "proved")?;
    Some((function, ProvedEntry { entry, proof }))
}

/// What would make a check needless, if its bounds and alignment are all that it looks at.
fn obligation(subject: &Subject<'_>, statement: usize, check: &Check) -> Option<Obligation> {
    let access = &check.access;
    if check.fact.is_remote || matches!(access.amount, Amount::Bytes(_) | Amount::Lines { .. }) {
        return None;
    }
    let anchor = match check.lineage {
        Lineage::Pointer(Root::Parameter(field)) => Anchor::Parameter(field),
        Lineage::Symbol { object, .. } => {
            let object = &subject.analysis.values.objects[object as usize];
            let part = (object.kind == Some(SymbolKind::Local)).then_some(object.offset..object.offset + object.size);
            Anchor::Symbol { name: object.name.clone(), part }
        }
        Lineage::Unknown => match check.fact.root {
            Some(Root::Parameter(field)) => Anchor::Parameter(field),
            Some(Root::Loaded(_)) => return None,
            _ => Anchor::Any,
        },
        _ => return None,
    };
    let (base, offset, alignment, bytes) = (access.base.clone(), access.offset, access.width, access.used.clone());
    Some(Obligation { statement, base, offset, alignment, bytes, space: access.space, anchor })
}

fn copy(subject: &Subject<'_>, plan: &Plan, suffix: &str) -> Option<(Function, DirectEntry)> {
    // A copy of the kernel would have its own copy of these.
    if subject.body.variables().any(|variable| matches!(variable.space, StateSpace::Global | StateSpace::Const)) {
        return None;
    }
    let size = subject.function.param_layout().1;
    let offset = size.next_multiple_of(16);
    let room = PARAM_LIMITS.into_iter().find(|&limit| size <= limit)?.checked_sub(offset + 16)?;
    let max_windows = (room as usize / 16).min(DirectEntry::MAX_WORDS / 2 - 1);
    let (body, windows) = emit::emit(subject, plan, Flavor::Direct { max_windows });
    let mut entry = with_body(subject.function, body);
    entry.name = format!("{}${suffix}", entry.name).into();
    entry.params.push(emit::direct_param(windows.len()));
    let direct = DirectEntry { name: entry.name.to_string(), offset, windows };
    Some((entry, direct))
}
