//! A log of each look-up and hooked call, on standard error, for when `PTXSAN_TRACE` is set.

use std::fmt::Arguments;
use std::sync::LazyLock;

/// Whether the log is on.
pub fn is_tracing() -> bool {
    static TRACING: LazyLock<bool> = LazyLock::new(|| std::env::var_os("PTXSAN_TRACE").is_some_and(|on| on != "0"));
    *TRACING
}

/// Writes one line of it, after the thread's id.
pub fn write_trace(text: Arguments) {
    // SAFETY: `gettid` has no preconditions.
    let thread = unsafe { libc::gettid() };
    ptxsan_driver::say(format_args!("[{thread}] {text}"));
}

/// Formats and logs a line, if the log is on.
#[macro_export]
macro_rules! trace {
    ($($text:tt)*) => {
        if $crate::is_tracing() {
            $crate::write_trace(format_args!($($text)*));
        }
    };
}
