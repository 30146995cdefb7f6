//! Tests the addresses of all 32 lanes against one region, and finds their pattern.
//!
//! Every access passes through here, and the compiler vectorizes it poorly, so AVX2 is spelled out.

use super::registers::{LANES, Mask, Row};

/// What a lane's address must satisfy. Its low word is the lane's base plus `offset`.
pub struct Bounds {
    pub offset: u32,
    /// The region's first address, and how far beyond it an access may start.
    pub start: u32,
    pub last: u32,
    /// Bytes in the access, a power of two.
    pub size: u32,
    /// Added to a lane's offset for each lane before it.
    pub stride: u32,
    /// What the base's high word must be, once the carry out of the low word is added.
    pub high: u32,
}

/// How the offsets of all lanes lie.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Pattern {
    Same,
    /// Each access starts where the one before ends.
    Run,
    Scattered,
}

impl Pattern {
    fn new(is_same: bool, is_run: bool) -> Self {
        match (is_same, is_run) {
            (true, _) => Self::Same,
            (_, true) => Self::Run,
            _ => Self::Scattered,
        }
    }
}

/// Writes each lane's offset in the region, and gives the lanes whose access is inside it and aligned.
#[inline(always)]
pub fn classify(low: &Row, high: Option<&Row>, bounds: &Bounds, offsets: &mut Row) -> (Mask, Pattern) {
    #[cfg(target_arch = "x86_64")]
    if is_x86_feature_detected!("avx2") {
        // SAFETY: this CPU has the feature.
        return unsafe { with_avx2(low, high, bounds, offsets) };
    }
    portable(low, high, bounds, offsets)
}

#[inline(never)]
fn portable(low: &Row, high: Option<&Row>, bounds: &Bounds, offsets: &mut Row) -> (Mask, Pattern) {
    let mut sound = 0;
    for lane in 0..LANES {
        let (address, carry) = low.0[lane].overflowing_add(bounds.offset);
        let offset = address.wrapping_sub(bounds.start);
        let is_near = high.is_none_or(|high| high.0[lane].wrapping_add(carry.into()) == bounds.high);
        sound |= u32::from(is_near & (offset <= bounds.last) & (address & (bounds.size - 1) == 0)) << lane;
        offsets.0[lane] = offset.wrapping_add(bounds.stride.wrapping_mul(lane as u32));
    }
    let steps_by = |step| offsets.0.windows(2).all(|pair| pair[1].wrapping_sub(pair[0]) == step);
    (sound, Pattern::new(steps_by(0), steps_by(bounds.size)))
}

#[cfg(target_arch = "x86_64")]
#[target_feature(enable = "avx2")]
fn with_avx2(low: &Row, high: Option<&Row>, bounds: &Bounds, offsets: &mut Row) -> (Mask, Pattern) {
    use std::arch::x86_64::*;

    use bytemuck::{must_cast_mut, must_cast_ref};

    let splat = |word: u32| _mm256_set1_epi32(word as i32);
    let at_most = |a, b| _mm256_cmpeq_epi32(_mm256_min_epu32(a, b), a);
    let low: &[__m256i; 4] = must_cast_ref(low);
    let high: Option<&[__m256i; 4]> = high.map(must_cast_ref);
    let offsets: &mut [__m256i; 4] = must_cast_mut(offsets);
    let first = _mm256_add_epi32(low[0], splat(bounds.offset.wrapping_sub(bounds.start)));
    let first = _mm256_broadcastd_epi32(_mm256_castsi256_si128(first));
    let eight = _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7);
    let (mut skip, mut run) =
        (_mm256_mullo_epi32(eight, splat(bounds.stride)), _mm256_mullo_epi32(eight, splat(bounds.size)));
    let (mut sound, mut off_same, mut off_run) = (0, splat(0), splat(0));
    for part in 0..4 {
        let address = _mm256_add_epi32(low[part], splat(bounds.offset));
        let offset = _mm256_sub_epi32(address, splat(bounds.start));
        let mut faults = _mm256_and_si256(address, splat(bounds.size - 1));
        if let Some(high) = high {
            // The comparison is -1 where nothing was carried.
            let carried_less_one = _mm256_add_epi32(high[part], at_most(low[part], address));
            faults = _mm256_or_si256(faults, _mm256_xor_si256(carried_less_one, splat(bounds.high.wrapping_sub(1))));
        }
        let is_sound = _mm256_and_si256(_mm256_cmpeq_epi32(faults, splat(0)), at_most(offset, splat(bounds.last)));
        sound |= (_mm256_movemask_ps(_mm256_castsi256_ps(is_sound)) as Mask) << (8 * part);
        offsets[part] = _mm256_add_epi32(offset, skip);
        let distance = _mm256_sub_epi32(offsets[part], first);
        off_same = _mm256_or_si256(off_same, distance);
        off_run = _mm256_or_si256(off_run, _mm256_xor_si256(distance, run));
        skip = _mm256_add_epi32(skip, splat(bounds.stride.wrapping_mul(8)));
        run = _mm256_add_epi32(run, splat(bounds.size.wrapping_mul(8)));
    }
    (sound, Pattern::new(_mm256_testz_si256(off_same, off_same) == 1, _mm256_testz_si256(off_run, off_run) == 1))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn both_forms_agree_around_every_edge() {
        let high = Row::from_fn(|lane| 7 + lane as u32 / 24);
        for case in 0..4096u32 {
            let pick = |digit: u32, choices: [i32; 4]| choices[(case >> (2 * digit)) as usize % 4] as u32;
            let low = Row::from_fn(|lane| {
                pick(0, [0, 64, -64, -1]).wrapping_add(pick(1, [0, 4, 6, -4]).wrapping_mul(lane as u32))
            });
            let (offset, start, last) =
                (pick(2, [0, 64, -8, 2]), pick(3, [0, 32, -128, 64]), pick(4, [0, 60, 124, -4]));
            let bounds = Bounds { offset, start, last, size: 4, stride: pick(5, [0, 0, 4, 640]), high: 7 + case % 3 };
            for high in [None, Some(&high)] {
                let (mut fast, mut plain) = (Row::ZERO, Row::ZERO);
                assert_eq!(
                    classify(&low, high, &bounds, &mut fast),
                    portable(&low, high, &bounds, &mut plain),
                    "{case}"
                );
                assert_eq!(fast.0, plain.0);
            }
        }
    }
}
