//! Virtual memory management. Physical memory is a file, mapped into the host pages behind the reserved addresses, so
//! aliases share their bytes and adjacent mappings are contiguous.

use std::collections::BTreeMap;
use std::fs::File;
use std::os::fd::{BorrowedFd, IntoRawFd};

use super::prelude::*;
use crate::memory::{GRANULE, Memory};
use crate::pages::shared_file;

const FILE_DESCRIPTOR: c_uint = 1;
const READ: c_uint = 1;
const READ_AND_WRITE: c_uint = 3;
const HOST_PAGE: u64 = 4096;

struct Physical {
    handle: u64,
    file: File,
    size: u64,
    device: CUdevice,
    handle_types: c_uint,
    /// False if another process made it.
    counts: bool,
}

impl Drop for Physical {
    fn drop(&mut self) {
        if let Some(memory) = memory().ok().filter(|_| self.counts) {
            memory.refund(Some(self.device), self.size);
        }
    }
}

struct Mapped {
    physical: Arc<Physical>,
    allocation: Arc<Allocation>,
    /// The flags of each device that has any.
    access: BTreeMap<CUdevice, c_uint>,
}

struct VirtualMemory {
    /// Sizes, by base.
    reservations: BTreeMap<u64, u64>,
    /// With the number of references to the handle.
    handles: BTreeMap<u64, (Arc<Physical>, usize)>,
    mappings: BTreeMap<u64, Mapped>,
}

static VIRTUAL_MEMORY: Mutex<VirtualMemory> =
    Mutex::new(VirtualMemory { reservations: BTreeMap::new(), handles: BTreeMap::new(), mappings: BTreeMap::new() });

impl VirtualMemory {
    fn physical(&self, handle: u64) -> Result<Arc<Physical>> {
        self.handles.get(&handle).map(|(physical, _)| physical.clone()).ok_or(CUresult::INVALID_VALUE)
    }

    fn retain(&mut self, physical: Arc<Physical>) -> u64 {
        let handle = physical.handle;
        self.handles.entry(handle).or_insert((physical, 0)).1 += 1;
        handle
    }

    fn mapping_at(&self, address: u64) -> Result<&Mapped> {
        let before = self.mappings.range(..=address).next_back().map(|(_, mapped)| mapped);
        before.filter(|mapped| mapped.allocation.holds(address, 1)).ok_or(CUresult::INVALID_VALUE)
    }

    fn is_unmapped(&self, base: u64, end: u64) -> bool {
        self.mapping_at(base).is_err() && self.mappings.range(base..end).next().is_none()
    }

    /// The bases of the whole mappings that make up the range, with no gap.
    fn tiling(&self, base: u64, size: usize) -> Result<Vec<u64>> {
        let end = base.checked_add(size as u64).filter(|_| size > 0).ok_or(CUresult::INVALID_VALUE)?;
        let (mut bases, mut reached) = (Vec::new(), base);
        while reached < end {
            bases.push(reached);
            reached += self.mappings.get(&reached).ok_or(CUresult::INVALID_VALUE)?.allocation.size;
        }
        require(reached == end).map(|()| bases)
    }
}

fn device_of(properties: &CUmemAllocationProp) -> Result<CUdevice> {
    require(properties.kind == CU_MEM_ALLOCATION_TYPE_PINNED && properties.location.kind != 0)?;
    if properties.location.kind != CU_MEM_LOCATION_TYPE_DEVICE {
        return Err(unsupported("virtual memory management of host memory"));
    }
    Device::at(properties.location).map(|device| device.0)
}

pub fn cuMemGetAllocationGranularity(out: Out<usize>, properties: &CUmemAllocationProp, option: c_uint) -> Result {
    require(option <= 1)?;
    device_of(properties)?;
    out.set(GRANULE as usize)
}

/// A hint is taken if it names free addresses among those of allocations. Elsewhere, one reservation after another is mostly adjacent.
pub fn cuMemAddressReserve(out: Out<CUdeviceptr>, size: usize, alignment: usize, hint: u64, flags: u64) -> Result {
    let (size, alignment) = (size as u64, alignment as u64);
    require(size > 0 && (size | hint).is_multiple_of(HOST_PAGE) && flags == 0)?;
    require(alignment == 0 || alignment.is_power_of_two())?;
    let room = size.checked_next_multiple_of(GRANULE).ok_or(CUresult::OUT_OF_MEMORY)?;
    let memory = memory()?;
    let hinted = hint.is_multiple_of(alignment.max(1)).then(|| memory.reserve_at(hint, size)).flatten();
    let base = hinted.map_or_else(|| memory.reservable()?.take(room, alignment.max(GRANULE)), Ok)?;
    VIRTUAL_MEMORY.lock().reservations.insert(base, size);
    out.set(base)
}

pub fn cuMemAddressFree(base: CUdeviceptr, size: usize) -> Result {
    let mut state = VIRTUAL_MEMORY.lock();
    let &reserved = state.reservations.get(&base).ok_or(CUresult::INVALID_VALUE)?;
    require(reserved == size as u64 && state.is_unmapped(base, base + reserved))?;
    state.reservations.remove(&base);
    memory()?.unreserve(base, reserved)
}

pub fn cuMemCreate(out: Out<u64>, size: usize, properties: &CUmemAllocationProp, flags: u64) -> Result {
    let (device, size, handle_types) = (device_of(properties)?, size as u64, properties.requested_handle_types);
    require(size > 0 && size.is_multiple_of(GRANULE) && flags == 0)?;
    if handle_types > FILE_DESCRIPTOR {
        return Err(CUresult::NOT_SUPPORTED);
    }
    let file = shared_file(size)?;
    memory()?.charge(Some(device), size)?;
    let physical = Physical { handle: handles::next_id() as u64, file, size, device, handle_types, counts: true };
    out.set(VIRTUAL_MEMORY.lock().retain(Arc::new(physical)))
}

pub fn cuMemRelease(handle: u64) -> Result {
    let mut state = VIRTUAL_MEMORY.lock();
    let (physical, references) = state.handles.remove(&handle).ok_or(CUresult::INVALID_VALUE)?;
    state.handles.extend((references > 1).then_some((handle, (physical, references - 1))));
    Ok(())
}

pub fn cuMemMap(base: CUdeviceptr, size: usize, offset: usize, handle: u64, flags: u64) -> Result {
    let (mut state, size) = (VIRTUAL_MEMORY.lock(), size as u64);
    let physical = state.physical(handle)?;
    require((1..=physical.size).contains(&size) && (base | size).is_multiple_of(GRANULE) && flags == 0)?;
    if offset != 0 {
        return Err(CUresult::NOT_SUPPORTED);
    }
    let end = base.checked_add(size).ok_or(CUresult::INVALID_VALUE)?;
    let mut reached = base;
    while reached < end {
        let reservation = state.reservations.range(..=reached).next_back().map(|(start, size)| start + size);
        reached = reservation.filter(|&end| end > reached).ok_or(CUresult::INVALID_VALUE)?;
    }
    require(state.is_unmapped(base, end))?;
    let allocation = memory()?.map_file(base, size, &physical.file, physical.device)?;
    state.mappings.insert(base, Mapped { physical, allocation, access: BTreeMap::new() });
    Ok(())
}

/// The manual calls the two functions that change a mapping synchronous.
fn after_all_work() -> Result<&'static Memory> {
    Context::drain_all();
    memory()
}

pub fn cuMemUnmap(base: CUdeviceptr, size: usize) -> Result {
    let memory = after_all_work()?;
    let mut state = VIRTUAL_MEMORY.lock();
    for base in state.tiling(base, size)? {
        state.mappings.remove(&base);
        memory.free(base, |_| true)?;
    }
    Ok(())
}

pub unsafe fn cuMemSetAccess(base: CUdeviceptr, size: usize, requests: *const CUmemAccessDesc, count: usize) -> Result {
    // SAFETY: the caller passes `count` of them.
    let requests = unsafe { array(requests, count) }?;
    require(count > 0 && requests.iter().all(|request| matches!(request.flags, 0 | READ | READ_AND_WRITE)))?;
    let devices = requests.iter().map(|request| Device::at(request.location)).collect::<Result<Vec<_>>>()?;
    let memory =
        if requests.iter().all(|request| request.flags == READ_AND_WRITE) { memory() } else { after_all_work() }?;
    let mut state = VIRTUAL_MEMORY.lock();
    for base in state.tiling(base, size)? {
        let Some(mapped) = state.mappings.get_mut(&base) else { continue };
        for (request, &Device(device)) in requests.iter().zip(&devices) {
            if mapped.access.insert(device, request.flags) != Some(request.flags) {
                memory.unmap_from_view(&mapped.allocation, device);
                if request.flags != 0 {
                    memory.map_in_view(&mapped.allocation, device, request.flags == READ_AND_WRITE);
                }
            }
        }
    }
    Ok(())
}

pub fn cuMemGetAccess(flags: Out<u64>, location: &CUmemLocation, address: CUdeviceptr) -> Result {
    let Device(device) = Device::at(*location)?;
    flags.set(VIRTUAL_MEMORY.lock().mapping_at(address)?.access.get(&device).copied().unwrap_or(0).into())
}

pub fn cuMemRetainAllocationHandle(out: Out<u64>, address: *mut c_void) -> Result {
    let mut state = VIRTUAL_MEMORY.lock();
    let physical = state.mapping_at(address as u64)?.physical.clone();
    out.set(state.retain(physical))
}

pub fn cuMemGetAllocationPropertiesFromHandle(out: Out<CUmemAllocationProp>, handle: u64) -> Result {
    let physical = VIRTUAL_MEMORY.lock().physical(handle)?;
    out.set(CUmemAllocationProp {
        kind: CU_MEM_ALLOCATION_TYPE_PINNED,
        requested_handle_types: physical.handle_types,
        location: CUmemLocation::of_device(physical.device),
        ..Default::default()
    })
}

pub unsafe fn cuMemExportToShareableHandle(out: Out<c_void>, handle: u64, kind: c_uint, flags: u64) -> Result {
    let physical = VIRTUAL_MEMORY.lock().physical(handle)?;
    require(kind == FILE_DESCRIPTOR && physical.handle_types == kind && flags == 0)?;
    let copy = physical.file.try_clone().map_err(|_| CUresult::OPERATING_SYSTEM)?;
    // SAFETY: for this kind of handle, the caller has room for an `int`.
    unsafe { out.set_as(copy.into_raw_fd()) }
}

/// Which device made it is not passed along, so it counts as the first's.
pub unsafe fn cuMemImportFromShareableHandle(out: Out<u64>, descriptor: *mut c_void, kind: c_uint) -> Result {
    require(kind == FILE_DESCRIPTOR && descriptor as c_int >= 0)?;
    // SAFETY: the caller keeps the descriptor open during the call.
    let copy = unsafe { BorrowedFd::borrow_raw(descriptor as c_int) }.try_clone_to_owned();
    let file = File::from(copy.map_err(|_| CUresult::INVALID_VALUE)?);
    let size = file.metadata().map_or(0, |file| file.len());
    require(size > 0 && size.is_multiple_of(GRANULE))?;
    let physical =
        Physical { handle: handles::next_id() as u64, file, size, device: 0, handle_types: kind, counts: false };
    out.set(VIRTUAL_MEMORY.lock().retain(Arc::new(physical)))
}
