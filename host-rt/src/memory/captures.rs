//! Counts the stream captures under way. Waiting for a context, or setting one of its limits, invalidates a capture.

use std::sync::atomic::{AtomicUsize, Ordering};

#[derive(Default)]
pub(crate) struct Captures(AtomicUsize);

impl Captures {
    pub fn any(&self) -> bool {
        self.0.load(Ordering::Acquire) > 0
    }

    /// One begins, or has ended.
    pub fn count(&self, begins: bool) {
        let step = |count: usize| if begins { count.checked_add(1) } else { count.checked_sub(1) };
        let _ = self.0.fetch_update(Ordering::AcqRel, Ordering::Acquire, step);
    }
}
