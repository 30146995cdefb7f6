//! Runs one block: its warps in turn, and the barriers between them.
//!
//! A warp starts only when the one before it has stopped, and one that exits hands its registers on. So a kernel with
//! no barrier runs on a single warp's worth of cache.

use super::context::{BlockState, GridState};
use super::memory::{Bytes, MappingCache, SHARED_GRANULE};
use super::warp::{Arrival, Failure, Outcome, Tally, Warp};

/// Named barriers in a block.
pub const BARRIERS: usize = 16;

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
    /// One bit for each warp that waits at it.
    waiting: u64,
    tally: Tally,
}

pub struct Block<'m> {
    pub state: BlockState,
    /// Empty before a warp starts and after it exits.
    seats: Vec<Option<Box<Warp<'m>>>>,
    barriers: [Barrier; BARRIERS],
    /// One bit for each warp.
    alive: u64,
    ready: u64,
}

impl<'m> Block<'m> {
    pub fn new(grid: &GridState<'m>) -> Self {
        let shared = (grid.needs.dynamic_shared_start + grid.launch.dynamic_shared).next_multiple_of(SHARED_GRANULE);
        Self {
            state: BlockState { id: [0; 3], shared: Bytes::zeroed(shared as usize) },
            seats: grid.thread_ids.iter().map(|_| None).collect(),
            barriers: Default::default(),
            alive: 0,
            ready: 0,
        }
    }

    /// Makes it the block with this linear index. As on a GPU, shared memory keeps what was there.
    pub fn start(&mut self, grid: &GridState<'m>, index: u64) {
        let [x, y, _] = grid.launch.grid.map(u64::from);
        self.state.id = [index % x, index / x % y, index / x / y].map(|id| id as u32);
        self.barriers = Default::default();
        self.alive = (1 << self.seats.len()) - 1;
        self.ready = self.alive;
    }

    /// Runs it to its end, or, giving false, until a warp has used up a turn.
    pub fn run(&mut self, grid: &GridState<'m>, workspace: &mut Workspace<'m>) -> Result<bool, Box<Failure>> {
        let mut yielded = false;
        while !yielded && self.alive != 0 {
            if self.ready == 0
                && let Some(warp) = self.seats.iter().flatten().next()
            {
                return Err(warp.deadlock());
            }
            for index in 0..self.seats.len() {
                if self.ready & 1 << index != 0 {
                    yielded |= self.run_warp(index, grid, workspace)?;
                }
            }
        }
        Ok(self.alive == 0)
    }

    /// Says whether the warp used up its turn.
    fn run_warp(
        &mut self,
        index: usize,
        grid: &GridState<'m>,
        workspace: &mut Workspace<'m>,
    ) -> Result<bool, Box<Failure>> {
        let warp = self.seats[index].get_or_insert_with(|| {
            let mut warp = workspace.idle_warps.pop().unwrap_or_else(|| Box::new(Warp::new(grid)));
            warp.start(grid, index);
            warp
        });
        match warp.run(grid, &mut self.state, &mut workspace.mappings, &mut workspace.executed)? {
            Outcome::Yielded => return Ok(true),
            Outcome::Stuck => return Err(warp.deadlock()),
            Outcome::Exited => {
                workspace.idle_warps.extend(self.seats[index].take());
                self.alive &= !(1 << index);
                self.ready &= !(1 << index);
                if let Some(id) = self.barriers.iter().position(|barrier| barrier.waiting == self.alive) {
                    self.complete(id);
                }
            }
            Outcome::Arrived(Arrival { id, threads, waits, tally }) => {
                let barrier = &mut self.barriers[id];
                barrier.expected = threads.div_ceil(32);
                barrier.arrived += 1;
                barrier.tally.ayes += tally.ayes;
                barrier.tally.noes += tally.noes;
                if waits {
                    barrier.waiting |= 1 << index;
                    self.ready &= !(1 << index);
                } else {
                    warp.release(tally);
                }
                if barrier.arrived == barrier.expected || barrier.waiting == self.alive {
                    self.complete(id);
                }
            }
        }
        Ok(false)
    }

    fn complete(&mut self, id: usize) {
        let barrier = std::mem::take(&mut self.barriers[id]);
        self.ready |= barrier.waiting;
        for index in super::registers::each(barrier.waiting as u32) {
            if let Some(warp) = &mut self.seats[index] {
                warp.release(barrier.tally);
            }
        }
    }
}
