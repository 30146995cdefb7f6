//! Guard pages over freed pinned and managed memory, so that the host faults there as it would after a real free.
//!
//! The pages lose their access rights while the memory is in quarantine. [`segv`](super::segv) handles the fault.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_void};
use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::{Mutex, MutexGuard};

use super::{Extent, Memory, Owner};

/// Each may split a mapping in three, and Linux allows a process 65,530 mappings.
pub(super) const MOST_GUARDS: usize = 8192;
/// How often a signal handler tries for the lock, which the code that it has interrupted may hold.
const TRIES: usize = 100_000;

/// The ranges of pages in which a fault is a use after free.
#[derive(Default)]
pub(super) struct Guards {
    /// Ends, by start.
    ranges: Mutex<BTreeMap<u64, u64>>,
    count: AtomicUsize,
}

/// The pages that are the allocation's alone.
pub(super) fn pages_of(extent: &Extent) -> Range<u64> {
    whole_pages(extent.outer())
}

pub(super) fn whole_pages(bytes: Range<u64>) -> Range<u64> {
    // SAFETY: the call takes no pointer.
    let page = unsafe { libc::sysconf(libc::_SC_PAGESIZE) } as u64;
    bytes.start.next_multiple_of(page)..bytes.end / page * page
}

/// Takes a lock in a signal handler, unless the code that it has interrupted seems to hold it.
pub(super) fn lock_in_handler<T>(lock: &Mutex<T>) -> Option<MutexGuard<'_, T>> {
    (0..TRIES).find_map(|_| lock.try_lock().or_else(|| (std::thread::yield_now(), None).1))
}

/// # Safety
/// A fault on the pages is handled, or the rights are those that they had.
pub(super) unsafe fn protect(pages: &Range<u64>, rights: c_int) -> bool {
    // SAFETY: as the caller promises.
    unsafe { libc::mprotect(pages.start as *mut c_void, (pages.end - pages.start) as usize, rights) == 0 }
}

impl Guards {
    /// Protects freed memory. False if any of its bytes stay accessible.
    pub fn add(&self, extent: &Extent) -> bool {
        let pages = pages_of(extent);
        let mut ranges = self.ranges.lock();
        // SAFETY: the memory is freed.
        if pages.is_empty() || !unsafe { protect(&pages, libc::PROT_NONE) } {
            return false;
        }
        ranges.insert(pages.start, pages.end);
        self.count.store(ranges.len(), Ordering::Relaxed);
        pages.start <= extent.base && extent.bytes().end <= pages.end
    }

    /// Drops the guard that lies in `range`, and leaves its pages as they are.
    pub fn forget(&self, range: Range<u64>) -> Option<Range<u64>> {
        let mut ranges = self.ranges.lock();
        let (start, end) = ranges.extract_if(range, |_, _| true).next()?;
        self.count.store(ranges.len(), Ordering::Relaxed);
        Some(start..end)
    }

    /// Restores the memory's access rights.
    pub fn remove(&self, extent: &Extent) {
        if (extent.memory != Memory::Device && extent.owner == Owner::Heap)
            && let Some(pages) = self.forget(extent.outer())
        {
            // SAFETY: the memory is freed.
            unsafe { protect(&pages, libc::PROT_READ | libc::PROT_WRITE) };
        }
    }

    /// Whether `address` has a guard. A signal handler may ask.
    pub fn covers(&self, address: u64) -> bool {
        lock_in_handler(&self.ranges).is_some_and(|ranges| around(&ranges, address).is_some())
    }

    /// Lets an access to `address` go ahead. The guard stays listed, for other threads that have already faulted.
    pub fn allow_access(&self, address: u64) -> bool {
        let ranges = self.ranges.lock();
        // SAFETY: the memory is freed, and the lock keeps the driver from getting it back.
        around(&ranges, address).is_some_and(|pages| unsafe { protect(&pages, libc::PROT_READ | libc::PROT_WRITE) })
    }

    pub fn are_too_many(&self) -> bool {
        self.count.load(Ordering::Relaxed) > MOST_GUARDS
    }
}

fn around(ranges: &BTreeMap<u64, u64>, address: u64) -> Option<Range<u64>> {
    ranges.range(..=address).next_back().map(|(&start, &end)| start..end).filter(|pages| pages.contains(&address))
}
