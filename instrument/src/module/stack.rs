//! How much more stack a kernel needs with its checks.
//!
//! The driver sizes the stack of most kernels itself. One that recurs, calls through a pointer or uses `alloca` gets the
//! context's limit, which the host must then raise.

use ptxsan_ptx::StateSpace;

use ptxsan_ptx::Op;

use crate::call_graph::{CallGraph, FunctionId};
use crate::plan::Subject;
use crate::table::StackGrowth;

/// The runtime's frames, along its deepest chain of calls.
const RUNTIME: u64 = 1024;
/// Registers that a checked function keeps across its calls, and a plain one does not. Measured with ptxas, with room.
const SAVED: u64 = 160;
/// A return address, aligned.
const LEAST_FRAME: u64 = 16;

pub(super) struct Frames {
    /// By function, what checks add to its frame and to those of its deepest chain of calls that does not recur.
    added_below: Vec<u64>,
    /// By how much checks multiply the frame of one that may recur; else 1.
    factors: Vec<u64>,
    is_unbounded: Vec<bool>,
}

impl Frames {
    /// `added` gives the bytes of the local variables that checks gave a function.
    pub fn new(graph: &CallGraph, subjects: &[Subject<'_>], added: impl Fn(FunctionId) -> u64) -> Self {
        // A call through a pointer may pass through a dispatcher and a thunk, each with a copy of the arguments.
        let added = |id: FunctionId| {
            let (node, function) = (&graph.nodes[id], subjects[id].function);
            let copies = 2 * (LEAST_FRAME + function.param_layout().1);
            added(id) + if node.is_address_taken && !function.is_kernel { copies } else { 0 }
        };
        let (may_recur, order) = (graph.may_recur(), graph.top_down());
        let mut added_below = vec![0; subjects.len()];
        // The second pass knows what a call through a pointer may reach.
        for _ in 0..2 {
            let pointed_to = graph.pointed_to.iter().map(|&id| added_below[id]).max().unwrap_or(0);
            added_below.fill(0);
            for &id in order.iter().rev() {
                let node = &graph.nodes[id];
                let below = node.callees.iter().map(|&callee| added_below[callee]).max().unwrap_or(0);
                added_below[id] = SAVED + added(id) + below.max(if node.calls_indirectly { pointed_to } else { 0 });
            }
        }
        let factor = |Subject { id, body, .. }: &Subject<'_>| {
            let locals = body.variables().filter(|variable| variable.space == StateSpace::Local);
            let plain = locals.map(|variable| variable.size()).fold(0, u64::saturating_add).max(LEAST_FRAME);
            if may_recur[*id] { 1 + (SAVED + added(*id)).div_ceil(plain) } else { 1 }
        };
        let is_unbounded = |Subject { id, body, .. }: &Subject<'_>| {
            may_recur[*id]
                || graph.nodes[*id].calls_indirectly
                || body.instructions().any(|it| matches!(it.op(), Op::Alloca(_)))
        };
        Self {
            added_below,
            factors: subjects.iter().map(factor).collect(),
            is_unbounded: subjects.iter().map(is_unbounded).collect(),
        }
    }

    /// Of a `kernel`, under which these functions are `reachable`.
    pub fn growth(&self, kernel: FunctionId, reachable: &[FunctionId]) -> Option<StackGrowth> {
        reachable.iter().any(|&id| self.is_unbounded[id]).then(|| StackGrowth {
            factor: reachable.iter().map(|&id| self.factors[id]).max().unwrap_or(1),
            bytes: RUNTIME + self.added_below[kernel],
        })
    }
}
