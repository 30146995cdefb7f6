//! The terms of an address that come from outside its function: arguments, and loaded values.
//!
//! One that by itself moves the root to the very start of another allocation was computed that way, as is `b - a` for a
//! stride, or `first` in `(tile - first)[first + i]`. The exact check is told the largest, since any other is an index
//! into the allocation that is reached.

use std::collections::VecDeque;

use ptxsan_ptx::StateSpace;
use rustc_hash::FxHashSet;

use super::{Planner, Subject};
use crate::analysis::provenance::{Fact, Root};
use crate::analysis::values::{Field, Node, Value};

/// Each term adds to the code behind a failed compare, and a loaded one takes registers until then.
const MAX_PARAMETERS: usize = 6;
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
}

/// `scale` times its source and any factor, in bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Term {
    pub source: Source,
    pub factor: Option<Source>,
    pub scale: i64,
}

impl Term {
    pub(super) fn loaded(self) -> impl Iterator<Item = Value> {
        let sources = [self.source].into_iter().chain(self.factor);
        sources.filter_map(|source| if let Source::Loaded(value) = source { Some(value) } else { None })
    }

    /// The parameter that it is a multiple of, if it has no other factor.
    pub(super) fn parameter(self) -> Option<Field> {
        if let (Source::Parameter(scalar), None) = (self.source, self.factor) { Some(scalar.field) } else { None }
    }
}

/// What may lead an address from its root's allocation into another. No variable is left that way.
#[derive(Clone, Debug, Default)]
pub(crate) struct Jump {
    pub terms: Vec<Term>,
    /// Whether the offset may be any distance between two allocations.
    pub is_free: bool,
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
    fn as_argument(&self, value: Value) -> Option<Source> {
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

impl Planner<'_> {
    /// The terms of a sum, which is an address with this `root`.
    pub(super) fn jump(&self, subject: &Subject<'_>, root: Root, sum: Vec<Summand>) -> Jump {
        let mut terms = self.terms(subject, sum, MAX_CALL_DEPTH);
        // A relative pointer is added to its own address, and a chain of them leads further than any one.
        let is_relative = |term: &Term| {
            let is_own = |value| subject.loaded_from(value).is_some_and(|address| address.root == Some(root));
            term.scale == 1
                && term.factor.is_none()
                && term.loaded().any(|it| subject.may_be_entry(it, 1) && is_own(it))
        };
        if terms.iter().any(is_relative) {
            return Jump { terms: Vec::new(), is_free: true };
        }
        terms.sort_by_key(|term| {
            (term.factor.is_some(), matches!(term.source, Source::Parameter(Scalar { bytes: 4, .. })))
        });
        let mut room = [MAX_PARAMETERS, MAX_LOADED];
        terms.retain(|term| {
            let room = &mut room[usize::from(term.loaded().next().is_some())];
            std::mem::replace(room, room.saturating_sub(1)) > 0
        });
        Jump { terms, is_free: false }
    }

    fn terms(&self, subject: &Subject<'_>, sum: Vec<Summand>, depth: u32) -> Vec<Term> {
        let (values, provenance) = (&subject.analysis.values, &subject.analysis.provenance);
        let (mut work, mut seen, mut terms) = (VecDeque::from(sum), FxHashSet::default(), Vec::new());
        while let Some(summand @ Summand { scale, factor, has_root, .. }) = work.pop_front() {
            let Some((value, _)) = values.linear(summand.value) else { continue };
            if seen.len() == MAX_STEPS || !seen.insert(Summand { value, ..summand }) {
                continue;
            }
            let same = |value| Summand { value, ..summand };
            let scaled = |value, scale| Summand { value, scale, has_root: false, ..summand };
            let mut found = |source: Source| {
                let (source, factor) = factor.map_or((source, None), |it| (source.min(it), Some(source.max(it))));
                let term = Term { source, factor, scale };
                terms.extend((!has_root && scale != 0 && !terms.contains(&term)).then_some(term));
            };
            match *values.node(value) {
                Node::Add(a, b) | Node::Or(a, b) => {
                    let (pointer, offset) =
                        if provenance.fact(b).outranks(provenance.fact(a)) { (b, a) } else { (a, b) };
                    work.extend([same(pointer), scaled(offset, scale)]);
                }
                Node::Subtract(a, b) => work.extend([same(a), scaled(b, scale.wrapping_neg())]),
                Node::Multiply(a, b) => {
                    for (own, other) in [(a, b), (b, a)] {
                        // Whatever else it is multiplied by may be 1, as is the number of a batch's second buffer.
                        let own = scaled(own, scale.wrapping_mul(values.constant(other).unwrap_or(1)));
                        work.push_back(own);
                        work.extend(subject.as_argument(other).map(|factor| Summand { factor: Some(factor), ..own }));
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
                        found(Source::Loaded(value));
                    }
                    work.extend(arguments);
                }
                _ if let Some(argument) = subject.as_argument(value) => found(argument),
                _ if factor.is_none() && subject.may_be_entry(value, scale) => found(Source::Loaded(value)),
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
        let terms = self.terms(callee, returned.collect(), depth);
        let argument =
            |term: &Term| Some(Summand::index(subject.analysis.values.argument(call, term.parameter()?)?, term.scale));
        (terms.iter().filter_map(argument).collect(), terms.iter().any(|term| term.loaded().next().is_some()))
    }
}
