//! Warp-wide matrices: `wmma`, `mma`, `ldmatrix`, `stmatrix` and `movmatrix`.

use ptxsan_ptx::op::{AccessKind, Element, Logic, Matrix, MatrixRows, MatrixTile, Mma, Rounding};
use ptxsan_ptx::{Instruction, Operand, Type};

use super::Lowering;
use super::integer::clamped;
use crate::definedness::{Cell, ones};
use crate::tracker::Shadow;
use crate::float::{Format, Real};
use crate::registers::{LANES, Row, Span, each};

impl Lowering<'_> {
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
        let line = self.line;
        self.converge();
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let (base, stride) = (context.address(&at, lane), context.registers.get(stride, lane));
                for (index, &register) in fragment.registers.iter().enumerate() {
                    let (row, column) = fragment.position(index, lane);
                    let (cell, by) = (Cell::Value(register), (lane, line));
                    let (mut bits, mut shadow) = match loads {
                        true => (0, Shadow::DEFINED),
                        false => (context.registers.get(register, lane), context.warp.shadow.get(cell, lane)),
                    };
                    for piece in 0..pieces {
                        let (major, minor) = if rows_are_runs { (row, column) } else { (column + piece, row) };
                        let address =
                            base.wrapping_add((major as u64 * stride + minor as u64) * u64::from(element.bits) / 8);
                        let (shift, size) = (piece * piece_bits, piece_bits as u32 / 8);
                        if loads {
                            bits |= context.read(at.space, address, size, lane)? << shift;
                            shadow = shadow.or(context.load_shadow((at.space, address), size, by).map(|it| it << shift));
                            continue;
                        }
                        context.write(at.space, address, &(bits >> shift).to_le_bytes()[..size as usize], lane)?;
                        if let own @ Shadow { bits: 1.., .. } = shadow.map(|it| it >> shift & ones(size)) {
                            context.store_shadow((at.space, address), size, by, own);
                        }
                    }
                    if loads {
                        context.registers.set(register, lane, bits);
                        context.warp.shadow.set(cell, lane, shadow);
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
        let fragments = [&d, &sources[0], &sources[1], &c].map(Clone::clone);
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
        self.follow_product(fragments);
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
        self.follow_transpose(result, source);
        Some(())
    }

    /// `ldmatrix` and `stmatrix`, on tiles of 8 by 8 halves.
    pub(super) fn move_rows(&mut self, it: &Instruction, rows: MatrixRows) -> Option<()> {
        let ([first, second], MatrixRows { loads, transposes, space, is_b16: true, .. }) = (&it.operands[..], rows) else {
            return None;
        };
        let arranged = move |tile: Row| if transposes { transposed(&tile) } else { tile };
        self.converge();
        let (tiles, at) =
            if loads { (self.targets(first, Type::B32)?, second) } else { (self.sources(second, Type::B32)?, first) };
        let at = self.kept_address(it, at, space).filter(|_| tiles.len() <= 4)?;
        let slots = tiles.iter().map(|tile| tile.slot).collect();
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
        self.follow_rows(at, slots, loads, transposes);
        Some(())
    }
}

fn transposed(tile: &Row) -> Row {
    let half = |row: usize, column: usize| tile.0[row * 4 + column / 2] >> (16 * (column % 2)) & 0xffff;
    Row::from_fn(|lane| half(lane % 4 * 2, lane / 4) | half(lane % 4 * 2 + 1, lane / 4) << 16)
}
