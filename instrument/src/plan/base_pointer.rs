//! What the exact check is told of where an address comes from, within a function and across calls.

use std::collections::BTreeSet;

use indexmap::IndexSet;
use ptxsan_ptx::StateSpace;
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::terms::Summand;
use super::{Jump, Plan, Planner, Rounding, Source, Step, Subject, Term};
use crate::Checks;
use crate::analysis::access::MemoryAccess;
use crate::analysis::provenance::{Distance, Fact, Root};
use crate::analysis::symbols::Object;
use crate::analysis::values::{Field, Node, Value};

/// A root that comes of more choices than this is not followed: each costs registers.
const MAX_CHOICES: usize = 32;

/// Parameters that are added to a pointer, each with its scale.
pub(super) type Indices = IndexSet<(Field, i64), FxBuildHasher>;

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum BasePointer {
    Unknown,
    Driver,
    /// An argument that was rounded down.
    Word(Rounding),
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
    pub inputs: Vec<BasePointer>,
    /// All are variables or `alloca`s.
    pub are_objects: bool,
    /// All are pointers of which only the value is known.
    pub are_pointers: bool,
    /// None was loaded, so the bounds of each can be had without a lookup of its own.
    pub are_at_hand: bool,
    /// One is in constant memory.
    pub may_be_read_only: bool,
    /// If all are a kernel's parameters, and none is null, those in order; otherwise none.
    pub parameters: Vec<Field>,
}

/// What went into an address besides its root.
struct Offset {
    /// The statement that uses the address.
    statement: usize,
    distance: Distance,
    /// Whether any of the function's arguments went into it.
    has_arguments: bool,
    /// What to take terms from.
    sum: Vec<Summand>,
    /// The address, and whatever a callee may add to it.
    parts: Vec<Value>,
    /// Whether the address is known to be in global memory.
    is_global: bool,
}

impl Plan {
    /// Whether, in a kernel, the base pointer may turn out to be a variable's.
    pub fn may_name_an_object(&self, base_pointer: BasePointer) -> bool {
        match base_pointer {
            BasePointer::Pointer(Root::Chosen(value)) => !self.candidates[&value].are_pointers,
            _ => matches!(base_pointer, BasePointer::Symbol { .. }),
        }
    }

    /// Whether the base pointer gives the bounds of an object, and not just a pointer.
    pub fn names_its_object(&self, base_pointer: BasePointer) -> bool {
        match base_pointer {
            BasePointer::Pointer(Root::Chosen(value)) => self.candidates[&value].are_objects,
            _ => matches!(base_pointer, BasePointer::Symbol { .. }),
        }
    }
}

impl Planner<'_> {
    /// Works out whose base pointer each function needs of its callers, and what each call then says.
    pub fn hand_down_base_pointers(&mut self, subjects: &[Subject<'_>], plans: &mut [Plan]) {
        let order = self.graph.top_down();
        // Only recursion needs more than one pass to settle.
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &id in order.iter().rev() {
                let mut steps = std::mem::take(&mut plans[id].steps);
                for (statement, step) in &mut steps {
                    if let Step::Call { callee, base_pointers, .. } = step {
                        while let Some(&field) = plans[*callee].inherited.get(base_pointers.len()) {
                            let indices = plans[*callee].indices.get(&field).cloned();
                            let (subject, plan) = (&subjects[id], &mut plans[id]);
                            base_pointers.push(self.argument_base_pointer(subject, plan, *statement, field, indices));
                        }
                    }
                }
                let plan = &mut plans[id];
                let chosen = plan.candidates.values().flat_map(|candidates| candidates.inputs.iter().copied());
                for base_pointer in steps.iter().flat_map(|(_, step)| step.base_pointers()).chain(chosen) {
                    if let BasePointer::Inherited(field) = base_pointer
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

    /// Gives each call the terms of the arguments that are its callee's [`Plan::index_params`].
    pub fn hand_down_index_terms(&self, subjects: &[Subject<'_>], plans: &mut [Plan]) {
        let order = self.graph.top_down();
        // In a recursion a callee may get its first index parameter after its caller's turn.
        loop {
            let count = |plans: &[Plan]| plans.iter().filter(|plan| !plan.index_params.is_empty()).count();
            let before = count(plans);
            for &id in order.iter().rev() {
                let (subject, mut steps) = (&subjects[id], std::mem::take(&mut plans[id].steps));
                for (statement, step) in &mut steps {
                    if let Step::Call { callee, index_terms: index_terms @ None, .. } = step
                        && !plans[*callee].index_params.is_empty()
                    {
                        let sum = summands(subject, *statement, &plans[*callee].index_params).collect();
                        let mut jump = self.jump(subject, *statement, None, sum, Vec::new());
                        self.ask_callers(subject, &mut plans[id], &mut jump);
                        *index_terms = Some(jump);
                    }
                }
                plans[id].steps = steps;
            }
            if count(plans) == before {
                return;
            }
        }
    }

    /// A parameter that is a term may itself be a sum, whose terms only the callers know. Where they cannot be asked,
    /// it may be any distance.
    fn ask_callers(&self, subject: &Subject<'_>, plan: &mut Plan, jump: &mut Jump) {
        let mut parameters = jump.terms.iter().filter_map(|term| Some((term.parameter()?, term.scale))).peekable();
        if subject.function.is_kernel || parameters.peek().is_none() {
            return;
        }
        if self.graph.nodes[subject.id].is_extended {
            plan.index_params.extend(parameters);
            jump.has_callers_terms = true;
        } else {
            *jump = Jump::FREE;
        }
    }

    /// The base pointer of what a call passes in `field`, with the callee's [`Plan::indices`] for it.
    pub(super) fn argument_base_pointer(
        &mut self,
        subject: &Subject<'_>,
        plan: &mut Plan,
        statement: usize,
        field: Field,
        indices: Option<Indices>,
    ) -> (BasePointer, Jump) {
        let values = &subject.analysis.values;
        let Some(value) = values.argument(statement, field) else { return (BasePointer::Unknown, Jump::default()) };
        let fact = subject.analysis.provenance.fact(value);
        // Under -G, `atomicOr` and its like are functions.
        let call = subject.body.statements[statement].instruction().and_then(|it| it.as_call());
        let is_atomic = call.is_some_and(|call| call.name().is_some_and(|name| name.contains("atomic")));
        if let Some(rounding) = self.rounding(subject, value, is_atomic) {
            return (BasePointer::Word(rounding), Jump::default());
        }
        let sum =
            [Summand::address(value)].into_iter().chain(indices.iter().flat_map(|it| summands(subject, statement, it)));
        let (sum, mut parts) = (sum.collect(), vec![value]);
        let root = fact.root.filter(|_| !fact.is_in_space);
        let mut distance = self.distances.of_offset(subject, fact, self.is_inherited(subject, root), true);
        let mut has_arguments = fact.has_received_offset();
        if indices.is_some() {
            for &(_, other) in values.arguments[&statement].iter().filter(|&&(other, _)| other != field) {
                parts.push(other);
                let other = subject.analysis.provenance.fact(other);
                distance = distance.max(self.distances.of_number(subject, other, self.is_inherited(subject, root)));
                has_arguments = true;
            }
        }
        let offset = Offset { statement, distance, has_arguments, sum, parts, is_global: false };
        let (base_pointer, mut jump) = self.base_pointer(subject, plan, root, offset);
        if subject.function.is_kernel
            && self.options.checks == Checks::Inline
            && let BasePointer::Pointer(Root::Parameter(_)) = base_pointer
            && let Some(Ok(constant @ 1..)) = subject.displacement(value, 0, true).map(i64::try_from)
        {
            jump.terms.push(Term { source: Source::Constant(constant), subtrahend: None, factor: None, scale: 1 });
        }
        (base_pointer, jump)
    }

    fn is_inherited(&self, subject: &Subject<'_>, root: Option<Root>) -> bool {
        matches!(root, Some(Root::Parameter(_))) && self.graph.nodes[subject.id].is_extended
    }

    /// The base pointer of an access's address, whose `fact` may lack its root.
    pub(super) fn access_base_pointer(
        &mut self,
        subject: &Subject<'_>,
        plan: &mut Plan,
        statement: usize,
        access: &MemoryAccess,
        fact: Fact,
    ) -> (BasePointer, Jump) {
        let address = subject.analysis.values.uses(statement).addresses[access.position];
        let distance = self.distances.of_offset(subject, fact, self.is_inherited(subject, fact.root), false);
        let offset = Offset {
            statement,
            distance,
            has_arguments: fact.has_received_offset(),
            sum: vec![Summand::address(address)],
            parts: vec![address],
            is_global: access.space == Some(StateSpace::Global),
        };
        self.base_pointer(subject, plan, fact.root, offset)
    }

    fn base_pointer(
        &mut self,
        subject: &Subject<'_>,
        plan: &mut Plan,
        root: Option<Root>,
        offset: Offset,
    ) -> (BasePointer, Jump) {
        let Offset { statement, distance, has_arguments, sum, parts, is_global } = offset;
        let unknown = (BasePointer::Unknown, Jump::default());
        let Some(root) = root.filter(|_| distance != Distance::OfVariables) else { return unknown };
        let is_extended = self.graph.nodes[subject.id].is_extended;
        let may_be_variable = |root: &Root| match root {
            Root::Symbol(_) | Root::Chosen(_) => true,
            Root::Parameter(_) => is_extended,
            Root::Loaded(_) | Root::Driver => false,
        };
        // `None` if the offset may be a distance, and the exact check cannot be shown whether it is.
        let subtrahends = match distance {
            Distance::None => Some(Vec::new()),
            _ if has_arguments && self.distances.may_receive_one(subject, self.is_inherited(subject, Some(root))) => {
                None
            }
            _ => subject.subtrahends(&parts).filter(|found| !found.is_empty()),
        };
        // Only the shadow can tell what a subtrahend points into, so the root must be in global memory.
        let is_decided_at_run_time = |root: &Root| {
            subtrahends.is_some() && (is_global || subject.function.is_kernel && matches!(root, Root::Parameter(_)))
        };
        let is_held = distance == Distance::None
            || match root {
                Root::Chosen(value) => unfold(subject, value).is_some_and(|(_, roots)| {
                    roots.iter().any(may_be_variable) || roots.iter().all(is_decided_at_run_time)
                }),
                _ => may_be_variable(&root) || is_decided_at_run_time(&root),
            };
        if !is_held || matches!(root, Root::Chosen(value) if !self.follow(subject, plan, value)) {
            return unknown;
        }
        let base_pointer = self.base_pointer_of_root(subject, Some(root));
        let is_pointer = matches!(base_pointer, BasePointer::Pointer(_) | BasePointer::Inherited(_))
            && !plan.names_its_object(base_pointer);
        if let (BasePointer::Inherited(pointer), true) = (base_pointer, has_arguments) {
            plan.indices.entry(pointer).or_default();
        }
        if !is_pointer || self.options.checks != Checks::Inline {
            return (base_pointer, Jump::default());
        }
        let Some(subtrahends) = subtrahends else { return (base_pointer, Jump::FREE) };
        let mut jump = self.jump(subject, statement, Some(root), sum, subtrahends);
        if let BasePointer::Inherited(pointer) = base_pointer {
            let parameters = jump.terms.iter().filter_map(|term| Some((term.parameter()?, term.scale)));
            parameters.for_each(|parameter| _ = plan.indices.entry(pointer).or_default().insert(parameter));
            // The callers list those with the pointer. A subtrahend is not among them, so it stays.
            if distance == Distance::None {
                jump.terms.retain(|term| term.parameter().is_none());
            }
        } else {
            self.ask_callers(subject, plan, &mut jump);
        }
        (base_pointer, jump)
    }

    pub(super) fn base_pointer_of_root(&mut self, subject: &Subject<'_>, root: Option<Root>) -> BasePointer {
        match root {
            None => BasePointer::Unknown,
            Some(Root::Symbol(object)) => {
                let found = &subject.analysis.values.objects[object as usize];
                found.kind.map_or(BasePointer::Unknown, |kind| BasePointer::Symbol {
                    object,
                    index: self.catalog.symbol(found, kind),
                })
            }
            Some(Root::Driver) => BasePointer::Driver,
            Some(Root::Parameter(field)) if self.graph.nodes[subject.id].is_extended => BasePointer::Inherited(field),
            Some(root) => BasePointer::Pointer(root),
        }
    }

    /// Enters a chosen root, and those that it is chosen from, in the plan; unless they are too many.
    fn follow(&mut self, subject: &Subject<'_>, plan: &mut Plan, root: Value) -> bool {
        if plan.candidates.contains_key(&root) {
            return true;
        }
        let Some((choices, _)) = unfold(subject, root) else { return false };
        for choice in choices {
            let (earlier, leaves) = unfold(subject, choice).unwrap_or_default();
            let is_extended = self.graph.nodes[subject.id].is_extended;
            let is_object = |root: &Root| matches!(root, Root::Symbol(_) | Root::Chosen(_));
            let is_pointer = |root: &Root| matches!(root, Root::Loaded(_)) || !is_extended && !is_object(root);
            let is_never_null = earlier.iter().flat_map(|&choice| inputs(subject, choice)).all(|root| root.is_some());
            let parameter = |root: &Root| if let Root::Parameter(field) = *root { Some(field) } else { None };
            let parameters: Option<BTreeSet<Field>> = leaves.iter().map(parameter).collect();
            let candidates = Candidates {
                parameters: parameters.filter(|_| is_never_null && !is_extended).into_iter().flatten().collect(),
                inputs: inputs(subject, choice).map(|root| self.base_pointer_of_root(subject, root)).collect(),
                are_objects: leaves.iter().all(is_object),
                are_pointers: leaves.iter().all(is_pointer),
                may_be_read_only: leaves.iter().any(|&root| subject.object(root).is_some_and(Object::is_read_only)),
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

/// What the call at `statement` passes for `indices`.
fn summands(subject: &Subject<'_>, statement: usize, indices: &Indices) -> impl Iterator<Item = Summand> {
    let argument = move |field| subject.analysis.values.argument(statement, field);
    indices.iter().filter_map(move |&(field, scale)| Some(Summand::index(argument(field)?, scale)))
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
