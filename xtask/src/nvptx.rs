//! Compiles Rust to PTX on a stable toolchain, with the same bytes on every machine.
//!
//! Two things would differ. Paths are remapped. Symbol hashes come from cargo's `-C metadata`, which depends on the
//! host and on the version of every build dependency, so this program stands in for rustc and drops that flag.

use std::env;
use std::ffi::OsString;
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::Command;

use anyhow::{Context, Result};
use ptxsan_test_toolkit::{repository, target_folder};

use crate::process::{cargo, output, run};

const TARGET: &str = "nvptx64-nvidia-cuda";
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

    /// The crate's PTX, as rustc writes it.
    pub fn compile(&self, krate: &Crate) -> Result<String> {
        let ptx = target_folder().join("nvptx").join(krate.ptx.replace('/', "-"));
        let mut emit = OsString::from("--emit=asm=");
        emit.push(&ptx);
        let mut cargo = self.cargo("rustc", krate)?;
        cargo.env("RUSTC_WRAPPER", env::current_exe()?).env(WRAPPER_VARIABLE, "1");
        run(cargo.args(["--crate-type", "staticlib", "--"]).arg(emit))?;
        std::fs::read_to_string(&ptx).with_context(|| format!("cannot read {}", ptx.display()))
    }

    /// Fails on any warning of clippy's in the crate.
    pub fn clippy(&self, krate: &Crate) -> Result<()> {
        run(self.cargo("clippy", krate)?.args(["--", "-D", "warnings", "-D", "clippy::undocumented_unsafe_blocks"]))
    }

    fn cargo(&self, subcommand: &str, krate: &Crate) -> Result<Command> {
        let cargo_home = env::var_os("CARGO_HOME").map(PathBuf::from).or(env::home_dir().map(|it| it.join(".cargo")));
        let remap = |from: &Path, to: &str| format!("--remap-path-prefix={}={to}", from.display());
        // Of two prefixes that match, the later wins.
        let flags = [
            format!("-Ctarget-cpu={}", krate.architecture),
            "-Zno-generate-arange-section".to_owned(),
            remap(repository(), ""),
            remap(&cargo_home.context("no home folder")?, "/cargo"),
            remap(&self.library, "/rustc/library"),
        ];
        let mut cargo = cargo();
        cargo
            .args([subcommand, "--quiet", "--release", "--lib", "-Zbuild-std=core", "--target", TARGET])
            .args(["--features", krate.features, "--manifest-path"])
            .arg(repository().join(krate.folder).join("Cargo.toml"))
            .env("CARGO_TARGET_DIR", target_folder().join("nvptx"))
            .env("CARGO_ENCODED_RUSTFLAGS", flags.join("\x1f"))
            .env("CARGO_INCREMENTAL", "0")
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "3")
            .env("CARGO_PROFILE_RELEASE_LTO", "fat")
            .env("CARGO_PROFILE_RELEASE_PANIC", "abort")
            .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1")
            .env("CARGO_PROFILE_RELEASE_DEBUG", if krate.line_tables { "line-tables-only" } else { "none" })
            .env("RUSTC_BOOTSTRAP", "1")
            .env("__CARGO_TESTS_ONLY_SRC_ROOT", &self.library);
        Ok(cargo)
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
