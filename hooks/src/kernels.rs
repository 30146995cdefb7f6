//! What the program's handles stand for. A launch may name a kernel by a `CUfunction` or by a `CUkernel`.

use std::ffi::{CStr, c_char};
use std::sync::Arc;

use ptxsan_driver::{CUcontext, CUfunction, CUkernel, CUlibrary, CUmodule};
use rustc_hash::FxHashMap;

use crate::call::{Call, Status};
use crate::contexts::{Context, current_handle};
use crate::image::{Loaded, LoadedImage};
use crate::parts::Parts;
use crate::preloading;

pub struct Named {
    pub code: Arc<LoadedImage>,
    pub symbol: String,
    /// `None` for a `CUkernel`, which runs in the context of its stream.
    pub context: Option<CUcontext>,
}

#[derive(Default)]
pub struct Handles {
    pub libraries: FxHashMap<CUlibrary, Arc<Parts>>,
    /// The modules that the driver has as they came, a library's or not.
    pub split_modules: FxHashMap<CUmodule, (Arc<Parts>, CUcontext)>,
    pub modules: FxHashMap<CUmodule, (Arc<LoadedImage>, CUcontext)>,
    pub kernels: FxHashMap<usize, Arc<Named>>,
}

impl Handles {
    pub fn forget_context(&mut self, context: CUcontext) {
        self.modules.retain(|_, (_, owner)| *owner != context);
        self.kernels.retain(|_, kernel| kernel.context != Some(context));
        self.split_modules.retain(|_, (_, owner)| *owner != context);
        self.libraries.values().flat_map(|parts| parts.made()).for_each(|code| code.forget_context(context));
    }

    /// The program's library that has a part which is loaded so.
    pub fn library_with(&self, loaded: Loaded) -> Option<CUlibrary> {
        self.libraries.iter().find(|(_, parts)| parts.has(loaded)).map(|(&library, _)| library)
    }

    pub fn forget_code(&mut self, loaded: Loaded) {
        self.modules.retain(|_, (code, _)| code.loaded != loaded);
        self.kernels.retain(|_, kernel| kernel.code.loaded != loaded);
    }
}

pub fn named(call: &Call, handle: usize) -> Option<Arc<Named>> {
    call.session.handles.lock().kernels.get(&handle).cloned()
}

/// # Safety
/// `symbol` is a C string.
pub unsafe fn remember(
    call: &Call,
    handle: usize,
    code: &Arc<LoadedImage>,
    symbol: *const c_char,
    context: Option<CUcontext>,
) {
    // SAFETY: as the caller promises.
    let symbol = unsafe { CStr::from_ptr(symbol) }.to_string_lossy().into();
    add(call, handle, Named { code: code.clone(), symbol, context });
}

fn add(call: &Call, handle: usize, kernel: Named) {
    let kernel = Arc::new(kernel);
    call.session.handles.lock().kernels.insert(handle, kernel.clone());
    preloading::note_look_up(call.session, &kernel);
}

pub unsafe fn function_of(call: &Call, function: *mut CUfunction, kernel: CUkernel) -> Status {
    call.forward()?;
    // SAFETY: the driver has just written it.
    let function = unsafe { *function };
    if let Some(kernel) = named(call, kernel.0).filter(|_| function.0 != kernel.0) {
        let context = current_handle(call.session);
        // A runtime may ask before each launch.
        let is_same = |old: Arc<Named>| {
            Arc::ptr_eq(&old.code, &kernel.code) && old.symbol == kernel.symbol && old.context == context
        };
        if !named(call, function.0).is_some_and(is_same) {
            let (code, symbol) = (kernel.code.clone(), kernel.symbol.clone());
            add(call, function.0, Named { code, symbol, context });
        }
    }
    Ok(())
}

/// Forwards a call that sets an attribute. The kernel's entries take it over when they are next used.
pub fn set_attribute(call: &Call, handle: usize) -> Status {
    call.forward()?;
    if let Some(Named { code, symbol, .. }) = named(call, handle).as_deref() {
        code.kernels_named(symbol).iter().for_each(|(_, kernel)| kernel.note_attribute());
    }
    Ok(())
}

/// Call it before an unchecked kernel can run, since that may wait for later work, or use the device heap.
pub fn expect_unchecked(call: &Call, context: &Context, kernel: Option<&Named>) {
    preloading::note_unchecked(call.session, kernel);
    if kernel.is_some_and(|kernel| kernel.code.uses_heap_unchecked) {
        context.sanitizer.expect_unchecked_heap_user();
    }
}

/// Lists a kernel that has been accepted for a launch, and that is not from checked code.
pub fn list_unchecked(call: &Call, handle: usize, kernel: Option<&Named>) {
    if let Some(Named { code, symbol, .. }) = kernel {
        return code.table.as_ref().err().into_iter().for_each(|why| call.session.reporter().unchecked(symbol, why));
    }
    let mut name = std::ptr::null();
    // SAFETY: the handle is a function or a kernel, and the driver's names are C strings.
    let name = unsafe {
        let as_function = call.driver.cuFuncGetName(&mut name, CUfunction(handle)).ok();
        let found = as_function.or_else(|_| call.driver.cuKernelGetName(&mut name, CUkernel(handle)).ok());
        if found.is_ok() && !name.is_null() { CStr::from_ptr(name).to_string_lossy() } else { "a kernel".into() }
    };
    call.session.reporter().unchecked(&name, call.session.options.unknown_module);
}
