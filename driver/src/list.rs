//! The one list of the Driver API functions that ptxsan calls, hooks or implements.
//!
//! A name that is listed is listed in every 64-bit version that it has up to CUDA 13.0, since a look-up takes the
//! newest version that is old enough, and would otherwise hand out the wrong signature.

/// Calls the macro `$callback` once, with every function. Match them with:
///
/// ```text
/// $(fn $method:ident($($arg:ident: $ty:ty),*) = $name:ident $version:literal $symbol:ident
///     $(, $per_thread_version:literal $per_thread_symbol:ident)?;)*
/// ```
///
/// `$method` is unique, and names the [`Driver`](crate::Driver) method and the [`Function`](crate::Function).
/// `$name` and `$version` are what `cuGetProcAddress` takes, and `$symbol` is what `libcuda.so.1` exports. The last
/// two describe the variant in which a null stream means the calling thread's own. All return a `CUresult`.
/// The types need `use ptxsan_driver::*` and `use std::ffi::{c_char, c_int, c_uint, c_void}`.
#[macro_export]
macro_rules! for_each_function {
    ($callback:ident) => {
        $callback! {
            // Initialization and errors
            fn cuInit(flags: c_uint) = cuInit 2000 cuInit;
            fn cuDriverGetVersion(driver_version: *mut c_int) = cuDriverGetVersion 2020 cuDriverGetVersion;
            fn cuGetErrorName(error: CUresult, str: *mut *const c_char) = cuGetErrorName 6000 cuGetErrorName;
            fn cuGetErrorString(error: CUresult, str: *mut *const c_char) = cuGetErrorString 6000 cuGetErrorString;
            fn cuGetProcAddress_v1(symbol: *const c_char, pfn: *mut *mut c_void, driver_version: c_int, flags: u64)
                = cuGetProcAddress 11030 cuGetProcAddress;
            fn cuGetProcAddress(symbol: *const c_char, pfn: *mut *mut c_void, driver_version: c_int, flags: u64,
                symbol_found: *mut CUdriverProcAddressQueryResult)
                = cuGetProcAddress 12000 cuGetProcAddress_v2;
            fn cuGetExportTable(export_table: *mut *const c_void, export_table_id: *const CUuuid)
                = cuGetExportTable 3000 cuGetExportTable;
            fn cuProfilerStart() = cuProfilerStart 4000 cuProfilerStart;
            fn cuProfilerStop() = cuProfilerStop 4000 cuProfilerStop;

            // Devices
            fn cuDeviceGet(device: *mut CUdevice, ordinal: c_int) = cuDeviceGet 2000 cuDeviceGet;
            fn cuDeviceGetCount(count: *mut c_int) = cuDeviceGetCount 2000 cuDeviceGetCount;
            fn cuDeviceGetName(name: *mut c_char, len: c_int, dev: CUdevice) = cuDeviceGetName 2000 cuDeviceGetName;
            fn cuDeviceGetUuid_v1(uuid: *mut CUuuid, dev: CUdevice) = cuDeviceGetUuid 9020 cuDeviceGetUuid;
            fn cuDeviceGetUuid(uuid: *mut CUuuid, dev: CUdevice) = cuDeviceGetUuid 11040 cuDeviceGetUuid_v2;
            fn cuDeviceTotalMem(bytes: *mut usize, dev: CUdevice) = cuDeviceTotalMem 3020 cuDeviceTotalMem_v2;
            fn cuDeviceGetAttribute(pi: *mut c_int, attrib: CUdevice_attribute, dev: CUdevice)
                = cuDeviceGetAttribute 2000 cuDeviceGetAttribute;
            fn cuDeviceComputeCapability(major: *mut c_int, minor: *mut c_int, dev: CUdevice)
                = cuDeviceComputeCapability 2000 cuDeviceComputeCapability;
            fn cuDeviceGetPCIBusId(pci_bus_id: *mut c_char, len: c_int, dev: CUdevice)
                = cuDeviceGetPCIBusId 4010 cuDeviceGetPCIBusId;
            fn cuDeviceGetByPCIBusId(dev: *mut CUdevice, pci_bus_id: *const c_char)
                = cuDeviceGetByPCIBusId 4010 cuDeviceGetByPCIBusId;
            fn cuDeviceCanAccessPeer(can_access_peer: *mut c_int, dev: CUdevice, peer_dev: CUdevice)
                = cuDeviceCanAccessPeer 4000 cuDeviceCanAccessPeer;
            fn cuDeviceGetP2PAttribute(value: *mut c_int, attrib: c_uint, src_device: CUdevice, dst_device: CUdevice)
                = cuDeviceGetP2PAttribute 8000 cuDeviceGetP2PAttribute;
            fn cuCtxEnablePeerAccess(peer_context: CUcontext, flags: c_uint)
                = cuCtxEnablePeerAccess 4000 cuCtxEnablePeerAccess;
            fn cuCtxDisablePeerAccess(peer_context: CUcontext) = cuCtxDisablePeerAccess 4000 cuCtxDisablePeerAccess;

            // Contexts
            fn cuDevicePrimaryCtxRetain(pctx: *mut CUcontext, dev: CUdevice)
                = cuDevicePrimaryCtxRetain 7000 cuDevicePrimaryCtxRetain;
            fn cuDevicePrimaryCtxRelease_v1(dev: CUdevice) = cuDevicePrimaryCtxRelease 7000 cuDevicePrimaryCtxRelease;
            fn cuDevicePrimaryCtxRelease(dev: CUdevice) = cuDevicePrimaryCtxRelease 11000 cuDevicePrimaryCtxRelease_v2;
            fn cuDevicePrimaryCtxReset_v1(dev: CUdevice) = cuDevicePrimaryCtxReset 7000 cuDevicePrimaryCtxReset;
            fn cuDevicePrimaryCtxReset(dev: CUdevice) = cuDevicePrimaryCtxReset 11000 cuDevicePrimaryCtxReset_v2;
            fn cuDevicePrimaryCtxSetFlags_v1(dev: CUdevice, flags: c_uint)
                = cuDevicePrimaryCtxSetFlags 7000 cuDevicePrimaryCtxSetFlags;
            fn cuDevicePrimaryCtxSetFlags(dev: CUdevice, flags: c_uint)
                = cuDevicePrimaryCtxSetFlags 11000 cuDevicePrimaryCtxSetFlags_v2;
            fn cuDevicePrimaryCtxGetState(dev: CUdevice, flags: *mut c_uint, active: *mut c_int)
                = cuDevicePrimaryCtxGetState 7000 cuDevicePrimaryCtxGetState;
            fn cuCtxCreate(pctx: *mut CUcontext, flags: c_uint, dev: CUdevice) = cuCtxCreate 3020 cuCtxCreate_v2;
            fn cuCtxCreate_v3(pctx: *mut CUcontext, params_array: *mut c_void, num_params: c_int, flags: c_uint,
                dev: CUdevice)
                = cuCtxCreate 11040 cuCtxCreate_v3;
            fn cuCtxCreate_v4(pctx: *mut CUcontext, ctx_create_params: *mut CUctxCreateParams, flags: c_uint,
                dev: CUdevice)
                = cuCtxCreate 12050 cuCtxCreate_v4;
            fn cuCtxDestroy(ctx: CUcontext) = cuCtxDestroy 4000 cuCtxDestroy_v2;
            fn cuCtxAttach(pctx: *mut CUcontext, flags: c_uint) = cuCtxAttach 2000 cuCtxAttach;
            fn cuCtxSetFlags(flags: c_uint) = cuCtxSetFlags 12010 cuCtxSetFlags;
            fn cuCtxFromGreenCtx(pctx: *mut CUcontext, green: *mut c_void) = cuCtxFromGreenCtx 12040 cuCtxFromGreenCtx;
            fn cuGreenCtxDestroy(green: *mut c_void) = cuGreenCtxDestroy 12040 cuGreenCtxDestroy;
            fn cuCtxDetach(ctx: CUcontext) = cuCtxDetach 2000 cuCtxDetach;
            fn cuCtxPushCurrent(ctx: CUcontext) = cuCtxPushCurrent 4000 cuCtxPushCurrent_v2;
            fn cuCtxPopCurrent(pctx: *mut CUcontext) = cuCtxPopCurrent 4000 cuCtxPopCurrent_v2;
            fn cuCtxSetCurrent(ctx: CUcontext) = cuCtxSetCurrent 4000 cuCtxSetCurrent;
            fn cuCtxGetCurrent(pctx: *mut CUcontext) = cuCtxGetCurrent 4000 cuCtxGetCurrent;
            fn cuCtxGetDevice(device: *mut CUdevice) = cuCtxGetDevice 2000 cuCtxGetDevice;
            fn cuCtxGetDevice_v2(device: *mut CUdevice, ctx: CUcontext) = cuCtxGetDevice 13000 cuCtxGetDevice_v2;
            fn cuCtxGetFlags(flags: *mut c_uint) = cuCtxGetFlags 7000 cuCtxGetFlags;
            fn cuCtxGetId(ctx: CUcontext, ctx_id: *mut u64) = cuCtxGetId 12000 cuCtxGetId;
            fn cuCtxGetApiVersion(ctx: CUcontext, version: *mut c_uint) = cuCtxGetApiVersion 3020 cuCtxGetApiVersion;
            fn cuCtxSynchronize() = cuCtxSynchronize 2000 cuCtxSynchronize;
            fn cuCtxSynchronize_v2(ctx: CUcontext) = cuCtxSynchronize 13000 cuCtxSynchronize_v2;
            fn cuCtxSetLimit(limit: CUlimit, value: usize) = cuCtxSetLimit 3010 cuCtxSetLimit;
            fn cuCtxGetLimit(pvalue: *mut usize, limit: CUlimit) = cuCtxGetLimit 3010 cuCtxGetLimit;
            fn cuCtxGetCacheConfig(pconfig: *mut c_uint) = cuCtxGetCacheConfig 3020 cuCtxGetCacheConfig;
            fn cuCtxSetCacheConfig(config: c_uint) = cuCtxSetCacheConfig 3020 cuCtxSetCacheConfig;
            fn cuCtxGetSharedMemConfig(pconfig: *mut c_uint) = cuCtxGetSharedMemConfig 4020 cuCtxGetSharedMemConfig;
            fn cuCtxSetSharedMemConfig(config: c_uint) = cuCtxSetSharedMemConfig 4020 cuCtxSetSharedMemConfig;
            fn cuCtxGetStreamPriorityRange(least_priority: *mut c_int, greatest_priority: *mut c_int)
                = cuCtxGetStreamPriorityRange 5050 cuCtxGetStreamPriorityRange;
            fn cuCtxResetPersistingL2Cache() = cuCtxResetPersistingL2Cache 11000 cuCtxResetPersistingL2Cache;

            // Modules
            fn cuModuleLoad(module: *mut CUmodule, fname: *const c_char) = cuModuleLoad 2000 cuModuleLoad;
            fn cuModuleLoadData(module: *mut CUmodule, image: *const c_void) = cuModuleLoadData 2000 cuModuleLoadData;
            fn cuModuleLoadDataEx(module: *mut CUmodule, image: *const c_void, num_options: c_uint,
                options: *mut CUjit_option, option_values: *mut *mut c_void)
                = cuModuleLoadDataEx 2010 cuModuleLoadDataEx;
            fn cuModuleLoadFatBinary(module: *mut CUmodule, fat_cubin: *const c_void)
                = cuModuleLoadFatBinary 2000 cuModuleLoadFatBinary;
            fn cuModuleUnload(hmod: CUmodule) = cuModuleUnload 2000 cuModuleUnload;
            fn cuModuleGetFunction(hfunc: *mut CUfunction, hmod: CUmodule, name: *const c_char)
                = cuModuleGetFunction 2000 cuModuleGetFunction;
            fn cuModuleGetGlobal(dptr: *mut CUdeviceptr, bytes: *mut usize, hmod: CUmodule, name: *const c_char)
                = cuModuleGetGlobal 3020 cuModuleGetGlobal_v2;
            fn cuModuleGetFunctionCount(count: *mut c_uint, hmod: CUmodule)
                = cuModuleGetFunctionCount 12040 cuModuleGetFunctionCount;
            fn cuModuleEnumerateFunctions(functions: *mut CUfunction, num_functions: c_uint, module: CUmodule)
                = cuModuleEnumerateFunctions 12040 cuModuleEnumerateFunctions;
            fn cuModuleGetLoadingMode(mode: *mut c_uint) = cuModuleGetLoadingMode 11070 cuModuleGetLoadingMode;

            // Linking
            fn cuLinkCreate(num_options: c_uint, options: *mut CUjit_option, option_values: *mut *mut c_void,
                state_out: *mut CUlinkState)
                = cuLinkCreate 6050 cuLinkCreate_v2;
            fn cuLinkAddData(state: CUlinkState, kind: CUjitInputType, data: *mut c_void, size: usize,
                name: *const c_char, num_options: c_uint, options: *mut CUjit_option, option_values: *mut *mut c_void)
                = cuLinkAddData 6050 cuLinkAddData_v2;
            fn cuLinkAddFile(state: CUlinkState, kind: CUjitInputType, path: *const c_char, num_options: c_uint,
                options: *mut CUjit_option, option_values: *mut *mut c_void)
                = cuLinkAddFile 6050 cuLinkAddFile_v2;
            fn cuLinkComplete(state: CUlinkState, cubin_out: *mut *mut c_void, size_out: *mut usize)
                = cuLinkComplete 5050 cuLinkComplete;
            fn cuLinkDestroy(state: CUlinkState) = cuLinkDestroy 5050 cuLinkDestroy;

            // Libraries
            fn cuLibraryLoadData(library: *mut CUlibrary, code: *const c_void, jit_options: *mut CUjit_option,
                jit_options_values: *mut *mut c_void, num_jit_options: c_uint, library_options: *mut CUlibraryOption,
                library_option_values: *mut *mut c_void, num_library_options: c_uint)
                = cuLibraryLoadData 12000 cuLibraryLoadData;
            fn cuLibraryLoadFromFile(library: *mut CUlibrary, file_name: *const c_char, jit_options: *mut CUjit_option,
                jit_options_values: *mut *mut c_void, num_jit_options: c_uint, library_options: *mut CUlibraryOption,
                library_option_values: *mut *mut c_void, num_library_options: c_uint)
                = cuLibraryLoadFromFile 12000 cuLibraryLoadFromFile;
            fn cuLibraryUnload(library: CUlibrary) = cuLibraryUnload 12000 cuLibraryUnload;
            fn cuLibraryGetKernel(kernel: *mut CUkernel, library: CUlibrary, name: *const c_char)
                = cuLibraryGetKernel 12000 cuLibraryGetKernel;
            fn cuLibraryGetKernelCount(count: *mut c_uint, lib: CUlibrary)
                = cuLibraryGetKernelCount 12040 cuLibraryGetKernelCount;
            fn cuLibraryEnumerateKernels(kernels: *mut CUkernel, num_kernels: c_uint, lib: CUlibrary)
                = cuLibraryEnumerateKernels 12040 cuLibraryEnumerateKernels;
            fn cuLibraryGetModule(module: *mut CUmodule, library: CUlibrary)
                = cuLibraryGetModule 12000 cuLibraryGetModule;
            fn cuLibraryGetGlobal(dptr: *mut CUdeviceptr, bytes: *mut usize, library: CUlibrary, name: *const c_char)
                = cuLibraryGetGlobal 12000 cuLibraryGetGlobal;
            fn cuLibraryGetManaged(dptr: *mut CUdeviceptr, bytes: *mut usize, library: CUlibrary, name: *const c_char)
                = cuLibraryGetManaged 12000 cuLibraryGetManaged;
            fn cuKernelGetFunction(func: *mut CUfunction, kernel: CUkernel)
                = cuKernelGetFunction 12000 cuKernelGetFunction;
            fn cuKernelGetLibrary(lib: *mut CUlibrary, kernel: CUkernel) = cuKernelGetLibrary 12050 cuKernelGetLibrary;
            fn cuKernelGetName(name: *mut *const c_char, hfunc: CUkernel) = cuKernelGetName 12030 cuKernelGetName;
            fn cuKernelGetParamInfo(kernel: CUkernel, param_index: usize, param_offset: *mut usize,
                param_size: *mut usize)
                = cuKernelGetParamInfo 12040 cuKernelGetParamInfo;
            fn cuKernelGetAttribute(pi: *mut c_int, attrib: CUfunction_attribute, kernel: CUkernel, dev: CUdevice)
                = cuKernelGetAttribute 12000 cuKernelGetAttribute;
            fn cuKernelSetAttribute(attrib: CUfunction_attribute, val: c_int, kernel: CUkernel, dev: CUdevice)
                = cuKernelSetAttribute 12000 cuKernelSetAttribute;
            fn cuKernelSetCacheConfig(kernel: CUkernel, config: c_uint, dev: CUdevice)
                = cuKernelSetCacheConfig 12000 cuKernelSetCacheConfig;

            // Functions and occupancy
            fn cuFuncGetAttribute(pi: *mut c_int, attrib: CUfunction_attribute, hfunc: CUfunction)
                = cuFuncGetAttribute 2020 cuFuncGetAttribute;
            fn cuFuncSetAttribute(hfunc: CUfunction, attrib: CUfunction_attribute, value: c_int)
                = cuFuncSetAttribute 9000 cuFuncSetAttribute;
            fn cuFuncSetCacheConfig(hfunc: CUfunction, config: c_uint) = cuFuncSetCacheConfig 3000 cuFuncSetCacheConfig;
            fn cuFuncSetSharedMemConfig(hfunc: CUfunction, config: c_uint)
                = cuFuncSetSharedMemConfig 4020 cuFuncSetSharedMemConfig;
            fn cuFuncGetModule(hmod: *mut CUmodule, hfunc: CUfunction) = cuFuncGetModule 11000 cuFuncGetModule;
            fn cuFuncGetName(name: *mut *const c_char, hfunc: CUfunction) = cuFuncGetName 12030 cuFuncGetName;
            fn cuFuncGetParamInfo(func: CUfunction, param_index: usize, param_offset: *mut usize,
                param_size: *mut usize)
                = cuFuncGetParamInfo 12040 cuFuncGetParamInfo;
            fn cuFuncIsLoaded(state: *mut c_uint, hfunc: CUfunction) = cuFuncIsLoaded 12040 cuFuncIsLoaded;
            fn cuFuncLoad(hfunc: CUfunction) = cuFuncLoad 12040 cuFuncLoad;
            fn cuOccupancyMaxActiveBlocksPerMultiprocessor(num_blocks: *mut c_int, func: CUfunction, block_size: c_int,
                dynamic_smem_size: usize)
                = cuOccupancyMaxActiveBlocksPerMultiprocessor 6050 cuOccupancyMaxActiveBlocksPerMultiprocessor;
            fn cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(num_blocks: *mut c_int, func: CUfunction,
                block_size: c_int, dynamic_smem_size: usize, flags: c_uint)
                = cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags 7000
                cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags;
            fn cuOccupancyMaxPotentialBlockSize(min_grid_size: *mut c_int, block_size: *mut c_int, func: CUfunction,
                block_size_to_dynamic_smem_size: CUoccupancyB2DSize, dynamic_smem_size: usize, block_size_limit: c_int)
                = cuOccupancyMaxPotentialBlockSize 6050 cuOccupancyMaxPotentialBlockSize;
            fn cuOccupancyMaxPotentialBlockSizeWithFlags(min_grid_size: *mut c_int, block_size: *mut c_int,
                func: CUfunction, block_size_to_dynamic_smem_size: CUoccupancyB2DSize, dynamic_smem_size: usize,
                block_size_limit: c_int, flags: c_uint)
                = cuOccupancyMaxPotentialBlockSizeWithFlags 7000 cuOccupancyMaxPotentialBlockSizeWithFlags;
            fn cuTexObjectCreate(object: *mut u64, resource: *const CUDA_RESOURCE_DESC,
                texture: *const CUDA_TEXTURE_DESC, view: *const c_void) = cuTexObjectCreate 5000 cuTexObjectCreate;
            fn cuTexObjectDestroy(object: u64) = cuTexObjectDestroy 5000 cuTexObjectDestroy;
            fn cuTensorMapEncodeTiled(map: *mut c_void, data_type: c_uint, rank: c_uint, address: *mut c_void,
                extents: *const u64, strides: *const u64, tile: *const c_uint, steps: *const c_uint,
                interleave: c_uint, swizzle: c_uint, promotion: c_uint, fill: c_uint)
                = cuTensorMapEncodeTiled 12000 cuTensorMapEncodeTiled;
            fn cuTensorMapEncodeIm2col(map: *mut c_void, data_type: c_uint, rank: c_uint, address: *mut c_void,
                extents: *const u64, strides: *const u64, lower: *const c_int, upper: *const c_int, channels: c_uint,
                pixels: c_uint, steps: *const c_uint, interleave: c_uint, swizzle: c_uint, promotion: c_uint,
                fill: c_uint) = cuTensorMapEncodeIm2col 12000 cuTensorMapEncodeIm2col;
            fn cuTensorMapReplaceAddress(map: *mut c_void, address: *mut c_void)
                = cuTensorMapReplaceAddress 12000 cuTensorMapReplaceAddress;
            fn cuOccupancyMaxPotentialClusterSize(cluster_size: *mut c_int, func: CUfunction,
                config: *const CUlaunchConfig)
                = cuOccupancyMaxPotentialClusterSize 11070 cuOccupancyMaxPotentialClusterSize;
            fn cuOccupancyMaxActiveClusters(num_clusters: *mut c_int, func: CUfunction, config: *const CUlaunchConfig)
                = cuOccupancyMaxActiveClusters 11070 cuOccupancyMaxActiveClusters;
            fn cuOccupancyAvailableDynamicSMemPerBlock(dynamic_smem_size: *mut usize, func: CUfunction,
                num_blocks: c_int, block_size: c_int)
                = cuOccupancyAvailableDynamicSMemPerBlock 10020 cuOccupancyAvailableDynamicSMemPerBlock;

            // Launches
            fn cuLaunchKernel(f: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
                block_y: c_uint, block_z: c_uint, shared_mem_bytes: c_uint, stream: CUstream,
                kernel_params: *mut *mut c_void, extra: *mut *mut c_void)
                = cuLaunchKernel 4000 cuLaunchKernel, 7000 cuLaunchKernel_ptsz;
            fn cuLaunchKernelEx(config: *const CUlaunchConfig, f: CUfunction, kernel_params: *mut *mut c_void,
                extra: *mut *mut c_void)
                = cuLaunchKernelEx 11060 cuLaunchKernelEx, 11060 cuLaunchKernelEx_ptsz;
            fn cuLaunchCooperativeKernel(f: CUfunction, grid_x: c_uint, grid_y: c_uint, grid_z: c_uint, block_x: c_uint,
                block_y: c_uint, block_z: c_uint, shared_mem_bytes: c_uint, stream: CUstream,
                kernel_params: *mut *mut c_void)
                = cuLaunchCooperativeKernel 9000 cuLaunchCooperativeKernel, 9000 cuLaunchCooperativeKernel_ptsz;
            fn cuLaunchHostFunc(stream: CUstream, function: CUhostFn, user_data: *mut c_void)
                = cuLaunchHostFunc 10000 cuLaunchHostFunc, 10000 cuLaunchHostFunc_ptsz;

            // Allocation
            fn cuMemGetInfo(free: *mut usize, total: *mut usize) = cuMemGetInfo 3020 cuMemGetInfo_v2;
            fn cuMemAlloc(dptr: *mut CUdeviceptr, bytesize: usize) = cuMemAlloc 3020 cuMemAlloc_v2;
            fn cuMemAllocPitch(dptr: *mut CUdeviceptr, pitch: *mut usize, width_in_bytes: usize, height: usize,
                element_size_bytes: c_uint)
                = cuMemAllocPitch 3020 cuMemAllocPitch_v2;
            fn cuMemAllocManaged(dptr: *mut CUdeviceptr, bytesize: usize, flags: c_uint)
                = cuMemAllocManaged 6000 cuMemAllocManaged;
            fn cuMemFree(dptr: CUdeviceptr) = cuMemFree 3020 cuMemFree_v2;
            fn cuMemAllocHost(pp: *mut *mut c_void, bytesize: usize) = cuMemAllocHost 3020 cuMemAllocHost_v2;
            fn cuMemHostAlloc(pp: *mut *mut c_void, bytesize: usize, flags: c_uint)
                = cuMemHostAlloc 2020 cuMemHostAlloc;
            fn cuMemFreeHost(p: *mut c_void) = cuMemFreeHost 2000 cuMemFreeHost;
            fn cuMemHostRegister(p: *mut c_void, bytesize: usize, flags: c_uint)
                = cuMemHostRegister 6050 cuMemHostRegister_v2;
            fn cuMemHostUnregister(p: *mut c_void) = cuMemHostUnregister 4000 cuMemHostUnregister;

            // Stream-ordered allocation
            fn cuMemAllocAsync(dptr: *mut CUdeviceptr, bytesize: usize, stream: CUstream)
                = cuMemAllocAsync 11020 cuMemAllocAsync, 11020 cuMemAllocAsync_ptsz;
            fn cuMemAllocFromPoolAsync(dptr: *mut CUdeviceptr, bytesize: usize, pool: CUmemoryPool, stream: CUstream)
                = cuMemAllocFromPoolAsync 11020 cuMemAllocFromPoolAsync, 11020 cuMemAllocFromPoolAsync_ptsz;
            fn cuMemFreeAsync(dptr: CUdeviceptr, stream: CUstream)
                = cuMemFreeAsync 11020 cuMemFreeAsync, 11020 cuMemFreeAsync_ptsz;
            fn cuDeviceGetDefaultMemPool(pool: *mut CUmemoryPool, dev: CUdevice)
                = cuDeviceGetDefaultMemPool 11020 cuDeviceGetDefaultMemPool;
            fn cuDeviceGetMemPool(pool: *mut CUmemoryPool, dev: CUdevice) = cuDeviceGetMemPool 11020 cuDeviceGetMemPool;
            fn cuDeviceSetMemPool(dev: CUdevice, pool: CUmemoryPool) = cuDeviceSetMemPool 11020 cuDeviceSetMemPool;
            fn cuMemPoolCreate(pool: *mut CUmemoryPool, pool_props: *const CUmemPoolProps)
                = cuMemPoolCreate 11020 cuMemPoolCreate;
            fn cuMemPoolDestroy(pool: CUmemoryPool) = cuMemPoolDestroy 11020 cuMemPoolDestroy;
            fn cuMemPoolTrimTo(pool: CUmemoryPool, min_bytes_to_keep: usize) = cuMemPoolTrimTo 11020 cuMemPoolTrimTo;
            fn cuMemPoolGetAttribute(pool: CUmemoryPool, attr: CUmemPool_attribute, value: *mut c_void)
                = cuMemPoolGetAttribute 11020 cuMemPoolGetAttribute;
            fn cuMemPoolSetAttribute(pool: CUmemoryPool, attr: CUmemPool_attribute, value: *mut c_void)
                = cuMemPoolSetAttribute 11020 cuMemPoolSetAttribute;
            fn cuMemPoolSetAccess(pool: CUmemoryPool, map: *const CUmemAccessDesc, count: usize)
                = cuMemPoolSetAccess 11020 cuMemPoolSetAccess;
            fn cuMemPoolGetAccess(flags: *mut c_uint, pool: CUmemoryPool, location: *mut CUmemLocation)
                = cuMemPoolGetAccess 11020 cuMemPoolGetAccess;

            // Virtual memory and memory shared between processes
            fn cuMemGetAllocationGranularity(granularity: *mut usize, prop: *const CUmemAllocationProp, option: c_uint)
                = cuMemGetAllocationGranularity 10020 cuMemGetAllocationGranularity;
            fn cuMemAddressReserve(ptr: *mut CUdeviceptr, size: usize, alignment: usize, addr: CUdeviceptr, flags: u64)
                = cuMemAddressReserve 10020 cuMemAddressReserve;
            fn cuMemAddressFree(ptr: CUdeviceptr, size: usize) = cuMemAddressFree 10020 cuMemAddressFree;
            fn cuMemCreate(handle: *mut u64, size: usize, prop: *const CUmemAllocationProp, flags: u64)
                = cuMemCreate 10020 cuMemCreate;
            fn cuMemRelease(handle: u64) = cuMemRelease 10020 cuMemRelease;
            fn cuMemMap(ptr: CUdeviceptr, size: usize, offset: usize, handle: u64, flags: u64)
                = cuMemMap 10020 cuMemMap;
            fn cuMemUnmap(ptr: CUdeviceptr, size: usize) = cuMemUnmap 10020 cuMemUnmap;
            fn cuMemSetAccess(ptr: CUdeviceptr, size: usize, desc: *const CUmemAccessDesc, count: usize)
                = cuMemSetAccess 10020 cuMemSetAccess;
            fn cuMemGetAccess(flags: *mut u64, location: *const CUmemLocation, ptr: CUdeviceptr)
                = cuMemGetAccess 10020 cuMemGetAccess;
            fn cuMemRetainAllocationHandle(handle: *mut u64, addr: *mut c_void)
                = cuMemRetainAllocationHandle 11000 cuMemRetainAllocationHandle;
            fn cuMemGetAllocationPropertiesFromHandle(prop: *mut CUmemAllocationProp, handle: u64)
                = cuMemGetAllocationPropertiesFromHandle 10020 cuMemGetAllocationPropertiesFromHandle;
            fn cuMemExportToShareableHandle(shareable: *mut c_void, handle: u64, kind: c_uint, flags: u64)
                = cuMemExportToShareableHandle 10020 cuMemExportToShareableHandle;
            fn cuMemImportFromShareableHandle(handle: *mut u64, shareable: *mut c_void, kind: c_uint)
                = cuMemImportFromShareableHandle 10020 cuMemImportFromShareableHandle;
            fn cuIpcGetMemHandle(handle: *mut CUipcMemHandle, dptr: CUdeviceptr)
                = cuIpcGetMemHandle 4010 cuIpcGetMemHandle;
            fn cuIpcOpenMemHandle_v1(pdptr: *mut CUdeviceptr, handle: CUipcMemHandle, flags: c_uint)
                = cuIpcOpenMemHandle 4010 cuIpcOpenMemHandle;
            fn cuIpcOpenMemHandle(pdptr: *mut CUdeviceptr, handle: CUipcMemHandle, flags: c_uint)
                = cuIpcOpenMemHandle 11000 cuIpcOpenMemHandle_v2;
            fn cuIpcCloseMemHandle(dptr: CUdeviceptr) = cuIpcCloseMemHandle 4010 cuIpcCloseMemHandle;
            // An event's handle has the layout of a memory handle.
            fn cuIpcGetEventHandle(handle: *mut CUipcMemHandle, event: CUevent)
                = cuIpcGetEventHandle 4010 cuIpcGetEventHandle;
            fn cuIpcOpenEventHandle(event: *mut CUevent, handle: CUipcMemHandle)
                = cuIpcOpenEventHandle 4010 cuIpcOpenEventHandle;

            // Questions and hints about pointers
            fn cuMemGetAddressRange(pbase: *mut CUdeviceptr, psize: *mut usize, dptr: CUdeviceptr)
                = cuMemGetAddressRange 3020 cuMemGetAddressRange_v2;
            fn cuMemHostGetDevicePointer(pdptr: *mut CUdeviceptr, p: *mut c_void, flags: c_uint)
                = cuMemHostGetDevicePointer 3020 cuMemHostGetDevicePointer_v2;
            fn cuMemHostGetFlags(flags: *mut c_uint, p: *mut c_void) = cuMemHostGetFlags 2030 cuMemHostGetFlags;
            fn cuPointerGetAttribute(data: *mut c_void, attribute: CUpointer_attribute, ptr: CUdeviceptr)
                = cuPointerGetAttribute 4000 cuPointerGetAttribute;
            fn cuPointerGetAttributes(num_attributes: c_uint, attributes: *mut CUpointer_attribute,
                data: *mut *mut c_void, ptr: CUdeviceptr)
                = cuPointerGetAttributes 7000 cuPointerGetAttributes;
            fn cuPointerSetAttribute(value: *const c_void, attribute: CUpointer_attribute, ptr: CUdeviceptr)
                = cuPointerSetAttribute 6000 cuPointerSetAttribute;
            fn cuMemPrefetchAsync(dev_ptr: CUdeviceptr, count: usize, dst_device: CUdevice, stream: CUstream)
                = cuMemPrefetchAsync 8000 cuMemPrefetchAsync, 8000 cuMemPrefetchAsync_ptsz;
            fn cuMemPrefetchAsync_v2(dev_ptr: CUdeviceptr, count: usize, location: CUmemLocation, flags: c_uint,
                stream: CUstream)
                = cuMemPrefetchAsync 12020 cuMemPrefetchAsync_v2, 12020 cuMemPrefetchAsync_v2_ptsz;
            fn cuMemAdvise(dev_ptr: CUdeviceptr, count: usize, advice: c_uint, device: CUdevice)
                = cuMemAdvise 8000 cuMemAdvise;
            fn cuMemAdvise_v2(dev_ptr: CUdeviceptr, count: usize, advice: c_uint, location: CUmemLocation)
                = cuMemAdvise 12020 cuMemAdvise_v2;
            fn cuStreamAttachMemAsync(stream: CUstream, dptr: CUdeviceptr, length: usize, flags: c_uint)
                = cuStreamAttachMemAsync 6000 cuStreamAttachMemAsync, 7000 cuStreamAttachMemAsync_ptsz;

            // Copies
            fn cuMemcpy(dst: CUdeviceptr, src: CUdeviceptr, byte_count: usize)
                = cuMemcpy 4000 cuMemcpy, 7000 cuMemcpy_ptds;
            fn cuMemcpyAsync(dst: CUdeviceptr, src: CUdeviceptr, byte_count: usize, stream: CUstream)
                = cuMemcpyAsync 4000 cuMemcpyAsync, 7000 cuMemcpyAsync_ptsz;
            fn cuMemcpyHtoD(dst_device: CUdeviceptr, src_host: *const c_void, byte_count: usize)
                = cuMemcpyHtoD 3020 cuMemcpyHtoD_v2, 7000 cuMemcpyHtoD_v2_ptds;
            fn cuMemcpyHtoDAsync(dst_device: CUdeviceptr, src_host: *const c_void, byte_count: usize, stream: CUstream)
                = cuMemcpyHtoDAsync 3020 cuMemcpyHtoDAsync_v2, 7000 cuMemcpyHtoDAsync_v2_ptsz;
            fn cuMemcpyDtoH(dst_host: *mut c_void, src_device: CUdeviceptr, byte_count: usize)
                = cuMemcpyDtoH 3020 cuMemcpyDtoH_v2, 7000 cuMemcpyDtoH_v2_ptds;
            fn cuMemcpyDtoHAsync(dst_host: *mut c_void, src_device: CUdeviceptr, byte_count: usize, stream: CUstream)
                = cuMemcpyDtoHAsync 3020 cuMemcpyDtoHAsync_v2, 7000 cuMemcpyDtoHAsync_v2_ptsz;
            fn cuMemcpyDtoD(dst_device: CUdeviceptr, src_device: CUdeviceptr, byte_count: usize)
                = cuMemcpyDtoD 3020 cuMemcpyDtoD_v2, 7000 cuMemcpyDtoD_v2_ptds;
            fn cuMemcpyDtoDAsync(dst_device: CUdeviceptr, src_device: CUdeviceptr, byte_count: usize, stream: CUstream)
                = cuMemcpyDtoDAsync 3020 cuMemcpyDtoDAsync_v2, 7000 cuMemcpyDtoDAsync_v2_ptsz;
            fn cuMemcpyPeer(dst_device: CUdeviceptr, dst_context: CUcontext, src_device: CUdeviceptr,
                src_context: CUcontext, byte_count: usize)
                = cuMemcpyPeer 4000 cuMemcpyPeer, 7000 cuMemcpyPeer_ptds;
            fn cuMemcpyPeerAsync(dst_device: CUdeviceptr, dst_context: CUcontext, src_device: CUdeviceptr,
                src_context: CUcontext, byte_count: usize, stream: CUstream)
                = cuMemcpyPeerAsync 4000 cuMemcpyPeerAsync, 7000 cuMemcpyPeerAsync_ptsz;
            fn cuMemcpy2D(copy: *const CUDA_MEMCPY2D) = cuMemcpy2D 3020 cuMemcpy2D_v2, 7000 cuMemcpy2D_v2_ptds;
            fn cuMemcpy2DUnaligned(copy: *const CUDA_MEMCPY2D)
                = cuMemcpy2DUnaligned 3020 cuMemcpy2DUnaligned_v2, 7000 cuMemcpy2DUnaligned_v2_ptds;
            fn cuMemcpy2DAsync(copy: *const CUDA_MEMCPY2D, stream: CUstream)
                = cuMemcpy2DAsync 3020 cuMemcpy2DAsync_v2, 7000 cuMemcpy2DAsync_v2_ptsz;
            fn cuMemcpy3D(copy: *const CUDA_MEMCPY3D) = cuMemcpy3D 3020 cuMemcpy3D_v2, 7000 cuMemcpy3D_v2_ptds;
            fn cuMemcpy3DAsync(copy: *const CUDA_MEMCPY3D, stream: CUstream)
                = cuMemcpy3DAsync 3020 cuMemcpy3DAsync_v2, 7000 cuMemcpy3DAsync_v2_ptsz;

            // Fills
            fn cuMemsetD8(dst_device: CUdeviceptr, uc: u8, n: usize)
                = cuMemsetD8 3020 cuMemsetD8_v2, 7000 cuMemsetD8_v2_ptds;
            fn cuMemsetD8Async(dst_device: CUdeviceptr, uc: u8, n: usize, stream: CUstream)
                = cuMemsetD8Async 3020 cuMemsetD8Async, 7000 cuMemsetD8Async_ptsz;
            fn cuMemsetD16(dst_device: CUdeviceptr, us: u16, n: usize)
                = cuMemsetD16 3020 cuMemsetD16_v2, 7000 cuMemsetD16_v2_ptds;
            fn cuMemsetD16Async(dst_device: CUdeviceptr, us: u16, n: usize, stream: CUstream)
                = cuMemsetD16Async 3020 cuMemsetD16Async, 7000 cuMemsetD16Async_ptsz;
            fn cuMemsetD32(dst_device: CUdeviceptr, ui: c_uint, n: usize)
                = cuMemsetD32 3020 cuMemsetD32_v2, 7000 cuMemsetD32_v2_ptds;
            fn cuMemsetD32Async(dst_device: CUdeviceptr, ui: c_uint, n: usize, stream: CUstream)
                = cuMemsetD32Async 3020 cuMemsetD32Async, 7000 cuMemsetD32Async_ptsz;
            fn cuStreamWriteValue32_v1(stream: CUstream, addr: CUdeviceptr, value: u32, flags: c_uint)
                = cuStreamWriteValue32 8000 cuStreamWriteValue32, 8000 cuStreamWriteValue32_ptsz;
            fn cuStreamWriteValue32(stream: CUstream, addr: CUdeviceptr, value: u32, flags: c_uint)
                = cuStreamWriteValue32 11070 cuStreamWriteValue32_v2, 11070 cuStreamWriteValue32_v2_ptsz;
            fn cuStreamWriteValue64_v1(stream: CUstream, addr: CUdeviceptr, value: u64, flags: c_uint)
                = cuStreamWriteValue64 9000 cuStreamWriteValue64, 9000 cuStreamWriteValue64_ptsz;
            fn cuStreamWriteValue64(stream: CUstream, addr: CUdeviceptr, value: u64, flags: c_uint)
                = cuStreamWriteValue64 11070 cuStreamWriteValue64_v2, 11070 cuStreamWriteValue64_v2_ptsz;
            fn cuMemsetD2D8(dst_device: CUdeviceptr, dst_pitch: usize, uc: u8, width: usize, height: usize)
                = cuMemsetD2D8 3020 cuMemsetD2D8_v2, 7000 cuMemsetD2D8_v2_ptds;
            fn cuMemsetD2D8Async(dst_device: CUdeviceptr, dst_pitch: usize, uc: u8, width: usize, height: usize,
                stream: CUstream)
                = cuMemsetD2D8Async 3020 cuMemsetD2D8Async, 7000 cuMemsetD2D8Async_ptsz;
            fn cuMemsetD2D16(dst_device: CUdeviceptr, dst_pitch: usize, us: u16, width: usize, height: usize)
                = cuMemsetD2D16 3020 cuMemsetD2D16_v2, 7000 cuMemsetD2D16_v2_ptds;
            fn cuMemsetD2D16Async(dst_device: CUdeviceptr, dst_pitch: usize, us: u16, width: usize, height: usize,
                stream: CUstream)
                = cuMemsetD2D16Async 3020 cuMemsetD2D16Async, 7000 cuMemsetD2D16Async_ptsz;
            fn cuMemsetD2D32(dst_device: CUdeviceptr, dst_pitch: usize, ui: c_uint, width: usize, height: usize)
                = cuMemsetD2D32 3020 cuMemsetD2D32_v2, 7000 cuMemsetD2D32_v2_ptds;
            fn cuMemsetD2D32Async(dst_device: CUdeviceptr, dst_pitch: usize, ui: c_uint, width: usize, height: usize,
                stream: CUstream)
                = cuMemsetD2D32Async 3020 cuMemsetD2D32Async, 7000 cuMemsetD2D32Async_ptsz;

            // Streams
            fn cuStreamCreate(stream: *mut CUstream, flags: c_uint) = cuStreamCreate 2000 cuStreamCreate;
            fn cuStreamCreateWithPriority(stream: *mut CUstream, flags: c_uint, priority: c_int)
                = cuStreamCreateWithPriority 5050 cuStreamCreateWithPriority;
            fn cuStreamDestroy(stream: CUstream) = cuStreamDestroy 4000 cuStreamDestroy_v2;
            fn cuStreamQuery(stream: CUstream) = cuStreamQuery 2000 cuStreamQuery, 7000 cuStreamQuery_ptsz;
            fn cuStreamSynchronize(stream: CUstream)
                = cuStreamSynchronize 2000 cuStreamSynchronize, 7000 cuStreamSynchronize_ptsz;
            fn cuStreamWaitEvent(stream: CUstream, event: CUevent, flags: c_uint)
                = cuStreamWaitEvent 3020 cuStreamWaitEvent, 7000 cuStreamWaitEvent_ptsz;
            fn cuStreamAddCallback(stream: CUstream, callback: CUstreamCallback, user_data: *mut c_void, flags: c_uint)
                = cuStreamAddCallback 5000 cuStreamAddCallback, 7000 cuStreamAddCallback_ptsz;
            fn cuStreamGetFlags(stream: CUstream, flags: *mut c_uint)
                = cuStreamGetFlags 5050 cuStreamGetFlags, 7000 cuStreamGetFlags_ptsz;
            fn cuStreamGetPriority(stream: CUstream, priority: *mut c_int)
                = cuStreamGetPriority 5050 cuStreamGetPriority, 7000 cuStreamGetPriority_ptsz;
            fn cuStreamGetId(stream: CUstream, stream_id: *mut u64)
                = cuStreamGetId 12000 cuStreamGetId, 12000 cuStreamGetId_ptsz;
            fn cuStreamGetCtx(stream: CUstream, pctx: *mut CUcontext)
                = cuStreamGetCtx 9020 cuStreamGetCtx, 9020 cuStreamGetCtx_ptsz;
            fn cuStreamGetCtx_v2(stream: CUstream, pctx: *mut CUcontext, green_ctx: *mut *mut c_void)
                = cuStreamGetCtx 12050 cuStreamGetCtx_v2, 12050 cuStreamGetCtx_v2_ptsz;
            fn cuStreamGetDevice(stream: CUstream, device: *mut CUdevice)
                = cuStreamGetDevice 12080 cuStreamGetDevice, 12080 cuStreamGetDevice_ptsz;
            fn cuStreamGetAttribute(stream: CUstream, attr: CUlaunchAttributeID, value: *mut CUlaunchAttributeValue)
                = cuStreamGetAttribute 11000 cuStreamGetAttribute, 11000 cuStreamGetAttribute_ptsz;
            fn cuStreamSetAttribute(stream: CUstream, attr: CUlaunchAttributeID, value: *const CUlaunchAttributeValue)
                = cuStreamSetAttribute 11000 cuStreamSetAttribute, 11000 cuStreamSetAttribute_ptsz;
            fn cuStreamCopyAttributes(dst: CUstream, src: CUstream)
                = cuStreamCopyAttributes 11000 cuStreamCopyAttributes, 11000 cuStreamCopyAttributes_ptsz;

            // Events
            fn cuEventCreate(event: *mut CUevent, flags: c_uint) = cuEventCreate 2000 cuEventCreate;
            fn cuEventDestroy(event: CUevent) = cuEventDestroy 4000 cuEventDestroy_v2;
            fn cuEventRecord(event: CUevent, stream: CUstream)
                = cuEventRecord 2000 cuEventRecord, 7000 cuEventRecord_ptsz;
            fn cuEventRecordWithFlags(event: CUevent, stream: CUstream, flags: c_uint)
                = cuEventRecordWithFlags 11010 cuEventRecordWithFlags, 11010 cuEventRecordWithFlags_ptsz;
            fn cuEventQuery(event: CUevent) = cuEventQuery 2000 cuEventQuery;
            fn cuEventSynchronize(event: CUevent) = cuEventSynchronize 2000 cuEventSynchronize;
            fn cuEventElapsedTime(milliseconds: *mut f32, start: CUevent, end: CUevent)
                = cuEventElapsedTime 2000 cuEventElapsedTime;
            fn cuEventElapsedTime_v2(milliseconds: *mut f32, start: CUevent, end: CUevent)
                = cuEventElapsedTime 12080 cuEventElapsedTime_v2;

            // Stream capture
            fn cuStreamBeginCapture(stream: CUstream, mode: CUstreamCaptureMode)
                = cuStreamBeginCapture 10010 cuStreamBeginCapture_v2, 10010 cuStreamBeginCapture_v2_ptsz;
            fn cuStreamEndCapture(stream: CUstream, graph: *mut CUgraph)
                = cuStreamEndCapture 10000 cuStreamEndCapture, 10000 cuStreamEndCapture_ptsz;
            fn cuStreamIsCapturing(stream: CUstream, capture_status: *mut CUstreamCaptureStatus)
                = cuStreamIsCapturing 10000 cuStreamIsCapturing, 10000 cuStreamIsCapturing_ptsz;
            fn cuStreamGetCaptureInfo(stream: CUstream, capture_status: *mut CUstreamCaptureStatus, id: *mut u64)
                = cuStreamGetCaptureInfo 10010 cuStreamGetCaptureInfo, 10010 cuStreamGetCaptureInfo_ptsz;
            fn cuStreamGetCaptureInfo_v2(stream: CUstream, capture_status: *mut CUstreamCaptureStatus, id: *mut u64,
                graph: *mut CUgraph, dependencies: *mut *const CUgraphNode, num_dependencies: *mut usize)
                = cuStreamGetCaptureInfo 11030 cuStreamGetCaptureInfo_v2, 11030 cuStreamGetCaptureInfo_v2_ptsz;
            fn cuStreamGetCaptureInfo_v3(stream: CUstream, capture_status: *mut CUstreamCaptureStatus, id: *mut u64,
                graph: *mut CUgraph, dependencies: *mut *const CUgraphNode, edge_data: *mut *const c_void,
                num_dependencies: *mut usize)
                = cuStreamGetCaptureInfo 12030 cuStreamGetCaptureInfo_v3, 12030 cuStreamGetCaptureInfo_v3_ptsz;
            fn cuStreamUpdateCaptureDependencies(stream: CUstream, dependencies: *mut CUgraphNode,
                num_dependencies: usize, flags: c_uint)
                = cuStreamUpdateCaptureDependencies 11030 cuStreamUpdateCaptureDependencies,
                11030 cuStreamUpdateCaptureDependencies_ptsz;
            fn cuStreamUpdateCaptureDependencies_v2(stream: CUstream, dependencies: *mut CUgraphNode,
                dependency_data: *const c_void, num_dependencies: usize, flags: c_uint)
                = cuStreamUpdateCaptureDependencies 12030 cuStreamUpdateCaptureDependencies_v2,
                12030 cuStreamUpdateCaptureDependencies_v2_ptsz;
            fn cuThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode)
                = cuThreadExchangeStreamCaptureMode 10010 cuThreadExchangeStreamCaptureMode;

            // Graphs
            fn cuGraphCreate(graph: *mut CUgraph, flags: c_uint) = cuGraphCreate 10000 cuGraphCreate;
            fn cuGraphClone(graph_clone: *mut CUgraph, original_graph: CUgraph) = cuGraphClone 10000 cuGraphClone;
            fn cuGraphDestroy(graph: CUgraph) = cuGraphDestroy 10000 cuGraphDestroy;
            fn cuGraphAddKernelNode_v1(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                num_dependencies: usize, node_params: *const CUDA_KERNEL_NODE_PARAMS_v1)
                = cuGraphAddKernelNode 10000 cuGraphAddKernelNode;
            fn cuGraphAddKernelNode(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                num_dependencies: usize, node_params: *const CUDA_KERNEL_NODE_PARAMS)
                = cuGraphAddKernelNode 12000 cuGraphAddKernelNode_v2;
            fn cuGraphAddMemcpyNode(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                num_dependencies: usize, copy_params: *const CUDA_MEMCPY3D, ctx: CUcontext)
                = cuGraphAddMemcpyNode 10000 cuGraphAddMemcpyNode;
            fn cuGraphAddMemsetNode(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                num_dependencies: usize, memset_params: *const CUDA_MEMSET_NODE_PARAMS, ctx: CUcontext)
                = cuGraphAddMemsetNode 10000 cuGraphAddMemsetNode;
            fn cuGraphAddHostNode(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                num_dependencies: usize, node_params: *const CUDA_HOST_NODE_PARAMS)
                = cuGraphAddHostNode 10000 cuGraphAddHostNode;
            fn cuGraphAddEmptyNode(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                num_dependencies: usize)
                = cuGraphAddEmptyNode 10000 cuGraphAddEmptyNode;
            fn cuGraphAddChildGraphNode(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                num_dependencies: usize, child_graph: CUgraph)
                = cuGraphAddChildGraphNode 10000 cuGraphAddChildGraphNode;
            fn cuGraphAddMemFreeNode(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                num_dependencies: usize, dptr: CUdeviceptr)
                = cuGraphAddMemFreeNode 11040 cuGraphAddMemFreeNode;
            fn cuGraphAddDependencies(graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode,
                num_dependencies: usize)
                = cuGraphAddDependencies 10000 cuGraphAddDependencies;
            fn cuGraphAddDependencies_v2(graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode,
                edge_data: *const c_void, num_dependencies: usize)
                = cuGraphAddDependencies 12030 cuGraphAddDependencies_v2;
            fn cuGraphRemoveDependencies(graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode,
                num_dependencies: usize)
                = cuGraphRemoveDependencies 10000 cuGraphRemoveDependencies;
            fn cuGraphRemoveDependencies_v2(graph: CUgraph, from: *const CUgraphNode, to: *const CUgraphNode,
                edge_data: *const c_void, num_dependencies: usize)
                = cuGraphRemoveDependencies 12030 cuGraphRemoveDependencies_v2;
            fn cuGraphGetEdges(graph: CUgraph, from: *mut CUgraphNode, to: *mut CUgraphNode, num_edges: *mut usize)
                = cuGraphGetEdges 10000 cuGraphGetEdges;
            fn cuGraphGetEdges_v2(graph: CUgraph, from: *mut CUgraphNode, to: *mut CUgraphNode, edge_data: *mut c_void,
                num_edges: *mut usize)
                = cuGraphGetEdges 12030 cuGraphGetEdges_v2;
            fn cuGraphNodeGetDependentNodes(node: CUgraphNode, dependents: *mut CUgraphNode, num_dependents: *mut usize)
                = cuGraphNodeGetDependentNodes 10000 cuGraphNodeGetDependentNodes;
            fn cuGraphNodeGetDependentNodes_v2(node: CUgraphNode, dependents: *mut CUgraphNode, edge_data: *mut c_void,
                num_dependents: *mut usize)
                = cuGraphNodeGetDependentNodes 12030 cuGraphNodeGetDependentNodes_v2;
            fn cuGraphDestroyNode(node: CUgraphNode) = cuGraphDestroyNode 10000 cuGraphDestroyNode;
            fn cuGraphNodeFindInClone(node: *mut CUgraphNode, original_node: CUgraphNode, cloned_graph: CUgraph)
                = cuGraphNodeFindInClone 10000 cuGraphNodeFindInClone;
            fn cuGraphExecGetFlags(graph_exec: CUgraphExec, flags: *mut u64)
                = cuGraphExecGetFlags 12000 cuGraphExecGetFlags;
            fn cuGraphGetNodes(graph: CUgraph, nodes: *mut CUgraphNode, num_nodes: *mut usize)
                = cuGraphGetNodes 10000 cuGraphGetNodes;
            fn cuGraphGetRootNodes(graph: CUgraph, nodes: *mut CUgraphNode, num_nodes: *mut usize)
                = cuGraphGetRootNodes 10000 cuGraphGetRootNodes;
            fn cuGraphNodeGetType(node: CUgraphNode, kind: *mut CUgraphNodeType)
                = cuGraphNodeGetType 10000 cuGraphNodeGetType;
            fn cuGraphKernelNodeSetParams_v1(node: CUgraphNode, node_params: *const CUDA_KERNEL_NODE_PARAMS_v1)
                = cuGraphKernelNodeSetParams 10000 cuGraphKernelNodeSetParams;
            fn cuGraphKernelNodeSetParams(node: CUgraphNode, node_params: *const CUDA_KERNEL_NODE_PARAMS)
                = cuGraphKernelNodeSetParams 12000 cuGraphKernelNodeSetParams_v2;
            fn cuGraphInstantiate_v1(graph_exec: *mut CUgraphExec, graph: CUgraph, error_node: *mut CUgraphNode,
                log_buffer: *mut c_char, buffer_size: usize)
                = cuGraphInstantiate 10000 cuGraphInstantiate;
            fn cuGraphInstantiate(graph_exec: *mut CUgraphExec, graph: CUgraph, error_node: *mut CUgraphNode,
                log_buffer: *mut c_char, buffer_size: usize)
                = cuGraphInstantiate 11000 cuGraphInstantiate_v2;
            fn cuGraphInstantiateWithFlags(graph_exec: *mut CUgraphExec, graph: CUgraph, flags: u64)
                = cuGraphInstantiateWithFlags 11040 cuGraphInstantiateWithFlags;
            fn cuGraphExecKernelNodeSetParams_v1(graph_exec: CUgraphExec, node: CUgraphNode,
                node_params: *const CUDA_KERNEL_NODE_PARAMS_v1)
                = cuGraphExecKernelNodeSetParams 10010 cuGraphExecKernelNodeSetParams;
            fn cuGraphExecKernelNodeSetParams(graph_exec: CUgraphExec, node: CUgraphNode,
                node_params: *const CUDA_KERNEL_NODE_PARAMS)
                = cuGraphExecKernelNodeSetParams 12000 cuGraphExecKernelNodeSetParams_v2;
            fn cuGraphExecUpdate_v1(graph_exec: CUgraphExec, graph: CUgraph, error_node: *mut CUgraphNode,
                update_result: *mut c_uint)
                = cuGraphExecUpdate 10020 cuGraphExecUpdate;
            fn cuGraphExecUpdate(graph_exec: CUgraphExec, graph: CUgraph, result_info: *mut CUgraphExecUpdateResultInfo)
                = cuGraphExecUpdate 12000 cuGraphExecUpdate_v2;
            fn cuGraphKernelNodeGetParams_v1(node: CUgraphNode, node_params: *mut CUDA_KERNEL_NODE_PARAMS_v1)
                = cuGraphKernelNodeGetParams 10000 cuGraphKernelNodeGetParams;
            fn cuGraphKernelNodeGetParams(node: CUgraphNode, node_params: *mut CUDA_KERNEL_NODE_PARAMS)
                = cuGraphKernelNodeGetParams 12000 cuGraphKernelNodeGetParams_v2;
            fn cuGraphMemcpyNodeGetParams(node: CUgraphNode, node_params: *mut CUDA_MEMCPY3D)
                = cuGraphMemcpyNodeGetParams 10000 cuGraphMemcpyNodeGetParams;
            fn cuGraphMemcpyNodeSetParams(node: CUgraphNode, node_params: *const CUDA_MEMCPY3D)
                = cuGraphMemcpyNodeSetParams 10000 cuGraphMemcpyNodeSetParams;
            fn cuGraphExecMemcpyNodeSetParams(graph_exec: CUgraphExec, node: CUgraphNode,
                node_params: *const CUDA_MEMCPY3D, ctx: CUcontext)
                = cuGraphExecMemcpyNodeSetParams 10020 cuGraphExecMemcpyNodeSetParams;
            fn cuGraphMemsetNodeGetParams(node: CUgraphNode, node_params: *mut CUDA_MEMSET_NODE_PARAMS)
                = cuGraphMemsetNodeGetParams 10000 cuGraphMemsetNodeGetParams;
            fn cuGraphMemsetNodeSetParams(node: CUgraphNode, node_params: *const CUDA_MEMSET_NODE_PARAMS)
                = cuGraphMemsetNodeSetParams 10000 cuGraphMemsetNodeSetParams;
            fn cuGraphExecMemsetNodeSetParams(graph_exec: CUgraphExec, node: CUgraphNode,
                node_params: *const CUDA_MEMSET_NODE_PARAMS, ctx: CUcontext)
                = cuGraphExecMemsetNodeSetParams 10020 cuGraphExecMemsetNodeSetParams;
            fn cuGraphHostNodeGetParams(node: CUgraphNode, node_params: *mut CUDA_HOST_NODE_PARAMS)
                = cuGraphHostNodeGetParams 10000 cuGraphHostNodeGetParams;
            fn cuGraphHostNodeSetParams(node: CUgraphNode, node_params: *const CUDA_HOST_NODE_PARAMS)
                = cuGraphHostNodeSetParams 10000 cuGraphHostNodeSetParams;
            fn cuGraphExecHostNodeSetParams(graph_exec: CUgraphExec, node: CUgraphNode,
                node_params: *const CUDA_HOST_NODE_PARAMS)
                = cuGraphExecHostNodeSetParams 10020 cuGraphExecHostNodeSetParams;
            fn cuGraphChildGraphNodeGetGraph(node: CUgraphNode, graph: *mut CUgraph)
                = cuGraphChildGraphNodeGetGraph 10000 cuGraphChildGraphNodeGetGraph;
            fn cuGraphExecChildGraphNodeSetParams(graph_exec: CUgraphExec, node: CUgraphNode, child_graph: CUgraph)
                = cuGraphExecChildGraphNodeSetParams 11010 cuGraphExecChildGraphNodeSetParams;
            fn cuGraphMemAllocNodeGetParams(node: CUgraphNode, params: *mut CUDA_MEM_ALLOC_NODE_PARAMS)
                = cuGraphMemAllocNodeGetParams 11040 cuGraphMemAllocNodeGetParams;
            fn cuGraphMemFreeNodeGetParams(node: CUgraphNode, dptr: *mut CUdeviceptr)
                = cuGraphMemFreeNodeGetParams 11040 cuGraphMemFreeNodeGetParams;
            fn cuGraphNodeSetEnabled(graph_exec: CUgraphExec, node: CUgraphNode, is_enabled: c_uint)
                = cuGraphNodeSetEnabled 11060 cuGraphNodeSetEnabled;
            fn cuGraphNodeGetEnabled(graph_exec: CUgraphExec, node: CUgraphNode, is_enabled: *mut c_uint)
                = cuGraphNodeGetEnabled 11060 cuGraphNodeGetEnabled;
            fn cuGraphNodeGetDependencies(node: CUgraphNode, dependencies: *mut CUgraphNode,
                num_dependencies: *mut usize)
                = cuGraphNodeGetDependencies 10000 cuGraphNodeGetDependencies;
            fn cuGraphNodeGetDependencies_v2(node: CUgraphNode, dependencies: *mut CUgraphNode, edge_data: *mut c_void,
                num_dependencies: *mut usize)
                = cuGraphNodeGetDependencies 12030 cuGraphNodeGetDependencies_v2;
            fn cuGraphInstantiateWithParams(graph_exec: *mut CUgraphExec, graph: CUgraph,
                params: *mut CUDA_GRAPH_INSTANTIATE_PARAMS)
                = cuGraphInstantiateWithParams 12000 cuGraphInstantiateWithParams, 12000 cuGraphInstantiateWithParams_ptsz;
            fn cuGraphUpload(graph: CUgraphExec, stream: CUstream)
                = cuGraphUpload 11010 cuGraphUpload, 11010 cuGraphUpload_ptsz;
            fn cuGraphLaunch(graph: CUgraphExec, stream: CUstream)
                = cuGraphLaunch 10000 cuGraphLaunch, 10000 cuGraphLaunch_ptsz;
            fn cuGraphExecDestroy(graph_exec: CUgraphExec) = cuGraphExecDestroy 10000 cuGraphExecDestroy;

            // Event nodes, and the attributes of kernel nodes
            fn cuGraphAddEventRecordNode(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                num_dependencies: usize, event: CUevent)
                = cuGraphAddEventRecordNode 11010 cuGraphAddEventRecordNode;
            fn cuGraphAddEventWaitNode(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                num_dependencies: usize, event: CUevent)
                = cuGraphAddEventWaitNode 11010 cuGraphAddEventWaitNode;
            fn cuGraphEventRecordNodeGetEvent(node: CUgraphNode, event: *mut CUevent)
                = cuGraphEventRecordNodeGetEvent 11010 cuGraphEventRecordNodeGetEvent;
            fn cuGraphEventRecordNodeSetEvent(node: CUgraphNode, event: CUevent)
                = cuGraphEventRecordNodeSetEvent 11010 cuGraphEventRecordNodeSetEvent;
            fn cuGraphEventWaitNodeGetEvent(node: CUgraphNode, event: *mut CUevent)
                = cuGraphEventWaitNodeGetEvent 11010 cuGraphEventWaitNodeGetEvent;
            fn cuGraphEventWaitNodeSetEvent(node: CUgraphNode, event: CUevent)
                = cuGraphEventWaitNodeSetEvent 11010 cuGraphEventWaitNodeSetEvent;
            fn cuGraphExecEventRecordNodeSetEvent(graph_exec: CUgraphExec, node: CUgraphNode, event: CUevent)
                = cuGraphExecEventRecordNodeSetEvent 11010 cuGraphExecEventRecordNodeSetEvent;
            fn cuGraphExecEventWaitNodeSetEvent(graph_exec: CUgraphExec, node: CUgraphNode, event: CUevent)
                = cuGraphExecEventWaitNodeSetEvent 11010 cuGraphExecEventWaitNodeSetEvent;
            fn cuGraphKernelNodeGetAttribute(node: CUgraphNode, attr: CUlaunchAttributeID,
                value: *mut CUlaunchAttributeValue)
                = cuGraphKernelNodeGetAttribute 11000 cuGraphKernelNodeGetAttribute;
            fn cuGraphKernelNodeSetAttribute(node: CUgraphNode, attr: CUlaunchAttributeID,
                value: *const CUlaunchAttributeValue)
                = cuGraphKernelNodeSetAttribute 11000 cuGraphKernelNodeSetAttribute;
            fn cuGraphKernelNodeCopyAttributes(dst: CUgraphNode, src: CUgraphNode)
                = cuGraphKernelNodeCopyAttributes 11000 cuGraphKernelNodeCopyAttributes;

            // User objects, and the memory of graphs
            fn cuUserObjectCreate(object: *mut CUuserObject, ptr: *mut c_void, destroy: CUhostFn,
                initial_refcount: c_uint, flags: c_uint)
                = cuUserObjectCreate 11030 cuUserObjectCreate;
            fn cuUserObjectRetain(object: CUuserObject, count: c_uint) = cuUserObjectRetain 11030 cuUserObjectRetain;
            fn cuUserObjectRelease(object: CUuserObject, count: c_uint) = cuUserObjectRelease 11030 cuUserObjectRelease;
            fn cuGraphRetainUserObject(graph: CUgraph, object: CUuserObject, count: c_uint, flags: c_uint)
                = cuGraphRetainUserObject 11030 cuGraphRetainUserObject;
            fn cuGraphReleaseUserObject(graph: CUgraph, object: CUuserObject, count: c_uint)
                = cuGraphReleaseUserObject 11030 cuGraphReleaseUserObject;
            fn cuDeviceGetGraphMemAttribute(device: CUdevice, attr: CUgraphMem_attribute, value: *mut c_void)
                = cuDeviceGetGraphMemAttribute 11040 cuDeviceGetGraphMemAttribute;
            fn cuDeviceSetGraphMemAttribute(device: CUdevice, attr: CUgraphMem_attribute, value: *mut c_void)
                = cuDeviceSetGraphMemAttribute 11040 cuDeviceSetGraphMemAttribute;
            fn cuDeviceGraphMemTrim(device: CUdevice) = cuDeviceGraphMemTrim 11040 cuDeviceGraphMemTrim;

            // Arrays
            fn cuArrayCreate(array: *mut CUarray, descriptor: *const CUDA_ARRAY_DESCRIPTOR)
                = cuArrayCreate 3020 cuArrayCreate_v2;
            fn cuArray3DCreate(array: *mut CUarray, descriptor: *const CUDA_ARRAY3D_DESCRIPTOR)
                = cuArray3DCreate 3020 cuArray3DCreate_v2;
            fn cuArrayDestroy(array: CUarray) = cuArrayDestroy 2000 cuArrayDestroy;
            fn cuArrayGetDescriptor(descriptor: *mut CUDA_ARRAY_DESCRIPTOR, array: CUarray)
                = cuArrayGetDescriptor 3020 cuArrayGetDescriptor_v2;
            fn cuArray3DGetDescriptor(descriptor: *mut CUDA_ARRAY3D_DESCRIPTOR, array: CUarray)
                = cuArray3DGetDescriptor 3020 cuArray3DGetDescriptor_v2;
            fn cuArrayGetSparseProperties(properties: *mut c_void, array: CUarray)
                = cuArrayGetSparseProperties 11010 cuArrayGetSparseProperties;
            fn cuArrayGetMemoryRequirements(requirements: *mut c_void, array: CUarray, device: CUdevice)
                = cuArrayGetMemoryRequirements 11060 cuArrayGetMemoryRequirements;
            fn cuArrayGetPlane(plane: *mut CUarray, array: CUarray, index: c_uint)
                = cuArrayGetPlane 11020 cuArrayGetPlane;
            fn cuMemcpyDtoA(dst_array: CUarray, dst_offset: usize, src_device: CUdeviceptr, byte_count: usize)
                = cuMemcpyDtoA 3020 cuMemcpyDtoA_v2, 7000 cuMemcpyDtoA_v2_ptds;
            fn cuMemcpyAtoD(dst_device: CUdeviceptr, src_array: CUarray, src_offset: usize, byte_count: usize)
                = cuMemcpyAtoD 3020 cuMemcpyAtoD_v2, 7000 cuMemcpyAtoD_v2_ptds;
            fn cuMemcpyHtoA(dst_array: CUarray, dst_offset: usize, src_host: *const c_void, byte_count: usize)
                = cuMemcpyHtoA 3020 cuMemcpyHtoA_v2, 7000 cuMemcpyHtoA_v2_ptds;
            fn cuMemcpyHtoAAsync(dst_array: CUarray, dst_offset: usize, src_host: *const c_void, byte_count: usize,
                stream: CUstream)
                = cuMemcpyHtoAAsync 3020 cuMemcpyHtoAAsync_v2, 7000 cuMemcpyHtoAAsync_v2_ptsz;
            fn cuMemcpyAtoH(dst_host: *mut c_void, src_array: CUarray, src_offset: usize, byte_count: usize)
                = cuMemcpyAtoH 3020 cuMemcpyAtoH_v2, 7000 cuMemcpyAtoH_v2_ptds;
            fn cuMemcpyAtoHAsync(dst_host: *mut c_void, src_array: CUarray, src_offset: usize, byte_count: usize,
                stream: CUstream)
                = cuMemcpyAtoHAsync 3020 cuMemcpyAtoHAsync_v2, 7000 cuMemcpyAtoHAsync_v2_ptsz;
            fn cuMemcpyAtoA(dst_array: CUarray, dst_offset: usize, src_array: CUarray, src_offset: usize,
                byte_count: usize)
                = cuMemcpyAtoA 3020 cuMemcpyAtoA_v2, 7000 cuMemcpyAtoA_v2_ptds;

            // The descriptions of texture objects, and surface objects
            fn cuTexObjectGetResourceDesc(resource: *mut CUDA_RESOURCE_DESC, object: u64)
                = cuTexObjectGetResourceDesc 5000 cuTexObjectGetResourceDesc;
            fn cuTexObjectGetTextureDesc(texture: *mut CUDA_TEXTURE_DESC, object: u64)
                = cuTexObjectGetTextureDesc 5000 cuTexObjectGetTextureDesc;
            fn cuTexObjectGetResourceViewDesc(view: *mut c_void, object: u64)
                = cuTexObjectGetResourceViewDesc 5000 cuTexObjectGetResourceViewDesc;
            fn cuSurfObjectCreate(object: *mut u64, resource: *const CUDA_RESOURCE_DESC)
                = cuSurfObjectCreate 5000 cuSurfObjectCreate;
            fn cuSurfObjectDestroy(object: u64) = cuSurfObjectDestroy 5000 cuSurfObjectDestroy;
            fn cuSurfObjectGetResourceDesc(resource: *mut CUDA_RESOURCE_DESC, object: u64)
                = cuSurfObjectGetResourceDesc 5000 cuSurfObjectGetResourceDesc;

            // Copies between contexts and in batches. `CUDA_MEMCPY3D_PEER` has its contexts in the reserved fields.
            fn cuMemcpy3DPeer(copy: *const CUDA_MEMCPY3D)
                = cuMemcpy3DPeer 4000 cuMemcpy3DPeer, 7000 cuMemcpy3DPeer_ptds;
            fn cuMemcpy3DPeerAsync(copy: *const CUDA_MEMCPY3D, stream: CUstream)
                = cuMemcpy3DPeerAsync 4000 cuMemcpy3DPeerAsync, 7000 cuMemcpy3DPeerAsync_ptsz;
            fn cuMemcpyBatchAsync_v1(dsts: *mut CUdeviceptr, srcs: *mut CUdeviceptr, sizes: *mut usize, count: usize,
                attrs: *mut CUmemcpyAttributes, attr_indices: *mut usize, num_attrs: usize, fail_index: *mut usize,
                stream: CUstream)
                = cuMemcpyBatchAsync 12080 cuMemcpyBatchAsync, 12080 cuMemcpyBatchAsync_ptsz;
            fn cuMemcpyBatchAsync(dsts: *mut CUdeviceptr, srcs: *mut CUdeviceptr, sizes: *mut usize, count: usize,
                attrs: *mut CUmemcpyAttributes, attr_indices: *mut usize, num_attrs: usize, stream: CUstream)
                = cuMemcpyBatchAsync 13000 cuMemcpyBatchAsync_v2, 13000 cuMemcpyBatchAsync_v2_ptsz;

            // Ranges of managed memory, and pools by location
            fn cuMemRangeGetAttribute(data: *mut c_void, data_size: usize, attribute: CUmem_range_attribute,
                dev_ptr: CUdeviceptr, count: usize)
                = cuMemRangeGetAttribute 8000 cuMemRangeGetAttribute;
            fn cuMemRangeGetAttributes(data: *mut *mut c_void, data_sizes: *mut usize,
                attributes: *mut CUmem_range_attribute, num_attributes: usize, dev_ptr: CUdeviceptr, count: usize)
                = cuMemRangeGetAttributes 8000 cuMemRangeGetAttributes;
            fn cuMemPrefetchBatchAsync(dptrs: *mut CUdeviceptr, sizes: *mut usize, count: usize,
                locations: *mut CUmemLocation, location_indices: *mut usize, num_locations: usize, flags: u64,
                stream: CUstream)
                = cuMemPrefetchBatchAsync 13000 cuMemPrefetchBatchAsync, 13000 cuMemPrefetchBatchAsync_ptsz;
            fn cuMemDiscardBatchAsync(dptrs: *mut CUdeviceptr, sizes: *mut usize, count: usize, flags: u64,
                stream: CUstream)
                = cuMemDiscardBatchAsync 13000 cuMemDiscardBatchAsync, 13000 cuMemDiscardBatchAsync_ptsz;
            fn cuMemDiscardAndPrefetchBatchAsync(dptrs: *mut CUdeviceptr, sizes: *mut usize, count: usize,
                locations: *mut CUmemLocation, location_indices: *mut usize, num_locations: usize, flags: u64,
                stream: CUstream)
                = cuMemDiscardAndPrefetchBatchAsync 13000 cuMemDiscardAndPrefetchBatchAsync,
                13000 cuMemDiscardAndPrefetchBatchAsync_ptsz;
            fn cuMemGetDefaultMemPool(pool: *mut CUmemoryPool, location: *mut CUmemLocation, kind: c_uint)
                = cuMemGetDefaultMemPool 13000 cuMemGetDefaultMemPool;
            fn cuMemGetMemPool(pool: *mut CUmemoryPool, location: *mut CUmemLocation, kind: c_uint)
                = cuMemGetMemPool 13000 cuMemGetMemPool;
            fn cuMemSetMemPool(location: *mut CUmemLocation, kind: c_uint, pool: CUmemoryPool)
                = cuMemSetMemPool 13000 cuMemSetMemPool;

            // Rarer questions about devices and streams
            fn cuDeviceGetProperties(properties: *mut c_int, dev: CUdevice)
                = cuDeviceGetProperties 2000 cuDeviceGetProperties;
            fn cuDeviceGetTexture1DLinearMaxWidth(max_width: *mut usize, format: c_uint, num_channels: c_uint,
                dev: CUdevice)
                = cuDeviceGetTexture1DLinearMaxWidth 11010 cuDeviceGetTexture1DLinearMaxWidth;
            fn cuDeviceGetExecAffinitySupport(pi: *mut c_int, kind: c_uint, dev: CUdevice)
                = cuDeviceGetExecAffinitySupport 11040 cuDeviceGetExecAffinitySupport;
            fn cuDeviceGetHostAtomicCapabilities(capabilities: *mut c_uint, operations: *const c_uint, count: c_uint,
                dev: CUdevice)
                = cuDeviceGetHostAtomicCapabilities 13000 cuDeviceGetHostAtomicCapabilities;
            fn cuDeviceGetP2PAtomicCapabilities(capabilities: *mut c_uint, operations: *const c_uint, count: c_uint,
                src_device: CUdevice, dst_device: CUdevice)
                = cuDeviceGetP2PAtomicCapabilities 13000 cuDeviceGetP2PAtomicCapabilities;
            fn cuDeviceRegisterAsyncNotification(device: CUdevice, callback: *mut c_void, user_data: *mut c_void,
                handle: *mut CUasyncCallbackHandle)
                = cuDeviceRegisterAsyncNotification 12040 cuDeviceRegisterAsyncNotification;
            fn cuDeviceUnregisterAsyncNotification(device: CUdevice, handle: CUasyncCallbackHandle)
                = cuDeviceUnregisterAsyncNotification 12040 cuDeviceUnregisterAsyncNotification;
            fn cuFlushGPUDirectRDMAWrites(target: c_uint, scope: c_uint)
                = cuFlushGPUDirectRDMAWrites 11030 cuFlushGPUDirectRDMAWrites;
            fn cuStreamGetGreenCtx(stream: CUstream, green: *mut *mut c_void)
                = cuStreamGetGreenCtx 12040 cuStreamGetGreenCtx;

            // Debugging
            fn cuGraphDebugDotPrint(graph: CUgraph, path: *const c_char, flags: c_uint)
                = cuGraphDebugDotPrint 11030 cuGraphDebugDotPrint;
            fn cuLogsRegisterCallback(callback: CUlogsCallback, user_data: *mut c_void,
                handle: *mut CUlogsCallbackHandle)
                = cuLogsRegisterCallback 12090 cuLogsRegisterCallback;
            fn cuLogsUnregisterCallback(handle: CUlogsCallbackHandle)
                = cuLogsUnregisterCallback 12090 cuLogsUnregisterCallback;
            fn cuLogsCurrent(iterator: *mut c_uint, flags: c_uint) = cuLogsCurrent 12090 cuLogsCurrent;
            fn cuLogsDumpToFile(iterator: *mut c_uint, path: *const c_char, flags: c_uint)
                = cuLogsDumpToFile 12090 cuLogsDumpToFile;
            fn cuLogsDumpToMemory(iterator: *mut c_uint, buffer: *mut c_char, size: *mut usize, flags: c_uint)
                = cuLogsDumpToMemory 12090 cuLogsDumpToMemory;

            // Further ways to come by memory or to launch, which the interposer must see
            fn cuMemPoolImportPointer(ptr: *mut CUdeviceptr, pool: CUmemoryPool, share_data: *mut c_void)
                = cuMemPoolImportPointer 11020 cuMemPoolImportPointer;
            fn cuGraphicsResourceGetMappedPointer(dev_ptr: *mut CUdeviceptr, size: *mut usize, resource: *mut c_void)
                = cuGraphicsResourceGetMappedPointer 3020 cuGraphicsResourceGetMappedPointer_v2;
            fn cuExternalMemoryGetMappedBuffer(dev_ptr: *mut CUdeviceptr, ext_mem: *mut c_void,
                buffer_desc: *const c_void)
                = cuExternalMemoryGetMappedBuffer 10000 cuExternalMemoryGetMappedBuffer;
            fn cuLibraryGetUnifiedFunction(fptr: *mut *mut c_void, library: CUlibrary, symbol: *const c_char)
                = cuLibraryGetUnifiedFunction 12000 cuLibraryGetUnifiedFunction;
            fn cuStreamBeginCaptureToGraph(stream: CUstream, graph: CUgraph, dependencies: *const CUgraphNode,
                dependency_data: *const c_void, num_dependencies: usize, mode: CUstreamCaptureMode)
                = cuStreamBeginCaptureToGraph 12030 cuStreamBeginCaptureToGraph, 12030 cuStreamBeginCaptureToGraph_ptsz;
            fn cuGraphAddMemAllocNode(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                num_dependencies: usize, node_params: *mut CUDA_MEM_ALLOC_NODE_PARAMS)
                = cuGraphAddMemAllocNode 11040 cuGraphAddMemAllocNode;
            fn cuGraphAddNode(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                num_dependencies: usize, node_params: *mut CUgraphNodeParams)
                = cuGraphAddNode 12020 cuGraphAddNode;
            fn cuGraphAddNode_v2(graph_node: *mut CUgraphNode, graph: CUgraph, dependencies: *const CUgraphNode,
                dependency_data: *const c_void, num_dependencies: usize, node_params: *mut CUgraphNodeParams)
                = cuGraphAddNode 12030 cuGraphAddNode_v2;
            fn cuGraphNodeSetParams(node: CUgraphNode, node_params: *mut CUgraphNodeParams)
                = cuGraphNodeSetParams 12020 cuGraphNodeSetParams;
            fn cuGraphExecNodeSetParams(graph_exec: CUgraphExec, node: CUgraphNode, node_params: *mut CUgraphNodeParams)
                = cuGraphExecNodeSetParams 12020 cuGraphExecNodeSetParams;

            // The CPU device's own. NVIDIA's driver lacks them. Each waits for the work of `ctx` (null: the current
            // context), and answers after a sticky error too. Use `Driver::executed_instructions` and `last_fault`.
            fn ptxsanCtxGetExecutedInstructions(count: *mut u64, ctx: CUcontext)
                = ptxsanCtxGetExecutedInstructions 0 ptxsanCtxGetExecutedInstructions;
            fn ptxsanCtxGetFault(json: *mut *const c_char, ctx: CUcontext) = ptxsanCtxGetFault 0 ptxsanCtxGetFault;
            // Also its own, and they wait for nothing: see `cpu_device.rs`.
            fn ptxsanCtxSetTimeout(nanoseconds: u64, ctx: CUcontext) = ptxsanCtxSetTimeout 0 ptxsanCtxSetTimeout;
            fn ptxsanGetRunningKernel(name: *mut c_char, capacity: usize, blocks_done: *mut u64, blocks: *mut u64)
                = ptxsanGetRunningKernel 0 ptxsanGetRunningKernel;
            // Also its own: a library above it says what a program asked for that needs a GPU.
            fn ptxsanNoteUnsupported(what: *const c_char) = ptxsanNoteUnsupported 0 ptxsanNoteUnsupported;
            // Also its own, for a library that computes on the host in place of a kernel. This copy never waits, not
            // even with pageable memory, and this host function tells the program nothing of the work before it.
            fn ptxsanMemcpy3DInOrder(copy: *const CUDA_MEMCPY3D, stream: CUstream)
                = ptxsanMemcpy3DInOrder 0 ptxsanMemcpy3DInOrder;
            fn ptxsanLaunchHostWork(stream: CUstream, function: CUhostFn, data: *mut c_void)
                = ptxsanLaunchHostWork 0 ptxsanLaunchHostWork;
            fn ptxsanObserveWork(tag: u64, checks: u32) = ptxsanObserveWork 0 ptxsanObserveWork;
            fn ptxsanSetUnwritten(address: CUdeviceptr, size: u64, is_unwritten: u32)
                = ptxsanSetUnwritten 0 ptxsanSetUnwritten;
            fn ptxsanCountUnwritten(count: *mut u64, first: *mut u64, address: CUdeviceptr, size: u64)
                = ptxsanCountUnwritten 0 ptxsanCountUnwritten;
            fn ptxsanStageCopies(staging: u32) = ptxsanStageCopies 0 ptxsanStageCopies;
            fn ptxsanCtxTakeFindings(json: *mut *const c_char, ctx: CUcontext)
                = ptxsanCtxTakeFindings 0 ptxsanCtxTakeFindings;
            fn ptxsanCtxGetObservedPtx(text: *mut *const c_char, length: *mut usize, module: u64, ctx: CUcontext)
                = ptxsanCtxGetObservedPtx 0 ptxsanCtxGetObservedPtx;
        }
    };
}
