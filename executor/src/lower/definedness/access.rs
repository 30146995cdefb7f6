//! Shadows through `ld` and `st`.
//!
//! A store's shadow is written before its bytes, and a load's is read after them. So a thread that sees what another has
//! just stored also sees that it is defined.

use ptxsan_ptx::op::{Access, AccessKind, Space};
use ptxsan_ptx::{Instruction, Operand};

use super::pieces;
use crate::code::widely_vectorized;
use crate::context::Context;
use crate::definedness::Cell;
use crate::lower::Lowering;
use crate::lower::movement::rows_in;
use crate::memory::Address;
use crate::observer::loads_imported_constant;
use crate::registers::{Mask, Slot, Span, each};

/// The pieces of an access in order, each with its size.
type Pieces = Vec<(Cell, u32)>;

/// Each piece's cell, address and size, for one lane.
pub fn placed<'p>(
    context: &Context<'_>,
    at: &Address,
    pieces: &'p [(Cell, u32)],
    lane: usize,
) -> impl Iterator<Item = (Cell, (Space, u64), u32)> + use<'p> {
    let (space, start) = (at.space, context.address(at, lane));
    (0..)
        .zip(pieces)
        .map(move |(index, &(cell, size))| (cell, (space, start.wrapping_add(u64::from(index * size))), size))
}

#[inline(never)]
fn load_undefined(context: &mut Context<'_>, at: &Address, targets: &Pieces, lanes: Mask, line: u32) {
    for lane in each(lanes) {
        for (target, from, size) in placed(context, at, targets, lane) {
            let shadow = context.load_shadow(from, size, (lane, line));
            context.warp.shadow.set(target, lane, shadow);
        }
    }
}

#[inline(never)]
fn store_undefined(context: &mut Context<'_>, at: &Address, values: &Pieces, lanes: Mask, line: u32) {
    for lane in each(lanes) {
        for (value, to, size) in placed(context, at, values, lane) {
            context.store_shadow(to, size, (lane, line), context.warp.shadow.get(value, lane));
        }
    }
}

/// The bytes that an access takes in the rows of a `.param` variable.
fn in_rows(rows: &[Slot], offset: usize, access: Access) -> Option<Pieces> {
    let size = access.ty.size().min(4) as usize;
    let piece = |at: usize| {
        let slot = *rows.get(at / 4)?;
        Some((if size == 4 { Cell::word(slot) } else { Cell::Bytes(slot, at as u32 % 4, size as u32) }, size as u32))
    };
    (offset..offset.checked_add(access.size() as usize)?).step_by(size).map(piece).collect()
}

impl Lowering<'_> {
    /// The address of an access, in rows that the instruction's results cannot overwrite.
    pub(in crate::lower) fn kept_address(
        &mut self,
        it: &Instruction,
        operand: &Operand,
        space: Space,
    ) -> Option<Address> {
        let (mut at, mut is_overwritten) = (self.address(operand, space)?, false);
        it.for_each_written(|written| operand.for_each_register(&mut |reg| is_overwritten |= reg == written));
        if is_overwritten {
            let base = self.scratch(2);
            self.copy(&rows_in(base), &rows_in(Span { slot: at.base, words: 1 + usize::from(at.wide) }));
            at.base = base.slot;
        }
        Some(at)
    }

    pub(super) fn keep_address(&mut self, it: &Instruction, access: Access) -> Option<()> {
        let [result, from, ..] = &it.operands[..] else { return None };
        let targets = pieces(&self.targets(result, access.ty)?, access.ty);
        let is_by_name = matches!(from, Operand::Address(base, _) if matches!(**base, Operand::Symbol(..)));
        let is_constant = access.space == Space::Const
            || loads_imported_constant(self.body, it)
            || (access.space == Space::Param && is_by_name && self.function.is_kernel);
        self.loaded = None;
        match self.parameter_rows(from) {
            Some((rows, offset)) => self.follow_bytes(targets, in_rows(&rows, offset, access)?),
            None if is_constant => self.define_all(targets.into_iter().map(|(cell, _)| cell).collect()),
            None => self.loaded = Some(self.kept_address(it, from, access.space)?),
        }
        Some(())
    }

    pub(super) fn follow_load(&mut self, it: &Instruction, access: Access) -> Option<()> {
        if let Some(at) = self.loaded.take() {
            let targets = pieces(&self.targets(it.operands.first()?, access.ty)?, access.ty);
            self.follow_transfer(at, targets, AccessKind::Read);
        }
        Some(())
    }

    pub(super) fn follow_store(&mut self, it: &Instruction, access: Access) -> Option<()> {
        let [to, value, ..] = &it.operands[..] else { return None };
        let values = pieces(&self.spans(value, access.ty)?, access.ty);
        match self.parameter_rows(to) {
            Some((rows, offset)) => self.follow_bytes(in_rows(&rows, offset, access)?, values),
            None => {
                let at = self.address(to, access.space)?;
                self.follow_transfer(at, values, AccessKind::Write);
            }
        }
        Some(())
    }

    /// Moves shadows between memory and `pieces`, which all have one size.
    pub(in crate::lower) fn follow_transfer(&mut self, at: Address, pieces: Pieces, access: AccessKind) {
        let (size, line) = (pieces.iter().map(|(_, size)| size).sum(), self.line);
        let step = match access {
            _ if !self.is_tracked => return,
            AccessKind::Read => widely_vectorized(
                #[inline(always)]
                move |context, lanes| {
                    if context.warp.shadow.is_active {
                        pieces.iter().for_each(|&(cell, _)| context.warp.shadow.define(cell, lanes));
                    }
                    if !context.is_all_defined(&at)
                        && let undefined @ 1.. = context.scan::<false>(&at, size, lanes)
                    {
                        load_undefined(context, &at, &pieces, undefined, line);
                    }
                    Ok(())
                },
            ),
            _ => widely_vectorized(
                #[inline(always)]
                move |context, mut lanes| {
                    let shadow = &context.warp.shadow;
                    if shadow.is_active {
                        let undefined = pieces.iter().fold(0, |all, &(cell, _)| all | shadow.undefined_lanes(cell));
                        store_undefined(context, &at, &pieces, lanes & undefined, line);
                        lanes &= !undefined;
                    }
                    if !context.is_all_defined(&at) {
                        context.scan::<true>(&at, size, lanes);
                    }
                    Ok(())
                },
            ),
        };
        self.push(step);
    }
}
