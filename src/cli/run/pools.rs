//! The variables through which a program's memory pools show ptxsan their pieces.

use std::env;
use std::path::Path;
use std::process::Command;

use ptxsan_host_rt::run::{CACHING_ALLOCATORS, NEXT_NVTX_VARIABLE};

use super::libraries::Libraries;

const NVTX_VARIABLE: &str = "NVTX_INJECTION64_PATH";
const INTERPOSER: &str = "libcuda.so.1";

/// Makes the interposer NVTX's tool. It passes all on to the one that the user had set, unless that is an outer run's.
pub fn read_nvtx(command: &mut Command, libraries: &Libraries) {
    let theirs = env::var_os(NVTX_VARIABLE).filter(|tool| !tool.is_empty() && !Path::new(tool).ends_with(INTERPOSER));
    command.envs(theirs.map(|tool| (NEXT_NVTX_VARIABLE, tool))).env(NVTX_VARIABLE, libraries.driver().join(INTERPOSER));
}

pub fn turn_off_caching(command: &mut Command) {
    command.envs(CACHING_ALLOCATORS.map(|allocator| (allocator.variable, allocator.off)));
    // CuPy has no setting for it, so the Python start-up module reads this one.
    command.env("PTXSAN_NO_CUPY_POOL", "1");
}
