//! The variables that put ptxsan's libraries in front of a program and of its children.

use std::env;
use std::ffi::{OsStr, OsString};
use std::path::PathBuf;
use std::process::Command;

use ptxsan_run_protocol::{FOLDER_VARIABLE, Plan};

use super::libraries::Libraries;

/// ASan wants to be the first library loaded, and reserves addresses that the driver needs. The user's own settings
/// come later in the list, and so win.
const ASAN_OPTIONS: &str = "verify_asan_link_order=0:protect_shadow_gap=0";

pub fn joined<'a>(parts: impl IntoIterator<Item = &'a OsStr>) -> OsString {
    parts.into_iter().filter(|part| !part.is_empty()).collect::<Vec<_>>().join(OsStr::new(":"))
}

/// Sets them on `command`. On the CPU device, ptxsan's `libcudart` stands in for NVIDIA's too.
pub fn interpose(command: &mut Command, libraries: &Libraries, plan: &Plan, also_preloaded: &[PathBuf]) {
    let inherited = |name| env::var_os(name).unwrap_or_default();
    let folders: Vec<PathBuf> =
        [libraries.driver()].into_iter().chain(plan.driver.is_none().then(|| libraries.runtime())).collect();
    // A preloaded library answers to its soname before any RPATH is searched. The search path serves the other names.
    let preloads: Vec<PathBuf> =
        also_preloaded.iter().cloned().chain(folders.iter().flat_map(|folder| libraries.sonames_in(folder))).collect();
    let (preloaded, searched) = (inherited("LD_PRELOAD"), inherited("LD_LIBRARY_PATH"));
    command
        .env("LD_PRELOAD", joined([&*preloaded].into_iter().chain(preloads.iter().map(AsRef::as_ref))))
        .env("LD_LIBRARY_PATH", joined(folders.iter().map(AsRef::as_ref).chain([&*searched])))
        .env("ASAN_OPTIONS", joined([ASAN_OPTIONS.as_ref(), &*inherited("ASAN_OPTIONS")]))
        // Numba would otherwise fall back on absolute paths.
        .env("NUMBA_CUDA_DRIVER", libraries.driver().join("libcuda.so.1"))
        .env(FOLDER_VARIABLE, &plan.folder);
}
