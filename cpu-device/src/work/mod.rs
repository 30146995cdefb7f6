//! What a stream or a graph node does when its turn comes.
//!
//! Addresses were checked when the work was submitted, and are looked up again here: memory that has gone in
//! between is a fault, as it is on a GPU.

mod graph;
mod observed;
mod transfer;
mod unwritten;

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use ptxsan_driver::{CUgraphNodeType, CUresult, CUstream, DeviceFault, Staging};
use ptxsan_observer::Work as Observed;

pub use self::graph::{BRANCH_BITS, GraphNode};
use self::observed::{Described, Source};
pub use self::transfer::{Extent, Region};
pub use self::unwritten::fill_unwritten;
use crate::api::{Context, Event, KernelLaunch, References};
use crate::memory::Allocation;
use crate::observation::{DETECTOR, with_host};
use crate::shared_event::SharedEvent;
use crate::thread::as_host_function;

#[derive(Clone)]
pub enum Work {
    Nothing,
    Launch(Arc<KernelLaunch>),
    Copy {
        to: Region,
        from: Region,
        extent: Extent,
        staging: Option<Staging>,
    },
    /// A value to write, or the end of a copy from pageable memory, which the caller may already have reused.
    Staged {
        to: u64,
        bytes: Arc<[u8]>,
        staging: Option<Staging>,
    },
    /// Repeats the low `element` bytes of `value`.
    Fill {
        to: Region,
        extent: Extent,
        value: u32,
        element: usize,
    },
    HostFunction(unsafe extern "C" fn(*mut c_void), usize),
    /// A library's host function, in place of a kernel. The program cannot observe it, so a graph shows it as an empty node.
    LibraryFunction(unsafe extern "C" fn(*mut c_void), usize),
    /// Unlike all other work, it runs after a fault too, and is told of it.
    Callback(unsafe extern "C" fn(CUstream, CUresult, *mut c_void), CUstream, usize),
    Timestamp(Arc<OnceLock<Instant>>),
    /// Signals or waits for an event that another process has too.
    Shared(fn(&SharedEvent, u64), Arc<SharedEvent>, u64),
    /// A graph's event nodes. `cuGraphLaunch` records or waits at once, so they are never queued.
    Record(Arc<Event>),
    Wait(Arc<Event>),
    /// In a graph, keeps the address that every replay allocates anew.
    Allocate(Arc<Allocation>),
    /// Keeps freed memory mapped until the work before it is done.
    Free(Arc<Allocation>),
    /// With the user objects that live until it is done.
    Graph(Arc<[GraphNode]>, References),
}

/// A sticky error, and what caused it.
pub type Failure = (CUresult, Box<DeviceFault>);

fn illegal_address(address: u64) -> Failure {
    (CUresult::ILLEGAL_ADDRESS, DeviceFault::new(format!("illegal address {address:#x} in a copy or fill")).into())
}

impl Work {
    pub fn node_type(&self) -> CUgraphNodeType {
        match self {
            Self::Nothing | Self::LibraryFunction(..) => CUgraphNodeType::EMPTY,
            Self::Launch(_) => CUgraphNodeType::KERNEL,
            Self::Copy { .. } | Self::Staged { .. } => CUgraphNodeType::MEMCPY,
            Self::Fill { .. } => CUgraphNodeType::MEMSET,
            Self::HostFunction(..) | Self::Callback(..) => CUgraphNodeType::HOST,
            Self::Timestamp(_) | Self::Shared(..) | Self::Record(_) => CUgraphNodeType::EVENT_RECORD,
            Self::Wait(_) => CUgraphNodeType::WAIT_EVENT,
            Self::Allocate(_) => CUgraphNodeType::MEM_ALLOC,
            Self::Free(_) => CUgraphNodeType::MEM_FREE,
            Self::Graph(..) => CUgraphNodeType::GRAPH,
        }
    }

    /// Does it, unless the context has failed. A failure becomes the context's.
    pub fn run(&self, context: &Context, observed: &mut Observed) {
        self.run_in(context, observed, &mut 0);
    }

    fn run_in(&self, context: &Context, observed: &mut Observed, branches: &mut u64) {
        if context.sticky_error().is_err() && !matches!(self, Self::Callback(..)) {
            return;
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| self.perform(context, observed, branches)));
        if let Err(failure) =
            outcome.unwrap_or_else(|_| Err((CUresult::UNKNOWN, DeviceFault::new("a bug in the CPU device").into())))
        {
            context.fail(failure);
        }
    }

    fn perform(&self, context: &Context, observed: &mut Observed, branches: &mut u64) -> Result<(), Failure> {
        let (memory, findings) = (context.memory, &context.findings);
        match self {
            Self::Nothing | Self::Free(_) | Self::Record(_) | Self::Wait(_) => {}
            Self::Allocate(allocation) => DETECTOR.forget(allocation.base..allocation.base + allocation.size),
            Self::Launch(launch) => launch.run(context, observed)?,
            &Self::Copy { to, from, extent, staging } => {
                let described = Described { memory, to, from: Source::Region(from), extent };
                described.run(staging, observed, findings, || transfer::copy(memory, to, from, extent))?;
            }
            &Self::Staged { to: start, ref bytes, staging } => {
                let to = Region { start, pitch: 0, slice_pitch: 0, pageable: false };
                let described =
                    Described { memory, to, from: Source::Bytes(bytes), extent: Extent::linear(bytes.len() as u64) };
                let write = || memory.space.write(start, bytes).ok_or_else(|| illegal_address(start));
                described.run(staging, observed, findings, write)?;
            }
            &Self::Fill { to, extent, value, element } => {
                let element = &value.to_le_bytes()[..element];
                let described = Described { memory, to, from: Source::Element(element), extent };
                described.run(None, observed, findings, || transfer::fill(memory, to, extent, element))?;
            }
            &Self::HostFunction(function, data) => with_host(&mut observed.clock, || {
                // SAFETY: the program asked for this call.
                as_host_function(|| unsafe { function(data as *mut c_void) });
            }),
            // SAFETY: the library asked for this call.
            &Self::LibraryFunction(function, data) => as_host_function(|| unsafe { function(data as *mut c_void) }),
            &Self::Callback(function, stream, data) => with_host(&mut observed.clock, || {
                // SAFETY: the program asked for this call.
                as_host_function(|| unsafe { function(stream, context.sticky_error().into(), data as *mut c_void) });
            }),
            Self::Timestamp(time) => drop(time.set(Instant::now())),
            // The other process may order any of our work before any other.
            Self::Shared(step, event, recording) => with_host(&mut observed.clock, || step(event, *recording)),
            Self::Graph(nodes, _) => graph::run(nodes, context, observed, branches),
        }
        Ok(())
    }
}
