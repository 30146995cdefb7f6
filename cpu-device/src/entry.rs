//! The way in.

use std::ffi::{c_char, c_int, c_void};

use ptxsan_driver::{CUdriverProcAddressQueryResult, CUresult};

/// The CPU device's `cuGetProcAddress_v2`.
///
/// # Safety
/// As for `cuGetProcAddress_v2`.
pub unsafe extern "C" fn get_proc_address(
    _name: *const c_char,
    _address: *mut *mut c_void,
    _version: c_int,
    _flags: u64,
    _status: *mut CUdriverProcAddressQueryResult,
) -> CUresult {
    CUresult::NOT_FOUND
}

/// The CPU device's functions, as a table.
pub fn driver() -> ptxsan_driver::Driver {
    // SAFETY: it is a `cuGetProcAddress_v2`, and part of this program.
    unsafe { ptxsan_driver::Driver::new(get_proc_address) }
}
