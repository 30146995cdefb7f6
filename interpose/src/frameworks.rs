//! The frameworks that have pools of their own. By default those are turned off.

use std::ffi::{CStr, c_char};
use std::panic::catch_unwind;

use parking_lot::Mutex;
use ptxsan_driver::CUdevice;
use ptxsan_hooks::tensor_usage::{self, Usage};
use ptxsan_run_protocol::CACHING_ALLOCATORS;

use crate::backend::Backend;
use crate::process::CheckedProcess;

/// What Python has noted before the process used CUDA, which it may never do.
static NOTED: Mutex<Vec<(String, String)>> = Mutex::new(Vec::new());

/// Names each loaded framework whose caching allocator is on.
pub fn note(process: &CheckedProcess) {
    take_notes(process);
    let maps = String::from_utf8_lossy(&std::fs::read("/proc/self/maps").unwrap_or_default()).into_owned();
    for allocator in &CACHING_ALLOCATORS {
        let is_off = std::env::var_os(allocator.variable).is_some_and(|value| value == allocator.off);
        if !is_off && allocator.libraries.iter().any(|library| maps.contains(library)) {
            let advice = if allocator.is_off_by_default { "leave out --" } else { "pass --no-" };
            let reason = format!(
                "its caching allocator hides overflows between arrays and uses after free; {advice}caching-allocators"
            );
            process.reporter().unchecked_call(allocator.framework, &reason);
        }
    }
}

/// How the Python start-up module names in the summary what only it can see.
///
/// # Safety
/// Both are C strings.
#[unsafe(no_mangle)]
unsafe extern "C" fn ptxsan_note_unchecked(what: *const c_char, reason: *const c_char) {
    // SAFETY: as the caller promises.
    let [what, reason] = [what, reason].map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy().into_owned());
    NOTED.lock().push((what, reason));
    let _ =
        catch_unwind(|| CheckedProcess::started().inspect(|process| take_notes(process)).map(CheckedProcess::publish));
}

fn take_notes(process: &CheckedProcess) {
    NOTED.lock().drain(..).for_each(|(what, reason)| process.reporter().unchecked_call(&what, &reason));
}

/// What `torch.cuda.memory_allocated()` and its like read, in tensors and in bytes.
#[unsafe(no_mangle)]
extern "C" fn ptxsan_tensor_usage(device: CUdevice, usage: &mut [Usage; 2]) {
    *usage = tensor_usage::get(device);
}

/// Resets the peaks, or else the totals.
#[unsafe(no_mangle)]
extern "C" fn ptxsan_reset_tensor_usage(device: CUdevice, peaks: bool) {
    tensor_usage::reset(device, peaks);
}

/// Marks this thread's copies as those of an operator that runs on the host, with the bits of a `Staging`. 0 ends that.
#[unsafe(no_mangle)]
extern "C" fn ptxsan_stage_copies(staging: u32) {
    // SAFETY: the call takes no pointer.
    let _ = catch_unwind(|| Backend::get().map(|backend| unsafe { backend.driver().ptxsanStageCopies(staging) }));
}
