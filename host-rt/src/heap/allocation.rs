//! What the host knows of one allocation, and how reports and shadows show it.

use std::sync::Arc;

use ptxsan_abi::shadow::Record;
use ptxsan_driver::{CUpointer_attribute, CUresult};

use super::parts::Parts;
use super::{Extent, Memory, Owner};
use crate::order::Lifetime;
use crate::shadow::Shadow;
use crate::{Context, Entered, Object, Result, Stack};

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
    /// Whether the summary has it as a pool that declares no pieces.
    pub is_named_as_arena: bool,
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
            is_named_as_arena: false,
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

    pub(super) fn record(&self) -> Record {
        let state = if self.extent.owner == Owner::Driver { Record::FREED } else { self.live_state() };
        Record { base: self.extent.base, size: self.extent.size, id: self.id, state }
    }

    /// Whether the entered context's kernels may touch it. For another device's memory, that is the driver's to say.
    pub(super) fn is_seen_by(&self, entered: &Entered) -> bool {
        let Extent { owner: Owner::Heap, memory: Memory::Device, outer_base, .. } = self.extent else { return true };
        let (mut view, attribute) = (0u64, CUpointer_attribute::DEVICE_POINTER);
        // SAFETY: this attribute is a device address.
        let mut ask =
            || unsafe { entered.driver().cuPointerGetAttribute((&raw mut view).cast(), attribute, outer_base) };
        self.is_pooled || entered.ordinal() == self.context.ordinal() || ask() != CUresult::INVALID_VALUE
    }

    /// Enters it in a shadow as it is now, with its parts.
    pub(super) fn show(&self, entered: &Entered, shadow: &mut Shadow, parts: &Parts) -> Result<()> {
        // A graph's replays change the state in its own context alone.
        let is_freed = self.freed.is_some() && self.mark.is_none();
        let state = if is_freed { Record::FREED } else { self.live_state() };
        shadow.insert(entered, self.extent.outer(), Record { state, ..self.record() })?;
        let mut parts = parts.overlapping(self.extent.outer());
        parts.try_for_each(|part| shadow.insert(entered, part.range.clone(), part.record(self)))
    }
}
