//! Memory that the kernels of more than one context can reach.

use std::sync::Arc;

use super::{Allocation, Heap, Memory};
use crate::{Context, Result};

impl Heap {
    /// Waits for the allocation's context, and for each other one whose kernels can reach it.
    pub(super) fn wait_for_users(&self, allocation: &Allocation) -> Result<()> {
        let table = self.table.lock();
        let can_reach = |other: &&Arc<Context>| match allocation.extent.memory {
            Memory::Device => {
                other.ordinal() != allocation.context.ordinal() && !table.is_hidden(Some(other), allocation.id)
            }
            Memory::Managed(_) | Memory::Pinned(_) => !Arc::ptr_eq(other, &allocation.context),
        };
        let others: Vec<_> = table.contexts().filter(can_reach).cloned().collect();
        drop(table);
        let wait = |context: &Arc<Context>| context.enter()?.wait_for_all();
        others.iter().for_each(|other| drop(wait(other)));
        wait(&allocation.context)
    }

    /// Follows a change in which devices can reach which others' memory.
    pub fn follow_peers(&self) -> Result<()> {
        self.with_room(|| self.table.lock().follow_peers())
    }
}
