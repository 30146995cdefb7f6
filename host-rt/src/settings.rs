//! What the library and the commands let a user choose about checking.

use std::str::FromStr;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::error::{Error, Result};
use crate::tool::Tool;

/// How accesses in device code are checked.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum Checks {
    /// An inline compare with the bounds of the pointer that the address came from. The faster way, and the only one
    /// that catches an overflow which lands in another allocation.
    #[default]
    Inline,
    /// A call for each access, which looks the address up in shadow memory.
    Calls,
    /// No checks in device code. Frees, copies and leaks are still checked.
    None,
}

/// What memory that is never freed counts as.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash, Serialize, Deserialize)]
#[non_exhaustive]
pub enum LeakCheck {
    /// A finding.
    Full,
    /// A warning.
    Summary,
    /// It is not looked for.
    No,
}

/// The settings of a process, or of one library device.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Settings {
    /// How modules are instrumented.
    pub checks: Checks,
    /// Whether threads go on after a fault.
    pub recover: bool,
    /// The slots in each context's ring.
    pub max_reports: u32,
    /// The least redzone on each side of an allocation, in bytes.
    pub padding: u64,
    /// The most bytes of freed memory that are held back from reuse.
    pub quarantine: u64,
    /// How long one kernel may run on the CPU device.
    pub timeout: Option<Duration>,
    /// Whether a long run shows its progress, when standard error is a terminal.
    pub shows_progress: bool,
    /// Under initcheck, an allocation is a finding if this percentage of it or more is never written.
    pub unused_threshold: Option<u8>,
}

impl Settings {
    /// A ring this large takes 120 MiB of pinned memory.
    pub const MOST_REPORTS: u32 = 1 << 20;

    pub(crate) fn validate(&self) -> Result<()> {
        if (1..=Self::MOST_REPORTS).contains(&self.max_reports) {
            return Ok(());
        }
        Err(Error::Invalid(format!("max_reports must be from 1 to {}, not {}", Self::MOST_REPORTS, self.max_reports)))
    }
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            checks: Checks::Inline,
            recover: false,
            max_reports: 64,
            padding: 512,
            quarantine: 256 << 20,
            timeout: None,
            shows_progress: false,
            unused_threshold: None,
        }
    }
}

impl FromStr for Tool {
    type Err = Error;

    fn from_str(word: &str) -> Result<Self> {
        Ok(match word.trim().to_ascii_lowercase().as_str() {
            "all" => Self::All,
            "memcheck" => Self::Memcheck,
            "racecheck" => Self::Racecheck,
            "initcheck" => Self::Initcheck,
            "synccheck" => Self::Synccheck,
            _ => {
                let expected = "expected all, memcheck, racecheck, initcheck or synccheck";
                return Err(Error::Invalid(format!("there is no such tool; {expected}")));
            }
        })
    }
}
