//! Conflicts as they are found, folded by their sites, and what they become once a job has ended.

use std::cmp::{Reverse, min_by_key};
use std::collections::hash_map::Entry;
use std::sync::Arc;

use ptxsan_driver::{DeviceFinding, Distance, OBSERVE_BARRIERS, OBSERVE_RACES, Operation, Problem};
use ptxsan_executor::observer::Location;
use ptxsan_executor::{Module, RESERVED_SHARED};
use rustc_hash::{FxHashMap, FxHashSet};

use crate::job::{Job, Party, Role, SiteId};

/// Its order decides which hit a report shows, so that this does not depend on which was found first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Conflict {
    pub later: Party,
    pub earlier: Option<Party>,
    pub location: Option<Location>,
    pub problem: Problem,
    pub last_barrier: Option<SiteId>,
}

/// The later site, the earlier job and site, and whether it only says that accesses were dropped.
pub(crate) type SitePair = (SiteId, Option<(u32, SiteId)>, bool);

impl Conflict {
    pub fn new(problem: Problem, later: Party, earlier: Option<Party>) -> Self {
        Self { later, earlier, location: None, problem, last_barrier: None }
    }

    pub fn sites(&self) -> SitePair {
        (self.later.site, self.earlier.map(|it| (it.job, it.site)), self.problem == Problem::TooManyAccesses)
    }
}

/// Those in which one job has the later side, each with its count of hits.
#[derive(Default)]
pub(crate) struct Conflicts {
    by_sites: FxHashMap<SitePair, (Conflict, u64)>,
    /// The jobs of the earlier sides.
    others: FxHashMap<u32, Arc<Job>>,
    /// Loads that only [seed](crate::job::Site::seeds_a_loop) a loop.
    pub seeds: FxHashSet<SiteId>,
}

impl Conflicts {
    pub fn is_empty(&self) -> bool {
        self.by_sites.is_empty() && self.seeds.is_empty()
    }

    pub fn add(&mut self, conflict: Conflict, hits: u64) {
        let known = self.by_sites.entry(conflict.sites()).or_insert((conflict, 0));
        *known = (min_by_key(known.0, conflict, |it| (Reverse(it.problem.distance()), *it)), known.1 + hits);
    }

    pub fn add_with(&mut self, other: &Arc<Job>, conflict: Conflict) {
        self.others.entry(other.epoch.tick).or_insert_with(|| other.clone());
        self.add(conflict, 1);
    }

    pub fn take_from(&mut self, other: &mut Self) {
        other.by_sites.drain().for_each(|(_, (conflict, hits))| self.add(conflict, hits));
        self.others.extend(other.others.drain());
        self.seeds.extend(other.seeds.drain());
    }

    /// Gives `findings` those that `checks` ask for, once `job` has ended.
    pub fn conclude(self, job: &Job, checks: u32, findings: &mut Findings) {
        self.seeds.iter().for_each(|&seed| _ = job.site(seed, |site| site.seeds_a_loop = true));
        let job_of = |party: Party| self.others.get(&party.job).map_or(job, |other| &**other);
        let about = |party: Party| job_of(party).site(party.site, |site| (site.role, site.seeds_a_loop));
        let mut all: Vec<_> = self.by_sites.values().copied().collect();
        all.sort_unstable();
        let has_init = |site| {
            let mut pairs = all.iter().filter_map(|(it, _)| Some([it.later, it.earlier?]));
            pairs.any(|pair| pair.iter().any(|party| party.site == site))
        };
        for &(Conflict { later, earlier, location, mut problem, last_barrier }, count) in &all {
            use ptxsan_driver::Effect::Atomic;
            match (about(later), earlier.and_then(about)) {
                (Some((_, true)), Some((Role::Access(Atomic), _)))
                | (Some((Role::Access(Atomic), _)), Some((_, true))) => {
                    continue;
                }
                (Some((Role::MbarrierInit, _)), Some((Role::MbarrierUse, _)))
                | (Some((Role::MbarrierUse, _)), Some((Role::MbarrierInit, _))) => {
                    problem = Problem::MbarrierNotInitialized;
                }
                // Cooperative groups reuse their own scratch space with only shuffles in between.
                _ if problem == Problem::Race(Distance::Lanes)
                    && matches!(location, Some(Location::Shared { offset: ..RESERVED_SHARED, .. })) =>
                {
                    continue;
                }
                // The conflict with the `init` says more.
                (_, None) if problem == Problem::MbarrierNotInitialized && has_init(later.site) => continue,
                _ => {}
            }
            if checks & if problem.is_about_barriers() { OBSERVE_BARRIERS } else { OBSERVE_RACES } == 0 {
                continue;
            }
            let kernels = [Some(later), earlier].into_iter().flatten().filter_map(|party| job_of(party).kernel());
            kernels.for_each(|kernel| findings.add_module(&kernel.module));
            findings.add(DeviceFinding {
                problem,
                count,
                memory: location.map(|location| job.bytes(location)),
                operation: job.operation(later),
                other: earlier.map(|earlier| job_of(earlier).operation(earlier)),
                last_barrier: last_barrier.and_then(|site| job.site(site, |it| it.lines.clone())).unwrap_or_default(),
            });
        }
    }
}

/// The tag of an operation's work, and its module and lines.
type Origin = (u64, Option<(u64, Vec<u32>)>);

/// What has been found in a context's work and not yet been taken.
#[derive(Default)]
pub struct Findings {
    list: Vec<DeviceFinding>,
    indices: FxHashMap<(Problem, Origin, Option<Origin>), usize>,
    /// All that a finding has ever named.
    modules: FxHashMap<u64, Arc<Module>>,
}

impl Findings {
    pub(crate) fn add_module(&mut self, module: &Arc<Module>) {
        self.modules.insert(Arc::as_ptr(module) as u64, module.clone());
    }

    pub(crate) fn add(&mut self, new: DeviceFinding) {
        let origin =
            |it: &Operation| (it.tag, it.thread.as_ref().map(|thread| (thread.module, thread.at.lines.clone())));
        match self.indices.entry((new.problem, origin(&new.operation), new.other.as_ref().map(origin))) {
            Entry::Occupied(known) => self.list[*known.get()].count += new.count,
            Entry::Vacant(place) => {
                place.insert(self.list.len());
                self.list.push(new);
            }
        }
    }

    /// In the order in which their jobs ended.
    pub fn take(&mut self) -> Vec<DeviceFinding> {
        self.indices.clear();
        std::mem::take(&mut self.list)
    }

    /// The PTX of a module that a finding names.
    pub fn text_of(&self, module: u64) -> Option<&str> {
        self.modules.get(&module).map(|module| module.text())
    }
}
