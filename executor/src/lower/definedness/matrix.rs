//! Shadows through matrix instructions. Each step comes after its instruction, when the whole warp is there.

use ptxsan_ptx::op::Space;

use crate::code::Action;
use crate::context::Context;
use crate::definedness::Cell;
use crate::lower::Lowering;
use crate::lower::fragment::Fragment;
use crate::lower::wgmma::{Product, SharedFactor};
use crate::matrix_descriptor::CHUNK;
use crate::memory::Address;
use crate::registers::{LANES, Slot, each};
use crate::tracker::Shadow;

/// The shadows of a tile of 8 by 8 halves, row by row.
type Tile = [Shadow; 2 * LANES];

fn half(slot: Slot, index: usize) -> Cell {
    Cell::Bytes(slot, 2 * (index as u32 % 2), 2)
}

fn arranged(tile: Tile, transposes: bool) -> Tile {
    if transposes { std::array::from_fn(|index| tile[index % 8 * 8 + index / 8]) } else { tile }
}

fn read_tile(context: &Context<'_>, slot: Slot) -> Tile {
    std::array::from_fn(|index| context.warp.shadow.get(half(slot, index), index / 2))
}

fn write_tile(context: &mut Context<'_>, slot: Slot, tile: Tile) {
    (0..).zip(tile).for_each(|(index, shadow)| context.warp.shadow.set(half(slot, index), index / 2, shadow));
}

/// For each row of a factor of `wgmma`, the shadow of any undefined element in it. `None` if there is none at all.
fn shared_row_shadows(context: &mut Context<'_>, factor: SharedFactor, line: u32) -> Option<Vec<Shadow>> {
    let (descriptor, tiles) = context.cluster.has_undefined_shared.then(|| factor.locate(context))?;
    let (first, end) = descriptor.hull(tiles.clone());
    (!context.are_defined((Space::Shared, first.into()), (end - first).into())).then_some(())?;
    let (mut rows, size) = (vec![Shadow::DEFINED; 8 * tiles.len()], factor.element_size);
    for (tile, rows) in tiles.zip(rows.chunks_exact_mut(8)) {
        for (row, start) in
            [0, 1].into_iter().flat_map(|half| descriptor.core_matrix(tile, half).into_iter().enumerate())
        {
            let is_defined = context.are_defined((Space::Shared, start.into()), CHUNK.into());
            for (index, address) in (start..start + CHUNK).step_by(size as usize).enumerate().filter(|_| !is_defined) {
                let row = &mut rows[if descriptor.is_k_major { row } else { index }];
                *row = row.or(context.load_shadow((Space::Shared, address.into()), size, (0, line)));
            }
        }
    }
    rows.iter().any(|row| row.bits != 0).then_some(rows)
}

impl Fragment {
    /// Calls `visit` on the row, the column and the shadow of each element that is undefined.
    pub(in crate::lower) fn for_each_undefined(
        &self,
        context: &Context<'_>,
        mut visit: impl FnMut(usize, usize, Shadow),
    ) {
        let (shadow, bits) = (&context.warp.shadow, self.element.bits);
        for (index, &register) in self.registers.iter().enumerate() {
            for lane in each(shadow.undefined_lanes(Cell::Value(register))) {
                let ((row, column), word) = (self.position(index, lane), shadow.get(Cell::Value(register), lane));
                let elements = (0..self.packed).map(|at| (at, word.map(|it| it >> (at as u32 * bits) << (64 - bits))));
                elements.filter(|(_, it)| it.bits != 0).for_each(|(at, it)| visit(row, column + at, it));
            }
        }
    }

    /// Gives each element of a product the shadow of its own addend, and those of its row and its column of the factors.
    pub(in crate::lower) fn set_product_shadows(
        &self,
        context: &mut Context<'_>,
        addend: Option<&Self>,
        factors: [&[Shadow]; 2],
    ) {
        let mut cells = vec![Shadow::DEFINED; self.rows * self.columns];
        addend.inspect(|it| {
            it.for_each_undefined(context, |row, column, shadow| cells[row * self.columns + column] = shadow)
        });
        let bits = self.element.bits;
        for (index, &register) in self.registers.iter().enumerate() {
            for lane in 0..LANES {
                let (row, first) = self.position(index, lane);
                let element = |at: usize| {
                    let shadow = cells[row * self.columns + first + at].or(factors[0][row]).or(factors[1][first + at]);
                    shadow.computed().map(|it| it >> (64 - bits) << (at as u32 * bits))
                };
                let word = (0..self.packed).map(element).fold(Shadow::DEFINED, Shadow::or);
                context.warp.shadow.set(Cell::Value(register), lane, word);
            }
        }
    }

    /// For each row, the shadow of any undefined element in it.
    pub(in crate::lower) fn row_shadows(&self, context: &Context<'_>) -> Vec<Shadow> {
        let mut rows = vec![Shadow::DEFINED; self.rows];
        self.for_each_undefined(context, |row, _, shadow| rows[row] = rows[row].or(shadow));
        rows
    }

    pub(in crate::lower) fn cells(&self) -> impl Iterator<Item = Cell> {
        self.registers.iter().copied().map(Cell::Value)
    }
}

impl Lowering<'_> {
    fn follow_after(&mut self, step: impl Fn(&mut Context<'_>) + Send + Sync + 'static) {
        if self.is_tracked {
            self.follow(move |context, lanes| {
                if lanes != 0 {
                    step(context);
                }
            });
            self.emit(Action::Run(Vec::new()));
        }
    }

    pub(in crate::lower) fn follow_product(&mut self, [d, a, b, c]: [Fragment; 4]) {
        let sources: Vec<Cell> = [&a, &b, &c].into_iter().flat_map(Fragment::cells).collect();
        self.follow_after(move |context| {
            if context.warp.shadow.undefined_in_any(&sources) == 0 {
                return d.cells().for_each(|cell| context.warp.shadow.define(cell, !0));
            }
            let (rows, columns) = (a.row_shadows(context), b.row_shadows(context));
            d.set_product_shadows(context, Some(&c), [&rows, &columns]);
        });
    }

    pub(in crate::lower) fn follow_wgmma(&mut self, Product { d, a_registers, a, b, accumulates }: Product) {
        let (given, sums) = (Vec::from_iter(a_registers.iter().flat_map(Fragment::cells)), Vec::from_iter(d.cells()));
        let line = self.line;
        if !self.is_tracked {
            return;
        }
        self.step(move |context, _| {
            let [rows, columns] =
                [a, Some(b)].map(|factor| factor.and_then(|it| shared_row_shadows(context, it, line)));
            let (shadow, accumulates) = (&mut context.warp.shadow, context.registers.test(accumulates) & 1 == 1);
            let in_registers = shadow.is_active
                && (shadow.undefined_in_any(&given) != 0 || accumulates && shadow.undefined_in_any(&sums) != 0);
            if in_registers || rows.is_some() || columns.is_some() {
                let rows = rows.or_else(|| a_registers.as_ref().map(|a| a.row_shadows(context)));
                let [rows, columns] = [(rows, d.rows), (columns, d.columns)]
                    .map(|(it, count)| it.unwrap_or(vec![Shadow::DEFINED; count]));
                d.set_product_shadows(context, accumulates.then_some(&d), [&rows, &columns]);
            } else if shadow.is_active {
                sums.iter().for_each(|&cell| shadow.define(cell, !0));
            }
            Ok(())
        });
    }

    pub(in crate::lower) fn follow_transpose(&mut self, result: Slot, source: Slot) {
        self.follow_after(move |context| write_tile(context, result, arranged(read_tile(context, source), true)));
    }

    /// `ldmatrix` and `stmatrix`
    pub(in crate::lower) fn follow_rows(&mut self, at: Address, tiles: Vec<Slot>, loads: bool, transposes: bool) {
        let (line, givers) = (self.line, !u32::MAX.unbounded_shl(8 * tiles.len() as u32));
        let place = move |context: &Context<'_>, tile: usize, index: usize| {
            let lane = 8 * tile + index / 8;
            ((at.space, context.address(&at, lane).wrapping_add(2 * (index as u64 % 8))), (lane, line))
        };
        if !self.is_tracked {
            return;
        } else if !loads {
            self.step(move |context, _| {
                context.scan::<true>(&at, 16, givers);
                Ok(())
            });
            return self.follow_after(move |context| {
                for (tile, &slot) in tiles.iter().enumerate() {
                    let shadows = arranged(read_tile(context, slot), transposes).into_iter().enumerate();
                    for (index, shadow) in shadows.filter(|(_, shadow)| shadow.bits != 0) {
                        let (to, by) = place(context, tile, index);
                        context.store_shadow(to, 2, by, shadow);
                    }
                }
            });
        }
        self.step(move |context, _| {
            let undefined = if context.is_all_defined(&at) { 0 } else { context.scan::<false>(&at, 16, givers) };
            for (tile, &slot) in tiles.iter().enumerate() {
                if undefined >> (8 * tile) & 0xff == 0 {
                    context.warp.shadow.define(Cell::word(slot), !0);
                    continue;
                }
                let shadows = std::array::from_fn(|index| {
                    let (from, by) = place(context, tile, index);
                    context.load_shadow(from, 2, by)
                });
                write_tile(context, slot, arranged(shadows, transposes));
            }
            Ok(())
        });
    }
}
