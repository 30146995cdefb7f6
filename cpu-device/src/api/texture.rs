//! Texture objects over arrays and over linear and pitched memory, and surface objects.

use super::arrays::{ARRAYS, texel_size};
use super::device::TEXTURE_PITCH_ALIGNMENT;
use super::prelude::*;
use crate::handles::Handles;
use ptxsan_executor::{Storage, Texture};

type Resource = CUDA_RESOURCE_DESC;

/// The alignment of every allocation, so that none is refused.
const ALIGNMENT: u64 = 256;
const SRGB: c_uint = 0x10;
const KIND: Kind = Kind::Internal(Storage::Global);

/// A texture or a surface as the program described it.
pub(super) struct TextureObject {
    pub context: Arc<Context>,
    resource: Resource,
    /// A surface has none.
    how: Option<CUDA_TEXTURE_DESC>,
}

/// By their handles, which are the addresses of what kernels read.
pub(super) static OBJECTS: Handles<TextureObject> = Handles::new();

/// A texture that has only its format, which is a `CUarray_format`.
fn with_channels(format: c_uint, channels: c_uint) -> Result<Texture> {
    let channel_size = channel_size(format).ok_or(CUresult::INVALID_VALUE)? as u16;
    let channel_kind = match format {
        0x01..=0x03 => Texture::UNSIGNED,
        0x08..=0x0a => Texture::SIGNED,
        _ => Texture::FLOAT,
    };
    Ok(Texture { channel_size, channel_kind, channels, ..bytemuck::Zeroable::zeroed() })
}

/// The texels of a resource, read in the plainest way.
fn texels(
    &Resource { kind, address, format, channels, sizes: [width, height, pitch], .. }: &Resource,
) -> Result<Texture> {
    if kind == Resource::ARRAY {
        let array = ARRAYS.get(address as usize)?;
        let CUDA_ARRAY3D_DESCRIPTOR { width, height, depth, format, channels, .. } = array.descriptor;
        let (extents, pitches) =
            ([width, height, depth].map(|size| size.max(1) as u32), [array.extent.width, array.slice_pitch()]);
        return Ok(Texture { address: array.base, pitches, extents, ..with_channels(format, channels)? });
    }
    require(matches!(kind, Resource::LINEAR | Resource::PITCHED) && address != 0 && address.is_multiple_of(ALIGNMENT))?;
    let texel = texel_size(format, channels)?;
    let extents = if kind == Resource::LINEAR { [width / texel, 1, 1] } else { [width, height, 1] };
    let extents = extents.map(|extent| extent.try_into().unwrap_or(0));
    require(!extents.contains(&0))?;
    require(
        kind == Resource::LINEAR || pitch.is_multiple_of(TEXTURE_PITCH_ALIGNMENT as usize) && width * texel <= pitch,
    )?;
    Ok(Texture { address, pitches: [pitch as u64, 0], extents, ..with_channels(format, channels)? })
}

fn create(texture: Texture, resource: Resource, how: Option<CUDA_TEXTURE_DESC>) -> Result<u64> {
    let context = Context::current()?;
    let base = context.memory.allocate(size_of::<Texture>() as u64, KIND, context.handle)?.base;
    context.memory.space.write(base, bytemuck::bytes_of(&texture)).ok_or(CUresult::OUT_OF_MEMORY)?;
    OBJECTS.put(base as usize, TextureObject { context, resource, how });
    Ok(base)
}

fn find(handle: u64, is_texture: bool) -> Result<Arc<TextureObject>> {
    OBJECTS.get(handle as usize).ok().filter(|object| object.how.is_some() == is_texture).ok_or(CUresult::INVALID_VALUE)
}

fn destroy(handle: u64, is_texture: bool) -> Result {
    Context::current()?;
    if handle == 0 {
        return Ok(());
    }
    let context = &find(handle, is_texture)?.context;
    // Queued kernels have yet to read it.
    context.synchronize()?;
    OBJECTS.remove(handle as usize)?;
    context.memory.free(handle, |kind| kind == KIND).map(drop)
}

pub fn cuTexObjectCreate(
    handle: Out<u64>,
    resource: &Resource,
    how: &CUDA_TEXTURE_DESC,
    view: *const c_void,
) -> Result {
    let is_viewed = !view.is_null() && resource.kind == Resource::ARRAY;
    if resource.kind == Resource::MIPMAPPED_ARRAY || is_viewed || how.flags & SRGB != 0 {
        return Err(unsupported("textures with mipmaps, with a resource view or in sRGB"));
    }
    require(view.is_null())?;
    let (texels, &CUDA_TEXTURE_DESC { address_modes, filter, flags, border, .. }) = (texels(resource)?, how);
    let texture = if resource.kind == Resource::LINEAR {
        Texture { address_modes: [Texture::BORDER; 3], flags: flags & Texture::READS_INTEGERS, ..texels }
    } else {
        Texture { address_modes, filter, flags, border, ..texels }
    };
    handle.set(create(texture, *resource, Some(*how))?)
}

pub fn cuTexObjectDestroy(handle: u64) -> Result {
    destroy(handle, true)
}

pub fn cuTexObjectGetResourceDesc(out: Out<Resource>, handle: u64) -> Result {
    out.set(find(handle, true)?.resource)
}

pub fn cuTexObjectGetTextureDesc(out: Out<CUDA_TEXTURE_DESC>, handle: u64) -> Result {
    out.set(find(handle, true)?.how.unwrap_or_default())
}

/// The manual's answer for a texture that was made with no view, as each is here.
pub fn cuTexObjectGetResourceViewDesc(_: *mut c_void, _: u64) -> Result {
    Err(CUresult::INVALID_VALUE)
}

pub fn cuSurfObjectCreate(handle: Out<u64>, resource: &Resource) -> Result {
    require(resource.kind == Resource::ARRAY)?;
    handle.set(create(texels(resource)?, *resource, None)?)
}

pub fn cuSurfObjectDestroy(handle: u64) -> Result {
    destroy(handle, false)
}

pub fn cuSurfObjectGetResourceDesc(out: Out<Resource>, handle: u64) -> Result {
    out.set(find(handle, false)?.resource)
}
