//! The images that programs hand to the driver (PTX text, fatbins, cubins) and the PTX inside them.
//!
//! The Driver API passes an image as a bare pointer, so its extent comes from its own headers. Once an [`Image`]
//! exists it is made of slices, and every size inside is checked against them.

mod cubin;
mod drift;
mod fatbin;
mod line_table;
mod source;

use std::ffi::{CStr, c_void};

pub use source::{Preference, Source};

const WRAPPER_MAGIC: [u8; 4] = 0x4662_43B1_u32.to_le_bytes();
/// The wrapper version whose last field lists the fatbins that a device link consumed.
const WRAPPER_WITH_PRELINKED: u32 = 2;

/// Why an image gave no PTX.
#[derive(Debug, Clone, PartialEq, Eq, thiserror::Error)]
pub enum Error {
    /// The image contradicts itself, or is no image at all.
    #[error("broken {what}: {problem}")]
    Broken {
        /// The container in which the fault lies.
        what: &'static str,
        /// What is wrong, and where.
        problem: String,
    },
    /// The image holds machine code or LTO-IR only.
    #[error("the module has no PTX; rebuild it with -lineinfo, or keep PTX with -arch=sm_XX or code=compute_XX")]
    NoPtx,
    /// There is PTX, but none that the device can run.
    #[error(
        "the module's PTX is for {target}, which an sm_{device} device cannot run; rebuild it with -arch=sm_{device}"
    )]
    OtherTarget {
        /// The oldest target that the image has PTX for.
        target: Target,
        /// The device's SM number.
        device: u32,
    },
    /// Its units of PTX do not fit together.
    #[error("its PTX does not link: {0}")]
    Link(String),
}

fn broken(what: &'static str, problem: impl ToString) -> Error {
    Error::Broken { what, problem: problem.to_string() }
}

/// Which devices run the code of one target.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Reach {
    /// `sm_90`: that device and every later one.
    Later,
    /// `sm_100f`: later devices of the same major version.
    Family,
    /// `sm_90a`: that device alone.
    Exact,
}

/// The architecture that code was compiled for. Of two that a device runs, it prefers the greater.
#[derive(Debug, Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Target {
    /// The SM number, such as 90.
    pub sm: u32,
    /// What the suffix allows.
    pub reach: Reach,
}

impl Target {
    fn runs_on(self, device: u32) -> bool {
        match self.reach {
            Reach::Later => self.sm <= device,
            Reach::Family => self.sm <= device && self.sm / 10 == device / 10,
            Reach::Exact => self.sm == device,
        }
    }
}

impl std::fmt::Display for Target {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let suffix = match self.reach {
            Reach::Later => "",
            Reach::Family => "f",
            Reach::Exact => "a",
        };
        write!(f, "sm_{}{suffix}", self.sm)
    }
}

/// A module image, borrowed from the program.
#[derive(Debug, Clone)]
pub enum Image<'a> {
    /// PTX text, without its terminator.
    Text(&'a [u8]),
    /// An ELF file of machine code.
    Cubin(&'a [u8]),
    /// Code for several targets.
    Fatbin {
        /// The fatbin that the driver would load.
        main: &'a [u8],
        /// Under `-rdc`, the fatbins that `main` was linked from. The PTX is in these.
        prelinked: Vec<&'a [u8]>,
    },
}

#[repr(C)]
struct Wrapper {
    magic: u32,
    version: u32,
    data: *const u8,
    prelinked: *const *const u8,
}

impl<'a> Image<'a> {
    /// Recognizes the contents of a file.
    pub fn from_bytes(bytes: &'a [u8]) -> Result<Self, Error> {
        match bytes.first_chunk() {
            Some(&fatbin::MAGIC) => Ok(Self::Fatbin { main: bytes, prelinked: Vec::new() }),
            Some(&cubin::MAGIC) => Ok(Self::Cubin(bytes)),
            Some(&WRAPPER_MAGIC) => Err(broken("fatbin", "a wrapper holds pointers, so it cannot come from a file")),
            _ => Ok(Self::Text(CStr::from_bytes_until_nul(bytes).map_or(bytes, CStr::to_bytes))),
        }
    }

    /// Recognizes what a program passed to `cuModuleLoadData` or `cuLibraryLoadData`.
    ///
    /// # Safety
    /// `image` is null, or points to a NUL-terminated string, or to a wrapper, fatbin or cubin that is as long as its
    /// header says. It stays unchanged for `'a`.
    pub unsafe fn from_ptr(image: *const c_void) -> Result<Self, Error> {
        let image = image.cast::<u8>();
        if image.is_null() {
            return Err(broken("image", "its address is null"));
        }
        // SAFETY: no magic number holds a NUL, so the comparison stops within even the shortest string.
        let starts_with = |magic: [u8; 4]| (0..4).all(|at| unsafe { *image.add(at) } == magic[at]);
        // SAFETY: the magic number says which header is there, and the caller vouches for its sizes and pointers.
        unsafe {
            if starts_with(WRAPPER_MAGIC) {
                let wrapper = image.cast::<Wrapper>().read_unaligned();
                let mut prelinked = Vec::new();
                if wrapper.version == WRAPPER_WITH_PRELINKED && !wrapper.prelinked.is_null() {
                    while let next = *wrapper.prelinked.add(prelinked.len())
                        && !next.is_null()
                    {
                        prelinked.push(fatbin::extent(next)?);
                    }
                }
                Ok(Self::Fatbin { main: fatbin::extent(wrapper.data)?, prelinked })
            } else if starts_with(fatbin::MAGIC) {
                Ok(Self::Fatbin { main: fatbin::extent(image)?, prelinked: Vec::new() })
            } else if starts_with(cubin::MAGIC) {
                Ok(Self::Cubin(cubin::extent(image)?))
            } else {
                Ok(Self::Text(CStr::from_ptr(image.cast()).to_bytes()))
            }
        }
    }

    /// All of the image's bytes, to key a cache by.
    pub fn parts(&self) -> Vec<&'a [u8]> {
        match self {
            Self::Text(bytes) | Self::Cubin(bytes) => vec![bytes],
            Self::Fatbin { main, prelinked } => [&[*main], &prelinked[..]].concat(),
        }
    }

    /// The PTX that best suits a device of SM number `device`, one text for each unit that must be linked.
    ///
    /// A lone text or cubin offers no choice, so its target is left for the device to judge. An image with no code at
    /// all, like the one that nvcc's device-link step adds to every program, gives no units.
    pub fn ptx(&self, device: u32) -> Result<Vec<String>, Error> {
        match self {
            Self::Text(bytes) => Ok(vec![text(bytes)]),
            Self::Cubin(bytes) => cubin::ptx(bytes),
            Self::Fatbin { main, prelinked } if prelinked.is_empty() => fatbin::ptx(main, device),
            Self::Fatbin { main, prelinked } => {
                // nvcc links NVIDIA's device runtime in whether it is needed or not. Calls to it stay unresolved.
                let of_unit = |unit| match fatbin::ptx(unit, device) {
                    Err(_) if fatbin::is_device_runtime(unit) => Ok(Vec::new()),
                    units => units,
                };
                let units: Result<Vec<_>, _> = prelinked.iter().copied().map(of_unit).collect();
                let of_main = || fatbin::ptx(main, device).ok().filter(|units| !units.is_empty());
                units.map(|units| units.concat()).or_else(|error| of_main().ok_or(error))
            }
        }
    }

    /// The same, but PTX for a target that the device lacks is better than none.
    pub fn any_ptx(&self, device: u32) -> Result<Vec<String>, Error> {
        match self.ptx(device) {
            Err(Error::OtherTarget { target, .. }) => self.ptx(target.sm),
            units => units,
        }
    }

    /// The mangled names of the kernels that the image has machine code for, sorted.
    pub fn compiled_kernels(&self) -> Result<Vec<String>, Error> {
        let mut names = match self {
            Self::Text(_) => Vec::new(),
            Self::Cubin(bytes) => cubin::kernels(bytes)?,
            Self::Fatbin { main, .. } => fatbin::kernels(main)?,
        };
        names.sort();
        names.dedup();
        Ok(names)
    }

    /// Whether its code leaves any of these functions for the driver to supply. A broken image imports nothing.
    pub fn imports(&self, names: &[&str]) -> bool {
        match self {
            Self::Text(bytes) => text_imports(bytes, names),
            Self::Cubin(bytes) => cubin::imports(bytes, names),
            Self::Fatbin { main, .. } => fatbin::imports(main, names),
        }
    }
}

/// It looks at words, since this is asked of text that did not parse.
fn text_imports(bytes: &[u8], names: &[&str]) -> bool {
    let text = text(bytes);
    let declarations = text.split(".extern").skip(1).filter_map(|rest| rest.split(';').next());
    let is_separator = |c: char| !c.is_alphanumeric() && !"_$".contains(c);
    declarations.flat_map(|declaration| declaration.split(is_separator)).any(|word| names.contains(&word))
}

fn text(bytes: &[u8]) -> String {
    String::from_utf8_lossy(bytes).trim_end_matches('\0').to_owned()
}
