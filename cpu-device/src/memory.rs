//! The device's memory, and the allocations in it.
//!
//! Device addresses lie in a range that the host cannot touch, and their bytes live in a second range of the same
//! size. As on a GPU, allocations are back to back, and one that reuses memory may find old contents in it. Pinned,
//! managed and registered memory has the same address on both sides.
//!
//! Copies reach all of it. Each device's kernels have a view, which lacks other devices' memory unless it is granted.

use std::collections::{BTreeMap, BTreeSet};
use std::ffi::{c_uint, c_void};
use std::fs::File;
use std::sync::atomic::AtomicBool;
use std::sync::{Arc, LazyLock, OnceLock};

use parking_lot::{Mutex, RwLock};
use ptxsan_driver::{CUcontext, CUdevice, CUmemoryPool, CUresult};

use crate::api::Context;
use crate::exec::{AddressSpace, Heap, Mapping, Storage};
use crate::pages::{Pages, READ_WRITE, shared_file};
use crate::{Result, complain, handles, require};

const ALIGNMENT: u64 = 256;
const PAGE: u64 = 1 << 16;
const CAPACITY_VARIABLE: &str = "PTXSAN_CPU_MEMORY_MIB";
const DEFAULT_CAPACITY: u64 = 8 << 30;
/// Addresses are more plentiful than bytes, so that the holes between allocations do not use up the memory.
const ADDRESSES_PER_BYTE: u64 = 4;
/// A freed allocation of this size gives its pages back to the system.
const LARGE: u64 = 4 << 20;

const REGISTER_READ_ONLY: c_uint = 8;
const DEVICES_VARIABLE: &str = "PTXSAN_CPU_DEVICES";
const MOST_DEVICES: u64 = 16;
/// What virtual memory is mapped in multiples of.
pub const GRANULE: u64 = 2 << 20;
/// The addresses that programs can reserve.
const RESERVABLE: u64 = 4 << 40;

/// Device addresses, and the host's pages behind them.
pub struct Arena {
    addresses: Pages,
    bytes: Arc<Pages>,
    pieces: Heap,
}

impl Arena {
    fn new(span: u64) -> Result<Self> {
        let addresses = Pages::new(span + GRANULE, libc::PROT_NONE)?;
        let start = addresses.start.next_multiple_of(GRANULE);
        let bytes = Arc::new(Pages::new(addresses.len, READ_WRITE)?);
        Ok(Self { addresses, bytes, pieces: Heap::new(start..start + span) })
    }

    pub fn take(&self, size: u64, alignment: u64) -> Result<u64> {
        self.pieces.allocate_aligned(size, alignment).ok_or(CUresult::OUT_OF_MEMORY)
    }

    pub fn give_back(&self, base: u64) {
        self.pieces.release(base);
    }

    fn offset_of(&self, address: u64) -> u64 {
        address.wrapping_sub(self.addresses.start)
    }

    fn holds(&self, address: u64) -> bool {
        self.offset_of(address) < self.addresses.len
    }
}

/// Whose memory a [`Grant`] is to.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub enum Source {
    Context(CUcontext),
    Pool(CUmemoryPool),
}

/// A device's access to another's memory.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub struct Grant {
    pub source: Source,
    pub device: CUdevice,
    /// The context that it ends with, if any.
    pub holder: CUcontext,
}

pub struct Memory {
    pub space: AddressSpace,
    views: Vec<AddressSpace>,
    capacity: u64,
    arena: Arena,
    reservable: OnceLock<Result<Arena>>,
    /// Bytes in use on each device, and on the host under `None`. Each has the same bound.
    used: Mutex<BTreeMap<Option<CUdevice>, u64>>,
    live: RwLock<BTreeMap<u64, Arc<Allocation>>>,
    /// Held while an allocation enters the views, so that a new grant misses none.
    grants: RwLock<BTreeSet<Grant>>,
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
    /// By `cuMemMap`.
    Mapped,
    /// From another process.
    Imported,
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
    pub device: CUdevice,
    pub id: u64,
    /// Where its bytes are, once it has been exported.
    pub file: Mutex<Option<File>>,
    /// `CU_POINTER_ATTRIBUTE_SYNC_MEMOPS`: whether copies and fills without a stream return only when they are done.
    pub synchronous: AtomicBool,
    memory: &'static Memory,
}

impl Allocation {
    pub fn holds(&self, address: u64, len: u64) -> bool {
        address.checked_sub(self.base).and_then(|offset| offset.checked_add(len)).is_some_and(|end| end <= self.size)
    }
}

impl Drop for Allocation {
    fn drop(&mut self) {
        let (memory, base, padded) = (self.memory, self.base, self.size.next_multiple_of(ALIGNMENT));
        memory.devices().for_each(|device| memory.hide(self, device));
        if self.kind != Kind::Mapped {
            memory.space.unmap(base);
        }
        match self.kind {
            Kind::Registered(_) => {}
            Kind::Mapped => drop(memory.reservable().and_then(|to| to.bytes.replace(to.offset_of(base), padded, None))),
            Kind::Imported => memory.arena.give_back(base),
            kind if kind.host_can_touch() => memory.refund(None, padded),
            _ => {
                memory.release(base, padded);
                memory.refund(Some(self.device), padded);
            }
        }
    }
}

/// A number from the environment, from 1 to `most`.
fn setting(variable: &str, most: u64) -> Result<Option<u64>> {
    let Some(setting) = std::env::var_os(variable) else { return Ok(None) };
    let number = setting.to_str().and_then(|text| text.parse().ok()).filter(|number| (1..=most).contains(number));
    number.map(Some).ok_or_else(|| {
        complain(format_args!("{variable} must be a positive number up to {most}, and is {setting:?}"));
        CUresult::INVALID_VALUE
    })
}

impl Memory {
    fn new() -> Result<Self> {
        let capacity = setting(CAPACITY_VARIABLE, u32::MAX.into())?.map_or(DEFAULT_CAPACITY, |count| count << 20);
        let devices = setting(DEVICES_VARIABLE, MOST_DEVICES)?.unwrap_or(1);
        let arena = Arena::new(capacity * devices * ADDRESSES_PER_BYTE).inspect_err(|_| {
            let cause = std::io::Error::last_os_error();
            complain(format_args!("the CPU device cannot reserve its memory ({cause}): lower {CAPACITY_VARIABLE}"));
        })?;
        let views = (0..devices).map(|_| AddressSpace::default()).collect();
        let (space, reservable, used, live, grants) = Default::default();
        Ok(Self { space, views, capacity, arena, reservable, used, live, grants })
    }

    pub fn devices(&self) -> std::ops::Range<CUdevice> {
        0..self.views.len() as CUdevice
    }

    /// What that device's kernels can reach.
    pub fn view(&self, device: CUdevice) -> &AddressSpace {
        &self.views[device as usize]
    }

    /// Of each device.
    pub fn capacity(&self) -> u64 {
        self.capacity
    }

    pub fn available(&self, device: CUdevice) -> u64 {
        self.capacity - self.used.lock().get(&Some(device)).unwrap_or(&0)
    }

    /// Counts bytes as used on a device, or on the host.
    pub fn charge(&self, device: Option<CUdevice>, bytes: u64) -> Result {
        let mut used = self.used.lock();
        let used = used.entry(device).or_default();
        *used = used.checked_add(bytes).filter(|&total| total <= self.capacity).ok_or(CUresult::OUT_OF_MEMORY)?;
        Ok(())
    }

    pub fn refund(&self, device: Option<CUdevice>, bytes: u64) {
        *self.used.lock().entry(device).or_default() -= bytes;
    }

    /// The addresses for `cuMemAddressReserve`, set aside when they are first needed.
    pub fn reservable(&self) -> Result<&Arena> {
        let arena = self.reservable.get_or_init(|| {
            let arena = Arena::new(RESERVABLE)?;
            let whole = arena.bytes.mapping(0, arena.bytes.len);
            self.space.map(arena.addresses.start, whole).map(|()| arena).map_err(|_| CUresult::OUT_OF_MEMORY)
        });
        arena.as_ref().map_err(|error| *error)
    }

    /// Whether the host would crash on `address` because it is the device's, allocated or not.
    pub fn is_device_address(&self, address: u64) -> bool {
        self.arena.holds(address) || self.reservable.get().into_iter().flatten().any(|arena| arena.holds(address))
    }

    /// On the context's device; on the first if there is no such context.
    pub fn allocate(&'static self, size: u64, kind: Kind, context: CUcontext) -> Result<Arc<Allocation>> {
        self.allocate_on(Context::get(context).map_or(0, |context| context.device), size, kind, context)
    }

    pub fn allocate_on(
        &'static self,
        device: CUdevice,
        size: u64,
        kind: Kind,
        context: CUcontext,
    ) -> Result<Arc<Allocation>> {
        require(size > 0)?;
        let padded = size.checked_next_multiple_of(ALIGNMENT).ok_or(CUresult::OUT_OF_MEMORY)?;
        let side = (!kind.host_can_touch()).then_some(device);
        self.charge(side, padded)?;
        let placed = match side {
            None => Pages::new(padded, READ_WRITE).map(|pages| (pages.start, Arc::new(pages).mapping(0, padded))),
            Some(_) => {
                let arena = &self.arena;
                arena.take(padded, ALIGNMENT).map(|base| (base, arena.bytes.mapping(arena.offset_of(base), padded)))
            }
        };
        let mapped = placed
            .and_then(|(base, bytes)| self.space.map(base, bytes).map(|()| base).or(Err(CUresult::OUT_OF_MEMORY)));
        let base = mapped.inspect_err(|_| self.refund(side, padded))?;
        Ok(self.list(base, size, kind, context, device))
    }

    /// Lets the device reach the caller's own memory.
    ///
    /// # Safety
    /// The bytes stay valid until they are freed here.
    pub unsafe fn register(&'static self, base: u64, size: u64, flags: c_uint, context: &Context) -> Result {
        require(base != 0 && size > 0 && base.checked_add(size).is_some() && !self.is_device_address(base))?;
        require(self.find(base).is_none_or(|known| matches!(known.kind, Kind::Registered(_))))?;
        // SAFETY: the caller promises that.
        let mapping = unsafe { Mapping::new(base as *mut u8, size, Arc::new(())) };
        self.space.map(base, mapping).map_err(|_| CUresult::HOST_MEMORY_ALREADY_REGISTERED)?;
        self.list(base, size, Kind::Registered(flags), context.handle, context.device);
        Ok(())
    }

    /// Puts a file behind reserved addresses, which no device can reach yet.
    pub fn map_file(&'static self, base: u64, size: u64, file: &File, device: CUdevice) -> Result<Arc<Allocation>> {
        let arena = self.reservable()?;
        arena.bytes.replace(arena.offset_of(base), size, Some(file))?;
        Ok(self.list(base, size, Kind::Mapped, CUcontext::NULL, device))
    }

    /// Gives another process's allocation an address here.
    pub fn import(&'static self, file: &File, size: u64, context: &Context) -> Result<Arc<Allocation>> {
        let padded = size.next_multiple_of(ALIGNMENT);
        let (pages, base) = (Arc::new(Pages::of_file(file, padded)?), self.arena.take(padded, ALIGNMENT)?);
        self.space.map(base, pages.mapping(0, padded)).map_err(|_| CUresult::MAP_FAILED)?;
        Ok(self.list(base, size, Kind::Imported, context.handle, context.device))
    }

    /// Moves the bytes of an allocation, which no work may be using, into a new file.
    pub fn move_into_file(&self, allocation: &Allocation) -> Result<File> {
        let (base, padded) = (allocation.base, allocation.size.next_multiple_of(ALIGNMENT));
        let file = shared_file(padded)?;
        let new = Arc::new(Pages::of_file(&file, padded)?).mapping(0, padded);
        let old = self.space.translate(base, padded).ok_or(CUresult::INVALID_VALUE)?;
        // SAFETY: both mappings have that many bytes, and the new one is no one else's yet.
        unsafe { new.host().copy_from_nonoverlapping(old.host(), padded as usize) };
        for space in self.views.iter().chain([&self.space]).filter(|space| space.unmap(base).is_some()) {
            space.map(base, new.clone()).map_err(|_| CUresult::MAP_FAILED)?;
        }
        self.discard(base, padded);
        Ok(file)
    }

    fn list(&'static self, base: u64, size: u64, kind: Kind, context: CUcontext, device: CUdevice) -> Arc<Allocation> {
        let (id, (file, synchronous)) = (handles::fresh() as u64, Default::default());
        let allocation =
            Arc::new(Allocation { base, size, kind, context, device, id, file, synchronous, memory: self });
        let grants = self.grants.read();
        self.follow(&grants, &allocation);
        self.live.write().insert(base, allocation.clone());
        allocation
    }

    /// Has the allocation in the views that may have it, and in no others. A mapping has rights of its own.
    fn follow(&self, grants: &BTreeSet<Grant>, allocation: &Allocation) {
        let source = match allocation.kind {
            Kind::Mapped => return,
            Kind::Pooled(pool) => Source::Pool(pool),
            _ => Source::Context(allocation.context),
        };
        for device in self.devices() {
            let is_granted = || grants.iter().any(|grant| (grant.source, grant.device) == (source, device));
            if device == allocation.device || allocation.kind.host_can_touch() || is_granted() {
                let read_only = matches!(allocation.kind, Kind::Registered(flags) if flags & REGISTER_READ_ONLY != 0);
                self.show(allocation, device, !read_only);
            } else {
                self.hide(allocation, device);
            }
        }
    }

    /// Lets a device's kernels reach an allocation. If they can already, nothing changes.
    pub fn show(&self, allocation: &Allocation, device: CUdevice, writable: bool) {
        let Allocation { base, size, kind, .. } = *allocation;
        let len = if matches!(kind, Kind::Registered(_)) { size } else { size.next_multiple_of(ALIGNMENT) };
        if let Some(bytes) = self.space.translate(base, len) {
            let _ = self.view(device).map(base, if writable { bytes } else { bytes.read_only() });
        }
    }

    pub fn hide(&self, allocation: &Allocation, device: CUdevice) {
        self.view(device).unmap(allocation.base);
    }

    pub fn is_seen(&self, address: u64, device: CUdevice) -> bool {
        self.view(device).translate(address, 1).is_some()
    }

    /// Gives or takes a grant, and says whether that is a change.
    pub fn set_grant(&self, grant: Grant, given: bool) -> bool {
        let mut grants = self.grants.write();
        let changed = if given { grants.insert(grant) } else { grants.remove(&grant) };
        if changed {
            self.live.read().values().for_each(|allocation| self.follow(&grants, allocation));
        }
        changed
    }

    pub fn has_grant(&self, grant: Grant) -> bool {
        self.grants.read().contains(&grant)
    }

    /// Whether a copy may use `len` bytes at `address`, which is in `first`. It may run on through adjacent mappings.
    pub fn allows_copy(&self, first: &Allocation, address: u64, len: u64) -> bool {
        if first.kind != Kind::Mapped {
            return first.holds(address, len);
        }
        let is_open = |next: &Arc<Allocation>| {
            next.kind == Kind::Mapped && self.devices().any(|device| self.is_seen(next.base, device))
        };
        let mut ends =
            std::iter::successors(Some(address), |&at| self.find(at).filter(is_open).map(|next| next.base + next.size));
        ends.any(|end| end - address >= len)
    }

    fn release(&self, base: u64, padded: u64) {
        self.discard(base, padded);
        self.arena.give_back(base);
    }

    /// Gives the pages of a large allocation back to the system.
    fn discard(&self, base: u64, padded: u64) {
        if padded >= LARGE {
            let host = self.arena.bytes.start + self.arena.offset_of(base);
            let (start, end) = (host.next_multiple_of(PAGE), (host + padded) / PAGE * PAGE);
            // SAFETY: these whole pages belong to an allocation that has left them, and they stay mapped.
            unsafe { libc::madvise(start as *mut c_void, (end - start) as usize, libc::MADV_DONTNEED) };
        }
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
        let ends = |grant: &&Grant| grant.holder == context || grant.source == Source::Context(context);
        let ended: Vec<Grant> = self.grants.read().iter().filter(ends).copied().collect();
        for grant in ended {
            self.set_grant(grant, false);
        }
    }
}
