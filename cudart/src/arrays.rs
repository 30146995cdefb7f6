//! CUDA arrays, and the copies that name one. `cudaMemcpy3D` is with the other [copies](crate::copy).

use crate::channels::ChannelFormat;
use crate::copy::{Direction, Extent};
use crate::prelude::*;

/// One side of a copy, as the runtime's functions give it.
#[derive(Clone, Copy)]
enum Side {
    /// With a byte in a row, and a row.
    Array(CUarray, usize, usize),
    /// With a pitch.
    Memory(u64, usize),
}

use Side::{Array, Memory};

fn describe(cu: &Driver, array: CUarray) -> Result<CUDA_ARRAY3D_DESCRIPTOR> {
    // SAFETY: `ask!` passes a valid pointer, and the driver checks the handle.
    unsafe { ask!(cu.cuArray3DGetDescriptor(array)) }
}

/// Bytes in each of the array's texels.
pub fn texel_size(cu: &Driver, array: CUarray) -> Result<usize> {
    let CUDA_ARRAY3D_DESCRIPTOR { format, channels, .. } = describe(cu, array)?;
    Ok((channel_size(format).ok_or(CUresult::INVALID_VALUE)? * channels) as usize)
}

/// Copies `height` rows of `width` bytes.
///
/// # Safety
/// The program vouches for the memory.
unsafe fn copy_rows(
    cu: &Driver,
    [to, from]: [Side; 2],
    [width, height]: [usize; 2],
    direction: Direction,
    stream: Option<CUstream>,
) -> Result {
    let side = |side, memory_type| match side {
        Array(..) if memory_type == CUmemorytype::HOST => Err(INVALID_MEMCPY_DIRECTION),
        Array(array, x, y) => Ok(Memcpy3DSide::in_array(array, x, y)),
        Memory(_, pitch) if width > pitch && height > 1 => Err(INVALID_PITCH_VALUE),
        Memory(address, pitch) => Ok(Memcpy3DSide::linear(memory_type, address, pitch.max(width), height)),
    };
    let (from_type, to_type) = direction.types()?;
    let copy = CUDA_MEMCPY3D { height, ..CUDA_MEMCPY3D::row(side(to, to_type)?, side(from, from_type)?, width) };
    // SAFETY: as the caller promises.
    unsafe { stream.map_or_else(|| cu.cuMemcpy3D(&copy), |stream| cu.cuMemcpy3DAsync(&copy, stream)) }.ok()
}

/// Copies consecutive bytes, which in an array run on from row to row.
///
/// # Safety
/// The program vouches for the memory.
unsafe fn copy_run(
    cu: &Driver,
    sides: [Side; 2],
    len: usize,
    direction: Direction,
    stream: Option<CUstream>,
) -> Result {
    let row_of = |side| {
        let Array(array, x, y) = side else { return Ok(None) };
        let shape = describe(cu, array)?;
        let (row, rows) = (shape.width * texel_size(cu, array)?, shape.height.max(1));
        require(x < row && y < rows && len <= (rows - y) * row - x, CUresult::INVALID_VALUE).map(|()| Some(row))
    };
    let (rows, mut done) = ([row_of(sides[0])?, row_of(sides[1])?], 0);
    while done < len {
        let advanced = [0, 1].map(|index| match (sides[index], rows[index].unwrap_or(usize::MAX)) {
            (Array(array, x, y), row) => (Array(array, (x + done) % row, y + (x + done) / row), row - (x + done) % row),
            (Memory(address, _), rest) => (Memory(address.wrapping_add(done as u64), 0), rest),
        });
        let width = advanced.iter().fold(len - done, |width, &(_, rest)| width.min(rest));
        let height = if rows.iter().flatten().all(|&row| row == width) { (len - done) / width } else { 1 };
        let sides = advanced.map(|(side, _)| if let Memory(address, _) = side { Memory(address, width) } else { side });
        // SAFETY: as the caller promises.
        unsafe { copy_rows(cu, sides, [width, height], direction, stream) }?;
        done += width * height;
    }
    Ok(())
}

unsafe fn create(
    cu: &Driver,
    out: *mut CUarray,
    format: *const ChannelFormat,
    extent: Extent,
    flags: c_uint,
) -> Result {
    let Extent { width, height, depth } = extent;
    // SAFETY: the caller passes null or valid pointers.
    unsafe {
        let (format, channels) = get(format)?.for_driver()?;
        cu.cuArray3DCreate(out, &CUDA_ARRAY3D_DESCRIPTOR { width, height, depth, format, channels, flags }).ok()
    }
}

functions! {
    cu = context;

    fn cudaMallocArray(out: *mut CUarray, format: *const ChannelFormat, width: usize, height: usize, flags: c_uint) {
        create(cu, out, format, Extent { width, height, depth: 0 }, flags)
    }
    fn cudaMalloc3DArray(out: *mut CUarray, format: *const ChannelFormat, extent: Extent, flags: c_uint) {
        create(cu, out, format, extent, flags)
    }
    fn cudaFreeArray(array: CUarray) { if array.is_null() { CUresult::SUCCESS } else { cu.cuArrayDestroy(array) } }
    fn cudaGetChannelDesc(out: *mut ChannelFormat, array: CUarray) {
        let found = describe(cu, array)?;
        put(out, ChannelFormat::from_driver(found.format, found.channels)?)
    }
    fn cudaArrayGetInfo(format: *mut ChannelFormat, extent: *mut Extent, flags: *mut c_uint, array: CUarray) {
        let found = describe(cu, array)?;
        // Any of them may be null.
        let _ = put(format, ChannelFormat::from_driver(found.format, found.channels)?);
        let _ = put(extent, Extent { width: found.width, height: found.height, depth: found.depth });
        put(flags, found.flags).or(Ok(()))
    }
    fn cudaArrayGetPlane(out: *mut CUarray, array: CUarray, index: c_uint) { cu.cuArrayGetPlane(out, array, index) }
    fn cudaArrayGetSparseProperties(out: *mut c_void, array: CUarray) { cu.cuArrayGetSparseProperties(out, array) }
    fn cudaArrayGetMemoryRequirements(out: *mut c_void, array: CUarray, device: CUdevice) {
        cu.cuArrayGetMemoryRequirements(out, array, device)
    }

    fn cudaMemcpy2DToArray | cudaMemcpy2DToArray_ptds
        (to: CUarray, x: usize, y: usize, from: u64, pitch: usize, width: usize, height: usize, direction: Direction) {
        copy_rows(cu, [Array(to, x, y), Memory(from, pitch)], [width, height], direction, None)
    }
    fn cudaMemcpy2DToArrayAsync | cudaMemcpy2DToArrayAsync_ptsz (
        to: CUarray, x: usize, y: usize, from: u64, pitch: usize, width: usize, height: usize, direction: Direction,
        stream: CUstream,
    ) {
        copy_rows(cu, [Array(to, x, y), Memory(from, pitch)], [width, height], direction, Some(stream))
    }
    fn cudaMemcpy2DFromArray | cudaMemcpy2DFromArray_ptds
        (to: u64, pitch: usize, from: CUarray, x: usize, y: usize, width: usize, height: usize, direction: Direction) {
        copy_rows(cu, [Memory(to, pitch), Array(from, x, y)], [width, height], direction, None)
    }
    fn cudaMemcpy2DFromArrayAsync | cudaMemcpy2DFromArrayAsync_ptsz (
        to: u64, pitch: usize, from: CUarray, x: usize, y: usize, width: usize, height: usize, direction: Direction,
        stream: CUstream,
    ) {
        copy_rows(cu, [Memory(to, pitch), Array(from, x, y)], [width, height], direction, Some(stream))
    }
    fn cudaMemcpy2DArrayToArray | cudaMemcpy2DArrayToArray_ptds (
        to: CUarray, to_x: usize, to_y: usize, from: CUarray, x: usize, y: usize, width: usize, height: usize,
        direction: Direction,
    ) {
        copy_rows(cu, [Array(to, to_x, to_y), Array(from, x, y)], [width, height], direction, None)
    }

    fn cudaMemcpyToArray | cudaMemcpyToArray_ptds
        (to: CUarray, x: usize, y: usize, from: u64, len: usize, direction: Direction) {
        copy_run(cu, [Array(to, x, y), Memory(from, 0)], len, direction, None)
    }
    fn cudaMemcpyToArrayAsync | cudaMemcpyToArrayAsync_ptsz
        (to: CUarray, x: usize, y: usize, from: u64, len: usize, direction: Direction, stream: CUstream) {
        copy_run(cu, [Array(to, x, y), Memory(from, 0)], len, direction, Some(stream))
    }
    fn cudaMemcpyFromArray | cudaMemcpyFromArray_ptds
        (to: u64, from: CUarray, x: usize, y: usize, len: usize, direction: Direction) {
        copy_run(cu, [Memory(to, 0), Array(from, x, y)], len, direction, None)
    }
    fn cudaMemcpyFromArrayAsync | cudaMemcpyFromArrayAsync_ptsz
        (to: u64, from: CUarray, x: usize, y: usize, len: usize, direction: Direction, stream: CUstream) {
        copy_run(cu, [Memory(to, 0), Array(from, x, y)], len, direction, Some(stream))
    }
    fn cudaMemcpyArrayToArray | cudaMemcpyArrayToArray_ptds
        (to: CUarray, to_x: usize, to_y: usize, from: CUarray, x: usize, y: usize, len: usize, direction: Direction) {
        copy_run(cu, [Array(to, to_x, to_y), Array(from, x, y)], len, direction, None)
    }
}
