//! How `--stop-after` ends a run.
//!
//! Every process is first frozen, so that no parent reacts to the end of its child, and then the command kills them
//! all. A process that uses CUDA keeps the time itself: it takes its last reports, flushes its output, writes its
//! summary and freezes. Any other is sent [`Stop::signal`], at which it flushes its output and freezes.

use std::ffi::c_int;
use std::time::{Duration, SystemTime};

use serde::{Deserialize, Serialize};

/// When a run is to be stopped.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Stop {
    /// The time that the user gave.
    pub after: Duration,
    started: SystemTime,
    /// The process id of the command.
    command: u32,
}

impl Stop {
    /// The environment variable that has each process listen for the signal.
    pub const VARIABLE: &str = "PTXSAN_RUN_STOPS";

    /// A stop this long from now, by the calling process.
    pub fn after(after: Duration) -> Self {
        Self { after, started: SystemTime::now(), command: std::process::id() }
    }

    /// The time that is left.
    pub fn remaining(&self) -> Duration {
        self.after.saturating_sub(self.started.elapsed().unwrap_or_default())
    }

    /// A real-time signal from the middle of the range, since runtimes take theirs from its ends.
    pub fn signal() -> c_int {
        libc::SIGRTMIN().midpoint(libc::SIGRTMAX())
    }

    /// Freezes the calling process, unless the command is no longer there to kill it.
    pub fn freeze(&self) {
        // SAFETY: neither call takes a pointer, and signal 0 only asks whether a process exists.
        unsafe {
            if libc::kill(self.command as i32, 0) == 0 {
                libc::raise(libc::SIGSTOP);
            }
        }
    }
}
