//! Modules. Their checked PTX is loaded in place of the image, which is the fallback.

use std::ffi::{c_char, c_uint, c_void};
use std::sync::Arc;

use ptxsan_driver::{CUcontext, CUfunction, CUjit_option, CUmodule, CUresult};
use ptxsan_host_rt::Source;

use crate::call::{Call, Status, answer};
use crate::image::{Jit, Loaded, LoadedImage, Options, find_variable, listed};
use crate::instrumentation::{self, Reason};
use crate::kernels::{Named, remember};
use crate::session::Session;

pub unsafe fn load(
    call: &Call,
    result: *mut CUmodule,
    image: *const c_void,
    jit: Option<Options<CUjit_option>>,
) -> Status {
    // SAFETY: the program passes an image that outlives the call, and arrays as long as it says.
    unsafe { load_source(call, result, instrumentation::from_ptr(image), jit) }
}

pub unsafe fn load_file(call: &Call, result: *mut CUmodule, path: *const c_char) -> Status {
    // SAFETY: the program passes a path.
    unsafe { load_source(call, result, instrumentation::from_file(path), None) }
}

unsafe fn load_source(
    call: &Call,
    result: *mut CUmodule,
    source: Result<Source, Reason>,
    jit: Option<Options<CUjit_option>>,
) -> Status {
    let session = call.session;
    let Some(context) = session.contexts.current(session).ok().filter(|_| !result.is_null()) else {
        return call.forward();
    };
    // SAFETY: the program passes arrays as long as it says, and a place for the handle.
    unsafe {
        let given = jit.map(|jit| listed(jit)).unwrap_or_default();
        let mut kept = Jit::kept_of(&given);
        let checked = LoadedImage::load_checked(session, source, |ptx| {
            let (count, names, values) = kept.as_options();
            call.driver.cuModuleLoadDataEx(result, ptx.as_ptr().cast(), count, names, values).ok()?;
            Ok(Loaded::Module(*result))
        });
        let code = match checked {
            Ok(code) => {
                clear_logs(&given);
                session.embedder.module_loaded(*result);
                code
            }
            Err(refusal) => {
                call.forward().inspect_err(|&code| explain_refusal(call, code, &refusal.why))?;
                LoadedImage::new(Loaded::Module(*result), Err(refusal))
            }
        };
        session.handles.lock().modules.insert(*result, (code.clone(), context.handle));
        code.attach(session, &context)
    }
}

/// Leaves the program's logs empty, as a load with nothing to say does.
unsafe fn clear_logs(options: &[(CUjit_option, usize)]) {
    let value = |wanted| options.iter().find(|(name, _)| *name == wanted).map_or(0, |(_, value)| *value);
    for (log, size) in [
        (CUjit_option::INFO_LOG_BUFFER, CUjit_option::INFO_LOG_BUFFER_SIZE_BYTES),
        (CUjit_option::ERROR_LOG_BUFFER, CUjit_option::ERROR_LOG_BUFFER_SIZE_BYTES),
    ] {
        if value(log) != 0 && value(size) as c_uint != 0 {
            // SAFETY: the program gave a buffer of that size.
            unsafe { *(value(log) as *mut u8) = 0 };
        }
    }
}

/// A GPU could have run the machine code, so on the CPU device its lack of PTX is ptxsan's problem to explain.
pub fn explain_refusal(call: &Call, code: CUresult, why: &str) {
    if call.driver.is_cpu_device() && code == CUresult::NO_BINARY_FOR_GPU {
        call.session.embedder.unsupported(format!("the CPU device cannot run a module: {why}"));
    }
}

/// The same, for a module that was loaded lazily and is refused only when something is looked up in it.
pub fn explain_look_up(call: &Call, status: Status, code: Option<&Arc<LoadedImage>>) -> Status {
    if let (Err(status), Some(Err(why))) = (status, code.map(|code| &code.table)) {
        explain_refusal(call, status, why);
    }
    status
}

fn known(call: &Call, module: CUmodule) -> Option<(Arc<LoadedImage>, CUcontext)> {
    call.session.handles.lock().modules.get(&module).cloned()
}

pub fn unload(call: &Call, module: CUmodule) -> Status {
    // A library's module is not the program's to unload, and the driver will say so.
    if let Some((code, _)) = known(call, module).filter(|(code, _)| code.loaded == Loaded::Module(module)) {
        if call.session.options.keeps_code_loaded && code.table.is_ok() {
            return Ok(());
        }
        code.detach(call.session);
        call.session.handles.lock().forget_code(code.loaded);
    }
    call.forward()
}

/// Stops checking a module that ptxsan's library has attached, since its kernels now report there.
pub fn leave_to_library(session: &Session, module: CUmodule) {
    let Some((code, context)) = session.handles.lock().modules.get(&module).cloned() else { return };
    code.detach(session);
    let unchecked = LoadedImage::load_checked(session, Err("ptxsan's library checks it".into()), |_| Ok(code.loaded));
    let unchecked = unchecked.unwrap_or_else(|refusal| LoadedImage::new(code.loaded, Err(refusal)));
    let handles = &mut *session.handles.lock();
    handles.modules.insert(module, (unchecked.clone(), context));
    for kernel in handles.kernels.values_mut().filter(|kernel| Arc::ptr_eq(&kernel.code, &code)) {
        *kernel = Arc::new(Named { code: unchecked.clone(), symbol: kernel.symbol.clone(), context: kernel.context });
    }
}

pub unsafe fn function(call: &Call, result: *mut CUfunction, module: CUmodule, name: *const c_char) -> Status {
    let known = known(call, module);
    explain_look_up(call, call.forward(), known.as_ref().map(|(code, _)| code))?;
    if let Some((code, context)) = known {
        // SAFETY: the driver has just read the name and written the handle.
        unsafe { remember(call, (*result).0, &code, name, Some(context)) };
    }
    Ok(())
}

pub unsafe fn count(call: &Call, result: *mut c_uint, module: CUmodule) -> Status {
    call.forward()?;
    if let Some(names) = known(call, module).and_then(|(code, _)| code.kernel_names()) {
        // SAFETY: the driver has just written it.
        unsafe { *result = names.len() as c_uint };
    }
    Ok(())
}

pub unsafe fn enumerate(call: &Call, results: *mut CUfunction, room: c_uint, module: CUmodule) -> Status {
    let Some((code, context)) = known(call, module).filter(|_| !results.is_null()) else { return call.forward() };
    let Some(names) = code.kernel_names() else { return call.forward() };
    for (index, name) in names.iter().take(room as usize).enumerate() {
        // SAFETY: the module is loaded, the name is a C string, and the program has room for this many.
        unsafe {
            let function = answer(|function| call.driver.cuModuleGetFunction(function, module, name.as_ptr()))?;
            remember(call, function.0, &code, name.as_ptr(), Some(context));
            *results.add(index) = function;
        }
    }
    Ok(())
}

pub unsafe fn global(
    call: &Call,
    address: *mut u64,
    size: *mut usize,
    module: CUmodule,
    name: *const c_char,
) -> Status {
    // SAFETY: the arguments are the program's, for this very function.
    unsafe {
        find_variable(
            call.session,
            (known(call, module).map(|(code, _)| code), name),
            address,
            size,
            |address, size| call.next.cuModuleGetGlobal(address, size, module, name),
        )
    }
}
