//! What a check can add to explain a finding, and the sentence for each.

use std::fmt::{self, Display, Formatter};

use ptxsan_driver::UnwrittenUse;

use super::uninitialized::describe_use;
use super::{Report, Space, grouped};

/// A fact about a finding that its other fields do not hold. Reports carry it as their `note`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    // About the memory.
    DestroyedArray,
    NoPeerAccess { owner: i32 },
    NotMapped,
    NotPermitted,
    Poisoned,
    PoolPiece,
    ReturnedFrame,
    Unmapped,
    // About the access.
    Alignment(u64),
    HostAccess,
    MissingCvta { variable: String, space: Space },
    NeedsDeviceMemory,
    NeedsHostMemory,
    WriteToConstant,
    // About a free.
    FreeHostOfDeviceMemory,
    FreeOfImport,
    FreeOfInterior,
    FreeOfMapping,
    FreeOfPinned,
    FreeOfRegistered,
    FreeOfVariable,
    KernelFreeOfHostAllocation,
    UnregisterOfAllocation,
    // About the order of streams.
    InferredAccess,
    NotAfterAllocation,
    NotBeforeFree,
    // About a race.
    BlockMayHaveExited,
    CopyInFlight,
    CopyNotWaitedFor,
    DifferentBlocks,
    DifferentStreams,
    DifferentWarps { met_at: Option<String> },
    NarrowScope,
    NoProxyFence,
    RegistersInFlight,
    SameCluster,
    SameWarp,
    // About a barrier.
    Deadlock(Vec<String>),
    DifferentCounts(u32, u32),
    DifferentMasks(u32, u32),
    DivergentBarrier,
    MaskLacksCaller(u32),
    MbarrierNotInitialized,
    MbarrierOverflow,
    UnexpectedBytes(i64),
    // About unwritten memory.
    FirstUnused { offset: u64, percent: u64 },
    Unwritten(UnwrittenUse),
    // About the report itself.
    MaybeEarlierLaunch,
    TotalSize(u64),
}

impl Display for Note {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::DestroyedArray => {
                "the texture or surface lies over a CUDA array, whose handle stands for the address"
            }
            Self::NoPeerAccess { owner } => {
                return write!(f, "it is device {owner}'s, and the kernel's device has no peer access to it");
            }
            Self::NotMapped => "this address is reserved, but nothing is mapped there and given access",
            Self::NotPermitted => "the permissions that the program has set through NVTX forbid this access",
            Self::Poisoned => "these bytes are poisoned, or their pool has not handed them out",
            Self::PoolPiece => "the allocation is a piece of a pool",
            Self::ReturnedFrame => "the address is in the frame of a function that has returned",
            Self::Unmapped => "the memory was unmapped",
            Self::Alignment(bytes) => return write!(f, "the access needs an alignment of {bytes} bytes"),
            Self::HostAccess => "the access is the host's own",
            Self::MissingCvta { variable, space } => {
                return write!(
                    f,
                    "it is the {space} address of {variable}, used as a generic one with no `cvta.{space}`"
                );
            }
            Self::NeedsDeviceMemory => "the call needs device memory here",
            Self::NeedsHostMemory => "the call needs host memory here",
            Self::WriteToConstant => "a kernel cannot write to constant memory",
            Self::FreeHostOfDeviceMemory => "device and managed memory is freed with cudaFree",
            Self::FreeOfImport => "another process's memory is released with cudaIpcCloseMemHandle",
            Self::FreeOfInterior => "only the address that was allocated can be freed",
            Self::FreeOfMapping => "mapped memory is released with cuMemUnmap",
            Self::FreeOfPinned => "pinned memory is freed with cudaFreeHost",
            Self::FreeOfRegistered => "registered memory is released with cudaHostUnregister",
            Self::FreeOfVariable => "a module's variable cannot be freed",
            Self::KernelFreeOfHostAllocation => "a kernel can only free what `malloc` or `new` gave to a kernel",
            Self::UnregisterOfAllocation => "this memory was allocated, not registered",
            Self::InferredAccess => {
                "the launch's arguments lead to this address, and the line is the first to use that pointer"
            }
            Self::NotAfterAllocation => "no event or wait puts this after the allocation, so it may run first",
            Self::NotBeforeFree => "no event or wait puts this before the free, so it may run after it",
            Self::BlockMayHaveExited => {
                "the memory is another block's, and nothing keeps that block from exiting first"
            }
            Self::CopyInFlight => "the earlier access is an asynchronous copy or a wgmma, which may still be in flight",
            Self::CopyNotWaitedFor => "the copy is queued, and the host has not waited for it",
            Self::DifferentBlocks => "the threads are in different blocks, and no release and acquire orders them",
            Self::DifferentStreams => "no stream, event, edge of a graph or wait of the host orders the two",
            Self::DifferentWarps { met_at: Some(place) } => {
                return write!(f, "the threads are in different warps, and last met at the barrier at {place}");
            }
            Self::DifferentWarps { met_at: None } => {
                "the threads are in different warps, and their block has not met at a barrier"
            }
            Self::NarrowScope => "both accesses are atomic, but the scope of one leaves the other's thread out",
            Self::NoProxyFence => "the read goes through the async proxy, which need not see an ordinary store",
            Self::RegistersInFlight => "the registers belong to a wgmma, which may still be in flight",
            Self::UnexpectedBytes(bytes) => {
                let (count, way) = (grouped(bytes.unsigned_abs()), if *bytes > 0 { "more" } else { "fewer" });
                return write!(
                    f,
                    "an mbarrier expects {count} {way} bytes than its copies bring, so its phase never ends"
                );
            }
            Self::SameCluster => "the threads are in different blocks of one cluster",
            Self::SameWarp => "the threads are lanes of one warp, which need not run in lockstep",
            Self::Deadlock(places) => {
                return write!(f, "deadlock: threads wait at a barrier that can never complete: {}", places.join("; "));
            }
            Self::DifferentCounts(own, other) => {
                return write!(f, "one barrier is told to wait for {own} threads, and for {other}");
            }
            Self::DifferentMasks(own, other) => {
                return write!(f, "the member mask {own:#010x} names a lane whose own mask is {other:#010x}");
            }
            Self::DivergentBarrier => "lanes of one warp reach a barrier at different instructions",
            Self::MaskLacksCaller(mask) => {
                return write!(f, "the member mask {mask:#010x} leaves out the lane that gives it");
            }
            Self::MbarrierNotInitialized => {
                "a use of an mbarrier is not ordered after its `init`, or before its `inval`"
            }
            Self::MbarrierOverflow => "an mbarrier gets more arrivals than it expects, or a count that is out of range",
            Self::FirstUnused { offset, percent } => {
                return write!(
                    f,
                    "that is {percent}% of the allocation, and the first is at offset {}",
                    grouped(*offset)
                );
            }
            Self::Unwritten(how) => return describe_use(*how, f),
            Self::MaybeEarlierLaunch => "the fault may be from an earlier launch than the one shown",
            Self::TotalSize(bytes) => return write!(f, "their sizes differ, and come to {bytes} bytes"),
        })
    }
}

/// What would mend a finding. Reports carry it as their `help`.
#[derive(Clone, Copy)]
pub(crate) enum Help {
    AtomicsOrFences,
    BarrierAfterInit,
    ClusterSync,
    ClusterSyncBeforeExit,
    Event,
    OneBarrier,
    ProxyFence,
    ShuffleWithinMask,
    Syncthreads,
    SyncthreadsOrAtomics,
    Syncwarp,
    WaitForCopy,
    WaitForStream,
    WaitForWgmma,
    WiderScope,
    WriteFirst,
}

impl Help {
    fn sentence(self) -> &'static str {
        match self {
            Self::AtomicsOrFences => {
                "make both atomic, or move one to a later kernel; a flag orders them only with a __threadfence() before \
                 it is set and another after it is read"
            }
            Self::BarrierAfterInit => "initialize it in one thread, and put a __syncthreads() before its first use",
            Self::ClusterSync => "a cluster.sync() between the two would order them",
            Self::ClusterSyncBeforeExit => "a cluster.sync() after the access would keep the block from exiting",
            Self::Event => "record an event after the one, and have the other's stream wait for it",
            Self::OneBarrier => "move the barrier out of the branch",
            Self::ProxyFence => "put a fence.proxy.async after the stores, and before the barrier that follows them",
            Self::WaitForWgmma => "commit its group, and wait for that with wgmma.wait_group",
            Self::ShuffleWithinMask => "use a shuffle's result only where the lane that it reads takes part",
            Self::WriteFirst => "write or clear the memory before it is read",
            Self::Syncthreads => "a __syncthreads() between the two would order them",
            Self::SyncthreadsOrAtomics => "a __syncthreads() between the two would order them; or make both atomic",
            Self::Syncwarp => "a __syncwarp() between the two would order them",
            Self::WaitForCopy => "wait for it first; other threads then also need a barrier after that wait",
            Self::WaitForStream => "wait for the copy's stream, or for an event recorded after it",
            Self::WiderScope => {
                "give both a scope that includes both threads, as atomicAdd has in place of atomicAdd_block"
            }
        }
    }
}

impl Report {
    pub(crate) fn with_help(self, help: Option<Help>) -> Self {
        Self { help: help.map(|help| help.sentence().into()), ..self }
    }

    /// Replaces the report's `note`.
    pub(crate) fn set_notes(&mut self, notes: impl IntoIterator<Item = Note>) {
        self.note = notes.into_iter().map(|note| note.to_string()).reduce(|all, next| format!("{all}; {next}"));
    }

    pub(crate) fn with_notes(mut self, notes: impl IntoIterator<Item = Note>) -> Self {
        self.set_notes(notes);
        self
    }
}
