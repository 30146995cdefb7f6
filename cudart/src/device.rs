//! Choosing a device, its settings, and versions.

use crate::prelude::*;
use crate::state::{current_device, prefer_device, primary_context, reset_device, set_device};

const VERSION: c_int = if CUDA_12 { 12090 } else { 13000 };
/// `cudaDeviceMapHost`, which is always on.
const MAP_HOST: c_uint = 8;
const FOUR_BYTE_BANKS: c_uint = 1;

type Found = CUdriverProcAddressQueryResult;

unsafe fn entry_point(
    cu: &Driver,
    name: *const c_char,
    out: *mut *mut c_void,
    version: c_int,
    flags: u64,
    found: *mut Found,
) -> CUresult {
    let flags = if flags == 0 { cu.default_stream().flags() } else { flags };
    // SAFETY: the caller vouches for the pointers.
    unsafe { cu.get_proc_address()(name, out, version, flags, found) }
}

export! {
    fn cudaRuntimeGetVersion(version: *mut c_int) -> CUresult {
        // SAFETY: the caller passes null or room for the result.
        note(unsafe { put(version, VERSION) }.into())
    }
}

functions! {
    cu = driver;

    fn cudaDriverGetVersion(version: *mut c_int) { cu.cuDriverGetVersion(version) }
    fn cudaGetDriverEntryPoint | cudaGetDriverEntryPoint_ptsz
        (name: *const c_char, out: *mut *mut c_void, flags: u64, found: *mut Found) {
        entry_point(cu, name, out, VERSION, flags, found)
    }
    fn cudaGetDriverEntryPointByVersion | cudaGetDriverEntryPointByVersion_ptsz
        (name: *const c_char, out: *mut *mut c_void, version: c_int, flags: u64, found: *mut Found) {
        entry_point(cu, name, out, version, flags, found)
    }
    fn cudaGetExportTable(table: *mut *const c_void, id: *const CUuuid) { cu.cuGetExportTable(table, id) }

    fn cudaGetDeviceCount(count: *mut c_int) { cu.cuDeviceGetCount(count) }
    fn cudaGetDevice(device: *mut CUdevice) { put(device, current_device(cu)?) }
    fn cudaSetDevice(device: CUdevice) { set_device(cu, device) }
    // The CPU devices are all alike, so the first is the best match.
    fn cudaChooseDevice(device: *mut CUdevice, _: usize) { cu.cuDeviceGet(device, 0) }
    fn cudaSetValidDevices(devices: *const CUdevice, count: c_int) {
        require((0..=ask!(cu.cuDeviceGetCount())?).contains(&count), CUresult::INVALID_VALUE)?;
        let valid = (0..count as usize).map(|index| ask!(cu.cuDeviceGet(get(devices.wrapping_add(index))?)));
        valid.collect::<Result<Vec<_>>>().map(|valid| prefer_device(valid.first().copied().unwrap_or(0)))
    }
    fn cudaInitDevice(device: CUdevice, flags: c_uint, flags_are_valid: c_uint) {
        if flags_are_valid != 0 {
            cu.cuDevicePrimaryCtxSetFlags(device, flags).ok()?;
        }
        primary_context(cu, device).map(drop)
    }
    fn cudaSetDeviceFlags(flags: c_uint) { cu.cuDevicePrimaryCtxSetFlags(current_device(cu)?, flags) }
    fn cudaGetDeviceFlags(out: *mut c_uint) {
        let (mut flags, mut active) = (0, 0);
        cu.cuDevicePrimaryCtxGetState(current_device(cu)?, &mut flags, &mut active).ok()?;
        put(out, flags | MAP_HOST)
    }
    fn cudaDeviceReset() { reset_device(cu) }
    #[cfg(feature = "cuda-12")]
    fn cudaThreadExit() { reset_device(cu) }

    fn cudaDeviceGetAttribute(value: *mut c_int, attribute: CUdevice_attribute, device: CUdevice) {
        cu.cuDeviceGetAttribute(value, attribute, device)
    }
    fn cudaDeviceGetPCIBusId(id: *mut c_char, capacity: c_int, device: CUdevice) {
        cu.cuDeviceGetPCIBusId(id, capacity, device)
    }
    fn cudaDeviceGetByPCIBusId(device: *mut CUdevice, id: *const c_char) { cu.cuDeviceGetByPCIBusId(device, id) }
    fn cudaDeviceCanAccessPeer(can: *mut c_int, device: CUdevice, peer: CUdevice) {
        cu.cuDeviceCanAccessPeer(can, device, peer)
    }
    fn cudaDeviceGetP2PAttribute(value: *mut c_int, attribute: c_uint, from: CUdevice, to: CUdevice) {
        cu.cuDeviceGetP2PAttribute(value, attribute, from, to)
    }
    #[cfg(not(feature = "cuda-12"))]
    fn cudaDeviceGetHostAtomicCapabilities(out: *mut c_uint, operations: *const c_uint, count: c_uint, of: CUdevice) {
        cu.cuDeviceGetHostAtomicCapabilities(out, operations, count, of)
    }
    #[cfg(not(feature = "cuda-12"))]
    fn cudaDeviceGetP2PAtomicCapabilities
        (out: *mut c_uint, operations: *const c_uint, count: c_uint, from: CUdevice, to: CUdevice) {
        cu.cuDeviceGetP2PAtomicCapabilities(out, operations, count, from, to)
    }
    fn cudaDeviceRegisterAsyncNotification
        (device: CUdevice, callback: *mut c_void, data: *mut c_void, out: *mut CUasyncCallbackHandle) {
        cu.cuDeviceRegisterAsyncNotification(device, callback, data, out)
    }
    fn cudaDeviceUnregisterAsyncNotification(device: CUdevice, handle: CUasyncCallbackHandle) {
        cu.cuDeviceUnregisterAsyncNotification(device, handle)
    }
}

functions! {
    cu = context;

    fn cudaDeviceSynchronize() { cu.cuCtxSynchronize() }
    fn cudaDeviceEnablePeerAccess(peer: CUdevice, flags: c_uint) {
        require(peer != current_device(cu)?, CUresult::INVALID_DEVICE)?;
        cu.cuCtxEnablePeerAccess(primary_context(cu, peer)?, flags)
    }
    fn cudaDeviceDisablePeerAccess(peer: CUdevice) { cu.cuCtxDisablePeerAccess(primary_context(cu, peer)?) }
    fn cudaDeviceSetLimit(limit: CUlimit, value: usize) { cu.cuCtxSetLimit(limit, value) }
    fn cudaDeviceGetLimit(value: *mut usize, limit: CUlimit) { cu.cuCtxGetLimit(value, limit) }
    fn cudaDeviceSetCacheConfig(config: c_uint) { cu.cuCtxSetCacheConfig(config) }
    fn cudaDeviceGetCacheConfig(config: *mut c_uint) { cu.cuCtxGetCacheConfig(config) }
    fn cudaDeviceGetStreamPriorityRange(least: *mut c_int, greatest: *mut c_int) {
        cu.cuCtxGetStreamPriorityRange(least, greatest)
    }
    fn cudaCtxResetPersistingL2Cache() { cu.cuCtxResetPersistingL2Cache() }
    fn cudaDeviceFlushGPUDirectRDMAWrites(target: c_uint, scope: c_uint) { cu.cuFlushGPUDirectRDMAWrites(target, scope) }
    fn cudaProfilerStart() { cu.cuProfilerStart() }
    fn cudaProfilerStop() { cu.cuProfilerStop() }

    // The bank size is fixed.
    fn cudaDeviceSetSharedMemConfig(_: c_uint) { CUresult::SUCCESS }
    fn cudaDeviceGetSharedMemConfig(config: *mut c_uint) { put(config, FOUR_BYTE_BANKS) }
}

#[cfg(feature = "cuda-12")]
functions! {
    cu = context;

    fn cudaThreadSynchronize() { cu.cuCtxSynchronize() }
    fn cudaThreadSetLimit(limit: CUlimit, value: usize) { cu.cuCtxSetLimit(limit, value) }
    fn cudaThreadGetLimit(value: *mut usize, limit: CUlimit) { cu.cuCtxGetLimit(value, limit) }
    fn cudaThreadSetCacheConfig(config: c_uint) { cu.cuCtxSetCacheConfig(config) }
    fn cudaThreadGetCacheConfig(config: *mut c_uint) { cu.cuCtxGetCacheConfig(config) }

    // A device that has doubles needs no conversion.
    fn cudaSetDoubleForDevice(_: *mut f64) { CUresult::SUCCESS }
    fn cudaSetDoubleForHost(_: *mut f64) { CUresult::SUCCESS }
}
