//! Checks of the ranges that the host hands to a copy, a memset or `cuMemHostRegister`.

use std::sync::atomic::Ordering;

use ptxsan_abi::shadow::Record;

use crate::error::Result;
use crate::finding::{Access, Kind, Note, Report, Space};
use crate::memory::{Allocation, HostChecks, Memory, Owner, is_host_memory};
use crate::span::{Need, Span};
use crate::stack::Stack;

/// Addresses below this are a null pointer plus an offset: Linux maps nothing there.
const NULL_REGION: u64 = 4096;

impl HostChecks {
    /// Checks `size` bytes at `address`. A bad range is reported, and is an error unless a suppression hides it.
    ///
    /// With [`Access::None`] only the kind of memory is checked. `stack` is called only for a report.
    pub fn check_range(
        &self,
        address: u64,
        size: u64,
        access: Access,
        need: Need,
        stack: impl FnOnce() -> Stack,
    ) -> Result<()> {
        if size == 0 {
            return Ok(());
        }
        let table = self.allocations.lock();
        let found = table.at(address).map(|found| {
            let segment = table.segments.at(address).filter(|_| found.freed.is_none() && access != Access::None);
            let Some(segment) = segment else {
                return Some((fault_in(found, address, size, access, need)?, found.clone()));
            };
            if let Some(kind) = fault_in(found, address, size, Access::None, need) {
                return Some((kind, found.clone()));
            }
            let may_leave = found.extent.owner == Owner::Reserved;
            let (kind, segment) = table.segments.fault(segment, address..address.saturating_add(size), may_leave)?;
            Some((kind, segment.as_allocation(table.get(segment.block)?)))
        });
        drop(table);
        let may_underflow_next = matches!(found, None | Some(Some((Kind::OutOfBounds | Kind::UseAfterFree, _))));
        // Unknown memory that ends before the next allocation is somebody else's.
        let is_meant = |next: &Allocation| found.is_some() || address.saturating_add(size) > next.extent.base;
        let next = (may_underflow_next && access != Access::None)
            .then(|| self.allocations.underflowed_at(address))
            .flatten()
            .filter(is_meant);
        let (kind, space, culprit) = match found {
            _ if next.is_some() => (Kind::OutOfBounds, Space::Global, next),
            Some(None) => return Ok(()),
            Some(Some((kind, culprit))) => (kind, culprit.extent.space(), Some(culprit)),
            None if address < NULL_REGION && access != Access::None => {
                (Kind::NullPointer, if need == Need::Host { Space::Host } else { Space::Global }, None)
            }
            None if need != Need::Device
                || self.has_pageable_access.load(Ordering::Relaxed)
                || self.driver_knows(address) =>
            {
                return Ok(());
            }
            None if is_host_memory(address) => (Kind::WrongPointerKind, Space::Host, None),
            None => match self.allocations.released_at(address) {
                Some(old) => (Kind::UseAfterFree, old.extent.space(), Some(old)),
                None => (Kind::WildPointer, Space::Global, None),
            },
        };
        let (access, size, note) = match kind {
            Kind::WrongPointerKind if need == Need::Device => (Access::None, 0, Some(Note::NeedsDeviceMemory)),
            Kind::WrongPointerKind => (Access::None, 0, Some(Note::NeedsHostMemory)),
            _ => (access, size, culprit.as_ref().and_then(|culprit| culprit.note.clone())),
        };
        let object = culprit.map(|culprit| culprit.object(address));
        let report = Report { frames: stack().frames(), object, ..Report::new(kind, space, access, address, size) };
        self.reporter.reject_call(report.with_notes(note))
    }

    /// [`HostChecks::check_range`] for a span. In divided memory each row is checked alone, since the bytes between
    /// rows may be poisoned.
    pub fn check_bytes(&self, span: Span, stack: impl Fn() -> Stack) -> Result<()> {
        let Span { address, size, access, need, gaps } = span;
        let is_divided = |_: &(u64, u64)| {
            let table = self.allocations.lock();
            let holds = |found: &Allocation| address.saturating_add(size) <= found.extent.outer().end;
            table.at(address).is_some_and(holds) && table.segments.at(address).is_some()
        };
        let Some((row, pitch)) = gaps.filter(is_divided) else {
            return self.check_range(address, size, access, need, stack);
        };
        let mut starts = (address..address + size).step_by(pitch as usize);
        starts.try_for_each(|start| self.check_range(start, row, access, need, &stack))
    }
}

fn fault_in(found: &Allocation, address: u64, size: u64, access: Access, need: Need) -> Option<Kind> {
    let extent = found.extent;
    let bounds = Record { base: extent.base, size: extent.size, id: found.id, state: Record::LIVE };
    // A module's variable may be managed, and a mapping may be of host memory, which their records do not say.
    let surely_device = !matches!(extent.owner, Owner::Module | Owner::Reserved);
    let unreachable = match extent.memory {
        Memory::Device => matches!(need, Need::Host | Need::PlainHost) && surely_device,
        Memory::Managed(_) => need == Need::PlainHost,
        Memory::Pinned(_) => false,
    };
    if unreachable {
        Some(Kind::WrongPointerKind)
    } else if access == Access::None {
        None
    } else if found.freed.is_some() {
        Some(Kind::UseAfterFree)
    } else {
        (!bounds.holds(address, size) && found.live_state() == Record::LIVE).then_some(Kind::OutOfBounds)
    }
}
