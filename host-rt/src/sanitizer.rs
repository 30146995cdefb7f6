//! One context under check: its allocations, and the draining of its ring.

use std::collections::VecDeque;
use std::sync::{Arc, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use ptxsan_abi::ring;
use ptxsan_driver::{CUcontext, CUevent, CUresult};
use ptxsan_instrument::SiteTable;
use rustc_hash::FxHashMap;

use crate::device_heap::DeviceHeap;
use crate::findings::{Raw, describe_all};
use crate::in_flight::{InFlight, has_passed};
use crate::launch::Launched;
use crate::ring::Ring;
use crate::stack_limit::StackLimit;
use crate::{Context, Error, Extent, Heap, Memory, Owner, Report, Result, Stack};

/// The pitch that `cuMemAllocPitch` rounds to.
const PITCH: u64 = 512;

/// What came out of the ring. The reporter has had it all.
#[derive(Clone, Debug, Default)]
#[non_exhaustive]
pub struct Drained {
    /// The new reports that no suppression hides, in a stable order.
    pub reports: Vec<Report>,
    /// New faults that found no slot.
    pub dropped: u64,
    /// Whether a kernel has reported in abort mode, now or earlier. It traps, which ruins the context.
    pub aborted: bool,
    /// Whether that report is of a panic, at which the kernel would have stopped without ptxsan too.
    pub panicked: bool,
}

/// How far a published slot has got.
pub(crate) enum Slot {
    /// Its count is final once these have passed.
    Waiting(Vec<CUevent>),
    /// It was reported, with this many hits.
    Reported(u64),
}

#[derive(Default)]
pub(crate) struct State {
    /// `None` once the context is closed.
    pub ring: Option<Ring>,
    /// The table of the module whose id is one more than the index.
    pub modules: Vec<Weak<SiteTable>>,
    /// Whether any of them may report and go on.
    pub uses_slots: bool,
    pub launches: VecDeque<Launched>,
    pub last_launch: u64,
    pub points: crate::order::Points,
    pub in_flight: InFlight,
    pub device_heap: DeviceHeap,
    pub slots: FxHashMap<u32, Slot>,
    /// The slots that are published and not yet reported, and when each was first seen so.
    pub waiting_since: FxHashMap<u32, (ring::Report, Instant)>,
    dropped: u32,
    aborted: bool,
}

impl State {
    pub fn raw(&self, report: ring::Report, hits: Option<u64>) -> Raw {
        let named = |launch: &&Launched| match report.launch {
            0 => launch.kernel.module.id == report.module,
            id => launch.id == id,
        };
        let launches = self.launches.iter().filter(named).cloned().collect();
        Raw { report, hits, table: self.table(report.module), launches, blocks: self.blocks_of(&report) }
    }

    /// The table of the module with this id, while anything needs it.
    pub fn table(&self, module: u64) -> Option<Arc<SiteTable>> {
        self.modules.get((module as usize).wrapping_sub(1)).and_then(Weak::upgrade)
    }
}

/// The checks of one context. Any thread may call it, whichever context is current there.
///
/// Dropping it makes no call to the driver, which at exit may be gone; [`Sanitizer::close`] gives its memory back.
pub struct Sanitizer {
    pub(crate) heap: Arc<Heap>,
    pub(crate) context: Arc<Context>,
    /// The device address of the shadow's root.
    pub(crate) shadow: u64,
    pub(crate) state: Mutex<State>,
    pub(crate) stack_limit: Mutex<StackLimit>,
}

impl Sanitizer {
    /// Sets up a shadow and a ring in the context.
    ///
    /// # Safety
    /// `context` must belong to the heap's driver, and stay alive until [`Sanitizer::close`] or the process's end.
    pub unsafe fn new(heap: Arc<Heap>, context: CUcontext) -> Result<Self> {
        // SAFETY: the caller promises a live context.
        let context = Arc::new(unsafe { Context::new(heap.driver.clone(), context) }?);
        let ring = Ring::new(&context.enter()?, heap.settings.max_reports)?;
        let shadow = heap.join(&context)?;
        crate::long_runs::watch(&heap, &context);
        let state = Mutex::new(State { ring: Some(ring), ..State::default() });
        Ok(Self { heap, context, shadow, state, stack_limit: Mutex::default() })
    }

    /// The process's allocations, where frees and range checks are.
    pub fn heap(&self) -> &Heap {
        &self.heap
    }

    /// Makes its context current.
    pub fn enter(&self) -> Result<crate::Entered<'_>> {
        self.context.enter()
    }

    /// Allocates between redzones. Kernels see the allocation as soon as this returns. A size of 0 is allowed.
    pub fn allocate(&self, memory: Memory, size: u64, stack: Stack) -> Result<u64> {
        self.heap.allocate_from(&self.context, memory, None, size, stack)
    }

    /// Allocates `height` rows of device memory as `cuMemAllocPitch` does, and returns the address and the pitch.
    pub fn allocate_pitched(&self, width: u64, height: u64, element_size: u32, stack: Stack) -> Result<(u64, u64)> {
        if width == 0 || height == 0 || !matches!(element_size, 4 | 8 | 16) {
            return Err(Error::Driver { call: "cuMemAllocPitch", code: CUresult::INVALID_VALUE.0 });
        }
        let pitch = width.checked_next_multiple_of(PITCH).unwrap_or(u64::MAX);
        Ok((self.allocate(Memory::Device, pitch.saturating_mul(height), stack)?, pitch))
    }

    /// Makes memory that we did not allocate known to the checks. It has no redzones, and never counts as a leak.
    pub fn register(&self, base: u64, size: u64, memory: Memory, owner: Owner, stack: Stack) -> Result<()> {
        self.heap.register(
            &self.context,
            Extent { base, size, outer_base: base, outer_size: size, memory, owner },
            stack,
        )
    }

    /// [`Heap::report_leaks`], for this context alone, and what the last survey of its device heap found.
    pub fn report_leaks(&self) -> Vec<Report> {
        let of_host = self.heap.report_leaks_where(|allocation| Arc::ptr_eq(&allocation.context, &self.context));
        [of_host, self.report_device_heap_leaks()].concat()
    }

    /// Takes the reports whose launches have ended, and abort mode's report. It waits for none of the program's work,
    /// and with nothing to take it costs two reads. Call it at launches, after waits, and after any sticky error.
    pub fn poll(&self) -> Drained {
        self.collect(false)
    }

    /// Takes every report, with its count as it stands. Call it once the whole context has been waited for.
    pub fn drain(&self) -> Drained {
        crate::status_line::make_way();
        self.collect(true)
    }

    fn collect(&self, all: bool) -> Drained {
        let mut drained = Drained::default();
        let mut raws = Vec::new();
        let mut state = self.state.lock();
        if state.ring.as_ref().and_then(Ring::fatal).is_none() {
            self.judge_logged(&mut state, all);
        }
        state.aborted |= self.heap.order.has_aborted();
        let fatal = state.ring.as_ref().and_then(Ring::fatal).filter(|_| !state.aborted);
        if state.ring.as_ref().is_some_and(Ring::is_raised) && !state.aborted {
            drained.dropped = self.read_slots(&mut state, all || fatal.is_some(), &mut raws);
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
        // The lock stays held, so that a thread which learns of an abort finds its report written.
        if !raws.is_empty() {
            drained.reports = describe_all(&self.heap, &raws, |raw, report| self.weigh(&state, raw, report));
            drained.reports.retain(|report| self.heap.reporter().submit(report));
        }
        if fatal.is_some() && drained.reports.is_empty() {
            self.heap.reporter().fail("a kernel aborted at a fault whose report is suppressed; use --recover");
        }
        drained
    }

    /// Adds the slots that are due to `raws`, empties the ring if nothing runs, and returns the newly dropped.
    fn read_slots(&self, state: &mut State, all: bool, raws: &mut Vec<Raw>) -> u64 {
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
                entered.iter().all(|entered| events.iter().all(|&event| has_passed(entered, event)))
            };
            if all || idle || matches!(state.slots.get(&slot), Some(Slot::Waiting(events)) if ended(events)) {
                due.push((slot, report));
            }
        }
        if due.is_empty() && !all && !idle {
            return 0;
        }

        // After a trap, device memory can no longer be read.
        let tallies = entered.as_ref().and_then(|entered| ring.tallies(entered).ok());
        for (slot, report) in due {
            let hits = tallies.as_ref().and_then(|tallies| tallies.get(report.tally as usize)).map(|tally| tally.hits);
            match state.slots.insert(slot, Slot::Reported(hits.unwrap_or(u64::MAX))) {
                Some(Slot::Reported(before)) => {
                    self.heap.reporter().count_repeats(hits.unwrap_or(0).saturating_sub(before))
                }
                _ => raws.push(state.raw(report, hits)),
            }
        }
        let dropped = entered.as_ref().and_then(|entered| ring.dropped(entered).ok()).unwrap_or(state.dropped);
        let newly_dropped = u64::from(dropped.saturating_sub(std::mem::replace(&mut state.dropped, dropped)));
        self.heap.reporter().count_dropped(newly_dropped);
        if idle && entered.is_some_and(|entered| ring.reset(&entered).is_ok()) {
            state.slots.clear();
            state.in_flight.clear();
            state.dropped = 0;
        }
        newly_dropped
    }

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
        self.heap.reporter().fail(&text);
        Error::Fault(text)
    }

    /// Frees all that was allocated in the context, leaks included. Drain first; call it while the context lives.
    pub fn close(&self) {
        let mut state = self.state.lock();
        let Some(ring) = state.ring.take() else { return };
        state.launches.clear();
        self.heap.leave(&self.context);
        if let Ok(entered) = self.context.enter() {
            state.in_flight.release(&entered);
            state.device_heap.release(&entered);
            ring.release(&entered);
        }
        self.context.close();
    }
}

/// The CPU device's account of a fault, which ends "at PTX line N in FUNCTION, ...", in the terms of the user's PTX.
fn relocated(cause: &str, original: impl Fn(u32) -> Option<u32>) -> String {
    let in_original = || {
        let (what, place) = cause.rsplit_once("at PTX line ")?;
        let (line, rest) = place.split_once(" in ")?;
        let (function, thread) = rest.split_once(',')?;
        let function = crate::Name::of_variant(function).signature;
        Some(format!("{what}at PTX line {} in {function},{thread}", original(line.parse().ok()?)?))
    };
    in_original().unwrap_or_else(|| format!("{cause} (PTX lines are those that --dump-ptx writes)"))
}
