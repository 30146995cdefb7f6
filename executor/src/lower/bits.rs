//! Shifts, bit fields and permutations.

use ptxsan_ptx::Type::{B32, S32, U32};
use ptxsan_ptx::op::{BitOp, Logic, Overflow, Permutation};
use ptxsan_ptx::{Constant, Operand, Type};

use super::Lowering;
use super::integer::{field, number, width_of};
use super::operands::pair;
use crate::registers::lanes_where;

/// `count` ones, or all 64.
fn ones(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

/// The byte selectors of each mode of `prmt`, for the four values of its control.
fn permutations(mode: Permutation) -> [u64; 4] {
    match mode {
        Permutation::F4e => [0x3210, 0x4321, 0x5432, 0x6543],
        Permutation::B4e => [0x5670, 0x6701, 0x7012, 0x0123],
        Permutation::Rc8 => [0x0000, 0x1111, 0x2222, 0x3333],
        Permutation::Ecl => [0x3210, 0x3211, 0x3222, 0x3333],
        Permutation::Ecr => [0x0000, 0x1110, 0x2210, 0x3210],
        Permutation::Rc16 => [0x1010, 0x3232, 0x1010, 0x3232],
    }
}

pub fn permute(bytes: u64, selectors: u64) -> u64 {
    let pick = |at: u64| {
        let selector = selectors >> (4 * at);
        let byte = (bytes >> (8 * (selector & 7))) as u8;
        u64::from(if selector & 8 == 0 { byte } else { (byte as i8 >> 7) as u8 }) << (8 * at)
    };
    (0..4).map(pick).sum()
}

fn nth_set_bit(mask: u64, base: u64, offset: i64) -> Option<u64> {
    let is_set = |bit: &u64| mask.unbounded_shr(*bit as u32) & 1 == 1;
    match offset {
        0 => Some(base).filter(is_set),
        1.. => (base..32).filter(is_set).nth(offset as usize - 1),
        _ => (0..=base.min(32)).rev().filter(is_set).nth(offset.unsigned_abs() as usize - 1),
    }
}

/// The types of an instruction's operands, and what one lane computes from its sources.
pub type ScalarForm = (Vec<Type>, Box<dyn Fn([u64; 4]) -> u64 + Send + Sync>);

fn form(types: &[Type], compute: impl Fn([u64; 4]) -> u64 + Send + Sync + 'static) -> Option<ScalarForm> {
    Some((types.into(), Box::new(compute)))
}

pub fn scalar_form(op: BitOp, ty: Type) -> Option<ScalarForm> {
    (ty.is_integer() && ty.size() <= 8).then_some(())?;
    let (width, signed) = (u64::from(width_of(ty)), ty.is_signed());
    let amount = |bits: u64, overflow| if overflow == Overflow::Clamp { bits.min(32) } else { bits & 31 };
    // The manual takes a field's place and length modulo 256. For 64 bits a GPU does not.
    let count = move |bits: u64| if width == 64 { bits } else { bits & 0xff }.min(64);
    match op {
        // `vector.rs` has the first two, at every width that PTX allows.
        BitOp::Logic(_) | BitOp::Not | BitOp::Lop3(_) => None,
        BitOp::Cnot => form(&[ty; 2], |[a, ..]| (a == 0).into()),
        BitOp::Shl => form(&[ty, ty, U32], |[a, b, ..]| a.unbounded_shl(b as u32)),
        BitOp::Shr => form(&[ty, ty, U32], move |[a, b, ..]| (number(a, signed) >> b.min(64)) as u64),
        BitOp::FunnelLeft(overflow) => form(&[B32; 4], move |[a, b, c, _]| (b << 32 | a) << amount(c, overflow) >> 32),
        BitOp::FunnelRight(overflow) => form(&[B32; 4], move |[a, b, c, _]| (b << 32 | a) >> amount(c, overflow)),
        BitOp::Popc => form(&[U32, ty], |[a, ..]| a.count_ones().into()),
        BitOp::Clz => form(&[U32, ty], move |[a, ..]| u64::from(a.leading_zeros()) + width - 64),
        BitOp::Brev => form(&[ty; 2], move |[a, ..]| a.reverse_bits() >> (64 - width)),
        BitOp::Bfind | BitOp::BfindShift => {
            let from_top = op == BitOp::BfindShift;
            form(&[U32, ty], move |[a, ..]| {
                let bit = (if number(a, signed) < 0 { !a } else { a }).checked_ilog2().map(u64::from);
                bit.map_or(!0, |bit| if from_top { width - 1 - bit } else { bit })
            })
        }
        BitOp::Fns => {
            form(&[B32, B32, U32, S32], |[mask, base, offset, _]| nth_set_bit(mask, base, offset as i64).unwrap_or(!0))
        }
        BitOp::Bfe => form(&[ty, ty, U32, U32], move |[a, start, length, _]| match count(length) {
            0 => 0,
            length => field((number(a, signed) >> count(start)) as u64, length as u32, signed) as u64,
        }),
        BitOp::Bfi => form(&[ty, ty, ty, U32, U32], move |[a, b, start, length]| {
            let place = |bits: u64| bits.unbounded_shl(count(start) as u32);
            b & !place(ones(count(length))) | place(a & ones(count(length)))
        }),
        BitOp::Bmsk(overflow) => {
            form(&[B32; 3], move |[start, length, ..]| ones(amount(length, overflow)) << amount(start, overflow))
        }
        BitOp::Szext(overflow) => form(&[ty, ty, U32], move |[a, length, ..]| match amount(length, overflow) {
            0 => 0,
            length => field(a, length as u32, signed) as u64,
        }),
        BitOp::Prmt(mode) => {
            let mode = mode.map(permutations);
            form(&[B32; 4], move |[a, b, c, _]| permute(b << 32 | a, mode.map_or(c, |mode| mode[c as usize & 3])))
        }
    }
}

impl Lowering<'_> {
    pub(super) fn bits(&mut self, operands: &[Operand], op: BitOp, ty: Type) -> Option<()> {
        if let BitOp::Lop3(combine) = op {
            return self.lookup_logic(operands, combine);
        }
        let (types, compute) = scalar_form(op, ty)?;
        let (result, sources) = self.values(operands, &types)?;
        self.compute(result, sources, compute);
        Some(())
    }

    /// `lop3`
    fn lookup_logic(&mut self, operands: &[Operand], combine: Option<Logic>) -> Option<()> {
        let [results, a, b, c, Operand::Constant(Constant::Int(table)), rest @ ..] = operands else {
            return None;
        };
        let [result, nonzero] = pair(results);
        let result = self.target(result, B32)?.slot;
        let slots = [result, self.source(a, B32)?.slot, self.source(b, B32)?.slot, self.source(c, B32)?.slot];
        let table: [u32; 8] = std::array::from_fn(|entry| ((table >> entry) as u32 & 1).wrapping_neg());
        self.map_slots(
            slots,
            #[inline(always)]
            move |a: u32, b: u32, c: u32| {
                let choose = |by: u32, clear: u32, set: u32| clear & !by | set & by;
                let by_c = |entry: usize| choose(c, table[entry], table[entry + 1]);
                choose(a, choose(b, by_c(0), by_c(2)), choose(b, by_c(4), by_c(6)))
            },
        );
        if let [other] = rest {
            let (target, other, both) =
                (self.target_predicate(nonzero)?, self.predicate(other)?, combine == Some(Logic::And));
            self.step(move |context, lanes| {
                let registers = &mut context.registers;
                let (own, other) = (lanes_where(|lane| registers.row(result).0[lane] != 0), registers.test(other));
                registers.set_predicate(target, if both { own & other } else { own | other }, lanes);
                Ok(())
            });
        }
        Some(())
    }
}
