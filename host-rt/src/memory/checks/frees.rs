//! Double frees and invalid frees.

use crate::error::{Error, Result};
use crate::finding::{Access, Kind, Note, Report, Space};
use crate::memory::{Allocation, HostChecks, Memory, Owner, is_host_memory};
use crate::stack::Stack;

/// The function that the program frees with.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum FreeWith {
    /// `cuMemFree` or `cuMemFreeAsync`.
    Device,
    /// `cuMemFreeHost`.
    Host,
    /// `cuMemHostUnregister`, or the library's `unregister`.
    Unregister,
}

/// How a free that was no error went.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Freed {
    /// It is done.
    Done,
    /// The memory is not from [`Sanitizer::allocate`](crate::Sanitizer::allocate), and nothing has changed. The call
    /// is the driver's to judge; if it succeeds, [`forget`](crate::Allocations::forget) the address.
    Foreign,
}

impl Freed {
    /// The outcome where [`HostChecks::begin_free`] found nothing to free.
    pub(crate) fn of_unknown(address: u64) -> Self {
        if address == 0 { Self::Done } else { Self::Foreign }
    }
}

impl HostChecks {
    /// Checks a free, and marks the allocation as freed under the same lock, so that of two racing frees one is the
    /// double free. The caller poisons it. `None` for a null pointer, and for memory that is the driver's to free.
    pub(crate) fn begin_free(&self, address: u64, with: FreeWith, stack: Stack) -> Result<Option<Allocation>> {
        let mut table = self.allocations.lock();
        let (kind, note, culprit) = match table.at_mut(address) {
            Some(found) => match fault_of_free(found, address, with) {
                Some((kind, note)) => {
                    // The program meant to free it, so its leak would be the same bug again.
                    found.leak_reported = true;
                    (kind, note, Some(found.clone()))
                }
                None if (found.extent.owner == Owner::Heap) == (with == FreeWith::Unregister) => return Ok(None),
                None => {
                    found.freed = Some(stack);
                    let freed = found.clone();
                    if freed.extent.owner == Owner::Heap {
                        table.quarantined_bytes += freed.extent.outer_size;
                    }
                    return Ok(Some(freed));
                }
            },
            None if address == 0 || (with != FreeWith::Unregister && self.driver_knows(address)) => return Ok(None),
            None => match table.released_at(address).filter(|old| old.extent.base == address) {
                Some(old) => (Kind::DoubleFree, None, Some(old.clone())),
                None => (Kind::InvalidFree, None, None),
            },
        };
        drop(table);
        let unknown = || if is_host_memory(address) { Space::Host } else { Space::Global };
        let space = culprit.as_ref().map_or_else(unknown, |culprit| culprit.extent.space());
        let report = Report {
            frames: stack.frames(),
            object: culprit.map(|culprit| culprit.object(address)),
            ..Report::new(kind, space, Access::None, address, 0)
        };
        self.reporter.reject_call(report.with_notes(note))?;
        Err(Error::Invalid(format!("cannot free {address:#x}: {kind}, whose report is suppressed")))
    }
}

/// What is wrong with freeing `found` at `address` in this way.
fn fault_of_free(found: &Allocation, address: u64, with: FreeWith) -> Option<(Kind, Option<Note>)> {
    let invalid = |note| Some((Kind::InvalidFree, Some(note)));
    let pinned = matches!(found.extent.memory, Memory::Pinned(_));
    match (found.extent.owner, with) {
        (Owner::Module, _) => invalid(Note::FreeOfVariable),
        (Owner::Reserved, _) => invalid(Note::FreeOfMapping),
        (Owner::Imported, _) => invalid(Note::FreeOfImport),
        _ if address != found.extent.base => invalid(Note::FreeOfInterior),
        _ if found.freed.is_some() => Some((Kind::DoubleFree, None)),
        (Owner::Heap, FreeWith::Unregister) => invalid(Note::UnregisterOfAllocation),
        (Owner::Heap, FreeWith::Device) if pinned => invalid(Note::FreeOfPinned),
        (_, FreeWith::Host) if !pinned => invalid(Note::FreeHostOfDeviceMemory),
        (Owner::Program, FreeWith::Device | FreeWith::Host) if pinned => invalid(Note::FreeOfRegistered),
        _ => None,
    }
}
