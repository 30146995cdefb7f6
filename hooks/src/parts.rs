//! The checked code of an image that the driver has as it came. It is made in parts, each when it is first asked for.
//!
//! Most kernels are each a part of their own. The program's handle of such a kernel is the image's, and each of its entries
//! is loaded when a launch needs it. The variables stay in the image, and are a part too. Any other kernels and their
//! variables are one library of ours, the *rest*, and the program's handles of them are that library's. For an image that
//! cannot be split, the rest is the whole.

use std::ffi::{CStr, c_void};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ptxsan_driver::CUjit_option;
use ptxsan_host_rt::{Part, Source};
use rustc_hash::FxHashMap;

use crate::call::{Call, Status, answer};
use crate::image::{Jit, Loaded, LoadedImage, Options, Refusal};
use crate::instrumentation::{Reason, Separable};

pub struct Parts {
    pub original: Loaded,
    jit: Jit,
    /// Held while a part is made.
    input: Mutex<Input>,
    rest: OnceLock<Arc<LoadedImage>>,
    /// `None` if the image cannot be split.
    variables: OnceLock<Option<Arc<LoadedImage>>>,
    /// By symbol; `None` for a kernel of the rest.
    singles: Mutex<FxHashMap<String, Option<Arc<LoadedImage>>>>,
}

struct Input {
    source: Result<Source, Reason>,
    /// Not sought until it is needed, since that reads the whole image.
    separable: Option<Separable>,
}

impl Input {
    fn split(&mut self, call: &Call) -> Option<(&Separable, &Source)> {
        let source = self.source.as_ref().ok()?;
        if self.separable.is_none() {
            self.separable = Separable::new(call.session, source);
        }
        Some((self.separable.as_ref()?, source))
    }
}

impl Parts {
    pub fn new(original: Loaded, source: Result<Source, Reason>, separable: Option<Separable>, jit: Jit) -> Arc<Self> {
        let (input, (rest, variables, singles)) = (Mutex::new(Input { source, separable }), Default::default());
        Arc::new(Self { original, jit, input, rest, variables, singles })
    }

    /// Those that have been made.
    pub fn made(&self) -> Vec<Arc<LoadedImage>> {
        let others = self.rest.get().into_iter().chain(self.variables.get().into_iter().flatten());
        self.singles.lock().values().flatten().chain(others).cloned().collect()
    }

    /// Whether that is the image, or its rest.
    pub fn has(&self, loaded: Loaded) -> bool {
        loaded == self.original || self.rest.get().is_some_and(|rest| rest.loaded == loaded)
    }

    /// The part that has this kernel, if the image has it.
    pub fn with_kernel(&self, call: &Call, symbol: &str) -> Arc<LoadedImage> {
        self.single(call, symbol).unwrap_or_else(|| self.rest(call))
    }

    fn single(&self, call: &Call, symbol: &str) -> Option<Arc<LoadedImage>> {
        let mut input = self.input.lock();
        if let Some(known) = self.singles.lock().get(symbol) {
            return known.clone();
        }
        let (separable, source) = input.split(call)?;
        let code = match separable.checked(call.session, source, Part::Kernel(symbol)) {
            Ok(checked) => checked.map(|checked| {
                let variables = (!checked.table.imports.is_empty()).then(|| self.variables(call, separable, source));
                LoadedImage::on_demand(call.session, self.original, checked, variables.flatten(), self.jit.clone())
            }),
            Err(why) => Some(LoadedImage::new(self.original, Err(Refusal::new(why, Some(source))))),
        };
        self.singles.lock().insert(symbol.into(), code.clone());
        code
    }

    /// The part that has this variable, if the image has it.
    pub fn with_variable(&self, call: &Call, symbol: &str) -> Arc<LoadedImage> {
        let variables = self.variables.get().cloned().unwrap_or_else(|| {
            self.input.lock().split(call).and_then(|(separable, source)| self.variables(call, separable, source))
        });
        variables.filter(|it| it.has_symbol(symbol)).unwrap_or_else(|| self.rest(call))
    }

    fn variables(&self, call: &Call, separable: &Separable, source: &Source) -> Option<Arc<LoadedImage>> {
        let listed = || separable.checked(call.session, source, Part::Variables).ok().flatten();
        self.variables.get_or_init(|| Some(LoadedImage::variables(self.original, listed()?.table))).clone()
    }

    pub fn rest(&self, call: &Call) -> Arc<LoadedImage> {
        let make = || {
            let (session, mut input, mut jit) = (call.session, self.input.lock(), self.jit.clone());
            let part = input.split(call).map_or(Ok(None), |(it, source)| it.checked(session, source, Part::Rest));
            LoadedImage::load_checked(session, &input.source, part, |ptx| load_library(call, ptx, jit.as_options()))
                .unwrap_or_else(|refusal| LoadedImage::new(self.original, Err(refusal)))
        };
        self.rest.get_or_init(make).clone()
    }

    /// Whether the image's own list of its kernels is the one to go by. If not, the rest has them all.
    pub fn is_split(&self, call: &Call) -> bool {
        self.input.lock().split(call).is_some_and(|(separable, source)| separable.is_split(call.session, source))
    }

    /// Call it before the image is unloaded.
    pub fn unload(&self, call: &Call) {
        for part in self.made() {
            part.detach(call.session);
            call.session.handles.lock().forget_code(part.loaded);
            if let Loaded::Library(library) = part.loaded
                && part.loaded != self.original
            {
                // SAFETY: the library is ours. It fails only where the program's own call does too.
                let _ = unsafe { call.driver.cuLibraryUnload(library) };
            }
        }
        call.session.handles.lock().split_modules.retain(|_, (parts, _)| parts.original != self.original);
    }
}

fn load_library(call: &Call, ptx: &CStr, (count, names, values): Options<CUjit_option>) -> Status<Loaded> {
    let (driver, null) = (call.driver, std::ptr::null_mut::<c_void>());
    let context = call.session.contexts.current(call.session).ok();
    let _entered = context.as_ref().map(|context| context.sanitizer.enter());
    // SAFETY: the text is a C string, the arrays are as long as we say, and the results are valid for a write.
    unsafe {
        let library = answer(|library| {
            driver.cuLibraryLoadData(library, ptx.as_ptr().cast(), names, values, count, null.cast(), null.cast(), 0)
        })?;
        // Compiling it now leaves the way back to the image open.
        let compiled =
            context.as_ref().map_or(Ok(()), |_| answer(|module| driver.cuLibraryGetModule(module, library)).map(drop));
        compiled.map(|()| Loaded::Library(library)).inspect_err(|_| _ = driver.cuLibraryUnload(library))
    }
}
