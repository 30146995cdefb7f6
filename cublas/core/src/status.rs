//! Status codes, and the words that go with a failure.

use std::ffi::CStr;
use std::panic::{AssertUnwindSafe, catch_unwind};

use ptxsan_driver::{CUresult, say};

/// `cublasStatus_t`.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
#[repr(transparent)]
pub struct Status(u32);

macro_rules! statuses {
    ($($name:ident = $code:literal $description:literal,)*) => {
        impl Status {
            $(#[doc = $description] pub const $name: Self = Self($code);)*

            /// Its name, then its description.
            pub fn texts(self) -> [&'static CStr; 2] {
                let texts = match self {
                    $(Self::$name => {
                        [concat!("CUBLAS_STATUS_", stringify!($name), "\0"), concat!($description, "\0")]
                    })*
                    _ => ["unrecognized status\0"; 2],
                };
                texts.map(|text| CStr::from_bytes_with_nul(text.as_bytes()).unwrap_or_default())
            }
        }
    };
}

statuses! {
    SUCCESS = 0 "success",
    NOT_INITIALIZED = 1 "not initialized",
    ALLOC_FAILED = 3 "out of memory",
    INVALID_VALUE = 7 "invalid argument",
    ARCH_MISMATCH = 8 "the device lacks a feature",
    MAPPING_ERROR = 11 "a copy failed",
    EXECUTION_FAILED = 13 "the work could not be run",
    INTERNAL_ERROR = 14 "internal error",
    NOT_SUPPORTED = 15 "operation not supported",
    LICENSE_ERROR = 16 "license error",
}

/// Why a call fails.
pub enum Error {
    /// The status says it all.
    Status(Status),
    /// This argument has a value that BLAS forbids.
    Invalid(&'static str),
    /// NVIDIA's library refuses these types too.
    Types,
    /// NVIDIA's library has this feature of the function, and we do not.
    Lacking(String),
}

/// How a call ends.
pub type Result<T = ()> = std::result::Result<T, Error>;

impl From<CUresult> for Error {
    fn from(error: CUresult) -> Self {
        Self::Status(if error == CUresult::OUT_OF_MEMORY { Status::ALLOC_FAILED } else { Status::EXECUTION_FAILED })
    }
}

/// Fails unless the argument of that name is valid.
pub fn require(is_valid: bool, argument: &'static str) -> Result {
    if is_valid { Ok(()) } else { Err(Error::Invalid(argument)) }
}

/// An exported function.
#[derive(Clone, Copy)]
pub struct Name {
    /// Its symbol.
    pub function: &'static str,
    /// Its library's soname.
    pub library: &'static str,
}

impl Name {
    /// Runs the function's body. Programs ignore status codes, so a failure is also said in words.
    pub fn run(self, body: &mut dyn FnMut() -> Result) -> Status {
        let Self { function, library } = self;
        match catch_unwind(AssertUnwindSafe(body)).unwrap_or(Err(Error::Status(Status::INTERNAL_ERROR))) {
            Ok(()) => Status::SUCCESS,
            Err(Error::Status(status)) => status,
            Err(Error::Invalid(argument)) => {
                say(format_args!("{function} was given an invalid {argument}"));
                Status::INVALID_VALUE
            }
            Err(Error::Types) => {
                say(format_args!("{function} was given types that do not go together"));
                Status::NOT_SUPPORTED
            }
            Err(Error::Lacking(feature)) => lacking(format!("{feature} in {function} of {library}")),
        }
    }

    /// The body of a function that NVIDIA's library has and we lack.
    pub fn fail(self) -> Status {
        lacking(format!("{} of {}", self.function, self.library))
    }
}

/// Names it to the CPU device, through which `ptxsan run` learns of it.
fn lacking(what: String) -> Status {
    let text = std::ffi::CString::new(what.as_str()).unwrap_or_default();
    // SAFETY: the text is a C string.
    let note = |cu: &ptxsan_driver::Driver| unsafe { cu.ptxsanNoteUnsupported(text.as_ptr()) } == CUresult::SUCCESS;
    if !crate::context::driver().is_ok_and(note) {
        say(format_args!("ptxsan's cuBLAS does not support {what}"));
    }
    Status::NOT_SUPPORTED
}
