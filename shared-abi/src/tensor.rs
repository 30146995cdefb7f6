//! Which bytes a copy through a tensor map touches. Elements outside the tensor are in shared memory only.
//!
//! A kernel may write any number into a map, so nothing here may panic.

use crate::descriptors::{Description, MAX_RANK};

/// The offsets of the first and the last element, from the tensor's address.
pub type Reach = Option<(u64, u64)>;

/// Of `count` indices that lie `step` apart from `start`, the first and the last that are in `0..=last`.
#[inline(always)]
fn clip(start: i64, count: u32, step: u32, last: u32) -> Reach {
    let step = step.max(1);
    let below = (start.min(0).unsigned_abs() as u32).div_ceil(step);
    let first = start + i64::from(below) * i64::from(step);
    let room = u32::try_from(i64::from(last) - first).ok()?;
    let more = count.checked_sub(below)?.checked_sub(1)?.min(room / step);
    Some((first as u64, first as u64 + u64::from(more) * u64::from(step)))
}

#[inline(always)]
fn plus((low, high): (u64, u64), (first, last): (u64, u64), stride: u64) -> (u64, u64) {
    (low.wrapping_add(first.wrapping_mul(stride)), high.wrapping_add(last.wrapping_mul(stride)))
}

impl Description {
    /// Bytes from one element to the next along an axis.
    #[inline(always)]
    pub fn stride(&self, axis: usize) -> u64 {
        self.strides.get(axis.wrapping_sub(1)).map_or(self.element_size.into(), |&stride| stride)
    }

    /// The first axis has no step.
    #[inline(always)]
    fn step(&self, axis: usize) -> u32 {
        if axis == 0 { 1 } else { self.steps[axis].max(1) }
    }

    /// The bytes from the first element of the tensor to the end of its last.
    #[inline(always)]
    pub fn span(&self, rank: usize) -> u64 {
        let along = |axis: usize| u64::from(self.last[axis]).saturating_mul(self.stride(axis));
        (0..rank.min(MAX_RANK)).map(along).fold(self.element_size.into(), u64::saturating_add)
    }

    /// The bytes that a tiled copy has in shared memory.
    #[inline(always)]
    pub fn tile_size(&self, rank: usize) -> u64 {
        let along = |axis: usize| u64::from(self.box_dims[axis].div_ceil(self.step(axis)));
        (0..rank.min(MAX_RANK)).map(along).fold(self.element_size.into(), u64::wrapping_mul)
    }

    /// Of a tiled copy.
    #[inline(always)]
    pub fn tile_reach(&self, rank: usize, corner: &[i32; MAX_RANK]) -> Reach {
        (0..rank.min(MAX_RANK)).try_fold((0, 0), |sum, axis| {
            let (step, start) = (self.step(axis), corner[axis].into());
            Some(plus(sum, clip(start, self.box_dims[axis].div_ceil(step), step, self.last[axis])?, self.stride(axis)))
        })
    }

    /// The bytes that an im2col copy has in shared memory.
    #[inline(always)]
    pub fn column_size(&self) -> u64 {
        u64::from(self.box_dims[0].wrapping_mul(self.box_dims[1])) * u64::from(self.element_size)
    }

    /// Of an im2col copy, which walks its bounding box row by row from `at`, and leaves `at` where it ends.
    #[inline(always)]
    pub fn column_reach(&self, rank: usize, at: &mut [i32; MAX_RANK], offsets: &[u32; 3]) -> Reach {
        let images = rank.clamp(3, MAX_RANK) - 1;
        let channels = plus((0, 0), clip(at[0].into(), self.box_dims[0], 1, self.last[0])?, self.stride(0));
        let top = |axis: usize| i64::from(self.last[axis]) + i64::from(self.upper[axis - 1]);
        let (mut left, mut reach) = (self.box_dims[1], None);
        while left > 0 {
            let in_row =
                ((top(1) - i64::from(at[1])).clamp(0, u32::MAX.into()) as u32 / self.step(1)).min(left - 1) + 1;
            left -= in_row;
            let row = (1..images + 1).try_fold(channels, |sum, axis| {
                let offset = if axis < images { offsets[axis - 1] } else { 0 };
                let (start, count) = (i64::from(at[axis]) + i64::from(offset), if axis == 1 { in_row } else { 1 });
                Some(plus(sum, clip(start, count, self.step(axis), self.last[axis])?, self.stride(axis)))
            });
            if let Some((low, high)) = row {
                reach = Some(reach.map_or((low, high), |(least, most)| (low.min(least), high.max(most))));
            }
            let has_room = |axis: &usize| i64::from(at[*axis]) + i64::from(self.step(*axis)) <= top(*axis);
            let carried = (2..images).find(has_room).unwrap_or(images);
            (1..carried).for_each(|axis| at[axis] = self.lower[axis - 1]);
            at[carried] = at[carried].wrapping_add(if carried < images { self.step(carried) as i32 } else { 1 });
        }
        reach
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// 4 by 5 by 3 by 2 elements of 2 bytes, with padding after each row.
    const TENSOR: Description =
        Description { strides: [16, 96, 288, 0], last: [3, 4, 2, 1, 0], element_size: 2, ..Description::ZEROED_MAP };

    fn extremes(points: impl Iterator<Item = [i32; 4]>) -> Reach {
        let offset = |point: [i32; 4]| {
            let index = |axis: usize| u32::try_from(point[axis]).ok().filter(|&index| index <= TENSOR.last[axis]);
            (0..4).map(|axis| Some(u64::from(index(axis)?) * TENSOR.stride(axis))).sum::<Option<u64>>()
        };
        points.filter_map(offset).map(|at| (at, at)).reduce(|(low, high), (at, _)| (low.min(at), high.max(at)))
    }

    #[test]
    fn a_tile_reaches_from_its_first_element_in_the_tensor_to_its_last() {
        let map = Description { box_dims: [2, 5, 1, 1, 9], steps: [4, 2, 1, 1, 1], ..TENSOR };
        assert_eq!((map.tile_size(4), map.span(4)), (12, 552));
        for (x, y) in (-3..6).flat_map(|x| (-7..7).map(move |y| (x, y))) {
            let points = (0..6).map(|index| [x + index % 2, y + index / 2 * 2, 2, 1]);
            assert_eq!(map.tile_reach(4, &[x, y, 2, 1, 0]), extremes(points), "{x}, {y}");
        }
        assert_eq!(map.tile_reach(2, &[i32::MIN, i32::MAX, 0, 0, 0]), None);
    }

    #[test]
    fn a_column_reaches_as_far_as_its_pixels() {
        for (step, pixels, offset) in (1..3).flat_map(|s| (1..40).flat_map(move |p| (0..3).map(move |o| (s, p, o)))) {
            let (box_dims, steps) = ([2, pixels, 0, 0, 0], [1, step, step, 1, 1]);
            let map = Description { box_dims, steps, lower: [-1; 3], upper: [-1; 3], ..TENSOR };
            let along = |end: i32| (-1..end).step_by(step as usize);
            let bases = (0..).flat_map(|n| along(2).flat_map(move |h| along(4).map(move |w| (w, h, n))));
            for (skipped, (w, h, n)) in bases.clone().enumerate().take(20) {
                let walked = bases.clone().skip(skipped).take(pixels as usize);
                let points = walked.flat_map(|(w, h, n)| [1, 2].map(|c| [c, w + offset, h + offset, n]));
                assert_eq!(map.column_reach(4, &mut [1, w, h, n, 0], &[offset as u32; 3]), extremes(points));
            }
        }
    }
}
