//! The functions that ptxsan's own runtime and library call. `ptxsan_driver::Interposer` says what each is for.

use std::ffi::{CStr, c_char, c_uint};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ptxsan_driver::{CUmodule, CUresult, GetProcAddress, Interposer, MemoryKind};
use ptxsan_host_rt::{Memory, Owner, Stack};

use crate::api_errors;
use crate::backend::Backend;
use crate::process::CheckedProcess;

#[unsafe(no_mangle)]
static PTXSAN_INTERPOSER_1: Interposer =
    Interposer { runtime_call_failed, last_error_read, unchecked_driver, leave_module, allocated, freed, submit };

/// `None` if the process is not checked.
fn in_process<T>(work: impl FnOnce(&'static CheckedProcess) -> T) -> Option<T> {
    let process = CheckedProcess::started()?;
    let done = catch_unwind(AssertUnwindSafe(|| (work(process), process.publish()).0));
    done.inspect_err(|_| process.fail("internal error in a call from ptxsan's runtime or library; please report it"))
        .ok()
}

unsafe extern "C" fn runtime_call_failed(call: *const c_char, code: CUresult, name: *const c_char) {
    // SAFETY: both are C strings.
    let [call, name] = [call, name].map(|text| unsafe { CStr::from_ptr(text) }.to_string_lossy());
    in_process(|process| api_errors::runtime_call_failed(process, &call, code, &name));
}

extern "C" fn last_error_read() {
    in_process(api_errors::last_error_read);
}

extern "C" fn unchecked_driver() -> Option<GetProcAddress> {
    let why = "it checks some of the program's work itself, and the reports that it returns are not counted here";
    in_process(|process| process.reporter().unchecked_call("ptxsan's library", why));
    Some(Backend::get()?.driver().get_proc_address())
}

extern "C" fn leave_module(module: CUmodule) {
    in_process(|process| ptxsan_hooks::leave_to_library(process, module));
}

/// Kernels that the run checks may be given this memory too.
extern "C" fn allocated(base: u64, size: u64, kind: MemoryKind, flags: c_uint) {
    let memory = match kind {
        MemoryKind::Device => Memory::Device,
        MemoryKind::Managed => Memory::Managed(flags),
        MemoryKind::Pinned => Memory::Pinned(flags),
    };
    in_process(|process| {
        let register = |context: std::sync::Arc<ptxsan_hooks::Context>| {
            context.sanitizer.register(base, size, memory, Owner::Program, Stack::capture())
        };
        if let Ok(Err(error)) = process.contexts.current(process).map(register) {
            process.fail(format!("cannot keep track of what ptxsan's library allocates: {error}"));
        }
    });
}

extern "C" fn freed(base: u64) {
    in_process(|process| process.runtime.allocations.forget_freed(base, Stack::capture()));
}

unsafe extern "C" fn submit(finding: *const c_char) -> bool {
    // SAFETY: it is a C string.
    let finding = unsafe { CStr::from_ptr(finding) }.to_string_lossy();
    in_process(|process| process.reporter().submit_json(&finding)).is_some()
}
