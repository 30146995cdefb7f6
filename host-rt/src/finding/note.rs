//! What a check can add to explain a finding, and the sentence for each.

use std::fmt::{self, Display, Formatter};

use super::{Report, Space};

/// A fact about a finding that its other fields do not hold. Reports carry it as their `note`.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Note {
    // About the memory.
    NoPeerAccess { owner: i32 },
    NotMapped,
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
    // About the report itself.
    MaybeEarlierLaunch,
    TotalSize(u64),
}

impl Display for Note {
    fn fmt(&self, f: &mut Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::NoPeerAccess { owner } => {
                return write!(f, "it is device {owner}'s, and the kernel's device has no peer access to it");
            }
            Self::NotMapped => "this address is reserved, but nothing is mapped there and given access",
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
            Self::MaybeEarlierLaunch => "the fault may be from an earlier launch than the one shown",
            Self::TotalSize(bytes) => return write!(f, "their sizes differ, and come to {bytes} bytes"),
        })
    }
}

impl Report {
    /// Replaces the report's `note`.
    pub(crate) fn set_notes(&mut self, notes: impl IntoIterator<Item = Note>) {
        self.note = notes.into_iter().map(|note| note.to_string()).reduce(|all, next| format!("{all}; {next}"));
    }

    pub(crate) fn with_notes(mut self, notes: impl IntoIterator<Item = Note>) -> Self {
        self.set_notes(notes);
        self
    }
}
