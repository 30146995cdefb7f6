//! Addresses that were rounded down, as an atomic on 8 or 16 bits rounds its own to reach a whole word.
//!
//! A load or an atomic there is meant for the byte that the address had before, so that byte is what is checked.

use std::ops::RangeInclusive;

use super::{Planner, Subject};
use crate::analysis::values::{Node, Value, Values};

/// The widest access that stands in for a narrow one.
pub(crate) const WORD: u64 = 8;
/// How far the search goes up an expression.
const MAX_DEPTH: u32 = 6;

/// What an address lost: the low bits of `value` times `scale`.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Remainder {
    pub value: Value,
    pub scale: i64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Rounding {
    /// The address lost less than this: a power of two up to [`WORD`].
    pub unit: u64,
    /// Without one, the word's first byte is checked.
    pub remainder: Option<Remainder>,
    /// The pointer whose bits were cleared, if that is how it was done.
    pub masked: Option<Value>,
}

impl Rounding {
    fn by(unit: i64, value: Value, scale: i64) -> Self {
        let unit = (unit as u64).next_power_of_two().max(2);
        Self { unit, remainder: Some(Remainder { value, scale }), masked: None }
    }

    fn of_pointer(unit: i64, pointer: Value) -> Option<Self> {
        matches!(unit, 2 | 4 | 8).then(|| Self { masked: Some(pointer), ..Self::by(unit, pointer, 1) })
    }

    fn untraced(self) -> Self {
        Self { remainder: None, masked: None, ..self }
    }
}

/// The number to a multiple of which `rounded` rounds `value` down, as compilers spell that in a signed remainder. They
/// first add a bias that comes of shifting the sign, and is 0 for an address.
fn rounds_down(values: &Values, rounded: Value, value: Value) -> Option<i64> {
    let Node::And(biased, mask) = *values.node(rounded) else { return None };
    let is_value = biased == value
        || matches!(*values.node(biased), Node::Add(a, bias) if a == value && matches!(values.node(bias), Node::Quotient(..)));
    values.constant(mask)?.checked_neg().filter(|&unit| is_value && unit > 0)
}

/// The value that has the same low bits, and of which `value` keeps only those.
fn source_of_low_bits(values: &Values, value: Value) -> Value {
    match *values.node(value) {
        Node::And(of, _) | Node::Remainder(of, _) | Node::Resize { of, .. } => source_of_low_bits(values, of),
        Node::Subtract(of, rounded) if rounds_down(values, rounded, of).is_some() => of,
        _ => value,
    }
}

/// What a small number may be.
fn range(values: &Values, value: Value, depth: u32) -> Option<RangeInclusive<i64>> {
    let depth = depth.checked_sub(1)?;
    let of = |value| range(values, value, depth).map(RangeInclusive::into_inner);
    let (low, high) = match *values.node(value) {
        Node::Constant(constant) => (constant, constant),
        Node::And(a, b) => (0, values.constant(a).or(values.constant(b)).filter(|&mask| mask >= 0)?),
        Node::Remainder(_, divisor) => (0, divisor - 1),
        Node::Resize { of: from, .. } => of(from)?,
        Node::Subtract(a, b) if let Some(unit) = rounds_down(values, b, a) => (0, unit - 1),
        Node::Subtract(a, b) if let Some(unit) = rounds_down(values, a, b) => (1 - unit, 0),
        Node::Subtract(a, b) => of(a).zip(of(b)).map(|(a, b)| (a.0 - b.1, a.1 - b.0))?,
        Node::Add(a, b) => of(a).zip(of(b)).map(|(a, b)| (a.0 + b.0, a.1 + b.1))?,
        Node::Multiply(a, b) => {
            let ((low, high), factor) = (of(a)?, values.constant(b).filter(|factor| factor.unsigned_abs() <= WORD)?);
            ((low * factor).min(high * factor), (low * factor).max(high * factor))
        }
        Node::Merge { ref inputs, .. } if inputs.len() == 2 => {
            of(inputs[0]).zip(of(inputs[1])).map(|(a, b)| (a.0.min(b.0), a.1.max(b.1)))?
        }
        _ => return None,
    };
    (low > -(WORD as i64) && high < WORD as i64).then_some(low..=high)
}

/// Looks in a sum, which counts `scale` times, for a small number that is taken away.
fn by_subtraction(values: &Values, value: Value, scale: i64, depth: u32) -> Option<Rounding> {
    let depth = depth.checked_sub(1)?;
    if let Node::Subtract(zero, negated) = *values.node(value)
        && values.constant(zero) == Some(0)
    {
        return by_subtraction(values, negated, -scale, depth);
    }
    if let Some((low, high)) = range(values, value, MAX_DEPTH).map(RangeInclusive::into_inner) {
        let (least, most) = if scale < 0 { (low * -scale, high * -scale) } else { (high * -scale, low * -scale) };
        return (least == 0 && (1..WORD as i64).contains(&most)).then(|| Rounding::by(most + 1, value, -scale));
    }
    let within = |value, scale| by_subtraction(values, value, scale, depth);
    match *values.node(value) {
        Node::Add(a, b) => within(b, scale).or_else(|| within(a, scale)),
        Node::Subtract(a, b) => within(b, -scale).or_else(|| within(a, scale)),
        Node::Multiply(a, b) if let Some(factor @ (2 | 4)) = values.constant(b) => within(a, factor * scale),
        Node::Resize { of, .. } | Node::Convert { of, .. } => within(of, scale),
        _ => None,
    }
}

/// Looks in a sum for an offset in bytes whose low bits are cleared.
fn by_masked_offset(values: &Values, value: Value, depth: u32) -> Option<Rounding> {
    let within = |value| by_masked_offset(values, value, depth.checked_sub(1)?);
    match *values.node(value) {
        Node::Add(a, b) => within(b).or_else(|| within(a)),
        Node::Resize { of, .. } | Node::Convert { of, .. } => within(of),
        Node::And(offset, mask) if values.definition(offset).is_some() => {
            let unit = 1 << values.constant(mask)?.trailing_zeros().min(WORD.ilog2() + 1);
            let is_all_above = (values.constant(mask)? | (unit - 1)) as u32 == u32::MAX;
            (is_all_above && matches!(unit, 2 | 4 | 8)).then(|| Rounding::by(unit, offset, 1))
        }
        _ => None,
    }
}

impl Planner<'_> {
    /// A load at a rounded offset is as likely that of a vector, which needs all its bytes. So only an atomic counts there.
    pub(super) fn rounding(&self, subject: &Subject<'_>, address: Value, is_atomic: bool) -> Option<Rounding> {
        let by_offset = || by_masked_offset(&subject.analysis.values, address, MAX_DEPTH).filter(|_| is_atomic);
        self.rounding_within(subject, address, MAX_DEPTH).or_else(by_offset)
    }

    fn rounding_within(&self, subject: &Subject<'_>, address: Value, depth: u32) -> Option<Rounding> {
        let (values, depth) = (&subject.analysis.values, depth.checked_sub(1)?);
        let within = |value| self.rounding_within(subject, value, depth);
        let is_pointer = |value| subject.analysis.provenance.fact(value).may_be_pointer();
        let found = match *values.node(address) {
            Node::Resize { of, .. } | Node::Convert { of, .. } => return within(of),
            Node::Add(of, zero) if values.constant(zero) == Some(0) => return within(of),
            Node::And(a, b) => [(a, b), (b, a)]
                .into_iter()
                .filter(|&(pointer, _)| is_pointer(pointer))
                .find_map(|(pointer, mask)| Rounding::of_pointer(values.constant(mask)?.wrapping_neg(), pointer)),
            Node::Xor(a, b) => [(a, b), (b, a)].into_iter().find_map(|(pointer, bits)| {
                let Node::And(of, _) = *values.node(bits) else { return None };
                let unit = (*range(values, bits, MAX_DEPTH)?.end() as u64 + 1).next_power_of_two() as i64;
                Rounding::of_pointer(unit, pointer).filter(|_| of == pointer && is_pointer(pointer))
            }),
            Node::Multiply(quotient, factor) => match *values.node(quotient) {
                Node::Quotient(pointer, unit) if values.constant(factor) == Some(unit) && is_pointer(pointer) => {
                    Rounding::of_pointer(unit, pointer).map(|found| Rounding { masked: None, ..found })
                }
                _ => None,
            },
            Node::Merge { ref inputs, .. } => self.of_merge(subject, inputs, depth),
            Node::Returned { argument, call, ref by, .. } => match by.exact {
                Some(0) => within(argument),
                _ => self.callee(subject, call).and_then(|callee| {
                    let found = self.of_merge(callee, &callee.analysis.values.returned, depth)?;
                    let theirs = &callee.analysis.values;
                    let is_of_argument = found.remainder.is_some_and(|Remainder { value, scale }| {
                        scale == 1 && matches!(theirs.node(source_of_low_bits(theirs, value)), Node::Parameter { .. })
                    });
                    Some(if is_of_argument { Rounding::by(found.unit as i64, argument, 1) } else { found.untraced() })
                }),
            },
            _ => by_subtraction(values, address, 1, MAX_DEPTH),
        };
        let is_at_hand = |remainder: Remainder| {
            values.definition(remainder.value).is_some() || matches!(values.node(remainder.value), Node::Symbol(_))
        };
        found.map(|found| if found.remainder.is_some_and(is_at_hand) { found } else { found.untraced() })
    }

    fn of_merge(&self, subject: &Subject<'_>, inputs: &[Value], depth: u32) -> Option<Rounding> {
        let values = &subject.analysis.values;
        let within = |value| self.rounding_within(subject, value, depth);
        match *inputs {
            [only] => within(only),
            [a, b] => match values.linear(a).zip(values.linear(b)) {
                // As in `p & 2 ? p - 2 : p`.
                Some(((base, x), (other, y))) if base == other && x.abs_diff(y) == 2 => {
                    Some(Rounding::by(4, if x > y { a } else { b }, 1))
                }
                _ => within(a).zip(within(b)).map(|(a, b)| if a == b { a } else { a.untraced() }),
            },
            _ => None,
        }
    }
}
