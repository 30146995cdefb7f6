//! Builds and starts the benchmark, which is in `kernels-tests/bench/`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use ptxsan_test_toolkit::target_folder;

use crate::process::{self, cargo};

/// Times need an optimized build. Counts do not, and share the build of the tests.
pub fn run(args: &[&str]) -> Result<()> {
    crate::toolkit::get()?;
    let is_timed = !args.iter().any(|arg| ["--counts", "--help"].contains(arg));
    let (profile, folder) = if is_timed { ("release", "release") } else { ("dev", "debug") };
    // With --workspace, features are resolved as for the tests.
    process::run(cargo().args(["build", "--workspace", "--profile", profile, "--example=bench", "--bin=ptxsan"]))?;
    let built = target_folder().join(folder);
    Err(Command::new(built.join("examples/bench")).arg("--ptxsan").arg(built.join("ptxsan")).args(args).exec().into())
}
