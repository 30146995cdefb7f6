//! `cp.async`, bulk copies and reductions, `st.async` and `red.async`. Each is done by the time its instruction is, so
//! waiting for one takes no time.

use ptxsan_ptx::{Constant, Instruction, Operand, Type};

use super::access::is_plain;
use super::atomic::{OPERATIONS, Update, modify};
use super::mbarrier::{in_shared, update};
use super::operands::space_of;
use super::{Decoder, last_type, one_of};
use crate::FaultKind;
use crate::context::{Context, Stop, stop};
use crate::memory::{Access, Space, in_block};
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
        let source = context.pointer(space, address, size as u32, Access::Read, lane)?;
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
    fn deliver(
        &self,
        context: &mut Context<'_>,
        to: (Space, u64),
        bytes: &[u8; CHUNK],
        lane: usize,
    ) -> Result<(), Stop> {
        let target = context.pointer(to.0, to.1, CHUNK as u32, Access::Write, lane)?;
        match self {
            // SAFETY: `pointer` vouches for a whole chunk.
            Self::Copy => unsafe { target.cast::<[u8; CHUNK]>().write(*bytes) },
            Self::Masked(mask) => {
                for at in each(context.registers.get(*mask, lane) as u32) {
                    // SAFETY: the mask has 16 bits, so this is within the chunk.
                    unsafe { target.add(at).write(bytes[at]) };
                }
            }
            Self::Reduce(update, size) => {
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

impl Decoder<'_> {
    pub(super) fn async_copy(&mut self, it: &Instruction) -> Option<()> {
        if one_of(it, "commit_group wait_group wait_all prefetch").is_some() {
            return Some(());
        } else if it.has("tensor") {
            return self.tensor_copy(it);
        } else if it.has("bulk") {
            return self.bulk_copy(it);
        } else if it.has("mbarrier") {
            let (at, arrivals) = (self.address(it.operands.first()?, space_of(it)?)?, i64::from(it.has("noinc")));
            self.step(move |context, lanes| {
                each(lanes).try_for_each(|lane| {
                    let barrier = in_shared(context, &at, Space::Shared, lane)?;
                    update(context, barrier, lane, |state| state.pending -= arrivals).map(drop)
                })
            });
            return Some(());
        }
        is_plain(it, "async").then_some(())?;
        let operands = &it.operands[..it.operands.len().saturating_sub(it.has("L2::cache_hint").into())];
        let [to, from, size @ Operand::Constant(Constant::Int(bytes @ (4 | 8 | 16))), rest @ ..] = operands else {
            return None;
        };
        let (to, from) = (self.address(to, Space::Shared)?, self.address(from, Space::Global)?);
        let (filled, ignored) = match rest {
            [flag @ (Operand::Register(_) | Operand::Not(_))] if let Some(ignored) = self.predicate(flag) => {
                (size, ignored)
            }
            _ => (rest.first().unwrap_or(size), Predicate::TRUE.negated_if(true)),
        };
        let (filled, size) = (self.value(filled, Type::U32)?, *bytes as usize);
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let is_ignored = context.registers.test(ignored) >> lane & 1 == 1;
                let filled = if is_ignored { 0 } else { size.min(context.registers.get(filled, lane) as usize) };
                let bytes = fetch(context, (from.space, context.address(&from, lane)), size, filled, lane)?;
                context.write(to.space, context.address(&to, lane), &bytes[..size], lane)?;
            }
            Ok(())
        });
        Some(())
    }

    /// `cp.async.bulk` and `cp.reduce.async.bulk`
    fn bulk_copy(&mut self, it: &Instruction) -> Option<()> {
        is_plain(it, &format!("{OPERATIONS} async bulk reduce noftz mbarrier bulk_group multicast cp_mask"))
            .then_some(())?;
        let spaces = it.modifiers().filter_map(|word| match word {
            "global" => Some(Space::Global),
            "shared::cluster" => Some(Space::Cluster),
            _ => word.starts_with("shared").then_some(Space::Shared),
        });
        let ([to, from, size, rest @ ..], &[to_space, from_space]) =
            (&it.operands[..], &spaces.collect::<Vec<_>>()[..])
        else {
            return None;
        };
        let (to, from, size) =
            (self.address(to, to_space)?, self.address(from, from_space)?, self.value(size, Type::U32)?);
        let barrier = if it.has("bulk_group") { None } else { Some(self.address(rest.first()?, to_space)?) };
        let ranks = if it.has("multicast::cluster") { Some(self.value(rest.get(1)?, Type::U16)?) } else { None };
        let delivery = if it.has("reduce") {
            let ty = last_type(it).filter(|ty| matches!(ty.size(), 2 | 4 | 8))?;
            Delivery::Reduce(super::atomic::update(one_of(it, OPERATIONS)?, ty)?, ty.size() as usize)
        } else if it.has("cp_mask") {
            Delivery::Masked(self.value(rest.last()?, Type::U16)?)
        } else {
            Delivery::Copy
        };
        self.step(move |context, lanes| {
            for lane in each(lanes) {
                let (size, source) = (bulk_size(context, size, CHUNK as u64, lane)?, context.address(&from, lane));
                for placed in destinations(context, ranks, lane) {
                    let (space, target) = placed(to.space, context.address(&to, lane));
                    for offset in (0..size).step_by(CHUNK) {
                        let bytes = fetch(context, (from.space, source.wrapping_add(offset)), CHUNK, CHUNK, lane)?;
                        delivery.deliver(context, (space, target.wrapping_add(offset)), &bytes, lane)?;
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
    pub(super) fn async_store(&mut self, it: &Instruction) -> Option<()> {
        let words = it.mnemonic.split('.').filter(|word| *word != "async" && !word.starts_with("mbarrier"));
        let (operands, barrier) = it.operands.split_at_checked(2)?;
        let plain =
            Instruction { mnemonic: words.collect::<Vec<_>>().join(".").into(), operands: operands.into(), ..*it };
        if it.opcode() == "st" { self.store(&plain) } else { self.atomic(&plain) }?;
        let [barrier] = barrier else { return Some(()) };
        let (at, size) = (self.address(barrier, space_of(it)?)?, last_type(it)?.size() * u64::from(it.vector()));
        self.step(move |context, lanes| {
            each(lanes).try_for_each(|lane| {
                let barrier = in_shared(context, &at, Space::Cluster, lane)?;
                update(context, barrier, lane, |state| state.transactions -= size as i64).map(drop)
            })
        });
        Some(())
    }

    /// `st.bulk`
    pub(super) fn bulk_zero(&mut self, it: &Instruction) -> Option<()> {
        let [to, size, Operand::Constant(Constant::Int(0))] = &it.operands[..] else { return None };
        let size = self.value(size, Type::U64).or_else(|| self.value(size, Type::U32))?;
        let to = self.address(to, space_of(it)?)?;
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
