//! The message of a kernel's panic.
//!
//! A panic is reported before its handler runs. A handler that wants its message known passes it to `__assertfail`, and
//! the CPU device keeps that. With any other handler the compiler drops the message, and only the name of the function
//! that panics is left.

use std::time::{Duration, Instant};

use super::Sanitizer;
use crate::error::driver_code;
use crate::finding::Report;

/// How long a handler may take to stop its kernel. One that prints may then loop for ever.
const HANDLER_TIME: Duration = Duration::from_secs(2);

/// Part of the name of a function of `core`, and how its message starts.
const KNOWN: [(&str, &str); 9] = [
    ("panic_bounds_check", "index out of bounds"),
    ("slice::index::slice_", "range out of bounds for a slice"),
    ("panic_const_div_by_zero", "attempt to divide by zero"),
    ("panic_const_rem_by_zero", "attempt to calculate the remainder with a divisor of zero"),
    ("_overflow", "arithmetic overflow"),
    ("option::unwrap_failed", "called `Option::unwrap()` on a `None` value"),
    ("option::expect_failed", "called `Option::expect()` on a `None` value"),
    ("result::unwrap_failed", "unwrapped an `Err` value"),
    ("assert_failed", "assertion failed"),
];

impl Sanitizer {
    pub(super) fn panic_message(&self, report: &Report) -> Option<String> {
        let callee = report.frames.first().and_then(|frame| frame.function.as_deref());
        let callee = callee.filter(|name| name.starts_with("core::")).unwrap_or_default();
        let known = || KNOWN.iter().find(|(part, _)| callee.contains(part)).map(|(_, message)| message.to_string());
        self.failed_assertion().or_else(known)
    }

    fn failed_assertion(&self) -> Option<String> {
        let (driver, start) = (self.context.driver(), Instant::now());
        let has_stopped = || {
            // SAFETY: the stream is ours.
            let asked = self.context.enter().map(|entered| unsafe { driver.cuStreamQuery(entered.stream()) });
            asked.unwrap_or_else(|error| driver_code(&error)).is_sticky()
        };
        while !has_stopped() {
            if !driver.is_cpu_device() || start.elapsed() > HANDLER_TIME {
                return None;
            }
            std::thread::sleep(Duration::from_millis(1));
        }
        // SAFETY: the context outlives its sanitizer.
        let message = unsafe { driver.last_fault(self.context.handle()) }?.assertion?;
        Some(message.trim().into()).filter(|message: &String| !message.is_empty())
    }
}
