//! The descriptions of a texture object.

use std::ffi::c_uint;

use crate::CUdeviceptr;

/// What a texture lies over, with the fields of linear and pitched memory.
#[derive(Clone, Copy, Debug)]
#[repr(C)]
pub struct CUDA_RESOURCE_DESC {
    /// `CUresourcetype`
    pub kind: c_uint,
    /// Of the first texel.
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

/// How a texture is read.
#[derive(Clone, Copy, Debug)]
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
