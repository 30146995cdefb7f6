//! The tensors of PyTorch and the arrays of CuPy, each an allocation of its own, during a stream capture.
//!
//! With its pool on, a framework can allocate and free in a capture, and the graph goes on using that memory. With the
//! pool off it calls `cudaMalloc` and `cudaFree` there, which CUDA forbids. So those calls are let through, and the
//! free is deferred until each graph that may use the array is gone.
//!
//! Captures are numbered by *epoch*, a stretch of time in which at least one is under way. An array may be used by the
//! graphs of every epoch from its allocation to its free. A user object tells when a graph is gone, with all its
//! clones and executables.

use std::ffi::c_void;
use std::ops::Range;
use std::sync::LazyLock;
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use ptxsan_driver::{CU_GRAPH_USER_OBJECT_MOVE, CU_USER_OBJECT_NO_DESTRUCTOR_SYNC, CUgraph};
use ptxsan_host_rt::{FreeWith, Memory, Stack};
use rustc_hash::FxHashMap;

use super::tensor_usage::Counted;
use crate::call::{Call, answer};

/// The framework whose allocator has made a call.
#[derive(Clone, Copy, PartialEq)]
pub enum Framework {
    PyTorch,
    CuPy,
}

impl Framework {
    pub fn of(stack: &Stack, memory: Memory) -> Option<Self> {
        let (pytorch, cupy) = match memory {
            Memory::Pinned(_) => ("libtorch_cuda.so", "pinned_memory."),
            _ => ("libc10_cuda.so", "memory."),
        };
        stack.libraries().find_map(|path| {
            let name = path.file_name()?.to_str()?;
            if name == pytorch {
                return Some(Self::PyTorch);
            }
            (name.starts_with(cupy) && path.parent()?.ends_with("cupy/cuda")).then_some(Self::CuPy)
        })
    }
}

struct Array {
    /// The epoch in which it was allocated, if in any.
    epoch: Option<usize>,
    _counted: Option<Counted>,
}

struct DeferredFree {
    address: u64,
    with: FreeWith,
    stack: Stack,
    /// Those whose graphs may use the array.
    epochs: Range<usize>,
}

#[derive(Default)]
struct State {
    live: FxHashMap<u64, Array>,
    /// For each epoch, how many of its graphs are left.
    graphs: Vec<usize>,
    deferred: Vec<DeferredFree>,
}

impl State {
    fn has_graphs(&self, epochs: &Range<usize>) -> bool {
        self.graphs[epochs.clone()].iter().any(|&graphs| graphs > 0)
    }
}

static STATE: LazyLock<Mutex<State>> = LazyLock::new(Mutex::default);
/// Whether the process has had any array. Other programs never take the lock.
static IN_USE: AtomicBool = AtomicBool::new(false);
/// Whether a deferred free may be due.
static CHANGED: AtomicBool = AtomicBool::new(false);

pub fn allocated(call: &Call, framework: Framework, memory: Memory, address: u64, size: u64) {
    let is_counted = framework == Framework::PyTorch && memory == Memory::Device;
    // SAFETY: the result is valid for a write.
    let device = answer(|device| unsafe { call.driver.cuCtxGetDevice(device) }).ok().filter(|_| is_counted);
    let mut state = STATE.lock();
    let epoch = state.graphs.len().checked_sub(1).filter(|_| call.session.is_capturing());
    state.live.insert(address, Array { epoch, _counted: device.map(|device| Counted::new(device, size)) });
    IN_USE.store(true, Ordering::Release);
}

/// Takes note of a free, and says whether it is deferred.
pub fn defers_free(call: &Call, address: u64, with: FreeWith, stack: &Stack) -> bool {
    if !IN_USE.load(Ordering::Acquire) {
        return false;
    }
    let mut state = STATE.lock();
    let Some(array) = state.live.remove(&address) else { return false };
    let (is_capturing, end) = (call.session.is_capturing(), state.graphs.len());
    let epochs = array.epoch.unwrap_or(end.saturating_sub(is_capturing.into()))..end;
    let is_deferred = is_capturing || state.has_graphs(&epochs);
    state.deferred.extend(is_deferred.then(|| DeferredFree { address, with, stack: stack.clone(), epochs }));
    is_deferred
}

/// Carries out the frees that no graph stands in the way of any longer.
pub fn free_what_is_due(call: &Call) {
    if call.session.is_capturing() || !CHANGED.load(Ordering::Acquire) {
        return;
    }
    let mut state = STATE.lock();
    CHANGED.store(false, Ordering::Release);
    let deferred = std::mem::take(&mut state.deferred);
    let (kept, due) = deferred.into_iter().partition(|free| state.has_graphs(&free.epochs));
    state.deferred = kept;
    drop(state);
    for DeferredFree { address, with, stack, .. } in due {
        // It fails only if the array's context is ruined or gone, which the call at hand need not mind.
        if call.session.runtime.allocations.find(address).is_some() {
            let _ = call.session.runtime.free(address, with, stack);
        }
    }
}

/// A capture is about to begin.
pub fn begin_capture(call: &Call) {
    free_what_is_due(call);
    if !call.session.is_capturing() {
        STATE.lock().graphs.push(0);
    }
}

/// A capture has ended, with a graph unless it failed.
pub fn end_capture(call: &Call, graph: Option<CUgraph>) {
    extern "C" fn graph_is_gone(epoch: *mut c_void) {
        STATE.lock().graphs.get_mut(epoch.addr()).into_iter().for_each(|graphs| *graphs = graphs.saturating_sub(1));
        CHANGED.store(true, Ordering::Release);
    }
    if !IN_USE.load(Ordering::Acquire) {
        return;
    }
    CHANGED.store(true, Ordering::Release);
    let mut state = STATE.lock();
    let Some((graph, epoch)) = graph.zip(state.graphs.len().checked_sub(1)) else { return };
    state.graphs[epoch] += 1;
    drop(state);
    let (epoch, flags) = (std::ptr::without_provenance_mut(epoch), CU_USER_OBJECT_NO_DESTRUCTOR_SYNC);
    // If either call fails, the graph counts as living for ever.
    // SAFETY: the destructor stays loaded and takes its argument for a number, and the driver has just made the graph.
    let _ = unsafe {
        answer(|object| call.driver.cuUserObjectCreate(object, epoch, Some(graph_is_gone), 1, flags))
            .map(|object| call.driver.cuGraphRetainUserObject(graph, object, 1, CU_GRAPH_USER_OBJECT_MOVE))
    };
}
