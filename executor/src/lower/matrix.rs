//! Moving warp-wide matrices: `wmma.load`, `wmma.store`, `ldmatrix`, `stmatrix` and `movmatrix`.

use ptxsan_ptx::op::{AccessKind, Matrix, MatrixRows, MatrixTile};
use ptxsan_ptx::{Instruction, Operand, Type};

use super::Lowering;
use crate::code::widely_vectorized;
use crate::definedness::{Cell, ones};
use crate::memory::Located;
use crate::registers::{LANES, Mask, Row, each};
use crate::tracker::Shadow;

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
                            shadow =
                                shadow.or(context.load_shadow((at.space, address), size, by).map(|it| it << shift));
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
        let ([first, second], MatrixRows { loads, transposes, space, is_b16: true, .. }) = (&it.operands[..], rows)
        else {
            return None;
        };
        self.converge();
        let (tiles, at) =
            if loads { (self.targets(first, Type::B32)?, second) } else { (self.sources(second, Type::B32)?, first) };
        let at = self.kept_address(it, at, space).filter(|_| tiles.len() <= 4)?;
        let slots: Vec<_> = tiles.iter().map(|tile| tile.slot).collect();
        let (givers, access) = (
            !Mask::MAX.unbounded_shl(8 * slots.len() as u32),
            if loads { AccessKind::Read } else { AccessKind::Write },
        );
        self.push(widely_vectorized(
            #[inline(always)]
            move |context, lanes| {
                let (mut rows, mut place, mut left) = ([Row::ZERO; 4], Located::NOWHERE, givers);
                for (row, tile) in rows.iter_mut().zip(&tiles).filter(|_| !loads) {
                    *row = if transposes {
                        transposed(context.registers.row(tile.slot))
                    } else {
                        *context.registers.row(tile.slot)
                    };
                }
                let chunks: &mut [[u32; 4]; LANES] = bytemuck::must_cast_mut(&mut rows);
                while left != 0 {
                    context.locate(&at, 16, access, left, &mut place)?;
                    for lane in each(place.lanes) {
                        // SAFETY: `locate` vouches for these 16 aligned bytes.
                        unsafe {
                            if loads {
                                chunks[lane] = place.pointer::<[u32; 4]>(lane).read()
                            } else {
                                place.pointer::<[u32; 4]>(lane).write(chunks[lane])
                            }
                        }
                    }
                    left &= !place.lanes;
                }
                for (row, tile) in rows.iter().zip(&tiles).filter(|_| loads) {
                    context.registers.write(tile.slot, &if transposes { transposed(row) } else { *row }, lanes);
                }
                Ok(())
            },
        ));
        self.follow_rows(at, slots, loads, transposes);
        Some(())
    }
}

/// A tile of 8 by 8 halves, as a register holds it.
#[inline(always)]
pub fn transposed(tile: &Row) -> Row {
    // Two rows give each lane its word, and it takes the same half of both.
    let even = Row::from_fn(
        #[inline(always)]
        |lane| tile.0[lane % 4 * 8 + lane / 8],
    );
    let odd = Row::from_fn(
        #[inline(always)]
        |lane| tile.0[lane % 4 * 8 + 4 + lane / 8],
    );
    let [even, odd] = std::hint::black_box([&even, &odd]);
    Row::from_fn(
        #[inline(always)]
        |lane| {
            if lane / 4 % 2 == 0 {
                even.0[lane] & 0xffff | odd.0[lane] << 16
            } else {
                even.0[lane] >> 16 | odd.0[lane] & !0xffff
            }
        },
    )
}
