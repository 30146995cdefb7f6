//! Virtual memory management. The program chooses the addresses, so there are no redzones: the bounds of a pointer are
//! those of the run of adjacent mappings that it points into.

use parking_lot::Mutex;
use ptxsan_driver::CUmemAccessDesc;
use ptxsan_host_rt::{Extent, Memory, Owner, Stack};

use crate::call::{Call, Status};

/// Keeps one thread from reserving what another has freed, before that is known here.
static TURN: Mutex<()> = Mutex::new(());

pub unsafe fn reserve(call: &Call, result: *mut u64, size: u64) -> Status {
    let _turn = TURN.lock();
    call.forward()?;
    // SAFETY: the driver has just written it.
    let (base, stack) = (unsafe { *result }, Stack::capture());
    let (memory, owner) = (Memory::Device, Owner::Reserved);
    let extent = Extent { base, size, outer_base: base, outer_size: size, memory, owner };
    call.session.contexts.track(call.session, move |sanitizer| sanitizer.adopt(extent, stack));
    Ok(())
}

pub fn free(call: &Call, base: u64) -> Status {
    let _turn = TURN.lock();
    call.forward()?;
    let stack = Stack::capture();
    call.session.contexts.track(call.session, move |sanitizer| {
        if sanitizer.runtime().allocations.find(base).is_some_and(|found| found.owner == Owner::Reserved) {
            sanitizer.runtime().allocations.forget_freed(base, stack);
        }
        Ok(())
    });
    Ok(())
}

/// A mapping is of no use until it is given access. Which device has which rights is left to the device.
pub unsafe fn set_access(call: &Call, base: u64, size: u64, wishes: *const CUmemAccessDesc, count: usize) -> Status {
    call.forward()?;
    // SAFETY: the driver has just read that many.
    if (0..count).any(|index| unsafe { (*wishes.add(index)).flags } != 0) {
        let stack = Stack::capture();
        call.session.contexts.track(call.session, move |sanitizer| {
            sanitizer.runtime().allocations.map(base, size, &stack)?;
            // The reservation may have been made where we could not see it.
            sanitizer.register_unbounded(base, size)
        });
    }
    Ok(())
}

/// The driver waits for the kernels that use the memory.
pub fn unmap(call: &Call, base: u64, size: u64) -> Status {
    call.forward()?;
    let (session, stack) = (call.session, Stack::capture());
    session.contexts.poll(session);
    session.contexts.uncover(session, base..base.saturating_add(size));
    session.contexts.track(session, move |sanitizer| sanitizer.runtime().allocations.unmap(base, size, &stack));
    Ok(())
}
