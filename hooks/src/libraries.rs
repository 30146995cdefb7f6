//! Libraries, which is how the CUDA runtime loads code: all of a program's at its start, few of them ever used.
//!
//! So the image goes to the driver as it came, where it costs next to nothing, and the program gets that handle. Only
//! when something is first asked of the library is its instrumented copy made, which then answers every question.
//!
//! A large image is spared that for as long as the program asks only for kernels that can do without the rest of it:
//! each of those gets a small copy of its own.

use std::ffi::{CStr, c_char, c_uint, c_void};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ptxsan_driver::{CUjit_option, CUkernel, CUlibrary, CUlibraryOption, CUmodule, CUresult};
use ptxsan_host_rt::Source;
use rustc_hash::FxHashMap;

use crate::call::{Call, Status, answer};
use crate::image::{Jit, Loaded, LoadedImage, Options, find_variable, listed};
use crate::instrumentation::{self, Reason, Separable};
use crate::kernels::remember;
use crate::modules::{explain_look_up, explain_refusal};

pub struct Library {
    /// Taken when the copy is made.
    source: Mutex<Result<Source, Reason>>,
    jit: Mutex<Jit>,
    code: OnceLock<Arc<LoadedImage>>,
    /// Held while a single kernel's copy is made.
    separable: Mutex<Option<Separable>>,
    /// The copies of single kernels, by symbol.
    singles: Mutex<FxHashMap<String, Arc<LoadedImage>>>,
}

impl Library {
    /// The code that has been made for it so far.
    pub fn instrumented_copies(&self) -> Vec<Arc<LoadedImage>> {
        self.singles.lock().values().chain(self.code.get()).cloned().collect()
    }

    /// The copy that has only this kernel, if it is to have one.
    fn single(&self, call: &Call, symbol: &str) -> Option<Arc<LoadedImage>> {
        let (session, mut separable) = (call.session, self.separable.lock());
        if let Some(known) = self.singles.lock().get(symbol) {
            return Some(known.clone());
        }
        let source = self.source.lock();
        let source = source.as_ref().ok()?;
        if separable.is_none() {
            *separable = Separable::new(session, source);
        }
        let checked = separable.as_ref()?.checked(session, source, symbol)?;
        let code =
            LoadedImage::load(session, checked, |ptx| load_instrumented(call, ptx, self.jit.lock().as_options()))
                .ok()?;
        self.singles.lock().insert(symbol.into(), code.clone());
        Some(code)
    }
}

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
    let jit = Mutex::new(Jit::kept_of(&unsafe { listed(jit) }));
    if let Err(code) = call.forward() {
        let why = source.and_then(|source| instrumentation::checked(call.session, &source)).err();
        why.iter().for_each(|why| explain_refusal(call, code, why));
        return Err(code);
    }
    let (code, separable, singles) = Default::default();
    let library = Arc::new(Library { source: Mutex::new(source), jit, code, separable, singles });
    // SAFETY: the driver has just written it.
    call.session.handles.lock().libraries.insert(unsafe { *result }, library);
    Ok(())
}

fn load_instrumented(call: &Call, ptx: &CStr, (count, names, values): Options<CUjit_option>) -> Status<Loaded> {
    let (driver, null) = (call.driver, std::ptr::null_mut::<c_void>());
    let context = call.session.contexts.current(call.session).ok();
    let _entered = context.as_ref().map(|context| context.sanitizer.enter());
    // SAFETY: the text is a C string, the arrays are as long as we say, and the results are valid for a write.
    unsafe {
        let instrumented_copy = answer(|instrumented_copy| {
            driver.cuLibraryLoadData(
                instrumented_copy,
                ptx.as_ptr().cast(),
                names,
                values,
                count,
                null.cast(),
                null.cast(),
                0,
            )
        })?;
        // Compiling it now leaves the way back to the image open.
        let compiled = context
            .as_ref()
            .map_or(Ok(()), |_| answer(|module| driver.cuLibraryGetModule(module, instrumented_copy)).map(drop));
        compiled
            .map(|()| Loaded::Library(instrumented_copy))
            .inspect_err(|_| _ = driver.cuLibraryUnload(instrumented_copy))
    }
}

/// The code that answers for the program's library.
fn code(call: &Call, handle: CUlibrary) -> Option<Arc<LoadedImage>> {
    let library = call.session.handles.lock().libraries.get(&handle).cloned()?;
    let make = || {
        let source = std::mem::replace(&mut *library.source.lock(), Err(Reason::new()));
        LoadedImage::load_checked(call.session, source, |ptx| {
            load_instrumented(call, ptx, library.jit.lock().as_options())
        })
        .unwrap_or_else(|refusal| LoadedImage::new(Loaded::Library(handle), Err(refusal)))
    };
    Some(library.code.get_or_init(make).clone())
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
    let library = call.session.handles.lock().libraries.remove(&handle);
    for code in library.iter().flat_map(|library| library.instrumented_copies()) {
        code.detach(call.session);
        call.session.handles.lock().forget_code(code.loaded);
        if let Loaded::Library(instrumented_copy) = code.loaded
            && instrumented_copy != handle
        {
            // SAFETY: the copy is ours. It fails only where the call below does too.
            let _ = unsafe { call.driver.cuLibraryUnload(instrumented_copy) };
        }
    }
    call.forward()
}

pub unsafe fn kernel(call: &Call, result: *mut CUkernel, handle: CUlibrary, name: *const c_char) -> Status {
    let library = call.session.handles.lock().libraries.get(&handle).filter(|_| !name.is_null()).cloned();
    // SAFETY: the program passes null or a name, and the result is read only once the driver has written it.
    unsafe {
        let single = library.and_then(|library| library.single(call, CStr::from_ptr(name).to_str().ok()?));
        let code = single.or_else(|| code(call, handle));
        if let Some(code) = ask_of(call, handle, code, |library| call.driver.cuLibraryGetKernel(result, library, name))?
        {
            remember(call, (*result).0, &code, name, None);
        }
    }
    Ok(())
}

pub unsafe fn count(call: &Call, result: *mut c_uint, handle: CUlibrary) -> Status {
    // SAFETY: the place is the program's, and is written only once the driver has done so.
    unsafe {
        let code = ask(call, handle, |library| call.driver.cuLibraryGetKernelCount(result, library))?;
        code.and_then(|code| code.kernel_names()).inspect(|names| *result = names.len() as c_uint);
    }
    Ok(())
}

pub unsafe fn enumerate(call: &Call, results: *mut CUkernel, room: c_uint, handle: CUlibrary) -> Status {
    let names = code(call, handle).and_then(|code| code.kernel_names()).filter(|_| !results.is_null());
    let Some(names) = names else { return call.forward() };
    // SAFETY: each name is a C string, and the program has room for this many.
    let find =
        |(index, name): (usize, &std::ffi::CString)| unsafe { kernel(call, results.add(index), handle, name.as_ptr()) };
    names.iter().take(room as usize).enumerate().try_for_each(find)
}

pub unsafe fn module(call: &Call, result: *mut CUmodule, handle: CUlibrary) -> Status {
    // SAFETY: the place is the program's, and is read only once the driver has written it.
    unsafe {
        let code = ask(call, handle, |library| call.driver.cuLibraryGetModule(result, library))?;
        if let Some(known) = code.zip(crate::contexts::current_handle(call.session)) {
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
    let ask = |address, size| ask(call, handle, |library| find(library, address, size)).map(drop).into();
    // SAFETY: the program passes null or a place for each, and a name.
    unsafe { find_variable(call.session, (code(call, handle), name), address, size, ask) }
}

/// Gives the program its own handle back, not the copy's.
pub unsafe fn of_kernel(call: &Call, result: *mut CUlibrary) -> Status {
    call.forward()?;
    // SAFETY: the driver has just written it.
    let result = unsafe { &mut *result };
    let handles = call.session.handles.lock();
    let is_instrumented =
        |library: &Library| library.instrumented_copies().iter().any(|code| code.loaded == Loaded::Library(*result));
    if let Some((&handle, _)) = handles.libraries.iter().find(|(_, library)| is_instrumented(library)) {
        *result = handle;
    }
    Ok(())
}
