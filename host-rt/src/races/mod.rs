//! Finds uses of memory that race with its stream-ordered allocation or free.
//!
//! It joins [`memory`](crate::memory), which knows the allocation at an address, with [`order`](crate::order), which
//! knows what happens before what. A use is judged when it becomes known, and again at the free. Copies and memsets
//! are known when they are submitted; `kernels.rs` says how a kernel's uses are.

mod kernels;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use ptxsan_driver::{CUfunction, LONGEST_FLAG};
use rustc_hash::FxHashMap;

use kernels::LoggedLaunches;
pub(crate) use kernels::{FlagUse, LaunchUses};

use crate::decode::{RawReport, decode};
use crate::error::{Error, Result};
use crate::finding::{Access, Kind, Note, Report, Space};
use crate::memory::{Allocation, Allocations, DeviceBuffer, HostChecks, Memory};
use crate::module::LaunchRecord;
use crate::order::{Lifetime, PoolUsage, StreamOrder, Timestamp, Use, User, Verdict, Violation};
use crate::report::{Gap, Reporter};
use crate::span::{Need, Span};
use crate::stack::Stack;

/// How many verdicts may wait for host functions to return.
const MOST_DEFERRED: usize = 4096;

/// Judges the uses of device memory against the order of streams.
pub struct RaceDetector {
    allocations: Arc<Allocations>,
    checks: Arc<HostChecks>,
    order: Arc<StreamOrder>,
    reporter: Arc<Reporter>,
    recover: bool,
    /// Whether memory was ever allocated or freed in stream order. Until then there can be no race.
    is_active: AtomicBool,
    /// Whether a finding has been made that ends the run. The next poll of a context tells its caller.
    has_aborted: AtomicBool,
    deferred: Mutex<Vec<(DeviceBuffer, Use)>>,
    /// The findings that have been submitted, and that no drain has returned yet.
    undrained: Mutex<Vec<Report>>,
    logged_launches: Mutex<FxHashMap<CUfunction, LoggedLaunches>>,
}

impl RaceDetector {
    pub(crate) fn new(
        allocations: Arc<Allocations>,
        checks: Arc<HostChecks>,
        order: Arc<StreamOrder>,
        reporter: Arc<Reporter>,
        recover: bool,
    ) -> Self {
        let (is_active, has_aborted, deferred, undrained, logged_launches) = Default::default();
        Self {
            allocations,
            checks,
            order,
            reporter,
            recover,
            is_active,
            has_aborted,
            deferred,
            undrained,
            logged_launches,
        }
    }

    pub(crate) fn is_active(&self) -> bool {
        self.is_active.load(Ordering::Relaxed)
    }

    pub(crate) fn has_aborted(&self) -> bool {
        self.has_aborted.load(Ordering::Acquire)
    }

    /// Takes the outcome of a check that has no call to fail. Without `--recover`, a finding ends the run.
    pub(crate) fn abort_if_reported(&self, outcome: &Result<()>) {
        self.has_aborted.fetch_or(matches!(outcome, Err(Error::Reported(_))) && !self.recover, Ordering::AcqRel);
    }

    /// The buffer is allocated in stream order, at `time`.
    pub(crate) fn note_allocation(&self, buffer: &DeviceBuffer, time: Timestamp, pool: Option<Arc<PoolUsage>>) {
        self.is_active.store(true, Ordering::Relaxed);
        *buffer.lifetime.lock() = Lifetime::begin(time, pool, buffer.size);
    }

    /// The allocation is freed in stream order, at `time`.
    pub(crate) fn note_free(&self, allocation: &Allocation, time: Timestamp, stack: &Stack) {
        let Some(buffer) = DeviceBuffer::of(allocation) else { return };
        self.is_active.store(true, Ordering::Relaxed);
        if buffer.lifetime.lock().judge_against_allocation(&time) != Verdict::Ordered {
            let span = Span { address: buffer.base, size: 0, access: Access::None, need: Need::Any, gaps: None };
            self.defer(&buffer, Use { time: time.clone(), user: User::Call(span, stack.clone()) });
        }
        self.end_lifetime(&buffer, time);
    }

    /// The allocation is freed by `cuMemFree` or its like, which waits for all work unless the memory is stream-ordered.
    pub(crate) fn note_synchronous_free(&self, allocation: &Allocation) {
        let buffer = DeviceBuffer::of(allocation);
        let time = self.order.host_call(buffer.as_ref().is_none_or(|it| !it.lifetime.lock().is_stream_ordered()));
        buffer.inspect(|buffer| self.end_lifetime(buffer, time));
    }

    fn end_lifetime(&self, buffer: &DeviceBuffer, freed: Timestamp) {
        if self.order.may_race_unseen(&freed, buffer.is_logged) {
            self.reporter.note_gap(Gap::LoadedPointers);
        }
        let uses = buffer.lifetime.lock().end(freed, buffer.size);
        uses.into_iter().for_each(|one| drop(self.check_use(buffer, one)));
    }

    /// [`HostChecks::check_bytes`] for a copy or a memset at `time`, whose order is checked too.
    pub fn check_span(&self, span: Span, time: &Timestamp, stack: impl Fn() -> Stack) -> Result<()> {
        let Some(buffer) = self.allocations.buffer_at(span.address).filter(|_| span.size > 0) else {
            return self.checks.check_bytes(span, stack);
        };
        let may_race = matches!(
            buffer.lifetime.lock().judge(time),
            Verdict::Deferred | Verdict::Violated(Violation::NotAfterAllocation | Violation::NotBeforeFree)
        );
        // A use that races with the free is reported as a race, whichever call came first.
        if !(buffer.is_freed && may_race && self.order.is_complete()) {
            self.checks.check_bytes(span, &stack)?;
            if buffer.is_freed {
                return Ok(());
            }
        }
        self.check_use(&buffer, Use { time: time.clone(), user: User::Call(span, stack()) })
    }

    /// Whether a copy or a memset may set a flag that the host polls.
    pub fn may_be_flag(&self, span: &Span) -> bool {
        span.access == Access::Write && span.size <= LONGEST_FLAG && self.host_can_read(span.address)
    }

    fn host_can_read(&self, address: u64) -> bool {
        self.allocations.find(address).is_some_and(|extent| extent.memory != Memory::Device)
    }

    /// Judges a use, and keeps it for the free. A finding is an error, unless a suppression hides it.
    pub(crate) fn check_use(&self, buffer: &DeviceBuffer, new: Use) -> Result<()> {
        let mut lifetime = buffer.lifetime.lock();
        match lifetime.judge(&new.time) {
            Verdict::Ordered => lifetime.remember(new),
            Verdict::OrderedIfPolled => {
                self.reporter.note_gap(Gap::OrderedByFlag);
                lifetime.remember(new);
            }
            Verdict::Deferred => self.defer(buffer, new),
            Verdict::Violated(violation) => {
                drop(lifetime);
                return self.report(buffer, &new.user, violation);
            }
        }
        Ok(())
    }

    fn defer(&self, buffer: &DeviceBuffer, new: Use) {
        let deferred = &mut *self.deferred.lock();
        if deferred.len() < MOST_DEFERRED {
            deferred.push((buffer.clone(), new));
        } else {
            self.reporter.note_gap(Gap::TooManyDeferredVerdicts);
        }
    }

    /// Judges the deferred uses again, and names the gaps in the order. `is_idle` says that all work has ended.
    pub(crate) fn judge_deferred(&self, is_idle: bool) {
        if !self.is_active() {
            return;
        }
        self.order.gaps().for_each(|gap| self.reporter.note_gap(gap));
        let deferred = std::mem::take(&mut *self.deferred.lock());
        for (buffer, one) in deferred {
            if matches!(one.user, User::Call(Span { access: Access::None, .. }, _)) {
                self.judge_deferred_free(&buffer, one, is_idle);
            } else {
                let _ = self.check_use(&buffer, one);
            }
        }
    }

    /// A free that may overtake its allocation is reported last, and only if no use is, since a use says more.
    fn judge_deferred_free(&self, buffer: &DeviceBuffer, free: Use, is_idle: bool) {
        let lifetime = buffer.lifetime.lock();
        let verdict = if lifetime.has_raced { Verdict::Ordered } else { lifetime.judge_against_allocation(&free.time) };
        drop(lifetime);
        match verdict {
            Verdict::Ordered => {}
            Verdict::OrderedIfPolled => self.reporter.note_gap(Gap::OrderedByFlag),
            Verdict::Violated(violation) if is_idle || self.order.has_ended(&free.time) => {
                let _ = self.report(buffer, &free.user, violation);
            }
            _ => self.defer(buffer, free),
        }
    }

    /// Reports a use that is out of order. That is an error, unless no access is known or a suppression hides it.
    pub(crate) fn report(&self, buffer: &DeviceBuffer, user: &User, violation: Violation) -> Result<()> {
        let kind = violation.kind();
        if (kind == Kind::StreamOrder && !self.order.is_complete()) || self.has_aborted() {
            return Ok(());
        }
        let in_kernel = |launch: &LaunchRecord, report| {
            let table = Some(launch.kernel.module.table.clone());
            let raw = RawReport { report, hits: None, table, launches: vec![launch.clone()], blocks: [None, None] };
            decode(&self.allocations, &raw, kind)
        };
        let (report, note) = match user {
            User::Call(Span { address, size, access, .. }, stack) => {
                let object = self.allocations.by_id(buffer.id).map(|allocation| allocation.object(*address));
                let report = Report::new(kind, Space::Global, *access, *address, *size);
                (Report { frames: stack.frames(), object, ..report }, None)
            }
            User::Logged { launch, access } => (in_kernel(launch, *access), None),
            User::Inferred { launch, touch, witness } => {
                buffer.lifetime.lock().may_have_raced |= violation == Violation::NotBeforeFree;
                let Some(access) = self.infer_access(&launch.kernel, *touch, *witness, buffer) else { return Ok(()) };
                (Report { block: None, thread: None, ..in_kernel(launch, access) }, Some(Note::InferredAccess))
            }
        };
        buffer.lifetime.lock().has_raced |= kind == Kind::StreamOrder;
        let outcome = self.reporter.reject_call(report.with_notes(violation.note().into_iter().chain(note)));
        self.abort_if_reported(&outcome);
        if let Err(Error::Reported(report)) = &outcome
            && (kind == Kind::StreamOrder || report.kernel.is_some())
        {
            let undrained = &mut *self.undrained.lock();
            match undrained.iter_mut().find(|known| known.identity() == report.identity()) {
                Some(known) => known.count += report.count,
                None => undrained.push((**report).clone()),
            }
        }
        outcome
    }

    /// The races, and the other findings in kernels, since the last call.
    pub(crate) fn take_findings(&self) -> Vec<Report> {
        if self.is_active() { std::mem::take(&mut self.undrained.lock()) } else { Vec::new() }
    }
}
