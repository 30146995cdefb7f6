//! Basic blocks, dominators and loops.

use std::ops::Range;

use ptxsan_ptx::{Body, Instruction, Operand, Statement};
use smallvec::SmallVec;

/// An index into [`Cfg::blocks`]. Block 0 is an empty entry that nothing branches to.
pub(crate) type BlockId = usize;

/// Nearly always a few.
type Blocks = SmallVec<[BlockId; 2]>;

const UNREACHED: usize = usize::MAX;

#[derive(Default)]
pub(crate) struct Block {
    pub statements: Range<usize>,
    pub successors: Blocks,
    /// The reachable ones.
    pub predecessors: Blocks,
    /// The blocks that it immediately dominates, in reverse post-order.
    pub dominated: Blocks,
    /// Where its dominance ends.
    pub frontier: Blocks,
    /// How many natural loops it is in.
    pub loop_depth: u32,
    /// Its subtree of the dominator tree, as pre-order numbers.
    subtree: Range<usize>,
}

pub(crate) struct Cfg {
    pub blocks: Vec<Block>,
}

pub(crate) fn is_branch(instruction: &Instruction) -> bool {
    matches!(instruction.opcode(), "bra" | "brx" | "ret" | "exit")
}

/// Whether control never goes on to the next statement.
fn never_falls_through(statement: &Statement) -> bool {
    statement.instruction().is_some_and(|instruction| instruction.guard.is_none() && is_branch(instruction))
}

/// The nodes that can be reached from `roots`, each after all those that lead to it other than around a cycle.
pub(crate) fn reverse_post_order<'a>(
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

impl Cfg {
    pub fn new(body: &Body) -> Self {
        let mut cfg = Self::split(body);
        let order = reverse_post_order(cfg.blocks.len(), [0], |block| &cfg.blocks[block].successors);
        for &block in &order {
            for successor in cfg.blocks[block].successors.clone() {
                cfg.blocks[successor].predecessors.push(block);
            }
        }
        cfg.find_dominators(&order);
        cfg.find_loops(&order);
        cfg
    }

    pub fn dominates(&self, above: BlockId, below: BlockId) -> bool {
        self.blocks[above].subtree.contains(&self.blocks[below].subtree.start)
    }

    pub fn block_of(&self, statement: usize) -> BlockId {
        self.blocks.partition_point(|block| block.statements.end <= statement)
    }

    fn split(body: &Body) -> Self {
        let mut starts = vec![0, 0];
        let mut block_of_label = vec![None; body.labels.len()];
        let mut tables = vec![&[][..]; body.labels.len()];
        for (index, statement) in body.statements.iter().enumerate() {
            match statement {
                Statement::Label(label) => {
                    starts.push(index);
                    block_of_label[label.0 as usize] = Some(starts.len() - 1);
                }
                Statement::BranchTargets(label, targets) => tables[label.0 as usize] = targets,
                Statement::Instruction(instruction) if is_branch(instruction) => starts.push(index + 1),
                _ => {}
            }
        }
        let block = |id: BlockId| {
            let statements = starts[id]..starts.get(id + 1).copied().unwrap_or(body.statements.len());
            let last = body.statements[statements.clone()].last();
            let mut successors = Blocks::new();
            for operand in last.and_then(Statement::instruction).into_iter().flat_map(|last| &last.operands) {
                if let Operand::Label(label) = operand {
                    let targets = tables[label.0 as usize].iter().chain([label]);
                    successors.extend(targets.filter_map(|target| block_of_label[target.0 as usize]));
                }
            }
            successors.extend((id + 1 < starts.len() && !last.is_some_and(never_falls_through)).then_some(id + 1));
            Block { statements, successors, ..Block::default() }
        };
        Self { blocks: (0..starts.len()).map(block).collect() }
    }

    /// Cooper, Harvey and Kennedy's iteration.
    fn find_dominators(&mut self, order: &[BlockId]) {
        let blocks = &mut self.blocks;
        let mut rank = vec![UNREACHED; blocks.len()];
        for (position, &block) in order.iter().enumerate() {
            rank[block] = position;
        }
        let mut parent = vec![UNREACHED; blocks.len()];
        parent[0] = 0;
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &block in &order[1..] {
                let meet = |mut a: BlockId, mut b: BlockId| {
                    while a != b {
                        if rank[a] > rank[b] { a = parent[a] } else { b = parent[b] }
                    }
                    a
                };
                // Latest first: where many early exits meet, the walk then climbs the tree only once.
                let known = blocks[block].predecessors.iter().rev().copied().filter(|&from| parent[from] != UNREACHED);
                let found = known.reduce(meet).unwrap_or(0);
                changed |= std::mem::replace(&mut parent[block], found) != found;
            }
        }

        let mut sizes = vec![1; blocks.len()];
        for &block in order[1..].iter().rev() {
            sizes[parent[block]] += sizes[block];
        }
        blocks[0].subtree = 0..sizes[0];
        for &block in &order[1..] {
            let above = &blocks[parent[block]];
            let start = above.dominated.last().map_or(above.subtree.start + 1, |&sibling| blocks[sibling].subtree.end);
            blocks[block].subtree = start..start + sizes[block];
            blocks[parent[block]].dominated.push(block);
            for mut runner in blocks[block].predecessors.clone() {
                while runner != parent[block] && blocks[runner].frontier.last() != Some(&block) {
                    blocks[runner].frontier.push(block);
                    runner = parent[runner];
                }
            }
        }
    }

    fn find_loops(&mut self, order: &[BlockId]) {
        let mut last_header = vec![UNREACHED; self.blocks.len()];
        for &header in order {
            let latches = self.blocks[header].predecessors.iter().filter(|&&from| self.dominates(header, from));
            let mut work: Vec<BlockId> = latches.copied().collect();
            while let Some(block) = work.pop() {
                if std::mem::replace(&mut last_header[block], header) != header {
                    self.blocks[block].loop_depth += 1;
                    if block != header {
                        work.extend(&self.blocks[block].predecessors);
                    }
                }
            }
        }
    }
}
