//! Being NVTX's tool, through which pools describe themselves.
//!
//! NVTX loads the one library that `NVTX_INJECTION64_PATH` names, and lets it fill in a table of functions. That is
//! this library, which passes everything on to the one that the user had named.

mod memory;
mod permissions;

use std::ffi::{CStr, CString, c_int, c_void};
use std::os::unix::ffi::OsStringExt;
use std::sync::atomic::{AtomicUsize, Ordering};

use ptxsan_run_protocol::NEXT_NVTX_VARIABLE;

use ptxsan_driver::say;

const MEMORY_MODULE: u16 = 1;
/// The high byte of the extension's version, which changes when its layouts do.
const MAJOR_VERSION: u16 = 1;
/// How many of its slots we fill.
const SLOTS: usize = 17;

#[repr(C)]
struct ModuleInfo {
    _versions: [u16; 2],
    module: u16,
    compatibility: u16,
    segment_count: usize,
    segments: *const Segment,
}

#[repr(C)]
struct Segment {
    _id: usize,
    slot_count: usize,
    slots: *mut usize,
}

/// The other tool's function for each slot that we fill, or 0.
static NEXT: [AtomicUsize; SLOTS] = [const { AtomicUsize::new(0) }; SLOTS];

/// Passes a call on to the other tool, and gives its result, which means something only if the function has one.
fn pass_on_all(slot: usize, [domain, first, second, third]: [usize; 4]) -> Option<usize> {
    // SAFETY: the tool has put a function in the slot that takes at most four integers or pointers. They and its result
    // travel in registers, so it does not mind those that it lacks.
    let next: Option<extern "C" fn(usize, usize, usize, usize) -> usize> =
        unsafe { std::mem::transmute(NEXT[slot].load(Ordering::Acquire)) };
    next.map(|next| next(domain, first, second, third))
}

/// The same, for a function that takes a domain and one more word.
fn pass_on(slot: usize, domain: usize, argument: usize) -> Option<usize> {
    pass_on_all(slot, [domain, argument, 0, 0])
}

/// Has the user's own tool set itself up. `None` if there is none, or it lacks this entry point.
fn start_next(entry: &CStr, argument: *const c_void) -> Option<c_int> {
    let path = CString::new(std::env::var_os(NEXT_NVTX_VARIABLE)?.into_vec()).ok()?;
    // SAFETY: both are C strings, and NVTX's entry points take one pointer.
    unsafe {
        let library = libc::dlopen(path.as_ptr(), libc::RTLD_LAZY);
        if library.is_null() {
            say(format_args!("warning: cannot load the NVTX tool {path:?}"));
            return None;
        }
        let start: Option<extern "C" fn(*const c_void) -> c_int> =
            std::mem::transmute(libc::dlsym(library, entry.as_ptr()));
        start.map(|start| start(argument))
    }
}

/// Ranges and marks are nothing to us. With 0, NVTX turns them into no-ops.
#[unsafe(no_mangle)]
extern "C" fn InitializeInjectionNvtx2(export_tables: *const c_void) -> c_int {
    start_next(c"InitializeInjectionNvtx2", export_tables).unwrap_or(0)
}

#[unsafe(no_mangle)]
unsafe extern "C" fn InitializeInjectionNvtxExtension(info: *const ModuleInfo) -> c_int {
    let started = start_next(c"InitializeInjectionNvtxExtension", info.cast()).unwrap_or(0);
    // SAFETY: NVTX passes its description of a module.
    let info = unsafe { &*info };
    if info.module != MEMORY_MODULE || info.segment_count == 0 {
        return started;
    }
    if info.compatibility >> 8 != MAJOR_VERSION {
        say(format_args!("warning: NVTX's memory annotations of version {:#x} are not read", info.compatibility));
        return started;
    }
    // SAFETY: the first segment has that many slots, which are the tool's to fill.
    let slots = unsafe { std::slice::from_raw_parts_mut((*info.segments).slots, (*info.segments).slot_count) };
    if started == 0 {
        slots.fill(0);
    }
    for ((slot, ours), next) in slots.iter_mut().zip(memory::functions()).zip(&NEXT) {
        // The lowest numbers are NVTX's marks for a slot with no function.
        next.store(if *slot < 16 { 0 } else { *slot }, Ordering::Release);
        *slot = ours as usize;
    }
    1
}
