//! Allocations that are divided: by a pool's pieces, by poison, or by what is mapped into a reserved address range.
//!
//! Pieces nest, since one pool may allocate from another. The shadow maps an address to one record, so a divided
//! allocation is flattened into *segments*: ranges that do not overlap, each with one state and a record of its own.
//!
//! ```text
//! segment  | redzone | piece A | piece B | freed C | poisoned | never declared | redzone |
//! record     size 0    LIVE      LIVE      FREED     size 0     PIECE            size 0
//! ```
//!
//! A kernel's pointer to the start of a `LIVE` record must stay inside it, so only a segment that is a whole object has
//! that state. From a `PIECE` record a pointer may move to any usable address, as across a poisoned hole.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use ptxsan_abi::shadow::Record;
use rustc_hash::FxHashMap;

use super::{Allocation, Extent, Owner};
use crate::finding::{Kind, Note};
use crate::stack::Stack;

/// Segments that are remembered after they were replaced, for reports that come late.
const HISTORY: usize = 4096;

/// What a pool has handed out.
pub(super) struct Piece {
    pub range: Range<u64>,
    pub parent: Option<Arc<Piece>>,
    pub allocated: Stack,
    pub name: Mutex<Option<Arc<str>>>,
}

impl Piece {
    pub fn new(range: Range<u64>, parent: Option<Arc<Self>>, allocated: Stack) -> Arc<Self> {
        Arc::new(Self { range, parent, allocated, name: Mutex::default() })
    }
}

#[derive(Clone)]
pub(super) enum State {
    /// With the stack that made it so.
    Usable(Stack),
    Poisoned,
    Freed(Arc<Piece>, Stack),
    Redzone,
    /// Reserved, and never mapped.
    NeverMapped,
    Unmapped(Arc<Piece>, Stack),
}

#[derive(Clone)]
pub(super) struct Segment {
    pub range: Range<u64>,
    pub id: u64,
    /// The id of the divided allocation.
    pub block: u64,
    /// The innermost live piece that it lies in.
    pub piece: Option<Arc<Piece>>,
    pub state: State,
}

impl Segment {
    /// The live pieces that it lies in, innermost first.
    pub fn pieces(&self) -> impl Iterator<Item = &Arc<Piece>> {
        std::iter::successors(self.piece.as_ref(), |piece| piece.parent.as_ref())
    }

    pub fn is_usable(&self) -> bool {
        matches!(self.state, State::Usable(_))
    }

    /// Makes it usable, if it is not.
    pub fn unpoison(&mut self, stack: &Stack) {
        if !self.is_usable() {
            self.state = State::Usable(stack.clone());
        }
    }

    fn can_merge_with(&self, other: &Self) -> bool {
        let same_state = match (&self.state, &other.state) {
            (State::Freed(one, _), State::Freed(other, _)) | (State::Unmapped(one, _), State::Unmapped(other, _)) => {
                Arc::ptr_eq(one, other)
            }
            (one, other) => std::mem::discriminant(one) == std::mem::discriminant(other),
        };
        same_state && self.piece.as_ref().map(Arc::as_ptr) == other.piece.as_ref().map(Arc::as_ptr)
    }

    /// How kernels see it.
    pub fn record(&self, block: &Allocation) -> Record {
        let (range, state) = match (&self.state, &self.piece) {
            (State::Usable(_), Some(piece)) if piece.range == self.range => (self.range.clone(), Record::LIVE),
            (State::Usable(_), None) if block.extent.bytes() == self.range => (self.range.clone(), block.live_state()),
            (State::Usable(_), _) => (self.range.clone(), Record::PIECE),
            (State::Freed(piece, _) | State::Unmapped(piece, _), _) => (piece.range.clone(), Record::FREED),
            _ => (block.extent.base..block.extent.base, Record::PIECE),
        };
        Record { base: range.start, size: range.end - range.start, id: self.id, state }
    }

    /// The object that a report about this segment names.
    pub fn as_allocation(&self, block: &Allocation) -> Allocation {
        let of = |range: &Range<u64>, allocated: &Stack| Allocation {
            extent: Extent { base: range.start, size: range.end - range.start, ..block.extent },
            allocated: allocated.clone(),
            freed: None,
            ..block.clone()
        };
        let of_piece =
            |piece: &Piece| Allocation { name: piece.name.lock().clone(), ..of(&piece.range, &piece.allocated) };
        let object = match (&self.state, &self.piece) {
            (State::Freed(piece, stack) | State::Unmapped(piece, stack), _) => {
                Allocation { freed: Some(stack.clone()), ..of_piece(piece) }
            }
            (_, Some(piece)) => of_piece(piece),
            (State::Usable(stack), None) if block.extent.owner == Owner::Reserved => of(&self.range, stack),
            _ => block.clone(),
        };
        let note = match (&self.state, &self.piece) {
            (State::Poisoned, _) => Some(Note::Poisoned),
            (State::NeverMapped, _) => Some(Note::NotMapped),
            (State::Unmapped(..), _) => Some(Note::Unmapped),
            (State::Freed(..), _) | (_, Some(_)) => Some(Note::PoolPiece),
            _ => None,
        };
        Allocation { note, ..object }
    }
}

/// How each shadow must follow an edit: first insert the new segments, then drop the records with the old ids.
#[derive(Default)]
pub(super) struct ShadowUpdate {
    pub new: Vec<Segment>,
    pub old: Vec<u64>,
}

/// The segments of all divided allocations.
#[derive(Default)]
pub(super) struct Segments {
    by_start: BTreeMap<u64, Segment>,
    /// Also the replaced ones. Their ranges are as they were when they got their ids.
    by_id: FxHashMap<u64, Segment>,
    replaced: VecDeque<u64>,
    /// How many pieces without a segment start at an address, so that their frees are no errors.
    pub untracked: BTreeMap<u64, u32>,
}

impl Segments {
    pub fn at(&self, address: u64) -> Option<&Segment> {
        self.by_start
            .range(..=address)
            .next_back()
            .map(|(_, segment)| segment)
            .filter(|segment| address < segment.range.end)
    }

    pub fn by_id(&self, id: u64) -> Option<&Segment> {
        self.by_id.get(&id)
    }

    /// In rising order.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Segment> {
        let first = self.at(range.start).map_or(range.start, |segment| segment.range.start);
        self.by_start.range(first..range.end.max(first)).map(|(_, segment)| segment)
    }

    /// Applies `edit` to the segments of `block` in `range`, splitting those that cross its ends, and merges equal
    /// neighbours. A block with no segments gets its first ones.
    pub fn edit(
        &mut self,
        block: &Allocation,
        range: Range<u64>,
        last_id: &mut u64,
        mut edit: impl FnMut(&mut Segment),
    ) -> ShadowUpdate {
        let (bytes, outer) = (block.extent.bytes(), block.extent.outer());
        let range = range.start.max(bytes.start)..range.end.min(bytes.end);
        let with_neighbours = range.start.saturating_sub(1).max(outer.start)..(range.end + 1).min(outer.end);
        let old: Vec<Segment> = self.overlapping(with_neighbours).cloned().collect();
        let undivided = || {
            let whole = match block.extent.owner {
                Owner::Reserved => State::NeverMapped,
                _ => State::Usable(block.allocated.clone()),
            };
            [(outer.start..bytes.start, State::Redzone), (bytes.clone(), whole), (bytes.end..outer.end, State::Redzone)]
                .map(|(range, state)| Segment { range, id: 0, block: block.id, piece: None, state })
                .to_vec()
        };

        let mut edited: Vec<Segment> = Vec::new();
        for segment in if old.is_empty() { undivided() } else { old.clone() } {
            let Range { start, end } = segment.range;
            let [from, to] = [range.start, range.end.max(range.start)].map(|cut| cut.clamp(start, end));
            for (range, is_edited) in [(start..from, false), (from..to, true), (to..end, false)] {
                if range.is_empty() {
                    continue;
                }
                let mut cut = Segment { range, ..segment.clone() };
                if is_edited {
                    edit(&mut cut);
                }
                match edited.last_mut() {
                    Some(before) if before.can_merge_with(&cut) => before.range.end = cut.range.end,
                    _ => edited.push(cut),
                }
            }
        }

        old.iter().for_each(|segment| drop(self.by_start.remove(&segment.range.start)));
        let mut old: FxHashMap<u64, Segment> = old.into_iter().map(|segment| (segment.id, segment)).collect();
        let mut new = Vec::new();
        for mut segment in edited {
            // What is left of an old segment is in the shadow already, if its record would be the same.
            let is_unchanged = |old: &Segment| {
                old.range.end >= segment.range.end
                    && old.can_merge_with(&segment)
                    && old.record(block) == segment.record(block)
            };
            if old.get(&segment.id).is_some_and(is_unchanged) {
                old.remove(&segment.id);
            } else {
                *last_id += 1;
                segment.id = *last_id;
                self.by_id.insert(segment.id, segment.clone());
                new.push(segment.clone());
            }
            self.by_start.insert(segment.range.start, segment);
        }
        ShadowUpdate { new, old: self.retire(old.into_keys().collect()) }
    }

    /// Forgets the segments of an allocation, and returns their ids.
    pub fn clear(&mut self, outer: Range<u64>) -> Vec<u64> {
        self.untracked.extract_if(outer.clone(), |_, _| true).for_each(drop);
        let ids = self.by_start.extract_if(outer, |_, _| true).map(|(_, segment)| segment.id).collect();
        self.retire(ids)
    }

    fn retire(&mut self, ids: Vec<u64>) -> Vec<u64> {
        self.replaced.extend(&ids);
        for id in self.replaced.drain(..self.replaced.len().saturating_sub(HISTORY)) {
            self.by_id.remove(&id);
        }
        ids
    }

    /// What is wrong with a host call's use of `range`, which starts in `first`, and which segment to blame.
    pub fn fault<'a>(&'a self, first: &'a Segment, range: Range<u64>, may_leave: bool) -> Option<(Kind, &'a Segment)> {
        if first.is_usable() && first.piece.as_ref().is_some_and(|piece| range.end > piece.range.end) {
            return Some((Kind::OutOfBounds, first));
        }
        let mut reached = range.start;
        for segment in self.overlapping(range.clone()).take_while(|segment| may_leave || segment.block == first.block) {
            match segment.state {
                _ if segment.range.start > reached => break,
                State::Usable(_) => reached = segment.range.end,
                State::Freed(..) | State::Unmapped(..) if segment.id == first.id => {
                    return Some((Kind::UseAfterFree, segment));
                }
                State::Poisoned => return Some((Kind::OutOfBounds, segment)),
                _ => break,
            }
        }
        (reached < range.end).then_some((Kind::OutOfBounds, first))
    }
}
