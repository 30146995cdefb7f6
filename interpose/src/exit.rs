//! The end of a process, in two steps.
//!
//! The last kernels must be waited for while the driver still works, so that step is an `atexit` handler that is
//! registered after the driver's own. Leaks and the summary must come after every static destructor, since those free
//! memory too. So that step is registered as the library loads, before any of them, and needs no driver.

use std::ffi::{c_int, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::mpsc::{RecvTimeoutError, channel};
use std::time::Duration;

use crate::process::CheckedProcess;
use ptxsan_hooks::trace;

/// How long an exit waits for kernels that the program did not. One may be meant to run for ever.
const PATIENCE: Duration = Duration::from_secs(10);

static GAVE_UP: AtomicBool = AtomicBool::new(false);

/// Whether the process is ending with a kernel still running. No call is passed on then, since it might wait.
pub fn has_given_up() -> bool {
    GAVE_UP.load(Ordering::Acquire)
}

unsafe extern "C" {
    pub static stdout: *mut libc::FILE;

    /// Unlike `atexit`, it is not tied to this library, and so is not run early with the library's destructors.
    fn on_exit(handler: extern "C" fn(c_int, *mut c_void), argument: *mut c_void) -> c_int;
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn register() {
        // SAFETY: the library is never unloaded, so the handler stays.
        unsafe { on_exit(conclude, std::ptr::null_mut()) };
    }
    register
};

fn in_own_process(step: fn(&'static CheckedProcess)) {
    let _ = catch_unwind(|| CheckedProcess::started().map(step));
}

/// Has the contexts settled at exit, before the handlers that the driver has registered so far.
pub fn drain_before_driver_unloads() {
    extern "C" fn settle() {
        trace!("exit begins");
        in_own_process(|process| {
            if !has_given_up() {
                settle_in_time(process);
            }
            crate::watcher::stop();
        });
    }
    // SAFETY: the library is never unloaded, so the handler stays.
    unsafe { libc::atexit(settle) };
}

fn settle_in_time(process: &'static CheckedProcess) {
    let (hangs_up, ended) = channel::<()>();
    let waiter = std::thread::Builder::new().name("ptxsan-exit".into()).spawn(move || {
        let _ = catch_unwind(AssertUnwindSafe(|| process.contexts.settle_all(process)));
        drop(hangs_up);
        // If the exit began with the end of the last thread, this one's end would start another.
        loop {
            std::thread::park();
        }
    });
    if waiter.is_err() {
        process.contexts.settle_all(process);
    } else if ended.recv_timeout(PATIENCE) == Err(RecvTimeoutError::Timeout) {
        GAVE_UP.store(true, Ordering::Release);
        process.contexts.for_each(|context| process.exit_if_aborted(&context.sanitizer.drain()));
        let why = format!(
            "kernels were still running {} s after the program ended, so the rest of them was not checked, and leaks \
             were not looked for",
            PATIENCE.as_secs()
        );
        process.reporter().unchecked_call("exit", &why);
    }
}

extern "C" fn conclude(_status: c_int, _argument: *mut c_void) {
    in_own_process(|process| {
        trace!("exit ends");
        if has_given_up() {
            return process.finish();
        }
        process.contexts.settle_all(process);
        crate::frameworks::note(process);
        process.look_for_leaks(|| process.runtime.checks.report_leaks());
        process.contexts.for_each(|context| process.look_for_leaks(|| context.sanitizer.report_device_heap_leaks()));
        process.runtime.quarantine.report_unused_memory();
        process.finish();
    });
}

/// Ends the process with no handlers run, but with what it has printed.
pub fn now(status: c_int) -> ! {
    // SAFETY: `stdout` is the C library's own stream.
    unsafe {
        libc::fflush(stdout);
        libc::_exit(status)
    }
}
