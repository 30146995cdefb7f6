//! Every access to memory that other threads or the host may touch meanwhile.
//!
//! None orders anything by itself; the fences do. The tests of interleavings put a model in this module's place.
//!
//! # Safety
//! Each function takes an aligned pointer into memory that the host keeps for as long as the module runs.

use core::arch::asm;
use core::sync::atomic::{AtomicU32, AtomicU64, Ordering::Relaxed};

#[inline(always)]
pub unsafe fn load<T: Copy>(at: *const T) -> T {
    // SAFETY: see the module.
    unsafe { at.read_volatile() }
}

#[inline(always)]
pub unsafe fn store<T: Copy>(at: *mut T, value: T) {
    // SAFETY: see the module.
    unsafe { at.write_volatile(value) }
}

/// [`store`], to a word that nobody else may touch until the protocol hands it over.
pub use store as store_owned;

macro_rules! atomics {
    ($($name:ident: $atomic:ident($number:ty).$method:ident;)*) => {$(
        /// Returns the earlier value.
        #[inline(always)]
        pub unsafe fn $name(at: *mut $number, value: $number) -> $number {
            // SAFETY: see the module.
            unsafe { $atomic::from_ptr(at) }.$method(value, Relaxed)
        }
    )*};
}

atomics! {
    swap32: AtomicU32(u32).swap;
    add32: AtomicU32(u32).fetch_add;
    swap: AtomicU64(u64).swap;
    add: AtomicU64(u64).fetch_add;
    raise: AtomicU64(u64).fetch_max;
    or: AtomicU64(u64).fetch_or;
}

/// Stores `new` if it finds `old`, and returns what it found.
#[inline(always)]
pub unsafe fn exchange(at: *mut u64, old: u64, new: u64) -> u64 {
    // SAFETY: see the module.
    unsafe { AtomicU64::from_ptr(at) }.compare_exchange(old, new, Relaxed, Relaxed).unwrap_or_else(|found| found)
}

/// Orders this thread's earlier accesses before its later ones, for the host too.
#[inline(always)]
pub fn fence_system() {
    // SAFETY: a fence only orders accesses.
    unsafe { asm!("membar.sys;", options(nostack)) };
}

/// The same, for the device's other threads.
#[inline(always)]
pub fn fence_device() {
    // SAFETY: a fence only orders accesses.
    unsafe { asm!("membar.gl;", options(nostack)) };
}
