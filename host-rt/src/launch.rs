//! A checked launch: the choice of entry, the appended bounds, and the note that ties a later report to its launch.
//!
//! Nothing here waits for the device or allocates on it.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ptxsan_driver::{CUfunction, CUfunction_attribute, CUresult, CUstream, CUstreamCaptureStatus};
use ptxsan_instrument::DirectEntry;

use crate::in_flight::StreamKey;
use crate::module::Direct;
use crate::{DriverCall, Kernel, Result, Sanitizer, Stack};

/// More launches than a GPU queues, so that the one behind a report is still remembered.
const REMEMBERED_LAUNCHES: usize = 4096;

/// A launch as the program asked for it.
pub struct Launch<'a> {
    /// The kernel.
    pub kernel: &'a Arc<Kernel>,
    /// The stream. Pass [`CUstream::PER_THREAD`] where a null stream means that.
    pub stream: CUstream,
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

impl Kernel {
    /// Launches it only under its own name from now on. Call this when the program sets a function attribute that
    /// changes what a launch does, such as a cluster's shape. The limit on shared memory is carried over anyway.
    pub fn forgo_direct_entry(&self) {
        self.direct.iter().for_each(|direct| direct.forgone.store(true, Ordering::Relaxed));
    }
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
        let captured = self.is_captured(stream);
        let id = {
            let state = &mut *self.state.lock();
            if state.launches.len() == REMEMBERED_LAUNCHES {
                state.launches.pop_front();
            }
            state.last_launch += 1;
            let (id, stack) = (state.last_launch, launch.stack.clone());
            state.launches.push_back(Launched { id, kernel: kernel.clone(), stream: StreamKey::new(stream), stack });
            id
        };

        let (mut bounds, mut extended) = ([0; DirectEntry::MAX_WORDS], Vec::new());
        let direct = kernel.direct.as_ref().zip(kernel.described().direct.as_ref());
        let direct = direct.filter(|(direct, _)| !captured && self.suits(direct, &launch));
        // SAFETY: the caller vouches for the arguments.
        let placed = unsafe { self.place_launch(id, &launch, captured, direct.is_some()) };
        let (function, params) = match direct {
            Some((direct, entry)) => {
                // SAFETY: the caller passes a pointer for each parameter.
                extended.extend((0..kernel.params().len()).map(|index| unsafe { params.add(index).read() }));
                // SAFETY: the table's windows lie within their parameters.
                let pointer =
                    |param: usize, field| unsafe { extended[param].byte_add(field).cast::<u64>().read_unaligned() };
                let found = |address| self.bounds(address, |base| placed.may_have_bounds(base));
                entry.fill(id, pointer, found, &mut bounds);
                extended.push(bounds.as_mut_ptr().cast());
                (direct.function, extended.as_mut_ptr())
            }
            None => (kernel.function, params),
        };
        let tracked = kernel.module.uses_slots && !captured;
        let status = self.submit(stream, tracked, || submit(function, params));
        if status == CUresult::SUCCESS {
            placed.commit();
            self.count_launch(kernel);
        }
        status
    }

    /// Has `submit` queue work that may hold checked kernels, such as a graph, on `stream`.
    pub fn launch_opaque(&self, stream: CUstream, submit: impl FnOnce() -> CUresult) -> CUresult {
        let uses_slots = self.state.lock().uses_slots;
        self.submit(stream, uses_slots && !self.is_captured(stream), submit)
    }

    /// Counts a launch of `kernel`, and lists it if it is not wholly checked. [`Sanitizer::launch`] does this itself.
    pub fn count_launch(&self, kernel: &Kernel) {
        self.heap.reporter().count_launch();
        self.list_gaps(kernel);
    }

    /// Lists `kernel` if it is not wholly checked.
    pub fn list_gaps(&self, kernel: &Kernel) {
        let (reporter, gaps) = (self.heap.reporter(), &kernel.described().gaps);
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

    fn is_captured(&self, stream: CUstream) -> bool {
        let mut status = CUstreamCaptureStatus::NONE;
        // SAFETY: the result is valid for a write, and the program is about to launch on the stream.
        let asked = unsafe { self.context.driver().cuStreamIsCapturing(stream, &mut status) };
        asked != CUresult::SUCCESS || status != CUstreamCaptureStatus::NONE
    }

    fn suits(&self, direct: &Direct, launch: &Launch) -> bool {
        let threads = launch.block.into_iter().fold(1, u32::saturating_mul);
        !launch.cooperative
            && (!launch.params.is_null() || launch.kernel.params().is_empty())
            && !direct.forgone.load(Ordering::Relaxed)
            && threads <= direct.most_threads
            && (launch.shared <= direct.most_shared.load(Ordering::Relaxed)
                || self.copy_shared_limit(launch.kernel, direct).is_ok_and(|limit| launch.shared <= limit))
    }

    fn copy_shared_limit(&self, kernel: &Kernel, direct: &Direct) -> Result<u32> {
        let (entered, attribute) = (self.context.enter()?, CUfunction_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES);
        let limit = entered.function_attribute(kernel.function, attribute)?;
        // SAFETY: the function is loaded.
        unsafe { entered.driver().cuFuncSetAttribute(direct.function, attribute, limit as i32) }
            .of("cuFuncSetAttribute")?;
        direct.most_shared.store(limit, Ordering::Relaxed);
        Ok(limit)
    }
}
