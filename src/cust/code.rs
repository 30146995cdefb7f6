//! Modules, which get checks as they load, and launches.

use std::ffi::{CStr, CString, c_char, c_uint, c_void};

use ptxsan_host_rt::driver::{CUfunction, CUjit_option, CUmodule, CUresult, CUstream, Driver};
use ptxsan_host_rt::{Launch, Stack};

use super::owners::Owner;
use super::{STATE, code_of, hooked, shared};
use crate::Kernel;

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
        let mut load =
            |driver: &Driver, image| unsafe { driver.cuModuleLoadDataEx(result, image, count, options, values) }.ok();
        // SAFETY: PTX ends with a NUL, and cubins and fatbins have one in their headers.
        let text = unsafe { CStr::from_ptr(image.cast()) }.to_string_lossy();
        let Some(device) = call.device.filter(|_| text.contains(".version")) else { return load(call.driver, image) };
        let suppressions = device.runtime().reporter.suppressions();
        let checked = ptxsan_host_rt::instrument(&text, &device.0.options.settings, suppressions).map_err(code_of)?;
        let text = CString::new(checked.ptx).map_err(|_| CUresult::INVALID_PTX)?;
        load(device.0.context.driver(), text.as_ptr().cast())?;
        // SAFETY: the module is this context's, and `cuModuleUnload` below leaves it loaded.
        let module = unsafe { device.attach_with(*result, Some(checked.table.into())) }.map_err(code_of)?;
        let (loader, state) = (Owner::current(), &mut *STATE.lock());
        state.modules.insert(*result, module);
        state.loaders.extend(loader.map(|loader| (*result, loader)));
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
    bytes: c_uint,
    stream: CUstream,
    params: *mut *mut c_void,
    extra: *mut *mut c_void,
) -> CUresult {
    hooked(|call| {
        // SAFETY: the caller's own arguments, or what the sanitizer has made of them for `entry`.
        let submit = |driver: &Driver, entry, params| unsafe {
            driver.cuLaunchKernel(entry, gx, gy, gz, bx, by, bz, bytes, stream, params, extra)
        };
        let known = STATE.lock().functions.get(&function).cloned();
        match (known, call.device) {
            (Some(Ok(Kernel { module, loaded })), _) => {
                let (device, block, stack) = (&module.0.device, [bx, by, bz], Stack::capture());
                // A thread that a test has started launches for that test.
                let loader = || STATE.lock().loaders.get(&module.0.attached.handle()).cloned();
                let owner = Owner::current().or_else(|| loader().filter(Owner::is_running_test));
                let shared = shared(device);
                let _turn = (shared.as_ref().map(|shared| shared.turn_of(owner)), device.0.turn.lock());
                let launch = Launch {
                    kernel: &loaded,
                    stream,
                    grid: [gx, gy, gz],
                    block,
                    shared: bytes,
                    cooperative: false,
                    params,
                    stack,
                };
                let submit = |entry, params| submit(device.0.context.driver(), entry, params);
                // SAFETY: the caller's own arguments and stream.
                unsafe { device.0.sanitizer.launch(launch, submit) }.ok()
            }
            (unchecked, Some(device)) => {
                let symbol = unchecked.and_then(std::result::Result::err).unwrap_or("an unknown kernel".into());
                device.runtime().reporter.count_launch();
                device
                    .runtime()
                    .reporter()
                    .unchecked(&symbol, "its module is not PTX, or was loaded before `Device::for_cust`");
                submit(call.driver, function, params).ok()
            }
            (_, None) => submit(call.driver, function, params).ok(),
        }
    })
}
