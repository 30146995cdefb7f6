//! All that differs between `ptxsan run` and the `cust` feature.

use std::sync::Arc;

use ptxsan_driver::{CUcontext, CUmodule, CUresult, Function};
use ptxsan_host_rt::{Error, Module};

use crate::{Call, Context, Request, Status};

/// Whoever has put the hooks in front of a program. The hooks call it back to decide what becomes of a finding.
pub trait Embedder: Sync {
    /// Answers a call that has a hook, with [`Request::check`] or [`Request::forward`]. It must not panic.
    fn dispatch(request: &Request) -> CUresult
    where
        Self: Sized;

    /// A hook is about to run.
    fn before_hook(&self) {}

    /// A hook has returned `status`.
    fn after_hook(&self, function: Function, status: CUresult);

    /// Whether the context is to be checked.
    fn checks_context(&self, _context: CUcontext) -> bool {
        true
    }

    /// The checks of a new context have been set up.
    fn context_added(&self) {}

    /// The calling thread has loaded a module with checks.
    fn module_loaded(&self, _module: CUmodule) {}

    /// The context may have reports. `is_idle` says that all its work has ended.
    fn take_reports(&self, _context: &Context, _is_idle: bool) {}

    /// A wait for the context has ended with a sticky error.
    fn kernel_failed(&self, _context: &Context, _code: CUresult) {}

    /// The current call fails, for a reason that its error code cannot carry.
    fn call_failed(&self, error: &Error);

    /// The current call is a launch that the driver has refused.
    fn launch_refused(&self, _symbol: Option<&str>, _description: String) {}

    /// Decides when and whether a launch is made with checks, which `launch` does. `kernel` is `None` for a graph.
    fn launch(
        &self,
        call: &Call,
        context: &Arc<Context>,
        kernel: Option<(&Arc<Module>, &str)>,
        launch: &dyn Fn() -> Status,
    ) -> Status;

    /// Records that the program needs something that the CPU device lacks.
    fn unsupported(&self, why: String);

    /// The reporter's totals may have changed.
    fn publish(&self) {}
}
