//! What the driver keeps for each host thread.
//!
//! None of it has a destructor: the main thread's run before static destructors and `atexit` handlers, which
//! still call the driver.

use std::cell::Cell;
use std::collections::BTreeMap;

use parking_lot::Mutex;
use ptxsan_driver::{CUcontext, CUstream, CUstreamCaptureMode};

thread_local! {
    /// What a null stream means in the call that is under way.
    pub static DEFAULT_STREAM: Cell<CUstream> = const { Cell::new(CUstream::LEGACY) };
    pub static IN_HOST_FUNCTION: Cell<bool> = const { Cell::new(false) };
    pub static CAPTURE_MODE: Cell<CUstreamCaptureMode> = const { Cell::new(CUstreamCaptureMode::GLOBAL) };
    /// The top of the context stack.
    pub static CONTEXT: Cell<CUcontext> = const { Cell::new(CUcontext::NULL) };
    static ID: usize = crate::handles::next_id();
}

/// The rest of each thread's context stack, where there is any.
static LOWER_CONTEXTS: Mutex<BTreeMap<usize, Vec<CUcontext>>> = Mutex::new(BTreeMap::new());

pub fn id() -> usize {
    ID.with(|id| *id)
}

/// Calls a function of the program's, which may not call the driver.
pub fn as_host_function(call: impl FnOnce()) {
    let before = IN_HOST_FUNCTION.replace(true);
    call();
    IN_HOST_FUNCTION.set(before);
}

pub fn push_context(context: CUcontext) {
    let lower = CONTEXT.replace(context);
    if !lower.is_null() {
        LOWER_CONTEXTS.lock().entry(id()).or_default().push(lower);
    }
}

/// Null if the stack was empty.
pub fn pop_context() -> CUcontext {
    let mut stacks = LOWER_CONTEXTS.lock();
    let mut stack = stacks.remove(&id()).unwrap_or_default();
    let popped = CONTEXT.replace(stack.pop().unwrap_or_default());
    if !stack.is_empty() {
        stacks.insert(id(), stack);
    }
    popped
}
