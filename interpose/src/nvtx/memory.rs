//! NVTX's memory extension (`nvToolsExtMem.h`): the heaps and regions that a pool describes, as declarations.
//!
//! Only a sub-allocator's heap promises that its regions are all that is used, so regions elsewhere get no bounds.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_void};
use std::sync::atomic::{AtomicUsize, Ordering};

use parking_lot::Mutex;
use ptxsan_host_rt::Declaration;

use super::{pass_on, pass_on_all, permissions};
use crate::pools::{apply_deferred, declare};
use crate::process::CheckedProcess;

const VIRTUAL_ADDRESS: u32 = 1;
const SUB_ALLOCATOR: u32 = 1;
const BY_HANDLE: u32 = 2;
const ASCII: u32 = 1;
const UNICODE: u32 = 2;

#[derive(Clone, Copy)]
#[repr(C)]
struct VirtualRange {
    size: u64,
    base: u64,
}

#[repr(C)]
struct HeapDescription {
    _header: [u32; 2],
    usage: u32,
    kind: u32,
    _range_size: usize,
    range: *const VirtualRange,
}

/// An array whose elements may have grown since.
#[repr(C)]
pub(super) struct Elements<T> {
    count: usize,
    stride: usize,
    first: *const T,
}

#[repr(C)]
struct Batch<T> {
    _header: u32,
    kind: u32,
    elements: Elements<T>,
}

#[repr(C)]
struct Registrations {
    _header: u32,
    kind: u32,
    heap: usize,
    elements: Elements<VirtualRange>,
    handles: *mut usize,
}

#[derive(Clone, Copy)]
#[repr(C)]
struct Naming {
    reference_kind: u32,
    name_kind: u32,
    region: u64,
    name: *const c_void,
}

impl<T: Copy> Elements<T> {
    /// # Safety
    /// The array is as it says.
    pub(super) unsafe fn read(&self) -> Vec<T> {
        let count = if self.first.is_null() { 0 } else { self.count };
        let stride = self.stride.max(size_of::<T>());
        // SAFETY: as the caller promises.
        (0..count).map(|index| unsafe { self.first.byte_add(index * stride).read_unaligned() }).collect()
    }
}

struct Region {
    heap: usize,
    handle: Option<usize>,
}

struct Registry {
    /// The sub-allocators' heaps, by their handles.
    heaps: BTreeMap<usize, VirtualRange>,
    /// The live regions that start at each address, innermost last.
    regions: BTreeMap<u64, Vec<Region>>,
    /// The address behind each handle. It stays after an unregistration, so that a second one is found.
    handles: BTreeMap<usize, (usize, u64)>,
}

static REGISTRY: Mutex<Registry> =
    Mutex::new(Registry { heaps: BTreeMap::new(), regions: BTreeMap::new(), handles: BTreeMap::new() });

impl Registry {
    fn address_of(&self, reference_kind: u32, reference: u64) -> u64 {
        let behind = || self.handles.get(&(reference as usize)).map_or(0, |&(_, address)| address);
        if reference_kind == BY_HANDLE { behind() } else { reference }
    }

    /// Whether a call about the region at `address` concerns a piece. If there is none, whether it would.
    fn is_piece(&self, address: u64) -> bool {
        match self.regions.get(&address).and_then(|regions| regions.last()) {
            Some(region) => self.heaps.contains_key(&region.heap),
            None => self.heaps.values().any(|heap| address.wrapping_sub(heap.base) < heap.size),
        }
    }

    fn drop_regions_of(&mut self, heap: usize) {
        self.handles.retain(|_, (of, _)| *of != heap);
        self.regions.retain(|_, regions| {
            regions.retain(|region| region.heap != heap);
            !regions.is_empty()
        });
    }
}

pub(super) fn word<T>(argument: Option<&T>) -> usize {
    argument.map_or(0, |argument| std::ptr::from_ref(argument).addr())
}

pub(super) fn fresh_handle() -> usize {
    static LAST: AtomicUsize = AtomicUsize::new(0x1000);
    LAST.fetch_add(16, Ordering::Relaxed)
}

unsafe extern "C" fn register_heap(domain: usize, heap: Option<&HeapDescription>) -> usize {
    let theirs = pass_on(0, domain, word(heap));
    // SAFETY: for this kind of heap, the description points to a range.
    let range = heap.filter(|heap| heap.kind == VIRTUAL_ADDRESS).and_then(|heap| unsafe { heap.range.as_ref() });
    let mut registry = REGISTRY.lock();
    // NVTX promises that a heap's address is its handle. A heap inside another may have the same.
    let own = range.map(|range| range.base as usize).filter(|base| !registry.heaps.contains_key(base));
    let handle = theirs.or(own).unwrap_or_else(fresh_handle);
    if let Some(&range) = range.filter(|_| heap.is_some_and(|heap| heap.usage == SUB_ALLOCATOR)) {
        registry.heaps.insert(handle, range);
        drop(registry);
        declare(range.base, Declaration::Poison(range.size));
    }
    handle
}

fn empty_heap(heap: usize) -> Option<VirtualRange> {
    let mut registry = REGISTRY.lock();
    registry.drop_regions_of(heap);
    let range = registry.heaps.get(&heap).copied();
    drop(registry);
    range.inspect(|range| declare(range.base, Declaration::Reset(range.size)))
}

extern "C" fn unregister_heap(domain: usize, heap: usize) {
    pass_on(1, domain, heap);
    empty_heap(heap).inspect(|range| declare(range.base, Declaration::Unpoison(range.size)));
    REGISTRY.lock().heaps.remove(&heap);
}

extern "C" fn reset_heap(domain: usize, heap: usize) {
    pass_on(2, domain, heap);
    empty_heap(heap);
}

unsafe extern "C" fn register_regions(domain: usize, batch: Option<&Registrations>) {
    let has_handles = pass_on(3, domain, word(batch)).is_some();
    let Some(batch) = batch.filter(|batch| batch.kind == VIRTUAL_ADDRESS) else { return };
    // SAFETY: the program passes that many ranges.
    for (index, range) in unsafe { batch.elements.read() }.into_iter().enumerate() {
        // SAFETY: the program passes null, or room for a handle for each.
        let handle = (!batch.handles.is_null()).then(|| unsafe {
            if !has_handles {
                batch.handles.add(index).write(fresh_handle());
            }
            batch.handles.add(index).read()
        });
        let mut registry = REGISTRY.lock();
        registry.handles.extend(handle.map(|handle| (handle, (batch.heap, range.base))));
        registry.regions.entry(range.base).or_default().push(Region { heap: batch.heap, handle });
        let is_piece = registry.is_piece(range.base);
        drop(registry);
        if is_piece {
            declare(range.base, Declaration::Alloc(range.size));
        }
    }
}

fn declare_piece(address: u64, declaration: Declaration) {
    let is_piece = REGISTRY.lock().is_piece(address);
    if is_piece {
        declare(address, declaration);
    }
}

unsafe extern "C" fn resize_regions(domain: usize, batch: Option<&Batch<VirtualRange>>) {
    pass_on(4, domain, word(batch));
    let Some(batch) = batch.filter(|batch| batch.kind == VIRTUAL_ADDRESS) else { return };
    // SAFETY: the program passes that many ranges.
    for range in unsafe { batch.elements.read() } {
        declare_piece(range.base, Declaration::Resize(range.size));
    }
}

unsafe extern "C" fn unregister_regions(domain: usize, batch: Option<&Batch<u64>>) {
    pass_on(5, domain, word(batch));
    let Some(batch) = batch else { return };
    // SAFETY: the program passes that many references.
    for reference in unsafe { batch.elements.read() } {
        let address = REGISTRY.lock().address_of(batch.kind, reference);
        declare_piece(address, Declaration::Free);
        let mut registry = REGISTRY.lock();
        let mut regions = registry.regions.remove(&address).unwrap_or_default();
        let handle = regions.pop().and_then(|region| region.handle);
        registry.regions.extend((!regions.is_empty()).then_some((address, regions)));
        // Dead handles are kept only for a while.
        if handle.is_some() && registry.handles.len() > 2 * registry.regions.len() + (1 << 16) {
            let Registry { regions, handles, .. } = &mut *registry;
            handles
                .retain(|&handle, (_, at)| regions.get(at).into_iter().flatten().any(|one| one.handle == Some(handle)));
        }
    }
}

unsafe extern "C" fn name_regions(domain: usize, batch: Option<&Batch<Naming>>) {
    pass_on(6, domain, word(batch));
    // SAFETY: the program passes that many names.
    for naming in batch.map(|batch| unsafe { batch.elements.read() }).unwrap_or_default() {
        // SAFETY: a name of either kind ends with a zero.
        let name: String = unsafe {
            match naming.name_kind {
                _ if naming.name.is_null() => continue,
                ASCII => CStr::from_ptr(naming.name.cast()).to_string_lossy().into(),
                UNICODE => std::slice::from_raw_parts(naming.name.cast::<u32>(), libc::wcslen(naming.name.cast()))
                    .iter()
                    .map(|&code| char::from_u32(code).unwrap_or(char::REPLACEMENT_CHARACTER))
                    .collect(),
                _ => continue,
            }
        };
        let address = REGISTRY.lock().address_of(naming.reference_kind, naming.region);
        declare(address, Declaration::Name(name.into()));
    }
}

unsafe extern "C" fn mark_initialized(
    domain: usize,
    stream: usize,
    is_per_thread: u8,
    batch: Option<&Batch<VirtualRange>>,
) {
    pass_on_all(16, [domain, stream, is_per_thread.into(), word(batch)]);
    let Some((process, batch)) = CheckedProcess::started().zip(batch.filter(|it| it.kind == VIRTUAL_ADDRESS)) else {
        return;
    };
    apply_deferred(process);
    // SAFETY: the program passes that many ranges.
    for range in unsafe { batch.elements.read() } {
        process.runtime.mark_initialized(range.base, range.size);
    }
}

/// The start of the region or allocation that a reference names. `None` for a region that has no bounds of its own.
pub(super) fn region_start(reference_kind: u32, reference: u64) -> Option<u64> {
    let registry = REGISTRY.lock();
    let address = registry.address_of(reference_kind, reference);
    (!registry.regions.contains_key(&address) || registry.is_piece(address)).then_some(address)
}

/// The functions, in the order of their slots.
pub fn functions() -> [*const (); super::SLOTS] {
    [
        register_heap as *const (),
        unregister_heap as *const (),
        reset_heap as *const (),
        register_regions as *const (),
        resize_regions as *const (),
        unregister_regions as *const (),
        name_regions as *const (),
        permissions::assign as *const (),
        permissions::create as *const (),
        permissions::destroy as *const (),
        permissions::reset as *const (),
        permissions::bind as *const (),
        permissions::unbind as *const (),
        permissions::of_process as *const (),
        permissions::of_device as *const (),
        permissions::set_peer_access as *const (),
        mark_initialized as *const (),
    ]
}
