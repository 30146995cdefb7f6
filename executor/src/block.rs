//! Runs one block: its warps in turn, and the barriers between them.
//!
//! A warp starts only when the one before it has stopped, and one that exits hands its registers on. So a kernel with
//! no barrier runs on a single warp's worth of cache.

use super::context::{BlockState, ClusterState, GridState};
use super::mapping_cache::MappingCache;
use super::registers::{Mask, each};
use super::stopped_threads::StoppedThreads;
use super::warp::{Arrival, Failure, Outcome, Tally, Warp};

/// Named barriers in a block.
pub const BARRIERS: usize = 16;

/// A set of a block's warps, of which there are no more than a warp has lanes.
type Warps = Mask;

/// What one host thread keeps from block to block.
pub struct Workspace<'m> {
    pub mappings: MappingCache,
    pub executed: u64,
    #[expect(clippy::vec_box, reason = "warps move between here and their seats")]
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
    tally: Tally,
}

/// A block's part in `barrier.cluster`.
#[derive(Clone, Copy, Default)]
struct ClusterBarrier {
    arrived: Warps,
    /// Those whose arrival was answered, and which have yet to wait for it.
    answered: Warps,
    waiting: Warps,
}

pub struct Block<'m> {
    pub state: BlockState,
    /// Empty before a warp starts and after it exits.
    seats: Vec<Option<Box<Warp<'m>>>>,
    barriers: [Barrier; BARRIERS],
    cluster_barrier: ClusterBarrier,
    alive: Warps,
    ready: Warps,
}

impl<'m> Block<'m> {
    pub fn new(grid: &GridState<'m>, rank: u32) -> Self {
        Self {
            state: BlockState { id: [0; 3], rank },
            seats: grid.thread_ids.iter().map(|_| None).collect(),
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
        self.alive = Warps::MAX >> (Warps::BITS as usize - self.seats.len());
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
        workspace: &mut Workspace<'m>,
    ) -> Result<bool, Box<Failure>> {
        let mut yielded = false;
        while !yielded && self.ready != 0 {
            for index in 0..self.seats.len() {
                if self.ready & 1 << index != 0 {
                    yielded |= self.run_warp(index, grid, cluster, workspace)?;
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
        workspace: &mut Workspace<'m>,
    ) -> Result<bool, Box<Failure>> {
        let warp = self.seats[index].get_or_insert_with(|| {
            let mut warp = workspace.idle_warps.pop().unwrap_or_else(|| Box::new(Warp::new(grid)));
            warp.start(grid, index);
            warp
        });
        let own = 1 << index;
        match warp.run(grid, (&self.state, cluster), &mut workspace.mappings, &mut workspace.executed)? {
            Outcome::Yielded => return Ok(true),
            Outcome::Stuck => return Err(warp.deadlock()),
            Outcome::Exited => {
                workspace.idle_warps.extend(self.seats[index].take());
                self.alive &= !own;
                self.ready &= !own;
                cluster.has_progressed = true;
                if self.ready != self.alive {
                    (0..BARRIERS).for_each(|id| self.complete_if_due(id));
                }
            }
            Outcome::Arrived(Arrival { id: Some(id), threads, waits, tally }) => {
                let barrier = &mut self.barriers[id];
                barrier.expected = threads.div_ceil(32);
                barrier.arrived += 1;
                barrier.tally.ayes += tally.ayes;
                barrier.tally.noes += tally.noes;
                if waits {
                    barrier.waiting |= own;
                    self.ready &= !own;
                } else {
                    warp.release(tally);
                }
                self.complete_if_due(id);
            }
            Outcome::Arrived(Arrival { id: None, waits: false, tally, .. }) => {
                self.cluster_barrier.arrived |= own;
                warp.release(tally);
            }
            Outcome::Arrived(Arrival { id: None, .. }) => {
                self.cluster_barrier.waiting |= own;
                self.ready &= !own;
                self.release_answered();
            }
        }
        Ok(false)
    }

    /// A barrier does not wait for warps that have exited, but does for those that the block never had.
    fn complete_if_due(&mut self, id: usize) {
        let Barrier { expected, arrived, waiting, tally } = self.barriers[id];
        if (expected != 0 && arrived >= expected) || (waiting == self.alive && expected as usize <= self.seats.len()) {
            self.barriers[id] = Barrier::default();
            self.release(waiting, tally);
        }
    }

    fn release(&mut self, warps: Warps, tally: Tally) {
        self.ready |= warps;
        for index in each(warps) {
            if let Some(warp) = &mut self.seats[index] {
                warp.release(tally);
            }
        }
    }

    /// Whether the cluster's barrier needs nothing more of this block.
    pub fn has_arrived(&self) -> bool {
        self.alive & !self.cluster_barrier.arrived == 0
    }

    /// Completes the cluster's barrier.
    pub fn answer(&mut self) {
        self.cluster_barrier.answered |= std::mem::take(&mut self.cluster_barrier.arrived);
        self.release_answered();
    }

    fn release_answered(&mut self) {
        let barrier = &mut self.cluster_barrier;
        let due = barrier.answered & barrier.waiting;
        barrier.answered &= !due;
        barrier.waiting &= !due;
        self.release(due, Tally::default());
    }

    /// The warps that have started and not exited.
    pub fn warps(&mut self) -> impl Iterator<Item = &mut Warp<'m>> {
        self.seats.iter_mut().flatten().map(|warp| &mut **warp)
    }

    pub fn count_threads(&mut self, stopped: &mut StoppedThreads) {
        let block = self.state.id;
        self.warps().for_each(|warp| warp.count_threads(block, stopped));
    }
}
