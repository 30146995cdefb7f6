//! Questions to the table that change nothing in it.

use ptxsan_abi::shadow::Record;
use ptxsan_driver::CUdevice;

use super::{ALIGNMENT, Allocation, Extent, Heap, Memory, Owner, is_host_memory};
use crate::{Kind, Report, Sanitizer, Space};

impl Heap {
    /// Whether the program has freed the memory at `address`, though the driver has not got it back.
    pub fn is_quarantined(&self, address: u64) -> bool {
        self.table.lock().at(address).is_some_and(|found| found.freed.is_some())
    }

    /// The bytes of one device's own memory that wait in quarantine.
    pub fn quarantined_on(&self, device: CUdevice) -> u64 {
        let table = self.table.lock();
        let is_there = |one: &&Allocation| {
            (one.extent.owner, one.extent.memory, one.context.ordinal()) == (Owner::Heap, Memory::Device, device)
        };
        let oversized = table.oversized.and_then(|id| table.held(id)).filter(|one| one.is_parked);
        let waiting = table.quarantine.iter().filter_map(|&id| table.held(id)).chain(oversized);
        waiting.filter(is_there).map(|one| one.extent.outer_size).sum()
    }

    /// The bytes of device memory that the shadows' tables and records take.
    pub fn shadow_bytes(&self) -> u64 {
        self.table.lock().shadow_bytes()
    }

    /// The live allocation with no left redzone that `address` lies just before, if it is no nearer to another's end.
    pub(crate) fn just_before(&self, address: u64) -> Option<Allocation> {
        let table = self.table.lock();
        let past_the_end = match table.at(address) {
            Some(found) => address.checked_sub(found.extent.bytes().end)?,
            None => u64::MAX,
        };
        let reach = address.saturating_add(past_the_end.min(self.settings.padding.max(ALIGNMENT)));
        let next =
            table.overlapping(address..reach.saturating_add(1)).filter(|one| one.extent.base > address).last()?;
        let Extent { base, outer_base, owner, .. } = next.extent;
        (owner == Owner::Heap && base == outer_base && next.freed.is_none()).then(|| next.clone())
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
}
