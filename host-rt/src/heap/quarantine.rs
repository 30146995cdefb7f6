//! Freed memory waits before the driver gets it back, so that a late use finds it freed and not reused.
//!
//! The oldest leaves when the quarantine is full. What a graph points to is *parked* instead: it is out of the queue
//! and of its count of bytes until the graph is gone, or the device runs out of memory.

use std::sync::Arc;

use super::table::Table;
use super::{Allocation, Heap, Owner};

/// The most allocations in quarantine, however small: each costs host memory for its two stacks.
const MOST_QUARANTINED: usize = 1 << 15;
/// The oldest have long left the processor's cache, and this many are fetched together for the price of a few.
const FETCHED_TOGETHER: usize = 32;

/// Keeps an allocation from leaving the quarantine.
pub struct Hold {
    heap: Arc<Heap>,
    id: u64,
}

impl Drop for Hold {
    fn drop(&mut self) {
        let mut table = self.heap.table.lock();
        if let Some(held) = table.held_mut(self.id) {
            held.holds -= 1;
            if held.holds == 0 {
                table.unpark(self.id);
            }
        }
    }
}

impl Table {
    pub fn park(&mut self, id: u64) {
        if let Some(held) = self.held_mut(id).filter(|held| held.freed.is_some() && !held.is_parked) {
            held.is_parked = true;
            self.quarantined_bytes -= held.extent.outer_size;
        }
    }

    fn unpark(&mut self, id: u64) {
        if let Some(held) = self.held_mut(id).filter(|held| held.is_parked) {
            held.is_parked = false;
            self.quarantined_bytes += held.extent.outer_size;
            self.quarantine.push_back(id);
        }
    }
}

impl Heap {
    /// Holds our allocation at `address`, live or freed.
    pub(crate) fn hold(self: &Arc<Self>, address: u64) -> Option<Hold> {
        let mut table = self.table.lock();
        let found = table.at_mut(address).filter(|found| found.extent.owner == Owner::Heap)?;
        found.holds += 1;
        Some(Hold { heap: self.clone(), id: found.id })
    }

    /// The bytes that the program has freed and the driver has not got back.
    pub fn quarantined_bytes(&self) -> u64 {
        let mut table = self.table.lock();
        let parked = table.all_mut().filter(|one| one.is_parked && one.mark.is_none());
        parked.map(|one| one.extent.outer_size).sum::<u64>() + table.quarantined_bytes
    }

    pub(super) fn quarantine(&self, allocation: &Allocation) {
        let mut table = self.table.lock();
        if table.held(allocation.id).is_some_and(|held| held.holds > 0) {
            return table.park(allocation.id);
        }
        // One that could never fit leaves at once, and does not push all the others out.
        if allocation.extent.outer_size > self.settings.quarantine && allocation.extent.owner == Owner::Heap {
            table.quarantine.push_front(allocation.id);
        } else {
            table.quarantine.push_back(allocation.id);
        }
        drop(table);
        self.shrink_quarantine(self.settings.quarantine);
    }

    /// Gives all quarantined memory back to the driver, and says whether there was any.
    pub fn empty_quarantine(&self) -> bool {
        let mut table = self.table.lock();
        let parked = table.all_mut().filter(|one| one.is_parked && one.mark.is_none());
        parked.map(|one| one.id).collect::<Vec<_>>().into_iter().for_each(|id| table.unpark(id));
        drop(table);
        self.shrink_quarantine(0)
    }

    fn shrink_quarantine(&self, bytes: u64) -> bool {
        let mut shrunk = false;
        while !self.is_capturing() {
            let mut table = self.table.lock();
            let over = table.quarantined_bytes > bytes || table.quarantine.len() > MOST_QUARANTINED;
            let Some(id) = table.quarantine.pop_front_if(|_| over) else { break };
            table.evictions += 1;
            if table.evictions.is_multiple_of(FETCHED_TOGETHER) {
                table.touch(table.quarantine.iter().copied().take(FETCHED_TOGETHER));
            }
            let memory = table.held(id).filter(|oldest| oldest.extent.owner == Owner::Heap);
            if memory.is_some_and(|oldest| oldest.holds > 0 && (bytes > 0 || oldest.mark.is_some())) {
                table.park(id);
                continue;
            }
            let context = memory.map(|oldest| oldest.context.clone());
            drop(table);
            // It may have been freed in stream order, behind kernels that are still to run.
            if let Some(context) = context {
                let _ = context.enter().and_then(|entered| entered.wait_for_all());
            }
            let removed = self.table.lock().remove(id);
            removed.inspect(Allocation::release);
            shrunk = true;
        }
        shrunk
    }
}
