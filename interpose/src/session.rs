//! All that is known of one checked process, from its first hooked call to its end.

use std::fmt::Display;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};
use std::sync::{Arc, OnceLock};

use parking_lot::Mutex;
use ptxsan_driver::{CUresult, Driver};
use ptxsan_host_rt::{Drained, Error, Heap, Report, Reporter, driver_code};
use ptxsan_run_protocol::{Journal, Plan};

use crate::backend::{Backend, say};
use crate::call::Status;
use crate::contexts::{Context, Contexts, current_handle};
use crate::graphs::Graphs;
use crate::kernels::Handles;
use crate::linker::Links;
use crate::selection::Selection;

pub struct Session {
    pub plan: &'static Plan,
    pub driver: &'static Driver,
    pub heap: Arc<Heap>,
    pub contexts: Contexts,
    pub handles: Mutex<Handles>,
    pub links: Mutex<Links>,
    pub selection: Option<Selection>,
    /// The stream captures under way. While there is one, nothing may wait for a whole context.
    pub captures: AtomicUsize,
    pub graphs: Mutex<Graphs>,
    pub stream_pools: Mutex<crate::stream_memory::Pools>,
    /// Whether a kernel has failed.
    ruined: AtomicBool,
    /// `None` once the summary is written.
    journal: Mutex<Option<Journal>>,
}

static SESSION: OnceLock<Option<Session>> = OnceLock::new();
/// Set in a fork of a process that has a session. The session, like its contexts, stays the parent's alone.
static FORKED: AtomicBool = AtomicBool::new(false);

impl Session {
    /// Starts it if need be. `None` for a process that is not to be checked.
    pub fn get() -> Option<&'static Self> {
        let backend = Backend::get()?;
        let start = || {
            Self::start(backend).unwrap_or_else(|why| {
                say(format_args!("cannot check this process: {why}"));
                crate::exit::now(2)
            })
        };
        SESSION.get_or_init(|| backend.plan.processes.includes_this_one().then(start));
        // It must be there for the stop, also in a process that never makes a context.
        Self::started().inspect(|session| session.plan.stop.iter().for_each(|_| crate::watcher::start()))
    }

    pub fn started() -> Option<&'static Self> {
        SESSION.get()?.as_ref().filter(|_| !FORKED.load(Ordering::Relaxed))
    }

    fn start(backend: &'static Backend) -> Result<Self, Box<dyn std::error::Error>> {
        extern "C" fn in_fork() {
            FORKED.store(true, Ordering::Relaxed);
        }
        // SAFETY: the handler only stores to an atomic, and the library is never unloaded.
        unsafe { libc::pthread_atfork(None, None, Some(in_fork)) };
        let plan = &backend.plan;
        let heap = Heap::new(backend.driver.clone(), plan.settings, Arc::new(plan.reporter()?))?;
        let journal = Journal::create(plan, heap.reporter())?;
        heap.order().follow();
        Ok(Self {
            plan,
            driver: &backend.driver,
            heap,
            contexts: Contexts::default(),
            handles: Mutex::default(),
            links: Mutex::default(),
            selection: Selection::of(&plan.launches)?,
            captures: AtomicUsize::new(0),
            graphs: Mutex::default(),
            stream_pools: Mutex::default(),
            ruined: AtomicBool::new(false),
            journal: Mutex::new(Some(journal)),
        })
    }

    pub fn reporter(&self) -> &Reporter {
        self.heap.reporter()
    }

    pub fn is_capturing(&self) -> bool {
        self.captures.load(Ordering::Acquire) > 0
    }

    /// Records that ptxsan could not do its job.
    pub fn fail(&self, why: impl Display) {
        self.reporter().fail(why);
        self.publish();
    }

    /// Lets `ptxsan run` know how things stand, in case this process gets no further.
    pub fn publish(&self) {
        if let Some(journal) = &mut *self.journal.lock() {
            journal.update(self.reporter());
        }
    }

    /// The result as the program gets it. In abort mode, a report ends the process here.
    pub fn answer<T>(&self, result: ptxsan_host_rt::Result<T>) -> Status<T> {
        result.map_err(|error| {
            match error {
                Error::Reported(_) if self.plan.settings.recover => crate::api_errors::note_reported(),
                Error::Reported(_) => self.abort(),
                _ => {}
            }
            driver_code(&error)
        })
    }

    /// Ends the process if a kernel has aborted. In recover mode the program gets to see its own kernel's panic.
    pub fn heed(&self, drained: &Drained) {
        if drained.aborted && !(drained.panicked && self.plan.settings.recover) {
            self.abort();
        }
    }

    /// Deals with a kernel's failure, which is either our own trap or something that no check caught.
    pub fn explain_ruin(&self, code: CUresult) {
        self.contexts.poll(self);
        if let Some(context) = current_handle(self).and_then(|handle| self.contexts.known(handle)) {
            self.blame(&context, code);
        }
    }

    /// The same, where the kernel's context is known.
    pub fn blame(&self, context: &Context, code: CUresult) {
        let drained = context.sanitizer.drain();
        self.heed(&drained);
        // A failed `assert` is the program's own business, and the driver has printed it.
        if !self.ruined.swap(true, Ordering::AcqRel) && code != CUresult::ASSERT && !drained.panicked {
            context.sanitizer.uncaught_fault(code);
            // A program whose kernel hangs is not written to go on.
            if code == CUresult::LAUNCH_TIMEOUT && self.driver.is_cpu_device() {
                self.abort();
            }
        }
    }

    /// Runs `report`, unless the user does not want that, or a failed kernel gave the program no chance to clean up.
    pub fn look_for_leaks(&self, report: impl FnOnce() -> Vec<Report>) {
        if self.plan.looks_for_leaks() && !self.ruined.load(Ordering::Acquire) {
            report();
        }
    }

    /// Writes the summary and ends the process.
    pub fn abort(&self) -> ! {
        self.finish();
        crate::exit::now(if self.reporter().summary().findings > 0 { self.plan.error_exitcode.into() } else { 2 })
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
