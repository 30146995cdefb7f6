//! `cublasSetMatrix` and its kin, which are the driver's pitched copy.

use ptxsan_driver::{CUDA_MEMCPY3D, CUmemorytype, CUstream, Memcpy3DSide};

use crate::operand::dimension;
use crate::{Error, Result, Status, context, require};

/// Which side is on the device. The other may be anywhere.
#[derive(Clone, Copy, PartialEq)]
pub enum Direction {
    /// The destination.
    Set,
    /// The source.
    Get,
}

/// Copies a matrix of elements of `size` bytes; a vector is one row. `from` and `to` are each an address and a leading
/// dimension. Without a stream the copy is a synchronous one.
///
/// # Safety
/// Host memory is as large as the arguments say.
pub unsafe fn matrix(
    direction: Direction,
    [rows, columns, size]: [i64; 3],
    from: (u64, i64),
    to: (u64, i64),
    stream: Option<CUstream>,
) -> Result {
    let (rows, columns) = (dimension(rows, "number of rows")?, dimension(columns, "length")?);
    require(size > 0, "element size").and(require(from.1 > 0 && to.1 > 0, "increment or leading dimension"))?;
    let bytes = |elements: usize| elements.saturating_mul(size as usize);
    let is_packed = columns <= 1 || [from.1, to.1] == [rows as i64; 2];
    let (width, height) = if is_packed { (bytes(rows.saturating_mul(columns)), 1) } else { (bytes(rows), columns) };
    let side = |(address, ld): (u64, i64), on_device| {
        let memory = if on_device { CUmemorytype::DEVICE } else { CUmemorytype::UNIFIED };
        Memcpy3DSide::linear(memory, address, if is_packed { width } else { bytes(ld as usize) }, height)
    };
    let (src, dst) = (side(from, direction == Direction::Get), side(to, direction == Direction::Set));
    let (cu, copy) = (context::current()?, CUDA_MEMCPY3D { src, dst, width_in_bytes: width, height, depth: 1 });
    // SAFETY: the driver checks device memory, and the caller answers for the rest.
    let copied = unsafe { stream.map_or_else(|| cu.cuMemcpy3D(&copy), |stream| cu.cuMemcpy3DAsync(&copy, stream)) };
    copied.ok().or(Err(Error::Status(Status::MAPPING_ERROR)))
}
