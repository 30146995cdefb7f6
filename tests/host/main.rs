//! The commands, the library and the host runtime beneath them, on the CPU device.

mod command;
mod contexts;
mod library;
mod pools;
mod stacks;

use std::path::Path;

use ptxsan_test_toolkit::nvcc_ptx;

const SOURCE: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/host/kernels.cu");
const FILL_INT: &str = "_ZN2ns4fillIiEEvPT_S1_";

fn ptx() -> String {
    nvcc_ptx(Path::new(SOURCE), &["-arch=sm_80", "-lineinfo"])
}

/// The line of `kernels.cu` that ends with `// @marker`.
fn line_of(marker: &str) -> u32 {
    let index = include_str!("kernels.cu").lines().position(|line| line.ends_with(&format!("// @{marker}")));
    index.expect("the marker is in the source") as u32 + 1
}
