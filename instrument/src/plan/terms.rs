//! The terms of an address that come from outside its function: arguments, and loaded values.
//!
//! One that by itself moves the root to the very start of another allocation was computed that way, as is `b - a` for a
//! stride, or `first` in `(tile - first)[first + i]`. The exact check is given them all, and tries each. It is also given
//! the 64-bit values that were subtracted: if one points into the root's allocation, the address is a rebased pointer.

use std::collections::VecDeque;

use ptxsan_ptx::StateSpace;
use rustc_hash::FxHashSet;

use super::{Planner, Subject};
use crate::analysis::conditions::LowerBound;
use crate::analysis::provenance::{Fact, Root, for_each_input};
use crate::analysis::values::{Field, Node, Value};

/// Each term adds to the code behind a failed compare, and a loaded one takes registers until then.
const MAX_PARAMETERS: usize = 8;
const MAX_LOADED: usize = 3;
/// So that the time stays linear.
const MAX_STEPS: usize = 128;
const MAX_CALL_DEPTH: u32 = 4;
/// A loaded value with a larger factor than this numbers rows. Those end on an allocation's start too often by chance.
const LARGEST_ELEMENT: u64 = 16;

/// A parameter, or a field of one, as a signed number of so many bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) struct Scalar {
    pub field: Field,
    pub bytes: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, PartialOrd, Ord)]
pub(crate) enum Source {
    Parameter(Scalar),
    Loaded(Value),
    /// The special register with this name. It is only ever a factor.
    Dimension(&'static str),
    /// A [displacement](super::displacement) that a kernel adds to a pointer before it passes that on.
    Constant(i64),
}

/// `(source - subtrahend) * factor * scale`, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub source: Source,
    pub subtrahend: Option<Source>,
    pub factor: Option<Source>,
    pub scale: i64,
}

impl Term {
    pub(super) fn loaded(self) -> impl Iterator<Item = Value> {
        let sources = [self.source].into_iter().chain(self.subtrahend).chain(self.factor);
        sources.filter_map(|source| if let Source::Loaded(value) = source { Some(value) } else { None })
    }

    /// The parameter that it is a constant multiple of.
    pub(super) fn parameter(self) -> Option<Field> {
        match self {
            Self { source: Source::Parameter(scalar), subtrahend: None, factor: None, .. } => Some(scalar.field),
            _ => None,
        }
    }
}

/// What may lead an address from its root's allocation into another. No variable is left that way.
#[derive(Clone, Debug, Default)]
pub(crate) struct Jump {
    pub terms: Vec<Term>,
    /// Whether the offset may be any distance between two allocations.
    pub is_free: bool,
    /// Whether the terms that the function's caller found in [`Plan::index_params`](super::Plan::index_params) count too.
    pub has_callers_terms: bool,
}

impl Jump {
    pub(super) const FREE: Self = Self { terms: Vec::new(), is_free: true, has_callers_terms: false };
}

/// A value that is added into an address.
#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(super) struct Summand {
    pub value: Value,
    pub scale: i64,
    /// An argument by which it is multiplied too.
    factor: Option<Source>,
    /// Whether the root is in it.
    has_root: bool,
}

impl Summand {
    pub fn address(value: Value) -> Self {
        Self { value, scale: 1, factor: None, has_root: true }
    }

    pub fn index(value: Value, scale: i64) -> Self {
        Self { value, scale, factor: None, has_root: false }
    }
}

impl Subject<'_> {
    /// The value as a parameter, or as a field that is loaded from a struct of arguments.
    pub(super) fn as_argument(&self, value: Value) -> Option<Source> {
        let values = &self.analysis.values;
        let holds_arguments = |root| match self.object(root) {
            Some(object) => matches!(object.space, StateSpace::Local | StateSpace::Const | StateSpace::Param),
            None => matches!(root, Root::Parameter(_)) && !self.function.is_kernel,
        };
        match *values.node(value) {
            Node::Parameter { field, .. } => Some(Source::Parameter(Scalar { field, bytes: 8 })),
            Node::NarrowParameter(field) => Some(Source::Parameter(Scalar { field, bytes: 4 })),
            Node::Resize { of, .. } => self.as_argument(of),
            Node::Wide { from, .. } | Node::Mixed(from, _) if matches!(values.node(from), Node::Received(_)) => {
                let address = self.loaded_from(value)?;
                (address.exact.is_some() && holds_arguments(address.root?)).then_some(Source::Loaded(value))
            }
            _ => None,
        }
    }

    /// The value as an argument, or as a dimension of the launch.
    fn as_factor(&self, value: Value) -> Option<Source> {
        match *self.analysis.values.node(value) {
            Node::Dimension(name) => Some(Source::Dimension(name)),
            Node::Resize { of, .. } => self.as_factor(of),
            _ => self.as_argument(value),
        }
    }

    /// What is known of the address from which a value was loaded.
    fn loaded_from(&self, value: Value) -> Option<Fact> {
        let values = &self.analysis.values;
        Some(self.analysis.provenance.fact(values.uses(values.definition(value)?.0).addresses[0]))
    }

    /// Whether a loaded value may be an entry of a table of distances.
    fn may_be_entry(&self, value: Value, scale: i64) -> bool {
        matches!(self.analysis.values.node(value), Node::Wide { .. }) && scale.unsigned_abs() <= LARGEST_ELEMENT
    }
}

impl Subject<'_> {
    /// The lower bounds that hold where the statement runs.
    fn lower_bounds(&self, statement: usize) -> Vec<LowerBound> {
        let values = &self.analysis.values;
        let guard = self.body.statements[statement].instruction().and_then(|instruction| instruction.guard);
        let guard = guard.map(|guard| (values.uses(statement).guard, !guard.negated));
        values.lower_bounds(self.analysis.cfg.block_of(statement), guard)
    }

    /// The value without the conversions and constant additions that made it.
    fn variable_part(&self, value: Value) -> Option<Value> {
        let (value, _) = self.analysis.values.linear(value)?;
        if let Node::Resize { of, .. } = *self.analysis.values.node(value) {
            self.variable_part(of)
        } else {
            Some(value)
        }
    }

    /// The 64-bit values from outside the function that were subtracted to make `sums`; `None` if not all are known.
    pub(super) fn subtrahends(&self, sums: &[Value]) -> Option<Vec<Term>> {
        let values = &self.analysis.values;
        let mut work: Vec<(Value, bool)> = sums.iter().map(|&sum| (sum, false)).collect();
        let (mut seen, mut terms) = (FxHashSet::default(), Vec::new());
        while let Some((value, is_subtracted)) = work.pop() {
            if !seen.insert((value, is_subtracted)) {
                continue;
            }
            let is_negative = |factor| values.constant(factor).is_some_and(i64::is_negative);
            let mut found = |source| {
                terms.extend(is_subtracted.then_some(Term { source, subtrahend: None, factor: None, scale: 1 }))
            };
            match *values.node(value) {
                _ if seen.len() > MAX_STEPS => return None,
                Node::Returned { ref by, .. } if by.has_subtracted_address() => return None,
                Node::Parameter { field, .. } => found(Source::Parameter(Scalar { field, bytes: 8 })),
                Node::Wide { .. } => found(Source::Loaded(value)),
                Node::Subtract(a, b) => work.extend([(a, is_subtracted), (b, true)]),
                Node::Xor(a, b) => work.extend([(a, true), (b, true)]),
                Node::Multiply(a, b) if is_negative(a) || is_negative(b) => work.extend([(a, true), (b, true)]),
                ref node => for_each_input(node, |input| work.push((input, is_subtracted))),
            }
        }
        Some(terms)
    }
}

impl Planner<'_> {
    /// The terms of a sum at `statement`, which is an address with this `root`, or an index. If it has `subtrahends`,
    /// none of those or of its terms may be left out.
    pub(super) fn jump(
        &self,
        subject: &Subject<'_>,
        statement: usize,
        root: Option<Root>,
        sum: Vec<Summand>,
        subtrahends: Vec<Term>,
    ) -> Jump {
        let mut terms = self.terms(subject, sum, &subject.lower_bounds(statement), MAX_CALL_DEPTH);
        // A relative pointer is added to its own address, and a chain of them leads further than any one.
        let is_relative = |term: &Term| {
            let is_own =
                |value| subject.loaded_from(value).is_some_and(|address| root.is_some() && address.root == root);
            term.scale == 1
                && term.factor.is_none()
                && term.subtrahend.is_none()
                && term.loaded().any(|it| subject.may_be_entry(it, 1) && is_own(it))
        };
        if terms.iter().any(is_relative) {
            return Jump::FREE;
        }
        terms.sort_by_key(|term| {
            (term.factor.is_some(), matches!(term.source, Source::Parameter(Scalar { bytes: 4, .. })))
        });
        let needs_all = !subtrahends.is_empty();
        terms.extend(subtrahends);
        let (count, mut room, mut loaded) = (terms.len(), MAX_PARAMETERS, FxHashSet::default());
        terms.retain(|term| match term.loaded().filter(|value| !loaded.contains(value)).count() {
            0 => room.checked_sub(1).map(|left| room = left).is_some(),
            new => (loaded.len() + new <= MAX_LOADED).then(|| loaded.extend(term.loaded())).is_some(),
        });
        if needs_all && terms.len() < count { Jump::FREE } else { Jump { terms, ..Jump::default() } }
    }

    /// An index that is at least some argument counts as that argument plus the rest, so `bounds` give terms too.
    fn terms(&self, subject: &Subject<'_>, sum: Vec<Summand>, bounds: &[LowerBound], depth: u32) -> Vec<Term> {
        let (values, provenance) = (&subject.analysis.values, &subject.analysis.provenance);
        let (mut work, mut seen, mut terms) = (VecDeque::from(sum), FxHashSet::default(), Vec::new());
        while let Some(summand @ Summand { scale, factor, has_root, .. }) = work.pop_front() {
            let Some((value, _)) = values.linear(summand.value) else { continue };
            if seen.len() == MAX_STEPS || !seen.insert(Summand { value, ..summand }) {
                continue;
            }
            let same = |value| Summand { value, ..summand };
            let scaled = |value, scale| Summand { value, scale, has_root: false, ..summand };
            let mut found = |source: Source, subtrahend: Option<Source>| {
                let (source, factor) = match factor {
                    Some(factor) if subtrahend.is_none() => (source.min(factor), Some(source.max(factor))),
                    _ => (source, factor),
                };
                let term = Term { source, subtrahend, factor, scale };
                terms.extend((!has_root && scale != 0 && !terms.contains(&term)).then_some(term));
            };
            let source = |value| {
                let is_entry = factor.is_none() && subject.may_be_entry(value, scale);
                subject.as_argument(value).or(is_entry.then_some(Source::Loaded(value)))
            };
            let own_bounds = bounds.iter().filter(|it| !has_root && subject.variable_part(it.value) == Some(value));
            work.extend(own_bounds.map(|it| same(it.bound)));
            match *values.node(value) {
                Node::Add(a, b) | Node::Or(a, b) => {
                    let (pointer, offset) =
                        if provenance.fact(b).outranks(provenance.fact(a)) { (b, a) } else { (a, b) };
                    work.extend([same(pointer), scaled(offset, scale)]);
                }
                Node::Subtract(a, b) => {
                    if let Some((a, b)) = source(a).zip(source(b)) {
                        found(a, Some(b));
                    }
                    work.extend([same(a), scaled(b, scale.wrapping_neg())]);
                }
                Node::Multiply(a, b) => {
                    for (own, other) in [(a, b), (b, a)] {
                        // Whatever else it is multiplied by may be 1, as is the number of a batch's second buffer.
                        let own = scaled(own, scale.wrapping_mul(values.constant(other).unwrap_or(1)));
                        work.push_back(own);
                        work.extend(subject.as_factor(other).map(|factor| Summand { factor: Some(factor), ..own }));
                    }
                }
                Node::Quotient(of, divisor) if scale % divisor == 0 => work.push_back(scaled(of, scale / divisor)),
                Node::And(of, mask) if values.constant(mask).is_some_and(i64::is_negative) => work.push_back(same(of)),
                Node::Resize { of, .. } | Node::Convert { of, .. } => work.push_back(same(of)),
                Node::Merge { ref inputs, .. } => work.extend(inputs.iter().map(|&input| same(input))),
                Node::Returned { argument, call, otherwise, .. } => {
                    work.push_back(same(if has_root { argument } else { otherwise }));
                    work.extend(self.result(subject, call, summand, depth).0);
                }
                Node::Wide { from, .. } | Node::Mixed(from, _)
                    if let Some(&call) = values.calls.get(&from).filter(|_| !has_root) =>
                {
                    let (arguments, is_loaded) = self.result(subject, call, summand, depth);
                    if is_loaded && factor.is_none() && subject.may_be_entry(value, scale) {
                        found(Source::Loaded(value), None);
                    }
                    work.extend(arguments);
                }
                _ if let Some(source) = source(value) => found(source, None),
                _ => {}
            }
        }
        terms
    }

    /// The arguments that are terms of a call's `result`, and whether the callee loads any.
    fn result(&self, subject: &Subject<'_>, call: usize, result: Summand, depth: u32) -> (Vec<Summand>, bool) {
        let Some((callee, depth)) = self.callee(subject, call).zip(depth.checked_sub(1)) else {
            return (Vec::new(), false);
        };
        let returned = callee.analysis.values.returned.iter().map(|&value| Summand { value, factor: None, ..result });
        let terms = self.terms(callee, returned.collect(), &[], depth);
        let argument =
            |term: &Term| Some(Summand::index(subject.analysis.values.argument(call, term.parameter()?)?, term.scale));
        (terms.iter().filter_map(argument).collect(), terms.iter().any(|term| term.loaded().next().is_some()))
    }
}
