//! Texture objects, whose descriptions differ from the driver's.

use crate::prelude::*;

const INVALID_CHANNEL_DESCRIPTOR: CUresult = CUresult(20);

/// `cudaResourceDesc`, for linear and pitched memory.
#[derive(Clone, Copy)]
#[repr(C)]
struct Resource {
    kind: c_uint,
    address: CUdeviceptr,
    bits: [c_uint; 4],
    channel_kind: c_uint,
    sizes: [usize; 3],
}

/// The start of `cudaTextureDesc`.
#[derive(Clone, Copy)]
#[repr(C)]
struct Texture {
    address_modes: [c_uint; 3],
    filter: c_uint,
    reads_normalized: c_uint,
    is_srgb: c_int,
    border: [u32; 4],
    has_normalized_coordinates: c_int,
}

fn for_driver(resource: Resource, texture: Texture) -> Result<(CUDA_RESOURCE_DESC, CUDA_TEXTURE_DESC)> {
    let Resource { kind, address, bits, channel_kind, sizes } = resource;
    let channels = bits.iter().take_while(|&&width| width == bits[0]).count();
    // Signed, unsigned and floating-point channels, as `CUarray_format` numbers them.
    let format = match (channel_kind, bits[0]) {
        (0, width @ (8 | 16 | 32)) => 5 + width.ilog2(),
        (1, width @ (8 | 16 | 32)) => width.ilog2() - 2,
        (2, width @ (16 | 32)) => width,
        _ => return Err(INVALID_CHANNEL_DESCRIPTOR),
    };
    require(channels != 3 && bits[channels..].iter().all(|&width| width == 0), INVALID_CHANNEL_DESCRIPTOR)?;
    let Texture { address_modes, filter, border, .. } = texture;
    let flags = c_uint::from(texture.reads_normalized == 0)
        | c_uint::from(texture.has_normalized_coordinates != 0) << 1
        | c_uint::from(texture.is_srgb != 0) << 4;
    Ok((
        CUDA_RESOURCE_DESC { kind, address, format, channels: channels as c_uint, sizes, reserved: [0; 12] },
        CUDA_TEXTURE_DESC { address_modes, filter, flags, mipmaps: [0; 5], border, reserved: [0; 12] },
    ))
}

functions! {
    cu = context;

    fn cudaCreateTextureObject(handle: *mut u64, resource: *const Resource, texture: *const Texture, view: *const c_void) {
        let (resource, texture) = for_driver(get(resource)?, get(texture)?)?;
        cu.cuTexObjectCreate(handle, &resource, &texture, view)
    }
    fn cudaDestroyTextureObject(handle: u64) { cu.cuTexObjectDestroy(handle) }
}
