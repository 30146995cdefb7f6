//! Finds the host's own stores to managed memory, which are not seen as they happen: they have replaced the pattern.

use std::ops::Range;

use ptxsan_executor::AddressSpace;
use ptxsan_executor::tracker::UNWRITTEN_WORD;

use super::Definedness;
use super::page::{LINE, PAGE};
use super::table::split;

/// Which of a line's `unwritten` bytes the host may have written, given what the line holds.
///
/// It may also have stored the very pattern. That is not unlikely for one word among many, or for the last byte of an array.
fn written_by_host(bytes: &[u8; LINE], unwritten: u64) -> u64 {
    const FIRST_BYTES: u64 = u64::MAX / 0xf;
    let differs = |at: usize| u64::from(bytes[at] != UNWRITTEN_WORD.to_le_bytes()[at % 4]) << at;
    let changed = (0..LINE).map(differs).sum::<u64>() & unwritten;
    let words = (changed | changed >> 1 | changed >> 2 | changed >> 3) & FIRST_BYTES;
    let between = (words << 4 | 1) & (words >> 4 | 1 << 60);
    ((words | between) * 0xf) | words << 4
}

impl Definedness {
    /// Defines what the host has written in the lines that hold these bytes, all of one page. Says whether there was any.
    pub(super) fn find_host_writes(&self, memory: &AddressSpace, bytes: Range<u64>) -> bool {
        let (start, mut held, mut is_any) = (bytes.start - bytes.start % LINE as u64, [0; PAGE], false);
        let held = &mut held[..(bytes.end - start).next_multiple_of(LINE as u64) as usize];
        if !self.table.is_page_defined(start) && memory.read(start, held).is_some() {
            self.table.edit(start, |page| {
                for (line, bytes) in (start as usize % PAGE / LINE..).zip(held.as_chunks().0) {
                    let unwritten = page.unwritten_in_line(line);
                    let written = written_by_host(bytes, unwritten) & unwritten;
                    page.define_in_line(line, written);
                    is_any |= written != 0;
                }
            });
        }
        is_any
    }

    /// The same for any bytes, where they are managed.
    pub(super) fn find_host_writes_in(&self, memory: &AddressSpace, bytes: Range<u64>) {
        if self.object_at(bytes.start).is_some_and(|(_, object)| object.is_managed) {
            split(bytes, PAGE as u64).for_each(|bytes| _ = self.find_host_writes(memory, bytes));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_the_pattern_in_good_company_counts_as_unwritten() {
        let written = |changes: &[usize]| {
            let mut line: [u8; LINE] = UNWRITTEN_WORD.to_le_bytes().repeat(LINE / 4).try_into().unwrap();
            changes.iter().for_each(|&at| line[at] = 0);
            written_by_host(&line, !0)
        };
        assert_eq!(written(&[]), 0);
        assert_eq!(written(&[9]), 0x1f00);
        assert_eq!(written(&[8, 19]), 0x1f_ff00);
    }
}
