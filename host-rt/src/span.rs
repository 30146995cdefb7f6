//! The bytes that a copy or a memset touches, from its description.

use ptxsan_driver::{CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUmemorytype, Memcpy3DSide};

use crate::finding::Access;

/// The memory that a call's argument must be.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Need {
    /// Any: the driver infers the direction.
    Any,
    /// Memory that the device can reach: its own, managed or pinned.
    Device,
    /// Memory that the host can reach: its own, managed or pinned.
    Host,
    /// Host memory that is not managed, as `cuMemHostRegister` takes.
    PlainHost,
}

/// The bytes that a copy or a memset reads or writes.
#[derive(Clone, Copy, Debug)]
pub struct Span {
    /// The address of the first byte.
    pub address: u64,
    /// The distance from there to the end of the last row.
    pub size: u64,
    /// What is done with them.
    pub access: Access,
    /// The memory that they must be.
    pub need: Need,
    /// A row's width and the pitch, in bytes, if the pitch is larger.
    pub gaps: Option<(u64, u64)>,
}

/// The bytes from the start of the first of `count` rows to the end of the last.
fn rows(row: usize, count: usize, pitch: usize) -> usize {
    if row == 0 || count == 0 { 0 } else { (count - 1).saturating_mul(pitch).saturating_add(row) }
}

fn gaps(row: usize, pitch: usize) -> Option<(u64, u64)> {
    (row < pitch).then_some((row as u64, pitch as u64))
}

impl Span {
    /// The source and then the destination of a copy of consecutive bytes.
    pub fn of_linear(to: (u64, Need), from: (u64, Need), size: usize) -> [Self; 2] {
        let span = |(address, need), access| Self { address, size: size as u64, access, need, gaps: None };
        [span(from, Access::Read), span(to, Access::Write)]
    }

    /// The destination of a memset of `count` consecutive elements.
    pub fn of_row(dst: u64, element_size: u32, count: usize) -> Self {
        Self::of_fill(&CUDA_MEMSET_NODE_PARAMS { dst, element_size, width: count, height: 1, ..Default::default() })
    }

    /// The source and then the destination, but for a side that is an array.
    pub fn of_copy(copy: &CUDA_MEMCPY3D) -> impl Iterator<Item = Self> {
        let side = |(side, access): (&Memcpy3DSide, Access)| {
            let need = match side.memory_type {
                CUmemorytype::HOST => Need::Host,
                CUmemorytype::DEVICE => Need::Device,
                _ => Need::Any,
            };
            let layer = rows(copy.width_in_bytes, copy.height, side.pitch);
            let size = rows(layer, copy.depth, side.pitch.saturating_mul(side.height)) as u64;
            Some(Self { address: side.start()?, size, access, need, gaps: gaps(copy.width_in_bytes, side.pitch) })
        };
        [(&copy.src, Access::Read), (&copy.dst, Access::Write)].into_iter().filter_map(side)
    }

    /// The destination.
    pub fn of_fill(fill: &CUDA_MEMSET_NODE_PARAMS) -> Self {
        let row = fill.width.saturating_mul(fill.element_size as usize);
        let size = rows(row, fill.height, fill.pitch) as u64;
        Self { address: fill.dst, size, access: Access::Write, need: Need::Device, gaps: gaps(row, fill.pitch) }
    }
}
