//! `cp.async`, bulk copies and reductions, `st.async` and `red.async`. Each is done by the time its instruction is, so
//! waiting for one takes no time.

use ptxsan_ptx::op::{Access, AccessKind, AtomicOp, BulkCopy, Completion, Extent, Space};
use ptxsan_ptx::{Constant, Instruction, Operand, Type};

use super::Lowering;
use super::atomic::{Update, modify};
use super::mbarrier::{in_shared, update};
use crate::FaultKind;
use crate::bulk::{Issue, Pointer};
use crate::code::vectorized;
use crate::context::{Context, Stop, stop};
use crate::memory::{Address, Located, in_block};
use crate::registers::{LANES, Mask, Predicate, Value, each, lanes_where};

/// Bytes in a piece of a bulk copy.
const CHUNK: usize = 16;

/// Moves `size` bytes for each of `lanes` between memory and its chunk.
#[inline(always)]
fn move_chunks(
    context: &mut Context<'_>,
    (at, access): (&Address, AccessKind),
    size: usize,
    chunks: &mut [[u8; CHUNK]; LANES],
    mut lanes: Mask,
) -> Result<(), Stop> {
    let mut place = Located::NOWHERE;
    while lanes != 0 {
        context.locate(at, size as u32, access, lanes, &mut place)?;
        for lane in each(place.lanes) {
            let sides = (place.pointer::<u8>(lane), chunks[lane].as_mut_ptr());
            let (from, to) = if access == AccessKind::Read { sides } else { (sides.1, sides.0) };
            // SAFETY: `locate` vouches for `size` bytes, and a chunk has as many.
            unsafe {
                if size == CHUNK {
                    from.copy_to_nonoverlapping(to, CHUNK)
                } else {
                    from.copy_to_nonoverlapping(to, size.min(CHUNK))
                }
            };
        }
        lanes &= !place.lanes;
    }
    Ok(())
}

fn aligned(pointer: Pointer, size: usize, lane: usize) -> Result<Pointer, Stop> {
    if pointer.1.is_multiple_of(size as u64) { Ok(pointer) } else { Err(stop(lane, FaultKind::Misaligned(pointer.1))) }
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
    /// `bytes` have been read from `from`.
    fn deliver(
        &self,
        context: &mut Context<'_>,
        [to, from]: [Pointer; 2],
        bytes: &[u8],
        issue: Issue,
    ) -> Result<(), Stop> {
        let (lane, at) =
            (issue.lane, |(space, start): Pointer, offset: usize| (space, start.wrapping_add(offset as u64)));
        match self {
            Self::Copy => {
                context.write_run(to, bytes, lane)?;
                context.copy_shadows(to, from, bytes.len() as u64, None, issue.by());
            }
            Self::Masked(mask) => {
                let mask = context.registers.get(*mask, lane);
                for offset in (0..bytes.len()).filter(|offset| mask >> (offset % CHUNK) & 1 == 1) {
                    context.write_run(at(to, offset), &bytes[offset..=offset], lane)?;
                    context.copy_shadows(at(to, offset), at(from, offset), 1, None, issue.by());
                }
            }
            &Self::Reduce(ref update, size) => {
                context.copy_shadows(to, from, bytes.len() as u64, Some(size as u32), issue.by());
                for (offset, element) in (0..).step_by(size).zip(bytes.chunks_exact(size)) {
                    let operand = element.iter().rev().fold(0, |bits, &byte| bits << 8 | u64::from(byte));
                    let cell = context.pointer(to.0, at(to, offset).1, size as u32, AccessKind::Write, lane)?;
                    let is_global = to.0 == Space::Global;
                    // SAFETY: `pointer` vouches for one aligned element, of a size that `modify` takes.
                    unsafe { modify(cell, size as u32, is_global, |old| update(old, [operand; 2], is_global)) };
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
        self.push(vectorized(
            #[inline(always)]
            move |context, lanes| {
                let (counts, mut chunks) = (*context.registers.row(filled.slot), [[0; CHUNK]; LANES]);
                let reading = lanes & !context.registers.test(ignored) & lanes_where(|lane| counts.0[lane] != 0);
                let whole = reading & lanes_where(|lane| counts.0[lane] >= size as u32);
                move_chunks(context, (&from, AccessKind::Read), size, &mut chunks, whole)?;
                for lane in each(reading & !whole) {
                    let (source, mut bytes) =
                        (aligned((from.space, context.address(&from, lane)), size, lane)?, Vec::new());
                    context.read_run(source, counts.0[lane].into(), &mut bytes, lane)?;
                    chunks[lane][..bytes.len()].copy_from_slice(&bytes);
                }
                move_chunks(context, (&to, AccessKind::Write), size, &mut chunks, lanes)?;
                if context.tracker.is_some() {
                    context.scan::<true>(&to, size as u32, if context.is_all_defined(&to) { 0 } else { lanes });
                    for lane in each(context.scan::<false>(&from, size as u32, reading)) {
                        let [to, from] = [to, from].map(|at| (at.space, context.address(&at, lane)));
                        context.copy_shadows(to, from, counts.0[lane].min(size as u32).into(), None, (lane, line));
                    }
                }
                Ok(())
            },
        ));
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
                let (issue, size, mut bytes) =
                    (Issue { copy, lane, line }, bulk_size(context, size, CHUNK as u64, lane)?, Vec::new());
                let source = aligned((from.space, context.address(&from, lane)), CHUNK, lane)?;
                context.read_run(source, size, &mut bytes, lane)?;
                for (index, placed) in destinations(context, ranks, lane).enumerate() {
                    let target = aligned(placed(to.space, context.address(&to, lane)), CHUNK, lane)?;
                    let barrier = barrier.map(|at| placed(at.space, context.address(&at, lane)));
                    delivery.deliver(context, [target, source], &bytes, issue)?;
                    if !copy.has_byte_mask {
                        barrier.inspect(|&barrier| context.tell_signal(issue, barrier));
                        context.tell_read(issue, source, if index == 0 { size } else { 0 });
                        context.tell_write(issue, target, &bytes);
                    }
                    if let Some(barrier) = barrier {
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
