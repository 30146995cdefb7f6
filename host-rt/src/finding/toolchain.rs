//! Tells the user's frames from those of compilers' libraries, so that a report can point at the user's own line.

use ptxsan_instrument::TRAP;

use super::Frame;

impl Frame {
    /// Whether the line belongs to a standard library, to the CUDA toolkit's own headers or to a Python framework.
    pub(crate) fn is_toolchain(&self) -> bool {
        if is_framework(self) {
            return true;
        }
        let Some(file) = self.file.as_deref() else {
            let name = self.function.as_deref().unwrap_or_default();
            // Only the function that a kernel calls to panic has no place of any sort.
            let is_placeless = self.ptx_line.is_none() && self.library.is_none();
            return is_placeless && (name == TRAP || ["core::", "alloc::"].iter().any(|start| name.starts_with(start)))
                || TOOLCHAIN_MODULES.split_whitespace().any(|start| name.starts_with(start));
        };
        let is_header = |path: &str| TOOLCHAIN_HEADERS.split_whitespace().any(|start| path.starts_with(start));
        ["library/core/src/", "library/alloc/src/", "library/std/src/"].iter().any(|folder| file.contains(folder))
            || is_rust_binding(file)
            || file.contains("device-rt") && file.ends_with("/src/kernel_api.rs")
            || file.split("/include/").skip(1).any(is_header)
    }
}

/// Parts of the paths of frameworks and cuBLAS. Long enough to spare a project's own folder called `numba` or `torch`.
const FRAMEWORKS: &str = "-packages/cupy/ -packages/cupyx/ -packages/jax/ -packages/jaxlib/ -packages/numba/ \
    -packages/nvidia/ -packages/torch/ -packages/triton/ /_pytest/ /cuda/bindings/ /cuda/core/ /cupy/_core/ /cupy/cuda/ \
    /cupy_backends/ /execnet/ /jax/_src/ /jax_plugins/ /numba/core/ /numba/cuda/ /pluggy/ /ptxsan/_ /pytest/__main__ \
    /_ptxsan_torch/ /torch/_ /torch/lib/ /triton/backends/ /triton/language/ /triton/runtime/ /xdist/ \
    /libcublas.so /libcublasLt.so";

/// Whether the frame is in a Python framework, or in Python's own library.
pub(crate) fn is_framework(frame: &Frame) -> bool {
    let script = frame.file.as_deref().filter(|file| file.ends_with(".py") || file.starts_with("<frozen "));
    let is_standard =
        |file: &str| file.starts_with('<') || file.contains("/lib/python3") && !file.contains("-packages/");
    let is_listed = |path: &str| FRAMEWORKS.split_whitespace().any(|part| path.contains(part));
    script.is_some_and(is_standard) || script.or(frame.library.as_deref()).is_some_and(is_listed)
}

/// Whether the file is in a crate that wraps CUDA: a registry's `cust-0.3.2/src`, rust-cuda's own `crates/cust/src`, or
/// the root of a git checkout, `checkouts/cudarc-HASH/REVISION/src`. A bare `cust/src` may be a user's program.
fn is_rust_binding(file: &str) -> bool {
    let folders: Vec<&str> = file.split('/').collect();
    let is_version = |rest: &str| rest.strip_prefix('-').is_some_and(|rest| rest.starts_with(char::is_numeric));
    let has = |name: &str| {
        let is_crate = |folder: &str| folder.strip_prefix(name).is_some_and(is_version);
        let is_checkout = |folder: &str| folder.rsplit_once('-').is_some_and(|(repository, _)| repository == name);
        folders.windows(2).any(|pair| is_crate(pair[0]) && pair[1] == "src")
            || folders.windows(3).any(|run| run == ["crates", name, "src"])
            || folders.windows(4).any(|run| run[0] == "checkouts" && is_checkout(run[1]) && run[3] == "src")
    };
    file.ends_with(".rs") && (file.contains("cuda_std/src/") || ["cuda_std", "cudarc", "cust"].into_iter().any(has))
}

/// Not all of `core::`, which is also a common namespace in C++.
const TOOLCHAIN_MODULES: &str =
    "std:: core::ops:: core::option:: core::panicking:: core::ptr:: core::result:: core::slice::index::";

/// How their paths start below `include/`. Long enough to spare a project's own `cuda_utils.h` or `device_buffer.h`.
const TOOLCHAIN_HEADERS: &str = "__clang_cuda c++/ cccl/ cooperative_groups crt/ cub/ cuda/__ cuda/std/ cuda_awbarrier \
    cuda_bf16 cuda_fp cuda_pipeline cuda_runtime device_atomic_functions device_functions sm_ thrust/ vector_functions";

/// The index of the innermost frame that the user wrote.
pub(crate) fn first_user_frame(frames: &[Frame]) -> usize {
    let placed = frames.iter().position(|frame| frame.line.is_some() && !frame.is_toolchain());
    placed.or_else(|| frames.iter().position(|frame| !frame.is_toolchain())).unwrap_or(0)
}
