//! Memory that kernels may use, though it is not from our heap: registered, pooled, a graphics API's, a peer's.
//!
//! Apart from registered host memory it is only *covered*: made known, so that no use of it is called wild. It has no
//! bounds of its own, and a pool's stays covered after it is freed, since kernels that use it may still be queued.

use std::ffi::{c_uint, c_void};

use ptxsan_host_rt::{Access, FreeWith, Memory, Need, Owner, Stack};

use crate::call::{Call, Status, answer};

pub fn is_covered(call: &Call, address: u64) -> bool {
    call.session.runtime.allocations.find(address).is_some_and(|extent| extent.owner == Owner::Unbounded)
}

pub fn cover(call: &Call, base: u64, size: u64) {
    call.session.contexts.cover(call.session, base, size);
}

/// Forwards a call that gives the program memory, whose base and size `range` then knows.
pub fn obtain(call: &Call, range: impl FnOnce() -> (u64, u64)) -> Status {
    call.forward()?;
    adopt(call, range());
    Ok(())
}

pub fn adopt(call: &Call, (base, size): (u64, u64)) {
    cover(call, base, size);
    call.note_gap("this memory has no redzones, and its frees and leaks are not checked");
}

/// The driver's allocation around `address`; empty if there is none.
pub fn driver_range(call: &Call, address: u64) -> (u64, u64) {
    let (mut base, mut size) = (0, 0);
    // SAFETY: both results are valid for a write.
    let _ = unsafe { call.driver.cuMemGetAddressRange(&mut base, &mut size, address) };
    (base, size as u64)
}

pub fn register(call: &Call, host: *mut c_void, size: usize, flags: c_uint) -> Status {
    let (session, address, size) = (call.session, host as u64, size as u64);
    if !is_covered(call, address) {
        session.to_status(session.runtime.checks.check_range(
            address,
            size,
            Access::None,
            Need::PlainHost,
            Stack::capture,
        ))?;
    }
    call.forward()?;
    let context = session.contexts.current(session)?;
    if context.sanitizer.register(address, size, Memory::Pinned(flags), Owner::Program, Stack::capture()).is_err() {
        cover(call, address, size);
    }
    // SAFETY: the result is valid for a write, and the memory has just been registered.
    if let Ok(view) = answer(|view| unsafe { call.driver.cuMemHostGetDevicePointer(view, host, 0) })
        && view != address
    {
        cover(call, view, size);
    }
    Ok(())
}

/// The memory is not poisoned, since it lives on as pageable memory, which some devices can reach.
pub fn unregister(call: &Call, address: u64) -> Status {
    let runtime = &call.session.runtime;
    match runtime.allocations.find(address) {
        Some(extent) if extent.owner == Owner::Unbounded => call.forward(),
        Some(extent) if extent.owner == Owner::Program && extent.base == address => {
            // SAFETY: the result is valid for a write, and the driver checks the address.
            let view = answer(|view| unsafe { call.driver.cuMemHostGetDevicePointer(view, address as *mut _, 0) });
            call.forward()?;
            call.session.contexts.poll(call.session);
            runtime.allocations.forget_freed(address, Stack::capture());
            if let Some(view) = view.ok().filter(|&view| view != address) {
                call.session.contexts.uncover(call.session, view..view + extent.size);
            }
            Ok(())
        }
        Some(_) => call.session.to_status(runtime.free(address, FreeWith::Unregister, Stack::capture())).map(drop),
        None => call.forward(),
    }
}

/// Forwards a call that changes which devices can reach which others' memory.
pub fn share(call: &Call) -> Status {
    call.forward()?;
    call.session.to_status(call.session.runtime.heap.update_peer_access())
}
