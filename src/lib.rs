//! AddressSanitizer for NVIDIA GPU kernels.
//!
//! Open a [`Device`], allocate [`Buffer`]s, load PTX into a [`Module`], and launch its [`Kernel`]s. Each launch
//! returns a typed [`Report`] for every memory error that it made. Without a GPU, kernels run on the CPU device.
//!
//! ```no_run
//! # fn main() -> Result<(), Box<dyn std::error::Error>> {
//! use ptxsan::{Device, Options, Shape};
//!
//! let device = Device::open(&Options::default())?;
//! let module = device.load(&std::fs::read_to_string("saxpy.ptx")?)?;
//! let x = device.upload(&[1.0_f32; 1000])?;
//! let y = device.alloc::<f32>(1000)?;
//! let outcome = module.kernel("saxpy")?.launch(Shape::linear(4, 256), &[y.arg(), x.arg(), 2.0_f32.into()])?;
//! for report in &outcome.reports {
//!     report.print();
//! }
//! # Ok(()) }
//! ```

mod arg;
mod buffer;
#[cfg(feature = "cust")]
mod cust;
mod device;
mod kernel;
mod module;
mod options;
mod pool;

pub use arg::Arg;
pub use buffer::Buffer;
pub use device::Device;
pub use kernel::{Kernel, Outcome, Shape};
pub use module::{Module, instrument};
pub use options::{DeviceChoice, Options};
pub use pool::Pool;
pub use ptxsan_host_rt::{
    Access, Checks, Error, Frame, Kind, LeakCheck, Object, Other, Report, Result, RuleUse, Space, Stats, Summary, Tool,
    Unchecked, UncheckedCall,
};
