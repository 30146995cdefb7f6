//! An interval map from disjoint address ranges to ids.
//!
//! A search tree of a million ranges misses the cache at each level. So ranges are bucketed by the page that they start
//! in, and a hash table finds the bucket. A tree of the pages in use is searched only when that bucket has no match.

use std::collections::BTreeSet;
use std::hint::black_box;
use std::ops::Range;

use rustc_hash::FxHashMap;

const PAGE: u64 = 32 << 10;

#[derive(Default)]
pub struct RangeMap {
    /// Each list is in order, and none is empty.
    lists: FxHashMap<u64, Vec<(Range<u64>, u64)>>,
    pages: BTreeSet<u64>,
}

impl RangeMap {
    pub fn insert(&mut self, range: Range<u64>, id: u64) {
        let list = self.lists.entry(range.start / PAGE).or_default();
        if list.is_empty() {
            self.pages.insert(range.start / PAGE);
        }
        list.insert(list.partition_point(|(other, _)| other.start < range.start), (range, id));
    }

    pub fn remove(&mut self, start: u64) {
        let Some(list) = self.lists.get_mut(&(start / PAGE)) else { return };
        list.retain(|(range, _)| range.start != start);
        if list.is_empty() {
            self.lists.remove(&(start / PAGE));
            self.pages.remove(&(start / PAGE));
        }
    }

    /// Loads what [`Self::remove`] will read into the cache.
    pub fn prefetch(&self, start: u64) {
        black_box(self.lists.get(&(start / PAGE)).map(|list| list.iter().fold(0, |all, (_, id)| all | id)));
    }

    /// The ids of those that overlap `range`, highest address first.
    pub fn overlapping(&self, Range { start, end }: Range<u64>) -> impl Iterator<Item = u64> {
        let page = end.saturating_sub(1) / PAGE;
        let lower = std::iter::once_with(move || self.pages.range(..page).rev()).flatten().copied();
        let lists = std::iter::once(page).chain(lower).filter_map(|page| self.lists.get(&page));
        let before_end = lists.flat_map(|list| list.iter().rev()).skip_while(move |(range, _)| range.start >= end);
        before_end.take_while(move |(range, _)| range.end > start).map(|(_, id)| *id)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn it_finds_what_a_list_finds() {
        let (mut ranges, mut list, mut rng) = (RangeMap::default(), Vec::new(), fastrand::Rng::with_seed(1));
        for id in 0..3000 {
            // Many start or end where pages meet.
            let unit = [1, PAGE / 8][rng.usize(..2)];
            let (start, most) = (rng.u64(..20 * PAGE / unit) * unit, [2, 3 * PAGE / unit][usize::from(id % 20 == 0)]);
            let new = start..start + rng.u64(1..most) * unit;
            let overlaps = |(old, _): &mut (Range<u64>, u64)| old.start < new.end && new.start < old.end;
            let stale: Vec<_> = list.extract_if(.., overlaps).collect();
            assert!(ranges.overlapping(new.clone()).eq(stale.iter().rev().map(|(_, id)| *id)), "{new:?}");
            stale.iter().for_each(|(old, _)| ranges.remove(old.start));
            ranges.insert(new.clone(), id);
            list.insert(list.partition_point(|(old, _)| old.start < new.start), (new, id));
        }
        list.iter().for_each(|(old, _)| ranges.remove(old.start));
        assert!(ranges.lists.is_empty() && ranges.pages.is_empty());
    }
}
