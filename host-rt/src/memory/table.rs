//! The allocations by address and by id, kept in step with the shadow of every context.

use std::collections::VecDeque;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use ptxsan_abi::shadow::Record;
use rustc_hash::FxHashMap;

use super::ids::{IdMap, Ids};
use super::range_map::RangeMap;
use super::segments::{Segment, Segments};
use super::shadow::Shadow;
use super::{Allocation, Extent, Memory, Owner};
use crate::context::Context;
use crate::error::Result;

/// Allocations that are remembered after their memory is gone, for reports that come late and for double frees.
const HISTORY: usize = 1024;

#[derive(Default)]
pub(super) struct Table {
    allocations: IdMap<Allocation>,
    /// With their redzones. No two allocations overlap.
    ranges: RangeMap,
    shadows: Vec<(Arc<Context>, Shadow)>,
    pub segments: Segments,
    /// The last allocations that were removed, oldest first.
    history: VecDeque<Allocation>,
    ids: Ids,
    /// The bytes of our freed allocations, but for those that are set aside. The quarantine bounds this.
    pub quarantined_bytes: u64,
    /// The base of each graph's allocation, by the address of its record's state.
    pub graph_states: FxHashMap<u64, u64>,
}

impl Table {
    pub fn at(&self, address: u64) -> Option<&Allocation> {
        self.overlapping(address..address.saturating_add(1)).next()
    }

    pub fn at_mut(&mut self, address: u64) -> Option<&mut Allocation> {
        let id = self.ranges.overlapping(address..address.saturating_add(1)).next()?;
        self.allocations.get_mut(id)
    }

    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Allocation> {
        self.ranges.overlapping(range).filter_map(|id| self.get(id))
    }

    /// The allocation with this id, if it is live or in quarantine.
    pub fn get(&self, id: u64) -> Option<&Allocation> {
        self.allocations.get(id)
    }

    pub fn get_mut(&mut self, id: u64) -> Option<&mut Allocation> {
        self.allocations.get_mut(id)
    }

    pub fn get_or_released(&self, id: u64) -> Option<&Allocation> {
        self.get(id).or_else(|| self.history.iter().find(|allocation| allocation.id == id))
    }

    /// The freed allocation that last held `address`, and has been removed.
    pub fn released_at(&self, address: u64) -> Option<&Allocation> {
        let held = |old: &&Allocation| old.extent.outer().contains(&address);
        self.history.iter().rfind(held).filter(|old| old.freed.is_some())
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Allocation> {
        self.allocations.values_mut()
    }

    /// Adds an allocation. Any that it overlaps is stale, since the driver has handed the memory out again.
    pub fn insert(&mut self, mut allocation: Allocation) -> Result<u64> {
        let range = allocation.extent.outer();
        for stale in self.ranges.overlapping(range.clone()).collect::<Vec<_>>() {
            self.remove(stale);
        }
        allocation.id = self.ids.take();
        let record = allocation.record();
        self.ranges.insert(range.clone(), record.id);
        let entered = self.shadows.iter_mut().try_for_each(|(context, shadow)| {
            let entered = context.enter()?;
            if allocation.is_accessible_from(&entered) {
                shadow.insert(&entered, range.clone(), record)
            } else {
                Ok(())
            }
        });
        self.allocations.insert(record.id, allocation);
        entered.map(|()| record.id).inspect_err(|_| drop(self.remove(record.id)))
    }

    /// Removes an allocation. Writing a shadow fails only after a sticky error, when no kernel reads it any more.
    pub fn remove(&mut self, id: u64) -> Option<Allocation> {
        let allocation = self.allocations.remove(id)?;
        self.ranges.remove(allocation.extent.outer_base);
        self.ids.give_back(id);
        let segments = self.segments.clear(allocation.extent.outer());
        for (context, shadow) in &mut self.shadows {
            let _ = context.enter().and_then(|entered| shadow.remove(&entered, allocation.extent.outer(), id));
            shadow.drop_records(&segments);
        }
        if let Some(view) = allocation.view {
            self.remove(view);
        }
        allocation.graph_state.and_then(|graph_state| self.graph_states.remove(&graph_state));
        if allocation.freed.is_some() && allocation.extent.owner == Owner::Heap && !allocation.is_set_aside {
            self.quarantined_bytes -= allocation.extent.outer_size;
        }
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(Allocation { guard_regions: None, ..allocation.clone() });
        Some(allocation)
    }

    /// Loads what [`Table::remove`] will read for these ids. The loops are short, so that their cache misses overlap.
    pub fn prefetch(&self, ids: impl Iterator<Item = u64> + Clone) {
        let held = ids.filter_map(|id| self.get(id));
        for one in held.clone() {
            black_box((one.extent, one.view, one.graph_state, one.holds, Arc::strong_count(&one.lifetime)));
        }
        held.clone().for_each(|one| self.ranges.prefetch(one.extent.outer_base));
        for (_, shadow) in &self.shadows {
            held.clone().for_each(|one| shadow.prefetch(one.extent.outer(), one.id));
        }
    }

    /// Takes a freed allocation out of the quarantine's count of bytes, so that it causes no eviction.
    pub fn set_aside(&mut self, id: u64) {
        if let Some(found) = self.allocations.get_mut(id).filter(|found| found.freed.is_some() && !found.is_set_aside) {
            found.is_set_aside = true;
            self.quarantined_bytes -= found.extent.outer_size;
        }
    }

    /// Marks the allocation as freed in every shadow.
    pub fn poison(&mut self, allocation: &Allocation) -> Result<()> {
        self.set_state(allocation, Record::FREED)
    }

    pub fn set_state(&mut self, allocation: &Allocation, state: u64) -> Result<()> {
        self.clear_segments(allocation.id);
        let follows = |context| allocation.graph_state.is_none() || Arc::ptr_eq(context, &allocation.context);
        self.shadows.iter().filter(|(context, _)| follows(context)).try_for_each(|(context, shadow)| {
            let entered = context.enter()?;
            [allocation.id].into_iter().chain(allocation.view).try_for_each(|id| shadow.set_state(&entered, id, state))
        })
    }

    /// Where the state of an allocation's record lies in this context's shadow.
    pub fn state_address(&mut self, context: &Arc<Context>, id: u64) -> Option<u64> {
        self.clear_segments(id);
        self.shadow_of(context)?.state_address(id)
    }

    pub fn shadow_of(&self, context: &Arc<Context>) -> Option<&Shadow> {
        self.shadows.iter().find(|(other, _)| Arc::ptr_eq(other, context)).map(|(_, shadow)| shadow)
    }

    pub fn shadow_of_mut(&mut self, context: &Arc<Context>) -> Option<&mut Shadow> {
        self.shadows.iter_mut().find(|(other, _)| Arc::ptr_eq(other, context)).map(|(_, shadow)| shadow)
    }

    /// Whether the allocation has any segments.
    pub fn is_divided(&self, allocation: &Allocation) -> bool {
        self.segments.overlapping(allocation.extent.outer()).next().is_some()
    }

    /// The allocations that overlap `range` and are not freed.
    pub fn live_blocks(&self, range: Range<u64>) -> impl Iterator<Item = &Allocation> {
        let any = !range.is_empty();
        self.overlapping(range).filter(move |block| any && block.freed.is_none())
    }

    /// [`Table::edit_segments`], in each live allocation that overlaps `range`.
    pub fn edit(&mut self, range: Range<u64>, mut edit: impl FnMut(&mut Segment)) -> Result<()> {
        let blocks: Vec<_> = self.live_blocks(range.clone()).cloned().collect();
        blocks.iter().try_for_each(|block| self.edit_segments(block, range.clone(), &mut edit))
    }

    /// Edits the segments of a live allocation; see [`Segments::edit`].
    pub fn edit_segments(
        &mut self,
        block: &Allocation,
        range: Range<u64>,
        edit: impl FnMut(&mut Segment),
    ) -> Result<()> {
        let update = self.segments.edit(block, range, &mut self.ids.last_serial, edit);
        for (context, shadow) in self.shadows.iter_mut().filter(|(_, shadow)| shadow.has(block.id)) {
            let entered = context.enter()?;
            update
                .new
                .iter()
                .try_for_each(|segment| shadow.insert(&entered, segment.range.clone(), segment.record(block)))?;
            shadow.drop_records(&update.old);
        }
        Ok(())
    }

    /// Forgets an allocation's pieces and poison, so that its own record stands for all of it again.
    pub fn clear_segments(&mut self, id: u64) {
        let Some(outer) = self.get(id).map(|block| block.extent.outer()) else { return };
        let segments = self.segments.clear(outer.clone());
        for (context, shadow) in self.shadows.iter_mut().filter(|_| !segments.is_empty()) {
            let _ = context.enter().and_then(|entered| shadow.restore(&entered, outer.clone(), id));
            shadow.drop_records(&segments);
        }
    }

    /// A host buffer may be registered in chunks. Marks the registered ranges that touch `extent` as such, and says
    /// whether there are any.
    pub fn mark_registered_neighbours(&mut self, extent: &Extent) -> bool {
        let is_registered = Extent::is_registered_host_memory;
        let mut is_chunk = false;
        for address in [extent.base - 1, extent.outer().end].into_iter().filter(|_| is_registered(extent)) {
            let Some(neighbour) = self.at_mut(address).filter(|found| is_registered(&found.extent)) else { continue };
            (neighbour.is_chunk, is_chunk) = (true, true);
            let id = neighbour.id;
            for (context, shadow) in &self.shadows {
                let _ = context.enter().and_then(|entered| shadow.set_state(&entered, id, Record::PIECE));
            }
        }
        is_chunk
    }

    pub fn contexts(&self) -> impl Iterator<Item = &Arc<Context>> {
        self.shadows.iter().map(|(context, _)| context)
    }

    /// The contexts other than its own whose kernels may use the allocation.
    pub fn other_contexts_reaching(&self, allocation: &Allocation) -> Vec<Arc<Context>> {
        let can_reach = |other: &&Arc<Context>| match allocation.extent.memory {
            Memory::Device => {
                other.ordinal() != allocation.context.ordinal() && !self.lacks_peer_access(Some(other), allocation.id)
            }
            Memory::Managed(_) | Memory::Pinned(_) => !Arc::ptr_eq(other, &allocation.context),
        };
        self.contexts().filter(can_reach).cloned().collect()
    }

    /// Whether this context, or with `None` some context, cannot reach the allocation since it is another device's.
    pub fn lacks_peer_access(&self, context: Option<&Arc<Context>>, id: u64) -> bool {
        let asked = |other| context.is_none_or(|context| Arc::ptr_eq(context, other));
        self.shadows.iter().any(|(other, shadow)| asked(other) && !shadow.has(id))
    }

    /// Asks the driver again which allocations each context can reach.
    pub fn update_peer_access(&mut self) -> Result<()> {
        for (context, shadow) in &mut self.shadows {
            let entered = context.enter()?;
            for allocation in self.allocations.values() {
                match (allocation.is_accessible_from(&entered), shadow.has(allocation.id)) {
                    (true, false) => allocation.add_to_shadow(&entered, shadow, &self.segments)?,
                    (false, true) => {
                        let outer = allocation.extent.outer();
                        shadow.remove(&entered, outer.clone(), allocation.id)?;
                        shadow.drop_records(
                            &self.segments.overlapping(outer).map(|segment| segment.id).collect::<Vec<_>>(),
                        );
                    }
                    _ => {}
                }
            }
        }
        Ok(())
    }

    /// The bytes of device memory that the shadows' tables and records take.
    pub fn shadow_bytes(&self) -> u64 {
        self.shadows.iter().map(|(_, shadow)| shadow.used()).sum()
    }

    /// Gives the context a shadow of all that is allocated, and returns the address of its root.
    pub fn add_context(&mut self, context: &Arc<Context>) -> Result<u64> {
        let entered = context.enter()?;
        let mut shadow = Shadow::new(&entered)?;
        for allocation in self.allocations.values().filter(|allocation| allocation.is_accessible_from(&entered)) {
            allocation.add_to_shadow(&entered, &mut shadow, &self.segments)?;
        }
        let root = shadow.root();
        self.shadows.push((context.clone(), shadow));
        Ok(root)
    }

    /// Removes the context's allocations and its shadow. Returns those, and the device memory that the shadow took.
    pub fn remove_context(&mut self, context: &Arc<Context>) -> (Vec<Allocation>, Vec<u64>) {
        let own = self.shadows.extract_if(.., |(other, _)| Arc::ptr_eq(other, context));
        let chunks = own.flat_map(|(_, shadow)| shadow.chunks().to_vec()).collect();
        // Mappings and the driver's pools belong to no context.
        let outlives = |one: &Allocation| matches!(one.extent.owner, Owner::Unbounded | Owner::Reserved);
        let own = self.all_mut().filter(|one| Arc::ptr_eq(&one.context, context) && !outlives(one));
        let ids: Vec<u64> = own.map(|one| one.id).collect();
        (ids.into_iter().filter_map(|id| self.remove(id)).collect(), chunks)
    }
}
