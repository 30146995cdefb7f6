//! One image as the driver has it, be it a module or a library, checked or not; and its tie to each context.

use std::collections::hash_map::Entry;
use std::ffi::{CStr, CString, c_char, c_uint, c_void};
use std::sync::Arc;

use parking_lot::Mutex;
use ptxsan_driver::{CUcontext, CUjit_option, CUlibrary, CUmodule, CUresult};
use ptxsan_host_rt::cache::hash;
use ptxsan_host_rt::{DriverCall, Error, Kernel, LINK_SYMBOL, Module, SiteTable, Source, driver_code, entry_module};
use rustc_hash::FxHashMap;

use crate::call::{Status, answer};
use crate::contexts::Context;
use crate::instrumentation::{self, Checked, Reason};
use crate::session::Session;
use crate::trace;

/// Options as the driver takes them: how many, which, and their values.
pub type Options<T> = (c_uint, *mut T, *mut *mut c_void);

/// # Safety
/// Both arrays are null or as long as the count says.
pub unsafe fn listed<T: Copy>((count, names, values): Options<T>) -> Vec<(T, usize)> {
    let count = if names.is_null() || values.is_null() { 0 } else { count as usize };
    // SAFETY: as the caller promises.
    (0..count).map(|index| unsafe { (*names.add(index), *values.add(index) as usize) }).collect()
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Loaded {
    Module(CUmodule),
    Library(CUlibrary),
}

pub struct LoadedImage {
    pub loaded: Loaded,
    /// The table of the checked PTX that was loaded, or why the image was loaded as it came.
    pub table: Result<Arc<SiteTable>, Reason>,
    /// Whether it is unchecked, and calls in-kernel `malloc` or `free`.
    pub uses_heap_unchecked: bool,
    extent: Extent,
    state: Mutex<State>,
}

/// How much of what is loaded it stands for. If not all, that is the image as it came.
enum Extent {
    All,
    Kernel(Arc<OnDemand>),
    Variables,
}

/// A checked kernel that the driver gets one entry at a time.
struct OnDemand {
    session: &'static Session,
    key: u128,
    ptx: String,
    table: Arc<SiteTable>,
    /// Those of its image, if it uses any.
    variables: Option<Arc<LoadedImage>>,
    jit: Jit,
}

impl OnDemand {
    fn load(&self, entry: &str) -> ptxsan_host_rt::Result<CUmodule> {
        let ptx = entry_module(&self.ptx, &self.table.imports, entry).map_err(|error| Error::Ptx(error.to_string()))?;
        let (key, mut status) = (hash([&self.key.to_le_bytes()[..], entry.as_bytes()]), CUresult::SUCCESS);
        trace!("loading the entry {entry}");
        let loaded = hand_over(self.session, key, ptx, |ptx| {
            let (driver, mut jit) = (self.session.driver, self.jit.clone());
            let (count, names, values) = jit.as_options();
            // SAFETY: the text is a C string, the arrays are as long as we say, and the result is valid for a write.
            answer(|module| unsafe { driver.cuModuleLoadDataEx(module, ptx.as_ptr().cast(), count, names, values) })
                .inspect_err(|&code| status = code)
        });
        if status.is_sticky() {
            status.of("cuModuleLoadDataEx")?;
        }
        loaded.map_err(Error::Ptx)
    }
}

/// What is known of an image that must be loaded as it came.
pub struct Refusal {
    pub why: Reason,
    uses_heap: bool,
}

impl Refusal {
    pub fn new(why: Reason, source: Option<&Source>) -> Self {
        Self { why, uses_heap: source.is_some_and(Source::uses_heap) }
    }
}

#[derive(Default)]
struct State {
    attached: FxHashMap<CUcontext, Attached>,
    /// Whether its unloading has begun. At exit, other threads may still be launching it.
    is_detached: bool,
}

struct Attached {
    module: Arc<Module>,
    kernels: FxHashMap<String, Arc<Kernel>>,
}

impl LoadedImage {
    pub fn new(loaded: Loaded, table: Result<Arc<SiteTable>, Refusal>) -> Arc<Self> {
        let uses_heap_unchecked = table.as_ref().is_err_and(|refusal| refusal.uses_heap);
        let table = table.map_err(|refusal| refusal.why);
        trace!(
            "{loaded:x?} is {}",
            table.as_ref().map_or_else(|why| format!("unchecked: {why}"), |_| "checked".into())
        );
        Arc::new(Self { loaded, table, uses_heap_unchecked, extent: Extent::All, state: Mutex::default() })
    }

    /// One kernel of `original`, whose entries are loaded from `checked` as they are needed.
    pub fn on_demand(
        session: &'static Session,
        original: Loaded,
        Checked { key, ptx, table }: Checked,
        variables: Option<Arc<Self>>,
        jit: Jit,
    ) -> Arc<Self> {
        let kernel = OnDemand { session, key, ptx, table: Arc::new(table), variables, jit };
        Self::part(original, kernel.table.clone(), Extent::Kernel(Arc::new(kernel)))
    }

    /// Those variables of `original` that `table` lists.
    pub fn variables(original: Loaded, table: SiteTable) -> Arc<Self> {
        Self::part(original, Arc::new(table), Extent::Variables)
    }

    fn part(loaded: Loaded, table: Arc<SiteTable>, extent: Extent) -> Arc<Self> {
        Arc::new(Self { loaded, table: Ok(table), uses_heap_unchecked: false, extent, state: Mutex::default() })
    }

    /// Whether the program's handle of its kernel is one without checks.
    pub fn is_on_demand(&self) -> bool {
        matches!(self.extent, Extent::Kernel(_))
    }

    pub fn has_symbol(&self, symbol: &str) -> bool {
        self.table.as_ref().is_ok_and(|table| table.symbols.iter().any(|known| known.name == symbol))
    }

    /// Has `load` load the checked form of `source`, which is `part` if that is given.
    pub fn load_checked(
        session: &Session,
        source: &Result<Source, Reason>,
        part: Result<Option<Checked>, Reason>,
        load: impl FnMut(&CStr) -> Status<Loaded>,
    ) -> Result<Arc<Self>, Refusal> {
        let source = source.as_ref().map_err(|why| Refusal::new(why.clone(), None))?;
        let attempt = || {
            let checked = part?.map_or_else(|| instrumentation::checked(session, source), |part| Ok(Some(part)))?;
            let Checked { key, ptx, table } = checked.ok_or("its module has no code")?;
            Ok(Self::new(hand_over(session, key, ptx, load)?, Ok(Arc::new(table))))
        };
        attempt().map_err(|why| Refusal::new(why, Some(source)))
    }

    /// The names of its kernels, without the entries that instrumenting added. `None` for unchecked code.
    pub fn kernel_names(&self) -> Option<Vec<CString>> {
        let kernels = &self.table.as_ref().ok()?.kernels;
        Some(kernels.iter().filter_map(|kernel| CString::new(kernel.name.as_str()).ok()).collect())
    }

    /// Ties checked code to `context`, so that its kernels find the shadow and its variables are in it.
    ///
    /// That loads it, so a kernel that is loaded on demand waits until it is needed.
    pub fn attach(&self, session: &Session, context: &Context) -> Status {
        if self.table.is_err() || self.is_on_demand() {
            Ok(())
        } else {
            self.with_attached(session, context, |_| Ok(()))
        }
    }

    /// A kernel of checked code, ready to launch in `context`.
    pub fn kernel(&self, session: &Session, context: &Context, symbol: &str) -> Status<Arc<Kernel>> {
        self.with_attached(session, context, |attached| {
            if let Some(known) = attached.kernels.get(symbol) {
                return Ok(known.clone());
            }
            let kernel = context.sanitizer.kernel(&attached.module, symbol)?;
            attached.kernels.insert(symbol.into(), kernel.clone());
            Ok(kernel)
        })
    }

    /// Its module in `context`, if it is attached there.
    pub fn module_in(&self, context: &Context) -> Option<Arc<Module>> {
        self.state.lock().attached.get(&context.handle).map(|attached| attached.module.clone())
    }

    fn with_attached<T>(
        &self,
        session: &Session,
        context: &Context,
        work: impl FnOnce(&mut Attached) -> ptxsan_host_rt::Result<T>,
    ) -> Status<T> {
        let State { attached, is_detached } = &mut *self.state.lock();
        let attached = match attached.entry(context.handle) {
            Entry::Occupied(known) => Ok(known.into_mut()),
            Entry::Vacant(new) => {
                if let Extent::Kernel(kernel) = &self.extent {
                    kernel.variables.iter().try_for_each(|variables| variables.attach(session, context))?;
                }
                self.attach_module(session, context)
                    .map(|module| new.insert(Attached { module, kernels: Default::default() }))
            }
        };
        attached.and_then(work).map_err(|error| {
            let code = driver_code(&error);
            if !code.is_sticky() && code != CUresult::DEINITIALIZED && !*is_detached {
                session.fail(format!("cannot prepare a checked module: {error}"));
            }
            code
        })
    }

    fn attach_module(&self, session: &Session, context: &Context) -> ptxsan_host_rt::Result<Arc<Module>> {
        let handle = match self.loaded {
            Loaded::Module(handle) => handle,
            Loaded::Library(library) => {
                let _entered = context.sanitizer.enter()?;
                let mut handle = CUmodule::NULL;
                // SAFETY: the library is loaded, and the result is valid for a write.
                unsafe { session.driver.cuLibraryGetModule(&mut handle, library) }.of("cuLibraryGetModule")?;
                handle
            }
        };
        // SAFETY: the module is this context's, and unloading it is hooked.
        let module = unsafe {
            match (&self.extent, self.table.clone().ok()) {
                (Extent::Kernel(kernel), Some(table)) => {
                    let (has_runtime, kernel) = (kernel.ptx.contains(LINK_SYMBOL), kernel.clone());
                    let load = Box::new(move |entry: &str| kernel.load(entry));
                    context.sanitizer.attach_on_demand(handle, table, has_runtime, load)
                }
                (Extent::Variables, Some(table)) => context.sanitizer.attach_variables(handle, table),
                (_, table) => context.sanitizer.attach(handle, table),
            }
        }?;
        trace!("{:x?} attached to {:x?} as {handle:x?}", self.loaded, context.handle);
        Ok(module)
    }

    /// Whether the variable could be given bounds, which takes checked code that is attached to the thread's context.
    fn adopt_variable(&self, session: &Session, symbol: &CStr, (address, size): (u64, usize)) -> bool {
        let Ok(context) = session.contexts.current(session) else { return false };
        let Some(module) = self.module_in(&context) else { return false };
        context.sanitizer.adopt_variable(&module, &symbol.to_string_lossy(), address, size as u64).is_ok()
    }

    /// The kernel in each context in which it has been made ready.
    pub fn kernels_named(&self, symbol: &str) -> Vec<(CUcontext, Arc<Kernel>)> {
        let attached = &self.state.lock().attached;
        attached.iter().filter_map(|(&context, one)| Some((context, one.kernels.get(symbol)?.clone()))).collect()
    }

    pub fn forget_context(&self, context: CUcontext) {
        self.state.lock().attached.remove(&context);
    }

    /// Takes the last reports of its kernels, before it is unloaded.
    pub fn detach(&self, session: &Session) {
        let mut state = self.state.lock();
        state.is_detached = true;
        let attached = std::mem::take(&mut state.attached);
        drop(state);
        for (handle, Attached { module, .. }) in attached {
            if let Some(context) = session.contexts.known(handle).filter(|context| !context.is_ending()) {
                context.settle(session);
                context.sanitizer.detach(&module);
            }
        }
    }
}

/// Those of the program's options that are plain numbers, and so can be applied to another load, also later.
#[derive(Clone, Default)]
pub struct Jit {
    names: Vec<CUjit_option>,
    values: Vec<usize>,
}

impl Jit {
    pub fn kept_of(options: &[(CUjit_option, usize)]) -> Self {
        let kept = [
            CUjit_option::MAX_REGISTERS,
            CUjit_option::THREADS_PER_BLOCK,
            CUjit_option::OPTIMIZATION_LEVEL,
            CUjit_option::GENERATE_LINE_INFO,
            CUjit_option::CACHE_MODE,
            CUjit_option::MIN_CTA_PER_SM,
            CUjit_option::MAX_THREADS_PER_BLOCK,
        ];
        let (names, values) = options.iter().copied().filter(|(name, _)| kept.contains(name)).unzip();
        Self { names, values }
    }

    pub fn as_options(&mut self) -> Options<CUjit_option> {
        match self.names.len() {
            0 => (0, std::ptr::null_mut(), std::ptr::null_mut()),
            count => (count as c_uint, self.names.as_mut_ptr(), self.values.as_mut_ptr().cast()),
        }
    }
}

/// Has `load` give checked PTX to the driver.
fn hand_over<T>(
    session: &Session,
    key: u128,
    mut ptx: String,
    mut load: impl FnMut(&CStr) -> Status<T>,
) -> Result<T, Reason> {
    loop {
        dump(session, key, &ptx);
        let text = CString::new(ptx.as_str()).map_err(|_| "its PTX holds a NUL")?;
        match load(&text) {
            Ok(loaded) => return Ok(loaded),
            // A compiler that made its own cubin may be newer than the driver, yet use nothing new.
            Err(CUresult::UNSUPPORTED_PTX_VERSION) if let Some(older) = older_version(&ptx) => ptx = older,
            Err(code) => {
                return Err(format!("the device refused its checked PTX with {code}{}", complaint(session, &text)));
            }
        }
    }
}

/// The first line of the compiler's log for PTX that was refused. A library is compiled too late to have a log.
fn complaint(session: &Session, ptx: &CStr) -> String {
    let mut log = [0u8; 1024];
    let mut names = [CUjit_option::ERROR_LOG_BUFFER, CUjit_option::ERROR_LOG_BUFFER_SIZE_BYTES];
    let mut values = [log.as_mut_ptr().cast(), (log.len() - 1) as *mut c_void];
    // SAFETY: the text is a C string, and the arrays and the log are as long as we say.
    let _ = unsafe {
        let (driver, text) = (session.driver, ptx.as_ptr().cast());
        answer(|module| driver.cuModuleLoadDataEx(module, text, 2, names.as_mut_ptr(), values.as_mut_ptr()))
            .map(|module| driver.cuModuleUnload(module))
    };
    let log = CStr::from_bytes_until_nul(&log).unwrap_or_default().to_string_lossy();
    log.lines().next().map(|line| format!(": {line}")).unwrap_or_default()
}

/// The text with the PTX version before its own, down to CUDA 12's first.
fn older_version(ptx: &str) -> Option<String> {
    let line = ptx.lines().find(|line| line.starts_with(".version "))?;
    let (major, minor) = line[".version ".len()..].trim().split_once('.')?;
    let older = match (major.parse::<u32>().ok()?, minor.parse::<u32>().ok()?) {
        (..8, _) | (8, 0) | (20.., _) => return None,
        (major, 0) => format!(".version {}.8", major - 1),
        (major, minor) => format!(".version {major}.{}", minor.min(10) - 1),
    };
    Some(ptx.replacen(line, &older, 1))
}

fn dump(session: &Session, key: u128, ptx: &str) {
    let Some(file) = session.options.dump_ptx.as_ref().map(|folder| folder.join(format!("{:016x}.ptx", key as u64)))
    else {
        return;
    };
    if let Err(error) = std::fs::write(&file, ptx) {
        session.fail(format!("cannot write {}: {error}", file.display()));
    }
}

/// Forwards the look-up of a variable in `code` through `find`, and makes the variable known if it is not yet.
///
/// # Safety
/// `address` and `size` are null or valid for a write, and `symbol` is a C string if `find` succeeds.
pub unsafe fn find_variable(
    session: &Session,
    (code, symbol): (Option<Arc<LoadedImage>>, *const c_char),
    address: *mut u64,
    size: *mut usize,
    find: impl FnOnce(*mut u64, *mut usize) -> CUresult,
) -> Status {
    if address.is_null() && size.is_null() {
        return find(address, size).ok();
    }
    let found: (u64, usize) = answer(|found: &mut (u64, usize)| find(&mut found.0, &mut found.1))?;
    // SAFETY: as the caller promises.
    let adopt = |code: Arc<LoadedImage>| code.adopt_variable(session, unsafe { CStr::from_ptr(symbol) }, found);
    if session.runtime.allocations.find(found.0).is_none() && !code.is_some_and(adopt) {
        session.contexts.cover(session, found.0, found.1 as u64);
    }
    // SAFETY: as the caller promises.
    unsafe {
        address.as_mut().into_iter().for_each(|address| *address = found.0);
        size.as_mut().into_iter().for_each(|size| *size = found.1);
    }
    Ok(())
}
