//! Makes a package's PTX from its build script, with ptxsan's checks in it if a Cargo feature says so.
//!
//! ```no_run
//! fn main() -> Result<(), ptxsan_build::Error> {
//!     ptxsan_build::Kernels::from_crate("kernels").write("kernels.ptx")?;
//!     Ok(())
//! }
//! ```
//!
//! The package then has `include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"))`. Its own features `ptxsan` and
//! `ptxsan-recover` choose the [`Checking`].

#[doc(hidden)]
pub mod nvptx;
mod rust_src;

use std::path::{Path, PathBuf};
use std::{env, fmt, fs};

/// What a kernel does at a bad access.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Checking {
    /// Nothing: the PTX is plain.
    Off,
    /// It reports the first one, and traps.
    Abort,
    /// It reports each distinct one, skips it, and goes on.
    Recover,
}

impl Checking {
    /// What the features of the package being built ask for: `ptxsan-recover`, else `ptxsan`, else neither.
    pub fn from_features() -> Self {
        match ["PTXSAN_RECOVER", "PTXSAN"].map(|name| env::var_os(format!("CARGO_FEATURE_{name}")).is_some()) {
            [true, _] => Self::Recover,
            [_, true] => Self::Abort,
            _ => Self::Off,
        }
    }
}

/// Why no PTX was made. Its `Debug` is the message too, since that is what `main` and `unwrap` print.
pub struct Error(String);

impl Error {
    fn at(path: &Path, cause: impl fmt::Display) -> Self {
        Self(format!("{}: {cause}", path.display()))
    }
}

impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl fmt::Debug for Error {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str(&self.0)
    }
}

impl std::error::Error for Error {}

/// Kernels on their way to one PTX file.
#[derive(Clone, Debug)]
#[must_use = "nothing happens before `write`"]
pub struct Kernels {
    path: PathBuf,
    is_crate: bool,
    architecture: String,
    features: String,
    checking: Checking,
    line_tables: bool,
}

impl Kernels {
    /// The `no_std` crate in this folder, which stock rustc compiles. That needs `rustup component add rust-src`.
    pub fn from_crate(folder: impl AsRef<Path>) -> Self {
        Self { is_crate: true, ..Self::from_ptx(folder) }
    }

    /// A PTX file from any compiler, such as the one that `cuda_builder` returns.
    pub fn from_ptx(file: impl AsRef<Path>) -> Self {
        let (architecture, features) = ("sm_75".into(), String::new());
        Self {
            path: file.as_ref().into(),
            is_crate: false,
            architecture,
            features,
            checking: Checking::from_features(),
            line_tables: false,
        }
    }

    /// The oldest GPU to compile a crate for. The default is `sm_75`.
    pub fn architecture(self, name: &str) -> Self {
        Self { architecture: name.into(), ..self }
    }

    /// The features of the kernels' crate to turn on, parted by commas.
    pub fn features(self, features: &str) -> Self {
        Self { features: features.into(), ..self }
    }

    /// Overrules [`Checking::from_features`].
    pub fn checking(self, checking: Checking) -> Self {
        Self { checking, ..self }
    }

    /// Gives a crate's plain PTX source lines too, for when it gets its checks only as it is loaded.
    pub fn with_lines(self) -> Self {
        Self { line_tables: true, ..self }
    }

    /// Writes the PTX to `file`, which is relative to `OUT_DIR`, and returns its full path.
    ///
    /// Cargo is told which sources to watch, and warns of any kernel that is not wholly checked.
    pub fn write(self, file: impl AsRef<Path>) -> Result<PathBuf, Error> {
        let out = env::var_os("OUT_DIR").ok_or(Error("OUT_DIR is not set: call this from a build script".into()))?;
        let destination = Path::new(&out).join(file);
        let plain = if self.is_crate { self.compile(out.as_ref())? } else { self.read(&destination)? };
        let ptx = if self.checking == Checking::Off { plain } else { self.add_checks(&plain)? };
        fs::write(&destination, ptx).map_err(|cause| Error::at(&destination, cause))?;
        Ok(destination)
    }

    fn compile(&self, out: &Path) -> Result<String, Error> {
        if rust_src::is_missing() {
            return Err(Error(rust_src::MISSING.into()));
        }
        // Beside `build/`, so that turning a feature on does not compile `core` again.
        let shared = out.ancestors().nth(3).filter(|profile| profile.join("build").is_dir()).unwrap_or(out);
        let build = nvptx::Build {
            folder: &self.path,
            features: &self.features,
            architecture: &self.architecture,
            libraries: "core,alloc",
            // In plain PTX they would turn the assembler's optimizer off.
            line_tables: self.line_tables || self.checking != Checking::Off,
            target_folder: &shared.join("ptxsan-build").join(env::var_os("CARGO_PKG_NAME").unwrap_or_default()),
            rustflags: &[],
        };
        let ptx = build.compile(|_| {})?;
        build.sources().iter().for_each(|source| watch(source));
        Ok(ptx)
    }

    /// The text as `include_str!` and a C string can hold it.
    fn read(&self, destination: &Path) -> Result<String, Error> {
        let resolved = self.path.canonicalize().map_err(|cause| Error::at(&self.path, cause))?;
        if destination.canonicalize().is_ok_and(|destination| destination == resolved) {
            return Err(Error::at(&self.path, "it is the output too, and would be overwritten"));
        }
        let bytes = fs::read(&resolved).map_err(|cause| Error::at(&self.path, cause))?;
        // A file that this build script has just made is newer than the script's start, so cargo would never rest.
        let target_folder = destination.ancestors().filter(|folder| folder.join("CACHEDIR.TAG").exists()).last();
        if !target_folder.and_then(|folder| folder.canonicalize().ok()).is_some_and(|it| resolved.starts_with(it)) {
            watch(&self.path);
        }
        Ok(String::from_utf8_lossy(&bytes).trim_start_matches('\u{feff}').trim_end_matches('\0').into())
    }

    #[cfg(feature = "checks")]
    fn add_checks(&self, plain: &str) -> Result<String, Error> {
        let options = ptxsan_instrument::Options { recover: self.checking == Checking::Recover, ..Default::default() };
        let checked =
            ptxsan_instrument::instrument_for_storage(plain, &options).map_err(|cause| Error::at(&self.path, cause))?;
        if !plain.contains(".loc") {
            let how = "for cuda_builder, add `.debug(DebugInfo::LineTables)`; for nvcc, -lineinfo";
            warn(&format!("{} has no line information, so reports will name PTX lines; {how}", self.path.display()));
        }
        for kernel in checked.table.kernels.iter().filter(|kernel| !kernel.gaps.is_empty()) {
            warn(&format!("not fully checked: {}: {}", kernel.name, kernel.gaps.join("; ")));
        }
        Ok(checked.ptx)
    }

    #[cfg(not(feature = "checks"))]
    fn add_checks(&self, _plain: &str) -> Result<String, Error> {
        Err(Error("checks are asked for, but ptxsan-build's feature `checks` is off".into()))
    }
}

fn watch(path: &Path) {
    println!("cargo::rerun-if-changed={}", path.display());
}

#[cfg(feature = "checks")]
fn warn(text: &str) {
    println!("cargo::warning=ptxsan: {}", text.replace(char::is_control, " "));
}
