//! In-kernel `malloc` and `free`: the calls that go to the runtime, and the bounds that a `free` can make stale.
//!
//! All such calls are direct: the assembler lets no one take the address of these functions.

use ptxsan_ptx::op::Order;
use ptxsan_ptx::{Instruction, Op, Statement};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::analysis::provenance::Root;
use crate::call_graph::CallGraph;
use crate::plan::{Limits, Plan, Step, Subject};

/// A function that the driver supplies, and the runtime's stand-in, which also takes an access, a call path and a launch.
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
}

impl Plan {
    /// The heap's functions that it calls itself.
    pub fn heap_calls(&self) -> impl Iterator<Item = &HeapFunction> {
        self.steps
            .iter()
            .filter_map(|(_, step)| if let Step::Heap { function, .. } = step { Some(*function) } else { None })
    }
}

/// Whether a block that was live before the instruction may be freed after it, by this thread or by one that it
/// synchronizes with.
fn may_observe_a_free(instruction: &Instruction) -> bool {
    match instruction.op() {
        Op::Call => instruction.as_call().and_then(|call| call.name()).is_none_or(|name| name == "free"),
        Op::Load(access) | Op::Atomic(_, access) => access.order.acquires() || access.order == Order::Volatile,
        // These tell the thread nothing of what others have done.
        Op::Store(_) | Op::Reduction(..) | Op::AsyncStore(..) | Op::WaitGroup(_) => false,
        op => op.synchronizes(),
    }
}

/// Fills in [`Plan::freeable_roots`] for the functions that can run `beside_free`.
pub(crate) fn find_freeable_roots(
    subjects: &[Subject<'_>],
    plans: &mut [Plan],
    graph: &CallGraph,
    beside_free: &[bool],
) {
    if !beside_free.contains(&true) {
        return;
    }
    let may_observe = graph.reaches(|id| subjects[id].body.instructions().any(may_observe_a_free));
    let observes = |statement: &Statement| {
        statement.instruction().is_some_and(|instruction| {
            let callee = instruction.as_call().and_then(|call| graph.id(call.name()?));
            callee.map_or_else(|| may_observe_a_free(instruction), |callee| may_observe[callee])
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
        let observers: Vec<usize> =
            (0..subject.body.statements.len()).filter(|&index| observes(&subject.body.statements[index])).collect();
        let may_be_freed =
            |(root, accesses): (Root, Vec<usize>)| comes_between(subject, &observers, root, &accesses).then_some(root);
        plan.freeable_roots = accesses.into_iter().filter_map(may_be_freed).collect();
    }
}

/// Whether one of the sorted `statements` lies on a path from where the root gets its value to one of its `accesses`.
fn comes_between(subject: &Subject<'_>, statements: &[usize], root: Root, accesses: &[usize]) -> bool {
    let (cfg, values) = (&subject.analysis.cfg, &subject.analysis.values);
    let definition = root.load(values).map(|(statement, _)| statement);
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
