//! Half precision through `f32`, with no branches, for the loops of `vector.rs`.

const SIGN: u32 = 0x8000;
const NAN: u32 = 0x7fff;
/// The difference of the two formats' exponent biases, in an `f32`'s exponent field.
const REBIAS: u32 = (127 - 15) << 23;
const LEAST_NORMAL: f32 = 1.0 / 16384.0;

/// The `f16` in the low bits.
#[inline(always)]
pub fn widen(bits: u32) -> f32 {
    let magnitude = (bits & NAN) << 13;
    let normal = magnitude.wrapping_add(if bits & NAN >= 0x7c00 { 2 * REBIAS } else { REBIAS });
    let subnormal = f32::from_bits(magnitude | LEAST_NORMAL.to_bits()) - LEAST_NORMAL;
    f32::from_bits(if bits & NAN < 0x400 { subnormal.to_bits() } else { normal } | (bits & SIGN) << 16)
}

/// The nearest `f16`.
#[inline(always)]
pub fn narrow(value: f32) -> u32 {
    let magnitude = value.abs();
    let normal = rounded(magnitude.to_bits().wrapping_sub(REBIAS), 13).min(0x7c00);
    // At one half, an `f32` is as coarse as a subnormal `f16`.
    let subnormal = (magnitude + 0.5).to_bits().wrapping_sub(0.5f32.to_bits());
    let bits = if magnitude < LEAST_NORMAL { subnormal } else { normal } | value.to_bits() >> 16 & SIGN;
    if value.is_nan() { NAN } else { bits }
}

/// The nearest `bf16`.
#[inline(always)]
pub fn narrow_to_bfloat(value: f32) -> u32 {
    if value.is_nan() { NAN } else { rounded(value.to_bits(), 16) }
}

/// Drops `lost` bits, rounding to nearest and ties to even.
#[inline(always)]
fn rounded(bits: u32, lost: u32) -> u32 {
    bits.wrapping_add((1 << (lost - 1)) - 1).wrapping_add(bits >> lost & 1) >> lost
}

/// `a * b + c` on both halves.
#[inline(always)]
pub fn fused(a: u32, b: u32, c: u32) -> u32 {
    fused_low(a, b, c) | fused_low(a >> 16, b >> 16, c >> 16) << 16
}

#[inline(always)]
fn fused_low(a: u32, b: u32, c: u32) -> u32 {
    let (product, addend) = (widen(a) * widen(b), widen(c));
    let sum = product + addend;
    let taken = sum - product;
    let error = (product - (sum - taken)) + (addend - taken);
    // The product is exact. An inexact sum is made odd, so that rounding it again is right.
    let overshot = (error.to_bits() ^ sum.to_bits()) >> 31;
    narrow(if error.abs() > 0.0 { f32::from_bits(sum.to_bits().wrapping_sub(overshot) | 1) } else { sum })
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::float::{Format, Real};
    use ptxsan_ptx::op::Rounding;

    #[test]
    fn agrees_with_the_general_arithmetic() {
        let half = Format::F16;
        for bits in 0..1u32 << 16 {
            let scrambled = bits.wrapping_mul(0x9e37_79b9);
            for single in [scrambled, bits << 16 | 0x1000, bits << 16 | 0x8000, bits << 16 | 0x3000].map(f32::from_bits)
            {
                assert_eq!(u64::from(narrow(single)), half.encode(single.into()), "{single}");
                assert_eq!(u64::from(narrow_to_bfloat(single)), Format::BF16.encode(single.into()), "{single}");
            }
            for given in [[bits, scrambled >> 16, scrambled & 0xffff], [bits, 0x3e00, scrambled >> 16 & 0x8003]] {
                let [a, b, c] = given.map(|bits| half.decode(bits.into()));
                let expected = half.round(Real::fused(a, b, c, Rounding::NearestEven), Rounding::NearestEven);
                assert_eq!(u64::from(fused(given[0], given[1], given[2])), expected, "{given:x?}");
            }
        }
    }
}
