//! Tells when threads spin at a barrier that can never complete.
//!
//! Threads wait for an `mbarrier` or for their grid in a loop of the program's own, so they never block. A cluster's
//! round is spent spinning when each of its threads is blocked or has found such a barrier incomplete, and none has exited,
//! changed memory that others can see, or polled the host's memory. Nothing outside can complete an `mbarrier`; only
//! another cluster can complete the grid's barrier.
//!
//! Such a loop may still give up by itself. So after [`STALL_TIME`] the clocks leap ahead, which ends every timed wait,
//! and the verdict comes only after as long again.

use std::sync::LazyLock;
use std::sync::atomic::{AtomicU64, Ordering::Relaxed};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

const STALL_TIME: Duration = Duration::from_millis(500);
/// However slow the host is, a stall lasts this many rounds.
const ROUNDS: u32 = 4;
const LEAP: Duration = Duration::from_secs(24 * 3600);

static EPOCH: LazyLock<Instant> = LazyLock::new(Instant::now);
static LEAPS: AtomicU64 = AtomicU64::new(0);

/// What the device's clocks read.
pub fn nanoseconds() -> u64 {
    (EPOCH.elapsed().as_nanos() as u64).wrapping_add(LEAPS.load(Relaxed).wrapping_mul(LEAP.as_nanos() as u64))
}

/// The rounds spent spinning of one cluster since its last progress.
#[derive(Default)]
pub struct Stall {
    rounds: u32,
    since: Option<Instant>,
    has_leapt: bool,
    /// [`GridProgress::progress`], when they began.
    progress: u64,
    is_counted: bool,
}

/// The stalls of a cooperative grid; in any other, clusters stall alone.
pub struct Stalls(Option<Mutex<GridProgress>>);

struct GridProgress {
    /// Changes whenever a cluster gets further.
    progress: u64,
    unfinished: u64,
    /// Clusters that have timed out since the last progress.
    stalled: u64,
}

impl Stalls {
    pub fn new(clusters: u64, is_cooperative: bool) -> Self {
        Self(is_cooperative.then(|| Mutex::new(GridProgress { progress: 0, unfinished: clusters, stalled: 0 })))
    }

    pub fn note_progress(&self) {
        self.note(0);
    }

    pub fn note_end(&self) {
        self.note(1);
    }

    fn note(&self, ended: u64) {
        if let Some(mut grid) = self.0.as_ref().map(Mutex::lock) {
            *grid = GridProgress { progress: grid.progress + 1, unfinished: grid.unfinished - ended, stalled: 0 };
        }
    }
}

impl Stall {
    /// Counts a round spent spinning, and says whether no more are worth running.
    pub fn is_final(&mut self, stalls: &Stalls, waits_for_grid: bool) -> bool {
        let Some(mut grid) = stalls.0.as_ref().filter(|_| waits_for_grid).map(Mutex::lock) else {
            let is_over = self.has_timed_out();
            if is_over && !self.has_leapt {
                LEAPS.fetch_add(1, Relaxed);
                *self = Self { has_leapt: true, ..Self::default() };
                return false;
            }
            return is_over;
        };
        // Cooperative groups wait for the grid with no time limit.
        if self.progress != grid.progress {
            *self = Self { progress: grid.progress, ..Self::default() };
        }
        if self.has_timed_out() && !std::mem::replace(&mut self.is_counted, true) {
            grid.stalled += 1;
        }
        grid.stalled == grid.unfinished
    }

    fn has_timed_out(&mut self) -> bool {
        self.rounds = self.rounds.saturating_add(1);
        self.since.get_or_insert_with(Instant::now).elapsed() > STALL_TIME && self.rounds > ROUNDS
    }
}
