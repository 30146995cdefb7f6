//! What the host knows to have happened. Its threads share one clock, since we cannot see how they synchronize.

use std::sync::atomic::Ordering::SeqCst;

use rustc_hash::FxHashMap;

use super::Detector;
use crate::clock::{Clock, Epoch};

#[derive(Default)]
pub struct Host {
    waited: Clock,
    /// By slot, the last job that has written to the host's memory, and what the host may have learned from that.
    signalled: FxHashMap<u64, (u32, Clock)>,
    /// By slot, the last job that has started, unless the host has waited for it.
    unwaited: FxHashMap<u64, u32>,
    ticks: u32,
    pending: usize,
    /// Whether any job has started since all was last dropped.
    has_history: bool,
}

impl Host {
    pub fn start(&mut self, slot: u64) -> Epoch {
        (self.ticks, self.has_history) = (self.ticks.wrapping_add(1).max(1), true);
        self.unwaited.insert(slot, self.ticks);
        Epoch { slot, tick: self.ticks }
    }

    fn clock_besides(&self, job: Option<Epoch>) -> Clock {
        let mut clock = self.waited.clone();
        let others = self.signalled.iter().filter(|&(&slot, _)| job.is_none_or(|job| job.slot != slot));
        others.for_each(|(_, (_, signalled))| clock.join(signalled));
        clock
    }
}

/// Work that has been submitted. Drop it once that has run.
pub struct Pending<'a>(&'a Detector);

impl Drop for Pending<'_> {
    fn drop(&mut self) {
        self.0.host.lock().pending -= 1;
    }
}

impl Detector {
    /// The host submits work. Gives all that happens before it for that reason.
    pub fn submit(&self) -> (Pending<'_>, Clock) {
        let mut host = self.host.lock();
        host.pending += 1;
        (Pending(self), host.clock_besides(None))
    }

    /// All that the host knows.
    pub fn known_to_host(&self) -> Clock {
        self.host.lock().clock_besides(None)
    }

    /// The same, without what `job` itself has told it.
    pub(crate) fn known_to_host_besides(&self, job: Epoch) -> Clock {
        self.host.lock().clock_besides(Some(job))
    }

    /// The host has seen all this end.
    pub fn synchronize(&self, clock: &Clock) {
        if clock.is_empty() {
            return;
        }
        let Host { waited, signalled, unwaited, pending, has_history, .. } = &mut *self.host.lock();
        waited.join(clock);
        unwaited.retain(|&slot, &mut tick| !waited.has_job(Epoch { slot, tick }));
        signalled.retain(|&slot, &mut (tick, _)| !waited.has_job(Epoch { slot, tick }));
        if *pending == 0 && unwaited.is_empty() {
            *waited = Clock::default();
            if std::mem::take(has_history) {
                *self.flags.lock() = Default::default();
                self.flags_version.fetch_add(1, SeqCst);
                self.shadow.lock().clear();
            }
        }
    }

    /// The job writes to the host's memory, after all this.
    pub(crate) fn signal_host(&self, job: Epoch, clock: &Clock) {
        let mut host = self.host.lock();
        let (tick, signalled) = host.signalled.entry(job.slot).or_default();
        // A later job's clock has all of the earlier one.
        if std::mem::replace(tick, job.tick) != job.tick {
            *signalled = Clock::default();
        }
        signalled.join(clock);
    }
}
