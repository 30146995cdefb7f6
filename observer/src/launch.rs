//! The observer of one launch: what its clusters share.
//!
//! Clusters end in any order, but their last logs are committed in the order of their indices. So the same accesses are
//! kept and the same pairs are reported on any number of cores.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use parking_lot::Mutex;
use ptxsan_driver::{OBSERVE_BARRIERS, OBSERVE_RACES};
use ptxsan_executor::observer::{ClusterObserver, Observer, Synchronization};

use crate::clock::Clock;
use crate::cluster::{Cluster, ClusterState};
use crate::device::{Commit, Detector};
use crate::findings::{Conflicts, Findings};
use crate::job::{Job, JobKind, Kernel, Work};
use crate::log::Log;

/// Bytes of logs that may wait for an earlier cluster. Beyond them, that one loses its turn.
const MOST_WAITING: usize = 16 << 20;

pub(crate) struct Launch<'a> {
    pub detector: &'a Detector,
    pub job: Arc<Job>,
    /// All that happens before it.
    pub start: Clock,
    /// What its threads have learned of other jobs since.
    pub acquired: Mutex<Clock>,
    pub threads_per_block: u32,
    pub blocks_per_cluster: u32,
    pub has_required_threads: bool,
    pub synchronization: Synchronization,
    pub finds_races: bool,
    pub checks_barriers: bool,
    /// Whether it has written to memory that the host can read.
    pub has_signalled: AtomicBool,
    conflicts: Mutex<Conflicts>,
    ended: Mutex<Ended>,
    idle: Mutex<Vec<Box<ClusterState>>>,
}

#[derive(Default)]
struct Ended {
    /// The cluster whose turn it is.
    next: u64,
    waiting: BTreeMap<u64, Log>,
    waiting_bytes: usize,
    /// Whether some thread is committing those whose turn has come.
    is_committing: bool,
    emptied: Vec<Log>,
}

impl Detector {
    /// Has `run` launch `kernel` with an observer, and adds what that finds to `findings`.
    pub fn launch<T>(
        &self,
        work: &mut Work,
        kernel: Kernel,
        findings: &Mutex<Findings>,
        run: impl FnOnce(&dyn Observer) -> T,
    ) -> T {
        let launch = Launch {
            detector: self,
            start: work.clock.clone(),
            acquired: Mutex::default(),
            threads_per_block: kernel.threads_per_block(),
            blocks_per_cluster: kernel.blocks_per_cluster(),
            has_required_threads: kernel.module.kernels()[kernel.index].required_threads.is_some(),
            synchronization: kernel.module.kernels()[kernel.index].synchronization,
            finds_races: work.checks & OBSERVE_RACES != 0,
            checks_barriers: work.checks & OBSERVE_BARRIERS != 0,
            has_signalled: false.into(),
            conflicts: Mutex::default(),
            ended: Mutex::default(),
            idle: Mutex::default(),
            job: self.start(work, JobKind::Launch(kernel, Mutex::default())),
        };
        let outcome = run(&launch);
        let (waiting, mut conflicts) = (std::mem::take(&mut launch.ended.lock().waiting), Conflicts::default());
        waiting.values().for_each(|log| self.commit(&launch, log, Commit::Final, &mut conflicts));
        conflicts.take_from(&mut launch.conflicts.lock());
        work.clock.join(&launch.acquired.lock());
        work.clock.add_job(launch.job.epoch);
        if !conflicts.is_empty() {
            conflicts.conclude(&launch.job, work.checks, &mut findings.lock());
        }
        outcome
    }
}

impl Launch<'_> {
    /// Takes the last log of a cluster, and leaves an empty one.
    pub fn commit_in_turn(&self, index: u64, log: &mut Log, conflicts: &mut Conflicts) {
        let mut ended = self.ended.lock();
        let own = std::mem::replace(log, ended.emptied.pop().unwrap_or_default());
        ended.waiting_bytes += own.footprint();
        ended.waiting.insert(index, own);
        // With too much waiting, this thread helps, which also keeps it from adding more.
        if ended.is_committing && ended.waiting_bytes <= 2 * MOST_WAITING {
            return;
        }
        ended.is_committing = true;
        while ended
            .waiting
            .first_key_value()
            .is_some_and(|(&first, _)| first <= ended.next || ended.waiting_bytes > MOST_WAITING)
            && let Some((first, mut due)) = ended.waiting.pop_first()
        {
            (ended.next, ended.waiting_bytes) = (ended.next.max(first + 1), ended.waiting_bytes - due.footprint());
            parking_lot::MutexGuard::unlocked(&mut ended, || {
                self.detector.commit(self, &due, Commit::Final, conflicts);
                due.clear();
            });
            ended.emptied.push(due);
        }
        ended.is_committing = false;
    }

    /// Takes what a cluster has found, and keeps its state for the next.
    pub fn end_cluster(&self, mut state: Box<ClusterState>) {
        if !state.conflicts.is_empty() {
            self.conflicts.lock().take_from(&mut state.conflicts);
        }
        self.idle.lock().push(state);
    }
}

impl Observer for Launch<'_> {
    fn start_cluster(&self, index: u64) -> Box<dyn ClusterObserver + '_> {
        let state = self.idle.lock().pop();
        Box::new(Cluster::new(self, index, state.unwrap_or_default()))
    }

    fn checks_exited_blocks(&self) -> bool {
        self.finds_races
    }
}
