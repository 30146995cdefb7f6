//! A thread that takes reports while the program makes no calls.
//!
//! Without it, a program that spins on a flag which an aborted kernel was to set would hang and say nothing, and one
//! that is killed at a time limit would take its reports with it. The thread also keeps the time for `--stop-after`.

use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::Once;
use std::time::Duration;

use parking_lot::Mutex;

use crate::process::CheckedProcess;
use crate::stop;

const INTERVAL: Duration = Duration::from_millis(200);

/// Held during each look at the rings.
static STOPPED: Mutex<bool> = Mutex::new(false);

pub fn start() {
    static STARTED: Once = Once::new();
    // The thread inherits a mask that keeps the program's signals away from it.
    // SAFETY: zeros are a valid signal set, and the caller's mask is put back.
    STARTED.call_once(|| unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        // Reports are still taken at calls if there is no thread to be had.
        let _ = std::thread::Builder::new().name("ptxsan".into()).spawn(watch);
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
    });
}

/// Returns once the thread will touch the driver no more.
pub fn stop() {
    *STOPPED.lock() = true;
}

/// After `pthread_exit` in `main`, a process ends with its last thread, which must not be this one.
fn main_thread_has_ended() -> bool {
    let status = std::fs::read("/proc/self/status").unwrap_or_default();
    status.split(|&byte| byte == b'\n').any(|line| line.starts_with(b"State:\tZ"))
}

fn watch() {
    let Some(process) = CheckedProcess::started() else { return };
    loop {
        std::thread::sleep(stop::at_most(process, INTERVAL));
        let (stopped, due) = (STOPPED.lock(), stop::due(process));
        if *stopped && process.plan.stop.is_none() || main_thread_has_ended() {
            return;
        }
        let look = || if due.is_some() { stop::drain(process) } else { take_reports(process) };
        if !*stopped && catch_unwind(AssertUnwindSafe(look)).is_err() {
            return process.fail("internal error while taking reports; please report it");
        }
        if let Some(due) = due {
            stop::now(process, due);
        }
        process.publish();
    }
}

fn take_reports(process: &CheckedProcess) {
    process.contexts.poll(process);
    process.contexts.for_each(|context| drop(context.sanitizer.flush_pending()));
}
