//! The loops in which a thread may wait for memory to change.

use ptxsan_ptx::cfg::{BlockId, Cfg};
use ptxsan_ptx::{Body, Function, Instruction, Op, Operand, Reg};
use rustc_hash::{FxHashMap, FxHashSet};

/// The blocks of each loop whose end may depend on what it reads; all, if the function has an irreducible cycle.
pub(crate) fn blocks(function: &Function, body: &Body, cfg: &Cfg) -> FxHashSet<BlockId> {
    let (mut found, mut earlier) = (FxHashSet::default(), FxHashSet::default());
    for &header in cfg.reverse_postorder() {
        let latches = Vec::from_iter(cfg.latches(header));
        if cfg.blocks[header].predecessors.iter().any(|from| !earlier.contains(from) && !latches.contains(from)) {
            return cfg.reverse_postorder().iter().copied().collect();
        }
        earlier.insert(header);
        let members = cfg.natural_loop(header);
        if !is_counted(function, body, cfg, &members, &latches) {
            found.extend(members);
        }
    }
    found
}

/// Whether it has exits, and they depend only on arithmetic that runs in every iteration.
fn is_counted(function: &Function, body: &Body, cfg: &Cfg, members: &FxHashSet<BlockId>, latches: &[BlockId]) -> bool {
    let mut writers = FxHashMap::<Reg, Vec<(BlockId, &Instruction)>>::default();
    let mut pending = Vec::new();
    for &block in members {
        let instructions =
            body.statements[cfg.blocks[block].statements.clone()].iter().filter_map(|it| it.instruction());
        instructions
            .clone()
            .for_each(|it| it.for_each_written(|reg| writers.entry(reg).or_default().push((block, it))));
        let leaves = cfg.blocks[block].successors.iter().any(|next| !members.contains(next));
        let exit = instructions.clone().next_back().filter(|last| leaves || matches!(last.op(), Op::Return | Op::Exit));
        pending.extend(exit.map(|exit| (block, exit)));
    }
    let has_exits = !pending.is_empty();
    while let Some((block, instruction)) = pending.pop() {
        let op = instruction.op();
        let is_pure =
            op.is_arithmetic() && !op.reads_carry() || op.is_terminator() || loads_argument(function, instruction);
        if !is_pure || !latches.iter().all(|&latch| cfg.dominates(block, latch)) {
            return false;
        }
        instruction.for_each_read(|reg| pending.extend(writers.remove(&reg).into_iter().flatten()));
    }
    has_exits
}

fn loads_argument(function: &Function, instruction: &Instruction) -> bool {
    let (Op::Load(_), [_, Operand::Address(base, _)]) = (instruction.op(), &instruction.operands[..]) else {
        return false;
    };
    matches!(&**base, Operand::Symbol(name, _) if function.params.iter().any(|param| param.name == *name))
}
