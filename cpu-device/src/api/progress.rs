//! How far the running launches have got, and where one was that had to be stopped.

use std::sync::atomic::{AtomicU64, Ordering};

use super::function::Entry;
use super::prelude::*;
use crate::exec::{Fault, Place};

struct Running {
    function: Arc<Entry>,
    blocks: u64,
    done: AtomicU64,
}

/// Oldest first.
static RUNNING: Mutex<Vec<Arc<Running>>> = Mutex::new(Vec::new());

/// Lists a launch for as long as it lives.
pub(super) struct Listing(Arc<Running>);

impl Listing {
    pub(super) fn new(function: Arc<Entry>, grid: [u32; 3]) -> Self {
        let blocks = grid.into_iter().map(u64::from).product();
        let running = Arc::new(Running { function, blocks, done: AtomicU64::new(0) });
        RUNNING.lock().push(running.clone());
        Self(running)
    }

    pub(super) fn blocks_done(&self) -> &AtomicU64 {
        &self.0.done
    }
}

impl Drop for Listing {
    fn drop(&mut self) {
        RUNNING.lock().retain(|other| !Arc::ptr_eq(other, &self.0));
    }
}

pub unsafe fn ptxsanGetRunningKernel(name: Out<c_char>, capacity: usize, done: Out<u64>, blocks: Out<u64>) -> Result {
    let running = RUNNING.lock().first().cloned().ok_or(CUresult::NOT_FOUND)?;
    done.set(running.done.load(Ordering::Relaxed))?;
    blocks.set(running.blocks)?;
    // SAFETY: the caller says how much room there is.
    unsafe { name.set_text(capacity, &running.function.kernel().name) }
}

pub(super) fn note_stopped(context: &Context, function: &Entry, fault: &Fault) {
    let line = |&Place { activity, ref stack, threads, block, thread }: &Place| {
        let lines = stack.iter().map(|(_, line)| *line).collect();
        StoppedThreads { threads, block, thread, lines, activity: activity.to_string() }.to_line()
    };
    if !fault.places.is_empty() && context.health().is_ok() {
        let places: String = fault.places.iter().map(line).collect();
        let texts = [&function.kernel().name, function.loaded.text(), &places];
        context.stopped.get_or_init(|| texts.map(|text| CString::new(text.trim_end_matches('\0')).unwrap_or_default()));
    }
}

pub unsafe fn ptxsanCtxGetStoppedThreads(texts: *mut *const c_char, context: Arc<Context>) -> Result {
    let stopped = context.stopped.get().ok_or(CUresult::NOT_FOUND)?;
    // SAFETY: the caller passes room for three pointers.
    unsafe { Out::from_c(texts.cast()) }?.set(stopped.each_ref().map(|text| text.as_ptr()))
}
