//! Allocates, registers and frees memory in a context.

use std::sync::Arc;

use ptxsan_abi::shadow::Record;
use ptxsan_driver::{CUmemoryPool, CUresult, CUstream};

use super::Sanitizer;
use crate::error::{DriverCall, Error, Result};
use crate::finding::Report;
use crate::memory::{Extent, FreeWith, Freed, Hold, Memory, Owner};
use crate::order::PoolUsage;
use crate::runtime::Runtime;
use crate::stack::Stack;

/// The pitch that `cuMemAllocPitch` rounds to.
const PITCH: u64 = 512;

impl Sanitizer {
    /// Allocates between redzones. Kernels see the allocation as soon as this returns. A size of 0 is allowed.
    pub fn allocate(&self, memory: Memory, size: u64, stack: Stack) -> Result<u64> {
        self.allocate_from(memory, None, size, stack)
    }

    fn allocate_from(&self, memory: Memory, pool: Option<CUmemoryPool>, size: u64, stack: Stack) -> Result<u64> {
        let address = self.runtime.heap.allocate(&self.context, memory, pool, size, stack)?;
        self.runtime.reporter.update_stats(|stats| stats.allocations += 1);
        Ok(address)
    }

    /// Allocates from `pool` in the order of `stream`, which must not be capturing.
    ///
    /// The driver would hand an address out again while kernels still use it, which a shadow cannot follow. So the
    /// memory is taken at once and given back late, and only its poisoning happens in stream order.
    pub fn allocate_on(
        &self,
        stream: CUstream,
        (pool, usage): (CUmemoryPool, Arc<PoolUsage>),
        size: u64,
        stack: Stack,
    ) -> Result<u64> {
        let Runtime { allocations, order, races, .. } = &*self.runtime;
        let base = self.allocate_from(Memory::Device, Some(pool), size, stack)?;
        let time = order.submit(self.stream(stream));
        allocations.buffer_at(base).inspect(|buffer| races.note_allocation(buffer, time, Some(usage)));
        Ok(base)
    }

    /// Frees in the order of `stream`, which must not be capturing. It waits only when the quarantine overflows, or
    /// the memory has a pool's pieces.
    pub fn free_on(&self, stream: CUstream, address: u64, stack: Stack) -> Result<Freed> {
        let Runtime { allocations, checks, order, pools, quarantine, races, .. } = &*self.runtime;
        let Some(allocation) = checks.begin_free(address, FreeWith::Device, stack.clone())? else {
            return Ok(Freed::of_unknown(address));
        };
        // The pieces are dropped at once, and the kernels that are queued must still be checked against them.
        if allocations.is_divided(&allocation) {
            pools.wait_until_idle();
        }
        races.note_free(&allocation, order.submit(self.stream(stream)), &stack);
        let poisoned = allocations.log_uses(&allocation).and_then(|()| {
            let Some(state) = allocations.state_address(&self.context, allocation.id) else { return Ok(()) };
            // SAFETY: the address is the low byte of a record's state, and the driver checks the stream.
            unsafe { self.context.enter()?.driver().cuMemsetD8Async(state, Record::FREED as u8, 1, stream) }
                .of("cuMemsetD8Async")
        });
        quarantine.add(&allocation);
        poisoned.map(|()| Freed::Done)
    }

    /// Allocates memory for a graph's node. It counts as freed until a replay reaches its
    /// [state memset](crate::Allocations::state_memset).
    pub fn allocate_for_graph(&self, size: u64, stack: Stack) -> Result<(u64, Option<Hold>)> {
        let base = self.allocate(Memory::Device, size, stack)?;
        let hold = self.runtime.quarantine.hold(base);
        self.runtime.allocations.give_to_graph(&self.context, base).map(|()| (base, hold))
    }

    /// Allocates `height` rows of device memory as `cuMemAllocPitch` does, and returns the address and the pitch.
    pub fn allocate_pitched(&self, width: u64, height: u64, element_size: u32, stack: Stack) -> Result<(u64, u64)> {
        if width == 0 || height == 0 || !matches!(element_size, 4 | 8 | 16) {
            return Err(Error::Driver { call: "cuMemAllocPitch", code: CUresult::INVALID_VALUE.0 });
        }
        let pitch = width.checked_next_multiple_of(PITCH).unwrap_or(u64::MAX);
        Ok((self.allocate(Memory::Device, pitch.saturating_mul(height), stack)?, pitch))
    }

    /// Makes memory that we did not allocate known to the checks. It has no redzones, and never counts as a leak.
    pub fn register(&self, base: u64, size: u64, memory: Memory, owner: Owner, stack: Stack) -> Result<()> {
        self.runtime.heap.register(&self.context, Extent::without_redzones(base, size, memory, owner), stack)
    }

    /// Makes memory known that the driver has just handed out, in place of whatever was thought to be there.
    pub fn adopt(&self, extent: Extent, stack: Stack) -> Result<()> {
        self.runtime.heap.adopt(&self.context, extent, stack)
    }

    /// Registers the unknown parts of a range as [`Owner::Unbounded`].
    pub fn register_unbounded(&self, base: u64, size: u64) -> Result<()> {
        self.runtime.heap.register_unbounded(&self.context, base, size)
    }

    /// Reports this context's leaks, with those that the last scan of its device heap found.
    pub fn report_leaks(&self) -> Vec<Report> {
        let of_host =
            self.runtime.checks.report_leaks_where(|allocation| Arc::ptr_eq(&allocation.context, &self.context));
        [of_host, self.report_device_heap_leaks()].concat()
    }
}
