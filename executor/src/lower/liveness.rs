//! Whether a register may still be read, worked out only for the registers that are asked about.

use ptxsan_ptx::{Instruction, Reg};
use rustc_hash::{FxHashMap, FxHashSet};

use super::frame::{for_each_register, overwritten};
use super::order::{Flow, Place};

pub struct Liveness {
    predecessors: Vec<Vec<usize>>,
    /// For each register, in order, the places that read it (true) or else leave nothing of it.
    mentions: FxHashMap<Reg, Vec<(Place, bool)>>,
    /// The blocks at whose ends it is live.
    live_out: FxHashMap<Reg, FxHashSet<usize>>,
}

/// Visits the registers of which nothing is left behind the instruction.
pub fn for_each_killed(it: &Instruction, mut visit: impl FnMut(Reg)) {
    let written = if it.guard.is_none() { &it.operands[..overwritten(it)] } else { &[] };
    for_each_register(written, |reg, is_whole| {
        if is_whole {
            visit(reg);
        }
    });
}

/// Whether the first of `mentions` from `place` on is a read; `None` if the rest of that block has none.
fn is_read_next(mentions: &[(Place, bool)], place: Place) -> Option<bool> {
    let next = mentions.get(mentions.partition_point(|&(at, _)| at < place));
    next.filter(|((block, _), _)| *block == place.0).map(|&(_, is_read)| is_read)
}

impl Liveness {
    pub fn new(flow: &Flow<'_>) -> Self {
        let (mut predecessors, mut mentions) = (vec![Vec::new(); flow.blocks.len()], FxHashMap::<_, Vec<_>>::default());
        for (block, instructions) in flow.blocks.iter().enumerate() {
            flow.successors(block).iter().for_each(|&next| predecessors[next].push(block));
            for (index, it) in instructions.iter().enumerate() {
                it.for_each_read(|reg| mentions.entry(reg).or_default().push(((block, index), true)));
                for_each_killed(it, |reg| mentions.entry(reg).or_default().push(((block, index), false)));
            }
        }
        Self { predecessors, mentions, live_out: FxHashMap::default() }
    }

    /// Whether the register may be read, from the instruction at `place` on.
    pub fn is_live(&mut self, place: Place, reg: Reg) -> bool {
        let Some(mentions) = self.mentions.get(&reg) else { return false };
        let find_live_out = || {
            let blocks = mentions.iter().map(|&((block, _), _)| block);
            let mut pending = Vec::from_iter(blocks.filter(|&block| is_read_next(mentions, (block, 0)) == Some(true)));
            let mut live_out = FxHashSet::default();
            while let Some(block) = pending.pop() {
                let found = self.predecessors[block].iter().filter(|&&before| live_out.insert(before));
                pending.extend(found.filter(|&&before| is_read_next(mentions, (before, 0)).is_none()));
            }
            live_out
        };
        is_read_next(mentions, place)
            .unwrap_or_else(|| self.live_out.entry(reg).or_insert_with(find_live_out).contains(&place.0))
    }
}
