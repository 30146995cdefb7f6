//! The happens-before relation between the work of streams, kept as vector clocks.
//!
//! As in FastTrack, a piece of work is an *epoch*: a tick, and the index of its stream in every clock. That index is
//! the stream's *slot*. Work A happens before work B if B's clock has reached A's epoch.
//!
//! The host has a clock too. A wait joins what it waited for into the host's clock, and all new work starts from that.
//! Ticks come from one counter. So once the host has seen a stream's work end, its slot can go to another stream, and
//! clocks stay as short as the number of streams that are busy at once.
//!
//! Host threads share one clock, since we cannot see how they synchronize with each other.

use std::sync::atomic::AtomicU32;
use std::sync::{Arc, OnceLock};

use ptxsan_driver::{CUcontext, CUevent};
use rustc_hash::FxHashMap;
use smallvec::SmallVec;

use super::flags::{FlagWrite, Observers};
use crate::context::StreamKey;

/// With more busy streams than this, all their work is taken to have ended, and the summary says so. Clocks take
/// memory by the square of it.
pub(crate) const MOST_SLOTS: usize = 4096;
/// The slot of what the host does itself.
const HOST: usize = usize::MAX;

/// Decides the implicit synchronization between the legacy default stream and the others of its context.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum StreamKind {
    Legacy,
    Blocking,
    NonBlocking,
}

/// A stream that is not being captured.
#[derive(Clone, Copy, Debug)]
pub struct Stream {
    pub(super) context: CUcontext,
    pub(crate) key: StreamKey,
    pub(super) kind: StreamKind,
}

impl Stream {
    fn waits_for(&self, other: &Self) -> bool {
        self.context == other.context
            && matches!(
                (self.kind, other.kind),
                (StreamKind::Legacy, StreamKind::Blocking) | (StreamKind::Blocking, StreamKind::Legacy)
            )
    }
}

/// Identifies one piece of work.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(super) struct Epoch {
    pub slot: usize,
    pub tick: u64,
}

/// A vector clock: the set of work that is known to have ended.
#[derive(Clone, Debug, Default)]
struct Clock {
    /// All work up to this tick is in the set.
    floor: u64,
    /// For each slot, the last tick that is in the set.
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

    /// Adds `time` and all that is before it.
    fn join_timestamp(&mut self, time: &Timestamp) {
        self.join(&time.clock);
        self.raise(time.epoch);
    }
}

/// A host function in a stream. It may wait for any host thread, so the work behind it happens after all that the host
/// knows when the function returns. Until then, that clock is unknown.
#[derive(Debug)]
pub(super) struct HostCall {
    epoch: Epoch,
    on_return: OnceLock<Clock>,
    via_flags: OnceLock<Clock>,
}

/// A piece of work, with the vector clock of all that happens before it.
#[derive(Clone, Debug, Default)]
pub struct Timestamp {
    pub(super) epoch: Epoch,
    clock: Clock,
    /// The work that happens before it only if a flag was polled.
    via_flags: Clock,
    /// The host functions before it that had not returned when it was submitted.
    host_calls: SmallVec<[Arc<HostCall>; 2]>,
}

impl Timestamp {
    /// Whether `other` is this very work, or happens before it by streams, events and waits alone.
    pub(crate) fn covers(&self, other: &Self) -> bool {
        let (own, other) = (self.epoch, other.epoch);
        ((other.slot == own.slot || other.slot == HOST) && own.tick >= other.tick) || self.clock.covers(other)
    }

    /// The same, through host functions too. `None` until one that may decide it has returned.
    pub(crate) fn happens_after(&self, other: &Self) -> Option<bool> {
        let on_return = || self.host_calls.iter().map(|call| call.on_return.get());
        let is_decided = on_return().all(|clock| clock.is_some());
        let is_after = self.covers(other) || on_return().flatten().any(|clock| clock.covers(other.epoch));
        (is_after || is_decided).then_some(is_after)
    }

    /// Whether a host function before it had not returned when it was submitted.
    pub(crate) fn follows_a_host_function(&self) -> bool {
        !self.host_calls.is_empty()
    }

    /// Whether `other` happens before it if a flag was polled.
    pub(crate) fn may_happen_after(&self, other: &Self) -> bool {
        let mut clocks = self.host_calls.iter().filter_map(|call| call.via_flags.get()).chain([&self.via_flags]);
        clocks.any(|clock| clock.covers(other.epoch))
    }

    fn join(&mut self, other: &Self) {
        if !self.covers(other) {
            self.clock.join_timestamp(other);
            other.host_calls.iter().for_each(|call| self.add_host_call(call));
        }
    }

    /// Only the last of each stream is kept, since its clock includes the earlier ones'.
    fn add_host_call(&mut self, call: &Arc<HostCall>) {
        match self.host_calls.iter_mut().find(|known| known.epoch.slot == call.epoch.slot) {
            Some(known) if known.epoch.tick < call.epoch.tick => *known = call.clone(),
            Some(_) => {}
            None => self.host_calls.push(call.clone()),
        }
    }
}

#[derive(Default)]
pub(super) struct Clocks {
    /// By slot: the stream, and the last work that it was given.
    latest: Vec<(Stream, Timestamp)>,
    slots: FxHashMap<(CUcontext, StreamKey), usize>,
    events: FxHashMap<CUevent, Timestamp>,
    host: Clock,
    tick: u64,
    /// The work that may set a flag, and is not known to have started.
    flag_writes: Vec<FlagWrite>,
    /// The work that may have set a flag already, and all that happens before it.
    via_flags: Clock,
    /// The last kernel of each slot that may poll a flag.
    pollers: Clock,
    /// The last kernel of each slot that loads pointers from memory, and the last of those that log nothing.
    pointer_loaders: Clock,
    unlogged_pointer_loaders: Clock,
    /// Whether there were ever more than [`MOST_SLOTS`].
    pub has_overflowed: bool,
}

impl Clocks {
    /// The join of all that a wait for `stream` waits for.
    pub fn tail(&self, stream: Stream) -> Timestamp {
        let own = self.slots.get(&(stream.context, stream.key));
        let mut time = own.map_or_else(Timestamp::default, |&slot| self.latest[slot].1.clone());
        for (_, other) in self.latest.iter().filter(|(other, _)| stream.waits_for(other)) {
            time.join(other);
        }
        time
    }

    /// What a wait for a whole context waits for; with `None`, for every context.
    pub fn tail_of_context(&self, context: Option<CUcontext>) -> Timestamp {
        let mut time = Timestamp::default();
        let wanted = self.latest.iter().filter(|(stream, _)| context.is_none_or(|own| own == stream.context));
        wanted.for_each(|(_, last)| time.join(last));
        time
    }

    /// New work on `stream`, which also waits for `after`.
    pub fn submit(&mut self, stream: Stream, after: Option<&Timestamp>) -> Timestamp {
        let mut time = self.tail(stream);
        after.inspect(|after| time.join(after));
        let slot = self.slot_for(stream);
        time.clock.join(&self.host);
        time.via_flags = self.via_flags();
        time.host_calls.retain(|call| call.on_return.get().is_none() && !self.host.covers(call.epoch));
        self.tick += 1;
        time.epoch = Epoch { slot, tick: self.tick };
        self.latest[slot] = (stream, time.clone());
        time
    }

    fn slot_for(&mut self, stream: Stream) -> usize {
        if let Some(&slot) = self.slots.get(&(stream.context, stream.key)) {
            return slot;
        }
        let idle = |clocks: &Self| clocks.latest.iter().position(|(_, last)| clocks.has_ended(last));
        if self.latest.len() == MOST_SLOTS && idle(self).is_none() {
            self.has_overflowed = true;
            self.synchronize_all();
        }
        let slot = idle(self).inspect(|&slot| self.slots.retain(|_, taken| *taken != slot)).unwrap_or_else(|| {
            self.latest.push((stream, Timestamp::default()));
            self.latest.len() - 1
        });
        self.slots.insert((stream.context, stream.key), slot);
        slot
    }

    /// The timestamp of something that the host does itself, now.
    pub fn now(&mut self) -> Timestamp {
        self.tick += 1;
        let (epoch, via_flags) = (Epoch { slot: HOST, tick: self.tick }, self.via_flags());
        Timestamp { epoch, clock: self.host.clone(), via_flags, host_calls: SmallVec::new() }
    }

    /// The host has seen `time` end.
    pub fn synchronize(&mut self, time: &Timestamp) {
        self.host.join_timestamp(time);
        if self.latest.iter().all(|(_, last)| self.has_ended(last)) {
            self.synchronize_all();
        }
    }

    /// The host has seen all work end.
    pub fn synchronize_all(&mut self) {
        self.host = Clock { floor: self.tick, ..Clock::default() };
        (self.via_flags, self.pollers, self.pointer_loaders, self.unlogged_pointer_loaders) = Default::default();
        self.latest.clear();
        self.slots.clear();
        self.flag_writes.clear();
    }

    pub fn add_flag_write(&mut self, write: FlagWrite) {
        if write.start_marker.is_some() {
            self.flag_writes.push(write)
        } else {
            self.via_flags.join_timestamp(&write.time)
        }
    }

    /// The marker is about to be reused, so the work that had it counts as started.
    pub fn release_marker(&mut self, word: &AtomicU32) {
        let has_it = |write: &&mut FlagWrite| write.start_marker.is_some_and(|own| std::ptr::eq(own, word));
        self.flag_writes.iter_mut().filter(has_it).for_each(|write| write.start_marker = None);
    }

    /// The kernel at `time` may poll a flag.
    pub fn add_poller(&mut self, time: &Timestamp) {
        self.pollers.raise(time.epoch);
    }

    /// The kernel at `time` dereferences pointers that it loads from memory.
    pub fn add_pointer_loader(&mut self, time: &Timestamp, can_log: bool) {
        self.pointer_loaders.raise(time.epoch);
        if !can_log {
            self.unlogged_pointer_loaders.raise(time.epoch);
        }
    }

    /// Whether a kernel that is not before the free at `time` may use the memory without logging that.
    pub fn may_race_unseen(&self, time: &Timestamp, is_logged: bool) -> bool {
        let kernels = if is_logged { &self.unlogged_pointer_loaders } else { &self.pointer_loaders };
        kernels.epochs().any(|kernel| kernel.slot != time.epoch.slot && !time.clock.covers(kernel))
    }

    /// The work that polled flags may order before new work. A kernel that polls can wait for a flag that is yet to be set.
    fn via_flags(&mut self) -> Clock {
        let is_polled = |write: &FlagWrite| {
            let Timestamp { epoch: own, clock, .. } = &write.time;
            write.observers == Observers::HostAndKernels
                && self.pollers.epochs().any(|poller| poller.slot != own.slot && !clock.covers(poller))
        };
        for write in self.flag_writes.extract_if(.., |write| write.has_started() || is_polled(write)) {
            self.via_flags.join_timestamp(&write.time);
        }
        self.via_flags.clone()
    }

    pub fn has_ended(&self, time: &Timestamp) -> bool {
        self.host.covers(time.epoch)
    }

    /// Puts a host function in `stream`, and gives what has ended when it starts.
    pub fn enqueue_host_call(&mut self, stream: Stream) -> (Timestamp, Arc<HostCall>) {
        let before = self.submit(stream, None);
        let epoch = self.submit(stream, None).epoch;
        let call = Arc::new(HostCall { epoch, on_return: OnceLock::new(), via_flags: OnceLock::new() });
        self.latest[epoch.slot].1.add_host_call(&call);
        (before, call)
    }

    pub fn finish_host_call(&mut self, call: &HostCall) {
        call.via_flags.get_or_init(|| self.via_flags());
        call.on_return.get_or_init(|| self.host.clone());
    }

    pub fn event(&self, event: CUevent) -> Option<Timestamp> {
        self.events.get(&event).cloned()
    }

    pub fn set_event(&mut self, event: CUevent, time: Option<Timestamp>) {
        match time {
            Some(time) => self.events.insert(event, time),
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

    fn stream(context: usize, handle: usize, kind: StreamKind) -> Stream {
        Stream { context: CUcontext(context), key: StreamKey::new(CUstream(handle)), kind }
    }

    #[test]
    fn a_host_function_orders_what_the_host_knew_when_it_returned() {
        let (a, b) = (stream(1, 10, StreamKind::NonBlocking), stream(1, 11, StreamKind::NonBlocking));
        let mut clocks = Clocks::default();
        let (_, call) = clocks.enqueue_host_call(b);
        let [behind, seen, unseen] = [b, a, a].map(|stream| clocks.submit(stream, None));
        assert_eq!(behind.happens_after(&seen), None);
        clocks.synchronize(&seen);
        clocks.finish_host_call(&call);
        clocks.synchronize(&unseen);
        assert_eq!((behind.happens_after(&seen), behind.happens_after(&unseen)), (Some(true), Some(false)));
    }

    #[test]
    fn streams_that_come_and_go_share_slots() {
        let mut clocks = Clocks::default();
        clocks.submit(stream(1, 9, StreamKind::Blocking), None);
        for handle in 10..10_000 {
            let time = clocks.submit(stream(1, handle, StreamKind::Blocking), None);
            clocks.synchronize(&time);
        }
        assert_eq!((clocks.latest.len(), clocks.slots.len()), (2, 2));
    }

    /// The oracle keeps, for each piece of work, the set of all that is before it.
    #[test]
    fn random_programs_are_ordered_as_their_dependencies_say() {
        use StreamKind::*;
        let kinds = [(1, Legacy), (1, Blocking), (1, Blocking), (1, NonBlocking), (2, Legacy), (2, NonBlocking)];
        let streams: Vec<_> =
            (10..).zip(kinds).map(|(handle, (context, kind))| stream(context, handle, kind)).collect();
        for seed in 0..200 {
            let mut random = fastrand::Rng::with_seed(seed);
            let (mut clocks, mut host) = (Clocks::default(), 0u128);
            let mut work: Vec<(usize, Timestamp, u128)> = Vec::new();
            while work.len() < 100 {
                let on = random.usize(..streams.len());
                let all = |wanted: &dyn Fn(usize) -> bool| {
                    work.iter().filter(|(other, ..)| wanted(*other)).fold(0, |set, (.., before)| set | before)
                };
                let tail = all(&|other| other == on || streams[on].waits_for(&streams[other]));
                match random.u8(..20) {
                    0 => {
                        host |= all(&|other| streams[other].context == streams[on].context);
                        clocks.synchronize(&clocks.tail_of_context(Some(streams[on].context)));
                    }
                    1 | 2 => {
                        host |= tail;
                        clocks.synchronize(&clocks.tail(streams[on]));
                    }
                    choice => {
                        let after = random.choice(&work).filter(|_| choice < 7);
                        let before = host | tail | after.map_or(0, |after| after.2) | 1 << work.len();
                        work.push((on, clocks.submit(streams[on], after.map(|after| &after.1)), before));
                    }
                }
            }
            for (later, (_, time, before)) in work.iter().enumerate() {
                for (earlier, (_, other, _)) in work.iter().enumerate() {
                    assert_eq!(time.covers(other), before >> earlier & 1 == 1, "{seed}: {earlier}, {later}");
                }
            }
        }
    }
}
