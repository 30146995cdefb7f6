//! The one device. Its limits are those of compute capability 8.0; its clocks and caches are nominal.

use super::prelude::*;
use crate::exec::MULTIPROCESSORS;

pub const SM: u32 = 80;
pub const MAX_THREADS_PER_BLOCK: u32 = 1024;
pub const MAX_BLOCK: [u32; 3] = [1024, 1024, 64];
pub const MAX_GRID: [u32; 3] = [i32::MAX as u32, 65535, 65535];
pub const MAX_PITCH: u32 = i32::MAX as u32;
pub const PITCH_ALIGNMENT: u32 = 512;
pub const CONSTANT_MEMORY: u32 = 64 << 10;
pub const SHARED_PER_BLOCK: u32 = 48 << 10;
pub const SHARED_PER_BLOCK_OPT_IN: u32 = 163 << 10;
pub const SHARED_PER_MULTIPROCESSOR: u32 = 164 << 10;
pub const SHARED_RESERVED_PER_BLOCK: u32 = 1 << 10;
pub const THREADS_PER_MULTIPROCESSOR: u32 = 2048;
pub const BLOCKS_PER_MULTIPROCESSOR: u32 = 32;
pub const REGISTERS: u32 = 64 << 10;
pub const WARP: u32 = 32;
const PCI_BUS_ID: &str = "0000:00:00.0";

/// A valid device argument.
pub struct Device;

impl FromC<CUdevice> for Device {
    unsafe fn from_c(device: CUdevice) -> Result<Self> {
        if device == 0 { Ok(Self) } else { Err(CUresult::INVALID_DEVICE) }
    }
}

pub fn cuDeviceGet(device: Out<CUdevice>, _: Device) -> Result {
    device.set(0)
}

pub fn cuDeviceGetCount(count: Out<c_int>) -> Result {
    count.set(1)
}

pub unsafe fn cuDeviceGetName(name: Out<c_char>, capacity: c_int, _: Device) -> Result {
    // SAFETY: the caller says how much room there is.
    unsafe { name.set_text(capacity.max(0) as usize, "ptxsan CPU device") }
}

pub unsafe fn cuDeviceGetPCIBusId(id: Out<c_char>, capacity: c_int, _: Device) -> Result {
    // SAFETY: the caller says how much room there is.
    unsafe { id.set_text(capacity.max(0) as usize, PCI_BUS_ID) }
}

pub fn cuDeviceGetByPCIBusId(device: Out<CUdevice>, id: &CStr) -> Result {
    if id.to_bytes() == PCI_BUS_ID.as_bytes() { device.set(0) } else { Err(CUresult::INVALID_DEVICE) }
}

pub use cuDeviceGetUuid as cuDeviceGetUuid_v1;
pub fn cuDeviceGetUuid(uuid: Out<CUuuid>, _: Device) -> Result {
    uuid.set(CUuuid { bytes: *b"ptxsan-cpu-dev-0" })
}

pub fn cuDeviceTotalMem(bytes: Out<usize>, _: Device) -> Result {
    bytes.set(memory()?.capacity() as usize)
}

pub fn cuDeviceComputeCapability(major: Out<c_int>, minor: Out<c_int>, _: Device) -> Result {
    major.set(SM as c_int / 10)?;
    minor.set(SM as c_int % 10)
}

pub fn cuDeviceCanAccessPeer(can: Out<c_int>, _: Device, _: Device) -> Result {
    can.set(0)
}

pub fn cuDeviceGetAttribute(value: Out<c_int>, attribute: CUdevice_attribute, _: Device) -> Result {
    type A = CUdevice_attribute;
    require((1..=A::ONLY_PARTIAL_HOST_NATIVE_ATOMIC_SUPPORTED.0).contains(&attribute.0))?;
    value.set(match attribute {
        A::COMPUTE_CAPABILITY_MAJOR => SM / 10,
        A::COMPUTE_CAPABILITY_MINOR => SM % 10,
        A::MULTIPROCESSOR_COUNT => MULTIPROCESSORS,
        A::WARP_SIZE => WARP,
        A::MAX_THREADS_PER_BLOCK => MAX_THREADS_PER_BLOCK,
        A::MAX_BLOCK_DIM_X => MAX_BLOCK[0],
        A::MAX_BLOCK_DIM_Y => MAX_BLOCK[1],
        A::MAX_BLOCK_DIM_Z => MAX_BLOCK[2],
        A::MAX_GRID_DIM_X => MAX_GRID[0],
        A::MAX_GRID_DIM_Y => MAX_GRID[1],
        A::MAX_GRID_DIM_Z => MAX_GRID[2],
        A::MAX_THREADS_PER_MULTIPROCESSOR => THREADS_PER_MULTIPROCESSOR,
        A::MAX_BLOCKS_PER_MULTIPROCESSOR => BLOCKS_PER_MULTIPROCESSOR,
        A::MAX_REGISTERS_PER_BLOCK | A::MAX_REGISTERS_PER_MULTIPROCESSOR => REGISTERS,
        A::MAX_SHARED_MEMORY_PER_BLOCK => SHARED_PER_BLOCK,
        A::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN => SHARED_PER_BLOCK_OPT_IN,
        A::MAX_SHARED_MEMORY_PER_MULTIPROCESSOR => SHARED_PER_MULTIPROCESSOR,
        A::RESERVED_SHARED_MEMORY_PER_BLOCK => SHARED_RESERVED_PER_BLOCK,
        A::TOTAL_CONSTANT_MEMORY => CONSTANT_MEMORY,
        A::MAX_PITCH => MAX_PITCH,
        A::TEXTURE_ALIGNMENT | A::SURFACE_ALIGNMENT => PITCH_ALIGNMENT,
        A::TEXTURE_PITCH_ALIGNMENT => 32,
        A::CLOCK_RATE | A::MEMORY_CLOCK_RATE => 1_000_000,
        A::GLOBAL_MEMORY_BUS_WIDTH => 64,
        A::L2_CACHE_SIZE => 1 << 20,
        A::ASYNC_ENGINE_COUNT | A::SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO => 2,
        A::GPU_OVERLAP
        | A::CAN_MAP_HOST_MEMORY
        | A::CONCURRENT_KERNELS
        | A::UNIFIED_ADDRESSING
        | A::STREAM_PRIORITIES_SUPPORTED
        | A::GLOBAL_L1_CACHE_SUPPORTED
        | A::LOCAL_L1_CACHE_SUPPORTED
        | A::MANAGED_MEMORY
        | A::CONCURRENT_MANAGED_ACCESS
        | A::COMPUTE_PREEMPTION_SUPPORTED
        | A::CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM
        | A::COOPERATIVE_LAUNCH
        | A::CLUSTER_LAUNCH
        | A::HOST_REGISTER_SUPPORTED
        | A::MEMORY_POOLS_SUPPORTED
        | A::MEM_SYNC_DOMAIN_COUNT => 1,
        // Among these: pageable memory access, host atomics, textures and virtual memory management.
        _ => 0,
    } as c_int)
}
