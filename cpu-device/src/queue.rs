//! Runs queued jobs in order, as late as possible, so that a missing synchronization shows.
//!
//! A job runs when a thread waits for it, on that thread, along with all that it depends on and nothing else.
//! Programs also poll, or wait where we cannot see (on mapped memory, or for a host function to signal them). For
//! them each busy queue has a worker thread, which runs the jobs that were polled for, or left for [`START_DELAY`].

use std::collections::VecDeque;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock};
use std::time::Duration;

use parking_lot::{Condvar, Mutex, MutexGuard};
use ptxsan_observer::Clock;

use crate::observation::{DETECTOR, EndClock};

const START_DELAY: Duration = Duration::from_millis(250);
/// As on a GPU, submitting to a queue this deep waits for its oldest job.
const DEPTH: u64 = 1024;

/// The moment at which a queue's first `count` jobs are done.
#[derive(Clone)]
pub struct SyncPoint {
    queue: Arc<Queue>,
    count: u64,
    end: EndClock,
}

struct Job {
    after: Vec<SyncPoint>,
    /// The clocks of the job before it, and its own.
    ends: [EndClock; 2],
    run: Box<dyn FnOnce(&Clock) -> Clock + Send>,
}

#[derive(Default)]
struct State {
    pending: VecDeque<Job>,
    running: bool,
    submitted: u64,
    polled: u64,
    has_worker: bool,
    last_end: EndClock,
}

pub struct Queue {
    state: Mutex<State>,
    done: AtomicU64,
    progress: Condvar,
    poll: Condvar,
    start_delay: Duration,
}

impl Queue {
    pub fn new() -> Arc<Self> {
        Self::with_start_delay(START_DELAY)
    }

    fn with_start_delay(start_delay: Duration) -> Arc<Self> {
        let (progress, poll) = Default::default();
        Arc::new(Self { state: Mutex::default(), done: AtomicU64::new(0), progress, poll, start_delay })
    }

    /// The moment at which all that has been submitted is done.
    pub fn tail(self: &Arc<Self>) -> SyncPoint {
        let state = self.state.lock();
        SyncPoint { queue: self.clone(), count: state.submitted, end: state.last_end.clone() }
    }

    /// Runs the first `count` jobs.
    fn run_until(self: &Arc<Self>, count: u64) {
        if self.done.load(Ordering::Acquire) < count {
            SyncPoint { queue: self.clone(), count, end: EndClock::default() }.wait();
        }
    }

    /// Queues `run`, which must not panic, behind the earlier jobs and the points in `after`. It is given the clock of all
    /// those, and gives its own.
    pub fn submit(
        self: &Arc<Self>,
        after: Vec<SyncPoint>,
        run: impl FnOnce(&Clock) -> Clock + Send + 'static,
    ) -> SyncPoint {
        let (mut state, end) = (self.state.lock(), EndClock::default());
        let ends = [std::mem::replace(&mut state.last_end, end.clone()), end.clone()];
        state.pending.push_back(Job { after, ends, run: Box::new(run) });
        state.submitted += 1;
        if !state.has_worker {
            let queue = self.clone();
            state.has_worker =
                std::thread::Builder::new().name("ptxsan-stream".into()).spawn(|| queue.run_worker()).is_ok();
        }
        let count = state.submitted;
        drop(state);
        self.run_until(count.saturating_sub(DEPTH));
        SyncPoint { queue: self.clone(), count, end }
    }

    /// The worker exits only after an idle period, so that a submit followed by a wait does not start a thread each time.
    fn run_worker(self: Arc<Self>) {
        let (mut state, mut timed_out) = (self.state.lock(), false);
        while !(timed_out && state.pending.is_empty()) {
            let overdue = state.submitted;
            let is_unpolled = |state: &mut State| state.polled <= self.done.load(Ordering::Acquire);
            timed_out = self.poll.wait_while_for(&mut state, is_unpolled, self.start_delay).timed_out();
            let count = if timed_out { overdue } else { state.polled };
            MutexGuard::unlocked(&mut state, || self.run_until(count));
        }
        state.has_worker = false;
    }

    /// Runs the next job if fewer than `count` are done, or returns a dependency of it that must be reached first.
    fn step(&self, count: u64) -> Option<SyncPoint> {
        let mut state = self.state.lock();
        if self.done.load(Ordering::Acquire) >= count {
            return None;
        }
        if state.running {
            self.progress.wait(&mut state);
            return None;
        }
        if let Some(first) = state.pending.front()?.after.iter().find(|point| !point.is_reached()) {
            return Some(first.clone());
        }
        let Job { after, ends: [previous, end], run } = state.pending.pop_front()?;
        state.running = true;
        MutexGuard::unlocked(&mut state, || {
            let mut before = previous.get().cloned().unwrap_or_default();
            after.into_iter().for_each(|point| before.join(&point.clock()));
            end.get_or_init(|| run(&before));
        });
        state.running = false;
        self.done.fetch_add(1, Ordering::Release);
        self.progress.notify_all();
        None
    }
}

impl SyncPoint {
    /// One that stands for work which has been done.
    pub fn reached(clock: Clock) -> Self {
        static IDLE: LazyLock<Arc<Queue>> = LazyLock::new(Queue::new);
        Self { queue: IDLE.clone(), count: 0, end: Arc::new(clock.into()) }
    }

    /// All that happens before it, once it is reached.
    pub fn clock(&self) -> Clock {
        self.end.get().cloned().unwrap_or_default()
    }

    pub fn is_reached(&self) -> bool {
        self.queue.done.load(Ordering::Acquire) >= self.count
    }

    /// Tells the program whether it is reached. If not, it soon will be, though this thread is never held up.
    pub fn poll(&self) -> bool {
        if self.is_reached() {
            DETECTOR.synchronize(&self.clock());
            return true;
        }
        let mut state = self.queue.state.lock();
        state.polled = state.polled.max(self.count);
        self.queue.poll.notify_one();
        false
    }

    /// Waits for it on the program's behalf, which orders all that the program submits later.
    pub fn synchronize(&self) {
        self.wait();
        DETECTOR.synchronize(&self.clock());
    }

    pub fn wait(&self) {
        let mut goals = vec![self.clone()];
        while let Some(goal) = goals.last() {
            if goal.is_reached() {
                goals.pop();
            } else {
                goals.extend(goal.queue.step(goal.count));
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn without_timeout() -> Arc<Queue> {
        Queue::with_start_delay(Duration::from_secs(3600))
    }

    #[test]
    fn waiting_runs_only_what_the_point_depends_on() {
        let log = Arc::new(Mutex::new(String::new()));
        let note = |letter| {
            let log = log.clone();
            move |before: &Clock| (log.lock().push(letter), before.clone()).1
        };
        let (first, second) = (without_timeout(), without_timeout());
        let b = second.submit(vec![], note('b'));
        let a = first.submit(vec![], note('a'));
        first.submit(vec![], note('x'));
        let c = second.submit(vec![a], note('c'));
        second.submit(vec![], note('y'));
        assert!(!b.is_reached());
        c.wait();
        assert_eq!(*log.lock(), "bac");
    }

    #[test]
    fn polling_makes_progress() {
        let before = without_timeout().submit(vec![], Clock::clone);
        let point = without_timeout().submit(vec![before.clone()], Clock::clone);
        assert!(!point.poll());
        while !point.poll() {
            std::thread::yield_now();
        }
        assert!(before.is_reached());
    }

    #[test]
    fn a_job_that_nobody_asks_for_runs_in_the_end() {
        let (sender, receiver) = std::sync::mpsc::channel();
        Queue::with_start_delay(Duration::ZERO)
            .submit(vec![], move |before| (sender.send(7).unwrap(), before.clone()).1);
        assert_eq!(receiver.recv(), Ok(7));
    }

    #[test]
    fn a_full_queue_runs_its_oldest_job() {
        let queue = without_timeout();
        let points: Vec<_> = (0..=DEPTH).map(|_| queue.submit(vec![], Clock::clone)).collect();
        assert!(points[0].is_reached() && !points[1].is_reached());
    }
}
