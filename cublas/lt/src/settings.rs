//! Handles, versions, and the texts of statuses.

use std::ffi::c_char;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};

use ptxsan_cublas_core::{Status, export, functions, handle, put, version};

/// Kept only to be read back.
static CACHE_CAPACITY: AtomicUsize = AtomicUsize::new(8192);

functions! {
    fn cublasLtCreate(out: *mut u64) { put(out, 0).and_then(|()| put(out, handle::create()?)) }
    fn cublasLtDestroy(handle: u64) { handle::destroy(handle) }
    fn cublasLtGetProperty(property: u32, out: *mut u32) { put(out, version::property(NAME, property)?) }
    fn cublasLtHeuristicsCacheGetCapacity(out: *mut usize) { put(out, CACHE_CAPACITY.load(Relaxed)) }
    fn cublasLtHeuristicsCacheSetCapacity(capacity: usize) {
        CACHE_CAPACITY.store(capacity, Relaxed);
        Ok(())
    }

    // A program can do without a log, and gets none.
    fn cublasLtLoggerForceDisable() { Ok(()) }
    fn cublasLtLoggerOpenFile() { Ok(()) }
    fn cublasLtLoggerSetCallback() { Ok(()) }
    fn cublasLtLoggerSetFile() { Ok(()) }
    fn cublasLtLoggerSetLevel() { Ok(()) }
    fn cublasLtLoggerSetMask() { Ok(()) }
}

export!("cublasLtGetVersion", () -> usize { version::number(NAME) as usize });
export!("cublasLtGetCudartVersion", () -> usize { version::of_runtime(NAME) });
export!("cublasLtGetStatusName", (status: Status) -> *const c_char { status.texts()[0].as_ptr() });
export!("cublasLtGetStatusString", (status: Status) -> *const c_char { status.texts()[1].as_ptr() });
