//! Compiles `../kernels` to `../target/kernels.ptx`.

use cuda_builder::{CudaBuilder, DebugInfo};

fn main() {
    std::fs::create_dir_all("../target").unwrap();
    // Without line tables, reports can name only lines of the PTX.
    CudaBuilder::new("../kernels").debug(DebugInfo::LineTables).copy_to("../target/kernels.ptx").build().unwrap();
}
