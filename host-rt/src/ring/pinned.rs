//! Host memory that kernels write while the host reads it, and that outlasts a trap.
//!
//! The tests of interleavings put a model in the place of these accesses.

use std::ffi::c_void;
use std::sync::atomic::{Ordering, fence};

use ptxsan_driver::CU_MEMHOSTALLOC_DEVICEMAP;

use crate::context::Entered;
use crate::error::{DriverCall, Result};

/// Mapped, pinned memory that starts as zeros.
pub(crate) struct Pinned {
    pub host: *mut c_void,
    pub device: u64,
}

// SAFETY: it owns the memory, on which no thread has a special claim.
unsafe impl Send for Pinned {}

impl Pinned {
    pub fn new(entered: &Entered, size: usize) -> Result<Self> {
        let (mut host, mut device) = (std::ptr::null_mut(), 0);
        // SAFETY: both results are valid for a write, and the allocation has `size` bytes.
        unsafe {
            entered.driver().cuMemHostAlloc(&mut host, size, CU_MEMHOSTALLOC_DEVICEMAP).of("cuMemHostAlloc")?;
            host.cast::<u8>().write_bytes(0, size);
            entered.driver().cuMemHostGetDevicePointer(&mut device, host, 0).of("cuMemHostGetDevicePointer")?;
        }
        Ok(Self { host, device })
    }

    pub fn release(self, entered: &Entered) {
        // SAFETY: the pointer came from `cuMemHostAlloc`, and its owner is gone.
        let _ = unsafe { entered.driver().cuMemFreeHost(self.host) };
    }
}

/// Reads a word, before anything that follows.
///
/// # Safety
/// `at` must be an aligned word of live memory, which the device writes whole.
pub(crate) unsafe fn acquire<T>(at: *const T) -> T {
    // SAFETY: the caller's promise.
    let value = unsafe { at.read_volatile() };
    fence(Ordering::Acquire);
    value
}

/// Writes a word, after everything that went before.
///
/// # Safety
/// `at` must be an aligned word of live memory.
pub(crate) unsafe fn release<T>(at: *mut T, value: T) {
    fence(Ordering::Release);
    // SAFETY: the caller's promise.
    unsafe { at.write_volatile(value) };
}

/// Reads what the device has handed over.
///
/// # Safety
/// `at` must point into live memory that the device does not write meanwhile.
pub(crate) unsafe fn read_owned<T>(at: *const T) -> T {
    // SAFETY: the caller's promise.
    unsafe { at.read_volatile() }
}
