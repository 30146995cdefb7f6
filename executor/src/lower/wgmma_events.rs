//! What an [observer](crate::observer) is told of `wgmma`: the tiles that it reads, and each use of its registers.

use ptxsan_ptx::op::{AccessKind, AsyncGroup, Completion, Space};
use ptxsan_ptx::{Body, Instruction, Op, Operand, Reg};
use rustc_hash::FxHashMap;

use super::Lowering;
use super::wgmma::Product;
use crate::block::WARPGROUP;
use crate::observer::{Event, Location, MemoryAccess};
use crate::registers::{LANES, Mask, Row};

/// For each register, the line of every `wgmma` that has it, and whether as part of its accumulator.
#[derive(Default)]
pub struct WgmmaRegisters(FxHashMap<Reg, Vec<(u32, bool)>>);

impl WgmmaRegisters {
    pub fn of(body: &Body) -> Self {
        let mut all = Self::default();
        for it in body.instructions().filter(|it| matches!(it.op(), Op::Wgmma(_))) {
            let fragments = it.operands.iter().zip([true, false]).filter(|(it, _)| matches!(it, Operand::Vector(_)));
            for (fragment, is_sum) in fragments {
                fragment.for_each_register(&mut |reg| all.0.entry(reg).or_default().push((it.line.0, is_sum)));
            }
        }
        all
    }

    /// The lines of those that must have ended before `it` runs. Compilers move and spill these registers freely, and
    /// leave it to the assembler to make nothing of that.
    fn conflicts(&self, it: &Instruction) -> Vec<u32> {
        let may_spill = it.op().access().is_some_and(|access| !matches!(access.space, Space::Global | Space::Shared));
        let mut lines = Vec::new();
        if !self.0.is_empty() && !may_spill && !matches!(it.op(), Op::Move(..) | Op::Wgmma(_)) {
            let users = |reg| self.0.get(&reg).into_iter().flatten();
            it.for_each_written(|reg| lines.extend(users(reg).map(|&(line, _)| line)));
            it.for_each_read(|reg| lines.extend(users(reg).filter(|(_, is_sum)| *is_sum).map(|&(line, _)| line)));
        }
        lines.sort_unstable();
        lines.dedup();
        lines
    }
}

impl Lowering<'_> {
    pub(super) fn wgmma_register_event(&mut self, it: &Instruction) {
        let (lines, line) = (self.wgmma_registers.conflicts(it), self.line);
        if !lines.is_empty() {
            self.step(move |context, lanes| {
                context.tell(lanes, line, &Event::WgmmaRegisters(&lines));
                Ok(())
            });
        }
    }

    /// The first warp of a warpgroup reads B for all four.
    pub(super) fn wgmma_events(&mut self, op: Op, product: &Product) {
        let (factors, line) = ([product.a, Some(product.b)], self.line);
        if !self.is_observed {
            return;
        }
        self.step(move |context, lanes| {
            context.tell(lanes, line, &Event::Wgmma);
            let (is_first, base) =
                (context.warp.index % WARPGROUP == 0, Location::Shared { rank: context.block.rank, offset: 0 });
            for factor in factors.iter().flatten().filter(|factor| is_first || !factor.is_shared_by_warps()) {
                let (descriptor, tiles) = factor.locate(context);
                let (starts, size) = descriptor.pieces(tiles);
                for starts in starts.chunks(LANES) {
                    let mut offsets = Row::ZERO;
                    offsets.0[..starts.len()].copy_from_slice(starts);
                    let completion = Completion::Group(AsyncGroup::Wgmma);
                    let access = MemoryAccess::asynchronous(op, AccessKind::Read, completion, (base, &offsets), size);
                    context.tell(Mask::MAX >> (LANES - starts.len()), line, &Event::Access(access));
                }
            }
            Ok(())
        });
    }
}
