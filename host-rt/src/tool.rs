//! The tools, as compute-sanitizer calls its kinds of check.

use std::fmt;

use ptxsan_driver::{OBSERVE_BARRIERS, OBSERVE_RACES, OBSERVE_UNWRITTEN};
use serde::{Deserialize, Serialize};

/// A kind of check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Tool {
    /// Every tool. It needs the CPU device.
    All,
    /// Bounds, lifetimes and alignment. It runs whatever else is chosen.
    Memcheck,
    /// Data races. It needs the CPU device.
    Racecheck,
    /// Misused barriers and member masks. It needs the CPU device.
    Synccheck,
    /// Uses of uninitialized values. It needs the CPU device.
    Initcheck,
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::All => "all",
            Self::Memcheck => "memcheck",
            Self::Racecheck => "racecheck",
            Self::Synccheck => "synccheck",
            Self::Initcheck => "initcheck",
        })
    }
}

impl Tool {
    /// The first of those asked for that a GPU cannot run.
    #[doc(hidden)]
    pub fn needing_cpu_device(asked: &[Self]) -> Option<Self> {
        asked.iter().copied().find(|&tool| tool != Self::Memcheck)
    }

    /// The tools that run when these are asked for. With none, that is all that the device has.
    pub(crate) fn running(asked: &[Self], is_cpu_device: bool) -> Vec<Self> {
        let is_asked = |tool: &Self| asked.is_empty() || asked.contains(&Self::All) || asked.contains(tool);
        let others = [Self::Racecheck, Self::Initcheck, Self::Synccheck]
            .into_iter()
            .filter(|tool| is_cpu_device && is_asked(tool));
        [Self::Memcheck].into_iter().chain(others).collect()
    }

    /// Its bit among the checks that the CPU device makes by observing work.
    pub(crate) fn observed(self) -> u32 {
        match self {
            Self::Racecheck => OBSERVE_RACES,
            Self::Synccheck => OBSERVE_BARRIERS,
            Self::Initcheck => OBSERVE_UNWRITTEN,
            Self::All | Self::Memcheck => 0,
        }
    }
}
