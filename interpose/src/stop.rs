//! A process's part in `--stop-after`. `ptxsan_run_protocol::Stop` has the protocol.
//!
//! The program's threads are still running, so no exit handler or destructor may run.

use std::ffi::{CStr, c_char, c_int, c_void};
use std::sync::mpsc::channel;
use std::time::Duration;

use ptxsan_host_rt::driver_code;
use ptxsan_run_protocol::Stop;

use crate::exit::stdout;
use crate::process::CheckedProcess;

/// How long a flush may take. A thread that waits for input holds the lock of its stream, and any may hold the GIL.
const FLUSH_PATIENCE: Duration = Duration::from_secs(2);

unsafe extern "C" {
    fn flockfile(stream: *mut libc::FILE);
}

#[used]
#[unsafe(link_section = ".init_array")]
static AT_LOAD: extern "C" fn() = {
    extern "C" fn listen() {
        if std::env::var_os(Stop::VARIABLE).is_some() {
            // SAFETY: the library is never unloaded, so the handler stays.
            unsafe { libc::signal(Stop::signal(), at_signal as *const () as libc::sighandler_t) };
        }
    }
    listen
};

extern "C" fn at_signal(_signal: c_int) {
    if CheckedProcess::started().is_none() {
        // This is not async-signal-safe, but the process is about to be killed, also if this hangs.
        flush();
        // SAFETY: neither call takes a pointer.
        unsafe {
            libc::raise(libc::SIGSTOP);
            libc::_exit(0)
        }
    }
}

/// Writes out what C and C++ have buffered. No other thread prints on `stdout` from then on.
fn flush() {
    // SAFETY: `stdout` is the C library's own stream. The symbols are `std::cout` and `std::ostream::flush()`, and the
    // stream is used only once it has a vtable, which is when it has been constructed.
    unsafe {
        flockfile(stdout);
        libc::fflush(stdout);
        let [cout, flush] = [c"_ZSt4cout", c"_ZNSo5flushEv"].map(|name| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
        if !cout.is_null() && !flush.is_null() && *cout.cast::<usize>() != 0 {
            std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*mut c_void)>(flush)(cout);
        }
        libc::fflush(std::ptr::null_mut());
    }
}

/// Writes out what Python's open files have buffered, if it is in the process. No other thread runs Python from then on.
fn flush_python() {
    const SCRIPT: &CStr = c"
import gc, _io
for file in gc.get_objects():
    try:
        if issubclass(type(file), _io._IOBase) and file.writable():
            file.flush()
    except Exception:
        pass
";
    type Function = unsafe extern "C" fn() -> c_int;
    // SAFETY: each type is that of CPython's header, and the script is run with the GIL held.
    unsafe {
        let names = [c"Py_IsInitialized", c"PyGILState_Ensure", c"PyRun_SimpleString"];
        let [is_initialized, take_gil, run] = names.map(|name| libc::dlsym(libc::RTLD_DEFAULT, name.as_ptr()));
        if ![is_initialized, take_gil, run].contains(&std::ptr::null_mut())
            && std::mem::transmute::<*mut c_void, Function>(is_initialized)() != 0
        {
            std::mem::transmute::<*mut c_void, Function>(take_gil)();
            std::mem::transmute::<*mut c_void, unsafe extern "C" fn(*const c_char) -> c_int>(run)(SCRIPT.as_ptr());
        }
    }
}

/// Runs `flush` in a thread that keeps its locks afterwards. With no thread to be had, the summary is still written.
fn in_time(flush: fn()) {
    let (flushed, has_flushed) = channel();
    let _ = std::thread::Builder::new().name("ptxsan-flush".into()).spawn(move || {
        flush();
        let _ = flushed.send(());
        loop {
            std::thread::park();
        }
    });
    let _ = has_flushed.recv_timeout(FLUSH_PATIENCE);
}

/// The stop, if its time has come.
pub fn due(process: &CheckedProcess) -> Option<Stop> {
    process.plan.stop.filter(|stop| stop.remaining().is_zero())
}

/// That long, or until the stop if that is sooner.
pub fn at_most(process: &CheckedProcess, time: Duration) -> Duration {
    process.plan.stop.map_or(time, |stop| stop.remaining().min(time))
}

/// Takes every report so far, without waiting for any kernel.
pub fn drain(process: &CheckedProcess) {
    process.contexts.for_each(|context| {
        // Our own stream is idle, but tells of a kernel that has failed.
        match context.sanitizer.enter().and_then(|entered| entered.wait()).map_err(|error| driver_code(&error)) {
            Err(code) if code.is_sticky() => process.kernel_failed(context, code),
            _ => process.exit_if_aborted(&context.sanitizer.drain()),
        }
    });
}

/// Ends the process, with its verdict on what has run.
pub fn now(process: &CheckedProcess, stop: Stop) -> ! {
    in_time(flush_python);
    in_time(flush);
    process.reporter().stop_after(stop.after);
    process.finish();
    stop.freeze();
    // SAFETY: the call takes no pointer.
    unsafe { libc::_exit(0) }
}
