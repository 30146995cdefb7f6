//! The accesses of one cluster to one state space, in the order in which they were made.
//!
//! Writing one down is cheap. Most are never looked at again, or only by their lines and bytes.

use ptxsan_executor::observer::{Mask, Row};
use ptxsan_ptx::op::AccessKind;

use crate::clock::{Agent, Block, Clock, Copies};
use crate::job::SiteId;
use crate::record::{ByteSet, Known, LINE, Mode, Record, Run, byte_range};

/// A log with this much is checked and emptied, though its threads have come to no barrier.
const MOST_ACCESSES: usize = 1 << 15;
const MOST_PIECES: usize = 1 << 17;
const MOST_STORED: usize = 1 << 21;

/// A stretch of some lanes' program between two synchronizations, with all that happens before it.
#[derive(Clone, Default)]
pub struct Segment {
    pub block: Block,
    pub warp: u8,
    /// The times of the last barrier of the whole block, and of the whole warp.
    pub block_barrier: u32,
    pub warp_barrier: u32,
    pub last_barrier: Option<SiteId>,
    /// By kind, the time before which each lane's own copies are done.
    pub waited: [u32; Copies::ALL.len()],
    pub clock: Clock,
}

impl Segment {
    /// The lanes of an agent of which what they did at `time` happens before it, program order aside.
    #[inline]
    pub fn lanes_before(&self, block: Block, agent: Agent, time: u32) -> Mask {
        let by_warp = agent == Agent::warp(self.warp.into()) && time < self.warp_barrier;
        match block == self.block && !agent.is_copy() && (time < self.block_barrier || by_warp) {
            true => Mask::MAX,
            false if self.clock.is_empty() => 0,
            false => self.clock.lanes_at(block, agent, time),
        }
    }

    #[inline]
    pub fn known_of(&self, earlier: &Record) -> Known {
        let &Record { block, agent, time, warp, .. } = earlier;
        let is_done = |(kind, waited)| agent == Agent::copies(warp.into(), kind) && time < waited;
        let is_own = (block, warp) == (self.block, self.warp)
            && (!agent.is_copy() || Copies::ALL.into_iter().zip(self.waited).any(is_done));
        Known { lanes: self.lanes_before(block, agent, time), is_own }
    }
}

/// What some lanes of a warp did in one instruction.
#[derive(Clone, Copy)]
pub struct Access {
    /// What its offsets count from.
    pub base: u64,
    pub segment: u32,
    pub site: SiteId,
    pub lanes: Mask,
    pub size: u32,
    pub time: u32,
    /// For a strong write, the [stamp](crate::device::Detector::stamp) before it.
    pub stamp: u32,
    /// For a strong read whose result is tested, the stamp after it; else 0.
    pub observes: u32,
    /// Where the log has the bytes that its first lane stores.
    pub stored: Option<u32>,
    pub agent: Agent,
    pub mode: Mode,
    pub is_compare_and_swap: bool,
}

/// The part of an access that one run of lanes makes to one line.
#[derive(Clone, Copy)]
pub struct Piece {
    pub line: u64,
    pub access: u32,
    /// As in a [`Record`].
    pub stamp: u32,
    /// Where the log has its bytes, if its access has any.
    stored: u32,
    pub run: Run,
    pub start: u8,
    pub length: u8,
}

impl Piece {
    #[inline(always)]
    pub fn bytes(&self) -> ByteSet {
        byte_range(self.start.into(), self.length.into())
    }
}

#[derive(Default)]
pub struct Log {
    pub segments: Vec<Segment>,
    pub accesses: Vec<Access>,
    pub pieces: Vec<Piece>,
    /// The offsets of the last accesses, which have yet to be cut into pieces.
    rows: Vec<Row>,
    stored: Vec<u8>,
    /// Tells whether lanes are still in the last segment.
    last_segment: Option<(usize, Mask, u32)>,
}

impl Log {
    pub fn clear(&mut self) {
        self.segments.clear();
        self.accesses.clear();
        self.pieces.clear();
        self.rows.clear();
        self.stored.clear();
        self.last_segment = None;
    }

    /// Whether it has reached this fraction of one of its limits.
    #[inline]
    pub fn is_full(&self, divisor: usize) -> bool {
        self.accesses.len() * divisor >= MOST_ACCESSES
            || self.pieces.len() * divisor >= MOST_PIECES
            || self.stored.len() * divisor >= MOST_STORED
    }

    /// Roughly, the memory that it takes.
    pub fn footprint(&self) -> usize {
        size_of::<Self>()
            + self.accesses.capacity() * size_of::<Access>()
            + self.pieces.capacity() * size_of::<Piece>()
            + self.stored.capacity()
    }

    /// The number of the segment that `key` stands for: a warp, a set of its lanes and a time.
    #[inline]
    pub fn segment(&mut self, key: (usize, Mask, u32), make: impl FnOnce() -> Segment) -> u32 {
        if self.last_segment.replace(key) != Some(key) {
            self.segments.push(make());
        }
        self.segments.len() as u32 - 1
    }

    /// `stored` has the bytes of each lane from the first of the access on, or is empty. All accesses of a log are
    /// cut at once, or none.
    #[inline(always)]
    pub fn push(&mut self, mut access: Access, offsets: &Row, stored: &[u8], cuts_at_once: bool) {
        if !stored.is_empty() {
            let span = (access.lanes.ilog2() + 1 - access.lanes.trailing_zeros()) * access.size;
            access.stored = Some(self.stored.len() as u32);
            self.stored.extend_from_slice(&stored[..span as usize]);
        }
        match cuts_at_once {
            true => cut(&access, self.accesses.len() as u32, offsets, &self.stored, &mut self.pieces),
            false => self.rows.extend_from_slice(std::slice::from_ref(offsets)),
        }
        self.accesses.push(access);
    }

    /// Cuts the accesses into pieces that have not been yet.
    #[inline]
    pub fn cut(&mut self) {
        let first = self.accesses.len() - self.rows.len();
        for (index, offsets) in (first..).zip(&self.rows) {
            cut(&self.accesses[index], index as u32, offsets, &self.stored, &mut self.pieces);
        }
        self.rows.clear();
    }

    #[inline(always)]
    pub fn record(&self, piece: &Piece) -> (Record, &Segment) {
        let &Access { segment, site, time, agent, mode, stored, .. } = &self.accesses[piece.access as usize];
        let segment @ &Segment { block, warp, .. } = &self.segments[segment as usize];
        let (bytes, has_value) = (piece.bytes(), stored.is_some());
        (Record { bytes, block, site, time, stamp: piece.stamp, agent, warp, mode, has_value, run: piece.run }, segment)
    }

    /// The bytes that a piece with a value stores.
    pub fn stored(&self, piece: &Piece) -> &[u8] {
        &self.stored[piece.stored as usize..][..piece.length.into()]
    }
}

#[inline(always)]
fn cut(access: &Access, index: u32, offsets: &Row, stored: &[u8], pieces: &mut Vec<Piece>) {
    let (size, lowest) = (access.size as usize, access.lanes.trailing_zeros() as usize);
    let neighbours = access.lanes & access.lanes << 1;
    let [by_size, repeats] = offsets.steps_by([size as u8, 0]).map(|lanes| lanes & neighbours);
    let follows = if size.is_power_of_two() && size < LINE { by_size } else { 0 };
    let value_at = |lane: usize| access.stored.map_or(0, |start| start as usize + (lane - lowest) * size);
    let stamp = if access.mode.kind == AccessKind::Read { 0 } else { access.stamp };

    let mut left = access.lanes;
    while left != 0 {
        let first = left.trailing_zeros() as usize;
        let [following, mut repeating] = [follows, repeats].map(|lanes| (lanes >> first >> 1).trailing_ones() as usize);
        if repeating > 0 && access.stored.is_some() {
            let value = |lane| &stored[value_at(lane)..][..size];
            repeating = (1..=repeating).take_while(|more| value(first + more) == value(first)).count();
        }
        let mut address = access.base + u64::from(offsets.0[first]);
        let is_run = following > 0 && address as usize & (size - 1) == 0;
        let count = 1 + if is_run { following } else { repeating };
        let (mut done, total) = (0, if is_run { count * size } else { size });
        while done < total {
            let start = address as usize % LINE;
            let length = (total - done).min(LINE - start);
            let shift = size.trailing_zeros() as u8;
            let run = match is_run {
                true if length > size => Run {
                    first: (first + (done >> shift)) as u8,
                    count: (length >> shift) as u8,
                    start: start as u8,
                    shift,
                },
                true => Run::alike(first + (done >> shift), 1),
                false => Run::alike(first, count),
            };
            let (line, stored) = (address / LINE as u64, (value_at(first) + done) as u32);
            pieces.push(Piece { line, access: index, stamp, stored, run, start: start as u8, length: length as u8 });
            (address, done) = (address.wrapping_add(length as u64), done + length);
        }
        left &= !Run::alike(first, count).lanes();
    }
}
