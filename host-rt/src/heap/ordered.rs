//! Memory that is allocated or freed in stream order, directly or by a graph's nodes.
//!
//! The driver hands an address out again while kernels still use it, which a shadow cannot follow. So such memory is
//! taken from the driver at once and given back late, and only the state of its record changes in stream order. In a
//! graph, a *mark* does that: a fill of one byte, which stands in for the node that would allocate or free.

use std::collections::BTreeMap;
use std::sync::Arc;

use ptxsan_abi::shadow::Record;
use ptxsan_driver::{CUDA_MEMSET_NODE_PARAMS, CUdevice, CUmemoryPool, CUstream};

use super::{Allocation, FreeWith, Freed, Heap, Hold, Memory, Owner};
use crate::order::{Lifetime, Point, PoolUsage};
use crate::{DriverCall, Result, Sanitizer, Stack};

/// An allocation whose uses are put in the order of streams: any device memory of ours, since all may be freed so.
#[derive(Clone)]
pub(crate) struct Tracked {
    pub id: u64,
    pub base: u64,
    pub size: u64,
    pub lifetime: Lifetime,
    /// Whether kernels log their uses of it.
    pub is_logged: bool,
    pub is_freed: bool,
}

impl Tracked {
    pub fn of(allocation: &Allocation) -> Option<Self> {
        let Allocation { id, extent, is_logged, .. } = *allocation;
        (extent.owner == Owner::Heap && extent.memory == Memory::Device).then(|| {
            let (lifetime, is_freed) = (allocation.lifetime.clone(), allocation.freed.is_some());
            Self { id, base: extent.base, size: extent.size, lifetime, is_logged, is_freed }
        })
    }
}

impl Heap {
    pub(crate) fn tracked_at(&self, address: u64) -> Option<Tracked> {
        self.table.lock().at(address).and_then(Tracked::of)
    }

    pub(crate) fn tracked(&self, id: u64) -> Option<Tracked> {
        self.table.lock().by_id(id).and_then(Tracked::of)
    }

    /// Has kernels log their uses of memory that is freed, and cannot be poisoned yet.
    pub(super) fn log_uses(&self, allocation: &Allocation) -> Result<()> {
        if allocation.is_logged || allocation.mark.is_some() {
            return Ok(());
        }
        let mut table = self.table.lock();
        table.held_mut(allocation.id).into_iter().for_each(|held| held.is_logged = true);
        table.set_state(allocation, Record::ORDERED)
    }

    /// The mark that allocates or frees the graph memory at `base`.
    pub fn mark(&self, base: u64, frees: bool) -> Option<CUDA_MEMSET_NODE_PARAMS> {
        let dst = self.table.lock().at(base).filter(|found| found.extent.base == base)?.mark?;
        let value = if frees { Record::FREED } else { Record::LIVE } as u32;
        Some(CUDA_MEMSET_NODE_PARAMS { dst, pitch: 1, value, element_size: 1, width: 1, height: 1 })
    }

    /// If the fill is a mark: the base of its memory, and whether it frees.
    pub fn marked_by(&self, fill: &CUDA_MEMSET_NODE_PARAMS) -> Option<(u64, bool)> {
        let base = *self.table.lock().marks.get(&fill.dst)?;
        Some((base, u64::from(fill.value) == Record::FREED))
    }

    /// The size of the allocation at `address`, live or not, and the device that it was made for.
    pub fn size_and_device(&self, address: u64) -> Option<(u64, CUdevice)> {
        self.table.lock().at(address).map(|found| (found.extent.size, found.context.ordinal()))
    }

    /// Whether a graph allocates the memory at `address`, which is then live or not as replays go.
    pub fn is_graph_memory(&self, address: u64) -> bool {
        self.table.lock().at(address).is_some_and(|found| found.mark.is_some())
    }

    /// The bytes of graph memory on each device that are live, or that a graph can still allocate.
    pub fn graph_usage(&self) -> BTreeMap<CUdevice, u64> {
        let (table, mut usage) = (self.table.lock(), BTreeMap::new());
        let all = table.marks.values().filter_map(|&base| table.at(base));
        for found in all.filter(|found| found.holds > 0 || found.freed.is_none()) {
            *usage.entry(found.context.ordinal()).or_default() += found.extent.size;
        }
        usage
    }

    /// A replay allocates the graph memory at `base`.
    pub(crate) fn revive(&self, base: u64, point: Point) {
        let mut table = self.table.lock();
        let Some(tracked) = table.at(base).and_then(Tracked::of) else { return };
        table.park(tracked.id);
        table.held_mut(tracked.id).into_iter().for_each(|held| (held.freed, held.is_parked) = (None, false));
        drop(table);
        self.begin_life(&tracked, point, None);
    }

    /// A replay frees it.
    pub(crate) fn free_in_graph(&self, base: u64, point: Point, stack: &Stack) -> Result<()> {
        let Some(allocation) = self.claim(base, FreeWith::Device, stack.clone())? else { return Ok(()) };
        Tracked::of(&allocation).inspect(|tracked| self.end_life(tracked, point, stack));
        let mut table = self.table.lock();
        table.undivide(allocation.id);
        table.park(allocation.id);
        Ok(())
    }
}

impl Sanitizer {
    /// Allocates from `pool` in the order of `stream`, which must not be capturing.
    pub fn allocate_on(
        &self,
        stream: CUstream,
        (pool, usage): (CUmemoryPool, Arc<PoolUsage>),
        size: u64,
        stack: Stack,
    ) -> Result<u64> {
        let base = self.heap.allocate_from(&self.context, Memory::Device, Some(pool), size, stack)?;
        let point = self.heap.order.submit(self.stream(stream));
        self.heap.tracked_at(base).inspect(|tracked| self.heap.begin_life(tracked, point, Some(usage)));
        Ok(base)
    }

    /// Frees in the order of `stream`, which must not be capturing. It waits only when the quarantine overflows.
    pub fn free_on(&self, stream: CUstream, address: u64, stack: Stack) -> Result<Freed> {
        let heap = &self.heap;
        let Some(allocation) = heap.claim(address, FreeWith::Device, stack.clone())? else {
            return Ok(Heap::unclaimed(address));
        };
        // A pool's pieces go at once, and queued kernels must still be held to them.
        let is_divided = heap.table.lock().parts.overlapping(allocation.extent.outer()).next().is_some();
        if is_divided {
            heap.wait_for_pools();
        }
        let point = heap.order.submit(self.stream(stream));
        Tracked::of(&allocation).inspect(|tracked| heap.end_life(tracked, point, &stack));
        let poisoned = heap.log_uses(&allocation).and_then(|()| {
            let Some(state) = heap.table.lock().state_address(&self.context, allocation.id) else { return Ok(()) };
            // SAFETY: the address is the low byte of a record's state, and the driver checks the stream.
            unsafe { self.context.enter()?.driver().cuMemsetD8Async(state, Record::FREED as u8, 1, stream) }
                .of("cuMemsetD8Async")
        });
        heap.quarantine(&allocation);
        poisoned.map(|()| Freed::Done)
    }

    /// Sets memory aside for a graph. It counts as freed until a replay reaches its [mark](Heap::mark).
    pub fn allocate_for_graph(&self, size: u64, stack: Stack) -> Result<(u64, Option<Hold>)> {
        let base = self.allocate(Memory::Device, size, stack)?;
        let hold = self.heap.hold(base);
        let mut table = self.heap.table.lock();
        let id = table.at(base).map_or(0, |new| new.id);
        let mark = table.state_address(&self.context, id);
        table.marks.extend(mark.map(|mark| (mark, base)));
        let new = table.held_mut(id).map(|new| {
            (new.mark, new.freed, new.is_parked) = (mark, Some(Stack::default()), true);
            new.clone()
        });
        let poisoned = new.map_or(Ok(()), |new| table.poison(&new));
        drop(table);
        poisoned.map(|()| (base, hold))
    }
}
