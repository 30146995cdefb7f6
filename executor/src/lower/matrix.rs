//! Warp-wide matrices: `wmma`, `mma`, `ldmatrix`, `stmatrix` and `movmatrix`.
//!
//! One layout serves them all. A matrix is cut into tiles of 8 rows, taken downward and then across; B is seen
//! transposed, so that a row always runs along K. In a tile, lanes `4r` to `4r + 3` hold row `r`, each a run of
//! neighbouring elements. That is what the manual prescribes for `mma`; for `wmma` it leaves the layout open.

use ptxsan_ptx::op::{AccessKind, Element, Logic, Matrix, MatrixRows, MatrixTile, Mma, Rounding, Shape};
use ptxsan_ptx::{Operand, Type};

use super::Lowering;
use super::integer::{clamped, field};
use crate::float::{Format, Real};
use crate::registers::{LANES, Registers, Row, Span, Value, each};

#[derive(Clone, Copy)]
struct Encoding {
    bits: u32,
    format: Option<Format>,
    signed: bool,
}

impl Encoding {
    /// `None` for a format that we lack.
    fn new(element: Element) -> Option<Self> {
        let format = if element.is_integer() { None } else { Some(Format::of_element(element)?) };
        Some(Self { bits: element.bits(), format, signed: element.is_signed() })
    }

    fn decode(self, bits: u64) -> f64 {
        match self.format {
            Some(Format::TF32) => Format::TF32.decode(bits >> 13),
            Some(format) => format.decode(bits),
            None => field(bits, self.bits, self.signed) as i64 as f64,
        }
    }
}

/// One thread's part of a matrix.
struct Fragment {
    registers: Vec<Value>,
    element: Encoding,
    rows: usize,
    columns: usize,
    /// Elements in a register, and in a lane's run.
    packed: usize,
    run: usize,
}

impl Fragment {
    /// The row and column of the first element in a lane's register. Registers beyond the matrix repeat it.
    fn position(&self, register: usize, lane: usize) -> (usize, usize) {
        let (tile, within) = (register * self.packed / self.run, register * self.packed % self.run);
        let (across, down) = (tile / (self.rows / 8), tile % (self.rows / 8));
        (down * 8 + lane / 4, ((across * 4 + lane % 4) * self.run + within) % self.columns)
    }

    /// The matrix, row by row.
    fn gather(&self, registers: &Registers) -> Vec<f64> {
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
    fn fragment(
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

    /// `wmma.load` and `wmma.store`
    pub(super) fn move_tile(&mut self, operands: &[Operand], tile: MatrixTile) -> Option<()> {
        let ([first, second, rest @ ..], loads) = (operands, tile.loads) else { return None };
        let (registers, at) = if loads { (first, second) } else { (second, first) };
        let fragment = self.fragment(registers, tile.matrix, tile.element, tile.shape, loads)?;
        let (at, element) = (self.address(at, tile.space)?, fragment.element);
        let rows_are_runs = tile.is_row_major != (tile.matrix == Matrix::B);
        let dense = Operand::int(if rows_are_runs { fragment.columns } else { fragment.rows } as i64);
        let stride = self.value(rest.first().unwrap_or(&dense), Type::U32)?;
        // A register is one access where its elements are neighbours in memory, else one for each.
        let pieces = if rows_are_runs { 1 } else { fragment.packed };
        let piece_bits = element.bits as usize * fragment.packed / pieces;
        (piece_bits >= 8).then_some(())?;
        self.converge();
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let (base, stride) = (context.address(&at, lane), context.registers.get(stride, lane));
                for (index, &register) in fragment.registers.iter().enumerate() {
                    let (row, column) = fragment.position(index, lane);
                    let mut bits = if loads { 0 } else { context.registers.get(register, lane) };
                    for piece in 0..pieces {
                        let (major, minor) = if rows_are_runs { (row, column) } else { (column + piece, row) };
                        let address =
                            base.wrapping_add((major as u64 * stride + minor as u64) * u64::from(element.bits) / 8);
                        if loads {
                            bits |=
                                context.read(at.space, address, piece_bits as u32 / 8, lane)? << (piece * piece_bits);
                        } else {
                            context.write(
                                at.space,
                                address,
                                &(bits >> (piece * piece_bits)).to_le_bytes()[..piece_bits / 8],
                                lane,
                            )?;
                        }
                    }
                    if loads {
                        context.registers.set(register, lane, bits);
                    }
                }
            }
            Ok(())
        });
        Some(())
    }

    /// `mma` and `wmma.mma`. Sums are made in `f64` and rounded once.
    pub(super) fn mma(&mut self, operands: &[Operand], mma: Mma) -> Option<()> {
        let ([d, a, b, c], Mma { shape, elements, saturates, is_sparse: false, .. }) = (operands, mma) else {
            return None;
        };
        let d = self.fragment(d, Matrix::Accumulator, elements[0], shape, true)?;
        let a = self.fragment(a, Matrix::A, elements[1], shape, false)?;
        let sources = [a, self.fragment(b, Matrix::B, elements[2], shape, false)?];
        let c = self.fragment(c, Matrix::Accumulator, elements[3], shape, false)?;
        let (differs, fuses) = (mma.logic == Some(Logic::Xor), elements[0] == Element::F64);
        let (rounding, [n, k]) = (mma.rounding.unwrap_or(Rounding::NearestEven), [shape.n, shape.k].map(usize::from));
        self.converge();
        self.step(move |context, lanes| {
            let [a, b, c] = [&sources[0], &sources[1], &c].map(|fragment| fragment.gather(&context.registers));
            let cell = |row: usize, column: usize| {
                let (terms, start) = (a[row * k..][..k].iter().zip(&b[column * k..]), c[row * n + column]);
                let sum = match (differs, fuses) {
                    (true, _) => start + terms.filter(|(a, b)| a != b).count() as f64,
                    (_, true) => terms.fold(start, |sum, (&a, &b)| {
                        f64::from_bits(Format::F64.round(Real::fused(a, b, sum, rounding), rounding))
                    }),
                    _ => terms.fold(start, |sum, (a, b)| sum + a * b),
                };
                match (d.element.format, saturates) {
                    (Some(format), true) => format.finite(format.encode(if sum.is_nan() { 0.0 } else { sum })),
                    (Some(format), false) => format.encode(sum),
                    (None, true) => clamped(sum as i128, 32, true) as u64,
                    (None, false) => sum as i64 as u64,
                }
            };
            for (index, &register) in d.registers.iter().enumerate() {
                for lane in each(lanes) {
                    let (row, column) = d.position(index, lane);
                    let bits = (0..d.packed).map(|at| cell(row, column + at) << (at as u32 * d.element.bits)).sum();
                    context.registers.set(register, lane, bits);
                }
            }
            Ok(())
        });
        Some(())
    }

    /// `movmatrix`
    pub(super) fn transpose(&mut self, operands: &[Operand]) -> Option<()> {
        let [result, source] = operands else { return None };
        let (result, source) = (self.target(result, Type::B32)?.slot, self.source(source, Type::B32)?.slot);
        self.converge();
        self.step(move |context, lanes| {
            context.registers.write(result, &transposed(context.registers.row(source)), lanes);
            Ok(())
        });
        Some(())
    }

    /// `ldmatrix` and `stmatrix`, on tiles of 8 by 8 halves.
    pub(super) fn move_rows(&mut self, operands: &[Operand], rows: MatrixRows) -> Option<()> {
        let ([first, second], MatrixRows { loads, transposes, space, is_b16: true, .. }) = (operands, rows) else {
            return None;
        };
        let arranged = move |tile: Row| if transposes { transposed(&tile) } else { tile };
        self.converge();
        let (tiles, at) =
            if loads { (self.targets(first, Type::B32)?, second) } else { (self.sources(second, Type::B32)?, first) };
        let at = self.address(at, space).filter(|_| tiles.len() <= 4)?;
        self.step(move |context, lanes| {
            let addresses: [u64; LANES] = std::array::from_fn(|lane| context.address(&at, lane));
            for (index, &Span { slot, .. }) in tiles.iter().enumerate() {
                let mut tile = if loads { Row::ZERO } else { arranged(*context.registers.row(slot)) };
                for (lane, words) in (8 * index..).zip(tile.0.as_chunks_mut::<4>().0) {
                    if loads {
                        let source = context.pointer(at.space, addresses[lane], 16, AccessKind::Read, lane)?;
                        // SAFETY: `pointer` vouches for these 16 aligned bytes.
                        *words = unsafe { source.cast::<[u32; 4]>().read() };
                    } else {
                        context.write(at.space, addresses[lane], bytemuck::bytes_of(words), lane)?;
                    }
                }
                if loads {
                    context.registers.write(slot, &arranged(tile), lanes);
                }
            }
            Ok(())
        });
        Some(())
    }
}

fn transposed(tile: &Row) -> Row {
    let half = |row: usize, column: usize| tile.0[row * 4 + column / 2] >> (16 * (column % 2)) & 0xffff;
    Row::from_fn(|lane| half(lane % 4 * 2, lane / 4) | half(lane % 4 * 2 + 1, lane / 4) << 16)
}
