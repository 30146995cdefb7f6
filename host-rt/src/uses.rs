//! The host's side of the log of uses: which launches touched which stream-ordered allocations.

use std::sync::atomic::{AtomicU64, Ordering};

use ptxsan_abi::ring;
use ptxsan_abi::uses::{ENTRIES, Log};

use crate::findings::describe;
use crate::ring::read_published;
use crate::{Kind, Report, Sanitizer};

/// The first good access of one launch to one [`ORDERED`](ptxsan_abi::shadow::Record::ORDERED) allocation.
#[derive(Clone, Copy, Debug)]
pub struct Use(ring::Report);

impl Use {
    /// The launch's id. A launch that has none logs nothing.
    pub fn launch(&self) -> u64 {
        self.0.launch
    }

    /// The allocation's id.
    pub fn allocation(&self) -> u64 {
        self.0.allocation
    }
}

/// What kernels have logged since the last look.
#[derive(Debug, Default)]
pub struct Uses {
    /// In the order of the log. A pair of a launch and an allocation may come more than once.
    pub new: Vec<Use>,
    /// Whether a use has ever gone unlogged in the context, for lack of room.
    pub overrun: bool,
}

/// # Safety
/// `log` must be live, and no other thread of the host may be reading it.
pub(crate) unsafe fn take(log: *mut Log) -> Uses {
    // SAFETY: the device only reads `consumed`, writes `overrun` whole, and leaves a published entry alone until
    // `consumed` has passed it.
    unsafe {
        let (consumed, mut new) = (AtomicU64::from_ptr(&raw mut (*log).consumed), Vec::new());
        loop {
            let number = consumed.load(Ordering::Relaxed);
            let entry = &raw mut (*log).entries[(number % ENTRIES) as usize];
            let Some(report) = read_published(entry) else { break };
            (&raw mut (*entry).published).write_volatile(0);
            consumed.store(number + 1, Ordering::Release);
            new.push(Use(report));
        }
        Uses { new, overrun: AtomicU64::from_ptr(&raw mut (*log).overrun).load(Ordering::Relaxed) != 0 }
    }
}

impl Sanitizer {
    /// Empties the log. It makes no call to the driver, and with nothing to take it costs three reads.
    pub fn take_uses(&self) -> Uses {
        self.state.lock().ring.as_mut().map(crate::ring::Ring::take_uses).unwrap_or_default()
    }

    /// The use as a finding of `kind`, which is not yet submitted. `launched` is filled in until the next `drain`.
    pub fn describe_use(&self, found: &Use, kind: Kind) -> Report {
        let raw = self.state.lock().raw(found.0, None);
        describe(&self.heap, &raw, kind)
    }
}
