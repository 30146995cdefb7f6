//! The objects that the host makes, each with a neighbour of its own kind.

use std::ffi::c_void;

use ptxsan::Pool;
use ptxsan_driver::{CUmemAccessDesc, CUmemAllocationProp, CUmemLocation, CUstream, Driver};
use ptxsan_host_rt::DriverCall;

use crate::Result;
use crate::cases::Space;

const CU_MEM_ATTACH_GLOBAL: u32 = 1;
const CU_MEMHOSTREGISTER_DEVICEMAP: u32 = 2;
const CU_MEM_ALLOCATION_TYPE_PINNED: u32 = 1;
const CU_MEM_ACCESS_FLAGS_PROT_READWRITE: u32 = 3;

/// The bytes of an allocation before an interior pointer.
const BEFORE_INTERIOR: u64 = 256;
/// Registered buffers are this far apart, so that no two share a page.
const HOST_STRIDE: u64 = 1 << 16;

/// Where an object goes, for the allocators that let their caller choose.
#[derive(Clone, Copy)]
pub enum Slot {
    Object = 1,
    Neighbour = 3,
}

pub struct Allocator<'a> {
    driver: &'a Driver,
    space: Space,
    /// The bytes from an object's pointer to its end.
    pub size: u64,
    /// The memory or the addresses that the slots are in.
    arena: u64,
}

fn on_the_device() -> CUmemAllocationProp {
    let location = CUmemLocation::of_device(0);
    CUmemAllocationProp { kind: CU_MEM_ALLOCATION_TYPE_PINNED, location, ..Default::default() }
}

impl<'a> Allocator<'a> {
    pub fn new(driver: &'a Driver, space: Space) -> Result<Self> {
        let (mut size, mut arena) = (4 * space.words() as usize, 0);
        // SAFETY: the results are valid for a write.
        unsafe {
            match space {
                Space::Registered => arena = vec![0u8; 5 * HOST_STRIDE as usize].leak().as_ptr() as u64,
                Space::Pool => driver.cuMemAlloc(&mut arena, 5 * size).of("cuMemAlloc")?,
                Space::Mapping => {
                    driver.cuMemGetAllocationGranularity(&mut size, &on_the_device(), 0).of("the granularity")?;
                    driver.cuMemAddressReserve(&mut arena, 5 * size, 0, 0, 0).of("cuMemAddressReserve")?;
                }
                _ => {}
            }
        }
        let allocator = Self { driver, space, size: size as u64, arena };
        // A pool is full, so whatever leaves a piece is in another.
        allocator.other_pieces().try_for_each(|piece| Pool::under_run().alloc(piece, allocator.size))?;
        Ok(allocator)
    }

    fn other_pieces(&self) -> impl Iterator<Item = u64> {
        [0, 2].into_iter().filter(|_| self.space == Space::Pool).map(|slot| self.arena + slot * self.size)
    }

    /// The bytes of an object before its pointer.
    pub fn before(&self) -> u64 {
        if self.space == Space::Interior { BEFORE_INTERIOR } else { 0 }
    }

    fn host_slot(&self, slot: Slot) -> *mut c_void {
        (self.arena.next_multiple_of(HOST_STRIDE) + slot as u64 * HOST_STRIDE) as *mut c_void
    }

    /// Makes an object, and gives its pointer. That is null where the kernel makes its own.
    pub fn make(&self, slot: Slot) -> Result<u64> {
        let (driver, size, mut address) = (self.driver, self.size as usize, 0);
        let in_arena = self.arena + slot as u64 * self.size;
        // SAFETY: the results are valid for a write, and a slot is inside the arena, which is ours.
        unsafe {
            match self.space {
                Space::Global | Space::Interior => {
                    driver.cuMemAlloc(&mut address, self.before() as usize + size).of("cuMemAlloc")?;
                }
                Space::Field => driver.cuMemAlloc(&mut address, 2 * size).of("cuMemAlloc")?,
                Space::Managed => {
                    driver.cuMemAllocManaged(&mut address, size, CU_MEM_ATTACH_GLOBAL).of("cuMemAllocManaged")?;
                }
                Space::Pinned => driver.cuMemAllocHost((&raw mut address).cast(), size).of("cuMemAllocHost")?,
                Space::Registered => {
                    let host = self.host_slot(slot);
                    driver.cuMemHostRegister(host, size, CU_MEMHOSTREGISTER_DEVICEMAP).of("cuMemHostRegister")?;
                    driver.cuMemHostGetDevicePointer(&mut address, host, 0).of("cuMemHostGetDevicePointer")?;
                }
                Space::StreamOrdered => {
                    driver.cuMemAllocAsync(&mut address, size, CUstream::NULL).of("cuMemAllocAsync")?
                }
                Space::Pool => {
                    address = in_arena;
                    Pool::under_run().alloc(address, self.size)?;
                }
                Space::Mapping => {
                    let (mut handle, location) = (0, CUmemLocation::of_device(0));
                    let access = CUmemAccessDesc { location, flags: CU_MEM_ACCESS_FLAGS_PROT_READWRITE };
                    address = in_arena;
                    driver.cuMemCreate(&mut handle, size, &on_the_device(), 0).of("cuMemCreate")?;
                    driver.cuMemMap(address, size, 0, handle, 0).of("cuMemMap")?;
                    driver.cuMemRelease(handle).of("cuMemRelease")?;
                    driver.cuMemSetAccess(address, size, &access, 1).of("cuMemSetAccess")?;
                }
                _ => {}
            }
        }
        Ok(address + self.before())
    }

    /// Ends an object that [`Self::make`] made in `slot`.
    pub fn end(&self, slot: Slot, pointer: u64) -> Result<()> {
        let driver = self.driver;
        // SAFETY: each call undoes the one that made the object.
        unsafe {
            match self.space {
                Space::Global | Space::Interior | Space::Field | Space::Managed => {
                    driver.cuMemFree(pointer - self.before()).of("cuMemFree")?;
                }
                Space::Pinned => driver.cuMemFreeHost(pointer as *mut c_void).of("cuMemFreeHost")?,
                Space::Registered => driver.cuMemHostUnregister(self.host_slot(slot)).of("cuMemHostUnregister")?,
                Space::StreamOrdered => driver.cuMemFreeAsync(pointer, CUstream::NULL).of("cuMemFreeAsync")?,
                Space::Pool => Pool::under_run().free(pointer)?,
                Space::Mapping => driver.cuMemUnmap(pointer, self.size as usize).of("cuMemUnmap")?,
                _ => {}
            }
        }
        Ok(())
    }

    pub fn close(self) -> Result<()> {
        self.other_pieces().try_for_each(|piece| Pool::under_run().free(piece))?;
        // SAFETY: the arena is ours, and has no object left.
        unsafe {
            match self.space {
                Space::Pool => self.driver.cuMemFree(self.arena).of("cuMemFree")?,
                Space::Mapping => {
                    self.driver.cuMemAddressFree(self.arena, 5 * self.size as usize).of("cuMemAddressFree")?
                }
                _ => {}
            }
        }
        Ok(())
    }
}
