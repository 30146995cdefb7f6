//! The test kernels. Their text is built in, since the GPU bundle has no checkout to read it from.

use ptxsan_test_toolkit::{Build, test_kernels};

/// A file of kernels.
pub struct Source {
    /// How its path ends.
    pub file: &'static str,
    text: &'static str,
    checked_in: Option<&'static str>,
}

macro_rules! source {
    ($file:literal) => {
        Source { file: $file, text: include_str!(concat!("../../cuda/", $file)), checked_in: None }
    };
    ($file:literal, $ptx:literal) => {
        Source {
            file: concat!("kernels-tests/", $file),
            text: include_str!(concat!("../../", $file)),
            checked_in: Some(include_str!(concat!("../../fixtures/", $ptx))),
        }
    };
}

pub const FUNCTIONS: &Source = &source!("functions.cu");
pub const GLOBAL: &Source = &source!("global.cu");
pub const HEAP: &Source = &source!("heap.cu");
pub const LOOPS: &Source = &source!("loops.cu");
pub const PROVENANCE: &Source = &source!("provenance.cu");
pub const SHARED: &Source = &source!("shared.cu");
pub const SPACES: &Source = &source!("spaces.cu");
pub const SUSPICIOUS: &Source = &source!("suspicious.cu");
pub const TRANSFERS: &Source = &source!("transfers_sm90.cu");
pub const WIDTHS: &Source = &source!("widths.cu");

pub const ASAN_ABORT: &Source = &source!("fixtures/asan.cu", "asan-abort.ptx");
pub const ASAN_RECOVER: &Source = &source!("fixtures/asan.cu", "asan-recover.ptx");
pub const CLANG: &Source = &source!("fixtures/portable.cu", "clang.ptx");
pub const NVCC_12: &Source = &source!("fixtures/portable.cu", "nvcc12.ptx");
pub const RUSTC: &Source = &source!("rust/src/lib.rs", "rustc.ptx");
pub const TRITON_ADD: &Source = &source!("fixtures/triton_kernels.py", "triton-add.ptx");
pub const TRITON_SOFTMAX: &Source = &source!("fixtures/triton_kernels.py", "triton-softmax.ptx");

impl Source {
    /// Its PTX. A checked-in one has only one build.
    pub fn ptx(&self, build: Build) -> String {
        self.checked_in.map_or_else(|| test_kernels(self.file, build), str::to_owned)
    }

    /// The number of the line that ends in ` @mark`.
    pub fn line(&self, mark: &str) -> u32 {
        let found = self.text.lines().zip(1..).find(|(text, _)| text.ends_with(&format!(" @{mark}")));
        found.unwrap_or_else(|| panic!("{} has no line marked @{mark}", self.file)).1
    }
}
