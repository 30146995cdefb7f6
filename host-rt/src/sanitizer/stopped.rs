//! Describes a kernel that stopped with no report: at a fault that no check caught, a deadlock or a timeout.

use ptxsan_driver::CUresult;

use super::Sanitizer;
use crate::error::Error;
use crate::report::describe_fault;

impl Sanitizer {
    /// Describes a sticky error that came with no report, and records that the run is not clean. A deadlock is a finding.
    pub fn uncaught_fault(&self, code: CUresult) -> Error {
        self.uncaught_fault_at(code, |_| None)
    }

    /// [`Sanitizer::uncaught_fault`], where `original` knows the user's line for a line of the checked PTX.
    pub fn uncaught_fault_at(&self, code: CUresult, original: impl Fn(u32) -> Option<u32>) -> Error {
        // SAFETY: the context outlives its sanitizer.
        let fault = unsafe { self.context.driver().last_fault(self.context.handle()) };
        if let Some(report) = fault.as_ref().and_then(|fault| self.runtime.observation.deadlock(fault, &original))
            && self.runtime.reporter.submit(&report)
        {
            return Error::Reported(Box::new(report));
        }
        let lines = describe_fault(code, fault.as_ref(), &original);
        lines.iter().for_each(|line| self.runtime.reporter.fail(line));
        Error::Fault(lines.join("\n"))
    }
}
