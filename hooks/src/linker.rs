//! The driver's linker. It runs untouched; we keep its inputs, to stand in for the cubin when that is loaded.

use std::ffi::{c_char, c_void};
use std::sync::Arc;

use ptxsan_driver::CUlinkState;
use ptxsan_host_rt::Source;
use ptxsan_host_rt::cache::hash;
use rustc_hash::FxHashMap;

use crate::call::{Call, Status};
use crate::instrumentation;

/// The start of a static library. Its code is left for the driver to miss, if any of it is needed.
const ARCHIVE_MAGIC: &[u8] = b"!<arch>\n";

#[derive(Default)]
pub struct Links {
    open: FxHashMap<CUlinkState, Vec<Source>>,
    /// By the hash of the output, which programs are free to copy.
    complete: FxHashMap<u128, Arc<[Source]>>,
}

impl Links {
    /// What `output` was linked from, if it was.
    pub fn inputs_of(&self, output: &Source) -> Option<Arc<[Source]>> {
        if self.complete.is_empty() { None } else { self.complete.get(&hash(output.parts())).cloned() }
    }
}

fn add(call: &Call, state: CUlinkState, input: Source) {
    if !input.image().starts_with(ARCHIVE_MAGIC) {
        call.session.links.lock().open.entry(state).or_default().push(input);
    }
}

pub unsafe fn add_data(call: &Call, state: CUlinkState, data: *const c_void, size: usize) -> Status {
    call.forward()?;
    // SAFETY: the driver has just read as much.
    add(call, state, Source::from_bytes(unsafe { std::slice::from_raw_parts(data.cast(), size) }.to_vec()));
    Ok(())
}

pub unsafe fn add_file(call: &Call, state: CUlinkState, path: *const c_char) -> Status {
    call.forward()?;
    // SAFETY: the driver has just opened it.
    unsafe { instrumentation::from_file(path) }.into_iter().for_each(|input| add(call, state, input));
    Ok(())
}

pub unsafe fn complete(call: &Call, state: CUlinkState, output: *mut *mut c_void) -> Status {
    call.forward()?;
    // SAFETY: the program passes null or a place, where the driver has left an image that lives as long as `state`.
    if let Some(Ok(output)) = unsafe { output.as_ref().map(|&output| instrumentation::from_ptr(output)) } {
        let links = &mut *call.session.links.lock();
        links.complete.extend(links.open.get(&state).map(|inputs| (hash(output.parts()), inputs.as_slice().into())));
    }
    Ok(())
}

pub fn destroy(call: &Call, state: CUlinkState) -> Status {
    call.session.links.lock().open.remove(&state);
    call.forward()
}
