//! The order in which basic blocks are laid out.
//!
//! A warp runs its lowest program counter first, so the layout decides where lanes meet again. The text's order will
//! not do: a cold block at the end of a function that jumps back would let the other lanes run away. Here a block comes
//! after all that lead to it, a loop's blocks stay together, and all ways back to a loop's head pass one op at its end.
//! This is Bourdoncle's weak topological order, which also serves irreducible loops.

use ptxsan_ptx::cfg::{BlockIds, Cfg};
use ptxsan_ptx::{Body, Instruction, Op, Statement};

/// The control-flow graph without its empty blocks, which would only add branches.
pub struct Flow<'a> {
    /// In the order of the text. The last is empty, and stands for running off the end.
    pub blocks: Vec<Vec<&'a Instruction>>,
    /// By block. The next block of the text is last, so that the search leaves it first in the order where it can.
    successors: Vec<BlockIds>,
}

/// A block, and an index in it.
pub type Place = (usize, usize);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum LayoutItem {
    Block(usize),
    /// The way back to this head.
    LoopEnd(usize),
}

enum Task {
    Place(LayoutItem),
    /// Lays out the rest of a loop, given its head and its other blocks.
    Inside(usize, Vec<usize>),
}

fn is_final(it: &Instruction) -> bool {
    it.guard.is_none() && it.op().is_terminator()
}

impl<'a> Flow<'a> {
    pub fn of(body: &'a Body) -> Self {
        let cfg = Cfg::new(body);
        // An empty block falls through, so it takes the number of the next that is not empty.
        let (mut blocks, mut kept, mut numbers) = (Vec::new(), Vec::new(), Vec::with_capacity(cfg.blocks.len()));
        for block in &cfg.blocks {
            numbers.push(blocks.len());
            let statements = &body.statements[block.statements.clone()];
            let instructions: Vec<_> = statements.iter().filter_map(Statement::instruction).collect();
            if !instructions.is_empty() {
                blocks.push(instructions);
                kept.push(block);
            }
        }
        let end = blocks.len();
        let renumbered = kept.into_iter().map(|block| match block.successors.is_empty() {
            true => block.falls_through.then_some(end).into_iter().collect(),
            false => block.successors.iter().map(|&successor| numbers[successor]).collect(),
        });
        let successors = renumbered.chain([BlockIds::new()]).collect();
        blocks.push(Vec::new());
        Self { blocks, successors }
    }

    pub fn successors(&self, block: usize) -> &[usize] {
        &self.successors[block]
    }

    /// The blocks that the `bra` or `brx.idx` at the end of `block` names; `None` if it names none.
    pub fn targets(&self, block: usize) -> Option<Vec<usize>> {
        let (successors, is_guarded) = (&self.successors[block], self.blocks[block].last()?.guard.is_some());
        Some(successors[..successors.len() - usize::from(is_guarded)].to_vec()).filter(|targets| !targets.is_empty())
    }

    /// Whether lanes can run off the end of `block` with no op that says where to.
    pub fn falls_through(&self, block: usize) -> bool {
        self.blocks[block].last().is_some_and(|it| !is_final(it) && it.op() != Op::Branch)
    }

    pub fn order(&self) -> Vec<LayoutItem> {
        let successors = &self.successors;
        let mut search = Search { successors, number: vec![UNSEEN; successors.len()], tasks: Vec::new() };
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
    successors: &'s [BlockIds],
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
                        self.tasks.extend([Task::Place(LayoutItem::LoopEnd(block)), Task::Inside(block, rest)]);
                    }
                    self.tasks.push(Task::Place(LayoutItem::Block(block)));
                }
            }
        }
    }
}
