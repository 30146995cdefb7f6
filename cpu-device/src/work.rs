//! What a stream or a graph node does when its turn comes.
//!
//! Addresses were checked when the work was submitted, and are looked up again here: memory that has gone in
//! between is a fault, as it is on a GPU.

use std::ffi::c_void;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::{Arc, OnceLock};
use std::time::Instant;

use ptxsan_driver::{CUgraphNodeType, CUresult, CUstream};

use crate::api::{Context, KernelLaunch};
use crate::exec::{AddressSpace, Mapping};
use crate::memory::Allocation;
use crate::shared_event::SharedEvent;
use crate::thread;

/// Bytes that stay in the nearest cache while a fill copies them on.
const CACHED: usize = 16 << 10;

#[derive(Clone)]
pub enum Work {
    Nothing,
    Launch(Arc<KernelLaunch>),
    Copy {
        to: Region,
        from: Region,
        extent: Extent,
    },
    /// The end of a copy from pageable memory, which the caller may already have reused.
    Staged {
        to: u64,
        bytes: Arc<[u8]>,
    },
    /// Repeats the low `element` bytes of `value`.
    Fill {
        to: Region,
        extent: Extent,
        value: u32,
        element: usize,
    },
    HostFunction(unsafe extern "C" fn(*mut c_void), usize),
    /// Unlike all other work, it runs after a fault too, and is told of it.
    Callback(unsafe extern "C" fn(CUstream, CUresult, *mut c_void), CUstream, usize),
    Timestamp(Arc<OnceLock<Instant>>),
    /// Signals or waits for an event that another process has too.
    Shared(fn(&SharedEvent, u64), Arc<SharedEvent>, u64),
    /// In a graph, keeps the address that every replay allocates anew.
    Allocate(Arc<Allocation>),
    /// Keeps freed memory mapped until the work before it is done.
    Free(Arc<Allocation>),
    Graph(Arc<[Work]>),
}

/// Bytes in a row, rows in a slice, and slices.
#[derive(Clone, Copy)]
pub struct Extent {
    pub width: u64,
    pub height: u64,
    pub depth: u64,
}

/// One side of a copy or fill.
#[derive(Clone, Copy)]
pub struct Region {
    pub start: u64,
    pub pitch: u64,
    pub slice_pitch: u64,
    /// Host memory that the device does not know. Whoever submitted the work vouched for it.
    pub pageable: bool,
}

impl Extent {
    pub fn linear(width: u64) -> Self {
        Self { width, height: 1, depth: 1 }
    }

    pub fn is_empty(self) -> bool {
        self.width == 0 || self.height == 0 || self.depth == 0
    }

    fn rows(self) -> impl Iterator<Item = (u64, u64)> {
        (0..self.depth).flat_map(move |z| (0..self.height).map(move |y| (y, z)))
    }
}

impl Region {
    /// Bytes from the first to the last of an extent that is not empty, or more than any allocation has.
    pub fn span(self, extent: Extent) -> u64 {
        let slices = self.slice_pitch.saturating_mul(extent.depth - 1);
        slices.saturating_add(self.pitch.saturating_mul(extent.height - 1)).saturating_add(extent.width)
    }

    /// [`Self::open`], for a region that is about to be written. Faulting large pages in is many times cheaper.
    fn open_target(self, extent: Extent, space: &AddressSpace) -> Result<Rows, Failure> {
        const LARGE_PAGE: u64 = 2 << 20;
        let rows = self.open(extent, space)?;
        let (start, is_the_devices) = (rows.region.start, rows.region.start != self.start);
        if is_the_devices && extent.width >= LARGE_PAGE / 2 {
            let pages = start & !(LARGE_PAGE - 1)..(start + self.span(extent)).next_multiple_of(LARGE_PAGE);
            // SAFETY: this advice changes no contents, and one that is refused does no harm.
            unsafe {
                libc::madvise(pages.start as *mut c_void, (pages.end - pages.start) as usize, libc::MADV_HUGEPAGE)
            };
        }
        Ok(rows)
    }

    fn open(self, extent: Extent, space: &AddressSpace) -> Result<Rows, Failure> {
        if self.pageable {
            return Ok(Rows { region: self, _mapping: None });
        }
        let mapping = space.translate(self.start, self.span(extent)).ok_or_else(|| gone(self.start))?;
        Ok(Rows { region: Self { start: mapping.host() as u64, ..self }, _mapping: Some(mapping) })
    }
}

/// A region by its host address, kept valid.
struct Rows {
    region: Region,
    _mapping: Option<Mapping>,
}

impl Rows {
    fn row(&self, (y, z): (u64, u64)) -> *mut u8 {
        (self.region.start + y * self.region.pitch + z * self.region.slice_pitch) as *mut u8
    }
}

/// A sticky error, and what caused it.
pub type Failure = (CUresult, String);

fn gone(address: u64) -> Failure {
    (CUresult::ILLEGAL_ADDRESS, format!("illegal address {address:#x} in a copy or fill"))
}

fn as_host_function(call: impl FnOnce()) {
    thread::IN_HOST_FUNCTION.set(true);
    call();
    thread::IN_HOST_FUNCTION.set(false);
}

impl Work {
    pub fn node_type(&self) -> CUgraphNodeType {
        match self {
            Self::Nothing => CUgraphNodeType::EMPTY,
            Self::Launch(_) => CUgraphNodeType::KERNEL,
            Self::Copy { .. } | Self::Staged { .. } => CUgraphNodeType::MEMCPY,
            Self::Fill { .. } => CUgraphNodeType::MEMSET,
            Self::HostFunction(..) | Self::Callback(..) => CUgraphNodeType::HOST,
            Self::Timestamp(_) | Self::Shared(..) => CUgraphNodeType::EVENT_RECORD,
            Self::Allocate(_) => CUgraphNodeType::MEM_ALLOC,
            Self::Free(_) => CUgraphNodeType::MEM_FREE,
            Self::Graph(_) => CUgraphNodeType::GRAPH,
        }
    }

    /// Does it, unless the context has failed. A failure becomes the context's.
    pub fn run(&self, context: &Context) {
        if context.health().is_err() && !matches!(self, Self::Callback(..)) {
            return;
        }
        let outcome = catch_unwind(AssertUnwindSafe(|| self.perform(context)));
        if let Err(failure) = outcome.unwrap_or_else(|_| Err((CUresult::UNKNOWN, "a bug in the CPU device".into()))) {
            context.fail(failure);
        }
    }

    fn perform(&self, context: &Context) -> Result<(), Failure> {
        let space = &context.memory.space;
        match self {
            Self::Nothing | Self::Allocate(_) | Self::Free(_) => {}
            Self::Launch(launch) => launch.run(context)?,
            &Self::Copy { to, from, extent } => {
                let (to, from) = (to.open_target(extent, space)?, from.open(extent, space)?);
                for row in extent.rows() {
                    // SAFETY: `open` found every row mapped, or the program vouched for it.
                    unsafe { to.row(row).copy_from(from.row(row), extent.width as usize) };
                }
            }
            Self::Staged { to, bytes } => space.write(*to, bytes).ok_or_else(|| gone(*to))?,
            &Self::Fill { to, extent, value, element } => {
                let (to, width) = (to.open_target(extent, space)?, extent.width as usize);
                for row in extent.rows().map(|row| to.row(row)) {
                    // SAFETY: `open` found the row mapped, and it is a whole number of elements. Each copy repeats
                    // a part that is filled.
                    unsafe {
                        row.copy_from(value.to_le_bytes().as_ptr(), element);
                        let mut filled = element;
                        while filled < width {
                            let more = filled.min(width - filled).min(CACHED);
                            row.add(filled).copy_from(row, more);
                            filled += more;
                        }
                    }
                }
            }
            // SAFETY: the program asked for this call.
            &Self::HostFunction(function, data) => as_host_function(|| unsafe { function(data as *mut c_void) }),
            &Self::Callback(function, stream, data) => {
                // SAFETY: the program asked for this call.
                as_host_function(|| unsafe { function(stream, context.health().into(), data as *mut c_void) });
            }
            Self::Timestamp(time) => drop(time.set(Instant::now())),
            Self::Shared(step, event, recording) => step(event, *recording),
            Self::Graph(nodes) => nodes.iter().for_each(|node| node.run(context)),
        }
        Ok(())
    }
}
