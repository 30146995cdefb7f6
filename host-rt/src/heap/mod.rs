//! Every allocation of the process: redzones, registration, and their copies in each context's shadow.
//!
//! The lock is never held while waiting for the program's work, so one thread's free does not stall another's launch.

mod addresses;
mod allocation;
mod arenas;
mod foreign;
mod free;
mod guards;
mod host_calls;
mod host_faults;
mod ids;
mod leaks;
mod ordered;
mod parts;
mod peers;
mod pools;
mod quarantine;
mod queries;
mod ranges;
mod table;

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering};

use parking_lot::Mutex;
use ptxsan_abi::shadow::ADDRESS_BITS;
use ptxsan_driver::{CUdevice_attribute, CUmemoryPool, CUresult, Driver};

pub(crate) use allocation::Allocation;
pub use free::{FreeWith, Freed};
pub use host_calls::Need;
pub(crate) use host_calls::is_host_memory;
pub(crate) use ids::IdMap;
pub(crate) use ordered::Tracked;
pub use pools::Declaration;
pub use quarantine::Hold;
use table::Table;

use crate::{Context, DriverCall, Error, Order, Reporter, Result, Settings, Space, Stack, driver_code};

/// What `cuMemAlloc` gives in practice, and textures need.
const ALIGNMENT: u64 = 512;
/// What large pinned and managed allocations have, and direct I/O and page migration count on.
const PAGE: u64 = 4096;
/// A redzone grows with its allocation up to this size, since larger arrays have longer rows to overshoot by.
const LARGEST_GROWN_REDZONE: u64 = 64 << 10;
/// It grows quickly up to this size and slowly from there, so that from 1 MiB on the two and the shadow stay under 2%.
const MODEST_REDZONE: u64 = 6 << 10;

/// A kind of memory.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Memory {
    /// From `cuMemAlloc`.
    Device,
    /// From `cuMemAllocManaged`, with these flags.
    Managed(u32),
    /// From `cuMemHostAlloc`, with these flags, or pinned by `cuMemHostRegister`.
    Pinned(u32),
}

/// Who allocated a range, and so who may free it.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Owner {
    /// We did, with redzones. It leaks unless it is freed.
    Heap,
    /// The program did, and registered it.
    Program,
    /// Like `Program`, but perhaps one piece of a larger object, as a virtual memory mapping is.
    Piece,
    /// It is a module's variable.
    Module,
    /// It is a range of virtual addresses, of which only what is [mapped](Heap::map) can be used.
    Reserved,
    /// Another process did, and this one has opened its IPC handle.
    Imported,
    /// We did. It is freed and the driver has the memory back, but its addresses are kept out of use.
    Driver,
}

/// Where an allocation lies.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Extent {
    /// The address that the program was given.
    pub base: u64,
    /// The size that it asked for.
    pub size: u64,
    /// The address that the driver gave: the start of the left redzone.
    pub outer_base: u64,
    /// The size with both redzones.
    pub outer_size: u64,
    /// Its kind.
    pub memory: Memory,
    /// Its owner.
    pub owner: Owner,
}

impl Extent {
    fn outer(&self) -> std::ops::Range<u64> {
        self.outer_base..self.outer_base + self.outer_size
    }

    fn bytes(&self) -> std::ops::Range<u64> {
        self.base..self.base + self.size
    }

    pub(crate) fn space(&self) -> Space {
        if matches!(self.memory, Memory::Pinned(_)) { Space::Host } else { Space::Global }
    }
}

/// The allocations of all contexts of one driver.
pub struct Heap {
    pub(crate) driver: Arc<Driver>,
    pub(crate) settings: Settings,
    pub(crate) order: Order,
    reporter: Arc<Reporter>,
    table: Mutex<Table>,
    guards: guards::Guards,
    captures: AtomicUsize,
    /// Whether any context's device can reach pageable host memory.
    pageable: AtomicBool,
    /// Whether the process may export device memory to another.
    may_export: AtomicBool,
    /// A wait for the device that a pool's change gave up on. It hangs up when it ends.
    stuck_wait: Mutex<Option<std::sync::mpsc::Receiver<()>>>,
}

impl Heap {
    /// An empty heap. It makes no call to the driver.
    pub fn new(driver: Arc<Driver>, settings: Settings, reporter: Arc<Reporter>) -> Result<Arc<Self>> {
        settings.validate()?;
        Ok(Arc::new(Self {
            driver,
            settings,
            reporter,
            order: Order::default(),
            table: Mutex::default(),
            guards: guards::Guards::default(),
            captures: 0.into(),
            pageable: false.into(),
            may_export: false.into(),
            stuck_wait: Mutex::default(),
        }))
    }

    /// Where findings go.
    pub fn reporter(&self) -> &Reporter {
        &self.reporter
    }

    /// What the program has ordered before what.
    pub fn order(&self) -> &Order {
        &self.order
    }

    /// From now on, device memory that could be exported has both its redzones behind it.
    pub fn expect_exports(&self) {
        self.may_export.store(true, Ordering::Relaxed);
    }

    /// The live allocation that holds `address`, in its bytes or its redzones.
    pub fn find(&self, address: u64) -> Option<Extent> {
        self.table.lock().at(address).filter(|found| found.freed.is_none()).map(|found| found.extent)
    }

    /// Names the allocation that holds `address`, for reports.
    pub fn set_name(&self, address: u64, name: &str) {
        if let Some(allocation) = self.table.lock().at_mut(address) {
            allocation.name = Some(name.into());
        }
    }

    /// Stops tracking the registered range that starts at `base`, whose address may now be anything's.
    pub fn forget(&self, base: u64) {
        let mut table = self.table.lock();
        let found = table.at(base).filter(|found| found.extent.base == base && found.extent.owner != Owner::Heap);
        if let Some(id) = found.map(|found| found.id) {
            table.remove(id);
        }
    }

    pub(crate) fn allocation(&self, id: u64) -> Option<Allocation> {
        let table = self.table.lock();
        let part = || table.parts.by_id(id).and_then(|part| Some(part.shown(table.by_id(part.block)?)));
        table.by_id(id).cloned().or_else(part)
    }

    /// The allocation that last held `address`, and has left the quarantine.
    pub(crate) fn released_at(&self, address: u64) -> Option<Allocation> {
        self.table.lock().released_at(address).cloned()
    }

    /// Gives the context a shadow of all that is allocated, and returns the address of its root.
    pub(crate) fn join(&self, context: &Arc<Context>) -> Result<u64> {
        let pageable = context.enter()?.attribute(CUdevice_attribute::PAGEABLE_MEMORY_ACCESS)? != 0;
        self.pageable.fetch_or(pageable, Ordering::Relaxed);
        self.prepare_signals(context);
        self.table.lock().join(context)
    }

    /// Frees the context's shadow and all that we allocated in it.
    pub(crate) fn leave(&self, context: &Arc<Context>) {
        let (allocations, chunks) = self.table.lock().leave(context);
        allocations.iter().for_each(|allocation| self.release(allocation));
        self.release_addresses(|_, is_listed| !is_listed);
        if let Ok(entered) = context.enter() {
            chunks.into_iter().for_each(|chunk| entered.release(chunk));
        }
    }

    /// Gives an allocation that has left the table back to the driver, if it is ours.
    fn release(&self, allocation: &Allocation) {
        self.guards.remove(&allocation.extent);
        allocation.release();
    }

    /// Runs `attempt`. If it runs out of memory, runs it again with the quarantine emptied, and then once more with no
    /// addresses kept out of use.
    pub fn with_room<T>(&self, mut attempt: impl FnMut() -> Result<T>) -> Result<T> {
        let is_short = |result: &Result<T>| result.as_ref().is_err_and(|it| driver_code(it) == CUresult::OUT_OF_MEMORY);
        let mut result = attempt();
        if is_short(&result) && self.empty_quarantine() {
            result = attempt();
        }
        if is_short(&result) && self.release_addresses(|_, _| true) {
            result = attempt();
        }
        result
    }

    pub(crate) fn allocate_from(
        &self,
        context: &Arc<Context>,
        memory: Memory,
        pool: Option<CUmemoryPool>,
        size: u64,
        stack: Stack,
    ) -> Result<u64> {
        let too_large = || Error::Driver { call: "cuMemAlloc", code: CUresult::OUT_OF_MEMORY.0 };
        if (size | self.settings.padding) >> ADDRESS_BITS != 0 {
            return Err(too_large());
        }
        let grown = (size / 8).min(MODEST_REDZONE).max(size / 192).min(LARGEST_GROWN_REDZONE);
        let redzone = self.settings.padding.max(grown).max(1);
        let left = redzone.next_multiple_of(if memory != Memory::Device && size >= PAGE { PAGE } else { ALIGNMENT });
        // Memory that the host can reach gets whole pages, which can be protected once it is freed.
        let unit = if memory == Memory::Device { ALIGNMENT } else { PAGE };
        let outer_size = (left + size + redzone).next_multiple_of(unit);
        let is_exportable = memory == Memory::Device && pool.is_none() && self.may_export.load(Ordering::Relaxed);
        let left = if is_exportable { 0 } else { left };
        let address = self.with_room(|| {
            let (outer_base, device_view) = obtain(context, memory, pool, outer_size)?;
            let extent = Extent { base: outer_base + left, size, outer_base, outer_size, memory, owner: Owner::Heap };
            let mut allocation = Allocation::new(context, extent, stack.clone());
            (allocation.is_pooled, allocation.is_logged) = (pool.is_some(), pool.is_some());
            let mut table = self.table.lock();
            // Write-combined memory has a second address on the device.
            let view = Extent { base: device_view + left, outer_base: device_view, owner: Owner::Program, ..extent };
            let view = (device_view != outer_base).then(|| table.insert(Allocation::new(context, view, stack.clone())));
            let inserted = view.transpose().and_then(|view| {
                allocation.view = view;
                table.insert(allocation.clone())
            });
            drop(table);
            inserted.map(|_| extent.base).inspect_err(|_| allocation.release())
        })?;
        self.reporter.update_stats(|stats| stats.allocations += 1);
        Ok(address)
    }

    pub(crate) fn register(&self, context: &Arc<Context>, extent: Extent, stack: Stack) -> Result<()> {
        let Extent { base, size, .. } = extent;
        if size == 0 || base == 0 || base.saturating_add(size) > 1 << ADDRESS_BITS {
            return Err(Error::Invalid(format!("cannot register {size} bytes at {base:#x}: that is no device memory")));
        }
        self.with_room(|| {
            let mut table = self.table.lock();
            // Each context that loads a library has a module of its own, but they share its managed variables.
            let clashes = |other: &&Allocation| match other.extent.owner {
                Owner::Heap => true,
                Owner::Module => extent.owner != Owner::Module,
                _ => other.freed.is_none() && extent.owner != Owner::Module,
            };
            if let Some(other) = table.overlapping(extent.outer()).find(clashes) {
                let Extent { base: other_base, size: other_size, .. } = other.extent;
                return Err(Error::Invalid(format!(
                    "cannot register {size} bytes at {base:#x}: they overlap the {other_size} bytes at {other_base:#x}"
                )));
            }
            let joined = table.join_registered_neighbours(&extent);
            table.insert(Allocation { joined, ..Allocation::new(context, extent, stack.clone()) }).map(drop)
        })
    }
}

/// Memory from the driver: its address, and the one that kernels use.
fn obtain(context: &Context, memory: Memory, pool: Option<CUmemoryPool>, size: u64) -> Result<(u64, u64)> {
    let entered = context.enter()?;
    let (mut address, mut host) = (0, std::ptr::null_mut());
    // SAFETY: `address` and `host` are valid for a write, and `host` is then the driver's own pointer.
    unsafe {
        match memory {
            Memory::Device if let Some(pool) = pool => {
                let asked =
                    entered.driver().cuMemAllocFromPoolAsync(&mut address, size as usize, pool, entered.stream());
                asked.of("cuMemAllocFromPoolAsync").and_then(|()| entered.wait())?;
            }
            Memory::Device => address = entered.allocate(size)?,
            Memory::Managed(flags) => {
                entered.driver().cuMemAllocManaged(&mut address, size as usize, flags).of("cuMemAllocManaged")?;
            }
            Memory::Pinned(flags) => {
                entered.driver().cuMemHostAlloc(&mut host, size as usize, flags).of("cuMemHostAlloc")?;
                let mapped = entered.driver().cuMemHostGetDevicePointer(&mut address, host, 0) == CUresult::SUCCESS;
                return Ok((host as u64, if mapped { address } else { host as u64 }));
            }
        }
    }
    Ok((address, address))
}
