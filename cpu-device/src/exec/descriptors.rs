//! What the host writes and an instruction reads, and NVIDIA keeps opaque: textures and tensor maps.

use bytemuck::{Pod, Zeroable};

use super::context::{Context, Stop};
use super::memory::Space;

/// A texture over linear memory. Its handle is the device address at which this lies.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Texture {
    /// Of the first texel.
    pub address: u64,
    /// Bytes from one row to the next.
    pub pitch: u64,
    /// Texels in a row, and rows.
    pub extents: [u32; 2],
    /// `CUarray_format`: one of the integer formats, `HALF` or `FLOAT`.
    pub format: u32,
    /// 1, 2 or 4.
    pub channels: u32,
    /// `CUaddress_mode` for each axis.
    pub address_modes: [u32; 2],
    /// 1 for linear filtering.
    pub filter: u32,
    /// `CU_TRSF_*`
    pub flags: u32,
    /// The bits of each channel beyond the border.
    pub border: [u32; 4],
}

impl Texture {
    /// The address mode in which what lies outside reads as [`Self::border`].
    pub const BORDER: u32 = 3;
    /// The flag that keeps integer channels from being read as fractions.
    pub const READS_INTEGERS: u32 = 1;
    /// The flag for coordinates from 0 to 1.
    pub const IS_NORMALIZED: u32 = 2;

    /// Bytes in a channel; `None` for a format that we lack.
    pub fn channel_size(&self) -> Option<u32> {
        match self.format {
            0x01 | 0x08 => Some(1),
            0x02 | 0x09 | 0x10 => Some(2),
            0x03 | 0x0a | 0x20 => Some(4),
            _ => None,
        }
    }
}

/// The start of a tiled `CUtensorMap`. Axes beyond its rank have an extent of 1.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct TensorMap {
    /// Of the first element.
    pub address: u64,
    /// Bytes from one element to the next, along each axis.
    pub strides: [u64; 5],
    /// The last index along each axis.
    pub last: [u32; 5],
    /// `CUtensorMapDataType`
    pub data_type: u32,
    /// Elements that a copy spans along each axis.
    pub tile: [u16; 5],
    /// It takes every so many of them.
    pub steps: [u16; 5],
    /// The bytes within which 16-byte pieces are swizzled in shared memory; 16 for none.
    pub swizzle: u16,
    /// 1 if what is out of bounds reads as NaN, and not as zero.
    pub fills_with_nan: u16,
}

impl TensorMap {
    /// The type of an element; `None` for one that we lack.
    pub fn element(data_type: u32) -> Option<ptxsan_ptx::Type> {
        use ptxsan_ptx::Type::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32, F32, F32].get(data_type as usize).copied()
    }
}

impl Context<'_> {
    /// Reads a descriptor at a generic address.
    pub(super) fn descriptor<T: Pod>(&mut self, address: u64, lane: usize) -> Result<T, Stop> {
        let mut descriptor = T::zeroed();
        for (offset, bytes) in (0..).step_by(8).zip(bytemuck::bytes_of_mut(&mut descriptor).chunks_exact_mut(8)) {
            bytes.copy_from_slice(&self.read(Space::Generic, address.wrapping_add(offset), 8, lane)?.to_le_bytes());
        }
        Ok(descriptor)
    }
}
