//! Carries out copies and fills. A long row is cut into large pages, which all cores share.

use std::ops::Range;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use super::{Failure, illegal_address};
use crate::memory::Memory;
use crate::pages::LARGE_PAGE;
use ptxsan_executor::{AddressSpace, Mapping, enlist};

/// Bytes that stay in the nearest cache while a fill copies them on.
const CACHED: usize = 16 << 10;
/// A zero fill of this size discards untouched pages instead of writing them. Smaller fills write, since page faults
/// in a kernel cost more.
pub const SPARSE: u64 = 128 << 20;

/// Bytes in a row, rows in a slice, and slices.
#[derive(Clone, Copy)]
pub struct Extent {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
}

/// One side of a copy or fill.
#[derive(Clone, Copy)]
pub struct Region {
    pub start: u64,
    pub pitch: u64,
    pub slice_pitch: u64,
    /// Host memory that the device does not know. Whoever submitted the work vouched for it.
    pub pageable: bool,
}

impl Extent {
    pub fn linear(width: u64) -> Self {
        Self { width, height: 1, depth: 1 }
    }

    pub fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0 || self.depth == 0
    }

    fn rows(self) -> impl Iterator<Item = (u64, u64)> {
        (0..self.depth).flat_map(move |z| (0..self.height).map(move |y| (y, z)))
    }
}

impl Region {
    /// Bytes from the first to the last of an extent that is not empty, or more than any allocation has.
    pub fn span(self, extent: Extent) -> u64 {
        let slices = self.slice_pitch.saturating_mul(extent.depth - 1);
        slices.saturating_add(self.pitch.saturating_mul(extent.height - 1)).saturating_add(extent.width)
    }

    fn open(self, extent: Extent, space: &AddressSpace) -> Result<Rows, Failure> {
        if self.pageable {
            return Ok(Rows { region: self, _mapping: None });
        }
        let mapping = space.translate(self.start, self.span(extent)).ok_or_else(|| illegal_address(self.start))?;
        Ok(Rows { region: Self { start: mapping.host() as u64, ..self }, _mapping: Some(mapping) })
    }
}

/// A region by its host address, kept valid.
struct Rows {
    region: Region,
    _mapping: Option<Mapping>,
}

impl Rows {
    fn row(&self, (y, z): (u64, u64)) -> u64 {
        self.region.start + y * self.region.pitch + z * self.region.slice_pitch
    }
}

/// Cuts a row's host addresses where large pages meet.
fn pieces(start: u64, width: u64) -> impl Iterator<Item = Range<u64>> {
    let pages = start / LARGE_PAGE..(start + width).div_ceil(LARGE_PAGE);
    pages.map(move |page| start.max(page * LARGE_PAGE)..(start + width).min((page + 1) * LARGE_PAGE))
}

/// Does `work` on the start and length of each piece.
fn in_parallel(pieces: impl Iterator<Item = Range<u64>>, width: u64, work: impl Fn(*mut u8, usize) + Sync) {
    let work = |piece: &Range<u64>| work(piece.start as *mut u8, (piece.end - piece.start) as usize);
    if width < 2 * LARGE_PAGE {
        return pieces.for_each(|piece| work(&piece));
    }
    let (pieces, taken) = (Vec::from_iter(pieces), AtomicUsize::new(0));
    let take_all = || std::iter::from_fn(|| pieces.get(taken.fetch_add(1, Relaxed))).for_each(work);
    std::thread::scope(|scope| {
        enlist(scope, pieces.len().saturating_sub(1) / 2, take_all);
        take_all();
    });
}

pub fn copy(memory: &Memory, to: Region, from: Region, extent: Extent) -> Result<(), Failure> {
    let (to, from, width) = (to.open(extent, &memory.space)?, from.open(extent, &memory.space)?, extent.width);
    for (to, from) in extent.rows().map(|row| (to.row(row), from.row(row))) {
        // SAFETY: `open` found every row mapped, or the program vouched for it, and the bytes are part of this one.
        let copy = |start: *mut u8, len| unsafe { start.copy_from((from + (start as u64 - to)) as *const u8, len) };
        if to.abs_diff(from) < width {
            copy(to as *mut u8, width as usize)
        } else {
            in_parallel(pieces(to, width), width, copy)
        }
    }
    Ok(())
}

/// Each row is a whole number of elements, and is aligned to one.
pub fn fill(memory: &Memory, to: Region, extent: Extent, element: &[u8]) -> Result<(), Failure> {
    let (start, to) = (to.start, to.open(extent, &memory.space)?);
    let is_lazy = extent.width >= SPARSE && element.iter().all(|&byte| byte == 0);
    for row in extent.rows().map(|row| to.row(row)) {
        let left = pieces(row, extent.width).filter(|piece| !(is_lazy && memory.zero_if_unused(start, piece.clone())));
        // SAFETY: `open` found the row mapped, and a piece is a whole number of elements. Each copy repeats a part
        // that is filled.
        in_parallel(left, extent.width, |start, len| unsafe {
            if element.iter().all(|&byte| byte == element[0]) {
                return start.write_bytes(element[0], len);
            }
            start.copy_from(element.as_ptr(), element.len());
            let mut filled = element.len();
            while filled < len {
                let more = filled.min(len - filled).min(CACHED);
                start.add(filled).copy_from(start, more);
                filled += more;
            }
        });
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use ptxsan_driver::CUcontext;

    use super::*;
    use crate::memory::{Kind, memory};

    #[test]
    fn long_fills_and_copies_change_their_own_bytes_only() {
        const SIZE: usize = 16 << 20;
        let (memory, mut rng) = (memory().unwrap(), fastrand::Rng::with_seed(1));
        let block = memory.allocate_on(0, SIZE as u64, Kind::Device, CUcontext::NULL).unwrap();
        let at =
            |offset: usize| Region { start: block.base + offset as u64, pitch: 0, slice_pitch: 0, pageable: false };
        let (mut expected, mut found) = (vec![0; SIZE], vec![0; SIZE]);
        memory.space.write(block.base, &expected).unwrap();
        for round in 0..20 {
            let width = 4 * rng.usize(1..SIZE / 8);
            let ([to, from], extent) =
                ([(); 2].map(|()| 4 * rng.usize(..(SIZE - width) / 4)), Extent::linear(width as u64));
            if let Some(element) = [&[1, 2, 3, round][..], &[0], &[round, 9]].get(usize::from(round) % 5) {
                fill(memory, at(to), extent, element).unwrap();
                expected[to..][..width].copy_from_slice(&element.repeat(width / element.len()));
            } else {
                copy(memory, at(to), at(from), extent).unwrap();
                expected.copy_within(from..from + width, to);
            }
            memory.space.read(block.base, &mut found).unwrap();
            assert!(found == expected, "round {round}");
        }
    }

    #[test]
    fn sparse_zeros_replace_what_was_written() {
        let memory = memory().unwrap();
        let block = memory.allocate_on(0, SPARSE + 2, Kind::Device, CUcontext::NULL).unwrap();
        let places = [0, 1, 5 << 20, SPARSE, SPARSE + 1].map(|offset| block.base + offset);
        places.iter().for_each(|&place| memory.space.write(place, &[7]).unwrap());
        let inner = Region { start: block.base + 1, pitch: 0, slice_pitch: 0, pageable: false };
        fill(memory, inner, Extent::linear(SPARSE), &[0]).unwrap();
        let mut found = [[1]; 5];
        places.iter().zip(&mut found).for_each(|(&place, byte)| memory.space.read(place, byte).unwrap());
        assert_eq!(found, [[7], [0], [0], [0], [7]]);
    }
}
