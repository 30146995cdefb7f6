//! The records of 64 neighbouring lines of global memory, as one linked list for each.
//!
//! Where many threads each touch a word or two of a line, one entry with a table of threads stands for all.

use ptxsan_executor::observer::LANES;
use ptxsan_ptx::op::AccessKind;

use super::reads::Reads;
use crate::clock::{Agent, Block};
use crate::record::{ByteSet, LINE, Record, Run, byte_range, words_of};

pub const LINES: usize = 64;
/// Links count from 1.
pub const END: u32 = 0;

/// Which later accesses of the same launch can happen after an access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Reach {
    /// None of another cluster. Any other cluster that comes to these bytes meets this entry, or a provisional one.
    Final,
    /// None of another cluster, but its own is still running, and would not race with it.
    Provisional,
    /// Those that acquire from its thread.
    Released,
    /// The same, but whoever acquires it acquires the rest of what its block did before some barrier.
    ReleasedWithBlock,
}

#[derive(Clone, Copy)]
pub struct Entry {
    /// With a table, its threads mean nothing.
    pub record: Record,
    pub reach: Reach,
    pub next: u32,
    table: u32,
}

impl Entry {
    pub fn has_table(&self) -> bool {
        self.table != END
    }
}

pub struct Page {
    pub number: u64,
    /// The last job, by the order of their starts, that has come to it.
    pub newest_job: u32,
    /// While there are any, each entry is a weak read of their launch, or happens before that launch.
    pub reads: Option<Box<Reads>>,
    pub heads: [u32; LINES],
    entries: Vec<Entry>,
    unused_entries: u32,
    /// For each word, the linear index of a thread in its launch, which wraps around.
    tables: Vec<[u32; LINE / 4]>,
    unused_tables: Vec<u32>,
    /// What stores have left in the lines that had any, and each line's link to that.
    values: Vec<[u8; LINE]>,
    value_links: [u8; LINES],
    /// A launch, and a count of transfers, as of which no transfer that is concurrent with the launch touches the page.
    pub is_apart_for: (u32, u32),
    /// The last launch of which a read from a full log was not kept.
    pub lacks_reads_of: u32,
}

impl Page {
    pub fn new(number: u64) -> Self {
        let (entries, tables, unused_tables, values) = Default::default();
        let (heads, value_links) = ([END; LINES], [0; LINES]);
        Self {
            number,
            newest_job: 0,
            reads: None,
            heads,
            entries,
            unused_entries: END,
            tables,
            unused_tables,
            values,
            value_links,
            is_apart_for: (0, 0),
            lacks_reads_of: 0,
        }
    }

    /// Empties it, and keeps its memory.
    pub fn reuse_as(&mut self, number: u64) {
        (self.number, self.heads, self.value_links) = (number, [END; LINES], [0; LINES]);
        (self.unused_entries, self.is_apart_for, self.newest_job, self.reads) = (END, (0, 0), 0, None);
        self.lacks_reads_of = 0;
        self.entries.clear();
        self.tables.clear();
        self.unused_tables.clear();
        self.values.clear();
    }

    #[inline(always)]
    pub fn entry(&self, link: u32) -> &Entry {
        &self.entries[link as usize - 1]
    }

    #[inline(always)]
    pub fn entry_mut(&mut self, link: u32) -> &mut Entry {
        &mut self.entries[link as usize - 1]
    }

    /// Those of a line, newest first.
    #[inline(always)]
    pub fn entries(&self, line: usize) -> impl Iterator<Item = &Entry> {
        let at = |link: u32| self.entries.get((link as usize).wrapping_sub(1));
        std::iter::successors(at(self.heads[line]), move |entry| at(entry.next))
    }

    /// The job of each entry, and that of the reads.
    pub fn jobs(&self) -> impl Iterator<Item = u32> {
        let entries = self.entries.iter().filter(|entry| entry.record.bytes != 0);
        entries.map(|entry| entry.record.block.job).chain(self.reads.iter().map(|reads| reads.job))
    }

    /// The records that an entry stands for, as far as they touch `bytes`.
    #[inline]
    pub fn records(&self, entry: &Entry, bytes: ByteSet, threads_per_block: u32) -> impl Iterator<Item = Record> {
        let (record, table) = (entry.record, self.tables.get((entry.table as usize).wrapping_sub(1)));
        let of_word = move |word: usize| {
            let index = table.map_or(0, |table| table[word]);
            let (warp, lane) =
                ((index % threads_per_block) as usize / LANES, (index % threads_per_block) as usize % LANES);
            Record {
                bytes: record.bytes & byte_range(4 * word, 4),
                block: Block { index: index / threads_per_block, ..record.block },
                agent: Agent::warp(warp),
                warp: warp as u8,
                run: Run::alike(lane, 1),
                ..record
            }
        };
        let words = words_of(if table.is_some() { record.bytes & bytes } else { 0 });
        table.is_none().then_some(record).into_iter().chain(words.map(of_word))
    }

    pub fn insert(&mut self, line: usize, new: Record, reach: Reach, threads_per_block: u32) {
        let is_timeless = matches!(reach, Reach::Final | Reach::Provisional);
        let fits_a_table = is_timeless && new.run.shift >= 2 && (new.stamp == 0 || new.mode.scope.is_some());
        let words = || words_of(new.bytes).fold(0, |all: ByteSet, word| all | byte_range(4 * word, 4));
        let (mut runs, mut link) = (0, self.heads[line]);
        while link != END {
            let entry = self.entry_mut(link);
            let old = &mut entry.record;
            if (old.site, old.block.job, old.mode, old.has_value, entry.reach)
                == (new.site, new.block.job, new.mode, new.has_value, reach)
            {
                if !entry.has_table() {
                    if new.run.shift == Run::ALIKE && entry.record.differs_only_in_bytes_from(&new) {
                        return entry.record.bytes |= new.bytes;
                    }
                    runs += 1;
                } else if fits_a_table && entry.record.bytes & words() == 0 {
                    entry.record.stamp = entry.record.stamp.min(new.stamp);
                    return self.add_to_table(link, &new, threads_per_block);
                }
            }
            link = entry.next;
        }
        // A table takes as much as two more entries.
        if fits_a_table && runs >= if new.bytes.count_ones() <= 16 { 1 } else { 3 } {
            let link = self.push_table(line, new, reach);
            self.add_to_table(link, &new, threads_per_block);
        } else {
            self.push(line, new, reach);
        }
    }

    /// Makes entries of the reads that wait. Each takes the place of the reads of earlier jobs.
    pub fn enter_reads(&mut self) {
        let Some(reads) = &mut self.reads else { return };
        let threads_per_block = reads.threads_per_block;
        for (line, mut new) in reads.drain() {
            let (bytes, mut has_emptied, mut link) = (new.bytes, false, self.heads[line]);
            while link != END {
                let Entry { record: old, reach, next, .. } = self.entry_mut(link);
                if old.block.job != new.block.job && old.mode.kind == AccessKind::Read {
                    old.bytes &= !bytes;
                    has_emptied |= old.bytes == 0;
                } else if old.block.job == new.block.job && *reach == Reach::Final {
                    new.bytes &= !old.bytes;
                }
                link = *next;
            }
            if has_emptied {
                self.prune(line);
            }
            if new.bytes != 0 {
                self.insert(line, new, Reach::Final, threads_per_block);
            }
        }
    }

    /// The same, and no more will wait.
    pub fn end_reads(&mut self) {
        self.enter_reads();
        self.reads = None;
    }

    fn push(&mut self, line: usize, record: Record, reach: Reach) -> u32 {
        let entry = Entry { record, reach, next: self.heads[line], table: END };
        self.heads[line] = match self.unused_entries {
            END => {
                // A streaming kernel has one entry in each line, so doubling would leave much unused.
                if self.entries.len() == self.entries.capacity() {
                    self.entries.reserve_exact(self.entries.len().clamp(8, LINES).max(self.entries.len() / 4));
                }
                self.entries.push(entry);
                self.entries.len() as u32
            }
            unused => {
                self.unused_entries = std::mem::replace(self.entry_mut(unused), entry).next;
                unused
            }
        };
        self.heads[line]
    }

    /// A new entry like `record`, with an empty table.
    fn push_table(&mut self, line: usize, record: Record, reach: Reach) -> u32 {
        let table = self.unused_tables.pop().unwrap_or_else(|| {
            self.tables.push([0; LINE / 4]);
            self.tables.len() as u32
        });
        let link = self.push(line, Record { bytes: 0, ..record }, reach);
        self.entry_mut(link).table = table;
        link
    }

    /// Enters `record` in an entry's table, where its words must be free. Each must be a single lane's.
    fn add_to_table(&mut self, link: u32, record: &Record, threads_per_block: u32) {
        let first =
            record.block.index.wrapping_mul(threads_per_block).wrapping_add(u32::from(record.warp) * LANES as u32);
        let entry = &mut self.entries[link as usize - 1];
        entry.record.bytes |= record.bytes;
        let table = &mut self.tables[entry.table as usize - 1];
        for word in words_of(record.bytes) {
            table[word] = first.wrapping_add(record.run.lanes_at(4 * word).trailing_zeros());
        }
    }

    /// Unlinks the line's entries that have no bytes left.
    pub fn prune(&mut self, line: usize) {
        let (mut before, mut link) = (END, self.heads[line]);
        while link != END {
            let Entry { record, next, table, .. } = *self.entry(link);
            if record.bytes == 0 {
                *if before == END { &mut self.heads[line] } else { &mut self.entry_mut(before).next } = next;
                self.entry_mut(link).next = std::mem::replace(&mut self.unused_entries, link);
                self.unused_tables.extend((table != END).then_some(table));
            } else {
                before = link;
            }
            link = next;
        }
    }

    /// Takes `bytes` from each of the line's entries.
    pub fn forget(&mut self, line: usize, bytes: ByteSet) {
        let mut link = self.heads[line];
        while link != END {
            let entry = self.entry_mut(link);
            (entry.record.bytes, link) = (entry.record.bytes & !bytes, entry.next);
        }
        self.prune(line);
    }

    pub fn values(&self, line: usize) -> &[u8; LINE] {
        self.values.get(usize::from(self.value_links[line]).wrapping_sub(1)).unwrap_or(&[0; LINE])
    }

    pub fn store(&mut self, line: usize, start: usize, bytes: &[u8]) {
        if self.value_links[line] == 0 {
            self.values.push([0; LINE]);
            self.value_links[line] = self.values.len() as u8;
        }
        self.values[usize::from(self.value_links[line]) - 1][start..][..bytes.len()].copy_from_slice(bytes);
    }
}
