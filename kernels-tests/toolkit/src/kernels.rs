//! The PTX of `kernels-tests/cuda/`: compiled on demand, or ahead of time for a machine that has no toolkit.

use std::path::{Path, PathBuf};
use std::{env, fs, io};

use crate::{files, nvcc_ptx, repository};

/// nvcc's two ways of recording lines, which make very different PTX.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Build {
    /// `-lineinfo`: optimized.
    LineInfo,
    /// `-G`: not optimized, with generic addresses and real calls.
    DeviceDebug,
}

impl Build {
    /// Both.
    pub const ALL: [Self; 2] = [Self::LineInfo, Self::DeviceDebug];

    /// The PTX of a CUDA C++ file, for sm_80; or for sm_90, if its name ends so.
    pub fn compile(self, source: &Path) -> String {
        let arch = if source.to_string_lossy().ends_with("_sm90.cu") { "-arch=sm_90" } else { "-arch=sm_80" };
        nvcc_ptx(source, &[arch, self.flag()])
    }

    /// nvcc's flag.
    pub fn flag(self) -> &'static str {
        if self == Self::LineInfo { "-lineinfo" } else { "-G" }
    }

    fn file_name(self, source: &Path) -> PathBuf {
        Path::new(source.file_name().expect("a source has a name")).with_extension(format!("{self:?}.ptx"))
    }
}

/// In the GPU bundle, the folder that [`prebuild`] filled. The toolkit is then not used at all.
pub fn prebuilt() -> Option<PathBuf> {
    env::var_os("PTXSAN_TEST_PREBUILT").map(PathBuf::from)
}

fn sources() -> PathBuf {
    repository().join("kernels-tests/cuda")
}

/// The PTX of `kernels-tests/cuda/FILE`.
pub fn test_kernels(file: &str, build: Build) -> String {
    let source = sources().join(file);
    match prebuilt().map(|folder| folder.join(build.file_name(&source))) {
        Some(path) => fs::read_to_string(&path).unwrap_or_else(|error| panic!("{}: {error}", path.display())),
        None => build.compile(&source),
    }
}

/// Writes into `folder` all that [`test_kernels`] can be asked for.
pub fn prebuild(folder: &Path) -> io::Result<()> {
    fs::create_dir_all(folder)?;
    for source in files(&sources(), "cu") {
        // The benchmark measures optimized code only.
        let is_benchmark = source.file_name().is_some_and(|name| name.as_encoded_bytes().starts_with(b"bench"));
        for build in Build::ALL.into_iter().filter(|build| !is_benchmark || *build == Build::LineInfo) {
            fs::write(folder.join(build.file_name(&source)), build.compile(&source))?;
        }
    }
    Ok(())
}
