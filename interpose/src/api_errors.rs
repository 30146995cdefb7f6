//! Calls that fail: findings with `--report-api-errors`, and else a warning for a launch that was refused.
//!
//! On the CPU device the runtime is ours. It tells of its own failed calls, so what it asks of the driver is not judged.
//! It also tells when the program reads its last error, and a refused launch that is known so is no warning. NVIDIA's
//! runtime tells nothing, so on a GPU only the driver's calls are seen.
#![allow(non_snake_case)]

use std::cell::RefCell;
use std::ffi::{c_char, c_int, c_uint, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};

use ptxsan_driver::*;
use ptxsan_hooks::unhooked;
use ptxsan_host_rt::{Name, RefusedLaunch, Report, Stack};
use ptxsan_run_protocol::ApiErrors;

use crate::backend::Backend;
use crate::process::CheckedProcess;

/// What is known of the failure of a thread's current call.
#[derive(Default)]
struct Failure {
    /// Whether ptxsan refused the call, with a report of its own.
    is_reported: bool,
    launch: Option<RefusedLaunch>,
}

#[derive(Default)]
struct Thread {
    failure: Failure,
    /// The warnings that the runtime's last error stands for.
    unread: Vec<Report>,
}

/// Does nothing once the thread's storage is gone.
fn with_thread<T: Default>(work: impl FnOnce(&mut Thread) -> T) -> T {
    thread_local! {
        static THREAD: RefCell<Thread> = RefCell::default();
    }
    THREAD.try_with(|thread| work(&mut thread.borrow_mut())).unwrap_or_default()
}

/// The current call fails because of a finding, which need not be told again.
pub fn note_reported() {
    with_thread(|thread| thread.failure.is_reported = true);
}

/// The current call is a launch that fails.
pub fn note_launch(symbol: Option<&str>, description: String) {
    with_thread(|thread| thread.failure.launch = Some(RefusedLaunch { kernel: symbol.map(Name::new), description }));
}

/// Whether a call that ends so is reported at all. A kernel's fault has been, unless it is a failed `assert`.
fn is_wanted(process: &CheckedProcess, call: &str, code: CUresult) -> bool {
    let is_no_error = [CUresult::SUCCESS, CUresult::NOT_READY, CUresult::DEINITIALIZED].contains(&code);
    let is_launch = ["LaunchKernel", "LaunchCooperativeKernel", "GraphLaunch"].iter().any(|part| call.contains(part));
    match process.plan.api_errors {
        _ if is_no_error => false,
        None => is_launch && !code.is_sticky(),
        Some(ApiErrors::No) => false,
        Some(_) => !code.is_sticky() || code == CUresult::ASSERT,
    }
}

/// Call it whenever a function of the driver returns to its caller.
pub fn driver_call_ended(process: &CheckedProcess, function: Function, code: CUresult) {
    if code == CUresult::SUCCESS {
        return;
    }
    let call = function.variant(DefaultStream::Legacy).name.to_string_lossy();
    // NVIDIA's runtime and libraries find things out by queries that fail.
    let may_be_implicit = process.plan.driver.is_some() && (call.contains("Get") || call == "cuCtxPopCurrent");
    let is_left_out = may_be_implicit && process.plan.api_errors == Some(ApiErrors::Explicit);
    let stack = (is_wanted(process, &call, code) && !is_left_out).then(Stack::capture);
    if process.plan.driver.is_none() && stack.as_ref().is_some_and(is_from_our_library) {
        return;
    }
    let failure = with_thread(|thread| std::mem::take(&mut thread.failure));
    if let Some(stack) = stack.filter(|_| !failure.is_reported) {
        submit(process, Report::of_failed_call(&call, (code, &code.to_string()), &stack, failure.launch));
    }
}

fn is_from_our_library(stack: &Stack) -> bool {
    let mut files = stack.libraries().filter_map(|path| path.file_name()?.to_str());
    let caller = files.find(|file| !file.starts_with("libcuda.so")).unwrap_or_default();
    caller.starts_with("libcudart.so") || caller.starts_with("libcublas")
}

pub fn runtime_call_failed(process: &CheckedProcess, symbol: &str, code: CUresult, name: &str) {
    let failure = with_thread(|thread| std::mem::take(&mut thread.failure));
    let call = symbol.trim_start_matches('_').trim_end_matches("_ptsz").trim_end_matches("_ptds");
    let is_wanted = process.plan.driver.is_none() && !failure.is_reported && is_wanted(process, call, code);
    let report = is_wanted.then(|| Report::of_failed_call(call, (code, name), &Stack::capture(), failure.launch));
    let warning = report.and_then(|report| submit(process, report));
    with_thread(|Thread { unread, .. }| {
        // The last error is replaced, so earlier ones can no longer be read.
        unread.retain(|earlier| warning.as_ref().is_some_and(|warning| warning.error == earlier.error));
        let Some(warning) = warning else { return };
        match unread.iter_mut().find(|known| (&known.frames, &known.kernel) == (&warning.frames, &warning.kernel)) {
            Some(known) => known.count += 1,
            None => unread.push(warning),
        }
    });
}

pub fn last_error_read(process: &CheckedProcess) {
    with_thread(|thread| std::mem::take(&mut thread.unread)).iter().for_each(|read| process.reporter().withdraw(read));
}

/// Gives the report back if it has become a warning. In abort mode, a finding ends the process.
fn submit(process: &CheckedProcess, report: Report) -> Option<Report> {
    if process.plan.api_errors.is_none() {
        return Some(report.into_warning()).filter(|warning| process.reporter().submit(warning));
    }
    if process.reporter().submit(&report) && !process.plan.settings.recover {
        process.abort();
    }
    None
}

fn observed(function: Function, per_thread: bool, forward: &dyn Fn(&Driver) -> CUresult) -> CUresult {
    let Some(backend) = Backend::get() else { return CUresult::NO_DEVICE };
    let default_stream = if per_thread { DefaultStream::PerThread } else { DefaultStream::Legacy };
    let _ = catch_unwind(|| {
        CheckedProcess::started().map(|process| unhooked::notice(process, function.variant(default_stream).symbol))
    });
    let code = forward(backend.tables.get(default_stream));
    if let Some(process) = (code != CUresult::SUCCESS).then(CheckedProcess::get).flatten() {
        let judged = catch_unwind(AssertUnwindSafe(|| driver_call_ended(process, function, code)));
        judged
            .map_or_else(|_| process.fail("internal error at a failed call; please report it"), |()| process.publish());
    }
    code
}

macro_rules! observers {
    ($(fn $method:ident($($arg:ident: $ty:ty),*) = $name:ident $($version:literal $symbol:ident),+;)*) => {
        fn observer(function: Function, per_thread: bool) -> *mut c_void {
            match function {$(
                Function::$method => {
                    unsafe extern "C" fn entry<const PER_THREAD: bool>($($arg: $ty),*) -> CUresult {
                        // SAFETY: the program answers for its arguments.
                        observed(Function::$method, PER_THREAD, &|driver| unsafe { driver.$method($($arg),*) })
                    }
                    if per_thread { entry::<true> as *mut c_void } else { entry::<false> as *mut c_void }
                }
            )*}
        }
    };
}
for_each_function!(observers);

/// For a function that has no hook, one that only sees how it ends, if the user has asked for that.
pub fn find(variant: &Variant) -> Option<*mut c_void> {
    let backend = Backend::get()?;
    let is_asked = matches!(backend.plan.api_errors, Some(ApiErrors::All | ApiErrors::Explicit));
    let is_public = !variant.symbol.starts_with("ptxsan") && variant.function != Function::cuGetExportTable;
    (is_asked && is_public && !backend.driver().address_of(variant).is_null())
        .then(|| observer(variant.function, variant.default_stream == DefaultStream::PerThread))
}
