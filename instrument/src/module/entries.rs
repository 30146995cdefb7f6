//! The forms of one function: itself with checks, and for a kernel its faster copies for direct launches.

use ptxsan_abi::check::Operation;
use ptxsan_ptx::{Function, Linkage, Operand, StateSpace};

use super::output::Checked;
use crate::analysis::access::Amount;
use crate::analysis::provenance::Root;
use crate::analysis::symbols::Objects;
use crate::emit::{self, Convention, Emitted, Printed, thunks};
use crate::plan::{BasePointer, Check, Plan, Subject, extended_name};
use crate::proof::{self, Anchor, Obligation, ProvedEntry};
use crate::specialization::{self, SpecializedEntry};
use crate::table::DirectEntry;
use crate::{Checks, SymbolKind, runtime};

/// The size of a parameter block; newer targets take the larger one.
const PARAM_LIMITS: [u64; 2] = [4096, 32764];

fn head_of(function: &Function) -> Function {
    let Function { linkage, is_kernel, name, attribute, results, params, directives, line, .. } = function;
    Function {
        linkage: *linkage,
        is_kernel: *is_kernel,
        name: name.clone(),
        attribute: attribute.clone(),
        results: results.clone(),
        params: params.clone(),
        directives: directives.clone(),
        body: None,
        line: *line,
    }
}

/// The function itself. One that `is_extended` or is chained has more parameters, and so another name.
pub(super) fn own(subject: &Subject<'_>, printed: &Printed, plan: &Plan, is_extended: bool) -> Checked {
    let (convention, added) = match () {
        () if is_extended => (Convention::Extended, emit::added_params(plan)),
        () if plan.is_chained => (Convention::Chained, vec![thunks::chain_param()]),
        () => (Convention::Standalone, Vec::new()),
    };
    let mut head = head_of(subject.function);
    if convention != Convention::Standalone {
        (head.name, head.linkage) = (extended_name(&head.name), Linkage::Internal);
        head.params.splice(0..0, added);
    }
    Checked { head, body: emit::emit(subject, printed, plan, convention) }
}

/// What keeps the name and the signature of a chained function.
pub(super) fn thunk(function: &Function) -> Checked {
    Checked { head: head_of(function), body: Emitted { text: thunks::thunk(function), ..Emitted::default() } }
}

/// A faster copy of a kernel: its entries, of which any second is the specialized one, and how to launch them.
pub(super) struct Faster<T> {
    pub entries: Vec<Checked>,
    pub described: T,
    /// Whether its code is the kernel's own, with nothing added.
    pub is_plain: bool,
}

/// The copy that takes its bounds from the host.
pub(super) fn direct(subject: &Subject<'_>, printed: &Printed, plan: &Plan) -> Option<Faster<DirectEntry>> {
    (!plan.steps.is_empty()).then(|| copy(subject, printed, plan, "direct"))?
}

/// The copy that lacks the checks which a proof at launch stands in for.
pub(super) fn proved(
    subject: &Subject<'_>,
    printed: &Printed,
    plan: &Plan,
    objects: &Objects,
) -> Option<Faster<ProvedEntry>> {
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
    plan.retain_checks(|statement, check| {
        !places.binary_search(&(statement, check.access.position)).is_ok_and(|index| is_proved[index])
    });
    let Faster { entries, described: entry, is_plain } = copy(subject, printed, &plan, "proved")?;
    Some(Faster { entries, described: ProvedEntry { entry, proof }, is_plain })
}

/// What would make a check needless, if its bounds and alignment are all that it looks at.
fn obligation(subject: &Subject<'_>, statement: usize, check: &Check) -> Option<Obligation> {
    let access = &check.access;
    if check.fact.is_remote || access.amount.may_be_more() {
        return None;
    }
    let anchor = match check.base_pointer {
        BasePointer::Pointer(Root::Parameter(field)) => Anchor::Parameter(field),
        BasePointer::Symbol { object, .. } => {
            let object = &subject.analysis.values.objects[object as usize];
            if object.is_read_only() && access.operation != Operation::Read {
                return None;
            }
            let part = (object.kind == Some(SymbolKind::Local)).then_some(object.offset..object.offset + object.size);
            Anchor::Symbol { name: object.name.clone(), part }
        }
        BasePointer::Unknown => match check.fact.root {
            Some(Root::Parameter(field)) => Anchor::Parameter(field),
            Some(Root::Loaded(_)) => return None,
            _ => Anchor::Any,
        },
        _ => return None,
    };
    let (base, offset, alignment, bytes) = (access.base.clone(), access.offset, access.width, access.used.clone());
    let touches_if = match access.amount {
        Amount::Prefix(ref size) => Some(size.clone()),
        Amount::Unless(Operand::Not(predicate)) => Some(Operand::Register(predicate)),
        Amount::Unless(Operand::Register(predicate)) => Some(Operand::Not(predicate)),
        _ => None,
    };
    Some(Obligation { statement, base, offset, alignment, bytes, touches_if, space: access.space, anchor })
}

fn copy(subject: &Subject<'_>, printed: &Printed, plan: &Plan, suffix: &str) -> Option<Faster<DirectEntry>> {
    // A copy of the kernel would have its own copy of these.
    if subject.body.variables().any(|variable| matches!(variable.space, StateSpace::Global | StateSpace::Const)) {
        return None;
    }
    let size = subject.function.param_layout().1;
    let offset = size.next_multiple_of(16);
    let room = PARAM_LIMITS.into_iter().find(|&limit| size <= limit)?.checked_sub(offset + 16)?;
    let max_windows = (room as usize / 16).min(DirectEntry::MAX_WORDS / 2 - 1);
    let form = |suffix: &str, is_specialized| {
        let body = emit::emit(subject, printed, plan, Convention::Direct { max_windows, is_specialized });
        let mut head = head_of(subject.function);
        head.name = format!("{}${suffix}", head.name).into();
        head.params.push(emit::direct_param(body.windows.len()));
        let (name, offset) = (head.name.to_string(), head.param_layout().0.pop().unwrap_or(0));
        (DirectEntry { name, offset, windows: body.windows.clone(), specialized: None }, Checked { head, body })
    };
    let (mut described, general) = form(suffix, false);
    let (mut entries, roots) = (vec![general], if plan.specializes { specialization::roots(plan) } else { Vec::new() });
    if let Some((entry, checked)) = (!roots.is_empty()).then(|| form(&[suffix, SpecializedEntry::SUFFIX].concat(), true))
        // Where the windows run out, bounds are looked up, and those may be too narrow.
        && entry.windows.len() < max_windows
        // With any call of the exact check left, it would take about as long to compile as the general one.
        && !checked.body.needs.contains(&runtime::CHECK)
    {
        entries.push(checked);
        described.specialized = Some(Box::new(SpecializedEntry { entry, roots }));
    }
    Some(Faster { entries, described, is_plain: plan.is_unchanged() })
}
