//! The driver behind the interposer, and the plan of the run, both found at the first call.

use std::ffi::{CString, c_void};
use std::os::unix::ffi::OsStrExt;
use std::sync::{Arc, LazyLock};

pub use ptxsan_driver::say;
use ptxsan_driver::{DefaultStream, Driver, Variant};
use ptxsan_run_protocol::Plan;

/// Set this to have each look-up and hooked call logged on standard error.
const TRACE_VARIABLE: &str = "PTXSAN_TRACE";

pub struct Backend {
    pub plan: Plan,
    pub driver: Arc<Driver>,
    per_thread: Driver,
    /// The loader's handle of NVIDIA's library.
    library: Option<usize>,
}

impl Backend {
    /// `None` if there is no driver to be had, which has then been said.
    pub fn get() -> Option<&'static Self> {
        static BACKEND: LazyLock<Option<Backend>> =
            LazyLock::new(|| Backend::load().inspect_err(|why| say(format_args!("{why}"))).ok());
        BACKEND.as_ref()
    }

    fn load() -> Result<Self, String> {
        let plan = Plan::inherited()?;
        let (driver, library) = match &plan.driver {
            None => {
                ptxsan_cpu_device::on_unsupported(crate::route::fail);
                (ptxsan_cpu_device::driver(), None)
            }
            Some(path) => {
                // Its path has a slash, so the loader does not take it for us, though we share its soname.
                let driver = Driver::load_from(path).map_err(|error| error.to_string())?;
                let path = CString::new(path.as_os_str().as_bytes()).map_err(|error| error.to_string())?;
                // SAFETY: the path is a C string, and the library is loaded already.
                let library = unsafe { libc::dlopen(path.as_ptr(), libc::RTLD_LAZY | libc::RTLD_NOLOAD) };
                (driver, Some(library as usize).filter(|&handle| handle != 0))
            }
        };
        let per_thread = driver.with_default_stream(DefaultStream::PerThread);
        Ok(Self { plan, driver: Arc::new(driver), per_thread, library })
    }

    /// The table in which a null stream means that.
    pub fn table(&self, default_stream: DefaultStream) -> &Driver {
        match default_stream {
            DefaultStream::Legacy => &self.driver,
            DefaultStream::PerThread => &self.per_thread,
        }
    }

    /// The driver's own function for that entry point, or null.
    pub fn address_of(&self, variant: &Variant) -> *mut c_void {
        self.driver.look_up(variant.name, variant.version, variant.default_stream.flags())
    }

    /// The driver's own function that is exported as `symbol`, or null.
    pub fn exported(&self, symbol: &str) -> *mut c_void {
        match (self.library, CString::new(symbol)) {
            // SAFETY: the handle is never closed, and the name is a C string.
            (Some(library), Ok(symbol)) => unsafe { libc::dlsym(library as *mut c_void, symbol.as_ptr()) },
            _ => std::ptr::null_mut(),
        }
    }
}

pub fn is_tracing() -> bool {
    static TRACING: LazyLock<bool> = LazyLock::new(|| std::env::var_os(TRACE_VARIABLE).is_some_and(|on| on != "0"));
    *TRACING
}

macro_rules! trace {
    ($($text:tt)*) => {
        if crate::backend::is_tracing() {
            // SAFETY: `gettid` has no preconditions.
            let thread = unsafe { libc::gettid() };
            crate::backend::say(format_args!("[{thread}] {}", format_args!($($text)*)));
        }
    };
}
pub(crate) use trace;
