//! `wgmma`. It reads its tiles and holds its registers until a wait, which one warp makes for its whole warpgroup.

use ptxsan_driver::Problem;
use ptxsan_executor::observer::{Mask, Place, Threads, WARPGROUP};

use super::Cluster;
use crate::clock::{Agent, Clock};
use crate::job::{Party, Role};

#[derive(Default)]
struct Warp {
    /// The time of each group's commit.
    commits: Vec<u32>,
    /// The line of each instruction in flight, the number of its group, and who ran it.
    in_flight: Vec<(u32, usize, Party)>,
}

/// By their index in the cluster.
#[derive(Default)]
pub struct Warpgroups(Vec<Warp>);

impl Warpgroups {
    pub fn start(&mut self) {
        self.0.clear();
    }
}

impl Cluster<'_> {
    fn wgmma_of(&mut self, threads: Threads) -> &mut Warp {
        let state = &mut **self.state;
        state.warpgroups.0.resize_with(state.clocks.warp_count(), Warp::default);
        &mut state.warpgroups.0[state.clocks.warp_index(threads)]
    }

    pub(super) fn start_wgmma(&mut self, threads: Threads, place: Place<'_>) {
        let site = self.site(place, Role::Other, 0);
        let party = self.party(threads, site);
        let warp = self.wgmma_of(threads);
        warp.in_flight.retain(|&(line, ..)| line != place.line);
        warp.in_flight.push((place.line, warp.commits.len(), party));
    }

    pub(super) fn commit_wgmma(&mut self, threads: Threads) {
        let time = self.state.clocks.tick();
        self.wgmma_of(threads).commits.push(time);
    }

    /// All four warps have come to the wait.
    pub(super) fn wait_for_wgmma(&mut self, threads: Threads, pending: u32) {
        let own = self.wgmma_of(threads);
        let done = own.commits.len().saturating_sub(pending as usize);
        own.in_flight.retain(|&(_, group, _)| group >= done);
        let (first, mut clock) = (threads.warp / WARPGROUP * WARPGROUP, Clock::default());
        for warp in first..(first + WARPGROUP).min(self.state.clocks.warps_per_block() as usize) {
            let time = done
                .checked_sub(1)
                .and_then(|last| self.wgmma_of(Threads { warp, ..threads }).commits.get(last).copied());
            clock.add_lanes(self.state.clocks.block(threads.rank), Agent::wgmma(warp), Mask::MAX, time.unwrap_or(0));
        }
        self.state.clocks.acquire(threads, &clock);
    }

    /// `threads` use registers of the instructions at these lines.
    pub(super) fn use_wgmma_registers(&mut self, threads: Threads, place: Place<'_>, lines: &[u32]) {
        if let Some(&(.., earlier)) = self.wgmma_of(threads).in_flight.iter().find(|(line, ..)| lines.contains(line)) {
            let site = self.site(place, Role::Other, 0);
            self.report(Problem::RegistersInFlight, self.party(threads, site), Some(earlier), None);
        }
    }
}
