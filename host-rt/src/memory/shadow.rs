//! One context's shadow memory: the radix tree of [`ptxsan_abi::shadow`], which maps an address to its allocation's
//! record. The host keeps a copy of the tree, and turns each change into a few ordered writes to the device.
//!
//! A table belongs to its address range for good. While one record covers the whole range the table lies unused, and
//! it is linked in again when the range is next split. So tables never move, and their number is bounded by the
//! address space that was ever in use. A change costs two runs of entries per level, whatever else is allocated.

use std::collections::VecDeque;
use std::hint::black_box;
use std::mem::offset_of;
use std::ops::Range;

use ptxsan_abi::shadow::{ADDRESS_BITS, LEVEL_SHIFTS, RECORD_TAG, Record, table_index, table_len};
use rustc_hash::FxHashMap;

use super::ids::IdMap;
use crate::context::Entered;
use crate::error::Result;

/// Device memory is taken in pieces of this size. The first also holds the 512 KiB root.
const CHUNK: u64 = 2 << 20;
/// Records that lie unused before the oldest is reused. A running kernel may be reading one that was just replaced.
const RECORD_REUSE_DELAY: usize = 32;

/// The device memory that a shadow lives in.
pub(crate) trait Backing {
    fn allocate(&self, size: u64) -> Result<u64>;
    fn zero(&self, address: u64, size: u64) -> Result<()>;
    /// Carries the writes out in order, and returns once kernels see them.
    fn write(&self, writes: &[Write]) -> Result<()>;
}

/// Words, and the device address that they go to.
pub(crate) type Write = (u64, Vec<u64>);

impl Backing for Entered<'_> {
    fn allocate(&self, size: u64) -> Result<u64> {
        Entered::allocate(self, size)
    }

    fn zero(&self, address: u64, size: u64) -> Result<()> {
        Entered::zero(self, address, size)
    }

    fn write(&self, writes: &[Write]) -> Result<()> {
        self.upload(writes.iter().map(|(address, words)| (*address, &words[..])))
    }
}

struct Table {
    address: u64,
    entries: Vec<u64>,
}

#[derive(Default)]
pub(crate) struct Shadow {
    /// By level and the first address that they cover.
    tables: FxHashMap<(usize, u64), Table>,
    /// The device address of each allocation's record, by its id.
    records: IdMap<u64>,
    spare_records: VecDeque<u64>,
    chunks: Vec<u64>,
    unused: Range<u64>,
    writes: Vec<Write>,
    /// By the id of each restricted record, the operations that its state denies.
    pub denied: FxHashMap<u64, u8>,
}

impl Shadow {
    pub fn new(backing: &impl Backing) -> Result<Self> {
        let mut shadow = Self::default();
        shadow.reserve(backing)?;
        // The root is large, and the host never touches most of its mirror.
        let address = shadow.take(8 * table_len(0));
        shadow.tables.insert((0, 0), Table { address, entries: vec![0; table_len(0) as usize] });
        backing.zero(address, 8 * table_len(0)).map(|()| shadow)
    }

    pub fn root(&self) -> u64 {
        self.tables[&(0, 0)].address
    }

    pub fn chunks(&self) -> &[u64] {
        &self.chunks
    }

    /// Maps `range` to a new record.
    pub fn insert(&mut self, backing: &impl Backing, range: Range<u64>, record: Record) -> Result<()> {
        self.reserve(backing)?;
        let is_old_enough = self.spare_records.len() > RECORD_REUSE_DELAY;
        let address = self.spare_records.pop_front_if(|_| is_old_enough);
        let address = address.unwrap_or_else(|| self.take(size_of::<Record>() as u64));
        self.records.insert(record.id, address);
        self.writes.push((address, bytemuck::cast_slice(&[record]).to_vec()));
        self.set(0, 0, range, address | RECORD_TAG);
        self.flush(backing)
    }

    /// Unmaps the range that [`Shadow::insert`] was given. That needs no new table.
    pub fn remove(&mut self, backing: &impl Backing, range: Range<u64>, id: u64) -> Result<()> {
        let Some(address) = self.records.remove(id) else { return Ok(()) };
        self.spare_records.push_back(address);
        self.set(0, 0, range, 0);
        self.flush(backing)
    }

    /// Loads most of what [`Shadow::remove`] will read for a small allocation into the cache.
    pub fn prefetch(&self, range: Range<u64>, id: u64) {
        black_box(self.has(id));
        // The driver's allocations begin and end at level 3, and the tables above level 2 are few.
        for (level, address) in [(2, range.start), (3, range.start), (3, range.end - 1)] {
            let table = self.tables.get(&(level, address >> LEVEL_SHIFTS[level - 1] << LEVEL_SHIFTS[level - 1]));
            black_box(table.map(|table| table.entries[table_index(level, address) as usize]));
        }
    }

    pub fn has(&self, id: u64) -> bool {
        self.records.get(id).is_some()
    }

    /// Maps `range` to the record that it had before others were inserted into it.
    pub fn restore(&mut self, backing: &impl Backing, range: Range<u64>, id: u64) -> Result<()> {
        let Some(&address) = self.records.get(id) else { return Ok(()) };
        self.set(0, 0, range, address | RECORD_TAG);
        self.flush(backing)
    }

    /// Gives up records that no address maps to any more.
    pub fn drop_records(&mut self, ids: &[u64]) {
        self.spare_records.extend(ids.iter().filter_map(|&id| self.records.remove(id)));
    }

    /// The bytes that tables and records take.
    pub fn used(&self) -> u64 {
        self.chunks.len() as u64 * CHUNK - (self.unused.end - self.unused.start)
    }

    /// The device address of a record's state.
    pub fn state_address(&self, id: u64) -> Option<u64> {
        self.records.get(id).map(|record| record + offset_of!(Record, state) as u64)
    }

    pub fn set_state(&self, backing: &impl Backing, id: u64, state: u64) -> Result<()> {
        self.state_address(id).map_or(Ok(()), |address| backing.write(&[(address, vec![state])]))
    }

    /// Makes room for the most that one insertion can need, so that it cannot fail halfway.
    fn reserve(&mut self, backing: &impl Backing) -> Result<()> {
        let tables: u64 = (1..LEVEL_SHIFTS.len()).map(|level| 2 * 8 * table_len(level)).sum();
        if self.unused.end - self.unused.start < tables + size_of::<Record>() as u64 {
            let chunk = backing.allocate(CHUNK)?;
            self.chunks.push(chunk);
            self.unused = chunk..chunk + CHUNK;
        }
        Ok(())
    }

    fn take(&mut self, size: u64) -> u64 {
        self.unused.start += size;
        self.unused.start - size
    }

    fn flush(&mut self, backing: &impl Backing) -> Result<()> {
        backing.write(&std::mem::take(&mut self.writes))
    }

    /// The address of the table for this range, with every entry set to `fill`.
    fn open_table(&mut self, level: usize, start: u64, fill: u64) -> u64 {
        let known = self.tables.get(&(level, start)).map(|table| table.address);
        let address = known.unwrap_or_else(|| self.take(8 * table_len(level)));
        let entries = vec![fill; table_len(level) as usize];
        self.writes.push((address, entries.clone()));
        self.tables.insert((level, start), Table { address, entries });
        address
    }

    /// Gives `value` to `range`, within the table of `level` that begins at `start`. Children are written first.
    fn set(&mut self, level: usize, start: u64, range: Range<u64>, value: u64) {
        let range = range.start..range.end.min(1 << ADDRESS_BITS);
        if range.is_empty() {
            return;
        }
        let span = 1 << LEVEL_SHIFTS[level];
        let indices = table_index(level, range.start) as usize..table_index(level, range.end - 1) as usize + 1;
        let mut entries = self.tables[&(level, start)].entries[indices.clone()].to_vec();
        for (entry, index) in entries.iter_mut().zip(indices.clone()) {
            let first = start + index as u64 * span;
            let part = range.start.max(first)..range.end.min(first + span);
            if part.end - part.start == span {
                *entry = value;
                continue;
            }
            if *entry == 0 || *entry & RECORD_TAG != 0 {
                *entry = self.open_table(level + 1, first, *entry);
            }
            self.set(level + 1, first, part, value);
        }
        if let Some(table) = self.tables.get_mut(&(level, start))
            && table.entries[indices.clone()] != entries
        {
            table.entries[indices.clone()].copy_from_slice(&entries);
            self.writes.push((table.address + 8 * indices.start as u64, entries));
        }
    }
}

#[cfg(test)]
mod tests {
    use std::cell::{Cell, RefCell};

    use super::*;

    /// Reading a word that was never written panics, as it would be garbage on a device.
    #[derive(Default)]
    struct Memory {
        words: RefCell<FxHashMap<u64, u64>>,
        chunks: Cell<u64>,
        written: Cell<usize>,
    }

    impl Backing for Memory {
        fn allocate(&self, size: u64) -> Result<u64> {
            self.chunks.set(self.chunks.get() + 1);
            Ok(self.chunks.get() * size)
        }

        fn zero(&self, address: u64, size: u64) -> Result<()> {
            self.write(&[(address, vec![0; size as usize / 8])])
        }

        fn write(&self, writes: &[Write]) -> Result<()> {
            for (address, words) in writes {
                self.words.borrow_mut().extend((*address..).step_by(8).zip(words.iter().copied()));
                self.written.set(self.written.get() + words.len());
            }
            Ok(())
        }
    }

    fn id_at(memory: &Memory, shadow: &Shadow, address: u64) -> Option<u64> {
        let words = memory.words.borrow();
        let mut entry = shadow.root();
        for level in 0.. {
            entry = words[&(entry + 8 * table_index(level, address))];
            if entry == 0 || entry & RECORD_TAG != 0 {
                break;
            }
        }
        (entry != 0).then(|| words[&(entry - RECORD_TAG + offset_of!(Record, id) as u64)])
    }

    fn record(range: &Range<u64>, id: u64) -> Record {
        Record { base: range.start, size: range.end - range.start, id, state: Record::LIVE }
    }

    #[test]
    fn the_tree_agrees_with_a_list_of_ranges() {
        let memory = Memory::default();
        let mut shadow = Shadow::new(&memory).unwrap();
        let mut rng = fastrand::Rng::with_seed(1);
        let mut random = |bits: u64| rng.u64(..1 << bits);
        let (mut live, mut probes) = (Vec::<(Range<u64>, u64)>::new(), Vec::new());
        for id in 1..400 {
            let scale = 3 + random(5);
            let start = 0x7f00_ffff_0000 + random(scale);
            let range = start..start + 1 + random(scale);
            for (old, id) in live.extract_if(.., |(old, _)| old.start < range.end && range.start < old.end) {
                shadow.remove(&memory, old, id).unwrap();
            }
            shadow.insert(&memory, range.clone(), record(&range, id)).unwrap();
            probes.extend([range.start - 1, range.start, range.end - 1, range.end]);
            live.push((range, id));
            for &probe in probes.iter().rev().take(80) {
                let expected = live.iter().find(|(range, _)| range.contains(&probe)).map(|(_, id)| *id);
                assert_eq!(id_at(&memory, &shadow, probe), expected, "{probe:#x} after {id}");
            }
        }
    }

    #[test]
    fn a_huge_allocation_costs_few_words_and_reuse_costs_no_memory() {
        let memory = Memory::default();
        let mut shadow = Shadow::new(&memory).unwrap();
        let range = 0x7f00_0001_0200..0x7f10_0123_4500;
        memory.written.set(0);
        shadow.insert(&memory, range.clone(), record(&range, 1)).unwrap();
        assert!(memory.written.get() < 4096, "{}", memory.written.get());
        let used = shadow.used();
        for id in 2..200 {
            shadow.remove(&memory, range.clone(), id - 1).unwrap();
            shadow.insert(&memory, range.clone(), record(&range, id)).unwrap();
        }
        assert_eq!(shadow.used() - used, (RECORD_REUSE_DELAY * size_of::<Record>()) as u64);
    }
}
