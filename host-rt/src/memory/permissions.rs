//! Which allocations and pieces a kernel may read, write or update atomically, as NVTX's permissions declare it.
//!
//! Permissions hold for a launch, but kernels find them in the records of their context's shadow. So a launch that needs
//! other records than the one before it first waits for the device, and then rewrites them. A restricted record has no
//! bounds, so each access to it goes to the device runtime's check.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Weak};
use std::thread::{self, ThreadId};

use parking_lot::{Mutex, MutexGuard};
use ptxsan_abi::shadow::Record;
use ptxsan_driver::{CUdevice, CUstream};
use rustc_hash::FxHashMap;

use super::segments::Piece;
use super::table::Table;
use super::{Allocation, Allocations, Captures, Memory, Owner, Pools};
use crate::context::{Context, StreamKey};
use crate::error::Result;
use crate::report::{Gap, Reporter};

/// A set of operations, in NVTX's bits: 1 to read, 2 to write, 4 for atomics.
pub type Operations = u8;
const ALL: Operations = 7;

/// Whose launches a set of permissions is for. The later ones overrule the earlier.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Scope {
    /// All.
    Process,
    /// Those on one device.
    Device(CUdevice),
    /// Those on the streams to which the object with this handle is bound.
    Object(usize),
}

/// The id of an allocation, and the address of a [`Piece`] of it or 0.
type Region = (u64, usize);

#[derive(Clone, Default)]
struct Rules {
    /// What each region allows. The pointer keeps another piece from getting the same address.
    regions: BTreeMap<Region, (Operations, Option<Weak<Piece>>)>,
    /// What the other memory of a device allows; with `None`, of any device.
    peers: BTreeMap<Option<CUdevice>, Operations>,
    /// What only `regions` can allow.
    excluded: Operations,
}

impl Rules {
    /// For the innermost of `pieces` that has a rule, or else for their block.
    fn assigned(&self, block: &Allocation, pieces: &[usize]) -> Option<Operations> {
        pieces.iter().chain(&[0]).find_map(|&piece| Some(self.regions.get(&(block.id, piece))?.0))
    }

    fn by_device(&self, block: &Allocation) -> Option<Operations> {
        let rule = self.peers.get(&Some(block.context.ordinal())).or(self.peers.get(&None));
        rule.copied().filter(|_| block.extent.memory == Memory::Device)
    }

    fn forget_freed(&mut self, table: &Table) {
        self.regions.retain(|&(block, _), (_, piece)| {
            table.get(block).is_some() && piece.as_ref().is_none_or(|piece| piece.strong_count() > 0)
        });
    }
}

/// An object's rules, as they were when a thread bound it.
struct Binding {
    object: usize,
    thread: ThreadId,
    /// That of the thread's next launch.
    stream: Option<StreamKey>,
    rules: Rules,
}

/// All that the program has declared. A launch holds it until it is queued.
#[derive(Default)]
pub(crate) struct Declared {
    scopes: BTreeMap<Scope, Rules>,
    bindings: Vec<Binding>,
}

/// Keeps the program's permissions, and gives each launch its own.
pub struct Permissions {
    allocations: Arc<Allocations>,
    captures: Arc<Captures>,
    reporter: Arc<Reporter>,
    is_used: AtomicBool,
    declared: Mutex<Declared>,
}

impl Permissions {
    pub(crate) fn new(allocations: Arc<Allocations>, captures: Arc<Captures>, reporter: Arc<Reporter>) -> Self {
        Self { allocations, captures, reporter, is_used: false.into(), declared: Mutex::default() }
    }

    fn edit(&self, scope: Scope, edit: impl FnOnce(&mut Rules)) {
        self.is_used.store(true, Ordering::Release);
        edit(self.declared.lock().scopes.entry(scope).or_default());
    }

    /// Has the innermost piece or the allocation that starts at `address` allow these operations; with `None`, as if
    /// nothing had been assigned to it.
    pub fn assign(&self, scope: Scope, address: u64, allowed: Option<Operations>) {
        let table = self.allocations.lock();
        let piece = table.piece_at(address).map(Arc::downgrade);
        let block = table.at(address).filter(|block| can_restrict(block));
        let block = block.filter(|block| piece.is_some() || block.extent.base == address).map(|block| block.id);
        drop(table);
        let Some(block) = block else { return self.cannot_assign() };
        let region = (block, piece.as_ref().map_or(0, |piece| piece.as_ptr().addr()));
        self.edit(scope, |rules| match allowed {
            Some(allowed) => drop(rules.regions.insert(region, (allowed, piece))),
            None => drop(rules.regions.remove(&region)),
        });
    }

    /// Has the summary say that some region's permissions are not enforced.
    pub fn cannot_assign(&self) {
        self.reporter.note_gap(Gap::PermissionsOfUnknownRegion);
    }

    /// Sets what a device's memory allows where nothing is assigned; with `None`, that of every device.
    pub fn set_peer_access(&self, scope: Scope, peer: Option<CUdevice>, allowed: Operations) {
        self.edit(scope, |rules| {
            rules.peers.retain(|_, _| peer.is_some());
            rules.peers.insert(peer, allowed);
        });
    }

    /// Makes an object, under which the `excluded` operations are allowed only where it assigns them.
    pub fn create(&self, object: usize, excluded: Operations) {
        self.edit(Scope::Object(object), |rules| *rules = Rules { excluded, ..Rules::default() });
    }

    /// Takes back all that was assigned.
    pub fn reset(&self, scope: Scope) {
        self.edit(scope, |rules| *rules = Rules { excluded: rules.excluded, ..Rules::default() });
    }

    /// Unbinds an object, and forgets it.
    pub fn destroy(&self, object: usize) {
        let declared = &mut *self.declared.lock();
        declared.scopes.remove(&Scope::Object(object));
        declared.bindings.retain(|binding| binding.object != object);
    }

    /// Binds an object to the stream of this thread's next launch, and excludes more operations there.
    pub fn bind(&self, object: usize, excluded: Operations) {
        let (declared, thread) = (&mut *self.declared.lock(), thread::current().id());
        let Some(rules) = declared.scopes.get(&Scope::Object(object)) else { return };
        let rules = Rules { excluded: rules.excluded | excluded, ..rules.clone() };
        declared.bindings.retain(|binding| binding.thread != thread || binding.stream.is_some());
        declared.bindings.push(Binding { object, thread, stream: None, rules });
    }

    /// Unbinds all that this thread has bound.
    pub fn unbind(&self) {
        self.declared.lock().bindings.retain(|binding| binding.thread != thread::current().id());
    }

    /// Readies the context's shadow for a launch on `stream`. Keep the result until the launch is queued.
    pub(crate) fn apply(
        &self,
        context: &Arc<Context>,
        stream: CUstream,
        pools: &Pools,
    ) -> Option<MutexGuard<'_, Declared>> {
        let mut declared = self.is_used.load(Ordering::Acquire).then(|| self.declared.lock())?;
        let stream = StreamKey::new(stream);
        declared.settle_binding(stream);
        let is_current = {
            let table = self.allocations.lock();
            declared.scopes.values_mut().for_each(|rules| rules.forget_freed(&table));
            table.shadow_of(context).is_none_or(|shadow| shadow.denied == declared.denied(&table, context, stream))
        };
        if !is_current {
            let is_idle = !self.captures.any() && pools.wait_until_idle();
            let table = &mut *self.allocations.lock();
            let wanted = declared.denied(table, context, stream);
            // Writing fails only after a sticky error, when no kernel runs any more.
            if table.deny(context, wanted, is_idle).is_ok_and(|is_whole| !is_whole) {
                self.reporter.note_gap(Gap::PermissionsWhileBusy);
            }
        }
        Some(declared)
    }
}

/// A kernel does not look a variable up, and a graph writes the state of its own allocations.
fn can_restrict(block: &Allocation) -> bool {
    block.freed.is_none() && block.graph_state.is_none() && !matches!(block.extent.owner, Owner::Module | Owner::Driver)
}

impl Declared {
    /// Gives this thread's new binding, if it has one, its stream.
    fn settle_binding(&mut self, stream: StreamKey) {
        let is_new = |binding: &Binding| binding.stream.is_none() && binding.thread == thread::current().id();
        if let Some(new) = self.bindings.iter().position(is_new).map(|index| self.bindings.remove(index)) {
            self.bindings.retain(|binding| binding.stream != Some(stream));
            self.bindings.push(Binding { stream: Some(stream), ..new });
        }
    }

    /// By the id of each restricted record, the operations that a launch may not do there.
    fn denied(&self, table: &Table, context: &Context, stream: StreamKey) -> FxHashMap<u64, Operations> {
        let bound = self.bindings.iter().find(|binding| binding.stream == Some(stream)).map(|binding| &binding.rules);
        let wider = [Scope::Device(context.ordinal()), Scope::Process].map(|scope| self.scopes.get(&scope));
        let all = || bound.into_iter().chain(wider.into_iter().flatten());
        let allowed = |block: &Allocation, pieces: &[usize]| {
            bound.and_then(|rules| rules.assigned(block, pieces)).unwrap_or_else(|| {
                let assigned = all().find_map(|rules| rules.assigned(block, pieces));
                let inherited = assigned.or_else(|| all().find_map(|rules| rules.by_device(block)));
                inherited.unwrap_or(ALL) & !bound.map_or(0, |rules| rules.excluded)
            })
        };

        let blocks: BTreeSet<u64> = match all().any(|rules| rules.excluded != 0 || !rules.peers.is_empty()) {
            true => table.overlapping(0..u64::MAX).map(|block| block.id).collect(),
            false => all().flat_map(|rules| rules.regions.keys().map(|&(block, _)| block)).collect(),
        };
        let mut denied = FxHashMap::default();
        for block in blocks.into_iter().filter_map(|id| table.get(id)).filter(|block| can_restrict(block)) {
            denied.insert(block.id, ALL & !allowed(block, &[]));
            for segment in table.segments.overlapping(block.extent.bytes()).filter(|segment| segment.is_usable()) {
                let pieces = Vec::from_iter(segment.pieces().map(|piece| Arc::as_ptr(piece).addr()));
                denied.insert(segment.id, ALL & !allowed(block, &pieces));
            }
        }
        denied.retain(|_, operations| *operations != 0);
        denied
    }
}

impl Table {
    /// The state of a usable record, without its restrictions.
    fn live_state_of(&self, id: u64) -> Option<u64> {
        let segment = self.segments.by_id(id);
        let block = self.get(segment.map_or(id, |segment| segment.block)).filter(|block| can_restrict(block))?;
        Some(segment.map_or(block.live_state(), |segment| segment.record(block).state))
    }

    /// Has the context's records deny what is `wanted`, and says whether they all do. If kernels may still be running,
    /// none denies more than it did.
    fn deny(&mut self, context: &Arc<Context>, mut wanted: FxHashMap<u64, Operations>, is_idle: bool) -> Result<bool> {
        let Some(shadow) = self.shadow_of(context) else { return Ok(true) };
        let (entered, mut is_whole) = (context.enter()?, true);
        for id in BTreeSet::from_iter(wanted.keys().chain(shadow.denied.keys()).copied()) {
            let [old, asked] = [&shadow.denied, &wanted].map(|denied| denied.get(&id).copied().unwrap_or(0));
            let new = if is_idle { asked } else { asked & old };
            is_whole &= new == asked;
            wanted.insert(id, new);
            if let Some(state) = self.live_state_of(id).filter(|_| new != old) {
                shadow.set_state(&entered, id, state | u64::from(new) << Record::DENIED_SHIFT)?;
            }
        }
        wanted.retain(|_, operations| *operations != 0);
        if let Some(shadow) = self.shadow_of_mut(context) {
            shadow.denied = wanted;
        }
        Ok(is_whole)
    }
}
