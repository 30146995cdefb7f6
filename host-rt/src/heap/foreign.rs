//! What the interposer needs for memory and contexts whose lives it does not control.

use ptxsan_abi::shadow::ADDRESS_BITS;

use super::{Allocation, Extent, Heap, Memory, Owner};
use crate::{Result, Sanitizer, Stack};

impl Heap {
    /// Whether the program has freed the memory at `address`, though the driver has not got it back.
    pub fn is_quarantined(&self, address: u64) -> bool {
        self.table.lock().at(address).is_some_and(|found| found.freed.is_some())
    }
}

impl Sanitizer {
    /// Makes the parts of a range that are not yet known into [`Owner::Piece`]s. No part is ever unknown meanwhile.
    pub fn cover(&self, base: u64, size: u64) -> Result<()> {
        let end = base.saturating_add(size).min(1 << ADDRESS_BITS);
        let mut table = self.heap.table.lock();
        let mut known: Vec<_> = table.overlapping(base..end).map(|known| known.extent.outer()).collect();
        known.reverse();
        let mut base = base;
        for next in known.into_iter().chain(std::iter::once(end..end)) {
            if let size @ 1.. = next.start.saturating_sub(base) {
                let (memory, owner) = (Memory::Device, Owner::Piece);
                let extent = Extent { base, size, outer_base: base, outer_size: size, memory, owner };
                table.insert(Allocation::new(&self.context, extent, Stack::default()))?;
            }
            base = base.max(next.end);
        }
        Ok(())
    }

    /// Forgets a context that has been destroyed, and all that was allocated in it, with no call into it.
    pub fn abandon(&self) {
        let mut state = self.state.lock();
        state.ring = None;
        state.launches.clear();
        self.heap.table.lock().leave(&self.context);
    }
}
