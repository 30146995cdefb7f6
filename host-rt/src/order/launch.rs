//! Kernels as users of memory.
//!
//! A kernel logs its first access to each stream-ordered allocation, but only from the exact check, which an argument
//! with bounds never reaches. So a launch that is out of order gets no bounds. One that is in order keeps them, and is
//! presumed to use each argument that its code dereferences, in case a free turns out to race with it. Such a race is
//! reported only if a [`Witness`] shows the access. If not, the kernel is a *suspect*.
//!
//! The bounds are withheld all the same, and nothing is presumed, where that costs little or is likely to pay: in a
//! kernel's first few small launches, and in a suspect's next few of any size.

use std::collections::VecDeque;
use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ptxsan_abi::ring;
use ptxsan_instrument::{Shape, Touch, Witness};
use smallvec::SmallVec;

use super::Point;
use super::lifetime::{Disorder, Use, User, Verdict};
use crate::entries::read_argument;
use crate::findings::Raw;
use crate::heap::Tracked;
use crate::in_flight::StreamKey;
use crate::launch::Launched;
use crate::sanitizer::State;
use crate::{Heap, Kernel, Kind, Launch, Report, Sanitizer};

/// More launches than a GPU queues, so that the one behind a logged use is still remembered.
const REMEMBERED: usize = 4096;
/// How many launches of a kernel may go without bounds though they are in order, and how many threads each may have.
const WATCHED_LAUNCHES: u32 = 8;
const WATCHED_THREADS: u32 = 8192;

#[derive(Default)]
pub(crate) struct Points {
    /// Recent launches and their places in the order, in rising order of id.
    recent: VecDeque<(Launched, Point)>,
}

/// How many of a kernel's launches were in order and got no bounds.
#[derive(Default)]
pub(super) struct Watched {
    small: u32,
    /// Since it became a suspect, if it has.
    as_suspect: Option<u32>,
}

impl Points {
    fn insert(&mut self, launch: Launched, point: Point) {
        if self.recent.len() == REMEMBERED {
            self.recent.pop_front();
        }
        self.recent.reserve(REMEMBERED - self.recent.len());
        // Another thread's later launch may have got here first.
        let later = self.recent.iter().rev().take_while(|(other, _)| other.id > launch.id).count();
        self.recent.insert(self.recent.len() - later, (launch, point));
    }

    fn get(&self, report: &ring::Report) -> Option<&(Launched, Point)> {
        let id = ring::Fault::launch_id(report.launch);
        self.recent.get(self.recent.binary_search_by_key(&id, |(launch, _)| launch.id).ok()?)
    }
}

/// A launch's place in the order of streams.
pub(crate) struct Placed<'a> {
    heap: &'a Heap,
    withheld: SmallVec<[std::ops::RangeInclusive<u64>; 8]>,
    presumed: SmallVec<[(Tracked, Use); 8]>,
}

impl Placed<'_> {
    /// Whether the launch may reach the object at `base` without the exact check.
    pub fn may_have_bounds(&self, base: u64) -> bool {
        !self.withheld.iter().any(|withheld| withheld.contains(&base))
    }

    /// The driver has accepted the launch.
    pub fn commit(self) {
        self.presumed.into_iter().for_each(|(tracked, one)| drop(self.heap.note_use(&tracked, one)));
    }
}

/// The pointers that `kernel` dereferences, among these arguments.
///
/// # Safety
/// `params` is null, or as `cuLaunchKernel` takes it for this kernel.
pub(super) unsafe fn touched(kernel: &Kernel, params: *mut *mut c_void) -> impl Iterator<Item = (Touch, u64)> {
    let fits = |touch: &&Touch| {
        kernel.params().get(touch.param as usize).is_some_and(|param| u64::from(touch.field) + 8 <= param.size)
    };
    kernel.described().touches.iter().filter(move |_| !params.is_null()).filter(fits).map(move |touch| {
        // SAFETY: there is a pointer for each parameter, and the field lies within its value.
        (*touch, unsafe {
            params.add(touch.param as usize).read().byte_add(touch.field as usize).cast::<u64>().read_unaligned()
        })
    })
}

/// What is needed to tell later which accesses a launch is sure to make.
///
/// # Safety
/// `params` is as `cuLaunchKernel` takes it for this kernel.
pub(super) unsafe fn witness(kernel: &Kernel, shape: Shape, params: *mut *mut c_void) -> Option<Witness> {
    // SAFETY: as the caller promises, and what the table's proof reads lies within the arguments.
    let read = |param, offset, bytes: &mut [u8]| unsafe { read_argument(params, param, offset, bytes) };
    Some(Witness::new(&kernel.described().proved.as_ref()?.proof, shape, read))
}

impl Heap {
    /// The access behind a presumed use of `tracked`, if the launch is sure to make one.
    pub(super) fn witnessed(
        &self,
        launch: &Launched,
        (touch, witness): (Touch, Option<Witness>),
        tracked: &Tracked,
    ) -> Option<ring::Report> {
        let kernel = &launch.kernel;
        let proof = kernel.described().proved.as_ref().map(|proved| &proved.proof);
        let Some(address) = witness.zip(proof).and_then(|(witness, proof)| witness.address(proof, touch)) else {
            self.suspect(kernel);
            return None;
        };
        // A pointer that the program has moved out of its own allocation may lie in any other.
        (address.wrapping_sub(tracked.base) < tracked.size).then(|| ring::Report {
            module: kernel.module.id,
            access: touch.access,
            trail: touch.trail,
            address,
            size: touch.size,
            allocation: tracked.id,
            through_root: 1,
            ..ring::Report::default()
        })
    }

    fn suspect(&self, kernel: &Kernel) {
        let mut watched = self.order.watched.lock();
        let as_suspect = &mut watched.entry(kernel.function).or_default().as_suspect;
        if as_suspect.is_none() {
            *as_suspect = Some(0);
            drop(watched);
            let why =
                "it was passed memory out of order with its allocation or free, and whether it used it was not seen";
            self.reporter().unchecked(kernel.symbol(), why);
        }
    }
}

impl Sanitizer {
    /// Puts a launch in the order of streams. Only a direct launch knows its id, and so can log its uses.
    ///
    /// # Safety
    /// As for [`Sanitizer::launch`].
    pub(crate) unsafe fn place_launch(&self, id: u64, launch: &Launch, captured: bool, direct: bool) -> Placed<'_> {
        let heap = &*self.heap;
        let mut placed = Placed { heap, withheld: SmallVec::new(), presumed: SmallVec::new() };
        // SAFETY: as the caller promises.
        let pointers = unsafe { touched(launch.kernel, launch.params) }.map(|(_, address)| address);
        heap.look_for_arena(launch.kernel, &launch.stack, pointers);
        if captured || !heap.order.is_told.load(Ordering::Relaxed) {
            return placed;
        }
        let point = heap.order.submit(self.stream(launch.stream));
        // SAFETY: as the caller promises.
        if let Some(audience) = heap.audience(launch.kernel, unsafe { touched(launch.kernel, launch.params) }) {
            self.expect_signal(launch.stream, &point, audience);
        }
        if launch.kernel.described().flags.polls {
            heap.order.clocks.lock().add_poller(&point);
        }
        if launch.kernel.described().loads_pointers {
            heap.order.clocks.lock().add_indirect(&point, direct);
        }
        let (kernel, stream) = (Arc::clone(launch.kernel), StreamKey::new(launch.stream));
        let launched = Launched { id, kernel, stream, stack: launch.stack.clone() };
        let has_windows = launch.kernel.module.table.checks == ptxsan_instrument::Checks::Inline;
        let (mut is_watched, mut kept) = (None, None);
        // SAFETY: as the caller promises.
        for (touch, address) in unsafe { touched(launch.kernel, launch.params) } {
            let Some(tracked) = heap.tracked_at(address) else { continue };
            let verdict = tracked.lifetime.lock().judge(&point);
            if direct
                && tracked.is_logged
                && (verdict != Verdict::Fine || !has_windows || *is_watched.get_or_insert_with(|| self.watches(launch)))
            {
                placed.withheld.push(tracked.base..=tracked.base + tracked.size);
            } else if verdict != Verdict::Bad(Disorder::AfterFree) {
                let shape = Shape { grid: launch.grid, block: launch.block, shared: launch.shared };
                // SAFETY: as the caller promises; with no arguments there is no touch.
                let witness = *kept.get_or_insert_with(|| unsafe { witness(launch.kernel, shape, launch.params) });
                let user = User::Presumed { launch: launched.clone(), touch, witness };
                placed.presumed.push((tracked, Use { point: point.clone(), user }));
            }
        }
        self.state.lock().points.insert(launched, point);
        placed
    }

    /// Whether to give up a launch's bounds for the sake of seeing what it uses. With one stream, races are rare.
    fn watches(&self, launch: &Launch) -> bool {
        let threads = launch.grid.into_iter().chain(launch.block).fold(1, u32::saturating_mul);
        let is_cheap = threads <= WATCHED_THREADS && self.heap.order.streams.load(Ordering::Relaxed) > 1;
        let mut all = self.heap.order.watched.lock();
        let Watched { small, as_suspect } = all.entry(launch.kernel.function).or_default();
        let mut allowances = as_suspect.iter_mut().chain(is_cheap.then_some(small));
        allowances.find(|spent| **spent < WATCHED_LAUNCHES).map(|spent| *spent += 1).is_some()
    }

    /// Judges the uses that kernels have logged. `is_idle` says that all of them have ended.
    pub(crate) fn judge_logged(&self, state: &mut State, is_idle: bool) {
        let uses = state.ring.as_mut().map(crate::ring::Ring::take_uses).unwrap_or_default();
        let mut is_overrun = uses.overrun;
        for crate::Use(access) in uses.new {
            let launch = state.points.get(&access);
            is_overrun |= launch.is_none() && state.points.recent.len() == REMEMBERED;
            if let Some(((launch, point), tracked)) = launch.zip(self.heap.tracked(access.allocation)) {
                let user = User::Seen { launch: launch.clone(), access };
                self.heap.note_use(&tracked, Use { point: point.clone(), user });
            }
        }
        if is_overrun {
            let why = "kernels used too many stream-ordered allocations at once for all their races to be found";
            self.heap.reporter().unchecked_call("cuMemAllocAsync", why);
        }
        self.heap.decide(is_idle);
    }

    /// A kernel that finds memory freed may only have lost a race, and must then be reported as if it had won.
    pub(crate) fn weigh(&self, state: &State, raw: &Raw, report: &mut Report) {
        if report.kind != Kind::UseAfterFree || self.heap.order.lost_at.get().is_some() {
            return;
        }
        let released = || self.heap.released_at(report.address).and_then(|old| Tracked::of(&old));
        let Some(tracked) = self.heap.tracked(raw.report.allocation).or_else(released) else { return };
        let life = &mut *tracked.lifetime.lock();
        let disorder = match state.points.get(&raw.report).map(|(_, point)| life.judge(point)) {
            Some(Verdict::Bad(disorder)) => disorder,
            Some(Verdict::Open | Verdict::Unsure) => Disorder::BesideFree,
            None if life.has_raced || life.may_have_raced => Disorder::BesideFree,
            _ => return,
        };
        life.has_raced |= disorder != Disorder::AfterFree;
        report.kind = disorder.kind();
        report.note = disorder.note().map(String::from).or(report.note.take());
    }
}
