//! CUDA arrays. Their texels lie row after row in device memory whose address the program never learns.

use super::allocation::allocate_in;
use super::capture::forbid_unsafe_call;
use super::device::texture_limit;
use super::prelude::*;
use crate::work::{Extent, Region};
use ptxsan_executor::Storage;

const LAYERED: c_uint = 1;
const CUBEMAP: c_uint = 4;
const GATHER: c_uint = 8;
/// Those, surface access, and the two hints for graphics.
const KNOWN_FLAGS: c_uint = 0x3f;
const KIND: Kind = Kind::Internal(Storage::Global);

pub struct Array {
    handle: CUarray,
    pub(super) context: Arc<Context>,
    pub(super) base: u64,
    pub(super) descriptor: CUDA_ARRAY3D_DESCRIPTOR,
    /// Bytes in a row, rows, and slices or layers.
    pub(super) extent: Extent,
}

handle_table!(ARRAYS: CUarray => Array);

impl Array {
    pub(super) fn slice_pitch(&self) -> u64 {
        self.extent.width * self.extent.height
    }

    /// One side of a copy, which must lie inside the array along each axis.
    pub(super) fn region(side: &Memcpy3DSide, copied: Extent) -> Result<Region> {
        let array = ARRAYS.get(side.array.0)?;
        let (Extent { width, height, depth }, [x, y, z]) =
            (array.extent, [side.x_in_bytes, side.y, side.z].map(|at| at as u64));
        let axes = [(x, copied.width, width), (y, copied.height, height), (z, copied.depth, depth)];
        require(side.lod == 0 && axes.iter().all(|&(start, len, size)| start.saturating_add(len) <= size))?;
        let slice_pitch = array.slice_pitch();
        Ok(Region { start: array.base + z * slice_pitch + y * width + x, pitch: width, slice_pitch, pageable: false })
    }

    /// The side that [`Array::region`] made this of, if it did.
    pub(super) fn side(region: Region) -> Option<Memcpy3DSide> {
        let base = memory().ok()?.find(region.start).filter(|found| found.kind == KIND)?.base;
        let array = ARRAYS.all().into_iter().find(|array| array.base == base)?;
        let (offset, Extent { width, height, .. }) = (region.start - base, array.extent);
        let [x, y, z] = [offset % width, offset / width % height, offset / width / height].map(|at| at as usize);
        Some(Memcpy3DSide { z, ..Memcpy3DSide::in_array(array.handle, x, y) })
    }
}

fn is_valid(&CUDA_ARRAY3D_DESCRIPTOR { width, height, depth, flags, .. }: &CUDA_ARRAY3D_DESCRIPTOR) -> bool {
    type A = CUdevice_attribute;
    let within = |sizes: &[usize], limits: &[A]| {
        sizes.iter().zip(limits).all(|(size, &limit)| (1..=texture_limit(limit) as usize).contains(size))
    };
    let is_cubes = width == height && depth > 0 && depth.is_multiple_of(6);
    match (flags & (LAYERED | CUBEMAP | GATHER), height, depth) {
        (0, 0, 0) => within(&[width], &[A::MAXIMUM_TEXTURE1D_WIDTH]),
        (0, _, 0) => within(&[width, height], &[A::MAXIMUM_TEXTURE2D_WIDTH, A::MAXIMUM_TEXTURE2D_HEIGHT]),
        (0, ..) => [
            [A::MAXIMUM_TEXTURE3D_WIDTH, A::MAXIMUM_TEXTURE3D_HEIGHT, A::MAXIMUM_TEXTURE3D_DEPTH],
            [
                A::MAXIMUM_TEXTURE3D_WIDTH_ALTERNATE,
                A::MAXIMUM_TEXTURE3D_HEIGHT_ALTERNATE,
                A::MAXIMUM_TEXTURE3D_DEPTH_ALTERNATE,
            ],
        ]
        .iter()
        .any(|limits| within(&[width, height, depth], limits)),
        (GATHER, _, 0) => {
            within(&[width, height], &[A::MAXIMUM_TEXTURE2D_GATHER_WIDTH, A::MAXIMUM_TEXTURE2D_GATHER_HEIGHT])
        }
        (LAYERED, 0, _) => {
            within(&[width, depth], &[A::MAXIMUM_TEXTURE1D_LAYERED_WIDTH, A::MAXIMUM_TEXTURE1D_LAYERED_LAYERS])
        }
        (LAYERED, ..) => {
            within(&[width, height], &[A::MAXIMUM_TEXTURE2D_LAYERED_WIDTH, A::MAXIMUM_TEXTURE2D_LAYERED_HEIGHT])
                && within(&[depth], &[A::MAXIMUM_TEXTURE2D_LAYERED_LAYERS])
        }
        (CUBEMAP, _, 6) => is_cubes && within(&[width], &[A::MAXIMUM_TEXTURECUBEMAP_WIDTH]),
        (kind, ..) => {
            let limits = [A::MAXIMUM_TEXTURECUBEMAP_LAYERED_WIDTH, A::MAXIMUM_TEXTURECUBEMAP_LAYERED_LAYERS];
            kind == LAYERED | CUBEMAP && is_cubes && within(&[width, depth], &limits)
        }
    }
}

/// Bytes in a texel.
pub(super) fn texel_size(format: c_uint, channels: c_uint) -> Result<usize> {
    /// The formats from here on are normalized, packed, compressed or planar.
    const FIRST_SPECIAL: c_uint = 0x50;
    match channel_size(format) {
        Some(size) => require(matches!(channels, 1 | 2 | 4)).map(|()| (size * channels) as usize),
        None if format < FIRST_SPECIAL => Err(CUresult::INVALID_VALUE),
        None => Err(unsupported(&format!("texels of the format {format:#x}"))),
    }
}

pub fn cuArray3DCreate(out: Out<CUarray>, descriptor: &CUDA_ARRAY3D_DESCRIPTOR) -> Result {
    let context = Context::current()?;
    forbid_unsafe_call()?;
    let &CUDA_ARRAY3D_DESCRIPTOR { width, height, depth, format, channels, flags } = descriptor;
    let texel = texel_size(format, channels)?;
    require(is_valid(descriptor))?;
    if flags & !KNOWN_FLAGS != 0 {
        return Err(unsupported("arrays that are sparse, mapped later or made for video"));
    }
    let [width, height, depth] = [width * texel, height.max(1), depth.max(1)].map(|size| size as u64);
    let base = allocate_in(&context, (width * height * depth) as usize, KIND)?.base;
    let (handle, extent) = (CUarray(handles::next_id()), Extent { width, height, depth });
    ARRAYS.put(handle.0, Array { handle, context, base, descriptor: *descriptor, extent });
    out.set(handle)
}

pub fn cuArrayCreate(out: Out<CUarray>, descriptor: &CUDA_ARRAY_DESCRIPTOR) -> Result {
    let &CUDA_ARRAY_DESCRIPTOR { width, height, format, channels } = descriptor;
    cuArray3DCreate(out, &CUDA_ARRAY3D_DESCRIPTOR { width, height, depth: 0, format, channels, flags: 0 })
}

/// Like `cuMemFree`, it waits for the context's work.
pub fn cuArrayDestroy(array: Arc<Array>) -> Result {
    forbid_unsafe_call()?;
    array.context.drain();
    array.context.sticky_error()?;
    ARRAYS.remove(array.handle.0)?;
    array.context.memory.free(array.base, |kind| kind == KIND).map(drop)
}

pub fn cuArray3DGetDescriptor(out: Out<CUDA_ARRAY3D_DESCRIPTOR>, array: Arc<Array>) -> Result {
    out.set(array.descriptor)
}

pub fn cuArrayGetDescriptor(out: Out<CUDA_ARRAY_DESCRIPTOR>, array: Arc<Array>) -> Result {
    let CUDA_ARRAY3D_DESCRIPTOR { width, height, depth, format, channels, .. } = array.descriptor;
    require(depth == 0)?;
    out.set(CUDA_ARRAY_DESCRIPTOR { width, height, format, channels })
}

/// The manual's answer for an array that is not sparse, as none is here.
pub fn cuArrayGetSparseProperties(_: *mut c_void, _: Arc<Array>) -> Result {
    Err(CUresult::INVALID_VALUE)
}

/// The manual's answer for an array that has its memory from the start, as each has here.
pub fn cuArrayGetMemoryRequirements(_: *mut c_void, _: Arc<Array>, _: Device) -> Result {
    Err(CUresult::INVALID_VALUE)
}

/// The manual's answer for an array whose format has no planes, as none has here.
pub fn cuArrayGetPlane(_: Out<CUarray>, _: Arc<Array>, _: c_uint) -> Result {
    Err(CUresult::INVALID_VALUE)
}
