//! Finds the host's uses of pinned memory that a queued copy has yet to write.
//!
//! The pages that are the copy's alone lose their access rights until the host is about to wait for it, or anyone touches
//! them. The CPU device runs a copy as late as it can, so the host's early access comes first, and faults.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::{Mutex, MutexGuard};
use ptxsan_driver::LONGEST_FLAG;

use super::guards::{MOST_GUARDS, lock_in_handler, pages_of, protect, whole_pages};
use super::{Allocations, Memory, Owner, segv};
use crate::finding::{Access, Help, Kind, Note, Object, Other, Report, Space};
use crate::order::Timestamp;
use crate::report::Reporter;
use crate::span::Span;
use crate::stack::Stack;

/// A thread may have faulted just before the rights came back. So the last few ranges each let a few faults try again.
const REMEMBERED: usize = 64;
const RETRIES: u32 = 1024;

struct Guard {
    end: u64,
    span: Span,
    time: Timestamp,
    stack: Stack,
}

#[derive(Default)]
struct State {
    /// By their first pages.
    guards: BTreeMap<u64, Guard>,
    lifted: VecDeque<(Range<u64>, u32)>,
    /// Reads of short copies, each with the bytes as they then were. The host may be polling them.
    reads: Vec<(Report, Range<u64>, Vec<u8>)>,
}

/// The copies to pinned memory that the host has not waited for.
pub struct QueuedCopies {
    allocations: Arc<Allocations>,
    reporter: Arc<Reporter>,
    state: Mutex<State>,
    has_guards: AtomicBool,
    has_reads: AtomicBool,
}

/// # Safety
/// The range is pinned memory that has its access rights.
unsafe fn contents(range: &Range<u64>) -> Vec<u8> {
    // SAFETY: as the caller promises. The copy may be writing the bytes.
    range.clone().map(|address| unsafe { (address as *const u8).read_volatile() }).collect()
}

impl State {
    fn lift(&mut self, pages: Range<u64>) {
        // SAFETY: the pages had these rights before they were guarded.
        unsafe { protect(&pages, libc::PROT_READ | libc::PROT_WRITE) };
        self.lifted.truncate(REMEMBERED - 1);
        self.lifted.push_front((pages, RETRIES));
    }

    fn guard_at(&self, address: u64) -> Option<u64> {
        self.guards.range(..=address).next_back().filter(|(_, guard)| address < guard.end).map(|(&start, _)| start)
    }
}

impl QueuedCopies {
    pub(crate) fn new(allocations: Arc<Allocations>, reporter: Arc<Reporter>) -> Self {
        Self { allocations, reporter, state: Mutex::default(), has_guards: false.into(), has_reads: false.into() }
    }

    /// Call it before the copy at `time` is submitted, if the call will not wait for it.
    pub fn guard(&self, [from, to]: [Span; 2], time: &Timestamp, stack: impl FnOnce() -> Stack) {
        // A host function before the copy may hand the buffer to any thread.
        if !segv::watches_copies() || to.gaps.is_some() || time.follows_a_host_function() {
            return;
        }
        let is_on_device = self.allocations.find(from.address).is_some_and(|it| it.memory == Memory::Device);
        let pinned =
            self.allocations.find(to.address).filter(|it| is_on_device && matches!(it.memory, Memory::Pinned(_)));
        let Some(extent) = pinned.filter(|it| it.base <= to.address && to.address + to.size <= it.base + it.size)
        else {
            return;
        };
        let mut pages = whole_pages(to.address..to.address + to.size);
        if extent.owner == Owner::Heap {
            let outer = pages_of(&extent);
            pages.start = if to.address == extent.base { outer.start } else { pages.start };
            pages.end = if to.address + to.size == extent.base + extent.size { outer.end } else { pages.end };
        }
        if pages.is_empty() || !segv::install_handler() {
            return;
        }
        let (stack, mut state) = (stack(), self.state.lock());
        let overlaps = state.guards.range(..pages.end).next_back().is_some_and(|(_, other)| other.end > pages.start);
        // SAFETY: the program may not touch the pages until the copy has ended, and a fault gives their rights back.
        if !overlaps && state.guards.len() < MOST_GUARDS && unsafe { protect(&pages, libc::PROT_NONE) } {
            state.guards.insert(pages.start, Guard { end: pages.end, span: to, time: time.clone(), stack });
            self.has_guards.store(true, Ordering::Release);
        }
    }

    /// The host is about to wait for `time`, or the work at that time was refused.
    pub fn lift_until(&self, time: &Timestamp) {
        if self.has_guards.load(Ordering::Acquire) {
            let mut state = self.state.lock();
            let due: Vec<_> = state.guards.extract_if(.., |_, guard| time.covers(&guard.time)).collect();
            due.into_iter().for_each(|(start, guard)| state.lift(start..guard.end));
            self.has_guards.store(!state.guards.is_empty(), Ordering::Release);
        }
    }

    /// Call it when the host does anything but poll. A short copy that it has read too early is reported, unless the copy has
    /// arrived meanwhile with nobody waiting for it.
    pub fn judge_reads(&self) {
        if self.has_reads.load(Ordering::Acquire) && self.has_reads.swap(false, Ordering::AcqRel) {
            let reads = std::mem::take(&mut self.state.lock().reads);
            // SAFETY: no call has come between that could free or guard the bytes.
            let early = reads.into_iter().filter(|(_, range, bytes)| unsafe { contents(range) } == *bytes);
            early.for_each(|(report, ..)| _ = self.reporter.submit(&report));
        }
    }

    /// Whether a fault at `address` is ours to deal with. A signal handler may ask.
    pub(super) fn covers(&self, address: u64) -> bool {
        let is_ours = |state: MutexGuard<'_, State>| {
            state.guard_at(address).is_some()
                || state.lifted.iter().any(|(pages, left)| *left > 0 && pages.contains(&address))
        };
        lock_in_handler(&self.state).is_some_and(is_ours)
    }

    /// Lets the access go ahead. `stack` is `None` unless it is the program's, and not in a stream's order.
    pub(super) fn on_fault(&self, address: u64, access: Access, stack: Option<Stack>) {
        let mut state = self.state.lock();
        let Some((start, guard)) = state.guard_at(address).and_then(|start| state.guards.remove_entry(&start)) else {
            let lifted = state.lifted.iter_mut().filter(|(pages, _)| pages.contains(&address));
            return lifted.for_each(|(_, left)| *left = left.saturating_sub(1));
        };
        state.lift(start..guard.end);
        drop(state);
        let Some(stack) = stack else { return };
        let object =
            self.allocations.innermost_at(address).map(|it| Object { freed: Vec::new(), ..it.object(address) });
        let other = Some(Box::new(Other::on_host(Access::Write, guard.span.size, guard.stack.frames())));
        let report = Report {
            frames: stack.frames(),
            object,
            other,
            ..Report::new(Kind::DataRace, Space::Host, access, address, 0)
        };
        let report = report.with_notes([Note::CopyNotWaitedFor]).with_help(Some(Help::WaitForStream));
        if access == Access::Write || guard.span.size > LONGEST_FLAG {
            self.reporter.submit(&report);
        } else {
            let range = guard.span.address..guard.span.address + guard.span.size;
            // SAFETY: the copy's destination is pinned, and its guard is lifted.
            let bytes = unsafe { contents(&range) };
            self.state.lock().reads.push((report, range, bytes));
            self.has_reads.store(true, Ordering::Release);
        }
    }
}
