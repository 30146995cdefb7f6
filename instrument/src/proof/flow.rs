//! Evaluates a proof's blocks in order, and joins the paths that meet.

use std::ops::Range;

use super::arithmetic::{Truth, hull};
use super::knowledge::Fact;
use super::machine::{Purpose, Value, Workspace};
use super::program::{Block, Exit, MAX_CARRIED, Op, Proof, Slot};

/// A set of carried slots.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(super) struct Slots([u64; MAX_CARRIED / 64]);

impl Slots {
    pub fn contains(&self, slot: usize) -> bool {
        self.0[slot / 64] >> (slot % 64) & 1 != 0
    }

    fn insert(&mut self, slot: usize) {
        self.0[slot / 64] |= 1 << (slot % 64);
    }

    /// Adds those of `other` that are not among `except`.
    fn add(&mut self, other: &Self, except: &Self) {
        (0..self.0.len()).for_each(|word| self.0[word] |= other.0[word] & !except.0[word]);
    }
}

/// What follows from a proof alone, by block.
#[derive(Debug, Default)]
pub(super) struct Liveness {
    /// What may be read before it is written.
    pub live: Vec<Slots>,
    /// What it writes; for a header, what its loop does.
    pub written: Vec<Slots>,
}

impl Liveness {
    pub fn new(proof: &Proof) -> Self {
        let count = proof.blocks.len();
        let (mut live, mut written) = (vec![Slots::default(); count], vec![Slots::default(); count]);
        let carried = |slot: &Slot| Some(*slot as usize).filter(|&slot| slot < proof.carried.len());
        for (index, Block(.., exits)) in proof.blocks.iter().enumerate() {
            let ops = proof.ops_of(index).iter().map(|op| (op.reads(), Op::writes(op)));
            for (reads, writes) in ops.chain(exits.iter().map(|exit| (std::slice::from_ref(&exit.0), None))) {
                let exposed = reads.iter().filter_map(carried).filter(|&slot| !written[index].contains(slot));
                exposed.for_each(|slot| live[index].insert(slot));
                writes.iter().filter_map(carried).for_each(|slot| written[index].insert(slot));
            }
        }
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for (index, Block(.., exits)) in proof.blocks.iter().enumerate().rev() {
                let mut now = live[index];
                exits.iter().for_each(|exit| now.add(&live[exit.2 as usize], &written[index]));
                changed |= std::mem::replace(&mut live[index], now) != now;
            }
        }
        for (header, Block(_, end, _)) in proof.blocks.iter().enumerate() {
            for inside in header + 1..*end as usize {
                let inside = written[inside];
                written[header].add(&inside, &Slots::default());
            }
        }
        Self { live, written }
    }
}

/// A way into a block.
#[derive(Clone, Copy)]
pub(super) struct Edge {
    pub target: usize,
    /// Where its carried slots start in [`Workspace::states`].
    pub state: usize,
    pub known: Fact,
}

/// An evaluation under way.
pub(super) struct Run<'a> {
    pub proof: &'a Proof,
    pub liveness: &'a Liveness,
    pub at: &'a mut Workspace,
}

impl Run<'_> {
    /// Evaluates the whole proof, and says whether it came to the end.
    pub fn all(&mut self) -> bool {
        let entry = self.save(0, Fact::TRUE);
        self.at.edges.push(entry);
        self.blocks(0..self.proof.blocks.len());
        self.goes_on()
    }

    pub fn goes_on(&self) -> bool {
        self.at.numbers.all.budget > 0 && !self.at.has_failed
    }

    pub fn blocks(&mut self, blocks: Range<usize>) {
        let mut index = blocks.start;
        while index < blocks.end && self.goes_on() {
            let loop_end = self.proof.blocks[index].1 as usize;
            match (self.enter(index), loop_end) {
                (false, _) => {}
                (true, 0) => self.block(index),
                (true, _) => self.repeat(index..loop_end),
            }
            index = loop_end.max(index + 1);
        }
    }

    pub fn block(&mut self, index: usize) {
        for op in self.proof.ops_of(index) {
            if self.goes_on() {
                self.at.execute(self.proof, op);
            }
        }
        for &Exit(slot, when, target) in &self.proof.blocks[index].2 {
            let Truth(yes, no) = self.at.truth(slot);
            let fact = if when { yes } else { no };
            let fact = if fact == Fact::FALSE && self.at.purpose == Purpose::Survey { Fact::TRUE } else { fact };
            if fact != Fact::FALSE {
                let known = self.at.numbers.all.extended(self.at.numbers.known, fact);
                let edge = self.save(target as usize, known);
                self.at.edges.push(edge);
            }
        }
    }

    pub fn save(&mut self, target: usize, known: Fact) -> Edge {
        let (state, count) = (self.at.states.len(), self.proof.carried.len());
        self.at.states.extend_from_slice(&self.at.slots[..count]);
        self.at.numbers.all.budget -= 2 + count as i64 / 16;
        Edge { target, state, known }
    }

    pub fn load(&mut self, edge: Edge) {
        let count = self.proof.carried.len();
        self.at.slots[..count].copy_from_slice(&self.at.states[edge.state..][..count]);
        self.at.numbers.known = edge.known;
    }

    /// Removes an edge into `block`, the latest first. Those of a loop so stay after those from before it.
    pub fn take(&mut self, block: usize) -> Option<Edge> {
        self.at.numbers.all.budget -= 1 + self.at.edges.len() as i64 / 8;
        let index = self.at.edges.iter().rposition(|edge| edge.target == block)?;
        Some(self.at.edges.remove(index))
    }

    /// Stands at the start of `block`, if any edge leads there.
    pub fn enter(&mut self, block: usize) -> bool {
        let Some(first) = self.take(block) else { return false };
        self.load(first);
        while let Some(other) = self.take(block) {
            self.join(other);
        }
        true
    }

    /// Keeps what is so both here and on `other`. Where values differ, it notes which way gives which.
    fn join(&mut self, other: Edge) {
        let (own, at) = (self.at.numbers.known, &mut *self.at);
        let shared = at.numbers.all.shared(own, other.known);
        let (mut ways, mut cases, mut atoms) = (None, [Fact::TRUE; 2], 0);
        at.numbers.all.budget -= self.proof.carried.len() as i64 / 4;
        for (slot, &bits) in self.proof.carried.iter().enumerate() {
            let ids = [at.slots[slot], at.states[other.state + slot]];
            if ids[0] == ids[1] {
                continue;
            }
            at.slots[slot] = 0;
            if !self.liveness.live[other.target].contains(slot) {
                continue;
            }
            at.numbers.all.budget -= 30;
            let all = &mut at.numbers.all;
            let ways = *ways.get_or_insert_with(|| Truth(all.since(shared, own), all.since(shared, other.known)));
            let value = match ids.map(|id| at.values[id as usize]) {
                [a, b] if bits == 1 => {
                    Value::Truth(at.choose_truth(ways, Workspace::truth_of(&a), Workspace::truth_of(&b)))
                }
                [Value::Number(a), Value::Number(b)] => {
                    let Some(merged) = at.numbers.merge(&a.reduced(bits), &b.reduced(bits), hull) else { continue };
                    cases = [0, 1].map(|way| at.numbers.all.both(cases[way], merged.cases[way]));
                    atoms |= if merged.cases == [Fact::TRUE; 2] { 0 } else { merged.atom };
                    Value::Number(merged.form)
                }
                _ => continue,
            };
            at.write(slot as Slot, value);
        }
        at.numbers.known = shared;
        if let Some(ways) = ways.filter(|_| atoms != 0) {
            let all = &mut at.numbers.all;
            let (first, second) = (all.both(ways.0, cases[0]), all.both(ways.1, cases[1]));
            let fact = all.either(first, second);
            at.numbers.define(atoms, fact);
        }
    }
}
