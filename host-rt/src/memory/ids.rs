//! The ids of allocations, and a slot map from ids to values, in which a lookup costs one cache miss.
//!
//! ```text
//! bits   63   62..39   38..0
//!         0    slot    serial
//! ```
//! Serials count up, so an id is never used again, and the device can tell allocations apart by the low bits. The slot
//! is an index into the map, which no two live ids share. Ids with slot 0, such as those of segments, go in a hash map.

use rustc_hash::FxHashMap;

const SERIAL_BITS: u32 = 39;
const SLOTS: usize = 1 << (63 - SERIAL_BITS);

/// Sorts ids from old to new.
pub fn serial(id: u64) -> u64 {
    id & ((1 << SERIAL_BITS) - 1)
}

fn slot(id: u64) -> usize {
    (id >> SERIAL_BITS) as usize
}

#[derive(Default)]
pub struct Ids {
    pub last_serial: u64,
    last_slot: usize,
    /// Free slots. The one that was freed last is reused first, since it is still in the cache.
    vacant: Vec<usize>,
}

impl Ids {
    pub fn take(&mut self) -> u64 {
        self.last_serial += 1;
        let slot = self.vacant.pop().unwrap_or_else(|| {
            self.last_slot += 1;
            if self.last_slot < SLOTS { self.last_slot } else { 0 }
        });
        (slot as u64) << SERIAL_BITS | serial(self.last_serial)
    }

    pub fn give_back(&mut self, id: u64) {
        self.vacant.extend(Some(slot(id)).filter(|&slot| slot != 0));
    }
}

/// It holds at most one id for each slot.
pub struct IdMap<V> {
    slots: Vec<Option<(u64, V)>>,
    others: FxHashMap<u64, V>,
}

impl<V> Default for IdMap<V> {
    fn default() -> Self {
        Self { slots: Vec::new(), others: FxHashMap::default() }
    }
}

impl<V> IdMap<V> {
    pub fn insert(&mut self, id: u64, value: V) {
        match slot(id) {
            0 => drop(self.others.insert(id, value)),
            slot => {
                self.slots.resize_with(self.slots.len().max(slot + 1), || None);
                self.slots[slot] = Some((id, value));
            }
        }
    }

    pub fn get(&self, id: u64) -> Option<&V> {
        match self.slots.get(slot(id)) {
            Some(Some((own, value))) if *own == id => Some(value),
            _ => self.others.get(&id),
        }
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut V> {
        match self.slots.get_mut(slot(id)) {
            Some(Some((own, value))) if *own == id => Some(value),
            _ => self.others.get_mut(&id),
        }
    }

    pub fn remove(&mut self, id: u64) -> Option<V> {
        let taken = self.slots.get_mut(slot(id)).and_then(|slot| slot.take_if(|(own, _)| *own == id));
        taken.map(|(_, value)| value).or_else(|| self.others.remove(&id))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.slots.iter().flatten().map(|(_, value)| value).chain(self.others.values())
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.slots.iter_mut().flatten().map(|(_, value)| value).chain(self.others.values_mut())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_id_does_not_find_what_has_its_slot() {
        let (mut ids, mut map) = (Ids::default(), IdMap::default());
        let old = ids.take();
        map.insert(old, "old");
        assert_eq!(map.remove(old), Some("old"));
        ids.give_back(old);
        let new = ids.take();
        map.insert(new, "new");
        assert!(slot(new) == slot(old) && serial(new) > serial(old));
        assert_eq!((map.remove(old), map.get(old), map.get(new)), (None, None, Some(&"new")));
    }

    #[test]
    fn ids_go_on_when_the_slots_run_out() {
        let (mut ids, mut map) = (Ids { last_slot: SLOTS - 1, ..Ids::default() }, IdMap::default());
        let [first, second] = [ids.take(), ids.take()];
        [first, second].into_iter().for_each(|id| map.insert(id, id));
        assert_eq!([map.remove(first), map.remove(second), map.remove(first)], [Some(1), Some(2), None]);
    }
}
