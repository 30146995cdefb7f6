//! Modules. One with a kernel that can do without the rest is loaded as it came, and checked in [`Parts`]. For any
//! other, checked PTX is loaded in place of the image, which is the fallback.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::sync::Arc;

use ptxsan_driver::{CUcontext, CUfunction, CUjit_option, CUmodule, CUresult};
use ptxsan_host_rt::Source;

use crate::call::{Call, Status, answer};
use crate::image::{Jit, Loaded, LoadedImage, Options, Refusal, find_variable, listed};
use crate::instrumentation::{self, Reason, Separable};
use crate::kernels::{Named, named, remember};
use crate::libraries;
use crate::parts::Parts;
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
        let split = |source| Separable::new(session, source).filter(|it| it.has_separable_kernel(session, source));
        if let Some(separable) = source.as_ref().ok().and_then(split) {
            call.forward()?;
            let parts = Parts::new(Loaded::Module(*result), source.map(Source::owned), Some(separable), kept);
            session.handles.lock().split_modules.insert(*result, (parts, context.handle));
            return Ok(());
        }
        let checked = LoadedImage::load_checked(session, &source, Ok(None), |ptx| {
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

fn split(call: &Call, module: CUmodule) -> Option<(Arc<Parts>, CUcontext)> {
    call.session.handles.lock().split_modules.get(&module).cloned()
}

/// The module that answers for a part of the program's `module`, in that one's context.
fn module_of(call: &Call, module: CUmodule, part: &LoadedImage, context: CUcontext) -> Status<CUmodule> {
    let context = call.session.contexts.get(call.session, context)?;
    part.attach(call.session, &context)?;
    Ok(part.module_in(&context).map_or(module, |attached| attached.handle()))
}

pub fn unload(call: &Call, module: CUmodule) -> Status {
    // A library's module is not the program's to unload, and the driver will say so.
    if let Some((parts, _)) = split(call, module).filter(|(parts, _)| parts.original == Loaded::Module(module)) {
        parts.unload(call);
    }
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
    let unchecked = LoadedImage::new(code.loaded, Err(Refusal::new("ptxsan's library checks it".into(), None)));
    let handles = &mut *session.handles.lock();
    handles.modules.insert(module, (unchecked.clone(), context));
    for kernel in handles.kernels.values_mut().filter(|kernel| Arc::ptr_eq(&kernel.code, &code)) {
        *kernel = Arc::new(Named { code: unchecked.clone(), symbol: kernel.symbol.clone(), context: kernel.context });
    }
}

pub unsafe fn function(call: &Call, result: *mut CUfunction, module: CUmodule, name: *const c_char) -> Status {
    if let Some(split) = split(call, module) {
        call.forward()?;
        // SAFETY: the driver has just read the name and written a handle.
        return unsafe { function_of_part(call, result, (module, &split), CStr::from_ptr(name)) };
    }
    let known = known(call, module);
    explain_look_up(call, call.forward(), known.as_ref().map(|(code, _)| code))?;
    if let Some((code, context)) = known {
        // SAFETY: the driver has just read the name and written the handle.
        unsafe { remember(call, (*result).0, &code, name, Some(context)) };
    }
    Ok(())
}

/// # Safety
/// `result` is valid for a write.
unsafe fn function_of_part(
    call: &Call,
    result: *mut CUfunction,
    (module, (parts, context)): (CUmodule, &(Arc<Parts>, CUcontext)),
    name: &CStr,
) -> Status {
    let part = parts.with_kernel(call, &name.to_string_lossy());
    // SAFETY: as the caller promises, and the module is loaded.
    unsafe {
        call.driver.cuModuleGetFunction(result, module_of(call, module, &part, *context)?, name.as_ptr()).ok()?;
        remember(call, (*result).0, &part, name.as_ptr(), Some(*context));
    }
    Ok(())
}

/// Gives the program its own module, or its library's, whichever part has the function.
pub unsafe fn of_function(call: &Call, result: *mut CUmodule, function: CUfunction) -> Status {
    call.forward()?;
    let Some((named, context)) = named(call, function.0).and_then(|it| Some((it.clone(), it.context?))) else {
        return Ok(());
    };
    let handles = call.session.handles.lock();
    let has_it = |(parts, owner): &(Arc<Parts>, CUcontext)| *owner == context && parts.has(named.code.loaded);
    if let Some((&module, _)) = handles.split_modules.iter().find(|(_, split)| has_it(split)) {
        // SAFETY: the driver has just written to it.
        unsafe { *result = module };
        return Ok(());
    }
    let Some(library) = handles.library_with(named.code.loaded) else { return Ok(()) };
    drop(handles);
    let context = call.session.contexts.get(call.session, context)?;
    let _entered = context.sanitizer.enter();
    // SAFETY: the driver has just written to it.
    unsafe { libraries::module(call, result, library) }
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
    if let Some(split) = split(call, module) {
        call.forward()?;
        // SAFETY: the driver has just filled as many places as there are functions, and its names are C strings.
        return unsafe {
            let count = answer(|count| call.driver.cuModuleGetFunctionCount(count, module))?;
            (0..count.min(room) as usize).try_for_each(|index| {
                let (result, mut name) = (results.add(index), std::ptr::null());
                call.driver.cuFuncGetName(&mut name, *result).ok()?;
                function_of_part(call, result, (module, &split), CStr::from_ptr(name))
            })
        };
    }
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
    let (mut code, mut holder) = (known(call, module).map(|(code, _)| code), module);
    if let Some((parts, context)) = split(call, module) {
        // The image itself knows whether there is such a variable.
        call.forward()?;
        // SAFETY: the driver has just read the name.
        let part = parts.with_variable(call, &unsafe { CStr::from_ptr(name) }.to_string_lossy());
        holder = module_of(call, module, code.insert(part), context)?;
    }
    // SAFETY: the arguments are the program's, for this very function.
    unsafe {
        find_variable(call.session, (code, name), address, size, |address, size| {
            call.next.cuModuleGetGlobal(address, size, holder, name)
        })
    }
}
