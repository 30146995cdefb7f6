//! The faults of kernels that go on running, and may never end.
//!
//! A report normally waits for its launch, since only then is its count exact. Meanwhile the reporter holds it as
//! pending, so that it survives a kill; and it waits no longer than [`PATIENCE`].

use std::time::{Duration, Instant};

use crate::findings::describe_all;
use crate::ring::Ring;
use crate::sanitizer::Slot;
use crate::{Report, Sanitizer};

const PATIENCE: Duration = Duration::from_secs(5);

impl Sanitizer {
    /// Takes the reports that have waited too long for their launch, with their counts so far. Later hits are repeats.
    /// Call it now and then from a thread of its own; it waits for none of the program's work.
    pub fn take_overdue(&self) -> Vec<Report> {
        let state = &mut *self.state.lock();
        let earlier = std::mem::take(&mut state.waiting_since);
        let is_due = |ring: &&Ring| ring.is_raised() && ring.fatal().is_none();
        let Some(ring) = state.ring.as_ref().filter(is_due) else { return Vec::new() };
        let (mut new, mut overdue) = (Vec::new(), Vec::new());
        for (slot, report) in
            ring.reports().filter(|(slot, _)| !matches!(state.slots.get(slot), Some(Slot::Reported(_))))
        {
            match earlier.get(&slot).filter(|(known, _)| *known == report) {
                Some((_, since)) if since.elapsed() >= PATIENCE => overdue.push((slot, report)),
                Some(&known) => drop(state.waiting_since.insert(slot, known)),
                None => {
                    state.waiting_since.insert(slot, (report, Instant::now()));
                    new.push(state.raw(report, None));
                }
            }
        }
        let tallies = (!overdue.is_empty()).then(|| ring.tallies(&self.context.enter()?)).and_then(Result::ok);
        let mut raws = Vec::new();
        for (slot, report) in overdue {
            let hits = tallies.as_ref().and_then(|tallies| tallies.get(report.tally as usize)).map(|tally| tally.hits);
            state.slots.insert(slot, Slot::Reported(hits.unwrap_or(u64::MAX)));
            raws.push(state.raw(report, hits));
        }

        let reporter = self.heap.reporter();
        let describe = |raws| describe_all(&self.heap, raws, |raw, report| self.weigh(state, raw, report));
        describe(&new).into_iter().for_each(|report| reporter.hold_pending(report));
        describe(&raws).into_iter().filter(|report| reporter.submit(report)).collect()
    }
}
