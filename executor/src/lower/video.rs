//! Video instructions: arithmetic on a selected part of a word, or on its two halves or four bytes at once.

use ptxsan_ptx::{Instruction, Operand, Type};

use super::integer::{clamped, field};
use super::{Decoder, one_of, only};
use crate::registers::is_signed;

type Operation = fn(i128, i128) -> i128;

fn operation(name: &str, it: &Instruction) -> Option<Operation> {
    Some(match (name, it.has("clamp")) {
        ("add", _) => |a, b| a + b,
        ("sub", _) => |a, b| a - b,
        ("absdiff", _) => |a, b| (a - b).abs(),
        ("avrg", _) => |a, b| (a + b + i128::from(a + b >= 0)) >> 1,
        ("min", _) => i128::min,
        ("max", _) => i128::max,
        ("shl", true) => |a, b| a << b.clamp(0, 32),
        ("shl", false) => |a, b| a << (b & 31),
        ("shr", true) => |a, b| a >> b.clamp(0, 32),
        ("shr", false) => |a, b| a >> (b & 31),
        ("set", _) => match one_of(it, "eq ne lt le gt ge")? {
            "eq" => |a, b| (a == b).into(),
            "ne" => |a, b| (a != b).into(),
            "lt" => |a, b| (a < b).into(),
            "le" => |a, b| (a <= b).into(),
            "gt" => |a, b| (a > b).into(),
            _ => |a, b| (a >= b).into(),
        },
        _ => return None,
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

impl Decoder<'_> {
    pub(super) fn video(&mut self, it: &Instruction) -> Option<()> {
        only(it, "sat add min max clamp wrap eq ne lt le gt ge")?;
        let name = it.opcode()[1..].trim_end_matches(['2', '4']);
        let count: u32 = it.opcode()[1 + name.len()..].parse().unwrap_or(1);
        let primary = operation(name, it).filter(|_| count <= 4)?;
        let secondary = one_of(it, "add min max").and_then(|name| operation(name, it));
        let (signed, a_signed, b_signed) = match it.types().map(is_signed).collect::<Vec<_>>()[..] {
            [a, b] => (false, a, b),
            [result, a, b] => (result, a, b),
            _ => return None,
        };
        let mut operands = it.operands.clone();
        let [result, a, b, ..] = &mut operands[..] else { return None };
        // In the SIMD forms a selector picks from both sources together.
        let b_parts = if count == 1 { 0..1 } else { count..2 * count };
        let (result, a_part) =
            (Selector::take(result, 32 / count, 0..count)?, Selector::take(a, 32 / count, 0..count)?);
        let (b_part, saturates) = (Selector::take(b, 32 / count, b_parts)?, it.has("sat"));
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
    pub(super) fn video_product(&mut self, it: &Instruction) -> Option<()> {
        only(it, "po sat shr7 shr15")?;
        let [_, a_signed, b_signed] = it.types().map(is_signed).collect::<Vec<_>>()[..] else { return None };
        let mut operands = it.operands.clone();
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
        let shift = one_of(it, "shr7 shr15").map_or(0, |name| if name == "shr7" { 7 } else { 15 });
        let (one, saturates) = (i128::from(it.has("po")), it.has("sat"));
        self.lanewise(&operands, &[Type::U32; 4], move |[a, b, c, _]| {
            let (product, c) = (a_part.read(a, 0, a_signed) * b_part.read(b, 0, b_signed), field(c, 32, signed));
            let sum =
                (if negates_product { -product } else { product } + if negates_c { -c } else { c } + one) >> shift;
            (if saturates { clamped(sum, 32, signed) } else { sum }) as u64
        })
    }
}
