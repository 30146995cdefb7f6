//! The variables through which a program's memory pools show ptxsan their pieces.

use std::env;
use std::path::Path;
use std::process::Command;

use clap::Args;
use ptxsan_run_protocol::{CACHING_ALLOCATORS, NEXT_NVTX_VARIABLE};

use super::libraries::Libraries;

const NVTX_VARIABLE: &str = "NVTX_INJECTION64_PATH";
/// CuPy has no setting for its pool, so the Python start-up module reads this one.
const CUPY_VARIABLE: &str = "PTXSAN_NO_CUPY_POOL";
const INTERPOSER: &str = "libcuda.so.1";

/// Makes the interposer NVTX's tool. It passes all on to the one that the user had set, unless that is an outer run's.
pub fn read_nvtx(command: &mut Command, libraries: &Libraries) {
    let theirs = env::var_os(NVTX_VARIABLE).filter(|tool| !tool.is_empty() && !Path::new(tool).ends_with(INTERPOSER));
    command.envs(theirs.map(|tool| (NEXT_NVTX_VARIABLE, tool))).env(NVTX_VARIABLE, libraries.driver().join(INTERPOSER));
}

/// Which of the frameworks' pools stay on.
#[derive(Args)]
#[command(next_help_heading = "Checking")]
pub struct Caching {
    /// Keep the caching allocators of PyTorch and CuPy, which are faster, and hide overflows between arrays
    #[arg(long, overrides_with = "no_caching_allocators")]
    caching_allocators: bool,
    /// Turn off JAX's caching allocator too, so that each array has bounds of its own
    #[arg(long, overrides_with = "caching_allocators")]
    no_caching_allocators: bool,
}

impl Caching {
    pub fn apply(&self, command: &mut Command) {
        if self.caching_allocators {
            command.env_remove(CUPY_VARIABLE);
            return;
        }
        let off =
            CACHING_ALLOCATORS.iter().filter(|allocator| allocator.is_off_by_default || self.no_caching_allocators);
        command.envs(off.map(|allocator| (allocator.variable, allocator.off))).env(CUPY_VARIABLE, "1");
    }
}
