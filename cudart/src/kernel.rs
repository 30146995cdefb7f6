//! Launches, and questions about kernels.

use std::cell::RefCell;

use crate::prelude::*;
use crate::registry::{self, function};

type Arguments = *mut *mut c_void;

#[derive(Clone, Copy)]
#[repr(C)]
struct Dim3([c_uint; 3]);

/// `cudaLaunchConfig_t`
#[derive(Clone, Copy)]
#[repr(C)]
struct Config {
    grid: Dim3,
    block: Dim3,
    shared: usize,
    stream: CUstream,
    attributes: *mut CUlaunchAttribute,
    attribute_count: c_uint,
}

/// `cudaFuncAttributes`
#[repr(C)]
struct Attributes {
    sizes: [usize; 3],
    numbers: [c_int; 13],
    reserved: [c_int; 16],
}

thread_local! {
    /// What `<<<…>>>` said, kept while the arguments are evaluated, which may launch kernels too. It has no
    /// destructor, so that it outlasts the program's own.
    static PENDING: RefCell<[Option<Config>; 32]> = const { RefCell::new([None; 32]) };
}

impl Config {
    fn new(grid: Dim3, block: Dim3, shared: usize, stream: CUstream) -> Self {
        Self { grid, block, shared, stream, attributes: null_mut(), attribute_count: 0 }
    }

    fn for_driver(self) -> CUlaunchConfig {
        CUlaunchConfig {
            grid: self.grid.0,
            block: self.block.0,
            shared_mem_bytes: self.shared.try_into().unwrap_or(c_uint::MAX),
            stream: self.stream,
            attrs: self.attributes,
            num_attrs: self.attribute_count,
        }
    }

    /// Has `launch` start the kernel, and tells a shape that no kernel could have from other bad arguments.
    fn launch(self, cu: &Driver, kernel: usize, launch: impl FnOnce(CUfunction, CUlaunchConfig) -> CUresult) -> Result {
        let result = launch(function(cu, kernel)?, self.for_driver());
        require(result != CUresult::INVALID_VALUE || self.fits_device(cu)?, INVALID_CONFIGURATION)?;
        result.ok()
    }

    fn fits_device(self, cu: &Driver) -> Result<bool> {
        let device = crate::state::current_device(cu)?;
        let threads = self.block.0.into_iter().fold(1, c_uint::saturating_mul);
        // The limits of these seven are consecutive attributes.
        let sizes = [threads].into_iter().chain(self.block.0).chain(self.grid.0);
        sizes.zip(CUdevice_attribute::MAX_THREADS_PER_BLOCK.0..).try_fold(true, |fits, (size, attribute)| {
            // SAFETY: `ask!` passes a valid pointer.
            let limit = unsafe { ask!(cu.cuDeviceGetAttribute(CUdevice_attribute(attribute), device)) }?;
            Ok(fits && (1..=limit as c_uint).contains(&size))
        })
    }

    unsafe fn launch_plainly(self, cu: &Driver, kernel: usize, arguments: Arguments) -> Result {
        self.launch(
            cu,
            kernel,
            |function, CUlaunchConfig { grid: [x, y, z], block: [u, v, w], shared_mem_bytes, .. }| {
                // SAFETY: the caller vouches for the arguments.
                unsafe {
                    cu.cuLaunchKernel(function, x, y, z, u, v, w, shared_mem_bytes, self.stream, arguments, null_mut())
                }
            },
        )
    }
}

fn attributes(cu: &Driver, function: CUfunction) -> Result<Attributes> {
    type A = CUfunction_attribute;
    const SIZES: [A; 3] = [A::SHARED_SIZE_BYTES, A::CONST_SIZE_BYTES, A::LOCAL_SIZE_BYTES];
    const NUMBERS: [A; 13] = [
        A::MAX_THREADS_PER_BLOCK,
        A::NUM_REGS,
        A::PTX_VERSION,
        A::BINARY_VERSION,
        A::CACHE_MODE_CA,
        A::MAX_DYNAMIC_SHARED_SIZE_BYTES,
        A::PREFERRED_SHARED_MEMORY_CARVEOUT,
        A::CLUSTER_SIZE_MUST_BE_SET,
        A::REQUIRED_CLUSTER_WIDTH,
        A::REQUIRED_CLUSTER_HEIGHT,
        A::REQUIRED_CLUSTER_DEPTH,
        A::CLUSTER_SCHEDULING_POLICY_PREFERENCE,
        A::NON_PORTABLE_CLUSTER_SIZE_ALLOWED,
    ];
    // SAFETY: `ask!` passes a valid pointer.
    let value = |attribute| unsafe { ask!(cu.cuFuncGetAttribute(attribute, function)) };
    let mut all = Attributes { sizes: [0; 3], numbers: [0; 13], reserved: [0; 16] };
    for (field, attribute) in all.sizes.iter_mut().zip(SIZES) {
        *field = value(attribute)? as usize;
    }
    for (field, attribute) in all.numbers.iter_mut().zip(NUMBERS) {
        *field = value(attribute)?;
    }
    Ok(all)
}

export! {
    fn __cudaPushCallConfiguration(grid: Dim3, block: Dim3, shared: usize, stream: CUstream) -> CUresult {
        note(PENDING.with_borrow_mut(|pending| {
            let free = pending.iter_mut().find(|slot| slot.is_none());
            let free = free.ok_or_else(|| lacking("launches nested this deep in each other's arguments"))?;
            *free = Some(Config::new(grid, block, shared, stream));
            Ok(())
        }).into())
    }

    fn __cudaPopCallConfiguration
        (grid: *mut Dim3, block: *mut Dim3, shared: *mut usize, stream: *mut CUstream) -> CUresult {
        let config = PENDING.with_borrow_mut(|pending| pending.iter_mut().rev().find_map(Option::take));
        // SAFETY: generated code passes its local variables.
        note(config.ok_or(MISSING_CONFIGURATION).and_then(|config| unsafe {
            put(grid, config.grid).and(put(block, config.block))?;
            put(shared, config.shared).and(put(stream, config.stream))
        }).into())
    }

    // Generated code asks once and ignores an error, so loading is left to the launch.
    fn __cudaGetKernel(kernel: *mut usize, host: usize) -> CUresult {
        // SAFETY: generated code passes its static variable.
        unsafe { put(kernel, host) }.into()
    }
}

functions! {
    cu = context;

    fn cudaLaunchKernel | cudaLaunchKernel_ptsz
        (kernel: usize, grid: Dim3, block: Dim3, arguments: Arguments, shared: usize, stream: CUstream) {
        Config::new(grid, block, shared, stream).launch_plainly(cu, kernel, arguments)
    }
    fn __cudaLaunchKernel | __cudaLaunchKernel_ptsz
        (kernel: usize, grid: Dim3, block: Dim3, arguments: Arguments, shared: usize, stream: CUstream) {
        Config::new(grid, block, shared, stream).launch_plainly(cu, kernel, arguments)
    }
    fn cudaLaunchCooperativeKernel | cudaLaunchCooperativeKernel_ptsz
        (kernel: usize, grid: Dim3, block: Dim3, arguments: Arguments, shared: usize, stream: CUstream) {
        let ([x, y, z], [u, v, w]) = (grid.0, block.0);
        Config::new(grid, block, shared, stream).launch(cu, kernel, |function, config| {
            cu.cuLaunchCooperativeKernel(function, x, y, z, u, v, w, config.shared_mem_bytes, stream, arguments)
        })
    }
    fn cudaLaunchKernelExC | cudaLaunchKernelExC_ptsz (config: *const Config, kernel: usize, arguments: Arguments) {
        get(config)?.launch(cu, kernel, |function, config| {
            cu.cuLaunchKernelEx(&config, function, arguments, null_mut())
        })
    }

    fn cudaGetKernel(out: *mut CUkernel, kernel: usize) { put(out, registry::kernel(cu, kernel)?) }
    fn cudaGetFuncBySymbol(out: *mut CUfunction, kernel: usize) { put(out, function(cu, kernel)?) }
    fn cudaFuncGetAttributes(out: *mut Attributes, kernel: usize) { put(out, attributes(cu, function(cu, kernel)?)?) }
    fn cudaFuncSetAttribute(kernel: usize, attribute: CUfunction_attribute, value: c_int) {
        cu.cuFuncSetAttribute(function(cu, kernel)?, attribute, value)
    }
    fn cudaKernelSetAttributeForDevice
        (kernel: CUkernel, attribute: CUfunction_attribute, value: c_int, device: CUdevice) {
        cu.cuKernelSetAttribute(attribute, value, kernel, device)
    }
    fn cudaFuncSetCacheConfig(kernel: usize, config: c_uint) { cu.cuFuncSetCacheConfig(function(cu, kernel)?, config) }
    // No device since compute capability 5.0 lets the bank size be chosen.
    fn cudaFuncSetSharedMemConfig(kernel: usize, _: c_uint) { function(cu, kernel).map(drop) }
    fn cudaFuncGetName(name: *mut *const c_char, kernel: usize) { cu.cuFuncGetName(name, function(cu, kernel)?) }
    fn cudaFuncGetParamInfo(kernel: usize, index: usize, offset: *mut usize, size: *mut usize) {
        cu.cuFuncGetParamInfo(function(cu, kernel)?, index, offset, size)
    }

    fn cudaOccupancyMaxActiveBlocksPerMultiprocessor(blocks: *mut c_int, kernel: usize, threads: c_int, shared: usize) {
        cu.cuOccupancyMaxActiveBlocksPerMultiprocessor(blocks, function(cu, kernel)?, threads, shared)
    }
    fn cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags
        (blocks: *mut c_int, kernel: usize, threads: c_int, shared: usize, flags: c_uint) {
        cu.cuOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(blocks, function(cu, kernel)?, threads, shared, flags)
    }
    fn cudaOccupancyMaxPotentialClusterSize(size: *mut c_int, kernel: usize, config: *const Config) {
        cu.cuOccupancyMaxPotentialClusterSize(size, function(cu, kernel)?, &get(config)?.for_driver())
    }
    fn cudaOccupancyMaxActiveClusters(count: *mut c_int, kernel: usize, config: *const Config) {
        cu.cuOccupancyMaxActiveClusters(count, function(cu, kernel)?, &get(config)?.for_driver())
    }
    fn cudaOccupancyAvailableDynamicSMemPerBlock(shared: *mut usize, kernel: usize, blocks: c_int, threads: c_int) {
        cu.cuOccupancyAvailableDynamicSMemPerBlock(shared, function(cu, kernel)?, blocks, threads)
    }

    fn cudaLibraryLoadData(
        library: *mut CUlibrary, image: *const c_void, jit: *mut CUjit_option, jit_values: Arguments, jit_count: c_uint,
        options: *mut CUlibraryOption, values: Arguments, count: c_uint,
    ) {
        cu.cuLibraryLoadData(library, image, jit, jit_values, jit_count, options, values, count)
    }
    fn cudaLibraryLoadFromFile(
        library: *mut CUlibrary, path: *const c_char, jit: *mut CUjit_option, jit_values: Arguments, jit_count: c_uint,
        options: *mut CUlibraryOption, values: Arguments, count: c_uint,
    ) {
        cu.cuLibraryLoadFromFile(library, path, jit, jit_values, jit_count, options, values, count)
    }
    fn cudaLibraryUnload(library: CUlibrary) { cu.cuLibraryUnload(library) }
    fn cudaLibraryGetKernel(kernel: *mut CUkernel, library: CUlibrary, name: *const c_char) {
        cu.cuLibraryGetKernel(kernel, library, name)
    }
    fn cudaLibraryGetKernelCount(count: *mut c_uint, library: CUlibrary) { cu.cuLibraryGetKernelCount(count, library) }
    fn cudaLibraryEnumerateKernels(kernels: *mut CUkernel, count: c_uint, library: CUlibrary) {
        cu.cuLibraryEnumerateKernels(kernels, count, library)
    }
    fn cudaLibraryGetGlobal(address: *mut CUdeviceptr, size: *mut usize, library: CUlibrary, name: *const c_char) {
        cu.cuLibraryGetGlobal(address, size, library, name)
    }
    fn cudaLibraryGetUnifiedFunction(out: *mut *mut c_void, library: CUlibrary, name: *const c_char) {
        cu.cuLibraryGetUnifiedFunction(out, library, name)
    }
    fn cudaLibraryGetManaged(address: *mut CUdeviceptr, size: *mut usize, library: CUlibrary, name: *const c_char) {
        cu.cuLibraryGetManaged(address, size, library, name)
    }
}
