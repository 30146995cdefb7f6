//! Freed memory waits before the driver gets it back, so that a late use finds it freed and not reused.
//!
//! The oldest leaves when the quarantine is full. What a graph points to is *parked* instead: it is out of the queue
//! and of its count of bytes until the graph is gone, or the device runs out of memory. Large allocations keep their
//! [addresses](super::addresses) when they leave.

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
                table.unpark(self.id, self.heap.settings.quarantine);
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

    fn unpark(&mut self, id: u64, capacity: u64) {
        if let Some(held) = self.held_mut(id).filter(|held| held.is_parked) {
            held.is_parked = false;
            let size = held.extent.outer_size;
            self.quarantined_bytes += size;
            self.enqueue(id, size > capacity);
        }
    }

    /// One that could never fit leaves first, and does not push all the others out.
    fn enqueue(&mut self, id: u64, is_oversized: bool) {
        if is_oversized { self.quarantine.push_front(id) } else { self.quarantine.push_back(id) }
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
        let capacity = self.settings.quarantine;
        let is_oversized = allocation.extent.outer_size > capacity && allocation.extent.owner == Owner::Heap;
        // A pool keeps the addresses of what it gets back, so only holding the memory keeps them out of use.
        if is_oversized && allocation.is_pooled && capacity > 0 {
            table.park(allocation.id);
            table.oversized.replace(allocation.id).inspect(|&earlier| table.unpark(earlier, capacity));
        } else {
            table.enqueue(allocation.id, is_oversized);
        }
        drop(table);
        self.shrink_quarantine(capacity);
    }

    /// Gives all quarantined memory back to the driver, and says whether there was any.
    pub fn empty_quarantine(&self) -> bool {
        let mut table = self.table.lock();
        let parked = table.all_mut().filter(|one| one.is_parked && one.mark.is_none());
        parked.map(|one| one.id).collect::<Vec<_>>().into_iter().for_each(|id| table.unpark(id, 0));
        drop(table);
        self.shrink_quarantine(0)
    }

    fn shrink_quarantine(&self, bytes: u64) -> bool {
        let mut shrunk = false;
        while !self.is_capturing() {
            let mut table = self.table.lock();
            let over = table.quarantined_bytes > bytes || table.quarantine.len() > MOST_QUARANTINED;
            let over = over || self.guards.are_too_many();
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
            let is_ruined = context.is_some_and(|it| it.enter().and_then(|entered| entered.wait_for_all()).is_err());
            let mut table = self.table.lock();
            let (removed, was_last) = (table.remove(id), table.oversized == Some(id));
            drop(table);
            if let Some(old) = removed {
                self.release(&old);
                let is_oversized = old.extent.outer_size > self.settings.quarantine;
                self.keep_addresses(&old, is_oversized && (!old.is_pooled || was_last) && !is_ruined);
            }
            shrunk = true;
        }
        shrunk
    }
}
