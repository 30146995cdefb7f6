//! Runs one workload under each way of checking, and compares every result with the host's.

use std::collections::BTreeMap;

use ptxsan::{Arg, Buffer, Device, Kernel, Module, Options, Outcome};
use ptxsan_test_toolkit::{Build, prebuilt, registers, test_kernels};

use crate::Result;
use crate::workloads::{Input, Workload};

/// A GPU's time is the least of this many launches, which follow the one whose result is compared.
const TIMED_LAUNCHES: usize = 5;
/// Of an output longer than twice this, about this many elements are compared.
const SAMPLES: usize = 8192;

/// The benchmark's module, under one way of checking.
pub struct Variant {
    pub device: Device,
    module: Module,
    /// Empty in the GPU bundle, which has no ptxas.
    registers: BTreeMap<String, u32>,
}

/// What one kernel costs under one variant.
#[derive(Clone, Copy)]
pub struct Cost {
    /// Executed instructions on the CPU device; microseconds on a GPU.
    pub amount: f64,
    /// Those of the entry that ran.
    pub registers: Option<u32>,
}

impl Variant {
    pub fn load(options: &Options) -> Result<Self> {
        let device = Device::open(options)?;
        let module = device.load(&test_kernels("bench.cu", Build::LineInfo))?;
        let ptx = module.ptx().filter(|_| prebuilt().is_none());
        Ok(Self { device, registers: ptx.map(|ptx| registers(ptx, "sm_90")).unwrap_or_default(), module })
    }
}

/// A workload whose inputs are on a variant's device.
struct Prepared<'a> {
    workload: &'a Workload,
    kernel: Kernel,
    args: Vec<Arg>,
    output: Buffer<f32>,
    _inputs: Vec<Buffer<u8>>,
}

impl<'a> Prepared<'a> {
    fn new(name: &str, workload: &'a Workload, Variant { device, module, .. }: &Variant) -> Result<Self> {
        let output = device.alloc(workload.outputs)?;
        let (mut args, mut inputs) = (vec![output.arg()], Vec::new());
        for input in &workload.inputs {
            args.push(match input {
                Input::Buffer(bytes) => inputs.push_mut(device.upload(bytes)?).arg(),
                Input::Number(number) => number.clone(),
            });
        }
        Ok(Self { workload, kernel: module.kernel(name)?, args, output, _inputs: inputs })
    }

    fn launch(&self) -> Result<Outcome> {
        let outcome = self.kernel.launch(self.workload.shape, &self.args)?;
        match outcome.reports.first() {
            Some(report) => Err(format!("a false report:\n{report}").into()),
            None => Ok(outcome),
        }
    }

    fn compare(&self, expected: &[(usize, f32)]) -> Result<()> {
        let output = self.output.to_vec()?;
        let is_right = |&&(index, value): &&(usize, f32)| (output[index] - value).abs() <= self.workload.tolerance;
        match expected.iter().find(|element| !is_right(element)) {
            Some((index, value)) => Err(format!("element {index} is {}, and must be {value}", output[*index]).into()),
            None => Ok(()),
        }
    }
}

/// The cost under each variant. The variants take turns, so that a GPU's changing clock affects them alike.
pub fn measure(name: &str, workload: &Workload, variants: &[Variant]) -> Result<Vec<Cost>> {
    // The step is odd, so that it meets every lane and column.
    let step = if workload.outputs > 2 * SAMPLES { (workload.outputs / SAMPLES) | 1 } else { 1 };
    let indices = (0..workload.outputs).rev().step_by(step);
    let expected: Vec<_> = indices.map(|index| (index, (workload.reference)(index))).collect();

    let (mut launches, mut costs) = (Vec::new(), Vec::new());
    for variant in variants {
        let prepared = launches.push_mut(Prepared::new(name, workload, variant)?);
        let outcome = prepared.launch()?;
        prepared.compare(&expected)?;
        let amount = outcome.executed_instructions.map_or(f64::INFINITY, |count| count as f64);
        costs.push(Cost { amount, registers: outcome.entry.and_then(|entry| variant.registers.get(&entry).copied()) });
    }
    for _ in 0..if variants[0].device.is_gpu() { TIMED_LAUNCHES } else { 0 } {
        for (prepared, cost) in launches.iter().zip(&mut costs) {
            let elapsed = prepared.launch()?.elapsed.ok_or("the driver gave no time")?;
            cost.amount = cost.amount.min(elapsed.as_secs_f64() * 1e6);
        }
    }
    Ok(costs)
}
