//! The rarer questions about a device, most of them about hardware that it does not have.

use super::device::*;
use super::prelude::*;
use crate::handles::Handles;

/// How many values `CUatomicOperation` has.
const ATOMIC_OPERATIONS: c_uint = 13;
/// Signed and unsigned, as a reduction too, of 32 and 64 bits.
const ATOMICS_BETWEEN_DEVICES: c_uint = 0x1f;

static NOTIFIED: Handles<CUdevice> = Handles::new();

pub unsafe fn cuDeviceGetProperties(out: Out<c_int>, _: Device) -> Result {
    let rest = [SHARED_PER_BLOCK, CONSTANT_MEMORY, WARP, MAX_PITCH, REGISTERS, CLOCK_KHZ, PITCH_ALIGNMENT];
    let fields = [MAX_THREADS_PER_BLOCK].into_iter().chain(MAX_BLOCK).chain(MAX_GRID).chain(rest);
    // SAFETY: these are the fields of a `CUdevprop`.
    unsafe { out.set_all(fields.map(|field| field as c_int)) }
}

pub fn cuDeviceGetTexture1DLinearMaxWidth(out: Out<usize>, format: c_uint, channels: c_uint, _: Device) -> Result {
    require(channel_size(format).is_some() && matches!(channels, 1 | 2 | 4))?;
    out.set(texture_limit(CUdevice_attribute::MAXIMUM_TEXTURE1D_LINEAR_WIDTH) as usize)
}

pub fn cuDeviceGetExecAffinitySupport(out: Out<c_int>, kind: c_uint, _: Device) -> Result {
    require(kind == 0).and_then(|()| out.set(0))
}

/// # Safety
/// There are `count` operations, and there is room for as many answers.
unsafe fn answer_each(out: Out<c_uint>, operations: *const c_uint, count: c_uint, answer: c_uint) -> Result {
    // SAFETY: as the caller promises.
    unsafe {
        let operations = array(operations, count as usize)?;
        require(count > 0 && operations.iter().all(|&operation| operation < ATOMIC_OPERATIONS))?;
        out.set_all(operations.iter().map(|_| answer))
    }
}

pub unsafe fn cuDeviceGetHostAtomicCapabilities(
    out: Out<c_uint>,
    operations: *const c_uint,
    count: c_uint,
    _: Device,
) -> Result {
    // SAFETY: the caller passes `count` of each.
    unsafe { answer_each(out, operations, count, 0) }
}

pub unsafe fn cuDeviceGetP2PAtomicCapabilities(
    out: Out<c_uint>,
    operations: *const c_uint,
    count: c_uint,
    from: Device,
    to: Device,
) -> Result {
    if from.0 == to.0 {
        return Err(CUresult::INVALID_DEVICE);
    }
    // SAFETY: the caller passes `count` of each.
    unsafe { answer_each(out, operations, count, ATOMICS_BETWEEN_DEVICES) }
}

/// The one notification there is says that the memory is over a budget, and this device has none.
pub fn cuDeviceRegisterAsyncNotification(
    device: Device,
    callback: *mut c_void,
    _: *mut c_void,
    out: Out<CUasyncCallbackHandle>,
) -> Result {
    require(!callback.is_null())?;
    out.set(CUasyncCallbackHandle(NOTIFIED.add(device.0)))
}

pub fn cuDeviceUnregisterAsyncNotification(device: Device, handle: CUasyncCallbackHandle) -> Result {
    require(NOTIFIED.get(handle.0).is_ok_and(|own| *own == device.0))?;
    NOTIFIED.remove(handle.0).map(drop)
}

/// No other hardware writes to this device, so there is never anything to wait for.
pub fn cuFlushGPUDirectRDMAWrites(target: c_uint, scope: c_uint) -> Result {
    Context::current().and_then(|_| require(target == 0 && matches!(scope, 100 | 200)))
}

pub fn cuStreamGetGreenCtx(_: Arc<Stream>, green: Out<*mut c_void>) -> Result {
    green.set(std::ptr::null_mut())
}

/// The manual's answer where no device has unified function pointers.
pub fn cuLibraryGetUnifiedFunction(_: Out<*mut c_void>, _: CUlibrary, _: &CStr) -> Result {
    Err(CUresult::NOT_FOUND)
}
