//! Triton's replicated layouts. Where a tile is smaller than the block, several threads load each element and one stores it.
//!
//! In a kernel that works in place, the others' loads race with that store, but their values go nowhere. So in a kernel with
//! `.reqntid`, which Triton always writes, a load's race in its block counts only if its warp goes on to write something.

use ptxsan_executor::observer::LANES;
use ptxsan_ptx::op::AccessKind;
use rustc_hash::FxHashMap;

use crate::findings::{Conflict, Conflicts, SitePair};
use crate::record::Record;

/// In shared memory all replicas store, and a fused multiply-add may have rounded their sums differently.
pub fn are_replicated_stores(earlier: &Record, later: &Record) -> bool {
    earlier.site == later.site && later.mode.kind == AccessKind::Write
}

/// The races that wait for their block to end, by their sites and the warp that read, with the time of its first such read.
#[derive(Default)]
pub struct ReplicatedReads(FxHashMap<(SitePair, u8), (Conflict, u32)>);

impl ReplicatedReads {
    /// Takes the race of two records of one block in global memory, if it may be a replica's.
    pub fn take(&mut self, race: Conflict, earlier: &Record, later: &Record) -> bool {
        let read = match (earlier.mode.kind, later.mode.kind) {
            // Triton's warps do not diverge, so all lanes have loaded before any stores.
            (AccessKind::Read, AccessKind::Write) if earlier.warp == later.warp => return !earlier.agent.is_copy(),
            (AccessKind::Read, AccessKind::Write) => earlier,
            (AccessKind::Write, AccessKind::Read) => later,
            _ => return false,
        };
        self.0.entry((race.sites(), read.warp)).or_insert((race, read.time));
        true
    }

    /// `last_writes` has the time of each warp's.
    pub fn conclude(&mut self, last_writes: &[Option<u32>; LANES], conflicts: &mut Conflicts) {
        let used = self.0.drain().filter(|&((_, warp), (_, time))| last_writes[usize::from(warp)] >= Some(time));
        used.for_each(|(_, (race, _))| conflicts.add(race, 1));
    }
}
