//! `cp.async.bulk.tensor` and `cp.reduce.async.bulk.tensor`, on tiles. Like the other copies, they are done at once.

use ptxsan_ptx::op::{AccessKind, AtomicOp, BulkCopy, Completion, Space, TensorMode};
use ptxsan_ptx::{Constant, Instruction, Operand, Type};

use super::asynchronous::destinations;
use super::atomic::{modify, update};
use super::{Lowering, mbarrier};
use crate::context::{Context, Stop, stop};
use crate::float::Format;
use crate::registers::{Value, each};
use crate::{FaultKind, TensorMap};

/// A tile starts on a multiple of this in shared memory.
const ALIGNMENT: u64 = 128;

/// For each element of the tile at `corner`, its address in shared memory, and in the tensor unless it is outside.
fn elements(map: TensorMap, corner: [i64; 5], shared: u64) -> impl Iterator<Item = (u64, Option<u64>)> {
    let counts = [0, 1, 2, 3, 4].map(|axis| u64::from(map.tile[axis].div_ceil(map.steps[axis].max(1))));
    (0..counts.into_iter().fold(1, u64::saturating_mul)).map(move |index| {
        let (mut rest, mut global) = (index, Some(map.address));
        for axis in 0..5 {
            let at = corner[axis] + (rest % counts[axis] * u64::from(map.steps[axis])) as i64;
            let inside = global.filter(|_| (0..=map.last[axis].into()).contains(&at));
            global = inside.map(|address| address.wrapping_add(map.strides[axis].wrapping_mul(at as u64)));
            rest /= counts[axis];
        }
        let address = shared.wrapping_add(index.wrapping_mul(map.strides[0]));
        (address ^ (address >> 3 & u64::from(map.swizzle.wrapping_sub(16) & 0x70)), global)
    })
}

/// A tensor map's address and a tile's corner.
struct Tile {
    map: Value,
    corner: Vec<Value>,
}

impl Tile {
    fn read(&self, context: &mut Context<'_>, shared: u64, lane: usize) -> Result<(TensorMap, Type, [i64; 5]), Stop> {
        let address = context.registers.get(self.map, lane);
        let map: TensorMap = context.descriptor(address, lane)?;
        let ty = TensorMap::element(map.data_type).filter(|ty| ty.size() == map.strides[0]);
        let ty = ty.ok_or_else(|| stop(lane, FaultKind::IllegalAddress(address)))?;
        if !shared.is_multiple_of(ALIGNMENT) {
            return Err(stop(lane, FaultKind::Misaligned(shared)));
        }
        let coordinate = |axis| self.corner.get(axis).map_or(0, |&at| context.registers.get(at, lane) as i64);
        Ok((map, ty, std::array::from_fn(coordinate)))
    }
}

impl Lowering<'_> {
    pub(super) fn tensor_copy(&mut self, it: &Instruction, copy: BulkCopy) -> Option<()> {
        (copy.tensor == Some(TensorMode::Tile)).then_some(())?;
        let (tile, shared, rest) = match &it.operands[..] {
            [shared, Operand::Coordinates(tile), rest @ ..] | [Operand::Coordinates(tile), shared, rest @ ..] => {
                (tile, shared, rest)
            }
            _ => return None,
        };
        let [map, corner] = &tile[..] else { return None };
        let corner = self.sources(corner, Type::S32)?.into_iter().map(|span| Value::new(span, Type::S32)).collect();
        let tile = Tile { map: self.value(map, Type::U64)?, corner };
        match copy.completion {
            Completion::Group(_) => self.tensor_store(it, copy.reduction, tile, shared),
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
        let (to, barrier) = (self.address(to, copy.to)?, self.address(rest.first()?, copy.to)?);
        let ranks = if copy.is_multicast { Some(self.value(rest.get(1)?, Type::U16)?) } else { None };
        let line = self.line;
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                for placed in destinations(context, ranks, lane) {
                    let (space, start) = placed(to.space, context.address(&to, lane));
                    let (map, ty, corner) = tile.read(context, start, lane)?;
                    let fill = Format::of(ty).filter(|_| map.fills_with_nan == 1).map_or(0, |(format, _)| format.nan());
                    let mut bytes = 0;
                    for (target, source) in elements(map, corner, start) {
                        let bits =
                            source.map_or(Ok(fill), |at| context.read(Space::Global, at, ty.size() as u32, lane))?;
                        context.write(space, target, &bits.to_le_bytes()[..ty.size() as usize], lane)?;
                        source.inspect(|&at| {
                            context.copy_shadows((space, target), (Space::Global, at), ty.size(), None, (lane, line))
                        });
                        bytes += ty.size() as i64;
                    }
                    let barrier = placed(barrier.space, context.address(&barrier, lane));
                    mbarrier::update(context, barrier, lane, |state| state.transactions -= bytes)?;
                }
            }
            Ok(())
        });
        Some(())
    }

    fn tensor_store(
        &mut self,
        it: &Instruction,
        operation: Option<AtomicOp>,
        tile: Tile,
        from: &Operand,
    ) -> Option<()> {
        let (from, name, line) = (self.address(from, Space::Shared)?, it.mnemonic.to_string(), self.line);
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let start = context.address(&from, lane);
                let (map, ty, corner) = tile.read(context, start, lane)?;
                let reduction = operation.map(|operation| update(operation, ty).filter(|_| ty.size() > 1));
                let reduction = reduction
                    .map(|update| update.ok_or_else(|| stop(lane, FaultKind::Unsupported(name.clone()))))
                    .transpose()?;
                let size = ty.size() as u32;
                for (source, target) in elements(map, corner, start) {
                    let bits = context.read(from.space, source, size, lane)?;
                    match (target, &reduction) {
                        (None, _) => {}
                        (Some(at), None) => {
                            context.write(Space::Global, at, &bits.to_le_bytes()[..size as usize], lane)?
                        }
                        (Some(at), Some(update)) => {
                            let cell = context.pointer(Space::Global, at, size, AccessKind::Write, lane)?;
                            // SAFETY: `pointer` vouches for one aligned element, which is not a single byte.
                            unsafe { modify(cell, size, true, |old| update(old, [bits; 2], true)) };
                        }
                    }
                    let element = reduction.as_ref().map(|_| size);
                    target.inspect(|&at| {
                        context.copy_shadows(
                            (Space::Global, at),
                            (from.space, source),
                            size.into(),
                            element,
                            (lane, line),
                        )
                    });
                }
            }
            Ok(())
        });
        Some(())
    }
}
