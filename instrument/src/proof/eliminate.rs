//! Shows that linear constraints have no solution in the integers, by Fourier and Motzkin's elimination.
//!
//! Each new row is a sum of old ones, rounded as integers allow. So dropping one, for its size or for want of room,
//! can only lose a refutation, and never makes a false one.

use super::form::{Atom, Form, MAX_FACTOR, gcd};

const MAX_UNKNOWNS: usize = 20;
const MAX_ROWS: usize = 48;

/// The constraints contradict each other.
pub(super) struct Refuted;

/// A sum that is at most 0, or in an equation exactly 0.
#[derive(Clone, Copy, Default)]
struct Row {
    factors: [i64; MAX_UNKNOWNS],
    constant: i128,
}

#[derive(Default)]
pub(super) struct System {
    atoms: Vec<Atom>,
    ranges: Vec<(i128, i128)>,
    rows: Vec<Row>,
    equations: Vec<Row>,
    /// The rows that hold the unknown which is being eliminated.
    taken: Vec<Row>,
    /// How many rows have been made since it was cleared.
    pub work: u64,
}

impl Row {
    /// `a * self + b * other`, in the first `count` unknowns.
    fn combined(&self, a: i64, other: &Self, b: i64, count: usize) -> Option<Self> {
        let constant = self.constant.checked_mul(a.into())?.checked_add(other.constant.checked_mul(b.into())?)?;
        let mut row = Self { constant, ..Self::default() };
        for index in 0..count {
            let factor = self.factors[index].checked_mul(a)?.checked_add(other.factors[index].checked_mul(b)?)?;
            row.factors[index] = (factor.unsigned_abs() <= MAX_FACTOR).then_some(factor)?;
        }
        (constant.unsigned_abs() < 1 << 124).then_some(row)
    }

    fn stride(&self, count: usize) -> i64 {
        self.factors[..count].iter().fold(0, |all, factor| gcd(factor.unsigned_abs(), all)) as i64
    }
}

impl System {
    pub fn clear(&mut self) {
        self.atoms.clear();
        self.ranges.clear();
        self.rows.clear();
        self.equations.clear();
        self.work = 0;
    }

    /// Adds that `form` is at most 0, or exactly 0, if there is room for its atoms.
    pub fn assume(&mut self, form: &Form, is_zero: bool, range: impl Fn(Atom) -> (i128, i128)) -> Result<(), Refuted> {
        let new = form.terms().filter(|(atom, _)| !self.atoms.contains(atom)).count();
        if self.atoms.len() + new > MAX_UNKNOWNS {
            return Ok(());
        }
        let mut row = Row { constant: form.offset(), ..Row::default() };
        for (atom, factor) in form.terms() {
            let index = self.atoms.iter().position(|&known| known == atom).unwrap_or_else(|| {
                self.atoms.push(atom);
                self.ranges.push(range(atom));
                self.atoms.len() - 1
            });
            row.factors[index] = factor as i64;
        }
        if is_zero {
            self.equations.push(row);
            return Ok(());
        }
        self.add(Some(row))
    }

    pub fn solve(&mut self) -> Result<(), Refuted> {
        while let Some(equation) = self.equations.pop() {
            self.substitute(equation)?;
        }
        while let Some(unknown) = self.cheapest() {
            self.take(unknown);
            for first in 0..self.taken.len() {
                for second in 0..self.taken.len() {
                    let (above, below) = (&self.taken[first], &self.taken[second]);
                    let (a, b) = (above.factors[unknown], -below.factors[unknown]);
                    if a > 0 && b > 0 {
                        let shared = gcd(a as u64, b as u64) as i64;
                        self.add(above.combined(b / shared, below, a / shared, self.atoms.len()))?;
                    }
                }
            }
        }
        Ok(())
    }

    fn add(&mut self, row: Option<Row>) -> Result<(), Refuted> {
        let (Some(mut row), count) = (row, self.atoms.len()) else { return Ok(()) };
        self.work += 1;
        let stride = row.stride(count);
        if stride > 1 {
            row.factors[..count].iter_mut().for_each(|factor| *factor /= stride);
            row.constant = -(-row.constant).div_euclid(stride.into());
        }
        let (mut least, mut most, mut terms, mut last) = (row.constant, row.constant, 0, 0);
        for (index, &(low, high)) in self.ranges.iter().enumerate().filter(|(index, _)| row.factors[*index] != 0) {
            let factor = i128::from(row.factors[index]);
            least += factor * if factor > 0 { low } else { high };
            most += factor * if factor > 0 { high } else { low };
            (terms, last) = (terms + 1, index);
        }
        if least > 0 {
            return Err(Refuted);
        } else if most <= 0 {
        } else if terms == 1 && row.factors[last] > 0 {
            self.ranges[last].1 = -row.constant;
        } else if terms == 1 {
            self.ranges[last].0 = row.constant;
        } else if let Some(parallel) = self.rows.iter_mut().find(|old| old.factors[..count] == row.factors[..count]) {
            parallel.constant = parallel.constant.max(row.constant);
        } else if self.rows.len() < MAX_ROWS {
            self.rows.push(row);
        }
        Ok(())
    }

    /// Moves all that is known of an unknown to `taken`, its range included.
    fn take(&mut self, unknown: usize) {
        self.taken.clear();
        self.taken.extend(self.rows.extract_if(.., |row| row.factors[unknown] != 0));
        let (low, high) = self.ranges[unknown];
        for (factor, constant) in [(-1, low), (1, -high)] {
            let mut row = Row { constant, ..Row::default() };
            row.factors[unknown] = factor;
            self.taken.push(row);
        }
    }

    /// Solves an equation for its latest atom with a factor of 1, which is the one that it defines, if there is one.
    fn substitute(&mut self, mut equation: Row) -> Result<(), Refuted> {
        let count = self.atoms.len();
        let stride = equation.stride(count);
        if stride > 1 {
            if equation.constant % i128::from(stride) != 0 {
                return Err(Refuted);
            }
            equation.factors.iter_mut().for_each(|factor| *factor /= stride);
            equation.constant /= i128::from(stride);
        }
        let units = (0..count).filter(|&index| equation.factors[index].abs() == 1);
        let Some(unknown) = units.max_by_key(|&index| self.atoms[index]) else {
            self.add(Some(equation))?;
            return self.add(equation.combined(-1, &Row::default(), 0, count));
        };
        let without = |row: &Row| row.combined(1, &equation, -row.factors[unknown] * equation.factors[unknown], count);
        self.equations.retain_mut(|other| without(other).map(|row| *other = row).is_some());
        self.take(unknown);
        (0..self.taken.len()).try_for_each(|index| self.add(without(&self.taken[index])))
    }

    /// The unknown to eliminate next. That loses nothing where one of each pair of rows has it with a factor of 1.
    fn cheapest(&self) -> Option<usize> {
        let cost = |unknown: usize| {
            let (mut rows, mut is_scaled) = ([0, 0], [false, false]);
            for factor in self.rows.iter().map(|row| row.factors[unknown]).filter(|&factor| factor != 0) {
                rows[usize::from(factor > 0)] += 1;
                is_scaled[usize::from(factor > 0)] |= factor.abs() > 1;
            }
            let (low, high) = self.ranges[unknown];
            (rows != [0, 0]).then_some((low < high && is_scaled == [true, true], rows[0] * rows[1], unknown))
        };
        (0..self.atoms.len()).filter_map(cost).min().map(|(.., unknown)| unknown)
    }
}
