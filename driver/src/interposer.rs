//! What ptxsan's runtime and its library can tell the interposer of `ptxsan run`, if that is in the process.
//!
//! A program's library may be of another release than the command. So a change to the table takes a new symbol.

use std::ffi::{c_char, c_uint};
use std::sync::LazyLock;

use crate::{CUmodule, CUresult, GetProcAddress};

/// The interposer's functions. Each text is a C string.
#[repr(C)]
pub struct Interposer {
    /// A call to the runtime has failed with this code, which has that name there.
    pub runtime_call_failed: unsafe extern "C" fn(call: *const c_char, code: CUresult, name: *const c_char),
    /// The program has been given the calling thread's last error.
    pub last_error_read: extern "C" fn(),
    /// The way to the driver behind the interposer, for a library that does its own checks.
    pub unchecked_driver: extern "C" fn() -> Option<GetProcAddress>,
    /// The library checks this module from now on.
    pub leave_module: extern "C" fn(module: CUmodule),
    /// The library has allocated this for the program, in the current context.
    pub allocated: extern "C" fn(base: u64, size: u64, kind: MemoryKind, flags: c_uint),
    /// The library has freed it.
    pub freed: extern "C" fn(base: u64),
    /// Takes a finding, as JSON, that the program never asked the library for. False if the process is not checked.
    pub submit: unsafe extern "C" fn(finding: *const c_char) -> bool,
}

/// The call that an allocation is from.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub enum MemoryKind {
    /// `cuMemAlloc`
    Device,
    /// `cuMemAllocManaged`
    Managed,
    /// `cuMemHostAlloc`
    Pinned,
}

impl Interposer {
    /// `None` outside `ptxsan run`.
    pub fn get() -> Option<&'static Self> {
        static FOUND: LazyLock<Option<&Interposer>> = LazyLock::new(|| {
            let process = libloading::os::unix::Library::this();
            // SAFETY: the interposer exports its table under this name, and is never unloaded.
            unsafe { process.get::<&Interposer>(b"PTXSAN_INTERPOSER_1\0") }.ok().map(|table| *table)
        });
        *FOUND
    }
}
