//! From the images that programs hand over to the one PTX text that the executor takes, and the JIT's logs.

use std::ffi::OsStr;
use std::os::unix::ffi::OsStrExt;

use ptxsan_ptx::container::{self, Image};

use super::device::sm;
use super::prelude::*;

/// An error, and the text for the JIT's error log.
pub type JitError = (CUresult, String);

/// The code in an image.
#[derive(Clone)]
pub enum ModuleImage {
    /// Units of PTX to link. An image with no code at all has none.
    Ptx(Vec<String>),
    /// Machine code only. Programs load such modules without ever using them, so only using one is an error.
    Compiled { kernels: Vec<String> },
}

impl ModuleImage {
    /// # Safety
    /// `image` is null, or a whole image.
    pub unsafe fn at(image: *const c_void) -> std::result::Result<Self, JitError> {
        if image.is_null() {
            return Err((CUresult::INVALID_VALUE, "the image is null".into()));
        }
        // SAFETY: the caller promises that.
        Self::of(unsafe { Image::from_ptr(image) })
    }

    pub fn in_bytes(bytes: &[u8]) -> std::result::Result<Self, JitError> {
        Self::of(Image::from_bytes(bytes))
    }

    pub fn in_file(path: &CStr) -> std::result::Result<Self, JitError> {
        let bytes = std::fs::read(OsStr::from_bytes(path.to_bytes()));
        Self::in_bytes(&bytes.map_err(|error| (CUresult::FILE_NOT_FOUND, format!("cannot read {path:?}: {error}")))?)
    }

    /// It prefers the PTX that a GPU of our compute capability would, but takes any.
    fn of(image: std::result::Result<Image, container::Error>) -> std::result::Result<Self, JitError> {
        let code = image.and_then(|image| match image.any_ptx(sm()) {
            Err(container::Error::NoPtx) => Ok(Self::Compiled { kernels: image.compiled_kernels()? }),
            units => units.map(Self::Ptx),
        });
        code.map_err(|error| (CUresult::INVALID_IMAGE, error.to_string()))
    }

    /// The units linked into one text, if there are any.
    pub fn linked(&self) -> std::result::Result<Option<String>, JitError> {
        match self {
            Self::Compiled { .. } => Ok(None),
            Self::Ptx(units) if units.len() == 1 => Ok(units.first().cloned()),
            Self::Ptx(units) => match ptxsan_ptx::link::link_texts(units) {
                Ok(module) => Ok(module.map(|module| module.to_string())),
                Err(error) => Err((CUresult::INVALID_PTX, error.to_string())),
            },
        }
    }

    /// The error for a kernel or variable that the PTX does not have.
    pub fn not_found(&self, name: &CStr, is_kernel: bool) -> CUresult {
        match self {
            Self::Compiled { kernels }
                if !is_kernel || kernels.iter().any(|known| known.as_bytes() == name.to_bytes()) =>
            {
                if is_kernel {
                    say(format_args!("the CPU device cannot run {name:?}: {}", container::Error::NoPtx));
                }
                CUresult::NO_BINARY_FOR_GPU
            }
            _ => CUresult::NOT_FOUND,
        }
    }
}

/// The caller's JIT options. Only those that ask for output mean anything to us.
#[derive(Default)]
pub struct Jit {
    /// Each option, and the address of its value.
    options: Vec<(CUjit_option, usize)>,
    error_capacity: usize,
}

impl Jit {
    /// # Safety
    /// Both arrays have `count` entries. `values`, and the buffers that it names, outlive the result.
    pub unsafe fn new(count: c_uint, options: *const CUjit_option, values: *mut *mut c_void) -> Result<Self> {
        // SAFETY: the caller promises that.
        let (options, _) = unsafe { (array(options, count as usize)?, array(values, count as usize)?) };
        let slots = (0..).map(|index| values.wrapping_add(index) as usize);
        let mut jit = Self { options: options.iter().copied().zip(slots).collect(), error_capacity: 0 };
        jit.error_capacity = jit.get(CUjit_option::ERROR_LOG_BUFFER_SIZE_BYTES) as u32 as usize;
        let info_capacity = jit.get(CUjit_option::INFO_LOG_BUFFER_SIZE_BYTES) as u32 as usize;
        jit.log(CUjit_option::INFO_LOG_BUFFER, info_capacity, "");
        jit.log(CUjit_option::ERROR_LOG_BUFFER, jit.error_capacity, "");
        jit.set(CUjit_option::WALL_TIME, 0);
        Ok(jit)
    }

    fn slot(&self, option: CUjit_option) -> Option<*mut usize> {
        self.options.iter().find(|entry| entry.0 == option).map(|entry| entry.1 as *mut usize)
    }

    fn get(&self, option: CUjit_option) -> usize {
        // SAFETY: `new` was promised that the values outlive us.
        self.slot(option).map_or(0, |slot| unsafe { slot.read() })
    }

    fn set(&self, option: CUjit_option, value: usize) {
        // SAFETY: `new` was promised that the values outlive us.
        self.slot(option).inspect(|slot| unsafe { slot.write(value) });
    }

    /// Fills a log, and its size, which is the next option. False if the caller has no such log.
    fn log(&self, buffer: CUjit_option, capacity: usize, text: &str) -> bool {
        // SAFETY: `new` was promised that the buffer outlives us, and the caller gave its capacity.
        let written = unsafe { Out::new(self.get(buffer) as *mut c_char).map(|out| out.set_text(capacity, text)) };
        self.set(CUjit_option(buffer.0 + 1), text.len().min(capacity.saturating_sub(1)));
        written == Some(Ok(()))
    }

    /// Writes the message in the caller's error log, or else on standard error.
    pub fn report(&self, (error, why): JitError) -> CUresult {
        if !self.log(CUjit_option::ERROR_LOG_BUFFER, self.error_capacity, &why) {
            say(format_args!("the CPU device cannot load a module: {why}"));
        }
        error
    }
}
