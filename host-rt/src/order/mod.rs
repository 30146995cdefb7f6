//! The order in which a program has put its work: a happens-before relation over streams, events and the host's waits.
//!
//! It rests on what the program has asked for, never on what happened to run first. This module knows no address. It
//! gives each piece of work a [`Timestamp`], and a [`Lifetime`] compares the timestamps of one allocation.

mod clocks;
mod flags;
mod lifetime;

use std::sync::atomic::{AtomicBool, AtomicU32, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ptxsan_driver::{CU_STREAM_NON_BLOCKING, CUcontext, CUevent, CUresult, CUstream};

use clocks::{Clocks, HostCall, MOST_SLOTS, StreamKind};
pub use clocks::{Stream, Timestamp};
use flags::FlagWrite;
pub(crate) use flags::{Observers, StartMarkers};
pub use lifetime::PoolUsage;
pub(crate) use lifetime::{Lifetime, Use, User, Verdict, Violation};

use crate::context::{Context, StreamKey};
use crate::report::Gap;

/// What the program has ordered before what, in all its contexts.
#[derive(Default)]
pub struct StreamOrder {
    clocks: Mutex<Clocks>,
    is_enabled: AtomicBool,
    /// The first call that may order work in a way that is not tracked.
    untracked_call: OnceLock<String>,
    /// How many streams the program has made.
    streams: AtomicU64,
}

/// A host function's place in its stream.
pub struct HostFunction {
    before: Timestamp,
    call: Arc<HostCall>,
}

impl StreamOrder {
    /// Promises that it will be told of all work and all waits. Until then launches get no timestamps, since the
    /// library's users can wait in ways that it does not see.
    pub fn enable(&self) {
        self.is_enabled.store(true, Ordering::Relaxed);
    }

    /// New work on `stream`.
    pub fn submit(&self, stream: Stream) -> Timestamp {
        self.clocks.lock().submit(stream, None)
    }

    /// What a wait for `stream` waits for. Ask before the wait, and pass it to [`StreamOrder::synchronize`] after.
    pub fn tail(&self, stream: Stream) -> Timestamp {
        self.clocks.lock().tail(stream)
    }

    /// The same for a context; with `None`, for every context.
    pub fn tail_of_context(&self, context: Option<CUcontext>) -> Timestamp {
        self.clocks.lock().tail_of_context(context)
    }

    /// The same for an event.
    pub fn tail_of_event(&self, event: CUevent) -> Timestamp {
        self.clocks.lock().event(event).unwrap_or_default()
    }

    /// The host has waited for `time`.
    pub fn synchronize(&self, time: &Timestamp) {
        self.clocks.lock().synchronize(time);
    }

    /// The event now stands for all that `stream` has been given; with `None`, for nothing.
    pub fn record(&self, event: CUevent, stream: Option<Stream>) {
        let clocks = &mut *self.clocks.lock();
        let time = stream.map(|stream| clocks.submit(stream, None));
        clocks.set_event(event, time);
    }

    /// Later work on `stream` waits for `event`.
    pub fn wait_for(&self, stream: Stream, event: CUevent) {
        let clocks = &mut *self.clocks.lock();
        let after = clocks.event(event);
        clocks.submit(stream, after.as_ref());
    }

    /// The program has made a stream.
    pub fn count_stream(&self) {
        self.streams.fetch_add(1, Ordering::Relaxed);
    }

    /// The stream is destroyed, which waits for nothing.
    pub fn forget_stream(&self, stream: CUstream) {
        self.clocks.lock().forget_stream(StreamKey::new(stream));
    }

    /// A host function is about to be put in `stream`. Run it through [`StreamOrder::run_host_function`].
    pub fn host_function(&self, stream: Stream) -> HostFunction {
        let (before, call) = self.clocks.lock().enqueue_host_call(stream);
        HostFunction { before, call }
    }

    /// Runs the function. It may tell any host thread that the work before it has ended, and may wait for any.
    pub fn run_host_function(&self, function: HostFunction, run: impl FnOnce()) {
        self.synchronize(&function.before);
        run();
        self.clocks.lock().finish_host_call(&function.call);
    }

    /// A graph's host node is put in `stream`. We do not see when it runs, so it counts as started at once.
    pub(crate) fn add_unwrapped_host_function(&self, stream: Stream) {
        self.synchronize(&self.host_function(stream).before);
    }

    /// The program has called `function`, which may order work in a way that is not tracked. No race is reported from
    /// now on.
    pub fn stop_tracking(&self, function: &str) {
        self.untracked_call.get_or_init(|| function.into());
    }

    pub(crate) fn is_enabled(&self) -> bool {
        self.is_enabled.load(Ordering::Relaxed)
    }

    /// False once [`StreamOrder::stop_tracking`] has been called.
    pub(crate) fn is_complete(&self) -> bool {
        self.untracked_call.get().is_none()
    }

    /// The ways in which the relation falls short of the program's order.
    pub(crate) fn gaps(&self) -> impl Iterator<Item = Gap> + use<> {
        let untracked = self.untracked_call.get().map(|call| Gap::UntrackedSynchronization { function: call.clone() });
        let overflow = self.clocks.lock().has_overflowed.then_some(Gap::TooManyStreams { most: MOST_SLOTS });
        untracked.into_iter().chain(overflow)
    }

    pub(crate) fn has_several_streams(&self) -> bool {
        self.streams.load(Ordering::Relaxed) > 1
    }

    /// New work on `stream` that also waits for `after`.
    pub(crate) fn submit_after(&self, stream: Stream, after: Option<&Timestamp>) -> Timestamp {
        self.clocks.lock().submit(stream, after)
    }

    /// The timestamp of a call that the host carries out itself, and that `waits` for all work first, or does not.
    pub(crate) fn host_call(&self, waits: bool) -> Timestamp {
        let clocks = &mut *self.clocks.lock();
        if waits {
            clocks.synchronize_all();
        }
        clocks.now()
    }

    /// Whether the host has waited for the work.
    pub(crate) fn has_ended(&self, time: &Timestamp) -> bool {
        self.clocks.lock().has_ended(time)
    }

    /// The work at `time` may set a flag. With no marker, it counts as started.
    pub(crate) fn add_flag_write(
        &self,
        time: &Timestamp,
        observers: Observers,
        start_marker: Option<&'static AtomicU32>,
    ) {
        self.clocks.lock().add_flag_write(FlagWrite { time: time.clone(), observers, start_marker });
    }

    /// The kernel at `time` may poll a flag.
    pub(crate) fn add_poller(&self, time: &Timestamp) {
        self.clocks.lock().add_poller(time);
    }

    /// The kernel at `time` dereferences pointers that it loads from memory. If it `can_log`, it logs those uses.
    pub(crate) fn add_pointer_loader(&self, time: &Timestamp, can_log: bool) {
        self.clocks.lock().add_pointer_loader(time, can_log);
    }

    /// Whether such a kernel is not ordered before the free at `time`, and would not log a use of that memory.
    pub(crate) fn may_race_unseen(&self, time: &Timestamp, is_logged: bool) -> bool {
        self.clocks.lock().may_race_unseen(time, is_logged)
    }
}

impl Stream {
    /// A stream of this context that is not being captured. A null stream is the legacy one.
    pub(crate) fn new(context: &Context, handle: CUstream) -> Self {
        let handle = if handle.is_null() { CUstream::LEGACY } else { handle };
        let is_non_blocking = || {
            let mut flags = 0;
            // SAFETY: `flags` is valid for a write, and the program is using the stream.
            let status = unsafe { context.driver().cuStreamGetFlags(handle, &mut flags) };
            status == CUresult::SUCCESS && flags & CU_STREAM_NON_BLOCKING != 0
        };
        let kind = match handle {
            CUstream::LEGACY => StreamKind::Legacy,
            CUstream::PER_THREAD => StreamKind::Blocking,
            _ if is_non_blocking() => StreamKind::NonBlocking,
            _ => StreamKind::Blocking,
        };
        Self { context: context.handle(), key: StreamKey::new(handle), kind }
    }
}
