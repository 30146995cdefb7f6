//! Handles and their settings, versions, and the texts of statuses.

use std::ffi::c_char;

use ptxsan_cublas_core::handle::{self, set, settings};
use ptxsan_cublas_core::{CUstream, Status, export, functions, put, require, version};

/// `CUBLAS_MATH_DISALLOW_REDUCED_PRECISION_REDUCTION` and the emulation flags go with any of the four modes.
const MATH_MODE_BITS: u32 = 31;

functions! {
    fn cublasCreate_v2(out: *mut u64) { put(out, 0).and_then(|()| put(out, handle::create()?)) }
    fn cublasDestroy_v2(handle: u64) { handle::destroy(handle) }

    fn cublasSetStream_v2(handle: u64, stream: CUstream) { set(handle, true, |all| all.stream = stream) }
    fn cublasGetStream_v2(handle: u64, out: *mut CUstream) { put(out, settings(handle)?.stream) }
    fn cublasSetPointerMode_v2(handle: u64, mode: u32) { set(handle, mode <= 1, |all| all.pointer_mode = mode) }
    fn cublasGetPointerMode_v2(handle: u64, out: *mut u32) { put(out, settings(handle)?.pointer_mode) }
    fn cublasSetAtomicsMode(handle: u64, mode: u32) { set(handle, mode <= 1, |all| all.atomics_mode = mode) }
    fn cublasGetAtomicsMode(handle: u64, out: *mut u32) { put(out, settings(handle)?.atomics_mode) }
    fn cublasSetMathMode(handle: u64, mode: u32) { set(handle, mode <= MATH_MODE_BITS, |all| all.math_mode = mode) }
    fn cublasGetMathMode(handle: u64, out: *mut u32) { put(out, settings(handle)?.math_mode) }
    fn cublasSetSmCountTarget(handle: u64, count: i32) {
        set(handle, count >= 0, |all| all.sm_count_target = count as u32)
    }
    fn cublasGetSmCountTarget(handle: u64, out: *mut u32) { put(out, settings(handle)?.sm_count_target) }
    fn cublasSetEmulationStrategy(handle: u64, kind: u32) {
        set(handle, kind <= 2, |all| all.emulation_strategy = kind)
    }
    fn cublasGetEmulationStrategy(handle: u64, out: *mut u32) { put(out, settings(handle)?.emulation_strategy) }
    // No routine of ours needs a workspace.
    fn cublasSetWorkspace_v2(handle: u64, workspace: u64, _: usize) {
        settings(handle).and(require(workspace.is_multiple_of(256), "workspace: it must be aligned to 256 bytes"))
    }

    fn cublasGetVersion_v2(_: u64, out: *mut u32) { put(out, version::number(NAME)) }
    fn cublasGetProperty(property: u32, out: *mut u32) { put(out, version::property(NAME, property)?) }

    // A program can do without a log, and gets none.
    fn cublasLoggerConfigure() { Ok(()) }
    fn cublasSetLoggerCallback() { Ok(()) }
    fn cublasGetLoggerCallback(out: *mut usize) { put(out, 0) }
}

export!("cublasGetCudartVersion", () -> usize { version::of_runtime(NAME) });
export!("cublasGetStatusName", (status: Status) -> *const c_char { status.texts()[0].as_ptr() });
export!("cublasGetStatusString", (status: Status) -> *const c_char { status.texts()[1].as_ptr() });
