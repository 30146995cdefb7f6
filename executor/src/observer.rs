//! What the executor tells an observer of a launch: each access to memory, and each synchronization.
//!
//! The executor judges none of it. A launch with an observer runs code that was lowered with a step for each event, so a
//! launch without one pays nothing.
//!
//! A cluster runs on one host thread, and its events come in the order in which it ran. Events of different clusters come
//! from different threads, in no set order.

use ptxsan_ptx::op::{self, AccessKind, AsyncGroup, Completion, Fence, Order, Scope, WaitGroup, Warp};

use crate::registers::{LANES, Mask};

/// Is given the events of one launch.
pub trait Observer: Sync {
    /// The cluster with this linear index starts. The result gets its events, and is dropped when it has ended.
    fn start_cluster(&self, index: u64) -> Box<dyn ClusterObserver + '_>;
}

/// Is given the events of one cluster. In a launch that asks for no clusters, each block is one.
pub trait ClusterObserver {
    /// `threads` are about to run the instruction at this line of the PTX.
    fn instruction(&mut self, threads: Threads, line: u32, event: &Event<'_>);

    /// A barrier has completed, and lets these `warps` of the block with this `rank` go on: one bit for each. `barrier` is
    /// its number, or `None` for the cluster's barrier.
    fn barrier_completed(&mut self, rank: u32, barrier: Option<usize>, warps: Mask);

    /// The last thread of a warp has exited.
    fn warp_exited(&mut self, rank: u32, warp: usize);
}

/// A cluster's observer, if the launch has one.
pub(crate) type Observing<'m> = Option<Box<dyn ClusterObserver + 'm>>;

/// Lanes of one warp that run an instruction together.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Threads {
    /// `%ctaid`
    pub block: [u32; 3],
    /// `%cluster_ctarank`
    pub rank: u32,
    /// The warp's index in its block.
    pub warp: usize,
    /// One bit for each lane.
    pub lanes: Mask,
}

/// What an instruction does. One that touches several ranges of memory has an event for each.
#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Event<'a> {
    /// A load, a store, an atomic, one side of a copy, or an operation on an mbarrier object.
    Access(MemoryAccess<'a>),
    /// An instruction that reaches memory through a descriptor or a mask, so that its operands do not give the bytes.
    IndirectAccess(op::Op),
    /// `bar` or `barrier`
    Barrier {
        /// Its modifiers.
        barrier: op::Barrier,
        /// The barrier's number.
        id: u32,
        /// The threads that it waits for; 0 for the whole block.
        threads: u32,
    },
    /// `barrier.cluster`
    ClusterBarrier(op::ClusterBarrier),
    /// `bar.warp.sync`, a shuffle, a vote or the like, with the member mask that each lane gives.
    Warp(Warp, &'a [Mask; LANES]),
    /// `fence` or `membar`
    Fence(Fence),
    /// `commit_group`
    CommitGroup(AsyncGroup),
    /// `wait_group` or `wait_all`, with the number of groups that may stay pending.
    WaitGroup(WaitGroup, u32),
}

/// The bytes that each lane touches. Accesses to parameters and to constant memory have no event.
#[derive(Clone, Copy, Debug, PartialEq)]
pub struct MemoryAccess<'a> {
    /// The instruction's operation.
    pub op: op::Op,
    /// What it does to these bytes.
    pub kind: AccessKind,
    /// Its semantics.
    pub order: Order,
    /// Its scope, which a weak access lacks.
    pub scope: Option<Scope>,
    /// For an access that goes on after its instruction, how its end is learned.
    pub completion: Option<Completion>,
    /// Whether these bytes are an mbarrier object.
    pub is_mbarrier: bool,
    /// Each lane's first byte.
    pub locations: &'a [Location; LANES],
    /// Each lane's count of bytes, which may be 0.
    pub sizes: &'a [u32; LANES],
}

/// A byte of memory, however its address was spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Location {
    /// Its address.
    Global(u64),
    /// In the shared memory of the block with this rank.
    Shared {
        /// `%cluster_ctarank` of the block that owns it.
        rank: u32,
        /// Its offset there.
        offset: u32,
    },
    /// Its address in the thread's own stack.
    Local(u32),
    /// In the kernel's parameters.
    ReadOnly,
}
