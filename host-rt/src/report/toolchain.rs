//! Tells the user's frames from those of compilers' libraries, so that a report can point at the user's own line.

use ptxsan_instrument::TRAP;

use super::Frame;

impl Frame {
    /// Whether the line belongs to a standard library, to the CUDA toolkit's own headers or to a Python framework.
    pub(crate) fn is_toolchain(&self) -> bool {
        if crate::stack::is_framework(self) {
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

pub(super) fn first_user_frame(frames: &[Frame]) -> usize {
    let placed = frames.iter().position(|frame| frame.line.is_some() && !frame.is_toolchain());
    placed.or_else(|| frames.iter().position(|frame| !frame.is_toolchain())).unwrap_or(0)
}
