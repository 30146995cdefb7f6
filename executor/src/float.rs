//! Floating-point formats, and correctly rounded arithmetic for all of them in every rounding mode.
//!
//! Every value of every format is an `f64`. An operation gives a [`Real`], exact or with its lowest bit standing for
//! all that was lost, and [`Format::round`] rounds that once.

use ptxsan_ptx::Type;
use ptxsan_ptx::op::{Element, Rounding};

/// The integral value that `value` rounds to.
pub fn to_integral(value: f64, rounding: Rounding) -> f64 {
    match rounding {
        Rounding::NearestEven => value.round_ties_even(),
        Rounding::NearestAway => value.round(),
        Rounding::Zero => value.trunc(),
        Rounding::Down => value.floor(),
        Rounding::Up => value.ceil(),
    }
}

/// A result that has yet to be rounded.
#[derive(Clone, Copy, Debug)]
pub enum Real {
    /// A zero, an infinity or a NaN.
    Special(f64),
    /// `mantissa * 2^exponent`, with `0 < mantissa < 2^126`.
    Finite { negative: bool, mantissa: u128, exponent: i32 },
}

impl From<f64> for Real {
    fn from(value: f64) -> Self {
        if value == 0.0 || !value.is_finite() {
            return Self::Special(value);
        }
        let (field, fraction) = ((value.to_bits() >> 52) as i32 & 0x7ff, value.to_bits() & ((1 << 52) - 1));
        let mantissa = fraction | u64::from(field != 0) << 52;
        Self::Finite { negative: value < 0.0, mantissa: mantissa.into(), exponent: field.max(1) - 1075 }
    }
}

impl From<i128> for Real {
    fn from(value: i128) -> Self {
        match value {
            0 => Self::Special(0.0),
            _ => Self::Finite { negative: value < 0, mantissa: value.unsigned_abs(), exponent: 0 },
        }
    }
}

impl Real {
    /// Sign, mantissa and exponent, with the mantissa's top bit at `top`.
    fn normalized(self, top: u32) -> Option<(bool, u128, i32)> {
        let Self::Finite { negative, mantissa, exponent } = self else { return None };
        let shift = top - mantissa.ilog2();
        Some((negative, mantissa << shift, exponent - shift as i32))
    }

    pub fn product(a: f64, b: f64) -> Self {
        match (Self::from(a).normalized(52), Self::from(b).normalized(52)) {
            (Some(a), Some(b)) => Self::Finite { negative: a.0 != b.0, mantissa: a.1 * b.1, exponent: a.2 + b.2 },
            _ => Self::Special(a * b),
        }
    }

    /// `a * b + c`. The rounding mode decides the sign of a zero.
    pub fn fused(a: f64, b: f64, c: f64, rounding: Rounding) -> Self {
        let sum = |a: f64, b: f64| Self::Special(if rounding == Rounding::Down { -(-a - b) } else { a + b });
        let (product, addend) = (Self::product(a, b), Self::from(c));
        let (Some(x), Some(y)) = (product.normalized(124), addend.normalized(124)) else {
            return match (product, addend) {
                (Self::Special(a), Self::Special(b)) if a == 0.0 && b == 0.0 => sum(a, b),
                (Self::Special(a), Self::Special(b)) => Self::Special(a + b),
                (Self::Special(0.0), other) | (other, Self::Special(0.0)) => other,
                (Self::Special(_), _) => product,
                _ => addend,
            };
        };
        let (large, small) = if (x.2, x.1) >= (y.2, y.1) { (x, y) } else { (y, x) };
        let shift = (large.2 - small.2).min(127) as u32;
        let aligned = small.1 >> shift | u128::from(small.1.trailing_zeros() < shift);
        match if large.0 == small.0 { large.1 + aligned } else { large.1 - aligned } {
            0 => sum(1.0, -1.0),
            mantissa => Self::Finite { negative: large.0, mantissa, exponent: large.2 },
        }
    }

    pub fn quotient(a: f64, b: f64) -> Self {
        let (Some(x), Some(y)) = (Self::from(a).normalized(124), Self::from(b).normalized(52)) else {
            return Self::Special(a / b);
        };
        Self::Finite { negative: x.0 != y.0, mantissa: (x.1 / y.1) | u128::from(x.1 % y.1 != 0), exponent: x.2 - y.2 }
    }

    pub fn root(a: f64) -> Self {
        let Some((false, mantissa, exponent)) = Self::from(a).normalized(124) else { return Self::Special(a.sqrt()) };
        let square = mantissa << (exponent & 1);
        let root = square.isqrt();
        Self::Finite { negative: false, mantissa: root | u128::from(root * root != square), exponent: exponent >> 1 }
    }
}

/// A binary format: a sign, then exponent and fraction fields of these widths.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Format {
    exponent: u32,
    fraction: u32,
}

impl Format {
    pub const F64: Self = Self { exponent: 11, fraction: 52 };
    pub const F32: Self = Self { exponent: 8, fraction: 23 };
    /// In a register it is followed by 13 bits, which make it an `f32`.
    pub const TF32: Self = Self { exponent: 8, fraction: 10 };
    pub const F16: Self = Self { exponent: 5, fraction: 10 };
    pub const BF16: Self = Self { exponent: 8, fraction: 7 };
    pub const E5M2: Self = Self { exponent: 5, fraction: 2 };
    /// It has no infinity, and only all ones is a NaN.
    pub const E4M3: Self = Self { exponent: 4, fraction: 3 };

    /// `None` for an integer, and for a format that we lack.
    pub fn of_element(element: Element) -> Option<Self> {
        Some(match element {
            Element::F64 => Self::F64,
            Element::F32 => Self::F32,
            Element::Tf32 => Self::TF32,
            Element::F16 => Self::F16,
            Element::Bf16 => Self::BF16,
            Element::E5m2 => Self::E5M2,
            Element::E4m3 => Self::E4M3,
            _ => return None,
        })
    }

    /// The format of a floating-point type, and how many values it packs.
    pub fn of(ty: Type) -> Option<(Self, u32)> {
        Some(match ty {
            Type::F64 => (Self::F64, 1),
            Type::F32 => (Self::F32, 1),
            Type::F16 => (Self::F16, 1),
            Type::F16x2 => (Self::F16, 2),
            Type::Bf16 => (Self::BF16, 1),
            Type::Bf16x2 => (Self::BF16, 2),
            _ => return None,
        })
    }

    pub fn bits(self) -> u32 {
        1 + self.exponent + self.fraction
    }

    pub fn sign(self) -> u64 {
        1 << (self.bits() - 1)
    }

    /// The NaN that operations give.
    pub fn nan(self) -> u64 {
        self.sign() - 1
    }

    fn infinity(self) -> u64 {
        if self == Self::E4M3 { self.nan() } else { ((1 << self.exponent) - 1) << self.fraction }
    }

    fn least_exponent(self) -> i32 {
        2 - (1 << (self.exponent - 1))
    }

    /// Element `index` of packed values.
    pub fn element(self, packed: u64, index: u32) -> u64 {
        packed >> (index * self.bits()) & (self.sign() | self.nan())
    }

    pub fn is_subnormal(self, bits: u64) -> bool {
        (1..1 << self.fraction).contains(&(bits & self.nan()))
    }

    /// A zero of the same sign in place of a subnormal number, if `flush`.
    pub fn flushed(self, bits: u64, flush: bool) -> u64 {
        if flush && self.is_subnormal(bits) { bits & self.sign() } else { bits }
    }

    /// The largest finite number in place of an infinity.
    pub fn finite(self, bits: u64) -> u64 {
        if bits & self.nan() == self.infinity() { bits - 1 } else { bits }
    }

    /// `.sat`: clamps to the range from 0 to 1, and makes a NaN 0.
    pub fn saturated(self, bits: u64) -> u64 {
        match self.decode(bits) {
            1.0.. => self.encode(1.0),
            value if value > 0.0 => bits,
            _ => 0,
        }
    }

    /// `.relu`: makes what is negative 0.
    pub fn rectified(self, bits: u64) -> u64 {
        if bits & self.sign() == 0 { bits } else { 0 }
    }

    pub fn decode(self, bits: u64) -> f64 {
        match self {
            Self::F64 => return f64::from_bits(bits),
            Self::F32 => return f32::from_bits(bits as u32).into(),
            _ => {}
        }
        let magnitude = bits & self.nan();
        let value = if magnitude < self.infinity() {
            let field = (magnitude >> self.fraction) as i32;
            let mantissa = magnitude & ((1 << self.fraction) - 1) | u64::from(field != 0) << self.fraction;
            let exponent = field.max(1) - 1 + self.least_exponent() - self.fraction as i32;
            mantissa as f64 * f64::from_bits(((exponent + 1023) as u64) << 52)
        } else if magnitude == self.infinity() && self != Self::E4M3 {
            f64::INFINITY
        } else {
            f64::NAN
        };
        if bits & self.sign() == 0 { value } else { -value }
    }

    /// The nearest value of this format.
    pub fn encode(self, value: f64) -> u64 {
        self.round(value.into(), Rounding::NearestEven)
    }

    pub fn round(self, real: Real, rounding: Rounding) -> u64 {
        let signed = |negative: bool, magnitude: u64| if negative { self.sign() | magnitude } else { magnitude };
        let (negative, mantissa, exponent) = match real {
            Real::Special(value) if self == Self::F64 => return value.to_bits(),
            Real::Special(value) if value.is_nan() => return self.nan(),
            Real::Special(value) => {
                return signed(value.is_sign_negative(), if value == 0.0 { 0 } else { self.infinity() });
            }
            Real::Finite { negative, mantissa, exponent } => (negative, mantissa, exponent),
        };
        let top = (exponent + mantissa.ilog2() as i32).max(self.least_exponent());
        let outward = rounding == if negative { Rounding::Down } else { Rounding::Up };
        let nearest = matches!(rounding, Rounding::NearestEven | Rounding::NearestAway);
        let kept = match (top - self.fraction as i32 - exponent).min(127) {
            shift @ ..=0 => mantissa << -shift,
            shift => {
                let (kept, lost, half) = (mantissa >> shift, mantissa & ((1 << shift) - 1), 1 << (shift - 1));
                let tie_goes_up = rounding == Rounding::NearestAway || kept & 1 == 1;
                kept + u128::from(if nearest {
                    lost > half || (lost == half && tie_goes_up)
                } else {
                    outward && lost != 0
                })
            }
        };
        // The mantissa's leading one, and any carry out of it, add to the exponent field.
        let magnitude = (((top - self.least_exponent()) as u128) << self.fraction) + kept;
        let ceiling = self.infinity() - u64::from(!nearest && !outward);
        signed(negative, magnitude.min(ceiling.into()) as u64)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// Seeded bit patterns, many of them with few bits set or with exponents that are close or extreme.
    fn samples() -> impl Iterator<Item = [u64; 3]> {
        let mut rng = fastrand::Rng::with_seed(1);
        let mut next = move || rng.u64(..);
        (0..30_000).map(move |round| {
            [(); 3].map(|()| match round % 4 {
                0 => next(),
                1 => next() & next() & next() & next(),
                2 => next() | next() | next(),
                _ => next() & 0x803f_0003_8183_0003 | 0x3fc0_0000_3e00_0000,
            })
        })
    }

    #[test]
    fn rounding_to_nearest_agrees_with_the_host() {
        let even = Rounding::NearestEven;
        for bits in samples() {
            let ours = |format: Format| {
                let [a, b, c] = bits.map(|bits| format.decode(bits));
                [Real::fused(a, b, c, even), Real::product(a, b), Real::quotient(a, b), Real::root(a)]
                    .map(|real| format!("{:?}", format.decode(format.round(real, even))))
            };
            let [a, b, c] = bits.map(f64::from_bits);
            assert_eq!(ours(Format::F64), [a.mul_add(b, c), a * b, a / b, a.sqrt()].map(|x| format!("{x:?}")));
            let [a, b, c] = bits.map(|bits| f32::from_bits(bits as u32));
            let host = [a.mul_add(b, c), a * b, a / b, a.sqrt()];
            assert_eq!(ours(Format::F32), host.map(|x| format!("{:?}", f64::from(x))));
        }
    }

    #[test]
    fn directed_rounding_brackets_the_value() {
        for value in samples().map(|[bits, ..]| f64::from_bits(bits)).filter(|value| value.is_finite()) {
            let [down, up, zero] = [Rounding::Down, Rounding::Up, Rounding::Zero]
                .map(|rounding| f32::from_bits(Format::F32.round(value.into(), rounding) as u32));
            assert!(f64::from(down) <= value && value <= f64::from(up), "{value}");
            assert_eq!(up, if f64::from(down) == value { down } else { down.next_up() });
            assert_eq!(zero, if value < 0.0 { up } else { down });
        }
    }

    #[test]
    fn small_formats_round_trip() {
        for format in [Format::F16, Format::BF16, Format::E5M2, Format::E4M3] {
            for bits in (0..1 << format.bits()).filter(|&bits| !format.decode(bits).is_nan()) {
                assert_eq!(format.encode(format.decode(bits)), bits);
            }
        }
        assert_eq!(
            [Format::F16.decode(0x7bff), Format::E4M3.decode(0x7e), Format::E5M2.decode(0x7b)],
            [65504.0, 448.0, 57344.0]
        );
    }
}
