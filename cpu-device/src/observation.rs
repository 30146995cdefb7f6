//! Which work is observed, and what happens before each piece of it.
//!
//! Clocks are made as the work runs, which is always after all that it waits for. They rest on what the program has asked
//! for, and not on what happened to run first.

use std::cell::Cell;
use std::sync::{Arc, LazyLock, OnceLock};

use ptxsan_driver::{OBSERVE_BARRIERS, OBSERVE_RACES, Staging};
use ptxsan_observer::{Clock, Definedness, Detector, Pending};

/// One for all contexts, since they share an address space.
pub static DETECTOR: LazyLock<Detector> = LazyLock::new(Detector::default);
pub static DEFINEDNESS: LazyLock<Definedness> = LazyLock::new(Definedness::default);

/// The checks that [`DETECTOR`] makes.
pub const DETECTED: u32 = OBSERVE_RACES | OBSERVE_BARRIERS;

thread_local! {
    /// What the copies that this thread submits are part of.
    pub static STAGING: Cell<Option<Staging>> = const { Cell::new(None) };
    /// The tag and the checks of the work that this thread submits.
    pub static REQUEST: Cell<(u64, u32)> = const { Cell::new((0, 0)) };
}

/// A queued job and all that happens before it, once it has run.
pub type EndClock = Arc<OnceLock<Clock>>;

/// What is known of a job when it is submitted.
pub struct Submission {
    work: ptxsan_observer::Work,
    _pending: Option<Pending<'static>>,
}

impl Submission {
    /// `slot` names the stream.
    pub fn new(slot: u64) -> Self {
        let (tag, checks) = REQUEST.get();
        let (_pending, clock) = (checks & DETECTED != 0).then(|| DETECTOR.submit()).unzip();
        Self { work: ptxsan_observer::Work { slot, clock: clock.unwrap_or_default(), tag, checks }, _pending }
    }

    /// Runs the job, which also follows `before`, and gives its clock.
    pub fn run(mut self, before: &Clock, job: impl FnOnce(&mut ptxsan_observer::Work)) -> Clock {
        self.work.clock.join(before);
        job(&mut self.work);
        self.work.clock
    }
}

/// Calls what may tell the host of all the work before it, and may wait for the host.
pub fn with_host(clock: &mut Clock, call: impl FnOnce()) {
    DETECTOR.synchronize(clock);
    let request = REQUEST.take();
    call();
    REQUEST.set(request);
    clock.join(&DETECTOR.known_to_host());
}
