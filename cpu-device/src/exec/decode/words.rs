//! The fast path of 4-byte loads and stores, in AVX2: for when all lanes are sound and in one region.
//!
//! Each 8 lanes are one vector. Those that are neighbours in memory, or all at one address, take one host access.

use std::arch::x86_64::*;

use bytemuck::{must_cast, must_cast_ref};

use crate::exec::code::Step;
use crate::exec::context::Context;
use crate::exec::memory::{Access, Address, Reach};
use crate::exec::registers::{LANES, Mask, Row, Slot, each};

type Vectors = [__m256i; 4];

/// How far from the first lane's word another may be, so that offsets fit a gather's signed indices.
const FARTHEST: u32 = 1 << 29;

/// Moves a word for each lane between `at` and `row`, and leaves all other cases to `general`.
pub fn mover(at: Address, row: Slot, access: Access, general: Step) -> Step {
    if !is_x86_feature_detected!("avx2") {
        return general;
    }
    // SAFETY: this CPU has the feature.
    unsafe { if access == Access::Read { loader(at, row, general) } else { storer(at, row, general) } }
}

#[target_feature(enable = "avx2")]
fn loader(at: Address, row: Slot, general: Step) -> Step {
    Box::new(move |context, lanes| {
        let Some((word, offsets)) = place::<false>(context, &at, lanes) else { return general(context, lanes) };
        let mut loaded = offsets;
        for (vector, offsets) in loaded.iter_mut().zip(offsets) {
            let (start, steps) = split(word, offsets);
            // SAFETY: `place` vouches for each lane's word, and in the first two cases those are all that is read.
            *vector = unsafe {
                if is_run(steps) {
                    _mm256_loadu_si256(start.cast())
                } else if _mm256_testz_si256(steps, steps) == 1 {
                    _mm256_set1_epi32(start.cast::<i32>().read_volatile())
                } else {
                    _mm256_i32gather_epi32::<1>(word.cast(), offsets)
                }
            };
        }
        context.registers.write(row, &must_cast(loaded), lanes);
        Ok(())
    })
}

#[target_feature(enable = "avx2")]
fn storer(at: Address, row: Slot, general: Step) -> Step {
    Box::new(move |context, lanes| {
        let Some((word, offsets)) = place::<true>(context, &at, lanes) else { return general(context, lanes) };
        let values: &Vectors = must_cast_ref(context.registers.row(row));
        for ((values, offsets), lanes) in values.iter().zip(offsets).zip(lanes.to_le_bytes()) {
            let (start, steps) = split(word, offsets);
            // SAFETY: `place` vouches for each lane's word, and only those of active lanes are written.
            unsafe {
                if lanes == !0 && is_run(steps) {
                    _mm256_storeu_si256(start.cast(), *values);
                    continue;
                }
                let (values, offsets): (&[u32; 8], [i32; 8]) = (must_cast_ref(values), must_cast(offsets));
                for lane in each(lanes.into()) {
                    word.offset(offsets[lane % 8] as isize).cast::<u32>().write_volatile(values[lane % 8]);
                }
            }
        }
        Ok(())
    })
}

/// The first lane's word, and how far each lane's is from it.
#[target_feature(enable = "avx2")]
#[inline]
fn split(word: *mut u8, offsets: __m256i) -> (*mut u8, __m256i) {
    let first = _mm256_castsi256_si128(offsets);
    (word.wrapping_offset(_mm_cvtsi128_si32(first) as isize), _mm256_sub_epi32(offsets, _mm256_broadcastd_epi32(first)))
}

#[target_feature(enable = "avx2")]
#[inline]
fn is_run(steps: __m256i) -> bool {
    let others = _mm256_xor_si256(steps, _mm256_setr_epi32(0, 4, 8, 12, 16, 20, 24, 28));
    _mm256_testz_si256(others, others) == 1
}

/// The first active lane's word, and the offset from it of a valid word for every lane: its own, if it is active.
#[target_feature(enable = "avx2")]
#[inline]
fn place<const WRITES: bool>(context: &mut Context<'_>, at: &Address, lanes: Mask) -> Option<(*mut u8, Vectors)> {
    let first = lanes.trailing_zeros() as usize % LANES;
    let Reach { word, below, above, stride } =
        context.reach(at, if WRITES { Access::Write } else { Access::Read }, first)?;
    let splat = |word: u32| _mm256_set1_epi32(word as i32);
    let (low, high) = (context.registers.row(at.base), context.registers.row(at.base.word(at.wide.into())));
    // No lane's base may differ from the first's by a carry.
    let (below, above) = (below.min(low.0[first]).min(FARTHEST), above.min(!low.0[first]).min(FARTHEST));
    let (first_low, first_high, counts_high) =
        (splat(low.0[first]), splat(high.0[first]), splat(u32::from(at.wide).wrapping_neg()));
    let (low, high): (&Vectors, &Vectors) = (must_cast_ref::<Row, _>(low), must_cast_ref::<Row, _>(high));
    let (mut offsets, mut farthest, mut all_low, mut all_high) = (*low, splat(0), splat(0), splat(0));
    for part in 0..4 {
        let (mut offset, mut far) = (_mm256_sub_epi32(low[part], first_low), _mm256_xor_si256(high[part], first_high));
        if lanes != !0 {
            let bits = _mm256_setr_epi32(1, 2, 4, 8, 16, 32, 64, 128);
            let is_active = _mm256_cmpeq_epi32(_mm256_and_si256(splat(lanes >> (8 * part)), bits), bits);
            (offset, far) = (_mm256_and_si256(offset, is_active), _mm256_and_si256(far, is_active));
        }
        farthest = _mm256_max_epu32(farthest, _mm256_add_epi32(offset, splat(below)));
        (all_low, all_high) = (_mm256_or_si256(all_low, offset), _mm256_or_si256(all_high, far));
        offsets[part] = offset;
    }
    let outside = _mm256_xor_si256(_mm256_max_epu32(farthest, splat(below + above)), splat(below + above));
    let astray = _mm256_or_si256(_mm256_and_si256(all_low, splat(3)), _mm256_and_si256(all_high, counts_high));
    let faults = _mm256_or_si256(outside, astray);
    if _mm256_testz_si256(faults, faults) == 0 {
        return None;
    }
    if stride != 0 {
        for (part, offsets) in offsets.iter_mut().enumerate() {
            let lanes = _mm256_add_epi32(
                _mm256_setr_epi32(0, 1, 2, 3, 4, 5, 6, 7),
                splat((8 * part).wrapping_sub(first) as u32),
            );
            *offsets = _mm256_add_epi32(*offsets, _mm256_mullo_epi32(lanes, splat(stride)));
        }
    }
    Some((word, offsets))
}
