//! A checked launch: the choice of entry, the appended bounds, and the note that ties a later report to its launch.
//!
//! Nothing here waits for the device or allocates on it. Once a kernel is known, nothing allocates on the host either.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ptxsan_driver::{CUfunction, CUresult, CUstream};
use ptxsan_instrument::DirectEntry;
use smallvec::SmallVec;

use crate::entries::read_argument;
use crate::in_flight::StreamKey;
use crate::{Kernel, Sanitizer, Stack};

/// Only a kernel with more parameters than this has them listed on the heap.
const USUAL_PARAMS: usize = 256;
/// More launches than a GPU queues, so that the one behind a report is still remembered.
const REMEMBERED_LAUNCHES: usize = 4096;

/// A launch as the program asked for it.
pub struct Launch<'a> {
    /// The kernel.
    pub kernel: &'a Arc<Kernel>,
    /// The stream. Pass [`CUstream::PER_THREAD`] where a null stream means that.
    pub stream: CUstream,
    /// The grid's shape.
    pub grid: [u32; 3],
    /// The block's shape.
    pub block: [u32; 3],
    /// Dynamic shared memory, in bytes.
    pub shared: u32,
    /// Whether it is cooperative.
    pub cooperative: bool,
    /// A pointer to each argument; null if they come packed in `extra`.
    pub params: *mut *mut c_void,
    /// Where the program launched.
    pub stack: Stack,
}

#[derive(Clone)]
pub(crate) struct Launched {
    pub id: u64,
    pub kernel: Arc<Kernel>,
    pub stream: StreamKey,
    pub stack: Stack,
}

impl Sanitizer {
    /// Has `submit` launch the kernel, with the function and the argument pointers that it is given.
    ///
    /// # Safety
    /// `launch.params` must be null or as `cuLaunchKernel` takes them for this kernel, and the stream valid.
    pub unsafe fn launch(
        &self,
        launch: Launch,
        submit: impl FnOnce(CUfunction, *mut *mut c_void) -> CUresult,
    ) -> CUresult {
        let Launch { kernel, stream, params, .. } = launch;
        self.expect_kernel(kernel);
        self.expect_stack(kernel.described());
        // SAFETY: the caller vouches for the stream.
        let captured = unsafe { self.context.driver().is_captured(stream) };
        let id = {
            let state = &mut *self.state.lock();
            if state.launches.len() == REMEMBERED_LAUNCHES {
                state.launches.pop_front();
            }
            state.launches.reserve_exact(REMEMBERED_LAUNCHES - state.launches.len());
            state.last_launch += 1;
            let (id, stack) = (state.last_launch, launch.stack.clone());
            state.launches.push_back(Launched { id, kernel: kernel.clone(), stream: StreamKey::new(stream), stack });
            id
        };

        let direct = if captured { None } else { self.direct_entry(&launch) };
        // SAFETY: the caller vouches for the arguments.
        let placed = unsafe { self.place_launch(id, &launch, captured, direct.is_some()) };
        let found = |address| self.bounds(address, |base| placed.may_have_bounds(base));
        // SAFETY: as above.
        let chosen = direct.map(|direct| unsafe { self.proved_entry(&launch, found) }.unwrap_or(direct));
        let (mut bounds, mut extended) = ([0; DirectEntry::MAX_WORDS], SmallVec::<[*mut c_void; USUAL_PARAMS]>::new());
        let (function, params) = match &chosen {
            Some(chosen) => {
                let pointer = |param, field| {
                    let mut bytes = [0; 8];
                    // SAFETY: the table's windows lie within their parameters.
                    unsafe { read_argument(params, param, field, &mut bytes) };
                    u64::from_ne_bytes(bytes)
                };
                chosen.entry.fill(id, pointer, found, &mut bounds);
                // SAFETY: the caller passes a pointer for each parameter.
                extended.extend((0..kernel.params().len()).map(|index| unsafe { params.add(index).read() }));
                extended.push(bounds.as_mut_ptr().cast());
                (chosen.function, extended.as_mut_ptr())
            }
            None => (kernel.function, params),
        };
        let tracked = kernel.module.uses_slots && !captured;
        let status = self.submit(stream, tracked, || submit(function, params));
        if status == CUresult::SUCCESS {
            placed.commit();
            self.count_launch(kernel);
            if chosen.is_some_and(|chosen| chosen.is_proved) {
                self.heap.reporter().update_stats(|stats| stats.proved_launches += 1);
            }
        }
        status
    }

    /// Has `submit` queue work that may hold checked kernels, such as a graph, on `stream`.
    ///
    /// # Safety
    /// `stream` is the one that `submit` gives to the driver.
    pub unsafe fn launch_opaque(&self, stream: CUstream, submit: impl FnOnce() -> CUresult) -> CUresult {
        self.ready_stack();
        let uses_slots = {
            let state = &mut *self.state.lock();
            self.ready_device_heap(state);
            state.uses_slots
        };
        // SAFETY: as the caller promises.
        self.submit(stream, uses_slots && !unsafe { self.context.driver().is_captured(stream) }, submit)
    }

    /// Counts a launch of `kernel`, and lists it if it is not wholly checked. [`Sanitizer::launch`] does this itself.
    pub fn count_launch(&self, kernel: &Kernel) {
        self.heap.reporter().count_launch();
        self.list_gaps(kernel);
    }

    /// Lists `kernel` if it is not wholly checked.
    pub fn list_gaps(&self, kernel: &Kernel) {
        let (reporter, gaps) = (self.heap.reporter(), &kernel.described().gaps);
        if kernel.is_listed.swap(true, Ordering::Relaxed) {
            return;
        }
        if !gaps.is_empty() {
            reporter.unchecked(kernel.symbol(), &gaps.join("; "));
        } else if !kernel.module.has_runtime {
            reporter.unchecked(kernel.symbol(), "device checks are turned off");
        }
    }

    fn submit(&self, stream: CUstream, tracked: bool, submit: impl FnOnce() -> CUresult) -> CUresult {
        if !tracked {
            return submit();
        }
        self.state.lock().in_flight.submitting += 1;
        let status = submit();
        let in_flight = &mut self.state.lock().in_flight;
        in_flight.submitting -= 1;
        if status == CUresult::SUCCESS {
            // It fails only in a ruined context, where nothing runs any more.
            let _ = self.context.enter().and_then(|entered| in_flight.record(&entered, stream));
        }
        status
    }
}
