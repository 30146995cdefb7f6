//! The table through which ptxsan calls a driver, be it NVIDIA's or the CPU device.

use std::ffi::{CStr, OsStr, c_char, c_int, c_uint, c_void};
use std::{fmt, mem, ptr};

use crate::*;

/// The name under which NVIDIA's driver is installed.
pub const LIBRARY_NAME: &str = "libcuda.so.1";

/// Why a driver library could not be used.
#[derive(Debug, thiserror::Error)]
pub enum LoadError {
    /// The loader refused it. The text is the loader's, and names the file.
    #[error("cannot load the CUDA driver: {0}")]
    Open(String),
    /// It is no driver, or one from before CUDA 12.
    #[error("{0} has no cuGetProcAddress_v2: ptxsan needs a driver for CUDA 12 or later")]
    TooOld(String),
}

/// A driver's functions. Each method is the function of that name in NVIDIA's manual, and returns
/// [`CUresult::NOT_SUPPORTED`] if the driver lacks it.
#[derive(Clone)]
pub struct Driver {
    get_proc_address: GetProcAddress,
    default_stream: DefaultStream,
    addresses: Box<[usize]>,
    /// The shared library that it was loaded from, if any.
    library: Option<&'static libloading::Library>,
}

impl Driver {
    /// Loads `libcuda.so.1` from the loader's search path. It does not call `cuInit`.
    pub fn load() -> Result<Self, LoadError> {
        Self::load_from(LIBRARY_NAME)
    }

    /// Loads the driver library at `path`, for the rest of the process's life. It does not call `cuInit`.
    pub fn load_from(path: impl AsRef<OsStr>) -> Result<Self, LoadError> {
        let path = path.as_ref();
        // SAFETY: a CUDA driver's initializers put no demand on the caller.
        let library = unsafe { libloading::Library::new(path) }.map_err(|error| LoadError::Open(error.to_string()))?;
        let library = &*Box::leak(Box::new(library));
        // SAFETY: `cuda.h` gives that symbol this signature.
        let entry = unsafe { library.get::<GetProcAddress>(b"cuGetProcAddress_v2\0") }
            .map_err(|_| LoadError::TooOld(path.display().to_string()))?;
        // SAFETY: it is a driver's own, and the library is never unloaded.
        Ok(Self { library: Some(library), ..unsafe { Self::new(*entry) } })
    }

    /// Fills the table, with the variants in which a null stream is the legacy stream.
    ///
    /// # Safety
    /// `get_proc_address` must behave as `cuGetProcAddress_v2`, and what it hands out must stay loaded.
    pub unsafe fn new(get_proc_address: GetProcAddress) -> Self {
        Self { get_proc_address, default_stream: DefaultStream::Legacy, addresses: Box::default(), library: None }
            .with_default_stream(DefaultStream::Legacy)
    }

    /// A second table of the same driver, with the variants for that default stream.
    pub fn with_default_stream(&self, default_stream: DefaultStream) -> Self {
        let addresses = Function::ALL.iter().map(|function| self.address_of(function.variant(default_stream)) as usize);
        Self { default_stream, addresses: addresses.collect(), ..*self }
    }

    /// What a null stream means in this table.
    pub fn default_stream(&self) -> DefaultStream {
        self.default_stream
    }

    /// The function that filled the table.
    pub fn get_proc_address(&self) -> GetProcAddress {
        self.get_proc_address
    }

    /// Asks the driver for any function, listed or not. Null if it has none.
    pub fn look_up(&self, name: &CStr, version: c_int, flags: u64) -> *mut c_void {
        let mut address = ptr::null_mut();
        let mut status = CUdriverProcAddressQueryResult::default();
        // SAFETY: `new` was promised a `cuGetProcAddress_v2`, and the pointers are valid.
        let result = unsafe { (self.get_proc_address)(name.as_ptr(), &mut address, version, flags, &mut status) };
        if result == CUresult::SUCCESS { address } else { ptr::null_mut() }
    }

    /// The driver's function for that entry point, or null.
    pub fn address_of(&self, variant: &Variant) -> *mut c_void {
        self.look_up(variant.name, variant.version, variant.default_stream.flags())
    }

    /// The function that the driver's library exports as `symbol`. Null if it has none, or the driver is no library.
    pub fn exported(&self, symbol: &str) -> *mut c_void {
        // SAFETY: the symbol is only taken for an address.
        let found = self.library.and_then(|library| unsafe { library.get::<*mut c_void>(symbol.as_bytes()) }.ok());
        found.map_or(ptr::null_mut(), |address| *address)
    }

    /// Whether the driver has that function.
    pub fn has(&self, function: Function) -> bool {
        self.addresses[function as usize] != 0
    }

    /// Whether the CPU device is behind this table.
    pub fn is_cpu_device(&self) -> bool {
        self.has(Function::ptxsanCtxGetExecutedInstructions)
    }

    /// Whether work for `stream` goes into a graph. A stream that cannot be asked counts too, since it runs nothing.
    ///
    /// # Safety
    /// `stream` is one that the program is about to give to the driver.
    pub unsafe fn is_captured(&self, stream: CUstream) -> bool {
        let mut status = CUstreamCaptureStatus::NONE;
        // SAFETY: `status` is valid for a write, and the caller answers for the stream.
        let asked = unsafe { self.cuStreamIsCapturing(stream, &mut status) };
        asked != CUresult::SUCCESS || status != CUstreamCaptureStatus::NONE
    }

    /// How many PTX instructions the context (null: the current one) has executed, once per active thread.
    /// It waits for the context's work. Only the CPU device knows.
    pub fn executed_instructions(&self, context: CUcontext) -> Option<u64> {
        let mut count = 0;
        // SAFETY: `count` is valid for a write, and the CPU device checks the handle.
        unsafe { self.ptxsanCtxGetExecutedInstructions(&mut count, context) }.ok().ok().map(|()| count)
    }
}

impl fmt::Debug for Driver {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Driver").field("default_stream", &self.default_stream).finish_non_exhaustive()
    }
}

macro_rules! methods {
    ($(fn $method:ident($($arg:ident: $ty:ty),*) = $name:ident $($version:literal $symbol:ident),+;)*) => {
        #[allow(non_snake_case, clippy::too_many_arguments)]
        impl Driver {$(
            #[doc = concat!("Calls `", stringify!($name), "`.")]
            ///
            /// # Safety
            /// The arguments must be as NVIDIA's manual demands.
            #[inline]
            pub unsafe fn $method(&self, $($arg: $ty),*) -> CUresult {
                type Entry = Option<unsafe extern "C" fn($($ty),*) -> CUresult>;
                // SAFETY: the address is null, or was handed out for the name and version that have this signature.
                match unsafe { mem::transmute::<usize, Entry>(self.addresses[Function::$method as usize]) } {
                    // SAFETY: the caller answers for the arguments.
                    Some(entry) => unsafe { entry($($arg),*) },
                    None => CUresult::NOT_SUPPORTED,
                }
            }
        )*}
    };
}
for_each_function!(methods);

#[cfg(test)]
mod tests {
    use super::*;

    unsafe extern "C" fn only_init(
        name: *const c_char,
        address: *mut *mut c_void,
        _version: c_int,
        _flags: u64,
        _status: *mut CUdriverProcAddressQueryResult,
    ) -> CUresult {
        extern "C" fn init(flags: c_uint) -> CUresult {
            CUresult(flags)
        }
        // SAFETY: `Driver::look_up` passes valid pointers.
        unsafe { *address = if CStr::from_ptr(name) == c"cuInit" { init as *mut c_void } else { ptr::null_mut() } };
        CUresult::SUCCESS
    }

    #[test]
    fn a_function_that_the_driver_lacks_is_an_error() {
        // SAFETY: `only_init` keeps the contract, and neither call takes a pointer.
        unsafe {
            let driver = Driver::new(only_init);
            assert_eq!(driver.cuInit(100).to_string(), "CUDA_ERROR_NO_DEVICE");
            assert_eq!(driver.cuCtxSynchronize(), CUresult::NOT_SUPPORTED);
            assert_eq!(driver.executed_instructions(CUcontext::NULL), None);
        }
    }

    #[test]
    fn a_library_that_is_missing_or_no_driver_is_named() {
        let missing = Driver::load_from("/nowhere/libcuda.so.1").unwrap_err().to_string();
        assert!(missing.contains("/nowhere/libcuda.so.1"), "{missing}");
        assert!(matches!(Driver::load_from("libm.so.6"), Err(LoadError::TooOld(name)) if name == "libm.so.6"));
    }
}
