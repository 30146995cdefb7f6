//! Evaluates a loop: by induction over its rounds, or round by round where it has few and is not linear.
//!
//! A first pass guesses how each variable steps, and which of the conditions for another round bound the count of
//! rounds. The second assumes the guesses at the header and must prove them at each back edge. It is repeated with
//! weaker ones until it does, so nothing rests on a guess.

use std::ops::Range;

use super::arithmetic::{hull, type_range};
use super::flow::{Edge, Run};
use super::form::{Atom, Form};
use super::knowledge::Relation;
use super::machine::{Value, Workspace};
use super::program::Slot;

/// The range of a variable while its step is being guessed.
pub(super) const WIDE: (i128, i128) = (-(1 << 64), 1 << 64);
/// No loop lives to see more rounds than this.
const ENDLESS: i128 = 1 << 62;
/// Enough for a shift through 64 bits.
const MAX_UNROLLED: i128 = 65;
const MAX_BOUNDS: usize = 4;
const MAX_WIDENINGS: u8 = 4;

#[derive(Clone, Copy, PartialEq)]
enum Recurrence {
    /// It grows by this much a round.
    Steps(i128),
    /// It stays in a range from [`Phi::object`], with so many low bits clear.
    Stays {
        range: (i128, i128),
        zeros: u32,
        widenings: u8,
    },
    None,
}

/// A slot that one round of a loop leaves for the next.
#[derive(Clone, Copy)]
pub(super) struct Phi {
    slot: Slot,
    bits: u8,
    first: Form,
    /// The address of the object that it starts in, or 0.
    object: Form,
    /// What stands for it in the guess.
    atom: Atom,
    recurrence: Recurrence,
}

/// That `rest + factor * round <= 0`, with `factor` above 0 and the first round 0.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Bound {
    rest: Form,
    factor: i128,
}

/// A loop, the edge into it, and how much of the workspace's lists is not its own.
struct Loop {
    blocks: Range<usize>,
    entry: Edge,
    edges: usize,
    phis: usize,
    bounds: usize,
}

/// The bound that follows where the round before met this condition.
fn bound_from(relation: Relation, condition: &Form, phis: &[Phi], first_atom: Atom) -> Option<Bound> {
    let mut rest = Form::new(condition.offset(), condition.terms().filter(|&(atom, _)| atom < first_atom))?;
    let mut factor = 0i128;
    for (atom, scale) in condition.terms().filter(|&(atom, _)| atom >= first_atom) {
        let phi = phis.iter().find(|phi| phi.atom == atom)?;
        let Recurrence::Steps(step) = phi.recurrence else { return None };
        rest = rest.plus_times(scale, &phi.first)?;
        factor += scale * step;
    }
    let rest = match relation {
        Relation::AtMostZero if factor > 0 => rest,
        // A count that runs until it meets a value is short of it until then.
        Relation::NotZero if factor != 0 => rest.times(factor.signum())?.shifted(1)?,
        _ => return None,
    };
    Some(Bound { rest: rest.shifted(-factor.abs())?, factor: factor.abs() })
}

impl Run<'_> {
    /// Evaluates the loop at whose header it stands.
    pub fn repeat(&mut self, blocks: Range<usize>) {
        let entry = self.save(blocks.start, self.at.numbers.known);
        let (edges, phis, bounds) = (self.at.edges.len(), self.at.phis.len(), self.at.bounds.len());
        let this = Loop { blocks, entry, edges, phis, bounds };
        if self.at.numbers.is_guessing {
            self.restart(&this);
            self.round(&this);
            while self.take(this.blocks.start).is_some() {}
            return;
        }
        self.guess(&this);
        let is_irregular =
            |phi: &Phi| !matches!(phi.recurrence, Recurrence::Steps(_)) && phi.first.as_constant().is_some();
        let has_irregular = self.at.phis[phis..].iter().any(is_irregular);
        let is_short = self.last_round(&this) < MAX_UNROLLED;
        let unrolls = if is_short { has_irregular || self.at.met_product } else { has_irregular };
        if !(unrolls && (is_short || self.at.bounds.len() == bounds) && self.unroll(&this, is_short)) {
            while !self.induce(&this) && self.goes_on() {}
        }
        self.at.phis.truncate(phis);
        self.at.bounds.truncate(bounds);
    }

    /// Goes back to the loop's entry, knowing nothing of what the loop writes.
    fn restart(&mut self, this: &Loop) {
        self.at.edges.truncate(this.edges);
        self.load(this.entry);
        let written = &self.liveness.written[this.blocks.start];
        (0..self.proof.carried.len()).filter(|&slot| written.contains(slot)).for_each(|slot| self.at.slots[slot] = 0);
        self.at.numbers.all.budget -= 10 + self.proof.carried.len() as i64 / 4;
    }

    fn round(&mut self, this: &Loop) {
        self.block(this.blocks.start);
        self.blocks(this.blocks.start + 1..this.blocks.end);
    }

    fn guess(&mut self, this: &Loop) {
        let (header, first_atom) = (this.blocks.start, self.at.numbers.all.next_atom());
        self.restart(this);
        for (slot, &bits) in self.proof.carried.iter().enumerate() {
            let varies = self.liveness.written[header].contains(slot) && self.liveness.live[header].contains(slot);
            if let (Value::Number(first), true, 2..) = (self.entry_value(this, slot), varies, bits) {
                let atom = self.at.numbers.all.next_atom();
                let form = self.at.numbers.all.atom(WIDE, 0).expect("the range fits an atom");
                self.at.write(slot as Slot, Value::Number(form));
                let (first, object) = (first.reduced(bits), self.at.object_in(&first.reduced(bits)));
                self.at.phis.push(Phi { slot: slot as Slot, bits, first, object, atom, recurrence: Recurrence::None });
            }
        }
        (self.at.numbers.is_guessing, self.at.met_product) = (true, false);
        self.round(this);
        self.at.numbers.is_guessing = false;

        let mut is_first = true;
        while let Some(edge) = self.take(header) {
            self.load(edge);
            for index in this.phis..self.at.phis.len() {
                let Phi { slot, bits, atom, recurrence, .. } = self.at.phis[index];
                let step = self.at.number(self.proof, slot).minus(&Form::atom(atom));
                let found =
                    step.and_then(|step| step.reduced(bits).as_constant()).map_or(Recurrence::None, Recurrence::Steps);
                self.at.phis[index].recurrence = if is_first || recurrence == found { found } else { Recurrence::None };
            }
            is_first = false;
            let Workspace { numbers, phis, bounds, .. } = &mut *self.at;
            let conditions = numbers.all.since(this.entry.known, edge.known);
            for (relation, condition) in numbers.all.relations(conditions) {
                let bound = bound_from(relation, condition, &phis[this.phis..], first_atom);
                let own = &bounds[this.bounds..];
                bounds.extend(bound.filter(|bound| own.len() < MAX_BOUNDS && !own.contains(bound)));
            }
        }

        // The guesses must hold of the first round.
        let Workspace { numbers, phis, bounds, .. } = &mut *self.at;
        let mut index = 0;
        bounds.retain_mut(|Bound { rest, .. }| {
            index += 1;
            index <= this.bounds
                || numbers.all.proves(this.entry.known, rest)
                || rest.shifted(-numbers.all.range(rest).1).map(|slackened| *rest = slackened).is_some()
        });
        for phi in phis[this.phis..].iter_mut().filter(|phi| phi.recurrence == Recurrence::None) {
            let Some(offset) = phi.first.minus(&phi.object) else { continue };
            let range = numbers.all.range(&offset);
            if range.1 - range.0 < 1 << 31 {
                phi.recurrence = Recurrence::Stays { range, zeros: offset.low_zeros().min(16), widenings: 0 };
            }
        }
    }

    fn entry_value(&self, this: &Loop, slot: usize) -> Value {
        self.at.values[self.at.states[this.entry.state + slot] as usize]
    }

    fn last_round(&self, this: &Loop) -> i128 {
        let last = |bound: &Bound| -self.at.numbers.all.range(&bound.rest).0 / bound.factor;
        self.at.bounds[this.bounds..].iter().map(last).fold(ENDLESS, i128::min).max(0)
    }

    /// Whether the loop ended in time. Unless it `is_short`, some constant must keep changing for that to be likely.
    fn unroll(&mut self, this: &Loop, is_short: bool) -> bool {
        self.at.edges.truncate(this.edges);
        self.load(this.entry);
        for _ in 0..=MAX_UNROLLED {
            let before = self.save(0, self.at.numbers.known).state;
            self.round(this);
            if !self.enter(this.blocks.start) {
                return true;
            }
            let constant = |id: u32| {
                if let Value::Number(form) = &self.at.values[id as usize] { form.as_constant() } else { None }
            };
            let advances = |phi: &Phi| {
                let now = constant(self.at.slots[phi.slot as usize]);
                !matches!(phi.recurrence, Recurrence::Steps(_))
                    && now.is_some()
                    && now != constant(self.at.states[before + phi.slot as usize])
            };
            if !is_short && !self.at.phis[this.phis..].iter().any(advances) {
                break;
            }
        }
        false
    }

    /// Evaluates any one round. Says whether the guesses hold of the next, and weakens those that do not.
    fn induce(&mut self, this: &Loop) -> bool {
        self.restart(this);
        let round = self.at.numbers.all.atom((0, self.last_round(this)), 0).expect("the count fits an atom");
        for index in this.phis..self.at.phis.len() {
            let Phi { slot, first, object, recurrence, .. } = self.at.phis[index];
            let form = match recurrence {
                Recurrence::Steps(step) => first.plus_times(step, &round),
                Recurrence::Stays { range: (low, high), zeros, .. } => self
                    .at
                    .numbers
                    .all
                    .atom((low >> zeros, high >> zeros), 0)
                    .and_then(|steps| object.plus_times(1 << zeros, &steps)),
                Recurrence::None => None,
            };
            self.at.write(slot, form.map_or(Value::Unknown, Value::Number));
        }
        for index in this.bounds..self.at.bounds.len() {
            let Bound { rest, factor } = self.at.bounds[index];
            let fact = self.at.numbers.all.relate(rest.plus_times(factor, &round), Relation::AtMostZero);
            self.at.numbers.assume(fact);
        }
        self.round(this);

        let (mut holds, next) = (true, round.shifted(1).expect("the count fits a form"));
        while let Some(edge) = self.take(this.blocks.start) {
            self.load(edge);
            for index in this.phis..self.at.phis.len() {
                let recurrence = self.law_after(self.at.phis[index], &next);
                holds &= std::mem::replace(&mut self.at.phis[index].recurrence, recurrence) == recurrence;
            }
            for index in (this.bounds..self.at.bounds.len()).rev() {
                let Bound { rest, factor } = self.at.bounds[index];
                if !rest.plus_times(factor, &next).is_some_and(|form| self.at.numbers.all.proves(edge.known, &form)) {
                    self.at.bounds.remove(index);
                    holds = false;
                }
            }
        }
        holds
    }

    /// Its law, if that holds at the back edge where the evaluation stands; else a weaker one.
    fn law_after(&mut self, Phi { slot, bits, first, object, recurrence, .. }: Phi, next_round: &Form) -> Recurrence {
        let next = self.at.number(self.proof, slot).reduced(bits);
        let Some(offset) = next.minus(&object) else { return Recurrence::None };
        match recurrence {
            Recurrence::Steps(step) => {
                let error = first.plus_times(step, next_round).and_then(|expected| expected.minus(&next));
                let is_exact = error.is_some_and(|error| self.at.numbers.is_within(&error.reduced(bits), (0, 0)));
                if is_exact { recurrence } else { Recurrence::None }
            }
            Recurrence::Stays { range, zeros, .. }
                if offset.low_zeros() >= zeros && self.at.numbers.is_within(&offset, range) =>
            {
                recurrence
            }
            Recurrence::Stays { range, zeros, widenings } if widenings < MAX_WIDENINGS => {
                let (low, high) = hull(range, self.at.numbers.all.range(&offset));
                // What falls, falls to 0 more often than to anything else.
                let range = (if low < range.0 { low.min(0) } else { low }, high);
                let is_useful = range.1 - range.0 < type_range(bits, true).1;
                let zeros = zeros.min(offset.low_zeros());
                if is_useful { Recurrence::Stays { range, zeros, widenings: widenings + 1 } } else { Recurrence::None }
            }
            _ => Recurrence::None,
        }
    }
}
