//! Takes the reports out of a context's ring.

use ptxsan_abi::ring::{self, Ambiguity};
use ptxsan_driver::CUevent;

use super::in_flight::is_complete;
use super::{Sanitizer, State};
use crate::decode::{RawReport, decode};
use crate::finding::{Kind, Report};
use crate::report::{Gap, status_line};
use crate::ring::Ring;

/// What came out of the ring. The reporter has had it all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Drained {
    /// The new reports that no suppression hides, in a stable order.
    pub reports: Vec<Report>,
    /// New faults that found no slot.
    pub dropped: u64,
    /// Whether a kernel has reported in abort mode, now or earlier. It traps, which is a sticky error.
    pub aborted: bool,
    /// Whether that report is of a panic, at which the kernel would have stopped without ptxsan too.
    pub panicked: bool,
    /// Whether a report is left that waits for its count, and that [`Sanitizer::flush_pending`] has not seen.
    pub has_unseen_pending: bool,
}

/// The state of a slot that a kernel has published.
pub(super) enum Slot {
    /// Its count is final once these events are complete.
    Waiting(Vec<CUevent>),
    /// It was reported, with this many hits.
    Reported(u64),
}

impl Sanitizer {
    /// Takes the reports whose launches have ended, and abort mode's report. It waits for none of the program's work,
    /// and with nothing to take it costs two reads. Call it at launches, after waits, and after any sticky error.
    pub fn poll(&self) -> Drained {
        self.collect(false, &|_| None)
    }

    /// Takes every report, with its count as it stands. Call it once the whole context has been waited for.
    pub fn drain(&self) -> Drained {
        self.drain_at(|_| None)
    }

    /// [`Sanitizer::drain`], where `original` knows the user's line for a line of the checked PTX.
    pub fn drain_at(&self, original: impl Fn(u32) -> Option<u32>) -> Drained {
        status_line::clear_after_wait();
        self.collect(true, &original)
    }

    /// Takes only what the CPU device has found by observing the context's work.
    pub fn drain_observed(&self) -> Vec<Report> {
        self.take_observed(&mut self.state.lock(), &|_| None)
    }

    fn take_observed(&self, state: &mut State, original: &dyn Fn(u32) -> Option<u32>) -> Vec<Report> {
        if !self.runtime.observation.is_on() || state.ring.is_none() {
            return Vec::new();
        }
        let (driver, context) = (self.context.driver(), self.context.handle());
        // SAFETY: the context lives while it has a ring, and the state's lock keeps other threads from this call.
        let findings = unsafe { driver.take_findings(context) };
        // SAFETY: the same.
        let ptx = |module| unsafe { driver.observed_ptx(context, module) }.unwrap_or_default();
        let mut reports = self.runtime.observation.decode(&findings, &mut state.observed_modules, ptx, original);
        reports.retain(|report| self.runtime.reporter.submit(report) && !report.is_warning());
        reports
    }

    fn collect(&self, all: bool, original: &dyn Fn(u32) -> Option<u32>) -> Drained {
        let mut drained = Drained::default();
        let mut raws = Vec::new();
        let mut state = self.state.lock();
        if state.ring.as_ref().and_then(Ring::fatal).is_none() {
            self.check_logged_uses(&mut state, all);
        }
        state.aborted |= self.runtime.races.has_aborted();
        let fatal = state.ring.as_ref().and_then(Ring::fatal).filter(|_| !state.aborted);
        if state.ring.as_ref().is_some_and(Ring::is_raised) && !state.aborted {
            drained.dropped = self.read_slots(&mut state, all || fatal.is_some(), &mut raws);
            let is_seen = |slot| {
                matches!(state.slots.get(&slot), Some(Slot::Reported(_))) || state.waiting_since.contains_key(&slot)
            };
            drained.has_unseen_pending = state.ring.iter().flat_map(Ring::reports).any(|(slot, _)| !is_seen(slot));
        }
        raws.extend(fatal.map(|report| state.raw(report, None)));
        state.aborted |= fatal.is_some();
        drained.aborted = state.aborted;
        let is_panic = |report: ring::Report| report.fault == ring::Fault::Panic as u32;
        drained.panicked = state.aborted && state.ring.as_ref().and_then(Ring::fatal).is_some_and(is_panic);
        if all {
            self.list_untracked_blocks(&state);
            state.launches.clear();
        }
        raws.retain(|raw| !self.list_if_ambiguous(raw));
        // The lock stays held, so that a thread which learns of an abort finds its report written.
        if !raws.is_empty() {
            drained.reports = self.decode_reports(&state, &raws);
            drained.reports.retain(|report| self.runtime.reporter.submit(report));
        }
        if fatal.is_some() && drained.reports.is_empty() {
            self.runtime.reporter.fail("a kernel aborted at a fault whose report is suppressed; use --recover");
        }
        drained.reports.extend(self.runtime.races.take_findings());
        drained.reports.extend(self.take_observed(&mut state, original));
        drained
    }

    /// Whether the record is of an access that was allowed though it may be wrong. The summary then names its place.
    fn list_if_ambiguous(&self, raw: &RawReport) -> bool {
        let Some(ambiguity) = Ambiguity::from_code(raw.report.fault) else { return false };
        let place = decode(&self.runtime.allocations, raw, Kind::OutOfBounds).place();
        self.runtime.reporter.note_gap(Gap::AmbiguousAccess { ambiguity, place });
        true
    }

    /// Adds the slots that are due to `raws`, empties the ring if nothing runs, and returns the newly dropped.
    fn read_slots(&self, state: &mut State, all: bool, raws: &mut Vec<RawReport>) -> u64 {
        let Some(ring) = &state.ring else { return 0 };
        let entered = self.context.enter().ok();
        // Asked first: what is read after this is then final.
        let idle = entered.as_ref().is_some_and(|entered| state.in_flight.is_idle(entered));
        let mut due = Vec::new();
        for (slot, report) in ring.reports() {
            if !(all || idle || state.in_flight.submitting > 0 || state.slots.contains_key(&slot)) {
                let stream =
                    state.launches.iter().rfind(|launch| launch.id == report.launch).map(|launch| launch.stream);
                state.slots.insert(slot, Slot::Waiting(state.in_flight.hold(stream)));
            }
            let ended = |events: &[CUevent]| {
                entered.iter().all(|entered| events.iter().all(|&event| is_complete(entered, event)))
            };
            if all || idle || matches!(state.slots.get(&slot), Some(Slot::Waiting(events)) if ended(events)) {
                due.push((slot, report));
            }
        }
        if due.is_empty() && !all && !idle {
            return 0;
        }

        // After a trap, device memory can no longer be read.
        let counters = entered.as_ref().and_then(|entered| ring.counters(entered).ok());
        for (slot, report) in due {
            let hits = counters
                .as_ref()
                .and_then(|counters| counters.get(report.counter as usize))
                .map(|counter| counter.hits);
            match state.slots.insert(slot, Slot::Reported(hits.unwrap_or(u64::MAX))) {
                Some(Slot::Reported(_)) if Ambiguity::from_code(report.fault).is_some() => {}
                Some(Slot::Reported(before)) => {
                    self.runtime.reporter.count_repeats(hits.unwrap_or(0).saturating_sub(before))
                }
                _ => raws.push(state.raw(report, hits)),
            }
        }
        let dropped = entered.as_ref().and_then(|entered| ring.dropped(entered).ok()).unwrap_or(state.dropped);
        let newly_dropped = u64::from(dropped.saturating_sub(std::mem::replace(&mut state.dropped, dropped)));
        self.runtime.reporter.count_dropped(newly_dropped);
        if idle && entered.is_some_and(|entered| ring.reset(&entered).is_ok()) {
            state.slots.clear();
            state.in_flight.clear();
            state.dropped = 0;
        }
        newly_dropped
    }
}
