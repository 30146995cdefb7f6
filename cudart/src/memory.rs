//! Allocation, and questions and hints about pointers.

use crate::copy::{Extent, Pitched};
use crate::prelude::*;
use crate::registry::variable;

const MEMORY_TYPE_MANAGED: CUmemorytype = CUmemorytype(3);

/// `cudaPointerAttributes`, less the reserved end that CUDA 13 adds.
#[derive(Default)]
#[repr(C)]
struct PointerAttributes {
    memory_type: CUmemorytype,
    device: CUdevice,
    device_pointer: u64,
    host_pointer: u64,
}

fn pointer_attributes(cu: &Driver, pointer: CUdeviceptr) -> Result<PointerAttributes> {
    type A = CUpointer_attribute;
    let (mut all, mut managed) = (PointerAttributes::default(), 0u32);
    let mut questions = [A::MEMORY_TYPE, A::DEVICE_ORDINAL, A::DEVICE_POINTER, A::HOST_POINTER, A::IS_MANAGED];
    let mut answers: [*mut c_void; 5] = [
        (&raw mut all.memory_type).cast(),
        (&raw mut all.device).cast(),
        (&raw mut all.device_pointer).cast(),
        (&raw mut all.host_pointer).cast(),
        (&raw mut managed).cast(),
    ];
    // SAFETY: each answer has room for its attribute.
    unsafe { cu.cuPointerGetAttributes(5, questions.as_mut_ptr(), answers.as_mut_ptr(), pointer) }.ok()?;
    if managed != 0 {
        all.memory_type = MEMORY_TYPE_MANAGED;
    } else if all.memory_type == CUmemorytype::default() {
        all.host_pointer = pointer;
    }
    Ok(all)
}

/// Gives the address and the pitch. Unlike the driver, the runtime allows an empty allocation.
fn allocate_pitched(cu: &Driver, width: usize, height: usize) -> Result<(CUdeviceptr, usize)> {
    let (mut pointer, mut pitch) = (0, 0);
    if width != 0 && height != 0 {
        // SAFETY: both pointers are valid.
        unsafe { cu.cuMemAllocPitch(&mut pointer, &mut pitch, width, height, 4) }.ok()?;
    }
    Ok((pointer, pitch))
}

functions! {
    cu = context;

    fn cudaMemGetInfo(free: *mut usize, total: *mut usize) { cu.cuMemGetInfo(free, total) }
    fn cudaMalloc(out: *mut CUdeviceptr, size: usize) {
        if size == 0 { put(out, 0) } else { cu.cuMemAlloc(out, size).ok() }
    }
    fn cudaMallocManaged(out: *mut CUdeviceptr, size: usize, flags: c_uint) {
        if size == 0 { put(out, 0) } else { cu.cuMemAllocManaged(out, size, flags).ok() }
    }
    fn cudaMallocPitch(out: *mut CUdeviceptr, out_pitch: *mut usize, width: usize, height: usize) {
        require(!out.is_null() && !out_pitch.is_null(), CUresult::INVALID_VALUE)?;
        let (pointer, pitch) = allocate_pitched(cu, width, height)?;
        put(out, pointer).and(put(out_pitch, pitch))
    }
    fn cudaMalloc3D(out: *mut Pitched, extent: Extent) {
        require(!out.is_null(), CUresult::INVALID_VALUE)?;
        let (pointer, pitch) = allocate_pitched(cu, extent.width, extent.height.saturating_mul(extent.depth))?;
        put(out, Pitched { pointer, pitch, width: extent.width, height: extent.height })
    }
    fn cudaFree(pointer: CUdeviceptr) { if pointer == 0 { CUresult::SUCCESS } else { cu.cuMemFree(pointer) } }

    fn cudaMallocHost(out: *mut *mut c_void, size: usize) { cu.cuMemHostAlloc(out, size, 0) }
    fn cudaHostAlloc(out: *mut *mut c_void, size: usize, flags: c_uint) { cu.cuMemHostAlloc(out, size, flags) }
    fn cudaFreeHost(pointer: *mut c_void) {
        if pointer.is_null() { CUresult::SUCCESS } else { cu.cuMemFreeHost(pointer) }
    }
    fn cudaHostRegister(pointer: *mut c_void, size: usize, flags: c_uint) { cu.cuMemHostRegister(pointer, size, flags) }
    fn cudaHostUnregister(pointer: *mut c_void) { cu.cuMemHostUnregister(pointer) }
    fn cudaHostGetDevicePointer(out: *mut CUdeviceptr, host: *mut c_void, flags: c_uint) {
        cu.cuMemHostGetDevicePointer(out, host, flags)
    }
    fn cudaHostGetFlags(flags: *mut c_uint, host: *mut c_void) { cu.cuMemHostGetFlags(flags, host) }

    fn cudaIpcGetMemHandle(handle: *mut CUipcMemHandle, pointer: CUdeviceptr) { cu.cuIpcGetMemHandle(handle, pointer) }
    fn cudaIpcOpenMemHandle(out: *mut CUdeviceptr, handle: CUipcMemHandle, flags: c_uint) {
        cu.cuIpcOpenMemHandle(out, handle, flags)
    }
    fn cudaIpcGetEventHandle(handle: *mut CUipcMemHandle, event: CUevent) { cu.cuIpcGetEventHandle(handle, event) }
    fn cudaIpcOpenEventHandle(event: *mut CUevent, handle: CUipcMemHandle) { cu.cuIpcOpenEventHandle(event, handle) }
    fn cudaIpcCloseMemHandle(pointer: CUdeviceptr) { cu.cuIpcCloseMemHandle(pointer) }

    fn cudaMallocAsync | cudaMallocAsync_ptsz (out: *mut CUdeviceptr, size: usize, stream: CUstream) {
        if size == 0 { put(out, 0) } else { cu.cuMemAllocAsync(out, size, stream).ok() }
    }
    fn cudaMallocFromPoolAsync | cudaMallocFromPoolAsync_ptsz
        (out: *mut CUdeviceptr, size: usize, pool: CUmemoryPool, stream: CUstream) {
        if size == 0 { put(out, 0) } else { cu.cuMemAllocFromPoolAsync(out, size, pool, stream).ok() }
    }
    fn cudaFreeAsync | cudaFreeAsync_ptsz (pointer: CUdeviceptr, stream: CUstream) {
        if pointer == 0 { CUresult::SUCCESS } else { cu.cuMemFreeAsync(pointer, stream) }
    }
    fn cudaDeviceGetDefaultMemPool(pool: *mut CUmemoryPool, device: CUdevice) {
        cu.cuDeviceGetDefaultMemPool(pool, device)
    }
    fn cudaDeviceGetMemPool(pool: *mut CUmemoryPool, device: CUdevice) { cu.cuDeviceGetMemPool(pool, device) }
    fn cudaDeviceSetMemPool(device: CUdevice, pool: CUmemoryPool) { cu.cuDeviceSetMemPool(device, pool) }
    fn cudaMemPoolCreate(pool: *mut CUmemoryPool, settings: *const CUmemPoolProps) {
        cu.cuMemPoolCreate(pool, settings)
    }
    fn cudaMemPoolDestroy(pool: CUmemoryPool) { cu.cuMemPoolDestroy(pool) }
    fn cudaMemPoolSetAccess(pool: CUmemoryPool, wishes: *const CUmemAccessDesc, count: usize) {
        cu.cuMemPoolSetAccess(pool, wishes, count)
    }
    fn cudaMemPoolGetAccess(flags: *mut c_uint, pool: CUmemoryPool, location: *mut CUmemLocation) {
        cu.cuMemPoolGetAccess(flags, pool, location)
    }
    fn cudaMemPoolTrimTo(pool: CUmemoryPool, keep: usize) { cu.cuMemPoolTrimTo(pool, keep) }
    fn cudaMemPoolGetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void) {
        cu.cuMemPoolGetAttribute(pool, attribute, value)
    }
    fn cudaMemPoolSetAttribute(pool: CUmemoryPool, attribute: CUmemPool_attribute, value: *mut c_void) {
        cu.cuMemPoolSetAttribute(pool, attribute, value)
    }

    fn cudaGetSymbolAddress(out: *mut CUdeviceptr, symbol: usize) { put(out, variable(cu, symbol)?.0) }
    fn cudaGetSymbolSize(out: *mut usize, symbol: usize) { put(out, variable(cu, symbol)?.1) }
    fn cudaPointerGetAttributes(out: *mut PointerAttributes, pointer: CUdeviceptr) {
        put(out, pointer_attributes(cu, pointer)?)
    }
    fn cudaMemRangeGetAttribute
        (out: *mut c_void, size: usize, attribute: CUmem_range_attribute, pointer: CUdeviceptr, len: usize) {
        cu.cuMemRangeGetAttribute(out, size, attribute, pointer, len)
    }
    fn cudaMemRangeGetAttributes(
        outs: *mut *mut c_void, sizes: *mut usize, attributes: *mut CUmem_range_attribute, count: usize,
        pointer: CUdeviceptr, len: usize,
    ) {
        cu.cuMemRangeGetAttributes(outs, sizes, attributes, count, pointer, len)
    }
    fn cudaStreamAttachMemAsync | cudaStreamAttachMemAsync_ptsz
        (stream: CUstream, pointer: CUdeviceptr, len: usize, flags: c_uint) {
        cu.cuStreamAttachMemAsync(stream, pointer, len, flags)
    }
}

#[cfg(feature = "cuda-12")]
functions! {
    cu = context;

    fn cudaMemAdvise(pointer: CUdeviceptr, len: usize, advice: c_uint, device: CUdevice) {
        cu.cuMemAdvise(pointer, len, advice, device)
    }
    fn cudaMemPrefetchAsync | cudaMemPrefetchAsync_ptsz
        (pointer: CUdeviceptr, len: usize, to: CUdevice, stream: CUstream) {
        cu.cuMemPrefetchAsync(pointer, len, to, stream)
    }
}

#[cfg(not(feature = "cuda-12"))]
functions! {
    cu = context;

    fn cudaMemGetDefaultMemPool(pool: *mut CUmemoryPool, location: *mut CUmemLocation, kind: c_uint) {
        cu.cuMemGetDefaultMemPool(pool, location, kind)
    }
    fn cudaMemGetMemPool(pool: *mut CUmemoryPool, location: *mut CUmemLocation, kind: c_uint) {
        cu.cuMemGetMemPool(pool, location, kind)
    }
    fn cudaMemSetMemPool(location: *mut CUmemLocation, kind: c_uint, pool: CUmemoryPool) {
        cu.cuMemSetMemPool(location, kind, pool)
    }
    fn cudaMemDiscardBatchAsync | cudaMemDiscardBatchAsync_ptsz
        (pointers: *mut CUdeviceptr, sizes: *mut usize, count: usize, flags: u64, stream: CUstream) {
        cu.cuMemDiscardBatchAsync(pointers, sizes, count, flags, stream)
    }
    fn cudaMemPrefetchBatchAsync | cudaMemPrefetchBatchAsync_ptsz (
        pointers: *mut CUdeviceptr, sizes: *mut usize, count: usize, to: *mut CUmemLocation, starts: *mut usize,
        locations: usize, flags: u64, stream: CUstream,
    ) {
        cu.cuMemPrefetchBatchAsync(pointers, sizes, count, to, starts, locations, flags, stream)
    }
    fn cudaMemDiscardAndPrefetchBatchAsync | cudaMemDiscardAndPrefetchBatchAsync_ptsz (
        pointers: *mut CUdeviceptr, sizes: *mut usize, count: usize, to: *mut CUmemLocation, starts: *mut usize,
        locations: usize, flags: u64, stream: CUstream,
    ) {
        cu.cuMemDiscardAndPrefetchBatchAsync(pointers, sizes, count, to, starts, locations, flags, stream)
    }
}

/// CUDA 13 gave the plain names to the forms that take a location.
macro_rules! hints {
    ($advise:ident $prefetch:ident $per_thread:ident) => {
        functions! {
            cu = context;

            fn $advise(pointer: CUdeviceptr, len: usize, advice: c_uint, location: CUmemLocation) {
                cu.cuMemAdvise_v2(pointer, len, advice, location)
            }
            fn $prefetch | $per_thread
                (pointer: CUdeviceptr, len: usize, to: CUmemLocation, flags: c_uint, stream: CUstream) {
                cu.cuMemPrefetchAsync_v2(pointer, len, to, flags, stream)
            }
        }
    };
}
#[cfg(feature = "cuda-12")]
hints!(cudaMemAdvise_v2 cudaMemPrefetchAsync_v2 cudaMemPrefetchAsync_v2_ptsz);
#[cfg(not(feature = "cuda-12"))]
hints!(cudaMemAdvise cudaMemPrefetchAsync cudaMemPrefetchAsync_ptsz);
