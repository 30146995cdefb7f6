//! Stream-ordered allocation. A pool keeps nothing in reserve: memory comes straight from the device when it is
//! asked for, and goes back when the stream reaches its free.

use std::collections::BTreeMap;
use std::sync::Weak;

use super::allocation::allocate_in;
use super::prelude::*;
use crate::memory::{Grant, Source};

type Attribute = CUmemPool_attribute;
const READ_AND_WRITE: c_uint = 3;

pub struct Pool {
    handle: CUmemoryPool,
    device: CUdevice,
    settings: Mutex<BTreeMap<u32, u64>>,
    used: Mutex<Usage>,
}

#[derive(Default)]
struct Usage {
    now: u64,
    most: u64,
}

handle_table!(POOLS: CUmemoryPool => Pool);
/// Each device's default pool, and the one that the program has chosen for it.
static OF_DEVICE: Mutex<BTreeMap<CUdevice, [CUmemoryPool; 2]>> = Mutex::new(BTreeMap::new());
/// What graphs allocate, by its address. No other memory can be freed by one.
static OF_GRAPHS: Mutex<BTreeMap<CUdeviceptr, Weak<Allocation>>> = Mutex::new(BTreeMap::new());
/// The most that graphs have had on each device, as used and as reserved memory. Each can be reset.
static PEAKS: Mutex<BTreeMap<CUdevice, [u64; 2]>> = Mutex::new(BTreeMap::new());

fn create(device: CUdevice) -> CUmemoryPool {
    let handle = CUmemoryPool(handles::next_id());
    let switches = (1..Attribute::RELEASE_THRESHOLD.0).map(|switch| (switch, 1));
    POOLS.put(handle.0, Pool { handle, device, settings: Mutex::new(switches.collect()), used: Mutex::default() });
    handle
}

fn pools_of(device: CUdevice) -> [CUmemoryPool; 2] {
    *OF_DEVICE.lock().entry(device).or_insert_with(|| [create(device); 2])
}

fn current_pool(device: CUdevice) -> Result<Arc<Pool>> {
    let [default, chosen] = pools_of(device);
    POOLS.get(chosen.0).or_else(|_| POOLS.get(default.0))
}

pub(super) fn device_of(pool: CUmemoryPool) -> Result<CUdevice> {
    POOLS.get(pool.0).map(|pool| pool.device)
}

/// Counts `allocation` into or out of its pool, if it has one.
pub(super) fn count(allocation: &Allocation, is_live: bool) {
    if let Kind::Pooled(pool) = allocation.kind
        && let Ok(pool) = POOLS.get(pool.0)
    {
        let mut used = pool.used.lock();
        used.now = if is_live { used.now + allocation.size } else { used.now.saturating_sub(allocation.size) };
        used.most = used.most.max(used.now);
    }
}

pub(super) fn allocate(context: &Context, size: usize, pool: Option<&Pool>) -> Result<Arc<Allocation>> {
    let pool = pool.map_or(pools_of(context.device)[0], |pool| pool.handle);
    allocate_in(context, size, Kind::Pooled(pool)).inspect(|allocation| count(allocation, true))
}

pub(super) fn free(context: &Context, pointer: CUdeviceptr) -> Result<Arc<Allocation>> {
    let freed = context.memory.free(pointer, |kind| matches!(kind, Kind::Device | Kind::Pooled(_)));
    freed.inspect(|allocation| count(allocation, false))
}

pub(super) fn give_to_graphs(allocation: &Arc<Allocation>) {
    let mut all = OF_GRAPHS.lock();
    if all.len().is_power_of_two() {
        all.retain(|_, old| old.strong_count() > 0);
    }
    all.insert(allocation.base, Arc::downgrade(allocation));
    drop(all);
    let now = graph_usage(allocation.device);
    PEAKS.lock().entry(allocation.device).or_default().iter_mut().for_each(|peak| *peak = now.max(*peak));
}

/// What graphs have on the device.
fn graph_usage(device: CUdevice) -> u64 {
    let all = Vec::from_iter(OF_GRAPHS.lock().values().filter_map(Weak::upgrade));
    all.iter().filter(|allocation| allocation.device == device).map(|allocation| allocation.size).sum()
}

pub(super) fn graph_memory(pointer: CUdeviceptr) -> Result<Arc<Allocation>> {
    OF_GRAPHS.lock().get(&pointer).and_then(Weak::upgrade).ok_or(CUresult::INVALID_VALUE)
}

pub fn cuMemAllocAsync(pointer: Out<CUdeviceptr>, size: usize, stream: Arc<Stream>) -> Result {
    cuMemAllocFromPoolAsync(pointer, size, current_pool(stream.context.device)?, stream)
}

pub fn cuMemAllocFromPoolAsync(pointer: Out<CUdeviceptr>, size: usize, pool: Arc<Pool>, stream: Arc<Stream>) -> Result {
    stream.context.sticky_error()?;
    if size == 0 {
        return pointer.set(0);
    }
    let allocation = allocate(&stream.context, size, Some(&pool))?;
    let base = allocation.base;
    if stream.is_capturing() {
        give_to_graphs(&allocation);
    }
    stream.submit(Work::Allocate(allocation)).inspect_err(|_| drop(free(&stream.context, base)))?;
    pointer.set(base)
}

pub fn cuMemFreeAsync(pointer: CUdeviceptr, stream: Arc<Stream>) -> Result {
    stream.context.sticky_error()?;
    if pointer == 0 {
        return Ok(());
    }
    super::capture::forbid_legacy(&stream)?;
    let Some(graph) = super::capture::graph_of(&stream) else {
        return stream.submit(Work::Free(free(&stream.context, pointer)?));
    };
    let allocation = graph_memory(pointer)?;
    stream.submit(Work::Free(allocation.clone()))?;
    // Another graph's memory lives on until this one is launched.
    if graph.has(|work| matches!(work, Work::Allocate(own) if Arc::ptr_eq(own, &allocation))) {
        free(&stream.context, pointer)?;
    }
    Ok(())
}

pub fn cuDeviceGetDefaultMemPool(pool: Out<CUmemoryPool>, device: Device) -> Result {
    pool.set(pools_of(device.0)[0])
}

pub fn cuDeviceGetMemPool(pool: Out<CUmemoryPool>, device: Device) -> Result {
    pool.set(current_pool(device.0)?.handle)
}

pub fn cuDeviceSetMemPool(Device(device): Device, pool: Arc<Pool>) -> Result {
    require(pool.device == device)?;
    let [default, _] = pools_of(device);
    OF_DEVICE.lock().insert(device, [default, pool.handle]);
    Ok(())
}

fn device_for_pool(location: CUmemLocation, kind: c_uint) -> Result<Device> {
    const MANAGED: c_uint = 2;
    if kind == MANAGED || kind == CU_MEM_ALLOCATION_TYPE_PINNED && location.kind > CU_MEM_LOCATION_TYPE_DEVICE {
        // The device's attributes say that it has no such pools, and the manual has this answer for that.
        return Err(CUresult::NOT_SUPPORTED);
    }
    require(kind == CU_MEM_ALLOCATION_TYPE_PINNED).and_then(|()| Device::at(location))
}

pub fn cuMemGetDefaultMemPool(pool: Out<CUmemoryPool>, location: &mut CUmemLocation, kind: c_uint) -> Result {
    cuDeviceGetDefaultMemPool(pool, device_for_pool(*location, kind)?)
}

pub fn cuMemGetMemPool(pool: Out<CUmemoryPool>, location: &mut CUmemLocation, kind: c_uint) -> Result {
    cuDeviceGetMemPool(pool, device_for_pool(*location, kind)?)
}

pub fn cuMemSetMemPool(location: &mut CUmemLocation, kind: c_uint, pool: Arc<Pool>) -> Result {
    cuDeviceSetMemPool(device_for_pool(*location, kind)?, pool)
}

pub unsafe fn cuDeviceGetGraphMemAttribute(
    device: Device,
    attribute: CUgraphMem_attribute,
    out: Out<c_void>,
) -> Result {
    require(attribute.name().is_some())?;
    let peak = peak_index(attribute).and_then(|index| Some(PEAKS.lock().get(&device.0)?[index]));
    // SAFETY: each of these attributes has 64 bits.
    unsafe { out.set_as(graph_usage(device.0).max(peak.unwrap_or(0))) }
}

pub unsafe fn cuDeviceSetGraphMemAttribute(
    device: Device,
    attribute: CUgraphMem_attribute,
    value: *mut c_void,
) -> Result {
    // SAFETY: each of these attributes has 64 bits.
    require(!value.is_null() && unsafe { value.cast::<u64>().read_unaligned() } == 0)?;
    let (index, now) = (peak_index(attribute).ok_or(CUresult::INVALID_VALUE)?, graph_usage(device.0));
    PEAKS.lock().entry(device.0).or_default()[index] = now;
    Ok(())
}

fn peak_index(attribute: CUgraphMem_attribute) -> Option<usize> {
    [CUgraphMem_attribute::USED_MEM_HIGH, CUgraphMem_attribute::RESERVED_MEM_HIGH]
        .iter()
        .position(|&peak| peak == attribute)
}

pub fn cuDeviceGraphMemTrim(_: Device) -> Result {
    Ok(())
}

pub fn cuMemPoolCreate(pool: Out<CUmemoryPool>, properties: &CUmemPoolProps) -> Result {
    if properties.alloc_type != CU_MEM_ALLOCATION_TYPE_PINNED
        || properties.location.kind != CU_MEM_LOCATION_TYPE_DEVICE
        || properties.handle_types != 0
    {
        return Err(unsupported("pools of host, managed or exportable memory"));
    }
    pool.set(create(Device::at(properties.location).or(Err(CUresult::INVALID_VALUE))?.0))
}

pub fn cuMemPoolDestroy(pool: CUmemoryPool) -> Result {
    require(device_of(pool).is_ok_and(|device| pool != pools_of(device)[0]) && POOLS.remove(pool.0).is_ok())
}

pub fn cuMemPoolTrimTo(_: Arc<Pool>, _: usize) -> Result {
    Ok(())
}

pub unsafe fn cuMemPoolGetAttribute(pool: Arc<Pool>, attribute: Attribute, value: Out<c_void>) -> Result {
    require(attribute.name().is_some())?;
    let answer = match attribute {
        Attribute::RESERVED_MEM_CURRENT | Attribute::USED_MEM_CURRENT => pool.used.lock().now,
        Attribute::RESERVED_MEM_HIGH | Attribute::USED_MEM_HIGH => pool.used.lock().most,
        _ => pool.settings.lock().get(&attribute.0).copied().unwrap_or(0),
    };
    // SAFETY: the switches, which come first, are of type `int`; the rest have 64 bits.
    unsafe {
        if attribute.0 < Attribute::RELEASE_THRESHOLD.0 { value.set_as(answer as c_int) } else { value.set_as(answer) }
    }
}

pub unsafe fn cuMemPoolSetAttribute(pool: Arc<Pool>, attribute: Attribute, value: *mut c_void) -> Result {
    require(!value.is_null() && attribute.name().is_some())?;
    let setting = match attribute {
        Attribute::RESERVED_MEM_CURRENT | Attribute::USED_MEM_CURRENT => return Err(CUresult::INVALID_VALUE),
        Attribute::RESERVED_MEM_HIGH | Attribute::USED_MEM_HIGH => {
            // SAFETY: these have 64 bits, and can only be reset.
            require(unsafe { value.cast::<u64>().read_unaligned() } == 0)?;
            let mut used = pool.used.lock();
            used.most = used.now;
            return Ok(());
        }
        // SAFETY: this attribute has 64 bits.
        Attribute::RELEASE_THRESHOLD => unsafe { value.cast::<u64>().read_unaligned() },
        // SAFETY: the switches are of type `int`.
        _ => unsafe { value.cast::<c_int>().read_unaligned() != 0 }.into(),
    };
    pool.settings.lock().insert(attribute.0, setting);
    Ok(())
}

impl Pool {
    fn grant_to(&self, Device(device): Device) -> Grant {
        Grant { source: Source::Pool(self.handle), device, holder: CUcontext::NULL }
    }
}

/// A device always has full access to its own pools. Another has that or none.
pub unsafe fn cuMemPoolSetAccess(pool: Arc<Pool>, requests: *const CUmemAccessDesc, count: usize) -> Result {
    // SAFETY: the caller passes `count` of them.
    for request in unsafe { array(requests, count) }? {
        let device = Device::at(request.location)?;
        require(request.flags == READ_AND_WRITE || (request.flags == 0 && device.0 != pool.device))?;
        memory()?.set_grant(pool.grant_to(device), request.flags != 0);
    }
    Ok(())
}

pub fn cuMemPoolGetAccess(flags: Out<c_uint>, pool: Arc<Pool>, location: &mut CUmemLocation) -> Result {
    let (device, memory) = (Device::at(*location), memory()?);
    let has_access = device.is_ok_and(|device| device.0 == pool.device || memory.has_grant(pool.grant_to(device)));
    flags.set(if has_access { READ_AND_WRITE } else { 0 })
}
