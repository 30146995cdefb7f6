//! The walk from an address to its record.

use core::mem::offset_of;
use core::ptr::NonNull;

use ptxsan_abi::shadow::{ADDRESS_BITS, LEVEL_SHIFTS, RECORD_TAG, Record, holds, table_len};

use crate::context::Context;
use crate::{blocks, machine};

impl Context {
    /// The bits of the address above [`ADDRESS_BITS`] are ignored.
    #[inline(always)]
    fn walk(self, address: u64, read: unsafe fn(*const u64) -> u64) -> Option<NonNull<Record>> {
        let mut entry = self.shadow();
        for (level, shift) in LEVEL_SHIFTS.into_iter().enumerate() {
            let half = if shift >= 32 { address >> 32 } else { address } as u32;
            let place = machine::entry(entry, half, shift % 32, table_len(level).ilog2());
            // SAFETY: a nonzero entry with no tag is a table of this level, and tables never move.
            entry = unsafe { read(place as *const u64) };
            if !machine::is_even_and_nonzero(entry) {
                break;
            }
        }
        // SAFETY: the last level has no tables, so what is not 0 is the tagged address of a record.
        (entry != 0).then(|| unsafe { NonNull::new_unchecked((entry - RECORD_TAG) as *mut Record) })
    }

    /// The host's allocation whose bytes or redzones may hold `address`, read through the caches. They may miss what the
    /// host allocated while the kernel ran, so this is good only for letting an access pass.
    #[inline(always)]
    pub fn lookup_cached(self, address: u64) -> Option<CachedRecord> {
        self.walk(address, machine::load_cached::<0>).map(|record| CachedRecord(Allocation(record)))
    }

    /// The host's allocation whose bytes or redzones hold `address`, read past the caches, in few instructions.
    #[inline(always)]
    pub fn lookup_in_shadow(self, address: u64) -> Option<Allocation> {
        const _: () = assert!(matches!(LEVEL_SHIFTS, [32, 24, 16, 8, 4, 0]));
        let (mut entry, mut above, mut shift) = (self.shadow(), u64::BITS, LEVEL_SHIFTS[0]);
        if address >> ADDRESS_BITS != 0 {
            return None;
        }
        while machine::is_even_and_nonzero(entry) {
            let index = address << (u64::BITS - above) >> (u64::BITS - above + shift);
            // SAFETY: as in `walk`.
            entry = unsafe { (entry as *const u64).add(index as usize).read_volatile() };
            (above, shift) = (shift, shift.wrapping_sub(if shift > 8 { 8 } else { 4 }));
        }
        Allocation::at(entry & !RECORD_TAG)
    }

    /// The allocation or heap block whose bytes or redzones hold `address`, read past the caches. Nothing is reported on
    /// less.
    #[inline(never)]
    pub fn lookup(self, address: u64) -> Option<Allocation> {
        if address >> ADDRESS_BITS != 0 {
            return None;
        }
        self.walk(address, core::ptr::read_volatile).map(Allocation).or_else(|| blocks::find(self, address))
    }
}

/// A record in the shadow, read through the caches.
#[derive(Clone, Copy)]
pub struct CachedRecord(pub Allocation);

impl CachedRecord {
    #[inline(always)]
    fn field<const OFFSET: usize>(self) -> u64 {
        // SAFETY: a tagged entry points to a record, which the host wrote first, and records never move.
        unsafe { machine::load_cached::<OFFSET>(self.0.0.as_ptr().cast()) }
    }

    pub fn base(self) -> u64 {
        self.field::<{ offset_of!(Record, base) }>()
    }

    pub fn size(self) -> u64 {
        self.field::<{ offset_of!(Record, size) }>()
    }

    /// Whether a good access to the allocation calls for nothing more.
    pub fn is_plain(self) -> bool {
        const _: () = assert!((Record::LIVE | Record::PIECE) & 1 == 0 && Record::FREED & Record::ORDERED & 1 == 1);
        self.field::<{ offset_of!(Record, state) }>() & (1 | 7 << Record::DENIED_SHIFT) == 0
    }
}

/// A record in the shadow, or the head of a heap block.
#[derive(Clone, Copy, PartialEq)]
#[repr(transparent)]
pub struct Allocation(pub NonNull<Record>);

macro_rules! fields {
    ($($field:ident)*) => {$(
        pub fn $field(self) -> u64 {
            // SAFETY: the record was written before anything pointed to it, and records never move.
            unsafe { (&raw const (*self.0.as_ptr()).$field).read_volatile() }
        }
    )*};
}

impl Allocation {
    fields!(base size id);

    /// What [`Allocation::address`] was taken from; `None` for 0.
    pub fn at(address: u64) -> Option<Self> {
        NonNull::new(address as *mut Record).map(Self)
    }

    /// The address of the record.
    pub fn address(self) -> u64 {
        self.0.as_ptr() as u64
    }

    /// The state's low byte: a heap block keeps its end in the others.
    pub fn state(self) -> u64 {
        // SAFETY: as for the other fields. Devices are little-endian.
        unsafe { (&raw const (*self.0.as_ptr()).state).cast::<u8>().read_volatile() }.into()
    }

    /// The operations that the record denies. It means nothing for a heap block.
    pub fn denied(self) -> u8 {
        const _: () = assert!(Record::DENIED_SHIFT == u8::BITS);
        // SAFETY: as for the state's low byte.
        unsafe { (&raw const (*self.0.as_ptr()).state).cast::<u8>().add(1).read_volatile() }
    }

    pub fn holds(self, address: u64, size: u64) -> bool {
        let offset = address.wrapping_sub(self.base());
        holds(self.size(), offset, size)
    }
}
