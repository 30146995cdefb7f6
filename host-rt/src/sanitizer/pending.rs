//! Reports from kernels that continue after a fault, and may never end.
//!
//! A report normally waits for its launch to end, since only then is its count of hits exact. Meanwhile the reporter
//! keeps it as *pending*, so that it survives if the process is killed. After [`WAIT_LIMIT`] it is reported anyway.

use std::time::{Duration, Instant};

use super::Sanitizer;
use super::drain::Slot;
use crate::error::Result;
use crate::finding::Report;
use crate::ring::Ring;

const WAIT_LIMIT: Duration = Duration::from_secs(5);

impl Sanitizer {
    /// Takes the reports that have waited too long for their launch, with their counts so far. Later hits are repeats.
    /// Call it now and then from a thread of its own; it waits for none of the program's work.
    pub fn flush_pending(&self) -> Vec<Report> {
        let state = &mut *self.state.lock();
        let earlier = std::mem::take(&mut state.waiting_since);
        let is_due = |ring: &&Ring| ring.is_raised() && ring.fatal().is_none();
        let Some(ring) = state.ring.as_ref().filter(is_due) else { return Vec::new() };
        let (mut new, mut timed_out) = (Vec::new(), Vec::new());
        for (slot, report) in
            ring.reports().filter(|(slot, _)| !matches!(state.slots.get(slot), Some(Slot::Reported(_))))
        {
            match earlier.get(&slot).filter(|(known, _)| *known == report) {
                Some((_, since)) if since.elapsed() >= WAIT_LIMIT => timed_out.push((slot, report)),
                Some(&known) => drop(state.waiting_since.insert(slot, known)),
                None => {
                    state.waiting_since.insert(slot, (report, Instant::now()));
                    new.push(state.raw(report, None));
                }
            }
        }
        let counters = (!timed_out.is_empty()).then(|| ring.counters(&self.context.enter()?)).and_then(Result::ok);
        let mut raws = Vec::new();
        for (slot, report) in timed_out {
            let hits = counters
                .as_ref()
                .and_then(|counters| counters.get(report.counter as usize))
                .map(|counter| counter.hits);
            state.slots.insert(slot, Slot::Reported(hits.unwrap_or(u64::MAX)));
            raws.push(state.raw(report, hits));
        }

        let reporter = &self.runtime.reporter;
        self.decode_reports(state, &new).into_iter().for_each(|report| reporter.hold_pending(report));
        self.decode_reports(state, &raws).into_iter().filter(|report| reporter.submit(report)).collect()
    }
}
