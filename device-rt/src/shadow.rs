//! The module's link to its context, and the walk from an address to its record.

use ptxsan_abi::control::{Control, Link};
use ptxsan_abi::shadow::{ADDRESS_BITS, LEVEL_SHIFTS, RECORD_TAG, Record, table_index};

#[unsafe(export_name = "__ptxsan_link")]
static mut LINK: Link = Link { shadow: 0, control: 0, module: 0 };

/// Proof that the host has attached the module, so that the addresses in its link are good.
#[derive(Clone, Copy)]
pub struct Context(Link);

/// How a walk reads memory.
#[derive(Clone, Copy, PartialEq)]
pub enum Reads {
    /// Through the caches, which may miss what the host allocated while the kernel ran. Good for letting an access pass.
    Cached,
    /// Past them. Nothing is reported on less.
    Fresh,
}

impl Reads {
    /// # Safety
    /// `address` must be that of a readable `u64`.
    #[inline(always)]
    unsafe fn word(self, address: u64) -> u64 {
        let pointer = address as *const u64;
        // SAFETY: the caller's promise.
        unsafe { if self == Self::Fresh { pointer.read_volatile() } else { pointer.read() } }
    }
}

impl Context {
    #[inline(always)]
    pub fn get() -> Option<Self> {
        // SAFETY: only the host writes the link, and before it launches any of the module's kernels.
        let link = unsafe { LINK };
        (link.shadow != 0).then_some(Self(link))
    }

    pub fn module(self) -> u64 {
        self.0.module
    }

    /// Valid for as long as the module runs. Other threads change its counters.
    pub fn control(self) -> *mut Control {
        self.0.control as *mut Control
    }

    /// The allocation whose bytes or redzones hold `address`.
    #[inline(always)]
    pub fn lookup(self, address: u64, reads: Reads) -> Option<Record> {
        if address >> ADDRESS_BITS != 0 {
            return None;
        }
        let mut entry = self.0.shadow;
        for level in 0..LEVEL_SHIFTS.len() {
            // SAFETY: a nonzero entry with no tag is a table of this level, and tables never move.
            entry = unsafe { reads.word(entry + 8 * table_index(level, address)) };
            if entry & RECORD_TAG != 0 || entry == 0 {
                break;
            }
        }
        let record = (entry & RECORD_TAG != 0).then(|| entry - RECORD_TAG)?;
        // SAFETY: a tagged entry points to a record, which the host wrote first.
        unsafe {
            Some(match reads {
                Reads::Cached => (record as *const Record).read(),
                Reads::Fresh => {
                    let field = |offset: usize| reads.word(record + offset as u64);
                    Record {
                        base: field(core::mem::offset_of!(Record, base)),
                        size: field(core::mem::offset_of!(Record, size)),
                        id: field(core::mem::offset_of!(Record, id)),
                        state: field(core::mem::offset_of!(Record, state)),
                    }
                }
            })
        }
    }
}
