//! Spreads the work on a large module over the processor's cores. The result does not depend on how.

use std::cell::RefCell;
use std::sync::{LazyLock, Mutex, mpsc};
use std::thread;
use std::time::Duration;

use ptxsan_ptx::Module;

/// In a virtual machine, a thread takes as long to start and to join as this many statements take to instrument.
const STATEMENTS_FOR_A_THREAD: usize = 1500;
/// Parsing and planning are serial, so more gain little.
const MOST_THREADS: usize = 8;
const PATIENCE: Duration = Duration::from_millis(20);

/// Finding it reads several files.
static CORES: LazyLock<usize> = LazyLock::new(|| thread::available_parallelism().map_or(1, usize::from));

#[derive(Clone, Copy)]
pub(crate) struct Workers(usize);

/// Not while the caller is in a library's constructor: a new thread then waits for the loader's lock, to register the
/// destructors of its variables, and to join it would be a deadlock.
fn can_threads_run() -> bool {
    thread_local! {
        static WITH_DESTRUCTOR: RefCell<Vec<u8>> = const { RefCell::new(Vec::new()) };
    }
    let (started, has_started) = mpsc::channel();
    let probe = thread::Builder::new().spawn(move || WITH_DESTRUCTOR.with(|_| started.send(())));
    probe.is_ok() && has_started.recv_timeout(PATIENCE).is_ok()
}

impl Workers {
    pub fn for_module(module: &Module) -> Self {
        let statements: usize =
            module.functions().flat_map(|found| &found.body).map(|body| body.statements.len()).sum();
        let wanted = (statements / STATEMENTS_FOR_A_THREAD).min(MOST_THREADS);
        let count = if wanted < 2 { 1 } else { CORES.min(wanted) };
        Self(if count > 1 && can_threads_run() { count } else { 1 })
    }

    /// The results, in the order of the items.
    pub fn map<T, R: Send>(
        self,
        items: impl IntoIterator<Item = T, IntoIter: Send>,
        work: impl Fn(T) -> R + Sync,
    ) -> Vec<R> {
        let items = items.into_iter().enumerate();
        let (count, items) = (self.0.min(items.size_hint().1.unwrap_or(self.0)), Mutex::new(items));
        let next = || items.lock().ok()?.next();
        let share = || std::iter::from_fn(next).map(|(index, item)| (index, work(item))).collect::<Vec<_>>();
        let mut results = thread::scope(|scope| {
            let others: Vec<_> =
                (1..count).filter_map(|_| thread::Builder::new().spawn_scoped(scope, share).ok()).collect();
            let mut results = share();
            for other in others {
                results.extend(other.join().unwrap_or_else(|panic| std::panic::resume_unwind(panic)));
            }
            results
        });
        results.sort_by_key(|&(index, _)| index);
        results.into_iter().map(|(_, result)| result).collect()
    }
}
