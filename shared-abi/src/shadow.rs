//! Shadow memory: a sparse radix tree in device memory, from an address to its allocation's [`Record`].
//!
//! ```text
//! address bits   47..32    31..24    23..16    15..8    7..4    3..0
//! level             0         1         2        3        4       5
//! entry covers    4 GiB    16 MiB    64 KiB    256 B    16 B     1 B
//! ```
//!
//! An entry is a `u64`: 0 where nothing is known, a record's device address with [`RECORD_TAG`] set where one
//! allocation covers the entry's whole range, or else the device address of a table of the next level. A large
//! allocation therefore costs a few entries, and objects can still lie one byte apart.
//!
//! An allocation's redzones map to its record too; the record's base and size tell them from its bytes.
//!
//! Kernels read the tree while the host changes it. So tables never move, a table or record is written before the
//! entry that points to it, and entries are written whole.

use bytemuck::{Pod, Zeroable};

/// Addresses from `1 << ADDRESS_BITS` up are never mapped.
pub const ADDRESS_BITS: u32 = 48;

/// For each level, the log2 of the bytes that one entry covers.
pub const LEVEL_SHIFTS: [u32; 6] = [32, 24, 16, 8, 4, 0];

/// Set in an entry that points to a [`Record`].
pub const RECORD_TAG: u64 = 1;

/// The number of entries in a table of `level`.
#[inline(always)]
pub const fn table_len(level: usize) -> u64 {
    let above = if level == 0 { ADDRESS_BITS } else { LEVEL_SHIFTS[level - 1] };
    1 << (above - LEVEL_SHIFTS[level])
}

/// The entry for `address` in a table of `level`.
#[inline(always)]
pub const fn table_index(level: usize, address: u64) -> u64 {
    (address >> LEVEL_SHIFTS[level]) & (table_len(level) - 1)
}

/// One allocation, as kernels see it.
#[repr(C, align(16))]
#[derive(Clone, Copy, Debug, PartialEq, Eq, Pod, Zeroable)]
pub struct Record {
    /// The address that the program was given.
    pub base: u64,
    /// The size that the program asked for.
    pub size: u64,
    /// The host's name for the allocation, copied into reports. Never 0.
    pub id: u64,
    /// [`Record::LIVE`], [`Record::FREED`], [`Record::PIECE`] or [`Record::ORDERED`]; and above
    /// that, the operations that are [denied](Record::DENIED_SHIFT).
    pub state: u64,
}

impl Record {
    /// The program may use the allocation.
    pub const LIVE: u64 = 0;
    /// The allocation waits in quarantine.
    pub const FREED: u64 = 1;
    /// Live, and perhaps one piece of a larger object (a virtual memory mapping), so leaving it is no fault by itself.
    pub const PIECE: u64 = 2;
    /// Live, and stream-ordered: kernels note their [uses](crate::uses) of it.
    pub const ORDERED: u64 = 3;

    /// From this bit of the state up, the host's records have a bit each for reads, writes and atomics that are denied.
    pub const DENIED_SHIFT: u32 = 8;

    /// Whether all `size` bytes at `address` lie inside the allocation.
    #[inline(always)]
    pub const fn holds(&self, address: u64, size: u64) -> bool {
        holds(self.size, address.wrapping_sub(self.base), size)
    }
}

/// Whether an object of `extent` bytes has `size` bytes at `offset`, which has wrapped around if it is negative.
#[inline(always)]
pub const fn holds(extent: u64, offset: u64, size: u64) -> bool {
    offset <= extent && size <= extent - offset
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn levels_spell_the_whole_address() {
        let address = 0x7f3c_a212_34d9;
        let spelled: u64 =
            (0..LEVEL_SHIFTS.len()).map(|level| table_index(level, address) << LEVEL_SHIFTS[level]).sum();
        assert_eq!(spelled, address);
    }

    #[test]
    fn a_record_holds_exactly_its_bytes() {
        let record = Record { base: 256, size: 10, id: 1, state: Record::LIVE };
        assert!(record.holds(256, 10) && record.holds(265, 1));
        assert!(!record.holds(255, 1) && !record.holds(265, 2) && !record.holds(260, u64::MAX));
    }
}
