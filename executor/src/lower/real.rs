//! Floating-point arithmetic in every format. What PTX allows to be approximate is computed in `f64` and rounded, which
//! is within the manual's error bounds but need not match a GPU's last bits.

use ptxsan_ptx::{Instruction, Type};

use super::{Decoder, only};
use crate::float::{Format, Real, Rounding};

/// The lesser or greater of two values: a NaN only if both are, and with -0 below +0.
pub fn extreme(a: f64, b: f64, greatest: bool) -> f64 {
    if b.is_nan() || (!a.is_nan() && a.total_cmp(&b).is_gt() == greatest) { a } else { b }
}

pub fn rounding_of(it: &Instruction) -> Rounding {
    it.modifiers().find_map(Rounding::from_name).unwrap_or(Rounding::NearestEven)
}

type Exact = fn([f64; 3], Rounding) -> Real;
type Operation = Box<dyn Fn([f64; 3], Rounding) -> Real + Send + Sync>;

/// The number of its sources, and what it does with them.
fn operation(it: &Instruction) -> Option<(usize, Operation)> {
    let unary =
        |function: fn(f64) -> f64| -> (usize, Operation) { (1, Box::new(move |[a, ..], _| function(a).into())) };
    let (sources, operation): (usize, Exact) = match it.opcode() {
        "add" => (2, |[a, b, _], rounding| Real::fused(a, 1.0, b, rounding)),
        "sub" => (2, |[a, b, _], rounding| Real::fused(a, 1.0, -b, rounding)),
        "mul" => (2, |[a, b, _], _| Real::product(a, b)),
        "fma" | "mad" => (3, |[a, b, c], rounding| Real::fused(a, b, c, rounding)),
        // It multiplies by a reciprocal, which is flushed to zero.
        "div" if it.has("approx") => {
            (2, |[a, b, _], _| Real::quotient(a, if b.abs() > 2f64.powi(126) { b * f64::INFINITY } else { b }))
        }
        "div" => (2, |[a, b, _], _| Real::quotient(a, b)),
        "rcp" => (1, |[a, ..], _| Real::quotient(1.0, a)),
        "sqrt" => (1, |[a, ..], _| Real::root(a)),
        "min" | "max" => return extremum(it),
        "rsqrt" => return Some(unary(|a| 1.0 / a.sqrt())),
        "abs" => return Some(unary(f64::abs)),
        "neg" => return Some(unary(|a| -a)),
        "sin" => return Some(unary(f64::sin)),
        "cos" => return Some(unary(f64::cos)),
        "lg2" => return Some(unary(f64::log2)),
        "ex2" => return Some(unary(f64::exp2)),
        "tanh" => return Some(unary(f64::tanh)),
        _ => return None,
    };
    Some((sources, Box::new(operation)))
}

fn extremum(it: &Instruction) -> Option<(usize, Operation)> {
    let sources = it.operands.len().checked_sub(1).filter(|sources| (2..=3).contains(sources))?;
    let (greatest, keeps_nan, absolute, xor_sign) =
        (it.opcode() == "max", it.has("NaN"), it.has("abs"), it.has("xorsign"));
    let operation = move |values: [f64; 3], _| {
        let given = values[..sources].iter().map(|&value| if absolute { value.abs() } else { value });
        let result = given.clone().fold(f64::NAN, |a, b| extreme(a, b, greatest));
        if keeps_nan && given.into_iter().any(f64::is_nan) {
            f64::NAN.into()
        } else if xor_sign && values[0].is_sign_negative() != values[1].is_sign_negative() {
            (-result).into()
        } else {
            result.into()
        }
    };
    Some((sources, Box::new(operation)))
}

impl Decoder<'_> {
    pub(super) fn real(&mut self, it: &Instruction) -> Option<()> {
        only(it, "rn rz rm rp ftz sat relu approx full NaN xorsign abs f32x2")?;
        // In mixed precision, all sources but the last are narrower than the result.
        let (ty, (format, count), narrow) = match it.types().collect::<Vec<_>>()[..] {
            [] if it.has("f32x2") => (Type::B64, (Format::F32, 2), None),
            [ty] => (ty, Format::of(ty)?, None),
            [Type::F32, narrow @ (Type::F16 | Type::Bf16)] => (Type::F32, (Format::F32, 1), Some(narrow)),
            _ => return None,
        };
        if it.opcode() == "copysign" {
            return self.lanewise(&it.operands, &[ty; 3], move |[a, b, ..]| a & format.sign() | b & !format.sign());
        }
        let (sources, operation) = operation(it)?;
        let (rounding, flushes, saturates, rectifies) = (rounding_of(it), it.has("ftz"), it.has("sat"), it.has("relu"));
        // `rcp.approx.ftz.f64` and `rsqrt.approx.ftz.f64` read and write only the high word.
        let kept = if format == Format::F64 && flushes && it.has("approx") { !0 << 32 } else { !0 };
        let (mut types, mut formats) = ([ty; 4], [format; 3]);
        if let Some(narrow) = narrow {
            types[1..sources].fill(narrow);
            formats[..sources - 1].fill(Format::of(narrow)?.0);
        }
        self.lanewise(&it.operands, &types[..=sources], move |given| {
            let element = |index| {
                let inputs = [0, 1, 2].map(|source| {
                    let format = formats[source];
                    format.decode(format.flushed(format.element(given[source] & kept, index), flushes))
                });
                let result = format.flushed(format.round(operation(inputs, rounding), rounding), flushes);
                let result = if kept != !0 && format.decode(result).is_nan() { format.nan() } else { result };
                let result = if saturates { format.saturated(result) } else { result };
                (if rectifies { format.rectified(result) } else { result }) << (index * format.bits())
            };
            (0..count).map(element).sum::<u64>() & kept
        })
    }
}
