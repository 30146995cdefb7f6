//! Loads that the compiler may have made on speculation, and where each counts as a read.
//!
//! A load of a variable by its name cannot fault. So LLVM moves it out of its condition, and throws the value away in the
//! threads that were not to read it. Their loads may race though the source does not. Such a load therefore counts only
//! for a thread that uses the value, or still holds it when it next synchronizes.

use ptxsan_ptx::op::{BitOp, Logic, Space};
use ptxsan_ptx::{Body, Instruction, Name, Op, Operand, Reg, Type};
use rustc_hash::{FxHashMap, FxHashSet};

use super::liveness::{Liveness, for_each_killed};
use super::order::{Flow, Place};
use crate::observer::{is_imported_address, is_observed};

/// A value is followed through no more instructions than this. Beyond that, its load counts at once.
const MOST_STEPS: usize = 512;

/// What becomes of a load that has not counted yet, just before an instruction.
#[derive(Clone, Copy, PartialEq)]
pub enum Fate {
    Counts,
    /// Where the instruction's guard `is` that.
    CountsIfGuard {
        is: bool,
    },
    /// Where it runs, and the predicate among its sources `is` such that the value decides the result.
    CountsWhere {
        source: usize,
        is: bool,
    },
    Discarded,
}

pub struct SpeculativeLoad {
    pub place: Place,
    pub fates: FxHashMap<Place, Fate>,
}

/// Those whose value some thread may use, and another not.
pub fn speculative_loads(body: &Body, flow: &Flow<'_>) -> Vec<SpeculativeLoad> {
    let mut liveness = None;
    let places =
        flow.blocks.iter().enumerate().flat_map(|(block, all)| (0..all.len()).map(move |index| (block, index)));
    let follow = |load: Place| {
        let liveness = liveness.get_or_insert_with(|| Liveness::new(flow));
        let fates =
            Walk { body, flow, liveness, load, merged: FxHashSet::default(), steps_left: MOST_STEPS }.fates()?;
        let differs_from = |other| fates.values().any(|&fate| fate != other);
        (differs_from(Fate::Counts) && differs_from(Fate::Discarded)).then_some(SpeculativeLoad { place: load, fates })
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
    let is_check = |name: &Name| !is_observed(name) && name != "__asan_free";
    it.op().synchronizes()
        || match it.op() {
            Op::Load(access) | Op::Store(access) => access.scope.is_some() || access.is_uncached,
            Op::Call => !it.as_call().and_then(|call| call.name()).is_some_and(is_check),
            op => matches!(op, Op::AsyncCopy(_) | Op::BulkCopy(_) | Op::AsyncStore(..) | Op::LaunchDependents),
        }
}

/// Follows the registers that *hold* the value of a load, or what is computed from it, while they are live.
struct Walk<'a> {
    body: &'a Body,
    flow: &'a Flow<'a>,
    liveness: &'a mut Liveness,
    load: Place,
    /// The blocks that a register enters holding it on only some ways. To take such a way is to use it.
    merged: FxHashSet<(Place, Reg)>,
    steps_left: usize,
}

impl Walk<'_> {
    /// `None` if the load is to count at once.
    fn fates(mut self) -> Option<FxHashMap<Place, Fate>> {
        let (start, mut loaded) = ((self.load.0, self.load.1 + 1), Vec::new());
        self.flow.blocks[self.load.0][self.load.1].for_each_written(|reg| loaded.push(reg));
        loaded.iter().all(|&reg| self.may_hold(reg)).then_some(())?;
        'walk: loop {
            let (mut fates, mut pending) = (FxHashMap::default(), vec![start]);
            let mut entering = FxHashMap::from_iter([(start, loaded.clone())]);
            while let Some(place) = pending.pop() {
                let Some(held) = self.through_block(place, entering[&place].clone(), &mut fates)? else { continue };
                for next in self.flow.successors(place.0).iter().map(|&block| (block, 0)) {
                    let live = Vec::from_iter(held.iter().copied().filter(|&reg| self.liveness.is_live(next, reg)));
                    if live.iter().any(|&reg| self.merged.contains(&(next, reg))) {
                        let (last, fate) = self.on_edge(place, next.0)?;
                        fates.entry(last).and_modify(|other| *other = Fate::Counts).or_insert(fate);
                        continue;
                    }
                    let known = entering.entry(next).or_insert_with(|| {
                        pending.push(next);
                        live.clone()
                    });
                    let mut differing =
                        live.iter().chain(&*known).filter(|reg| live.contains(reg) != known.contains(reg));
                    if let Some(&reg) = differing.next() {
                        self.merged.insert((next, reg));
                        continue 'walk;
                    }
                }
            }
            return Some(fates);
        }
    }

    /// Gives what is held at the block's end, if the walk gets there.
    fn through_block(
        &mut self,
        (block, start): Place,
        mut held: Vec<Reg>,
        fates: &mut FxHashMap<Place, Fate>,
    ) -> Option<Option<Vec<Reg>>> {
        for (index, &it) in self.flow.blocks[block].iter().enumerate().skip(start) {
            self.steps_left = self.steps_left.checked_sub(1)?;
            let place = (block, index);
            held.retain(|&reg| self.liveness.is_live(place, reg));
            let fate = match () {
                () if held.is_empty() => Some(Fate::Discarded),
                () if place == self.load || may_synchronize(it) => Some(Fate::Counts),
                () => self.step(it, &mut held),
            };
            fates.extend(fate.map(|fate| (place, fate)));
            if matches!(fate, Some(Fate::Counts | Fate::Discarded)) {
                return Some(None);
            }
        }
        Some(Some(held))
    }

    /// The fate by which it counts on the way to the block `next`, from one that was walked from `start` on.
    fn on_edge(&self, (block, start): Place, next: usize) -> Option<(Place, Fate)> {
        let instructions = &self.flow.blocks[block];
        let fate = match (instructions[start..].last()?.op(), self.flow.successors(block)) {
            (Op::Branch, &[taken, other]) if taken != other => Fate::CountsIfGuard { is: next == taken },
            _ => Fate::Counts,
        };
        Some(((block, instructions.len() - 1), fate))
    }

    /// A function's caller reads its results.
    fn may_hold(&self, reg: Reg) -> bool {
        !self.body.register(reg).is_parameter
    }

    /// Updates the registers that are `held` for an instruction.
    fn step(&self, it: &Instruction, held: &mut Vec<Reg>) -> Option<Fate> {
        let holds = |operand: &Operand| operand.register().is_some_and(|reg| held.contains(&reg));
        let (mut is_read, mut passes_on) = (false, it.op().is_arithmetic() && !it.op().writes_carry());
        it.for_each_read(|reg| is_read |= held.contains(&reg));
        it.for_each_written(|reg| passes_on &= self.may_hold(reg));
        let fate = match (it.op(), it.sources()) {
            _ if !is_read => None,
            _ if it.guard.is_some_and(|guard| held.contains(&guard.predicate)) => Some(Fate::Counts),
            (Op::Select(_), [first, second, condition]) if !holds(condition) && holds(first) != holds(second) => {
                Some(Fate::CountsWhere { source: 2, is: holds(first) })
            }
            (Op::Bits(BitOp::Logic(op @ (Logic::And | Logic::Or)), Type::Pred), [first, second])
                if holds(first) != holds(second) =>
            {
                Some(Fate::CountsWhere { source: holds(first).into(), is: op == Logic::And })
            }
            _ if it.guard.is_some() => Some(Fate::CountsIfGuard { is: true }),
            _ if passes_on => {
                it.for_each_written(|reg| held.extend((!held.contains(&reg)).then_some(reg)));
                return None;
            }
            _ => Some(Fate::Counts),
        };
        for_each_killed(it, |killed| held.retain(|&reg| reg != killed));
        fate
    }
}
