//! Memory and contexts whose lives the program or the driver controls: taking them on, and letting them go.

use ptxsan_abi::shadow::ADDRESS_BITS;

use super::{Allocation, Extent, Heap, Memory, Owner};
use crate::{Result, Sanitizer, Stack};

impl Heap {
    /// [`Heap::forget`], for memory that the program has given up. A kernel's use of it is then a use after free.
    pub fn give_up(&self, base: u64, stack: Stack) {
        if let Some(found) = self.table.lock().at_mut(base).filter(|found| found.extent.owner != Owner::Heap) {
            found.freed = Some(stack);
        }
        self.forget(base);
    }
}

impl Sanitizer {
    /// Makes memory known that the driver has just handed out, in place of whatever was thought to be there.
    pub fn adopt(&self, extent: Extent, stack: Stack) -> Result<()> {
        self.heap.with_room(|| {
            let mut table = self.heap.table.lock();
            let id = table.insert(Allocation::new(&self.context, extent, stack.clone()))?;
            let reservation = table.held(id).filter(|_| extent.owner == Owner::Reserved).cloned();
            reservation.map_or(Ok(()), |reservation| table.edit_parts(&reservation, extent.bytes(), |_| {}))
        })
    }

    /// Makes the parts of a range that are not yet known into [`Owner::Piece`]s. No part is ever unknown meanwhile.
    pub fn cover(&self, base: u64, size: u64) -> Result<()> {
        let end = base.saturating_add(size).min(1 << ADDRESS_BITS);
        let mut table = self.heap.table.lock();
        let mut known: Vec<_> = table.overlapping(base..end).map(|known| known.extent.outer()).collect();
        known.reverse();
        // The driver has handed this memory out anew, so what a pool once declared about it is stale.
        let covered = table.overlapping(base..end).filter(|known| known.extent.owner == Owner::Piece);
        covered.map(|known| known.id).collect::<Vec<_>>().into_iter().for_each(|id| table.undivide(id));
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
        state.device_heap = Default::default();
        self.heap.table.lock().leave(&self.context);
        self.heap.release_addresses(|_, is_listed| !is_listed);
    }
}
