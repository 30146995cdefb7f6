//! `mbarrier` objects. A wait that sees a phase end acquires what was released by the arrivals, and the copies that signalled.

use ptxsan_driver::Problem;
use ptxsan_executor::observer::{
    LANES, Location, Mask, MbarrierChange, MemoryAccess, Place, Threads, each, lanes_where,
};
use ptxsan_ptx::Op;
use ptxsan_ptx::op::{MbarrierOp, Order, Scope};
use rustc_hash::FxHashMap;

use super::Cluster;
use crate::clock::{Agent, Clock, Copies};
use crate::findings::Conflict;
use crate::job::{Party, Role};
use crate::log::Access;
use crate::record::Mode;

#[derive(Default)]
struct Mbarrier {
    /// Stands for the copies that signal it.
    agent: Agent,
    is_initialized: bool,
    /// What has been released to it; and what had been when its last phase ended.
    released: Clock,
    completed: Clock,
    /// Who last told it to expect bytes, and who last signalled some.
    expecter: Option<Party>,
    signaller: Option<Party>,
    /// The bytes that alone keep its phase from ending, and whether a wait has since been in vain.
    awaited: (i64, bool),
}

#[derive(Default)]
pub struct Mbarriers {
    all: FxHashMap<Location, Mbarrier>,
    /// The waits that are under way.
    waits: Vec<(Threads, Location, Order)>,
    /// Who last did something that may change one.
    last: Party,
    /// For each lane's copy in the current instruction, its agent and its time.
    pub signalling: [(Agent, u32); LANES],
}

impl Mbarriers {
    pub fn start(&mut self) {
        if !self.all.is_empty() {
            self.all.clear();
        }
        self.waits.clear();
    }
}

impl Cluster<'_> {
    pub(super) fn use_mbarrier(&mut self, threads: Threads, place: Place<'_>, access: &MemoryAccess<'_>) {
        let Location::Shared { rank, .. } = access.base else { return };
        let op = if let Op::Mbarrier(mbarrier) = access.op { Some(mbarrier.op) } else { None };
        let is_lifetime = matches!(op, Some(MbarrierOp::Init | MbarrierOp::Invalidate));
        // libcu++ orders an `inval` after the last uses by a vote alone, so it counts as a use, and those after it fail.
        let is_init = op == Some(MbarrierOp::Init);
        let site = self.site(place, if is_init { Role::MbarrierInit } else { Role::MbarrierUse }, access.size);
        // Libraries signal another block's barrier with the default scope, which is the block's.
        let mode = Mode { kind: access.kind, scope: (!is_init).then_some(Scope::Cluster) };
        self.log(threads, access.base, Access { mode, ..self.describe(threads, site, access) }, access.offsets, &[]);
        let party = self.party(threads, site);
        self.state.mbarriers.last = party;

        let mut left = threads.lanes;
        while let Some(lane) = each(left).next() {
            let offset = access.offsets.0[lane];
            let threads = Threads { lanes: left & lanes_where(|other| access.offsets.0[other] == offset), ..threads };
            left &= !threads.lanes;
            let (state, location) = (&mut **self.state, Location::Shared { rank, offset });
            let (agent, block) = (Agent::signalling(state.mbarriers.all.len()), state.clocks.block(threads.rank));
            let mbarrier =
                state.mbarriers.all.entry(location).or_insert_with(|| Mbarrier { agent, ..Mbarrier::default() });
            let was_initialized = mbarrier.is_initialized;
            if is_lifetime {
                mbarrier.is_initialized = is_init;
            }
            match op {
                Some(MbarrierOp::ExpectBytes | MbarrierOp::Arrive { expects_bytes: true, .. }) => {
                    mbarrier.expecter = Some(party)
                }
                None => mbarrier.signaller = Some(party),
                _ => {}
            }
            match op {
                Some(MbarrierOp::Init) => (mbarrier.released, mbarrier.completed) = Default::default(),
                Some(MbarrierOp::Wait { .. }) => state.mbarriers.waits.push((threads, location, access.order)),
                Some(MbarrierOp::Arrive { .. }) if access.order.releases() => {
                    mbarrier.released.join(&state.clocks.release(threads, 0));
                }
                Some(MbarrierOp::Arrive { .. }) => mbarrier.released.join(&state.clocks.fenced(threads, 0)),
                Some(MbarrierOp::ArriveAfterCopies { .. }) => {
                    let copies = Agent::copies(threads.warp, Copies::Plain);
                    mbarrier.released.add_lanes(block, copies, threads.lanes, state.clocks.tick());
                    mbarrier.released.add_lanes(block, Agent::warp(threads.warp), threads.lanes, state.clocks.now());
                }
                Some(_) => {}
                None => {
                    each(threads.lanes)
                        .for_each(|lane| state.mbarriers.signalling[lane] = (mbarrier.agent, state.clocks.now()));
                    mbarrier.released.join(&state.clocks.release(threads, 0));
                    mbarrier.released.add_lanes(block, mbarrier.agent, Mask::MAX, state.clocks.now());
                }
            }
            if !was_initialized && !is_lifetime {
                self.report(Problem::MbarrierNotInitialized, self.party(threads, site), None, Some(location));
            }
        }
    }

    /// An instruction whose operands we are not told may signal an mbarrier.
    pub(super) fn signal_unseen_mbarrier(&mut self, threads: Threads, place: Place<'_>) {
        let site = self.site(place, Role::Other, 0);
        self.state.mbarriers.last = self.party(threads, site);
    }

    pub(super) fn end_mbarrier_waits(&mut self, failed: Mask) {
        let state = &mut **self.state;
        for (threads, location, order) in state.mbarriers.waits.drain(..) {
            state
                .mbarriers
                .all
                .get_mut(&location)
                .into_iter()
                .for_each(|it| it.awaited.1 |= threads.lanes & failed != 0);
            let (threads, completed) =
                (Threads { lanes: threads.lanes & !failed, ..threads }, &state.mbarriers.all[&location].completed);
            match order.acquires() {
                true => state.clocks.acquire(threads, completed),
                false => state.clocks.update(threads, |own| own.seen[0].join(completed)),
            }
        }
    }

    /// Copies are done at once. So when the cluster has stopped, bytes that threads still wait for will never come.
    pub(super) fn check_awaited_bytes(&mut self) {
        let state = &mut **self.state;
        for (&location, mbarrier) in state.mbarriers.all.iter().filter(|(_, it)| it.awaited.0 != 0 && it.awaited.1) {
            let mut parties = [mbarrier.expecter, mbarrier.signaller].into_iter().flatten();
            let Some(first) = parties.next() else { continue };
            let conflict = Conflict::new(Problem::UnexpectedBytes(mbarrier.awaited.0), first, parties.next());
            state.conflicts.add(Conflict { location: Some(location), ..conflict }, 1);
        }
    }

    pub(super) fn change_mbarrier(&mut self, location: Location, change: MbarrierChange) {
        match (change, self.state.mbarriers.all.get_mut(&location)) {
            (MbarrierChange::Completed, Some(mbarrier)) => {
                (mbarrier.completed, mbarrier.awaited) = (mbarrier.released.clone(), (0, false));
            }
            (MbarrierChange::AwaitsBytes(bytes), Some(mbarrier)) => mbarrier.awaited = (bytes, false),
            (MbarrierChange::Completed | MbarrierChange::AwaitsBytes(_), None) => {}
            // One that has had no `init` has been reported for that.
            (MbarrierChange::Overflowed, mbarrier) if mbarrier.as_ref().is_none_or(|it| !it.is_initialized) => {}
            (MbarrierChange::Overflowed, _) => {
                self.report(Problem::MbarrierOverflow, self.state.mbarriers.last, None, Some(location));
            }
        }
    }
}
