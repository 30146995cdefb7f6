//! Sparse vector clocks, over the hierarchy of streams, blocks, warps and lanes.
//!
//! One entry stands for all jobs of a stream up to a tick, or for all accesses of a block or a warp before a time. Times
//! count the synchronizations of one cluster.

use ptxsan_executor::observer::{LANES, Mask, Row, lanes_where};

use crate::trie::{Join, Trie};

/// Identifies a job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Epoch {
    /// Its stream, or its branch of a graph. The jobs of a slot happen one after another.
    pub slot: u64,
    /// Jobs are numbered from 1 as they start, in all slots together.
    pub tick: u32,
}

/// A block of a launch.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Block {
    /// The launch's tick.
    pub job: u32,
    /// Its cluster's index times the cluster's size, plus its rank.
    pub index: u32,
}

/// Who makes an access within a block. Asynchronous copies are not in their thread's program order, so they count as warps
/// of their own.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) struct Agent(u16);

/// The kinds of asynchronous access that a thread waits for apart from each other.
#[derive(Clone, Copy)]
pub(crate) enum Copies {
    Plain,
    BulkReads,
    BulkWrites,
}

impl Copies {
    pub const ALL: [Self; 3] = [Self::Plain, Self::BulkReads, Self::BulkWrites];
}

impl Agent {
    const WHOLE_BLOCK: Self = Self(u16::MAX);
    const FIRST_MBARRIER: usize = 5 * LANES;

    pub fn warp(warp: usize) -> Self {
        Self(warp as u16)
    }

    pub fn copies(warp: usize, kind: Copies) -> Self {
        Self(((1 + kind as usize) * LANES + warp) as u16)
    }

    /// The `wgmma` instructions of a warp.
    pub fn wgmma(warp: usize) -> Self {
        Self(((1 + Copies::ALL.len()) * LANES + warp) as u16)
    }

    /// The copies that signal the cluster's mbarrier with this number.
    pub fn signalling(mbarrier: usize) -> Self {
        Self((Self::FIRST_MBARRIER + mbarrier).min(usize::from(u16::MAX - 1)) as u16)
    }

    pub fn is_copy(self) -> bool {
        usize::from(self.0) >= LANES
    }
}

impl Join for u32 {
    fn join(&self, other: &Self) -> Self {
        *self.max(other)
    }
}

impl Join for [u32; LANES] {
    fn join(&self, other: &Self) -> Self {
        std::array::from_fn(|lane| self[lane].max(other[lane]))
    }
}

/// All that is known to have happened. It is cheap to clone, and clocks that are equal by `==` hold the same.
#[derive(Clone, Default, PartialEq)]
pub struct Clock {
    groups: Trie<u32>,
    lanes: Trie<[u32; LANES]>,
}

/// No job has the tick 0, so these keys are not those of slots.
fn key(block: Block, agent: Agent) -> u128 {
    u128::from(block.job) << 64 | u128::from(block.index) << 16 | u128::from(agent.0)
}

impl Clock {
    /// Adds all that `other` holds.
    #[inline]
    pub fn join(&mut self, other: &Self) {
        self.groups.join(&other.groups);
        self.lanes.join(&other.lanes);
    }

    /// Whether it holds nothing.
    pub fn is_empty(&self) -> bool {
        self.groups.is_empty() && self.lanes.is_empty()
    }

    fn raise(&mut self, key: u128, time: u32) {
        if self.groups.get(key).map_or(time > 0, |&known| known < time) {
            self.groups.join(&Trie::single(key, time));
        }
    }

    pub(crate) fn add_job(&mut self, job: Epoch) {
        self.raise(job.slot.into(), job.tick);
    }

    pub(crate) fn has_job(&self, job: Epoch) -> bool {
        self.groups.get(job.slot.into()).is_some_and(|&tick| tick >= job.tick)
    }

    /// Adds what the block's threads did before `time`.
    pub(crate) fn add_block(&mut self, block: Block, time: u32) {
        self.raise(key(block, Agent::WHOLE_BLOCK), time);
    }

    /// Adds what these lanes did before `time`.
    pub(crate) fn add_lanes(&mut self, block: Block, agent: Agent, lanes: Mask, time: u32) {
        if lanes == Mask::MAX {
            self.raise(key(block, agent), time);
        } else if time > 0 {
            let times = Row::from_fn(|lane| time * (lanes >> lane & 1));
            self.lanes.join(&Trie::single(key(block, agent), times.0));
        }
    }

    /// The lanes of which it holds what they did at `time`.
    pub(crate) fn lanes_at(&self, block: Block, agent: Agent, time: u32) -> Mask {
        let has = |agent| self.groups.get(key(block, agent)).is_some_and(|&known| known > time);
        if has(agent) || !agent.is_copy() && has(Agent::WHOLE_BLOCK) {
            return Mask::MAX;
        }
        self.lanes.get(key(block, agent)).map_or(0, |times| lanes_where(|lane| times[lane] > time))
    }
}
