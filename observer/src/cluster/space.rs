//! A cluster's view of one state space: its log, and what has been checked of it.

use std::ops::Range;

use ptxsan_executor::observer::{Location, Row, Threads};
use ptxsan_ptx::op::AccessKind;

use super::observations::Observations;
use super::shadow::{Keep, Shadow};
use super::threads::Clocks;
use crate::findings::Conflicts;
use crate::launch::Launch;
use crate::log::{Access, Log};
use crate::record::{Record, shared_location};

#[derive(Default)]
pub struct Space {
    pub log: Log,
    /// Accesses to global memory stay in the log once they are checked, until they are committed.
    is_global: bool,
    /// How many of the log's pieces have been checked.
    checked: usize,
    /// Whether the rest has any write or any copy.
    has_writes: bool,
    has_copies: bool,
    pub shadow: Shadow,
    observations: Observations,
}

impl Space {
    pub fn start(&mut self, launch: &Launch<'_>, is_global: bool) {
        self.is_global = is_global;
        self.clear_log();
        self.shadow.start(launch, is_global);
        self.observations.clear();
    }

    pub fn clear_log(&mut self) {
        self.log.clear();
        (self.checked, self.has_writes, self.has_copies) = (0, false, false);
    }

    #[inline(always)]
    pub fn push(&mut self, clocks: &Clocks, threads: Threads, access: Access, offsets: &Row, stored: &[u8]) {
        self.has_writes |= access.mode.kind != AccessKind::Read;
        self.has_copies |= access.agent.is_copy();
        for (group, lanes) in clocks.groups(Threads { lanes: access.lanes, ..threads }) {
            let key = (clocks.warp_index(threads), group.lanes, clocks.now());
            let segment = self.log.segment(key, || clocks.segment(threads, group));
            let skipped = (lanes.trailing_zeros() - threads.lanes.trailing_zeros()) * access.size;
            let (access, stored) = (Access { segment, lanes, ..access }, stored.get(skipped as usize..));
            // All accesses to global memory will be looked at, and pieces are smaller than rows.
            self.log.push(access, offsets, stored.unwrap_or_default(), self.is_global);
        }
    }

    /// Checks the new accesses against each other and against those that were kept.
    pub fn check(&mut self, keep: Keep<'_>, conflicts: &mut Conflicts) {
        let keeps_any = match keep {
            Keep::All => true,
            Keep::CopiesNotIn(_) => self.has_copies,
            Keep::Nothing => false,
        };
        let is_needed = self.has_writes || keeps_any || !self.shadow.is_empty();
        if is_needed || self.is_global {
            self.log.cut();
            self.observations.stamp(&mut self.log, self.checked);
        }
        if is_needed {
            self.shadow.check(&self.log, self.checked, keep, conflicts);
        }
        match self.is_global {
            true => (self.checked, self.has_writes, self.has_copies) = (self.log.pieces.len(), false, false),
            false => self.clear_log(),
        }
    }

    /// Drops what has been kept of accesses to these bytes.
    pub fn forget(&mut self, range: Range<u64>) {
        self.shadow.forget(range);
    }

    /// What has been kept of accesses to shared memory, each with its first byte.
    pub fn shared_records(&self) -> impl Iterator<Item = (Location, &Record)> {
        self.shadow.records().map(|(address, record)| (shared_location(address), record))
    }
}
