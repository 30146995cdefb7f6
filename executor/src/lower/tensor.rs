//! `cp.async.bulk.tensor` and `cp.reduce.async.bulk.tensor`. Like the other copies, they are done at once.
//!
//! A copy goes through a buffer that holds its *box*: the elements in order, before any swizzle.

use std::array::from_fn;

use ptxsan_ptx::op::{AccessKind, BulkCopy, Completion, Space, TensorMode};
use ptxsan_ptx::{Constant, Instruction, Operand, Type};

use super::asynchronous::destinations;
use super::atomic::{Update, modify, update};
use super::{Lowering, im2col, mbarrier};
use crate::bulk::{Issue, Pointer};
use crate::context::{Context, Stop, stop};
use crate::float::Format;
use crate::memory::WINDOW_SIZE;
use crate::registers::{Value, each};
use crate::{FaultKind, TensorMap};

/// A tile starts on a multiple of this in shared memory.
const ALIGNMENT: u64 = 128;
/// The bytes that a swizzle keeps together.
const CHUNK: u64 = 16;

/// The next bytes of a box. They follow one another in the tensor too, unless they are outside it.
#[derive(Clone, Copy)]
pub(super) struct Run {
    global: Option<u64>,
    size: u64,
}

/// The box of a tile at `corner`.
pub(super) fn tile_runs(map: &TensorMap, corner: [i64; 5]) -> Vec<Run> {
    let counts = [0, 1, 2, 3, 4].map(|axis| u64::from(map.tile[axis].div_ceil(map.steps[axis].max(1))));
    // Where it takes every element along the first axis, a row has at most three runs.
    let (width, size, mut runs) = (if map.steps[0] <= 1 { counts[0].max(1) } else { 1 }, map.strides[0], Vec::new());
    for index in (0..counts.into_iter().fold(1, u64::saturating_mul).min(WINDOW_SIZE)).step_by(width as usize) {
        let (mut rest, mut row) = (index / counts[0], Some(map.address));
        for axis in 1..5 {
            let at = corner[axis] + (rest % counts[axis] * u64::from(map.steps[axis])) as i64;
            let inside = row.filter(|_| (0..=map.last[axis].into()).contains(&at));
            row = inside.map(|address| address.wrapping_add(map.strides[axis].wrapping_mul(at as u64)));
            rest /= counts[axis];
        }
        let first = corner[0] + (index % counts[0] * u64::from(map.steps[0])) as i64;
        let [start, end] = [0, i64::from(map.last[0]) + 1].map(|edge| edge.clamp(first, first + width as i64));
        let inside = row.map(|address| address.wrapping_add(size.wrapping_mul(start as u64)));
        let parts = [(None, start - first), (inside, end - start), (None, first + width as i64 - end)];
        runs.extend(
            parts.map(|(global, count)| Run { global, size: count as u64 * size }).into_iter().filter(|it| it.size > 0),
        );
    }
    runs
}

/// What one thread's copy moves.
struct Transfer {
    issue: Issue,
    map: TensorMap,
    ty: Type,
    runs: Vec<Run>,
}

impl Transfer {
    fn size(&self) -> u64 {
        self.runs.iter().map(|run| run.size).sum()
    }

    /// The runs in the tensor, each with its offset in the box.
    fn inside(&self) -> impl Iterator<Item = (u64, Pointer, u64)> {
        let placed = self.runs.iter().scan(0, |end, run| Some((std::mem::replace(end, *end + run.size), run)));
        placed.filter_map(|(offset, run)| Some((offset, (Space::Global, run.global?), run.size)))
    }

    /// Where the swizzle puts the byte at `offset` of a box at `start`, and the other way round.
    fn swizzled(&self, start: u64, offset: u64) -> u64 {
        offset ^ (start.wrapping_add(offset) >> 3 & u64::from(self.map.swizzle.wrapping_sub(16) & 0x70))
    }

    /// A box as shared memory at `start` holds it, or the other way round.
    fn swizzle(&self, start: u64, bytes: &[u8]) -> Vec<u8> {
        let mut moved = bytes.to_vec();
        let (from, to) = (bytes.as_chunks::<{ CHUNK as usize }>().0, moved.as_chunks_mut().0);
        for (offset, chunk) in (0..).step_by(CHUNK as usize).zip(to) {
            *chunk = from.get((self.swizzled(start, offset) / CHUNK) as usize).copied().unwrap_or(*chunk);
        }
        moved
    }

    /// Follows undefined elements between the tensor and the box at `shared`.
    fn copy_shadows(&self, context: &mut Context<'_>, (space, start): Pointer, loads: bool) {
        let (size, reduces) = (self.ty.size(), self.issue.copy.reduction.is_some());
        if context.tracker.is_none() || (!loads && !reduces && context.are_defined((space, start), self.size())) {
            return;
        }
        for (offset, global, length) in self.inside() {
            let is_defined = loads && context.are_defined(global, length);
            for at in (0..length).step_by(size as usize).filter(|_| !is_defined) {
                let sides = [(space, start + self.swizzled(start, offset + at)), (global.0, global.1.wrapping_add(at))];
                let [to, from] = [!loads, loads].map(|side| sides[usize::from(side)]);
                context.copy_shadows(to, from, size, reduces.then_some(size as u32), self.issue.by());
            }
        }
    }

    fn load(&self, context: &mut Context<'_>, targets: &[[Pointer; 2]]) -> Result<(), Stop> {
        let (issue, mut bytes) = (self.issue, Vec::with_capacity(self.size() as usize));
        let fill = Format::of(self.ty).filter(|_| self.map.fills_with_nan == 1).map_or(0, |(format, _)| format.nan());
        let fill = &fill.to_le_bytes()[..self.ty.size() as usize];
        for &Run { global, size } in &self.runs {
            match global {
                Some(start) => context.read_run((Space::Global, start), size, &mut bytes, issue.lane)?,
                None => bytes.extend(fill.iter().cycle().take(size as usize)),
            }
        }
        for (index, &[to, mbarrier]) in targets.iter().enumerate() {
            let stored = self.swizzle(to.1, &bytes);
            context.write_run(to, &stored, issue.lane)?;
            self.copy_shadows(context, to, true);
            context.tell_signal(issue, mbarrier);
            self.inside().filter(|_| index == 0).for_each(|(_, start, size)| context.tell_read(issue, start, size));
            context.tell_write(issue, to, &stored);
            mbarrier::update(context, mbarrier, issue.lane, |state| state.transactions -= stored.len() as i64)?;
        }
        Ok(())
    }

    fn store(&self, context: &mut Context<'_>, from: Pointer, reduction: Option<&Update>) -> Result<(), Stop> {
        let (issue, size, mut held) = (self.issue, self.ty.size() as usize, Vec::new());
        context.read_run(from, self.size(), &mut held, issue.lane)?;
        context.tell_read(issue, from, self.size());
        let bytes = self.swizzle(from.1, &held);
        for (offset, to, length) in self.inside() {
            let bytes = &bytes[offset as usize..][..length as usize];
            context.tell_write(issue, to, bytes);
            let Some(update) = reduction else {
                context.write_run(to, bytes, issue.lane)?;
                continue;
            };
            for (address, element) in (to.1..).step_by(size).zip(bytes.chunks_exact(size)) {
                let bits = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                let cell = context.pointer(Space::Global, address, size as u32, AccessKind::Write, issue.lane)?;
                // SAFETY: `pointer` vouches for one aligned element, which is not a single byte.
                unsafe { modify(cell, size as u32, true, |old| update(old, [bits; 2], true)) };
            }
        }
        self.copy_shadows(context, from, false);
        Ok(())
    }
}

/// A tensor map's address and a tile's corner.
struct Tile {
    map: Value,
    corner: Vec<Value>,
    /// Of an im2col copy.
    offsets: Option<Vec<Value>>,
}

impl Tile {
    fn read(&self, context: &mut Context<'_>, shared: u64, issue: Issue) -> Result<Transfer, Stop> {
        let (lane, address) = (issue.lane, context.registers.get(self.map, issue.lane));
        let map: TensorMap = context.descriptor(address, lane)?;
        let ty = TensorMap::element(map.data_type).filter(|ty| ty.size() == map.strides[0]);
        let ty = ty.filter(|_| (map.pixels != 0) == self.offsets.is_some());
        let ty = ty.ok_or_else(|| stop(lane, FaultKind::IllegalAddress(address)))?;
        if !shared.is_multiple_of(ALIGNMENT) {
            return Err(stop(lane, FaultKind::Misaligned(shared)));
        }
        let number = |all: &[Value], axis: usize| all.get(axis).map_or(0, |&at| context.registers.get(at, lane) as i64);
        let corner = from_fn(|axis| number(&self.corner, axis));
        let runs = match &self.offsets {
            None => tile_runs(&map, corner),
            Some(offsets) => im2col::column_runs(&map, self.corner.len(), corner, from_fn(|it| number(offsets, it))),
        };
        Ok(Transfer { issue, map, ty, runs })
    }
}

impl Lowering<'_> {
    pub(super) fn tensor_copy(&mut self, it: &Instruction, copy: BulkCopy) -> Option<()> {
        let (tile, shared, rest) = match &it.operands[..] {
            [shared, Operand::Coordinates(tile), rest @ ..] | [Operand::Coordinates(tile), shared, rest @ ..] => {
                (tile, shared, rest)
            }
            _ => return None,
        };
        let [map, corner] = &tile[..] else { return None };
        let corner = self.sources(corner, Type::S32)?.into_iter().map(|span| Value::new(span, Type::S32)).collect();
        let offsets = match copy.tensor? {
            TensorMode::Tile => None,
            TensorMode::Im2col => Some(self.sources(rest.get(1)?, Type::U16)?),
            TensorMode::Im2colNoOffsets => Some(Vec::new()),
            _ => return None,
        };
        let offsets = offsets.map(|spans| spans.into_iter().map(|span| Value::new(span, Type::U16)).collect());
        let tile = Tile { map: self.value(map, Type::U64)?, corner, offsets };
        match copy.completion {
            Completion::Group(_) => self.tensor_store(it, copy, tile, shared),
            Completion::Mbarrier => self.tensor_load(copy, tile, shared, rest),
        }
    }

    /// `tensormap.cp_fenceproxy`. All lanes name the same bytes.
    pub(super) fn copy_tensor_map(&mut self, operands: &[Operand]) -> Option<()> {
        let [to, from, Operand::Constant(Constant::Int(size @ 128))] = operands else { return None };
        self.converge();
        let (to, from, size) = (self.address(to, Space::Global)?, self.address(from, Space::Shared)?, *size as u64);
        self.step(move |context, lanes| {
            let lane = lanes.trailing_zeros() as usize;
            (0..size).step_by(8).try_for_each(|offset| {
                let bits = context.read(from.space, context.address(&from, lane).wrapping_add(offset), 8, lane)?;
                context.write(to.space, context.address(&to, lane).wrapping_add(offset), &bits.to_le_bytes(), lane)
            })
        });
        Some(())
    }

    fn tensor_load(&mut self, copy: BulkCopy, tile: Tile, to: &Operand, rest: &[Operand]) -> Option<()> {
        let (sides, line) = ([self.address(to, copy.to)?, self.address(rest.first()?, copy.to)?], self.line);
        let mask = rest.get(1 + usize::from(tile.offsets.is_some()));
        let ranks = if copy.is_multicast { Some(self.value(mask?, Type::U16)?) } else { None };
        self.step(move |context, lanes| {
            each(lanes).try_for_each(|lane| {
                let named = sides.map(|at| (at.space, context.address(&at, lane)));
                let targets =
                    destinations(context, ranks, lane).map(|placed| named.map(|(space, at)| placed(space, at)));
                tile.read(context, named[0].1, Issue { copy, lane, line })?.load(context, &Vec::from_iter(targets))
            })
        });
        Some(())
    }

    fn tensor_store(&mut self, it: &Instruction, copy: BulkCopy, tile: Tile, from: &Operand) -> Option<()> {
        let (from, name, line) = (self.address(from, Space::Shared)?, it.mnemonic.to_string(), self.line);
        self.step(move |context, lanes| {
            each(lanes).try_for_each(|lane| {
                let start = context.address(&from, lane);
                let transfer = tile.read(context, start, Issue { copy, lane, line })?;
                let reduction = copy.reduction.map(|operation| {
                    let update = update(operation, transfer.ty).filter(|_| transfer.ty.size() > 1);
                    update.ok_or_else(|| stop(lane, FaultKind::Unsupported(name.clone())))
                });
                transfer.store(context, (from.space, start), reduction.transpose()?.as_ref())
            })
        });
        Some(())
    }
}
