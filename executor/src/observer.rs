//! What the executor tells an observer of a launch: each access to memory, and each synchronization.
//!
//! The executor judges none of it. A launch with an observer runs code that was lowered with a step for each event, so a
//! launch without one pays nothing.
//!
//! A cluster runs on one host thread, and its events come in the order in which it ran. Events of different clusters come
//! from different threads, in no set order.

use ptxsan_ptx::op::{self, AccessKind, AsyncGroup, Completion, Fence, Order, Scope, WaitGroup, Warp};
use ptxsan_ptx::{Body, Instruction, Operand};

pub use crate::block::WARPGROUP;
pub use crate::registers::{LANES, Mask, Row, each, lanes_where};

/// Whether a function's instructions have events. Those of ptxsan's device runtime are not the program's.
pub(crate) fn is_observed(function: &str) -> bool {
    !function.starts_with("__ptxsan_") && !function.starts_with("__asan_")
}

/// Whether ptxsan's instrumenter has added this register.
pub(crate) fn is_added(register: &str) -> bool {
    register.starts_with("%san")
}

/// Whether the instrumenter has added this label, for threads that are certain to report a fault.
pub(crate) fn leads_to_fault(label: &str) -> bool {
    label.starts_with("$san_fault")
}

/// Whether it is the register in which the instrumenter notes the address of an access that may be at fault.
pub(crate) fn is_faulting_address(register: &str) -> bool {
    register.starts_with("%san_fault")
}

/// Whether it is a register that stands for the name of a variable which its entry imports.
pub(crate) fn is_imported_address(register: &str) -> bool {
    register.starts_with("%san_import")
}

/// Whether it loads a constant that its entry imports. That is read from global memory, and is to count as `ld.const`.
pub(crate) fn loads_imported_constant(body: &Body, instruction: &Instruction) -> bool {
    let mut bases = instruction.addresses().filter_map(|address| match address {
        Operand::Address(base, _) => base.register(),
        _ => None,
    });
    bases.any(|base| body.register(base).name.starts_with("%san_constant"))
}

/// Whether it is a register of the device runtime, of which a kernel that must have no call holds a copy.
pub(crate) fn is_of_inlined_runtime(register: &str) -> bool {
    register.starts_with("%san_rt")
}

/// Is given the events of one launch.
pub trait Observer: Sync {
    /// The cluster with this linear index starts. The result gets its events, and is dropped when it has ended.
    fn start_cluster(&self, index: u64) -> Box<dyn ClusterObserver + '_>;

    /// Whether it deals with accesses to the shared memory of a block that has exited. Otherwise they are faults.
    fn checks_exited_blocks(&self) -> bool;
}

/// Is given the events of one cluster. In a launch that asks for no clusters, each block is one.
///
/// A `barrier` is the number of one of a block's, or `None` for the cluster's.
pub trait ClusterObserver {
    /// `threads` are at an instruction, which has yet to run unless the event says otherwise.
    fn instruction(&mut self, threads: Threads, place: Place<'_>, event: &Event<'_>);

    /// All living lanes of a warp have reached a barrier, or have come to wait for the cluster's.
    fn warp_arrived(&mut self, rank: u32, warp: usize, barrier: Option<usize>, waits: bool);

    /// A barrier has completed, and lets these `warps` of the block with this `rank` go on: one bit for each.
    fn barrier_completed(&mut self, rank: u32, barrier: Option<usize>, warps: Mask);

    /// The last thread of a warp has exited.
    fn warp_exited(&mut self, rank: u32, warp: usize);

    /// The instruction of the last event has done this to an mbarrier object.
    fn mbarrier_changed(&mut self, mbarrier: Location, change: MbarrierChange);
}

/// A cluster's observer, if the launch has one.
pub(crate) type Observing<'m> = Option<Box<dyn ClusterObserver + 'm>>;

/// Lanes of one warp that run an instruction together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Threads {
    /// `%cluster_ctarank`
    pub rank: u32,
    /// The warp's index in its block.
    pub warp: usize,
    /// One bit for each lane.
    pub lanes: Mask,
}

/// An instruction, and how threads came to it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Place<'a> {
    /// Its line in the PTX.
    pub line: u32,
    /// The line of each call that led there, innermost first. A function's calls to itself are left out.
    pub calls: &'a [u32],
}

/// What an instruction does. One that touches several ranges of memory has an event for each, its mbarrier's first.
#[derive(Clone, Copy, Debug)]
pub enum Event<'a> {
    /// A load, a store, an atomic, one side of a copy, or an operation on an mbarrier object. A write whose bytes are not
    /// an operand has been done already.
    Access(MemoryAccess<'a>),
    /// The strong access of the last events has been done. For these lanes it was a compare-and-swap that changed nothing,
    /// or a wait for a phase that is not over.
    Performed {
        /// One bit for each lane.
        failed: Mask,
    },
    /// An instruction that reaches memory through a descriptor or a mask, so that its operands do not give the bytes.
    IndirectAccess(op::Op),
    /// `bar` or `barrier`
    Barrier {
        /// Its modifiers.
        barrier: op::Barrier,
        /// The threads that it waits for; 0 for the whole block.
        threads: u32,
    },
    /// `barrier.cluster`
    ClusterBarrier(op::ClusterBarrier),
    /// `bar.warp.sync`, a shuffle, a vote or the like, with the member mask that each lane gives.
    Warp(Warp, &'a Row),
    /// The lanes have passed a `bar.warp.sync` with these member masks.
    WarpBarrierPassed(&'a Row),
    /// `fence` or `membar`
    Fence(Fence),
    /// `commit_group`
    CommitGroup(AsyncGroup),
    /// `wgmma.mma_async`, before its accesses.
    Wgmma,
    /// An instruction that may not run while the `wgmma` at any of these lines is in flight, since it has its registers.
    WgmmaRegisters(&'a [u32]),
    /// The lanes have passed a `wait_group` or a `wait_all`, with the number of groups that may stay pending.
    WaitGroup(WaitGroup, u32),
    /// `malloc` has given out these bytes.
    Allocated {
        /// The first.
        address: u64,
        /// How many.
        size: u64,
    },
    /// A call to `free`.
    Free,
    /// `exit`, or a kernel's `ret`.
    Exit,
}

/// The bytes that each lane touches. Accesses to local, constant and parameter memory have no event.
#[derive(Clone, Copy, Debug)]
pub struct MemoryAccess<'a> {
    /// The instruction's operation.
    pub op: op::Op,
    /// What it does to these bytes. An atomic that adds or sets nothing is a read.
    pub kind: AccessKind,
    /// Its semantics.
    pub order: Order,
    /// Its scope, which a weak access lacks.
    pub scope: Option<Scope>,
    /// For an access that goes on after its instruction, how its end is learned.
    pub completion: Option<Completion>,
    /// Whether these bytes are an mbarrier object.
    pub is_mbarrier: bool,
    /// Whether it is a strong load or an atomic whose result may reach a condition.
    pub is_result_tested: bool,
    /// For a write or a strong access, whether the host can reach the first lane's bytes.
    pub is_in_host_memory: bool,
    /// What the offsets count from.
    pub base: Location,
    /// Each lane's first byte.
    pub offsets: &'a Row,
    /// Each lane's count of bytes, which is not 0.
    pub size: u32,
    /// For a write, the new bytes of each lane from the first that takes part to the last. Empty for an atomic.
    pub stored: &'a [u8],
}

impl<'a> MemoryAccess<'a> {
    /// A weak access that goes on after its instruction, with no bytes given.
    pub(crate) fn asynchronous(
        op: op::Op,
        kind: AccessKind,
        completion: Completion,
        (base, offsets): (Location, &'a Row),
        size: u32,
    ) -> Self {
        let (order, scope, completion) = (Order::Weak, None, Some(completion));
        let (is_mbarrier, is_result_tested, is_in_host_memory, stored) = Default::default();
        Self {
            op,
            kind,
            order,
            scope,
            completion,
            is_mbarrier,
            is_result_tested,
            is_in_host_memory,
            base,
            offsets,
            size,
            stored,
        }
    }
}

/// A byte of memory that several threads can reach, however its address was spelled.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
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
}

/// What has become of an mbarrier object.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum MbarrierChange {
    /// Its phase is over.
    Completed,
    /// One of its counts has left the range that PTX allows.
    Overflowed,
    /// All its arrivals have come, and it awaits so many bytes more; fewer than none if too many have come.
    AwaitsBytes(i64),
}

/// The ways in which a kernel's code may order memory, beyond barriers of a whole block or within a warp.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Synchronization {
    /// Whether it may order some of a block's warps and not others.
    pub among_warps: bool,
    /// Whether it may order its accesses before those of other clusters, or of the host.
    pub among_clusters: bool,
    /// Whether it may read shared memory through the async proxy.
    pub has_async_proxy: bool,
}

impl Synchronization {
    pub(crate) fn of(instruction: &ptxsan_ptx::Instruction) -> Self {
        let (among_warps, among_clusters) = match instruction.op() {
            op::Op::Fence(fence) => (fence.scope.is_some(), fence.scope > Some(Scope::Cluster)),
            op::Op::Barrier(barrier) => {
                (instruction.sources().len() > 1 + usize::from(barrier.reduction.is_some()), false)
            }
            op::Op::ClusterBarrier(_) | op::Op::Mbarrier(_) | op::Op::Wgmma(_) => (true, false),
            op::Op::Store(access) => {
                (access.order.releases(), access.scope.is_some() && access.space != op::Space::Shared)
            }
            op::Op::Atomic(_, access) | op::Op::Reduction(_, access) => {
                (access.order.releases(), access.order.releases())
            }
            _ => (false, false),
        };
        let has_async_proxy = match instruction.op() {
            op::Op::BulkCopy(copy) => copy.from != op::Space::Global,
            op => matches!(op, op::Op::Wgmma(_)),
        };
        Self { among_warps, among_clusters, has_async_proxy }
    }

    pub(crate) fn or(self, other: Self) -> Self {
        Self {
            among_warps: self.among_warps || other.among_warps,
            among_clusters: self.among_clusters || other.among_clusters,
            has_async_proxy: self.has_async_proxy || other.has_async_proxy,
        }
    }
}
