//! Calls that the driver refuses, and why it would refuse a launch.

use ptxsan_driver::{CUdevice_attribute as OfDevice, CUfunction, CUfunction_attribute as OfKernel, CUresult};

use crate::context::Entered;
use crate::finding::{Access, Kind, Report, Space};
use crate::names::Name;
use crate::stack::Stack;

/// What is known of a launch that failed.
pub struct RefusedLaunch {
    /// Its kernel.
    pub kernel: Option<Name>,
    /// From [`Entered::describe_refusal`].
    pub description: String,
}

impl Report {
    /// The report of a call that failed with the error of this number and name.
    #[doc(hidden)]
    pub fn of_failed_call(
        call: &str,
        (code, error): (CUresult, &str),
        stack: &Stack,
        launch: Option<RefusedLaunch>,
    ) -> Self {
        let (kernel, note) = launch.map_or((None, None), |launch| (launch.kernel, Some(launch.description)));
        Self {
            call: Some(call.into()),
            error: Some(error.into()),
            code: Some(code.0 as i32),
            frames: stack.frames_launching(kernel.as_ref()),
            note,
            kernel: kernel.as_ref().map(|kernel| kernel.signature.clone()),
            kernel_name: kernel,
            ..Self::new(Kind::ApiError, Space::Global, Access::None, 0, 0)
        }
    }
}

impl Entered<'_> {
    /// The shape of a launch that was refused, and the first limit that it is over.
    pub fn describe_refusal(&self, function: CUfunction, grid: [u32; 3], block: [u32; 3], shared: u32) -> String {
        let limit = self.broken_limit(function, grid, block, shared).map(|limit| format!("; {limit}"));
        let [grid, block] = [grid, block].map(|[x, y, z]| format!("({x},{y},{z})"));
        let shared =
            if shared == 0 { String::new() } else { format!(", with {shared} bytes of dynamic shared memory") };
        format!("a grid of {grid} blocks of {block} threads did not run{shared}{}", limit.unwrap_or_default())
    }

    /// The first limit of the device or the kernel that a launch is over, in words.
    pub fn broken_limit(&self, function: CUfunction, grid: [u32; 3], block: [u32; 3], shared: u32) -> Option<String> {
        if grid.contains(&0) || block.contains(&0) {
            return Some("no extent can be 0".into());
        }
        let device = |attribute| self.attribute(attribute).ok().map(|limit| limit as u32);
        let kernel = |attribute| self.function_attribute(function, attribute).ok();
        let threads = block.into_iter().fold(1, u32::saturating_mul);
        let most_threads = kernel(OfKernel::MAX_THREADS_PER_BLOCK).or_else(|| device(OfDevice::MAX_THREADS_PER_BLOCK));
        let room = device(OfDevice::MAX_SHARED_MEMORY_PER_BLOCK_OPTIN).zip(kernel(OfKernel::SHARED_SIZE_BYTES));
        let limits = [
            (threads, most_threads, "threads in a block"),
            (block[2], device(OfDevice::MAX_BLOCK_DIM_Z), "threads along z"),
            (grid[0], device(OfDevice::MAX_GRID_DIM_X), "blocks along x"),
            (grid[1], device(OfDevice::MAX_GRID_DIM_Y), "blocks along y"),
            (grid[2], device(OfDevice::MAX_GRID_DIM_Z), "blocks along z"),
            (shared, room.map(|(all, taken)| all.saturating_sub(taken)), "bytes of dynamic shared memory"),
            (
                shared,
                kernel(OfKernel::MAX_DYNAMIC_SHARED_SIZE_BYTES),
                "bytes of it, unless the kernel's limit is raised",
            ),
        ];
        let mut broken =
            limits.into_iter().filter_map(|(asked, most, what)| Some((most.filter(|&most| asked > most)?, what)));
        broken.next().map(|(most, what)| format!("it can have at most {most} {what}"))
    }
}
