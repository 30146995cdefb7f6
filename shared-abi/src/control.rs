//! How a module finds the shadow and the ring of its context.

use bytemuck::{Pod, Zeroable};

/// The `.global` variable, a [`Link`], that the host fills when it attaches a module.
pub const LINK_SYMBOL: &str = "__ptxsan_link";

/// The alignment of each variable that ptxsan adds to a module, and a divisor of its size. Wherever the assembler puts
/// them, the program's own variables are then as aligned as they were.
pub const VARIABLE_ALIGNMENT: u64 = 256;

/// A module's tie to its context. While it is all zeros, the module runs unchecked.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Link {
    /// The device address of the shadow's level-0 table.
    pub shadow: u64,
    /// The device address of the context's [`Control`].
    pub control: u64,
    /// The host's name for the module, copied into reports.
    pub module: u64,
}

/// The state that all modules of a context share, in device memory.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Control {
    /// The device address of mapped, pinned host memory: a [`RingHeader`](crate::ring::RingHeader), then `slots` +
    /// [`SUPPRESSED_SLOTS`](crate::ring::SUPPRESSED_SLOTS) [`Report`](crate::ring::Report)s.
    pub ring: u64,
    /// The device address of a `u32` for each report; a thread owns a slot once it has turned its claim from 0 to 1.
    pub claims: u64,
    /// The device address of [`HIT_COUNTERS`](crate::ring::HIT_COUNTERS) [`HitCounter`](crate::ring::HitCounter)s.
    pub counters: u64,
    /// The number of slots, at least 1.
    pub slots: u32,
    /// Nonzero where the device may touch pageable host memory, so that an unknown address proves nothing.
    pub pageable: u32,
    /// Distinct faults that found no slot. The host zeroes it with the claims.
    pub dropped: u32,
    /// Raised by the one thread that gets to report and trap in abort mode.
    pub aborting: u32,
    /// The complement of the lowest address that in-kernel `malloc` has returned. Starts at 0; the device raises it.
    pub heap_start_complement: u64,
    /// The end of the highest block that in-kernel `malloc` has returned. Starts at 0; the device raises it.
    pub heap_end: u64,
    /// The device address of the [`Log`](crate::uses::Log), in mapped, pinned host memory.
    pub log: u64,
    /// The device address of [`NOTES`](crate::uses::NOTES) `u64`s, which tell what is in the log already.
    pub notes: u64,
    /// How many entries of the log kernels have ever taken.
    pub logged: u64,
    /// The device address of the heap's [`HeapMetadata`](crate::heap::HeapMetadata), or 0 while `malloc` and `free` go unchecked.
    pub heap: u64,
    /// Nonzero once the heap may have blocks that its metadata lacks. Unknown addresses in its extent then pass.
    pub untracked: u64,
    /// The device address of the two tables of [descriptors](crate::descriptors), or 0 while no module needs them.
    pub descriptors: u64,
}
