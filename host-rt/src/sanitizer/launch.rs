//! A checked launch: the choice of entry, the appended bounds, and the record that ties a later report to its launch.
//!
//! Unless the program declares permissions, nothing here waits for the device or allocates on it, and once a kernel is
//! known, nothing allocates on the host either.

use std::ffi::c_void;
use std::sync::atomic::Ordering;

use ptxsan_driver::{CUfunction, CUresult, CUstream};
use ptxsan_instrument::DirectEntry;
use smallvec::SmallVec;

use super::{Sanitizer, State};
use crate::error::driver_code;
use crate::graph::{Faster, Graph};
use crate::module::{Arguments, Chosen, Kernel, Launch, Objects, REMEMBERED_LAUNCHES, Request};
use crate::races::LaunchUses;

/// Only a kernel with more parameters than this has them listed on the heap.
const USUAL_PARAMS: usize = 256;

/// The memory of a context as one launch finds it.
struct Visible<'a> {
    sanitizer: &'a Sanitizer,
    uses: &'a LaunchUses,
}

impl Objects for Visible<'_> {
    fn bounds(&self, pointer: u64) -> Option<(u64, u64)> {
        let Sanitizer { runtime, context, .. } = self.sanitizer;
        runtime.allocations.bounds(context, pointer, |base| self.uses.may_have_bounds(base))
    }

    fn confines(&self, root: u64, terms: &mut dyn Iterator<Item = u64>) -> bool {
        self.bounds(root).is_some() && self.sanitizer.runtime.allocations.confines(root, terms)
    }
}

impl State {
    /// The host cannot tell whether a term of an address leads to a block that a kernel has allocated.
    fn may_specialize(&self) -> bool {
        !self.device_heap.may_have_blocks()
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
        self.expect_kernel(kernel);
        self.reserve_stack(kernel.described());
        // SAFETY: the caller vouches for the stream.
        let captured = unsafe { self.context.driver().is_captured(stream) };
        let _permitted =
            (!captured).then(|| self.runtime.permissions.apply(&self.context, stream, &self.runtime.pools));
        let (id, may_specialize) = {
            let state = &mut *self.state.lock();
            if state.launches.len() == REMEMBERED_LAUNCHES {
                state.launches.pop_front();
            }
            state.launches.reserve_exact(REMEMBERED_LAUNCHES - state.launches.len());
            state.last_launch += 1;
            state.launches.push_back(launch.record(state.last_launch));
            (state.last_launch, state.may_specialize())
        };

        // SAFETY: the caller vouches for the arguments.
        let arguments = unsafe { Arguments::new(kernel, params) };
        let (chooser, shape, cooperative) = (self.chooser(kernel), launch.shape(), launch.cooperative);
        let unlogged = Visible { sanitizer: self, uses: &LaunchUses::default() };
        let request = Request { shape, cooperative, arguments, objects: &unlogged, may_specialize };
        let mut chosen = (!captured && arguments.are_known()).then(|| chooser.fastest(&request)).flatten();
        self.runtime.arenas.note_launch(&launch, arguments);
        let mut uses = LaunchUses::default();
        if !captured && self.runtime.order.is_enabled() {
            // An argument whose use is logged has no bounds, so only the general entry serves for that.
            let general = Request { may_specialize: false, ..request };
            uses = self.order_launch(id, &launch, arguments, chosen.is_some(), || chooser.direct(&general).is_some());
        }
        let request = Request { objects: &Visible { sanitizer: self, uses: &uses }, ..request };
        if uses.has_logged() {
            chosen = chooser.fastest(&request);
        }
        let (mut bounds, mut extended) = ([0; DirectEntry::MAX_WORDS], SmallVec::<[*mut c_void; USUAL_PARAMS]>::new());
        let chosen = chosen.and_then(|chosen| chooser.fill(chosen, id, &request, &mut bounds));
        let (function, params) = match &chosen {
            Some(chosen) => {
                // SAFETY: the caller passes a pointer for each parameter.
                extended.extend((0..kernel.params().len()).map(|index| unsafe { params.add(index).read() }));
                extended.push(bounds.as_mut_ptr().cast());
                (chosen.function, extended.as_mut_ptr())
            }
            None if captured => (self.node_entry(kernel), params),
            None => (self.own_entry(kernel), params),
        };
        let tracked = kernel.module.may_continue && !captured;
        let status = self.submit(stream, tracked, || {
            let _observing = self.runtime.observation.observe(|| launch.stack.clone());
            submit(function, params)
        });
        if status == CUresult::SUCCESS {
            self.runtime.races.commit(uses);
            self.count_launch(kernel);
            if chosen.is_some_and(|chosen| chosen.is_proved) {
                self.runtime.reporter.update_stats(|stats| stats.proved_launches += 1);
            }
        }
        status
    }

    /// Has `submit` queue work that may hold checked kernels, such as a graph, on `stream`.
    ///
    /// # Safety
    /// `stream` is the one that `submit` gives to the driver.
    pub unsafe fn launch_opaque(&self, stream: CUstream, submit: impl FnOnce() -> CUresult) -> CUresult {
        self.raise_stack_limit();
        let may_continue = {
            let state = &mut *self.state.lock();
            self.set_up_device_heap(state);
            state.may_continue
        };
        // SAFETY: as the caller promises.
        let captured = unsafe { self.context.driver().is_captured(stream) };
        let _permitted =
            (!captured).then(|| self.runtime.permissions.apply(&self.context, stream, &self.runtime.pools));
        self.submit(stream, may_continue && !captured, submit)
    }

    /// Gives the graph's kernel nodes the fastest entries that its next launch can take, and returns whether all are proved.
    /// If that launch `is_captured`, they are the own entries, which `own` loads in any context.
    ///
    /// Before a launch, call it in the `submit` of [`Sanitizer::launch_opaque`].
    pub fn choose_entries(&self, graph: &mut Graph, is_captured: bool, own: impl Fn(&Kernel) -> CUfunction) -> bool {
        let allocations = &self.runtime.allocations;
        let may_specialize = self.state.lock().may_specialize();
        let objects = &Visible { sanitizer: self, uses: &LaunchUses::default() };
        // A graph's nodes log no uses, so only the shadow can show one that races with a free.
        let is_ordered = |(_, address)| allocations.buffer_at(address).is_some_and(|buffer| buffer.is_logged);
        let choose = |kernel: &Kernel, shape, cooperative, arguments: Arguments| {
            if is_captured || kernel.module.context != self.context.handle() || arguments.pointers().any(is_ordered) {
                return None;
            }
            let request = Request { shape, cooperative, arguments, objects, may_specialize };
            let (chooser, mut words) = (self.chooser(kernel), [0; DirectEntry::MAX_WORDS]);
            let Chosen { function, entry, is_proved, .. } =
                chooser.fill(chooser.fastest(&request)?, 0, &request, &mut words)?;
            Some(Faster { function, bounds: words[..entry.words()].to_vec(), is_proved })
        };
        graph.choose_entries(choose, own).unwrap_or_else(|error| {
            if !driver_code(&error).is_sticky() {
                self.runtime.reporter.fail(format!("cannot update the bounds in a graph: {error}"));
            }
            false
        })
    }

    /// Counts a launch of `kernel`, and lists it if it is not wholly checked. [`Sanitizer::launch`] does this itself.
    pub fn count_launch(&self, kernel: &Kernel) {
        self.runtime.reporter.count_launch();
        self.list_gaps(kernel);
    }

    /// Lists `kernel` if it is not wholly checked.
    pub fn list_gaps(&self, kernel: &Kernel) {
        let (reporter, gaps) = (&self.runtime.reporter, &kernel.described().gaps);
        if kernel.is_listed.swap(true, Ordering::Relaxed) {
            return;
        }
        if !gaps.is_empty() {
            reporter.unchecked(kernel.symbol(), &gaps.join("; "));
        } else if !kernel.module.has_runtime {
            reporter.unchecked(kernel.symbol(), "device checks are turned off");
        }
    }

    /// If the work is `tracked`, an event follows it, which tells when its counts of hits are final.
    fn submit(&self, stream: CUstream, tracked: bool, submit: impl FnOnce() -> CUresult) -> CUresult {
        if !tracked {
            return submit();
        }
        self.state.lock().in_flight.submitting += 1;
        let status = submit();
        let in_flight = &mut self.state.lock().in_flight;
        in_flight.submitting -= 1;
        if status == CUresult::SUCCESS {
            // It fails only after a sticky error, when nothing runs any more.
            let _ = self.context.enter().and_then(|entered| in_flight.record(&entered, stream));
        }
        status
    }
}
