//! Texture and surface objects, whose descriptions differ from the driver's.

use crate::channels::ChannelFormat;
use crate::prelude::*;

/// The `CU_TRSF_*` for reading integers, and for each of a [`Texture`]'s switches.
const READS_INTEGERS: c_uint = 0x01;
const NORMALIZED_COORDINATES: c_uint = 0x02;
const SRGB: c_uint = 0x10;
const PLAIN_TRILINEAR: c_uint = 0x20;
const SEAMLESS: c_uint = 0x40;

/// `cudaResourceDesc`, less the reserved end that CUDA 13 adds.
#[derive(Clone, Copy)]
#[repr(C)]
struct Resource {
    kind: c_uint,
    /// Or an array's handle, and then nothing else is read.
    address: CUdeviceptr,
    format: ChannelFormat,
    sizes: [usize; 3],
}

/// `cudaTextureDesc`
#[derive(Clone, Copy)]
#[repr(C)]
struct Texture {
    address_modes: [c_uint; 3],
    filter: c_uint,
    reads_normalized: c_uint,
    is_srgb: c_uint,
    border: [u32; 4],
    has_normalized_coordinates: c_uint,
    mipmaps: [c_uint; 5],
    is_plain_trilinear: c_uint,
    is_seamless: c_uint,
}

fn is_memory(kind: c_uint) -> bool {
    matches!(kind, CUDA_RESOURCE_DESC::LINEAR | CUDA_RESOURCE_DESC::PITCHED)
}

impl Resource {
    fn for_driver(self) -> Result<CUDA_RESOURCE_DESC> {
        let Self { kind, address, format, sizes } = self;
        let ((format, channels), sizes) =
            if is_memory(kind) { (format.for_driver()?, sizes) } else { Default::default() };
        Ok(CUDA_RESOURCE_DESC { kind, address, format, channels, sizes, ..Default::default() })
    }

    fn from_driver(
        CUDA_RESOURCE_DESC { kind, address, format, channels, sizes, .. }: CUDA_RESOURCE_DESC,
    ) -> Result<Self> {
        let format = if is_memory(kind) { ChannelFormat::from_driver(format, channels)? } else { Default::default() };
        Ok(Self { kind, address, format, sizes })
    }
}

impl Texture {
    fn for_driver(self) -> CUDA_TEXTURE_DESC {
        let Self { address_modes, filter, border, mipmaps, .. } = self;
        let switches = [
            (self.reads_normalized == 0, READS_INTEGERS),
            (self.has_normalized_coordinates != 0, NORMALIZED_COORDINATES),
            (self.is_srgb != 0, SRGB),
            (self.is_plain_trilinear != 0, PLAIN_TRILINEAR),
            (self.is_seamless != 0, SEAMLESS),
        ];
        let flags = switches.into_iter().filter_map(|(is_on, flag)| is_on.then_some(flag)).sum();
        CUDA_TEXTURE_DESC { address_modes, filter, flags, mipmaps, border, ..Default::default() }
    }

    fn from_driver(CUDA_TEXTURE_DESC { address_modes, filter, flags, mipmaps, border, .. }: CUDA_TEXTURE_DESC) -> Self {
        let has = |flag: c_uint| c_uint::from(flags & flag != 0);
        Self {
            address_modes,
            filter,
            reads_normalized: 1 - has(READS_INTEGERS),
            is_srgb: has(SRGB),
            border,
            has_normalized_coordinates: has(NORMALIZED_COORDINATES),
            mipmaps,
            is_plain_trilinear: has(PLAIN_TRILINEAR),
            is_seamless: has(SEAMLESS),
        }
    }
}

functions! {
    cu = context;

    fn cudaCreateTextureObject(handle: *mut u64, resource: *const Resource, texture: *const Texture, view: *const c_void) {
        cu.cuTexObjectCreate(handle, &get(resource)?.for_driver()?, &get(texture)?.for_driver(), view)
    }
    fn cudaDestroyTextureObject(handle: u64) { cu.cuTexObjectDestroy(handle) }
    fn cudaGetTextureObjectResourceDesc(out: *mut Resource, handle: u64) {
        put(out, Resource::from_driver(ask!(cu.cuTexObjectGetResourceDesc(handle))?)?)
    }
    fn cudaGetTextureObjectTextureDesc(out: *mut Texture, handle: u64) {
        put(out, Texture::from_driver(ask!(cu.cuTexObjectGetTextureDesc(handle))?))
    }
    fn cudaGetTextureObjectResourceViewDesc(out: *mut c_void, handle: u64) {
        cu.cuTexObjectGetResourceViewDesc(out, handle)
    }

    fn cudaCreateSurfaceObject(handle: *mut u64, resource: *const Resource) {
        cu.cuSurfObjectCreate(handle, &get(resource)?.for_driver()?)
    }
    fn cudaDestroySurfaceObject(handle: u64) { cu.cuSurfObjectDestroy(handle) }
    fn cudaGetSurfaceObjectResourceDesc(out: *mut Resource, handle: u64) {
        put(out, Resource::from_driver(ask!(cu.cuSurfObjectGetResourceDesc(handle))?)?)
    }
}
