//! Basic blocks, and the order in which they are laid out.
//!
//! A warp runs its lowest program counter first, so the layout decides where lanes meet again. The text's order will
//! not do: a cold block at the end of a function that jumps back would let the other lanes run away. Here a block comes
//! after all that lead to it, a loop's blocks stay together, and all ways back to a loop's head pass one op at its end.
//! This is Bourdoncle's weak topological order, which also serves irreducible loops.

use ptxsan_ptx::{Body, Instruction, Label, Op, Operand, Statement};
use rustc_hash::FxHashMap;

pub struct Flow<'a> {
    /// In the order of the text. The last is empty, and stands for running off the end.
    pub blocks: Vec<Vec<&'a Instruction>>,
    labels: FxHashMap<Label, usize>,
    tables: FxHashMap<Label, &'a [Label]>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Place {
    Block(usize),
    /// The way back to this head.
    LoopEnd(usize),
}

enum Task {
    Place(Place),
    /// Lays out the rest of a loop, given its head and its other blocks.
    Inside(usize, Vec<usize>),
}

fn is_branch(it: &Instruction) -> bool {
    matches!(it.op(), Op::Branch | Op::IndexedBranch)
}

fn is_final(it: &Instruction) -> bool {
    it.guard.is_none() && it.op().is_terminator()
}

impl<'a> Flow<'a> {
    pub fn of(body: &'a Body) -> Self {
        let mut flow = Self { blocks: vec![Vec::new()], labels: FxHashMap::default(), tables: FxHashMap::default() };
        // Debug builds label nearly every line; only labels that something jumps to start a block.
        let mut is_target = vec![false; body.labels.len()];
        for statement in &body.statements {
            match statement {
                Statement::BranchTargets(table, targets) => {
                    flow.tables.insert(*table, targets);
                    targets.iter().for_each(|label| is_target[label.0 as usize] = true);
                }
                Statement::Instruction(it) if let [Operand::Label(label)] = it.operands[..] => {
                    is_target[label.0 as usize] = true;
                }
                _ => {}
            }
        }
        for statement in &body.statements {
            match statement {
                Statement::Label(label) if is_target[label.0 as usize] => {
                    flow.start_block();
                    flow.labels.insert(*label, flow.blocks.len() - 1);
                }
                Statement::Instruction(it) => {
                    let last = flow.blocks.len() - 1;
                    flow.blocks[last].push(it);
                    if is_branch(it) || is_final(it) {
                        flow.start_block();
                    }
                }
                _ => {}
            }
        }
        flow.start_block();
        flow
    }

    fn start_block(&mut self) {
        if self.blocks.last().is_some_and(|block| !block.is_empty()) {
            self.blocks.push(Vec::new());
        }
    }

    /// The blocks that a `bra` or `brx.idx` names.
    pub fn targets(&self, it: &Instruction) -> Option<Vec<usize>> {
        let labels = match (it.op(), &it.operands[..]) {
            (Op::Branch, [Operand::Label(label)]) => std::slice::from_ref(label),
            (Op::IndexedBranch, [_, Operand::Label(table)]) => self.tables.get(table)?,
            _ => return None,
        };
        labels.iter().map(|label| self.labels.get(label).copied()).collect()
    }

    /// Whether lanes can run off the end of `block` with no op that says where to.
    pub fn falls_through(&self, block: usize) -> bool {
        self.blocks[block].last().is_some_and(|it| !is_final(it) && it.op() != Op::Branch)
    }

    /// The next block of the text is last, so that the search leaves it first in the order where it can.
    fn successors(&self, block: usize) -> Vec<usize> {
        let Some(last) = self.blocks[block].last() else { return Vec::new() };
        let mut successors = self.targets(last).unwrap_or_default();
        successors.extend((!is_final(last)).then_some(block + 1));
        successors
    }

    pub fn order(&self) -> Vec<Place> {
        let successors: Vec<_> = (0..self.blocks.len()).map(|block| self.successors(block)).collect();
        let mut search = Search { successors: &successors, number: vec![UNSEEN; successors.len()], tasks: Vec::new() };
        search.components(0);
        let mut order = Vec::new();
        while let Some(task) = search.tasks.pop() {
            match task {
                Task::Place(place) => order.push(place),
                Task::Inside(head, rest) => {
                    rest.iter().for_each(|&block| search.number[block] = UNSEEN);
                    successors[head].iter().for_each(|&block| search.components(block));
                }
            }
        }
        order
    }
}

const UNSEEN: usize = 0;
const DONE: usize = usize::MAX;

/// Tarjan's search for strongly connected components, with no recursion.
struct Search<'s> {
    successors: &'s [Vec<usize>],
    /// For a block on the search's stack, its height there.
    number: Vec<usize>,
    /// Components are found last first, and so are popped in order.
    tasks: Vec<Task>,
}

impl Search<'_> {
    fn components(&mut self, root: usize) {
        let mut open = Vec::new();
        let mut path = Vec::new();
        let mut next = Some(root).filter(|&root| self.number[root] == UNSEEN);
        loop {
            if let Some(block) = next.take() {
                open.push(block);
                self.number[block] = open.len();
                path.push((block, self.successors[block].iter(), DONE));
            }
            let Some((block, successors, lowest)) = path.last_mut() else { return };
            match successors.next() {
                Some(&successor) if self.number[successor] == UNSEEN => next = Some(successor),
                Some(&successor) => *lowest = self.number[successor].min(*lowest),
                None => {
                    let (block, lowest, height) = (*block, *lowest, self.number[*block]);
                    path.pop();
                    if let Some((_, _, above)) = path.last_mut().filter(|_| lowest < height) {
                        *above = lowest.min(*above);
                        continue;
                    }
                    let rest = open.split_off(height);
                    rest.iter().chain(&open.pop()).for_each(|&block| self.number[block] = DONE);
                    if lowest == height {
                        self.tasks.extend([Task::Place(Place::LoopEnd(block)), Task::Inside(block, rest)]);
                    }
                    self.tasks.push(Task::Place(Place::Block(block)));
                }
            }
        }
    }
}
