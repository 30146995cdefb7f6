//! Builds the parts that a process has once, and runs the few operations that involve several of them.

use std::sync::Arc;
use std::sync::atomic::AtomicBool;

use ptxsan_driver::Driver;

use crate::descriptors::Descriptors;
use crate::error::{Error, Result};
use crate::memory::{
    Allocations, ArenaDetector, Captures, FreeWith, Freed, Heap, HostChecks, Owner, Permissions, Pools, Quarantine,
    QueuedCopies,
};
use crate::observation::Observation;
use crate::order::StreamOrder;
use crate::races::RaceDetector;
use crate::report::Reporter;
use crate::settings::Settings;
use crate::stack::Stack;
use crate::tool::Tool;

/// The checks of one process, or of one library device, over all contexts of one driver.
pub struct Runtime {
    /// The driver that does the real work.
    pub driver: Arc<Driver>,
    /// The user's choices. Each part is given only the values that it needs.
    pub settings: Settings,
    /// Where findings go.
    pub reporter: Arc<Reporter>,
    /// What is allocated where.
    pub allocations: Arc<Allocations>,
    /// Freed memory.
    pub quarantine: Arc<Quarantine>,
    /// The allocator.
    pub heap: Heap,
    /// The pieces that the program's pools declare.
    pub pools: Pools,
    /// What the program lets its kernels do with each allocation.
    pub permissions: Permissions,
    /// The checks of host calls, and for leaks.
    pub checks: Arc<HostChecks>,
    /// What happens before what.
    pub order: Arc<StreamOrder>,
    /// The checks of stream-ordered memory.
    pub races: RaceDetector,
    /// The checks for data races, misused barriers and unwritten values, which the CPU device makes.
    pub observation: Observation,
    /// The check of the host against its queued copies.
    pub queued_copies: Arc<QueuedCopies>,
    /// The memory behind tensor maps, textures and surfaces.
    pub descriptors: Descriptors,
    /// Whether the program has made a conditional node. The driver does not lead from such a node to those in its body.
    pub has_conditional_nodes: AtomicBool,
    pub(crate) arenas: ArenaDetector,
    captures: Arc<Captures>,
}

impl Runtime {
    /// It makes no call to the driver.
    pub fn new(driver: Arc<Driver>, settings: Settings, reporter: Arc<Reporter>) -> Result<Arc<Self>> {
        settings.validate()?;
        let Settings { padding, recover, .. } = settings;
        let (captures, order) = (Arc::<Captures>::default(), Arc::<StreamOrder>::default());
        let allocations = Arc::new(Allocations::new(padding));
        let quarantine = Arc::new(Quarantine::new(allocations.clone(), captures.clone(), reporter.clone(), settings));
        let checks = Arc::new(HostChecks::new(allocations.clone(), driver.clone(), reporter.clone()));
        let unwrites = reporter.tools().contains(&Tool::Initcheck);
        Ok(Arc::new(Self {
            heap: Heap::new(allocations.clone(), quarantine.clone(), captures.clone(), padding, unwrites),
            pools: Pools::new(allocations.clone(), captures.clone(), reporter.clone()),
            permissions: Permissions::new(allocations.clone(), captures.clone(), reporter.clone()),
            races: RaceDetector::new(allocations.clone(), checks.clone(), order.clone(), reporter.clone(), recover),
            arenas: ArenaDetector::new(allocations.clone(), reporter.clone()),
            observation: Observation::new(driver.clone(), allocations.clone(), reporter.clone()),
            queued_copies: Arc::new(QueuedCopies::new(allocations.clone(), reporter.clone())),
            descriptors: Descriptors::default(),
            has_conditional_nodes: false.into(),
            driver,
            settings,
            reporter,
            allocations,
            quarantine,
            checks,
            order,
            captures,
        }))
    }

    /// Frees as `cuMemFree` does, which waits for the context's work. A bad free is reported, and is an error.
    pub fn free(&self, address: u64, with: FreeWith, stack: Stack) -> Result<Freed> {
        let Some(allocation) = self.checks.begin_free(address, with, stack)? else {
            return Ok(Freed::of_unknown(address));
        };
        self.races.note_synchronous_free(&allocation);
        self.heap.free(&allocation).map(|()| Freed::Done)
    }

    /// Checks a free that can no longer reach the driver, since the process is ending. Its memory is then no leak.
    pub fn free_at_exit(&self, address: u64, with: FreeWith, stack: Stack) -> Result<()> {
        // Where the objects in such memory begin is unknown.
        if self.allocations.find(address).is_some_and(|extent| extent.owner == Owner::Unbounded) {
            return Ok(());
        }
        self.checks.begin_free(address, with, stack).map(drop)
    }

    /// Marks a registered range as freed. It stays so until it is registered again, or leaves the quarantine.
    pub fn unregister(&self, address: u64, stack: Stack) -> Result<()> {
        let allocation = self.checks.begin_free(address, FreeWith::Unregister, stack)?;
        self.heap.unregister(&allocation.ok_or_else(|| Error::Invalid(format!("{address:#x} is not registered")))?)
    }

    /// Has bytes count as written from the end of the work that is queued, which might yet store unwritten values there.
    pub fn mark_initialized(&self, address: u64, size: u64) {
        if self.reporter.tools().contains(&Tool::Initcheck) {
            if !self.captures.any() && self.pools.may_call_the_driver() {
                self.pools.wait_until_idle();
            }
            self.observation.mark_written(address, size, true);
        }
    }

    /// Whether any stream is being captured. Nothing may then wait for a whole context.
    pub fn is_capturing(&self) -> bool {
        self.captures.any()
    }

    /// A stream capture begins, or has ended.
    pub fn set_capturing(&self, begins: bool) {
        self.captures.count(begins);
        self.heap.finish_deferred_frees();
    }

    /// Has the host's uses of freed pinned and managed memory reported, and its races with queued copies, for one runtime of
    /// the process. `conclude` gets the outcome of each use after free; if it returns, the access goes ahead.
    pub fn check_host_accesses(&self, conclude: fn(Result<()>)) {
        let (checks, finds_races) = (self.checks.clone(), self.reporter.tools().contains(&Tool::Racecheck));
        self.quarantine.watch_host_accesses(
            finds_races.then(|| self.queued_copies.clone()),
            move |address, access, stack| {
                conclude(checks.report_host_access(address, access, stack));
            },
        );
    }
}
