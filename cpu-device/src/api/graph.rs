//! Graphs of launches, copies, fills and host functions. A replay runs the nodes one by one, in an order that
//! keeps their dependencies.

use std::collections::{BTreeMap, BTreeSet};

use super::copy::{copy_work, fill_work};
use super::launch::KernelLaunch;
use super::pool;
use super::prelude::*;
use crate::handles::Handles;
use crate::queue::Point;

#[derive(Default)]
pub struct Graph {
    /// In the order in which they were made.
    nodes: Mutex<BTreeMap<CUgraphNode, Arc<Node>>>,
}

pub struct Node {
    pub(super) work: Mutex<Work>,
    pub(super) after: Mutex<Vec<CUgraphNode>>,
    /// The graph that it runs, which may change until its own is instantiated.
    pub(super) child: Option<Child>,
    /// Pointers to a kernel's arguments, once they have been asked for.
    pub(super) arguments: Mutex<Vec<usize>>,
}

/// A graph that lives as long as its node.
pub(super) struct Child(pub CUgraph);

impl Drop for Child {
    fn drop(&mut self) {
        let _ = GRAPHS.remove(self.0.0);
    }
}

#[derive(Clone)]
pub(super) struct Step {
    node: CUgraphNode,
    pub work: Work,
    pub is_enabled: bool,
}

/// The nodes in the order in which they run.
pub struct Executable {
    steps: Mutex<Vec<Step>>,
    /// The end of its last launch, which the next waits for.
    last: Mutex<Option<Point>>,
}

impl Executable {
    pub(super) fn change(&self, node: CUgraphNode, change: impl FnOnce(&mut Step) -> Result) -> Result {
        change(self.steps.lock().iter_mut().find(|step| step.node == node).ok_or(CUresult::INVALID_VALUE)?)
    }
}

handle_table!(GRAPHS: CUgraph => Graph);
handle_table!(NODES: CUgraphNode => Node);
handle_table!(EXECUTABLES: CUgraphExec => Executable);

const UPDATE_TOPOLOGY_CHANGED: c_uint = 2;
const UPDATE_NODE_TYPE_CHANGED: c_uint = 3;

impl Graph {
    pub fn add(&self, work: Work, after: &[CUgraphNode]) -> Result<CUgraphNode> {
        let Work::Graph(works) = work else { return self.insert(work, None, after) };
        let chain = Self::default();
        works.iter().try_fold(None, |last, work| chain.add(work.clone(), Option::as_slice(&last)).map(Some))?;
        self.add_child(chain, after)
    }

    fn add_child(&self, child: Self, after: &[CUgraphNode]) -> Result<CUgraphNode> {
        self.insert(Work::Graph([].into()), Some(Child(CUgraph(GRAPHS.add(child)))), after)
    }

    fn copy(&self) -> Result<Self> {
        let (copy, mut twins) = (Self::default(), BTreeMap::new());
        for step in self.schedule()? {
            let node = NODES.get(step.node.0)?;
            let after: Vec<_> = node.after.lock().iter().map(|other| twins[other]).collect();
            let twin = match &node.child {
                Some(child) => copy.add_child(GRAPHS.get(child.0.0)?.copy()?, &after),
                None => copy.add(step.work, &after),
            };
            twins.insert(step.node, twin?);
        }
        Ok(copy)
    }

    fn insert(&self, work: Work, child: Option<Child>, after: &[CUgraphNode]) -> Result<CUgraphNode> {
        let mut nodes = self.nodes.lock();
        require(after.iter().all(|node| nodes.contains_key(node)))?;
        let node =
            Arc::new(Node { work: work.into(), after: after.to_vec().into(), child, arguments: Mutex::default() });
        let handle = CUgraphNode(NODES.add(node.clone()));
        nodes.insert(handle, node);
        Ok(handle)
    }

    /// The nodes in `last`, and all that they depend on.
    pub fn ancestry(&self, last: &[CUgraphNode]) -> BTreeSet<CUgraphNode> {
        let nodes = self.nodes.lock();
        let (mut found, mut open) = (BTreeSet::new(), last.to_vec());
        while let Some(node) = open.pop() {
            if found.insert(node) {
                open.extend(nodes[&node].after.lock().iter());
            }
        }
        found
    }

    /// Fails on a cycle.
    pub(super) fn schedule(&self) -> Result<Vec<Step>> {
        let mut waiting = self.nodes.lock().clone();
        for node in waiting.values() {
            if let Some(child) = &node.child {
                *node.work.lock() = as_work(&GRAPHS.get(child.0.0)?.schedule()?);
            }
        }
        let (mut order, mut placed) = (Vec::new(), BTreeSet::new());
        while !waiting.is_empty() {
            let before = order.len();
            waiting.retain(|&handle, node| {
                let ready = node.after.lock().iter().all(|other| placed.contains(other));
                if ready {
                    placed.insert(handle);
                    order.push(Step { node: handle, work: node.work.lock().clone(), is_enabled: true });
                }
                !ready
            });
            require(order.len() > before)?;
        }
        Ok(order)
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.nodes.get_mut().keys().for_each(|node| drop(NODES.remove(node.0)));
    }
}

pub(super) fn as_work(steps: &[Step]) -> Work {
    Work::Graph(steps.iter().filter(|step| step.is_enabled).map(|step| step.work.clone()).collect())
}

pub fn cuGraphCreate(graph: Out<CUgraph>, flags: c_uint) -> Result {
    require(flags == 0)?;
    graph.set(CUgraph(GRAPHS.add(Graph::default())))
}

pub fn cuGraphClone(clone: Out<CUgraph>, original: Arc<Graph>) -> Result {
    clone.set(CUgraph(GRAPHS.add(original.copy()?)))
}

fn destroy<T>(table: &Handles<T>, handle: usize) -> Result {
    table.remove(handle).map(drop).map_err(|_| CUresult::INVALID_VALUE)
}

pub fn cuGraphDestroy(graph: CUgraph) -> Result {
    destroy(&GRAPHS, graph.0)
}

pub fn cuGraphExecDestroy(executable: CUgraphExec) -> Result {
    destroy(&EXECUTABLES, executable.0)
}

/// Defines functions that add a node, from their last parameters and the work that those describe.
macro_rules! add_node {
    ($($name:ident($($parameter:tt: $ty:ty),*) => $work:expr;)*) => {$(
        pub unsafe fn $name(
            node: Out<CUgraphNode>,
            graph: Arc<Graph>,
            after: *const CUgraphNode,
            count: usize,
            $($parameter: $ty),*
        ) -> Result {
            // SAFETY: the caller passes `count` nodes, and a valid description of the work.
            node.set(unsafe { graph.add($work, array(after, count)?) }?)
        }
    )*};
}

add_node! {
    cuGraphAddEmptyNode() => Work::Nothing;
    cuGraphAddKernelNode_v1(kernel: &CUDA_KERNEL_NODE_PARAMS_v1) => kernel_work(kernel)?;
    cuGraphAddKernelNode(kernel: &CUDA_KERNEL_NODE_PARAMS) => kernel_work(&as_v1(kernel))?;
    cuGraphAddMemcpyNode(copy: &CUDA_MEMCPY3D, _: CUcontext) => copy_work(copy)?;
    cuGraphAddMemsetNode(fill: &CUDA_MEMSET_NODE_PARAMS, _: CUcontext) => fill_work(fill)?;
    cuGraphAddMemAllocNode(wish: &mut CUDA_MEM_ALLOC_NODE_PARAMS) => allocation_work(wish)?;
    cuGraphAddMemFreeNode(pointer: CUdeviceptr)
        => Work::Free(memory()?.find(pointer).filter(|found| found.base == pointer).ok_or(CUresult::INVALID_VALUE)?);
    cuGraphAddHostNode(host: &CUDA_HOST_NODE_PARAMS) => host_work(host)?;
}

pub unsafe fn cuGraphAddChildGraphNode(
    node: Out<CUgraphNode>,
    graph: Arc<Graph>,
    after: *const CUgraphNode,
    count: usize,
    child: Arc<Graph>,
) -> Result {
    // SAFETY: the caller passes `count` nodes.
    node.set(graph.add_child(child.copy()?, unsafe { array(after, count) }?)?)
}

pub(super) fn host_work(host: &CUDA_HOST_NODE_PARAMS) -> Result<Work> {
    Ok(Work::HostFunction(host.function.ok_or(CUresult::INVALID_VALUE)?, host.user_data as usize))
}

fn allocation_work(wish: &mut CUDA_MEM_ALLOC_NODE_PARAMS) -> Result<Work> {
    let allocation = pool::allocate(&*Context::current()?, wish.bytesize, None)?;
    wish.dptr = allocation.base;
    Ok(Work::Allocate(allocation))
}

pub(super) fn as_v1(kernel: &CUDA_KERNEL_NODE_PARAMS) -> CUDA_KERNEL_NODE_PARAMS_v1 {
    let func = if kernel.v1.func.is_null() { CUfunction(kernel.kern.0) } else { kernel.v1.func };
    CUDA_KERNEL_NODE_PARAMS_v1 { func, ..kernel.v1 }
}

pub(super) unsafe fn kernel_work(kernel: &CUDA_KERNEL_NODE_PARAMS_v1) -> Result<Work> {
    // SAFETY: the caller vouches for the arguments.
    unsafe { KernelLaunch::prepare(kernel, false) }.map(|launch| Work::Launch(launch.into()))
}

pub unsafe fn cuGraphAddDependencies(
    graph: Arc<Graph>,
    from: *const CUgraphNode,
    to: *const CUgraphNode,
    count: usize,
) -> Result {
    // SAFETY: the caller passes `count` of each.
    let (from, to) = unsafe { (array(from, count)?, array(to, count)?) };
    let nodes = graph.nodes.lock();
    require(from.iter().chain(to).all(|node| nodes.contains_key(node)))?;
    from.iter().zip(to).for_each(|(from, to)| nodes[to].after.lock().push(*from));
    Ok(())
}

/// An edge's data can only weaken it, so it is safe to ignore.
pub unsafe fn cuGraphAddDependencies_v2(
    graph: Arc<Graph>,
    from: *const CUgraphNode,
    to: *const CUgraphNode,
    _: *const c_void,
    count: usize,
) -> Result {
    // SAFETY: the same promise.
    unsafe { cuGraphAddDependencies(graph, from, to, count) }
}

/// # Safety
/// `out` has room for `count` nodes.
pub(super) unsafe fn list(nodes: &[CUgraphNode], out: Option<Out<CUgraphNode>>, count: &mut usize) -> Result {
    let Some(out) = out else {
        *count = nodes.len();
        return Ok(());
    };
    // SAFETY: the caller says how much room there is.
    unsafe { out.set_all(nodes.iter().copied().chain(std::iter::repeat(CUgraphNode::NULL)).take(*count)) }?;
    *count = nodes.len().min(*count);
    Ok(())
}

pub unsafe fn cuGraphGetNodes(graph: Arc<Graph>, out: Option<Out<CUgraphNode>>, count: &mut usize) -> Result {
    let nodes: Vec<_> = graph.nodes.lock().keys().copied().collect();
    // SAFETY: the caller says how much room there is.
    unsafe { list(&nodes, out, count) }
}

pub unsafe fn cuGraphGetRootNodes(graph: Arc<Graph>, out: Option<Out<CUgraphNode>>, count: &mut usize) -> Result {
    let mut roots = graph.nodes.lock().clone();
    roots.retain(|_, node| node.after.lock().is_empty());
    // SAFETY: the caller says how much room there is.
    unsafe { list(&roots.into_keys().collect::<Vec<_>>(), out, count) }
}

pub fn cuGraphInstantiateWithFlags(executable: Out<CUgraphExec>, graph: Arc<Graph>, _: u64) -> Result {
    Context::current()?;
    executable.set(CUgraphExec(EXECUTABLES.add(Executable { steps: graph.schedule()?.into(), last: Mutex::default() })))
}

pub fn cuGraphInstantiateWithParams(
    executable: Out<CUgraphExec>,
    graph: Arc<Graph>,
    wish: &mut CUDA_GRAPH_INSTANTIATE_PARAMS,
) -> Result {
    let status = cuGraphInstantiateWithFlags(executable, graph, wish.flags);
    (wish.error_node, wish.result) = (CUgraphNode::NULL, status.is_err().into());
    status
}

pub use cuGraphInstantiate as cuGraphInstantiate_v1;
pub fn cuGraphInstantiate(
    executable: Out<CUgraphExec>,
    graph: Arc<Graph>,
    _: *mut CUgraphNode,
    _: *mut c_char,
    _: usize,
) -> Result {
    cuGraphInstantiateWithFlags(executable, graph, 0)
}

pub fn cuGraphExecUpdate(
    executable: Arc<Executable>,
    graph: Arc<Graph>,
    info: Out<CUgraphExecUpdateResultInfo>,
) -> Result {
    let result = update(&executable, &graph)?;
    info.set(CUgraphExecUpdateResultInfo { result, ..Default::default() })?;
    if result == 0 { Ok(()) } else { Err(CUresult::GRAPH_EXEC_UPDATE_FAILURE) }
}

pub fn cuGraphExecUpdate_v1(
    executable: Arc<Executable>,
    graph: Arc<Graph>,
    error_node: Option<Out<CUgraphNode>>,
    outcome: Option<Out<c_uint>>,
) -> Result {
    let result = update(&executable, &graph)?;
    offer(error_node, CUgraphNode::NULL)?;
    offer(outcome, result)?;
    if result == 0 { Ok(()) } else { Err(CUresult::GRAPH_EXEC_UPDATE_FAILURE) }
}

/// Gives a `CUgraphExecUpdateResult`.
fn update(executable: &Executable, graph: &Graph) -> Result<c_uint> {
    let (mut old, new) = (executable.steps.lock(), graph.schedule()?);
    if old.len() != new.len() {
        return Ok(UPDATE_TOPOLOGY_CHANGED);
    }
    if old.iter().zip(&new).any(|(old, new)| old.work.node_type() != new.work.node_type()) {
        return Ok(UPDATE_NODE_TYPE_CHANGED);
    }
    old.iter_mut().zip(new).for_each(|(old, new)| old.work = new.work);
    Ok(0)
}

pub fn cuGraphUpload(_: Arc<Executable>, stream: Arc<Stream>) -> Result {
    stream.enqueue(Work::Nothing, None).map(drop)
}

pub fn cuGraphLaunch(executable: Arc<Executable>, stream: Arc<Stream>) -> Result {
    let order = executable.steps.lock().clone();
    if stream.is_capturing() {
        return stream.submit(as_work(&order));
    }
    let mut last = executable.last.lock();
    *last = Some(stream.enqueue(as_work(&order), last.clone())?);
    // To the host, stream-ordered memory comes and goes when the work is submitted.
    for step in order {
        match step.work {
            Work::Allocate(allocation) if stream.context.memory.revive(&allocation) => pool::count(&allocation, true),
            Work::Free(allocation) => drop(pool::free(&stream.context, allocation.base)),
            _ => {}
        }
    }
    Ok(())
}
