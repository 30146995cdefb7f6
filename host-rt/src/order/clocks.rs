//! Vector clocks over streams: what the program has ordered before what, whichever really runs first.
//!
//! Each stream with work that the host has not seen end has a *slot*. Ticks come from one counter, and all new work
//! follows what the host knows. So a slot may pass to another stream once the host has caught up with it, and a clock
//! is only as long as the most streams that were busy at once since the host last caught up with them all.
//!
//! Host threads share one clock, since their own synchronization is out of our sight.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use ptxsan_driver::{CUcontext, CUevent};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::signals::{Audience, Signal};
use crate::in_flight::StreamKey;

/// With more busy streams than this, all their work is taken to have ended, and the summary says so. Clocks take
/// memory by the square of it.
pub(super) const MOST_SLOTS: usize = 4096;
/// The slot of what the host does itself.
const HOST: usize = usize::MAX;

/// How a stream is tied to the others of its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Role {
    Legacy,
    Blocking,
    NonBlocking,
}

/// A stream that is not being captured.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub(super) context: CUcontext,
    pub(super) key: StreamKey,
    pub(super) role: Role,
}

impl Stream {
    fn waits_for(&self, other: &Self) -> bool {
        self.context == other.context
            && matches!((self.role, other.role), (Role::Legacy, Role::Blocking) | (Role::Blocking, Role::Legacy))
    }
}

/// One piece of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Epoch {
    pub slot: usize,
    pub tick: u64,
}

/// What is known to have ended.
#[derive(Clone, Debug, Default)]
struct Clock {
    /// All work up to this tick has.
    floor: u64,
    /// For each slot, the last tick that has.
    ticks: SmallVec<[u64; 8]>,
}

impl Clock {
    fn covers(&self, epoch: Epoch) -> bool {
        self.ticks.get(epoch.slot).copied().unwrap_or(0).max(self.floor) >= epoch.tick
    }

    fn raise(&mut self, epoch: Epoch) {
        if epoch.slot != HOST && !self.covers(epoch) {
            let ticks = &mut self.ticks;
            ticks.resize(ticks.len().max(epoch.slot + 1), 0);
            ticks[epoch.slot] = epoch.tick;
        }
    }

    fn join(&mut self, other: &Self) {
        self.floor = self.floor.max(other.floor);
        other.epochs().for_each(|epoch| self.raise(epoch));
    }

    fn epochs(&self) -> impl Iterator<Item = Epoch> {
        self.ticks.iter().enumerate().map(|(slot, &tick)| Epoch { slot, tick })
    }

    /// Adds `point` and all that is before it.
    fn reach(&mut self, point: &Point) {
        self.join(&point.clock);
        self.raise(point.epoch);
    }
}

/// A host function in a stream. It may wait for anything that the host can, so what it puts before the work behind it
/// is known only once it has returned.
#[derive(Debug)]
pub(super) struct Gate {
    epoch: Epoch,
    opened: OnceLock<Clock>,
    signalled: OnceLock<Clock>,
}

/// A piece of work, and all that is ordered before it.
#[derive(Clone, Debug, Default)]
pub struct Point {
    pub(super) epoch: Epoch,
    clock: Clock,
    /// What a flag may have put before it.
    signalled: Clock,
    gates: SmallVec<[Arc<Gate>; 2]>,
}

impl Point {
    /// Whether `other` is this very work, or plainly before it.
    pub(super) fn covers(&self, other: &Self) -> bool {
        let (own, other) = (self.epoch, other.epoch);
        ((other.slot == own.slot || other.slot == HOST) && own.tick >= other.tick) || self.clock.covers(other)
    }

    /// The same, through host functions too. `None` until one that may decide it has returned.
    pub(super) fn follows(&self, other: &Self) -> Option<bool> {
        let opened = || self.gates.iter().map(|gate| gate.opened.get());
        let is_decided = opened().all(|clock| clock.is_some());
        let follows = self.covers(other) || opened().flatten().any(|clock| clock.covers(other.epoch));
        (follows || is_decided).then_some(follows)
    }

    /// Whether a flag that somebody has polled may put `other` before it.
    pub(super) fn may_follow(&self, other: &Self) -> bool {
        let mut clocks = self.gates.iter().filter_map(|gate| gate.signalled.get()).chain([&self.signalled]);
        clocks.any(|clock| clock.covers(other.epoch))
    }

    fn join(&mut self, other: &Self) {
        if !self.covers(other) {
            self.clock.reach(other);
            other.gates.iter().for_each(|gate| self.add_gate(gate));
        }
    }

    /// Of the gates in one stream, the last to return knows most.
    fn add_gate(&mut self, gate: &Arc<Gate>) {
        match self.gates.iter_mut().find(|known| known.epoch.slot == gate.epoch.slot) {
            Some(known) if known.epoch.tick < gate.epoch.tick => *known = gate.clone(),
            Some(_) => {}
            None => self.gates.push(gate.clone()),
        }
    }
}

#[derive(Default)]
pub(super) struct Clocks {
    /// By slot: the stream, and the last work that it was given.
    timelines: Vec<(Stream, Point)>,
    slots: FxHashMap<(CUcontext, StreamKey), usize>,
    events: FxHashMap<CUevent, Point>,
    host: Clock,
    tick: u64,
    /// The work that may set a flag, and that nobody can have seen do so yet.
    signals: Vec<Signal>,
    /// All other such work, and what is before it.
    signalled: Clock,
    /// The last kernel of each slot that may poll a flag.
    polling: Clock,
    /// The last kernel of each slot that follows pointers in memory, and the last of those that log nothing.
    indirect: Clock,
    indirect_unlogged: Clock,
    /// Whether there were ever more than [`MOST_SLOTS`].
    pub has_overflowed: bool,
}

impl Clocks {
    /// What a wait for `stream` waits for.
    pub fn tail(&self, stream: Stream) -> Point {
        let own = self.slots.get(&(stream.context, stream.key));
        let mut point = own.map_or_else(Point::default, |&slot| self.timelines[slot].1.clone());
        for (_, other) in self.timelines.iter().filter(|(other, _)| stream.waits_for(other)) {
            point.join(other);
        }
        point
    }

    /// What a wait for a whole context waits for; with `None`, for every context.
    pub fn tail_of_context(&self, context: Option<CUcontext>) -> Point {
        let mut point = Point::default();
        let wanted = self.timelines.iter().filter(|(stream, _)| context.is_none_or(|own| own == stream.context));
        wanted.for_each(|(_, last)| point.join(last));
        point
    }

    /// New work on `stream`, which also waits for `after`.
    pub fn submit(&mut self, stream: Stream, after: Option<&Point>) -> Point {
        let mut point = self.tail(stream);
        after.inspect(|after| point.join(after));
        let slot = self.slot_for(stream);
        point.clock.join(&self.host);
        point.signalled = self.signalled();
        point.gates.retain(|gate| gate.opened.get().is_none() && !self.host.covers(gate.epoch));
        self.tick += 1;
        point.epoch = Epoch { slot, tick: self.tick };
        self.timelines[slot] = (stream, point.clone());
        point
    }

    fn slot_for(&mut self, stream: Stream) -> usize {
        if let Some(&slot) = self.slots.get(&(stream.context, stream.key)) {
            return slot;
        }
        let idle = |clocks: &Self| clocks.timelines.iter().position(|(_, last)| clocks.has_ended(last));
        if self.timelines.len() == MOST_SLOTS && idle(self).is_none() {
            self.has_overflowed = true;
            self.catch_up();
        }
        let slot = idle(self).inspect(|&slot| self.slots.retain(|_, taken| *taken != slot)).unwrap_or_else(|| {
            self.timelines.push((stream, Point::default()));
            self.timelines.len() - 1
        });
        self.slots.insert((stream.context, stream.key), slot);
        slot
    }

    /// Something that the host does at once.
    pub fn now(&mut self) -> Point {
        self.tick += 1;
        let (epoch, signalled) = (Epoch { slot: HOST, tick: self.tick }, self.signalled());
        Point { epoch, clock: self.host.clone(), signalled, gates: SmallVec::new() }
    }

    /// The host has seen `point` end.
    pub fn learn(&mut self, point: &Point) {
        self.host.reach(point);
        if self.timelines.iter().all(|(_, last)| self.has_ended(last)) {
            self.catch_up();
        }
    }

    /// The host has seen all work end.
    pub fn catch_up(&mut self) {
        self.host = Clock { floor: self.tick, ..Clock::default() };
        (self.signalled, self.polling, self.indirect, self.indirect_unlogged) = Default::default();
        self.timelines.clear();
        self.slots.clear();
        self.signals.clear();
    }

    pub fn add_signal(&mut self, signal: Signal) {
        if signal.start.is_some() { self.signals.push(signal) } else { self.signalled.reach(&signal.point) }
    }

    /// The word is needed for another signal, so the one that has it may start unseen.
    pub fn give_up_on(&mut self, word: &AtomicU32) {
        let has_it = |signal: &&mut Signal| signal.start.is_some_and(|own| std::ptr::eq(own, word));
        self.signals.iter_mut().filter(has_it).for_each(|signal| signal.start = None);
    }

    /// The kernel at `point` may poll a flag.
    pub fn add_poller(&mut self, point: &Point) {
        self.polling.raise(point.epoch);
    }

    /// The kernel at `point` follows pointers that it loads from memory.
    pub fn add_indirect(&mut self, point: &Point, can_log: bool) {
        self.indirect.raise(point.epoch);
        if !can_log {
            self.indirect_unlogged.raise(point.epoch);
        }
    }

    /// Whether a kernel that is not before the free at `point` may use the memory and leave no trace.
    pub fn may_race_unseen(&self, point: &Point, is_logged: bool) -> bool {
        let kernels = if is_logged { &self.indirect_unlogged } else { &self.indirect };
        kernels.epochs().any(|kernel| kernel.slot != point.epoch.slot && !point.clock.covers(kernel))
    }

    /// What flags may have put before new work. A kernel that polls can wait for a flag that is yet to be set.
    fn signalled(&mut self) -> Clock {
        let is_polled = |signal: &Signal| {
            let Point { epoch: own, clock, .. } = &signal.point;
            signal.audience == Audience::HostAndKernels
                && self.polling.epochs().any(|poller| poller.slot != own.slot && !clock.covers(poller))
        };
        for signal in self.signals.extract_if(.., |signal| signal.has_started() || is_polled(signal)) {
            self.signalled.reach(&signal.point);
        }
        self.signalled.clone()
    }

    pub fn has_ended(&self, point: &Point) -> bool {
        self.host.covers(point.epoch)
    }

    /// Puts a host function in `stream`, and gives what has ended when it starts.
    pub fn close_gate(&mut self, stream: Stream) -> (Point, Arc<Gate>) {
        let before = self.submit(stream, None);
        let epoch = self.submit(stream, None).epoch;
        let gate = Arc::new(Gate { epoch, opened: OnceLock::new(), signalled: OnceLock::new() });
        self.timelines[epoch.slot].1.add_gate(&gate);
        (before, gate)
    }

    pub fn open_gate(&mut self, gate: &Gate) {
        gate.signalled.get_or_init(|| self.signalled());
        gate.opened.get_or_init(|| self.host.clone());
    }

    pub fn event(&self, event: CUevent) -> Option<Point> {
        self.events.get(&event).cloned()
    }

    pub fn set_event(&mut self, event: CUevent, point: Option<Point>) {
        match point {
            Some(point) => self.events.insert(event, point),
            None => self.events.remove(&event),
        };
    }

    /// Its work goes on, and its handle may be given to another.
    pub fn forget_stream(&mut self, key: StreamKey) {
        self.slots.retain(|(_, known), _| *known != key);
    }
}

#[cfg(test)]
mod tests {
    use ptxsan_driver::CUstream;

    use super::*;

    fn stream(context: usize, handle: usize, role: Role) -> Stream {
        Stream { context: CUcontext(context), key: StreamKey::new(CUstream(handle)), role }
    }

    #[test]
    fn a_host_function_orders_what_the_host_knew_when_it_returned() {
        let (a, b) = (stream(1, 10, Role::NonBlocking), stream(1, 11, Role::NonBlocking));
        let mut clocks = Clocks::default();
        let (_, gate) = clocks.close_gate(b);
        let [behind, seen, unseen] = [b, a, a].map(|stream| clocks.submit(stream, None));
        assert_eq!(behind.follows(&seen), None);
        clocks.learn(&seen);
        clocks.open_gate(&gate);
        clocks.learn(&unseen);
        assert_eq!((behind.follows(&seen), behind.follows(&unseen)), (Some(true), Some(false)));
    }

    #[test]
    fn streams_that_come_and_go_share_slots() {
        let mut clocks = Clocks::default();
        clocks.submit(stream(1, 9, Role::Blocking), None);
        for handle in 10..10_000 {
            let point = clocks.submit(stream(1, handle, Role::Blocking), None);
            clocks.learn(&point);
        }
        assert_eq!((clocks.timelines.len(), clocks.slots.len()), (2, 2));
    }

    /// The oracle keeps, for each piece of work, the set of all that is before it.
    #[test]
    fn random_programs_are_ordered_as_their_dependencies_say() {
        use Role::*;
        let roles = [(1, Legacy), (1, Blocking), (1, Blocking), (1, NonBlocking), (2, Legacy), (2, NonBlocking)];
        let streams: Vec<_> =
            (10..).zip(roles).map(|(handle, (context, role))| stream(context, handle, role)).collect();
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut clocks, mut host) = (Clocks::default(), 0u128);
            let mut work: Vec<(usize, Point, u128)> = Vec::new();
            while work.len() < 100 {
                let on = random.usize(..streams.len());
                let all = |wanted: &dyn Fn(usize) -> bool| {
                    work.iter().filter(|(other, ..)| wanted(*other)).fold(0, |set, (.., before)| set | before)
                };
                let tail = all(&|other| other == on || streams[on].waits_for(&streams[other]));
                match random.u8(..20) {
                    0 => {
                        host |= all(&|other| streams[other].context == streams[on].context);
                        clocks.learn(&clocks.tail_of_context(Some(streams[on].context)));
                    }
                    1 | 2 => {
                        host |= tail;
                        clocks.learn(&clocks.tail(streams[on]));
                    }
                    choice => {
                        let after = random.choice(&work).filter(|_| choice < 7);
                        let before = host | tail | after.map_or(0, |after| after.2) | 1 << work.len();
                        work.push((on, clocks.submit(streams[on], after.map(|after| &after.1)), before));
                    }
                }
            }
            for (later, (_, point, before)) in work.iter().enumerate() {
                for (earlier, (_, other, _)) in work.iter().enumerate() {
                    assert_eq!(point.covers(other), before >> earlier & 1 == 1, "{seed}: {earlier}, {later}");
                }
            }
        }
    }
}
