//! What the host runtime may have to leave unchecked, and how the summary names it.

use ptxsan_abi::ring::Ambiguity;

use crate::error::Error;
use crate::finding::{counted, grouped};
use crate::names::Name;

/// A check that was not made, or was made less strictly.
pub(crate) enum Gap {
    // An access that a kernel's checks allowed, though it may be wrong.
    AmbiguousAccess { ambiguity: Ambiguity, place: Option<String> },
    // Freed memory.
    AddressesNotReserved { size: u64 },
    PagesNotProtected,
    // Pools.
    PoolChangeBehindLongKernel,
    PoolChangeInCapture,
    UndeclaredPool { size: u64, place: Option<String>, kernel: Name },
    // NVTX's permissions.
    PermissionsOfUnknownRegion,
    PermissionsWhileBusy,
    // The order of streams.
    ConditionalNode,
    LoadedPointers,
    OrderedByFlag,
    TooManyDeferredVerdicts,
    TooManyStreams { most: usize },
    UntrackedSynchronization { function: String },
    UseLogOverflow,
    // Data races.
    TooManyAccesses { place: Option<String> },
    // The device heap and the stack.
    DeviceHeapHasUncheckedUser,
    DeviceHeapNotEnlarged(Error),
    DeviceHeapUntrackedBlocks,
    StackNotEnlarged,
}

impl Gap {
    /// The `call` and the `reason` of its entry in `unchecked_calls`. The summary keeps one entry for each `call`.
    pub(super) fn describe(&self) -> (String, String) {
        const POOL_CHANGE: &str = "pieces that were freed or poisoned";
        const DEVICE_HEAP: &str = "the blocks of the device heap are not checked";
        let at = |place: &Option<String>| place.as_ref().map(|place| format!(" at {place}")).unwrap_or_default();
        let (call, reason): (&str, &str) = match self {
            Self::AmbiguousAccess { ambiguity, place } => (
                &format!("the access{}", at(place)),
                match ambiguity {
                    Ambiguity::StartOrEnd => {
                        "it lies before its pointer, which is the end of one object and the start of the next, so it may \
                         be an underflow; a gap between the two would tell"
                    }
                    Ambiguity::BlockOrPiece => {
                        "its pointer is both a pool's block and the first piece, so its offset into another piece may be \
                         an overflow; a gap before the first piece would tell"
                    }
                    Ambiguity::WildOrPageable => {
                        "its address is in no memory from CUDA, so it may be a wild pointer; this device can reach \
                         pageable host memory, which has no known bounds"
                    }
                    Ambiguity::Undescribed => {
                        "ptxsan cannot tell which memory is behind its tensor map, texture or surface, so that is not \
                         checked"
                    }
                },
            ),
            Self::AddressesNotReserved { size } => (
                "cuMemFree",
                &format!(
                    "a freed allocation of {} did not fit the quarantine, and the driver did not let its addresses be \
                     reserved, so a use of it is missed once they are allocated again",
                    counted(*size, "byte")
                ),
            ),
            Self::PagesNotProtected => (
                "cuMemFreeHost",
                "the host's own use of some freed pinned or managed memory is not checked, since its pages could not \
                 be protected",
            ),
            Self::PoolChangeBehindLongKernel => (
                "ptxsan_pool_free",
                &format!(
                    "{POOL_CHANGE} behind a kernel that ran on for more than 10 seconds stay usable, and have no bounds"
                ),
            ),
            Self::PoolChangeInCapture => {
                ("ptxsan_pool_free", &format!("{POOL_CHANGE} during a stream capture stay usable, and have no bounds"))
            }
            Self::UndeclaredPool { size, place, kernel } => (
                &format!("the allocation of {}{}", counted(*size, "byte"), at(place)),
                &format!(
                    "{} was passed several pointers into it, and an overflow from one's part into another's is not \
                     seen; if it is a pool, declare its pieces with ptxsan.h",
                    kernel.plain
                ),
            ),
            Self::PermissionsOfUnknownRegion => (
                "nvtxMemPermissionsAssign",
                "permissions are enforced only for an allocation, or a region of a sub-allocator's heap, that is named by \
                 its start; not for a variable or a graph's allocation",
            ),
            Self::PermissionsWhileBusy => (
                "NVTX's permissions",
                "some were not enforced for a launch during a stream capture, or behind a kernel that ran on for more \
                 than 10 seconds",
            ),
            Self::ConditionalNode => {
                ("cuGraphLaunch", "copies and fills in the body of a conditional node are not checked at a replay")
            }
            Self::LoadedPointers => (
                "loaded pointers",
                "a kernel was not ordered before a free, and whether it reached that memory through a pointer that it \
                 loaded was not seen",
            ),
            Self::OrderedByFlag => (
                "cuMemFreeAsync",
                "a use of stream-ordered memory is in order only if a flag that the device sets was polled, and that \
                 is not checked",
            ),
            Self::TooManyDeferredVerdicts => (
                "cuLaunchHostFunc",
                "too many uses of stream-ordered memory waited at once for all their races to be found",
            ),
            Self::TooManyStreams { most } => (
                "cuStreamCreate",
                &format!(
                    "more than {} streams were busy at once, and races with their work are missed",
                    grouped(*most as u64)
                ),
            ),
            Self::UntrackedSynchronization { function } => {
                (function, "races between streams are not looked for after this call")
            }
            Self::UseLogOverflow => (
                "cuMemAllocAsync",
                "kernels used too many stream-ordered allocations at once for all their races to be found",
            ),
            Self::TooManyAccesses { place } => (
                &format!("races with the access{}", at(place)),
                "so many threads had used those bytes since they last synchronized that not all of them were kept",
            ),
            Self::DeviceHeapHasUncheckedUser => {
                ("malloc", &format!("{DEVICE_HEAP}, nor wild pointers, since an unchecked kernel may use the heap"))
            }
            Self::DeviceHeapNotEnlarged(error) => {
                ("malloc", &format!("{DEVICE_HEAP}, since the heap could not be given room for that: {error}"))
            }
            Self::DeviceHeapUntrackedBlocks => ("malloc", "there was no room to track some blocks of the device heap"),
            Self::StackNotEnlarged => (
                "cuCtxSetLimit",
                "the stack could not be given all the room that checks may take, so a deep recursion may overflow it",
            ),
        };
        (call.into(), reason.into())
    }
}
