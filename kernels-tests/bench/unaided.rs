//! The benchmark's kernels as an ordinary program of the Driver API, so that every tool is timed on the same program.

use std::collections::BTreeMap;
use std::ffi::{CString, c_void};
use std::path::{Path, PathBuf};
use std::time::Instant;
use std::{fs, ptr};

use ptxsan_driver::{
    CUcontext, CUevent, CUfunction, CUgraph, CUgraphExec, CUmodule, CUstream, CUstreamCaptureMode, Driver,
};
use ptxsan_host_rt::{DriverCall, find_gpu};
use ptxsan_test_toolkit::{cubin_under_memcheck, prebuilt};

use crate::Result;
use crate::workload::{Geometry, Placed, Workload};
use crate::workloads::{self, Kernel};

/// Microseconds, by a kernel's name or [`LAUNCH`].
pub type Times = BTreeMap<String, f64>;
/// The host's time for one launch of a small kernel.
pub const LAUNCH: &str = "launch";

/// A time is the least of this many, which follow one to warm up.
const ROUNDS: usize = 3;
/// Few enough to fit the driver's queue, so that the host never waits for the device.
const BURST: usize = 200;

#[derive(clap::Args)]
#[group(skip)]
pub struct Arguments {
    /// Only time the kernels on whatever libcuda.so.1 is, and write the times to this file.
    #[arg(long, hide = true)]
    unaided: Option<PathBuf>,
    /// Only launch each kernel once on that, in its small size.
    #[arg(long, hide = true)]
    once: bool,
    /// With `--unaided`, load the cubins of NVIDIA's compile-time mode.
    #[arg(long, hide = true)]
    memcheck_cubins: bool,
    /// With `--unaided` or `--once`, launch each kernel as the one node of a graph.
    #[arg(long, hide = true)]
    in_graphs: bool,
    /// Only write those cubins into this folder, for a machine with no ptxas.
    #[arg(long, hide = true)]
    prebuild: Option<PathBuf>,
}

impl Arguments {
    /// `None` if these arguments ask for nothing.
    pub fn run(&self, kernels: &[&Kernel]) -> Option<Result<()>> {
        if let Some(folder) = &self.prebuild {
            return Some(
                kernels.iter().try_for_each(|kernel| Ok(fs::write(place_in(folder, kernel), cubin(kernel)?)?)),
            );
        }
        if self.once {
            let run = |device: Device| kernels.iter().try_for_each(|it| device.time(it, false, None).map(drop));
            return Some(Device::open(false).map(|it| Device { uses_graphs: self.in_graphs, ..it }).and_then(run));
        }
        self.unaided.as_ref().map(|file| Ok(fs::write(file, serde_json::to_vec(&self.times(kernels)?)?)?))
    }

    fn times(&self, kernels: &[&Kernel]) -> Result<Times> {
        let device = Device { uses_graphs: self.in_graphs, ..Device::open(self.memcheck_cubins)? };
        let mut times = Times::new();
        for kernel in kernels {
            let time = device.time(kernel, !device.driver.is_cpu_device(), Some(Device::on_device));
            let time = time.map_err(|why| format!("{}: {why}", kernel.name))?;
            // At once, in case the time runs out before the table.
            eprintln!("{}: {time:.0} microseconds", kernel.name);
            times.insert(kernel.name.into(), time);
        }
        times.insert(LAUNCH.into(), device.time(&workloads::ALL[0], false, Some(Device::on_host))?);
        Ok(times)
    }
}

fn place_in(folder: &Path, kernel: &Kernel) -> PathBuf {
    folder.join(format!("memcheck-{}.cubin", kernel.source as u8))
}

fn cubin(kernel: &Kernel) -> Result<Vec<u8>> {
    let make = || cubin_under_memcheck(&kernel.source.ptx(), "sm_90");
    Ok(fs::read(prebuilt().map_or_else(make, |folder| place_in(&folder, kernel)))?)
}

struct Device {
    driver: Driver,
    events: [CUevent; 2],
    /// The stream in which graphs are captured.
    capturing: CUstream,
    uses_graphs: bool,
    loads_cubins: bool,
}

type Launch<'a> = &'a dyn Fn() -> Result<()>;
type Stopwatch = fn(&Device, Launch) -> Result<f64>;

impl Device {
    fn open(loads_cubins: bool) -> Result<Self> {
        let (driver, mut context, mut events) = (find_gpu()?, CUcontext::NULL, [CUevent::NULL; 2]);
        let mut capturing = CUstream::NULL;
        // SAFETY: the results are valid for a write. The context stays current until the process ends.
        unsafe {
            driver.cuCtxCreate(&mut context, 0, 0).of("cuCtxCreate")?;
            events.iter_mut().try_for_each(|event| driver.cuEventCreate(event, 0).of("cuEventCreate"))?;
            driver.cuStreamCreate(&mut capturing, 0).of("cuStreamCreate")?;
        }
        Ok(Self { driver, events, capturing, uses_graphs: false, loads_cubins })
    }

    fn load(&self, kernel: &Kernel) -> Result<CUfunction> {
        let ptx = kernel.source.ptx();
        let name = CString::new(kernel.symbol(&ptx))?;
        let image = if self.loads_cubins { cubin(kernel)? } else { CString::new(ptx)?.into_bytes_with_nul() };
        let (mut module, mut function) = (CUmodule::NULL, CUfunction::NULL);
        let start = Instant::now();
        // SAFETY: the image is a cubin or a C string, and the results are valid for a write.
        unsafe {
            self.driver.cuModuleLoadData(&mut module, image.as_ptr().cast()).of("cuModuleLoadData")?;
            self.driver.cuModuleGetFunction(&mut function, module, name.as_ptr()).of("cuModuleGetFunction")?;
        }
        eprintln!("{}: loaded in {:.2?}", kernel.name, start.elapsed());
        Ok(function)
    }

    /// Runs a kernel once and compares its result, then gives the least that `stopwatch` shows.
    fn time(&self, kernel: &Kernel, large: bool, stopwatch: Option<Stopwatch>) -> Result<f64> {
        let (driver, function, workload) = (&self.driver, self.load(kernel)?, (kernel.make)(large));
        let placed = workload.place(|size| {
            let mut address = 0;
            // SAFETY: the result is valid for a write.
            Ok(unsafe { driver.cuMemAlloc(&mut address, size) }.of("cuMemAlloc").map(|()| address)?)
        })?;
        let pointers: Vec<*const c_void> = placed.arguments.iter().map(|bytes| bytes.as_ptr().cast()).collect();
        let Geometry { grid: [gx, gy, gz], block: [bx, by, bz], shared } = workload.shape;
        let params = pointers.as_ptr().cast_mut().cast();
        let launch_in = |stream| {
            // SAFETY: the workload has an argument for each parameter, and the driver only reads them.
            let status = unsafe {
                driver.cuLaunchKernel(function, gx, gy, gz, bx, by, bz, shared, stream, params, ptr::null_mut())
            };
            Ok(status.of("cuLaunchKernel")?)
        };
        self.fill(&placed)?;
        // An entry may be compiled only now.
        let start = Instant::now();
        let graph = self.uses_graphs.then(|| self.capture(&|| launch_in(self.capturing))).transpose()?;
        let launch = || match graph {
            // SAFETY: the graph is ours.
            Some(graph) => Ok(unsafe { driver.cuGraphLaunch(graph, CUstream::NULL) }.of("cuGraphLaunch")?),
            None => launch_in(CUstream::NULL),
        };
        launch()?;
        eprintln!("{}: first launched in {:.2?}", kernel.name, start.elapsed());
        self.compare(&workload, &placed)?;
        let mut least = f64::INFINITY;
        for stopwatch in [stopwatch; ROUNDS].into_iter().flatten() {
            least = least.min(self.fill(&placed).and_then(|()| stopwatch(self, &launch))?);
        }
        // SAFETY: we allocated each, and the call waits for the kernels.
        placed.buffers.iter().try_for_each(|(address, _)| unsafe { driver.cuMemFree(*address) }.of("cuMemFree"))?;
        // SAFETY: it is ours, and is launched no more.
        graph.map(|graph| unsafe { driver.cuGraphExecDestroy(graph) }.of("cuGraphExecDestroy")).transpose()?;
        Ok(least)
    }

    /// A graph of what `launch` submits to the capturing stream.
    fn capture(&self, launch: Launch) -> Result<CUgraphExec> {
        let (driver, mut graph, mut executable) = (&self.driver, CUgraph::NULL, CUgraphExec::NULL);
        // SAFETY: the stream and the graph are ours, and the results are valid for a write.
        unsafe {
            driver.cuStreamBeginCapture(self.capturing, CUstreamCaptureMode::GLOBAL).of("cuStreamBeginCapture")?;
            launch()?;
            driver.cuStreamEndCapture(self.capturing, &mut graph).of("cuStreamEndCapture")?;
            driver.cuGraphInstantiateWithFlags(&mut executable, graph, 0).of("cuGraphInstantiateWithFlags")?;
            driver.cuGraphDestroy(graph).of("cuGraphDestroy")?;
        }
        Ok(executable)
    }

    fn fill(&self, placed: &Placed) -> Result<()> {
        for (address, bytes) in &placed.buffers {
            // SAFETY: the allocation is as long as its contents.
            unsafe { self.driver.cuMemcpyHtoD(*address, bytes.as_ptr().cast(), bytes.len()) }.of("cuMemcpyHtoD")?;
        }
        // SAFETY: the call has no arguments.
        Ok(unsafe { self.driver.cuCtxSynchronize() }.of("cuCtxSynchronize")?)
    }

    fn compare(&self, workload: &Workload, placed: &Placed) -> Result<()> {
        let mut output = vec![0f32; workload.outputs];
        // SAFETY: both sides hold this many floats.
        let status = unsafe { self.driver.cuMemcpyDtoH(output.as_mut_ptr().cast(), placed.output, 4 * output.len()) };
        status.of("cuMemcpyDtoH")?;
        workload.compare(&output)
    }

    fn on_device(&self, launch: Launch) -> Result<f64> {
        let (driver, [start, end], mut milliseconds) = (&self.driver, self.events, 0.0);
        // SAFETY: the events are ours, and the result is valid for a write.
        unsafe {
            driver.cuEventRecord(start, CUstream::NULL).of("cuEventRecord")?;
            launch()?;
            driver.cuEventRecord(end, CUstream::NULL).of("cuEventRecord")?;
            driver.cuEventSynchronize(end).of("cuEventSynchronize")?;
            driver.cuEventElapsedTime(&mut milliseconds, start, end).of("cuEventElapsedTime")?;
        }
        Ok(f64::from(milliseconds) * 1e3)
    }

    fn on_host(&self, launch: Launch) -> Result<f64> {
        let start = Instant::now();
        (0..BURST).try_for_each(|_| launch())?;
        Ok(start.elapsed().as_secs_f64() * 1e6 / BURST as f64)
    }
}
