//! Builds and starts the benchmark and the detection matrix, which are examples of `kernels-tests/`.

use std::os::unix::process::CommandExt;
use std::process::Command;

use anyhow::Result;
use ptxsan_test_toolkit::target_folder;

use crate::process::{cargo, run};

/// Times need an optimized build. Counts do not, and share the build of the tests.
pub fn bench(args: &[&str]) -> Result<()> {
    start("bench", !args.iter().any(|arg| ["--counts", "--help"].contains(arg)), args)
}

pub fn matrix(args: &[&str]) -> Result<()> {
    start("matrix", false, args)
}

fn start(name: &str, is_optimized: bool, args: &[&str]) -> Result<()> {
    crate::toolkit::get()?;
    let (profile, folder) = if is_optimized { ("release", "release") } else { ("dev", "debug") };
    // With --workspace, features are resolved as for the tests.
    run(cargo().args(["build", "--workspace", "--profile", profile, "--example", name, "--bin", "ptxsan"]))?;
    let built = target_folder().join(folder);
    // The matrix starts itself hundreds of times, and reading its lines for each report would take most of the time.
    let (full, stripped) = (built.join("examples").join(name), built.join(format!("{name}-stripped")));
    run(Command::new("objcopy").arg("--strip-debug").arg(full).arg(&stripped))?;
    Err(Command::new(stripped).arg("--ptxsan").arg(built.join("ptxsan")).args(args).exec().into())
}
