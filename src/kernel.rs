//! A launch: its shape, the check of its arguments, and what came of it.

use std::ffi::c_void;
use std::sync::Arc;
use std::time::Duration;

use ptxsan_host_rt::driver::{CUevent, CUfunction, CUfunction_attribute, CUresult};
use ptxsan_host_rt::{Drained, DriverCall, Entered, Launch, Name, Param, Stack};

use crate::{Arg, Error, Module, Report, Result};

/// The threads of a launch, and their dynamic shared memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub struct Shape {
    grid: [u32; 3],
    block: [u32; 3],
    shared: u32,
    cooperative: bool,
}

impl Shape {
    /// A grid of blocks, each in up to three dimensions.
    pub fn new(grid: [u32; 3], block: [u32; 3]) -> Self {
        Self { grid, block, shared: 0, cooperative: false }
    }

    /// `blocks` blocks of `threads` threads, in one dimension.
    pub fn linear(blocks: u32, threads: u32) -> Self {
        Self::new([blocks, 1, 1], [threads, 1, 1])
    }

    /// Gives each block this much dynamic shared memory. It may be more than 48 KiB where the device has that.
    pub fn shared(self, bytes: u32) -> Self {
        Self { shared: bytes, ..self }
    }

    /// Runs all blocks at once, as a kernel that synchronizes its grid needs.
    pub fn cooperative(self) -> Self {
        Self { cooperative: true, ..self }
    }
}

/// What came of a launch or a drain.
#[derive(Clone, Debug)]
#[non_exhaustive]
#[must_use = "it holds the reports"]
pub struct Outcome {
    /// One for each distinct fault, in a stable order.
    pub reports: Vec<Report>,
    /// Distinct faults for which the ring had no slot.
    pub dropped: u64,
    /// Whether the kernel was stopped. That ruins CUDA for the process, so later calls fail.
    pub aborted: bool,
    /// PTX instructions issued by this launch, once per active thread. Only the CPU device counts them.
    pub executed_instructions: Option<u64>,
    /// The time between events on either side of this launch.
    pub elapsed: Option<Duration>,
    /// The entry that ran: the kernel's own, or a faster variant of it.
    #[doc(hidden)]
    pub entry: Option<String>,
}

impl Outcome {
    pub(crate) fn new(drained: Drained, aborted: bool) -> Self {
        let Drained { reports, dropped, .. } = drained;
        Self { reports, dropped, aborted, executed_instructions: None, elapsed: None, entry: None }
    }

    /// Whether nothing was found.
    pub fn is_clean(&self) -> bool {
        self.reports.is_empty() && self.dropped == 0
    }

    /// Panics unless nothing was found, with the text of every report.
    #[track_caller]
    pub fn assert_clean(&self) {
        let reports: String = self.reports.iter().map(|report| format!("\n{report}")).collect();
        let dropped =
            if self.dropped > 0 { format!("\nand {} more that found no slot", self.dropped) } else { String::new() };
        assert!(self.is_clean(), "ptxsan found errors\n{reports}{dropped}");
    }
}

/// A kernel of a loaded module.
#[derive(Clone, Debug)]
pub struct Kernel {
    pub(crate) module: Module,
    pub(crate) loaded: Arc<ptxsan_host_rt::Kernel>,
}

impl Kernel {
    /// Its mangled name.
    pub fn name(&self) -> &str {
        self.loaded.symbol()
    }

    /// Runs the kernel to its end, and returns its reports. Launches on one device take turns.
    ///
    /// Arguments that do not fit the kernel's parameters are [`Error::Invalid`].
    #[track_caller]
    #[inline(never)]
    pub fn launch(&self, shape: Shape, args: &[Arg]) -> Result<Outcome> {
        let args = Arg::for_params(args, self.loaded.params());
        self.check_arguments(&args)?;
        let stack = Stack::capture_with_caller();
        let device = &self.module.0.device;
        let _turn = device.0.turn.lock();
        let entered = device.0.context.enter()?;
        let executed = || entered.driver().executed_instructions(device.0.context.handle());
        let (before, stopwatch) = (executed(), Stopwatch::new(&entered)?);
        self.allow_shared_memory(&entered, shape.shared);

        let mut pointers: Vec<*mut c_void> = args.iter().map(|arg| arg.bytes.as_ptr().cast_mut().cast()).collect();
        let Shape { grid, block, shared, cooperative } = shape;
        let (kernel, stream, params) = (&self.loaded, entered.stream(), pointers.as_mut_ptr());
        let mut launched = kernel.function();
        // SAFETY: there is an argument of the right size for each parameter, and the driver only reads them.
        let status = unsafe {
            device.0.sanitizer.launch(
                Launch { kernel, stream, grid, block, shared, cooperative, params, stack },
                |entry, params| {
                    launched = entry;
                    stopwatch.around(|| submit(&entered, entry, shape, params))
                },
            )
        };
        if status != CUresult::SUCCESS && !status.is_sticky() {
            return Err(self.refusal(&entered, shape, status));
        }

        let outcome = device.finish(status.of("cuLaunchKernel").and_then(|()| entered.wait()), Some(&self.module))?;
        let executed_instructions = before.zip(executed()).map(|(before, after)| after - before);
        device.runtime().reporter.update_stats(|stats| {
            stats.executed_instructions =
                executed_instructions.map(|new| new + stats.executed_instructions.unwrap_or(0));
        });
        let entry = kernel.symbol_of(launched);
        Ok(Outcome { executed_instructions, elapsed: stopwatch.elapsed(), entry: Some(entry.into()), ..outcome })
    }

    fn check_arguments(&self, args: &[Arg]) -> Result<()> {
        let params = self.loaded.params();
        let misfit = args.iter().zip(params).position(|(arg, param)| !arg.fits(param));
        let problem = match misfit {
            _ if args.len() != params.len() => format!("expected {} arguments, got {}", params.len(), args.len()),
            Some(index) => {
                format!("argument {index} is {}, but the parameter is {}", args[index], spelled(&params[index]))
            }
            None => return Ok(()),
        };
        let params = params.iter().map(spelled).collect::<Vec<_>>().join(", ");
        Err(Error::Invalid(format!("{problem}: the kernel {} takes ({params})", Name::new(self.name()).signature)))
    }

    /// Raises the kernel's limit if it is too low. If that fails, so does the launch, which says why.
    fn allow_shared_memory(&self, entered: &Entered, bytes: u32) {
        let (function, attribute) = (self.loaded.function(), CUfunction_attribute::MAX_DYNAMIC_SHARED_SIZE_BYTES);
        if bytes > 0 && entered.function_attribute(function, attribute).is_ok_and(|limit| bytes > limit) {
            // SAFETY: the function is loaded.
            let _ = unsafe { entered.driver().cuFuncSetAttribute(function, attribute, bytes as i32) };
        }
    }

    fn refusal(&self, entered: &Entered, shape: Shape, status: CUresult) -> Error {
        let Shape { grid, block, shared, .. } = shape;
        let limit = entered.broken_limit(self.loaded.function(), grid, block, shared);
        let limit = limit.map(|limit| format!("; {limit}")).unwrap_or_default();
        Error::Invalid(format!(
            "the device refuses to launch {} with grid {grid:?}, block {block:?} and {shared} bytes of dynamic shared \
             memory: {status}{limit}",
            Name::new(self.name()).signature
        ))
    }
}

fn spelled(param: &Param) -> String {
    match param.ty.trim_start_matches(char::is_alphabetic).parse::<u64>() {
        Ok(bits) if bits != 8 * param.size => format!("{} bytes", param.size),
        _ => param.ty.clone(),
    }
}

/// # Safety
/// `params` must be as `cuLaunchKernel` takes them for `entry`.
unsafe fn submit(entered: &Entered, entry: CUfunction, shape: Shape, params: *mut *mut c_void) -> CUresult {
    let Shape { grid: [gx, gy, gz], block: [bx, by, bz], shared, cooperative } = shape;
    let (driver, stream) = (entered.driver(), entered.stream());
    // SAFETY: the caller answers for the arguments, and the driver checks the shape.
    unsafe {
        if cooperative {
            driver.cuLaunchCooperativeKernel(entry, gx, gy, gz, bx, by, bz, shared, stream, params)
        } else {
            driver.cuLaunchKernel(entry, gx, gy, gz, bx, by, bz, shared, stream, params, std::ptr::null_mut())
        }
    }
}

/// Two events on the device's stream.
struct Stopwatch<'a> {
    entered: &'a Entered<'a>,
    events: [CUevent; 2],
}

impl<'a> Stopwatch<'a> {
    fn new(entered: &'a Entered<'a>) -> Result<Self> {
        Ok(Self { entered, events: [entered.event(0)?, entered.event(0)?] })
    }

    fn around(&self, work: impl FnOnce() -> CUresult) -> CUresult {
        // SAFETY: the events and the stream are ours. If a record fails, so does `elapsed`.
        let record = |event| unsafe { self.entered.driver().cuEventRecord(event, self.entered.stream()) };
        (record(self.events[0]), work(), record(self.events[1])).1
    }

    fn elapsed(&self) -> Option<Duration> {
        let ([start, end], mut milliseconds) = (self.events, 0.0);
        // SAFETY: the events are ours, and the result is valid for a write.
        unsafe { self.entered.driver().cuEventElapsedTime(&mut milliseconds, start, end) }.ok().ok()?;
        Duration::try_from_secs_f32(milliseconds / 1000.0).ok()
    }
}

impl Drop for Stopwatch<'_> {
    fn drop(&mut self) {
        // SAFETY: the events are ours.
        let _ = self.events.map(|event| unsafe { self.entered.driver().cuEventDestroy(event) });
    }
}
