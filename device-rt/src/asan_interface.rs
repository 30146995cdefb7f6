//! The check under the names and signatures that LLVM's AddressSanitizer pass calls.
//!
//! These know no site. The instrumenter turns a direct call to one into a call that does, so they run only when they
//! are called through a pointer. They return nothing, so the access that follows runs even after a report.

use ptxsan_abi::check::{Access, Operation, Space};

use crate::check::{__asan_fill, __asan_move, permits};

const fn siteless(operation: Operation, alignment: u64, recover: bool) -> Access {
    Access::new(Access::NO_SITE, operation, Space::Generic, alignment, recover)
}

macro_rules! sized_entry_points {
    ($($operation:ident $size:literal $abort:ident $recover:ident;)*) => {$(
        sized_entry_points!(@one $operation $size $abort false);
        sized_entry_points!(@one $operation $size $recover true);
    )*};
    (@one $operation:ident $size:literal $name:ident $recover:literal) => {
        #[doc = concat!("Checks ", $size, " bytes at a generic address.")]
        #[unsafe(no_mangle)]
        pub extern "C" fn $name(address: u64) {
            permits(address, $size, siteless(Operation::$operation, Access::asan_alignment($size), $recover), 0, 0);
        }
    };
}

sized_entry_points! {
    Read 1 __asan_load1 __asan_load1_noabort;
    Read 2 __asan_load2 __asan_load2_noabort;
    Read 4 __asan_load4 __asan_load4_noabort;
    Read 8 __asan_load8 __asan_load8_noabort;
    Read 16 __asan_load16 __asan_load16_noabort;
    Write 1 __asan_store1 __asan_store1_noabort;
    Write 2 __asan_store2 __asan_store2_noabort;
    Write 4 __asan_store4 __asan_store4_noabort;
    Write 8 __asan_store8 __asan_store8_noabort;
    Write 16 __asan_store16 __asan_store16_noabort;
}

macro_rules! range_entry_points {
    ($($operation:ident $name:ident $recover:literal;)*) => {$(
        /// Checks `size` bytes at a generic address of any alignment.
        #[unsafe(no_mangle)]
        pub extern "C" fn $name(address: u64, size: u64) {
            permits(address, size, siteless(Operation::$operation, 1, $recover), 0, 0);
        }
    )*};
}

range_entry_points! {
    Read __asan_loadN false;
    Read __asan_loadN_noabort true;
    Write __asan_storeN false;
    Write __asan_storeN_noabort true;
}

/// A checked `memcpy`.
///
/// # Safety
/// The ranges must be valid wherever the checks cannot tell.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __asan_memcpy(to: *mut u8, from: *const u8, size: u64) -> *mut u8 {
    // SAFETY: the caller's promise.
    unsafe { __asan_memmove(to, from, size) }
}

/// A checked `memmove`.
///
/// # Safety
/// The ranges must be valid wherever the checks cannot tell.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __asan_memmove(to: *mut u8, from: *const u8, size: u64) -> *mut u8 {
    // SAFETY: the caller's promise.
    unsafe { __asan_move(to, from, size, siteless(Operation::Write, 1, false), 0, 0) }
}

/// A checked `memset`.
///
/// # Safety
/// The range must be valid wherever the checks cannot tell.
#[unsafe(no_mangle)]
pub unsafe extern "C" fn __asan_memset(to: *mut u8, byte: i32, size: u64) -> *mut u8 {
    // SAFETY: the caller's promise.
    unsafe { __asan_fill(to, byte, size, siteless(Operation::Write, 1, false), 0, 0) }
}

/// LLVM calls this before a function that does not return, to unpoison the stack. No stack is poisoned here.
#[unsafe(no_mangle)]
pub extern "C" fn __asan_handle_no_return() {}
