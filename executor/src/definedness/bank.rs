//! The shadows of rows of words. A row costs one mask until one of its lanes is undefined.

use std::ops::Range;

use crate::registers::{LANES, Mask};
use crate::tracker::{Origin, Shadow};

#[derive(Default)]
pub struct Bank {
    /// For each row, the lanes with an undefined bit. Only their entries in `words` count.
    lanes: Vec<Mask>,
    words: Vec<[(u32, Origin); LANES]>,
}

impl Bank {
    #[inline(always)]
    pub fn undefined_lanes(&self, row: usize) -> Mask {
        self.lanes.get(row).copied().unwrap_or(0)
    }

    pub fn get(&self, row: usize, lane: usize) -> Shadow {
        if self.undefined_lanes(row) >> lane & 1 == 0 {
            return Shadow::DEFINED;
        }
        let (bits, origin) = self.words[row][lane];
        Shadow { bits: bits.into(), origin }
    }

    /// Takes the low word of `shadow`.
    pub fn set(&mut self, row: usize, lane: usize, shadow: Shadow) {
        if shadow.bits as u32 == 0 {
            return self.define(row, 1 << lane);
        }
        if row >= self.lanes.len() {
            self.lanes.resize(row + 1, 0);
            self.words.resize(row + 1, Default::default());
        }
        self.lanes[row] |= 1 << lane;
        self.words[row][lane] = (shadow.bits as u32, shadow.origin);
    }

    /// Replaces the bits of `mask`, which is within a word.
    pub fn insert(&mut self, row: usize, lane: usize, shadow: Shadow, mask: u64) {
        self.set(row, lane, shadow.map(|bits| bits & mask).or(self.get(row, lane).map(|bits| bits & !mask)));
    }

    #[inline(always)]
    pub fn define(&mut self, row: usize, lanes: Mask) {
        if let Some(undefined) = self.lanes.get_mut(row) {
            *undefined &= !lanes;
        }
    }

    pub fn define_rows(&mut self, rows: Range<usize>, lanes: Mask) {
        self.lanes.iter_mut().take(rows.end).skip(rows.start).for_each(|undefined| *undefined &= !lanes);
    }
}
