//! Affine forms: a constant plus multiples of unknown integers.
//!
//! Arithmetic on them is exact, and gives `None` where a result would be too large. The limits keep any form's value
//! over its atoms' ranges well inside an `i128`.

/// An unknown integer, by index.
pub(super) type Atom = u32;

const MAX_TERMS: usize = 10;
pub(super) const MAX_FACTOR: u64 = 1 << 52;
const MAX_CONSTANT: u128 = 1 << 100;

/// Its atoms rise, and no factor is 0.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub(super) struct Form {
    constant: i128,
    length: u8,
    atoms: [Atom; MAX_TERMS],
    factors: [i64; MAX_TERMS],
}

pub(super) fn gcd(mut a: u64, mut b: u64) -> u64 {
    while b != 0 && a != 1 {
        (a, b) = (b, a % b);
    }
    a
}

/// The signed number of `bits` bits that is congruent to `value`.
pub(super) fn wrap(value: i128, bits: u8) -> i128 {
    value << (128 - bits) >> (128 - bits)
}

impl Form {
    /// `constant` must fit 65 bits.
    pub fn of(constant: impl Into<i128>) -> Self {
        Self { constant: constant.into(), ..Self::default() }
    }

    pub fn atom(atom: Atom) -> Self {
        let mut form = Self { length: 1, ..Self::default() };
        (form.atoms[0], form.factors[0]) = (atom, 1);
        form
    }

    /// The terms must come in rising order of their atoms.
    pub fn new(constant: i128, terms: impl IntoIterator<Item = (Atom, i128)>) -> Option<Self> {
        let mut form = Self { constant, ..Self::default() };
        for (atom, factor) in terms {
            form.push(atom, factor)?;
        }
        (constant.unsigned_abs() <= MAX_CONSTANT).then_some(form)
    }

    fn push(&mut self, atom: Atom, factor: i128) -> Option<()> {
        if factor != 0 {
            *self.atoms.get_mut(self.length as usize)? = atom;
            self.factors[self.length as usize] =
                (factor.unsigned_abs() <= MAX_FACTOR.into()).then_some(factor as i64)?;
            self.length += 1;
        }
        Some(())
    }

    pub fn offset(&self) -> i128 {
        self.constant
    }

    pub fn as_constant(&self) -> Option<i128> {
        (self.length == 0).then_some(self.constant)
    }

    pub fn terms(&self) -> impl Iterator<Item = (Atom, i128)> + use<'_> {
        (0..self.length as usize).map(|index| (self.atoms[index], self.factors[index].into()))
    }

    pub fn factor(&self, atom: Atom) -> i128 {
        self.terms().find(|&(found, _)| found == atom).map_or(0, |(_, factor)| factor)
    }

    /// The greatest common divisor of its factors; 0 for a constant.
    pub fn stride(&self) -> u64 {
        self.factors[..self.length as usize].iter().fold(0, |all, factor| gcd(factor.unsigned_abs(), all))
    }

    /// How many of its low bits are always 0, up to 64.
    pub fn low_zeros(&self) -> u32 {
        (self.stride() | self.constant as u64).trailing_zeros()
    }

    /// `self + scale * other`.
    pub fn plus_times(&self, scale: i128, other: &Self) -> Option<Self> {
        let mut sum = Self::new(self.constant.checked_add(scale.checked_mul(other.constant)?)?, [])?;
        let mut own = self.terms().peekable();
        for (atom, factor) in other.terms() {
            while let Some((earlier, factor)) = own.next_if(|&(earlier, _)| earlier < atom) {
                sum.push(earlier, factor)?;
            }
            let own = own.next_if(|&(same, _)| same == atom).map_or(0, |(_, factor)| factor);
            sum.push(atom, own.checked_add(scale.checked_mul(factor)?)?)?;
        }
        own.try_for_each(|(atom, factor)| sum.push(atom, factor))?;
        Some(sum)
    }

    pub fn plus(&self, other: &Self) -> Option<Self> {
        self.plus_times(1, other)
    }

    pub fn minus(&self, other: &Self) -> Option<Self> {
        self.plus_times(-1, other)
    }

    pub fn times(&self, scale: i128) -> Option<Self> {
        Self::default().plus_times(scale, self)
    }

    pub fn shifted(&self, by: i128) -> Option<Self> {
        let constant = self.constant.checked_add(by).filter(|sum| sum.unsigned_abs() <= MAX_CONSTANT)?;
        Some(Self { constant, ..*self })
    }

    /// Its factors and its constant must be multiples of `divisor`.
    pub fn divided(&self, divisor: i128) -> Option<Self> {
        Self::new(self.constant / divisor, self.terms().map(|(atom, factor)| (atom, factor / divisor)))
    }

    /// The smallest form that is congruent to it at this width.
    pub fn reduced(&self, bits: u8) -> Self {
        let terms = self.terms().map(|(atom, factor)| (atom, wrap(factor, bits)));
        Self::new(wrap(self.constant, bits), terms).unwrap_or(*self)
    }
}
