//! The tools, as compute-sanitizer calls its kinds of check.

use std::fmt;

use serde::{Deserialize, Serialize};

/// A kind of check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Tool {
    /// Every tool that the device has.
    All,
    /// Bounds, lifetimes and alignment. It runs whatever else is chosen.
    Memcheck,
}

impl fmt::Display for Tool {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(match self {
            Self::All => "all",
            Self::Memcheck => "memcheck",
        })
    }
}

impl Tool {
    /// The tools that run when these are asked for.
    pub(crate) fn running(asked: &[Self]) -> Vec<Self> {
        let expanded = asked.iter().map(|&tool| if tool == Self::All { Self::Memcheck } else { tool });
        [Self::Memcheck].into_iter().chain(expanded.filter(|&tool| tool != Self::Memcheck)).collect()
    }
}
