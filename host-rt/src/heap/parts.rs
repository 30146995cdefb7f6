//! Allocations that are divided: by a pool's pieces, by poison, or by what is mapped into a reservation.
//!
//! Pieces nest, since a pool may draw on another. The shadow cannot, so a divided allocation is kept as a flat row of
//! *parts*, each with a record of its own:
//!
//! ```text
//! | redzone | piece A | piece B | freed C | poisoned | never declared | redzone |
//!   size 0    LIVE      LIVE      FREED     size 0     PIECE            size 0
//! ```
//!
//! Only a part that is a whole object is `LIVE`. The others are `PIECE`s, so a pointer to one may cross a hole.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use parking_lot::Mutex;
use ptxsan_abi::shadow::Record;
use rustc_hash::FxHashMap;

use super::{Allocation, Extent, Owner};
use crate::{Kind, Stack};

/// Parts that are remembered after they were replaced, for reports that come late.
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
    Absent,
    Unmapped(Arc<Piece>, Stack),
}

#[derive(Clone)]
pub(super) struct Part {
    pub range: Range<u64>,
    pub id: u64,
    /// The id of the divided allocation.
    pub block: u64,
    /// The innermost live piece that it lies in.
    pub piece: Option<Arc<Piece>>,
    pub state: State,
}

impl Part {
    /// The live pieces that it lies in, innermost first.
    pub fn pieces(&self) -> impl Iterator<Item = &Arc<Piece>> {
        std::iter::successors(self.piece.as_ref(), |piece| piece.parent.as_ref())
    }

    pub fn is_usable(&self) -> bool {
        matches!(self.state, State::Usable(_))
    }

    fn is_like(&self, other: &Self) -> bool {
        let same_state = match (&self.state, &other.state) {
            (State::Freed(one, _), State::Freed(other, _)) | (State::Unmapped(one, _), State::Unmapped(other, _)) => {
                Arc::ptr_eq(one, other)
            }
            (one, other) => std::mem::discriminant(one) == std::mem::discriminant(other),
        };
        same_state && self.piece.as_ref().map(Arc::as_ptr) == other.piece.as_ref().map(Arc::as_ptr)
    }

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

    /// The object that a report about this part names.
    pub fn shown(&self, block: &Allocation) -> Allocation {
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
            (State::Poisoned, _) => Some("these bytes are poisoned, or their pool has not handed them out"),
            (State::Absent, _) => Some("this address is reserved, but nothing is mapped there and given access"),
            (State::Unmapped(..), _) => Some("the memory was unmapped"),
            (State::Freed(..), _) | (_, Some(_)) => Some("the allocation is a piece of a pool"),
            _ => None,
        };
        Allocation { note, ..object }
    }
}

/// What an edit asks of each shadow: first to enter the new parts, then to drop the records of the old.
#[derive(Default)]
pub(super) struct Repaint {
    pub new: Vec<Part>,
    pub old: Vec<u64>,
}

/// The parts of all divided allocations.
#[derive(Default)]
pub(super) struct Parts {
    by_start: BTreeMap<u64, Part>,
    /// Also the replaced ones. Their ranges are as they were when they got their ids.
    by_id: FxHashMap<u64, Part>,
    replaced: VecDeque<u64>,
    /// How many pieces without a part start at an address, so that their frees are no errors.
    pub untracked: BTreeMap<u64, u32>,
}

impl Parts {
    pub fn at(&self, address: u64) -> Option<&Part> {
        self.by_start.range(..=address).next_back().map(|(_, part)| part).filter(|part| address < part.range.end)
    }

    pub fn by_id(&self, id: u64) -> Option<&Part> {
        self.by_id.get(&id)
    }

    /// In rising order.
    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Part> {
        let first = self.at(range.start).map_or(range.start, |part| part.range.start);
        self.by_start.range(first..range.end.max(first)).map(|(_, part)| part)
    }

    /// Gives `edit` each part of `block` in `range`, cut to fit. The block is divided first if need be.
    pub fn edit(
        &mut self,
        block: &Allocation,
        range: Range<u64>,
        last_id: &mut u64,
        mut edit: impl FnMut(&mut Part),
    ) -> Repaint {
        let (bytes, outer) = (block.extent.bytes(), block.extent.outer());
        let range = range.start.max(bytes.start)..range.end.min(bytes.end);
        let with_neighbours = range.start.saturating_sub(1).max(outer.start)..(range.end + 1).min(outer.end);
        let old: Vec<Part> = self.overlapping(with_neighbours).cloned().collect();
        let undivided = || {
            let whole = match block.extent.owner {
                Owner::Reserved => State::Absent,
                _ => State::Usable(block.allocated.clone()),
            };
            [(outer.start..bytes.start, State::Redzone), (bytes.clone(), whole), (bytes.end..outer.end, State::Redzone)]
                .map(|(range, state)| Part { range, id: 0, block: block.id, piece: None, state })
                .to_vec()
        };

        let mut row: Vec<Part> = Vec::new();
        for part in if old.is_empty() { undivided() } else { old.clone() } {
            let Range { start, end } = part.range;
            let [from, to] = [range.start, range.end.max(range.start)].map(|cut| cut.clamp(start, end));
            for (range, is_edited) in [(start..from, false), (from..to, true), (to..end, false)] {
                if range.is_empty() {
                    continue;
                }
                let mut cut = Part { range, ..part.clone() };
                if is_edited {
                    edit(&mut cut);
                }
                match row.last_mut() {
                    Some(before) if before.is_like(&cut) => before.range.end = cut.range.end,
                    _ => row.push(cut),
                }
            }
        }

        old.iter().for_each(|part| drop(self.by_start.remove(&part.range.start)));
        let mut old: FxHashMap<u64, Part> = old.into_iter().map(|part| (part.id, part)).collect();
        let mut new = Vec::new();
        for mut part in row {
            // What is left of an old part is in the shadow already, if its record would be the same.
            let is_left = |old: &Part| {
                old.range.end >= part.range.end && old.is_like(&part) && old.record(block) == part.record(block)
            };
            if old.get(&part.id).is_some_and(is_left) {
                old.remove(&part.id);
            } else {
                *last_id += 1;
                part.id = *last_id;
                self.by_id.insert(part.id, part.clone());
                new.push(part.clone());
            }
            self.by_start.insert(part.range.start, part);
        }
        Repaint { new, old: self.retire(old.into_keys().collect()) }
    }

    /// Forgets the parts of an allocation, and returns their ids.
    pub fn clear(&mut self, outer: Range<u64>) -> Vec<u64> {
        self.untracked.extract_if(outer.clone(), |_, _| true).for_each(drop);
        let ids = self.by_start.extract_if(outer, |_, _| true).map(|(_, part)| part.id).collect();
        self.retire(ids)
    }

    fn retire(&mut self, ids: Vec<u64>) -> Vec<u64> {
        self.replaced.extend(&ids);
        for id in self.replaced.drain(..self.replaced.len().saturating_sub(HISTORY)) {
            self.by_id.remove(&id);
        }
        ids
    }

    /// What is wrong with a host call's use of `range`, which starts in `first`, and which part to blame.
    pub fn fault<'a>(&'a self, first: &'a Part, range: Range<u64>, may_leave: bool) -> Option<(Kind, &'a Part)> {
        if first.is_usable() && first.piece.as_ref().is_some_and(|piece| range.end > piece.range.end) {
            return Some((Kind::OutOfBounds, first));
        }
        let mut reached = range.start;
        for part in self.overlapping(range.clone()).take_while(|part| may_leave || part.block == first.block) {
            match part.state {
                _ if part.range.start > reached => break,
                State::Usable(_) => reached = part.range.end,
                State::Freed(..) | State::Unmapped(..) if part.id == first.id => {
                    return Some((Kind::UseAfterFree, part));
                }
                State::Poisoned => return Some((Kind::OutOfBounds, part)),
                _ => break,
            }
        }
        (reached < range.end).then_some((Kind::OutOfBounds, first))
    }
}
