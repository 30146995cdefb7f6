//! The releases of NVIDIA's libraries that ours say they are.

use crate::{Error, Name, Result};

fn is_cuda_12(name: Name) -> bool {
    name.library.ends_with(".12")
}

fn parts(name: Name) -> [u32; 3] {
    if is_cuda_12(name) { [12, 8, 4] } else { [13, 1, 0] }
}

/// As `CUBLAS_VERSION`.
pub fn number(name: Name) -> u32 {
    parts(name).iter().fold(0, |number, part| number * 100 + part)
}

/// The part that a `libraryPropertyType` names.
pub fn property(name: Name, property: u32) -> Result<u32> {
    parts(name).get(property as usize).copied().ok_or(Error::Invalid("property"))
}

/// As `CUDART_VERSION`, of the runtime that the release was built with.
pub fn of_runtime(name: Name) -> usize {
    if is_cuda_12(name) { 12080 } else { 13000 }
}
