//! How the executor follows unwritten values, together with a tracker.
//!
//! As in MemorySanitizer, each value has a *shadow*: which of its bits are undefined, and their *origin*. The executor
//! propagates shadows through registers and local memory. The tracker keeps those of the memory that threads share, numbers
//! the origins, and is told of each use.

use std::ops::Range;

use crate::observer::{Location, Mask, Place, Row, Threads};

/// What each aligned word of unwritten memory holds. It is a NaN in every floating-point format of 16 bits or more, and a
/// negative `int`.
pub const UNWRITTEN_WORD: u32 = 0xfff5_7fc9;

/// Where an undefined value came from, as the tracker numbers it, and what has become of it since.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Origin(u32);

impl Origin {
    const COMPUTED: u32 = 1 << 31;
    const SWAPPED: u32 = 1 << 30;

    /// The origin with this number, which is from 1 and below 2³⁰.
    pub fn new(number: u32) -> Self {
        Self(number)
    }

    /// Its number; 0 for bytes that nothing has loaded yet.
    pub fn number(self) -> u32 {
        self.0 & (Self::SWAPPED - 1)
    }

    /// Whether the value has been through arithmetic, and not only been moved and masked.
    pub fn is_computed(self) -> bool {
        self.0 & Self::COMPUTED != 0
    }

    /// The same, after arithmetic if `computes`.
    pub fn computed_if(self, computes: bool) -> Self {
        Self(self.0 | if computes { Self::COMPUTED } else { 0 })
    }

    /// Whether the value is what a compare-and-swap found, when it expected an undefined one.
    pub(crate) fn is_swapped(self) -> bool {
        self.0 & Self::SWAPPED != 0
    }

    pub(crate) fn swapped(self) -> Self {
        Self(self.0 | Self::SWAPPED)
    }
}

/// The shadow of a value of up to 8 bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Shadow {
    /// Its undefined bits.
    pub bits: u64,
    /// It means nothing unless there are some.
    pub origin: Origin,
}

impl Shadow {
    /// No bit is undefined.
    pub const DEFINED: Self = Self { bits: 0, origin: Origin(0) };

    /// The undefined bits of both. The origin is the first one's, unless only the other has been through arithmetic.
    pub fn or(self, other: Self) -> Self {
        let takes_other =
            self.bits == 0 || (other.bits != 0 && other.origin.is_computed() && !self.origin.is_computed());
        Self { bits: self.bits | other.bits, origin: if takes_other { other.origin } else { self.origin } }
    }

    /// The same origin, with other bits.
    pub fn map(self, bits: impl FnOnce(u64) -> u64) -> Self {
        Self { bits: bits(self.bits), ..self }
    }

    /// That of a result of arithmetic in which each bit depends on all of this value.
    pub fn computed(self) -> Self {
        Self { bits: if self.bits == 0 { 0 } else { !0 }, origin: self.origin.computed_if(true) }
    }
}

/// What an undefined value does.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Use {
    /// It decides a branch, or whether an instruction with an effect runs.
    Condition,
    /// It is an address or a coordinate.
    Address,
    /// A barrier or a member mask depends on it.
    Barrier,
    /// It is printed.
    Output,
    /// It is another operand that decides what an instruction does, such as a size.
    Operand,
}

/// A source of undefined values that the tracker keeps no shadows for.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum Source {
    /// A load of so many bytes of a thread's stack.
    Local(u32),
    /// A shuffle from a lane that takes no part.
    Shuffle,
}

/// One aligned access for each of some lanes.
#[derive(Clone, Copy, Debug)]
pub struct Accesses<'a> {
    /// One bit for each lane.
    pub lanes: Mask,
    /// What the offsets count from.
    pub base: Location,
    /// Each lane's first byte.
    pub offsets: &'a Row,
    /// Each lane's count of bytes: a power of two, up to 32.
    pub size: u32,
}

/// Follows the unwritten values of one launch.
pub trait Tracker: Sync {
    /// The cluster with this linear index starts, with these bytes of each block's shared memory unwritten.
    fn start_cluster(&self, index: u64, shared: &[Range<u32>]) -> Box<dyn ClusterTracker + '_>;
}

/// Follows those of one cluster. The addresses that it is given may be about to fault.
pub trait ClusterTracker {
    /// The lanes whose bytes may have an undefined bit.
    fn undefined_lanes(&mut self, accesses: &Accesses<'_>) -> Mask;

    /// The lanes store defined values.
    fn define_lanes(&mut self, accesses: &Accesses<'_>);

    /// Whether so many bytes are sure to have no undefined bit.
    fn is_defined(&mut self, start: Location, size: u64) -> bool;

    /// So many bytes get defined values.
    fn define(&mut self, start: Location, size: u64);

    /// Whether any of the cluster's shared memory is undefined.
    fn has_undefined_shared(&self) -> bool;

    /// The shadow of an aligned value of up to 8 bytes that a thread loads.
    fn load(&mut self, thread: Threads, place: Place<'_>, at: Location, size: u32) -> Shadow;

    /// A thread stores such a value, perhaps where the host can read it.
    fn store(&mut self, thread: Threads, place: Place<'_>, at: (Location, u32), shadow: Shadow, host_sees: bool);

    /// A thread asks `malloc` for so many bytes.
    fn requested(&mut self, thread: Threads, place: Place<'_>, size: u64);

    /// `malloc` has given it these, which may end in a redzone.
    fn allocated(&mut self, thread: Threads, bytes: Range<u64>);

    /// The origin of what a thread gets from `source`.
    fn origin(&mut self, thread: Threads, place: Place<'_>, source: Source) -> Origin;

    /// A thread uses an undefined value.
    fn used(&mut self, thread: Threads, place: Place<'_>, how: Use, origin: Origin);
}
