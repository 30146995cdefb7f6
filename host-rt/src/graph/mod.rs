//! A model of what an executable graph does to memory, and the checks of each replay.
//!
//! The model is read back from the driver, so it does not matter how the graph was built. Its kernels check themselves
//! against the shadow. Its copies and memsets are checked here, at each replay, and so is the order of all its nodes: a
//! replay has one timestamp in its stream, and the graph's edges order the nodes within it.

mod own_entries;
mod read;
mod twin;

use std::sync::Arc;

use ptxsan_driver::CUgraphNode;
use ptxsan_instrument::{Touch, Witness};
use rustc_hash::FxHashMap;

pub use read::{GraphReader, Parameters};
pub(crate) use twin::Faster;
use twin::{NodeLaunch, Twin};

use crate::error::{Error, Result};
use crate::memory::{Allocations, FreeWith, Hold};
use crate::module::{Kernel, LaunchRecord, Residency};
use crate::order::{Observers, Stream, Timestamp, Use, User, Verdict, Violation};
use crate::races::{FlagUse, RaceDetector};
use crate::runtime::Runtime;
use crate::span::Span;
use crate::stack::Stack;

/// What a node does.
enum Work {
    Nothing,
    Kernel(Arc<Kernel>, Vec<(Touch, u64)>, Option<Witness>, Box<NodeLaunch>),
    /// A checked kernel whose arguments the driver gives only as one buffer.
    PackedKernel,
    Transfer(Vec<Span>),
    Allocate(u64),
    Free(u64),
    HostFunction,
    Child(Vec<Node>),
    /// It may order work outside the graph, as an event node does.
    ExternalSync,
}

struct Node {
    handle: CUgraphNode,
    /// Indices of the nodes that it depends on.
    after: Vec<usize>,
    work: Work,
    /// Its attributes, if it is a kernel's.
    residency: Residency,
    /// What it points to stays in quarantine, however large, so that a replay finds it freed and not reused.
    holds: Vec<Hold>,
    is_enabled: bool,
}

/// An instantiated graph.
pub struct Graph {
    nodes: Vec<Node>,
    /// By node and base address, the uses that the edges leave out of order with the graph's own allocations and frees.
    /// Computed at the first replay after a change.
    violations: Option<FxHashMap<(usize, u64), Violation>>,
    /// Each replay waits for the one before, whatever its stream.
    last: Option<Timestamp>,
    /// `None` if its kernel nodes keep their own entries.
    twin: Option<Twin>,
}

fn find(nodes: &mut [Node], handle: CUgraphNode) -> Option<&mut Node> {
    if let Some(index) = nodes.iter().position(|node| node.handle == handle) {
        return nodes.get_mut(index);
    }
    nodes.iter_mut().find_map(|node| if let Work::Child(inner) = &mut node.work { find(inner, handle) } else { None })
}

/// After an update, each node of a child graph keeps its handle, and stays enabled or disabled.
fn inherit_handles(new: &mut Work, old: &Work) {
    if let (Work::Child(new), Work::Child(old)) = (new, old) {
        pair_nodes(new, old);
    }
}

/// The indices of the nodes that no other depends on.
fn leaves(nodes: &[Node]) -> impl Iterator<Item = usize> {
    let mut is_needed = vec![false; nodes.len()];
    nodes.iter().flat_map(|node| &node.after).for_each(|&earlier| is_needed[earlier] = true);
    (0..nodes.len()).filter(move |&index| !is_needed[index])
}

/// The same for a whole graph. Like the driver, it pairs the leaves in order, and then each pair's dependencies.
fn pair_nodes(new: &mut [Node], old: &[Node]) {
    let (mut open, mut is_paired) = (Vec::from_iter(leaves(new).zip(leaves(old))), vec![false; new.len()]);
    while let Some((index, other)) = open.pop() {
        if !std::mem::replace(&mut is_paired[index], true) {
            let (new, old) = (&mut new[index], &old[other]);
            (new.handle, new.is_enabled) = (old.handle, old.is_enabled);
            inherit_handles(&mut new.work, &old.work);
            open.extend(new.after.iter().copied().zip(old.after.iter().copied()));
        }
    }
}

impl Node {
    fn visit<'a>(&'a self, visit: &mut impl FnMut(&'a Work)) {
        match &self.work {
            Work::Child(inner) => inner.iter().for_each(|node| node.visit(visit)),
            work if self.is_enabled => visit(work),
            _ => {}
        }
    }
}

impl Work {
    fn flag_use(&self, races: &RaceDetector) -> FlagUse {
        match self {
            Self::Kernel(kernel, pointers, ..) => races.flag_use(kernel, pointers.iter().copied()),
            Self::Transfer(spans) if spans.iter().any(|span| races.may_be_flag(span)) => {
                FlagUse { sets: Some(Observers::Host), polls: false }
            }
            _ => FlagUse::default(),
        }
    }

    fn addresses(&self) -> Vec<u64> {
        match self {
            Self::Kernel(_, pointers, ..) => pointers.iter().map(|(_, address)| *address).collect(),
            Self::Transfer(spans) => spans.iter().map(|span| span.address).collect(),
            _ => Vec::new(),
        }
    }

    /// Checks one node in a replay. `violation_at` says how the graph's edges misorder its use of an allocation.
    fn check_uses(
        &self,
        Runtime { allocations, order, races, .. }: &Runtime,
        (stream, time): (Stream, &Timestamp),
        stack: &Stack,
        violation_at: impl Fn(u64) -> Option<Violation>,
    ) {
        match self {
            Self::Kernel(kernel, pointers, witness, _) => {
                let launch = LaunchRecord { id: 0, kernel: kernel.clone(), stream: stream.key, stack: stack.clone() };
                for &(touch, address) in pointers {
                    let Some(buffer) = allocations.buffer_at(address) else { continue };
                    let user = User::Inferred { launch: launch.clone(), touch, witness: *witness };
                    let verdict = buffer.lifetime.lock().judge(time);
                    match violation_at(buffer.base) {
                        // The kernel will find that for itself, if it does use the memory.
                        Some(Violation::AfterFree) => {}
                        None if verdict == Verdict::Violated(Violation::AfterFree) => {}
                        Some(violation) => drop(races.report(&buffer, &user, violation)),
                        None => drop(races.check_use(&buffer, Use { time: time.clone(), user })),
                    }
                }
            }
            Self::Transfer(spans) => {
                for &span in spans {
                    let buffer = allocations.buffer_at(span.address);
                    if let Some((violation, buffer)) = buffer.and_then(|it| Some((violation_at(it.base)?, it))) {
                        let _ = races.report(&buffer, &User::Call(span, stack.clone()), violation);
                    } else if !races.has_aborted() {
                        races.abort_if_reported(&races.check_span(span, time, || stack.clone()));
                    }
                }
            }
            Self::HostFunction => order.add_unwrapped_host_function(stream),
            Self::ExternalSync => order.stop_tracking("cuGraphLaunch"),
            _ => {}
        }
    }
}

/// Which nodes can be reached from `start` along `edges`, itself included.
fn reachable<'a>(start: usize, count: usize, edges: impl Fn(usize) -> &'a [usize]) -> Vec<bool> {
    let (mut reached, mut open) = (vec![false; count], vec![start]);
    while let Some(node) = open.pop() {
        if !std::mem::replace(&mut reached[node], true) {
            open.extend(edges(node));
        }
    }
    reached
}

impl Graph {
    /// Follows a change to one node's parameters.
    ///
    /// # Safety
    /// The driver has just accepted the parameters.
    pub unsafe fn set(&mut self, reader: &GraphReader, handle: CUgraphNode, parameters: &Parameters) -> Result<()> {
        if let Some((twin, index)) = self.twin.as_ref().zip(self.nodes.iter().position(|node| node.handle == handle)) {
            // SAFETY: as the caller promises.
            unsafe { twin.follow(index, parameters) }?;
        }
        // SAFETY: as the caller promises.
        let (mut work, holds) = unsafe { reader.work(parameters) }?;
        let node = find(&mut self.nodes, handle).ok_or_else(|| Error::Invalid("the node is not known".into()))?;
        inherit_handles(&mut work, &node.work);
        (node.work, node.holds, self.violations) = (work, holds, None);
        Ok(())
    }

    /// The holds on the memory that its own nodes point to.
    pub fn into_holds(self) -> Vec<Hold> {
        self.nodes.into_iter().flat_map(|node| node.holds).collect()
    }

    /// Follows `cuGraphNodeSetEnabled`.
    pub fn enable(&mut self, handle: CUgraphNode, is_enabled: bool) {
        find(&mut self.nodes, handle).into_iter().for_each(|node| node.is_enabled = is_enabled);
        self.violations = None;
    }

    /// Follows `cuGraphExecUpdate`.
    pub fn update(&mut self, mut model: Graph) {
        pair_nodes(&mut model.nodes, &self.nodes);
        (self.nodes, self.twin, self.violations) = (model.nodes, model.twin, None);
    }

    /// Whether a node that is not a kernel may wait for work that is submitted after the replay.
    pub fn may_wait(&self) -> bool {
        self.works().iter().any(|(_, work)| matches!(work, Work::HostFunction | Work::ExternalSync))
    }

    fn works(&self) -> Vec<(usize, &Work)> {
        let mut works = Vec::with_capacity(self.nodes.len());
        self.nodes.iter().enumerate().for_each(|(index, node)| node.visit(&mut |work| works.push((index, work))));
        works
    }

    fn find_violations(&self, allocations: &Allocations) -> FxHashMap<(usize, u64), Violation> {
        let (works, count, mut violations) = (self.works(), self.nodes.len(), FxHashMap::default());
        if !works.iter().any(|(_, work)| matches!(work, Work::Allocate(_) | Work::Free(_))) {
            return violations;
        }
        let (mut users, mut dependents) = (FxHashMap::<u64, Vec<usize>>::default(), vec![Vec::new(); count]);
        for (index, work) in &works {
            let used = work.addresses().into_iter().filter_map(|address| allocations.buffer_at(address));
            used.for_each(|buffer| users.entry(buffer.base).or_default().push(*index));
        }
        for (index, node) in self.nodes.iter().enumerate() {
            node.after.iter().for_each(|&earlier| dependents[earlier].push(index));
        }
        for &(index, work) in &works {
            let (Work::Allocate(base) | Work::Free(base)) = work else { continue };
            let later = reachable(index, count, |node| &dependents[node]);
            let earlier = reachable(index, count, |node| &self.nodes[node].after);
            for &user in users.get(base).into_iter().flatten().filter(|&&user| user != index) {
                let violation = match work {
                    Work::Allocate(_) if !later[user] => Violation::NotAfterAllocation,
                    Work::Free(_) if later[user] => Violation::AfterFree,
                    Work::Free(_) if !earlier[user] => Violation::NotBeforeFree,
                    _ => continue,
                };
                violations.entry((user, *base)).or_insert(violation);
            }
        }
        violations
    }

    /// Checks a launch on `stream` that is about to be made. What it finds is reported, and stops nothing by itself.
    pub fn replay(&mut self, runtime: &Runtime, stream: Stream, stack: &Stack) {
        let Runtime { allocations, checks, order, races, .. } = runtime;
        let time = order.submit_after(stream, self.last.as_ref());
        self.last = Some(time.clone());
        let violations = self.violations.take().unwrap_or_else(|| self.find_violations(allocations));
        let works = self.works();
        let flag_use = works.iter().map(|(_, work)| work.flag_use(races)).fold(FlagUse::default(), FlagUse::or);
        flag_use.sets.inspect(|&observers| order.add_flag_write(&time, observers, None));
        if flag_use.polls {
            order.add_poller(&time);
        }
        if works.iter().any(|(_, work)| matches!(work, Work::Kernel(kernel, ..) if kernel.described().loads_pointers)) {
            order.add_pointer_loader(&time, false);
        }
        for (_, work) in &works {
            if let Work::Allocate(base) = work
                && let Some(buffer) = allocations.allocate_in_replay(*base)
            {
                races.note_allocation(&buffer, time.clone(), None);
            }
        }
        for &(index, work) in &works {
            work.check_uses(runtime, (stream, &time), stack, |base| violations.get(&(index, base)).copied());
        }
        for (_, work) in &works {
            let Work::Free(base) = work else { continue };
            let freed = checks.begin_free(*base, FreeWith::Device, stack.clone());
            if let Ok(Some(allocation)) = &freed {
                races.note_free(allocation, time.clone(), stack);
                allocations.free_in_replay(allocation.id);
            }
            races.abort_if_reported(&freed.map(drop));
        }
        self.violations = Some(violations);
    }
}
