//! Puts the pattern of unwritten memory into new allocations.

use std::ops::Range;

use ptxsan_executor::tracker::UNWRITTEN_WORD;

use super::transfer::{SPARSE, fill};
use super::{Extent, Region};
use crate::memory::Memory;

/// The middle of a large allocation is mapped and not written, so that pages which are never used cost nothing.
pub fn fill_unwritten(memory: &Memory, bytes: Range<u64>) {
    let pattern = UNWRITTEN_WORD.to_le_bytes();
    let mapped = (bytes.end - bytes.start >= SPARSE).then(|| memory.map_pattern(bytes.clone(), pattern)).flatten();
    let mapped = mapped.unwrap_or(bytes.end..bytes.end);
    for part in [bytes.start..mapped.start, mapped.end..bytes.end] {
        let start = part.start.next_multiple_of(4).min(part.end);
        let end = start.max(part.end - part.end % 4);
        for at in (part.start..start).chain(end..part.end) {
            memory.space.write(at, &[pattern[at as usize % 4]]);
        }
        if start < end {
            let to = Region { start, pitch: 0, slice_pitch: 0, pageable: false };
            let _ = fill(memory, to, Extent::linear(end - start), &pattern);
        }
    }
}
