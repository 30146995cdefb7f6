//! The allocations by address and by id, kept in step with the shadow of every context.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use ptxsan_abi::shadow::Record;
use ptxsan_driver::{CUpointer_attribute, CUresult};
use rustc_hash::FxHashMap;

use super::parts::{Part, Parts};
use super::{Extent, Memory, Owner};
use crate::order::Lifetime;
use crate::shadow::Shadow;
use crate::{Context, Entered, Object, Result, Stack};

/// Allocations that are remembered after their memory is gone, for reports that come late and for double frees.
const HISTORY: usize = 1024;

#[derive(Clone)]
pub(crate) struct Allocation {
    pub id: u64,
    pub extent: Extent,
    pub context: Arc<Context>,
    pub name: Option<Arc<str>>,
    pub allocated: Stack,
    /// Set as soon as the program asks; the shadow follows once running kernels are done with the memory.
    pub freed: Option<Stack>,
    /// The id of the same memory at its other address.
    pub view: Option<u64>,
    pub leak_reported: bool,
    /// Whether it may be one of several that make up one object.
    pub joined: bool,
    /// What a report about it should add.
    pub note: Option<&'static str>,
    pub lifetime: Lifetime,
    /// Whether kernels log their uses of it.
    pub is_logged: bool,
    /// Whether it is from one of the driver's pools, whose access rights it has.
    pub is_pooled: bool,
    /// If a graph allocates it, the address of its state in the shadow of that graph's context.
    pub mark: Option<u64>,
    /// How many [`Hold`](super::Hold)s it has.
    pub holds: u32,
    /// Whether it is freed, and kept out of the quarantine's queue.
    pub is_parked: bool,
}

impl Allocation {
    pub fn new(context: &Arc<Context>, extent: Extent, allocated: Stack) -> Self {
        let context = context.clone();
        let (name, freed, view, note) = (None, None, None, None);
        Self {
            id: 0,
            extent,
            context,
            name,
            allocated,
            freed,
            view,
            leak_reported: false,
            joined: false,
            note,
            lifetime: Lifetime::default(),
            is_logged: false,
            is_pooled: false,
            mark: None,
            holds: 0,
            is_parked: false,
        }
    }

    /// The allocation as a report about `address` shows it.
    pub fn object(&self, address: u64) -> Object {
        Object {
            name: self.name.as_deref().map(String::from),
            size: self.extent.size,
            offset: address.wrapping_sub(self.extent.base) as i64,
            allocated: self.allocated.frames(),
            freed: self.freed.as_ref().map(Stack::frames).unwrap_or_default(),
        }
    }

    /// Gives the memory back to the driver, if it is ours.
    pub fn release(&self) {
        let Extent { owner: Owner::Heap, outer_base, memory, .. } = self.extent else { return };
        let Ok(entered) = self.context.enter() else { return };
        match memory {
            // SAFETY: this is the pointer that `cuMemHostAlloc` gave, and the table has let go of it.
            Memory::Pinned(_) => drop(unsafe { entered.driver().cuMemFreeHost(outer_base as *mut _) }.ok()),
            Memory::Device | Memory::Managed(_) => entered.release(outer_base),
        }
    }

    /// The state of its record until it is freed.
    pub(super) fn live_state(&self) -> u64 {
        let joined = self.joined || matches!(self.extent.owner, Owner::Piece | Owner::Reserved);
        if joined {
            Record::PIECE
        } else if self.is_logged {
            Record::ORDERED
        } else {
            Record::LIVE
        }
    }

    fn record(&self) -> Record {
        Record { base: self.extent.base, size: self.extent.size, id: self.id, state: self.live_state() }
    }

    /// Whether the entered context's kernels may touch it. For another device's memory, that is the driver's to say.
    fn is_seen_by(&self, entered: &Entered) -> bool {
        let Extent { owner: Owner::Heap, memory: Memory::Device, outer_base, .. } = self.extent else { return true };
        let (mut view, attribute) = (0u64, CUpointer_attribute::DEVICE_POINTER);
        // SAFETY: this attribute is a device address.
        let mut ask =
            || unsafe { entered.driver().cuPointerGetAttribute((&raw mut view).cast(), attribute, outer_base) };
        self.is_pooled || entered.ordinal() == self.context.ordinal() || ask() != CUresult::INVALID_VALUE
    }

    /// Enters it in a shadow as it is now, with its parts.
    fn show(&self, entered: &Entered, shadow: &mut Shadow, parts: &Parts) -> Result<()> {
        // A graph's replays change the state in its own context alone.
        let is_freed = self.freed.is_some() && self.mark.is_none();
        let state = if is_freed { Record::FREED } else { self.live_state() };
        shadow.insert(entered, self.extent.outer(), Record { state, ..self.record() })?;
        let mut parts = parts.overlapping(self.extent.outer());
        parts.try_for_each(|part| shadow.insert(entered, part.range.clone(), part.record(self)))
    }
}

#[derive(Default)]
pub(super) struct Table {
    allocations: FxHashMap<u64, Allocation>,
    /// Ids, by the start of the left redzone. No two allocations overlap.
    starts: BTreeMap<u64, u64>,
    shadows: Vec<(Arc<Context>, Shadow)>,
    pub parts: Parts,
    history: VecDeque<Allocation>,
    last_id: u64,
    /// The ids of freed allocations, oldest first. One may have been removed since.
    pub quarantine: VecDeque<u64>,
    pub quarantined_bytes: u64,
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
        let id = self.at(address)?.id;
        self.allocations.get_mut(&id)
    }

    pub fn overlapping(&self, range: Range<u64>) -> impl Iterator<Item = &Allocation> {
        let before_end = self.starts.range(..range.end).rev().map(|(_, id)| &self.allocations[id]);
        before_end.take_while(move |allocation| allocation.extent.outer().end > range.start)
    }

    /// The allocation with this id, if it is live or in quarantine.
    pub fn held(&self, id: u64) -> Option<&Allocation> {
        self.allocations.get(&id)
    }

    pub fn held_mut(&mut self, id: u64) -> Option<&mut Allocation> {
        self.allocations.get_mut(&id)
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
        for stale in self.overlapping(range.clone()).map(|stale| stale.id).collect::<Vec<_>>() {
            self.remove(stale);
        }
        self.last_id += 1;
        allocation.id = self.last_id;
        let record = allocation.record();
        self.starts.insert(range.start, record.id);
        let entered = self.shadows.iter_mut().try_for_each(|(context, shadow)| {
            let entered = context.enter()?;
            if allocation.is_seen_by(&entered) { shadow.insert(&entered, range.clone(), record) } else { Ok(()) }
        });
        self.allocations.insert(record.id, allocation);
        entered.map(|()| record.id).inspect_err(|_| drop(self.remove(record.id)))
    }

    /// Takes an allocation out. A shadow that cannot be written is in a ruined context, where no kernel reads it.
    pub fn remove(&mut self, id: u64) -> Option<Allocation> {
        let allocation = self.allocations.remove(&id)?;
        self.starts.remove(&allocation.extent.outer_base);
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
        let repaint = self.parts.edit(block, range, &mut self.last_id, edit);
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
