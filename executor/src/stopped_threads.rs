//! Where the threads of a launch are, with those at one place counted together.

use std::collections::BTreeMap;

use super::context::GridState;
use super::registers::Mask;
use super::{Activity, ThreadGroup};

/// The PTX line of an instruction, and then that of each call that led to it.
pub type Stack = Vec<u32>;

/// `%ctaid` from z to x, a warp and a lane: threads in the order of the grid.
type Thread = ([u32; 3], usize, usize);

/// For each place, how many threads are there, and the first.
#[derive(Default)]
pub struct StoppedThreads(BTreeMap<(Stack, Activity), (u64, Thread)>);

impl StoppedThreads {
    pub fn add(&mut self, stack: Stack, activity: Activity, [x, y, z]: [u32; 3], warp: usize, lanes: Mask) {
        let thread = ([z, y, x], warp, lanes.trailing_zeros() as usize);
        let (threads, first) = self.0.entry((stack, activity)).or_insert((0, thread));
        *threads += u64::from(lanes.count_ones());
        *first = thread.min(*first);
    }

    /// In the order of their first threads.
    pub fn thread_groups(self, grid: &GridState<'_>) -> Vec<ThreadGroup> {
        let mut all = Vec::from_iter(self.0);
        all.sort_by_key(|&(_, (_, first))| first);
        let thread_groups = all.into_iter().map(|((stack, activity), (threads, ([z, y, x], warp, lane)))| {
            ThreadGroup { activity, lines: stack, threads, block: [x, y, z], thread: grid.thread_id(warp, lane) }
        });
        thread_groups.collect()
    }
}
