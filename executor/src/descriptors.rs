//! What the host writes and an instruction reads, and NVIDIA keeps opaque: textures, surfaces and tensor maps.

use bytemuck::{Pod, Zeroable};
use ptxsan_ptx::op::Space;

use super::context::{Context, Stop};

/// A texture or a surface. Its handle is the device address at which this lies.
#[derive(Clone, Copy, Debug, Pod, Zeroable)]
#[repr(C)]
pub struct Texture {
    /// Of the first texel.
    pub address: u64,
    /// Bytes from one row to the next, and from one slice to the next.
    pub pitches: [u64; 2],
    /// Texels in a row, rows, and slices. A layer, or a face of a cubemap, is a slice.
    pub extents: [u32; 3],
    /// Bytes in a channel: 1, 2 or 4.
    pub channel_size: u16,
    /// [`Self::UNSIGNED`], [`Self::SIGNED`] or [`Self::FLOAT`].
    pub channel_kind: u16,
    /// 1, 2 or 4.
    pub channels: u32,
    /// `CUaddress_mode` for each axis.
    pub address_modes: [u32; 3],
    /// 1 for linear filtering.
    pub filter: u32,
    /// `CU_TRSF_*`
    pub flags: u32,
    /// The bits of each channel beyond the border.
    pub border: [u32; 4],
}

impl Texture {
    /// A channel is an unsigned integer.
    pub const UNSIGNED: u16 = 0;
    /// A channel is a signed integer.
    pub const SIGNED: u16 = 1;
    /// A channel is an `f16` or an `f32`.
    pub const FLOAT: u16 = 2;
    /// The address mode in which what lies outside reads as [`Self::border`].
    pub const BORDER: u32 = 3;
    /// The flag that keeps integer channels from being read as fractions.
    pub const READS_INTEGERS: u32 = 1;
    /// The flag for coordinates from 0 to 1.
    pub const IS_NORMALIZED: u32 = 2;

    /// The address of the byte `x` in a row.
    pub(super) fn locate(&self, [x, y, z]: [u64; 3]) -> u64 {
        let [row, slice] = self.pitches;
        [x, y.wrapping_mul(row), z.wrapping_mul(slice)].into_iter().fold(self.address, u64::wrapping_add)
    }
}

/// The start of a `CUtensorMap`. Axes beyond its rank have an extent of 1.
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
    /// For im2col, the pixels of a column, each with as many channels as the tile is wide; else 0.
    pub pixels: u32,
    /// For im2col, what moves the lower corner of the bounding box from that of the tensor, along W, H and D.
    pub lower: [i16; 3],
    /// The same for the upper corner.
    pub upper: [i16; 3],
}

impl TensorMap {
    /// The most that a column has.
    pub const MAX_PIXELS: u32 = 1024;

    /// The type of an element; `None` for one that we lack.
    pub fn element(data_type: u32) -> Option<ptxsan_ptx::Type> {
        use ptxsan_ptx::Type::*;
        [U8, U16, U32, S32, U64, S64, F16, F32, F64, Bf16, F32, F32, F32].get(data_type as usize).copied()
    }
}

impl Context<'_> {
    /// Reads a descriptor at a generic address.
    pub(super) fn descriptor<T: Pod>(&mut self, address: u64, lane: usize) -> Result<T, Stop> {
        self.descriptor_in(Space::Generic, address, lane)
    }

    /// The same, at an address in `space`.
    pub(super) fn descriptor_in<T: Pod>(&mut self, space: Space, address: u64, lane: usize) -> Result<T, Stop> {
        let mut descriptor = T::zeroed();
        for (offset, bytes) in (0..).step_by(8).zip(bytemuck::bytes_of_mut(&mut descriptor).chunks_exact_mut(8)) {
            bytes.copy_from_slice(&self.read(space, address.wrapping_add(offset), 8, lane)?.to_le_bytes());
        }
        Ok(descriptor)
    }
}
