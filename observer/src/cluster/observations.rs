//! The last strong read of each word in a cluster.
//!
//! In the PTX memory model, a write that such a read has observed happens before all that follows the read, with no fence.
//! So the thread that draws the last ticket may reset the counter with a plain store.

use ptxsan_ptx::op::Scope;
use rustc_hash::FxHashMap;

use crate::clock::{Agent, Block};
use crate::log::Log;
use crate::record::{LINE, words_of};

#[derive(Clone, Copy, Default)]
struct Observation {
    /// 0 if there is none.
    stamp: u32,
    time: u32,
    block: u32,
    warp: u8,
}

#[derive(Default)]
pub struct Observations {
    by_line: FxHashMap<u64, Box<[Observation; LINE / 4]>>,
}

impl Observations {
    pub fn clear(&mut self) {
        if !self.by_line.is_empty() {
            self.by_line.clear();
        }
    }

    /// Goes through the log's pieces from `first` on, and gives each weak one the stamp of what it follows.
    pub fn stamp(&mut self, log: &mut Log, first: usize) {
        let Some(piece) = log.pieces.get(first) else { return };
        if self.by_line.is_empty() && log.accesses[piece.access as usize..].iter().all(|access| access.observes == 0) {
            return;
        }
        for piece in &mut log.pieces[first..] {
            let access = &log.accesses[piece.access as usize];
            let segment = &log.segments[access.segment as usize];
            let (block, warp) = (segment.block.index, segment.warp);
            if access.observes != 0 {
                let line = self.by_line.entry(piece.line).or_default();
                let new = Observation { stamp: access.observes, time: access.time, block, warp };
                words_of(piece.bytes()).for_each(|word| line[word] = new);
            } else if let Some(line) = self.by_line.get(&piece.line).filter(|_| access.mode.scope < Some(Scope::Cta)) {
                let is_before = |it: &Observation| {
                    let theirs = Block { index: it.block, ..segment.block };
                    (it.block, it.warp) == (block, warp)
                        || segment.lanes_before(theirs, Agent::warp(it.warp.into()), it.time) != 0
                };
                let observed =
                    words_of(piece.bytes()).map(|word| line[word]).filter(|it| it.stamp != 0).filter(is_before);
                piece.stamp = observed.map(|it| it.stamp).max().unwrap_or(0);
            }
        }
    }
}
