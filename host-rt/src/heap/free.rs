//! Frees, and what can be wrong with one.

use std::sync::atomic::Ordering;

use super::{Allocation, Heap, Memory, Owner, Tracked, is_host_memory};
use crate::{Access, Error, Kind, Report, Result, Space, Stack};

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
    /// is the driver's to judge; if it succeeds, [`Heap::forget`] the address.
    Foreign,
}

impl Heap {
    /// Whether any stream is being captured.
    pub(crate) fn is_capturing(&self) -> bool {
        self.captures.load(Ordering::Acquire) > 0
    }

    /// Frees as `cuMemFree` does, which waits for the context's work. A bad free is reported, and is an error.
    pub fn free(&self, address: u64, with: FreeWith, stack: Stack) -> Result<Freed> {
        let Some(allocation) = self.claim(address, with, stack)? else { return Ok(Self::unclaimed(address)) };
        self.end_life_now(Tracked::of(&allocation).as_ref());
        // Waiting would ruin a capture. Kernels may then still be using the memory, so it is poisoned afterwards.
        if self.is_capturing() {
            self.table.lock().unpoisoned.push(allocation.id);
            return self.log_uses(&allocation).map(|()| Freed::Done);
        }
        self.retire(&allocation).map(|()| Freed::Done)
    }

    fn retire(&self, allocation: &Allocation) -> Result<()> {
        let waited = self.wait_for_users(allocation);
        let poisoned = waited.and_then(|()| self.table.lock().poison(allocation));
        self.guard(&allocation.extent);
        self.quarantine(allocation);
        poisoned
    }

    /// Marks a registered range as freed. It stays so until its address is registered again, or it grows old.
    pub fn unregister(&self, address: u64, stack: Stack) -> Result<()> {
        let allocation = self.claim(address, FreeWith::Unregister, stack)?;
        let allocation = allocation.ok_or_else(|| Error::Invalid(format!("{address:#x} is not registered")))?;
        self.quarantine(&allocation);
        self.table.lock().poison(&allocation)
    }

    /// Tells the heap that a stream capture begins or has ended. While one lasts, no free waits.
    pub fn set_capturing(&self, begins: bool) {
        let step = |count: usize| if begins { count.checked_add(1) } else { count.checked_sub(1) };
        let _ = self.captures.fetch_update(Ordering::AcqRel, Ordering::Acquire, step);
        while !self.is_capturing() {
            let mut table = self.table.lock();
            let Some(id) = table.unpoisoned.pop() else { break };
            let freed = table.held(id).filter(|held| held.freed.is_some()).cloned();
            drop(table);
            // It fails only in a ruined context, where no kernel runs.
            let _ = freed.map(|freed| self.retire(&freed));
        }
    }

    pub(super) fn unclaimed(address: u64) -> Freed {
        if address == 0 { Freed::Done } else { Freed::Foreign }
    }

    /// Marks the allocation at `address` as freed, so that of two racing frees one is the double free.
    pub(super) fn claim(&self, address: u64, with: FreeWith, stack: Stack) -> Result<Option<Allocation>> {
        let mut table = self.table.lock();
        let (kind, note, culprit) = match table.at_mut(address) {
            Some(found) => match objection(found, address, with) {
                Some((kind, note)) => {
                    // The program meant to free it, so its leak would be the same bug again.
                    found.leak_reported = true;
                    (kind, note, Some(found.clone()))
                }
                None if (found.extent.owner == Owner::Heap) == (with == FreeWith::Unregister) => return Ok(None),
                None => {
                    found.freed = Some(stack);
                    let claimed = found.clone();
                    if claimed.extent.owner == Owner::Heap {
                        table.quarantined_bytes += claimed.extent.outer_size;
                    }
                    return Ok(Some(claimed));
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
        self.object_to(Report {
            frames: stack.frames(),
            object: culprit.map(|culprit| culprit.object(address)),
            note: note.map(String::from),
            ..Report::new(kind, space, Access::None, address, 0)
        })?;
        Err(Error::Invalid(format!("cannot free {address:#x}: {kind}, whose report is suppressed")))
    }
}

/// What is wrong with freeing `found` at `address` in this way.
fn objection(found: &Allocation, address: u64, with: FreeWith) -> Option<(Kind, Option<&'static str>)> {
    let invalid = |note| Some((Kind::InvalidFree, Some(note)));
    let pinned = matches!(found.extent.memory, Memory::Pinned(_));
    match (found.extent.owner, with) {
        (Owner::Module, _) => invalid("a module's variable cannot be freed"),
        (Owner::Reserved, _) => invalid("mapped memory is released with cuMemUnmap"),
        (Owner::Imported, _) => invalid("another process's memory is released with cudaIpcCloseMemHandle"),
        _ if address != found.extent.base => invalid("only the address that was allocated can be freed"),
        _ if found.freed.is_some() => Some((Kind::DoubleFree, None)),
        (Owner::Heap, FreeWith::Unregister) => invalid("this memory was allocated, not registered"),
        (Owner::Heap, FreeWith::Device) if pinned => invalid("pinned memory is freed with cudaFreeHost"),
        (_, FreeWith::Host) if !pinned => invalid("device and managed memory is freed with cudaFree"),
        (Owner::Program, FreeWith::Device | FreeWith::Host) if pinned => {
            invalid("registered memory is released with cudaHostUnregister")
        }
        _ => None,
    }
}
