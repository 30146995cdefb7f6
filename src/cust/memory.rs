//! Allocations, which get redzones, and frees.

use std::ffi::{c_uint, c_void};

use ptxsan_host_rt::driver::{CUresult, CUstream, Driver, Interposer, MemoryKind};
use ptxsan_host_rt::{FreeWith, Freed, Memory, Stack};

use super::{STATE, code_of, hooked};

/// Stream-ordered memory is allocated at once, and its free waits for the context as `cuMemFree` does.
fn note_unordered(function: &str) {
    let _ = hooked(|call| {
        call.note_gap(function, "the `cust` feature does not follow the order of streams; `ptxsan run` does");
        Ok(())
    });
}

/// Tells `ptxsan run` of the program's new buffer, since it checks the kernels that we cannot.
fn tell_run(base: u64, size: usize, memory: Memory) {
    let (kind, flags) = match memory {
        Memory::Device => (MemoryKind::Device, 0),
        Memory::Managed(flags) => (MemoryKind::Managed, flags),
        Memory::Pinned(flags) => (MemoryKind::Pinned, flags),
    };
    if let Some(run) = Interposer::get() {
        (run.allocated)(base, size as u64, kind, flags);
    }
}

fn allocate(
    result: &mut u64,
    size: usize,
    memory: Memory,
    plain: impl FnOnce(&Driver, &mut u64) -> CUresult,
) -> CUresult {
    hooked(|call| {
        if let Some(device) = call.device.filter(|_| size > 0) {
            *result = device.0.sanitizer.allocate(memory, size as u64, Stack::capture()).map_err(code_of)?;
            tell_run(*result, size, memory);
        } else {
            plain(call.driver, result).ok()?;
            STATE.lock().early.insert(*result, (call.context, size as u64, memory));
        }
        Ok(())
    })
}

/// Any thread may free, whichever context is current there.
fn free(address: u64, with: FreeWith, plain: impl FnOnce(&Driver) -> CUresult) -> CUresult {
    hooked(|call| {
        let mut state = STATE.lock();
        let is_early = state.early.remove(&address).is_some();
        let owner = state
            .devices
            .values()
            .map(|shared| &shared.device)
            .find(|device| device.runtime().allocations.find(address).is_some())
            .cloned();
        drop(state);
        let Some(device) = owner else { return plain(call.driver).ok() };
        if is_early {
            return plain(call.driver).ok().map(|()| device.runtime().allocations.forget(address));
        }
        match device.runtime().free(address, with, Stack::capture()).map_err(code_of)? {
            Freed::Done => Interposer::get().into_iter().for_each(|run| (run.freed)(address)),
            Freed::Foreign => plain(call.driver).ok()?,
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(result: &mut u64, size: usize) -> CUresult {
    // SAFETY: the result is valid for a write.
    allocate(result, size, Memory::Device, |driver, result| unsafe { driver.cuMemAlloc(result, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemAllocAsync(result: &mut u64, size: usize, stream: CUstream) -> CUresult {
    note_unordered("cuMemAllocAsync");
    // SAFETY: the caller's own arguments.
    allocate(result, size, Memory::Device, |driver, result| unsafe { driver.cuMemAllocAsync(result, size, stream) })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocPitch_v2(
    result: &mut u64,
    pitch: &mut usize,
    width: usize,
    height: usize,
    element: c_uint,
) -> CUresult {
    hooked(|call| {
        if let Some(device) = call.device {
            let rows = device.0.sanitizer.allocate_pitched(width as u64, height as u64, element, Stack::capture());
            (*result, *pitch) = rows.map(|(address, pitch)| (address, pitch as usize)).map_err(code_of)?;
            tell_run(*result, *pitch * height, Memory::Device);
        } else {
            // SAFETY: both results are valid for a write.
            unsafe { call.driver.cuMemAllocPitch(result, pitch, width, height, element) }.ok()?;
            STATE.lock().early.insert(*result, (call.context, (*pitch * height) as u64, Memory::Device));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocManaged(result: &mut u64, size: usize, flags: c_uint) -> CUresult {
    // SAFETY: the result is valid for a write.
    let plain = |driver: &Driver, result: &mut u64| unsafe { driver.cuMemAllocManaged(result, size, flags) };
    allocate(result, size, Memory::Managed(flags), plain)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(result: &mut u64, size: usize) -> CUresult {
    // SAFETY: the result is valid for the write of a pointer.
    let plain = |driver: &Driver, result: &mut u64| unsafe { driver.cuMemAllocHost((&raw mut *result).cast(), size) };
    allocate(result, size, Memory::Pinned(0), plain)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemFree_v2(address: u64) -> CUresult {
    // SAFETY: the caller's own argument.
    free(address, FreeWith::Device, |driver| unsafe { driver.cuMemFree(address) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemFreeAsync(address: u64, stream: CUstream) -> CUresult {
    note_unordered("cuMemFreeAsync");
    // SAFETY: the caller's own arguments.
    let plain = |driver: &Driver| unsafe { driver.cuMemFreeAsync(address, stream) };
    free(address, FreeWith::Device, plain)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemFreeHost(address: *mut c_void) -> CUresult {
    // SAFETY: the caller's own argument.
    free(address as u64, FreeWith::Host, |driver| unsafe { driver.cuMemFreeHost(address) })
}
