//! Allocations that get redzones, their frees, and the questions whose answers must not give the redzones away.

use std::ffi::{c_uint, c_void};

use ptxsan_driver::{CUpointer_attribute, CUresult, CUstream};
use ptxsan_host_rt::{Access, Extent, FreeWith, Freed, Memory, Need, Owner, Stack};

use crate::call::{Call, Status, answer};
use crate::external_memory;
use crate::frameworks::deferred_frees::{self, Framework};

/// Fails, and spoils the capture, where the driver would. Our own calls are relaxed, and would go through.
fn refuse_in_capture(call: &Call) -> Status {
    let (driver, refusal) = (call.driver, CUresult::STREAM_CAPTURE_UNSUPPORTED);
    if !call.session.is_capturing() {
        return Ok(());
    }
    // Asking about an event is forbidden by the same rule, and has no other effect.
    // SAFETY: the result is valid for a write, and the event is ours.
    let asked = answer(|event| unsafe { driver.cuEventCreate(event, 0) }).map(|event| unsafe {
        let status = driver.cuEventQuery(event);
        let _ = driver.cuEventDestroy(event);
        status
    });
    if asked == Ok(refusal) { Err(refusal) } else { Ok(()) }
}

pub unsafe fn allocate(call: &Call, result: *mut u64, memory: Memory, size: usize) -> Status {
    // SAFETY: the program passes null or a place for the address.
    let Some(result) = unsafe { result.as_mut() }.filter(|_| size > 0) else { return call.forward() };
    let context = call.session.contexts.current(call.session)?;
    let stack = Stack::capture();
    let framework = Framework::of(&stack, memory);
    if framework.is_none() {
        refuse_in_capture(call)?;
    }
    deferred_frees::free_what_is_due(call);
    *result = call.session.to_status(context.sanitizer.allocate(memory, size as u64, stack))?;
    framework.inspect(|&framework| deferred_frees::allocated(call, framework, memory, *result, size as u64));
    Ok(())
}

pub unsafe fn allocate_pitched(
    call: &Call,
    result: *mut u64,
    pitch: *mut usize,
    (width, height): (usize, usize),
    element_size: c_uint,
) -> Status {
    // SAFETY: the program passes null or a place for each.
    let Some((result, pitch)) = (unsafe { result.as_mut().zip(pitch.as_mut()) }) else { return call.forward() };
    let context = call.session.contexts.current(call.session)?;
    refuse_in_capture(call)?;
    let rows = call.session.to_status(context.sanitizer.allocate_pitched(
        width as u64,
        height as u64,
        element_size,
        Stack::capture(),
    ))?;
    (*result, *pitch) = (rows.0, rows.1 as usize);
    Ok(())
}

pub fn free(call: &Call, address: u64, with: FreeWith) -> Status {
    if address == 0 || external_memory::is_covered(call, address) {
        return call.forward();
    }
    let stack = Stack::capture();
    if deferred_frees::defers_free(call, address, with, &stack) {
        return Ok(());
    }
    refuse_in_capture(call)?;
    match call.session.to_status(call.session.runtime.free(address, with, stack))? {
        Freed::Done => call.session.contexts.poll(call.session),
        Freed::Foreign => call.forward()?,
    }
    Ok(())
}

/// Counts the quarantine as free, since it gives way before an allocation fails.
pub unsafe fn info(call: &Call, free: *mut usize) -> Status {
    call.forward()?;
    // SAFETY: the program passes null or a place for the number.
    if let Some(free) = unsafe { free.as_mut() } {
        // SAFETY: the result is valid for a write.
        let device = answer(|device| unsafe { call.driver.cuCtxGetDevice(device) })?;
        *free += call.session.runtime.quarantine.bytes_on(device) as usize;
    }
    Ok(())
}

/// Programs also ask these questions to learn whether host memory is pinned, so only device memory is an error.
pub fn ask_about_pinned(call: &Call, address: u64) -> Status {
    if padded(call, address).is_some() {
        call.session.to_status(call.session.runtime.checks.check_range(
            address,
            1,
            Access::None,
            Need::Host,
            Stack::capture,
        ))?;
    }
    call.forward()
}

/// The allocation with redzones that holds `address`.
pub fn padded(call: &Call, address: u64) -> Option<Extent> {
    call.session
        .runtime
        .allocations
        .find(address)
        .filter(|extent| matches!(extent.owner, Owner::Heap | Owner::Imported))
}

/// The address to ask the driver about. For memory in quarantine it is one that is never mapped.
fn as_freed(call: &Call, address: u64) -> u64 {
    if call.session.runtime.allocations.is_quarantined(address) { 1 } else { address }
}

pub unsafe fn range(call: &Call, base: *mut u64, size: *mut usize, address: u64) -> Status {
    // SAFETY: the program passes null or a place for each.
    unsafe { call.driver.cuMemGetAddressRange(base, size, as_freed(call, address)) }.ok()?;
    if let Some(extent) = padded(call, address) {
        // SAFETY: the program passes null or a place for each.
        unsafe {
            base.as_mut().into_iter().for_each(|base| *base = extent.base);
            size.as_mut().into_iter().for_each(|size| *size = extent.size as usize);
        }
    }
    Ok(())
}

pub unsafe fn attributes(
    call: &Call,
    count: c_uint,
    attributes: *const CUpointer_attribute,
    values: *const *mut c_void,
    address: u64,
    ask: impl FnOnce(u64) -> CUresult,
) -> Status {
    ask(as_freed(call, address)).ok()?;
    let Some(extent) = padded(call, address) else { return Ok(()) };
    for index in 0..count as usize {
        // SAFETY: the driver has just read both arrays, and written eight bytes for each of these attributes.
        unsafe {
            match *attributes.add(index) {
                CUpointer_attribute::RANGE_START_ADDR => *(*values.add(index)).cast() = extent.base,
                CUpointer_attribute::RANGE_SIZE => *(*values.add(index)).cast() = extent.size,
                _ => {}
            }
        }
    }
    Ok(())
}

/// The driver attaches whole allocations only.
pub fn attach(call: &Call, stream: CUstream, address: u64, size: usize, flags: c_uint) -> Status {
    match padded(call, address) {
        None => call.forward(),
        Some(extent) if extent.base != address || ![0, extent.size].contains(&(size as u64)) => {
            Err(CUresult::INVALID_VALUE)
        }
        // SAFETY: the driver checks the address and the flags, and the stream is the program's.
        Some(extent) => unsafe { call.driver.cuStreamAttachMemAsync(stream, extent.outer_base, 0, flags) }.ok(),
    }
}
