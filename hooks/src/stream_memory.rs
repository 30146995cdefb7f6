//! Stream-ordered allocation, and the driver's pools that it draws on.
//!
//! The memory is the pool's own, with redzones, so it has the pool's access rights. A pool that can be exported, has a
//! size limit, or holds other than device memory would notice those, and its memory is only covered.

use std::ffi::c_void;
use std::sync::Arc;
use std::sync::atomic::Ordering;

use ptxsan_driver::{
    CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_DEVICE, CUmemPool_attribute, CUmemPoolProps, CUmemoryPool,
    CUstream,
};
use ptxsan_host_rt::{Freed, PoolUsage, Stack};
use rustc_hash::FxHashMap;

use crate::call::{Call, Status, answer};
use crate::{external_memory, graph_memory, order};

/// The pools whose memory gets redzones, with what the program has of each.
pub type Pools = FxHashMap<CUmemoryPool, Arc<PoolUsage>>;

/// Whether memory with these properties may as well have redzones.
pub fn is_plain(properties: &CUmemPoolProps) -> bool {
    let CUmemPoolProps { alloc_type, handle_types, location, max_size, usage, .. } = *properties;
    (alloc_type, handle_types, location.kind, max_size, usage)
        == (CU_MEM_ALLOCATION_TYPE_PINNED, 0, CU_MEM_LOCATION_TYPE_DEVICE, 0, 0)
}

pub unsafe fn create_pool(call: &Call, pool: *mut CUmemoryPool, properties: *const CUmemPoolProps) -> Status {
    call.forward()?;
    // SAFETY: the driver has just read the one and written the other.
    let (pool, properties) = unsafe { (*pool, &*properties) };
    call.session.stream_pools.lock().extend(is_plain(properties).then(|| (pool, Arc::default())));
    Ok(())
}

pub fn destroy_pool(call: &Call, pool: CUmemoryPool) -> Status {
    let usage = call.session.stream_pools.lock().remove(&pool);
    call.forward().inspect_err(|_| call.session.stream_pools.lock().extend(usage.map(|usage| (pool, usage))))
}

/// What the program has freed must really be free before a pool can shrink.
pub fn trim_pool(call: &Call) -> Status {
    call.session.runtime.quarantine.flush();
    call.forward()
}

/// The driver's counts of used memory take in redzones and the quarantine, so ours stand in.
pub unsafe fn read_attribute(
    call: &Call,
    pool: CUmemoryPool,
    attribute: CUmemPool_attribute,
    value: *mut c_void,
) -> Status {
    call.forward()?;
    let Some(usage) = call.session.stream_pools.lock().get(&pool).cloned() else { return Ok(()) };
    let count = match attribute {
        CUmemPool_attribute::USED_MEM_CURRENT => &usage.now,
        CUmemPool_attribute::USED_MEM_HIGH => &usage.most,
        _ => return Ok(()),
    };
    // SAFETY: the driver has just written 64 bits there.
    unsafe { value.cast::<u64>().write_unaligned(count.load(Ordering::Relaxed)) };
    Ok(())
}

pub fn write_attribute(call: &Call, pool: CUmemoryPool, attribute: CUmemPool_attribute) -> Status {
    call.forward()?;
    let pools = call.session.stream_pools.lock();
    if let Some(usage) = pools.get(&pool).filter(|_| attribute == CUmemPool_attribute::USED_MEM_HIGH) {
        usage.most.store(usage.now.load(Ordering::Relaxed), Ordering::Relaxed);
    }
    Ok(())
}

/// With no `pool`, from the one that is current for the stream's device.
pub unsafe fn allocate(
    call: &Call,
    result: *mut u64,
    size: usize,
    pool: Option<CUmemoryPool>,
    stream: CUstream,
) -> Status {
    let context = call.session.contexts.of_stream(call, stream);
    let Some(context) = context.ok().filter(|_| !result.is_null() && size > 0) else { return call.forward() };
    let device = call.session.to_status(context.sanitizer.enter().and_then(|entered| entered.device()))?;
    // SAFETY: each result is valid for a write.
    let (pool, default) = unsafe {
        let pool = pool.map_or_else(|| answer(|pool| call.driver.cuDeviceGetMemPool(pool, device)), Ok)?;
        (pool, answer(|pool| call.driver.cuDeviceGetDefaultMemPool(pool, device))?)
    };
    let mut pools = call.session.stream_pools.lock();
    let usage = if pool == default { Some(pools.entry(pool).or_default().clone()) } else { pools.get(&pool).cloned() };
    drop(pools);
    let address = match usage {
        None => None,
        Some(_) if call.is_captured(stream) => graph_memory::capture_allocation(call, &context, size, stream)?,
        Some(usage) => {
            let made = context.sanitizer.allocate_on(call.stream(stream), (pool, usage), size as u64, Stack::capture());
            Some(call.session.to_status(made)?)
        }
    };
    // SAFETY: the program passes a place for the address, which is read only once the driver has written it.
    unsafe {
        match address {
            Some(address) => *result = address,
            None => order::work(call, stream).map(|()| external_memory::adopt(call, (*result, size as u64)))?,
        }
    }
    Ok(())
}

pub fn free(call: &Call, address: u64, stream: CUstream) -> Status {
    if address == 0 || external_memory::is_covered(call, address) {
        return order::work(call, stream);
    }
    if call.is_captured(stream) {
        return graph_memory::capture_free(call, address, stream);
    }
    let Ok(context) = call.session.contexts.of_stream(call, stream) else { return call.forward() };
    match call.session.to_status(context.sanitizer.free_on(call.stream(stream), address, Stack::capture()))? {
        Freed::Done => call.session.embedder.take_reports(&context, false),
        Freed::Foreign => order::work(call, stream)?,
    }
    Ok(())
}
