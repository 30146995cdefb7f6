//! What an instruction has to do with an mbarrier object. Threads wait on those, so skipping it may make them hang.

use ptxsan_ptx::op::{BulkCopy, Completion, Mbarrier, MbarrierOp, Space};
use ptxsan_ptx::{Instruction, Op, Operand};

/// Whether it asks if a barrier's phase is complete.
pub(crate) fn is_barrier_wait(instruction: &Instruction) -> bool {
    matches!(instruction.op(), Op::Mbarrier(Mbarrier { op: MbarrierOp::Wait { .. }, .. }))
}

/// What an instruction tells a barrier object.
pub(crate) enum Signal {
    None,
    /// That `count` bytes have arrived. The barrier is its address number `barrier`, in `space`. With no count,
    /// a tensor map tells.
    Bytes {
        barrier: usize,
        space: Space,
        count: Option<Operand>,
    },
    /// Anything else, or the same to many barriers.
    Other,
}

pub(crate) fn signal(instruction: &Instruction) -> Signal {
    let barrier = instruction.addresses().count().saturating_sub(1);
    match (instruction.op(), &instruction.operands[..]) {
        (Op::Mbarrier(_), _) if !is_barrier_wait(instruction) => Signal::Other,
        (Op::BulkCopy(BulkCopy { is_multicast: true, .. }), _) => Signal::Other,
        (Op::BulkCopy(BulkCopy { to, completion: Completion::Mbarrier, tensor, .. }), [_, _, size, ..]) => {
            Signal::Bytes { barrier, space: to, count: tensor.is_none().then(|| size.clone()) }
        }
        (Op::AsyncStore(_, access), _) if barrier == 1 => {
            Signal::Bytes { barrier, space: access.space, count: Some(Operand::int(access.size() as i64)) }
        }
        _ => Signal::None,
    }
}
