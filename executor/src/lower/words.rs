//! The fast path of 4-byte loads and stores, in AVX2: for when all lanes are sound and in one region.
//!
//! Each 8 lanes are one vector. Those that are neighbours in memory, or all at one address, take one host access.
//! Where that is so for all four vectors, as it mostly is, only their first lanes' addresses need to be tested.

use std::arch::x86_64::*;

use bytemuck::{must_cast, must_cast_ref};
use ptxsan_ptx::op::{AccessKind, Space};

use crate::code::Step;
use crate::context::Context;
use crate::memory::{Address, Reach};
use crate::registers::{LANES, Mask, Row, Slot, each};

type Vectors = [__m256i; 4];

/// The offsets of neighbouring words.
const RUN: __m256i = must_cast([0u32, 4, 8, 12, 16, 20, 24, 28]);

/// How far from the first lane's word another may be, so that offsets fit a gather's signed indices.
const FARTHEST: u32 = 1 << 29;

/// Words further than this from the first lane's are taken to be out of the cache.
const NEAR: u32 = 1 << 17;

/// Later warps and blocks mostly go on where these lanes end, in more rows at once than the processor keeps track of.
const READ_AHEAD: usize = 256;

/// Moves a word for each lane between `at` and `row`, and leaves all other cases to `general`.
pub fn mover(at: Address, row: Slot, access: AccessKind, general: Step) -> Step {
    if !is_x86_feature_detected!("avx2") {
        return general;
    }
    // SAFETY: this CPU has the feature.
    unsafe {
        let sound = if access == AccessKind::Read { loader(at, row, general) } else { storer(at, row, general) };
        match (at.space, access) {
            (Space::Shared, AccessKind::Read) => regular::<true, false>(at, row, sound),
            (Space::Shared, _) => regular::<true, true>(at, row, sound),
            (Space::Global | Space::Generic, AccessKind::Read) if at.wide => regular::<false, false>(at, row, sound),
            (Space::Global | Space::Generic, _) if at.wide => regular::<false, true>(at, row, sound),
            _ => sound,
        }
    }
}

/// For a whole warp whose vectors all are runs, or, in a load, all are at one address each.
#[target_feature(enable = "avx2")]
fn regular<const SHARED: bool, const WRITES: bool>(at: Address, row: Slot, otherwise: Step) -> Step {
    Box::new(move |context, lanes| {
        let placed = if lanes == !0 { place_vectors::<SHARED, WRITES>(context, &at) } else { None };
        let Some((starts, are_runs)) = placed else { return otherwise(context, lanes) };
        if !SHARED {
            _mm_prefetch::<_MM_HINT_T0>(starts[0].wrapping_add(READ_AHEAD).cast());
            _mm_prefetch::<_MM_HINT_T0>(starts[2].wrapping_add(READ_AHEAD).cast());
        }
        let mut values: Vectors = must_cast(if WRITES { *context.registers.row(row) } else { Row::ZERO });
        for part in 0..4 {
            // SAFETY: `place_vectors` vouches for 8 words at the start of a run, and for one at any other start.
            unsafe {
                match (WRITES, are_runs) {
                    (true, _) => _mm256_storeu_si256(starts[part].cast(), values[part]),
                    (_, true) => values[part] = _mm256_loadu_si256(starts[part].cast()),
                    _ => values[part] = _mm256_set1_epi32(starts[part].cast::<i32>().read_volatile()),
                }
            }
        }
        if WRITES {
            context.cluster.has_progressed = true;
        } else {
            context.registers.write(row, &must_cast(values), !0);
        }
        Ok(())
    })
}

/// The word of each vector's first lane, and whether the vectors are runs. A base is wide unless it is `SHARED`.
#[target_feature(enable = "avx2")]
#[inline]
fn place_vectors<const SHARED: bool, const WRITES: bool>(
    context: &mut Context<'_>,
    at: &Address,
) -> Option<([*mut u8; 4], bool)> {
    let splat = |word: u32| _mm256_set1_epi32(word as i32);
    let (low, high) = (context.registers.row(at.base), context.registers.row(at.base.word((!SHARED).into())));
    let (firsts, first_high) = ([low.0[0], low.0[8], low.0[16], low.0[24]], high.0[0]);
    let (low, high): (&Vectors, &Vectors) = (must_cast_ref::<Row, _>(low), must_cast_ref::<Row, _>(high));
    let (mut off_same, mut off_run, mut far) = (splat(0), splat(0), splat(0));
    for part in 0..4 {
        let steps = _mm256_sub_epi32(low[part], splat(firsts[part]));
        (off_same, off_run) =
            (_mm256_or_si256(off_same, steps), _mm256_or_si256(off_run, _mm256_xor_si256(steps, RUN)));
        far = _mm256_or_si256(far, _mm256_xor_si256(high[part], splat(first_high)));
    }
    let (are_runs, bits) = (is_zero(off_run), firsts[0] | firsts[1] | firsts[2] | firsts[3]);
    let is_regular = (are_runs || (!WRITES && is_zero(off_same))) && (SHARED || is_zero(far));
    // A run whose low words wrap around is none.
    if !is_regular || (bits | at.offset as u32) & 3 != 0 || bits > !31 {
        return None;
    }
    let address = |first: u32| match SHARED {
        true => first.wrapping_add(at.offset as u32).into(),
        false => (u64::from(first_high) << 32).wrapping_add(at.offset).wrapping_add(first.into()),
    };
    let (start, host, len) = context.nearby(SHARED, address(firsts[0]), WRITES)?;
    let (mut starts, last) = ([host; 4], len.checked_sub(if are_runs { 32 } else { 4 })?);
    for part in 0..4 {
        let offset = Some(address(firsts[part]).wrapping_sub(start)).filter(|&offset| offset <= last)?;
        starts[part] = host.wrapping_add(offset as usize);
    }
    Some((starts, are_runs))
}

#[target_feature(enable = "avx2")]
fn loader(at: Address, row: Slot, general: Step) -> Step {
    Box::new(move |context, lanes| {
        let Some((word, offsets)) = place::<false>(context, &at, lanes) else { return general(context, lanes) };
        // Few of a gather's cache misses overlap, and none with those of the next gather.
        let spread = _mm256_srli_epi32::<{ NEAR.ilog2() as i32 }>(_mm256_abs_epi32(offsets[3]));
        if at.wide && !is_zero(spread) {
            for offset in must_cast::<_, [i32; LANES]>(offsets) {
                _mm_prefetch::<_MM_HINT_T0>(word.wrapping_offset(offset as isize).cast());
            }
        }
        let mut loaded = offsets;
        for (vector, offsets) in loaded.iter_mut().zip(offsets) {
            let (start, steps) = split(word, offsets);
            // SAFETY: `place` vouches for each lane's word, and in the first two cases those are all that is read.
            *vector = unsafe {
                if is_run(steps) {
                    _mm256_loadu_si256(start.cast())
                } else if is_zero(steps) {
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
    is_zero(_mm256_xor_si256(steps, RUN))
}

/// `_mm256_testz_si256` compiles to a longer sequence.
#[target_feature(enable = "avx2")]
#[inline]
fn is_zero(bits: __m256i) -> bool {
    _mm256_movemask_ps(_mm256_castsi256_ps(_mm256_cmpeq_epi32(bits, _mm256_setzero_si256()))) == 0xff
}

/// The first active lane's word, and the offset from it of a valid word for every lane: its own, if it is active.
#[target_feature(enable = "avx2")]
#[inline]
fn place<const WRITES: bool>(context: &mut Context<'_>, at: &Address, lanes: Mask) -> Option<(*mut u8, Vectors)> {
    let first = lanes.trailing_zeros() as usize % LANES;
    let Reach { word, below, above, stride } =
        context.reach(at, if WRITES { AccessKind::Write } else { AccessKind::Read }, first)?;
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
    if !is_zero(faults) {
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
