//! What the CPU device finds by observing work: data races, misused barriers and uses of unwritten values.
//!
//! Like a [`DeviceFault`](crate::DeviceFault), a finding crosses the C interface as JSON.

use std::ffi::{CStr, CString};
use std::num::NonZeroU32;

use serde::{Deserialize, Serialize};

use crate::{CUcontext, Driver, ThreadLocation};

/// A bit of `ptxsanObserveWork`'s checks.
pub const OBSERVE_RACES: u32 = 1;
/// Another.
pub const OBSERVE_BARRIERS: u32 = 2;
/// The third.
pub const OBSERVE_UNWRITTEN: u32 = 4;

/// The most bytes of a copy or fill that may be a flag. Those of a longer one arrive in no set order.
pub const LONGEST_FLAG: u64 = 64;

/// One bug, as its first hit showed it.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct DeviceFinding {
    /// What is wrong.
    pub problem: Problem,
    /// How often it was hit.
    pub count: u64,
    /// The bytes, unless only a barrier is involved.
    pub memory: Option<Bytes>,
    /// The later of two accesses, or the barrier.
    pub operation: Operation,
    /// What it conflicts with, or what brought its unwritten value in.
    pub other: Option<Operation>,
    /// For two threads of a block, the [lines](ThreadLocation::lines) of the last barrier that the whole block passed.
    pub last_barrier: Vec<u32>,
}

/// The kinds of [`DeviceFinding`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Problem {
    /// Two accesses that nothing orders.
    Race(Distance),
    /// Two strong accesses, of which one has a scope that leaves the other's thread out.
    NarrowScope,
    /// An access while an asynchronous copy or a `wgmma` may be in flight.
    CopyInFlight,
    /// A use of the registers of a `wgmma` that is in flight.
    RegistersInFlight,
    /// A read through the async proxy of what an ordinary store wrote, with no proxy fence between them.
    NoProxyFence,
    /// An access to the shared memory of another block, which may have exited.
    BlockMayHaveExited,
    /// Lanes of a warp are at different instructions of an aligned barrier.
    DivergentBarrier,
    /// Warps give one barrier different counts of threads.
    DifferentCounts(u32, u32),
    /// This member mask leaves out the lane that gives it.
    MaskLacksCaller(u32),
    /// The first member mask names a lane that gives the second.
    DifferentMasks(u32, u32),
    /// An operation on an mbarrier is not ordered after its `init`, or before its `inval`.
    MbarrierNotInitialized,
    /// A count of an mbarrier has left its range.
    MbarrierOverflow,
    /// An mbarrier was told to expect so many bytes more than have come; fewer, if it is negative.
    UnexpectedBytes(i64),
    /// A use of an unwritten value.
    Unwritten(UnwrittenUse, Unwritten),
    /// No bug: so many threads had used these bytes that not all were kept, and a race with one of them would be missed.
    TooManyAccesses,
}

impl Problem {
    /// For a plain race, how far apart its sides are. Of one bug's hits, the widest says what would order them all.
    pub fn distance(self) -> Option<Distance> {
        if let Self::Race(distance) = self { Some(distance) } else { None }
    }

    /// Whether [`OBSERVE_BARRIERS`] asks for it, and no other check.
    pub fn is_about_barriers(self) -> bool {
        use Problem::*;
        !matches!(
            self,
            Race(_)
                | NarrowScope
                | CopyInFlight
                | RegistersInFlight
                | NoProxyFence
                | BlockMayHaveExited
                | Unwritten(..)
                | TooManyAccesses
        )
    }
}

/// What an unwritten value does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum UnwrittenUse {
    /// It decides a branch, or whether an instruction with an effect runs.
    Condition,
    /// It is an address or a coordinate.
    Address,
    /// A barrier or a member mask depends on it.
    Barrier,
    /// It is printed.
    Output,
    /// It is another operand that decides what an instruction does.
    Operand,
    /// A result that was computed from it is copied to the host.
    CopiedToHost,
    /// A kernel leaves such a result in memory that the host reads directly.
    LeftForHost,
    /// The same, in managed memory that also has defined values, which may be all that the host reads.
    LeftAmongResults,
    /// So many bytes, which are no struct's padding, are copied to the host as they are. That may be harmless.
    CopiedAsIs(u64),
}

impl UnwrittenUse {
    /// Whether a correct program may do this.
    pub fn may_be_harmless(self) -> bool {
        matches!(self, Self::LeftAmongResults | Self::CopiedAsIs(_))
    }
}

/// Where an unwritten value came from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Unwritten {
    /// The finding's [bytes](DeviceFinding::memory).
    Memory,
    /// A thread's stack.
    Local,
    /// A lane that takes no part in a shuffle.
    Shuffle,
}

/// What `ptxsanStageCopies` is told of the copies by which a library computes on the host in place of a kernel.
///
/// Bit 0 is set. Bit 1 says that the work is arithmetic, and not only moves or selects. The next byte has the size of a
/// floating-point element, or 0 for any other, and the one after it the bits in its fraction.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Staging(pub NonZeroU32);

impl Staging {
    /// `float` is as [`Staging::float`] gives it.
    pub fn new(computes: bool, float: Option<(u32, u32)>) -> Self {
        Self(
            NonZeroU32::MIN | u32::from(computes) << 1 | float.map_or(0, |(size, fraction)| size << 8 | fraction << 16),
        )
    }

    /// Whether the work is arithmetic.
    pub fn computes(self) -> bool {
        self.0.get() & 2 != 0
    }

    /// For floating-point elements, their size and the bits in their fraction.
    pub fn float(self) -> Option<(u32, u32)> {
        let [_, size, fraction, _] = self.0.get().to_le_bytes().map(u32::from);
        (matches!(size, 2 | 4 | 8) && (1..8 * size - 1).contains(&fraction)).then_some((size, fraction))
    }
}

/// How far apart the two sides of a race are.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize)]
pub enum Distance {
    /// In one warp.
    Lanes,
    /// In one block.
    Warps,
    /// In one cluster.
    Blocks,
    /// In one launch.
    Clusters,
    /// In different launches, copies or fills.
    Streams,
}

/// The first bytes that two accesses share.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Bytes {
    /// In global memory, or else in shared memory.
    pub is_global: bool,
    /// The first.
    pub address: u64,
    /// For shared memory, the variable's symbol, first address and size.
    pub variable: Option<(String, u64, u64)>,
    /// For an unwritten block of the device heap, the call to `malloc`, its first address and its size.
    pub block: Option<Box<(Operation, u64, u64)>>,
}

/// What one thread, copy or fill did.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Operation {
    /// What `ptxsanObserveWork` was given before the work was submitted.
    pub tag: u64,
    /// What it did to memory, and to how many bytes.
    pub access: Option<(Effect, u64)>,
    /// `None` for a copy or a fill.
    pub thread: Option<KernelThread>,
}

/// What an access does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[allow(missing_docs)]
pub enum Effect {
    Read,
    Write,
    Atomic,
}

/// A thread of a kernel.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct KernelThread {
    /// Names its module to [`Driver::observed_ptx`].
    pub module: u64,
    /// The kernel, as the PTX spells it.
    pub symbol: String,
    /// Who and where it is.
    pub at: ThreadLocation,
}

impl DeviceFinding {
    /// As they cross the C interface.
    pub fn to_json(findings: &[Self]) -> CString {
        CString::new(serde_json::to_vec(findings).expect("they have no map")).expect("JSON escapes NUL")
    }
}

impl Driver {
    /// Has the CPU device make these `checks` of the work that this thread submits from now on, and name it by `tag`.
    pub fn observe_work(&self, tag: u64, checks: u32) {
        // SAFETY: the call takes no pointer.
        let _ = unsafe { self.ptxsanObserveWork(tag, checks) };
    }

    /// Tells the CPU device that these bytes are unwritten, which overwrites them, or that they count as written.
    pub fn set_unwritten(&self, address: u64, size: u64, is_unwritten: bool) {
        // SAFETY: the device checks the address.
        let _ = unsafe { self.ptxsanSetUnwritten(address, size, is_unwritten.into()) };
    }

    /// How many of these bytes the CPU device knows to be unwritten, and the address of the first.
    pub fn count_unwritten(&self, address: u64, size: u64) -> (u64, u64) {
        let (mut count, mut first) = (0, 0);
        // SAFETY: both results are valid for a write.
        let _ = unsafe { self.ptxsanCountUnwritten(&mut count, &mut first, address, size) };
        (count, first)
    }

    /// Has the CPU device take the copies that `submit` makes in this thread as `staging`.
    pub fn staged<T>(&self, staging: Staging, submit: impl FnOnce() -> T) -> T {
        // SAFETY: the call takes no pointer.
        let set = |bits| _ = unsafe { self.ptxsanStageCopies(bits) };
        set(staging.0.get());
        let outcome = submit();
        set(0);
        outcome
    }

    /// What the CPU device has found in the context's work since the last call.
    ///
    /// # Safety
    /// The context must live until this returns, and no other thread may make this call for it meanwhile.
    pub unsafe fn take_findings(&self, context: CUcontext) -> Vec<DeviceFinding> {
        let mut json = std::ptr::null();
        // SAFETY: the device writes a C string, which lasts until the next call, or null.
        unsafe {
            let is_any = self.ptxsanCtxTakeFindings(&mut json, context).ok().is_ok() && !json.is_null();
            is_any.then(|| serde_json::from_slice(CStr::from_ptr(json).to_bytes()).ok()).flatten().unwrap_or_default()
        }
    }

    /// The text of a module that a finding of the context names.
    ///
    /// # Safety
    /// The context must live until this returns.
    pub unsafe fn observed_ptx(&self, context: CUcontext, module: u64) -> Option<String> {
        let (mut text, mut length) = (std::ptr::null(), 0);
        // SAFETY: the device writes the address and the length of bytes that last as long as the context.
        unsafe {
            self.ptxsanCtxGetObservedPtx(&mut text, &mut length, module, context).ok().ok()?;
            Some(String::from_utf8_lossy(std::slice::from_raw_parts(text.cast(), length)).into_owned())
        }
    }
}
