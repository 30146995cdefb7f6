//! Barriers, fences and mbarrier objects.

use super::modifiers::Modifiers;
use super::{Op, Order, Scope, Space, Warp, WarpOp};
use crate::types::spelled;

spelled! {
    /// What `bar.red` makes of its threads' predicates.
    BarrierReduction { Popc "popc" And "and" Or "or" }
}

/// One of a CTA's named barriers. Its operands are the result of a reduction, the barrier's number, perhaps a count of
/// threads, and the predicate of a reduction.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Barrier {
    /// False for `.arrive`.
    pub waits: bool,
    /// `.red`
    pub reduction: Option<BarrierReduction>,
    /// `.aligned`, which `bar` always is.
    pub is_aligned: bool,
}

/// One half of the cluster's barrier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct ClusterBarrier {
    /// `.wait`, and not `.arrive`.
    pub waits: bool,
    /// Its semantics, at cluster scope.
    pub order: Order,
    /// `.aligned`
    pub is_aligned: bool,
}

pub(super) fn barrier(opcode: &str, words: &mut Modifiers<'_>) -> Option<Op> {
    let is_aligned = words.flag("aligned") || opcode == "bar";
    if words.flag("warp") {
        return words.flag("sync").then_some(Op::Warp(Warp { op: WarpOp::Barrier, has_member_mask: true }));
    } else if words.flag("cluster") {
        let (waits, order) = words.choice(&[("arrive", (false, Order::Release)), ("wait", (true, Order::Acquire))])?;
        let order = words.take(Order::from_name).unwrap_or(order);
        return Some(Op::ClusterBarrier(ClusterBarrier { waits, order, is_aligned }));
    }
    words.ignore(&["cta", "sync", "u32", "pred"]);
    let reduction = if words.flag("red") { Some(words.take(BarrierReduction::from_name)?) } else { None };
    Some(Op::Barrier(Barrier { waits: !words.flag("arrive"), reduction, is_aligned }))
}

/// Which accesses a [`Fence`] orders.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum FenceKind {
    /// All of the thread's.
    Thread,
    /// `.mbarrier_init`: its earlier `mbarrier.init`.
    MbarrierInit,
    /// `.sync_restrict`: those to shared memory.
    SharedMemory,
    /// `.proxy.alias`: those through different virtual addresses of the same memory.
    AliasProxy,
    /// `.proxy.async`: ordinary ones against asynchronous ones, in one space, or in all if it is generic.
    AsyncProxy(Space),
    /// `.proxy.tensormap`: writes to a tensor map against the copies that use it.
    TensorMapProxy,
}

/// `fence` and `membar`
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Fence {
    /// What it orders.
    pub kind: FenceKind,
    /// Its semantics.
    pub order: Order,
    /// `None` for a proxy fence that orders only the thread's own accesses.
    pub scope: Option<Scope>,
}

pub(super) fn fence(opcode: &str, words: &mut Modifiers<'_>) -> Op {
    let is_restricted = words.take(|word| word.starts_with("sync_restrict::").then_some(())).is_some();
    let kind = match words.flag("proxy") {
        true if words.flag("alias") => FenceKind::AliasProxy,
        true if words.flag("tensormap::generic") => FenceKind::TensorMapProxy,
        true => {
            words.ignore(&["async"]);
            FenceKind::AsyncProxy(if is_restricted { Space::Cluster } else { Space::take(words) })
        }
        false if is_restricted => FenceKind::SharedMemory,
        false if words.flag("mbarrier_init") => FenceKind::MbarrierInit,
        false => FenceKind::Thread,
    };
    let order = words.take(Order::from_name).unwrap_or(if opcode == "membar" { Order::Sc } else { Order::AcqRel });
    let scope = if words.flag("gl") { Some(Scope::Gpu) } else { words.take(Scope::from_name) };
    Op::Fence(Fence { kind, order, scope })
}

/// What an instruction does with an mbarrier object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum MbarrierOp {
    /// `.init`
    Init,
    /// `.inval`
    Invalidate,
    /// `.arrive` and `.arrive_drop`
    Arrive {
        /// Whether later phases expect as many arrivals fewer.
        drops: bool,
        /// `.expect_tx`: its operand counts bytes to come, and not arrivals.
        expects_bytes: bool,
    },
    /// `cp.async.mbarrier.arrive`: an arrival once the thread's earlier `cp.async` are complete.
    ArriveAfterCopies {
        /// False for `.noinc`; else the pending count is raised by one first.
        increments: bool,
    },
    /// `.expect_tx`
    ExpectBytes,
    /// `.complete_tx`
    CompleteBytes,
    /// `.test_wait` and `.try_wait`
    Wait {
        /// `.parity`: its operand is a phase's parity, and not the state that an arrival gave.
        by_parity: bool,
    },
    /// `.pending_count`, which reads a state from a register.
    PendingCount,
}

/// An operation on an mbarrier object.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Mbarrier {
    /// What it does.
    pub op: MbarrierOp,
    /// The space of the object's address.
    pub space: Space,
    /// Its semantics.
    pub order: Order,
    /// Its scope.
    pub scope: Scope,
}

pub(super) fn mbarrier(words: &mut Modifiers<'_>) -> Option<Op> {
    words.ignore(&["b64", "noComplete"]);
    let (op, order) = if let Some(drops) = words.choice(&[("arrive", false), ("arrive_drop", true)]) {
        (MbarrierOp::Arrive { drops, expects_bytes: words.flag("expect_tx") }, Order::Release)
    } else if words.flag("test_wait") || words.flag("try_wait") {
        (MbarrierOp::Wait { by_parity: words.flag("parity") }, Order::Acquire)
    } else {
        words.choice(&[
            ("init", (MbarrierOp::Init, Order::Weak)),
            ("inval", (MbarrierOp::Invalidate, Order::Weak)),
            ("expect_tx", (MbarrierOp::ExpectBytes, Order::Relaxed)),
            ("complete_tx", (MbarrierOp::CompleteBytes, Order::Relaxed)),
            ("pending_count", (MbarrierOp::PendingCount, Order::Weak)),
        ])?
    };
    Some(Op::Mbarrier(Mbarrier {
        op,
        space: Space::take(words),
        order: words.take(Order::from_name).unwrap_or(order),
        scope: words.take(Scope::from_name).unwrap_or(Scope::Cta),
    }))
}
