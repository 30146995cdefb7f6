//! The order of streams.

use crate::{Launch, Sanitizer};

/// A launch's place in the order of streams.
pub(crate) struct Placed;

impl Placed {
    /// Whether the launch may reach the allocation at `base` without the exact check.
    pub fn may_have_bounds(&self, _base: u64) -> bool {
        true
    }

    /// The driver has accepted the launch.
    pub fn commit(self) {}
}

impl Sanitizer {
    pub(crate) unsafe fn place_launch(&self, _id: u64, _launch: &Launch, _captured: bool, _direct: bool) -> Placed {
        Placed
    }
}
