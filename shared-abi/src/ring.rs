//! Reports, and the protocol by which they reach the host. No thread ever waits for another.
//!
//! **Recover mode.** A faulting thread hashes (module, site, call path, kind) to a [`HitCounter`] and adds its hit. Only the
//! thread that raised the counter from 0 goes on: it claims a slot, starting at `linear block id % slots` and probing,
//! writes the body, fences at system scope, then sets [`Report::published`] and [`RingHeader::raised`]. With no slot
//! left it adds one to [`Control::dropped`](crate::control::Control::dropped), and still sets `raised`.
//!
//! **Abort mode.** One thread wins [`Control::aborting`](crate::control::Control::aborting), publishes
//! [`RingHeader::fatal`], sets `raised` and traps. Other faulting threads exit.
//!
//! **Suppressed faults** go the way of recover mode, whatever the mode, and the access runs. They have
//! [`SUPPRESSED_SLOTS`] of their own after the others, so that they crowd out nothing, and are never counted as dropped.
//!
//! **An [`Ambiguity`]** is published as a suppressed fault is, with its own code in [`Report::fault`].
//!
//! **The host** may read `raised` and published reports at any time, also after a trap, when device memory (and so
//! the counters) can no longer be read. A report's count is its counter's `hits`, exact once the launches that hit it
//! have ended. Only while no checked kernel runs in the context may the host start afresh, by zeroing the ring, the
//! claims, the counters and `dropped`. Until then, later hits of a fault go on adding to its counter.

use bytemuck::{Pod, Zeroable};

/// The number of counters in a context: a power of two.
pub const HIT_COUNTERS: u32 = 1 << 14;

/// The slots for suppressed faults, after a context's own number of slots.
pub const SUPPRESSED_SLOTS: u32 = 64;

/// The hit counter of one distinct fault, in an open-addressed table in device memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct HitCounter {
    /// The fault's hash, or 0 while the counter is free.
    pub key: u64,
    /// One per thread and execution.
    pub hits: u64,
}

/// What precedes the slots in host memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct RingHeader {
    /// Nonzero once there is anything to drain, so that a clean launch costs the host one read.
    pub raised: u64,
    /// The report of abort mode. It has a slot of its own, so a full ring cannot hide it.
    pub fatal: Report,
}

/// One fault, in ids and numbers.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Pod, Zeroable)]
pub struct Report {
    /// Nonzero once the rest is written.
    pub published: u32,
    /// A [`Fault`] or an [`Ambiguity`].
    pub fault: u32,
    /// From the module's [`Link`](crate::control::Link).
    pub module: u64,
    /// The bits of the [`Access`](crate::check::Access): the site, and what it did.
    pub access: u64,
    /// Which chain of calls led to the site; the module's site table decodes it.
    pub call_path: u64,
    /// The id that the host appended to a direct launch, or 0. Ids are below [`Fault::suppression`]'s bits.
    pub launch: u64,
    /// The first byte accessed.
    pub address: u64,
    /// The number of bytes accessed.
    pub size: u64,
    /// The [`Record::id`](crate::shadow::Record::id) of the allocation at fault, or 0.
    pub allocation: u64,
    /// The id of another live allocation in which the access landed, or 0.
    pub landed_in: u64,
    /// `address` less the base of the allocation or symbol.
    pub offset: i64,
    /// The size of the allocation or symbol; of dynamic shared memory, the launch's.
    pub object_size: u64,
    /// One more than the index, in the site table, of the symbol at fault; or 0.
    pub symbol: u32,
    /// The [`Space`](crate::check::Space) in which `address` lies, `Generic` standing for global memory. A symbol
    /// or an allocation knows its own space better.
    pub space: u32,
    /// The index of the fault's [`HitCounter`]; meaningless in [`RingHeader::fatal`], whose count is "at least 1".
    pub counter: u32,
    /// Nonzero when the object at fault is the one that the address was derived from (the site's root).
    pub through_root: u32,
    /// `%ctaid`.
    pub block: [u32; 3],
    /// `%tid`.
    pub thread: [u32; 3],
}

/// What was wrong with an access.
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Fault {
    /// Some of its bytes lie outside the object. With no allocation or symbol: outside the block's shared memory.
    OutOfBounds = 1,
    /// The allocation was freed.
    UseAfterFree = 2,
    /// The address is no multiple of the access's alignment.
    Misaligned = 3,
    /// The address is null, or derived from null.
    NullPointer = 4,
    /// The address is in no known memory, or in memory that denies the operation.
    WildPointer = 5,
    /// In-kernel `free` was given a block that waits in quarantine.
    DoubleFree = 6,
    /// In-kernel `free` was given anything else that is not the start of a block.
    InvalidFree = 7,
    /// No access: a Rust kernel panicked.
    Panic = 8,
}

impl Fault {
    /// Every fault.
    pub const ALL: [Self; 8] = [
        Self::OutOfBounds,
        Self::UseAfterFree,
        Self::Misaligned,
        Self::NullPointer,
        Self::WildPointer,
        Self::DoubleFree,
        Self::InvalidFree,
        Self::Panic,
    ];

    /// A launch id has this many bits.
    pub const LAUNCH_ID_BITS: u32 = 48;

    /// Set beside the launch id in a request for bounds that a `free` may overtake. A heap block then has none.
    pub const MAY_BE_FREED: u64 = 1 << 63;

    /// Set beside the launch id in a request for the bounds of a pointer that is written through. Constant memory then
    /// has none.
    pub const WRITTEN: u64 = 1 << 62;

    /// The launch id, without the bits that travel beside it.
    #[inline(always)]
    pub const fn launch_id(word: u64) -> u64 {
        word & ((1 << Self::LAUNCH_ID_BITS) - 1)
    }

    /// The fault that [`Report::fault`] holds.
    pub fn from_code(code: u32) -> Option<Self> {
        Self::ALL.into_iter().find(|&fault| fault as u32 == code)
    }

    /// The bit that, set beside the launch id that checked code hands down its calls, suppresses this fault.
    #[inline(always)]
    pub const fn suppression(self) -> u64 {
        1 << (Self::LAUNCH_ID_BITS + self as u32)
    }
}

/// Why an access was allowed though it may be wrong. The codes go on from those of [`Fault`].
#[repr(u32)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ambiguity {
    /// It lies before its root, which is both the start of one allocation and the end of another.
    StartOrEnd = 9,
    /// Its root is both a pool's block and the first piece, and an offset leads from there into another piece.
    BlockOrPiece = 10,
    /// The address is in no known memory, on a device that can reach pageable host memory.
    WildOrPageable = 11,
    /// It goes through a tensor map, a texture or a surface whose memory is not known.
    Undescribed = 12,
}

impl Ambiguity {
    /// The ambiguity that [`Report::fault`] holds.
    pub fn from_code(code: u32) -> Option<Self> {
        [Self::StartOrEnd, Self::BlockOrPiece, Self::WildOrPageable, Self::Undescribed]
            .into_iter()
            .find(|&it| it as u32 == code)
    }
}
