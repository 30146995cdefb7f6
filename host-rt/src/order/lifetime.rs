//! The timestamps of one allocation: when it was made, used and freed.
//!
//! A use is right if the allocation happens before it, and it happens before the free.

use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use ptxsan_abi::ring;
use ptxsan_instrument::{Touch, Witness};

use super::Timestamp;
use crate::finding::{Kind, Note};
use crate::module::LaunchRecord;
use crate::span::Span;
use crate::stack::Stack;

/// How many uses an allocation remembers for each stream. The last is always among them.
const USES_PER_STREAM: usize = 8;

/// What is wrong with a use.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Violation {
    NotAfterAllocation,
    NotBeforeFree,
    AfterFree,
}

impl Violation {
    pub fn kind(self) -> Kind {
        if self == Self::AfterFree { Kind::UseAfterFree } else { Kind::StreamOrder }
    }

    pub fn note(self) -> Option<Note> {
        match self {
            Self::NotAfterAllocation => Some(Note::NotAfterAllocation),
            Self::NotBeforeFree => Some(Note::NotBeforeFree),
            Self::AfterFree => None,
        }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Verdict {
    Ordered,
    /// A host function that has not returned may yet put it in order.
    Deferred,
    /// It is in order only if somebody has polled a flag.
    OrderedIfPolled,
    Violated(Violation),
}

/// What uses the memory, and how we know.
#[derive(Clone)]
pub(crate) enum User {
    /// A kernel has logged the access.
    Logged { launch: LaunchRecord, access: ring::Report },
    /// A kernel was passed a pointer that its code dereferences somewhere.
    Inferred { launch: LaunchRecord, touch: Touch, witness: Option<Witness> },
    /// A copy or a memset; or with [`Access::None`](crate::Access::None), the free itself.
    Call(Span, Stack),
}

impl User {
    fn is_same_site(&self, other: &Self) -> bool {
        match (self, other) {
            (Self::Logged { access: one, .. }, Self::Logged { access: other, .. }) => {
                (one.module, one.access, one.call_path) == (other.module, other.access, other.call_path)
            }
            (Self::Inferred { launch: one, touch: here, .. }, Self::Inferred { launch: other, touch: there, .. }) => {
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
pub(crate) struct Use {
    pub time: Timestamp,
    pub user: User,
}

/// The bytes that the program has in use from one of the driver's pools, without redzones and the quarantine.
#[derive(Debug, Default)]
pub struct PoolUsage {
    /// The current count.
    pub now: AtomicU64,
    /// The high-water mark.
    pub most: AtomicU64,
}

#[derive(Default)]
pub(crate) struct Lifetime {
    /// `None` for memory that was ready when its allocation returned.
    allocated: Option<Timestamp>,
    freed: Option<Timestamp>,
    /// The recent uses, which are judged again at the free.
    uses: Vec<Use>,
    /// Whether a race on it has been reported.
    pub has_raced: bool,
    /// Whether a kernel that was passed it is not ordered before its free, though no access is known.
    pub may_have_raced: bool,
    pool: Option<Arc<PoolUsage>>,
}

impl Lifetime {
    /// The lifetime of `size` bytes that are allocated in stream order.
    pub fn begin(allocated: Timestamp, pool: Option<Arc<PoolUsage>>, size: u64) -> Self {
        if let Some(pool) = &pool {
            let before = pool.now.fetch_add(size, Ordering::Relaxed);
            pool.most.fetch_max(before + size, Ordering::Relaxed);
        }
        Self { allocated: Some(allocated), pool, ..Self::default() }
    }

    /// Notes the free, and gives the uses so far, oldest first.
    pub fn end(&mut self, freed: Timestamp, size: u64) -> Vec<Use> {
        self.freed = Some(freed);
        self.pool.take().inspect(|pool| _ = pool.now.fetch_sub(size, Ordering::Relaxed));
        self.uses.sort_by_key(|one| one.time.epoch.tick);
        std::mem::take(&mut self.uses)
    }

    pub fn is_stream_ordered(&self) -> bool {
        self.allocated.is_some()
    }

    /// Whether the allocation happens before `time`.
    pub fn judge_against_allocation(&self, time: &Timestamp) -> Verdict {
        judge_pair(self.allocated.as_ref(), Some(time), Violation::NotAfterAllocation)
    }

    pub fn judge(&self, time: &Timestamp) -> Verdict {
        // A graph's replay has one timestamp. The order within it is judged from its edges.
        if self.freed.as_ref().is_some_and(|freed| freed.epoch != time.epoch && time.covers(freed)) {
            return Verdict::Violated(Violation::AfterFree);
        }
        let before_free = judge_pair(Some(time), self.freed.as_ref(), Violation::NotBeforeFree);
        match (self.judge_against_allocation(time), before_free) {
            (bad @ Verdict::Violated(_), _) | (_, bad @ Verdict::Violated(_)) => bad,
            (Verdict::Deferred, _) | (_, Verdict::Deferred) => Verdict::Deferred,
            (Verdict::Ordered, Verdict::Ordered) => Verdict::Ordered,
            _ => Verdict::OrderedIfPolled,
        }
    }

    /// Keeps a use for the free, unless that has come.
    pub fn remember(&mut self, new: Use) {
        if self.freed.is_some() {
            return;
        }
        let is_on_same_stream = |old: &Use| old.time.epoch.slot == new.time.epoch.slot;
        if let Some(old) = self.uses.iter_mut().find(|old| is_on_same_stream(old) && old.user.is_same_site(&new.user)) {
            if new.time.covers(&old.time) {
                *old = new;
            }
            return;
        }
        let on_same_stream = || self.uses.iter().enumerate().filter(|(_, old)| is_on_same_stream(old));
        let oldest = on_same_stream().min_by_key(|(_, old)| old.time.epoch.tick).map(|(index, _)| index);
        if let Some(oldest) = oldest.filter(|_| on_same_stream().count() == USES_PER_STREAM) {
            self.uses.remove(oldest);
        }
        self.uses.push(new);
    }
}

/// Whether `earlier` happens before `later`. With only one of them there is nothing to violate.
fn judge_pair(earlier: Option<&Timestamp>, later: Option<&Timestamp>, violation: Violation) -> Verdict {
    let Some((earlier, later)) = earlier.zip(later) else { return Verdict::Ordered };
    match later.happens_after(earlier) {
        Some(true) => Verdict::Ordered,
        None => Verdict::Deferred,
        Some(false) if later.may_happen_after(earlier) => Verdict::OrderedIfPolled,
        Some(false) => Verdict::Violated(violation),
    }
}
