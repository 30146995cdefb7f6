//! Where a `wgmma` may be in flight.

use ptxsan_ptx::cfg::Cfg;
use ptxsan_ptx::op::{AsyncGroup, WaitGroup};
use ptxsan_ptx::{Body, Op, Operand};

/// For each statement, whether some way leads to it from a product with no wait for all groups in between.
pub(crate) fn in_flight(body: &Body, cfg: &Cfg) -> Vec<bool> {
    let mut before = vec![false; body.statements.len()];
    let mut work: Vec<_> = (0..cfg.blocks.len()).map(|block| (block, false)).collect();
    let mut is_entered_in_flight = vec![false; cfg.blocks.len()];
    while let Some((block, mut is_in_flight)) = work.pop() {
        let block = &cfg.blocks[block];
        for index in block.statements.clone() {
            before[index] |= is_in_flight;
            let Some(instruction) = body.statements[index].instruction() else { continue };
            match instruction.op() {
                Op::Wgmma(_) => is_in_flight = true,
                Op::WaitGroup(WaitGroup { group: AsyncGroup::Wgmma, .. }) => {
                    is_in_flight &= instruction.guard.is_some() || instruction.operands != [Operand::int(0)];
                }
                _ => {}
            }
        }
        let new = |&&next: &&usize| is_in_flight && !std::mem::replace(&mut is_entered_in_flight[next], true);
        work.extend(block.successors.iter().filter(new).map(|&next| (next, true)));
    }
    before
}
