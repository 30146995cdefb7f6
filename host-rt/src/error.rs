//! Why a call failed. A fault that a check found in a kernel is no error: it is a [`Report`].

use ptxsan_driver::CUresult;

use crate::finding::Report;

/// The result of ptxsan's calls.
pub type Result<T, E = Error> = std::result::Result<T, E>;

/// Why a call failed.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum Error {
    /// A GPU was asked for, and none can be used.
    #[error("no usable GPU: {0}")]
    NoGpu(String),
    /// The PTX is broken, or the device refuses it.
    #[error("{0}")]
    Ptx(String),
    /// A name, an argument, a launch's shape or an option does not fit.
    #[error("{0}")]
    Invalid(String),
    /// The call was itself a memory error, such as a double free or an over-long copy, and was not carried out.
    #[error("{0}")]
    Reported(Box<Report>),
    /// A kernel stopped in a way that no check caught. The error is sticky: as on any GPU, all later CUDA calls of the process fail.
    #[error("{0}")]
    Fault(String),
    /// A call to the driver failed.
    #[error("{call} failed with {}", CUresult(*code))]
    #[non_exhaustive]
    Driver {
        /// The function of the Driver API.
        call: &'static str,
        /// Its `CUresult`.
        code: u32,
    },
}

/// What the driver itself would have returned to the program.
pub fn driver_code(error: &Error) -> CUresult {
    match error {
        Error::NoGpu(_) => CUresult::NO_DEVICE,
        Error::Ptx(_) => CUresult::INVALID_PTX,
        Error::Invalid(_) | Error::Reported(_) => CUresult::INVALID_VALUE,
        Error::Fault(_) => CUresult::LAUNCH_FAILED,
        Error::Driver { code, .. } => CUresult(*code),
    }
}

/// Turns a driver's status into a [`Result`].
pub trait DriverCall {
    /// `call` is the function that returned the status.
    fn of(self, call: &'static str) -> Result<()>;
}

impl DriverCall for CUresult {
    fn of(self, call: &'static str) -> Result<()> {
        self.ok().map_err(|code| Error::Driver { call, code: code.0 })
    }
}
