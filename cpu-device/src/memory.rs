//! The device's memory, and the allocations in it.
//!
//! Device addresses lie in a range that the host cannot touch, and their bytes live in a second range of the same
//! size. As on a GPU, allocations are back to back, and one that reuses memory may find old contents in it. Pinned,
//! managed and registered memory has the same address on both sides.

use std::collections::BTreeMap;
use std::ffi::{c_int, c_uint, c_void};
use std::sync::{Arc, LazyLock};

use parking_lot::{Mutex, RwLock};
use ptxsan_driver::{CUcontext, CUmemoryPool, CUresult};

use crate::exec::{AddressSpace, Heap, Mapping, Storage};
use crate::{Result, complain, handles, require};

const ALIGNMENT: u64 = 256;
const PAGE: u64 = 1 << 16;
const CAPACITY_VARIABLE: &str = "PTXSAN_CPU_MEMORY_MIB";
const DEFAULT_CAPACITY: u64 = 8 << 30;
/// Addresses are more plentiful than bytes, so that the holes between allocations do not use up the memory.
const ADDRESSES_PER_BYTE: u64 = 4;
/// A freed allocation of this size gives its pages back to the system.
const LARGE: u64 = 4 << 20;

/// Anonymous pages, committed when first touched.
struct Pages {
    start: u64,
    len: u64,
}

impl Pages {
    fn new(len: u64, protection: c_int) -> Result<Self> {
        let flags = libc::MAP_PRIVATE | libc::MAP_ANONYMOUS | libc::MAP_NORESERVE;
        // SAFETY: a new mapping at an address of the system's choice disturbs nothing.
        let start = unsafe { libc::mmap(std::ptr::null_mut(), len as usize, protection, flags, -1, 0) };
        if start == libc::MAP_FAILED { Err(CUresult::OUT_OF_MEMORY) } else { Ok(Self { start: start as u64, len }) }
    }
}

impl Drop for Pages {
    fn drop(&mut self) {
        // SAFETY: the pages are ours, and every `Mapping` of them has gone.
        unsafe { libc::munmap(self.start as *mut c_void, self.len as usize) };
    }
}

pub struct Memory {
    pub space: AddressSpace,
    addresses: Pages,
    bytes: Arc<Pages>,
    pieces: Heap,
    /// Bytes in use on the device, and on the host. Each has the same bound.
    used: Mutex<[u64; 2]>,
    live: RwLock<BTreeMap<u64, Arc<Allocation>>>,
}

/// The one memory that all contexts share, as under unified addressing.
pub fn memory() -> Result<&'static Memory> {
    static MEMORY: LazyLock<Result<Memory>> = LazyLock::new(Memory::new);
    MEMORY.as_ref().map_err(|error| *error)
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum Kind {
    Device,
    Pooled(CUmemoryPool),
    Managed,
    /// With the flags that it was made with.
    Pinned(c_uint),
    Registered(c_uint),
    /// A module's variables, or a context's heap.
    Internal(Storage),
}

impl Kind {
    pub fn is_managed(self) -> bool {
        matches!(self, Self::Managed | Self::Internal(Storage::Managed))
    }

    pub fn is_host(self) -> bool {
        matches!(self, Self::Pinned(_) | Self::Registered(_))
    }

    pub fn host_can_touch(self) -> bool {
        self.is_managed() || self.is_host()
    }
}

/// Mapped memory. It stays mapped until it has been both freed and dropped by the queued work that holds it.
pub struct Allocation {
    pub base: u64,
    pub size: u64,
    pub kind: Kind,
    /// Null for memory that outlives contexts.
    pub context: CUcontext,
    pub id: u64,
    memory: &'static Memory,
}

impl Allocation {
    pub fn holds(&self, address: u64, len: u64) -> bool {
        address.checked_sub(self.base).and_then(|offset| offset.checked_add(len)).is_some_and(|end| end <= self.size)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        self.memory.space.unmap(self.base);
        if !matches!(self.kind, Kind::Registered(_)) {
            self.memory.release(self.base, self.size.next_multiple_of(ALIGNMENT), self.kind.host_can_touch());
        }
    }
}

fn capacity() -> Result<u64> {
    let Some(setting) = std::env::var_os(CAPACITY_VARIABLE) else { return Ok(DEFAULT_CAPACITY) };
    let mebibytes = setting.to_str().and_then(|text| text.parse::<u32>().ok()).filter(|&count| count > 0);
    mebibytes.map(|count| u64::from(count) << 20).ok_or_else(|| {
        complain(format_args!("{CAPACITY_VARIABLE} must be a positive number, and is {setting:?}"));
        CUresult::INVALID_VALUE
    })
}

impl Memory {
    fn new() -> Result<Self> {
        let span = capacity()? * ADDRESSES_PER_BYTE;
        let reserve = |protection| {
            Pages::new(span, protection).inspect_err(|_| {
                let cause = std::io::Error::last_os_error();
                complain(format_args!("the CPU device cannot reserve its memory ({cause}): lower {CAPACITY_VARIABLE}"));
            })
        };
        let addresses = reserve(libc::PROT_NONE)?;
        Ok(Self {
            space: AddressSpace::default(),
            pieces: Heap::new(addresses.start..addresses.start + span),
            addresses,
            bytes: Arc::new(reserve(libc::PROT_READ | libc::PROT_WRITE)?),
            used: Mutex::default(),
            live: RwLock::default(),
        })
    }

    pub fn capacity(&self) -> u64 {
        self.addresses.len / ADDRESSES_PER_BYTE
    }

    pub fn available(&self) -> u64 {
        self.capacity() - self.used.lock()[0]
    }

    /// Whether the host would crash on `address` because it is the device's, allocated or not.
    pub fn is_device_address(&self, address: u64) -> bool {
        address.wrapping_sub(self.addresses.start) < self.addresses.len
    }

    fn host_address(&self, device_address: u64) -> u64 {
        device_address - self.addresses.start + self.bytes.start
    }

    pub fn allocate(&'static self, size: u64, kind: Kind, context: CUcontext) -> Result<Arc<Allocation>> {
        require(size > 0)?;
        let padded = size.checked_next_multiple_of(ALIGNMENT).ok_or(CUresult::OUT_OF_MEMORY)?;
        let mut used = self.used.lock();
        let side = usize::from(kind.host_can_touch());
        if padded > self.capacity() - used[side] {
            return Err(CUresult::OUT_OF_MEMORY);
        }
        let (base, host, pages) = if kind.host_can_touch() {
            let pages = Pages::new(padded, libc::PROT_READ | libc::PROT_WRITE)?;
            (pages.start, pages.start, Arc::new(pages))
        } else {
            let base = self.pieces.allocate(padded).ok_or(CUresult::OUT_OF_MEMORY)?;
            (base, self.host_address(base), self.bytes.clone())
        };
        // SAFETY: `pages` keeps these bytes mapped, and we make no reference to them.
        let mapping = unsafe { Mapping::new(host as *mut u8, padded, pages) };
        self.space.map(base, mapping).map_err(|_| CUresult::OUT_OF_MEMORY)?;
        used[side] += padded;
        drop(used);
        Ok(self.list(base, size, kind, context))
    }

    /// Lets the device reach the caller's own memory.
    ///
    /// # Safety
    /// The bytes stay valid until they are freed here.
    pub unsafe fn register(&'static self, base: u64, size: u64, flags: c_uint, context: CUcontext) -> Result {
        require(base != 0 && size > 0 && base.checked_add(size).is_some() && !self.is_device_address(base))?;
        require(self.find(base).is_none_or(|known| matches!(known.kind, Kind::Registered(_))))?;
        // SAFETY: the caller promises that.
        let mapping = unsafe { Mapping::new(base as *mut u8, size, Arc::new(())) };
        self.space.map(base, mapping).map_err(|_| CUresult::HOST_MEMORY_ALREADY_REGISTERED)?;
        self.list(base, size, Kind::Registered(flags), context);
        Ok(())
    }

    fn list(&'static self, base: u64, size: u64, kind: Kind, context: CUcontext) -> Arc<Allocation> {
        let allocation = Arc::new(Allocation { base, size, kind, context, id: handles::fresh() as u64, memory: self });
        self.live.write().insert(base, allocation.clone());
        allocation
    }

    fn release(&self, base: u64, padded: u64, on_host: bool) {
        if !on_host {
            if padded >= LARGE {
                let host = self.host_address(base);
                let (start, end) = (host.next_multiple_of(PAGE), (host + padded) / PAGE * PAGE);
                // SAFETY: these whole pages belong to the allocation that is going, and they stay mapped.
                unsafe { libc::madvise(start as *mut c_void, (end - start) as usize, libc::MADV_DONTNEED) };
            }
            self.pieces.release(base);
        }
        self.used.lock()[usize::from(on_host)] -= padded;
    }

    /// The live allocation that holds `address`.
    pub fn find(&self, address: u64) -> Option<Arc<Allocation>> {
        let live = self.live.read();
        live.range(..=address).next_back().map(|(_, found)| found).filter(|found| found.holds(address, 1)).cloned()
    }

    /// Ends the life of the allocation that starts at `base`, if it is of a kind that the caller may free.
    pub fn free(&self, base: u64, may_free: impl Fn(Kind) -> bool) -> Result<Arc<Allocation>> {
        let mut live = self.live.write();
        live.extract_if(base..=base, |_, found| may_free(found.kind))
            .next()
            .map(|(_, found)| found)
            .ok_or(CUresult::INVALID_VALUE)
    }

    /// Makes a graph's allocation live again. False if it still is.
    pub fn revive(&self, allocation: &Arc<Allocation>) -> bool {
        self.live.write().insert(allocation.base, allocation.clone()).is_none()
    }

    pub fn free_all_of(&self, context: CUcontext) {
        self.live.write().retain(|_, allocation| allocation.context != context);
    }
}
