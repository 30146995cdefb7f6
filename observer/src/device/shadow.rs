//! Finds the races between clusters, and between launches, as clusters commit their logs.
//!
//! A cluster commits before anyone can acquire what it has done. So if one access happens before another, it is here first.
//! Most clusters commit once, when they end. Nothing in the launch can then be ordered after their accesses, so one such
//! access to a byte shows every race that a second of its class would, and no second is kept.

use std::ops::Range;
use std::sync::Arc;

use ptxsan_driver::Problem;
use ptxsan_executor::observer::Location;
use ptxsan_ptx::op::Scope;
use rustc_hash::{FxHashMap, FxHashSet};

use super::page::{END, LINES, Page, Reach};
use super::reads::Reads;
use super::transfers::Transfers;
use crate::clock::Epoch;
use crate::findings::{Conflict, Conflicts};
use crate::job::{Job, Kernel};
use crate::launch::Launch;
use crate::log::{Log, Piece, Segment};
use crate::record::{Class, LINE, Record, differing, lines_of};

pub const PAGE: u64 = (LINES * LINE) as u64;
/// The most released accesses of one class and launch that are kept for the same bytes.
const MOST_ALIKE: usize = 256;
/// The same for the reads in a full log. Such a kernel mostly reads one table over and over, as `curand_init` does.
const MOST_ALIKE_READS: usize = 2;
/// The jobs that are kept before those with no record are looked for.
const FEWEST_SWEPT: usize = 4096;

/// Why a cluster commits.
pub enum Commit {
    /// It has ended.
    Final,
    /// Its log is full, and its kernel has no way to release.
    Provisional,
    /// It is about to release, or may later.
    Released {
        /// The times of the accesses that are [`Reach::ReleasedWithBlock`].
        whole_block: Range<u32>,
        is_log_full: bool,
    },
}

#[derive(Default)]
pub struct Shadow {
    indices: FxHashMap<u64, u32>,
    /// Those beyond as many as there are indices are spare.
    pages: Vec<Page>,
    pub(super) jobs: FxHashMap<u32, Arc<Job>>,
    /// By slot, the last launch that has committed.
    pub(super) launches: FxHashMap<u64, u32>,
    pub(super) transfers: Transfers,
    sweep_at: usize,
}

/// One commit.
struct Committing<'a> {
    launch: &'a Launch<'a>,
    log: &'a Log,
    jobs: &'a FxHashMap<u32, Arc<Job>>,
    conflicts: &'a mut Conflicts,
    /// The last job that was found to happen before the launch.
    before: u32,
}

impl Shadow {
    pub fn add_job(&mut self, job: Arc<Job>) {
        self.jobs.insert(job.epoch.tick, job);
        if self.jobs.len() > self.sweep_at.max(FEWEST_SWEPT) {
            let named: FxHashSet<u32> = self.used().iter().flat_map(Page::jobs).chain(self.transfers.jobs()).collect();
            self.jobs.retain(|tick, job| named.contains(tick) || Arc::strong_count(job) > 1);
            self.sweep_at = 2 * self.jobs.len() + 4 * self.indices.len();
        }
    }

    fn used(&self) -> &[Page] {
        &self.pages[..self.indices.len()]
    }

    /// Completes the entries of these pages.
    pub(super) fn enter_reads(&mut self, numbers: Range<u64>) {
        numbers.filter_map(|number| self.indices.get(&number)).for_each(|&it| self.pages[it as usize].enter_reads());
    }

    pub(super) fn page(&self, number: u64) -> Option<&Page> {
        self.indices.get(&number).map(|&index| &self.pages[index as usize])
    }

    /// Keeps the memory of as many pages as were in use, since the next launches will likely want as many.
    pub fn clear(&mut self) {
        if !self.indices.is_empty() {
            self.pages.truncate(self.indices.len());
            self.indices.shrink_to(self.pages.len());
            self.indices.clear();
        }
        self.jobs.clear();
        self.launches.clear();
        (self.transfers, self.sweep_at) = Default::default();
    }

    pub fn forget(&mut self, range: Range<u64>) {
        self.transfers.forget(range.clone());
        let numbers = range.start / PAGE..range.end.div_ceil(PAGE);
        let known: Vec<u64> = match numbers.end - numbers.start < self.indices.len() as u64 {
            true => numbers.filter(|number| self.indices.contains_key(number)).collect(),
            false => self.indices.keys().copied().filter(|number| numbers.contains(number)).collect(),
        };
        for number in known {
            let (index, part) =
                (self.indices[&number], range.start.max(number * PAGE)..range.end.min((number + 1) * PAGE));
            if part.end - part.start < PAGE {
                self.pages[index as usize].end_reads();
                lines_of(part)
                    .for_each(|(line, bytes)| self.pages[index as usize].forget(line as usize % LINES, bytes));
                continue;
            }
            let last = self.indices.len() - 1;
            self.pages.swap(index as usize, last);
            self.indices.insert(self.pages[index as usize].number, index);
            self.indices.remove(&number);
        }
    }

    pub fn commit(&mut self, launch: &Launch<'_>, log: &Log, commit: &Commit, conflicts: &mut Conflicts) {
        let Self { indices, pages, jobs, launches, transfers, .. } = self;
        let Epoch { slot, tick } = launch.job.epoch;
        launches.insert(slot, tick);
        let concurrent = transfers.concurrent_with(&launch.start);
        let mut committing = Committing { launch, log, jobs, conflicts, before: 0 };
        // The last two pages, with their indices.
        let mut recent = [(u64::MAX, 0); 2];
        for piece in &log.pieces {
            let (number, next) = (piece.line / LINES as u64, indices.len());
            if recent[0].0 != number {
                recent.swap(0, 1);
            }
            if recent[0].0 != number {
                recent[0] = (number, indices.get(&number).map_or(next, |&index| index as usize));
            }
            let index = recent[0].1;
            if index == next {
                indices.insert(number, next as u32);
                match pages.get_mut(index) {
                    None => pages.push(Page::new(number)),
                    Some(spare) => spare.reuse_as(number),
                }
            }
            let page = &mut pages[index];
            if !concurrent.is_empty() && page.is_apart_for != (tick, transfers.count) {
                if !concurrent.iter().any(|slot| slot.touches(number * PAGE..(number + 1) * PAGE)) {
                    page.is_apart_for = (tick, transfers.count);
                }
                concurrent.iter().for_each(|slot| slot.check_piece(launch, log, piece, jobs, committing.conflicts));
            }
            if !committing.defer_read(page, piece, commit) && !committing.is_known_read(page, piece) {
                committing.add(page, piece, commit);
            }
        }
    }
}

impl Committing<'_> {
    /// Leaves a read with the page's [`Reads`] if it can. If not, the page's entries are then complete.
    #[inline(always)]
    fn defer_read(&mut self, page: &mut Page, piece: &Piece, commit: &Commit) -> bool {
        let (access, tick) = (&self.log.accesses[piece.access as usize], self.launch.job.epoch.tick);
        let is_read = access.mode.class(Scope::Gpu) == Class::WeakRead;
        if page.newest_job < tick {
            self.enter(page, is_read);
        }
        let Some(reads) = &mut page.reads else { return false };
        if !is_read || reads.job != tick {
            page.end_reads();
            return false;
        } else if reads.has(piece) {
            return true;
        }
        let segment = &self.log.segments[access.segment as usize];
        let is_deferred = matches!(commit, Commit::Final) && reads.add(piece, access, segment);
        if !is_deferred || reads.is_full() {
            page.enter_reads();
        }
        is_deferred
    }

    /// The launch comes to a page for the first time.
    #[inline(never)]
    fn enter(&mut self, page: &mut Page, reads: bool) {
        page.end_reads();
        page.newest_job = self.launch.job.epoch.tick;
        let mut last = 0;
        let is_before =
            |job| std::mem::replace(&mut last, job) == job || self.launch.start.has_job(self.jobs[&job].epoch);
        if reads && page.jobs().all(is_before) {
            page.reads = Some(Reads::new(page.newest_job, self.launch.threads_per_block));
        }
    }

    /// Whether it reads bytes of which the launch has a final read already, and nothing else.
    #[inline(always)]
    fn is_known_read(&self, page: &Page, piece: &Piece) -> bool {
        if self.log.accesses[piece.access as usize].mode.class(Scope::Gpu) != Class::WeakRead {
            return false;
        }
        let (bytes, mut unread) = (piece.bytes(), piece.bytes());
        for entry in page.entries(piece.line as usize % LINES).filter(|entry| entry.record.bytes & bytes != 0) {
            let Record { block, mode, .. } = entry.record;
            if mode.class(Scope::Gpu) != Class::WeakRead && block.job != self.before {
                return false;
            } else if block.job == self.launch.job.epoch.tick && entry.reach == Reach::Final {
                unread &= !entry.record.bytes;
            }
        }
        unread == 0
    }

    /// Whether all of another job happens before the segment.
    fn is_before(&mut self, job: u32, segment: &Segment) -> bool {
        if job != self.before {
            let epoch = self.jobs[&job].epoch;
            if !self.launch.start.has_job(epoch) {
                return segment.clock.has_job(epoch);
            }
            self.before = job;
        }
        true
    }

    fn is_own_cluster(&self, old: &Record, new: &Record) -> bool {
        let size = self.launch.blocks_per_cluster;
        old.block == new.block
            || size > 1 && old.block.job == new.block.job && old.block.index / size == new.block.index / size
    }

    fn threads_per_block(&self, job: u32) -> u32 {
        match job == self.launch.job.epoch.tick {
            true => self.launch.threads_per_block,
            false => self.jobs[&job].kernel().map_or(1, Kernel::threads_per_block),
        }
    }

    /// Reports the race of two conflicting records, if they have one.
    fn check(&mut self, old: &Record, new: &Record, segment: &Segment, (page, piece): (&Page, &Piece)) {
        let mut known = segment.known_of(old);
        if old.block.job != new.block.job {
            known.lanes |= self.launch.start.lanes_at(old.block, old.agent, old.time);
        }
        let changed =
            || differing(page.values(piece.line as usize % LINES), piece.start.into(), self.log.stored(piece));
        let racing = old.racing(new, Scope::Gpu, old.relate(new, known).unordered, changed);
        if racing != 0 {
            let byte = racing.trailing_zeros() as usize;
            let [later, earlier] = old.witnesses(new, known, byte);
            let conflict = Conflict::new(old.problem(new, known, Scope::Gpu), later, Some(earlier));
            let location = Some(Location::Global(piece.line * LINE as u64 + byte as u64));
            self.conflicts.add_with(&self.jobs[&old.block.job], Conflict { location, ..conflict });
        }
    }

    fn add(&mut self, page: &mut Page, piece: &Piece, commit: &Commit) {
        let ((mut new, segment), line) = (self.log.record(piece), piece.line as usize % LINES);
        let (mut reach, class) = (Reach::Released, new.mode.class(Scope::Gpu));
        match commit {
            Commit::Final => (reach, new.time) = (Reach::Final, u32::MAX),
            Commit::Provisional => (reach, new.time) = (Reach::Provisional, u32::MAX),
            Commit::Released { whole_block, .. } if whole_block.contains(&new.time) && !new.agent.is_copy() => {
                (reach, new.time) = (Reach::ReleasedWithBlock, whole_block.end - 1);
            }
            Commit::Released { .. } => {}
        }
        // The bytes that are not yet witnessed, and those that another cluster has provisionally.
        let (mut fresh, mut provisional) = (new.bytes, 0);
        let (mut alike, mut conflicting, mut has_emptied, mut link) = (0, 0, false, page.heads[line]);
        while link != END {
            let (entry, own_link) = (*page.entry(link), link);
            let (old, old_class, overlap) =
                (&entry.record, entry.record.mode.class(Scope::Gpu), entry.record.bytes & new.bytes);
            link = entry.next;
            let is_same_job = old.block.job == new.block.job;
            let followed = if overlap == 0 {
                continue;
            } else if !is_same_job && self.is_before(old.block.job, segment) {
                if class.subsumes(old_class) { overlap } else { continue }
            } else {
                if old_class.conflicts_with(class) && (entry.has_table() || !self.is_own_cluster(old, &new)) {
                    conflicting += usize::from(is_same_job && entry.reach != Reach::Final);
                    for old in page.records(&entry, overlap, self.threads_per_block(old.block.job)) {
                        if !self.is_own_cluster(&old, &new) {
                            self.check(&old, &new, segment, (page, piece));
                        }
                    }
                }
                match entry.reach {
                    _ if !is_same_job || old_class != class => continue,
                    Reach::Final => fresh &= !overlap,
                    Reach::Provisional if reach == Reach::Provisional => {
                        for old in page.records(&entry, overlap, self.launch.threads_per_block) {
                            if self.is_own_cluster(&old, &new) { fresh &= !old.bytes } else { provisional |= old.bytes }
                        }
                    }
                    Reach::Provisional => {}
                    Reach::ReleasedWithBlock if (reach, old.block, old.time) == (entry.reach, new.block, new.time) => {
                        fresh &= !overlap;
                    }
                    Reach::Released | Reach::ReleasedWithBlock => {
                        let followed = old.relate(&new, segment.known_of(old)).followed;
                        alike += usize::from(followed != overlap);
                        page.entry_mut(own_link).record.bytes &= !followed;
                        has_emptied |= old.bytes == followed;
                    }
                }
                continue;
            };
            page.entry_mut(own_link).record.bytes &= !followed;
            has_emptied |= old.bytes == followed;
        }
        if has_emptied {
            page.prune(line);
        }
        let may_miss = conflicting >= if page.lacks_reads_of == new.block.job { MOST_ALIKE_READS } else { MOST_ALIKE };
        if may_miss && new.stamp == 0 {
            self.conflicts.add(Conflict::new(Problem::TooManyAccesses, new.party(new.run.lanes()), None), 1);
        }
        if new.has_value {
            page.store(line, piece.start.into(), self.log.stored(piece));
        }
        let is_bulk_read = class == Class::WeakRead && matches!(commit, Commit::Released { is_log_full: true, .. });
        if fresh != 0 && is_bulk_read && alike >= MOST_ALIKE_READS {
            page.lacks_reads_of = new.block.job;
        } else if fresh != 0 && (alike < MOST_ALIKE || reach == Reach::Final) {
            let reach = if reach == Reach::Provisional && fresh & !provisional == 0 { Reach::Final } else { reach };
            page.insert(line, Record { bytes: fresh, ..new }, reach, self.launch.threads_per_block);
        }
    }
}
