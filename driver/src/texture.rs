//! The descriptions of texture and surface objects, and of their texels.

use std::ffi::c_uint;

use crate::CUdeviceptr;

/// Bytes in a channel of a `CUarray_format`; `None` unless it is one of the integer formats, `HALF` or `FLOAT`.
pub fn channel_size(format: c_uint) -> Option<u32> {
    match format {
        0x01 | 0x08 => Some(1),
        0x02 | 0x09 | 0x10 => Some(2),
        0x03 | 0x0a | 0x20 => Some(4),
        _ => None,
    }
}

/// What a texture or a surface lies over, with the fields of linear and pitched memory.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct CUDA_RESOURCE_DESC {
    /// `CUresourcetype`
    pub kind: c_uint,
    /// Of the first texel, or an array's handle.
    pub address: CUdeviceptr,
    /// `CUarray_format`
    pub format: c_uint,
    /// In a texel.
    pub channels: c_uint,
    /// Linear memory's bytes, or pitched memory's width, height and pitch.
    pub sizes: [usize; 3],
    /// Zeros.
    pub reserved: [u64; 12],
}

impl CUDA_RESOURCE_DESC {
    /// The kind for an array.
    pub const ARRAY: c_uint = 0;
    /// The kind for a mipmapped array.
    pub const MIPMAPPED_ARRAY: c_uint = 1;
    /// The kind for linear memory.
    pub const LINEAR: c_uint = 2;
    /// The kind for pitched memory.
    pub const PITCHED: c_uint = 3;
}

/// How a texture is read.
#[derive(Clone, Copy, Debug, Default)]
#[repr(C)]
pub struct CUDA_TEXTURE_DESC {
    /// `CUaddress_mode` for each axis.
    pub address_modes: [c_uint; 3],
    /// `CUfilter_mode`
    pub filter: c_uint,
    /// `CU_TRSF_*`
    pub flags: c_uint,
    /// Anisotropy, and how levels of detail are chosen.
    pub mipmaps: [c_uint; 5],
    /// The bits of each channel beyond the border.
    pub border: [u32; 4],
    /// Zeros.
    pub reserved: [c_uint; 12],
}
