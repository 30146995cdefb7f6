//! In-kernel `malloc` and `free`: the calls that go to the runtime, and the bounds that a `free` can make stale.

use ptxsan_ptx::{Initial, Instruction, Item, Linkage, Module, Name, Operand, Statement};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::provenance::Root;
use crate::analysis::values::Node;
use crate::call_graph::CallGraph;
use crate::plan::{Limits, Plan, Step, Subject};

/// A function that the driver supplies, and the runtime's stand-in, which also takes an access, a trail and a launch.
#[derive(Debug, PartialEq)]
pub(crate) struct HeapFunction {
    pub name: &'static str,
    pub checked: &'static str,
    pub arguments: usize,
    pub allocates: bool,
}

pub(crate) const FUNCTIONS: [HeapFunction; 3] = [
    HeapFunction { name: "malloc", checked: "__asan_malloc", arguments: 1, allocates: true },
    HeapFunction {
        name: "__cuda_syscall_aligned_malloc",
        checked: "__asan_aligned_malloc",
        arguments: 2,
        allocates: true,
    },
    HeapFunction { name: "free", checked: "__asan_free", arguments: 1, allocates: false },
];

impl HeapFunction {
    pub fn named(name: &str) -> Option<&'static Self> {
        FUNCTIONS.iter().find(|function| function.name == name)
    }

    /// A function with the same signature that only calls it.
    fn wrapper(&self, name: &str) -> Vec<Item> {
        let list =
            |word: &str| (0..self.arguments).map(|index| format!("{word}{index}")).collect::<Vec<_>>().join(", ");
        let loads: String = (0..self.arguments).map(|index| format!("ld.param.b64 %a{index}, [p{index}]; ")).collect();
        let (result, into, store) =
            if self.allocates { ("(.param .b64 r)", "(%a0),", "st.param.b64 [r], %a0;") } else { ("", "", "") };
        let text = format!(
            ".version 6.0\n.target sm_52\n.address_size 64\n.func {result} {name}({}) \
             {{ .reg .b64 %a<2>; {loads} call {into} {}, ({}); {store} ret; }}",
            list(".param .b64 p"),
            self.name,
            list("%a"),
        );
        ptxsan_ptx::parse(&text).expect("the tests of function pointers parse it").items
    }
}

/// Points whatever holds the address of `malloc` or `free` at a wrapper, which is then checked like any function.
pub(crate) fn wrap_pointed_to(module: &mut Module) {
    for function in &FUNCTIONS {
        let is_declaration = |item: &Item| matches!(item, Item::Function(found) if found.name == function.name && found.linkage == Linkage::Extern);
        let Some(declared) = module.items.iter().position(is_declaration) else { continue };
        let wrapper: Name = format!("{}$indirect", function.name).into();
        let mut is_wanted = false;
        for_each_taken_address(module, |name| {
            if *name == function.name {
                (*name, is_wanted) = (wrapper.clone(), true);
            }
        });
        if is_wanted {
            module.items.splice(declared + 1..declared + 1, function.wrapper(&wrapper));
        }
    }
}

fn for_each_taken_address(module: &mut Module, mut visit: impl FnMut(&mut Name)) {
    for item in &mut module.items {
        let (mut variables, mut names) = (Vec::new(), Vec::new());
        match item {
            Item::Variable(variable) => variables.push(variable),
            Item::Function(function) => {
                for statement in function.body.iter_mut().flat_map(|body| &mut body.statements) {
                    match statement {
                        Statement::Variable(variable) => variables.push(variable),
                        Statement::CallTargets(_, targets) => names.extend(targets),
                        Statement::Instruction(instruction) if instruction.opcode() == "mov" => {
                            if let Some(Operand::Symbol(name, _)) = instruction.operands.last_mut() {
                                names.push(name);
                            }
                        }
                        _ => {}
                    }
                }
            }
            _ => {}
        }
        names.into_iter().for_each(&mut visit);
        for initial in variables.into_iter().flat_map(|variable| variable.initializer.iter_mut().flatten()) {
            if let Initial::Address(address) = initial {
                visit(&mut address.symbol);
            }
        }
    }
}

impl Plan {
    /// The heap's functions that it calls itself.
    pub fn heap_calls(&self) -> impl Iterator<Item = &HeapFunction> {
        self.steps
            .iter()
            .filter_map(|(_, step)| if let Step::Heap { function, .. } = step { Some(*function) } else { None })
    }
}

/// Whether a block that was live before the instruction may be freed after it, by this thread or by one that it meets.
fn lets_a_free_in(instruction: &Instruction) -> bool {
    match instruction.opcode() {
        "call" => instruction.as_call().and_then(|call| call.name()).is_none_or(|name| name == "free"),
        "bar" | "barrier" | "mbarrier" | "membar" | "fence" | "shfl" | "vote" | "match" | "redux" => true,
        "ld" | "atom" => ["acquire", "acq_rel", "volatile"].iter().any(|word| instruction.has(word)),
        _ => false,
    }
}

/// Fills in [`Plan::fleeting`] for the functions that can run `beside_free`.
pub(crate) fn find_fleeting_roots(
    subjects: &[Subject<'_>],
    plans: &mut [Plan],
    graph: &CallGraph,
    beside_free: &[bool],
) {
    if !beside_free.contains(&true) {
        return;
    }
    let disturbs = graph.reaches(|id| subjects[id].body.instructions().any(lets_a_free_in));
    let is_disturbing = |statement: &Statement| {
        statement.instruction().is_some_and(|instruction| {
            let callee = instruction.as_call().and_then(|call| graph.id(call.name()?));
            callee.map_or_else(|| lets_a_free_in(instruction), |callee| disturbs[callee])
        })
    };
    for (subject, plan) in subjects.iter().zip(plans).filter(|(subject, _)| beside_free[subject.id]) {
        let mut accesses: FxHashMap<Root, Vec<usize>> = FxHashMap::default();
        for (statement, step) in &plan.steps {
            for check in step.checks() {
                if let Some(Limits::Root(root @ (Root::Parameter(_) | Root::Loaded(_)))) = check.limits {
                    accesses.entry(root).or_default().push(*statement);
                }
            }
        }
        plan.is_beside_free = true;
        let disturbing: Vec<usize> = (0..subject.body.statements.len())
            .filter(|&index| is_disturbing(&subject.body.statements[index]))
            .collect();
        let is_fleeting =
            |(root, accesses): (Root, Vec<usize>)| comes_between(subject, &disturbing, root, &accesses).then_some(root);
        plan.fleeting = accesses.into_iter().filter_map(is_fleeting).collect();
    }
}

/// Whether one of the sorted `statements` lies on a path from where the root gets its value to one of its `accesses`.
fn comes_between(subject: &Subject<'_>, statements: &[usize], root: Root, accesses: &[usize]) -> bool {
    let (cfg, values) = (&subject.analysis.cfg, &subject.analysis.values);
    let definition = match root {
        Root::Loaded(value) if let Node::Wide { statement, .. } = *values.node(value) => Some(statement),
        _ => None,
    };
    let mut work: Vec<_> = accesses.iter().map(|&access| (cfg.block_of(access), access)).collect();
    let mut seen = FxHashSet::default();
    while let Some((block, end)) = work.pop() {
        let block = &cfg.blocks[block];
        let defined = definition.filter(|statement| (block.statements.start..end).contains(statement));
        let start = defined.map_or(block.statements.start, |statement| statement + 1);
        if statements.get(statements.partition_point(|&found| found < start)).is_some_and(|&found| found < end) {
            return true;
        }
        let before = block.predecessors.iter().filter(|&&before| defined.is_none() && seen.insert(before));
        work.extend(before.map(|&before| (before, cfg.blocks[before].statements.end)));
    }
    false
}
