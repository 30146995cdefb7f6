//! One checked process, from its first hooked call to its end: what `ptxsan run` does with the hooks' findings.

use std::ops::Deref;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ptxsan_driver::{CUresult, Function, say};
use ptxsan_hooks::{Call, Context, Embedder, Request, Session, SessionOptions, Status};
use ptxsan_host_rt::{Drained, Error, Module, Runtime};
use ptxsan_run_protocol::{Journal, Plan};

use crate::backend::Backend;
use crate::launch_filter::Selection;
use crate::{api_errors, exit, late_frees, watcher};

/// The hooks' session, and the process's part in the run.
pub struct CheckedProcess {
    pub plan: &'static Plan,
    session: Session,
    selection: Option<Selection>,
    /// `None` once the summary is written.
    journal: Mutex<Option<Journal>>,
}

impl Deref for CheckedProcess {
    type Target = Session;

    fn deref(&self) -> &Session {
        &self.session
    }
}

static PROCESS: OnceLock<Option<CheckedProcess>> = OnceLock::new();
/// Set in a fork of a checked process. The session, like its contexts, stays the parent's alone.
static FORKED: AtomicBool = AtomicBool::new(false);

impl CheckedProcess {
    /// Starts the checks if need be. `None` for a process that is not to be checked.
    pub fn get() -> Option<&'static Self> {
        let backend = Backend::get()?;
        let start = || {
            Self::start(backend).unwrap_or_else(|why| {
                say(format_args!("cannot check this process: {why}"));
                exit::now(2)
            })
        };
        PROCESS.get_or_init(|| backend.plan.processes.includes_this_one().then(start));
        // The watcher keeps the time for `--stop-after`, also in a process that never makes a context.
        Self::started().inspect(|process| process.plan.stop.iter().for_each(|_| watcher::start()))
    }

    pub fn started() -> Option<&'static Self> {
        PROCESS.get()?.as_ref().filter(|_| !FORKED.load(Ordering::Relaxed))
    }

    fn start(backend: &'static Backend) -> Result<Self, Box<dyn std::error::Error>> {
        extern "C" fn in_fork() {
            FORKED.store(true, Ordering::Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, and the library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_fork)) };
        let plan = &backend.plan;
        let runtime = Runtime::new(backend.tables.legacy.clone(), plan.settings, Arc::new(plan.reporter()?))?;
        let journal = Mutex::new(Some(Journal::create(plan, &runtime.reporter)?));
        let options = SessionOptions {
            settings: plan.settings,
            cache: Some(plan.cache.clone()),
            dump_ptx: plan.dump_ptx.clone(),
            blocking_launches: plan.blocking_launches,
            stats: plan.stats,
            looks_for_leaks: plan.looks_for_leaks(),
            keeps_code_loaded: false,
            loads_on_demand: true,
            unknown_module: "its module has no PTX, or was loaded through a private interface",
        };
        let session = Session::new(&backend.tables, runtime, options, &Run);
        Ok(Self { plan, session, selection: Selection::of(&plan.launches)?, journal })
    }

    /// Lets `ptxsan run` know how things stand, in case this process gets no further.
    pub fn publish(&self) {
        if let Some(journal) = &mut *self.journal.lock() {
            journal.update(self.reporter());
        }
    }

    /// Ends the process if a kernel has aborted. In recover mode the program gets to see its own kernel's panic.
    pub fn exit_if_aborted(&self, drained: &Drained) {
        if drained.aborted && !(drained.panicked && self.plan.settings.recover) {
            self.abort();
        }
    }

    /// Deals with a kernel's failure, which is either our own trap or something that no check caught.
    pub fn kernel_failed(&self, context: &Context, code: CUresult) {
        let drained = context.sanitizer.drain();
        self.exit_if_aborted(&drained);
        // A failed `assert` may be what the program's test expects, and the driver has printed it.
        if code == CUresult::ASSERT && !drained.panicked {
            self.reporter()
                .unchecked_call("assert", "a kernel stopped at a failed assertion, and no work after it ran");
        }
        if !self.has_sticky_error.swap(true, Ordering::AcqRel) && code != CUresult::ASSERT && !drained.panicked {
            context.sanitizer.uncaught_fault(code);
            // A program whose kernel hangs is not written to go on.
            if code == CUresult::LAUNCH_TIMEOUT && self.driver.is_cpu_device() {
                self.abort();
            }
        }
    }

    /// Writes the summary and ends the process.
    pub fn abort(&self) -> ! {
        self.finish();
        exit::now(if self.reporter().summary().findings > 0 { self.plan.error_exitcode.into() } else { 2 })
    }

    /// Writes the summary, once.
    pub fn finish(&self) {
        // The lock is kept until all is written, so that a second thread does not end the process before then.
        let mut journal = self.journal.lock();
        if let Some(journal) = journal.take() {
            journal.finish(self.reporter(), self.plan);
        }
    }
}

/// `ptxsan run`, as the hooks call it back.
pub struct Run;

fn with_process(work: impl FnOnce(&'static CheckedProcess)) {
    CheckedProcess::started().map(work);
}

impl Embedder for Run {
    fn dispatch(request: &Request) -> CUresult {
        let Some(backend) = Backend::get() else { return CUresult::NO_DEVICE };
        match CheckedProcess::get() {
            None => request.forward(&backend.tables),
            Some(_) if exit::has_given_up() => CUresult::DEINITIALIZED,
            Some(process) => request.check(process, &backend.tables),
        }
    }

    fn before_hook(&self) {
        with_process(crate::pools::apply_deferred);
    }

    fn after_hook(&self, function: Function, status: CUresult) {
        let Some(process) = CheckedProcess::started() else { return };
        late_frees::note_call(function);
        if status.is_sticky() {
            process.contexts.poll(process);
            process.contexts.current_if_known(process).inspect(|context| process.kernel_failed(context, status));
        }
        api_errors::driver_call_ended(process, function, status);
        process.publish();
    }

    fn context_added(&self) {
        with_process(|process| {
            crate::frameworks::note(process);
            crate::ipc_exporters::look(process);
            process.runtime.check_host_accesses(after_host_access);
            watcher::start();
            exit::drain_before_driver_unloads();
            late_frees::watch_at_exit();
        });
    }

    fn take_reports(&self, context: &Context, is_idle: bool) {
        let drained = if is_idle { context.sanitizer.drain() } else { context.sanitizer.poll() };
        // The program may have waited for that launch, and be killed before the watcher's next look.
        if drained.has_unseen_pending {
            context.sanitizer.flush_pending();
        }
        with_process(|process| process.exit_if_aborted(&drained));
    }

    fn kernel_failed(&self, context: &Context, code: CUresult) {
        with_process(|process| process.kernel_failed(context, code));
    }

    fn call_failed(&self, error: &Error) {
        if let Error::Reported(_) = error {
            with_process(
                |process| if process.plan.settings.recover { api_errors::note_reported() } else { process.abort() },
            );
        }
    }

    fn launch_refused(&self, symbol: Option<&str>, description: String) {
        api_errors::note_launch(symbol, description);
    }

    fn launch(
        &self,
        call: &Call,
        context: &Arc<Context>,
        kernel: Option<(&Arc<Module>, &str)>,
        launch: &dyn Fn() -> Status,
    ) -> Status {
        match (CheckedProcess::started().and_then(|process| process.selection.as_ref()), kernel) {
            (None, _) => launch(),
            (Some(selection), None) => selection.check_everything(call).and_then(|()| launch()),
            (Some(selection), Some(kernel)) => selection.launch(call, context, kernel, launch),
        }
    }

    fn unsupported(&self, why: String) {
        crate::route::fail(why);
    }

    fn publish(&self) {
        with_process(CheckedProcess::publish);
    }
}

fn after_host_access(outcome: ptxsan_host_rt::Result<()>) {
    with_process(|process| {
        let _ = process.to_status(outcome);
        process.publish();
    });
}
