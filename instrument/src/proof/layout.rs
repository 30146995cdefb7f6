//! The order in which a proof evaluates a kernel's blocks.

use ptxsan_ptx::cfg::{BlockId, Cfg, reverse_postorder};

use super::program::MAX_LOOP_DEPTH;

pub(super) struct Layout {
    /// In topological order but for back edges, with each loop's blocks together.
    pub order: Vec<BlockId>,
    /// By block: where it is in `order`, the header of its innermost loop, and where the loop that it heads ends.
    pub position: Vec<Option<u32>>,
    pub header: Vec<Option<BlockId>>,
    pub loop_end: Vec<u32>,
}

impl Layout {
    /// Of the blocks that lead to one of `wanted`. `None` where a cycle has two ways in, or loops nest too deep.
    pub fn new(cfg: &Cfg, wanted: impl IntoIterator<Item = BlockId>) -> Option<Self> {
        let (blocks, count) = (&cfg.blocks, cfg.blocks.len());
        let mut is_needed = vec![false; count];
        reverse_postorder(count, wanted, |block| &blocks[block].predecessors)
            .into_iter()
            .for_each(|block| is_needed[block] = true);
        let sorted = cfg.reverse_postorder().iter().copied().filter(|&block| is_needed[block]);

        let (mut is_seen, mut header) = (vec![false; count], vec![None; count]);
        // What each loop holds directly, blocks and the headers of inner loops; last, what no loop holds.
        let mut members = vec![Vec::new(); count + 1];
        for block in sorted {
            members[header[block].unwrap_or(count)].push(block);
            let mut work: Vec<BlockId> =
                blocks[block].predecessors.iter().copied().filter(|&from| !is_seen[from]).collect();
            is_seen[block] = true;
            if cfg.loop_depth(block) as usize > MAX_LOOP_DEPTH || !work.iter().all(|&from| cfg.dominates(block, from)) {
                return None;
            }
            if !work.is_empty() {
                header[block] = Some(block);
            }
            while let Some(inside) = work.pop() {
                if header[inside].replace(block) != Some(block) {
                    work.extend(&blocks[inside].predecessors);
                }
            }
        }
        let mut layout = Self { order: Vec::new(), position: vec![None; count], header, loop_end: vec![0; count] };
        layout.place(&members, count);
        Some(layout)
    }

    fn place(&mut self, members: &[Vec<BlockId>], of: usize) {
        for &block in &members[of] {
            self.position[block] = Some(self.order.len() as u32);
            self.order.push(block);
            if self.header[block] == Some(block) {
                self.place(members, block);
                self.loop_end[block] = self.order.len() as u32;
            }
        }
    }
}
