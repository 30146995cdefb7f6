//! `cudaDeviceProp`, which is mostly device attributes in a row. CUDA 13 took some out and added others.

use Field::*;

use crate::prelude::*;

type A = CUdevice_attribute;

enum Field {
    Ints(&'static [A]),
    Size(A),
    Only12(A),
    Only13(&'static [A]),
    /// So many reserved `int`s.
    Zeros(usize),
}

/// CUDA 12 keeps the plain name for this older structure, which ends with `reservedSharedMemPerBlock`.
const SIZE_IN_CUDA_11: usize = 728;
const NAME_SIZE: usize = 256;
/// `luid` and `luidDeviceNodeMask` are for Windows.
const LUID_SIZE: usize = 12;

/// What follows `totalGlobalMem`.
#[rustfmt::skip]
const FIELDS: &[Field] = &[
    Size(A::MAX_SHARED_MEMORY_PER_BLOCK), Ints(&[A::MAX_REGISTERS_PER_BLOCK, A::WARP_SIZE]), Size(A::MAX_PITCH),
    Ints(&[A::MAX_THREADS_PER_BLOCK, A::MAX_BLOCK_DIM_X, A::MAX_BLOCK_DIM_Y, A::MAX_BLOCK_DIM_Z]),
    Ints(&[A::MAX_GRID_DIM_X, A::MAX_GRID_DIM_Y, A::MAX_GRID_DIM_Z]), Only12(A::CLOCK_RATE),
    Size(A::TOTAL_CONSTANT_MEMORY), Ints(&[A::COMPUTE_CAPABILITY_MAJOR, A::COMPUTE_CAPABILITY_MINOR]),
    Size(A::TEXTURE_ALIGNMENT), Size(A::TEXTURE_PITCH_ALIGNMENT), Only12(A::GPU_OVERLAP),
    Ints(&[A::MULTIPROCESSOR_COUNT]), Only12(A::KERNEL_EXEC_TIMEOUT), Ints(&[A::INTEGRATED, A::CAN_MAP_HOST_MEMORY]),
    Only12(A::COMPUTE_MODE),
    Ints(&[A::MAXIMUM_TEXTURE1D_WIDTH, A::MAXIMUM_TEXTURE1D_MIPMAPPED_WIDTH]),
    Only12(A::MAXIMUM_TEXTURE1D_LINEAR_WIDTH),
    Ints(&[A::MAXIMUM_TEXTURE2D_WIDTH, A::MAXIMUM_TEXTURE2D_HEIGHT]),
    Ints(&[A::MAXIMUM_TEXTURE2D_MIPMAPPED_WIDTH, A::MAXIMUM_TEXTURE2D_MIPMAPPED_HEIGHT]),
    Ints(&[A::MAXIMUM_TEXTURE2D_LINEAR_WIDTH, A::MAXIMUM_TEXTURE2D_LINEAR_HEIGHT, A::MAXIMUM_TEXTURE2D_LINEAR_PITCH]),
    Ints(&[A::MAXIMUM_TEXTURE2D_GATHER_WIDTH, A::MAXIMUM_TEXTURE2D_GATHER_HEIGHT]),
    Ints(&[A::MAXIMUM_TEXTURE3D_WIDTH, A::MAXIMUM_TEXTURE3D_HEIGHT, A::MAXIMUM_TEXTURE3D_DEPTH]),
    Ints(&[A::MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE, A::MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE]),
    Ints(&[A::MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE, A::MAXIMUM_TEXTURECUBEMAP_WIDTH]),
    Ints(&[A::MAXIMUM_TEXTURE1D_LAYERED_WIDTH, A::MAXIMUM_TEXTURE1D_LAYERED_LAYERS]),
    Ints(&[A::MAXIMUM_TEXTURE2D_LAYERED_WIDTH, A::MAXIMUM_TEXTURE2D_LAYERED_HEIGHT]),
    Ints(&[A::MAXIMUM_TEXTURE2D_LAYERED_LAYERS, A::MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH]),
    Ints(&[A::MAXIMUM_TEXTURECUBEMAP_LAYERED_LAYERS, A::MAXIMUM_SURFACE1D_WIDTH]),
    Ints(&[A::MAXIMUM_SURFACE2D_WIDTH, A::MAXIMUM_SURFACE2D_HEIGHT]),
    Ints(&[A::MAXIMUM_SURFACE3D_WIDTH, A::MAXIMUM_SURFACE3D_HEIGHT, A::MAXIMUM_SURFACE3D_DEPTH]),
    Ints(&[A::MAXIMUM_SURFACE1D_LAYERED_WIDTH, A::MAXIMUM_SURFACE1D_LAYERED_LAYERS]),
    Ints(&[A::MAXIMUM_SURFACE2D_LAYERED_WIDTH, A::MAXIMUM_SURFACE2D_LAYERED_HEIGHT]),
    Ints(&[A::MAXIMUM_SURFACE2D_LAYERED_LAYERS, A::MAXIMUM_SURFACECUBEMAP_WIDTH]),
    Ints(&[A::MAXIMUM_SURFACECUBEMAP_LAYERED_WIDTH, A::MAXIMUM_SURFACECUBEMAP_LAYERED_LAYERS]),
    Size(A::SURFACE_ALIGNMENT),
    Ints(&[A::CONCURRENT_KERNELS, A::ECC_ENABLED, A::PCI_BUS_ID, A::PCI_DEVICE_ID, A::PCI_DOMAIN_ID, A::TCC_DRIVER]),
    Ints(&[A::ASYNC_ENGINE_COUNT, A::UNIFIED_ADDRESSING]), Only12(A::MEMORY_CLOCK_RATE),
    Ints(&[A::GLOBAL_MEMORY_BUS_WIDTH, A::L2_CACHE_SIZE, A::MAX_PERSISTING_L2_CACHE_SIZE]),
    Ints(&[A::MAX_THREADS_PER_MULTIPROCESSOR, A::STREAM_PRIORITIES_SUPPORTED]),
    Ints(&[A::GLOBAL_L1_CACHE_SUPPORTED, A::LOCAL_L1_CACHE_SUPPORTED]), Size(A::MAX_SHARED_MEMORY_PER_MULTIPROCESSOR),
    Ints(&[A::MAX_REGISTERS_PER_MULTIPROCESSOR, A::MANAGED_MEMORY, A::MULTI_GPU_BOARD, A::MULTI_GPU_BOARD_GROUP_ID]),
    Ints(&[A::HOST_NATIVE_ATOMIC_SUPPORTED]), Only12(A::SINGLE_TO_DOUBLE_PRECISION_PERF_RATIO),
    Ints(&[A::PAGEABLE_MEMORY_ACCESS, A::CONCURRENT_MANAGED_ACCESS, A::COMPUTE_PREEMPTION_SUPPORTED]),
    Ints(&[A::CAN_USE_HOST_POINTER_FOR_REGISTERED_MEM, A::COOPERATIVE_LAUNCH]),
    Only12(A::COOPERATIVE_MULTI_DEVICE_LAUNCH), Size(A::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN),
    Ints(&[A::PAGEABLE_MEMORY_ACCESS_USES_HOST_PAGE_TABLES, A::DIRECT_MANAGED_MEM_ACCESS_FROM_HOST]),
    Ints(&[A::MAX_BLOCKS_PER_MULTIPROCESSOR, A::MAX_ACCESS_POLICY_WINDOW_SIZE]),
    Size(A::RESERVED_SHARED_MEMORY_PER_BLOCK),
    Ints(&[A::HOST_REGISTER_SUPPORTED, A::SPARSE_CUDA_ARRAY_SUPPORTED, A::READ_ONLY_HOST_REGISTER_SUPPORTED]),
    Ints(&[A::TIMELINE_SEMAPHORE_INTEROP_SUPPORTED, A::MEMORY_POOLS_SUPPORTED, A::GPU_DIRECT_RDMA_SUPPORTED]),
    Ints(&[A::GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS, A::GPU_DIRECT_RDMA_WRITES_ORDERING]),
    Ints(&[A::MEMPOOL_SUPPORTED_HANDLE_TYPES, A::DEFERRED_MAPPING_CUDA_ARRAY_SUPPORTED, A::IPC_EVENT_SUPPORTED]),
    Ints(&[A::CLUSTER_LAUNCH, A::UNIFIED_FUNCTION_POINTERS]),
    Only13(&[A::NUMA_CONFIG, A::NUMA_ID, A::MPS_ENABLED, A::HOST_NUMA_ID, A::GPU_PCI_DEVICE_ID]),
    Only13(&[A::GPU_PCI_SUBSYSTEM_ID, A::HOST_NUMA_MULTINODE_IPC_SUPPORTED]), Zeros(if CUDA_12 { 63 } else { 56 }),
];

fn push_size(bytes: &mut Vec<u8>, size: usize) {
    bytes.resize(bytes.len().next_multiple_of(size_of::<usize>()), 0);
    bytes.extend(size.to_ne_bytes());
}

fn properties(cu: &Driver, device: CUdevice) -> Result<Vec<u8>> {
    let mut bytes = vec![0u8; NAME_SIZE];
    // SAFETY: `bytes` has that size, and `ask!` passes valid pointers.
    let (uuid, total) = unsafe {
        cu.cuDeviceGetName(bytes.as_mut_ptr().cast(), NAME_SIZE as c_int, device).ok()?;
        (ask!(cu.cuDeviceGetUuid(device))?, ask!(cu.cuDeviceTotalMem(device))?)
    };
    bytes.extend(uuid.bytes.into_iter().chain([0; LUID_SIZE]));
    push_size(&mut bytes, total);
    // SAFETY: `ask!` passes a valid pointer.
    let value = |attribute| unsafe { ask!(cu.cuDeviceGetAttribute(attribute, device)) };
    for field in FIELDS {
        let mut push_ints =
            |ints: &[A]| ints.iter().try_for_each(|&int| value(int).map(|int| bytes.extend(int.to_ne_bytes())));
        match *field {
            Ints(ints) => push_ints(ints)?,
            Only12(int) if CUDA_12 => push_ints(&[int])?,
            Only13(ints) if !CUDA_12 => push_ints(ints)?,
            Only12(_) | Only13(_) => {}
            Size(size) => push_size(&mut bytes, value(size)? as usize),
            Zeros(count) => bytes.resize(bytes.len() + count * size_of::<c_int>(), 0),
        }
    }
    Ok(bytes)
}

/// Writes the first `most` bytes, or all.
unsafe fn fill(cu: &Driver, out: *mut u8, device: CUdevice, most: usize) -> Result {
    require(!out.is_null(), CUresult::INVALID_VALUE)?;
    let bytes = properties(cu, device)?;
    // SAFETY: the caller has room for a `cudaDeviceProp`, which these bytes are.
    unsafe { out.copy_from(bytes.as_ptr(), bytes.len().min(most)) };
    Ok(())
}

functions! {
    cu = driver;

    #[cfg(feature = "cuda-12")]
    fn cudaGetDeviceProperties_v2(out: *mut u8, device: CUdevice) { fill(cu, out, device, usize::MAX) }
    fn cudaGetDeviceProperties(out: *mut u8, device: CUdevice) {
        fill(cu, out, device, if CUDA_12 { SIZE_IN_CUDA_11 } else { usize::MAX })
    }
}
