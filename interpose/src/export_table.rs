//! Answers `cuGetExportTable` on the CPU device, which does not imitate those private tables.
//!
//! NVIDIA's runtime and closed libraries ask for them before all else. The call stack tells who asks, and so whether
//! the program can do without, and what the user is to be told if not.

use ptxsan_driver::CUresult;

use crate::closed_libraries::{Caller, Entry, end};
use crate::elf::{Elf, Loaded};
use crate::static_runtime;

/// NVIDIA's compilers, which ask for the driver's cache, and its profilers, by the start of their file names.
const DO_WITHOUT: [&str; 6] = ["libnvrtc", "libnvJitLink", "libnvvm", "libnvfatbin", "libcupti", "libnvperf"];

/// More frames than a call into CUPTI has, and fewer than [`Caller::all`] gives.
const DEEPEST_CALL: usize = 64;

pub extern "C" fn refuse() -> CUresult {
    let _ = std::panic::catch_unwind(|| explain(&Caller::all()));
    CUresult::NOT_SUPPORTED
}

fn explain(callers: &[Caller]) {
    let Some(asker) = callers.first() else { return end("the CPU device does not support cuGetExportTable".into()) };
    if asker.is_in(&DO_WITHOUT) && !is_recursing(callers) {
        return;
    }
    if let Some(entry) = Entry::shared(callers) {
        return entry.refuse();
    }
    let in_file = callers.iter().take_while(|caller| caller.file == asker.file);
    let functions: Vec<_> = in_file.filter_map(Caller::function).collect();
    match Entry::linked(&asker.file, &functions) {
        Some(entry) => entry.refuse(),
        None => end(why_not_redirected(&asker.file, &functions)),
    }
}

/// Some versions of CUPTI ask again to describe the error, and again, until the stack overflows.
fn is_recursing(callers: &[Caller]) -> bool {
    callers.iter().take_while(|caller| caller.is_in(&["libcupti"])).count() > DEEPEST_CALL
}

/// `functions` are those of `file` that are on the stack and have names, innermost first.
fn why_not_redirected(file: &Loaded, functions: &[String]) -> String {
    let path = file.path().display().to_string();
    if let Some(function) = static_runtime::public_function_among(functions) {
        if static_runtime::is_replaced(function) {
            format!(
                "the static CUDA runtime in {path} could not be redirected, so it needs a GPU. It is older than CUDA 12, \
                 or was built with -nostartfiles or loaded by a program built with -pg; link it with `nvcc -cudart shared`"
            )
        } else {
            format!("the CPU device does not support {function}, which {path} called")
        }
    } else if Elf::open(file).is_some_and(|elf| static_runtime::may_be_in(&elf)) {
        format!(
            "{path} has NVIDIA's static CUDA runtime and is stripped, so it needs a GPU. To check it without one, keep \
             its symbols (`strip --strip-debug` does), or link it with `nvcc -cudart shared`"
        )
    } else {
        format!("{path} asks for the private export tables of NVIDIA's driver, so it needs a GPU")
    }
}
