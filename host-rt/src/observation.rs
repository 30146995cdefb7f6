//! Has the CPU device observe the program's work, and turns what it finds into reports.
//!
//! The device knows lines of PTX and addresses. It names work by a tag, which stands for the host stack that submitted it.

use std::cmp::Reverse;
use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;

use parking_lot::Mutex;
use ptxsan_driver::{
    Bytes, DeviceFault, DeviceFinding, Distance, Driver, Effect, KernelThread, OBSERVE_BARRIERS, OBSERVE_UNWRITTEN,
    Operation, Problem, ThreadLocation, Unwritten, UnwrittenUse,
};
use rustc_hash::FxHashMap;

use crate::finding::{Access, Frame, Help, Kind, Note, Object, Other, Report, Space, first_user_frame, short_place};
use crate::memory::Allocations;
use crate::names::{Name, variable_name};
use crate::report::{Gap, Reporter, SourceLines, describe_deadlock};
use crate::stack::Stack;

/// What is observed in one process.
pub struct Observation {
    driver: Arc<Driver>,
    allocations: Arc<Allocations>,
    reporter: Arc<Reporter>,
    /// The bits of `ptxsanObserveWork`.
    checks: u32,
    hasher: RandomState,
    stacks: Mutex<FxHashMap<u64, Stack>>,
}

/// While it lives, the work that this thread submits is observed.
pub struct Observing<'a>(&'a Driver);

impl Drop for Observing<'_> {
    fn drop(&mut self) {
        self.0.observe_work(0, 0);
    }
}

/// By the device's name for a module, the frames of its lines.
pub(crate) type Modules = FxHashMap<u64, SourceLines>;

impl Observation {
    pub(crate) fn new(driver: Arc<Driver>, allocations: Arc<Allocations>, reporter: Arc<Reporter>) -> Self {
        let checks = reporter.tools().iter().fold(0, |checks, tool| checks | tool.observed());
        Self { driver, allocations, reporter, checks, hasher: RandomState::new(), stacks: Mutex::default() }
    }

    pub(crate) fn is_on(&self) -> bool {
        self.checks != 0
    }

    /// Call it before the program's work is submitted from `stack`.
    pub fn observe(&self, stack: impl FnOnce() -> Stack) -> Option<Observing<'_>> {
        let stack = self.is_on().then(stack)?;
        let tag = self.hasher.hash_one(stack.key());
        self.stacks.lock().entry(tag).or_insert(stack);
        self.driver.observe_work(tag, self.checks);
        Some(Observing(&self.driver))
    }

    /// Has these bytes count as written, or as unwritten, which also overwrites them. No work may be using them.
    pub fn mark_written(&self, address: u64, size: u64, is_written: bool) {
        if self.checks & OBSERVE_UNWRITTEN != 0 {
            self.driver.set_unwritten(address, size, !is_written);
        }
    }

    /// Whether any of these bytes is unwritten, or was computed from such.
    pub fn has_unwritten(&self, address: u64, size: u64) -> bool {
        self.checks & OBSERVE_UNWRITTEN != 0 && self.driver.count_unwritten(address, size).0 > 0
    }

    fn stack(&self, tag: u64) -> Stack {
        self.stacks.lock().get(&tag).cloned().unwrap_or_default()
    }

    fn in_kernel(&self, tag: u64, symbol: &str, at: &ThreadLocation, frames: Vec<Frame>) -> Other {
        let name = Name::of_variant(symbol);
        Other {
            kernel: Some(name.signature.clone()),
            block: Some(at.block),
            thread: Some(at.thread),
            launched: self.stack(tag).frames_launching(Some(&name)),
            kernel_name: Some(name),
            ..Other::on_host(Access::None, 0, frames)
        }
    }

    fn side(&self, Operation { tag, access, thread }: &Operation, modules: &Modules) -> Other {
        let (access, size) = match *access {
            Some((Effect::Read, size)) => (Access::Read, size),
            Some((Effect::Write, size)) => (Access::Write, size),
            Some((Effect::Atomic, size)) => (Access::Atomic, size),
            None => (Access::None, 0),
        };
        match thread {
            Some(KernelThread { module, symbol, at }) => {
                Other { access, size, ..self.in_kernel(*tag, symbol, at, modules[module].frames(&at.lines)) }
            }
            None => Other::on_host(access, size, self.stack(*tag).frames()),
        }
    }

    fn object(
        &self,
        Bytes { is_global, address, variable, block }: &Bytes,
        modules: &Modules,
    ) -> (Space, Option<Object>) {
        if let Some((malloc, start, size)) = block.as_deref() {
            let (offset, allocated) = ((address - start) as i64, self.side(malloc, modules).frames);
            return (Space::Global, Some(Object { size: *size, offset, allocated, ..Object::default() }));
        }
        if !is_global {
            let object = variable.as_ref().map(|(symbol, start, size)| Object {
                name: (!symbol.starts_with("__ptxsan")).then(|| variable_name(symbol)),
                size: *size,
                offset: (address - start) as i64,
                ..Object::default()
            });
            return (Space::Shared, object);
        }
        let Some(allocation) = self.allocations.innermost_at(*address) else { return (Space::Global, None) };
        (allocation.extent.space(), Some(Object { freed: Vec::new(), ..allocation.object(*address) }))
    }

    /// The reports, with those of one bug merged. `ptx` gives a module's text, and `original` knows the user's line for a
    /// line of it.
    pub(crate) fn decode(
        &self,
        findings: &[DeviceFinding],
        modules: &mut Modules,
        ptx: impl Fn(u64) -> String,
        original: &dyn Fn(u32) -> Option<u32>,
    ) -> Vec<Report> {
        let mut wanted = FxHashMap::<u64, Vec<u32>>::default();
        for finding in findings {
            let malloc = finding.memory.iter().flat_map(|it| &it.block).map(|it| &it.0);
            for thread in
                finding.other.iter().chain([&finding.operation]).chain(malloc).filter_map(|it| it.thread.as_ref())
            {
                wanted.entry(thread.module).or_default().extend(&thread.at.lines);
            }
            let own = finding.operation.thread.iter();
            own.for_each(|thread| wanted.entry(thread.module).or_default().extend(&finding.last_barrier));
        }
        wanted
            .into_iter()
            .for_each(|(module, lines)| modules.entry(module).or_default().add(|| ptx(module), lines, original));

        let report = |finding: &DeviceFinding| Some((self.report(finding, modules)?, finding.problem.distance()));
        let mut reports: Vec<_> = findings.iter().filter_map(report).collect();
        // Kernels stay apart here, since a suppression may name one of them.
        let bug = |it: &Report| {
            let mut kernels = [it.kernel.clone(), it.other.as_ref().and_then(|other| other.kernel.clone())];
            kernels.sort();
            (it.identity(), kernels, it.is_warning)
        };
        let first_hit =
            |it: &Report| (it.block, it.thread, it.address, it.other.as_ref().map(|it| (it.block, it.thread)));
        reports.sort_by_cached_key(|(report, distance)| {
            (bug(report), Reverse(*distance), first_hit(report), report.access)
        });
        reports.dedup_by(|(copy, _), (first, _)| {
            let same = bug(copy) == bug(first);
            first.count += if same { copy.count } else { 0 };
            same
        });
        reports.into_iter().map(|(report, _)| report).collect()
    }

    fn report(&self, finding: &DeviceFinding, modules: &Modules) -> Option<Report> {
        let DeviceFinding { problem, count, memory, operation, other, last_barrier } = finding;
        let (own, other) = (self.side(operation, modules), other.as_ref().map(|other| self.side(other, modules)));
        let barrier = operation.thread.as_ref().map(|thread| modules[&thread.module].frames(last_barrier));
        let met_at = barrier.and_then(|frames| frames.get(first_user_frame(&frames)).map(|it| short_place(&it.bare())));
        let writes = |side: &Other| side.access != Access::Read;
        let (note, help) = match *problem {
            Problem::Race(Distance::Lanes) => (Note::SameWarp, Some(Help::Syncwarp)),
            Problem::Race(Distance::Warps) if other.as_ref().is_some_and(writes) && writes(&own) => {
                (Note::DifferentWarps { met_at }, Some(Help::SyncthreadsOrAtomics))
            }
            Problem::Race(Distance::Warps) => (Note::DifferentWarps { met_at }, Some(Help::Syncthreads)),
            Problem::Race(Distance::Blocks) => (Note::SameCluster, Some(Help::ClusterSync)),
            Problem::Race(Distance::Clusters) => (Note::DifferentBlocks, Some(Help::AtomicsOrFences)),
            Problem::Race(Distance::Streams) => (Note::DifferentStreams, Some(Help::Event)),
            Problem::NarrowScope => (Note::NarrowScope, Some(Help::WiderScope)),
            Problem::CopyInFlight => (Note::CopyInFlight, Some(Help::WaitForCopy)),
            Problem::RegistersInFlight => (Note::RegistersInFlight, Some(Help::WaitForWgmma)),
            Problem::NoProxyFence => (Note::NoProxyFence, Some(Help::ProxyFence)),
            Problem::UnexpectedBytes(bytes) => (Note::UnexpectedBytes(bytes), None),
            Problem::BlockMayHaveExited => (Note::BlockMayHaveExited, Some(Help::ClusterSyncBeforeExit)),
            Problem::DivergentBarrier => (Note::DivergentBarrier, Some(Help::OneBarrier)),
            Problem::DifferentCounts(own, other) => (Note::DifferentCounts(own, other), None),
            Problem::MaskLacksCaller(mask) => (Note::MaskLacksCaller(mask), None),
            Problem::DifferentMasks(own, other) => (Note::DifferentMasks(own, other), None),
            Problem::MbarrierNotInitialized => (Note::MbarrierNotInitialized, Some(Help::BarrierAfterInit)),
            Problem::MbarrierOverflow => (Note::MbarrierOverflow, None),
            Problem::Unwritten(how, Unwritten::Shuffle) => (Note::Unwritten(how), Some(Help::ShuffleWithinMask)),
            Problem::Unwritten(how @ UnwrittenUse::CopiedAsIs(_), _) => (Note::Unwritten(how), None),
            Problem::Unwritten(how, _) => (Note::Unwritten(how), Some(Help::WriteFirst)),
            Problem::TooManyAccesses => {
                self.reporter.note_gap(Gap::TooManyAccesses { place: own.location().map(short_place) });
                return None;
            }
        };
        let (kind, space) = match problem {
            Problem::Unwritten(..) => (Kind::UninitializedRead, Space::Local),
            Problem::RegistersInFlight => (Kind::DataRace, Space::Local),
            _ if problem.is_about_barriers() => (Kind::BarrierMisuse, Space::Shared),
            _ => (Kind::DataRace, Space::Shared),
        };
        let (space, object) = memory.as_ref().map_or((space, None), |bytes| self.object(bytes, modules));
        let address = memory.as_ref().map_or(0, |bytes| bytes.address);
        let report = Report {
            count: *count,
            object,
            other: other.map(Box::new),
            is_warning: matches!(problem, Problem::Unwritten(how, _) if how.may_be_harmless()),
            ..Report::new(kind, space, Access::None, address, 0)
        };
        Some(report.with_side(own).with_notes([note]).with_help(help))
    }

    /// The report of a deadlock, if `fault` is one and barriers are checked.
    pub(crate) fn deadlock(&self, fault: &DeviceFault, original: &dyn Fn(u32) -> Option<u32>) -> Option<Report> {
        let kernel = fault.kernel.as_ref().filter(|_| fault.is_deadlock && self.checks & OBSERVE_BARRIERS != 0)?;
        let (sources, places) = describe_deadlock(kernel, original);
        let side = |at: &ThreadLocation| self.in_kernel(fault.tag, &kernel.symbol, at, sources.frames(&at.lines));
        let own = side(kernel.threads.first().map_or(&kernel.at_fault, |group| &group.first));
        let other =
            kernel.threads.iter().map(|group| side(&group.first)).find(|other| other.location() != own.location());
        let report = Report {
            other: other.map(Box::new),
            ..Report::new(Kind::BarrierMisuse, Space::Shared, Access::None, 0, 0)
        };
        Some(report.with_side(own).with_notes([Note::Deadlock(places)]))
    }
}
