//! The log of uses: which launches touched which [ordered](crate::shadow::Record::ORDERED) allocations.
//!
//! The first thread of a launch to touch one notes the pair in a hashed table, takes the next entry of the [`Log`],
//! and publishes a [`Report`] there as it would in the ring. The host reads the entries in order, clears each, and then
//! moves [`Log::consumed`] on. A thread that finds the log or the table full sets [`Log::overrun`] and goes on.
//!
//! Nobody clears the table. A note gives way only to that of a later launch, so a pair may be logged again, a few times.

use crate::ring::Report;

/// The number of entries in the log: a power of two.
pub const ENTRIES: u64 = 1 << 13;

/// The number of notes in the table: a power of two.
pub const NOTES: u64 = 1 << 15;

/// A note holds its launch's id above this many bits of its allocation's, so later launches have larger notes.
pub const NOTE_SHIFT: u32 = 24;

/// The log, in host memory.
#[repr(C)]
pub struct Log {
    /// How many entries the host has ever read and cleared.
    pub consumed: u64,
    /// Nonzero once a use went unlogged.
    pub overrun: u64,
    /// Use number `n` is in entry `n % ENTRIES`. Its `fault` and `counter` mean nothing.
    pub entries: [Report; ENTRIES as usize],
}
