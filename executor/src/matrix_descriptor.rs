//! The 64 bits by which `wgmma` names a matrix in shared memory, and where they put its elements.
//!
//! A matrix is made of *core matrices* of 8 rows of 16 bytes. Where it is *K-major*, such a row runs along K, and
//! otherwise along M or N. One instruction takes two core matrices along K.

use std::ops::Range;

/// Bytes in a row of a core matrix.
pub const CHUNK: u32 = 16;

#[derive(Clone, Copy)]
pub struct MatrixDescriptor {
    start: u32,
    leading_offset: u32,
    stride_offset: u32,
    base_offset: u32,
    /// The bytes within which chunks are swizzled; 16 for none.
    swizzle: u32,
    pub is_k_major: bool,
}

impl MatrixDescriptor {
    #[inline(always)]
    pub fn new(bits: u64, is_k_major: bool) -> Self {
        let [start, leading_offset, stride_offset] = [0, 16, 32].map(|at| ((bits >> at) as u32 & 0x3fff) * CHUNK);
        let (base_offset, swizzle) = ((bits >> 49) as u32 & 7, [CHUNK, 128, 64, 32][(bits >> 62) as usize]);
        Self { start, leading_offset, stride_offset, base_offset, swizzle, is_k_major }
    }

    /// The address of each row of core matrix number `tile` along M or N, and `half` along K.
    #[inline(always)]
    pub fn core_matrix(&self, tile: u32, half: u32) -> [u32; 8] {
        let &Self { leading_offset: leading, stride_offset: stride, swizzle, .. } = self;
        let chunks = swizzle / CHUNK;
        let first = self.start
            + match (self.is_k_major, swizzle) {
                (_, CHUNK) => tile * stride + half * leading,
                (true, _) => tile * stride + half * CHUNK,
                (false, _) => {
                    (tile & (chunks - 1)) * CHUNK + (tile >> chunks.trailing_zeros()) * leading + half * stride
                }
            };
        let mut rows = [0; 8];
        for (row, address) in (0..).zip(&mut rows) {
            let plain = first + row * swizzle;
            *address = plain ^ (((plain >> 7).wrapping_sub(self.base_offset) & (chunks - 1)) * CHUNK);
        }
        rows
    }

    /// The first byte and the end of a range that holds these tiles.
    pub fn hull(&self, tiles: Range<u32>) -> (u32, u32) {
        let last = tiles.map(|tile| self.core_matrix(tile, 1)[7]).max().unwrap_or(self.start);
        (self.start & !(self.swizzle - 1), (last | (self.swizzle - 1)) + 1)
    }

    /// The bytes of these tiles, as the starts of pieces of one size, and that size.
    pub fn pieces(&self, tiles: Range<u32>) -> (Vec<u32>, u32) {
        let (chunks, mut starts) = (self.swizzle / CHUNK, Vec::new());
        let is_aligned = |size: u32| (self.start | self.stride_offset).is_multiple_of(size);
        let spans_rows =
            (tiles.start | tiles.end).is_multiple_of(chunks) && self.leading_offset.is_multiple_of(CHUNK * chunks);
        // The size, the step from tile to tile, and the halves and rows that start a piece.
        let (size, step, halves, rows) = match (self.is_k_major, self.swizzle) {
            (_, CHUNK) => (8 * CHUNK, 1, 2, 1),
            (true, _) if is_aligned(2 * CHUNK) => (2 * CHUNK, 1, 1, 8),
            (false, _) if is_aligned(self.swizzle) && spans_rows => (self.swizzle, chunks, 2, 8),
            _ => (CHUNK, 1, 2, 8),
        };
        let alignment = if self.swizzle == CHUNK { CHUNK } else { size };
        for (tile, half) in tiles.step_by(step as usize).flat_map(|tile| (0..halves).map(move |half| (tile, half))) {
            starts.extend(self.core_matrix(tile, half)[..rows].iter().map(|address| address & !(alignment - 1)));
        }
        (starts, size)
    }
}

#[cfg(test)]
mod tests {
    use std::collections::BTreeSet;

    use super::*;

    #[test]
    fn the_pieces_are_exactly_the_rows_of_the_core_matrices() {
        let mut rng = fastrand::Rng::with_seed(1);
        for _ in 0..2000 {
            let mut field = || u64::from(rng.u16(..64) << rng.u8(..6));
            let bits = field() | field() << 16 | field() << 32 | rng.u64(..4) << 62;
            let (matrix, first) = (MatrixDescriptor::new(bits, rng.bool()), 2 * rng.u32(..5));
            let tiles = first..first + rng.u32(1..17);
            let rows = tiles.clone().flat_map(|tile| [0, 1].map(|half| matrix.core_matrix(tile, half)).concat());
            let ((starts, size), (first, end)) = (matrix.pieces(tiles.clone()), matrix.hull(tiles));
            assert!(starts.iter().all(|&start| first <= start && start + size <= end), "{bits:#x}");
            let chunks = starts.into_iter().flat_map(|start| (start..start + size).step_by(CHUNK as usize));
            assert_eq!(BTreeSet::from_iter(chunks), BTreeSet::from_iter(rows), "{bits:#x}");
        }
    }
}
