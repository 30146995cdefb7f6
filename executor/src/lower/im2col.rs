//! The box of an im2col copy: some channels of each pixel that a filter's base visits, as it walks the bounding box.

use super::tensor::{Run, tile_runs};
use crate::TensorMap;

/// `base` has a coordinate for each of `rank` axes, and `offsets` are those of the filter along W, H and D.
pub(super) fn column_runs(map: &TensorMap, rank: usize, mut base: [i64; 5], offsets: [i64; 3]) -> Vec<Run> {
    let (images, mut runs) = (rank.clamp(3, 5) - 1, Vec::new());
    for _ in 0..map.pixels.min(TensorMap::MAX_PIXELS) {
        let mut pixel = base;
        (1..images).for_each(|axis| pixel[axis] += offsets[axis - 1]);
        runs.append(&mut tile_runs(map, pixel));
        let has_room = |&axis: &usize| {
            base[axis] + i64::from(map.steps[axis]) <= i64::from(map.last[axis]) + i64::from(map.upper[axis - 1])
        };
        let carried = (1..images).find(has_room).unwrap_or(images);
        (1..carried).for_each(|axis| base[axis] = map.lower[axis - 1].into());
        base[carried] += if carried < images { map.steps[carried].into() } else { 1 };
    }
    runs
}
