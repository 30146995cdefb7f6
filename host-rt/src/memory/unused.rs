//! `--track-unused-memory`: allocations of which some bytes were never written.

use super::{Allocation, Owner, Quarantine};
use crate::finding::{Access, Kind, Note, Report};
use crate::report::Reporter;

/// Reports `allocation` if at least `percent` of it is unwritten. No work may still use it.
pub(super) fn check(allocation: &Allocation, percent: u8, reporter: &Reporter) {
    let extent = allocation.extent;
    let (bytes, first) = allocation.context.driver().count_unwritten(extent.base, extent.size);
    if extent.owner == Owner::Heap && bytes > 0 && bytes * 100 >= extent.size * u64::from(percent) {
        let report = Report {
            frames: allocation.allocated.frames(),
            object: Some(allocation.object(first)),
            ..Report::new(Kind::UnusedMemory, extent.space(), Access::None, first, bytes)
        };
        reporter.submit(
            &report.with_notes([Note::FirstUnused { offset: first - extent.base, percent: bytes * 100 / extent.size }]),
        );
    }
}

impl Quarantine {
    /// Checks what the driver has not got back, live or freed, as the process ends.
    pub fn report_unused_memory(&self) {
        let Some(percent) = self.unused_threshold else { return };
        let mut all: Vec<Allocation> = self.allocations.lock().all_mut().map(|it| it.clone()).collect();
        all.sort_by_key(|it| super::ids::serial(it.id));
        for allocation in all {
            self.guards.remove(&allocation.extent);
            check(&allocation, percent, &self.reporter);
        }
    }
}
