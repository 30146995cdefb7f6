//! Whether a kernel has the instructions by which a flag is set or polled, and so may order work in other streams.

use ptxsan_ptx::cfg::Cfg;
use ptxsan_ptx::op::{Access, AtomicOp, Fence, FenceKind, Scope, Space};
use ptxsan_ptx::{Body, Instruction, Name, Op, Statement};
use rustc_hash::FxHashMap;
use serde::{Deserialize, Serialize};

use crate::call_graph::{CallGraph, FunctionId};
use crate::plan::Subject;

/// What a kernel may do with flags in global memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flags {
    /// It has a fence that reaches beyond its cluster, a volatile or atomic store, or an atomic that publishes.
    pub sets: bool,
    /// It has a volatile, uncached or atomic load, or an atomic, whose result it uses.
    pub polls: bool,
    /// It has such instructions, but runs each at most once, so it cannot spin on a flag.
    #[serde(default, skip_serializing_if = "std::ops::Not::not")]
    pub are_outside_loops: bool,
}

impl Flags {
    /// Whether it may wait for a flag. With a fence or a volatile store in a loop, even a plain load there is repeated.
    pub fn may_spin(self) -> bool {
        (self.sets || self.polls) && !self.are_outside_loops
    }

    /// Those of each function, with all that it calls.
    pub(crate) fn of_all(graph: &CallGraph, subjects: &[Subject<'_>]) -> impl Fn(FunctionId) -> Self {
        let own = Vec::from_iter(subjects.iter().map(|subject| Self::of_statements(subject.body)));
        let has_any = graph.reaches(|id| !own[id].is_empty() || graph.nodes[id].calls_indirectly);
        let repeats_any = |(subject, may_recur): (&Subject<'_>, bool)| {
            let has_one = |statement: usize| {
                let call = subject.body.statements[statement].instruction().and_then(Instruction::as_call);
                let calls_one = |name: &Name| graph.id(name).is_some_and(|callee| has_any[callee]);
                own[subject.id].contains_key(&statement) || call.is_some_and(|it| it.name().is_none_or(calls_one))
            };
            has_any[subject.id] && (may_recur || in_cycles(&subject.analysis.cfg).any(has_one))
        };
        let repeats = Vec::from_iter(subjects.iter().zip(graph.may_recur()).map(repeats_any));
        move |kernel| {
            let reachable = graph.reachable(kernel);
            let all = || reachable.iter().flat_map(|&id| own[id].values());
            let (sets, polls) = (all().any(|it| it.sets), all().any(|it| it.polls));
            Self { sets, polls, are_outside_loops: (sets || polls) && !reachable.iter().any(|&id| repeats[id]) }
        }
    }

    /// By statement, those that have any.
    fn of_statements(body: &Body) -> FxHashMap<usize, Self> {
        let mut is_read = vec![false; body.registers.len()];
        body.instructions().for_each(|instruction| instruction.for_each_read(|reg| is_read[reg.0 as usize] = true));
        let of_one = |(index, statement): (usize, &Statement)| {
            let instruction = statement.instruction()?;
            let (flags, mut is_used) = (Self::of_one(instruction), false);
            // nvcc writes `atom` also where nothing takes the result.
            instruction.for_each_written(|reg| is_used |= is_read[reg.0 as usize]);
            Some((index, Self { polls: flags.polls && is_used, ..flags })).filter(|(_, it)| it.sets || it.polls)
        };
        body.statements.iter().enumerate().filter_map(of_one).collect()
    }

    fn of_one(instruction: &Instruction) -> Self {
        let spans_device = |scope: Option<Scope>| scope >= Some(Scope::Gpu);
        let is_visible =
            |access: Access| matches!(access.space, Space::Generic | Space::Global) && spans_device(access.scope);
        let publishes =
            |op, access: Access| op == AtomicOp::Exch || access.order.releases() || access.scope == Some(Scope::Sys);
        let (sets, polls) = match instruction.op() {
            Op::Fence(Fence { kind: FenceKind::Thread, scope, .. }) => (spans_device(scope), false),
            Op::Store(access) | Op::AsyncStore(None, access) => (is_visible(access), false),
            Op::Load(access) => (false, is_visible(access) || access.is_uncached),
            Op::Atomic(op, access) if is_visible(access) => (publishes(op, access), true),
            Op::Reduction(op, access) | Op::AsyncStore(Some(op), access) if is_visible(access) => {
                (publishes(op, access), false)
            }
            _ => (false, false),
        };
        Self { sets, polls, are_outside_loops: false }
    }
}

/// The statements that lie between a backward branch and its target. That takes in every cycle, also an irreducible one.
fn in_cycles(cfg: &Cfg) -> impl Iterator<Item = usize> {
    let mut first_target = usize::MAX;
    cfg.blocks.iter().enumerate().rev().flat_map(move |(id, block)| {
        first_target = block.successors.iter().copied().fold(first_target, usize::min);
        if first_target <= id { block.statements.clone() } else { 0..0 }
    })
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_kernel_that_repeats_a_poll_or_a_fence_may_spin() {
        let functions = ".version 8.0\n.target sm_80\n.address_size 64\n.func nothing() { ret; }
            .func fence() { fence.sc.gpu; ret; } .func outer() { call fence; ret; }
            .func again() { fence.sc.gpu; call again; ret; }";
        let may_spin = |code: &str| {
            let code = code.replace("poll", "ld.volatile.global.u32 %v, [%a]; setp.eq.u32 %p, %v, 0");
            let text = format!("{functions} .entry k() {{ .reg .u64 %a; .reg .u32 %v; .reg .pred %p; {code} ret; }}");
            crate::instrument(&text, &crate::Options::default()).unwrap().table.kernels[0].flags.may_spin()
        };
        let spinning = [
            "L: poll; @%p bra L;",
            "@%p bra B; A: poll; B: @%p bra A;",
            "bra B; A: bra C; B: poll; bra D; C: bra B; D: @%p bra A;",
            "L: call outer; @%p bra L;",
            "call again;",
            "t: .callprototype _ (); mov.u64 %a, fence; L: call %a, (), t; @%p bra L;",
        ];
        let others = [
            "poll; call outer;",
            "poll; L: call nothing; @%p bra L; fence.sc.gpu;",
            "L: ld.global.u32 %v, [%a]; setp.eq.u32 %p, %v, 0; @%p bra L;",
        ];
        assert_eq!((spinning.map(may_spin), others.map(may_spin)), ([true; 6], [false; 3]));
    }
}
