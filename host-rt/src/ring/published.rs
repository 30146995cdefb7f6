//! The reading side of the protocols in [`ptxsan_abi::ring`] and [`ptxsan_abi::uses`].

use ptxsan_abi::ring::Report;
use ptxsan_abi::uses::{ENTRIES, Log};

use super::pinned::{acquire, read_owned, release};

/// The report in a slot, once it is whole.
///
/// # Safety
/// `slot` must point into a live ring or log.
pub(crate) unsafe fn report(slot: *mut Report) -> Option<Report> {
    // SAFETY: the device sets `published` last, after a fence, and then leaves the slot alone.
    unsafe { (acquire(&raw const (*slot).published) != 0).then(|| read_owned(slot)) }
}

/// Takes the log's next entry, once it is whole.
///
/// # Safety
/// `log` must be live, and no other thread of the host may be reading it.
pub(crate) unsafe fn next_use(log: *mut Log) -> Option<Report> {
    // SAFETY: the device only reads `consumed`, and leaves a published entry alone until that has passed it.
    unsafe {
        let number = acquire(&raw const (*log).consumed);
        let entry = &raw mut (*log).entries[(number % ENTRIES) as usize];
        let found = report(entry)?;
        release(&raw mut (*entry).published, 0);
        release(&raw mut (*log).consumed, number + 1);
        Some(found)
    }
}
