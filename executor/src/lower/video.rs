//! Video instructions: arithmetic on a selected part of a word, or on its two halves or four bytes at once.

use ptxsan_ptx::op::{Comparison, Overflow, Video, VideoOp, VideoProduct};
use ptxsan_ptx::{Operand, Type};

use super::Lowering;
use super::integer::{clamped, field};

type Operation = fn(i128, i128) -> i128;

fn operation(op: VideoOp) -> Option<Operation> {
    Some(match op {
        VideoOp::Add => |a, b| a + b,
        VideoOp::Sub => |a, b| a - b,
        VideoOp::AbsDiff => |a, b| (a - b).abs(),
        VideoOp::Average => |a, b| (a + b + i128::from(a + b >= 0)) >> 1,
        VideoOp::Min => i128::min,
        VideoOp::Max => i128::max,
        VideoOp::Shl(Overflow::Clamp) => |a, b| a << b.clamp(0, 32),
        VideoOp::Shl(Overflow::Wrap) => |a, b| a << (b & 31),
        VideoOp::Shr(Overflow::Clamp) => |a, b| a >> b.clamp(0, 32),
        VideoOp::Shr(Overflow::Wrap) => |a, b| a >> (b & 31),
        VideoOp::Set(Comparison::Eq) => |a, b| (a == b).into(),
        VideoOp::Set(Comparison::Ne) => |a, b| (a != b).into(),
        VideoOp::Set(Comparison::Lt) => |a, b| (a < b).into(),
        VideoOp::Set(Comparison::Le) => |a, b| (a <= b).into(),
        VideoOp::Set(Comparison::Gt) => |a, b| (a > b).into(),
        VideoOp::Set(Comparison::Ge) => |a, b| (a >= b).into(),
        VideoOp::Set(_) => return None,
    })
}

/// What follows a register's name, as in `.b3210`: the width of a part, and the parts, lowest first.
struct Selector {
    width: u32,
    parts: Vec<u32>,
}

impl Selector {
    /// Takes it off `operand`. Where there is none, `parts` are meant.
    fn take(operand: &mut Operand, width: u32, parts: std::ops::Range<u32>) -> Option<Self> {
        let Operand::Part(reg, name) = operand.clone() else { return Some(Self { width, parts: parts.collect() }) };
        *operand = Operand::Register(reg);
        let width = if name.starts_with('b') { 8 } else { 16 };
        let parts = name.chars().skip(1).map(|digit| digit.to_digit(64 / width));
        let mut parts: Vec<_> = parts.collect::<Option<_>>().filter(|parts: &Vec<_>| !parts.is_empty())?;
        parts.reverse();
        Some(Self { width, parts })
    }

    fn read(&self, bits: u64, index: u32, signed: bool) -> i128 {
        field(bits >> (self.parts.get(index as usize).unwrap_or(&0) * self.width), self.width, signed)
    }

    fn merge(&self, into: u64, part: u32, value: i128) -> u64 {
        let mask = ((1 << self.width) - 1) << (part * self.width);
        into & !mask | (value as u64) << (part * self.width) & mask
    }
}

impl Lowering<'_> {
    pub(super) fn video(&mut self, operands: &[Operand], video: Video) -> Option<()> {
        let (primary, secondary, count) =
            (operation(video.op)?, video.secondary.and_then(operation), u32::from(video.count));
        let ([signed, a_signed, b_signed], mut operands) = (video.is_signed, operands.to_vec());
        let [result, a, b, ..] = &mut operands[..] else { return None };
        // In the SIMD forms a selector picks from both sources together.
        let b_parts = if count == 1 { 0..1 } else { count..2 * count };
        let (result, a_part) =
            (Selector::take(result, 32 / count, 0..count)?, Selector::take(a, 32 / count, 0..count)?);
        let (b_part, saturates) = (Selector::take(b, 32 / count, b_parts)?, video.saturates);
        self.lanewise(&operands, [Type::U32; 4].get(..operands.len())?, move |[a, b, c, _]| {
            let (a, b) = if count == 1 { (a, b) } else { (b << 32 | a, b << 32 | a) };
            result.parts.iter().fold(c, |c, &part| {
                let index = if count == 1 { 0 } else { part };
                let value = primary(a_part.read(a, index, a_signed), b_part.read(b, index, b_signed));
                let value = if saturates { clamped(value, result.width, signed) } else { value };
                secondary
                    .map_or_else(|| result.merge(c, part, value), |combine| combine(value, field(c, 32, signed)) as u64)
            })
        })
    }

    /// `vmad`
    pub(super) fn video_product(&mut self, operands: &[Operand], product: VideoProduct) -> Option<()> {
        let VideoProduct { is_signed: [_, a_signed, b_signed], adds_one, shift, saturates } = product;
        let mut operands = operands.to_vec();
        let [_, a, b, c] = &mut operands[..] else { return None };
        let [negates_a, negates_b, negates_c] = [&mut *a, &mut *b, c].map(|operand| match operand.clone() {
            Operand::Negated(inner) => {
                *operand = *inner;
                true
            }
            _ => false,
        });
        let (a_part, b_part) = (Selector::take(a, 32, 0..1)?, Selector::take(b, 32, 0..1)?);
        let negates_product = negates_a != negates_b;
        let signed = a_signed || b_signed || negates_product || negates_c;
        let one = i128::from(adds_one);
        self.lanewise(&operands, &[Type::U32; 4], move |[a, b, c, _]| {
            let (product, c) = (a_part.read(a, 0, a_signed) * b_part.read(b, 0, b_signed), field(c, 32, signed));
            let sum =
                (if negates_product { -product } else { product } + if negates_c { -c } else { c } + one) >> shift;
            (if saturates { clamped(sum, 32, signed) } else { sum }) as u64
        })
    }
}
