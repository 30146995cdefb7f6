//! One context under check. [`Sanitizer`] owns what exists once for each context, and passes the rest to the
//! [`Runtime`]. Each file here holds one group of its calls.

mod descriptors;
mod device_heap;
mod drain;
mod in_flight;
mod launch;
mod memory;
mod modules;
mod panic_message;
mod pending;
mod stack_limit;
mod stopped;
mod stream_order;

use std::collections::VecDeque;
use std::sync::{Arc, Once, Weak};
use std::time::Instant;

use parking_lot::Mutex;
use ptxsan_abi::ring;
use ptxsan_driver::CUcontext;
use ptxsan_instrument::SiteTable;
use rustc_hash::FxHashMap;

use device_heap::DeviceHeap;
pub use drain::Drained;
use drain::Slot;
use in_flight::InFlight;
use stack_limit::StackLimit;
use stream_order::LaunchTimes;

use crate::context::{Context, Entered};
use crate::decode::RawReport;
use crate::error::Result;
use crate::module::LaunchRecord;
use crate::observation::Modules;
use crate::order::StartMarkers;
use crate::report::status_line;
use crate::ring::Ring;
use crate::runtime::Runtime;

#[derive(Default)]
struct State {
    /// `None` once the context is closed.
    ring: Option<Ring>,
    /// The table of the module whose id is one more than the index.
    modules: Vec<Weak<SiteTable>>,
    /// Whether any of them may continue after a report.
    may_continue: bool,
    /// The recent launches, oldest first.
    launches: VecDeque<LaunchRecord>,
    last_launch: u64,
    launch_times: LaunchTimes,
    in_flight: InFlight,
    device_heap: DeviceHeap,
    /// The ring's published slots, by their numbers.
    slots: FxHashMap<u32, Slot>,
    /// The slots that are published and not yet reported, and when each was first seen so.
    waiting_since: FxHashMap<u32, (ring::Report, Instant)>,
    /// The source lines of what the CPU device has found.
    observed_modules: Modules,
    dropped: u32,
    aborted: bool,
}

impl State {
    fn raw(&self, report: ring::Report, hits: Option<u64>) -> RawReport {
        let named = |launch: &&LaunchRecord| match report.launch {
            0 => launch.kernel.module.id == report.module,
            id => launch.id == id,
        };
        let launches = self.launches.iter().filter(named).cloned().collect();
        RawReport { report, hits, table: self.table(report.module), launches, blocks: self.blocks_of(&report) }
    }

    /// The table of the module with this id, while anything needs it.
    fn table(&self, module: u64) -> Option<Arc<SiteTable>> {
        self.modules.get((module as usize).wrapping_sub(1)).and_then(Weak::upgrade)
    }
}

/// The checks of one context. Any thread may call it, whichever context is current there.
///
/// Dropping it makes no call to the driver, which at exit may be gone; [`Sanitizer::close`] gives its memory back.
pub struct Sanitizer {
    runtime: Arc<Runtime>,
    context: Arc<Context>,
    /// The device address of the shadow's root.
    shadow: u64,
    start_markers: Option<StartMarkers>,
    state: Mutex<State>,
    stack_limit: Mutex<StackLimit>,
    /// Held while a variable is adopted, since several modules may name it.
    adopting: Mutex<()>,
}

impl Sanitizer {
    /// Sets up a shadow and a ring in the context.
    ///
    /// # Safety
    /// `context` must belong to the runtime's driver, and stay alive until [`Sanitizer::close`] or the process's end.
    pub unsafe fn new(runtime: Arc<Runtime>, context: CUcontext) -> Result<Self> {
        static TIMEOUT_WARNING: Once = Once::new();
        let Runtime { driver, settings, reporter, .. } = &*runtime;
        // SAFETY: the caller promises a live context.
        let context = Arc::new(unsafe { Context::new(driver.clone(), context) }?);
        let ring = Ring::new(&context.enter()?, settings.max_reports)?;
        runtime.checks.add_context(&context)?;
        let start_markers = runtime.order.is_enabled().then(|| StartMarkers::new(&context)).flatten();
        let shadow = runtime.allocations.add_context(&context)?;
        if settings.timeout.is_some_and(|timeout| !driver.set_timeout(context.handle(), timeout)) {
            TIMEOUT_WARNING.call_once(|| reporter.say("ptxsan: --timeout has no effect on a GPU"));
        }
        if settings.shows_progress {
            status_line::start(reporter, driver);
        }
        let state = Mutex::new(State { ring: Some(ring), ..State::default() });
        Ok(Self {
            runtime,
            context,
            shadow,
            start_markers,
            state,
            stack_limit: Mutex::default(),
            adopting: Mutex::default(),
        })
    }

    /// The checks that all contexts share.
    pub fn runtime(&self) -> &Arc<Runtime> {
        &self.runtime
    }

    /// Makes its context current.
    pub fn enter(&self) -> Result<Entered<'_>> {
        self.context.enter()
    }

    /// Frees all that was allocated in the context, leaks included. Drain first; call it while the context lives.
    pub fn close(&self) {
        let mut state = self.state.lock();
        let Some(ring) = state.ring.take() else { return };
        state.launches.clear();
        self.runtime.heap.close_context(&self.context);
        let tables = self.runtime.descriptors.remove_context(&self.context);
        if let Ok(entered) = self.context.enter() {
            tables.into_iter().for_each(|tables| entered.release(tables));
            state.in_flight.release(&entered);
            state.device_heap.release(&entered);
            ring.release(&entered);
        }
        self.context.close();
    }

    /// Leaves the context's freed memory as the driver gave it. Call it before the driver may destroy the context.
    pub fn remove_guards(&self) {
        self.runtime.quarantine.unprotect_all(&self.context);
    }

    /// Forgets a context that has been destroyed, and all that was allocated in it, with no call into it.
    pub fn abandon(&self) {
        let mut state = self.state.lock();
        state.ring = None;
        state.launches.clear();
        state.device_heap = DeviceHeap::default();
        self.runtime.descriptors.remove_context(&self.context);
        self.runtime.heap.forget_context(&self.context);
    }
}
