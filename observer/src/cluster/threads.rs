//! What happens before each thread of a cluster.
//!
//! Barriers of a whole block or a whole warp are kept as one time each. All else goes into clocks, which lanes share for as
//! long as they have synchronized alike. In most kernels those stay empty.

use std::ops::Range;

use ptxsan_executor::observer::{LANES, Mask, Row, Threads, each};
use ptxsan_ptx::op::{Fence, FenceKind, Scope};
use smallvec::{SmallVec, smallvec};

use crate::clock::{Agent, Block, Clock, Copies};
use crate::job::SiteId;
use crate::launch::Launch;
use crate::log::Segment;

/// The scopes that are told apart: the block, the cluster, and all beyond.
pub const LEVELS: usize = 3;
pub const WIDEST: usize = LEVELS - 1;

pub fn level(scope: Scope) -> usize {
    (scope as usize).min(WIDEST)
}

/// All that happened before a fence: the clock, and what each lane itself did before the time.
#[derive(Clone, Default, PartialEq)]
pub struct Fenced {
    clock: Clock,
    time: u32,
}

impl Fenced {
    pub fn is_empty(&self) -> bool {
        self.time == 0 && self.clock.is_empty()
    }
}

/// A barrier passes all of it on, so the fence that goes with an atomic may be another thread's, on the barrier's other
/// side. That is how grids are commonly synchronized.
#[derive(Clone, Default, PartialEq)]
pub struct ThreadClocks {
    /// What happens before the thread.
    pub current: Clock,
    /// By level, what a relaxed write releases.
    pub fenced: [Fenced; LEVELS],
    /// By level, what relaxed reads have seen released, and a fence acquires.
    pub seen: [Clock; LEVELS],
    /// By kind, the time before which the thread's own copies are done.
    pub waited: [u32; Copies::ALL.len()],
}

impl ThreadClocks {
    /// `other` is a [snapshot](Clocks::snapshot).
    pub fn join(&mut self, other: &Self) {
        self.current.join(&other.current);
        for level in 0..LEVELS {
            self.fenced[level].clock.join(&other.fenced[level].clock);
            self.seen[level].join(&other.seen[level]);
        }
    }
}

#[derive(Clone)]
pub struct Group {
    pub lanes: Mask,
    pub clocks: ThreadClocks,
}

struct WarpState {
    groups: SmallVec<[Group; 1]>,
    barrier: u32,
    /// The lanes that the block has in it.
    lanes: Mask,
    /// Those whose `bar.warp.sync` has been dealt with, and which have yet to go on.
    passed: Mask,
}

#[derive(Clone, Copy, Default)]
struct BlockState {
    barrier: u32,
    last_barrier: Option<SiteId>,
    alive: Mask,
}

#[derive(Default)]
pub struct Clocks {
    /// Goes up at each synchronization.
    now: u32,
    first_block: Block,
    warps_per_block: usize,
    blocks: Vec<BlockState>,
    warps: Vec<WarpState>,
    /// Whether any thread's clocks may hold anything.
    is_used: bool,
    /// The time of the last fence or release beyond the cluster; and of the last before a whole block's barrier.
    last_release: u32,
    last_release_before_barrier: u32,
    /// The time of the last commit.
    committed: u32,
}

impl Clocks {
    pub fn start(&mut self, launch: &Launch<'_>, cluster: u64) {
        let (threads, blocks) = (launch.threads_per_block as usize, launch.blocks_per_cluster);
        self.first_block = Block { job: launch.job.epoch.tick, index: (cluster as u32).wrapping_mul(blocks) };
        self.warps_per_block = threads.div_ceil(LANES);
        (self.now, self.last_release, self.last_release_before_barrier, self.committed) = (1, 0, 0, 0);
        self.blocks.clear();
        let alive = Mask::MAX >> (LANES - self.warps_per_block);
        self.blocks.resize(blocks as usize, BlockState { alive, ..BlockState::default() });
        if std::mem::take(&mut self.is_used) || self.warps.is_empty() {
            let warp = |index: usize| WarpState {
                groups: smallvec![Group { lanes: Mask::MAX, clocks: ThreadClocks::default() }],
                barrier: 0,
                lanes: Mask::MAX >> LANES.saturating_sub(threads - index % self.warps_per_block * LANES),
                passed: 0,
            };
            self.warps = (0..blocks as usize * self.warps_per_block).map(warp).collect();
        }
        self.warps.iter_mut().for_each(|warp| (warp.barrier, warp.passed) = (0, 0));
    }

    #[inline]
    pub fn now(&self) -> u32 {
        self.now
    }

    /// Gives a time that is after all accesses so far.
    pub fn tick(&mut self) -> u32 {
        self.now = (self.now + 1).min(u32::MAX - 1);
        self.now
    }

    pub fn block(&self, rank: u32) -> Block {
        Block { index: self.first_block.index.wrapping_add(rank), ..self.first_block }
    }

    pub fn warp_count(&self) -> usize {
        self.warps.len()
    }

    pub fn warps_per_block(&self) -> u32 {
        self.warps_per_block as u32
    }

    /// The warp's index in the cluster.
    #[inline]
    pub fn warp_index(&self, threads: Threads) -> usize {
        threads.rank as usize * self.warps_per_block + threads.warp
    }

    /// The groups that any of `threads` are in, each with those lanes.
    #[inline]
    pub fn groups(&self, threads: Threads) -> impl Iterator<Item = (&Group, Mask)> {
        let groups = self.warps[self.warp_index(threads)].groups.iter();
        groups.map(move |group| (group, group.lanes & threads.lanes)).filter(|(_, lanes)| *lanes != 0)
    }

    pub fn segment(&self, threads: Threads, group: &Group) -> Segment {
        let block = &self.blocks[threads.rank as usize];
        Segment {
            block: self.block(threads.rank),
            warp: threads.warp as u8,
            block_barrier: block.barrier,
            warp_barrier: self.warps[self.warp_index(threads)].barrier,
            last_barrier: block.last_barrier,
            waited: group.clocks.waited,
            clock: group.clocks.current.clone(),
        }
    }

    /// Changes the clocks of `threads`.
    pub fn update(&mut self, threads: Threads, mut change: impl FnMut(&mut ThreadClocks)) {
        let (index, mut has_changed) = (self.warp_index(threads), false);
        let groups = &mut self.warps[index].groups;
        for position in 0..groups.len() {
            let lanes = groups[position].lanes & threads.lanes;
            if lanes == 0 {
                continue;
            }
            let mut clocks = groups[position].clocks.clone();
            change(&mut clocks);
            if clocks != groups[position].clocks {
                groups[position].lanes &= !lanes;
                groups.push(Group { lanes, clocks });
                has_changed = true;
            }
        }
        if has_changed {
            groups.retain(|group| group.lanes != 0);
            groups.dedup_by(|next, first| {
                let is_same = next.clocks == first.clocks;
                first.lanes |= if is_same { next.lanes } else { 0 };
                is_same
            });
            self.is_used = true;
            self.tick();
        }
    }

    pub fn acquire(&mut self, threads: Threads, clock: &Clock) {
        if !clock.is_empty() {
            self.update(threads, |clocks| clocks.current.join(clock));
        }
    }

    /// What barriers of the whole block and the whole warp put before a warp.
    fn by_barriers(&self, threads: Threads) -> Clock {
        let (mut clock, block) = (Clock::default(), self.block(threads.rank));
        let (of_block, of_warp) =
            (self.blocks[threads.rank as usize].barrier, self.warps[self.warp_index(threads)].barrier);
        clock.add_block(block, of_block);
        if of_warp > of_block {
            clock.add_lanes(block, Agent::warp(threads.warp), Mask::MAX, of_warp);
        }
        clock
    }

    /// What happens before any of `threads`, barriers and their own program aside.
    fn acquired(&self, threads: Threads) -> Clock {
        let mut clock = Clock::default();
        for (Group { clocks, .. }, lanes) in self.groups(threads) {
            clock.join(&clocks.current);
            for (kind, time) in Copies::ALL.into_iter().zip(clocks.waited) {
                clock.add_lanes(self.block(threads.rank), Agent::copies(threads.warp, kind), lanes, time);
            }
        }
        clock
    }

    /// All that happens before any of `threads`, and all that they have done.
    pub fn release(&mut self, threads: Threads, level: usize) -> Clock {
        let (mut clock, time) = (self.by_barriers(threads), self.tick());
        clock.add_lanes(self.block(threads.rank), Agent::warp(threads.warp), threads.lanes, time);
        clock.join(&self.acquired(threads));
        if level == WIDEST {
            self.last_release = time;
        }
        clock
    }

    pub fn has_fenced(&self, threads: Threads, level: usize) -> bool {
        self.is_used && self.groups(threads).any(|(group, _)| !group.clocks.fenced[level].is_empty())
    }

    /// What a relaxed write by `threads` releases.
    pub fn fenced(&self, threads: Threads, level: usize) -> Clock {
        let mut clock = Clock::default();
        for (group, lanes) in self.groups(threads) {
            let fenced = &group.clocks.fenced[level];
            clock.join(&fenced.clock);
            clock.add_lanes(self.block(threads.rank), Agent::warp(threads.warp), lanes, fenced.time);
        }
        clock
    }

    /// The join of the clocks of `threads`, in a form that holds for any thread. Their own accesses are not in it.
    fn joined(&self, threads: Threads) -> ThreadClocks {
        let mut joined = ThreadClocks::default();
        if self.is_used {
            self.groups(threads).for_each(|(group, _)| joined.join(&group.clocks));
            joined.current.join(&self.acquired(threads));
            (0..LEVELS).for_each(|level| joined.fenced[level].clock.join(&self.fenced(threads, level)));
        }
        joined
    }

    /// What `threads` pass on at a barrier.
    pub fn snapshot(&mut self, threads: Threads) -> ThreadClocks {
        ThreadClocks { current: self.release(threads, 0), ..self.joined(threads) }
    }

    pub fn fence(&mut self, threads: Threads, Fence { kind, order, scope }: Fence) {
        let orders_memory = matches!(kind, FenceKind::Thread | FenceKind::MbarrierInit | FenceKind::SharedMemory);
        let Some(widest) = scope.filter(|_| orders_memory).map(level) else { return };
        let (mut by_barriers, time) = (self.by_barriers(threads), self.tick());
        if self.groups(threads).any(|(group, _)| group.clocks.waited != [0; _]) {
            by_barriers.join(&self.acquired(threads));
        }
        self.update(threads, |ThreadClocks { current, fenced, seen, .. }| {
            if order.acquires() {
                seen[..=widest].iter_mut().for_each(|seen| current.join(&std::mem::take(seen)));
            }
            if order.releases() {
                let mut clock = by_barriers.clone();
                clock.join(current);
                fenced[..=widest].fill(Fenced { clock, time });
            }
        });
        if widest == WIDEST && order.releases() {
            self.last_release = time;
        }
    }

    pub fn pass_warp_barrier(&mut self, threads: Threads, members: &Row) {
        let index = self.warp_index(threads);
        let mut left = threads.lanes & !self.warps[index].passed;
        self.warps[index].passed &= !threads.lanes;
        while let Some(lane) = each(left).next() {
            let team = Threads { lanes: members.0[lane] | 1 << lane, ..threads };
            self.warps[index].passed |= team.lanes & !threads.lanes;
            left &= !team.lanes;
            let is_whole = self.warps[index].lanes & !team.lanes == 0;
            let is_alike = |it: &ThreadClocks| it.fenced[0].time == 0 && it.waited == [0; _];
            if !is_whole || !matches!(&self.warps[index].groups[..], [only] if is_alike(&only.clocks)) {
                let joined = if is_whole { self.joined(team) } else { self.snapshot(team) };
                self.update(team, |clocks| clocks.clone_from(&joined));
            }
            if is_whole {
                self.warps[index].barrier = self.tick();
            }
        }
    }

    /// Whether these are all the block's warps that have not exited.
    pub fn is_whole_block(&self, rank: u32, warps: Mask) -> bool {
        self.blocks[rank as usize].alive & !warps == 0
    }

    /// A thread that has exited counts as having arrived.
    pub fn pass_whole_barrier(&mut self, rank: u32, site: Option<SiteId>) {
        if self.is_used {
            let warps = (0..self.warps_per_block).map(|warp| Threads { rank, warp, lanes: Mask::MAX });
            let mut joined = ThreadClocks::default();
            warps.for_each(|threads| joined.join(&self.joined(threads)));
            let own = rank as usize * self.warps_per_block..(rank as usize + 1) * self.warps_per_block;
            for warp in &mut self.warps[own] {
                warp.groups = smallvec![Group { lanes: Mask::MAX, clocks: joined.clone() }];
            }
        }
        let barrier = self.tick();
        let block = &mut self.blocks[rank as usize];
        (block.barrier, block.last_barrier, self.last_release_before_barrier) = (barrier, site, self.last_release);
    }

    /// What happens before every thread of the first block, when it has just passed a barrier as a whole.
    pub fn after_whole_barrier(&self) -> &Clock {
        &self.warps[0].groups[0].clocks.current
    }

    pub fn exit(&mut self, rank: u32, warp: usize) {
        self.blocks[rank as usize].alive &= !(1 << warp);
    }

    /// All that happens before any thread of a block, if it has exited.
    pub fn at_exit(&self, rank: u32) -> Option<Clock> {
        let mut clock = Clock::default();
        (0..self.warps_per_block).for_each(|warp| clock.join(&self.acquired(Threads { rank, warp, lanes: Mask::MAX })));
        (self.blocks[rank as usize].alive == 0).then_some(clock)
    }

    /// Whether something has been released beyond the cluster that covers accesses which are not yet committed.
    pub fn needs_commit(&self) -> bool {
        self.last_release > self.committed
    }

    /// Notes a commit. Gives the times of those accesses of which no other cluster can learn without learning of all.
    pub fn released_only_together(&mut self) -> Range<u32> {
        self.committed = self.now;
        if let [block] = self.blocks[..] { self.last_release_before_barrier..block.barrier } else { 0..0 }
    }
}
