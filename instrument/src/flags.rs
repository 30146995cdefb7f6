//! Whether a kernel has the instructions by which a flag is set or polled, and so may order work in other streams.

use std::cell::OnceCell;

use ptxsan_ptx::op::{Access, AtomicOp, Fence, FenceKind, Scope, Space};
use ptxsan_ptx::{Body, Instruction, Op, Operand, Reg, Statement};
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};

use crate::analysis::spin_loops;
use crate::call_graph::{CallGraph, FunctionId};
use crate::plan::{Plan, Subject};

/// What a kernel may do with flags in global memory.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Flags {
    /// It has a fence that reaches beyond its cluster, a volatile or atomic store, or an atomic that publishes.
    pub sets: bool,
    /// It has a volatile, uncached or atomic load, or an atomic, whose result it uses.
    pub polls: bool,
    /// What it may wait for with those instructions, if it has any.
    #[serde(default, skip_serializing_if = "Spin::is_default")]
    spin: Spin,
}

/// What a kernel may wait for in a loop, from the least to the most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Spin {
    /// Nothing in global memory.
    Never,
    /// Its own blocks, at the barrier of a cooperative grid.
    OnGrid,
    /// Any work. In code that sets or polls flags, even a plain load may be meant to wait for one.
    #[default]
    OnAnything,
}

impl Spin {
    fn is_default(&self) -> bool {
        *self == Self::default()
    }

    fn in_loops(&Subject { function, body, analysis, .. }: &Subject<'_>) -> Self {
        let (blocks, of_driver) = (spin_loops::blocks(function, body, &analysis.cfg), from_environment(body));
        let statements =
            blocks.into_iter().flat_map(|block| &body.statements[analysis.cfg.blocks[block].statements.clone()]);
        let may_read = |instruction: &&Instruction| match instruction.op() {
            Op::Load(access) | Op::Atomic(_, access) => matches!(access.space, Space::Generic | Space::Global),
            op => matches!(op, Op::Call | Op::AsyncCopy(_) | Op::BulkCopy(_)),
        };
        let reads = statements.filter_map(Statement::instruction).filter(may_read);
        let is_barrier = |read: &Instruction| read.addresses().any(|address| is_made_of(address, &of_driver));
        reads.map(|read| if is_barrier(read) { Self::OnGrid } else { Self::OnAnything }).fold(Self::Never, Self::max)
    }
}

impl Flags {
    /// What the kernel may wait for.
    pub fn spin(self) -> Spin {
        if self.sets || self.polls { self.spin } else { Spin::Never }
    }

    /// Those of each kernel, with all that it calls.
    pub(crate) fn of_all(graph: &CallGraph, subjects: &[Subject<'_>], plans: &[Plan]) -> impl Fn(FunctionId) -> Self {
        let own = Vec::from_iter(subjects.iter().map(|it| Self::of_body(it.body)));
        let spins = Vec::from_iter(subjects.iter().map(|_| OnceCell::new()));
        move |kernel| {
            let reachable = graph.reachable(kernel);
            let Some(flags) = reachable.iter().filter_map(|&id| own[id]).reduce(Self::or) else {
                return Self::default();
            };
            let spin = |&id: &FunctionId| match plans[id].may_recur || ends_thread(&subjects[id]) {
                true => Spin::OnAnything,
                false => *spins[id].get_or_init(|| Spin::in_loops(&subjects[id])),
            };
            Self { spin: reachable.iter().map(spin).fold(Spin::Never, Spin::max), ..flags }
        }
    }

    /// `None` if it has no such instruction.
    fn of_body(body: &Body) -> Option<Self> {
        let mut is_read = vec![false; body.registers.len()];
        body.instructions().for_each(|instruction| instruction.for_each_read(|reg| is_read[reg.0 as usize] = true));
        let of_one = |instruction: &Instruction| {
            let (flags, mut is_used) = (Self::of_one(instruction), false);
            // nvcc writes `atom` also where nothing takes the result.
            instruction.for_each_written(|reg| is_used |= is_read[reg.0 as usize]);
            Some(Self { polls: flags.polls && is_used, ..flags }).filter(|it| it.sets || it.polls)
        };
        body.instructions().filter_map(of_one).reduce(Self::or)
    }

    fn or(self, other: Self) -> Self {
        Self { sets: self.sets || other.sets, polls: self.polls || other.polls, ..self }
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
        Self { sets, polls, spin: Spin::OnAnything }
    }
}

/// Whether it is a device function with an `exit`, by which any loop of its callers may end.
fn ends_thread(Subject { function, body, .. }: &Subject<'_>) -> bool {
    !function.is_kernel && body.instructions().any(|instruction| instruction.op() == Op::Exit)
}

/// The registers that hold only what is computed from `%envreg`, by which the driver passes the address of a grid's barrier.
fn from_environment(body: &Body) -> FxHashSet<Reg> {
    let (mut found, mut is_other) = (FxHashSet::default(), vec![false; body.registers.len()]);
    for instruction in body.instructions() {
        let variable = || instruction.sources().iter().filter(|source| !matches!(source, Operand::Constant(_)));
        let is_derived = instruction.op().is_arithmetic()
            && variable().next().is_some()
            && variable().all(|source| is_made_of(source, &found));
        instruction.for_each_written(|reg| {
            is_other[reg.0 as usize] |= !is_derived;
            if is_other[reg.0 as usize] {
                found.remove(&reg)
            } else {
                found.insert(reg)
            };
        });
    }
    found
}

fn is_made_of(operand: &Operand, from_environment: &FxHashSet<Reg>) -> bool {
    match operand {
        Operand::Special(name) => name.starts_with("%envreg"),
        Operand::Register(reg) => from_environment.contains(reg),
        Operand::Address(base, _) => is_made_of(base, from_environment),
        _ => false,
    }
}

#[cfg(test)]
mod tests {
    #[test]
    fn only_a_kernel_with_flags_and_a_loop_that_is_not_counted_may_spin() {
        let functions = ".version 8.0\n.target sm_80\n.address_size 64
            .func fence() { fence.sc.gpu; ret; } .func outer() { call fence; ret; }
            .func again() { fence.sc.gpu; call again; ret; } .func leave() { fence.sc.gpu; exit; }";
        let may_spin = |code: &str| {
            let code = code.replace("poll", "ld.volatile.global.u32 %v, [%a]; setp.eq.u32 %p, %v, 0");
            let code = code.replace("load", "ld.global.u32 %v, [%a]; setp.eq.u32 %p, %v, 0");
            let code = code.replace("count", "add.u32 %i, %i, 1; setp.lt.u32 %q, %i, 9");
            let text =
                format!("{functions} .entry k() {{ .reg .u64 %a; .reg .u32 %v, %i; .reg .pred %p, %q; {code} ret; }}");
            crate::instrument(&text, &crate::Options::default()).unwrap().table.kernels[0].flags.spin()
                == super::Spin::OnAnything
        };
        let spinning = [
            "L: poll; @%p bra L;",
            "@%p bra B; A: poll; B: @%p bra A;",
            "bra B; A: bra C; B: poll; bra D; C: bra B; D: @%p bra A;",
            "L: call outer; load; @%p bra L;",
            "call again;",
            "t: .callprototype _ (); mov.u64 %a, fence; L: call %a, (), t; load; @%p bra L;",
            "L: poll; @%p ret; count; @%q bra L;",
            "L: poll; @%p bra M; add.u32 %i, %i, 9; M: count; @%q bra L;",
            "L: poll; @%p add.u32 %i, %i, 9; count; @%q bra L;",
            "M: L: poll; count; @%q bra L; @%p bra M;",
            "L: poll; bra L;",
            "L: poll; add.cc.u32 %v, %v, 1; addc.u32 %i, %i, 0; setp.eq.u32 %q, %i, 0; @%q bra L;",
            "L: fence.sc.gpu; cp.async.ca.shared.global [%i], [%a], 4; ld.shared.u32 %v, [%i]; setp.eq.u32 %p, %v, 0; @%p bra L;",
            "L: call leave; count; @%q bra L;",
            "fence.sc.gpu; L: load; @%p bra L;",
        ];
        let others = [
            "poll; call outer;",
            "poll; L: ld.shared.u32 %v, [%a]; setp.eq.u32 %p, %v, 0; @%p bra L;",
            "L: load; @%p bra L;",
            "L: poll; @%p bra M; call outer; M: count; @%q bra L;",
            "poll; L: poll; setp.lt.u32 %q, %i, 9; @%q bra E; add.u32 %i, %i, 1; bra L; E:",
        ];
        assert_eq!((spinning.map(may_spin), others.map(may_spin)), ([true; 15], [false; 5]));
    }
}
