//! Guesses which goals real launches will prove, by evaluating a proof with plausible arguments.
//!
//! One goal that fails loses a launch all the others, and one that is left out costs only its check. No soundness
//! hangs on this choice.

use std::ops::Range;

use super::flow::Liveness;
use super::machine::{Argument, Shape, Workspace};
use super::program::{Code, Exit, Input, Op, Proof, Slot};
use super::prover::{BUDGET, evaluate};

/// The scalars of each trial, and its block by the number of axes in use. The first has round sizes, as vector accesses
/// need; the second small ones, for the tails of loops and for small fixed arrays.
const TRIALS: [(u64, [[u32; 3]; 3]); 2] =
    [(64, [[32, 1, 1], [8, 8, 1], [4, 4, 4]]), (3, [[2, 1, 1], [2, 2, 1], [2, 2, 2]])];
/// Each pointer has room for any index made of those scalars, and for none that is any 32-bit number.
const ROOM: u64 = 1 << 29;
/// So that instrumenting takes time in proportion to the code.
const BUDGET_FOR_AN_OP: i64 = 2000;

/// The predicates that decide whether the loop over these blocks has another round.
fn conditions(proof: &Proof, blocks: Range<usize>) -> impl Iterator<Item = Slot> {
    let (header, is_inside) = (blocks.start, move |exit: &Exit| blocks.contains(&(exit.2 as usize)));
    let all = proof.blocks[header..proof.blocks[header].1 as usize].iter().map(|block| &block.2[..]);
    // A way that leads to no goal is left out of a proof.
    let deciding = all.filter(move |exits| {
        exits.len() == 1 || !exits.iter().all(|exit| is_inside(exit) && exit.2 as usize != header)
    });
    deciding.flatten().map(|exit| exit.0).filter(|&slot| proof.input(slot).is_none())
}

/// For each goal, whether its address owes something to memory, to an instruction that has no op, or to the rounds of a
/// loop that those alone can end.
fn opaque_goals(proof: &Proof, liveness: &Liveness) -> Vec<bool> {
    let (mut is_opaque, mut goals) = (vec![false; proof.slots()], vec![false; proof.goals.len()]);
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for op @ &Op(code, .., to, [address, ..]) in &proof.ops {
            let numbers = &op.reads()[..op.reads().len().min(2)];
            if code == Code::Access {
                goals[to as usize] = is_opaque[address as usize];
            } else if code == Code::Unknown || numbers.iter().any(|&slot| is_opaque[slot as usize]) {
                changed |= !std::mem::replace(&mut is_opaque[to as usize], true);
            }
        }
        for (header, block) in proof.blocks.iter().enumerate().filter(|(_, block)| block.1 != 0) {
            if conditions(proof, header..block.1 as usize).all(|slot| is_opaque[slot as usize]) {
                for slot in (0..proof.carried.len()).filter(|&slot| liveness.written[header].contains(slot)) {
                    changed |= liveness.live[header].contains(slot) && !std::mem::replace(&mut is_opaque[slot], true);
                }
            }
        }
    }
    goals
}

fn plausible_shape(proof: &Proof, blocks: [[u32; 3]; 3]) -> Shape {
    let block = blocks[(1..3).rfind(|&axis| proof.inputs.contains(&Input::Thread(axis))).unwrap_or(0) as usize];
    Shape { grid: [2, 2, 2], block: proof.required_block.unwrap_or(block), shared: ROOM as u32 }
}

/// For each goal, whether it is worth asking of launches.
pub(super) fn likely_goals(proof: &Proof) -> Vec<bool> {
    let liveness = Liveness::new(proof);
    let mut is_anchor = vec![false; proof.slots()];
    proof.ops.iter().filter(|op| op.0 == Code::Access).for_each(|op| is_anchor[op.4[2] as usize] = true);
    let is_opaque = opaque_goals(proof, &liveness);
    // Whether some trial proved it; `None` if none reached it.
    let mut outcomes = vec![None; proof.goals.len()];
    let mut are_done = true;
    for (scalar, blocks) in TRIALS {
        let shape = plausible_shape(proof, blocks);
        let slots = (proof.carried.len()..).zip(&proof.inputs).filter(|(_, input)| input.is_argument());
        let arguments: Vec<Argument> = (0..)
            .zip(slots)
            .map(|(first, (slot, _))| match is_anchor[slot] {
                true => Argument::Pointer { first, skew: 0, offset: ROOM as i64, size: 2 * ROOM },
                false => Argument::Number(scalar),
            })
            .collect();
        let budget = BUDGET.min(BUDGET_FOR_AN_OP * proof.ops.len() as i64);
        let note = |at: &Workspace, is_done| {
            outcomes.iter_mut().zip(&at.outcomes).for_each(|(best, outcome)| *best = Option::max(*best, *outcome));
            is_done
        };
        are_done = evaluate((proof, &liveness), (&shape, &arguments), (budget, true), note) == Some(true);
        let is_settled = |(outcome, &is_opaque): (&Option<bool>, &bool)| {
            outcome.map_or(!is_opaque, |is_proved| is_proved || is_opaque)
        };
        if !are_done || outcomes.iter().zip(&is_opaque).all(is_settled) {
            break;
        }
    }
    // Other arguments may reach what these did not; but a launch would not get further than a trial that gave up.
    outcomes.into_iter().zip(is_opaque).map(|(outcome, is_opaque)| outcome.unwrap_or(are_done && !is_opaque)).collect()
}
