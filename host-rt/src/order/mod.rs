//! The order of streams, and the uses of memory that break it. A verdict rests on what the program has ordered, never
//! on what happened to run first.
//!
//! [`Order`] is told of all work and all waits (`clocks`). An allocation remembers where in that order it was made,
//! used and freed (`lifetime`). Copies are seen as they are asked for, kernels in `launch`, and replays in `graph`. What
//! a polled flag may have ordered is in `signals`.
//!
//! Locks are taken in this order: a context's state, the heap's table, a lifetime, the clocks.

mod clocks;
mod graph;
mod launch;
mod lifetime;
mod signals;
mod span;

use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ptxsan_driver::{CU_STREAM_NON_BLOCKING, CUcontext, CUevent, CUfunction, CUresult, CUstream};
use rustc_hash::FxHashMap;

use clocks::{Clocks, Gate, Role};
pub use clocks::{Point, Stream};
pub use graph::{Graph, GraphReader, Parameters};
pub(crate) use launch::Points;
pub(crate) use lifetime::Lifetime;
pub use lifetime::PoolUsage;
pub use span::Span;

use crate::Sanitizer;
use crate::in_flight::StreamKey;

/// What the program has ordered before what, in all its contexts.
#[derive(Default)]
pub struct Order {
    clocks: Mutex<Clocks>,
    /// Whether it is told of every wait. The library's callers wait where it cannot see.
    is_told: AtomicBool,
    /// The first call that may order work in a way that is not followed.
    lost_at: OnceLock<String>,
    /// Whether memory was ever allocated or freed in stream order.
    matters: AtomicBool,
    /// How many streams the program has made.
    streams: AtomicU64,
    /// Whether a report has been made in abort mode.
    has_aborted: AtomicBool,
    /// The kernels that may be launched without bounds though they are in order.
    watched: Mutex<FxHashMap<CUfunction, launch::Watched>>,
    starts: Mutex<FxHashMap<CUcontext, Option<signals::Starts>>>,
    undecided: Mutex<Vec<lifetime::Undecided>>,
}

/// A host function's place in its stream.
pub struct HostFunction {
    before: Point,
    gate: Arc<Gate>,
}

impl Order {
    /// Promises that it will be told of all work and all waits. Until then no launch is placed.
    pub fn follow(&self) {
        self.is_told.store(true, Ordering::Relaxed);
    }

    /// New work on `stream`.
    pub fn submit(&self, stream: Stream) -> Point {
        self.clocks.lock().submit(stream, None)
    }

    /// What a wait for `stream` waits for. Ask before the wait, and pass it to [`Order::ended`] after.
    pub fn tail(&self, stream: Stream) -> Point {
        self.clocks.lock().tail(stream)
    }

    /// The same for a context; with `None`, for every context.
    pub fn tail_of_context(&self, context: Option<CUcontext>) -> Point {
        self.clocks.lock().tail_of_context(context)
    }

    /// The same for an event.
    pub fn tail_of_event(&self, event: CUevent) -> Point {
        self.clocks.lock().event(event).unwrap_or_default()
    }

    /// The program has learnt that `point` has ended.
    pub fn ended(&self, point: &Point) {
        self.clocks.lock().learn(point);
    }

    /// The event now stands for all that `stream` has been given; with `None`, for nothing.
    pub fn record(&self, event: CUevent, stream: Option<Stream>) {
        let clocks = &mut *self.clocks.lock();
        let point = stream.map(|stream| clocks.submit(stream, None));
        clocks.set_event(event, point);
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

    /// A host function is about to be put in `stream`. Run it through [`Order::run_host_function`].
    pub fn host_function(&self, stream: Stream) -> HostFunction {
        let (before, gate) = self.clocks.lock().close_gate(stream);
        HostFunction { before, gate }
    }

    /// The function may tell any thread that the work before it has ended, and may wait for any.
    pub fn run_host_function(&self, function: HostFunction, run: impl FnOnce()) {
        self.ended(&function.before);
        run();
        self.clocks.lock().open_gate(&function.gate);
    }

    /// The program has called `function`, which may order work in a way that is not followed. No race is reported from
    /// now on.
    pub fn lose_track(&self, function: &str) {
        self.lost_at.get_or_init(|| function.into());
    }

    pub(crate) fn has_aborted(&self) -> bool {
        self.has_aborted.load(Ordering::Acquire)
    }
}

impl Sanitizer {
    /// A stream of this context that is not being captured. A null stream is the legacy one.
    pub fn stream(&self, handle: CUstream) -> Stream {
        let handle = if handle.is_null() { CUstream::LEGACY } else { handle };
        let is_non_blocking = || {
            let mut flags = 0;
            // SAFETY: `flags` is valid for a write, and the program is using the stream.
            let status = unsafe { self.context.driver().cuStreamGetFlags(handle, &mut flags) };
            status == CUresult::SUCCESS && flags & CU_STREAM_NON_BLOCKING != 0
        };
        let role = match handle {
            CUstream::LEGACY => Role::Legacy,
            CUstream::PER_THREAD => Role::Blocking,
            _ if is_non_blocking() => Role::NonBlocking,
            _ => Role::Blocking,
        };
        Stream { context: self.context.handle(), key: StreamKey::new(handle), role }
    }
}
