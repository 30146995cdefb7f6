//! Shifts, bit fields and permutations.

use ptxsan_ptx::Type::{B32, S32, U32};
use ptxsan_ptx::{Constant, Instruction, Operand};

use super::integer::{field, number, width_of};
use super::operands::pair;
use super::{Decoder, last_type, one_of, only};
use crate::registers::{is_signed, lanes_where};

/// `count` ones, or all 64.
fn ones(count: u64) -> u64 {
    !u64::MAX.unbounded_shl(count as u32)
}

/// The byte selectors of each mode of `prmt`, for the four values of its control.
fn permutations(mode: &str) -> [u64; 4] {
    match mode {
        "f4e" => [0x3210, 0x4321, 0x5432, 0x6543],
        "b4e" => [0x5670, 0x6701, 0x7012, 0x0123],
        "rc8" => [0x0000, 0x1111, 0x2222, 0x3333],
        "ecl" => [0x3210, 0x3211, 0x3222, 0x3333],
        "ecr" => [0x0000, 0x1110, 0x2210, 0x3210],
        _ => [0x1010, 0x3232, 0x1010, 0x3232],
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

impl Decoder<'_> {
    pub(super) fn bits(&mut self, it: &Instruction) -> Option<()> {
        only(it, "l r clamp wrap shiftamt f4e b4e rc8 ecl ecr rc16")?;
        let ty = last_type(it).filter(|ty| ty.is_integer() && ty.size() <= 8)?;
        let (operands, width, signed, clamps) = (&it.operands, u64::from(width_of(ty)), is_signed(ty), it.has("clamp"));
        let amount = move |bits: u64| if clamps { bits.min(32) } else { bits & 31 };
        // The manual takes a field's place and length modulo 256. For 64 bits a GPU does not.
        let count = move |bits: u64| if width == 64 { bits } else { bits & 0xff }.min(64);
        match it.opcode() {
            "cnot" => self.lanewise(operands, &[ty; 2], |[a, ..]| (a == 0).into()),
            "shl" => self.lanewise(operands, &[ty, ty, U32], |[a, b, ..]| a.unbounded_shl(b as u32)),
            "shr" => self.lanewise(operands, &[ty, ty, U32], move |[a, b, ..]| (number(a, signed) >> b.min(64)) as u64),
            "shf" if it.has("l") => {
                self.lanewise(operands, &[B32; 4], move |[a, b, c, _]| (b << 32 | a) << amount(c) >> 32)
            }
            "shf" => self.lanewise(operands, &[B32; 4], move |[a, b, c, _]| (b << 32 | a) >> amount(c)),
            "popc" => self.lanewise(operands, &[U32, ty], |[a, ..]| a.count_ones().into()),
            "clz" => self.lanewise(operands, &[U32, ty], move |[a, ..]| u64::from(a.leading_zeros()) + width - 64),
            "brev" => self.lanewise(operands, &[ty; 2], move |[a, ..]| a.reverse_bits() >> (64 - width)),
            "bfind" => {
                let from_top = it.has("shiftamt");
                self.lanewise(operands, &[U32, ty], move |[a, ..]| {
                    let bit = (if number(a, signed) < 0 { !a } else { a }).checked_ilog2().map(u64::from);
                    bit.map_or(!0, |bit| if from_top { width - 1 - bit } else { bit })
                })
            }
            "fns" => self.lanewise(operands, &[B32, B32, U32, S32], |[mask, base, offset, _]| {
                nth_set_bit(mask, base, offset as i64).unwrap_or(!0)
            }),
            "bfe" => self.lanewise(operands, &[ty, ty, U32, U32], move |[a, start, length, _]| match count(length) {
                0 => 0,
                length => field((number(a, signed) >> count(start)) as u64, length as u32, signed) as u64,
            }),
            "bfi" => self.lanewise(operands, &[ty, ty, ty, U32, U32], move |[a, b, start, length]| {
                let place = |bits: u64| bits.unbounded_shl(count(start) as u32);
                b & !place(ones(count(length))) | place(a & ones(count(length)))
            }),
            "bmsk" => {
                self.lanewise(operands, &[B32; 3], move |[start, length, ..]| ones(amount(length)) << amount(start))
            }
            "szext" => self.lanewise(operands, &[ty, ty, U32], move |[a, length, ..]| match amount(length) {
                0 => 0,
                length => field(a, length as u32, signed) as u64,
            }),
            _ => {
                let mode = one_of(it, "f4e b4e rc8 ecl ecr rc16").map(permutations);
                self.lanewise(operands, &[B32; 4], move |[a, b, c, _]| {
                    permute(b << 32 | a, mode.map_or(c, |mode| mode[c as usize & 3]))
                })
            }
        }
    }

    /// `lop3`
    pub(super) fn lookup_logic(&mut self, it: &Instruction) -> Option<()> {
        only(it, "and or")?;
        let [results, a, b, c, Operand::Constant(Constant::Int(table)), rest @ ..] = &it.operands[..] else {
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
            let (target, other, both) = (self.target_predicate(nonzero)?, self.predicate(other)?, it.has("and"));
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
