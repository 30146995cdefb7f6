//! The module's link to its context, and the walk from an address to its record.

use core::ptr::NonNull;

use ptxsan_abi::control::{Control, Link};
use ptxsan_abi::shadow::{ADDRESS_BITS, LEVEL_SHIFTS, RECORD_TAG, Record, holds, table_index};

#[unsafe(export_name = "__ptxsan_link")]
static mut LINK: Link = Link { shadow: 0, control: 0, module: 0 };

fn link() -> Link {
    // SAFETY: only the host writes the link, and before it launches any of the module's kernels.
    unsafe { LINK }
}

/// Proof that the host has attached the module, so that the addresses in its link are good.
#[derive(Clone, Copy)]
pub struct Context(());

impl Context {
    pub fn get() -> Option<Self> {
        (link().shadow != 0).then_some(Self(()))
    }

    pub fn module(self) -> u64 {
        link().module
    }

    /// Valid for as long as the module runs. Other threads change its counters.
    pub fn control(self) -> *mut Control {
        link().control as *mut Control
    }

    #[inline(always)]
    fn walk(self, address: u64, read: unsafe fn(*const u64) -> u64) -> Option<NonNull<Record>> {
        if address >> ADDRESS_BITS != 0 {
            return None;
        }
        let mut entry = link().shadow;
        for level in 0..LEVEL_SHIFTS.len() {
            // SAFETY: a nonzero entry with no tag is a table of this level, and tables never move.
            entry = unsafe { read((entry + 8 * table_index(level, address)) as *const u64) };
            if entry & RECORD_TAG != 0 {
                return NonNull::new((entry - RECORD_TAG) as *mut Record);
            }
            if entry == 0 {
                break;
            }
        }
        None
    }

    /// The allocation whose bytes or redzones hold `address`, read through the caches. They may miss what the host
    /// allocated while the kernel ran, so this is good only for letting an access pass.
    #[inline(always)]
    pub fn glance(self, address: u64) -> Option<Record> {
        // SAFETY: a tagged entry points to a record, which the host wrote first.
        self.walk(address, core::ptr::read).map(|record| unsafe { record.read() })
    }

    /// The same, read past the caches. Nothing is reported on less.
    #[inline(always)]
    pub fn lookup(self, address: u64) -> Option<Allocation> {
        self.walk(address, core::ptr::read_volatile).map(Allocation)
    }
}

/// A record in the shadow.
#[derive(Clone, Copy, PartialEq)]
pub struct Allocation(NonNull<Record>);

macro_rules! fields {
    ($($field:ident)*) => {$(
        pub fn $field(self) -> u64 {
            // SAFETY: a tagged entry points to a record, which the host wrote first, and records never move.
            unsafe { (&raw const (*self.0.as_ptr()).$field).read_volatile() }
        }
    )*};
}

impl Allocation {
    fields!(base size id state);

    pub fn holds(self, address: u64, size: u64) -> bool {
        holds(self.size(), address.wrapping_sub(self.base()), size)
    }
}
