//! Runs one block: its warps in turn, and the barriers between them.
//!
//! A warp starts only when the one before it has stopped, and one that exits hands its registers on. So a kernel with
//! no barrier runs on a single warp's worth of cache.

use super::context::{BlockState, ClusterState, GridState, Listeners};
use super::mapping_cache::MappingCache;
use super::observer::Observing;
use super::registers::{Mask, each};
use super::stopped_threads::StoppedThreads;
use super::warp::{Arrival, Failure, Outcome, Votes, Warp};

/// Named barriers in a block.
pub const BARRIERS: usize = 16;
/// Warps in a warpgroup.
pub const WARPGROUP: usize = 4;
/// After the named ones, each warpgroup has one. An observer is not told of those.
const ALL_BARRIERS: usize = BARRIERS + Warps::BITS as usize / WARPGROUP;

/// A set of a block's warps, of which there are no more than a warp has lanes.
type Warps = Mask;

/// What one host thread keeps from block to block.
pub struct Workspace<'m> {
    pub mappings: MappingCache,
    pub executed: u64,
    #[expect(clippy::vec_box, reason = "warps move between here and their slots")]
    idle_warps: Vec<Box<Warp<'m>>>,
}

impl Workspace<'_> {
    pub fn new() -> Self {
        Self { mappings: MappingCache::new(), executed: 0, idle_warps: Vec::new() }
    }
}

#[derive(Clone, Copy, Default)]
struct Barrier {
    /// Warps that complete it; 0 for all.
    expected: u32,
    arrived: u32,
    waiting: Warps,
    votes: Votes,
}

/// A block's part in `barrier.cluster`.
#[derive(Clone, Copy, Default)]
struct ClusterBarrier {
    arrived: Warps,
    /// Those whose barrier has completed, and which have yet to wait for it.
    completed: Warps,
    waiting: Warps,
}

pub struct Block<'m> {
    pub state: BlockState,
    /// Empty before a warp starts and after it exits.
    slots: Vec<Option<Box<Warp<'m>>>>,
    barriers: [Barrier; ALL_BARRIERS],
    cluster_barrier: ClusterBarrier,
    alive: Warps,
    ready: Warps,
}

impl<'m> Block<'m> {
    pub fn new(grid: &GridState<'m>, rank: u32) -> Self {
        Self {
            state: BlockState { id: [0; 3], rank },
            slots: grid.thread_ids.iter().map(|_| None).collect(),
            barriers: Default::default(),
            cluster_barrier: ClusterBarrier::default(),
            alive: 0,
            ready: 0,
        }
    }

    /// Makes it the block with this `%ctaid`.
    pub fn start(&mut self, id: [u32; 3]) {
        self.state.id = id;
        (self.barriers, self.cluster_barrier) = Default::default();
        self.alive = Warps::MAX >> (Warps::BITS as usize - self.slots.len());
        self.ready = self.alive;
    }

    pub fn has_ended(&self) -> bool {
        self.alive == 0
    }

    pub fn can_run(&self) -> bool {
        self.ready != 0
    }

    /// Runs it for as long as it can, or, giving true, until a warp has used up a turn.
    pub fn run(
        &mut self,
        grid: &GridState<'m>,
        cluster: &mut ClusterState,
        listeners: &mut Listeners<'m>,
        workspace: &mut Workspace<'m>,
    ) -> Result<bool, Box<Failure>> {
        let mut yielded = false;
        while !yielded && self.ready != 0 {
            for index in 0..self.slots.len() {
                if self.ready & 1 << index != 0 {
                    yielded |= self.run_warp(index, grid, cluster, listeners, workspace)?;
                }
            }
        }
        Ok(yielded)
    }

    /// Says whether the warp used up its turn.
    fn run_warp(
        &mut self,
        index: usize,
        grid: &GridState<'m>,
        cluster: &mut ClusterState,
        listeners: &mut Listeners<'m>,
        workspace: &mut Workspace<'m>,
    ) -> Result<bool, Box<Failure>> {
        let warp = self.slots[index].get_or_insert_with(|| {
            let mut warp = workspace.idle_warps.pop().unwrap_or_else(|| Box::new(Warp::new(grid)));
            warp.start(grid, index);
            warp
        });
        let own = 1 << index;
        let outcome =
            warp.run(grid, (&self.state, cluster, listeners), &mut workspace.mappings, &mut workspace.executed)?;
        let observer = &mut listeners.observer;
        if let (Some(observer), Outcome::Arrived(arrival)) = (observer.as_mut(), &outcome)
            && arrival.id.is_none_or(|id| id < BARRIERS)
        {
            observer.warp_arrived(self.state.rank, index, arrival.id, arrival.waits);
        }
        match outcome {
            Outcome::Yielded => return Ok(true),
            Outcome::Stuck => return Err(warp.deadlock()),
            Outcome::Exited => {
                workspace.idle_warps.extend(self.slots[index].take());
                self.alive &= !own;
                self.ready &= !own;
                cluster.has_progressed = true;
                observer.iter_mut().for_each(|observer| observer.warp_exited(self.state.rank, index));
                if self.ready != self.alive {
                    (0..ALL_BARRIERS).for_each(|id| self.complete_if_due(id, observer));
                }
            }
            Outcome::Arrived(Arrival { id: Some(id), threads, waits, votes }) => {
                let barrier = &mut self.barriers[id];
                barrier.expected = threads.div_ceil(32);
                barrier.arrived += 1;
                barrier.votes.true_count += votes.true_count;
                barrier.votes.false_count += votes.false_count;
                if waits {
                    barrier.waiting |= own;
                    self.ready &= !own;
                } else {
                    warp.release(votes);
                }
                self.complete_if_due(id, observer);
            }
            Outcome::Arrived(Arrival { id: None, waits: false, votes, .. }) => {
                self.cluster_barrier.arrived |= own;
                warp.release(votes);
            }
            Outcome::Arrived(Arrival { id: None, .. }) => {
                self.cluster_barrier.waiting |= own;
                self.ready &= !own;
                self.release_waiters(observer);
            }
        }
        Ok(false)
    }

    /// A barrier does not wait for warps that have exited, but does for those that the block never had.
    fn complete_if_due(&mut self, id: usize, observer: &mut Observing<'m>) {
        let Barrier { expected, arrived, waiting, votes } = self.barriers[id];
        if (expected != 0 && arrived >= expected) || (waiting == self.alive && expected as usize <= self.slots.len()) {
            self.barriers[id] = Barrier::default();
            if let Some(observer) = observer.as_mut().filter(|_| id < BARRIERS) {
                observer.barrier_completed(self.state.rank, Some(id), waiting);
            }
            self.release(waiting, votes);
        }
    }

    fn release(&mut self, warps: Warps, votes: Votes) {
        self.ready |= warps;
        for index in each(warps) {
            if let Some(warp) = &mut self.slots[index] {
                warp.release(votes);
            }
        }
    }

    /// Whether the cluster's barrier needs nothing more of this block.
    pub fn has_arrived(&self) -> bool {
        self.alive & !self.cluster_barrier.arrived == 0
    }

    /// Completes the cluster's barrier.
    pub fn complete_cluster_barrier(&mut self, observer: &mut Observing<'m>) {
        self.cluster_barrier.completed |= std::mem::take(&mut self.cluster_barrier.arrived);
        self.release_waiters(observer);
    }

    fn release_waiters(&mut self, observer: &mut Observing<'m>) {
        let barrier = &mut self.cluster_barrier;
        let due = barrier.completed & barrier.waiting;
        barrier.completed &= !due;
        barrier.waiting &= !due;
        if let Some(observer) = observer.as_mut().filter(|_| due != 0) {
            observer.barrier_completed(self.state.rank, None, due);
        }
        self.release(due, Votes::default());
    }

    /// The warps that have started and not exited.
    pub fn warps(&mut self) -> impl Iterator<Item = &mut Warp<'m>> {
        self.slots.iter_mut().flatten().map(|warp| &mut **warp)
    }

    pub fn count_threads(&mut self, stopped: &mut StoppedThreads) {
        let block = self.state.id;
        self.warps().for_each(|warp| warp.count_threads(block, stopped));
    }
}
