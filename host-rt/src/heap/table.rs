//! The allocations by address and by id, kept in step with the shadow of every context.

use std::collections::{BTreeMap, VecDeque};
use std::ops::Range;
use std::sync::Arc;

use ptxsan_abi::shadow::Record;
use rustc_hash::FxHashMap;

use super::{Extent, Memory, Owner};
use crate::shadow::Shadow;
use crate::{Context, Object, Result, Stack};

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
}

impl Allocation {
    pub fn new(context: &Arc<Context>, extent: Extent, allocated: Stack) -> Self {
        let context = context.clone();
        Self { id: 0, extent, context, name: None, allocated, freed: None, view: None, leak_reported: false }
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

    fn record(&self) -> Record {
        let state = if self.extent.owner == Owner::Piece { Record::PIECE } else { Record::LIVE };
        Record { base: self.extent.base, size: self.extent.size, id: self.id, state }
    }
}

#[derive(Default)]
pub(super) struct Table {
    allocations: FxHashMap<u64, Allocation>,
    /// Ids, by the start of the left redzone. No two allocations overlap.
    starts: BTreeMap<u64, u64>,
    shadows: Vec<(Arc<Context>, Shadow)>,
    history: VecDeque<Allocation>,
    last_id: u64,
    /// The ids of freed allocations, oldest first. One may have been removed since.
    pub quarantine: VecDeque<u64>,
    pub quarantined_bytes: u64,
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

    pub fn by_id(&self, id: u64) -> Option<&Allocation> {
        self.held(id).or_else(|| self.history.iter().find(|allocation| allocation.id == id))
    }

    pub fn released_at(&self, address: u64) -> Option<&Allocation> {
        let held = |old: &&Allocation| old.extent.owner == Owner::Heap && old.extent.outer().contains(&address);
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
        self.allocations.insert(record.id, allocation);
        let mut shadows = self.shadows.iter_mut();
        let entered = shadows.try_for_each(|(context, shadow)| shadow.insert(&context.enter()?, range.clone(), record));
        entered.map(|()| record.id).inspect_err(|_| drop(self.remove(record.id)))
    }

    /// Takes an allocation out. A shadow that cannot be written is in a ruined context, where no kernel reads it.
    pub fn remove(&mut self, id: u64) -> Option<Allocation> {
        let allocation = self.allocations.remove(&id)?;
        self.starts.remove(&allocation.extent.outer_base);
        for (context, shadow) in &mut self.shadows {
            let _ = context.enter().and_then(|entered| shadow.remove(&entered, allocation.extent.outer(), id));
        }
        if let Some(view) = allocation.view {
            self.remove(view);
        }
        if allocation.freed.is_some() && allocation.extent.owner == Owner::Heap {
            self.quarantined_bytes -= allocation.extent.outer_size;
        }
        if self.history.len() == HISTORY {
            self.history.pop_front();
        }
        self.history.push_back(allocation.clone());
        Some(allocation)
    }

    /// Marks the allocation as freed in every shadow.
    pub fn poison(&self, allocation: &Allocation) -> Result<()> {
        self.shadows.iter().try_for_each(|(context, shadow)| {
            let entered = context.enter()?;
            [allocation.id].into_iter().chain(allocation.view).try_for_each(|id| shadow.poison(&entered, id))
        })
    }

    /// Where the state of an allocation's record lies in this context's shadow.
    pub fn state_address(&self, context: &Arc<Context>, id: u64) -> Option<u64> {
        self.shadows.iter().find(|(other, _)| Arc::ptr_eq(other, context))?.1.state_address(id)
    }

    pub fn join(&mut self, context: &Arc<Context>) -> Result<u64> {
        let entered = context.enter()?;
        let mut shadow = Shadow::new(&entered)?;
        for allocation in self.allocations.values() {
            let state = allocation.freed.as_ref().map_or(allocation.record().state, |_| Record::FREED);
            shadow.insert(&entered, allocation.extent.outer(), Record { state, ..allocation.record() })?;
        }
        let root = shadow.root();
        self.shadows.push((context.clone(), shadow));
        Ok(root)
    }

    /// Takes out the context's allocations and its shadow, whose device memory is returned too.
    pub fn leave(&mut self, context: &Arc<Context>) -> (Vec<Allocation>, Vec<u64>) {
        let own = self.shadows.extract_if(.., |(other, _)| Arc::ptr_eq(other, context));
        let chunks = own.flat_map(|(_, shadow)| shadow.chunks().to_vec()).collect();
        let ids: Vec<u64> = self.all_mut().filter(|one| Arc::ptr_eq(&one.context, context)).map(|one| one.id).collect();
        (ids.into_iter().filter_map(|id| self.remove(id)).collect(), chunks)
    }
}
