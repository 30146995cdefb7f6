//! Executable graphs. A replay runs the nodes one by one, in an order that keeps their dependencies.

use std::collections::{BTreeMap, BTreeSet};

use super::graph::{GRAPHS, Graph, Node};
use super::pool;
use super::prelude::*;
use super::user_object::References;
use crate::queue::SyncPoint;
use crate::work::GraphNode;

const AUTO_FREE_ON_LAUNCH: u64 = 1;
const UPLOAD: u64 = 2;
const DEVICE_LAUNCH: u64 = 4;
const USE_NODE_PRIORITY: u64 = 8;

const INSTANTIATE_ERROR: c_uint = 1;
const INSTANTIATE_INVALID_STRUCTURE: c_uint = 2;

const UPDATE_ERROR: c_uint = 1;
const UPDATE_TOPOLOGY_CHANGED: c_uint = 2;
const UPDATE_NODE_TYPE_CHANGED: c_uint = 3;
const UPDATE_PARAMETERS_CHANGED: c_uint = 5;

#[derive(Clone)]
pub(super) struct Step {
    node: CUgraphNode,
    after: Vec<CUgraphNode>,
    pub work: Work,
    pub is_enabled: bool,
}

pub struct Executable {
    /// In the order in which they run.
    steps: Mutex<Vec<Step>>,
    references: Mutex<References>,
    flags: u64,
    /// The end of its last launch, which the next waits for.
    last: Mutex<Option<SyncPoint>>,
}

handle_table!(EXECUTABLES: CUgraphExec => Executable);

impl Executable {
    pub(super) fn change(&self, node: CUgraphNode, change: impl FnOnce(&mut Step) -> Result) -> Result {
        change(self.steps.lock().iter_mut().find(|step| step.node == node).ok_or(CUresult::INVALID_VALUE)?)
    }

    /// Unlike a whole graph's update, one node's cannot touch a copy of more than one row.
    pub(super) fn set(&self, node: CUgraphNode, new: Work) -> Result {
        let has_rows = |work: &Work| matches!(work, Work::Copy { extent, .. } if extent.height > 1 || extent.depth > 1);
        self.change(node, |step| {
            require(!has_rows(&step.work) && !has_rows(&new) && refusal(&step.work, &new).is_none())?;
            step.work = super::graph_nodes::with_attributes_of(&step.work, new)?;
            Ok(())
        })
    }
}

impl Graph {
    /// Its nodes in an order in which they can run; or else one that a cycle holds up.
    fn schedule(&self) -> std::result::Result<Vec<Step>, CUgraphNode> {
        let mut waiting = self.nodes.lock().clone();
        let work_of = |node: &Node| match &node.child {
            Some(child) => GRAPHS.get(child.0.0).and_then(|child| child.as_work()).or(Err(node.handle)),
            None => Ok(node.work.lock().clone()),
        };
        let works = waiting.values().map(|node| work_of(node).map(|work| (node.handle, work)));
        let mut works = works.collect::<std::result::Result<BTreeMap<_, _>, _>>()?;
        let (mut order, mut placed) = (Vec::new(), BTreeSet::new());
        while let Some(&first) = waiting.keys().next() {
            let before = order.len();
            waiting.retain(|&handle, node| {
                let after = node.after.lock();
                let ready = after.iter().all(|other| placed.contains(other));
                if ready {
                    placed.insert(handle);
                    let work = works.remove(&handle).unwrap_or(Work::Nothing);
                    order.push(Step { node: handle, after: after.clone(), work, is_enabled: true });
                }
                !ready
            });
            if order.len() == before {
                return Err(first);
            }
        }
        Ok(order)
    }

    pub(super) fn as_work(&self) -> Result<Work> {
        let steps = self.schedule().or(Err(CUresult::INVALID_VALUE))?;
        Ok(Work::Graph(enabled(&steps), self.references.lock().clone()))
    }
}

/// A node that is disabled does nothing, and keeps its edges.
fn enabled(steps: &[Step]) -> Arc<[GraphNode]> {
    let indices: BTreeMap<CUgraphNode, usize> = steps.iter().map(|step| step.node).zip(0..).collect();
    let node = |step: &Step| GraphNode {
        work: if step.is_enabled { step.work.clone() } else { Work::Nothing },
        after: step.after.iter().map(|earlier| indices[earlier]).collect(),
    };
    steps.iter().map(node).collect()
}

pub fn cuGraphInstantiateWithParams(
    out: Out<CUgraphExec>,
    graph: Arc<Graph>,
    request: &mut CUDA_GRAPH_INSTANTIATE_PARAMS,
) -> Result {
    (request.error_node, request.result) = (CUgraphNode::NULL, INSTANTIATE_ERROR);
    Context::current()?;
    let (flags, at_odds) = (request.flags & !UPLOAD, AUTO_FREE_ON_LAUNCH | DEVICE_LAUNCH);
    require(flags & !(at_odds | USE_NODE_PRIORITY) == 0 && flags & at_odds != at_odds)?;
    let mut latest = graph.executable.lock();
    require(latest.strong_count() == 0 || !graph.has_memory_nodes())?;
    let steps = graph.schedule().map_err(|node| {
        (request.error_node, request.result) = (node, INSTANTIATE_INVALID_STRUCTURE);
        CUresult::INVALID_VALUE
    })?;
    let references = graph.references.lock().clone().into();
    let executable = Arc::new(Executable { steps: steps.into(), references, flags, last: Mutex::default() });
    (*latest, request.result) = (Arc::downgrade(&executable), 0);
    out.set(CUgraphExec(EXECUTABLES.add(executable)))
}

pub fn cuGraphInstantiateWithFlags(out: Out<CUgraphExec>, graph: Arc<Graph>, flags: u64) -> Result {
    cuGraphInstantiateWithParams(out, graph, &mut CUDA_GRAPH_INSTANTIATE_PARAMS { flags, ..Default::default() })
}

pub use cuGraphInstantiate as cuGraphInstantiate_v1;
pub fn cuGraphInstantiate(
    out: Out<CUgraphExec>,
    graph: Arc<Graph>,
    error_node: Option<Out<CUgraphNode>>,
    _: *mut c_char,
    _: usize,
) -> Result {
    let mut request = CUDA_GRAPH_INSTANTIATE_PARAMS::default();
    cuGraphInstantiateWithParams(out, graph, &mut request).and(set_optional(error_node, request.error_node))
}

pub fn cuGraphExecGetFlags(executable: Arc<Executable>, flags: Out<u64>) -> Result {
    flags.set(executable.flags)
}

pub fn cuGraphExecDestroy(executable: CUgraphExec) -> Result {
    require(EXECUTABLES.remove(executable.0).is_ok())
}

/// Why `old` cannot become `new` once it is instantiated, as a `CUgraphExecUpdateResult`.
fn refusal(old: &Work, new: &Work) -> Option<c_uint> {
    match (old, new) {
        (Work::Graph(old, _), Work::Graph(new, _)) if old.len() != new.len() => Some(UPDATE_TOPOLOGY_CHANGED),
        (Work::Graph(old, _), Work::Graph(new, _)) => {
            old.iter().zip(new.iter()).find_map(|(old, new)| refusal(&old.work, &new.work))
        }
        (Work::Fill { extent: old, .. }, Work::Fill { extent: new, .. }) => {
            (old.height != new.height || old.height > 1 && old.width != new.width).then_some(UPDATE_PARAMETERS_CHANGED)
        }
        _ => (old.node_type() != new.node_type()).then_some(UPDATE_NODE_TYPE_CHANGED),
    }
}

/// The nodes that no other depends on, in the order in which they were made.
fn exits(steps: &[Step]) -> BTreeSet<CUgraphNode> {
    let needed: BTreeSet<_> = steps.iter().flat_map(|step| &step.after).collect();
    steps.iter().map(|step| step.node).filter(|node| !needed.contains(node)).collect()
}

fn by_node(steps: &[Step]) -> BTreeMap<CUgraphNode, &Step> {
    steps.iter().map(|step| (step.node, step)).collect()
}

/// Pairs the leaf nodes in their order, and from there each pair's dependencies in theirs.
fn update(executable: &Executable, graph: &Graph) -> std::result::Result<(), CUgraphExecUpdateResultInfo> {
    const NONE: CUgraphNode = CUgraphNode::NULL;
    let fail =
        |result, error_node, error_from_node| CUgraphExecUpdateResultInfo { result, error_node, error_from_node };
    let (mut old, new) = (executable.steps.lock(), graph.schedule().map_err(|node| fail(UPDATE_ERROR, node, NONE))?);
    if old.len() != new.len() {
        return Err(fail(UPDATE_TOPOLOGY_CHANGED, NONE, NONE));
    }
    let (old_exits, new_exits) = (exits(&old), exits(&new));
    if let Some(&extra) = new_exits.iter().nth(old_exits.len()) {
        return Err(fail(UPDATE_TOPOLOGY_CHANGED, extra, NONE));
    }
    let (olds, news) = (by_node(&old), by_node(&new));
    let mut pairs: BTreeMap<_, _> = old_exits.into_iter().zip(new_exits).collect();
    let (mut taken, mut open): (BTreeSet<_>, Vec<_>) = pairs.iter().map(|(&old, &new)| (new, old)).unzip();
    while let Some(node) = open.pop() {
        let (was, is) = (olds[&node], news[&pairs[&node]]);
        let reshaped = (was.after.len() != is.after.len()).then_some(UPDATE_TOPOLOGY_CHANGED);
        if let Some(result) = reshaped.or_else(|| refusal(&was.work, &is.work)) {
            return Err(fail(result, is.node, NONE));
        }
        for (&old_edge, &new_edge) in was.after.iter().zip(&is.after) {
            if !pairs.contains_key(&old_edge) && taken.insert(new_edge) {
                pairs.insert(old_edge, new_edge);
                open.push(old_edge);
            } else if pairs.get(&old_edge) != Some(&new_edge) {
                return Err(fail(UPDATE_TOPOLOGY_CHANGED, is.node, new_edge));
            }
        }
    }
    // Each node of the new graph is an ancestor of one of its leaves, so all are paired.
    old.iter_mut().for_each(|step| step.work = news[&pairs[&step.node]].work.clone());
    *executable.references.lock() = graph.references.lock().clone();
    Ok(())
}

pub fn cuGraphExecUpdate(
    executable: Arc<Executable>,
    graph: Arc<Graph>,
    info: Out<CUgraphExecUpdateResultInfo>,
) -> Result {
    let outcome = update(&executable, &graph);
    info.set(outcome.err().unwrap_or_default()).and(outcome.or(Err(CUresult::GRAPH_EXEC_UPDATE_FAILURE)))
}

pub fn cuGraphExecUpdate_v1(
    executable: Arc<Executable>,
    graph: Arc<Graph>,
    error_node: Option<Out<CUgraphNode>>,
    result: Option<Out<c_uint>>,
) -> Result {
    let outcome = update(&executable, &graph);
    let info = outcome.err().unwrap_or_default();
    set_optional(error_node, info.error_node).and(set_optional(result, info.result))?;
    outcome.or(Err(CUresult::GRAPH_EXEC_UPDATE_FAILURE))
}

pub fn cuGraphUpload(_: Arc<Executable>, stream: Arc<Stream>) -> Result {
    stream.enqueue(Work::Nothing, None).map(drop)
}

fn has_events(work: &Work) -> bool {
    match work {
        Work::Graph(works, _) => works.iter().any(|node| has_events(&node.work)),
        _ => matches!(work, Work::Record(_) | Work::Wait(_)),
    }
}

/// Queues a replay, and gives its end. Events are recorded and waited for as of now, between the other nodes.
fn replay(work: Work, stream: &Stream, after: Option<SyncPoint>) -> Result<SyncPoint> {
    match &work {
        Work::Record(event) => event.record(stream)?,
        Work::Wait(event) => event.hold_up(stream)?,
        Work::Graph(works, references) if has_events(&work) => {
            stream.enqueue(Work::Nothing, after)?;
            works.iter().try_for_each(|node| replay(node.work.clone(), stream, None).map(drop))?;
            return stream.enqueue(Work::Graph([].into(), references.clone()), None);
        }
        _ => return stream.enqueue(work, after),
    }
    stream.enqueue(Work::Nothing, None)
}

pub fn cuGraphLaunch(executable: Arc<Executable>, stream: Arc<Stream>) -> Result {
    let order = enabled(&executable.steps.lock());
    let whole = Work::Graph(order.clone(), executable.references.lock().clone());
    if stream.is_capturing() {
        return stream.submit(whole);
    }
    let mut last = executable.last.lock();
    let is_unfreed = |node: &GraphNode| match &node.work {
        Work::Allocate(own) => stream.context.memory.find(own.base).is_some(),
        _ => false,
    };
    require(last.is_none() || executable.flags & AUTO_FREE_ON_LAUNCH != 0 || !order.iter().any(is_unfreed))?;
    *last = Some(replay(whole, &stream, last.clone())?);
    // To the host, stream-ordered memory comes and goes when the work is submitted.
    for node in order.iter() {
        match &node.work {
            Work::Allocate(allocation) if stream.context.memory.reallocate(allocation) => pool::count(allocation, true),
            Work::Free(allocation) => drop(pool::free(&stream.context, allocation.base)),
            _ => {}
        }
    }
    Ok(())
}
