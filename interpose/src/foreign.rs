//! Memory that kernels may use, though it is not from our heap: registered, mapped, pooled, imported, a graph's.
//!
//! Apart from registered host memory it is only *covered*: made known, so that no use of it is called wild. It has no
//! bounds of its own, and a pool's stays covered after it is freed, since kernels that use it may still be queued.

use std::ffi::{c_uint, c_void};
use std::path::PathBuf;

use ptxsan_driver::CUipcMemHandle;
use ptxsan_host_rt::{Access, FreeWith, Memory, Need, Owner, Stack};
use twox_hash::XxHash3_128;

use crate::call::{Call, Status, answer};
use crate::memory::padded;

pub fn is_covered(call: &Call, address: u64) -> bool {
    call.session.heap.find(address).is_some_and(|extent| extent.owner == Owner::Piece)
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

/// Its addresses may now become anyone's.
pub fn unmap(call: &Call, base: u64, size: u64) -> Status {
    call.forward().inspect(|()| call.session.contexts.uncover(call.session, base..base.saturating_add(size)))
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
        session.answer(session.heap.check_range(address, size, Access::None, Need::PlainHost, Stack::capture))?;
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

/// The memory is not poisoned, since it lives on as the program's pageable memory.
pub fn unregister(call: &Call, address: u64) -> Status {
    let heap = &call.session.heap;
    match heap.find(address) {
        Some(extent) if extent.owner == Owner::Piece => call.forward(),
        Some(extent) if extent.owner == Owner::Program && extent.base == address => {
            call.forward().inspect(|()| heap.forget(address))
        }
        Some(_) => call.session.answer(heap.free(address, FreeWith::Unregister, Stack::capture())).map(drop),
        None => call.forward(),
    }
}

/// Where an exporter leaves the size of its left redzone for the importers of the same run.
fn offset_file(call: &Call, handle: &CUipcMemHandle) -> PathBuf {
    call.session.plan.folder.join(format!("ipc-{:032x}", XxHash3_128::oneshot(&handle.reserved)))
}

pub unsafe fn export(call: &Call, handle: *mut CUipcMemHandle, address: u64) -> Status {
    let Some(extent) = padded(call, address) else { return call.forward() };
    // SAFETY: the program passes a place for the handle, which is read only once the driver has filled it.
    let file = unsafe {
        call.driver.cuIpcGetMemHandle(handle, extent.outer_base).ok()?;
        offset_file(call, &*handle)
    };
    if let Err(error) = std::fs::write(&file, (extent.base - extent.outer_base).to_string()) {
        call.session.fail(format!("cannot write {}: {error}", file.display()));
    }
    call.note_gap("only the checked processes of this run can open the handle; others would see the left redzone");
    Ok(())
}

pub unsafe fn import(call: &Call, address: *mut u64, handle: &CUipcMemHandle) -> Status {
    // SAFETY: it is read only once the driver has written it.
    obtain(call, || driver_range(call, unsafe { *address }))?;
    let offset = std::fs::read_to_string(offset_file(call, handle)).ok().and_then(|text| text.parse::<u64>().ok());
    // SAFETY: the driver has written it.
    let address = unsafe { &mut *address };
    let outer = std::mem::replace(address, *address + offset.unwrap_or(0));
    call.session.imported.lock().insert(*address, outer);
    Ok(())
}

pub fn close(call: &Call, address: u64) -> Status {
    let outer = call.session.imported.lock().get(&address).copied();
    // SAFETY: the driver checks the address.
    unsafe { call.driver.cuIpcCloseMemHandle(outer.unwrap_or(address)) }.ok()
}
