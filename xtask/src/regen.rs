//! The PTX files that are made from Rust and checked in, so that neither users nor tests need rust-src.
//!
//! The first line of each names the rustc that made it, since another one writes other PTX.

use std::{env, fs};

use anyhow::{Context, Result, ensure};
use ptxsan_test_toolkit::repository;

use crate::nvptx::{Compiler, Crate, rustc_version};
use crate::runtime_text;

const CRATES: &[Crate] = &[
    Crate {
        folder: "device-rt",
        ptx: "device-rt/device-rt.ptx",
        features: "standalone",
        architecture: "sm_52",
        line_tables: false,
    },
    kernels("kernels-tests/rust", "kernels-tests/fixtures/rustc.ptx"),
    kernels("examples/quickstart/kernels", "examples/quickstart/kernels.ptx"),
];

const fn kernels(folder: &'static str, ptx: &'static str) -> Crate {
    Crate { folder, ptx, features: "", architecture: "sm_75", line_tables: true }
}

const STAMP: &str = "// Do not edit: made by `cargo xtask regen` with ";
const NO_SOURCES: &str = "rust-src is not installed, and neither rustup nor micromamba could get it";

fn generate(compiler: &Compiler, krate: &Crate) -> Result<String> {
    let ptx = compiler.compile(krate)?;
    let ptx = if krate.folder == "device-rt" { runtime_text::compact(&ptx) } else { ptx };
    Ok(format!("{STAMP}{}\n{ptx}", rustc_version()?))
}

fn checked_in(krate: &Crate) -> Result<String> {
    let text = fs::read_to_string(repository().join(krate.ptx));
    Ok(text.with_context(|| format!("cannot read {}: run `cargo xtask regen`", krate.ptx))?.replace("\r\n", "\n"))
}

/// Rewrites the files that are stale. The others keep their times, so that nothing is rebuilt for them.
pub fn write() -> Result<()> {
    let compiler = Compiler::find()?.context(NO_SOURCES)?;
    for krate in CRATES {
        let ptx = generate(&compiler, krate)?;
        if checked_in(krate).ok().as_ref() != Some(&ptx) {
            fs::write(repository().join(krate.ptx), ptx).with_context(|| format!("cannot write {}", krate.ptx))?;
            eprintln!("wrote {}", krate.ptx);
        }
    }
    Ok(())
}

/// Fails if a file is not what its source compiles to; with `is_required` or under CI, also if that cannot be told.
pub fn check(is_required: bool) -> Result<()> {
    let skip = |reason: &str| {
        eprintln!("skipping the freshness check of the generated PTX: {reason}");
        let is_ci = env::var_os("CI").is_some_and(|value| !value.is_empty());
        ensure!(!is_required && !is_ci, "under CI or with --complete, that check may not be skipped");
        Ok(())
    };
    let rustc = rustc_version()?;
    for krate in CRATES {
        let text = checked_in(krate)?;
        if let Some(maker) = text.lines().next().and_then(|line| line.strip_prefix(STAMP))
            && maker != rustc
        {
            return skip(&format!("{} was made by {maker}, and this is {rustc}", krate.ptx));
        }
    }
    let Some(compiler) = Compiler::find()? else { return skip(NO_SOURCES) };
    for krate in CRATES {
        ensure!(generate(&compiler, krate)? == checked_in(krate)?, "{} is stale: run `cargo xtask regen`", krate.ptx);
    }
    eprintln!("the generated PTX is fresh");
    Ok(())
}

/// Lints the crates for the device, where their code is not compiled out.
pub fn clippy() -> Result<()> {
    let compiler = Compiler::find()?.context(NO_SOURCES)?;
    CRATES.iter().try_for_each(|krate| compiler.clippy(krate))
}
