//! The functions that work before `cuInit`.

use std::collections::BTreeMap;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use super::prelude::*;
pub use crate::entry::look_up as cuGetProcAddress;

pub const DRIVER_VERSION: c_int = 13000;

static INITIALIZED: AtomicBool = AtomicBool::new(false);
/// Whether this process is a fork of one that had called `cuInit`. Its queues have lost their threads.
static FORKED: AtomicBool = AtomicBool::new(false);

pub fn is_initialized() -> bool {
    INITIALIZED.load(Ordering::Relaxed) && !FORKED.load(Ordering::Relaxed)
}

pub fn cuInit(flags: c_uint) -> Result {
    require(flags == 0)?;
    if FORKED.load(Ordering::Relaxed) {
        return Err(CUresult::NOT_INITIALIZED);
    }
    memory()?;
    if !INITIALIZED.swap(true, Ordering::Relaxed) {
        extern "C" fn in_child() {
            FORKED.store(true, Ordering::Relaxed);
        }
        // SAFETY: the handler only stores to an atomic.
        unsafe { libc::pthread_atfork(None, None, Some(in_child)) };
    }
    Ok(())
}

pub fn cuDriverGetVersion(version: Out<c_int>) -> Result {
    version.set(DRIVER_VERSION)
}

fn error_text(error: CUresult, which: usize, out: Out<*const c_char>) -> Result {
    static TEXTS: LazyLock<BTreeMap<u32, [CString; 2]>> = LazyLock::new(|| {
        let texts = |code| {
            let words = CUresult(code).name()?.replace("SUCCESS", "no error").replace('_', " ").to_lowercase();
            Some((code, [CString::new(CUresult(code).to_string()).ok()?, CString::new(words).ok()?]))
        };
        (0..=CUresult::UNKNOWN.0).filter_map(texts).collect()
    });
    let found = TEXTS.get(&error.0);
    out.set(found.map_or(std::ptr::null(), |texts| texts[which].as_ptr()))?;
    require(found.is_some())
}

pub fn cuGetErrorName(error: CUresult, name: Out<*const c_char>) -> Result {
    error_text(error, 0, name)
}

pub fn cuGetErrorString(error: CUresult, text: Out<*const c_char>) -> Result {
    error_text(error, 1, text)
}

pub fn cuGetProcAddress_v1(name: &CStr, address: &mut *mut c_void, version: c_int, flags: u64) -> Result {
    // SAFETY: a reference is valid for a write.
    cuGetProcAddress(name, unsafe { Out::from_c(&raw mut *address) }?, version, flags, None)?;
    if address.is_null() { Err(CUresult::NOT_FOUND) } else { Ok(()) }
}

pub fn cuGetExportTable(table: Out<*const c_void>, _: *const CUuuid) -> Result {
    static ONCE: std::sync::Once = std::sync::Once::new();
    ONCE.call_once(|| {
        say("the CPU device does not support cuGetExportTable, which NVIDIA's own runtime and libraries need: \
             start the program with `ptxsan run`, or run it on a GPU");
    });
    table.set(std::ptr::null())?;
    Err(CUresult::NOT_SUPPORTED)
}
