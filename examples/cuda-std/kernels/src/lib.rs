//! Kernels on cuda_std, for rustc_codegen_nvvm. `cuda_builder` makes the crate `no_std`.

use cuda_std::prelude::*;

/// Doubles `input` into `out`. A thread past the input panics, and a short output is overflowed.
///
/// # Safety
/// `out` must be as long as `input`.
#[kernel]
#[allow(improper_ctypes_definitions)]
pub unsafe fn double(input: &[f32], out: *mut f32) {
    let i = thread::index_1d() as usize;
    let value = input[i]; // @panic
    *out.add(i) = 2.0 * value; // @overflow
}
