//! Describes a kernel that stopped with no report: at a fault that no check caught, a deadlock or a timeout.

use ptxsan_driver::CUresult;

use super::Sanitizer;
use crate::error::Error;
use crate::names::Name;
use crate::report::describe_stopped;

impl Sanitizer {
    /// Describes a sticky error that came with no report, and records that the run is not clean.
    pub fn uncaught_fault(&self, code: CUresult) -> Error {
        self.uncaught_fault_at(code, |_| None)
    }

    /// [`Sanitizer::uncaught_fault`], where `original` knows the user's line for a line of the checked PTX.
    pub fn uncaught_fault_at(&self, code: CUresult, original: impl Fn(u32) -> Option<u32>) -> Error {
        if let Some(error) = self.stopped_kernel(&original) {
            return error;
        }
        let cause = self.context.driver().last_fault(self.context.handle());
        let cause = cause.map(|cause| format!(": {}", relocated(&cause, original))).unwrap_or_default();
        let text = format!("a kernel stopped with {code}, which no check caught{cause}");
        self.runtime.reporter.fail(&text);
        Error::Fault(text)
    }

    /// If the CPU device has stopped a kernel at a deadlock or a timeout, records where its threads were.
    fn stopped_kernel(&self, original: impl Fn(u32) -> Option<u32>) -> Option<Error> {
        let (driver, context) = (self.context.driver(), self.context.handle());
        // SAFETY: the context outlives its sanitizer.
        let (symbol, ptx, groups) = unsafe { driver.stopped_threads(context) }?;
        let fault = driver.last_fault(context)?;
        let why = fault.rsplit_once(", at PTX line ").map_or(&*fault, |(why, _)| why);
        let mut lines = vec![format!("{} was stopped: {why}", Name::of_variant(&symbol).signature)];
        lines.extend(describe_stopped(&ptx, &groups, original));
        lines.iter().for_each(|line| self.runtime.reporter.fail(line));
        Some(Error::Fault(lines.join("\n")))
    }
}

/// The CPU device's account of a fault, which ends "at PTX line N in FUNCTION, ...", in the terms of the user's PTX.
fn relocated(cause: &str, original: impl Fn(u32) -> Option<u32>) -> String {
    let in_original = || {
        let (what, place) = cause.rsplit_once("at PTX line ")?;
        let (line, rest) = place.split_once(" in ")?;
        let (function, thread) = rest.split_once(',')?;
        let function = Name::of_variant(function).signature;
        Some(format!("{what}at PTX line {} in {function},{thread}", original(line.parse().ok()?)?))
    };
    in_original().unwrap_or_else(|| format!("{cause} (PTX lines are those that --dump-ptx writes)"))
}
