//! Memory that a graph's nodes allocate and free.
//!
//! The driver gives one address to several such nodes, which a shadow cannot follow. So the memory is allocated once,
//! when the node is made, and a replay only changes the state in its record. A one-byte memset node does that, the
//! *state memset*, which stands in the graph in place of the node that would allocate or free.

use std::collections::BTreeMap;
use std::sync::Arc;

use ptxsan_abi::shadow::Record;
use ptxsan_driver::{CUDA_MEMSET_NODE_PARAMS, CUdevice};

use super::{Allocations, DeviceBuffer};
use crate::context::Context;
use crate::error::Result;
use crate::stack::Stack;

impl Allocations {
    /// The state memset that allocates or frees the graph memory at `base`.
    pub fn state_memset(&self, base: u64, frees: bool) -> Option<CUDA_MEMSET_NODE_PARAMS> {
        let dst = self.lock().at(base).filter(|found| found.extent.base == base)?.graph_state?;
        let value = if frees { Record::FREED } else { Record::LIVE } as u32;
        Some(CUDA_MEMSET_NODE_PARAMS { dst, pitch: 1, value, element_size: 1, width: 1, height: 1 })
    }

    /// If this is a state memset: the base of its memory, and whether it frees.
    pub fn decode_state_memset(&self, memset: &CUDA_MEMSET_NODE_PARAMS) -> Option<(u64, bool)> {
        let base = *self.lock().graph_states.get(&memset.dst)?;
        Some((base, u64::from(memset.value) == Record::FREED))
    }

    /// Whether a graph allocates the memory at `address`, so that its replays decide whether it is live.
    pub fn is_graph_memory(&self, address: u64) -> bool {
        self.lock().at(address).is_some_and(|found| found.graph_state.is_some())
    }

    /// The bytes of graph memory on each device that are live, or that a graph can still allocate.
    pub fn graph_usage(&self) -> BTreeMap<CUdevice, u64> {
        let (table, mut usage) = (self.lock(), BTreeMap::new());
        let all = table.graph_states.values().filter_map(|&base| table.at(base));
        for found in all.filter(|found| found.holds > 0 || found.freed.is_none()) {
            *usage.entry(found.context.ordinal()).or_default() += found.extent.size;
        }
        usage
    }

    /// Turns a new allocation into graph memory, which counts as freed until a replay allocates it.
    pub(crate) fn give_to_graph(&self, context: &Arc<Context>, base: u64) -> Result<()> {
        let mut table = self.lock();
        let id = table.at(base).map_or(0, |new| new.id);
        let state = table.state_address(context, id);
        table.graph_states.extend(state.map(|state| (state, base)));
        let new = table.get_mut(id).map(|new| {
            (new.graph_state, new.freed, new.is_set_aside) = (state, Some(Stack::default()), true);
            new.clone()
        });
        new.map_or(Ok(()), |new| table.poison(&new))
    }

    /// A replay allocates the graph memory at `base`.
    pub(crate) fn allocate_in_replay(&self, base: u64) -> Option<DeviceBuffer> {
        let mut table = self.lock();
        let buffer = table.at(base).and_then(DeviceBuffer::of)?;
        table.set_aside(buffer.id);
        table.get_mut(buffer.id).into_iter().for_each(|found| (found.freed, found.is_set_aside) = (None, false));
        Some(buffer)
    }

    /// A replay frees it, and the free has passed its check. The next replay needs the memory again.
    pub(crate) fn free_in_replay(&self, id: u64) {
        let mut table = self.lock();
        table.clear_segments(id);
        table.set_aside(id);
    }
}
