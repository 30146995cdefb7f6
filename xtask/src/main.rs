//! The chores of ptxsan's repository. It builds none of the product itself, so that it starts at once.

mod bundle;
mod nvptx;
mod process;
mod regen;
mod toolkit;

use std::env;
use std::os::unix::process::CommandExt;
use std::process::{Command, ExitCode};

use anyhow::{Result, bail};
use ptxsan_test_toolkit::target_folder;

use crate::process::{cargo, run};

const USAGE: &str = "usage: cargo xtask COMMAND
  test [ARGS...]    get the toolkit, check that the generated PTX is fresh, run `cargo test --workspace ARGS`
  bench [ARGS...]   measure what the checks cost: `--device cpu|gpu`, and the names of the kernels to run
  gpu-bundle        make target/gpu-bundle/, which runs the tests and the benchmark on a machine with a GPU
  toolkit           get nvcc and ptxas, and print the toolkit's folder
  regen [--check]   make the checked-in PTX from its Rust sources, or only check that it is fresh
  clippy-nvptx      lint those sources, as they are compiled for the device";

fn main() -> ExitCode {
    match dispatch() {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::FAILURE
        }
    }
}

fn dispatch() -> Result<()> {
    if nvptx::called_as_rustc_wrapper() {
        return nvptx::wrap_rustc();
    }
    let args: Vec<String> = env::args().skip(1).collect();
    match args.iter().map(String::as_str).collect::<Vec<_>>()[..] {
        ["test", ref args @ ..] => {
            toolkit::get()?;
            regen::check()?;
            run(cargo().args(["test", "--workspace", "--no-fail-fast"]).args(args))
        }
        ["bench", ref args @ ..] => {
            toolkit::get()?;
            // With --workspace, features are resolved as for the tests, so the two share one build.
            run(cargo().args(["build", "--workspace", "--example", "bench"]))?;
            Err(Command::new(target_folder().join("debug/examples/bench")).args(args).exec().into())
        }
        ["gpu-bundle"] => bundle::make(),
        ["toolkit"] => toolkit::get().map(|home| println!("{}", home.display())),
        ["regen"] => regen::write(),
        ["regen", "--check"] => regen::check(),
        ["clippy-nvptx"] => regen::clippy(),
        _ => bail!(USAGE),
    }
}
