//! How the registers of a warp hold a matrix.
//!
//! One layout serves them all. A matrix is cut into tiles of 8 rows, taken downward and then across; B is seen
//! transposed, so that a row always runs along K. In a tile, lanes `4r` to `4r + 3` hold row `r`, each a run of
//! neighbouring elements. That is what the manual prescribes for `mma`; for `wmma` it leaves the layout open.

use ptxsan_ptx::op::{Element, Matrix, Shape};
use ptxsan_ptx::{Operand, Type};

use super::Lowering;
use super::integer::field;
use crate::float::Format;
use crate::registers::{LANES, Registers, Slot, Value};

#[derive(Clone, Copy)]
pub struct Encoding {
    pub bits: u32,
    pub format: Option<Format>,
    pub signed: bool,
}

impl Encoding {
    /// `None` for a format that we lack.
    pub fn new(element: Element) -> Option<Self> {
        let format = if element.is_integer() { None } else { Some(Format::of_element(element)?) };
        Some(Self { bits: element.bits(), format, signed: element.is_signed() })
    }

    pub fn decode(self, bits: u64) -> f64 {
        match self.format {
            Some(Format::TF32) => Format::TF32.decode(bits >> 13),
            Some(format) => format.decode(bits),
            None => field(bits, self.bits, self.signed) as i64 as f64,
        }
    }
}

/// One thread's part of a matrix.
#[derive(Clone)]
pub struct Fragment {
    pub registers: Vec<Value>,
    pub element: Encoding,
    pub rows: usize,
    pub columns: usize,
    /// Elements in a register, and in a lane's run.
    pub packed: usize,
    run: usize,
}

impl Fragment {
    /// The row and column of the first element in a lane's register. Registers beyond the matrix repeat it.
    pub fn position(&self, register: usize, lane: usize) -> (usize, usize) {
        let (tile, within) = (register * self.packed / self.run, register * self.packed % self.run);
        let (across, down) = (tile / (self.rows / 8), tile % (self.rows / 8));
        (down * 8 + lane / 4, ((across * 4 + lane % 4) * self.run + within) % self.columns)
    }

    pub fn slots(&self) -> Box<[Slot]> {
        self.registers.iter().map(|register| register.slot).collect()
    }

    /// The matrix, row by row.
    pub fn gather(&self, registers: &Registers) -> Vec<f64> {
        let mut matrix = vec![0.0; self.rows * self.columns];
        for (index, &register) in self.registers.iter().enumerate().take(matrix.len() / LANES / self.packed) {
            for lane in 0..LANES {
                let ((row, column), bits) = (self.position(index, lane), registers.get(register, lane));
                for (at, cell) in (0..).zip(&mut matrix[row * self.columns + column..][..self.packed]) {
                    *cell = self.element.decode(bits >> (at * self.element.bits));
                }
            }
        }
        matrix
    }
}

impl Lowering<'_> {
    pub(super) fn fragment(
        &mut self,
        registers: &Operand,
        matrix: Matrix,
        element: Element,
        shape: Shape,
        is_result: bool,
    ) -> Option<Fragment> {
        let (element, [m, n, k]) = (Encoding::new(element)?, [shape.m, shape.n, shape.k].map(usize::from));
        let ty = if element.bits == 64 { Type::B64 } else { Type::B32 };
        let spans = if is_result { self.targets(registers, ty)? } else { self.sources(registers, ty)? };
        let packed = (32 / element.bits as usize).max(1);
        let (rows, columns, run) = match matrix {
            Matrix::A => (m, k, packed),
            Matrix::B => (n, k, packed),
            Matrix::Accumulator => (m, n, 2),
        };
        let fits = rows % 8 == 0
            && columns % (4 * run) == 0
            && packed <= run
            && spans.len() * LANES * packed >= rows * columns;
        let registers = spans.into_iter().map(|span| Value::new(span, ty)).collect();
        fits.then_some(Fragment { registers, element, rows, columns, packed, run })
    }
}
