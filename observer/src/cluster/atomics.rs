//! Strong accesses: atomics, and volatile, relaxed, acquiring and releasing loads and stores.
//!
//! A location that has been released to keeps a clock for each scope. Those of the block and the cluster are here, and the
//! device has the widest, in its [`Flags`](crate::device::Flags).

use std::sync::atomic::Ordering::Relaxed;

use ptxsan_executor::observer::{Location, Mask, MemoryAccess, Row, Threads, each, lanes_where};
use ptxsan_ptx::Op;
use ptxsan_ptx::op::{AccessKind, Order, Scope};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::Cluster;
use super::threads::{LEVELS, WIDEST, level};
use crate::clock::Clock;
use crate::job::Party;
use crate::log::Access;
use crate::record::Mode;

/// A strong access that is under way.
#[derive(Clone, Copy)]
struct Begun {
    offsets: Row,
    threads: Threads,
    base: Location,
    access: Access,
    order: Order,
    is_result_tested: bool,
    /// `red`, which is no read, and so acquires nothing.
    is_reduction: bool,
    polls_host: bool,
    /// Where its bytes start in [`Atomics::stored`], and end.
    stored: [usize; 2],
}

/// What has been released to a location, within the cluster.
#[derive(Default)]
struct Released {
    by_rank: SmallVec<[Clock; 1]>,
    to_cluster: Clock,
    last: Party,
}

#[derive(Default)]
pub struct Atomics {
    begun: Vec<Begun>,
    stored: Vec<u8>,
    released: FxHashMap<(Location, u32), Released>,
    /// The [stamps](crate::device::Detector::stamp) of shared memory.
    stamp: u32,
    /// A version of the device's flags, and whether any of them then concerned this launch.
    concern: Option<(u32, bool)>,
    /// The warp and the time of the last signal to the host.
    last_signal: Option<(usize, u32)>,
}

impl Atomics {
    pub fn start(&mut self) {
        self.begun.clear();
        self.stored.clear();
        if !self.released.is_empty() {
            self.released = FxHashMap::default();
        }
        (self.stamp, self.last_signal) = (1, None);
    }
}

impl Cluster<'_> {
    fn flags_concern_us(&mut self) -> bool {
        let (detector, version) = (self.launch.detector, self.launch.detector.flags_version());
        match self.state.atomics.concern {
            Some((known, concerns)) if known == version => concerns,
            _ => {
                let concerns = match &self.flags {
                    Some(flags) => flags.concern(&self.launch.start),
                    None => detector.flags().concern(&self.launch.start),
                };
                self.state.atomics.concern.insert((version, concerns)).1
            }
        }
    }

    fn lock_flags(&mut self) {
        self.flags.get_or_insert_with(|| self.launch.detector.flags());
    }

    pub(super) fn begin_strong(&mut self, threads: Threads, mut access: Access, given: &MemoryAccess<'_>) {
        let is_global = matches!(given.base, Location::Global(_));
        let releases =
            given.kind != AccessKind::Read && (given.order.releases() || self.state.clocks.has_fenced(threads, WIDEST));
        if is_global && given.scope >= Some(Scope::Gpu) && (releases || self.flags_concern_us()) {
            self.lock_flags();
        }
        let atomics = &mut self.state.atomics;
        access.stamp = if is_global { self.launch.detector.stamp() } else { atomics.stamp };
        let stored = [atomics.stored.len(), atomics.stored.len() + given.stored.len()];
        atomics.stored.extend_from_slice(given.stored);
        let &MemoryAccess { base, order, is_result_tested, .. } = given;
        let polls_host = given.is_in_host_memory && given.kind == AccessKind::Read;
        atomics.begun.push(Begun {
            offsets: *given.offsets,
            threads,
            base,
            access,
            order,
            is_result_tested,
            is_reduction: matches!(given.op, Op::Reduction(..)),
            polls_host,
            stored,
        });
    }

    pub(super) fn end_strong(&mut self, failed: Mask) {
        let atomics = &mut self.state.atomics;
        let (mut all, mut stored) = (std::mem::take(&mut atomics.begun), std::mem::take(&mut atomics.stored));
        for begun in &all {
            let (mut access, is_global) = (begun.access, matches!(begun.base, Location::Global(_)));
            if begun.is_result_tested {
                self.state.atomics.stamp += u32::from(!is_global);
                access.observes = if is_global { self.launch.detector.observe() } else { self.state.atomics.stamp - 1 };
            }
            // A compare-and-swap that fails is a read, of what the lanes that succeeded have written.
            for (lanes, kind) in [(access.lanes & !failed, access.mode.kind), (access.lanes & failed, AccessKind::Read)]
            {
                let access =
                    Access { lanes, mode: Mode { kind, ..access.mode }, time: self.state.clocks.now(), ..access };
                if lanes != 0 && self.launch.finds_races {
                    self.log(
                        begun.threads,
                        begun.base,
                        access,
                        &begun.offsets,
                        &stored[begun.stored[0]..begun.stored[1]],
                    );
                }
                if lanes != 0 {
                    self.synchronize(begun, Threads { lanes, ..begun.threads }, kind);
                }
            }
        }
        self.flags = None;
        all.iter().filter(|begun| begun.polls_host).for_each(|begun| self.poll_host(begun.threads));
        all.clear();
        stored.clear();
        (self.state.atomics.begun, self.state.atomics.stored) = (all, stored);
    }

    fn synchronize(&mut self, begun: &Begun, threads: Threads, kind: AccessKind) {
        let is_global = matches!(begun.base, Location::Global(_));
        let widest = begun.access.mode.scope.map_or(0, level).min(if is_global { WIDEST } else { WIDEST - 1 });
        if widest == WIDEST && self.flags_concern_us() {
            self.lock_flags();
        }
        let releases = kind != AccessKind::Read && (begun.order.releases() || self.state.clocks.has_fenced(threads, 0));
        if !releases && self.flags.is_none() && self.state.atomics.released.is_empty() {
            return;
        }
        let mut left = threads.lanes;
        while let Some(lane) = each(left).next() {
            let offset = begun.offsets.0[lane];
            let threads = Threads { lanes: left & lanes_where(|other| begun.offsets.0[other] == offset), ..threads };
            left &= !threads.lanes;
            if kind != AccessKind::Write && !begun.is_reduction {
                self.acquire_from((begun.base, offset), threads, begun.order, widest);
            }
            if kind != AccessKind::Read {
                let mut clocks: [Clock; LEVELS] = Default::default();
                if begun.order.releases() {
                    clocks[..=widest].fill(self.state.clocks.release(threads, widest));
                } else if releases {
                    (0..=widest).for_each(|level| clocks[level] = self.state.clocks.fenced(threads, level));
                }
                self.release_to((begun.base, offset), threads, clocks, kind == AccessKind::Write);
            }
        }
    }

    fn acquire_from(&mut self, at: (Location, u32), threads: Threads, order: Order, widest: usize) {
        let mut clocks: [Clock; LEVELS] = Default::default();
        if let Some(released) = self.state.atomics.released.get(&at) {
            clocks[0] = released.by_rank.get(threads.rank as usize).cloned().unwrap_or_default();
            clocks[1] = released.to_cluster.clone();
        }
        if let (Some(flags), Location::Global(base), WIDEST) = (&self.flags, at.0, widest)
            && let Some((clock, is_of_others)) =
                flags.read(base + u64::from(at.1), self.launch.job.epoch, &self.launch.start)
        {
            clocks[WIDEST] = clock.clone();
            if is_of_others {
                self.launch.acquired.lock().join(clock);
            }
        }
        if clocks[..=widest].iter().any(|clock| !clock.is_empty()) {
            self.state.clocks.update(threads, |own| {
                for (level, clock) in clocks[..=widest].iter().enumerate() {
                    if order.acquires() { own.current.join(clock) } else { own.seen[level].join(clock) }
                }
            });
        }
    }

    /// An atomic goes on with the location's release sequence. A store ends it, unless it follows its own thread's release.
    fn release_to(&mut self, at: (Location, u32), threads: Threads, clocks: [Clock; LEVELS], is_store: bool) {
        let (party, [to_block, to_cluster, mut to_all]) = (self.party(threads, 0), clocks);
        let released = &mut self.state.atomics.released;
        if is_store && released.get(&at).is_some_and(|it| it.last != party) {
            released.remove(&at);
        }
        if !to_block.is_empty() {
            let Released { by_rank, to_cluster: of_cluster, last } = released.entry(at).or_default();
            by_rank.resize(self.launch.blocks_per_cluster as usize, Clock::default());
            by_rank[threads.rank as usize].join(&to_block);
            if by_rank.len() > 1 {
                of_cluster.join(&to_cluster);
            }
            *last = party;
        }
        let (Location::Global(base), true) = (at.0, self.flags.is_some()) else { return };
        if !to_all.is_empty() {
            to_all.join(&self.launch.start);
            if self.state.clocks.needs_commit() {
                self.commit_released();
            }
        }
        let Some(flags) = &mut self.flags else { return };
        let address = base + u64::from(at.1);
        if is_store {
            flags.end_sequence(address, Some(party));
        }
        if !to_all.is_empty() {
            self.launch.detector.release(flags, address, (self.launch.job.epoch, &self.launch.start), party, &to_all);
        }
    }

    /// The host may be polling the bytes that `threads` are about to write, and we do not see its reads. So it counts as
    /// having acquired at once: all that a strong store or a fence follows, and at any write, the work before the launch.
    pub(super) fn signal_host(&mut self, threads: Threads, access: &MemoryAccess<'_>) {
        let clocks = &mut self.state.clocks;
        let mut clock = if access.order.releases() || access.scope.is_some() && matches!(access.op, Op::Store(_)) {
            clocks.release(threads, WIDEST)
        } else if clocks.has_fenced(threads, WIDEST) {
            let now = Some((clocks.warp_index(threads), clocks.now()));
            if std::mem::replace(&mut self.state.atomics.last_signal, now) == now {
                return;
            }
            self.state.clocks.fenced(threads, WIDEST)
        } else if self.launch.has_signalled.load(Relaxed) {
            return;
        } else {
            Clock::default()
        };
        if !clock.is_empty() && self.state.clocks.needs_commit() {
            self.commit_released();
        }
        clock.join(&self.launch.start);
        // An earlier part of this instruction may hold the flags, whose lock comes after the host's.
        self.flags = None;
        self.launch.detector.signal_host(self.launch.job.epoch, &clock);
        self.launch.has_signalled.store(true, Relaxed);
    }

    /// Nor do we see the host's stores. So a strong load of its memory acquires all that the host knows.
    fn poll_host(&mut self, threads: Threads) {
        let clock = self.launch.detector.known_to_host_besides(self.launch.job.epoch);
        self.launch.acquired.lock().join(&clock);
        self.state.clocks.acquire(threads, &clock);
    }
}
