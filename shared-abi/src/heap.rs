//! The metadata of the device heap, which kernels keep in memory that the host gave them.
//!
//! A block is what the driver's `malloc` returned: the program's bytes, then a redzone. Its pointer is not shifted, so
//! that unchecked code can free it. Nobody knows where the heap lies, so blocks are found by their address modulo the
//! size of a table. There are [`LEVELS`] such tables, each with a slot for every *point*: a multiple of 32 bytes, of 512,
//! of 8,192 and so on. A block takes the slots of all its points in the coarsest table in which it is sure to have one:
//!
//! ```text
//! points   |       |       |       |       |
//! block       [==========================)          an address is in the block of the point before it or after it
//! slots           head    link    link
//! ```
//!
//! A slot is a [`Record`] whose `state` has the block's end above [`END_SHIFT`] bits. Links have only that and the base.
//! A reader may meet one block's base and a later one's end; both blocks held the point, so no third lies in between.
//!
//! A block whose slots are taken goes [untracked](crate::control::Control::untracked).

use bytemuck::{Pod, Zeroable};

use crate::shadow::Record;

/// The number of tables.
pub const LEVELS: u32 = 6;

/// The bits of a slot's `state` below the block's end.
pub const END_SHIFT: u32 = 8;

/// The most blocks that wait in quarantine: a power of two.
pub const QUEUE: u64 = 1 << 16;

/// The number of [`Caller`]s: a power of two.
pub const CALLERS: u32 = 1 << 12;

/// The log2 of the distance between the points of `level`.
#[inline(always)]
pub const fn point_shift(level: u32) -> u32 {
    5 + 4 * level
}

/// What a block of `size` bytes takes of the heap's limit. The size must be below that limit.
#[inline(always)]
pub const fn charge(size: u64) -> u64 {
    if size == 0 { 16 } else { size.next_multiple_of(16) }
}

/// The same with the redzone, which is never larger than the charge.
#[inline(always)]
pub const fn outer_size(size: u64) -> u64 {
    let grown = if size < 1 << 14 { size / 8 } else { 1 << 11 };
    charge(size) + (grown & !15) + 16
}

/// One table.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Level {
    /// The device address of its slots.
    pub slots: u64,
    /// One less than their number, a power of two.
    pub mask: u64,
}

/// What [`Control::heap`](crate::control::Control::heap) points to.
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct HeapMetadata {
    /// From the finest.
    pub levels: [Level; LEVELS as usize],
    /// The heap's size as the program knows it. The host has made the real one larger, for redzones and quarantine.
    pub limit: u64,
    /// The sum of the live blocks' [`charge`]s.
    pub charged: u64,
    /// The most bytes that wait in quarantine, besides the latest block.
    pub quarantine: u64,
    /// The bytes that do.
    pub quarantined: u64,
    /// The device address of [`QUEUE`] `u64`s, each 0 or the address of a freed block's head.
    pub queue: u64,
    /// How many blocks have ever joined the queue.
    pub joined: u64,
    /// The number of the next to leave it.
    pub left: u64,
    /// The device address of [`CALLERS`] `u64`s, each 0 or the hash of the caller with that index.
    pub hashes: u64,
    /// The device address of the [`Caller`]s, in mapped, pinned host memory, so that they can be read after a trap.
    pub callers: u64,
    /// Unused.
    pub padding: u64,
}

/// A call to `malloc` or `free`, in the terms of a [`Report`](crate::ring::Report).
#[repr(C)]
#[derive(Clone, Copy, Debug, Default, Pod, Zeroable)]
pub struct Caller {
    /// The module's id.
    pub module: u64,
    /// The site in that module.
    pub site: u64,
    /// The chain of calls that led there.
    pub call_path: u64,
}

/// A block's [`Record::id`]. It tells the block's history, so that a report is whole without device memory.
///
/// ```text
/// bits              0..13       13..26   63
/// blamed            allocator   freer    1       a caller is one more than its index, or 0 if it is not known
///
/// bits              0..13       13..38   38..63   63
/// landed in         allocator   size     offset   1
/// ```
#[repr(transparent)]
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BlockId(pub u64);

impl BlockId {
    const TAG: u64 = 1 << 63;
    const CALLER_BITS: u32 = CALLERS.ilog2() + 1;
    const SIZE_BITS: u32 = 25;

    /// The id of a live block.
    #[inline(always)]
    pub const fn new(allocator: u32) -> Self {
        Self(Self::TAG | allocator as u64)
    }

    /// `id`, if it is a block's and not a host allocation's.
    #[inline(always)]
    pub const fn of(id: u64) -> Option<Self> {
        if id & Self::TAG != 0 { Some(Self(id)) } else { None }
    }

    /// The id of the same block once it is freed.
    #[inline(always)]
    pub const fn freed_by(self, freer: u32) -> Self {
        Self(self.0 | (freer as u64) << Self::CALLER_BITS)
    }

    /// What a report says of an access that landed `offset` bytes into this live block; 0 if the block is too large.
    #[inline(always)]
    pub const fn landing(self, size: u64, offset: u64) -> u64 {
        if size >> Self::SIZE_BITS == 0 { self.0 | (offset << Self::SIZE_BITS | size) << Self::CALLER_BITS } else { 0 }
    }

    /// Who allocated the block.
    pub const fn allocator(self) -> u32 {
        self.bits(0, Self::CALLER_BITS) as u32
    }

    /// Who freed it.
    pub const fn freer(self) -> u32 {
        self.bits(Self::CALLER_BITS, Self::CALLER_BITS) as u32
    }

    /// The size and the offset that were given to [`BlockId::landing`].
    pub const fn landed(self) -> (u64, u64) {
        (self.bits(Self::CALLER_BITS, Self::SIZE_BITS), self.bits(Self::CALLER_BITS + Self::SIZE_BITS, Self::SIZE_BITS))
    }

    const fn bits(self, start: u32, count: u32) -> u64 {
        self.0 >> start & ((1 << count) - 1)
    }
}

/// Whether a slot is the head of a block that the program has not freed. Links have no id.
pub fn is_live_head(slot: &Record) -> bool {
    slot.id != 0 && slot.state & Record::FREED == 0
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_id_unpacks_to_what_was_packed() {
        let freed = BlockId::of(BlockId::new(CALLERS).freed_by(7).0).unwrap();
        assert_eq!((freed.allocator(), freed.freer(), BlockId::of(5)), (CALLERS, 7, None));
        let largest = (1 << 25) - 1;
        let landing = BlockId(BlockId::new(3).landing(largest, largest - 1));
        assert_eq!((landing.allocator(), landing.landed()), (3, (largest, largest - 1)));
        assert_eq!(BlockId::new(3).landing(largest + 1, 0), 0);
    }

    #[test]
    fn a_redzone_is_there_and_at_most_doubles_a_block() {
        for size in (0..40_000).chain([1 << 32]) {
            assert!((charge(size) + 16..=2 * charge(size)).contains(&outer_size(size)), "{size}");
            assert!(outer_size(size) >= 1 << point_shift(0) && outer_size(size).is_multiple_of(16));
        }
    }
}
