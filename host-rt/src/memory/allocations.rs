//! The registry of the process's allocations: lookups, and the changes that need no call to the driver's allocator.

use std::sync::Arc;

use parking_lot::{Mutex, MutexGuard};
use ptxsan_abi::shadow::Record;
use ptxsan_driver::CUdevice;

use super::segments::{Piece, Segment, State};
use super::table::Table;
use super::{ALIGNMENT, Allocation, DeviceBuffer, Extent, Owner};
use crate::context::Context;
use crate::error::Result;
use crate::stack::Stack;

/// The allocations of all contexts. With unified addressing, any context may use or free another's.
pub struct Allocations {
    table: Mutex<Table>,
    /// The size that a left redzone would have, for allocations that lack one.
    underflow_reach: u64,
}

impl Allocations {
    /// `padding` is the least redzone.
    pub(crate) fn new(padding: u64) -> Self {
        Self { table: Mutex::default(), underflow_reach: padding.max(ALIGNMENT) }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Table> {
        self.table.lock()
    }

    /// The live allocation that holds `address`, in its bytes or its redzones.
    pub fn find(&self, address: u64) -> Option<Extent> {
        self.lock().at(address).filter(|found| found.freed.is_none()).map(|found| found.extent)
    }

    /// Whether the program has freed the memory at `address`, though the driver has not got it back.
    pub fn is_quarantined(&self, address: u64) -> bool {
        self.lock().at(address).is_some_and(|found| found.freed.is_some())
    }

    /// Whether the allocation at `address` has redzones that are not memory, so that the driver knows its true extent.
    pub fn has_guard_regions(&self, address: u64) -> bool {
        self.lock().at(address).is_some_and(|found| found.guard_regions.is_some())
    }

    /// The size of the allocation at `address`, live or not, and the device that it was made for.
    pub fn size_and_device(&self, address: u64) -> Option<(u64, CUdevice)> {
        self.lock().at(address).map(|found| (found.extent.size, found.context.ordinal()))
    }

    /// The bytes of device memory that the shadows' tables and records take.
    pub fn shadow_bytes(&self) -> u64 {
        self.lock().shadow_bytes()
    }

    /// The allocation or segment that a kernel's report names, even if it was removed a short while ago.
    pub(crate) fn by_id(&self, id: u64) -> Option<Allocation> {
        let table = self.lock();
        let segment = || {
            let segment = table.segments.by_id(id)?;
            Some(segment.as_allocation(table.get_or_released(segment.block)?))
        };
        table.get_or_released(id).cloned().or_else(segment)
    }

    /// The allocation that holds `address`, live or freed; in a pool, the piece.
    pub(crate) fn innermost_at(&self, address: u64) -> Option<Allocation> {
        let table = self.lock();
        let whole = table.at(address)?;
        let piece = table.segments.at(address).map(|segment| segment.as_allocation(whole));
        Some(piece.unwrap_or_else(|| whole.clone()))
    }

    pub(crate) fn buffer_at(&self, address: u64) -> Option<DeviceBuffer> {
        self.lock().at(address).and_then(DeviceBuffer::of)
    }

    pub(crate) fn buffer_by_id(&self, id: u64) -> Option<DeviceBuffer> {
        self.lock().get_or_released(id).and_then(DeviceBuffer::of)
    }

    /// The allocation that last held `address`, and has left the quarantine.
    pub(crate) fn released_at(&self, address: u64) -> Option<Allocation> {
        self.lock().released_at(address).cloned()
    }

    /// The allocation at `address`, if some context has no peer access to it.
    pub(crate) fn without_peer_access_at(&self, address: u64) -> Option<Allocation> {
        let table = self.lock();
        table.at(address).filter(|found| table.lacks_peer_access(None, found.id)).cloned()
    }

    /// The live allocation that starts just after `address` and has no left redzone, unless another's end is nearer.
    pub(crate) fn underflowed_at(&self, address: u64) -> Option<Allocation> {
        let table = self.lock();
        let past_the_end = match table.at(address) {
            Some(found) => address.checked_sub(found.extent.bytes().end)?,
            None => u64::MAX,
        };
        let reach = address.saturating_add(past_the_end.min(self.underflow_reach));
        let next =
            table.overlapping(address..reach.saturating_add(1)).filter(|one| one.extent.base > address).last()?;
        let Extent { base, outer_base, owner, .. } = next.extent;
        (owner == Owner::Heap && base == outer_base && next.freed.is_none()).then(|| next.clone())
    }

    /// Whether the allocation has any segments.
    pub(crate) fn is_divided(&self, allocation: &Allocation) -> bool {
        self.lock().is_divided(allocation)
    }

    /// The base and size of the live allocation, or piece of one, that a kernel of `context` may use around `address`.
    /// `None` sends every access to the device runtime's check. `is_allowed` gets the allocation's base, and may refuse.
    pub(crate) fn bounds(
        &self,
        context: &Arc<Context>,
        address: u64,
        is_allowed: impl FnOnce(u64) -> bool,
    ) -> Option<(u64, u64)> {
        let table = self.lock();
        let block =
            table.at(address).filter(|found| found.freed.is_none() && found.extent.owner != Owner::Unbounded)?;
        let bounds = match table.segments.at(address) {
            Some(segment) => segment.is_usable().then(|| segment.record(block))?,
            None => Record { base: block.extent.base, size: block.extent.size, id: block.id, state: Record::LIVE },
        };
        if table.shadow_of(context).is_some_and(|shadow| shadow.denied.contains_key(&bounds.id)) {
            return None;
        }
        let (is_accessible, base) = (!table.lacks_peer_access(Some(context), block.id), block.extent.base);
        drop(table);
        (is_accessible && is_allowed(base)).then_some((bounds.base, bounds.size))
    }

    /// Whether no access from `root` may leave its allocation, where its address has these `terms`. It says no wherever the
    /// device runtime's `is_certain_of` or `follow_terms` may allow one.
    pub(crate) fn confines(&self, root: u64, mut terms: impl Iterator<Item = u64>) -> bool {
        let table = self.lock();
        let Some(own) = table.at(root).filter(|found| found.extent.base == root) else { return false };
        // In a divided block or a reserved range, a piece may come to start anywhere.
        let may_start_an_object = |address| {
            table.segments.at(address).is_some() || table.at(address).is_some_and(|block| block.extent.base == address)
        };
        let (before, outer) = (root.wrapping_sub(1), own.extent.outer());
        let leads_away = |term| {
            let target = root.wrapping_add(term);
            outer.contains(&term) || !outer.contains(&target) && may_start_an_object(target)
        };
        // Memory that we did not allocate may yet gain a neighbour, before the kernel runs.
        own.extent.owner == Owner::Heap
            && !table.is_divided(own)
            && !table.at(before).is_some_and(|other| other.extent.bytes().contains(&before))
            && !terms.any(leads_away)
    }

    /// Gives the context a shadow of all that is allocated, and returns the address of its root.
    pub(crate) fn add_context(&self, context: &Arc<Context>) -> Result<u64> {
        self.lock().add_context(context)
    }

    /// Names the allocation that holds `address`, for reports.
    pub fn set_name(&self, address: u64, name: &str) {
        if let Some(allocation) = self.lock().at_mut(address) {
            allocation.name = Some(name.into());
        }
    }

    /// Stops tracking the registered range that starts at `base`, whose address may now be anything's.
    pub fn forget(&self, base: u64) {
        let mut table = self.lock();
        let found = table.at(base).filter(|found| found.extent.base == base && found.extent.owner != Owner::Heap);
        if let Some(id) = found.map(|found| found.id) {
            table.remove(id);
        }
    }

    /// [`Allocations::forget`], for memory that the program has released. A kernel's use of it is a use after free.
    pub fn forget_freed(&self, base: u64, stack: Stack) {
        if let Some(found) = self.lock().at_mut(base).filter(|found| found.extent.owner != Owner::Heap) {
            found.freed = Some(stack);
        }
        self.forget(base);
    }

    /// Lets kernels use part of a reserved address range, which has been mapped and given access.
    pub fn map(&self, base: u64, size: u64, stack: &Stack) -> Result<()> {
        self.lock().edit(base..base.saturating_add(size), |segment| {
            if matches!(segment.state, State::NeverMapped | State::Unmapped(..)) {
                segment.unpoison(stack);
            }
        })
    }

    /// The reverse, once the driver has unmapped it.
    pub fn unmap(&self, base: u64, size: u64, stack: &Stack) -> Result<()> {
        let (mut table, range) = (self.lock(), base..base.saturating_add(size));
        let mapped = match table.segments.at(base) {
            Some(Segment { state: State::Usable(mapped), .. }) => mapped.clone(),
            _ => Stack::default(),
        };
        let mapping = Piece::new(range.clone(), None, mapped);
        table.edit(range, |segment| segment.state = State::Unmapped(mapping.clone(), stack.clone()))
    }

    /// Has kernels log their uses of memory that is freed, but cannot be poisoned yet.
    pub(crate) fn log_uses(&self, allocation: &Allocation) -> Result<()> {
        if allocation.is_logged || allocation.graph_state.is_some() {
            return Ok(());
        }
        let mut table = self.lock();
        table.get_mut(allocation.id).into_iter().for_each(|found| found.is_logged = true);
        table.set_state(allocation, Record::ORDERED)
    }

    /// The device address of the state in the allocation's record, in this context's shadow. It drops the segments.
    pub(crate) fn state_address(&self, context: &Arc<Context>, id: u64) -> Option<u64> {
        self.lock().state_address(context, id)
    }
}
