//! What was allocated and never freed.

use std::collections::BTreeMap;

use crate::finding::{Access, Kind, Report};
use crate::memory::ids::serial;
use crate::memory::{Allocation, HostChecks, Owner};

impl HostChecks {
    /// Reports each live allocation that has not been reported so before. Those of one size and stack share a report.
    pub fn report_leaks(&self) -> Vec<Report> {
        self.report_leaks_where(|_| true)
    }

    pub(crate) fn report_leaks_where(&self, wanted: impl Fn(&Allocation) -> bool) -> Vec<Report> {
        let mut leaked = Vec::new();
        for allocation in self.allocations.lock().all_mut() {
            let live = allocation.extent.owner == Owner::Heap && allocation.freed.is_none();
            if live && wanted(allocation) && !std::mem::replace(&mut allocation.leak_reported, true) {
                leaked.push(allocation.clone());
            }
        }
        leaked.sort_by_key(|leak| serial(leak.id));
        let (mut reports, mut groups) = (Vec::<Report>::new(), BTreeMap::new());
        for leak in leaked {
            let group = (leak.allocated.key(), leak.extent.size, leak.extent.memory, leak.name.clone());
            let index = *groups.entry(group).or_insert_with(|| {
                let object = leak.object(leak.extent.base);
                let report = Report::new(Kind::Leak, leak.extent.space(), Access::None, leak.extent.base, object.size);
                let frames = leak.allocated.frames_with_framework();
                reports.push(Report { count: 0, frames, object: Some(object), ..report });
                reports.len() - 1
            });
            reports[index].count += 1;
        }
        reports.retain(|report| self.reporter.submit(report));
        reports
    }
}
