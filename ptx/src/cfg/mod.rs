//! The control-flow graph of a function: basic blocks, dominators and natural loops.
//!
//! Blocks are numbered in the order of the text. Block 0 is an empty entry that nothing branches to. Another block starts
//! at each branch target and after each terminator, so a branch that is followed by a label leaves an empty block on its
//! fall-through edge. A call does not end a block.
//!
//! Dominators and loops are computed when they are first asked for.

mod dominators;
#[cfg(test)]
mod tests;

use std::ops::Range;
use std::sync::OnceLock;

use rustc_hash::FxHashSet;
use smallvec::SmallVec;

use crate::{Body, Instruction, Label, Op, Operand, Statement};
use dominators::DominatorTree;

/// An index into [`Cfg::blocks`].
pub type BlockId = usize;

/// Nearly always one or two.
pub type BlockIds = SmallVec<[BlockId; 2]>;

/// A basic block.
#[derive(Debug, Default)]
pub struct Block {
    /// Its statements, as indices.
    pub statements: Range<usize>,
    /// The targets of its branch, in their order, then the next block if it falls through.
    pub successors: BlockIds,
    /// Those that are reachable, in reverse postorder.
    pub predecessors: BlockIds,
    /// Whether control can pass its last statement. From the last block, that returns from the function.
    pub falls_through: bool,
}

/// What a statement does to control flow.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Control {
    /// Nothing.
    Next,
    /// It is a branch target.
    Target(Label),
    /// It ends a block.
    Terminator {
        /// The label that it branches to, or that of its `.branchtargets`. `None` if it leaves the function.
        to: Option<Label>,
        /// Whether a thread may skip it.
        is_guarded: bool,
    },
}

impl Instruction {
    /// What it does to control flow. A guarded `trap` ends no block, since no thread runs on that has taken it.
    pub fn control(&self) -> Control {
        let is_guarded = self.guard.is_some();
        match (self.op(), self.operands.last()) {
            (Op::Trap, _) if is_guarded => Control::Next,
            (Op::Branch | Op::IndexedBranch, Some(&Operand::Label(to))) => {
                Control::Terminator { to: Some(to), is_guarded }
            }
            (op, _) if op.is_terminator() => Control::Terminator { to: None, is_guarded },
            _ => Control::Next,
        }
    }
}

impl Body {
    /// For each label, whether code refers to it. Debug builds label nearly every line, for their DWARF alone.
    pub fn referenced_labels(&self) -> Vec<bool> {
        let mut is_referenced = vec![false; self.labels.len()];
        for statement in &self.statements {
            if let Statement::BranchTargets(_, targets) = statement {
                targets.iter().for_each(|target| is_referenced[target.0 as usize] = true);
            }
            for operand in statement.instruction().iter().flat_map(|instruction| &instruction.operands) {
                if let Operand::Label(label) = operand {
                    is_referenced[label.0 as usize] = true;
                }
            }
        }
        is_referenced
    }
}

/// A control-flow graph.
#[derive(Debug)]
pub struct Cfg {
    /// All blocks, reachable or not. Together they hold each statement once.
    pub blocks: Vec<Block>,
    /// By label.
    targets: Vec<Option<BlockId>>,
    reverse_postorder: Vec<BlockId>,
    dominators: OnceLock<DominatorTree>,
    loop_depths: OnceLock<Vec<u32>>,
}

impl Cfg {
    /// The graph of a body.
    pub fn new(body: &Body) -> Self {
        let is_referenced = body.referenced_labels();
        let control = |statement: &Statement| match statement {
            Statement::Label(label) if is_referenced[label.0 as usize] => Control::Target(*label),
            Statement::Instruction(instruction) => instruction.control(),
            _ => Control::Next,
        };
        Self::of_rewritten(body, body.labels.len(), body.statements.iter().map(control))
    }

    /// The graph of `statements` that were made from `original`: they keep its `.branchtargets`, and have so many `labels`.
    pub fn of_rewritten(original: &Body, labels: usize, statements: impl IntoIterator<Item = Control>) -> Self {
        let (mut blocks, mut branches) = (Vec::with_capacity(2 * labels + 2), Vec::with_capacity(2 * labels));
        let mut targets = vec![None; labels];
        let block = |statements, falls_through| Block { statements, falls_through, ..Block::default() };
        blocks.push(block(0..0, true));
        let (mut start, mut end) = (0, 0);
        for control in statements {
            end += 1;
            match control {
                Control::Next => {}
                Control::Target(label) => {
                    blocks.push(block(std::mem::replace(&mut start, end - 1)..end - 1, true));
                    targets[label.0 as usize] = Some(blocks.len());
                }
                Control::Terminator { to, is_guarded } => {
                    branches.extend(to.map(|to| (blocks.len(), to)));
                    blocks.push(block(std::mem::replace(&mut start, end)..end, is_guarded));
                }
            }
        }
        blocks.push(block(start..end, true));

        let mut tables = vec![&[][..]; labels];
        for statement in &original.statements {
            if let Statement::BranchTargets(label, table) = statement {
                tables[label.0 as usize] = table;
            }
        }
        for (from, to) in branches {
            let labels = tables[to.0 as usize].iter().chain([&to]);
            blocks[from].successors.extend(labels.filter_map(|label| targets[label.0 as usize]));
        }
        for next in 1..blocks.len() {
            let before = &mut blocks[next - 1];
            before.successors.extend(before.falls_through.then_some(next));
        }

        let reverse_postorder = reverse_postorder(blocks.len(), [0], |block| &blocks[block].successors);
        for &block in &reverse_postorder {
            for index in 0..blocks[block].successors.len() {
                let successor = blocks[block].successors[index];
                blocks[successor].predecessors.push(block);
            }
        }
        Self { blocks, targets, reverse_postorder, dominators: OnceLock::new(), loop_depths: OnceLock::new() }
    }

    /// The block that holds a statement.
    pub fn block_of(&self, statement: usize) -> BlockId {
        self.blocks.partition_point(|block| block.statements.end <= statement)
    }

    /// The block that starts at a label, if that is a branch target.
    pub fn block_at(&self, label: Label) -> Option<BlockId> {
        self.targets[label.0 as usize]
    }

    /// The reachable blocks, each after all those that lead to it other than around a cycle.
    pub fn reverse_postorder(&self) -> &[BlockId] {
        &self.reverse_postorder
    }

    fn dominators(&self) -> &DominatorTree {
        self.dominators.get_or_init(|| DominatorTree::new(self))
    }

    /// Whether every path from the entry to `below` passes `above`. False if either is unreachable.
    pub fn dominates(&self, above: BlockId, below: BlockId) -> bool {
        self.dominators().dominates(above, below)
    }

    /// The children of a block in the dominator tree, in reverse postorder.
    pub fn immediately_dominated(&self, block: BlockId) -> &[BlockId] {
        &self.dominators().nodes[block].children
    }

    /// The blocks that `block` does not strictly dominate, though it dominates a predecessor.
    pub fn dominance_frontier(&self, block: BlockId) -> &[BlockId] {
        &self.dominators().nodes[block].frontier
    }

    /// How many natural loops a block is in. Back edges to one header make one loop, and an irreducible cycle is none.
    pub fn loop_depth(&self, block: BlockId) -> u32 {
        self.loop_depths.get_or_init(|| self.find_loop_depths())[block]
    }

    /// The blocks whose back edges lead to `header`.
    pub fn latches(&self, header: BlockId) -> impl Iterator<Item = BlockId> {
        self.blocks[header].predecessors.iter().copied().filter(move |&from| self.dominates(header, from))
    }

    /// The blocks of the natural loop that `header` heads; none, if it heads no loop.
    pub fn natural_loop(&self, header: BlockId) -> FxHashSet<BlockId> {
        let (mut members, mut work) = (FxHashSet::default(), Vec::from_iter(self.latches(header)));
        while let Some(block) = work.pop() {
            if members.insert(block) && block != header {
                work.extend(&self.blocks[block].predecessors);
            }
        }
        members
    }

    fn find_loop_depths(&self) -> Vec<u32> {
        let mut depths = vec![0; self.blocks.len()];
        self.reverse_postorder
            .iter()
            .flat_map(|&header| self.natural_loop(header))
            .for_each(|block| depths[block] += 1);
        depths
    }
}

/// The nodes of any graph that can be reached from `roots`, each after all that lead to it other than around a cycle.
pub fn reverse_postorder<'a>(
    count: usize,
    roots: impl IntoIterator<Item = usize>,
    successors: impl Fn(usize) -> &'a [usize],
) -> Vec<usize> {
    let (mut order, mut seen) = (Vec::with_capacity(count), vec![false; count]);
    for root in roots {
        let mut stack = if std::mem::replace(&mut seen[root], true) { Vec::new() } else { vec![(root, 0)] };
        while let Some((node, next)) = stack.pop() {
            let Some(&successor) = successors(node).get(next) else {
                order.push(node);
                continue;
            };
            stack.push((node, next + 1));
            if !std::mem::replace(&mut seen[successor], true) {
                stack.push((successor, 0));
            }
        }
    }
    order.reverse();
    order
}
