//! Integer arithmetic, also with carries and on packed halves.

use ptxsan_ptx::op::{DotProduct, Integer, IntegerOp, Product};
use ptxsan_ptx::{Operand, Type};

use super::Lowering;
use crate::registers::{Value, each};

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

impl Lowering<'_> {
    pub(super) fn integer(&mut self, operands: &[Operand], integer: Integer) -> Option<()> {
        use IntegerOp::*;
        if integer.reads_carry || integer.writes_carry {
            return self.with_carry(operands, integer);
        }
        let Integer { op, ty, saturates, .. } = integer;
        let operation: fn(i128, i128) -> i128 = match op {
            Mul(part) | Mad(part) | Mul24(part) | Mad24(part) => return self.product(operands, integer, part),
            Add => |a, b| a + b,
            Sub => |a, b| a - b,
            Sad => |a, b| (a - b).abs(),
            // What division by zero gives is up to the machine.
            Div => |a, b| a.checked_div(b).unwrap_or(-1),
            Rem => |a, b| a.checked_rem(b).unwrap_or(-1),
            Min => i128::min,
            Max => i128::max,
            Abs => |a, _| a.abs(),
            Neg => |a, _| -a,
        };
        let (floor, signed) = (if integer.relu { 0 } else { i128::MIN }, ty.is_signed());
        if integer.is_packed {
            let half = move |bits: u64, at: u32| field(bits >> at, 16, signed);
            return self.lanewise(operands, &[Type::B32; 3], move |[a, b, ..]| {
                [0, 16].map(|at| (operation(half(a, at), half(b, at)).max(floor) as u64 & 0xffff) << at).iter().sum()
            });
        }
        let count = match op {
            Abs | Neg => 2,
            Sad => 4,
            _ => 3,
        };
        self.lanewise(operands, &[ty; 4][..count], move |[a, b, c, _]| {
            let result = operation(number(a, signed), number(b, signed)).max(floor) + number(c, signed);
            (if saturates { clamped(result, 32, true) } else { result }) as u64
        })
    }

    fn product(&mut self, operands: &[Operand], integer: Integer, part: Product) -> Option<()> {
        let (Integer { op, ty, saturates, .. }, multiply) = (integer, multiplier(integer, part));
        let result = match (part == Product::Wide, ty) {
            (false, _) => ty,
            (true, Type::U16) => Type::U32,
            (true, Type::S16) => Type::S32,
            (true, Type::U32) => Type::U64,
            (true, Type::S32) => Type::S64,
            _ => return None,
        };
        let types =
            &[result, ty, ty, result][..if matches!(op, IntegerOp::Mad(_) | IntegerOp::Mad24(_)) { 4 } else { 3 }];
        self.lanewise(operands, types, move |[a, b, c, _]| match multiply(a, b) {
            product if saturates => (product as i32).saturating_add(c as i32) as u64,
            product => product.wrapping_add(c),
        })
    }

    /// `add.cc`, `addc` and their kin. As on a GPU, subtraction adds the complement, so its carry means "no borrow".
    fn with_carry(&mut self, operands: &[Operand], integer: Integer) -> Option<()> {
        let ty = Some(integer.ty).filter(|ty| matches!(ty.size(), 4 | 8))?;
        let part = match integer.op {
            IntegerOp::Add | IntegerOp::Sub => None,
            IntegerOp::Mad(part @ (Product::Lo | Product::Hi)) => Some(part),
            _ => return None,
        };
        let (result, mut terms) = self.values(operands, &[ty; 4][..if part.is_some() { 4 } else { 3 }])?;
        if let Some(part) = part {
            let multiply = multiplier(integer, part);
            let product = Value::new(self.scratch(2), ty);
            let factors = terms.splice(..2, [product]).collect();
            self.compute(product, factors, Box::new(move |[a, b, ..]| multiply(a, b)));
        }
        let (reads, writes, subtracts) = (integer.reads_carry, integer.writes_carry, integer.op == IntegerOp::Sub);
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

    pub(super) fn dot_product(&mut self, operands: &[Operand], product: DotProduct) -> Option<()> {
        let [a_signed, b_signed] = product.is_signed;
        let (width, skipped) = (32 / u32::from(product.terms), if product.is_high { 16 } else { 0 });
        self.lanewise(operands, &[Type::U32; 4], move |[a, b, c, _]| {
            let term =
                |index| field(a >> (index * width), width, a_signed) * field(b >> (skipped + index * 8), 8, b_signed);
            c.wrapping_add((0..32 / width).map(term).sum::<i128>() as u64)
        })
    }
}

/// Gives the `part` of a product.
fn multiplier(Integer { op, ty, .. }: Integer, part: Product) -> impl Fn(u64, u64) -> u64 {
    let is_24 = matches!(op, IntegerOp::Mul24(_) | IntegerOp::Mad24(_));
    let (width, high) = if is_24 { (24, 16) } else { (width_of(ty), width_of(ty)) };
    let (signed, shift) = (ty.is_signed(), if part == Product::Hi { high } else { 0 });
    move |a, b| (field(a, width, signed).wrapping_mul(field(b, width, signed)) >> shift) as u64
}
