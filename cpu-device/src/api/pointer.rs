//! Questions about pointers.

use std::sync::atomic::Ordering;

use super::prelude::*;

type Attribute = CUpointer_attribute;

fn find(address: u64) -> Result<Arc<Allocation>> {
    memory()?.find(address).ok_or(CUresult::INVALID_VALUE)
}

pub fn cuMemGetAddressRange(base: Option<Out<CUdeviceptr>>, size: Option<Out<usize>>, pointer: CUdeviceptr) -> Result {
    let found = Context::current()?.memory.find(pointer).ok_or(CUresult::NOT_FOUND)?;
    set_optional(base, found.base)?;
    set_optional(size, found.size as usize)
}

pub fn cuMemHostGetDevicePointer(device: Out<CUdeviceptr>, host: *mut c_void, flags: c_uint) -> Result {
    Context::current()?;
    require(flags == 0 && find(host as u64)?.kind.host_can_touch())?;
    device.set(host as u64)
}

pub fn cuMemHostGetFlags(out: Out<c_uint>, host: *mut c_void) -> Result {
    let (Kind::Pinned(flags) | Kind::Registered(flags)) = find(host as u64)?.kind else {
        return Err(CUresult::INVALID_VALUE);
    };
    out.set(flags)
}

/// Whether the current context's kernels can reach the address, or there is no such context.
fn is_reachable(address: u64) -> bool {
    Context::current_even_if_failed().ok().is_none_or(|context| context.memory.is_visible(address, context.device))
}

enum AttributeValue {
    Narrow(u32),
    Wide(u64),
}

/// Memory that we do not know gets each attribute's null value.
unsafe fn answer(out: Out<c_void>, attribute: Attribute, address: u64, found: Option<&Allocation>) -> Result {
    use AttributeValue::{Narrow, Wide};
    let wide = |value: fn(&Allocation, u64) -> u64| Wide(found.map_or(0, |found| value(found, address)));
    let narrow = |value: fn(Kind) -> u32| Narrow(found.map_or(0, |found| value(found.kind)));
    let value = match attribute {
        Attribute::CONTEXT => wide(|found, _| found.context.0 as u64),
        Attribute::DEVICE_POINTER => wide(|_, address| if is_reachable(address) { address } else { 0 }),
        Attribute::HOST_POINTER => wide(|found, address| if found.kind.host_can_touch() { address } else { 0 }),
        Attribute::BUFFER_ID | Attribute::MEMORY_BLOCK_ID => wide(|found, _| found.id),
        Attribute::RANGE_START_ADDR | Attribute::MAPPING_BASE_ADDR => wide(|found, _| found.base),
        Attribute::RANGE_SIZE | Attribute::MAPPING_SIZE => wide(|found, _| found.size),
        Attribute::MEMPOOL_HANDLE => {
            wide(|found, _| if let Kind::Pooled(pool) = found.kind { pool.0 as u64 } else { 0 })
        }
        Attribute::ALLOWED_HANDLE_TYPES => Wide(0),
        Attribute::MEMORY_TYPE => {
            narrow(|kind| if kind.is_host() { CUmemorytype::HOST } else { CUmemorytype::DEVICE }.0)
        }
        Attribute::IS_MANAGED => narrow(|kind| kind.is_managed().into()),
        Attribute::MAPPED => narrow(|_| 1),
        Attribute::ACCESS_FLAGS => Narrow(if found.is_some() && is_reachable(address) { 3 } else { 0 }),
        Attribute::DEVICE_ORDINAL => Narrow(found.map_or(-2, |found| found.device) as u32),
        Attribute::IS_LEGACY_CUDA_IPC_CAPABLE => narrow(|kind| (kind == Kind::Device).into()),
        Attribute::SYNC_MEMOPS => Narrow(found.is_some_and(|found| found.synchronous.load(Ordering::Relaxed)).into()),
        Attribute::IS_GPU_DIRECT_RDMA_CAPABLE | Attribute::IS_HW_DECOMPRESS_CAPABLE => Narrow(0),
        _ => return Err(CUresult::INVALID_VALUE),
    };
    // SAFETY: the caller has room for the attribute's type, whose size the arms above give.
    unsafe {
        match value {
            Wide(value) => out.set_as(value),
            Narrow(value) => out.set_as(value),
        }
    }
}

pub unsafe fn cuPointerGetAttribute(out: Out<c_void>, attribute: Attribute, pointer: CUdeviceptr) -> Result {
    let found = find(pointer)?;
    require(attribute != Attribute::HOST_POINTER || found.kind.host_can_touch())?;
    if attribute == Attribute::DEVICE_POINTER {
        Context::current_even_if_failed()?;
        require(is_reachable(pointer))?;
    }
    // SAFETY: the caller has room for the attribute.
    unsafe { answer(out, attribute, pointer, Some(&found)) }
}

pub unsafe fn cuPointerSetAttribute(value: *const c_void, attribute: Attribute, pointer: CUdeviceptr) -> Result {
    require(attribute == Attribute::SYNC_MEMOPS && !value.is_null())?;
    // SAFETY: this attribute is a boolean, which programs pass as a `bool` or an `int`. The first byte serves for both.
    find(pointer)?.synchronous.store(unsafe { value.cast::<u8>().read() } != 0, Ordering::Relaxed);
    Ok(())
}

pub unsafe fn cuPointerGetAttributes(
    count: c_uint,
    attributes: *mut Attribute,
    outs: *mut *mut c_void,
    pointer: CUdeviceptr,
) -> Result {
    let found = memory()?.find(pointer);
    // SAFETY: the caller passes `count` attributes, and room for each.
    unsafe {
        let mut pairs = array(attributes, count as usize)?.iter().zip(array(outs, count as usize)?);
        pairs.try_for_each(|(&attribute, &out)| answer(Out::from_c(out)?, attribute, pointer, found.as_deref()))
    }
}
