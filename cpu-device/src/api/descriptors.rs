//! Texture objects over linear and pitched memory, and tiled tensor maps.

use super::device::TEXTURE_PITCH_ALIGNMENT;
use super::prelude::*;
use crate::exec::{Storage, TensorMap, Texture};

/// What any allocation has, so that none is refused.
const ALIGNMENT: u64 = 256;
const LINEAR: c_uint = 2;
const PITCHED: c_uint = 3;
const SRGB: c_uint = 0x10;

pub fn cuTexObjectCreate(
    handle: Out<u64>,
    resource: &CUDA_RESOURCE_DESC,
    how: &CUDA_TEXTURE_DESC,
    view: *const c_void,
) -> Result {
    let context = Context::current()?;
    let &CUDA_RESOURCE_DESC { kind, address, format, channels, sizes: [width, height, pitch], .. } = resource;
    let [across, down, _] = how.address_modes;
    let mut texture = Texture {
        address,
        pitch: pitch as u64,
        extents: [0; 2],
        format,
        channels,
        address_modes: [across, down],
        filter: how.filter,
        flags: how.flags & (Texture::READS_INTEGERS | Texture::IS_NORMALIZED),
        border: how.border,
    };
    let size = texture.channel_size().filter(|_| matches!(kind, LINEAR | PITCHED) && how.flags & SRGB == 0);
    let size = size.ok_or_else(|| lacking("textures over arrays, in sRGB or in packed formats"))? as usize;
    require(view.is_null() && matches!(channels, 1 | 2 | 4) && address != 0 && address.is_multiple_of(ALIGNMENT))?;
    let texel = size * channels as usize;
    let extents = if kind == LINEAR { [width / texel, 1] } else { [width, height] };
    texture.extents = extents.map(|extent| extent.try_into().unwrap_or(0));
    require(!texture.extents.contains(&0))?;
    if kind == LINEAR {
        texture = Texture {
            address_modes: [Texture::BORDER; 2],
            filter: 0,
            flags: texture.flags & Texture::READS_INTEGERS,
            border: [0; 4],
            ..texture
        };
    } else {
        require(pitch.is_multiple_of(TEXTURE_PITCH_ALIGNMENT as usize) && width * texel <= pitch)?;
    }
    let base =
        context.memory.allocate(size_of::<Texture>() as u64, Kind::Internal(Storage::Global), context.handle)?.base;
    context.memory.space.write(base, bytemuck::bytes_of(&texture)).ok_or(CUresult::OUT_OF_MEMORY)?;
    handle.set(base)
}

pub fn cuTexObjectDestroy(handle: u64) -> Result {
    let context = Context::current()?;
    let is_texture = |it: Arc<Allocation>| it.size == size_of::<Texture>() as u64;
    if handle == 0 {
        return Ok(());
    }
    require(context.memory.find(handle).is_some_and(is_texture))?;
    // Queued kernels have yet to read it.
    context.synchronize()?;
    context.memory.free(handle, |kind| kind == Kind::Internal(Storage::Global)).map(drop)
}

pub unsafe fn cuTensorMapEncodeTiled(
    out: *mut c_void,
    data_type: c_uint,
    rank: c_uint,
    address: *mut c_void,
    extents: *const u64,
    strides: *const u64,
    tile: *const c_uint,
    steps: *const c_uint,
    interleave: c_uint,
    swizzle: c_uint,
    _: c_uint,
    fill: c_uint,
) -> Result {
    let ty = TensorMap::element(data_type).filter(|_| interleave == 0 && swizzle <= 3);
    let ty = ty.ok_or_else(|| lacking("tensor maps that are interleaved, packed or swizzled in larger atoms"))?;
    let (rank, address, swizzle) = (rank as usize, address as u64, 16 << swizzle);
    require((1..=5).contains(&rank) && address.is_multiple_of(16) && (out as usize).is_multiple_of(64))?;
    require(fill == 0 || (fill == 1 && !ty.is_integer()))?;
    // SAFETY: the caller passes a number for each axis, and no stride for the first.
    let (extents, strides, tile, steps) =
        unsafe { (array(extents, rank)?, array(strides, rank - 1)?, array(tile, rank)?, array(steps, rank)?) };
    let row = u64::from(tile[0]) * ty.size();
    require(row.is_multiple_of(16) && (swizzle == 16 || row <= swizzle.into()))?;
    require(strides.iter().all(|stride| stride.is_multiple_of(16) && stride >> 40 == 0))?;
    let mut map = TensorMap {
        address,
        strides: [ty.size(); 5],
        last: [0; 5],
        data_type,
        tile: [1; 5],
        steps: [1; 5],
        swizzle,
        fills_with_nan: fill as u16,
    };
    map.strides[1..rank].copy_from_slice(strides);
    for axis in 0..rank {
        require((1..=256).contains(&tile[axis]) && (1..=8).contains(&steps[axis]))?;
        map.last[axis] = extents[axis].wrapping_sub(1).try_into().or(Err(CUresult::INVALID_VALUE))?;
        (map.tile[axis], map.steps[axis]) = (tile[axis] as u16, if axis == 0 { 1 } else { steps[axis] as u16 });
    }
    // SAFETY: the caller passes room for 128 bytes.
    unsafe { Out::from_c(out.cast::<TensorMap>()) }?.set(map)
}

pub unsafe fn cuTensorMapReplaceAddress(map: *mut c_void, address: *mut c_void) -> Result {
    require((address as usize).is_multiple_of(16) && (map as usize).is_multiple_of(64))?;
    // SAFETY: the caller passes a tensor map, which starts with its address.
    unsafe { Out::from_c(map.cast::<u64>()) }?.set(address as u64)
}
