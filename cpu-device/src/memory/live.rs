//! The live allocations, by address.
//!
//! Only small ones can be so many that a search tree would miss the cache at each level. So those are in *pages*, with
//! a slot for each address at which one can start, and only the others are in a tree.

use std::collections::BTreeMap;
use std::sync::Arc;

use rustc_hash::FxHashMap;

use super::{ALIGNMENT, Allocation};

/// So many that the table of pages stays in the cache.
const SLOTS: usize = 4096;
/// The addresses of a page.
const SPAN: u64 = SLOTS as u64 * ALIGNMENT;
/// The most bytes of an allocation in a page, which bounds the search for its start.
const SMALL: u64 = 64 << 10;

struct Page {
    count: usize,
    slots: Vec<Option<Arc<Allocation>>>,
}

#[derive(Default)]
pub struct LiveAllocations {
    pages: FxHashMap<u64, Page>,
    others: BTreeMap<u64, Arc<Allocation>>,
}

fn slot_of(address: u64) -> usize {
    (address % SPAN / ALIGNMENT) as usize
}

impl LiveAllocations {
    /// Gives the allocation that it replaces.
    pub fn insert(&mut self, allocation: Arc<Allocation>) -> Option<Arc<Allocation>> {
        let base = allocation.base;
        if allocation.size > SMALL || !base.is_multiple_of(ALIGNMENT) {
            return self.others.insert(base, allocation);
        }
        let empty = || Page { count: 0, slots: vec![None; SLOTS] };
        let page = self.pages.entry(base / SPAN).or_insert_with(empty);
        let replaced = page.slots[slot_of(base)].replace(allocation);
        page.count += usize::from(replaced.is_none());
        replaced
    }

    /// `base` is that of a live allocation.
    pub fn remove(&mut self, base: u64) -> Option<Arc<Allocation>> {
        self.others.remove(&base).or_else(|| {
            let page = self.pages.get_mut(&(base / SPAN))?;
            let removed = page.slots[slot_of(base)].take()?;
            page.count -= 1;
            if page.count == 0 {
                self.pages.remove(&(base / SPAN));
            }
            Some(removed)
        })
    }

    /// The allocation that holds `address`.
    pub fn find(&self, address: u64) -> Option<&Arc<Allocation>> {
        let holds = |found: &&Arc<Allocation>| found.holds(address, 1);
        let last_in = |first: u64, last: u64| {
            self.pages.get(&(last / SPAN))?.slots[slot_of(first)..=slot_of(last)].iter().flatten().next_back()
        };
        let small = || {
            let (lowest, page) = (address.saturating_sub(SMALL), address / SPAN * SPAN);
            let before = || if lowest < page { last_in(lowest, page - 1) } else { None };
            last_in(lowest.max(page), address).or_else(before).filter(holds)
        };
        self.others.range(..=address).next_back().map(|(_, found)| found).filter(holds).or_else(small)
    }

    pub fn all(&self) -> impl Iterator<Item = &Arc<Allocation>> {
        self.pages.values().flat_map(|page| page.slots.iter().flatten()).chain(self.others.values())
    }
}

#[cfg(test)]
mod tests {
    use ptxsan_driver::CUcontext;

    use super::*;
    use crate::memory::{Kind, memory};

    #[test]
    fn it_finds_what_a_list_finds() {
        let (memory, mut rng) = (memory().unwrap(), fastrand::Rng::with_seed(1));
        let (mut live, mut list, mut probes) = (LiveAllocations::default(), Vec::<Arc<Allocation>>::new(), Vec::new());
        for _ in 0..600 {
            let size = [1 + rng.u64(..3000), SMALL - 1 + rng.u64(..3)][usize::from(rng.u8(..4) == 0)];
            let new = memory.allocate_on(0, size, Kind::Device, CUcontext::NULL).unwrap();
            memory.free(new.base, |_| true).unwrap();
            probes.extend([new.base - 1, new.base, new.base + size - 1, new.base + size]);
            assert!(live.insert(new.clone()).is_none());
            list.push(new);
            if rng.bool() {
                let old = list.swap_remove(rng.usize(..list.len()));
                assert_eq!(live.remove(old.base).map(|found| found.id), Some(old.id));
            }
            for &probe in probes.iter().rev().take(60) {
                let expected = list.iter().find(|one| one.holds(probe, 1));
                assert_eq!(live.find(probe).map(|found| found.id), expected.map(|found| found.id));
            }
        }
        assert_eq!(live.all().count(), list.len());
        list.iter().for_each(|one| drop(live.remove(one.base)));
        assert!(live.pages.is_empty() && live.others.is_empty());
    }
}
