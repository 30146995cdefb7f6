//! Which offsets may be the distance between two objects, and so lead from one into the other without a fault.
//!
//! Differences are followed within a function, and through its arguments and results. One that comes out of memory is
//! left to [`super::terms`].

use ptxsan_ptx::Name;
use rustc_hash::FxHashSet;

use super::Subject;
use crate::analysis::provenance::{Distance, Fact, Root};
use crate::analysis::values::{Channel, Field, Node};
use crate::call_graph::{CallGraph, FunctionId};

/// What the calls that a function makes, and those made to it, may bring it.
#[derive(Clone, Copy, Default, PartialEq)]
struct Received {
    in_arguments: Distance,
    in_results: Distance,
    /// Whether it subtracts a parameter that may point into a variable.
    subtracts_variable: bool,
}

pub(crate) struct Distances {
    received: Vec<Received>,
    /// The variables whose addresses may leave a function, and so may come back as any pointer.
    escaped: FxHashSet<Name>,
    /// Those from which a function that stores a distance measures one to another variable.
    measured_from: FxHashSet<Name>,
}

/// The functions that the call at `statement` may reach.
fn callees<'g>(graph: &'g CallGraph, subject: &Subject<'_>, statement: usize) -> impl Iterator<Item = FunctionId> + 'g {
    let name = subject.called_at(statement);
    let pointed_to = if name.is_none() { &graph.pointed_to[..] } else { &[] };
    name.and_then(|name| graph.id(name)).into_iter().chain(pointed_to.iter().copied())
}

/// The parameters that may point into a variable.
fn variable_parameters(graph: &CallGraph, subjects: &[Subject<'_>], order: &[FunctionId]) -> FxHashSet<(usize, Field)> {
    let mut found = FxHashSet::default();
    loop {
        let before = found.len();
        for subject in order.iter().map(|&id| &subjects[id]) {
            for (&statement, passed) in &subject.analysis.values.arguments {
                for &(field, value) in passed {
                    let fact = subject.analysis.provenance.fact(value);
                    let is_inherited =
                        matches!(fact.root, Some(Root::Parameter(own)) if found.contains(&(subject.id, own)));
                    if is_inherited || fact.may_be_in_variable() {
                        found.extend(callees(graph, subject, statement).map(|callee| (callee, field)));
                    }
                }
            }
        }
        if found.len() == before {
            return found;
        }
    }
}

/// The variables from which the function measures a distance to another, if it stores a distance.
pub(crate) fn measured_from<'a>(subject: &'a Subject<'_>) -> impl Iterator<Item = &'a Name> {
    let (values, provenance) = (&subject.analysis.values, &subject.analysis.provenance);
    let stores_distance = values.escaping.iter().any(|&(value, channel)| {
        channel == Channel::Memory && provenance.fact(value).as_distance(Distance::None, false) == Distance::OfVariables
    });
    values.nodes.iter().filter(move |_| stores_distance).filter_map(|node| {
        let Node::Subtract(to, from) = *node else { return None };
        let object = |value| subject.object(provenance.fact(value).root?);
        object(to).zip(object(from)).filter(|(to, from)| to != from).map(|(_, from)| &from.name)
    })
}

impl Distances {
    pub fn of(graph: &CallGraph, subjects: &[Subject<'_>]) -> Self {
        let order = graph.top_down();
        let variables = variable_parameters(graph, subjects, &order);
        let received = subjects.iter().map(|Subject { id, analysis, .. }| {
            let subtracts_variable = analysis.values.nodes.iter().any(|node| {
                matches!(*node, Node::Subtract(_, taken)
                    if matches!(analysis.provenance.fact(taken).root, Some(Root::Parameter(field)) if variables.contains(&(*id, field))))
            });
            Received { subtracts_variable, ..Received::default() }
        });
        let mut found =
            Self { received: received.collect(), escaped: FxHashSet::default(), measured_from: FxHashSet::default() };
        subjects.iter().for_each(|subject| found.note_variables(subject));
        loop {
            let before = found.received.clone();
            order.iter().chain(order.iter().rev()).for_each(|&id| found.follow_calls(graph, subjects, &subjects[id]));
            if found.received == before {
                return found;
            }
        }
    }

    fn follow_calls(&mut self, graph: &CallGraph, subjects: &[Subject<'_>], subject: &Subject<'_>) {
        for (&statement, passed) in &subject.analysis.values.arguments {
            let passed = passed.iter().map(|&(_, value)| subject.analysis.provenance.fact(value));
            let passed = passed.map(|fact| self.of_number(subject, fact, false)).max().unwrap_or_default();
            for callee in callees(graph, subject, statement) {
                let (theirs, analysis) = (&mut self.received[callee], subjects[callee].analysis);
                theirs.in_arguments = theirs.in_arguments.max(passed);
                // What other callers pass does not come back here.
                let results = analysis.values.results.iter().map(|&value| analysis.provenance.fact(value));
                let results =
                    results.map(|fact| fact.as_distance(passed.max(theirs.in_results), theirs.subtracts_variable));
                let returned = results.max().unwrap_or_default();
                self.received[subject.id].in_results = self.received[subject.id].in_results.max(returned);
            }
        }
    }

    fn note_variables(&mut self, subject: &Subject<'_>) {
        let (values, provenance) = (&subject.analysis.values, &subject.analysis.provenance);
        let mut may_be_any = false;
        for &(value, _) in &values.escaping {
            let fact = provenance.fact(value);
            self.escaped.extend(fact.root.and_then(|root| subject.object(root)).map(|object| object.name.clone()));
            may_be_any |= fact.may_hold_another_variable();
        }
        self.escaped.extend(values.objects.iter().filter(|_| may_be_any).map(|object| object.name.clone()));
        self.measured_from.extend(measured_from(subject).cloned());
    }

    /// Whether the address of the variable may have left a function.
    pub fn has_escaped(&self, variable: &Name) -> bool {
        self.escaped.contains(variable)
    }

    /// What calls may bring. Where a root `is_inherited`, each caller answers for its own arguments.
    fn received(&self, subject: &Subject<'_>, is_inherited: bool) -> (Distance, bool) {
        let own = self.received[subject.id];
        (if is_inherited { own.in_results } else { own.in_results.max(own.in_arguments) }, own.subtracts_variable)
    }

    /// Whether a call may bring the function a distance.
    pub fn may_receive_one(&self, subject: &Subject<'_>, is_inherited: bool) -> bool {
        self.received(subject, is_inherited).0 != Distance::None
    }

    /// What a number may be that is added to a root.
    pub fn of_number(&self, subject: &Subject<'_>, fact: Fact, is_inherited: bool) -> Distance {
        let (received, subtracts_variable) = self.received(subject, is_inherited);
        fact.as_distance(received, subtracts_variable)
    }

    /// What the offset of an address from its root may be. One that `is_passed` has more added by the callee.
    pub fn of_offset(&self, subject: &Subject<'_>, fact: Fact, is_inherited: bool, is_passed: bool) -> Distance {
        let object = fact.root.and_then(|root| subject.object(root));
        if object.is_some_and(|object| self.measured_from.contains(&object.name))
            && (is_passed || fact.has_loaded_offset())
        {
            return Distance::OfVariables;
        }
        let (received, subtracts_variable) = self.received(subject, is_inherited);
        fact.offset_distance(received, subtracts_variable)
    }
}
