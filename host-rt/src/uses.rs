//! The host's side of the log of uses: which launches touched which stream-ordered allocations.

use ptxsan_abi::ring;

use crate::findings::describe;
use crate::{Kind, Report, Sanitizer};

/// The first good access of one launch to one [`ORDERED`](ptxsan_abi::shadow::Record::ORDERED) allocation.
#[derive(Clone, Copy, Debug)]
pub struct Use(pub(crate) ring::Report);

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
