//! Texture objects over linear and pitched memory.

use super::device::TEXTURE_PITCH_ALIGNMENT;
use super::prelude::*;
use crate::exec::{Storage, Texture};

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
