//! The ids of allocations, and maps by id that cost one cache miss however many there are.
//!
//! ```text
//! bits   63   62..39   38..0
//!         0    seat    serial
//! ```
//! Serials count up, so an id is never used again, and its low bits tell allocations apart for the device. A seat is
//! an index that no other allocation has at the same time. Seat 0 stands for none: the ids of parts have none.

use rustc_hash::FxHashMap;

const SERIAL_BITS: u32 = 39;
const SEATS: usize = 1 << (63 - SERIAL_BITS);

/// What orders ids by their age.
pub fn serial(id: u64) -> u64 {
    id & ((1 << SERIAL_BITS) - 1)
}

fn seat(id: u64) -> usize {
    (id >> SERIAL_BITS) as usize
}

#[derive(Default)]
pub struct Ids {
    pub last_serial: u64,
    last_seat: usize,
    /// The one that was left last is taken first, since it is still in the cache.
    vacant: Vec<usize>,
}

impl Ids {
    pub fn take(&mut self) -> u64 {
        self.last_serial += 1;
        let seat = self.vacant.pop().unwrap_or_else(|| {
            self.last_seat += 1;
            if self.last_seat < SEATS { self.last_seat } else { 0 }
        });
        (seat as u64) << SERIAL_BITS | serial(self.last_serial)
    }

    pub fn give_back(&mut self, id: u64) {
        self.vacant.extend(Some(seat(id)).filter(|&seat| seat != 0));
    }
}

/// Of the ids with one seat, it may hold only one at a time.
pub struct IdMap<V> {
    seated: Vec<Option<(u64, V)>>,
    standing: FxHashMap<u64, V>,
}

impl<V> Default for IdMap<V> {
    fn default() -> Self {
        Self { seated: Vec::new(), standing: FxHashMap::default() }
    }
}

impl<V> IdMap<V> {
    pub fn insert(&mut self, id: u64, value: V) {
        match seat(id) {
            0 => drop(self.standing.insert(id, value)),
            seat => {
                self.seated.resize_with(self.seated.len().max(seat + 1), || None);
                self.seated[seat] = Some((id, value));
            }
        }
    }

    pub fn get(&self, id: u64) -> Option<&V> {
        match self.seated.get(seat(id)) {
            Some(Some((own, value))) if *own == id => Some(value),
            _ => self.standing.get(&id),
        }
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut V> {
        match self.seated.get_mut(seat(id)) {
            Some(Some((own, value))) if *own == id => Some(value),
            _ => self.standing.get_mut(&id),
        }
    }

    pub fn remove(&mut self, id: u64) -> Option<V> {
        let seated = self.seated.get_mut(seat(id)).and_then(|seat| seat.take_if(|(own, _)| *own == id));
        seated.map(|(_, value)| value).or_else(|| self.standing.remove(&id))
    }

    pub fn values(&self) -> impl Iterator<Item = &V> {
        self.seated.iter().flatten().map(|(_, value)| value).chain(self.standing.values())
    }

    pub fn values_mut(&mut self) -> impl Iterator<Item = &mut V> {
        self.seated.iter_mut().flatten().map(|(_, value)| value).chain(self.standing.values_mut())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_old_id_does_not_find_what_has_its_seat() {
        let (mut ids, mut map) = (Ids::default(), IdMap::default());
        let old = ids.take();
        map.insert(old, "old");
        assert_eq!(map.remove(old), Some("old"));
        ids.give_back(old);
        let new = ids.take();
        map.insert(new, "new");
        assert!(seat(new) == seat(old) && serial(new) > serial(old));
        assert_eq!((map.remove(old), map.get(old), map.get(new)), (None, None, Some(&"new")));
    }

    #[test]
    fn ids_go_on_when_the_seats_run_out() {
        let (mut ids, mut map) = (Ids { last_seat: SEATS - 1, ..Ids::default() }, IdMap::default());
        let [first, second] = [ids.take(), ids.take()];
        [first, second].into_iter().for_each(|id| map.insert(id, id));
        assert_eq!([map.remove(first), map.remove(second), map.remove(first)], [Some(1), Some(2), None]);
    }
}
