//! What is kept of a launch, a copy or a fill, for as long as a later access may race with it.

use std::sync::Arc;

use parking_lot::Mutex;
use ptxsan_driver::{Bytes, Effect, KernelThread, Operation, ThreadLocation};
use ptxsan_executor::observer::{Location, Place};
use ptxsan_executor::{Module, coordinates};
use rustc_hash::FxHashMap;

use crate::clock::{Clock, Epoch};
use crate::record::address_of;

/// A job that is about to run.
#[derive(Clone, Default)]
pub struct Work {
    /// Names its stream, or its branch of a graph. Jobs with the same slot must happen one after another.
    pub slot: u64,
    /// All that happens before it. Running the job adds the job itself.
    pub clock: Clock,
    /// Findings name the job by this.
    pub tag: u64,
    /// The bits of `ptxsanObserveWork`.
    pub checks: u32,
}

/// A kernel, and the shape of its launch.
#[derive(Clone)]
pub struct Kernel {
    /// Its module.
    pub module: Arc<Module>,
    /// Its index there.
    pub index: usize,
    /// Blocks in the grid.
    pub grid: [u32; 3],
    /// Threads in a block.
    pub block: [u32; 3],
    /// Blocks in a cluster.
    pub cluster: [u32; 3],
    /// Bytes of dynamic shared memory.
    pub dynamic_shared: u32,
}

/// An instruction with the calls that led to it, by its number in a launch.
pub(crate) type SiteId = u32;

/// What a site does, as far as reports tell that apart.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Role {
    Access(Effect),
    /// `mbarrier.init`
    MbarrierInit,
    MbarrierUse,
    Other,
}

pub(crate) struct Site {
    pub lines: Vec<u32>,
    pub role: Role,
    size: u32,
    /// Whether it is a load that a compare-and-swap of the same thread has followed, on the same bytes.
    pub seeds_a_loop: bool,
}

#[derive(Default)]
pub(crate) struct Sites {
    pub list: Vec<Site>,
    ids: FxHashMap<u64, SiteId>,
}

impl Sites {
    /// Differs from site to site, but for a collision among the ways to one instruction.
    #[inline]
    pub fn key(place: Place<'_>, role: Role) -> u64 {
        let role = match role {
            Role::Access(effect) => effect as u64,
            _ => 3,
        };
        let calls =
            place.calls.iter().fold(0u64, |hash, &line| (hash ^ u64::from(line)).wrapping_mul(0x9e37_79b9_7f4a_7c15));
        calls >> 34 << 34 | role << 32 | u64::from(place.line)
    }

    pub fn id(&mut self, place: Place<'_>, role: Role, size: u32) -> SiteId {
        *self.ids.entry(Self::key(place, role)).or_insert_with(|| {
            let lines = [&[place.line], place.calls].concat();
            self.list.push(Site { lines, role, size, seeds_a_loop: false });
            self.list.len() as SiteId - 1
        })
    }
}

/// The sites of a copy or a fill.
pub(crate) const TRANSFER_READ: SiteId = 0;
pub(crate) const TRANSFER_WRITE: SiteId = 1;

pub(crate) enum JobKind {
    Launch(Kernel, Mutex<Sites>),
    /// With its count of bytes.
    Transfer(u64),
}

pub(crate) struct Job {
    pub epoch: Epoch,
    pub tag: u64,
    pub kind: JobKind,
}

/// One thread at one site; or one side of a copy.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Party {
    pub job: u32,
    pub block: u32,
    /// Its linear index in the block.
    pub thread: u32,
    pub site: SiteId,
}

impl Kernel {
    pub(crate) fn threads_per_block(&self) -> u32 {
        self.block.iter().product()
    }

    pub(crate) fn blocks_per_cluster(&self) -> u32 {
        self.cluster.iter().product()
    }

    /// A thread, by the linear indices of its block and of itself, at these lines.
    pub(crate) fn thread(&self, block: u32, thread: u32, lines: Vec<u32>) -> KernelThread {
        KernelThread {
            module: Arc::as_ptr(&self.module) as u64,
            symbol: self.module.kernels()[self.index].name.clone(),
            at: ThreadLocation { block: self.block_id(block), thread: coordinates(thread.into(), self.block), lines },
        }
    }

    pub(crate) fn bytes(&self, location: Location) -> Bytes {
        match location {
            Location::Global(address) => Bytes { is_global: true, address, variable: None, block: None },
            Location::Shared { offset, .. } => {
                let found = self.module.shared_variable(self.index, self.dynamic_shared, offset);
                let variable = found.map(|(name, bytes)| (name.into(), bytes.start.into(), bytes.len() as u64));
                Bytes { is_global: false, address: offset.into(), variable, block: None }
            }
        }
    }

    fn block_id(&self, index: u32) -> [u32; 3] {
        let (clusters, size) = ([0, 1, 2].map(|axis| self.grid[axis] / self.cluster[axis]), self.blocks_per_cluster());
        let (outer, inner) =
            (coordinates((index / size).into(), clusters), coordinates((index % size).into(), self.cluster));
        [0, 1, 2].map(|axis| outer[axis] * self.cluster[axis] + inner[axis])
    }
}

impl Job {
    pub fn kernel(&self) -> Option<&Kernel> {
        if let JobKind::Launch(kernel, _) = &self.kind { Some(kernel) } else { None }
    }

    /// What `read` makes of one of a launch's sites.
    pub fn site<T>(&self, site: SiteId, read: impl FnOnce(&mut Site) -> T) -> Option<T> {
        let JobKind::Launch(_, sites) = &self.kind else { return None };
        sites.lock().list.get_mut(site as usize).map(read)
    }

    pub fn operation(&self, party: Party) -> Operation {
        let (access, thread) = match &self.kind {
            JobKind::Transfer(size) => {
                (Some((if party.site == TRANSFER_WRITE { Effect::Write } else { Effect::Read }, *size)), None)
            }
            JobKind::Launch(kernel, sites) => {
                let Site { lines, role, size, .. } = &sites.lock().list[party.site as usize];
                let thread = kernel.thread(party.block, party.thread, lines.clone());
                let effect = match role {
                    Role::Access(effect) => Some(*effect),
                    Role::MbarrierInit => Some(Effect::Write),
                    Role::MbarrierUse => Some(Effect::Atomic),
                    Role::Other => None,
                };
                (effect.map(|effect| (effect, u64::from(*size))), Some(thread))
            }
        };
        Operation { tag: self.tag, access, thread }
    }

    pub fn bytes(&self, location: Location) -> Bytes {
        match (self.kernel(), location) {
            (Some(kernel), _) => kernel.bytes(location),
            (None, _) => Bytes { is_global: true, address: address_of(location), variable: None, block: None },
        }
    }
}
