//! Compiles Rust to PTX as `ptxsan-build` does, but with the same bytes on every machine.
//!
//! Two things would differ. Paths are remapped. Symbol hashes come from cargo's `-C metadata`, which depends on the
//! host and on the version of every build dependency, so this program stands in for rustc and drops that flag.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use ptxsan_build::nvptx::{Build, TARGET};
use ptxsan_test_toolkit::{repository, target_folder};

use crate::process::{output, run};

const WRAPPER_VARIABLE: &str = "XTASK_WRAPS_RUSTC";
const LIBRARY: &str = "lib/rustlib/src/rust/library";

/// A `no_std` crate that becomes one PTX file. Paths are relative to the repository.
pub struct Crate {
    pub folder: &'static str,
    pub ptx: &'static str,
    pub features: &'static str,
    pub architecture: &'static str,
    pub line_tables: bool,
}

/// The installed rustc, with the sources of its `core`.
pub struct Compiler {
    library: PathBuf,
}

/// What `rustc --version` prints.
pub fn rustc_version() -> Result<String> {
    output(rustc().arg("--version"))
}

fn rustc() -> Command {
    let mut rustc = Command::new(env::var_os("RUSTC").unwrap_or_else(|| "rustc".into()));
    rustc.current_dir(repository());
    rustc
}

impl Compiler {
    /// Takes rust-src as installed, else from rustup, else from conda-forge. `None` if it cannot be had.
    pub fn find() -> Result<Option<Self>> {
        let installed = Path::new(&output(rustc().args(["--print", "sysroot"]))?).join(LIBRARY);
        let version = rustc_version()?;
        let release = version.split(' ').nth(1).context("rustc printed no version")?;
        let prefix = target_folder().join(format!("rust-src-{release}"));
        let from_conda = prefix.join(LIBRARY);
        let look = || [&installed, &from_conda].into_iter().find(|library| library.join("core").exists()).cloned();

        let mut rustup = Command::new("rustup");
        rustup.args(["component", "add", "rust-src"]);
        let mut micromamba = Command::new("micromamba");
        micromamba.args(["create", "--yes", "--quiet", "--no-deps", "--channel", "conda-forge", "--prefix"]);
        micromamba.arg(&prefix).arg(format!("rust-src={release}"));
        for mut installer in [rustup, micromamba] {
            if look().is_none()
                && let Err(error) = run(&mut installer)
            {
                eprintln!("no rust-src that way: {error:#}");
            }
        }
        Ok(look().map(|library| Self { library }))
    }

    /// Has `cargo`, and any build script under it, take `core` from these sources.
    pub fn lend_sources<'a>(&self, cargo: &'a mut Command) -> &'a mut Command {
        cargo.env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library)
    }

    /// The crate's PTX, as rustc writes it.
    pub fn compile(&self, krate: &Crate) -> Result<String> {
        let wrapper = env::current_exe()?;
        self.with_build(krate, |build| {
            Ok(build.compile(|cargo| {
                self.lend_sources(cargo).env("RUSTC_WRAPPER", wrapper).env(WRAPPER_VARIABLE, "1");
            })?)
        })
    }

    /// Fails on any warning of clippy's in the crate.
    pub fn clippy(&self, krate: &Crate) -> Result<()> {
        let lints = ["--", "-D", "warnings", "-D", "clippy::undocumented_unsafe_blocks"];
        self.with_build(krate, |build| run(self.lend_sources(&mut build.cargo("clippy")).args(lints)))
    }

    fn with_build<T>(&self, krate: &Crate, work: impl FnOnce(&Build) -> Result<T>) -> Result<T> {
        let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from).or(env::home_dir().map(|it| it.join(".cargo")));
        let remap = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());
        work(&Build {
            folder: &repository().join(krate.folder),
            features: krate.features,
            architecture: krate.architecture,
            libraries: "core",
            line_tables: krate.line_tables,
            target_folder: &target_folder().join("nvptx"),
            // Of two prefixes that match, the later wins.
            rustflags: &[
                remap(repository(), ""),
                remap(&cargo_home.context("no home folder")?, "/cargo"),
                remap(&self.library, "/rustc/library"),
            ],
        })
    }
}

/// Whether cargo started this process in the place of rustc.
pub fn called_as_rustc_wrapper() -> bool {
    env::var_os(WRAPPER_VARIABLE).is_some()
}

/// Becomes the rustc that cargo asked for, with a constant `-C metadata` for the device's crates.
pub fn wrap_rustc() -> Result<()> {
    let args: Vec<OsString> = env::args_os().skip(1).collect();
    let (rustc, args) = args.split_first().context("cargo named no rustc")?;
    let for_device = args.iter().any(|arg| arg == TARGET);
    let is_hash = |arg: &OsString| for_device && arg.as_encoded_bytes().starts_with(b"metadata=");
    let args = args.iter().map(|arg| if is_hash(arg) { "metadata=ptxsan".as_ref() } else { arg.as_os_str() });
    Err(Command::new(rustc).args(args).exec()).context("cannot run rustc")
}
