//! Where in the order of streams an allocation was made, used and freed, and the verdict on each use.
//!
//! A use is judged when it becomes known, and again at the free if the host has not seen it end by then.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use ptxsan_abi::ring;
use ptxsan_instrument::{Touch, Witness};

use super::clocks::MOST_SLOTS;
use super::{Point, Span};
use crate::findings::{Raw, describe};
use crate::heap::Tracked;
use crate::launch::Launched;
use crate::report::grouped;
use crate::{Access, Error, Heap, Kind, Need, Report, Result, Space, Stack};

/// How many uses an allocation remembers for each stream. The last is always among them.
const USES_PER_STREAM: usize = 8;
/// How many verdicts may wait for host functions.
const MOST_UNDECIDED: usize = 4096;

/// What is wrong with a use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Disorder {
    BeforeAllocation,
    BesideFree,
    AfterFree,
}

impl Disorder {
    pub fn kind(self) -> Kind {
        if self == Self::AfterFree { Kind::UseAfterFree } else { Kind::StreamOrder }
    }

    pub fn note(self) -> Option<&'static str> {
        match self {
            Self::BeforeAllocation => Some("no event or wait puts this after the allocation, so it may run first"),
            Self::BesideFree => Some("no event or wait puts this before the free, so it may run after it"),
            Self::AfterFree => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Verdict {
    Fine,
    /// A host function that has not returned may yet put it in order.
    Open,
    /// It is in order only if somebody has polled a flag.
    Unsure,
    Bad(Disorder),
}

#[derive(Clone)]
pub(super) enum User {
    /// A kernel has logged the access.
    Seen {
        launch: Launched,
        access: ring::Report,
    },
    /// A kernel was passed a pointer that its code dereferences somewhere.
    Presumed {
        launch: Launched,
        touch: Touch,
        witness: Option<Witness>,
    },
    Call(Span, Stack),
}

impl User {
    fn is_like(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Seen { access: one, .. }, Self::Seen { access: other, .. }) => {
                (one.module, one.access, one.trail) == (other.module, other.access, other.trail)
            }
            (Self::Presumed { launch: one, touch: here, .. }, Self::Presumed { launch: other, touch: there, .. }) => {
                one.kernel.function == other.kernel.function && here == there
            }
            (Self::Call(one, here), Self::Call(other, there)) => {
                one.access == other.access && here.key() == there.key()
            }
            _ => false,
        }
    }
}

#[derive(Clone)]
pub(super) struct Use {
    pub point: Point,
    pub user: User,
}

pub(super) struct Undecided(Tracked, Use);

/// The bytes that the program has from one of the driver's pools, though they are from our heap.
#[derive(Debug, Default)]
pub struct PoolUsage {
    /// Now.
    pub now: AtomicU64,
    /// At most.
    pub most: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Life {
    /// `None` for memory that was ready when its allocation returned.
    allocated: Option<Point>,
    pub(super) freed: Option<Point>,
    uses: Vec<Use>,
    pub(super) has_raced: bool,
    /// Whether a kernel that may not use it races with its free.
    pub(super) may_have_raced: bool,
    pool: Option<Arc<PoolUsage>>,
}

pub(crate) type Lifetime = Arc<Mutex<Life>>;

impl Life {
    pub(super) fn judge(&self, point: &Point) -> Verdict {
        // A replay is one point, and its own order is judged apart.
        if self.freed.as_ref().is_some_and(|freed| freed.epoch != point.epoch && point.covers(freed)) {
            return Verdict::Bad(Disorder::AfterFree);
        }
        let after = self.allocated.as_ref().map_or(Some(true), |allocated| point.follows(allocated));
        match (after, self.freed.as_ref().map_or(Some(true), |freed| freed.follows(point))) {
            (Some(false), _) if !self.allocated.iter().any(|allocated| point.may_follow(allocated)) => {
                Verdict::Bad(Disorder::BeforeAllocation)
            }
            (_, Some(false)) if !self.freed.iter().any(|freed| freed.may_follow(point)) => {
                Verdict::Bad(Disorder::BesideFree)
            }
            (Some(true), Some(true)) => Verdict::Fine,
            (Some(_), Some(_)) => Verdict::Unsure,
            _ => Verdict::Open,
        }
    }

    fn remember(&mut self, new: Use) {
        let is_beside = |old: &Use| old.point.epoch.slot == new.point.epoch.slot;
        if let Some(old) = self.uses.iter_mut().find(|old| is_beside(old) && old.user.is_like(&new.user)) {
            if new.point.covers(&old.point) {
                *old = new;
            }
            return;
        }
        let beside = || self.uses.iter().enumerate().filter(|(_, old)| is_beside(old));
        let oldest = beside().min_by_key(|(_, old)| old.point.epoch.tick).map(|(index, _)| index);
        if let Some(oldest) = oldest.filter(|_| beside().count() == USES_PER_STREAM) {
            self.uses.remove(oldest);
        }
        self.uses.push(new);
    }
}

impl Heap {
    pub(crate) fn begin_life(&self, tracked: &Tracked, point: Point, pool: Option<Arc<PoolUsage>>) {
        self.order.matters.store(true, Ordering::Relaxed);
        if let Some(pool) = &pool {
            let before = pool.now.fetch_add(tracked.size, Ordering::Relaxed);
            pool.most.fetch_max(before + tracked.size, Ordering::Relaxed);
        }
        *tracked.lifetime.lock() = Life { allocated: Some(point), pool, ..Life::default() };
    }

    /// Judges the uses so far against a free at `point`, which is a stream's.
    pub(crate) fn end_life(&self, tracked: &Tracked, point: Point, stack: &Stack) {
        self.order.matters.store(true, Ordering::Relaxed);
        let allocated = tracked.lifetime.lock().allocated.clone();
        if allocated.is_some_and(|allocated| point.follows(&allocated) != Some(true)) {
            let span = Span { address: tracked.base, size: 0, access: Access::None, need: Need::Any, gaps: None };
            self.put_off(tracked, Use { point: point.clone(), user: User::Call(span, stack.clone()) });
        }
        self.judge_uses(tracked, point);
    }

    /// The same for a free that the host carries out. That waits for all work, unless the memory is stream-ordered.
    pub(crate) fn end_life_now(&self, tracked: Option<&Tracked>) {
        let is_ordered = tracked.is_some_and(|tracked| tracked.lifetime.lock().allocated.is_some());
        let mut clocks = self.order.clocks.lock();
        if !is_ordered {
            clocks.catch_up();
        }
        let now = clocks.now();
        drop(clocks);
        tracked.inspect(|tracked| self.judge_uses(tracked, now));
    }

    fn judge_uses(&self, tracked: &Tracked, freed: Point) {
        if self.order.clocks.lock().may_race_unseen(&freed, tracked.is_logged) {
            let why = "a kernel was not ordered before a free, and whether it reached that memory through a pointer \
                       that it loaded was not seen";
            self.reporter().unchecked_call("loaded pointers", why);
        }
        let mut life = tracked.lifetime.lock();
        life.freed = Some(freed);
        life.pool.take().inspect(|pool| _ = pool.now.fetch_sub(tracked.size, Ordering::Relaxed));
        let mut uses = std::mem::take(&mut life.uses);
        drop(life);
        uses.sort_by_key(|one| one.point.epoch.tick);
        uses.into_iter().for_each(|one| drop(self.note_use(tracked, one)));
    }

    /// Judges a use, or keeps it for later. Gives the report, unless there is none or a suppression hides it.
    pub(super) fn note_use(&self, tracked: &Tracked, new: Use) -> Option<Report> {
        let mut life = tracked.lifetime.lock();
        let verdict = life.judge(&new.point);
        match verdict {
            Verdict::Fine if life.freed.is_none() => life.remember(new),
            Verdict::Fine => {}
            Verdict::Unsure => {
                self.note_flag();
                if life.freed.is_none() {
                    life.remember(new);
                }
            }
            Verdict::Open => {
                drop(life);
                self.put_off(tracked, new);
            }
            Verdict::Bad(disorder) => {
                drop(life);
                return self.report_use(tracked, &new.user, disorder);
            }
        }
        None
    }

    fn put_off(&self, tracked: &Tracked, new: Use) {
        let undecided = &mut *self.order.undecided.lock();
        if undecided.len() < MOST_UNDECIDED {
            undecided.push(Undecided(tracked.clone(), new));
        } else {
            let why = "too many uses of stream-ordered memory waited at once for all their races to be found";
            self.reporter().unchecked_call("cuLaunchHostFunc", why);
        }
    }

    fn note_flag(&self) {
        let why = "a use of stream-ordered memory is in order only if a flag that the device sets was polled, and \
                   that is not checked";
        self.reporter().unchecked_call("cuMemFreeAsync", why);
    }

    /// Gives the verdicts that had to wait, and lists the gap if the order is no longer followed.
    pub(crate) fn decide(&self, is_idle: bool) {
        if !self.order.matters.load(Ordering::Relaxed) {
            return;
        }
        if let Some(function) = self.order.lost_at.get() {
            self.reporter().unchecked_call(function, "races between streams are not looked for after this call");
        }
        if self.order.clocks.lock().has_overflowed {
            let most = grouped(MOST_SLOTS as u64);
            let why = format!("more than {most} streams were busy at once, and races with their work are missed");
            self.reporter().unchecked_call("cuStreamCreate", &why);
        }
        let undecided = std::mem::take(&mut *self.order.undecided.lock());
        for Undecided(tracked, one) in undecided {
            if !matches!(one.user, User::Call(Span { access: Access::None, .. }, _)) {
                self.note_use(&tracked, one);
                continue;
            }
            // A free that may overtake its allocation is reported only if no use is, which says more.
            let life = tracked.lifetime.lock();
            let follows = life.allocated.as_ref().map_or(Some(true), |allocated| one.point.follows(allocated));
            let may_follow = life.allocated.iter().any(|allocated| one.point.may_follow(allocated));
            let (has_raced, has_ended) = (life.has_raced, is_idle || self.order.clocks.lock().has_ended(&one.point));
            drop(life);
            match follows {
                _ if has_raced => {}
                Some(true) => {}
                Some(false) if may_follow => self.note_flag(),
                Some(false) if has_ended => drop(self.report_use(&tracked, &one.user, Disorder::BeforeAllocation)),
                _ => self.put_off(&tracked, one),
            }
        }
    }

    pub(super) fn report_use(&self, tracked: &Tracked, user: &User, disorder: Disorder) -> Option<Report> {
        let kind = disorder.kind();
        if (kind == Kind::StreamOrder && self.order.lost_at.get().is_some()) || self.order.has_aborted() {
            return None;
        }
        let in_kernel = |launch: &Launched, report| {
            let table = Some(launch.kernel.module.table.clone());
            describe(
                self,
                &Raw { report, hits: None, table, launches: vec![launch.clone()], blocks: [None, None] },
                kind,
            )
        };
        let mut report = match user {
            User::Call(Span { address, size, access, .. }, stack) => Report {
                frames: stack.frames(),
                object: self.allocation(tracked.id).map(|allocation| allocation.object(*address)),
                ..Report::new(kind, Space::Global, *access, *address, *size)
            },
            User::Seen { launch, access } => in_kernel(launch, *access),
            User::Presumed { launch, touch, witness } => {
                tracked.lifetime.lock().may_have_raced |= disorder == Disorder::BesideFree;
                in_kernel(launch, self.witnessed(launch, (*touch, *witness), tracked)?)
            }
        };
        tracked.lifetime.lock().has_raced |= kind == Kind::StreamOrder;
        report.note = disorder.note().map(String::from);
        if let User::Presumed { .. } = user {
            (report.block, report.thread) = (None, None);
            let presumed = "the launch's arguments lead to this address, and the line is the first to use that pointer";
            report.note = Some(report.note.map_or(presumed.into(), |note| format!("{note}; {presumed}")));
        }
        let counts = self.reporter().submit(&report);
        self.order.has_aborted.fetch_or(counts && !self.settings.recover, Ordering::AcqRel);
        counts.then_some(report)
    }

    /// Takes the outcome of a check that fails no call. After a report in abort mode, the next poll ends the run.
    pub(super) fn heed(&self, outcome: Result<()>) {
        let is_reported = matches!(outcome, Err(Error::Reported(_)));
        self.order.has_aborted.fetch_or(is_reported && !self.settings.recover, Ordering::AcqRel);
    }

    /// [`Heap::check_bytes`] for a copy or a fill at `point`, whose order is checked too.
    pub fn check_span(&self, span: Span, point: &Point, stack: impl Fn() -> Stack) -> Result<()> {
        let Some(tracked) = self.tracked_at(span.address).filter(|_| span.size > 0) else {
            return self.check_bytes(span, stack);
        };
        let verdict = tracked.lifetime.lock().judge(point);
        let is_race =
            matches!(verdict, Verdict::Open | Verdict::Bad(Disorder::BeforeAllocation | Disorder::BesideFree));
        if !(tracked.is_freed && is_race && self.order.lost_at.get().is_none()) {
            self.check_bytes(span, &stack)?;
            if tracked.is_freed {
                return Ok(());
            }
        }
        let report = self.note_use(&tracked, Use { point: point.clone(), user: User::Call(span, stack()) });
        report.map_or(Ok(()), |report| Err(Error::Reported(Box::new(report))))
    }
}
