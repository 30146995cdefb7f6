//! The dominator tree and dominance frontiers, by Cooper, Harvey and Kennedy's "A Simple, Fast Dominance Algorithm".

use std::ops::Range;

use super::{BlockId, BlockIds, Cfg};

const UNREACHED: usize = usize::MAX;

#[derive(Clone, Debug)]
pub(super) struct Node {
    pub children: BlockIds,
    pub frontier: BlockIds,
    /// The preorder numbers of its subtree, which start with its own.
    subtree: Range<usize>,
}

#[derive(Debug)]
pub(super) struct DominatorTree {
    /// By block.
    pub nodes: Vec<Node>,
}

fn immediate_dominators(cfg: &Cfg) -> Vec<BlockId> {
    let (blocks, order) = (&cfg.blocks, cfg.reverse_postorder());
    let mut rank = vec![UNREACHED; blocks.len()];
    for (position, &block) in order.iter().enumerate() {
        rank[block] = position;
    }
    let mut parent = vec![UNREACHED; blocks.len()];
    parent[0] = 0;
    let mut changed = true;
    while std::mem::take(&mut changed) {
        for &block in &order[1..] {
            let intersect = |mut a: BlockId, mut b: BlockId| {
                while a != b {
                    if rank[a] > rank[b] { a = parent[a] } else { b = parent[b] }
                }
                a
            };
            // Latest first: where many early exits meet, the walk then climbs the tree only once.
            let known = blocks[block].predecessors.iter().rev().copied().filter(|&from| parent[from] != UNREACHED);
            let found = known.reduce(intersect).unwrap_or(0);
            changed |= std::mem::replace(&mut parent[block], found) != found;
        }
    }
    parent
}

impl DominatorTree {
    pub fn new(cfg: &Cfg) -> Self {
        let (parent, below_entry) = (immediate_dominators(cfg), &cfg.reverse_postorder()[1..]);
        let mut sizes = vec![1; parent.len()];
        for &block in below_entry.iter().rev() {
            sizes[parent[block]] += sizes[block];
        }
        let unreached = Node { children: BlockIds::new(), frontier: BlockIds::new(), subtree: UNREACHED..UNREACHED };
        let mut nodes = vec![unreached; parent.len()];
        nodes[0].subtree = 0..sizes[0];
        for &block in below_entry {
            let above = &nodes[parent[block]];
            let start = above.children.last().map_or(above.subtree.start + 1, |&sibling| nodes[sibling].subtree.end);
            nodes[block].subtree = start..start + sizes[block];
            nodes[parent[block]].children.push(block);
            for mut runner in cfg.blocks[block].predecessors.iter().copied() {
                while runner != parent[block] && nodes[runner].frontier.last() != Some(&block) {
                    nodes[runner].frontier.push(block);
                    runner = parent[runner];
                }
            }
        }
        Self { nodes }
    }

    pub fn dominates(&self, above: BlockId, below: BlockId) -> bool {
        self.nodes[above].subtree.contains(&self.nodes[below].subtree.start)
    }
}
