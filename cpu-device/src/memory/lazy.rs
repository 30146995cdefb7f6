//! Keeps large allocations from costing host memory until they are used.

use std::fs::File;
use std::io::Write;
use std::ops::Range;
use std::sync::OnceLock;

use super::{Kind, Memory};
use crate::pages::{LARGE_PAGE, shared_file};

/// A freed allocation of this size gives its pages back to the system.
const LARGE: u64 = 4 << 20;
/// The size of [`PATTERN`].
const PATTERN_SIZE: u64 = 8 << 20;

/// A file that repeats the pattern of unwritten memory. Once there is one, pages that are discarded may read as it does.
static PATTERN: OnceLock<Option<File>> = OnceLock::new();

impl Memory {
    fn host_address(&self, address: u64) -> u64 {
        self.arena.bytes.start + self.arena.offset_of(address)
    }

    /// Whether `address` is in an allocation whose bytes are the arena's own.
    fn is_plain(&self, address: u64) -> bool {
        let is_plain = |kind| matches!(kind, Kind::Device | Kind::Pooled(_));
        self.find(address).is_some_and(|found| is_plain(found.kind) && found.file.lock().is_none())
    }

    /// Gives the pages of a large allocation back to the system.
    pub(super) fn discard(&self, base: u64, padded: u64) {
        let bytes = self.host_address(base)..self.host_address(base) + padded;
        if padded >= LARGE {
            if PATTERN.get().is_some() {
                self.arena.bytes.renew(bytes)
            } else {
                self.arena.bytes.discard(bytes)
            };
        }
    }

    /// Zeroes part of the allocation at `address`, given by its host addresses, if that can be done without committing it.
    pub fn zero_if_unused(&self, address: u64, bytes: Range<u64>) -> bool {
        match PATTERN.get() {
            Some(_) => bytes.end - bytes.start == LARGE_PAGE && self.is_plain(address) && self.arena.bytes.renew(bytes),
            None => self.arena.bytes.zero_if_unused(bytes),
        }
    }

    /// Has the whole large pages among these bytes repeat a word, always the same, until they are written. Gives those.
    pub fn map_pattern(&self, bytes: Range<u64>, word: [u8; 4]) -> Option<Range<u64>> {
        self.is_plain(bytes.start).then_some(())?;
        let file = PATTERN.get_or_init(|| {
            let mut file = shared_file(PATTERN_SIZE).ok()?;
            file.write_all(&word.repeat(PATTERN_SIZE as usize / 4)).ok().map(|()| file)
        });
        let host = self.host_address(bytes.start);
        let skipped = host.next_multiple_of(LARGE_PAGE) - host;
        let size = (bytes.end - bytes.start).checked_sub(skipped)? / LARGE_PAGE * LARGE_PAGE;
        for offset in (0..size).step_by(PATTERN_SIZE as usize) {
            let start = host + skipped + offset;
            self.arena.bytes.copy_on_write(start..start + PATTERN_SIZE.min(size - offset), file.as_ref()?).ok()?;
        }
        Some(bytes.start + skipped..bytes.start + skipped + size)
    }
}
