//! Asynchronous copies. The executor does them at once, but they count as in flight until a wait says that they are done.

use ptxsan_executor::observer::{LANES, Mask, MemoryAccess, Threads, each};
use ptxsan_ptx::op::{AccessKind, AsyncGroup, Completion, WaitGroup};
use rustc_hash::FxHashMap;

use super::Cluster;
use crate::clock::{Agent, Copies};
use crate::log::Access;

/// By warp and kind, the commits that some lanes have not waited for, oldest first: those lanes, and the time.
#[derive(Default)]
pub struct CopyGroups(FxHashMap<(usize, AsyncGroup), Vec<(Mask, u32)>>);

impl CopyGroups {
    pub fn start(&mut self) {
        self.0.values_mut().for_each(Vec::clear);
    }
}

impl Cluster<'_> {
    pub(super) fn log_copy(
        &mut self,
        threads: Threads,
        completion: Completion,
        access: Access,
        given: &MemoryAccess<'_>,
    ) {
        let agent = match (completion, given.kind) {
            (Completion::Group(AsyncGroup::Bulk), AccessKind::Read) => Agent::copies(threads.warp, Copies::BulkReads),
            (Completion::Group(AsyncGroup::Bulk), _) => Agent::copies(threads.warp, Copies::BulkWrites),
            (Completion::Group(AsyncGroup::Copy), _) => Agent::copies(threads.warp, Copies::Plain),
            (Completion::Group(AsyncGroup::Wgmma), _) => Agent::wgmma(threads.warp),
            (Completion::Mbarrier, _) => {
                for lane in each(threads.lanes) {
                    let (agent, time) = self.state.mbarriers.signalling[lane];
                    self.log(
                        threads,
                        given.base,
                        Access { agent, time, lanes: 1 << lane, ..access },
                        given.offsets,
                        given.stored,
                    );
                }
                return;
            }
        };
        self.log(threads, given.base, Access { agent, ..access }, given.offsets, given.stored);
    }

    pub(super) fn commit_group(&mut self, threads: Threads, group: AsyncGroup) {
        if group == AsyncGroup::Wgmma {
            return self.commit_wgmma(threads);
        }
        let state = &mut **self.state;
        let commits = state.copy_groups.0.entry((state.clocks.warp_index(threads), group)).or_default();
        commits.push((threads.lanes, state.clocks.tick()));
    }

    pub(super) fn wait_for_groups(&mut self, threads: Threads, wait: WaitGroup, pending: u32) {
        if wait.commits {
            self.commit_group(threads, wait.group);
        }
        let kinds: &[Copies] = match wait.group {
            AsyncGroup::Copy => &[Copies::Plain],
            AsyncGroup::Bulk if wait.is_for_reads => &[Copies::BulkReads],
            AsyncGroup::Bulk => &[Copies::BulkReads, Copies::BulkWrites],
            AsyncGroup::Wgmma => return self.wait_for_wgmma(threads, pending),
        };
        let state = &mut **self.state;
        let Some(commits) = state.copy_groups.0.get_mut(&(state.clocks.warp_index(threads), wait.group)) else {
            return;
        };
        let (mut later, mut left) = ([0; LANES], threads.lanes);
        for index in (0..commits.len()).rev() {
            let (lanes, time) = commits[index];
            let done = each(lanes & left).filter(|&lane| later[lane] == pending).fold(0, |all, lane| all | 1 << lane);
            each(lanes & left).for_each(|lane| later[lane] += 1);
            if done == 0 {
                continue;
            }
            state.clocks.update(Threads { lanes: done, ..threads }, |own| {
                kinds.iter().for_each(|&kind| own.waited[kind as usize] = own.waited[kind as usize].max(time));
            });
            if !wait.is_for_reads {
                commits[..=index].iter_mut().for_each(|(lanes, _)| *lanes &= !done);
            }
            left &= !done;
            if left == 0 {
                break;
            }
        }
        if !wait.is_for_reads {
            commits.retain(|(lanes, _)| *lanes != 0);
        }
    }
}
