//! Which functions keep a [chain of live objects](ptxsan_abi::check::live), and what each of them lists.

use indexmap::IndexSet;
use ptxsan_abi::check::live::Chain;
use ptxsan_ptx::{Function, Initial, Instruction, Module, Name, Op, Operand, StateSpace, Statement, Type, Variable};
use rustc_hash::{FxBuildHasher, FxHashSet};

use super::{BasePointer, Plan, Planner, Step, Subject, extended_name};
use crate::analysis::access::converts_param_address;
use crate::analysis::frame::DEPOT_PREFIX;
use crate::analysis::provenance::Root;
use crate::analysis::symbols::{Object, Objects};
use crate::analysis::values::Channel;

/// A kernel lists at most this many of the module's variables, since every thread pays for each.
const MAX_VARIABLES: usize = 64;

/// What a function knows of the objects that no shadow describes.
#[derive(Clone, Debug, Default)]
pub(crate) enum Live {
    #[default]
    Unknown,
    /// There are none, so any local address is stale.
    Nothing,
    Listed(Listing),
}

#[derive(Clone, Debug)]
pub(crate) struct Listing {
    /// With their indices in the site table.
    pub objects: Vec<(Object, u32)>,
    /// Whether the function has local memory besides.
    pub is_partial: bool,
    /// What follows its link, unless a caller says.
    pub end: Chain,
}

/// The results and parameters of a function, without their names and with types that only give a size.
#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Signature {
    pub results: Vec<Variable>,
    pub params: Vec<Variable>,
}

impl Signature {
    /// `None` if it takes a variable number of arguments.
    pub fn of(function: &Function) -> Option<Self> {
        let plain = |prefix: &str, variables: &[Variable]| -> Option<Vec<Variable>> {
            let plain = |(index, variable): (usize, &Variable)| {
                let untyped = [Type::B8, Type::B16, Type::B32, Type::B64].into_iter();
                let untyped = untyped.filter(|_| variable.ty != Type::Pred).find(|ty| ty.size() == variable.ty.size());
                let (name, ty) = (format!("__ptxsan_{prefix}{index}").into(), untyped.unwrap_or(variable.ty));
                (!variable.dimensions.contains(&0)).then(|| Variable { name, ty, pointer: None, ..variable.clone() })
            };
            variables.iter().enumerate().map(plain).collect()
        };
        Some(Self { results: plain("result", &function.results)?, params: plain("param", &function.params)? })
    }
}

/// The objects that one function names, and that a pointer from anywhere may stand for.
#[derive(Default)]
struct Named<'a> {
    own: Vec<&'a Object>,
    of_module: Vec<&'a Object>,
    is_partial: bool,
}

impl Planner<'_> {
    fn named<'a>(&self, subject: &Subject<'a>, module_objects: &Objects) -> Named<'a> {
        let (mut taken, mut named, mut has_generic_params) = (FxHashSet::default(), Named::default(), false);
        for instruction in subject.body.instructions().filter(|instruction| instruction.op() != Op::Call) {
            named.is_partial |= matches!(instruction.op(), Op::Alloca(_));
            has_generic_params |= converts_param_address(instruction);
            let name = |operand: &'a Operand| if let Operand::Symbol(name, _) = operand { Some(name) } else { None };
            taken.extend(instruction.operands.iter().filter_map(name));
        }
        named.own.extend(subject.analysis.frame.arrays());
        let is_divided = !named.own.is_empty();
        for object in subject.analysis.values.objects.iter().filter(|object| taken.contains(&object.name)) {
            let is_listed = match object.space {
                StateSpace::Local => !(is_divided && object.name.starts_with(DEPOT_PREFIX)),
                StateSpace::Shared | StateSpace::Const => self.distances.has_escaped(&object.name),
                StateSpace::Param => has_generic_params && self.distances.has_escaped(&object.name),
                _ => false,
            };
            named.is_partial |= is_listed && object.space == StateSpace::Local && object.kind.is_none();
            if is_listed && object.kind.is_some() {
                let is_of_module =
                    module_objects.get(&object.name) == Some(object) && object.space != StateSpace::Local;
                if is_of_module { &mut named.of_module } else { &mut named.own }.push(object);
            }
        }
        named
    }

    /// Fills in [`Plan::live`], and makes each call pass a chain if its callee takes one. Returns the name and signature
    /// of each dispatcher that the calls need.
    pub fn list_live_objects(
        &mut self,
        module: &Module,
        module_objects: &Objects,
        subjects: &[Subject<'_>],
        plans: &mut [Plan],
    ) -> Vec<(Name, Signature)> {
        let graph = self.graph;
        let named: Vec<Named<'_>> = subjects.iter().map(|subject| self.named(subject, module_objects)).collect();
        let is_curious: Vec<bool> =
            subjects.iter().zip(&*plans).map(|(subject, plan)| is_curious(subject, plan)).collect();
        let uses: Vec<BiasedPointerUses> = subjects.iter().map(BiasedPointerUses::of).collect();
        let initialized = constants_in_initializers(module, module_objects);

        // What a pointer to a function reaches may have been called from anywhere, even from another module.
        let mut may_have_objects = graph.below(graph.pointed_to.iter().copied());
        let (mut is_listed, mut of_kernel) = (vec![false; plans.len()], vec![None; plans.len()]);
        for kernel in subjects.iter().filter(|subject| subject.function.is_kernel) {
            let reachable = graph.reachable(kernel.id);
            let variables = reachable.iter().flat_map(|&id| &named[id].of_module).chain(&initialized);
            let variables: IndexSet<&Object, FxBuildHasher> = variables.copied().collect();
            let has_own = reachable.iter().any(|&id| !named[id].own.is_empty() || named[id].is_partial);
            // A function whose address is taken learns only from a chain that there are no objects.
            let has_pointed_to = reachable.iter().any(|&id| id != kernel.id && graph.nodes[id].is_address_taken);
            let lists =
                (has_own || has_pointed_to || !variables.is_empty()) && reachable.iter().any(|&id| is_curious[id]);
            for &id in &reachable {
                may_have_objects[id] |= has_own;
                is_listed[id] |= lists;
            }
            let any = |habit: fn(&BiasedPointerUses) -> bool| reachable.iter().any(|&id| habit(&uses[id]));
            let loses_roots = has_pointed_to || any(|it| it.keeps_arguments);
            let is_untidy = any(|it| it.keeps_biased) || any(|it| it.passes_biased) && loses_roots;
            let end = if is_untidy { Chain::CLOSED } else { Chain::TIDY };
            of_kernel[kernel.id] = Some((variables, end));
        }

        for (id, plan) in plans.iter_mut().enumerate() {
            for (_, step) in &mut plan.steps {
                if let Step::Call { callee, takes_chain, .. } = step {
                    *takes_chain = is_listed[*callee];
                }
            }
            if !is_listed[id] {
                plan.live = if may_have_objects[id] { Live::Unknown } else { Live::Nothing };
                continue;
            }
            let (variables, end) = of_kernel[id].take().unwrap_or((IndexSet::default(), Chain::OPEN));
            let objects = named[id].own.iter().copied().chain(variables.into_iter().take(MAX_VARIABLES));
            let objects =
                objects.filter_map(|object| Some((object.clone(), self.catalog.symbol(object, object.kind?))));
            plan.live = Live::Listed(Listing { objects: objects.collect(), is_partial: named[id].is_partial, end });
        }
        self.chain_calls(module, plans)
    }

    /// Makes the calls that may reach a function whose address is taken pass a chain.
    fn chain_calls(&self, module: &Module, plans: &mut [Plan]) -> Vec<(Name, Signature)> {
        let is_listed = |plan: &Plan| matches!(plan.live, Live::Listed(_));
        let mut signatures = Vec::new();
        for &id in &self.graph.pointed_to {
            let signature = Signature::of(self.subjects[id].function).filter(|_| is_listed(&plans[id]));
            plans[id].is_chained = signature.is_some();
            signatures.extend(signature);
        }
        let mut dispatchers: Vec<(Name, Signature)> = Vec::new();
        for subject in self.subjects.iter().filter(|_| !signatures.is_empty()) {
            let mut calls = Vec::new();
            for (index, statement) in
                subject.body.statements.iter().enumerate().filter(|_| is_listed(&plans[subject.id]))
            {
                let Some(instruction) = statement.instruction().filter(|it| it.as_call().is_some()) else { continue };
                let name = match self.callee(subject, index) {
                    Some(callee) => plans[callee.id].is_chained.then(|| extended_name(&callee.function.name)),
                    None => {
                        prototype(module, subject, instruction).filter(|it| signatures.contains(it)).map(|signature| {
                            let known = dispatchers.iter().position(|(_, known)| *known == signature);
                            let name: Name = format!("__ptxsan_dispatch{}", known.unwrap_or(dispatchers.len())).into();
                            dispatchers.extend(known.is_none().then(|| (name.clone(), signature)));
                            name
                        })
                    }
                };
                calls.extend(name.map(|name| (index, Step::ChainedCall(name))));
            }
            plans[subject.id].steps.append(&mut calls);
            plans[subject.id].steps.sort_by_key(|&(statement, _)| statement);
        }
        dispatchers
    }
}

/// The signature that a call through a pointer expects.
fn prototype(module: &Module, subject: &Subject<'_>, call: &Instruction) -> Option<Signature> {
    let Operand::Label(wanted) = call.operands.last()? else { return None };
    subject.body.statements.iter().find_map(|statement| match statement {
        Statement::Prototype(label, prototype) if label == wanted => Signature::of(prototype),
        Statement::CallTargets(label, targets) if label == wanted => {
            Signature::of(module.functions().find(|function| targets.contains(&function.name))?)
        }
        _ => None,
    })
}

/// Whether a pointer of its own, which it uses or passes on, may stand for a listed object.
fn is_curious(subject: &Subject<'_>, plan: &Plan) -> bool {
    let is_vague = |base_pointer: BasePointer| match base_pointer {
        BasePointer::Inherited(_) | BasePointer::Driver => false,
        BasePointer::Pointer(Root::Parameter(_)) => !subject.function.is_kernel,
        _ => !plan.names_its_object(base_pointer),
    };
    plan.steps.iter().any(|(_, step)| match step {
        Step::Checks(checks) => checks.iter().any(|check| check.may_hit_unnamed_object && is_vague(check.base_pointer)),
        Step::Call { base_pointers, .. } => base_pointers.iter().any(|&(base_pointer, _)| is_vague(base_pointer)),
        _ => false,
    })
}

/// What a function does with *biased* pointers, which may lie before their objects. To keep one is to store or return it.
struct BiasedPointerUses {
    keeps_biased: bool,
    passes_biased: bool,
    keeps_arguments: bool,
}

impl BiasedPointerUses {
    fn of(subject: &Subject<'_>) -> Self {
        let (values, provenance) = (&subject.analysis.values, &subject.analysis.provenance);
        let leaving = |by| values.escaping.iter().filter(move |&&(_, channel)| channel == by).map(|(value, _)| value);
        let kept = || leaving(Channel::Memory).chain(&values.returned).map(|&value| provenance.fact(value));
        Self {
            keeps_biased: kept().any(|fact| fact.may_precede_its_object(values)),
            passes_biased: leaving(Channel::Call).any(|&value| provenance.fact(value).may_precede_its_object(values)),
            keeps_arguments: !subject.function.is_kernel
                && kept().any(|fact| matches!(fact.root, Some(Root::Parameter(_) | Root::Chosen(_)))),
        }
    }
}

fn constants_in_initializers<'a>(module: &Module, objects: &'a Objects) -> Vec<&'a Object> {
    let initials = module.variables().flat_map(|variable| variable.initializer.iter().flatten());
    let names = initials.filter_map(|initial| if let Initial::Address(to) = initial { Some(&to.symbol) } else { None });
    let names: IndexSet<&Name, FxBuildHasher> = names.collect();
    let found = names.into_iter().filter_map(|name| objects.get(name));
    found.filter(|object| object.space == StateSpace::Const && object.kind.is_some()).collect()
}
