//! Integer arithmetic, also with carries and on packed halves.

use ptxsan_ptx::{Instruction, Type};

use super::{Decoder, last_type, one_of, only};
use crate::registers::{Value, each, is_signed};

/// The number that `bits`, already extended to 64, stand for.
pub fn number(bits: u64, signed: bool) -> i128 {
    if signed { (bits as i64).into() } else { bits.into() }
}

/// The number in the low `width` bits.
pub fn field(bits: u64, width: u32, signed: bool) -> i128 {
    let top = bits << (64 - width);
    number(top, signed) >> (64 - width)
}

/// The nearest number that `width` bits can hold.
pub fn clamped(value: i128, width: u32, signed: bool) -> i128 {
    if signed { value.clamp(-1 << (width - 1), (1 << (width - 1)) - 1) } else { value.clamp(0, (1 << width) - 1) }
}

pub fn width_of(ty: Type) -> u32 {
    8 * ty.size() as u32
}

impl Decoder<'_> {
    pub(super) fn integer(&mut self, it: &Instruction) -> Option<()> {
        only(it, "lo hi wide sat relu u16x2 s16x2")?;
        let operation: fn(i128, i128) -> i128 = match it.opcode() {
            "mul" | "mad" | "mul24" | "mad24" => return self.product(it),
            "add" => |a, b| a + b,
            "sub" => |a, b| a - b,
            "sad" => |a, b| (a - b).abs(),
            // What division by zero gives is up to the machine.
            "div" => |a, b| a.checked_div(b).unwrap_or(-1),
            "rem" => |a, b| a.checked_rem(b).unwrap_or(-1),
            "min" => i128::min,
            "max" => i128::max,
            "abs" => |a, _| a.abs(),
            _ => |a, _| -a,
        };
        let floor = if it.has("relu") { 0 } else { i128::MIN };
        if let Some(packed) = one_of(it, "u16x2 s16x2") {
            let half = move |bits: u64, at: u32| field(bits >> at, 16, packed == "s16x2");
            return self.lanewise(&it.operands, &[Type::B32; 3], move |[a, b, ..]| {
                [0, 16].map(|at| (operation(half(a, at), half(b, at)).max(floor) as u64 & 0xffff) << at).iter().sum()
            });
        }
        let ty = last_type(it).filter(|ty| ty.size() <= 8)?;
        let (signed, saturates) = (is_signed(ty), it.has("sat"));
        let operands = match it.opcode() {
            "abs" | "neg" => 2,
            "sad" => 4,
            _ => 3,
        };
        self.lanewise(&it.operands, &[ty; 4][..operands], move |[a, b, c, _]| {
            let result = operation(number(a, signed), number(b, signed)).max(floor) + number(c, signed);
            (if saturates { clamped(result, 32, true) } else { result }) as u64
        })
    }

    fn product(&mut self, it: &Instruction) -> Option<()> {
        let (ty, multiply) = multiplier(it)?;
        let result = match (it.has("wide"), ty) {
            (false, _) => ty,
            (true, Type::U16) => Type::U32,
            (true, Type::S16) => Type::S32,
            (true, Type::U32) => Type::U64,
            (true, Type::S32) => Type::S64,
            _ => return None,
        };
        let types = &[result, ty, ty, result][..if it.opcode().starts_with("mad") { 4 } else { 3 }];
        let saturates = it.has("sat");
        self.lanewise(&it.operands, types, move |[a, b, c, _]| match multiply(a, b) {
            product if saturates => (product as i32).saturating_add(c as i32) as u64,
            product => product.wrapping_add(c),
        })
    }

    /// `add.cc`, `addc` and their kin. As on a GPU, subtraction adds the complement, so its carry means "no borrow".
    pub(super) fn with_carry(&mut self, it: &Instruction) -> Option<()> {
        only(it, "cc lo hi")?;
        let ty = last_type(it).filter(|ty| matches!(ty.size(), 4 | 8))?;
        let is_product = it.opcode().starts_with("mad");
        let (result, mut terms) = self.values(&it.operands, &[ty; 4][..if is_product { 4 } else { 3 }])?;
        if is_product {
            let (_, multiply) = multiplier(it)?;
            let product = Value::new(self.scratch(2), ty);
            let factors = terms.splice(..2, [product]).collect();
            self.compute(product, factors, Box::new(move |[a, b, ..]| multiply(a, b)));
        }
        let (reads, writes, subtracts) = (it.opcode().ends_with('c'), it.has("cc"), it.opcode().starts_with("sub"));
        let (width, complement) = (width_of(ty), if subtracts { !0 } else { 0 });
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let [a, b] = [0, 1].map(|term| context.registers.get(terms[term], lane));
                let carry = if reads { context.warp.carry >> lane & 1 } else { subtracts.into() };
                let sum = field(a, width, false) + field(b ^ complement, width, false) + i128::from(carry);
                context.registers.set(result, lane, sum as u64);
                if writes {
                    context.warp.carry = context.warp.carry & !(1 << lane) | ((sum >> width) as u32) << lane;
                }
            }
            Ok(())
        });
        Some(())
    }

    pub(super) fn dot_product(&mut self, it: &Instruction) -> Option<()> {
        only(it, "lo hi")?;
        let (a_signed, b_signed) = (is_signed(it.types().next()?), is_signed(last_type(it)?));
        let (width, skipped) = (if it.opcode() == "dp4a" { 8 } else { 16 }, if it.has("hi") { 16 } else { 0 });
        self.lanewise(&it.operands, &[Type::U32; 4], move |[a, b, c, _]| {
            let term =
                |index| field(a >> (index * width), width, a_signed) * field(b >> (skipped + index * 8), 8, b_signed);
            c.wrapping_add((0..32 / width).map(term).sum::<i128>() as u64)
        })
    }
}

/// The type of a product's factors, and the part of the product that the instruction keeps.
fn multiplier(it: &Instruction) -> Option<(Type, impl Fn(u64, u64) -> u64 + use<>)> {
    let ty = last_type(it).filter(|ty| ty.size() <= 8)?;
    let (width, high) = if it.opcode().ends_with("24") { (24, 16) } else { (width_of(ty), width_of(ty)) };
    let (signed, shift) = (is_signed(ty), if one_of(it, "lo hi wide")? == "hi" { high } else { 0 });
    Some((ty, move |a, b| (field(a, width, signed).wrapping_mul(field(b, width, signed)) >> shift) as u64))
}
