//! The allocations by address and by id, kept in step with the shadow of every context.

use std::collections::VecDeque;
use std::hint::black_box;
use std::ops::Range;
use std::sync::Arc;

use ptxsan_abi::shadow::Record;
use rustc_hash::FxHashMap;

use super::addresses::Reservation;
use super::ids::{IdMap, Ids};
use super::parts::{Part, Parts};
use super::ranges::Ranges;
use super::{Allocation, Extent, Owner};
use crate::shadow::Shadow;
use crate::{Context, Result, Stack};

/// Allocations that are remembered after their memory is gone, for reports that come late and for double frees.
const HISTORY: usize = 1024;

#[derive(Default)]
pub(super) struct Table {
    allocations: IdMap<Allocation>,
    /// With their redzones. No two allocations overlap.
    ranges: Ranges,
    shadows: Vec<(Arc<Context>, Shadow)>,
    pub parts: Parts,
    history: VecDeque<Allocation>,
    ids: Ids,
    /// The ids of freed allocations, oldest first. One may have been removed since.
    pub quarantine: VecDeque<u64>,
    pub quarantined_bytes: u64,
    /// The last allocation from a pool that was too large for the quarantine. It is parked.
    pub oversized: Option<u64>,
    /// Oldest first.
    pub reservations: VecDeque<Reservation>,
    /// Where the arenas that the summary names were allocated.
    pub arenas: Vec<Stack>,
    /// How many have left the quarantine.
    pub evictions: usize,
    /// The ids of those that were freed during a capture.
    pub unpoisoned: Vec<u64>,
    /// The base of each graph's memory, by its mark.
    pub marks: FxHashMap<u64, u64>,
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
        self.ranges.overlapping(range).filter_map(|id| self.held(id))
    }

    /// The allocation with this id, if it is live or in quarantine.
    pub fn held(&self, id: u64) -> Option<&Allocation> {
        self.allocations.get(id)
    }

    pub fn held_mut(&mut self, id: u64) -> Option<&mut Allocation> {
        self.allocations.get_mut(id)
    }

    pub fn by_id(&self, id: u64) -> Option<&Allocation> {
        self.held(id).or_else(|| self.history.iter().find(|allocation| allocation.id == id))
    }

    pub fn released_at(&self, address: u64) -> Option<&Allocation> {
        let held = |old: &&Allocation| old.extent.outer().contains(&address);
        self.history.iter().rfind(held).filter(|old| old.freed.is_some())
    }

    pub fn all_mut(&mut self) -> impl Iterator<Item = &mut Allocation> {
        self.allocations.values_mut()
    }

    /// Enters an allocation, in place of any whose memory must be gone, since the driver has handed it out again.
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
            if allocation.is_seen_by(&entered) { shadow.insert(&entered, range.clone(), record) } else { Ok(()) }
        });
        self.allocations.insert(record.id, allocation);
        entered.map(|()| record.id).inspect_err(|_| drop(self.remove(record.id)))
    }

    /// Takes an allocation out. A shadow that cannot be written is in a ruined context, where no kernel reads it.
    pub fn remove(&mut self, id: u64) -> Option<Allocation> {
        let allocation = self.allocations.remove(id)?;
        self.ranges.remove(allocation.extent.outer_base);
        self.ids.give_back(id);
        let parts = self.parts.clear(allocation.extent.outer());
        for (context, shadow) in &mut self.shadows {
            let _ = context.enter().and_then(|entered| shadow.remove(&entered, allocation.extent.outer(), id));
            shadow.drop_records(&parts);
        }
        if let Some(view) = allocation.view {
            self.remove(view);
        }
        allocation.mark.and_then(|mark| self.marks.remove(&mark));
        if allocation.freed.is_some() && allocation.extent.owner == Owner::Heap && !allocation.is_parked {
            self.quarantined_bytes -= allocation.extent.outer_size;
        }
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(allocation.clone());
        Some(allocation)
    }

    /// Brings what [`Table::remove`] needs for these into the cache. In loops so short, the misses overlap.
    pub fn touch(&self, ids: impl Iterator<Item = u64> + Clone) {
        let held = ids.filter_map(|id| self.held(id));
        for one in held.clone() {
            black_box((one.extent, one.view, one.mark, one.holds, Arc::strong_count(&one.lifetime)));
        }
        held.clone().for_each(|one| self.ranges.touch(one.extent.outer_base));
        for (_, shadow) in &self.shadows {
            held.clone().for_each(|one| shadow.touch(one.extent.outer(), one.id));
        }
    }

    /// Marks the allocation as freed in every shadow.
    pub fn poison(&mut self, allocation: &Allocation) -> Result<()> {
        self.set_state(allocation, Record::FREED)
    }

    pub fn set_state(&mut self, allocation: &Allocation, state: u64) -> Result<()> {
        self.undivide(allocation.id);
        let follows = |context| allocation.mark.is_none() || Arc::ptr_eq(context, &allocation.context);
        self.shadows.iter().filter(|(context, _)| follows(context)).try_for_each(|(context, shadow)| {
            let entered = context.enter()?;
            [allocation.id].into_iter().chain(allocation.view).try_for_each(|id| shadow.set_state(&entered, id, state))
        })
    }

    /// Where the state of an allocation's record lies in this context's shadow.
    pub fn state_address(&mut self, context: &Arc<Context>, id: u64) -> Option<u64> {
        self.undivide(id);
        self.shadows.iter().find(|(other, _)| Arc::ptr_eq(other, context))?.1.state_address(id)
    }

    /// Edits the parts of a live allocation; see [`Parts::edit`].
    pub fn edit_parts(&mut self, block: &Allocation, range: Range<u64>, edit: impl FnMut(&mut Part)) -> Result<()> {
        let repaint = self.parts.edit(block, range, &mut self.ids.last_serial, edit);
        for (context, shadow) in self.shadows.iter_mut().filter(|(_, shadow)| shadow.has(block.id)) {
            let entered = context.enter()?;
            repaint.new.iter().try_for_each(|part| shadow.insert(&entered, part.range.clone(), part.record(block)))?;
            shadow.drop_records(&repaint.old);
        }
        Ok(())
    }

    /// Forgets an allocation's pieces and poison, so that its own record stands for all of it again.
    pub fn undivide(&mut self, id: u64) {
        let Some(outer) = self.held(id).map(|block| block.extent.outer()) else { return };
        let parts = self.parts.clear(outer.clone());
        for (context, shadow) in self.shadows.iter_mut().filter(|_| !parts.is_empty()) {
            let _ = context.enter().and_then(|entered| shadow.restore(&entered, outer.clone(), id));
            shadow.drop_records(&parts);
        }
    }

    /// A host buffer may be registered in chunks. So those that touch `extent`, and it, are no objects by themselves.
    pub fn join_registered_neighbours(&mut self, extent: &Extent) -> bool {
        let is_registered = |extent: &Extent| extent.owner == Owner::Program && extent.space() == crate::Space::Host;
        let mut joined = false;
        for address in [extent.base - 1, extent.outer().end].into_iter().filter(|_| is_registered(extent)) {
            let Some(neighbour) = self.at_mut(address).filter(|found| is_registered(&found.extent)) else { continue };
            (neighbour.joined, joined) = (true, true);
            let id = neighbour.id;
            for (context, shadow) in &self.shadows {
                let _ = context.enter().and_then(|entered| shadow.set_state(&entered, id, Record::PIECE));
            }
        }
        joined
    }

    pub fn contexts(&self) -> impl Iterator<Item = &Arc<Context>> {
        self.shadows.iter().map(|(context, _)| context)
    }

    /// Whether the allocation is another device's to this context, or to any if none is given, and out of its reach.
    pub fn is_hidden(&self, context: Option<&Arc<Context>>, id: u64) -> bool {
        let asked = |other| context.is_none_or(|context| Arc::ptr_eq(context, other));
        self.shadows.iter().any(|(other, shadow)| asked(other) && !shadow.has(id))
    }

    /// Asks anew which allocations each context can reach.
    pub fn follow_peers(&mut self) -> Result<()> {
        for (context, shadow) in &mut self.shadows {
            let entered = context.enter()?;
            for allocation in self.allocations.values() {
                match (allocation.is_seen_by(&entered), shadow.has(allocation.id)) {
                    (true, false) => allocation.show(&entered, shadow, &self.parts)?,
                    (false, true) => {
                        let outer = allocation.extent.outer();
                        shadow.remove(&entered, outer.clone(), allocation.id)?;
                        shadow.drop_records(&self.parts.overlapping(outer).map(|part| part.id).collect::<Vec<_>>());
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

    pub fn join(&mut self, context: &Arc<Context>) -> Result<u64> {
        let entered = context.enter()?;
        let mut shadow = Shadow::new(&entered)?;
        for allocation in self.allocations.values().filter(|allocation| allocation.is_seen_by(&entered)) {
            allocation.show(&entered, &mut shadow, &self.parts)?;
        }
        let root = shadow.root();
        self.shadows.push((context.clone(), shadow));
        Ok(root)
    }

    /// Takes out the context's allocations and its shadow, whose device memory is returned too.
    pub fn leave(&mut self, context: &Arc<Context>) -> (Vec<Allocation>, Vec<u64>) {
        let own = self.shadows.extract_if(.., |(other, _)| Arc::ptr_eq(other, context));
        let chunks = own.flat_map(|(_, shadow)| shadow.chunks().to_vec()).collect();
        // Mappings and the driver's pools belong to no context.
        let outlives = |one: &Allocation| matches!(one.extent.owner, Owner::Piece | Owner::Reserved);
        let own = self.all_mut().filter(|one| Arc::ptr_eq(&one.context, context) && !outlives(one));
        let ids: Vec<u64> = own.map(|one| one.id).collect();
        (ids.into_iter().filter_map(|id| self.remove(id)).collect(), chunks)
    }
}
