//! The chores of ptxsan's repository. It builds none of the product itself, so that it starts at once.

mod bundle;
mod dist;
mod example;
mod nvptx;
mod process;
mod regen;
mod runtime_text;
mod test;
mod toolkit;

use std::env;
use std::process::ExitCode;

use anyhow::{Result, bail};

const USAGE: &str = "usage: cargo xtask COMMAND
  test [ARGS...]    get the toolkit, check that the generated PTX is fresh, run `cargo test --workspace ARGS`;
                    with `--complete` first, leave no test out, and have ptxas optimize every variant
  bench [ARGS...]   measure what ptxsan costs; `--help` lists the arguments
  matrix [ARGS...]  run the detection matrix; `--write` refreshes docs/detection.md
  gpu-bundle        make target/gpu-bundle/, which runs the tests and the benchmark on a machine with a GPU;
                    with `--release`, of optimized programs
  dist [--dev]      make the wheel and the tarball in target/dist/; with `--dev`, of the unoptimized command
  toolkit           get nvcc, ptxas and CMake, and print the toolkit's folder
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
        ["test", "--complete", ref args @ ..] => test::test(true, args),
        ["test", ref args @ ..] => test::test(false, args),
        ["bench", ref args @ ..] => example::bench(args),
        ["matrix", ref args @ ..] => example::matrix(args),
        ["gpu-bundle"] => bundle::make("dev"),
        ["gpu-bundle", "--release"] => bundle::make("release"),
        ["dist"] => dist::make(true),
        ["dist", "--dev"] => dist::make(false),
        ["toolkit"] => toolkit::get().map(|home| println!("{}", home.display())),
        ["regen"] => regen::write(),
        ["regen", "--check"] => regen::check(false),
        ["clippy-nvptx"] => regen::clippy(),
        _ => bail!(USAGE),
    }
}
