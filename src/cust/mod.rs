//! The `cust` feature: a program's own calls through cust, checked in its own process.
//!
//! cust links to the driver by symbol, and a definition in the program wins over the driver's. So this module defines
//! the few functions by which cust allocates, loads and launches. In a context that has no [`Device`] they only forward.
//! That serves every copy of cust in the program, whatever its version.
#![allow(non_snake_case)]

use std::collections::HashMap;
use std::ffi::{CStr, CString, c_char, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::LazyLock;

use parking_lot::Mutex;
use ptxsan_driver::{CUcontext, CUfunction, CUjit_option, CUmodule, CUresult, CUstream, Driver};
use ptxsan_host_rt::{FreeWith, Freed, Launch, Memory, Owner, Stack, driver_code};

use crate::{Device, DeviceChoice, Error, Kernel, Module, Options, Result};

/// Nothing is ever closed, since cust's buffers and modules do not borrow from a [`Device`].
#[derive(Default)]
struct State {
    devices: HashMap<CUcontext, Device>,
    modules: HashMap<CUmodule, Module>,
    /// For a kernel without checks, its symbol.
    functions: HashMap<CUfunction, std::result::Result<Kernel, String>>,
    /// The live allocations that were made in a context before it had a device, by address.
    early: HashMap<u64, (CUcontext, u64, Memory)>,
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);

impl Device {
    /// Checks all that the program does through cust in `context` from now on: its `Module`s get checks as they are
    /// loaded, and its buffers get redzones. [`Device::drain`] returns the reports of its `launch!`es.
    ///
    /// The checks, the context and its modules last as long as the process. A second call returns the same device.
    pub fn for_cust(context: &cust::context::Context, options: &Options) -> Result<Self> {
        std::mem::forget(context.clone());
        // SAFETY: the forgotten clone keeps the context alive.
        unsafe { Self::for_cust_raw(context.as_raw().cast(), options) }
    }

    /// [`Device::for_cust`], for the `CUcontext` of another version of cust.
    ///
    /// # Safety
    /// `context` must be neither destroyed nor reset while the program still uses CUDA.
    pub unsafe fn for_cust_raw(context: *mut c_void, options: &Options) -> Result<Self> {
        let (state, handle) = (&mut *STATE.lock(), CUcontext(context as usize));
        if let Some(device) = state.devices.get(&handle) {
            return Ok(device.clone());
        }
        // SAFETY: the caller answers for the context, and cust's driver is the one that a GPU is looked for in.
        let device = unsafe { Self::from_context(context, &options.clone().device(DeviceChoice::Gpu)) }?;
        for (&address, &(_, size, memory)) in state.early.iter().filter(|(_, (owner, ..))| *owner == handle) {
            device.0.sanitizer.register(address, size, memory, Owner::Program, Stack::default())?;
        }
        Ok(state.devices.entry(handle).or_insert(device).clone())
    }
}

/// One call that cust has made.
struct Call {
    driver: &'static Driver,
    context: CUcontext,
    device: Option<Device>,
}

fn hooked(hook: impl FnOnce(Call) -> std::result::Result<(), CUresult>) -> CUresult {
    static DRIVER: LazyLock<Option<Driver>> = LazyLock::new(|| Driver::load().ok());
    let status = catch_unwind(AssertUnwindSafe(|| {
        let (driver, mut context) = (DRIVER.as_ref().ok_or(CUresult::NO_DEVICE)?, CUcontext::NULL);
        // SAFETY: the result is valid for a write. If it fails, so does the call itself.
        let _ = unsafe { driver.cuCtxGetCurrent(&mut context) };
        let device = STATE.lock().devices.get(&context).cloned();
        hook(Call { driver, context, device })
    }));
    status.unwrap_or(Err(CUresult::UNKNOWN)).err().unwrap_or(CUresult::SUCCESS)
}

/// cust has room for a code alone, so what it cannot carry is printed.
fn code_of(error: Error) -> CUresult {
    match &error {
        Error::Reported(report) => report.print(),
        Error::Driver { .. } => {}
        error => eprintln!("ptxsan: {error}"),
    }
    driver_code(&error)
}

fn allocate(
    result: &mut u64,
    size: usize,
    memory: Memory,
    plain: impl FnOnce(&Driver, &mut u64) -> CUresult,
) -> CUresult {
    hooked(|call| {
        if let Some(device) = call.device.filter(|_| size > 0) {
            *result = device.0.sanitizer.allocate(memory, size as u64, Stack::capture()).map_err(code_of)?;
        } else {
            plain(call.driver, result).ok()?;
            STATE.lock().early.insert(*result, (call.context, size as u64, memory));
        }
        Ok(())
    })
}

/// Any thread may free, whichever context is current there.
fn free(address: u64, with: FreeWith, plain: impl FnOnce(&Driver) -> CUresult) -> CUresult {
    hooked(|call| {
        let mut state = STATE.lock();
        let is_early = state.early.remove(&address).is_some();
        let owner = state.devices.values().find(|device| device.heap().find(address).is_some()).cloned();
        drop(state);
        let Some(device) = owner else { return plain(call.driver).ok() };
        if is_early {
            return plain(call.driver).ok().map(|()| device.heap().forget(address));
        }
        match device.heap().free(address, with, Stack::capture()).map_err(code_of)? {
            Freed::Done => Ok(()),
            Freed::Foreign => plain(call.driver).ok(),
        }
    })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAlloc_v2(result: &mut u64, size: usize) -> CUresult {
    // SAFETY: the result is valid for a write.
    allocate(result, size, Memory::Device, |driver, result| unsafe { driver.cuMemAlloc(result, size) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemAllocAsync(result: &mut u64, size: usize, stream: CUstream) -> CUresult {
    // SAFETY: the caller's own arguments.
    allocate(result, size, Memory::Device, |driver, result| unsafe { driver.cuMemAllocAsync(result, size, stream) })
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocPitch_v2(
    result: &mut u64,
    pitch: &mut usize,
    width: usize,
    height: usize,
    element: c_uint,
) -> CUresult {
    // The driver judges the arguments and chooses the pitch, with an allocation of one row.
    let status = hooked(|call| {
        // SAFETY: both results are valid for a write, and the row is ours to free.
        unsafe {
            call.driver
                .cuMemAllocPitch(result, pitch, width, height.min(1), element)
                .ok()
                .and_then(|()| call.driver.cuMemFree(*result).ok())
        }
    });
    if status == CUresult::SUCCESS { cuMemAlloc_v2(result, pitch.saturating_mul(height)) } else { status }
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocManaged(result: &mut u64, size: usize, flags: c_uint) -> CUresult {
    // SAFETY: the result is valid for a write.
    let plain = |driver: &Driver, result: &mut u64| unsafe { driver.cuMemAllocManaged(result, size, flags) };
    allocate(result, size, Memory::Managed(flags), plain)
}

#[unsafe(no_mangle)]
extern "C" fn cuMemAllocHost_v2(result: &mut u64, size: usize) -> CUresult {
    // SAFETY: the result is valid for the write of a pointer.
    let plain = |driver: &Driver, result: &mut u64| unsafe { driver.cuMemAllocHost((&raw mut *result).cast(), size) };
    allocate(result, size, Memory::Pinned(0), plain)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemFree_v2(address: u64) -> CUresult {
    // SAFETY: the caller's own argument.
    free(address, FreeWith::Device, |driver| unsafe { driver.cuMemFree(address) })
}

/// With a device, it waits for the context as `cuMemFree` does.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemFreeAsync(address: u64, stream: CUstream) -> CUresult {
    // SAFETY: the caller's own arguments.
    let plain = |driver: &Driver| unsafe { driver.cuMemFreeAsync(address, stream) };
    free(address, FreeWith::Device, plain)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuMemFreeHost(address: *mut c_void) -> CUresult {
    // SAFETY: the caller's own argument.
    free(address as u64, FreeWith::Host, |driver| unsafe { driver.cuMemFreeHost(address) })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadDataEx(
    result: &mut CUmodule,
    image: *const c_void,
    count: c_uint,
    options: *mut CUjit_option,
    values: *mut *mut c_void,
) -> CUresult {
    hooked(|call| {
        // SAFETY: the caller's own options, and its image or one made from it.
        let mut load = |image| unsafe { call.driver.cuModuleLoadDataEx(result, image, count, options, values) }.ok();
        // SAFETY: PTX ends with a NUL, and cubins and fatbins have one in their headers.
        let text = unsafe { CStr::from_ptr(image.cast()) }.to_string_lossy();
        let Some(device) = call.device.filter(|_| text.contains(".version")) else { return load(image) };
        let suppressions = device.heap().reporter().suppressions();
        let checked = ptxsan_host_rt::instrument(&text, &device.0.options.settings, suppressions).map_err(code_of)?;
        load(CString::new(checked.ptx).map_err(|_| CUresult::INVALID_PTX)?.as_ptr().cast())?;
        // SAFETY: the module is this context's, and `cuModuleUnload` below leaves it loaded.
        let module = unsafe { device.attach_with(*result, Some(checked.table.into())) }.map_err(code_of)?;
        STATE.lock().modules.insert(*result, module);
        Ok(())
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoadData(result: &mut CUmodule, image: *const c_void) -> CUresult {
    // SAFETY: the caller's own image, and no options.
    unsafe { cuModuleLoadDataEx(result, image, 0, std::ptr::null_mut(), std::ptr::null_mut()) }
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleLoad(result: &mut CUmodule, path: *const c_char) -> CUresult {
    // SAFETY: the path is a C string.
    let path =
        <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(unsafe { CStr::from_ptr(path) }.to_bytes());
    let Ok(mut image) = std::fs::read(path) else { return CUresult::FILE_NOT_FOUND };
    image.push(0);
    // SAFETY: the image is the file's, and ends with a NUL.
    unsafe { cuModuleLoadData(result, image.as_ptr().cast()) }
}

/// A module with checks stays, since its reports may not have been drained yet.
#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleUnload(module: CUmodule) -> CUresult {
    hooked(|call| {
        let is_checked = STATE.lock().modules.contains_key(&module);
        // SAFETY: the caller's own argument.
        if is_checked { Ok(()) } else { unsafe { call.driver.cuModuleUnload(module) }.ok() }
    })
}

#[unsafe(no_mangle)]
unsafe extern "C" fn cuModuleGetFunction(result: &mut CUfunction, module: CUmodule, name: *const c_char) -> CUresult {
    hooked(|call| {
        // SAFETY: the caller's own arguments, of which the name is a C string.
        let symbol =
            unsafe { call.driver.cuModuleGetFunction(result, module, name).ok().map(|()| CStr::from_ptr(name)) }?;
        let (state, symbol) = (&mut *STATE.lock(), symbol.to_string_lossy());
        // `launch!` looks its kernel up each time.
        if !state.functions.get(result).is_some_and(std::result::Result::is_ok) {
            let kernel =
                state.modules.get(&module).map(|module| module.kernel(&symbol)).transpose().map_err(code_of)?;
            state.functions.insert(*result, kernel.ok_or(symbol.into()));
        }
        Ok(())
    })
}

#[unsafe(no_mangle)]
#[allow(clippy::too_many_arguments)]
unsafe extern "C" fn cuLaunchKernel(
    function: CUfunction,
    gx: c_uint,
    gy: c_uint,
    gz: c_uint,
    bx: c_uint,
    by: c_uint,
    bz: c_uint,
    shared: c_uint,
    stream: CUstream,
    params: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> CUresult {
    hooked(|call| {
        // SAFETY: the caller's own arguments, or what the sanitizer has made of them for `entry`.
        let submit = |entry, params| unsafe {
            call.driver.cuLaunchKernel(entry, gx, gy, gz, bx, by, bz, shared, stream, params, extra)
        };
        let known = STATE.lock().functions.get(&function).cloned();
        match (known, call.device) {
            (Some(Ok(Kernel { module, loaded })), _) => {
                let (device, block, stack) = (&module.0.device, [bx, by, bz], Stack::capture());
                let _turn = device.0.turn.lock();
                let launch = Launch {
                    kernel: &loaded,
                    stream,
                    grid: [gx, gy, gz],
                    block,
                    shared,
                    cooperative: false,
                    params,
                    stack,
                };
                // SAFETY: the caller's own arguments and stream.
                unsafe { device.0.sanitizer.launch(launch, submit) }.ok()
            }
            (unchecked, Some(device)) => {
                let symbol = unchecked.and_then(std::result::Result::err).unwrap_or("an unknown kernel".into());
                device.heap().reporter().count_launch();
                device
                    .heap()
                    .reporter()
                    .unchecked(&symbol, "its module is not PTX, or was loaded before `Device::for_cust`");
                submit(function, params).ok()
            }
            (_, None) => submit(function, params).ok(),
        }
    })
}
