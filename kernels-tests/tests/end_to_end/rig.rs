//! A device with one module loaded, and the checks that every launch gets.

use std::env;

use bytemuck::Pod;
use ptxsan::{Arg, Buffer, Device, DeviceChoice, Module, Options, Report, Shape};

use crate::expect::Fault;
use crate::mode::Mode;
use crate::source::Source;

/// The arguments of a launch, from buffers, numbers and arrays.
macro_rules! args {
    ($($value:expr),*) => {
        &[$({ use crate::rig::ToArg; $value.to_arg() }),*]
    };
}

pub trait ToArg {
    fn to_arg(&self) -> Arg;
}

impl<T: Pod> ToArg for Buffer<T> {
    fn to_arg(&self) -> Arg {
        self.arg()
    }
}

impl<T: Pod, const N: usize> ToArg for [T; N] {
    fn to_arg(&self) -> Arg {
        Arg::bytes(bytemuck::cast_slice(self))
    }
}

macro_rules! numbers {
    ($($number:ty)*) => {$(impl ToArg for $number { fn to_arg(&self) -> Arg { (*self).into() } })*};
}
numbers!(i32 u32 i64 u64 f32);

/// A launch's shape, or the threads of its one block.
pub trait ToShape {
    fn to_shape(self) -> Shape;
}

impl ToShape for Shape {
    fn to_shape(self) -> Shape {
        self
    }
}

impl ToShape for u32 {
    fn to_shape(self) -> Shape {
        Shape::linear(1, self)
    }
}

/// 1, 2, ... `n`.
pub fn counting(n: u32) -> Vec<u32> {
    (1..=n).collect()
}

/// The device that the tests run on. It is never a fallback, so a GPU's results are a GPU's.
pub fn test_device() -> DeviceChoice {
    match env::var("PTXSAN_TEST_DEVICE").as_deref() {
        Ok("cpu") | Err(_) => DeviceChoice::Cpu,
        Ok("gpu") => DeviceChoice::Gpu,
        Ok(other) => panic!("PTXSAN_TEST_DEVICE is `{other}`, and must be cpu or gpu"),
    }
}

pub fn options(mode: Mode) -> Options {
    Options::default().device(test_device()).checks(mode.checks).recover(mode.recover)
}

pub struct Rig {
    pub mode: Mode,
    pub device: Device,
    module: Module,
    source: &'static Source,
}

impl Rig {
    pub fn new(mode: Mode, source: &'static Source) -> Self {
        Self::with(mode, source, &options(mode))
    }

    pub fn with_ring(mode: Mode, source: &'static Source, slots: u32) -> Self {
        Self::with(mode, source, &options(mode).max_reports(slots))
    }

    pub fn with(mode: Mode, source: &'static Source, options: &Options) -> Self {
        let device = Device::open(options).unwrap();
        let module = device.load(&source.ptx(mode.build)).unwrap();
        ptxsan_test_toolkit::assemble(module.ptx().unwrap());
        Self { mode, device, module, source }
    }

    pub fn buffer<T: Pod>(&self, values: &[T]) -> Buffer<T> {
        self.device.upload(values).unwrap()
    }

    /// The address that the host has for a variable.
    pub fn variable(&self, name: &str) -> u64 {
        self.module.variable(name).unwrap()
    }

    pub fn read<T: Pod>(&self, buffer: &Buffer<T>) -> Vec<T> {
        buffer.to_vec().unwrap()
    }

    /// Compares a buffer after a fault. After a trap, memory can no longer be read.
    #[track_caller]
    pub fn if_recovered(&self, buffer: &Buffer<u32>, expected: &[u32]) {
        if self.mode.recover {
            assert_eq!(self.read(buffer), expected);
        }
    }

    #[track_caller]
    pub fn launch(&self, kernel: &str, shape: impl ToShape, args: &[Arg]) -> Vec<Report> {
        let outcome = self.module.kernel(kernel).unwrap().launch(shape.to_shape(), args).unwrap();
        assert_eq!(outcome.aborted, !self.mode.recover && !outcome.reports.is_empty(), "{kernel}: {outcome:#?}");
        assert_eq!(self.device.summary().failures, [""; 0]);
        outcome.reports
    }

    /// Launches a kernel that must give no report, and not for want of checks.
    #[track_caller]
    pub fn passes(&self, kernel: &str, shape: impl ToShape, args: &[Arg]) {
        self.expect(self.launch(kernel, shape, args), &[]);
        assert_eq!(self.device.summary().unchecked, []);
    }

    /// Launches a kernel that must give this one report.
    #[track_caller]
    pub fn faults(&self, kernel: &str, shape: impl ToShape, args: &[Arg], fault: Fault) -> Report {
        self.expect(self.launch(kernel, shape, args), &[fault]).remove(0)
    }

    /// The reports must be of just these faults, in the order of their lines.
    #[track_caller]
    pub fn expect(&self, reports: Vec<Report>, faults: &[Fault]) -> Vec<Report> {
        let printed: Vec<_> = reports.iter().map(Report::to_string).collect();
        assert_eq!(reports.len(), faults.len(), "the number of reports:\n{}", printed.join("\n"));
        for (report, fault) in reports.iter().zip(faults) {
            fault.check(report, self.source, self.mode.recover);
        }
        reports
    }
}
