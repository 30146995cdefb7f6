//! What nvcc's generated code registers before `main`: fatbins, and the host addresses that stand for their kernels
//! and variables. Registering calls no driver; a fatbin is loaded when one of its names is first used.

use std::collections::BTreeMap;
use std::ffi::CString;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::{Mutex, RwLock};

use crate::prelude::*;

struct Binary {
    /// The address of the fatbin's wrapper.
    image: usize,
    library: Mutex<Option<CUlibrary>>,
    /// The address of the host pointer through which each `__managed__` variable is reached, and its name.
    managed: Mutex<Vec<(usize, CString)>>,
    managed_in_use: AtomicBool,
}

struct Symbol {
    binary: Arc<Binary>,
    name: CString,
    kernel: Mutex<Option<CUkernel>>,
}

/// By host address, then by binary: a template's kernel is registered by each binary that uses it.
type Symbols = RwLock<BTreeMap<(usize, usize), Arc<Symbol>>>;

static BINARIES: RwLock<BTreeMap<usize, Arc<Binary>>> = RwLock::new(BTreeMap::new());
static KERNELS: Symbols = RwLock::new(BTreeMap::new());
static VARIABLES: Symbols = RwLock::new(BTreeMap::new());
static MANAGED_LOST: AtomicBool = AtomicBool::new(false);

fn binary(handle: usize) -> Option<Arc<Binary>> {
    BINARIES.read().get(&handle).cloned()
}

fn add(symbols: &Symbols, handle: usize, host: usize, name: &CStr) {
    if let Some(binary) = binary(handle) {
        symbols
            .write()
            .insert((host, handle), Arc::new(Symbol { binary, name: name.into(), kernel: Mutex::default() }));
    }
}

fn find(symbols: &Symbols, host: usize) -> Option<Arc<Symbol>> {
    symbols.read().range((host, 0)..=(host, usize::MAX)).next().map(|(_, symbol)| symbol.clone())
}

impl Binary {
    fn library(&self, cu: &Driver) -> Result<CUlibrary> {
        let mut slot = self.library.lock();
        if let Some(library) = *slot {
            return Ok(library);
        }
        let (mut option, mut value) = (CUlibraryOption::BINARY_IS_PRESERVED, std::ptr::without_provenance_mut(1));
        let image = self.image as *const c_void;
        // SAFETY: the image is part of the program until it is unregistered, and there is one option.
        let library =
            unsafe { ask!(cu.cuLibraryLoadData(image, null_mut(), null_mut(), 0, &mut option, &mut value, 1)) }?;
        Ok(*slot.insert(library))
    }

    fn place_managed_variables(&self, cu: &Driver, handle: usize) -> Result {
        for (pointer, name) in self.managed.lock().iter() {
            let library = self.library(cu)?;
            // SAFETY: `pointer` is the program's pointer to the variable, registered for us to set.
            let address = unsafe {
                cu.cuLibraryGetManaged(*pointer as *mut CUdeviceptr, null_mut(), library, name.as_ptr()).ok()?;
                *(*pointer as *const usize)
            };
            add(&VARIABLES, handle, address, name);
        }
        self.managed_in_use.store(true, Ordering::Relaxed);
        Ok(())
    }
}

/// The kernel that `function` stands for. What is not registered may be a kernel's handle already.
pub fn kernel(cu: &Driver, function: usize) -> Result<CUkernel> {
    require(function != 0, INVALID_DEVICE_FUNCTION)?;
    let Some(symbol) = find(&KERNELS, function) else { return Ok(CUkernel(function)) };
    let mut slot = symbol.kernel.lock();
    if let Some(kernel) = *slot {
        return Ok(kernel);
    }
    let library = symbol.binary.library(cu)?;
    // SAFETY: the name is a C string.
    let kernel = unsafe { ask!(cu.cuLibraryGetKernel(library, symbol.name.as_ptr())) }?;
    Ok(*slot.insert(kernel))
}

/// The same in the current context.
pub fn function(cu: &Driver, function: usize) -> Result<CUfunction> {
    let kernel = kernel(cu, function)?;
    // SAFETY: `ask!` passes a valid pointer.
    let found = unsafe { ask!(cu.cuKernelGetFunction(kernel)) };
    found.map_err(|error| if error == CUresult::INVALID_HANDLE { INVALID_DEVICE_FUNCTION } else { error })
}

/// The host address that stands for `function` of the current context; the handle itself if none does.
pub fn host_address(cu: &Driver, function: CUfunction) -> usize {
    // SAFETY: `ask!` passes a valid pointer.
    let is_wanted = |kernel| unsafe { ask!(cu.cuKernelGetFunction(kernel)) } == Ok(function);
    let kernels = KERNELS.read();
    kernels
        .iter()
        .find(|(_, symbol)| symbol.kernel.lock().is_some_and(is_wanted))
        .map_or(function.0, |((host, _), _)| *host)
}

/// The device address and the size of the variable that `host` stands for.
pub fn variable(cu: &Driver, host: usize) -> Result<(CUdeviceptr, usize)> {
    let symbol = find(&VARIABLES, host).ok_or(INVALID_SYMBOL)?;
    let (library, mut size) = (symbol.binary.library(cu)?, 0);
    // SAFETY: the pointers are valid, and the name is a C string.
    let address = unsafe { ask!(cu.cuLibraryGetGlobal(&mut size, library, symbol.name.as_ptr())) };
    Ok((address.map_err(|error| if error == CUresult::NOT_FOUND { INVALID_SYMBOL } else { error })?, size))
}

/// A reset ends the managed variables, and generated code asks for them only once.
pub fn lose_managed_variables() {
    MANAGED_LOST.store(true, Ordering::Relaxed);
}

pub fn restore_managed_variables(cu: &Driver) {
    if MANAGED_LOST.swap(false, Ordering::Relaxed) {
        let binaries = BINARIES.read().clone();
        for (handle, binary) in binaries.iter().filter(|(_, binary)| binary.managed_in_use.load(Ordering::Relaxed)) {
            let _ = note(binary.place_managed_variables(cu, *handle).into());
        }
    }
}

// The registering functions have more parameters, which say nothing that the fatbin does not.
export! {
    fn __cudaRegisterFatBinary(image: usize) -> usize {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let (library, managed, managed_in_use) = Default::default();
        let handle = NEXT.fetch_add(1, Ordering::Relaxed);
        BINARIES.write().insert(handle, Arc::new(Binary { image, library, managed, managed_in_use }));
        handle
    }

    fn __cudaRegisterFatBinaryEnd(_: usize) {}

    fn __cudaRegisterFunction(handle: usize, host: usize, _: usize, name: *const c_char) {
        // SAFETY: generated code passes a string literal.
        add(&KERNELS, handle, host, unsafe { CStr::from_ptr(name) });
    }

    fn __cudaRegisterVar(handle: usize, host: usize, _: usize, name: *const c_char) {
        // SAFETY: generated code passes a string literal.
        add(&VARIABLES, handle, host, unsafe { CStr::from_ptr(name) });
    }

    fn __cudaRegisterManagedVar(handle: usize, pointer: usize, _: usize, name: *const c_char) {
        // SAFETY: generated code passes a string literal.
        let name = unsafe { CStr::from_ptr(name) };
        binary(handle).inspect(|binary| binary.managed.lock().push((pointer, name.into())));
    }

    fn __cudaInitModule(handle: usize) -> c_char {
        let binary = || binary(handle).ok_or(CUresult::NOT_INITIALIZED);
        let mut place = || binary()?.place_managed_variables(context(DefaultStream::Legacy)?, handle);
        (crate::export::call("__cudaInitModule\0", &mut place) == CUresult::SUCCESS) as c_char
    }

    fn __cudaUnregisterFatBinary(handle: usize) {
        let Some(binary) = BINARIES.write().remove(&handle) else { return };
        for symbols in [&KERNELS, &VARIABLES] {
            symbols.write().retain(|&(_, owner), _| owner != handle);
        }
        if let Some(library) = binary.library.lock().take()
            && let Ok(cu) = driver(DefaultStream::Legacy)
        {
            // SAFETY: the handle is the driver's own. At exit there is nobody to tell of an error.
            let _ = unsafe { cu.cuLibraryUnload(library) };
        }
    }
}
