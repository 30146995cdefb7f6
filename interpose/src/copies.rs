//! Copies and fills: each range is checked before the driver sees it.

use ptxsan_driver::{CUDA_MEMCPY3D, CUmemorytype, Memcpy3DSide};
use ptxsan_host_rt::{Access, Need, Stack};

use crate::call::{Call, Status};
use crate::{contexts, foreign};

fn check(call: &Call, (address, need): (u64, Need), size: usize, access: Access) -> Status {
    if foreign::is_covered(call, address) {
        return Ok(());
    }
    call.session.answer(call.session.heap.check_range(address, size as u64, access, need, Stack::capture))
}

/// The bytes from the start of the first of `count` rows to the end of the last.
fn span(row: usize, count: usize, pitch: usize) -> usize {
    if row == 0 || count == 0 { 0 } else { (count - 1).saturating_mul(pitch).saturating_add(row) }
}

pub fn linear(call: &Call, to: (u64, Need), from: (u64, Need), size: usize) -> Status {
    check(call, from, size, Access::Read)?;
    check(call, to, size, Access::Write)?;
    contexts::wait(call)
}

pub fn pitched(call: &Call, copy: Option<CUDA_MEMCPY3D>) -> Status {
    let Some(copy) = copy else { return call.forward() };
    let side = |side: &Memcpy3DSide, access| {
        let need = match side.memory_type {
            CUmemorytype::HOST => Need::Host,
            CUmemorytype::DEVICE => Need::Device,
            _ => Need::Any,
        };
        let layer = span(copy.width_in_bytes, copy.height, side.pitch);
        let size = span(layer, copy.depth, side.pitch.saturating_mul(side.height));
        side.start().map_or(Ok(()), |start| check(call, (start, need), size, access))
    };
    side(&copy.src, Access::Read)?;
    side(&copy.dst, Access::Write)?;
    contexts::wait(call)
}

pub fn fill(call: &Call, to: u64, element_size: usize, width: usize, height: usize, pitch: usize) -> Status {
    check(call, (to, Need::Device), span(width.saturating_mul(element_size), height, pitch), Access::Write)?;
    call.forward()
}
