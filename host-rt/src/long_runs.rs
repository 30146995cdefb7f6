//! Kernels that take long or never end: the timeout, the status line, and the account of a kernel that was stopped.

use std::sync::{Arc, Once};

use crate::{Context, Error, Heap, Name, Sanitizer, describe_stopped, status_line};

/// Puts the settings into effect for a new context.
pub(crate) fn watch(heap: &Arc<Heap>, context: &Context) {
    static WARNING: Once = Once::new();
    if heap.settings.timeout.is_some_and(|timeout| !heap.driver.set_timeout(context.handle(), timeout)) {
        WARNING.call_once(|| heap.reporter().say("ptxsan: --timeout has no effect on a GPU"));
    }
    if heap.settings.shows_progress {
        status_line::start(heap);
    }
}

impl Sanitizer {
    /// If the CPU device has stopped a kernel at a deadlock or a timeout, records where its threads were.
    pub(crate) fn stopped_kernel(&self, original: impl Fn(u32) -> Option<u32>) -> Option<Error> {
        let (driver, context) = (self.context.driver(), self.context.handle());
        // SAFETY: the context outlives its sanitizer.
        let (symbol, ptx, groups) = unsafe { driver.stopped_threads(context) }?;
        let fault = driver.last_fault(context)?;
        let why = fault.rsplit_once(", at PTX line ").map_or(&*fault, |(why, _)| why);
        let mut lines = vec![format!("{} was stopped: {why}", Name::of_variant(&symbol).signature)];
        lines.extend(describe_stopped(&ptx, &groups, original));
        lines.iter().for_each(|line| self.heap.reporter().fail(line));
        Some(Error::Fault(lines.join("\n")))
    }
}
