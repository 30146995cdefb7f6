//! Frees, the quarantine that freed memory waits in, and what was never freed.

use std::collections::BTreeMap;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ptxsan_abi::shadow::Record;
use ptxsan_driver::CUstream;

use super::{Allocation, Heap, Memory, Owner, is_host_memory};
use crate::{Access, Context, DriverCall, Error, Kind, Report, Result, Space, Stack};

/// The most allocations in quarantine, however small: each costs host memory for its two stacks.
const MOST_QUARANTINED: usize = 1 << 15;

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
    /// Frees as `cuMemFree` does, which waits for the context's work. A bad free is reported, and is an error.
    pub fn free(&self, address: u64, with: FreeWith, stack: Stack) -> Result<Freed> {
        let Some(allocation) = self.claim(address, with, stack)? else { return Ok(Self::unclaimed(address)) };
        // Waiting would ruin a capture. Kernels may then still be using the memory, so it is not poisoned.
        if self.captures.load(Ordering::Acquire) > 0 {
            self.table.lock().quarantine.push_back(allocation.id);
            return Ok(Freed::Done);
        }
        let waited = self.wait_for_users(&allocation);
        let poisoned = waited.and_then(|()| self.table.lock().poison(&allocation));
        self.quarantine(&allocation);
        poisoned.map(|()| Freed::Done)
    }

    pub(crate) fn free_on(
        &self,
        context: &Arc<Context>,
        stream: CUstream,
        address: u64,
        stack: Stack,
    ) -> Result<Freed> {
        let Some(allocation) = self.claim(address, FreeWith::Device, stack)? else {
            return Ok(Self::unclaimed(address));
        };
        let state = self.table.lock().state_address(context, allocation.id);
        let poisoned = state.map_or(Ok(()), |state| {
            // SAFETY: the address is the low byte of a record's state, and the driver checks the stream.
            unsafe { context.enter()?.driver().cuMemsetD8Async(state, Record::FREED as u8, 1, stream) }
                .of("cuMemsetD8Async")
        });
        self.quarantine(&allocation);
        poisoned.map(|()| Freed::Done)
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
    }

    /// The bytes that the program has freed and the driver has not got back.
    pub fn quarantined_bytes(&self) -> u64 {
        self.table.lock().quarantined_bytes
    }

    fn unclaimed(address: u64) -> Freed {
        if address == 0 { Freed::Done } else { Freed::Foreign }
    }

    /// Marks the allocation at `address` as freed, so that of two racing frees one is the double free.
    fn claim(&self, address: u64, with: FreeWith, stack: Stack) -> Result<Option<Allocation>> {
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

    fn quarantine(&self, allocation: &Allocation) {
        let mut table = self.table.lock();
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
        self.shrink_quarantine(0)
    }

    fn shrink_quarantine(&self, bytes: u64) -> bool {
        let mut shrunk = false;
        while self.captures.load(Ordering::Acquire) == 0 {
            let mut table = self.table.lock();
            let over = table.quarantined_bytes > bytes || table.quarantine.len() > MOST_QUARANTINED;
            let Some(id) = table.quarantine.pop_front_if(|_| over) else { break };
            let memory = table.held(id).filter(|oldest| oldest.extent.owner == Owner::Heap);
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

    /// Reports each live allocation that has not been reported so before. Those of one size and stack share a report.
    pub fn report_leaks(&self) -> Vec<Report> {
        self.report_leaks_where(|_| true)
    }

    pub(crate) fn report_leaks_where(&self, wanted: impl Fn(&Allocation) -> bool) -> Vec<Report> {
        let mut leaked = Vec::new();
        for allocation in self.table.lock().all_mut() {
            let live = allocation.extent.owner == Owner::Heap && allocation.freed.is_none();
            if live && wanted(allocation) && !std::mem::replace(&mut allocation.leak_reported, true) {
                leaked.push(allocation.clone());
            }
        }
        leaked.sort_by_key(|leak| leak.id);
        let (mut reports, mut groups) = (Vec::<Report>::new(), BTreeMap::new());
        for leak in leaked {
            let group = (leak.allocated.key(), leak.extent.size, leak.extent.memory, leak.name.clone());
            let index = *groups.entry(group).or_insert_with(|| {
                let object = leak.object(leak.extent.base);
                let report = Report::new(Kind::Leak, leak.extent.space(), Access::None, leak.extent.base, object.size);
                reports.push(Report { count: 0, frames: object.allocated.clone(), object: Some(object), ..report });
                reports.len() - 1
            });
            reports[index].count += 1;
        }
        reports.retain(|report| self.reporter.submit(report));
        reports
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
