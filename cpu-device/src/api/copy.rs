//! Copies and fills, which return as early as "API synchronization behavior" in NVIDIA's manual lets them.
//!
//! | work | returns |
//! |---|---|
//! | copy to pageable memory, or between host memories | when it is done |
//! | copy from pageable memory | when the bytes have been read, perhaps before they arrive |
//! | other work on pinned or managed memory, without a stream argument | when it is done |
//! | all else | at once |

use std::sync::atomic::Ordering::Relaxed;

use super::arrays::Array;
use super::device::MAX_PITCH;
use super::managed::spread;
use super::prelude::*;
use crate::observation::STAGING;
use crate::work::{Extent, Region};

const HOST: CUmemorytype = CUmemorytype::HOST;
const DEVICE: CUmemorytype = CUmemorytype::DEVICE;
const UNIFIED: CUmemorytype = CUmemorytype::UNIFIED;
/// The most bytes of pageable memory that one copy keeps for later.
const MOST_STAGED: u64 = 1 << 20;

/// Checks that one side lies in one allocation of a fitting kind, or is pageable where that is allowed.
fn region(side: &Memcpy3DSide, extent: Extent) -> Result<Region> {
    if side.memory_type == CUmemorytype::ARRAY {
        return Array::region(side, extent);
    }
    let (start, pitch) = (side.start().ok_or(CUresult::INVALID_VALUE)?, side.pitch as u64);
    let rows_fit = extent.width.saturating_add(side.x_in_bytes as u64) <= pitch && pitch <= MAX_PITCH.into();
    require(rows_fit || (extent.height == 1 && extent.depth == 1))?;
    require(extent.depth == 1 || extent.height.saturating_add(side.y as u64) <= side.height as u64)?;
    let memory = memory()?;
    let found = memory.find(start);
    let region =
        Region { start, pitch, slice_pitch: pitch.saturating_mul(side.height as u64), pageable: found.is_none() };
    let span = region.span(extent);
    require(match found {
        Some(found) => {
            memory.allows_copy(&found, start, span) && (side.memory_type != HOST || found.kind.host_can_touch())
        }
        None => {
            side.memory_type != DEVICE
                && start != 0
                && !memory.is_device_address(start)
                && start.checked_add(span).is_some()
        }
    })?;
    Ok(region)
}

fn kind_of(region: Region) -> Option<Kind> {
    memory().ok()?.find(region.start).map(|found| found.kind)
}

/// # Safety
/// Pageable memory that `copy` names is valid whenever the work runs.
pub(super) unsafe fn copy_work(copy: &CUDA_MEMCPY3D) -> Result<Work> {
    let extent = Extent { width: copy.width_in_bytes as u64, height: copy.height as u64, depth: copy.depth as u64 };
    if extent.is_empty() {
        return Ok(Work::Nothing);
    }
    Ok(Work::Copy { to: region(&copy.dst, extent)?, from: region(&copy.src, extent)?, extent, staging: STAGING.get() })
}

pub(super) fn fill_work(fill: &CUDA_MEMSET_NODE_PARAMS) -> Result<Work> {
    let element = fill.element_size as usize;
    require(matches!(element, 1 | 2 | 4))?;
    let extent = Extent { width: fill.width.saturating_mul(element) as u64, height: fill.height as u64, depth: 1 };
    if extent.is_empty() {
        return Ok(Work::Nothing);
    }
    require(fill.dst.is_multiple_of(element as u64) && (fill.height == 1 || fill.pitch.is_multiple_of(element)))?;
    let to = region(&Memcpy3DSide::linear(DEVICE, fill.dst, fill.pitch, fill.height), extent)?;
    Ok(Work::Fill { to, extent, value: fill.value, element })
}

/// `stream` is `None` for the functions that take none.
fn issue(work: Work, stream: Option<Arc<Stream>>) -> Result {
    let blocking = stream.is_none();
    let stream = stream.map_or_else(|| Stream::get(CUstream::NULL), Ok)?;
    if blocking {
        super::capture::forbid(&stream)?;
    }
    let host_sees = |region| kind_of(region).is_none_or(Kind::host_can_touch);
    let on_host = |region| kind_of(region).is_none_or(Kind::is_host);
    let insists = |region: Region| {
        memory().ok().and_then(|memory| memory.find(region.start)).is_some_and(|found| found.synchronous.load(Relaxed))
    };
    match work {
        _ if stream.is_capturing() => stream.submit(work),
        Work::Copy { to, from, .. } if blocking && (insists(to) || insists(from)) => stream.complete(work),
        Work::Fill { to, .. } if blocking && insists(to) => stream.complete(work),
        Work::Copy { to, from, .. } if to.pageable || (on_host(to) && on_host(from)) => stream.complete(work),
        Work::Copy { to, .. } | Work::Fill { to, .. } if blocking && host_sees(to) => stream.complete(work),
        Work::Copy { to, from, extent, .. } if from.pageable => stage(&stream, to, from, extent, blocking),
        Work::Copy { from, .. } if blocking && host_sees(from) => stream.complete(work),
        _ => stream.submit(work),
    }
}

/// Copies from pageable memory: all but the end at once, and the end through a buffer.
fn stage(stream: &Stream, to: Region, from: Region, extent: Extent, blocking: bool) -> Result {
    let staging = STAGING.get();
    if extent.height > 1 || extent.depth > 1 {
        return stream.complete(Work::Copy { to, from, extent, staging });
    }
    let early = extent.width.saturating_sub(MOST_STAGED);
    if early > 0 {
        stream.complete(Work::Copy { to, from, extent: Extent::linear(early), staging })?;
    } else if blocking {
        stream.complete(Work::Nothing)?;
    }
    // SAFETY: the caller of the copy vouched for its pageable memory.
    let bytes = unsafe { array((from.start + early) as *const u8, (extent.width - early) as usize) }?.into();
    stream.submit(Work::Staged { to: to.start + early, bytes, staging })
}

pub fn cuStreamWriteValue32(stream: Arc<Stream>, address: CUdeviceptr, value: u32, flags: c_uint) -> Result {
    write_value(&stream, address, &value.to_le_bytes(), flags)
}

pub fn cuStreamWriteValue64(stream: Arc<Stream>, address: CUdeviceptr, value: u64, flags: c_uint) -> Result {
    write_value(&stream, address, &value.to_le_bytes(), flags)
}

pub use {cuStreamWriteValue32 as cuStreamWriteValue32_v1, cuStreamWriteValue64 as cuStreamWriteValue64_v1};

/// The one flag leaves out a fence, which changes nothing here.
fn write_value(stream: &Stream, to: CUdeviceptr, bytes: &[u8], flags: c_uint) -> Result {
    require(flags <= 1 && to.is_multiple_of(bytes.len() as u64))?;
    region(&Memcpy3DSide::linear(DEVICE, to, bytes.len(), 1), Extent::linear(bytes.len() as u64))?;
    if stream.is_capturing() {
        return Err(crate::unsupported("cuStreamWriteValue in a capture"));
    }
    stream.submit(Work::Staged { to, bytes: bytes.into(), staging: None })
}

fn at(memory_type: CUmemorytype, address: u64) -> Memcpy3DSide {
    Memcpy3DSide::linear(memory_type, address, 0, 1)
}

fn linear(to: (CUmemorytype, u64), from: (CUmemorytype, u64), len: usize) -> CUDA_MEMCPY3D {
    let side = |(memory_type, address)| Memcpy3DSide::linear(memory_type, address, len, 1);
    CUDA_MEMCPY3D::row(side(to), side(from), len)
}

fn in_array(array: CUarray, offset: usize) -> Memcpy3DSide {
    Memcpy3DSide::in_array(array, offset, 0)
}

fn fill(dst: CUdeviceptr, pitch: usize, value: impl Into<u32>, width: usize, height: usize) -> Result<Work> {
    let element_size = size_of_val(&value) as c_uint;
    fill_work(&CUDA_MEMSET_NODE_PARAMS { dst, pitch, value: value.into(), element_size, width, height })
}

/// Defines pairs of functions, without and with a stream, from the work that their other parameters describe.
macro_rules! transfers {
    ($($blocking:ident, $queued:ident($($parameter:tt: $ty:ty),*) => $work:expr;)*) => {$(
        #[allow(unused_unsafe)]
        pub unsafe fn $blocking($($parameter: $ty),*) -> Result {
            // SAFETY: the caller vouches for pageable memory, and `issue` is done with it when it returns.
            issue(unsafe { $work }?, None)
        }

        #[allow(unused_unsafe)]
        pub unsafe fn $queued($($parameter: $ty,)* stream: Arc<Stream>) -> Result {
            // SAFETY: as above; under capture the caller vouches for it in every replay.
            issue(unsafe { $work }?, Some(stream))
        }
    )*};
}

transfers! {
    cuMemcpy, cuMemcpyAsync(to: u64, from: u64, len: usize) => copy_work(&linear((UNIFIED, to), (UNIFIED, from), len));
    cuMemcpyHtoD, cuMemcpyHtoDAsync(to: u64, from: *const c_void, len: usize)
        => copy_work(&linear((DEVICE, to), (HOST, from as u64), len));
    cuMemcpyDtoH, cuMemcpyDtoHAsync(to: *mut c_void, from: u64, len: usize)
        => copy_work(&linear((HOST, to as u64), (DEVICE, from), len));
    cuMemcpyDtoD, cuMemcpyDtoDAsync(to: u64, from: u64, len: usize)
        => copy_work(&linear((DEVICE, to), (DEVICE, from), len));
    cuMemcpy2D, cuMemcpy2DAsync(copy: &CUDA_MEMCPY2D) => copy_work(&(*copy).into());
    cuMemcpy3D, cuMemcpy3DAsync(copy: &CUDA_MEMCPY3D) => copy_work(copy);
    cuMemcpyHtoA, cuMemcpyHtoAAsync(to: CUarray, offset: usize, from: *const c_void, len: usize)
        => copy_work(&CUDA_MEMCPY3D::row(in_array(to, offset), at(HOST, from as u64), len));
    cuMemcpyAtoH, cuMemcpyAtoHAsync(to: *mut c_void, from: CUarray, offset: usize, len: usize)
        => copy_work(&CUDA_MEMCPY3D::row(at(HOST, to as u64), in_array(from, offset), len));
    cuMemsetD8, cuMemsetD8Async(to: u64, value: u8, count: usize) => fill(to, 0, value, count, 1);
    cuMemsetD16, cuMemsetD16Async(to: u64, value: u16, count: usize) => fill(to, 0, value, count, 1);
    cuMemsetD32, cuMemsetD32Async(to: u64, value: u32, count: usize) => fill(to, 0, value, count, 1);
    cuMemsetD2D8, cuMemsetD2D8Async(to: u64, pitch: usize, value: u8, width: usize, height: usize)
        => fill(to, pitch, value, width, height);
    cuMemsetD2D16, cuMemsetD2D16Async(to: u64, pitch: usize, value: u16, width: usize, height: usize)
        => fill(to, pitch, value, width, height);
    cuMemsetD2D32, cuMemsetD2D32Async(to: u64, pitch: usize, value: u32, width: usize, height: usize)
        => fill(to, pitch, value, width, height);
}
pub use {cuMemcpy2D as cuMemcpy2DUnaligned, cuMemcpy3DAsync as cuMemcpy3DPeerAsync};

/// A copy between contexts that takes no stream comes after all the work of both, and before all that follows.
pub unsafe fn cuMemcpy3DPeer(copy: &CUDA_MEMCPY3D) -> Result {
    // SAFETY: the caller vouches for pageable memory, and the copy is done with it when this returns.
    let (work, stream) = (unsafe { copy_work(copy) }?, Stream::get(CUstream::NULL)?);
    super::capture::forbid(&stream)?;
    Context::drain_all();
    stream.complete(work)
}

pub fn cuMemcpyPeer(to: u64, _: Arc<Context>, from: u64, _: Arc<Context>, len: usize) -> Result {
    // SAFETY: neither side is pageable.
    unsafe { cuMemcpy3DPeer(&linear((DEVICE, to), (DEVICE, from), len)) }
}

pub fn cuMemcpyPeerAsync(
    to: u64,
    _: Arc<Context>,
    from: u64,
    _: Arc<Context>,
    len: usize,
    stream: Arc<Stream>,
) -> Result {
    // SAFETY: neither side is pageable.
    unsafe { cuMemcpyDtoDAsync(to, from, len, stream) }
}

pub unsafe fn ptxsanMemcpy3DInOrder(copy: &CUDA_MEMCPY3D, stream: Arc<Stream>) -> Result {
    // SAFETY: the caller vouches for pageable memory until the copy has run.
    stream.submit(unsafe { copy_work(copy) }?)
}

fn within_device(to: Memcpy3DSide, from: Memcpy3DSide, len: usize) -> Result {
    // SAFETY: neither side is pageable.
    issue(unsafe { copy_work(&CUDA_MEMCPY3D::row(to, from, len)) }?, None)
}

pub fn cuMemcpyDtoA(to: CUarray, offset: usize, from: u64, len: usize) -> Result {
    within_device(in_array(to, offset), at(DEVICE, from), len)
}

pub fn cuMemcpyAtoD(to: u64, from: CUarray, offset: usize, len: usize) -> Result {
    within_device(at(DEVICE, to), in_array(from, offset), len)
}

pub fn cuMemcpyAtoA(to: CUarray, to_offset: usize, from: CUarray, from_offset: usize, len: usize) -> Result {
    within_device(in_array(to, to_offset), in_array(from, from_offset), len)
}

pub unsafe fn cuMemcpyBatchAsync(
    to: *mut CUdeviceptr,
    from: *mut CUdeviceptr,
    sizes: *mut usize,
    count: usize,
    attributes: *mut CUmemcpyAttributes,
    starts: *mut usize,
    attribute_count: usize,
    stream: Arc<Stream>,
) -> Result {
    // SAFETY: the same promise.
    unsafe { cuMemcpyBatchAsync_v1(to, from, sizes, count, attributes, starts, attribute_count, None, stream) }
}

/// If one copy is refused, none is made.
pub unsafe fn cuMemcpyBatchAsync_v1(
    to: *mut CUdeviceptr,
    from: *mut CUdeviceptr,
    sizes: *mut usize,
    count: usize,
    attributes: *mut CUmemcpyAttributes,
    starts: *mut usize,
    attribute_count: usize,
    refused: Option<Out<usize>>,
    stream: Arc<Stream>,
) -> Result {
    /// The `CUmemcpySrcAccessOrder` under which the source may change once the call has returned.
    const DURING_CALL: c_uint = 2;
    let mut at_fault = usize::MAX;
    // SAFETY: the caller says how many there are of each, and vouches for pageable memory.
    let mut prepare = || unsafe {
        let attributes = spread(array(attributes, attribute_count)?, array(starts, attribute_count)?, count)?;
        let (to, from, sizes) = (array(to, count)?, array(from, count)?, array(sizes, count)?);
        let one = |(index, attributes): (usize, &CUmemcpyAttributes)| {
            require((1..=3).contains(&attributes.src_access_order))
                .and_then(|()| copy_work(&linear((UNIFIED, to[index]), (UNIFIED, from[index]), sizes[index])))
                .map(|work| (work, attributes.src_access_order == DURING_CALL))
                .inspect_err(|_| at_fault = index)
        };
        attributes.iter().enumerate().map(one).collect::<Result<Vec<_>>>()
    };
    let works = prepare();
    set_optional(refused.filter(|_| works.is_err()), at_fault)?;
    works?.into_iter().try_for_each(|(work, is_urgent)| match work {
        Work::Copy { from, .. } if is_urgent && !from.pageable => stream.complete(work),
        _ => issue(work, Some(stream.clone())),
    })
}
