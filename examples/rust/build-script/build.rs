//! Compiles `../kernels` with stock rustc. This package's features choose the checks.

fn main() -> Result<(), ptxsan_build::Error> {
    ptxsan_build::Kernels::from_crate("../kernels").write("kernels.ptx")?;
    Ok(())
}
