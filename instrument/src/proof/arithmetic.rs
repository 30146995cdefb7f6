//! Machine arithmetic on affine forms.
//!
//! A register of `n` bits is *congruent* to its form modulo `2^n`. So sums, constant multiples and truncation are
//! exact whatever wraps, and only [`Numbers::exact`] must ask whether something did. `None` means any number.

use rustc_hash::FxHashMap;

use super::form::{Form, gcd};
use super::knowledge::{Fact, Knowledge, Mentions, Relation};
use super::program::Opcode;

type Range = (i128, i128);

/// What is known where a predicate is true, and where it is false.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Truth(pub Fact, pub Fact);

/// A number that is one of two, and what is so of it in each case.
pub(super) struct Merged {
    pub form: Form,
    pub cases: [Fact; 2],
    pub atom: Mentions,
}

#[derive(Default)]
pub(super) struct Numbers {
    pub all: Knowledge,
    /// What is known where the evaluation stands.
    pub known: Fact,
    /// Whether results serve only as guesses, so that nothing is taken to wrap.
    pub is_guessing: bool,
    /// The quotient and remainder of each division so far, and what ties them to it.
    divisions: FxHashMap<(Form, i128), (Form, Form, Fact)>,
    /// The numbers that are known to be another, times a constant, shifted right.
    scaled: FxHashMap<Form, (Form, i128, u32)>,
    /// The numbers that are chosen to be 0 or something else, and what is so where they are not 0.
    switched: FxHashMap<Form, Fact>,
}

pub(super) fn type_range(bits: u8, is_signed: bool) -> Range {
    let low = if is_signed { -(1 << (bits - 1)) } else { 0 };
    (low, low + (1 << bits) - 1)
}

pub(super) fn hull(a: Range, b: Range) -> Range {
    (a.0.min(b.0), a.1.max(b.1))
}

/// The `count` lowest bits.
fn ones(count: u32) -> u64 {
    !u64::MAX.unbounded_shl(count)
}

/// The bits that a number from 0 to `most` may have.
fn up_to(most: i128) -> u64 {
    ones(128 - most.leading_zeros())
}

impl Numbers {
    pub fn reset(&mut self, budget: i64) {
        self.all.reset(budget);
        self.divisions.clear();
        self.scaled.clear();
        self.switched.clear();
        (self.known, self.is_guessing) = (Fact::TRUE, false);
    }

    pub fn assume(&mut self, fact: Fact) {
        self.known = self.all.extended(self.known, fact);
    }

    pub fn any(&mut self, bits: u8, is_signed: bool) -> Form {
        self.all.atom(type_range(bits, is_signed), 0).expect("64 bits fit an atom")
    }

    /// A new number in `range`, of which `facts` says more.
    fn defined(
        &mut self,
        range: Range,
        from: [&Form; 2],
        facts: impl FnOnce(&mut Knowledge, &Form) -> Fact,
    ) -> Option<Form> {
        let atom = self.all.next_mention();
        let form = self.all.atom(range, self.all.mentions(from[0]) | self.all.mentions(from[1]))?;
        let fact = facts(&mut self.all, &form);
        self.define(atom, fact);
        Some(form)
    }

    pub fn define(&mut self, atoms: Mentions, fact: Fact) {
        let definition = self.all.definition(atoms, fact);
        self.assume(definition);
    }

    pub fn is_within(&mut self, form: &Form, range: Range) -> bool {
        self.is_guessing || self.all.proves_within([self.known, Fact::TRUE], form, range)
    }

    /// The value of a register itself, read as a number of this type.
    pub fn exact(&mut self, form: &Form, bits: u8, is_signed: bool) -> Option<Form> {
        let (form, (low, high)) = (form.reduced(bits), type_range(bits, is_signed));
        let (least, most) = self.all.range(&form);
        let (first, last) = ((least - low) >> bits, (most - low) >> bits);
        if first == last {
            form.shifted(-first << bits)
        } else if self.is_guessing || self.all.readily_proves_within([self.known, Fact::TRUE], &form, (low, high)) {
            Some(form)
        } else if bits <= 32 {
            self.divide(&form.shifted(-low)?, 1 << bits)?.1.shifted(low)
        } else if last - first == 1 {
            let cases = [form.shifted(-first << bits)?, form.shifted(-last << bits)?];
            self.defined((low, high), [&form, &form], |all, value| {
                let [a, b] = cases.map(|case| all.relate(value.minus(&case), Relation::Zero));
                all.either(a, b)
            })
        } else {
            self.all.atom((low, high), 0)
        }
    }

    /// The quotient, rounded down, and the remainder. `divisor` is positive.
    pub fn divide(&mut self, form: &Form, divisor: i128) -> Option<(Form, Form)> {
        let multiples = form.terms().filter(|(_, factor)| factor % divisor == 0);
        let whole = Form::new(form.offset().div_euclid(divisor), multiples.map(|(atom, by)| (atom, by / divisor)))?;
        let rest = form.plus_times(-divisor, &whole)?;
        let (least, most) = self.all.range(&rest);
        let (first, last) = (least.div_euclid(divisor), most.div_euclid(divisor));
        if first == last {
            return Some((whole.shifted(first)?, rest.shifted(-first * divisor)?));
        }
        let (quotient, remainder, fact) = match self.divisions.get(&(rest, divisor)) {
            Some(&found) => found,
            None => {
                let stride = i128::from(gcd(rest.stride(), u64::try_from(divisor).ok()?));
                let pair = self.all.next_mention() | self.all.next_mention().rotate_left(1);
                let sources = self.all.mentions(&rest) | pair;
                let quotient = self.all.atom((first, last), sources)?;
                let steps = self.all.atom((0, divisor / stride - 1), sources)?;
                let remainder = steps.times(stride)?.shifted(rest.offset() % stride)?;
                let difference = rest.plus_times(-divisor, &quotient).and_then(|left| left.minus(&remainder));
                let fact = self.all.relate(difference, Relation::Zero);
                let found = (quotient, remainder, self.all.definition(pair, fact));
                self.divisions.insert((rest, divisor), found);
                found
            }
        };
        self.assume(fact);
        Some((whole.plus(&quotient)?, remainder))
    }

    /// `bound` gives the result's range from those of the two, all less what they have in common.
    pub fn merge(&mut self, a: &Form, b: &Form, bound: impl Fn(Range, Range) -> Range) -> Option<Merged> {
        let common = Form::new(a.offset(), a.terms().filter(|&(atom, factor)| b.factor(atom) == factor))?;
        let (a, b) = (a.minus(&common)?, b.minus(&common)?);
        let apart = u64::try_from(b.offset().unsigned_abs()).unwrap_or(1);
        let stride = i128::from(gcd(gcd(a.stride(), b.stride()), apart).max(1));
        let (a, b, atom) = (a.divided(stride)?, b.divided(stride)?, self.all.next_mention());
        let range = bound(self.all.range(&a), self.all.range(&b));
        let steps = self.all.atom(range, self.all.mentions(&a) | self.all.mentions(&b))?;
        let cases = [a, b].map(|case| self.all.relate(steps.minus(&case), Relation::Zero));
        Some(Merged { form: common.plus_times(stride, &steps)?, cases, atom })
    }

    pub fn select(&mut self, choice: Truth, a: &Form, b: &Form, bound: impl Fn(Range, Range) -> Range) -> Option<Form> {
        if choice.0 == Fact::FALSE || choice.1 == Fact::FALSE {
            return Some(*if choice.0 == Fact::FALSE { b } else { a });
        }
        let Merged { form, cases, atom } = self.merge(a, b, bound)?;
        let (first, second) = (self.all.both(choice.0, cases[0]), self.all.both(choice.1, cases[1]));
        let fact = self.all.either(first, second);
        self.define(atom, fact);
        for (zero, other, is_chosen) in [(b, a, choice.0), (a, b, choice.1)] {
            if zero.as_constant() == Some(0) && form.as_constant().is_none() {
                let fact = self.all.both(is_chosen, self.switched.get(other).copied().unwrap_or_default());
                self.switched.insert(form, fact);
            }
        }
        Some(form)
    }

    pub fn equal(&mut self, a: &Form, b: &Form, bits: u8) -> Option<Truth> {
        let mut difference = a.minus(b)?.reduced(bits);
        let (least, most) = self.all.range(&difference);
        if least.abs().max(most.abs()) >> bits != 0 {
            difference = self.exact(&difference, bits, true)?;
        }
        let [same, different] = [Relation::Zero, Relation::NotZero].map(|how| self.all.relate(Some(difference), how));
        Some(Truth(same, self.all.both(different, self.switched.get(&difference).copied().unwrap_or_default())))
    }

    /// An op of two numbers that gives a number.
    pub fn binary(&mut self, code: Opcode, bits: u8, is_signed: bool, a: &Form, b: &Form) -> Option<Form> {
        let (a, b) = (&a.reduced(bits), &if matches!(code, Opcode::Shl | Opcode::Shr) { *b } else { b.reduced(bits) });
        let result = match code {
            Opcode::Add => a.plus(b),
            Opcode::Sub => a.minus(b),
            Opcode::Mul => self.multiply(a, b),
            Opcode::Shl | Opcode::Shr => self.shift(code == Opcode::Shl, a, b, bits, is_signed),
            Opcode::And => self.and(a, b, bits),
            Opcode::Or | Opcode::Xor => self.or(code == Opcode::Xor, a, b, bits),
            _ => {
                let (a, b) = (self.exact(a, bits, is_signed)?, self.exact(b, bits, is_signed)?);
                match code {
                    Opcode::MulHigh => self.high_word(&a, b.as_constant()?),
                    Opcode::Min => self.minimum(&a, &b),
                    Opcode::Max => self.minimum(&a.times(-1)?, &b.times(-1)?)?.times(-1),
                    _ => self.truncating_division(code == Opcode::Rem, &a, &b),
                }
            }
        };
        Some(result?.reduced(bits))
    }

    fn minimum(&mut self, a: &Form, b: &Form) -> Option<Form> {
        let (choice, atom) = (Truth(self.all.at_most(a, b), self.all.less(b, a)), self.all.next_mention());
        let least = self.select(choice, a, b, |a, b| (a.0.min(b.0), a.1.min(b.1)))?;
        let (first, second) = (self.all.at_most(&least, a), self.all.at_most(&least, b));
        let fact = self.all.both(first, second);
        self.define(atom, fact);
        Some(least)
    }

    fn multiply(&mut self, a: &Form, b: &Form) -> Option<Form> {
        if let Some((form, scale)) = b.as_constant().map(|b| (a, b)).or(a.as_constant().map(|a| (b, a))) {
            return form.times(scale);
        }
        let (x, y) = (self.all.range(a), self.all.range(b));
        let corners = [x.0.checked_mul(y.0)?, x.0.checked_mul(y.1)?, x.1.checked_mul(y.0)?, x.1.checked_mul(y.1)?];
        let zeros = (a.low_zeros() + b.low_zeros()).min(16);
        let range = (corners.into_iter().min()? >> zeros, corners.into_iter().max()? >> zeros);
        self.all.atom(range, 0)?.times(1 << zeros)
    }

    fn shift(&mut self, is_left: bool, form: &Form, by: &Form, bits: u8, is_signed: bool) -> Option<Form> {
        let by = self.exact(by, 32, false)?;
        let (fewest, most) = self.all.range(&by);
        let (fewest, most) = (fewest.clamp(0, bits.into()), most.clamp(0, bits.into()));
        if is_left {
            let factor = self.all.atom((1 << fewest, 1 << most), 0)?;
            return self.multiply(form, &factor);
        }
        let form = self.exact(form, bits, is_signed)?;
        if fewest == most {
            return self.shift_right(&form, most as u32);
        }
        let (low, high) = self.all.range(&form);
        self.all.atom(hull((low >> fewest, high >> fewest), (low >> most, high >> most)), 0)
    }

    fn shift_right(&mut self, form: &Form, by: u32) -> Option<Form> {
        let scale = u64::try_from(form.offset()).map_or(1, |offset| gcd(form.stride(), offset).max(1)).into();
        let (of, scale, earlier) = self.scaled.get(form).copied().or_else(|| Some((form.divided(scale)?, scale, 0)))?;
        if let Some(divisor) = self.divisor_behind(&of, scale, earlier + by) {
            return Some(self.divide(&of, divisor)?.0);
        }
        let (quotient, _) = self.divide(form, 1 << by)?;
        if scale > 1 {
            self.scaled.insert(quotient, (of, scale, earlier + by));
        }
        Some(quotient)
    }

    /// The upper half of a product of 64-bit numbers.
    fn high_word(&mut self, form: &Form, scale: i128) -> Option<Form> {
        if let Some(divisor) = self.divisor_behind(form, scale, 64) {
            return Some(self.divide(form, divisor)?.0);
        }
        let (low, high) = self.all.range(form);
        let (low, high) = (low.checked_mul(scale)? >> 64, high.checked_mul(scale)? >> 64);
        let word = self.all.atom(hull((low, low), (high, high)), 0)?;
        self.scaled.insert(word, (*form, scale, 64));
        Some(word)
    }

    /// Compilers divide by a constant by multiplying and shifting. This is the constant, if that is exact for `form`.
    fn divisor_behind(&self, form: &Form, scale: i128, shift: u32) -> Option<i128> {
        let (low, high) = self.all.range(form);
        if scale < 2 || shift > 120 || low < 0 {
            return None;
        }
        let divisor = ((1 << shift) + scale - 1) / scale;
        ((scale * divisor - (1 << shift)).checked_mul(high)? < 1 << shift).then_some(divisor)
    }

    fn truncating_division(&mut self, wants_remainder: bool, a: &Form, b: &Form) -> Option<Form> {
        let ((low, high), (least, most)) = (self.all.range(a), self.all.range(b));
        if most < 1 || !self.is_within(b, (1, most)) {
            return None;
        }
        let low = if self.is_within(a, (0, high.max(0))) { low.max(0) } else { low };
        if let (Some(divisor), 0..) = (b.as_constant(), low) {
            let (quotient, remainder) = self.divide(a, divisor)?;
            Some(if wants_remainder { remainder } else { quotient })
        } else if wants_remainder {
            self.defined((low.clamp(1 - most, 0), high.clamp(0, most - 1)), [b, b], |all, rest| all.less(rest, b))
        } else {
            self.all.atom((low.min(0) / least.max(1), high.max(0) / least.max(1)), 0)
        }
    }

    /// The bits of a register that may be set.
    fn possible_bits(&self, form: &Form, bits: u8) -> u64 {
        let (least, most) = self.all.range(form);
        let fixed = ones(form.stride().trailing_zeros());
        let coarse = if least >= 0 { up_to(most) } else { u64::MAX } & (!fixed | form.offset() as u64);
        // Where no two terms share a bit, nothing carries.
        let disjoint = form.terms().try_fold(form.offset() as u64, |all, (atom, factor)| {
            let (low, high) = self.all.atom_range(atom);
            let own = up_to(factor * high) & !ones(factor.trailing_zeros());
            (factor > 0 && low >= 0 && own & all == 0).then_some(all | own)
        });
        coarse & disjoint.unwrap_or(u64::MAX) & ones(bits.into())
    }

    fn and(&mut self, a: &Form, b: &Form, bits: u8) -> Option<Form> {
        if let Some((form, mask)) = b.as_constant().map(|b| (a, b)).or(a.as_constant().map(|a| (b, a))) {
            return self.masked(form, mask as u64, bits);
        }
        self.some_of(self.possible_bits(a, bits) & self.possible_bits(b, bits))
    }

    /// Any number with no bits but these.
    fn some_of(&mut self, bits: u64) -> Option<Form> {
        let zeros = bits.trailing_zeros().min(16);
        self.all.atom((0, (bits >> zeros).into()), 0)?.times(1 << zeros)
    }

    /// Each run of ones in the mask picks out the remainder of a quotient.
    fn masked(&mut self, form: &Form, mask: u64, bits: u8) -> Option<Form> {
        let possible = self.possible_bits(form, bits);
        let (mut left, runs, mut sum) = (mask & possible, mask | !possible, Form::of(0));
        if left == possible {
            return Some(*form);
        } else if (runs & !(runs << 1)).count_ones() > 4 {
            return self.some_of(left);
        }
        while left != 0 {
            let start = left.trailing_zeros();
            let end = start + (runs >> start).trailing_ones();
            let mut field = self.divide(form, 1 << start)?.0;
            if end < bits.into() {
                field = self.divide(&field, 1 << (end - start))?.1;
            }
            sum = sum.plus_times(1 << start, &field)?;
            left &= !ones(end);
        }
        Some(sum)
    }

    /// `a | b` where both may be negative, which is how compilers test that neither is.
    fn either_negative(&mut self, a: &Form, b: &Form, bits: u8) -> Option<Form> {
        let (a, b) = (self.exact(a, bits, true)?, self.exact(b, bits, true)?);
        let (low, high) = hull(self.all.range(&a), self.all.range(&b));
        let weight = i128::from(up_to(high.max(!low).max(0))) + 1;
        let is_negative = self.defined((0, 1), [&a, &b], |all, is_negative| {
            let [a, b] = [a, b].map(|part| {
                let raised = part.plus_times(weight, is_negative);
                all.relate(raised.and_then(|raised| raised.times(-1)), Relation::AtMostZero)
            });
            all.both(a, b)
        })?;
        self.all.atom((0, weight - 1), 0)?.plus_times(-weight, &is_negative)
    }

    fn or(&mut self, is_exclusive: bool, a: &Form, b: &Form, bits: u8) -> Option<Form> {
        let (of_a, of_b) = (self.possible_bits(a, bits), self.possible_bits(b, bits));
        match b.as_constant().map(|b| (a, b)).or(a.as_constant().map(|a| (b, a))) {
            _ if of_a & of_b == 0 => a.plus(b),
            Some((form, constant)) if !is_exclusive => self.masked(form, !constant as u64, bits)?.shifted(constant),
            Some((form, constant)) if constant == -1 || form.as_constant().is_some() => {
                Form::of(constant).plus(form)?.plus_times(-2, &self.masked(form, constant as u64, bits)?)
            }
            Some((form, bit)) if (bit as u64).is_power_of_two() => {
                self.masked(form, !bit as u64, bits)?.shifted(bit)?.minus(&self.masked(form, bit as u64, bits)?)
            }
            _ if !is_exclusive && (of_a & of_b) >> (bits - 1) != 0 => self.either_negative(a, b, bits),
            _ => {
                // Above the smaller operand, the larger one's bits come through.
                let low = up_to(of_a.min(of_b).into());
                let high = self.masked(if of_a < of_b { b } else { a }, !low, bits)?;
                high.plus(&self.some_of((of_a | of_b) & low)?)
            }
        }
    }
}
