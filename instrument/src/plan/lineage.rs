//! What the exact check is told of where an address comes from, within a function and across calls.

use rustc_hash::FxHashSet;

use super::{Plan, Planner, Step, Subject};
use crate::analysis::provenance::{Fact, Root};
use crate::analysis::values::{Field, Node, Value};

/// A root that comes of more choices than this is not followed: each costs registers.
const MAX_CHOICES: usize = 32;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lineage {
    Unknown,
    Driver,
    /// An argument that [is a word](Fact::is_word).
    Word,
    /// One of [`Values::objects`](crate::analysis::values::Values::objects), with its index in the site table.
    Symbol {
        object: u32,
        index: u32,
    },
    /// A parameter, a loaded pointer, or one of [`Plan::candidates`].
    Pointer(Root),
    /// Whatever the caller says of this parameter.
    Inherited(Field),
}

/// What a [`Root::Chosen`] may be. The flags speak of all that it may be in the end, through further choices.
#[derive(Clone, Debug)]
pub(crate) struct Candidates {
    /// One for each input of the merge; none for an `alloca`.
    pub inputs: Vec<Lineage>,
    /// All are variables or `alloca`s.
    pub are_objects: bool,
    /// All are pointers of which only the value is known.
    pub are_pointers: bool,
    /// None was loaded, so the bounds of each can be had without a lookup of its own.
    pub are_at_hand: bool,
}

impl Plan {
    /// Whether the lineage gives the bounds of an object, and not just a pointer.
    pub fn names_its_object(&self, lineage: Lineage) -> bool {
        match lineage {
            Lineage::Pointer(Root::Chosen(value)) => self.candidates[&value].are_objects,
            _ => matches!(lineage, Lineage::Symbol { .. }),
        }
    }
}

impl Planner<'_> {
    /// Works out whose lineage each function needs of its callers, and what each call then says.
    pub fn hand_down_lineages(&mut self, subjects: &[Subject<'_>], plans: &mut [Plan]) {
        let order = self.graph.top_down();
        // Only recursion needs more than one pass to settle.
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &id in order.iter().rev() {
                let mut steps = std::mem::take(&mut plans[id].steps);
                for (statement, step) in &mut steps {
                    if let Step::Call { callee, lineages, .. } = step {
                        while let Some(&field) = plans[*callee].inherited.get(lineages.len()) {
                            lineages.push(self.argument_lineage(&subjects[id], &mut plans[id], *statement, field));
                        }
                    }
                }
                let plan = &mut plans[id];
                let chosen = plan.candidates.values().flat_map(|candidates| candidates.inputs.iter().copied());
                for lineage in steps.iter().flat_map(|(_, step)| step.lineages()).chain(chosen) {
                    if let Lineage::Inherited(field) = lineage
                        && !plan.inherited.contains(&field)
                    {
                        plan.inherited.push(field);
                        changed = true;
                    }
                }
                plan.steps = steps;
            }
        }
    }

    /// The lineage of what a call passes in `field`.
    pub(super) fn argument_lineage(
        &mut self,
        subject: &Subject<'_>,
        plan: &mut Plan,
        statement: usize,
        field: Field,
    ) -> Lineage {
        let mut passed = subject.analysis.values.arguments.get(&statement).into_iter().flatten();
        let fact = passed.find(|(found, _)| *found == field).map(|&(_, value)| subject.analysis.provenance.fact(value));
        if fact.is_some_and(|fact| fact.is_word) {
            return Lineage::Word;
        }
        fact.filter(|fact| !fact.is_in_space).map_or(Lineage::Unknown, |fact| self.lineage(subject, plan, fact))
    }

    pub(super) fn lineage(&mut self, subject: &Subject<'_>, plan: &mut Plan, fact: Fact) -> Lineage {
        match fact.root.filter(|&root| fact.is_strict(&self.distances, subject.object(root))) {
            Some(Root::Chosen(value)) if !self.follow(subject, plan, value) => Lineage::Unknown,
            root => self.lineage_of_root(subject, root),
        }
    }

    fn lineage_of_root(&mut self, subject: &Subject<'_>, root: Option<Root>) -> Lineage {
        match root {
            None => Lineage::Unknown,
            Some(Root::Symbol(object)) => {
                let found = &subject.analysis.values.objects[object as usize];
                found.kind.map_or(Lineage::Unknown, |kind| Lineage::Symbol {
                    object,
                    index: self.catalog.symbol(found, kind),
                })
            }
            Some(Root::Driver) => Lineage::Driver,
            Some(Root::Parameter(field)) if self.graph.nodes[subject.id].is_extended => Lineage::Inherited(field),
            Some(root) => Lineage::Pointer(root),
        }
    }

    /// Enters a chosen root, and those that it is chosen from, in the plan; unless they are too many.
    fn follow(&mut self, subject: &Subject<'_>, plan: &mut Plan, root: Value) -> bool {
        if plan.candidates.contains_key(&root) {
            return true;
        }
        let Some((choices, _)) = unfold(subject, root) else { return false };
        for choice in choices {
            let leaves = unfold(subject, choice).map(|(_, leaves)| leaves).unwrap_or_default();
            let is_extended = self.graph.nodes[subject.id].is_extended;
            let is_object = |root: &Root| matches!(root, Root::Symbol(_) | Root::Chosen(_));
            let is_pointer = |root: &Root| matches!(root, Root::Loaded(_)) || !is_extended && !is_object(root);
            let candidates = Candidates {
                inputs: inputs(subject, choice).map(|root| self.lineage_of_root(subject, root)).collect(),
                are_objects: leaves.iter().all(is_object),
                are_pointers: leaves.iter().all(is_pointer),
                are_at_hand: !leaves.iter().any(|root| matches!(root, Root::Loaded(_))),
            };
            if candidates.inputs.is_empty() {
                plan.stack_block = self.catalog.stack_block();
            }
            plan.candidates.insert(choice, candidates);
        }
        true
    }
}

/// The root of each input of a choice; `None` for a null pointer.
fn inputs(subject: &Subject<'_>, choice: Value) -> impl Iterator<Item = Option<Root>> {
    let inputs = if let Node::Merge { inputs, .. } = subject.analysis.values.node(choice) { &inputs[..] } else { &[] };
    inputs.iter().map(|&input| subject.analysis.provenance.fact(input).root)
}

/// The choices that lead to `root`, itself among them, and the roots that they start from.
fn unfold(subject: &Subject<'_>, root: Value) -> Option<(Vec<Value>, FxHashSet<Root>)> {
    let (mut choices, mut leaves, mut next) = (vec![root], FxHashSet::default(), 0);
    while let Some(&choice) = choices.get(next) {
        if let Node::Allocated(_) = subject.analysis.values.node(choice) {
            leaves.insert(Root::Chosen(choice));
        }
        for root in inputs(subject, choice).flatten() {
            match root {
                Root::Chosen(value) if choices.contains(&value) => {}
                Root::Chosen(_) if choices.len() == MAX_CHOICES => return None,
                Root::Chosen(value) => choices.push(value),
                leaf => drop(leaves.insert(leaf)),
            }
        }
        next += 1;
    }
    Some((choices, leaves))
}
