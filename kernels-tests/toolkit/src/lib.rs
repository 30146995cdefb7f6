//! NVIDIA's nvcc and ptxas, for the tests of any crate: it depends on no part of ptxsan.
//!
//! Only tests and `cargo xtask` call it, so a failure is a panic that carries the tool's own message.

mod alone;
mod cache;
mod fuzz;
mod kernels;
mod nvcc;
mod ptxas;
mod sass;
mod section;

use std::env;
use std::path::{Path, PathBuf};

pub use alone::alone;
pub use fuzz::{Mutation, fuzz};
pub use kernels::{Build, prebuild, prebuilt, test_kernels};
pub use nvcc::{nvcc, nvcc_ptx};
pub use ptxas::{
    Resources, assemble, assemble_relocatable, assembling_time, cubin_under_memcheck, performance_notices, registers,
    resources, resources_under_memcheck,
};
pub use sass::{HotLoop, hot_loop};
pub use section::{Table, with_section};

/// The variable that names an existing toolkit: a folder that holds `bin/nvcc` and `bin/ptxas`.
pub const HOME_VARIABLE: &str = "PTXSAN_CUDA_HOME";

/// The variable that `cargo xtask test --complete` sets.
pub const COMPLETE_VARIABLE: &str = "PTXSAN_TEST_COMPLETE";

/// Whether ptxas is to get every variant of every module, and to optimize it.
pub fn is_complete() -> bool {
    env::var_os(COMPLETE_VARIABLE).is_some()
}

/// The root of the checkout that this was built from.
pub fn repository() -> &'static Path {
    Path::new(env!("CARGO_MANIFEST_DIR")).ancestors().nth(2).expect("this crate is two folders deep")
}

/// Cargo's target folder.
pub fn target_folder() -> PathBuf {
    repository().join(env::var_os("CARGO_TARGET_DIR").unwrap_or_else(|| "target".into()))
}

/// The folder that `cargo xtask toolkit` unpacks NVIDIA's wheels into.
pub fn wheels_folder() -> PathBuf {
    target_folder().join("cuda-13.0")
}

/// Where the toolkit is expected, whether or not it is there.
pub fn expected_home() -> PathBuf {
    env::var_os(HOME_VARIABLE).map_or_else(|| wheels_folder().join("nvidia/cu13"), PathBuf::from)
}

/// The folder that `cargo xtask toolkit` unpacks NVTX's wheel into. A toolkit may lack it, or have an older one.
pub fn nvtx_folder() -> PathBuf {
    target_folder().join("nvtx-13.0")
}

/// The folder that holds `nvtx3/`.
pub fn nvtx_headers() -> PathBuf {
    let headers = nvtx_folder().join("nvidia/cu13/include");
    assert!(headers.exists(), "there are no NVTX headers in {}: run `cargo xtask toolkit`", headers.display());
    headers
}

/// The folder that `cargo xtask toolkit` unpacks the runtime of CUDA 12 into.
pub fn runtime_12_folder() -> PathBuf {
    target_folder().join("cuda-runtime-12.9")
}

/// NVIDIA's static runtime of CUDA 12.
pub fn static_runtime_12() -> PathBuf {
    let archive = runtime_12_folder().join("nvidia/cuda_runtime/lib/libcudart_static.a");
    assert!(archive.exists(), "there is no {}: run `cargo xtask toolkit`", archive.display());
    archive
}

/// The folder that `cargo xtask toolkit` unpacks the wheels of CMake and Ninja into.
pub fn cmake_folder() -> PathBuf {
    target_folder().join("cmake-4.1")
}

/// The folders that hold `cmake`, `ctest` and `ninja`.
pub fn cmake_path() -> [PathBuf; 2] {
    assert!(cmake_folder().exists(), "there is no {}: run `cargo xtask toolkit`", cmake_folder().display());
    ["cmake/data/bin", "bin"].map(|folder| cmake_folder().join(folder))
}

/// The toolkit's folder.
pub fn home() -> PathBuf {
    let home = expected_home();
    assert!(
        home.join("bin/nvcc").exists(),
        "this test needs NVIDIA's toolkit, and {} has no bin/nvcc. Run `cargo xtask test` (or `cargo xtask toolkit`), \
         which downloads it, or set {HOME_VARIABLE} to the folder of a CUDA 13 toolkit",
        home.display()
    );
    home
}

/// The path of one of the toolkit's programs, such as `nvcc`.
pub fn tool(name: &str) -> PathBuf {
    home().join("bin").join(name)
}

/// The programs of the corpus in `group`, such as `bugs` or `clean`, in the order of their names.
pub fn corpus(group: &str) -> Vec<PathBuf> {
    files(&repository().join("kernels-tests/corpus").join(group), "cu")
}

/// Instrumented PTX whose site table claims another ABI version, as if another release had written it.
pub fn with_abi(ptx: &str, version: u32) -> String {
    let table = ptx.find(" __ptxsan_table[").expect("the PTX is instrumented");
    let (before, words) = ptx.split_at(table + ptx[table..].find('{').expect("the table has an initializer") + 1);
    let (first, rest) = words.split_once(',').expect("the table has more than a header");
    format!("{before}{},{rest}", first.parse::<u64>().expect("it is a number") >> 32 << 32 | u64::from(version))
}

/// The files in `folder` that have this extension, in the order of their names. There must be some.
pub fn files(folder: &Path, extension: &str) -> Vec<PathBuf> {
    let entries = folder.read_dir().unwrap_or_else(|error| panic!("{}: {error}", folder.display()));
    let mut files: Vec<_> = entries
        .map(|entry| entry.expect("the folder can be listed").path())
        .filter(|path| path.extension().is_some_and(|found| found == extension))
        .collect();
    assert!(!files.is_empty(), "{} has no .{extension} file", folder.display());
    files.sort();
    files
}
