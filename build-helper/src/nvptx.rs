//! Has stock cargo and rustc compile a crate to PTX. Internal: ptxsan's own chores use it too.
//!
//! A `staticlib` with fat LTO needs no linker for the device, and `-Zbuild-std` no `core` built for it. `RUSTC_BOOTSTRAP`
//! lets a stable toolchain take that flag and the `ptx-kernel` ABI.

use std::ffi::OsString;
use std::hash::{DefaultHasher, Hash, Hasher};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::{env, fs, io};

use crate::Error;

/// rustc's name for the device.
pub const TARGET: &str = "nvptx64-nvidia-cuda";

/// One crate, and how to compile it.
#[derive(Hash)]
pub struct Build<'a> {
    /// The folder of its manifest.
    pub folder: &'a Path,
    /// Its features, parted by commas.
    pub features: &'a str,
    /// Such as `sm_75`.
    pub architecture: &'a str,
    /// The parts of the standard library that it may use, parted by commas.
    pub libraries: &'a str,
    /// Whether the PTX has lines and inlined calls.
    pub line_tables: bool,
    /// Where cargo builds.
    pub target_folder: &'a Path,
    /// More flags for every crate.
    pub rustflags: &'a [String],
}

impl Build<'_> {
    /// `cargo SUBCOMMAND` for the device.
    pub fn cargo(&self, subcommand: &str) -> Command {
        // ptxas refuses `.debug_aranges`.
        let flags = [format!("-Ctarget-cpu={}", self.architecture), "-Zno-generate-arange-section".into()];
        let mut cargo = Command::new(env::var_os("CARGO").unwrap_or_else(|| "cargo".into()));
        // What cargo tells a build script of its own package would reach the kernels' build scripts.
        for (name, _) in env::vars_os().filter(|(name, _)| name.to_string_lossy().starts_with("CARGO_FEATURE_")) {
            cargo.env_remove(name);
        }
        cargo
            .args([subcommand, "--quiet", "--release", "--lib", "--target", TARGET])
            .arg(format!("-Zbuild-std={}", self.libraries))
            .args(["--features", self.features, "--manifest-path"])
            .arg(self.folder.join("Cargo.toml"))
            .env_remove("RUSTC_WORKSPACE_WRAPPER")
            .env("CARGO_TARGET_DIR", self.target_folder)
            // A build folder shared with the outer cargo would wait for its lock for ever.
            .env("CARGO_BUILD_BUILD_DIR", self.target_folder)
            .env("CARGO_ENCODED_RUSTFLAGS", [&flags, self.rustflags].concat().join("\x1f"))
            .env("CARGO_INCREMENTAL", "0")
            .env("CARGO_PROFILE_RELEASE_OPT_LEVEL", "3")
            .env("CARGO_PROFILE_RELEASE_LTO", "fat")
            .env("CARGO_PROFILE_RELEASE_PANIC", "abort")
            .env("CARGO_PROFILE_RELEASE_CODEGEN_UNITS", "1")
            .env("CARGO_PROFILE_RELEASE_DEBUG", if self.line_tables { "line-tables-only" } else { "none" })
            .env("RUSTC_BOOTSTRAP", "1");
        cargo
    }

    /// The crate's PTX, as rustc writes it. `adjust` may change cargo's environment.
    pub fn compile(&self, adjust: impl FnOnce(&mut Command)) -> Result<String, Error> {
        if !self.folder.join("Cargo.toml").is_file() {
            return Err(Error::at(self.folder, "there is no Cargo.toml in this folder"));
        }
        // A fresh crate is not compiled again, so each way to compile it keeps a file of its own.
        let mut hasher = DefaultHasher::new();
        self.hash(&mut hasher);
        let ptx = self.target_folder.join(format!("{:016x}.ptx", hasher.finish()));
        let mut emit = OsString::from("--emit=asm=");
        emit.push(&ptx);
        let mut cargo = self.cargo("rustc");
        adjust(cargo.args(["--crate-type", "staticlib", "--"]).arg(emit));
        let status =
            cargo.stdout(io::stderr()).status().map_err(|cause| Error(format!("cannot run cargo: {cause}")))?;
        if !status.success() {
            let hint = "it needs `#![no_std]` and a `#[panic_handler]`";
            return Err(Error::at(self.folder, format!("the crate does not compile for {TARGET}; {hint}")));
        }
        fs::read_to_string(&ptx).map_err(|cause| Error::at(&ptx, cause))
    }

    /// The files that the PTX was made from, those of dependencies by path included.
    pub fn sources(&self) -> Vec<PathBuf> {
        let built = self.target_folder.join(TARGET).join("release").read_dir().into_iter().flatten().flatten();
        let rules = built.map(|entry| entry.path()).filter(|path| path.extension().is_some_and(|found| found == "d"));
        let mut sources = vec![self.folder.join("Cargo.toml")];
        for rule in rules.filter_map(|path| fs::read_to_string(path).ok()) {
            let rule = rule.trim().replace("\\ ", "\0");
            sources.extend(rule.split(' ').skip(1).map(|source| PathBuf::from(source.replace('\0', " "))));
        }
        sources.push(self.folder.join("Cargo.lock"));
        sources.retain(|source| source.exists());
        sources
    }
}
