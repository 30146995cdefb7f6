//! The step that tells an [observer](crate::observer) which bytes an instruction touches, and what it stores there.

use ptxsan_ptx::op::{AccessKind, AtomicOp, Extent, MemoryEffect, Order, Scope, Space};
use ptxsan_ptx::{Instruction, Op, Operand, Type};

use super::Lowering;
use super::events::Side;
use crate::code::widely_vectorized;
use crate::context::Context;
use crate::memory::{Address, RANK_SHIFT, in_block};
use crate::observer::{Event, Location, MemoryAccess, loads_imported_constant};
use crate::registers::{LANES, Mask, Predicate, Row, Slot, Value, each};

/// The bytes of an access, for one lane.
enum Size {
    Fixed(u32),
    AtMost(Value, u32),
    Unless(Predicate, u32),
}

impl Size {
    fn of(&self, context: &Context<'_>, lane: usize) -> u32 {
        match *self {
            Self::Fixed(size) => size,
            Self::AtMost(size, most) => context.registers.get(size, lane).min(most.into()) as u32,
            Self::Unless(ignores, size) => size * (!context.registers.test(ignores) >> lane & 1),
        }
    }
}

/// Where the bytes of a write are found.
enum Stored {
    Nowhere,
    Rows(Vec<Slot>),
    /// In memory, once the instruction has run.
    Memory,
}

/// Puts the `size` bytes of each lane side by side.
#[inline(always)]
fn pack(context: &Context<'_>, rows: &[Slot], size: usize, bytes: &mut Vec<u8>) {
    bytes.resize(LANES * size, 0);
    match (rows, size) {
        (&[row], 1) => bytes.iter_mut().zip(context.registers.row(row).0).for_each(|(byte, word)| *byte = word as u8),
        (&[row], 2) => {
            let halves = bytes.as_chunks_mut().0.iter_mut();
            halves.zip(context.registers.row(row).0).for_each(|(half, word)| *half = (word as u16).to_le_bytes());
        }
        (&[row], _) => bytes.copy_from_slice(bytemuck::bytes_of(context.registers.row(row))),
        _ => {
            for (index, &row) in rows.iter().enumerate() {
                let words = bytes.as_chunks_mut().0[index..].iter_mut().step_by(rows.len());
                words.zip(context.registers.row(row).0).for_each(|(to, word)| *to = word.to_le_bytes());
            }
        }
    }
}

/// Appends `size` bytes of memory.
fn read_back(
    context: &mut Context<'_>,
    (space, address): (Space, u64),
    size: usize,
    bytes: &mut Vec<u8>,
) -> Option<()> {
    let unit = 1 << (address | size as u64 | 16).trailing_zeros();
    for offset in (0..size as u64).step_by(unit) {
        let source = context.pointer(space, address.wrapping_add(offset), unit as u32, AccessKind::Read, 0).ok()?;
        // SAFETY: `pointer` vouches for that many bytes, and the slice lasts no longer than the copy.
        bytes.extend_from_slice(unsafe { std::slice::from_raw_parts(source, unit) });
    }
    Some(())
}

/// Whether what it writes is known only from memory, once it has run.
fn is_read_back(it: &Instruction, effect: &MemoryEffect<'_>) -> bool {
    effect.kind == AccessKind::Write && !effect.is_mbarrier && !matches!(it.op(), Op::Store(_))
}

impl Lowering<'_> {
    pub(super) fn access_event(&mut self, it: &Instruction, effect: MemoryEffect<'_>, side: Side) -> Option<()> {
        let is_unobserved = matches!(effect.space, Space::Param | Space::Const | Space::Local)
            || loads_imported_constant(self.body, it);
        if is_unobserved || is_read_back(it, &effect) != (side == Side::After) {
            return Some(());
        }
        let at = self.address(effect.address, effect.space)?;
        if self.defer_read(at) { Some(()) } else { self.tell_access(it, effect, at) }
    }

    pub(super) fn tell_access(&mut self, it: &Instruction, effect: MemoryEffect<'_>, at: Address) -> Option<()> {
        let MemoryEffect { mut kind, mut order, mut scope, completion, is_mbarrier, .. } = effect;
        let op = it.op();
        match (op, it.sources()) {
            (Op::Load(access), _) if access.is_uncached => (order, scope) = (Order::Volatile, Some(Scope::Sys)),
            (Op::Atomic(AtomicOp::Add | AtomicOp::Or | AtomicOp::Xor, _), [_, value, ..])
                if *value == Operand::int(0) =>
            {
                kind = if order.releases() { kind } else { AccessKind::Read };
            }
            _ => {}
        }
        let stored = match (op, &it.operands[..]) {
            (Op::Store(access), [_, value, ..]) => {
                let values = self.sources(value, access.ty)?;
                Stored::Rows(self.packed(&values, access.ty)?)
            }
            _ if is_read_back(it, &effect) => Stored::Memory,
            _ => Stored::Nowhere,
        };
        let (width, mut lines) = (effect.width as u32, None);
        let size = match effect.extent {
            Extent::Fixed => Size::Fixed(width),
            Extent::Prefix(size) => Size::AtMost(self.value(size, Type::U32)?, width),
            Extent::Bytes(size) => Size::AtMost(self.value(size, Type::U32)?, 1 << RANK_SHIFT),
            Extent::Unless(ignores) => Size::Unless(self.predicate(ignores)?, width),
            Extent::Lines { count, length, stride, element_bits } => {
                let stride = self.value(stride.unwrap_or(&Operand::int(length as i64)), Type::U32)?;
                lines = Some((count, stride, element_bits));
                Size::Fixed((length * element_bits / 8) as u32)
            }
        };
        let (line, result) = (self.line, self.uses.of_result(it));
        // Each line of a matrix counts as the access of one lane.
        let givers =
            Mask::MAX >> (Mask::BITS - lines.map_or(effect.lanes, |(count, ..)| count as u32).clamp(1, Mask::BITS));
        let asks_for_host = kind != AccessKind::Read || scope.is_some();
        self.push(widely_vectorized(
            #[inline(always)]
            move |context, lanes| {
                let ([mut low, mut high], mut left) = (context.addresses(&at), lanes & givers);
                if let Some((_, stride, bits)) = lines {
                    for lane in each(left) {
                        let step = context.registers.get(stride, lane) * bits / 8;
                        let address = context.address(&at, lane).wrapping_add(step * lane as u64);
                        (low.0[lane], high.0[lane]) = (address as u32, (address >> 32) as u32);
                    }
                }
                let address = |lane: usize| u64::from(high.0[lane]) << 32 | u64::from(low.0[lane]);
                while let Some(first) = each(left).next() {
                    let (location, own_size) = (context.location(at.space, address(first)), size.of(context, first));
                    let mut alike = if at.wide { high.alike(left, !0) } else { left };
                    if !matches!(size, Size::Fixed(_)) {
                        alike =
                            each(alike).filter(|&it| size.of(context, it) == own_size).fold(0, |all, it| all | 1 << it);
                    }
                    let mut in_shared = None;
                    let base = match location {
                        Some(Location::Shared { rank, .. }) => {
                            if context.cluster.shared.len() > 1 {
                                alike = low.alike(alike, !0 << RANK_SHIFT);
                            }
                            in_shared = Some(Row::from_fn(|lane| in_block(low.0[lane], 0)));
                            Some(Location::Shared { rank, offset: 0 })
                        }
                        _ => location.map(|_| Location::Global(u64::from(high.0[first]) << 32)),
                    };
                    left &= !alike;
                    let Some(base) = base.filter(|_| own_size > 0) else { continue };
                    let (mut bytes, mut start, length) =
                        (std::mem::take(&mut context.warp.stored), 0, own_size as usize);
                    match &stored {
                        Stored::Nowhere => start = bytes.len(),
                        Stored::Rows(rows) => {
                            pack(context, rows, length, &mut bytes);
                            start = first * length;
                        }
                        Stored::Memory => {
                            bytes.clear();
                            let mut read = |lane| {
                                bytes.resize((lane - first) * length, 0);
                                read_back(context, (at.space, address(lane)), length, &mut bytes)
                            };
                            each(alike).try_for_each(&mut read).unwrap_or_else(|| bytes.clear());
                        }
                    }
                    let access = MemoryAccess {
                        op,
                        kind,
                        order,
                        scope,
                        completion,
                        is_mbarrier,
                        is_result_tested: scope.is_some()
                            && context.grid.program.call_uses.is_tested(result, &context.warp.calls),
                        is_in_host_memory: asks_for_host
                            && in_shared.is_none()
                            && context.is_host_memory(address(first)),
                        base,
                        offsets: in_shared.as_ref().unwrap_or(&low),
                        size: own_size,
                        stored: &bytes[start..],
                    };
                    context.tell(alike, line, &Event::Access(access));
                    context.warp.stored = bytes;
                }
                Ok(())
            },
        ));
        Some(())
    }
}
