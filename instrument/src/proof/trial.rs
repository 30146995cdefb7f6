//! Guesses which goals real launches will prove, by evaluating a proof with plausible arguments.
//!
//! One goal that fails loses a launch all the others, and one that is left out costs only its check. No soundness
//! hangs on this choice.

use std::ops::Range;

use super::flow::Liveness;
use super::machine::{Argument, Purpose, Shape, Workspace};
use super::program::{Exit, Input, Op, Opcode, Proof, Slot};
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

/// For each slot, whether it owes something to memory, to an instruction that has no op, or to the rounds of a
/// loop that those alone can end.
fn opaque_slots(proof: &Proof, liveness: &Liveness) -> Vec<bool> {
    let mut is_opaque = vec![false; proof.slots()];
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for op @ &Op(code, .., to, _) in proof.ops.iter().filter(|op| op.0 != Opcode::Access) {
            let numbers = &op.reads()[..op.reads().len().min(2)];
            if code == Opcode::Unknown || numbers.iter().any(|&slot| is_opaque[slot as usize]) {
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
    is_opaque
}

fn plausible_shape(proof: &Proof, blocks: [[u32; 3]; 3]) -> Shape {
    let block = blocks[(1..3).rfind(|&axis| proof.inputs.contains(&Input::Thread(axis))).unwrap_or(0) as usize];
    Shape { grid: [2, 2, 2], block: proof.required_block.unwrap_or(block), shared: ROOM as u32 }
}

/// Evaluates a trial, and gives the outcome of each goal and whether it came to the end.
fn try_out(proof: &Proof, liveness: &Liveness, trial: usize, purpose: Purpose) -> (Vec<Option<bool>>, bool) {
    let (scalar, blocks) = TRIALS[trial];
    let is_anchor = |slot| proof.ops.iter().any(|op| op.0 == Opcode::Access && op.4[2] == slot);
    let slots = (proof.carried.len() as Slot..).zip(&proof.inputs).filter(|(_, input)| input.is_argument());
    let argument = |(first, (slot, _))| match is_anchor(slot) {
        true => Argument::Pointer { first, skew: 0, offset: ROOM as i64, size: 2 * ROOM },
        false => Argument::Number(scalar),
    };
    let (shape, arguments): (_, Vec<_>) = (plausible_shape(proof, blocks), (0..).zip(slots).map(argument).collect());
    let budget = BUDGET.min(BUDGET_FOR_AN_OP * proof.ops.len() as i64);
    let read = |at: &Workspace, is_done| (at.outcomes.clone(), is_done);
    evaluate((proof, liveness), (&shape, &arguments), (budget, purpose), read).unwrap_or_default()
}

/// For each goal, whether it is worth asking of launches.
pub(super) fn likely_goals(proof: &Proof) -> Vec<bool> {
    let liveness = Liveness::new(proof);
    let opaque = opaque_slots(proof, &liveness);
    let mut is_opaque = vec![false; proof.goals.len()];
    for &Op(.., goal, [address, ..]) in proof.ops.iter().filter(|op| op.0 == Opcode::Access) {
        is_opaque[goal as usize] = opaque[address as usize];
    }
    // Whether some trial proved it; `None` if none reached it.
    let (mut outcomes, mut are_done) = (vec![None; proof.goals.len()], true);
    for trial in 0..TRIALS.len() {
        let found;
        (found, are_done) = try_out(proof, &liveness, trial, Purpose::Trial);
        outcomes.iter_mut().zip(found).for_each(|(best, outcome)| *best = Option::max(*best, outcome));
        let is_settled = |(outcome, &is_opaque): (&Option<bool>, &bool)| {
            outcome.map_or(!is_opaque, |is_proved| is_proved || is_opaque)
        };
        if !are_done || outcomes.iter().zip(&is_opaque).all(is_settled) {
            break;
        }
    }
    if outcomes.contains(&None) && proof.ops.iter().any(|op| op.0 == Opcode::Less && opaque[op.3 as usize]) {
        let surveyed = try_out(proof, &liveness, 0, Purpose::Survey).0;
        outcomes.iter_mut().zip(surveyed).for_each(|(own, found)| *own = own.or(found.filter(|is_sound| !is_sound)));
    }
    // Other arguments may reach what these did not; but a launch would not get further than a trial that gave up.
    outcomes.into_iter().zip(is_opaque).map(|(outcome, is_opaque)| outcome.unwrap_or(are_done && !is_opaque)).collect()
}
