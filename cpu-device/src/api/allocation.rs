//! Allocating and freeing, outside any stream. Freeing waits for the context's work, and programs rely on that.

use super::capture::forbid_unsafe_call;
use super::device::PITCH_ALIGNMENT;
use super::prelude::*;

/// Memory that was freed in stream order comes back only when that work is done, so it is done before giving up.
pub(super) fn allocate_in(context: &Context, size: usize, kind: Kind) -> Result<Arc<Allocation>> {
    let owner = if matches!(kind, Kind::Pooled(_)) { CUcontext::NULL } else { context.handle };
    let device = if let Kind::Pooled(pool) = kind { super::pool::device_of(pool)? } else { context.device };
    let allocate = || context.memory.allocate_on(device, size as u64, kind, owner);
    allocate().or_else(|error| {
        if error != CUresult::OUT_OF_MEMORY {
            return Err(error);
        }
        context.drain();
        allocate()
    })
}

fn allocate(size: usize, kind: Kind) -> Result<u64> {
    let context = Context::current()?;
    forbid_unsafe_call()?;
    Ok(allocate_in(&context, size, kind)?.base)
}

fn free(base: u64, may_free: fn(Kind) -> bool) -> Result {
    let context = Context::current()?;
    forbid_unsafe_call()?;
    let found = context.memory.find(base).filter(|found| found.base == base && may_free(found.kind));
    let found = found.ok_or(CUresult::INVALID_VALUE)?;
    if let Ok(owner) = Context::get(found.context) {
        // Any context that can reach the memory may be using it.
        Context::drain_where(|other| other.device != owner.device && context.memory.is_visible(base, other.device));
        owner.drain();
        owner.sticky_error()?;
    }
    context.memory.free(base, may_free).map(|freed| super::pool::count(&freed, false))
}

pub fn cuMemGetInfo(free: Option<Out<usize>>, total: Option<Out<usize>>) -> Result {
    let context = Context::current()?;
    set_optional(free, context.memory.available(context.device) as usize)?;
    set_optional(total, context.memory.capacity() as usize)
}

pub fn cuMemAlloc(pointer: Out<CUdeviceptr>, size: usize) -> Result {
    pointer.set(allocate(size, Kind::Device)?)
}

pub fn cuMemAllocPitch(
    pointer: Out<CUdeviceptr>,
    pitch: Out<usize>,
    width: usize,
    height: usize,
    element: c_uint,
) -> Result {
    require(matches!(element, 4 | 8 | 16))?;
    let row = width.checked_next_multiple_of(PITCH_ALIGNMENT as usize).ok_or(CUresult::OUT_OF_MEMORY)?;
    cuMemAlloc(pointer, row.saturating_mul(height))?;
    pitch.set(row)
}

pub fn cuMemAllocManaged(pointer: Out<CUdeviceptr>, size: usize, flags: c_uint) -> Result {
    require(matches!(flags, CU_MEM_ATTACH_GLOBAL | CU_MEM_ATTACH_HOST))?;
    pointer.set(allocate(size, Kind::Managed)?)
}

/// Pool memory has no context to wait for: the manual makes its ordering the caller's job.
pub fn cuMemFree(pointer: CUdeviceptr) -> Result {
    match pointer {
        0 => Context::current().map(drop),
        _ => free(pointer, |kind| matches!(kind, Kind::Device | Kind::Managed | Kind::Pooled(_))),
    }
}

pub fn cuMemAllocHost(pointer: Out<*mut c_void>, size: usize) -> Result {
    cuMemHostAlloc(pointer, size, 0)
}

pub fn cuMemHostAlloc(pointer: Out<*mut c_void>, size: usize, flags: c_uint) -> Result {
    require(flags < 8)?;
    let base = if size == 0 { 0 } else { allocate(size, Kind::Pinned(flags | CU_MEMHOSTALLOC_DEVICEMAP))? };
    pointer.set(base as *mut c_void)
}

pub fn cuMemFreeHost(pointer: *mut c_void) -> Result {
    if pointer.is_null() { Ok(()) } else { free(pointer as u64, |kind| matches!(kind, Kind::Pinned(_))) }
}

pub unsafe fn cuMemHostRegister(pointer: *mut c_void, size: usize, flags: c_uint) -> Result {
    let context = Context::current()?;
    forbid_unsafe_call()?;
    require(flags < 16)?;
    // SAFETY: the caller keeps the memory until it unregisters it.
    unsafe { context.memory.register(pointer as u64, size as u64, flags, &context) }
}

pub fn cuMemHostUnregister(pointer: *mut c_void) -> Result {
    require(!pointer.is_null())?;
    Context::current()?.memory.find(pointer as u64).ok_or(CUresult::HOST_MEMORY_NOT_REGISTERED)?;
    free(pointer as u64, |kind| matches!(kind, Kind::Registered(_)))
}
