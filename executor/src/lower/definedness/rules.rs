//! For each operation, which bits of its result are undefined.
//!
//! The rules are exact for masks, shifts and packing. Sums and comparisons of integers look at the least and the greatest
//! value that the undefined bits allow, as Valgrind's memcheck does. In all else, any undefined bit spoils the result.

use ptxsan_ptx::op::{BitOp, Compare, Comparison, Convert, Integer, IntegerOp, Logic, Product};
use ptxsan_ptx::{Op, Type};

use crate::definedness::ones;
use crate::lower::bits::scalar_form;
use crate::lower::integer::{field, width_of};

/// A source, extended with zeros from its register's width.
#[derive(Clone, Copy)]
pub struct Input {
    pub value: u64,
    pub undefined: u64,
}

/// The sources in order, and then defined zeros.
pub type Inputs = [Input; 5];

/// Gives the undefined bits, and whether they are the outcome of arithmetic.
pub type Rule = Box<dyn Fn(Inputs) -> (u64, bool) + Send + Sync>;

impl Input {
    fn extended(self, width: u32, signed: bool) -> Self {
        let [value, undefined] = [self.value, self.undefined].map(|bits| field(bits, width, signed) as u64);
        Self { value, undefined }
    }

    fn least(self) -> u64 {
        self.value & !self.undefined
    }

    fn greatest(self) -> u64 {
        self.value | self.undefined
    }

    /// As an unsigned number with the same order.
    fn ordered(self, ty: Type) -> Self {
        let Self { value, undefined } = self.extended(width_of(ty), false);
        Self { value: value ^ u64::from(ty.is_signed()) << (width_of(ty) - 1), undefined }
    }
}

fn all_if(is_undefined: bool) -> u64 {
    u64::from(is_undefined).wrapping_neg()
}

fn union(inputs: &[Input]) -> u64 {
    inputs.iter().fold(0, |bits, input| bits | input.undefined)
}

/// From the lowest undefined bit up.
fn upward(bits: u64) -> u64 {
    bits | bits.wrapping_neg()
}

/// All of each element that has an undefined bit.
fn by_element(bits: u64, size: u32) -> u64 {
    let elements = (0..8 / size).map(|index| ones(size) << (8 * size * index));
    elements.filter(|element| bits & element != 0).sum()
}

fn spoiled() -> Rule {
    Box::new(|inputs| (all_if(union(&inputs) != 0), true))
}

pub fn rule(op: Op) -> Rule {
    match op {
        Op::Integer(integer) if integer.is_plain() && !integer.writes_carry => of_integers(integer),
        Op::Bits(op, ty) => of_bits(op, ty),
        Op::Float(float) if float.narrow.is_none() => {
            let size = match float.ty {
                Type::F16x2 | Type::Bf16x2 => 2,
                Type::B64 => 4,
                _ => 8,
            };
            Box::new(move |inputs| (by_element(union(&inputs), size), true))
        }
        Op::Compare(compare) => Box::new(move |inputs| (all_if(is_undecided(compare, inputs)), true)),
        Op::Select(_) => Box::new(|[a, b, by, ..]| (selected(a, b, by.undefined == 0, by.value & 1 == 1), false)),
        Op::SelectBySign(select) => Box::new(move |[a, b, by, ..]| {
            let word = by.value as u32;
            let is_first = if select.by == Type::F32 { f32::from_bits(word) >= 0.0 } else { word as i32 >= 0 };
            (selected(a, b, by.undefined == 0, is_first), false)
        }),
        Op::Move(..) => Box::new(|[a, ..]| (a.undefined, false)),
        Op::ToGeneric(..) | Op::FromGeneric(..) => Box::new(|[a, ..]| (upward(a.undefined), false)),
        Op::Convert(convert) => of_conversion(convert),
        _ => spoiled(),
    }
}

fn selected(a: Input, b: Input, is_decided: bool, is_first: bool) -> u64 {
    match (is_decided, is_first) {
        (true, true) => a.undefined,
        (true, false) => b.undefined,
        (false, _) => a.undefined | b.undefined | a.value ^ b.value,
    }
}

/// Compilers also pack fields with a sum. One that cannot carry, of a value that is partly defined, is no arithmetic.
fn sum(a: Input, b: Input, mask: u64) -> (u64, bool) {
    let (least, greatest) = (a.least().wrapping_add(b.least()), a.greatest().wrapping_add(b.greatest()));
    let packs = a.greatest() & b.greatest() & mask == 0 && [a, b].iter().all(|it| it.undefined & mask != mask);
    (a.undefined | b.undefined | least ^ greatest, !packs)
}

/// They also shift with a product, of which half is then defined.
fn product(a: Input, b: Input, is_wide: bool) -> (u64, bool) {
    let term = |a: Input, b: Input| a.undefined.unbounded_shl(b.greatest().trailing_zeros());
    let is_shift = [a, b].iter().any(|it| it.undefined == 0 && it.value.is_power_of_two());
    let bits = term(a, b) | term(b, a);
    if is_shift { (bits, !is_wide) } else { (upward(bits), true) }
}

fn of_integers(Integer { op, ty, .. }: Integer) -> Rule {
    let (width, signed) = (width_of(ty), ty.is_signed());
    match op {
        IntegerOp::Add => Box::new(move |[a, b, ..]| sum(a, b, ones(width / 8))),
        IntegerOp::Sub => Box::new(|[a, b, ..]| {
            let (least, greatest) = (a.least().wrapping_sub(b.greatest()), a.greatest().wrapping_sub(b.least()));
            (a.undefined | b.undefined | least ^ greatest, true)
        }),
        IntegerOp::Neg => Box::new(|[a, ..]| (upward(a.undefined), true)),
        IntegerOp::Mul(part @ (Product::Lo | Product::Wide)) | IntegerOp::Mad(part @ (Product::Lo | Product::Wide)) => {
            let is_wide = part == Product::Wide;
            Box::new(move |[a, b, c, ..]| {
                let [a, b] = [a, b].map(|factor| factor.extended(width, signed));
                let (undefined, computes) = product(a, b, is_wide);
                let term = Input { value: a.value.wrapping_mul(b.value), undefined };
                let (bits, adds) = sum(term, c, ones(width / if is_wide { 4 } else { 8 }));
                (bits, computes || adds)
            })
        }
        IntegerOp::Min | IntegerOp::Max => Box::new(move |[a, b, ..]| {
            let [a, b] = [a, b].map(|input| input.ordered(ty));
            let (is_below, is_above) = (a.greatest() <= b.least(), b.greatest() <= a.least());
            let chosen = if is_below == (op == IntegerOp::Min) { a } else { b };
            (if is_below || is_above { chosen.undefined } else { !0 }, true)
        }),
        _ => spoiled(),
    }
}

/// The bits at which a function of three values can come out either way. Bit `4a + 2b + c` of `table` is its value.
fn looked_up(inputs: [Input; 3], table: u64) -> u64 {
    let (mut may_be_set, mut may_be_clear) = (0, 0);
    for entry in 0..8 {
        let allows =
            |(input, bit): (&Input, u32)| if entry >> bit & 1 == 1 { input.greatest() } else { !input.least() };
        let possible = inputs.iter().zip([2, 1, 0]).map(allows).fold(!0, |all, bits| all & bits);
        *if table >> entry & 1 == 1 { &mut may_be_set } else { &mut may_be_clear } |= possible;
    }
    may_be_set & may_be_clear
}

fn of_bits(op: BitOp, ty: Type) -> Rule {
    use BitOp::*;
    let (width, signed) = (width_of(ty), ty.is_signed());
    match (op, scalar_form(op, ty)) {
        (Logic(self::Logic::And), _) => Box::new(|[a, b, c, ..]| (looked_up([a, b, c], 0xc0), false)),
        (Logic(self::Logic::Or), _) => Box::new(|[a, b, c, ..]| (looked_up([a, b, c], 0xfc), false)),
        (Logic(self::Logic::Xor), _) => Box::new(|[a, b, ..]| (a.undefined | b.undefined, true)),
        (Not, _) => Box::new(|[a, ..]| (a.undefined, false)),
        (Lop3(None), _) => Box::new(|[a, b, c, table, _]| (looked_up([a, b, c], table.value), false)),
        // Each bit of the result is one bit of the first sources, or a constant, as the others decide.
        (Shl | Shr | Brev | Bfe | Szext(_) | FunnelLeft(_) | FunnelRight(_) | Bfi | Prmt(_), Some((_, compute))) => {
            let moved = if matches!(op, Shl | Shr | Brev | Bfe | Szext(_)) { 1 } else { 2 };
            Box::new(move |inputs| {
                let given = std::array::from_fn(|index| match inputs[index] {
                    input if index < moved => input.extended(width, signed).undefined,
                    input => input.value & ones(4),
                });
                // Compilers multiply and divide with shifts. Whole bytes, or a value that is partly defined, are packed.
                let scales = matches!(op, Shl | Shr) && given[1] % 8 != 0 && !given[0] & ones(width / 8) == 0;
                if union(&inputs[moved..]) == 0 { (compute(given), scales) } else { (!0, true) }
            })
        }
        (Clz | Bfind | BfindShift | Cnot, Some((_, compute))) if !signed => Box::new(move |[a, ..]| {
            let [least, greatest] = [a.least(), a.greatest()].map(|bits| compute([bits & ones(width / 8), 0, 0, 0]));
            (all_if(least != greatest), true)
        }),
        _ => spoiled(),
    }
}

fn is_undecided(Compare { comparison, ty, combine, .. }: Compare, [a, b, other, ..]: Inputs) -> bool {
    use Comparison::*;
    let is_overruled = matches!((combine, other.value & 1), (Some(Logic::And), 0) | (Some(Logic::Or), 1));
    if other.undefined != 0 || is_overruled {
        return other.undefined != 0;
    }
    let [a, b] = [a, b].map(|input| input.ordered(ty));
    let undefined = a.undefined | b.undefined;
    undefined != 0
        && match comparison {
            _ if ty.is_float() => true,
            Eq | Ne => (a.value ^ b.value) & !undefined == 0,
            Lt | Lo | Ge | Hs => a.greatest() >= b.least() && a.least() < b.greatest(),
            _ => a.greatest() > b.least() && a.least() <= b.greatest(),
        }
}

fn of_conversion(Convert { to, from, saturates, .. }: Convert) -> Rule {
    let ([to_bits, from_bits], counts) = ([to, from].map(|it| it.element.bits()), (to.count, from.count));
    let is_resize = to.element.is_integer() && from.element.is_integer() && !saturates;
    Box::new(move |[a, b, ..]| {
        let a_extended = a.extended(from_bits, from.element.is_signed());
        let spoils = |bits: u64| field(all_if(field(bits, from_bits, false) != 0), to_bits, false) as u64;
        match counts {
            _ if is_resize => (a_extended.extended(to_bits, to.element.is_signed()).undefined, false),
            (2, 1) => (spoils(a.undefined) << to_bits | spoils(b.undefined), true),
            (2, 2) => (spoils(a.undefined >> from_bits) << to_bits | spoils(a.undefined), true),
            (1, 1) => (all_if(a_extended.undefined != 0), true),
            _ => (!0, true),
        }
    })
}
