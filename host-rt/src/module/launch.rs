//! A launch and its arguments.

use std::ffi::c_void;
use std::sync::Arc;

use ptxsan_driver::CUstream;
use ptxsan_instrument::{Shape, Touch, Witness};

use super::Kernel;
use crate::context::StreamKey;
use crate::stack::Stack;

/// More launches than a GPU queues, so that the one behind a report is still remembered.
pub(crate) const REMEMBERED_LAUNCHES: usize = 4096;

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
    /// Whether it is cooperative, or otherwise [needs its blocks resident](super::Residency::is_needed).
    pub cooperative: bool,
    /// A pointer to each argument; null if they are not known.
    pub params: *mut *mut c_void,
    /// Where the program launched.
    pub stack: Stack,
}

impl Launch<'_> {
    pub(crate) fn shape(&self) -> Shape {
        Shape { grid: self.grid, block: self.block, shared: self.shared }
    }

    pub(crate) fn record(&self, id: u64) -> LaunchRecord {
        LaunchRecord { id, kernel: self.kernel.clone(), stream: StreamKey::new(self.stream), stack: self.stack.clone() }
    }
}

/// What is kept of a launch for its reports.
#[derive(Clone)]
pub(crate) struct LaunchRecord {
    pub id: u64,
    pub kernel: Arc<Kernel>,
    pub stream: StreamKey,
    pub stack: Stack,
}

/// The arguments of a launch or of a graph's kernel node, while the program's call lasts.
#[derive(Clone, Copy)]
pub(crate) struct Arguments<'a> {
    kernel: &'a Kernel,
    params: *mut *mut c_void,
}

impl<'a> Arguments<'a> {
    /// # Safety
    /// `params` is null, or as `cuLaunchKernel` takes it for this kernel, for as long as the result is used.
    pub unsafe fn new(kernel: &'a Kernel, params: *mut *mut c_void) -> Self {
        Self { kernel, params }
    }

    /// False if the program passed none that the driver would take.
    pub fn are_known(self) -> bool {
        !self.params.is_null() || self.kernel.params().is_empty()
    }

    /// Fills `bytes` from that offset in an argument. False if they lie outside it, or the arguments are not known.
    pub fn read(self, param: usize, offset: usize, bytes: &mut [u8]) -> bool {
        let size = self.kernel.params().get(param).filter(|_| !self.params.is_null()).map(|param| param.size);
        let fits = size.is_some_and(|size| (offset + bytes.len()) as u64 <= size);
        if fits {
            // SAFETY: `new` was promised a pointer for each parameter, and the bytes lie within this one.
            unsafe {
                let argument = self.params.add(param).read().cast::<u8>();
                argument.add(offset).copy_to_nonoverlapping(bytes.as_mut_ptr(), bytes.len());
            }
        }
        fits
    }

    /// [`Arguments::read`], as the instrumenter's tables take it.
    pub fn reader(self) -> impl Fn(usize, usize, &mut [u8]) + use<'a> {
        move |param, offset, bytes| _ = self.read(param, offset, bytes)
    }

    /// The 8 bytes at that offset in an argument.
    pub fn word(self, param: usize, offset: usize) -> Option<u64> {
        let mut bytes = [0; 8];
        self.read(param, offset, &mut bytes).then(|| u64::from_ne_bytes(bytes))
    }

    /// Every aligned 8 bytes of every argument, since any may be a pointer.
    pub fn words(self) -> impl Iterator<Item = u64> + use<'a> {
        let params = self.kernel.params().iter().enumerate();
        params.flat_map(move |(index, _)| (0..).step_by(8).map_while(move |offset| self.word(index, offset)))
    }

    /// The pointers that the kernel's code dereferences, each with its first access.
    pub fn pointers(self) -> impl Iterator<Item = (Touch, u64)> + use<'a> {
        let touches = self.kernel.described().touches.iter();
        touches.filter_map(move |touch| Some((*touch, self.word(touch.param as usize, touch.field as usize)?)))
    }

    /// A copy of the values from which the kernel's proof can later work out an access that the launch must make.
    pub fn witness(self, shape: Shape) -> Option<Witness> {
        let proof = &self.kernel.described().proved.as_ref()?.proof;
        Some(Witness::new(proof, shape, self.reader()))
    }
}
