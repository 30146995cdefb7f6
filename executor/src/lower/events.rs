//! The steps that tell an [observer](crate::observer) of an instruction, before it runs.

use ptxsan_ptx::op::{Extent, MemoryEffect, Space};
use ptxsan_ptx::{Instruction, Op, Operand, Type};

use super::Lowering;
use crate::context::Context;
use crate::observer::{Event, Location, MemoryAccess};
use crate::registers::{LANES, Mask, Predicate, Value, each};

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

impl Lowering<'_> {
    pub(super) fn events(&mut self, it: &Instruction) -> Option<()> {
        let (line, zero) = (self.line, Operand::int(0));
        match (it.op(), it.sources()) {
            (Op::Barrier(barrier), [id, rest @ ..]) => {
                let count = rest.first().filter(|_| rest.len() > barrier.reduction.is_some().into());
                let (id, threads) = (self.value(id, Type::U32)?, self.value(count.unwrap_or(&zero), Type::U32)?);
                self.step(move |context, lanes| {
                    let [id, threads] =
                        [id, threads].map(|value| context.registers.get(value, lanes.trailing_zeros() as usize) as u32);
                    context.tell(lanes, line, &Event::Barrier { barrier, id, threads });
                    Ok(())
                });
            }
            (Op::Warp(warp), sources) => {
                let members = match warp.has_member_mask {
                    true => Some(self.source(sources.last()?, Type::B32)?.slot),
                    false => None,
                };
                self.step(move |context, lanes| {
                    let members = members.map_or([lanes; LANES], |slot| context.registers.row(slot).0);
                    context.tell(lanes, line, &Event::Warp(warp, &members));
                    Ok(())
                });
            }
            (Op::WaitGroup(wait), sources) => {
                let Operand::Constant(pending) = sources.first().unwrap_or(&zero) else { return None };
                self.event(Event::WaitGroup(wait, super::literal(*pending, Type::U32) as u32));
            }
            (Op::ClusterBarrier(barrier), _) => self.event(Event::ClusterBarrier(barrier)),
            (Op::Fence(fence), _) => self.event(Event::Fence(fence)),
            (Op::CommitGroup(group), _) => self.event(Event::CommitGroup(group)),
            (op, _) => match it.memory_effects(self.body) {
                Some(effects) => effects.into_iter().try_for_each(|effect| self.access_event(op, effect))?,
                None => self.event(Event::IndirectAccess(op)),
            },
        }
        Some(())
    }

    fn event(&mut self, event: Event<'static>) {
        let line = self.line;
        self.step(move |context, lanes| {
            context.tell(lanes, line, &event);
            Ok(())
        });
    }

    fn access_event(&mut self, op: Op, effect: MemoryEffect<'_>) -> Option<()> {
        let MemoryEffect { kind, space, order, scope, completion, is_mbarrier, .. } = effect;
        if matches!(space, Space::Param | Space::Const) {
            return Some(());
        }
        let (width, mut lines) = (effect.width as u32, None);
        let size = match effect.extent {
            Extent::Fixed => Size::Fixed(width),
            Extent::Prefix(size) => Size::AtMost(self.value(size, Type::U32)?, width),
            Extent::Bytes(size) => Size::AtMost(self.value(size, Type::U32)?, u32::MAX),
            Extent::Unless(ignores) => Size::Unless(self.predicate(ignores)?, width),
            Extent::Lines { count, length, stride, element_bits } => {
                let stride = self.value(stride.unwrap_or(&Operand::int(length as i64)), Type::U32)?;
                lines = Some((count, stride, element_bits));
                Size::Fixed((length * element_bits / 8) as u32)
            }
        };
        let (at, line) = (self.address(effect.address, space)?, self.line);
        // Each line of a matrix counts as the access of one lane.
        let givers =
            Mask::MAX >> (Mask::BITS - lines.map_or(effect.lanes, |(count, ..)| count as u32).clamp(1, Mask::BITS));
        self.step(move |context, lanes| {
            let (mut locations, mut sizes, lanes) = ([Location::ReadOnly; LANES], [0; LANES], lanes & givers);
            for lane in each(lanes) {
                let step = lines.map_or(0, |(_, stride, bits)| context.registers.get(stride, lane) * bits / 8);
                let address = context.address(&at, lane).wrapping_add(step * lane as u64);
                (locations[lane], sizes[lane]) = (context.location(at.space, address), size.of(context, lane));
            }
            let (locations, sizes) = (&locations, &sizes);
            let access = MemoryAccess { op, kind, order, scope, completion, is_mbarrier, locations, sizes };
            if lanes != 0 {
                context.tell(lanes, line, &Event::Access(access));
            }
            Ok(())
        });
        Some(())
    }
}
