//! Which bytes a matrix or a vector has, and in which order a routine takes them.

use crate::{DataType, Error, Result, require};

/// `cublasOperation_t`.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct Operation(pub u32);

impl Operation {
    pub(crate) fn transposes(self) -> Result<bool> {
        require(self.0 <= 2, "cublasOperation_t").map(|()| self.0 != 0)
    }
}

/// Where each matrix or vector of a batch starts.
#[derive(Clone, Copy)]
pub enum Location {
    /// At this address, and then so many elements on each time.
    Strided(u64, i64),
    /// At the addresses in this array, which is in device memory.
    Array(u64),
}

impl From<u64> for Location {
    fn from(address: u64) -> Self {
        Self::Strided(address, 0)
    }
}

/// A matrix as the program passes it: its place, its type and its leading dimension.
#[derive(Clone, Copy)]
pub struct Matrix(pub Location, pub DataType, pub i64);

/// A vector as the program passes it: its place, its type and its increment.
#[derive(Clone, Copy)]
pub struct Vector(pub Location, pub DataType, pub i64);

#[derive(Clone, Copy, PartialEq)]
enum Order {
    AsStored,
    Transposed,
    /// A negative increment.
    Reversed,
    /// An increment of 0: one element, so many times.
    Repeated(usize),
}

/// A batch of matrices in device memory: each is `columns` runs of `rows` elements, `ld` elements apart.
#[derive(Clone, Copy)]
pub struct Operand {
    pub(crate) location: Location,
    pub(crate) ty: DataType,
    /// The bytes in an element.
    pub(crate) size: usize,
    pub(crate) rows: usize,
    pub(crate) columns: usize,
    pub(crate) ld: usize,
    order: Order,
}

/// A dimension or a count, which must not be negative.
pub(crate) fn dimension(value: i64, name: &'static str) -> Result<usize> {
    value.try_into().or(Err(Error::Invalid(name)))
}

impl Matrix {
    /// The operand that is `rows` by `columns` once it is transposed or not. `name` is its leading dimension's.
    pub(crate) fn shaped(self, rows: usize, columns: usize, transposed: bool, name: &'static str) -> Result<Operand> {
        let Self(location, ty, ld) = self;
        let (rows, columns, order) =
            if transposed { (columns, rows, Order::Transposed) } else { (rows, columns, Order::AsStored) };
        let ld = dimension(ld, name)?;
        require(ld >= rows.max(1), name)?;
        Ok(Operand { location, ty, size: ty.size()?, rows, columns, ld, order })
    }
}

impl Vector {
    /// The operand of `n` elements.
    pub(crate) fn of_length(self, n: usize) -> Result<Operand> {
        let Self(location, ty, increment) = self;
        let (columns, order) = match increment {
            0 => (n.min(1), Order::Repeated(n)),
            1.. => (n, Order::AsStored),
            _ => (n, Order::Reversed),
        };
        let ld = increment.unsigned_abs().max(1) as usize;
        Ok(Operand { location, ty, size: ty.size()?, rows: 1, columns, ld, order })
    }
}

impl Operand {
    pub(crate) fn scalar(address: u64, ty: DataType) -> Result<Self> {
        Vector(address.into(), ty, 1).of_length(1)
    }

    pub(crate) fn is_null(&self) -> bool {
        matches!(self.location, Location::Strided(0, _) | Location::Array(0))
    }

    /// The bytes of one matrix, without its gaps.
    pub(crate) fn bytes(&self) -> usize {
        self.rows.saturating_mul(self.columns).saturating_mul(self.size)
    }

    /// From the order in memory to the routine's: by columns, or along the vector.
    pub(crate) fn arrange<T: Copy>(&self, mut stored: Vec<T>) -> Vec<T> {
        match self.order {
            Order::AsStored => {}
            Order::Transposed => return transpose(&stored, self.rows),
            Order::Reversed => stored.reverse(),
            Order::Repeated(n) => return stored.repeat(n),
        }
        stored
    }

    /// The way back.
    pub(crate) fn disarrange<T: Copy>(&self, mut values: Vec<T>) -> Vec<T> {
        match self.order {
            Order::Transposed => transpose(&values, self.columns),
            Order::Repeated(n) => values.split_off(n.saturating_sub(1)),
            _ => self.arrange(values),
        }
    }
}

fn transpose<T: Copy>(values: &[T], rows: usize) -> Vec<T> {
    /// Columns whose cache lines are used up before the next are fetched.
    const TILE: usize = 32;
    let (mut turned, columns) = (values.to_vec(), values.len().checked_div(rows).unwrap_or(0));
    for first in (0..columns).step_by(TILE) {
        for row in 0..rows {
            for column in first..columns.min(first + TILE) {
                turned[row * columns + column] = values[column * rows + row];
            }
        }
    }
    turned
}
