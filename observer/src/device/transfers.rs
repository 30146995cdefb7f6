//! Copies and fills. They are kept as ranges of addresses, so a long one takes no more than a short one.
//!
//! A short one may set a flag that a kernel or the host polls, or fetch one that a kernel sets. So it releases and
//! acquires, and does not race with a strong load or store.

use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use ptxsan_driver::{Distance, LONGEST_FLAG, OBSERVE_RACES, Problem};
use ptxsan_executor::observer::Location;
use ptxsan_ptx::op::AccessKind;
use rangemap::RangeMap;
use rustc_hash::FxHashMap;

use super::Detector;
use super::page::LINES;
use super::shadow::{PAGE, Shadow};
use crate::clock::{Clock, Epoch};
use crate::findings::{Conflict, Conflicts, Findings};
use crate::job::{Job, JobKind, Kernel, Party, SiteId, TRANSFER_READ, TRANSFER_WRITE, Work};
use crate::launch::Launch;
use crate::log::{Log, Piece};
use crate::record::{LINE, Mode, lines_of};

/// A copy or a fill that is about to run.
pub trait Transfer {
    /// Bytes in a row, and rows.
    fn shape(&self) -> (u64, u64);

    /// Where a row is read; `None` if that is not in the device's address space.
    fn source(&self, row: u64) -> Option<u64>;

    /// Where it is written, likewise.
    fn destination(&self, row: u64) -> Option<u64>;

    /// Whether it will change any of these bytes of a row's destination.
    fn changes(&self, row: u64, bytes: Range<u64>) -> bool;

    /// Whether the host can read what it writes.
    fn writes_host_memory(&self) -> bool;
}

/// The transfers of one slot.
#[derive(Default)]
pub struct Slot {
    last: u32,
    /// By site, the last job that has touched each address.
    jobs: [RangeMap<u64, u32>; 2],
}

#[derive(Default)]
pub struct Transfers {
    slots: FxHashMap<u64, Slot>,
    pub count: u32,
}

fn is_exempt(transfer: &Job, Mode { kind, scope }: Mode) -> bool {
    matches!(transfer.kind, JobKind::Transfer(..=LONGEST_FLAG)) && scope.is_some() && kind != AccessKind::Atomic
}

fn race(later: Party, earlier: Party, address: u64) -> Conflict {
    Conflict {
        location: Some(Location::Global(address)),
        ..Conflict::new(Problem::Race(Distance::Streams), later, Some(earlier))
    }
}

impl Slot {
    pub fn touches(&self, range: Range<u64>) -> bool {
        self.jobs.iter().any(|jobs| jobs.overlaps(&range))
    }

    /// The parts of `range` at which an access conflicts with a transfer, each with that transfer's side.
    fn conflicts(&self, range: &Range<u64>, writes: bool) -> impl Iterator<Item = (Range<u64>, Party)> {
        let sites = [TRANSFER_WRITE].into_iter().chain(writes.then_some(TRANSFER_READ));
        sites.flat_map(move |site| {
            self.jobs[site as usize].overlapping(range).map(move |(theirs, &job)| {
                (theirs.start.max(range.start)..theirs.end.min(range.end), Party { job, site, ..Party::default() })
            })
        })
    }

    pub fn check_piece(
        &self,
        launch: &Launch<'_>,
        log: &Log,
        piece: &Piece,
        jobs: &FxHashMap<u32, Arc<Job>>,
        conflicts: &mut Conflicts,
    ) {
        let ((new, segment), start) = (log.record(piece), piece.line * LINE as u64 + u64::from(piece.start));
        for (shared, earlier) in
            self.conflicts(&(start..start + u64::from(piece.length)), new.mode.kind != AccessKind::Read)
        {
            let job = &jobs[&earlier.job];
            if !launch.start.has_job(job.epoch) && !segment.clock.has_job(job.epoch) && !is_exempt(job, new.mode) {
                conflicts.add_with(
                    job,
                    race(new.party(new.run.lanes_at(shared.start as usize % LINE)), earlier, shared.start),
                );
            }
        }
    }
}

impl Transfers {
    /// The slots with a transfer that the clock lacks.
    pub fn concurrent_with(&self, clock: &Clock) -> Vec<&Slot> {
        self.slots
            .iter()
            .filter(|&(&slot, it)| !clock.has_job(Epoch { slot, tick: it.last }))
            .map(|(_, it)| it)
            .collect()
    }

    pub fn jobs(&self) -> impl Iterator<Item = u32> {
        self.slots.values().flat_map(|slot| &slot.jobs).flat_map(RangeMap::iter).map(|(_, &job)| job)
    }

    pub fn forget(&mut self, range: Range<u64>) {
        if !range.is_empty() {
            self.slots.values_mut().flat_map(|slot| &mut slot.jobs).for_each(|jobs| jobs.remove(range.clone()));
        }
    }
}

/// Each row of either side: its site, its index and its addresses.
fn rows(transfer: &dyn Transfer) -> impl Iterator<Item = (SiteId, u64, Range<u64>)> {
    let (width, count) = transfer.shape();
    let sides = move |row| [(TRANSFER_READ, transfer.source(row)), (TRANSFER_WRITE, transfer.destination(row))];
    (0..count).flat_map(move |row| {
        sides(row).into_iter().filter_map(move |(site, start)| Some((site, row, start?..start? + width)))
    })
}

impl Shadow {
    fn check_transfer(&mut self, job: &Job, before: &Clock, transfer: &dyn Transfer, conflicts: &mut Conflicts) {
        let has_concurrent_launch = self.launches.iter().any(|(&slot, &tick)| !before.has_job(Epoch { slot, tick }));
        for (.., range) in rows(transfer).take_while(|_| has_concurrent_launch).filter(|row| row.0 == TRANSFER_WRITE) {
            self.enter_reads(range.start / PAGE..range.end.div_ceil(PAGE));
        }
        let concurrent = self.transfers.concurrent_with(before);
        for (site, row, range) in rows(transfer).take_while(|_| has_concurrent_launch || !concurrent.is_empty()) {
            let (later, writes) = (Party { job: job.epoch.tick, site, ..Party::default() }, site == TRANSFER_WRITE);
            let changes = |part: Range<u64>| transfer.changes(row, part.start - range.start..part.end - range.start);
            for (shared, earlier) in concurrent.iter().flat_map(|slot| slot.conflicts(&range, writes)) {
                let other = &self.jobs[&earlier.job];
                if !before.has_job(other.epoch) && (earlier.site != site || changes(shared.clone())) {
                    conflicts.add_with(other, race(later, earlier, shared.start));
                }
            }
            let numbers = (range.start / PAGE..range.end.div_ceil(PAGE)).take_while(|_| has_concurrent_launch);
            for page in numbers.filter_map(|number| self.page(number)) {
                let part = range.start.max(page.number * PAGE)..range.end.min((page.number + 1) * PAGE);
                for (line, bytes) in lines_of(part) {
                    for entry in page.entries(line as usize % LINES).filter(|entry| entry.record.bytes & bytes != 0) {
                        let (other, mode) = (&self.jobs[&entry.record.block.job], entry.record.mode);
                        if !writes && mode.kind == AccessKind::Read
                            || before.has_job(other.epoch)
                            || is_exempt(job, mode)
                        {
                            continue;
                        }
                        for old in page.records(entry, bytes, other.kernel().map_or(1, Kernel::threads_per_block)) {
                            let (known, mut left) =
                                (before.lanes_at(old.block, old.agent, old.time), old.bytes & bytes);
                            while left != 0 {
                                let byte = left.trailing_zeros() as usize;
                                let (lanes, address) =
                                    (old.run.lanes_at(byte) & !known, line * LINE as u64 + byte as u64);
                                if lanes != 0 && !(writes && old.has_value && !changes(address..address + 1)) {
                                    conflicts.add_with(other, race(later, old.party(lanes), address));
                                    break;
                                }
                                left &= left - 1;
                            }
                        }
                    }
                }
            }
        }
    }

    fn add_transfer(&mut self, Epoch { slot, tick }: Epoch, transfer: &dyn Transfer) {
        self.transfers.count += 1;
        let own = self.transfers.slots.entry(slot).or_default();
        own.last = tick;
        rows(transfer).for_each(|(site, _, range)| own.jobs[site as usize].insert(range, tick));
    }
}

impl Detector {
    /// Checks a transfer, and has `run` make it.
    pub fn transfer<T>(
        &self,
        work: &mut Work,
        transfer: &dyn Transfer,
        findings: &Mutex<Findings>,
        run: impl FnOnce() -> T,
    ) -> T {
        let size = transfer.shape().0.saturating_mul(transfer.shape().1);
        if work.checks & OBSERVE_RACES == 0 || size == 0 {
            return run();
        }
        let (job, mut conflicts) = (self.start(work, JobKind::Transfer(size)), Conflicts::default());
        {
            let shadow = &mut *self.shadow.lock();
            shadow.check_transfer(&job, &work.clock, transfer, &mut conflicts);
            shadow.add_transfer(job.epoch, transfer);
        }
        if !conflicts.is_empty() {
            conflicts.conclude(&job, work.checks, &mut findings.lock());
        }
        let before = work.clock.clone();
        work.clock.add_job(job.epoch);
        if size > LONGEST_FLAG {
            return run();
        }
        let signal = |clock: &Clock| transfer.writes_host_memory().then(|| self.signal_host(job.epoch, clock));
        signal(&work.clock);
        let outcome = {
            let (mut flags, party) = (self.flags(), Party { job: job.epoch.tick, ..Party::default() });
            for (site, address) in
                rows(transfer).flat_map(|(site, _, range)| range.step_by(4).map(move |it| (site, it)))
            {
                if site == TRANSFER_WRITE {
                    flags.end_sequence(address, None);
                    self.release(&mut flags, address, (job.epoch, &before), party, &work.clock);
                } else if let Some((clock, _)) = flags.read(address, job.epoch, &before) {
                    work.clock.join(clock);
                }
            }
            run()
        };
        signal(&work.clock);
        outcome
    }
}
