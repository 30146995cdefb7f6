//! A C entry point for each function in the driver's list, and the look-up that hands them out.
//!
//! An entry point converts its arguments to what the function of the same name in `api` asks for, and calls it.
//! Where `api` has no such function, the call fails by name.

use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ptxsan_driver::*;

use crate::argument::{FromC, Out};
use crate::{Result, api, require, thread, unsupported};

/// The CPU device's `cuGetProcAddress_v2`.
///
/// # Safety
/// `name` is null or a C string. `address` and `status` are null or valid for a write.
pub unsafe extern "C" fn get_proc_address(
    name: *const c_char,
    address: *mut *mut c_void,
    version: c_int,
    flags: u64,
    status: *mut CUdriverProcAddressQueryResult,
) -> CUresult {
    // SAFETY: the caller promises what the conversions need.
    let call = || unsafe { look_up(FromC::from_c(name)?, FromC::from_c(address)?, version, flags, Out::new(status)) };
    call().into()
}

/// The CPU device's functions, as a table.
pub fn driver() -> Driver {
    // SAFETY: it is a `cuGetProcAddress_v2`, and part of this program.
    unsafe { Driver::new(get_proc_address) }
}

pub fn look_up(
    name: &CStr,
    address: Out<*mut c_void>,
    version: c_int,
    flags: u64,
    status: Option<Out<CUdriverProcAddressQueryResult>>,
) -> Result {
    require(flags <= CU_GET_PROC_ADDRESS_PER_THREAD_DEFAULT_STREAM)?;
    if version > api::DRIVER_VERSION {
        address.set(std::ptr::null_mut())?;
        return Err(CUresult::INVALID_VALUE);
    }
    let found = Variant::look_up(name, version, flags);
    if let Some(status) = status {
        status.set(match (found, Variant::look_up(name, c_int::MAX, flags)) {
            (Some(_), _) => CUdriverProcAddressQueryResult::SUCCESS,
            (None, Some(_)) => CUdriverProcAddressQueryResult::VERSION_NOT_SUFFICIENT,
            (None, None) => CUdriverProcAddressQueryResult::SYMBOL_NOT_FOUND,
        })?;
    }
    address.set(found.map_or(std::ptr::null_mut(), entry_point))
}

fn enter(function: Function, per_thread: bool, call: &mut dyn FnMut() -> Result) -> CUresult {
    use Function::*;
    let needs_device = !matches!(
        function,
        cuInit | cuDriverGetVersion | cuGetErrorName | cuGetErrorString | cuGetProcAddress | cuGetProcAddress_v1
    ) && function != cuGetExportTable
        && !matches!(
            function,
            cuLogsRegisterCallback | cuLogsUnregisterCallback | cuLogsCurrent | cuLogsDumpToFile | cuLogsDumpToMemory
        );
    if needs_device && !api::is_initialized() {
        return CUresult::NOT_INITIALIZED;
    }
    if needs_device && thread::IN_HOST_FUNCTION.get() {
        return CUresult::NOT_PERMITTED;
    }
    thread::DEFAULT_STREAM.set(if per_thread { CUstream::PER_THREAD } else { CUstream::LEGACY });
    let result = catch_unwind(AssertUnwindSafe(call)).map_or(CUresult::UNKNOWN, CUresult::from);
    // Unfinished work is no failure, and the device's own functions are not the program's.
    if !matches!(result, CUresult::SUCCESS | CUresult::NOT_READY) && needs_device && function.name().starts_with("cu") {
        api::log_failure(function, result);
    }
    result
}

macro_rules! entry_points {
    ($(fn $method:ident($($arg:ident: $ty:ty),*) = $name:ident $($version:literal $symbol:ident),+;)*) => {
        #[allow(non_snake_case, dead_code, clippy::too_many_arguments)]
        mod missing {
            use super::*;
            $(pub fn $method($(_: $ty),*) -> Result {
                Err(unsupported(stringify!($name)))
            })*
        }

        #[allow(non_snake_case, unused_imports, unused_unsafe)]
        mod c {
            use super::*;
            $(pub unsafe extern "C" fn $method<const PER_THREAD: bool>($($arg: $ty),*) -> CUresult {
                use super::missing::*;
                enter(Function::$method, PER_THREAD, &mut || {
                    // A name that `api` has hides the one from `missing`.
                    use crate::api::*;
                    // SAFETY: the caller keeps to NVIDIA's manual, which is all that the conversions and `api` ask.
                    unsafe { $method($(FromC::from_c($arg)?),*) }
                })
            })*
        }

        fn entry_point(variant: &Variant) -> *mut c_void {
            match (variant.function, variant.default_stream) {
                $((Function::$method, DefaultStream::Legacy) => c::$method::<false> as *mut c_void,
                (Function::$method, DefaultStream::PerThread) => c::$method::<true> as *mut c_void,)*
            }
        }
    };
}
for_each_function!(entry_points);
