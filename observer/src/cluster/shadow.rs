//! Finds the races among the accesses of one cluster.
//!
//! A first pass over the log notes only which bytes of which lines are touched in which way. Records are then made just
//! for the lines where two ways conflict, and for the accesses that a later check will need.

use std::ops::{Range, RangeInclusive};

use ptxsan_driver::Problem;
use ptxsan_executor::observer::Location;
use ptxsan_ptx::op::{AccessKind, Scope};
use rustc_hash::FxHashMap;

use super::replicas::{ReplicatedReads, are_replicated_stores};
use crate::clock::Clock;
use crate::findings::{Conflict, Conflicts};
use crate::launch::Launch;
use crate::log::{Access, Log, Piece};
use crate::record::{ByteSet, Class, LINE, Record, Run, differing, lines_of, shared_location};

/// The most unordered accesses of one class that are kept for the same bytes.
const MOST_ALIKE: usize = 128;
const GUESSES: usize = 32;
const NO_LINE: u32 = u32::MAX;

/// Which accesses may still race with later ones.
#[derive(Clone, Copy)]
pub enum Keep<'a> {
    All,
    /// The asynchronous copies that this clock lacks.
    CopiesNotIn(&'a Clock),
    Nothing,
}

struct Line {
    number: u64,
    /// By class.
    touched: [ByteSet; 4],
    /// By class, the bytes for which one more record would find nothing new.
    saturated: [ByteSet; 4],
    has_conflict: bool,
    records: Vec<Record>,
    /// What the stores among them left.
    values: [u8; LINE],
    /// Races between stores to shared memory, which count only if those bytes are then read.
    unread: Vec<(ByteSet, Conflict)>,
}

#[derive(Default)]
pub struct Shadow {
    indices: FxHashMap<u64, u32>,
    /// By the low bits of a line's number, the index that was last looked up.
    guesses: [u32; GUESSES],
    /// Those beyond as many as there are indices are spare.
    lines: Vec<Line>,
    /// Holds the numbers of all lines.
    hull: Option<RangeInclusive<u64>>,
    /// For each piece that is being checked, the index of its line.
    placed: Vec<u32>,
    pub replicated: ReplicatedReads,
    may_replicate: bool,
    is_global: bool,
    is_one_block: bool,
    /// Whether only barriers of the whole block order one warp before another. Then whatever conflicts with the accesses of
    /// two warps races with one of them, and a third need not be kept.
    two_warps_suffice: bool,
}

impl Keep<'_> {
    fn keeps(self, log: &Log, access: &Access) -> bool {
        match self {
            Self::All => true,
            Self::CopiesNotIn(clock) if access.agent.is_copy() => {
                access.lanes & !clock.lanes_at(log.segments[access.segment as usize].block, access.agent, access.time)
                    != 0
            }
            _ => false,
        }
    }
}

impl Line {
    fn new(number: u64) -> Self {
        let (records, unread) = Default::default();
        Self { number, touched: [0; 4], saturated: [0; 4], has_conflict: false, records, values: [0; LINE], unread }
    }

    #[inline(always)]
    fn touch(&mut self, class: Class, bytes: ByteSet) {
        let conflicting = Class::ALL.into_iter().filter(|other| other.conflicts_with(class));
        self.has_conflict |= conflicting.fold(0, |all, other| all | self.touched[other as usize]) & bytes != 0;
        self.touched[class as usize] |= bytes;
    }
}

impl Shadow {
    pub fn start(&mut self, launch: &Launch<'_>, is_global: bool) {
        (self.is_global, self.is_one_block) = (is_global, launch.blocks_per_cluster == 1);
        self.may_replicate = self.is_one_block && launch.has_required_threads;
        self.two_warps_suffice = self.is_one_block && !launch.synchronization.among_warps;
        self.clear();
    }

    fn clear(&mut self) {
        // Clearing takes time by the capacity.
        if self.indices.capacity() > 64 * self.indices.len().max(16) {
            self.indices = FxHashMap::default();
        }
        if self.hull.take().is_some() {
            self.indices.clear();
        }
    }

    pub fn is_empty(&self) -> bool {
        self.hull.is_none()
    }

    /// The widest scope by which two of the cluster's threads are apart.
    fn extent(&self) -> Scope {
        if self.is_one_block { Scope::Cta } else { Scope::Cluster }
    }

    #[inline]
    fn index_for(&mut self, number: u64) -> u32 {
        let (next, guess) = (self.indices.len(), &mut self.guesses[number as usize % GUESSES]);
        if self.lines[..next].get(*guess as usize).is_some_and(|line| line.number == number) {
            return *guess;
        }
        let index = *self.indices.entry(number).or_insert(next as u32);
        *guess = index;
        if index as usize == next {
            let (low, high) = self.hull.take().map_or((number, number), RangeInclusive::into_inner);
            self.hull = Some(low.min(number)..=high.max(number));
            match self.lines.get_mut(next) {
                None => self.lines.push(Line::new(number)),
                Some(line) => {
                    (line.number, line.touched, line.saturated, line.has_conflict) = (number, [0; 4], [0; 4], false);
                    line.records.clear();
                    line.unread.clear();
                }
            }
        }
        index
    }

    /// Checks the log's pieces from `first` on.
    pub fn check(&mut self, log: &Log, first: usize, keep: Keep<'_>, conflicts: &mut Conflicts) {
        let (pieces, extent, mut needs_records) = (&log.pieces[first..], self.extent(), false);
        let accesses = || {
            let runs = pieces.chunk_by(|one, next| one.access == next.access);
            runs.map(|pieces| (&log.accesses[pieces[0].access as usize], pieces))
        };
        self.placed.clear();
        for (access, pieces) in accesses() {
            let is_kept = keep.keeps(log, access);
            if access.mode.kind == AccessKind::Read && !is_kept {
                self.placed.resize(self.placed.len() + pieces.len(), NO_LINE);
                continue;
            }
            for piece in pieces {
                let index = self.index_for(piece.line);
                self.placed.push(index);
                let line = &mut self.lines[index as usize];
                line.touch(access.mode.class(extent), piece.bytes());
                needs_records |= is_kept || line.has_conflict;
            }
        }
        let Some(hull) = self.hull.clone() else { return };
        for (piece, placed) in pieces.iter().zip(&mut self.placed) {
            if *placed == NO_LINE
                && hull.contains(&piece.line)
                && let Some(&index) = self.indices.get(&piece.line)
            {
                let line = &mut self.lines[index as usize];
                line.touch(log.accesses[piece.access as usize].mode.class(extent), piece.bytes());
                (*placed, needs_records) = (index, needs_records || line.has_conflict);
            }
        }
        let mut position = 0;
        for (access, pieces) in accesses().take_while(|_| needs_records) {
            let is_kept = keep.keeps(log, access);
            for (piece, position) in pieces.iter().zip(position..) {
                let index = self.placed[position] as usize;
                if self.lines.get(index).is_some_and(|line| is_kept || line.has_conflict) {
                    self.add(index, log, piece, conflicts);
                }
            }
            position += pieces.len();
        }
        self.retain(keep);
    }

    fn add(&mut self, index: usize, log: &Log, piece: &Piece, conflicts: &mut Conflicts) {
        let ((mut new, segment), extent) = (log.record(piece), self.extent());
        let Line { number, saturated, has_conflict, records, values, unread, .. } = &mut self.lines[index];
        let class = new.mode.class(extent);
        if !*has_conflict && new.bytes & !saturated[class as usize] == 0 && !new.agent.is_copy() {
            return;
        }
        let location = |byte: usize| {
            let address = *number * LINE as u64 + byte as u64;
            if self.is_global { Location::Global(address) } else { shared_location(address) }
        };
        if new.mode.kind != AccessKind::Write {
            unread.extract_if(.., |(bytes, _)| *bytes & new.bytes != 0).for_each(|(_, race)| conflicts.add(race, 1));
        }
        let is_compare_and_swap = log.accesses[piece.access as usize].is_compare_and_swap;
        let (mut witnessed, mut contested, mut alike, mut conflicting) = (0, 0, 0, 0);
        records.retain_mut(|old| {
            let apart = if old.block == new.block { Scope::Cta } else { Scope::Cluster };
            let is_conflict = old.mode.class(apart).conflicts_with(new.mode.class(apart));
            if old.bytes & new.bytes == 0 || !is_conflict && old.mode != new.mode {
                return true;
            }
            let known = segment.known_of(old);
            let relation = old.relate(&new, known);
            if is_conflict {
                let changed = || differing(values, piece.start.into(), log.stored(piece));
                let racing = old.racing(&new, apart, relation.unordered, changed);
                (contested, conflicting) = (contested | relation.unordered, conflicting + 1);
                if is_compare_and_swap
                    && old.mode.kind == AccessKind::Read
                    && old.agent == new.agent
                    && old.block == new.block
                {
                    conflicts.seeds.extend((old.run.lanes() & new.run.lanes() != 0).then_some(old.site));
                }
                if racing != 0 && !(self.may_replicate && !self.is_global && are_replicated_stores(old, &new)) {
                    let byte = racing.trailing_zeros() as usize;
                    let ([later, earlier], problem) =
                        (old.witnesses(&new, known, byte), old.problem(&new, known, apart));
                    let last_barrier = segment.last_barrier.filter(|_| apart == Scope::Cta);
                    let race = Conflict {
                        later,
                        earlier: Some(earlier),
                        location: Some(location(byte)),
                        problem,
                        last_barrier,
                    };
                    if self.is_global || old.mode.kind != AccessKind::Write || new.mode.kind != AccessKind::Write {
                        if !(self.may_replicate && self.is_global && self.replicated.take(race, old, &new)) {
                            conflicts.add(race, 1);
                        }
                    } else if let Some(same) = unread.iter_mut().find(|(_, other)| other.sites() == race.sites()) {
                        same.0 |= racing;
                    } else {
                        unread.push((racing, race));
                    }
                }
            }
            if old.mode == new.mode {
                old.bytes &= !relation.followed;
                alike += usize::from(relation.unordered != 0);
                if old.warp != new.warp && !old.agent.is_copy() {
                    witnessed |= relation.unordered;
                }
            }
            old.bytes != 0
        });
        if conflicting >= MOST_ALIKE && !self.two_warps_suffice && new.stamp == 0 {
            conflicts.add(Conflict::new(Problem::TooManyAccesses, new.party(new.run.lanes()), None), 1);
        }
        if new.mode.kind == AccessKind::Write {
            unread.retain_mut(|(bytes, _)| {
                *bytes &= !new.bytes | contested;
                *bytes != 0
            });
        }
        if new.has_value {
            values[piece.start.into()..][..piece.length.into()].copy_from_slice(log.stored(piece));
        }
        let saturated = &mut saturated[class as usize];
        if self.two_warps_suffice && !new.agent.is_copy() {
            new.bytes &= !*saturated;
            *saturated |= witnessed;
        } else if alike >= MOST_ALIKE {
            return;
        }
        match records.last_mut() {
            _ if new.bytes == 0 => {}
            Some(last) if last.differs_only_in_bytes_from(&new) && new.run.shift == Run::ALIKE => {
                last.bytes |= new.bytes
            }
            _ => records.push(new),
        }
    }

    fn retain(&mut self, keep: Keep<'_>) {
        let (clock, extent) = match keep {
            Keep::All => return,
            Keep::Nothing => return self.clear(),
            Keep::CopiesNotIn(clock) => (clock, self.extent()),
        };
        let used = self.indices.len();
        self.clear();
        for index in 0..used {
            let line = &mut self.lines[index];
            line.records
                .retain(|it| it.agent.is_copy() && it.run.lanes() & !clock.lanes_at(it.block, it.agent, it.time) != 0);
            if line.records.is_empty() && line.unread.is_empty() {
                continue;
            }
            (line.touched, line.saturated, line.has_conflict) = ([0; 4], [0; 4], !line.unread.is_empty());
            line.records.iter().for_each(|it| line.touched[it.mode.class(extent) as usize] |= it.bytes);
            let (number, next) = (line.number, self.indices.len());
            let (low, high) = self.hull.take().map_or((number, number), RangeInclusive::into_inner);
            self.hull = Some(low.min(number)..=high.max(number));
            self.indices.insert(number, next as u32);
            self.lines.swap(next, index);
        }
    }

    pub fn forget(&mut self, range: Range<u64>) {
        for (number, bytes) in lines_of(range).take_while(|_| self.hull.is_some()) {
            let Some(&index) = self.indices.get(&number) else { continue };
            let line = &mut self.lines[index as usize];
            line.saturated = line.saturated.map(|saturated| saturated & !bytes);
            line.records.retain_mut(|record| {
                record.bytes &= !bytes;
                record.bytes != 0
            });
        }
    }

    /// Each with the address of its first byte.
    pub fn records(&self) -> impl Iterator<Item = (u64, &Record)> {
        self.lines[..self.indices.len()].iter().flat_map(|line| {
            line.records.iter().map(|it| (line.number * LINE as u64 + u64::from(it.bytes.trailing_zeros()), it))
        })
    }
}
