//! The heap behind a kernel's `malloc` and `free`. Its books are kept on the host, out of reach of a stray store.

use std::collections::BTreeMap;
use std::ops::Range;

use parking_lot::Mutex;

const ALIGNMENT: u64 = 16;

/// Hands out pieces of one mapped device range, first fit.
pub struct Heap(Mutex<Books>);

/// Both map a start to an end.
struct Books {
    free: BTreeMap<u64, u64>,
    live: BTreeMap<u64, u64>,
}

impl Heap {
    /// A heap over `range`, which the caller keeps mapped and which starts on a multiple of 16.
    pub fn new(range: Range<u64>) -> Self {
        Self(Mutex::new(Books { free: BTreeMap::from([(range.start, range.end)]), live: BTreeMap::new() }))
    }

    pub(crate) fn allocate(&self, size: u64) -> Option<u64> {
        self.allocate_aligned(size, ALIGNMENT)
    }

    /// `None` if there is no room, or if the alignment is no power of two.
    pub(crate) fn allocate_aligned(&self, size: u64, alignment: u64) -> Option<u64> {
        let alignment = alignment.is_power_of_two().then_some(alignment)?;
        let size = size.max(1).checked_next_multiple_of(ALIGNMENT)?;
        let mut books = self.0.lock();
        let fit = |(&first, &end): (&u64, &u64)| {
            let start = first.checked_next_multiple_of(alignment)?;
            (end.checked_sub(start)? >= size).then_some((first, start, end))
        };
        let (first, start, end) = books.free.iter().find_map(fit)?;
        books.free.remove(&first);
        if first < start {
            books.free.insert(first, start);
        }
        if start + size < end {
            books.free.insert(start + size, end);
        }
        books.live.insert(start, start + size);
        Some(start)
    }

    /// `None` if `address` is not the start of a live piece.
    pub(crate) fn release(&self, address: u64) -> Option<()> {
        let mut books = self.0.lock();
        let end = books.live.remove(&address)?;
        let end = books.free.remove(&end).unwrap_or(end);
        let before = books.free.range(..address).next_back().filter(|&(_, &end)| end == address);
        let start = before.map_or(address, |(&start, _)| start);
        books.free.insert(start, end);
        Some(())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn freed_neighbours_merge() {
        let heap = Heap::new(0x1000..0x1060);
        let pieces = [20, 32, 17].map(|size| heap.allocate(size).unwrap());
        assert_eq!(pieces, [0x1000, 0x1020, 0x1040]);
        assert_eq!(heap.allocate(1), None);
        assert_eq!(heap.release(0x1010), None);
        for piece in [0x1000, 0x1040, 0x1020] {
            assert_eq!(heap.release(piece), Some(()));
        }
        assert_eq!(heap.allocate(0x60), Some(0x1000));
    }
}
