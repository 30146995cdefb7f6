//! What the checks add to each kernel: instructions, which the CPU device counts, and what ptxas makes of them.

mod instructions;
mod machine_code;
mod registers;

use std::collections::BTreeMap;
use std::{io, mem, thread};

use ptxsan::{Arg, Checks, Device, DeviceChoice, Module, Options, Shape};

use crate::table::Row;
use crate::workload::{Geometry, Workload};
use crate::workloads::{Kernel, Source};
use crate::{Bench, Result};

const ARCHITECTURE: &str = "sm_90";
/// The modes of a failed check, by whether they recover.
const MODES: [&str; 2] = ["abort", "recover"];

/// What one kernel did under each way of checking. The arrays go by [`MODES`].
struct Runs {
    kernel: &'static Kernel,
    /// In a block.
    threads: u32,
    plain: Run,
    calls: Option<[Run; 2]>,
    inline: [Run; 2],
}

struct Run {
    module: Module,
    instructions: u64,
    /// The kernel's own entry, or the faster variant of it that the host chose.
    entry: String,
}

pub fn measure(bench: &mut Bench) -> Result<()> {
    let (kernels, runs_calls) = (&bench.kernels, bench.runs_calls);
    let runs = thread::scope(|scope| scope.spawn(|| run_all(kernels, runs_calls)).join()).expect("no run panics")?;
    instructions::add_rows(bench, &runs);
    if ptxsan_test_toolkit::prebuilt().is_some() {
        bench.rows.push(Row::new("machine code", "").needs("ptxas"));
        return Ok(());
    }
    machine_code::add_rows(bench, &runs)?;
    registers::add_rows(bench, &runs);
    Ok(())
}

fn run_all(kernels: &[&'static Kernel], runs_calls: bool) -> Result<Vec<Runs>> {
    keep_to_one_core()?;
    let mut plain = Checker::open(Checks::None, false)?;
    let mut calls = [Checker::open(Checks::Calls, false)?, Checker::open(Checks::Calls, true)?];
    let mut inline = [Checker::open(Checks::Inline, false)?, Checker::open(Checks::Inline, true)?];
    let run = |&kernel: &&'static Kernel| {
        let workload = (kernel.make)(false);
        let run =
            |checker: &mut Checker| checker.run(kernel, &workload).map_err(|why| format!("{}: {why}", kernel.name));
        let both = |[abort, recover]: &mut [Checker; 2]| Ok::<_, String>([run(abort)?, run(recover)?]);
        let calls = runs_calls.then(|| both(&mut calls)).transpose()?;
        Ok(Runs {
            kernel,
            threads: workload.shape.block.iter().product(),
            plain: run(&mut plain)?,
            calls,
            inline: both(&mut inline)?,
        })
    };
    kernels.iter().map(run).collect()
}

/// CUB's blocks spin until the one before is done. On one core they run in order, so the count is the same each time.
fn keep_to_one_core() -> io::Result<()> {
    // SAFETY: zeros are the empty set, and the call is told the set's size. It binds only the calling thread.
    let status = unsafe {
        let mut cores = mem::zeroed();
        libc::CPU_SET(libc::sched_getcpu() as usize, &mut cores);
        libc::sched_setaffinity(0, size_of_val(&cores), &cores)
    };
    if status == 0 { Ok(()) } else { Err(io::Error::last_os_error()) }
}

/// The CPU device under one way of checking.
struct Checker {
    device: Device,
    /// Whether its modules get the specialized entries, as under `ptxsan run`.
    specializes: bool,
    modules: BTreeMap<Source, Module>,
}

impl Checker {
    fn open(checks: Checks, recover: bool) -> Result<Self> {
        let options = Options::default().device(DeviceChoice::Cpu).checks(checks).recover(recover);
        let specializes = checks == Checks::Inline && !recover;
        Ok(Self { device: Device::open(&options)?, specializes, modules: BTreeMap::new() })
    }

    fn load(&self, ptx: &str) -> Result<Module> {
        let options = ptxsan_instrument::Options { specializes: true, ..Default::default() };
        let checked = self.specializes.then(|| ptxsan_instrument::instrument(ptx, &options)).transpose()?;
        Ok(self.device.load(checked.as_ref().map_or(ptx, |checked| &checked.ptx))?)
    }

    fn run(&mut self, kernel: &Kernel, workload: &Workload) -> Result<Run> {
        let (device, ptx) = (&self.device, kernel.source.ptx());
        let module = self.modules.get(&kernel.source).cloned().map_or_else(|| self.load(&ptx), Ok)?;
        self.modules.insert(kernel.source, module.clone());

        let placed = workload.place(|size| Ok(device.malloc(size as u64)?))?;
        placed.buffers.iter().try_for_each(|(address, contents)| device.write(*address, contents))?;
        let Geometry { grid, block, shared } = workload.shape;
        let arguments: Vec<_> = placed.arguments.iter().map(|bytes| Arg::bytes(bytes)).collect();
        let outcome = module.kernel(kernel.symbol(&ptx))?.launch(Shape::new(grid, block).shared(shared), &arguments)?;
        if let Some(report) = outcome.reports.first() {
            return Err(format!("a false report:\n{report}").into());
        }
        let mut output = vec![0.0; workload.outputs];
        device.read(placed.output, &mut output)?;
        workload.compare(&output)?;
        let instructions = outcome.executed_instructions.ok_or("the device counted nothing")?;
        Ok(Run { module, instructions, entry: outcome.entry.ok_or("the launch named no entry")? })
    }
}
