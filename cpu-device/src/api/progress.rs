//! How far the running launches have got.

use std::sync::atomic::{AtomicU64, Ordering};

use super::function::KernelFunction;
use super::prelude::*;

struct Running {
    function: Arc<KernelFunction>,
    blocks: u64,
    done: AtomicU64,
}

/// Oldest first.
static RUNNING: Mutex<Vec<Arc<Running>>> = Mutex::new(Vec::new());

/// Keeps a launch in `RUNNING` until it is dropped.
pub(super) struct ProgressGuard(Arc<Running>);

impl ProgressGuard {
    pub(super) fn new(function: Arc<KernelFunction>, grid: [u32; 3]) -> Self {
        let blocks = grid.into_iter().map(u64::from).product();
        let running = Arc::new(Running { function, blocks, done: AtomicU64::new(0) });
        RUNNING.lock().push(running.clone());
        Self(running)
    }

    pub(super) fn blocks_done(&self) -> &AtomicU64 {
        &self.0.done
    }
}

impl Drop for ProgressGuard {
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
