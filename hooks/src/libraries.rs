//! Libraries, which is how the CUDA runtime loads code: all of a program's at its start, few of them ever used.
//!
//! So the image goes to the driver as it came, where it costs next to nothing, and the program gets that handle. Each
//! question about it is answered by one of its checked [`Parts`].

use std::ffi::{CStr, CString, c_char, c_uint, c_void};
use std::sync::Arc;

use ptxsan_driver::{CUjit_option, CUkernel, CUlibrary, CUlibraryOption, CUmodule, CUresult};
use ptxsan_host_rt::Source;

use crate::call::{Call, Status, answer};
use crate::contexts::current_handle;
use crate::image::{Jit, Loaded, LoadedImage, Options, find_variable, listed};
use crate::instrumentation::{self, Reason};
use crate::kernels::remember;
use crate::modules::{explain_look_up, explain_refusal};
use crate::parts::Parts;

pub unsafe fn load(
    call: &Call,
    result: *mut CUlibrary,
    image: *const c_void,
    jit: Options<CUjit_option>,
    options: Options<CUlibraryOption>,
) -> Status {
    // SAFETY: the program passes an image and arrays as long as it says. The image is copied unless it is preserved.
    unsafe {
        let preserved =
            listed(options).iter().any(|&(name, value)| name == CUlibraryOption::BINARY_IS_PRESERVED && value != 0);
        load_source(
            call,
            result,
            instrumentation::from_ptr(image).map(|source| if preserved { source } else { source.owned() }),
            jit,
        )
    }
}

pub unsafe fn load_file(
    call: &Call,
    result: *mut CUlibrary,
    path: *const c_char,
    jit: Options<CUjit_option>,
) -> Status {
    // SAFETY: the program passes a path, and arrays as long as it says.
    unsafe { load_source(call, result, instrumentation::from_file(path), jit) }
}

unsafe fn load_source(
    call: &Call,
    result: *mut CUlibrary,
    source: Result<Source, Reason>,
    jit: Options<CUjit_option>,
) -> Status {
    // SAFETY: the program passes arrays as long as it says.
    let jit = Jit::kept_of(&unsafe { listed(jit) });
    if let Err(code) = call.forward() {
        let why = source.and_then(|source| instrumentation::checked(call.session, &source)).err();
        why.iter().for_each(|why| explain_refusal(call, code, why));
        return Err(code);
    }
    // SAFETY: the driver has just written it.
    let handle = unsafe { *result };
    let parts = Parts::new(Loaded::Library(handle), source, None, jit);
    call.session.handles.lock().libraries.insert(handle, parts.clone());
    if call.session.loads_eagerly() {
        parts.rest(call);
    }
    Ok(())
}

fn parts(call: &Call, handle: CUlibrary) -> Option<Arc<Parts>> {
    call.session.handles.lock().libraries.get(&handle).cloned()
}

/// The rest of the program's library.
fn code(call: &Call, handle: CUlibrary) -> Option<Arc<LoadedImage>> {
    parts(call, handle).map(|parts| parts.rest(call))
}

fn split(call: &Call, handle: CUlibrary) -> Option<Arc<Parts>> {
    parts(call, handle).filter(|parts| parts.is_split(call))
}

/// The library that answers for the program's.
pub fn in_use(call: &Call, handle: CUlibrary) -> CUlibrary {
    instrumented_or(handle, code(call, handle).as_ref())
}

fn instrumented_or(handle: CUlibrary, code: Option<&Arc<LoadedImage>>) -> CUlibrary {
    match code.map(|code| code.loaded) {
        Some(Loaded::Library(instrumented_copy)) => instrumented_copy,
        _ => handle,
    }
}

/// Asks the library that answers for the program's, after tying it to the thread's context if there is one.
fn ask(
    call: &Call,
    handle: CUlibrary,
    question: impl FnOnce(CUlibrary) -> CUresult,
) -> Status<Option<Arc<LoadedImage>>> {
    ask_of(call, handle, code(call, handle), question)
}

fn ask_of(
    call: &Call,
    handle: CUlibrary,
    code: Option<Arc<LoadedImage>>,
    question: impl FnOnce(CUlibrary) -> CUresult,
) -> Status<Option<Arc<LoadedImage>>> {
    let session = call.session;
    if let Some((code, context)) = code.as_ref().zip(session.contexts.current(session).ok()) {
        code.attach(session, &context)?;
    }
    explain_look_up(call, question(instrumented_or(handle, code.as_ref())).ok(), code.as_ref())?;
    Ok(code)
}

pub fn unload(call: &Call, handle: CUlibrary) -> Status {
    if call.session.options.keeps_code_loaded && call.session.handles.lock().libraries.contains_key(&handle) {
        return Ok(());
    }
    let parts = call.session.handles.lock().libraries.remove(&handle);
    parts.inspect(|parts| parts.unload(call));
    call.forward()
}

pub unsafe fn kernel(call: &Call, result: *mut CUkernel, handle: CUlibrary, name: *const c_char) -> Status {
    let parts = parts(call, handle).filter(|_| !name.is_null());
    // SAFETY: the program passes null or a name, and the result is read only once the driver has written it.
    unsafe {
        let code = parts.map(|parts| parts.with_kernel(call, &CStr::from_ptr(name).to_string_lossy()));
        if let Some(code) = ask_of(call, handle, code, |library| call.driver.cuLibraryGetKernel(result, library, name))?
        {
            remember(call, (*result).0, &code, name, None);
        }
    }
    Ok(())
}

pub unsafe fn count(call: &Call, result: *mut c_uint, handle: CUlibrary) -> Status {
    if split(call, handle).is_some() {
        return call.forward();
    }
    // SAFETY: the place is the program's, and is written only once the driver has done so.
    unsafe {
        let code = ask(call, handle, |library| call.driver.cuLibraryGetKernelCount(result, library))?;
        code.and_then(|code| code.kernel_names()).inspect(|names| *result = names.len() as c_uint);
    }
    Ok(())
}

pub unsafe fn enumerate(call: &Call, results: *mut CUkernel, room: c_uint, handle: CUlibrary) -> Status {
    if results.is_null() {
        return call.forward();
    }
    // SAFETY: the program has room for this many, the driver fills as many as it has, and its names are C strings.
    unsafe {
        let own_names = || {
            call.forward()?;
            let count = answer(|count| call.driver.cuLibraryGetKernelCount(count, handle))?.min(room);
            let name = |&kernel: &CUkernel| {
                let mut name = std::ptr::null();
                call.driver.cuKernelGetName(&mut name, kernel).ok().map(|()| CString::from(CStr::from_ptr(name)))
            };
            std::slice::from_raw_parts(results, count as usize).iter().map(name).collect::<Status<Vec<_>>>()
        };
        let names = split(call, handle).map(|_| own_names()).transpose()?;
        let Some(names) = names.or_else(|| code(call, handle)?.kernel_names()) else { return call.forward() };
        let find = |(index, name): (usize, &CString)| kernel(call, results.add(index), handle, name.as_ptr());
        names.iter().take(room as usize).enumerate().try_for_each(find)
    }
}

pub unsafe fn module(call: &Call, result: *mut CUmodule, handle: CUlibrary) -> Status {
    // SAFETY: the place is the program's, and is read only once the driver has written it.
    unsafe {
        if let Some((parts, context)) = split(call, handle).zip(call.session.contexts.current(call.session).ok()) {
            call.driver.cuLibraryGetModule(result, handle).ok()?;
            call.session.handles.lock().split_modules.insert(*result, (parts, context.handle));
            return Ok(());
        }
        let code = ask(call, handle, |library| call.driver.cuLibraryGetModule(result, library))?;
        if let Some(known) = code.zip(current_handle(call.session)) {
            call.session.handles.lock().modules.insert(*result, known);
        }
    }
    Ok(())
}

pub unsafe fn variable(
    call: &Call,
    address: *mut u64,
    size: *mut usize,
    (handle, name): (CUlibrary, *const c_char),
    find: impl FnOnce(CUlibrary, *mut u64, *mut usize) -> CUresult,
) -> Status {
    let parts = parts(call, handle).filter(|_| !name.is_null());
    // SAFETY: the program passes null or a place for each, and null or a name.
    unsafe {
        let code = parts.map(|parts| parts.with_variable(call, &CStr::from_ptr(name).to_string_lossy()));
        find_variable(call.session, (code.clone(), name), address, size, |address, size| {
            ask_of(call, handle, code, |library| find(library, address, size)).map(drop).into()
        })
    }
}

/// Gives the program its own handle back, not the copy's.
pub unsafe fn of_kernel(call: &Call, result: *mut CUlibrary) -> Status {
    call.forward()?;
    // SAFETY: the driver has just written it.
    let result = unsafe { &mut *result };
    *result = call.session.handles.lock().library_with(Loaded::Library(*result)).unwrap_or(*result);
    Ok(())
}
