//! Which operands an instruction writes, and which it reads. Its destinations always come first.

use super::{Barrier, MatrixRows, MatrixTile, Mbarrier, MbarrierOp, Op, Surface, TensorMemoryOp, Warp, WarpOp};
use crate::{Guard, Instruction, Operand, Reg};

impl Op {
    /// How many destinations it has, if its first operand can be one.
    pub(crate) fn destinations(self) -> usize {
        use Op::*;
        match self {
            Integer(_) | DotProduct(_) | Bits(..) | Float(_) | Compare(_) | Classify(..) | Select(_)
            | SelectBySign(_) | Move(..) | Convert(_) | ConvertAndPack(_) | Video(_) | VideoProduct(_)
            | ToGeneric(..) | FromGeneric(..) | IsInSpace(_) | MapToRank(_) | RankOf(_) | Load(_) | Atomic(..)
            | Texture(_) | TextureQuery | CreatePolicy | ActiveMask | Mma(_) | TransposeMatrix | Wgmma(_) | Call
            | Alloca(_) | StackSave(_) | Unknown(_) => 1,
            Store(_) | Reduction(..) | AsyncStore(..) | ZeroFill(_) | AsyncCopy(_) | BulkCopy(_) | CopyTensorMap(_)
            | CacheHint | Discard | ClusterBarrier(_) | Fence(_) | CommitGroup(_) | WaitGroup(_) | LaunchDependents
            | WaitForPrerequisites | WgmmaFence | SetMaxRegisters | Branch | IndexedBranch | Return | Exit | Trap
            | Breakpoint | Sleep | PerformanceEvent | StackRestore(_) | ReplaceTensorMap(..) => 0,
            Surface(self::Surface { loads, .. })
            | MatrixTile(self::MatrixTile { loads, .. })
            | MatrixRows(self::MatrixRows { loads, .. }) => loads.into(),
            Barrier(self::Barrier { reduction, .. }) => reduction.is_some().into(),
            Warp(self::Warp { op, .. }) => (op != WarpOp::Barrier).into(),
            Mbarrier(self::Mbarrier { op, .. }) => {
                matches!(op, MbarrierOp::Arrive { .. } | MbarrierOp::Wait { .. } | MbarrierOp::PendingCount).into()
            }
            TensorMemory(TensorMemoryOp::Load) => 1,
            TensorMemory(TensorMemoryOp::LoadAndReduce) => 2,
            TensorMemory(TensorMemoryOp::Mma | TensorMemoryOp::Other) => 0,
        }
    }

    /// Its destinations and its sources. An unknown instruction is taken to write its first operand, as nearly all do.
    #[inline]
    pub fn split(self, operands: &[Operand]) -> (&[Operand], &[Operand]) {
        let count = match operands.first() {
            None | Some(Operand::Address(..) | Operand::Coordinates(_)) => 0,
            Some(first) if self == Self::Call => matches!(first, Operand::List(_)).into(),
            Some(_) => self.destinations().min(operands.len()),
        };
        operands.split_at(count)
    }

    /// Whether nothing is left of what its destinations held, for a thread that runs it. An accumulator of `wgmma` is
    /// also read, a part of a register leaves the rest, and an unknown instruction may do either.
    #[inline]
    pub fn overwrites(self, destinations: &[Operand]) -> bool {
        let mut is_whole = !matches!(self, Self::Wgmma(_) | Self::Unknown(_));
        for destination in destinations.iter().filter(|destination| !matches!(destination, Operand::Register(_))) {
            destination.for_each_leaf(&mut |leaf| is_whole &= !matches!(leaf, Operand::Part(..)));
        }
        is_whole
    }

    /// Calls `visit` on the registers that it may write.
    #[inline]
    pub fn for_each_written(self, operands: &[Operand], mut visit: impl FnMut(Reg)) {
        self.split(operands).0.iter().for_each(|operand| operand.for_each_register(&mut visit));
    }

    /// Calls `visit` on the registers whose earlier values matter: its guard, its sources, and the destinations that it
    /// may not overwrite, which under a guard is all of them.
    #[inline]
    pub fn for_each_read(self, guard: Option<Guard>, operands: &[Operand], mut visit: impl FnMut(Reg)) {
        guard.iter().for_each(|guard| visit(guard.predicate));
        let (destinations, sources) = self.split(operands);
        let read = if guard.is_none() && self.overwrites(destinations) { sources } else { operands };
        read.iter().for_each(|operand| operand.for_each_register(&mut visit));
    }
}

impl Instruction {
    /// The operands that it may write.
    #[inline]
    pub fn destinations(&self) -> &[Operand] {
        self.op().split(&self.operands).0
    }

    /// The operands after those.
    #[inline]
    pub fn sources(&self) -> &[Operand] {
        self.op().split(&self.operands).1
    }

    /// Whether every thread that comes to it loses what its destinations held.
    #[inline]
    pub fn overwrites_destinations(&self) -> bool {
        self.guard.is_none() && self.op().overwrites(self.destinations())
    }

    /// See [`Op::for_each_written`].
    #[inline]
    pub fn for_each_written(&self, visit: impl FnMut(Reg)) {
        self.op().for_each_written(&self.operands, visit);
    }

    /// See [`Op::for_each_read`].
    #[inline]
    pub fn for_each_read(&self, visit: impl FnMut(Reg)) {
        self.op().for_each_read(self.guard, &self.operands, visit);
    }
}
