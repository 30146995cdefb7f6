//! What the interposer needs for memory and contexts whose lives it does not control.

use std::sync::Arc;

use ptxsan_abi::shadow::{ADDRESS_BITS, Record};
use ptxsan_driver::CUdevice;

use super::{Allocation, Extent, Heap, Memory, Owner, is_host_memory};
use crate::{Context, Kind, Report, Result, Sanitizer, Space, Stack};

impl Heap {
    /// Whether the program has freed the memory at `address`, though the driver has not got it back.
    pub fn is_quarantined(&self, address: u64) -> bool {
        self.table.lock().at(address).is_some_and(|found| found.freed.is_some())
    }

    /// [`Heap::forget`], for memory that the program has given up. A kernel's use of it is then a use after free.
    pub fn give_up(&self, base: u64, stack: Stack) {
        if let Some(found) = self.table.lock().at_mut(base).filter(|found| found.extent.owner != Owner::Heap) {
            found.freed = Some(stack);
        }
        self.forget(base);
    }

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

    /// The bytes of one device's own memory that wait in quarantine.
    pub fn quarantined_on(&self, device: CUdevice) -> u64 {
        let table = self.table.lock();
        let is_there = |one: &&Allocation| {
            (one.extent.owner, one.extent.memory, one.context.ordinal()) == (Owner::Heap, Memory::Device, device)
        };
        table.quarantine.iter().filter_map(|&id| table.held(id)).filter(is_there).map(|one| one.extent.outer_size).sum()
    }

    /// Follows a change in which devices can reach which others' memory.
    pub fn follow_peers(&self) -> Result<()> {
        self.with_room(|| self.table.lock().follow_peers())
    }

    /// The bytes of device memory that the shadows' tables and records take.
    pub fn shadow_bytes(&self) -> u64 {
        self.table.lock().shadow_bytes()
    }

    /// Says what is known of an address that a kernel found in no allocation.
    pub(crate) fn explain_wild(&self, report: &mut Report) {
        let (address, table) = (report.address, self.table.lock());
        if let Some(hidden) = table.at(address).filter(|found| table.is_hidden(None, found.id)).cloned() {
            drop(table);
            let device = hidden.context.ordinal();
            report.note = Some(format!("it is device {device}'s, and the kernel's device has no peer access to it"));
            report.object = Some(hidden.object(address));
            return;
        }
        drop(table);
        let on_host = is_host_memory(address);
        let was_registered = |old: &Allocation| old.extent.owner == Owner::Program && old.extent.space() == Space::Host;
        match self.released_at(address).filter(|old| !on_host || was_registered(old)) {
            Some(old) => {
                (report.kind, report.space) = (Kind::UseAfterFree, old.extent.space());
                report.object = Some(old.object(address));
            }
            None if on_host => report.space = Space::Host,
            None => {}
        }
    }
}

impl Sanitizer {
    /// The base and size of what a kernel of this context may use around `address`, which may be in its redzones: a
    /// live allocation, or a piece of one. `None` leaves every access to the exact check. `granted` is given
    /// the allocation's base, and may refuse.
    pub fn bounds(&self, address: u64, granted: impl FnOnce(u64) -> bool) -> Option<(u64, u64)> {
        let table = self.heap.table.lock();
        let block = table.at(address).filter(|found| found.freed.is_none() && found.extent.owner != Owner::Piece)?;
        let bounds = match table.parts.at(address) {
            Some(part) => part.is_usable().then(|| part.record(block))?,
            None => Record { base: block.extent.base, size: block.extent.size, ..bytemuck::Zeroable::zeroed() },
        };
        let (is_seen, base) = (!table.is_hidden(Some(&self.context), block.id), block.extent.base);
        drop(table);
        (is_seen && granted(base)).then_some((bounds.base, bounds.size))
    }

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
        self.heap.table.lock().leave(&self.context);
    }
}
