//! Runs one cluster: blocks that are resident together and reach each other's shared memory.
//!
//! They share a host thread, so that needs no atomics. In a launch that asks for no clusters, each block is one.

use super::block::{Block, Workspace};
use super::context::{ClusterState, GridState, Listeners};
use super::memory::{Bytes, SHARED_GRANULE};
use super::stall::{Stall, Stalls};
use super::stopped_threads::StoppedThreads;
use super::warp::Failure;

pub struct Cluster<'m> {
    state: ClusterState,
    blocks: Vec<Block<'m>>,
    stall: Stall,
    listeners: Listeners<'m>,
}

/// How a turn ended.
#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Turn {
    Ended,
    Working,
    /// Some thread may be waiting for another cluster.
    Polling,
}

/// A failure, and `%ctaid` of the block that met it.
pub type BlockFailure = (Box<Failure>, [u32; 3]);

/// The coordinates of a linear index.
pub fn coordinates(index: u64, shape: [u32; 3]) -> [u32; 3] {
    let [x, y, _] = shape.map(u64::from);
    if index < x { [index as u32, 0, 0] } else { [index % x, index / x % y, index / x / y].map(|id| id as u32) }
}

impl<'m> Cluster<'m> {
    pub fn new(grid: &GridState<'m>) -> Self {
        let shared =
            (grid.resources.dynamic_shared_start + grid.launch.dynamic_shared).next_multiple_of(SHARED_GRANULE);
        let ranks = 0..grid.launch.cluster_shape().iter().product();
        Self {
            state: ClusterState::new(ranks.clone().map(|_| Bytes::zeroed(shared as usize)).collect()),
            blocks: ranks.map(|rank| Block::new(grid, rank)).collect(),
            stall: Stall::default(),
            listeners: Listeners::default(),
        }
    }

    /// Makes it the cluster with this linear index. With no tracker, shared memory keeps what was there, as on a GPU.
    pub fn start(&mut self, grid: &GridState<'m>, index: u64) {
        let (id, shape) = (coordinates(index, grid.clusters), grid.launch.cluster_shape());
        (self.state.exited, self.state.unreachable, self.stall) = Default::default();
        self.listeners.observer = grid.launch.observer.map(|observer| observer.start_cluster(index));
        if let Some(tracker) = grid.launch.tracker {
            let unwritten = &grid.shared_variables;
            self.listeners.tracker = Some(tracker.start_cluster(index, unwritten));
            self.state.has_undefined_shared = !unwritten.is_empty();
            for shared in &mut self.state.shared {
                unwritten.iter().for_each(|bytes| shared.fill_unwritten(bytes.clone()));
            }
        }
        for block in &mut self.blocks {
            let within = coordinates(block.state.rank.into(), shape);
            block.start([0, 1, 2].map(|axis| id[axis] * shape[axis] + within[axis]));
        }
    }

    /// Runs it to its end, or until a warp has used up a turn.
    pub fn run(
        &mut self,
        grid: &GridState<'m>,
        workspace: &mut Workspace<'m>,
        stalls: &Stalls,
    ) -> Result<Turn, BlockFailure> {
        let mut yielded = false;
        self.state.has_polled = false;
        while !yielded {
            for block in &mut self.blocks {
                yielded |= block
                    .run(grid, &mut self.state, &mut self.listeners, workspace)
                    .map_err(|failure| (failure, block.state.id))?;
                self.state.exited |= u32::from(block.has_ended()) << block.state.rank;
                if !grid.launch.observer.is_some_and(|observer| observer.checks_exited_blocks()) {
                    self.state.unreachable = self.state.exited;
                }
            }
            if self.state.exited.count_ones() as usize == self.blocks.len() {
                stalls.note_end();
                self.listeners = Listeners::default();
                return Ok(Turn::Ended);
            }
            if self.blocks.iter().all(Block::has_arrived) {
                self.blocks.iter_mut().for_each(|block| block.complete_cluster_barrier(&mut self.listeners.observer));
            }
            if !self.blocks.iter().any(Block::can_run) {
                self.fail_at_first_waiter()?;
            }
        }
        if self.is_deadlocked(stalls) {
            self.fail_at_first_waiter()?;
        }
        Ok(if self.state.has_polled { Turn::Polling } else { Turn::Working })
    }

    fn is_deadlocked(&mut self, stalls: &Stalls) -> bool {
        let has_progressed = std::mem::take(&mut self.state.has_progressed);
        let is_only_spinning =
            !has_progressed && self.blocks.iter_mut().flat_map(Block::warps).all(|warp| warp.only_waits());
        if has_progressed || is_only_spinning {
            self.blocks.iter_mut().flat_map(Block::warps).for_each(|warp| warp.forget_waits());
        }
        if has_progressed {
            (self.stall, self.state.waits_for_grid) = Default::default();
            stalls.note_progress();
        }
        is_only_spinning && self.stall.is_final(stalls, self.state.waits_for_grid)
    }

    /// The deadlock of its first thread that waits.
    fn fail_at_first_waiter(&mut self) -> Result<(), BlockFailure> {
        self.blocks.iter_mut().try_for_each(|block| {
            let id = block.state.id;
            block.warps().next().map_or(Ok(()), |warp| Err((warp.deadlock(), id)))
        })
    }

    pub fn waits_for_grid(&self) -> bool {
        self.state.waits_for_grid
    }

    pub fn count_threads(&mut self, stopped: &mut StoppedThreads) {
        self.blocks.iter_mut().for_each(|block| block.count_threads(stopped));
    }
}
