//! Barriers of blocks and clusters, and member masks: what they order, and how they are misused.

use ptxsan_driver::Problem;
use ptxsan_executor::observer::{Mask, Place, Row, Threads, each, lanes_where};
use ptxsan_ptx::op::{Barrier, ClusterBarrier};

use super::Cluster;
use super::threads::ThreadClocks;
use crate::job::{Party, Role};

/// Named barriers in a block.
const BARRIERS: usize = 16;

#[derive(Clone, Copy)]
struct Arrival {
    party: Party,
    is_aligned: bool,
    /// The threads that it waits for; 0 for the whole block.
    threads: u32,
}

#[derive(Default)]
struct Named {
    first: Option<Arrival>,
    /// What the warps have passed on that did not wait.
    passed_on: Option<Box<ThreadClocks>>,
}

#[derive(Default)]
pub struct Barriers {
    /// By warp, the first of its lanes to reach the barrier at which it is about to arrive.
    reached: Vec<Option<Arrival>>,
    /// By block and number.
    named: Vec<Named>,
    /// By warp, how often it has arrived at the cluster's barrier.
    cluster_arrivals: Vec<u32>,
    /// What has been passed on there, in even and in odd phases. No warp is two phases ahead of another.
    cluster_phases: [ThreadClocks; 2],
}

impl Barriers {
    pub fn start(&mut self, warps: usize, blocks: u32) {
        self.reached.clear();
        self.reached.resize(warps, None);
        self.named.resize_with(blocks as usize * BARRIERS, Named::default);
        self.named.iter_mut().for_each(|named| *named = Named::default());
        self.cluster_arrivals.clear();
        self.cluster_arrivals.resize(warps, 0);
        self.cluster_phases = Default::default();
    }
}

fn whole_warp(rank: u32, warp: usize) -> Threads {
    Threads { rank, warp, lanes: Mask::MAX }
}

impl Cluster<'_> {
    fn reach(&mut self, threads: Threads, place: Place<'_>, is_aligned: bool, count: u32) {
        let site = self.site(place, Role::Other, 0);
        let (party, index) = (self.party(threads, site), self.state.clocks.warp_index(threads));
        let first = *self.state.barriers.reached[index].get_or_insert(Arrival { party, is_aligned, threads: count });
        if first.party.site != site && (is_aligned || first.is_aligned) {
            self.report(Problem::DivergentBarrier, party, Some(first.party), None);
        }
    }

    pub(super) fn reach_barrier(&mut self, threads: Threads, place: Place<'_>, barrier: Barrier, count: u32) {
        self.reach(threads, place, barrier.is_aligned, count);
    }

    pub(super) fn reach_cluster_barrier(&mut self, threads: Threads, place: Place<'_>, barrier: ClusterBarrier) {
        self.reach(threads, place, barrier.is_aligned, 0);
        if !barrier.waits {
            let state = &mut **self.state;
            let passed_on = match barrier.order.releases() {
                true => state.clocks.snapshot(threads),
                false => ThreadClocks { current: state.clocks.fenced(threads, 0), ..ThreadClocks::default() },
            };
            let phase = state.barriers.cluster_arrivals[state.clocks.warp_index(threads)];
            state.barriers.cluster_phases[phase as usize % 2].join(&passed_on);
        }
    }

    pub(super) fn arrive(&mut self, rank: u32, warp: usize, barrier: Option<usize>, waits: bool) {
        let (state, threads) = (&mut **self.state, whole_warp(rank, warp));
        let index = state.clocks.warp_index(threads);
        let arrival = state.barriers.reached[index].take();
        let Some((id, arrival)) = barrier.zip(arrival) else {
            state.barriers.cluster_arrivals[index] += u32::from(!waits);
            return;
        };
        let named = &mut state.barriers.named[rank as usize * BARRIERS + id];
        if !waits {
            named.passed_on.get_or_insert_default().join(&state.clocks.snapshot(threads));
        }
        let first = *named.first.get_or_insert(arrival);
        let count =
            |it: Arrival| if it.threads == 0 { state.clocks.warps_per_block() * Mask::BITS } else { it.threads };
        let (own, other) = (count(arrival), count(first));
        if own.div_ceil(Mask::BITS) != other.div_ceil(Mask::BITS) {
            self.report(Problem::DifferentCounts(own, other), arrival.party, Some(first.party), None);
        }
    }

    pub(super) fn complete_barrier(&mut self, rank: u32, barrier: Option<usize>, warps: Mask) {
        let state = &mut **self.state;
        let Some(id) = barrier else {
            for threads in each(warps).map(|warp| whole_warp(rank, warp)) {
                let phase =
                    state.barriers.cluster_arrivals[state.clocks.warp_index(threads)].wrapping_sub(1) as usize % 2;
                let passed_on = state.barriers.cluster_phases[phase].clone();
                state.barriers.cluster_phases[1 - phase].join(&passed_on);
                state.clocks.update(threads, |clocks| clocks.join(&passed_on));
            }
            return;
        };
        if warps == 0 && state.clocks.is_whole_block(rank, warps) {
            return;
        }
        let Named { first, passed_on } = std::mem::take(&mut state.barriers.named[rank as usize * BARRIERS + id]);
        // Warps that have exited take no part in a barrier that others were enough for. One that arrived without waiting may
        // have gone on, and exited since.
        let count = first.map_or(0, |arrival| arrival.threads.div_ceil(Mask::BITS));
        let is_for_all = count == 0 || count > warps.count_ones() || count == state.clocks.warps_per_block();
        if is_for_all && passed_on.is_none() && state.clocks.is_whole_block(rank, warps) {
            state.clocks.pass_whole_barrier(rank, first.map(|arrival| arrival.party.site));
            if self.launch.blocks_per_cluster == 1 {
                self.pass_whole_barrier();
            }
            return;
        }
        let mut passed_on = passed_on.map(|boxed| *boxed).unwrap_or_default();
        each(warps).for_each(|warp| passed_on.join(&state.clocks.snapshot(whole_warp(rank, warp))));
        each(warps)
            .for_each(|warp| state.clocks.update(whole_warp(rank, warp), |clocks| clocks.clone_from(&passed_on)));
    }

    /// A warp that has exited counts as having arrived at the cluster's barrier.
    pub(super) fn leave_barriers(&mut self, rank: u32, warp: usize) {
        let (state, threads) = (&mut **self.state, whole_warp(rank, warp));
        state.clocks.exit(rank, warp);
        if self.launch.blocks_per_cluster > 1 {
            let phase = state.barriers.cluster_arrivals[state.clocks.warp_index(threads)];
            state.barriers.cluster_phases[phase as usize % 2].join(&state.clocks.snapshot(threads));
        }
    }

    pub(super) fn check_member_masks(&mut self, threads: Threads, place: Place<'_>, members: &Row) {
        let first = members.0[threads.lanes.trailing_zeros() as usize];
        if !self.launch.checks_barriers || threads.lanes & !(first & lanes_where(|lane| members.0[lane] == first)) == 0
        {
            return;
        }
        let mut misuse = each(threads.lanes).filter(|&lane| members.0[lane] >> lane & 1 == 0).map(|lane| (lane, None));
        let mut disagreement = each(threads.lanes).filter_map(|lane| {
            let other = each(members.0[lane] & threads.lanes).find(|&other| members.0[other] != members.0[lane]);
            Some((lane, Some(other?)))
        });
        let Some((lane, other)) = misuse.next().or_else(|| disagreement.next()) else { return };
        let site = self.site(place, Role::Other, 0);
        let party = |lane: usize| self.party(Threads { lanes: 1 << lane, ..threads }, site);
        let problem = match other {
            None => Problem::MaskLacksCaller(members.0[lane]),
            Some(other) => Problem::DifferentMasks(members.0[lane], members.0[other]),
        };
        self.report(problem, party(lane), other.map(party), None);
    }
}
