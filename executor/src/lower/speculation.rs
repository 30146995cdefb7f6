//! Loads that the compiler may have made on speculation, and where each counts as a read.
//!
//! A load of a variable by its name cannot fault. So LLVM moves it out of its condition, and throws the value away in the
//! threads that were not to read it. Their loads may race though the source does not. Such a load therefore counts only
//! for a thread that uses the value, or still holds it when it next synchronizes.

use std::collections::BTreeSet;

use ptxsan_ptx::op::Space;
use ptxsan_ptx::{Body, Instruction, Name, Op, Operand, Reg};
use rustc_hash::{FxHashMap, FxHashSet};

use super::frame::{for_each_register, overwritten};
use super::order::Flow;
use crate::observer::{is_imported_address, is_observed};

/// A value is followed through no more instructions than this. Beyond that, its load counts at once.
const MOST_STEPS: usize = 512;

/// What becomes of a load that has not counted yet, just before an instruction.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Counts,
    /// Where the instruction runs.
    CountsIfRun,
    /// Where the instruction, a `selp`, runs and takes its first source, or else its second.
    CountsIfSelected {
        is_first: bool,
    },
    Discarded,
}

/// A block, and an index in it.
pub type Place = (usize, usize);

pub struct SpeculativeLoad {
    pub place: Place,
    pub fates: FxHashMap<Place, Fate>,
}

/// Those whose value some thread may not use.
pub fn speculative_loads(body: &Body, flow: &Flow<'_>) -> Vec<SpeculativeLoad> {
    let mut liveness = None;
    let places =
        flow.blocks.iter().enumerate().flat_map(|(block, all)| (0..all.len()).map(move |index| (block, index)));
    let follow = |place: Place| {
        let fates = follow(flow, liveness.get_or_insert_with(|| Liveness::new(body, flow)), place)?;
        // A compiler makes no load that nothing can use.
        let differs_from = |other| fates.values().any(|&fate| fate != other);
        (differs_from(Fate::Counts) && differs_from(Fate::Discarded)).then_some(SpeculativeLoad { place, fates })
    };
    places.filter(|&(block, index)| loads_by_name(body, flow.blocks[block][index])).filter_map(follow).collect()
}

fn loads_by_name(body: &Body, it: &Instruction) -> bool {
    let (Op::Load(access), [_, Operand::Address(base, _), ..]) = (it.op(), &it.operands[..]) else { return false };
    let is_imported = base.register().is_some_and(|base| is_imported_address(&body.register(base).name));
    matches!(access.space, Space::Global | Space::Shared | Space::Generic)
        && (is_imported || matches!(**base, Operand::Symbol(..)))
        && !may_synchronize(it)
}

/// Whether a read must not move behind it.
fn may_synchronize(it: &Instruction) -> bool {
    let is_strong = it.op().access().is_some_and(|access| access.scope.is_some() || access.is_uncached);
    let is_check = |name: &Name| !is_observed(name) && name != "__asan_free";
    let may_call_program = it.as_call().is_some_and(|call| !call.name().is_some_and(is_check));
    is_strong || may_call_program || it.op().synchronizes() || it.op() == Op::LaunchDependents
}

/// Follows the registers that hold the value of the load at `load`, or what is computed from it.
fn follow(flow: &Flow<'_>, liveness: &mut Liveness, load: Place) -> Option<FxHashMap<Place, Fate>> {
    let (mut fates, mut loaded) = (FxHashMap::default(), BTreeSet::<Reg>::new());
    flow.blocks[load.0][load.1].for_each_written(|reg| _ = loaded.insert(reg));
    let (mut pending, mut steps) = (vec![(load.0, load.1 + 1)], 0..MOST_STEPS);
    let mut entering = FxHashMap::from_iter([(pending[0], loaded)]);
    'paths: while let Some((block, start)) = pending.pop() {
        let mut held = entering[&(block, start)].clone();
        for (index, &it) in flow.blocks[block].iter().enumerate().skip(start) {
            steps.next()?;
            let place = (block, index);
            let is_last =
                place == load || may_synchronize(it) || matches!(it.op(), Op::Return | Op::Exit) && it.guard.is_none();
            let fate = if held.is_empty() || is_last {
                let is_live = held.iter().any(|&reg| liveness.is_live(flow, place, reg));
                Some(if is_live { Fate::Counts } else { Fate::Discarded })
            } else {
                step(it, &mut held)
            };
            // More is held each time that a block is walked, so the last walk decides.
            match fate {
                Some(fate) => fates.insert(place, fate),
                None => fates.remove(&place),
            };
            if matches!(fate, Some(Fate::Counts | Fate::Discarded)) {
                continue 'paths;
            }
        }
        for &next in flow.successors(block) {
            let live = Vec::from_iter(held.iter().copied().filter(|&reg| liveness.is_live(flow, (next, 0), reg)));
            if entering.get(&(next, 0)).is_none_or(|known| live.iter().any(|reg| !known.contains(reg))) {
                entering.entry((next, 0)).or_default().extend(live);
                pending.push((next, 0));
            }
        }
    }
    Some(fates)
}

/// Updates the registers that are `held` for an instruction.
fn step(it: &Instruction, held: &mut BTreeSet<Reg>) -> Option<Fate> {
    let holds = |operand: &Operand| operand.register().is_some_and(|reg| held.contains(&reg));
    let is_guard_held = it.guard.is_some_and(|guard| held.contains(&guard.predicate));
    let mut is_read = false;
    it.for_each_read(|reg| is_read |= held.contains(&reg));
    let fate = match (it.op(), it.sources()) {
        _ if !is_read => None,
        _ if is_guard_held => Some(Fate::Counts),
        (Op::Select(_), [first, second, condition]) if !holds(condition) && holds(first) != holds(second) => {
            Some(Fate::CountsIfSelected { is_first: holds(first) })
        }
        (op, _) if op.is_arithmetic() && !op.writes_carry() => {
            it.for_each_written(|reg| _ = held.insert(reg));
            return None;
        }
        _ if it.guard.is_some() => Some(Fate::CountsIfRun),
        _ => Some(Fate::Counts),
    };
    killed(it, |reg| _ = held.remove(&reg));
    fate
}

/// Visits the registers of which nothing is left behind the instruction.
fn killed(it: &Instruction, mut visit: impl FnMut(Reg)) {
    let written = if it.guard.is_none() { &it.operands[..overwritten(it)] } else { &[] };
    for_each_register(written, |reg, is_whole| {
        if is_whole {
            visit(reg)
        }
    });
}

struct Liveness {
    predecessors: Vec<Vec<usize>>,
    /// For each register, the blocks that may read it before they write it.
    readers: FxHashMap<Reg, Vec<usize>>,
    writers: FxHashSet<(Reg, usize)>,
    /// For the registers that have been asked about, the blocks at whose starts they are live.
    live_in: FxHashMap<Reg, FxHashSet<usize>>,
}

impl Liveness {
    fn new(body: &Body, flow: &Flow<'_>) -> Self {
        let (mut predecessors, mut writers) = (vec![Vec::new(); flow.blocks.len()], FxHashSet::default());
        let mut readers = FxHashMap::<Reg, Vec<usize>>::default();
        for (block, instructions) in flow.blocks.iter().enumerate() {
            flow.successors(block).iter().for_each(|&next| predecessors[next].push(block));
            for it in instructions {
                it.for_each_read(|reg| {
                    readers.entry(reg).or_default().extend((!writers.contains(&(reg, block))).then_some(block))
                });
                killed(it, |reg| _ = writers.insert((reg, block)));
            }
        }
        // The caller reads a function's results.
        let formals = (0..).zip(&body.registers).filter(|(_, register)| register.is_parameter);
        let live_in = formals.map(|(reg, _)| (Reg(reg), (0..flow.blocks.len()).collect())).collect();
        Self { predecessors, readers, writers, live_in }
    }

    /// Whether the register may be read, from the instruction at `place` on.
    fn is_live(&mut self, flow: &Flow<'_>, (block, index): Place, reg: Reg) -> bool {
        let live_in = self.live_in.entry(reg).or_insert_with(|| {
            let (mut live_in, mut pending) =
                (FxHashSet::default(), self.readers.get(&reg).cloned().unwrap_or_default());
            while let Some(block) = pending.pop() {
                if live_in.insert(block) {
                    pending.extend(self.predecessors[block].iter().filter(|&&it| !self.writers.contains(&(reg, it))));
                }
            }
            live_in
        });
        if index == 0 {
            return live_in.contains(&block);
        }
        for it in &flow.blocks[block][index..] {
            let (mut is_read, mut is_killed) = (false, false);
            it.for_each_read(|read| is_read |= read == reg);
            killed(it, |written| is_killed |= written == reg);
            if is_read || is_killed {
                return is_read;
            }
        }
        flow.successors(block).iter().any(|next| live_in.contains(next))
    }
}
