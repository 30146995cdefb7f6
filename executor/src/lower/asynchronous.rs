//! `cp.async`, bulk copies and reductions, `st.async` and `red.async`. Each is done by the time its instruction is, so
//! waiting for one takes no time.

use ptxsan_ptx::op::{Access, AccessKind, AtomicOp, BulkCopy, Completion, Extent, Space};
use ptxsan_ptx::{Constant, Instruction, Operand, Type};

use super::Lowering;
use super::atomic::{Update, modify};
use super::mbarrier::{in_shared, update};
use crate::FaultKind;
use crate::context::{Context, Stop, stop};
use crate::memory::in_block;
use crate::registers::{Predicate, Value, each};

/// Bytes in a piece of a bulk copy.
const CHUNK: usize = 16;

/// Reads the first `filled` of `size` bytes for one lane. The rest are zero.
fn fetch(
    context: &mut Context<'_>,
    (space, address): (Space, u64),
    size: usize,
    filled: usize,
    lane: usize,
) -> Result<[u8; CHUNK], Stop> {
    let mut bytes = [0; CHUNK];
    if filled == size {
        let source = context.pointer(space, address, size as u32, AccessKind::Read, lane)?;
        // SAFETY: `pointer` vouches for `size` bytes, and the slice has as many.
        unsafe { source.copy_to_nonoverlapping(bytes[..size].as_mut_ptr(), size) };
    } else if filled > 0 && !address.is_multiple_of(size as u64) {
        return Err(stop(lane, FaultKind::Misaligned(address)));
    } else {
        for (offset, byte) in (0..).zip(&mut bytes[..filled]) {
            *byte = context.read(space, address.wrapping_add(offset), 1, lane)? as u8;
        }
    }
    Ok(bytes)
}

/// The size operand of a bulk operation, which must be a multiple of `unit`.
fn bulk_size(context: &Context<'_>, size: Value, unit: u64, lane: usize) -> Result<u64, Stop> {
    match context.registers.get(size, lane) {
        size if size.is_multiple_of(unit) => Ok(size),
        size => Err(stop(lane, FaultKind::InvalidSize { size, unit })),
    }
}

/// For each block that a copy goes to, what becomes of the addresses that it names. `ranks` is a multicast's mask.
pub fn destinations(
    context: &Context<'_>,
    ranks: Option<Value>,
    lane: usize,
) -> impl Iterator<Item = impl Fn(Space, u64) -> (Space, u64) + use<>> + use<> {
    each(ranks.map_or(1, |ranks| context.registers.get(ranks, lane) as u32)).map(move |rank| {
        move |space, address: u64| match ranks {
            Some(_) => (Space::Cluster, in_block(address as u32, rank as u32).into()),
            None => (space, address),
        }
    })
}

/// What a bulk operation does with the bytes that it has read.
enum Delivery {
    Copy,
    /// Copies the bytes of each chunk whose bits are set.
    Masked(Value),
    /// With the size of an element.
    Reduce(Update, usize),
}

impl Delivery {
    /// Moves one chunk.
    fn deliver(&self, context: &mut Context<'_>, [to, from]: [(Space, u64); 2], by: (usize, u32)) -> Result<(), Stop> {
        let (lane, bytes) = (by.0, &fetch(context, from, CHUNK, CHUNK, by.0)?);
        let target = context.pointer(to.0, to.1, CHUNK as u32, AccessKind::Write, lane)?;
        match self {
            Self::Copy => {
                // SAFETY: `pointer` vouches for a whole chunk.
                unsafe { target.cast::<[u8; CHUNK]>().write(*bytes) };
                context.define_bytes(to, CHUNK as u64);
                context.copy_shadows(to, from, CHUNK as u64, None, by);
            }
            Self::Masked(mask) => {
                for at in each(context.registers.get(*mask, lane) as u32) {
                    // SAFETY: the mask has 16 bits, so this is within the chunk.
                    unsafe { target.add(at).write(bytes[at]) };
                    let [to, from] = [to, from].map(|(space, start)| (space, start + at as u64));
                    context.define_bytes(to, 1);
                    context.copy_shadows(to, from, 1, None, by);
                }
            }
            Self::Reduce(update, size) => {
                context.copy_shadows(to, from, CHUNK as u64, Some(*size as u32), by);
                let (elements, is_global) = (u128::from_le_bytes(*bytes), to.0 == Space::Global);
                for at in (0..CHUNK).step_by(*size) {
                    let operand = (elements >> (8 * at)) as u64 & u64::MAX >> (64 - 8 * size);
                    // SAFETY: the chunk is aligned, and is a whole number of elements.
                    unsafe {
                        modify(target.add(at), *size as u32, is_global, |old| update(old, [operand; 2], is_global))
                    };
                }
            }
        }
        Ok(())
    }
}

impl Lowering<'_> {
    pub(super) fn async_copy(&mut self, it: &Instruction) -> Option<()> {
        let [to, from] = it.memory_effects(self.body)?[..] else { return None };
        let (bytes, never) = (Operand::int(from.width as i64), Predicate::TRUE.negated_if(true));
        let (filled, ignored) = match from.extent {
            Extent::Prefix(filled) => (filled, never),
            Extent::Unless(ignored) => (&bytes, self.predicate(ignored)?),
            _ => (&bytes, never),
        };
        let (filled, size, line) = (self.value(filled, Type::U32)?, from.width as usize, self.line);
        let (to, from) = (self.address(to.address, to.space)?, self.address(from.address, from.space)?);
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let is_ignored = context.registers.test(ignored) >> lane & 1 == 1;
                let filled = if is_ignored { 0 } else { size.min(context.registers.get(filled, lane) as usize) };
                let [target, source] = [to, from].map(|at| (at.space, context.address(&at, lane)));
                let bytes = fetch(context, source, size, filled, lane)?;
                context.write(target.0, target.1, &bytes[..size], lane)?;
                context.copy_shadows(target, source, filled as u64, None, (lane, line));
            }
            Ok(())
        });
        Some(())
    }

    /// `cp.async.bulk` and `cp.reduce.async.bulk`
    pub(super) fn bulk_copy(&mut self, operands: &[Operand], copy: BulkCopy) -> Option<()> {
        let ([to, from, size, rest @ ..], false) = (operands, copy.ignores_edges) else { return None };
        let (to, from, size) =
            (self.address(to, copy.to)?, self.address(from, copy.from)?, self.value(size, Type::U32)?);
        let barrier =
            if copy.completion == Completion::Mbarrier { Some(self.address(rest.first()?, copy.to)?) } else { None };
        let ranks = if copy.is_multicast { Some(self.value(rest.get(1)?, Type::U16)?) } else { None };
        let delivery = if let Some(op) = copy.reduction {
            let ty = copy.ty.filter(|ty| matches!(ty.size(), 2 | 4 | 8))?;
            Delivery::Reduce(super::atomic::update(op, ty)?, ty.size() as usize)
        } else if copy.has_byte_mask {
            Delivery::Masked(self.value(rest.last()?, Type::U16)?)
        } else {
            Delivery::Copy
        };
        let line = self.line;
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let (size, source) = (bulk_size(context, size, CHUNK as u64, lane)?, context.address(&from, lane));
                for placed in destinations(context, ranks, lane) {
                    let (space, target) = placed(to.space, context.address(&to, lane));
                    for offset in (0..size).step_by(CHUNK) {
                        let chunks =
                            [(space, target), (from.space, source)].map(|(space, at)| (space, at.wrapping_add(offset)));
                        delivery.deliver(context, chunks, (lane, line))?;
                    }
                    if let Some(barrier) = &barrier {
                        let barrier = placed(barrier.space, context.address(barrier, lane));
                        update(context, barrier, lane, |state| state.transactions -= size as i64)?;
                    }
                }
            }
            Ok(())
        });
        Some(())
    }

    /// `st.async` and `red.async`: the ordinary access, and then a signal to the barrier if there is one.
    pub(super) fn async_store(&mut self, operands: &[Operand], op: Option<AtomicOp>, access: Access) -> Option<()> {
        let (operands, barrier) = operands.split_at_checked(2)?;
        match op {
            Some(op) => self.atomic(&Operand::Sink, operands, op, access)?,
            None => self.store(operands, access)?,
        }
        let [barrier] = barrier else { return Some(()) };
        let (at, size) = (self.address(barrier, access.space)?, access.size());
        self.step(move |context, lanes| {
            each(lanes).try_for_each(|lane| {
                let barrier = in_shared(context, &at, Space::Cluster, lane)?;
                update(context, barrier, lane, |state| state.transactions -= size as i64).map(drop)
            })
        });
        Some(())
    }

    /// `st.bulk`
    pub(super) fn zero_fill(&mut self, operands: &[Operand], space: Space) -> Option<()> {
        let [to, size, Operand::Constant(Constant::Int(0))] = operands else { return None };
        let size = self.value(size, Type::U64).or_else(|| self.value(size, Type::U32))?;
        let to = self.address(to, space)?;
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let (space, address) = in_shared(context, &to, Space::Shared, lane)?;
                for offset in (0..bulk_size(context, size, 8, lane)?).step_by(8) {
                    context.write(space, address.wrapping_add(offset), &[0; 8], lane)?;
                }
            }
            Ok(())
        });
        Some(())
    }
}
