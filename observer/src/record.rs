//! What shadow memory keeps of an access, and when two such records race.
//!
//! Memory is shadowed in lines of 128 bytes. One record stands for all that a run of a warp's lanes touches in a line.

use std::ops::Range;

use ptxsan_driver::{Distance, Problem};
use ptxsan_executor::observer::{LANES, Location, Mask};
use ptxsan_ptx::op::{AccessKind, Scope};

use crate::clock::{Agent, Block};
use crate::job::{Party, SiteId};

pub const LINE: usize = 128;

/// A set of the bytes of a line.
pub type ByteSet = u128;

/// From a table, since shifting 128 bits is slow.
#[inline(always)]
pub fn byte_range(start: usize, length: usize) -> ByteSet {
    static BELOW: [ByteSet; LINE + 1] = {
        let (mut below, mut count) = ([0; LINE + 1], 0);
        while count < LINE {
            below[count + 1] = below[count] << 1 | 1;
            count += 1;
        }
        below
    };
    BELOW[start + length] ^ BELOW[start]
}

/// The number of each line that holds any of these addresses, and which of its bytes they are.
pub fn lines_of(Range { start, end }: Range<u64>) -> impl Iterator<Item = (u64, ByteSet)> {
    const SIZE: u64 = LINE as u64;
    (start / SIZE..end.div_ceil(SIZE)).filter(move |_| start < end).map(move |line| {
        let (first, last) = (start.max(line * SIZE), end.min((line + 1) * SIZE));
        (line, byte_range((first % SIZE) as usize, (last - first) as usize))
    })
}

/// The index of each word of 4 bytes that holds any of `bytes`.
pub fn words_of(mut bytes: ByteSet) -> impl Iterator<Item = usize> {
    std::iter::from_fn(move || {
        let word = (bytes != 0).then(|| bytes.trailing_zeros() as usize / 4)?;
        bytes &= !byte_range(4 * word, 4);
        Some(word)
    })
}

/// In the numbers that lines are cut from, the bits above these are the rank of a block's shared memory.
const RANK_SHIFT: u32 = 32;

pub fn address_of(location: Location) -> u64 {
    match location {
        Location::Global(address) => address,
        Location::Shared { rank, offset } => u64::from(rank) << RANK_SHIFT | u64::from(offset),
    }
}

pub fn shared_location(address: u64) -> Location {
    Location::Shared { rank: (address >> RANK_SHIFT) as u32, offset: address as u32 }
}

/// How bytes are accessed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Mode {
    pub kind: AccessKind,
    /// `None` if it is weak.
    pub scope: Option<Scope>,
}

/// A mode, as threads see it that are some scope apart. To them a strong access of a narrower scope is a weak one.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Class {
    WeakRead,
    StrongRead,
    StrongWrite,
    WeakWrite,
}

impl Mode {
    #[inline(always)]
    pub fn class(self, apart: Scope) -> Class {
        match (self.kind == AccessKind::Read, self.scope >= Some(apart)) {
            (true, false) => Class::WeakRead,
            (true, true) => Class::StrongRead,
            (false, true) => Class::StrongWrite,
            (false, false) => Class::WeakWrite,
        }
    }
}

impl Class {
    pub const ALL: [Self; 4] = [Self::WeakRead, Self::StrongRead, Self::StrongWrite, Self::WeakWrite];

    #[inline(always)]
    pub fn conflicts_with(self, other: Self) -> bool {
        use Class::*;
        matches!((self, other), (WeakWrite, _) | (_, WeakWrite) | (WeakRead, StrongWrite) | (StrongWrite, WeakRead))
    }

    /// Whether it conflicts with all that `other` does.
    pub fn subsumes(self, other: Self) -> bool {
        self == other || self == Self::WeakWrite || other == Self::StrongRead
    }
}

/// Which of a run of neighbouring lanes touches which bytes of a line.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Run {
    pub first: u8,
    pub count: u8,
    /// The first lane's first byte.
    pub start: u8,
    /// Each lane has `1 << shift` bytes after those of the one before; or with [`Run::ALIKE`], all have the same.
    pub shift: u8,
}

impl Run {
    pub const ALIKE: u8 = LINE.ilog2() as u8;

    #[inline(always)]
    pub fn alike(first: usize, count: usize) -> Self {
        Self { first: first as u8, count: count as u8, start: 0, shift: Self::ALIKE }
    }

    #[inline(always)]
    pub fn lanes(self) -> Mask {
        Mask::MAX >> (LANES - usize::from(self.count)) << self.first
    }

    #[inline(always)]
    pub fn lanes_at(self, byte: usize) -> Mask {
        match self.shift {
            Self::ALIKE => self.lanes(),
            shift => 1 << (usize::from(self.first) + ((byte - usize::from(self.start)) >> shift)),
        }
    }

    /// The first byte after `byte` that other lanes have.
    fn next_after(self, byte: usize) -> usize {
        (byte | ((1 << self.shift) - 1)) + 1
    }
}

#[derive(Clone, Copy, Debug)]
pub struct Record {
    pub bytes: ByteSet,
    pub block: Block,
    pub site: SiteId,
    pub time: u32,
    /// For a strong write, the [stamp](crate::device::Detector::stamp) before it. For a weak access, that of the last
    /// strong read of its bytes which happens before it, or 0.
    pub stamp: u32,
    pub agent: Agent,
    pub warp: u8,
    pub mode: Mode,
    /// Whether it is a store whose bytes its line keeps.
    pub has_value: bool,
    pub run: Run,
}

/// Which of an earlier record's accesses happen before those of a later one.
#[derive(Clone, Copy)]
pub struct Known {
    /// The lanes whose accesses happen before all.
    pub lanes: Mask,
    /// Whether each lane's happens before that lane's own.
    pub is_own: bool,
}

/// How the bytes that two records share divide.
#[derive(Clone, Copy, Default)]
pub struct Relation {
    /// Those with a pair of accesses that nothing orders.
    pub unordered: ByteSet,
    /// Those where each of the earlier accesses happens before one of the later.
    pub followed: ByteSet,
}

impl Record {
    pub fn differs_only_in_bytes_from(&self, other: &Self) -> bool {
        let rest = |it: &Self| (it.site, it.run, it.block, it.warp, it.agent, it.time, it.stamp, it.mode, it.has_value);
        rest(self) == rest(other)
    }

    #[inline]
    pub fn relate(&self, later: &Self, Known { lanes: known, is_own }: Known) -> Relation {
        let (mut overlap, lanes) = (self.bytes & later.bytes, self.run.lanes());
        if lanes & !known == 0
            || is_own && self.run == later.run && (self.run.shift != Run::ALIKE || self.run.count == 1)
        {
            return Relation { unordered: 0, followed: overlap };
        } else if lanes & known == 0 && !(is_own && lanes & later.run.lanes() != 0) {
            return Relation { unordered: overlap, followed: 0 };
        }
        let mut relation = Relation::default();
        while overlap != 0 {
            let byte = overlap.trailing_zeros() as usize;
            let part = overlap & byte_range(0, self.run.next_after(byte).min(later.run.next_after(byte)));
            let (theirs, ours) = (self.run.lanes_at(byte) & !known, later.run.lanes_at(byte));
            if theirs == 0 || is_own && theirs & !ours == 0 {
                relation.followed |= part;
            }
            if theirs != 0 && !(is_own && theirs == ours && ours.is_power_of_two()) {
                relation.unordered |= part;
            }
            overlap &= !part;
        }
        relation
    }

    /// Of the `unordered` bytes of two conflicting records, those that race. `differing` gives the bytes at which the later
    /// one stores something new.
    #[inline]
    pub fn racing(
        &self,
        later: &Self,
        apart: Scope,
        unordered: ByteSet,
        differing: impl FnOnce() -> ByteSet,
    ) -> ByteSet {
        // A write that a strong read has observed happens before all that follows the read, with no fence.
        let was_observed = |write: &Self, weak: &Self| {
            write.mode.class(apart) == Class::StrongWrite
                && weak.mode.scope.is_none()
                && weak.stamp != 0
                && weak.stamp.wrapping_sub(write.stamp) as i32 >= 0
        };
        match unordered {
            0 => 0,
            _ if was_observed(self, later) || was_observed(later, self) => 0,
            _ if self.has_value && later.has_value => unordered & differing(),
            _ => unordered,
        }
    }

    pub fn party(&self, lanes: Mask) -> Party {
        let thread = u32::from(self.warp) * LANES as u32 + lanes.trailing_zeros();
        Party { job: self.block.job, block: self.block.index, thread, site: self.site }
    }

    /// Two threads that race at `byte`: the later, and then the earlier.
    pub fn witnesses(&self, later: &Self, known: Known, byte: usize) -> [Party; 2] {
        let (mut theirs, mut ours) = (self.run.lanes_at(byte) & !known.lanes, later.run.lanes_at(byte));
        if known.is_own && theirs.trailing_zeros() == ours.trailing_zeros() {
            let several = if theirs.is_power_of_two() { &mut ours } else { &mut theirs };
            *several &= *several - 1;
        }
        [later.party(ours), self.party(theirs)]
    }

    /// What a race between the two is called. They are `apart` by that scope.
    pub fn problem(&self, later: &Self, known: Known, apart: Scope) -> Problem {
        match apart {
            _ if self.block.job != later.block.job => Problem::Race(Distance::Streams),
            _ if self.mode.scope.is_some() && later.mode.scope.is_some() => Problem::NarrowScope,
            Scope::Cta | Scope::Cluster if self.agent.is_copy() && !known.is_own => Problem::CopyInFlight,
            Scope::Cta if self.warp == later.warp => Problem::Race(Distance::Lanes),
            Scope::Cta => Problem::Race(Distance::Warps),
            Scope::Cluster => Problem::Race(Distance::Blocks),
            _ => Problem::Race(Distance::Clusters),
        }
    }
}

/// The bytes of a line at which `stored`, which starts at `start`, is not what `values` has.
pub fn differing(values: &[u8; LINE], start: usize, stored: &[u8]) -> ByteSet {
    let pairs = values[start..].iter().zip(stored).enumerate();
    pairs.fold(0, |all, (index, (old, new))| all | ByteSet::from(old != new) << (start + index))
}
