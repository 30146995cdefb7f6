//! Floating-point arithmetic in every format. What PTX allows to be approximate is computed in `f64` and rounded, which
//! is within the manual's error bounds but need not match a GPU's last bits.

use ptxsan_ptx::Operand;
use ptxsan_ptx::op::{Float, FloatOp, Rounding};

use super::Lowering;
use crate::float::{Format, Real};

/// The lesser or greater of two values: a NaN only if both are, and with -0 below +0.
pub fn extreme(a: f64, b: f64, greatest: bool) -> f64 {
    if b.is_nan() || (!a.is_nan() && a.total_cmp(&b).is_gt() == greatest) { a } else { b }
}

type Exact = fn([f64; 3], Rounding) -> Real;
type Operation = Box<dyn Fn([f64; 3], Rounding) -> Real + Send + Sync>;

/// The number of its sources, and what it does with them.
fn operation(operands: &[Operand], float: Float) -> Option<(usize, Operation)> {
    use FloatOp::*;
    let unary =
        |function: fn(f64) -> f64| -> (usize, Operation) { (1, Box::new(move |[a, ..], _| function(a).into())) };
    let (sources, operation): (usize, Exact) = match float.op {
        Add => (2, |[a, b, _], rounding| Real::fused(a, 1.0, b, rounding)),
        Sub => (2, |[a, b, _], rounding| Real::fused(a, 1.0, -b, rounding)),
        Mul => (2, |[a, b, _], _| Real::product(a, b)),
        Fma => (3, |[a, b, c], rounding| Real::fused(a, b, c, rounding)),
        // It multiplies by a reciprocal, which is flushed to zero.
        Div if float.is_approximate => {
            (2, |[a, b, _], _| Real::quotient(a, if b.abs() > 2f64.powi(126) { b * f64::INFINITY } else { b }))
        }
        Div => (2, |[a, b, _], _| Real::quotient(a, b)),
        Rcp => (1, |[a, ..], _| Real::quotient(1.0, a)),
        Sqrt => (1, |[a, ..], _| Real::root(a)),
        Min | Max => return extremum(operands, float),
        Rsqrt => return Some(unary(|a| 1.0 / a.sqrt())),
        Abs => return Some(unary(f64::abs)),
        Neg => return Some(unary(|a| -a)),
        Sin => return Some(unary(f64::sin)),
        Cos => return Some(unary(f64::cos)),
        Lg2 => return Some(unary(f64::log2)),
        Ex2 => return Some(unary(f64::exp2)),
        Tanh => return Some(unary(f64::tanh)),
        Copysign => return None,
    };
    Some((sources, Box::new(operation)))
}

fn extremum(operands: &[Operand], float: Float) -> Option<(usize, Operation)> {
    let sources = operands.len().checked_sub(1).filter(|sources| (2..=3).contains(sources))?;
    let (greatest, keeps_nan, absolute, xor_sign) =
        (float.op == FloatOp::Max, float.propagates_nan, float.compares_magnitudes, float.xors_signs);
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

impl Lowering<'_> {
    pub(super) fn real(&mut self, operands: &[Operand], float: Float) -> Option<()> {
        let Float { ty, narrow, flushes, saturates, relu: rectifies, .. } = float;
        let (format, count) = Format::of(ty).unwrap_or((Format::F32, 2));
        if float.op == FloatOp::Copysign {
            return self.lanewise(operands, &[ty; 3], move |[a, b, ..]| a & format.sign() | b & !format.sign());
        }
        let (sources, operation) = operation(operands, float)?;
        let rounding = float.rounding.unwrap_or(Rounding::NearestEven);
        // `rcp.approx.ftz.f64` and `rsqrt.approx.ftz.f64` read and write only the high word.
        let kept = if format == Format::F64 && flushes && float.is_approximate { !0 << 32 } else { !0 };
        let (mut types, mut formats) = ([ty; 4], [format; 3]);
        if let Some(narrow) = narrow {
            types[1..sources].fill(narrow);
            formats[..sources - 1].fill(Format::of(narrow)?.0);
        }
        self.lanewise(operands, &types[..=sources], move |given| {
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
