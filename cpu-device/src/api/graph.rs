//! Graphs of launches, copies, fills and host functions. A replay runs the nodes one by one, in an order that
//! keeps their dependencies.

use std::collections::{BTreeMap, BTreeSet};

use super::copy::{copy_work, fill_work};
use super::launch::KernelLaunch;
use super::pool;
use super::prelude::*;
use crate::handles::Handles;

#[derive(Default)]
pub struct Graph {
    /// In the order in which they were made.
    nodes: Mutex<BTreeMap<CUgraphNode, Arc<Node>>>,
}

pub struct Node {
    work: Mutex<Work>,
    after: Mutex<Vec<CUgraphNode>>,
}

/// The nodes in the order in which they run.
pub struct Executable(Mutex<Vec<(CUgraphNode, Work)>>);

handle_table!(GRAPHS: CUgraph => Graph);
handle_table!(NODES: CUgraphNode => Node);
handle_table!(EXECUTABLES: CUgraphExec => Executable);

const UPDATE_TOPOLOGY_CHANGED: c_uint = 2;
const UPDATE_NODE_TYPE_CHANGED: c_uint = 3;

impl Graph {
    pub fn add(&self, work: Work, after: &[CUgraphNode]) -> Result<CUgraphNode> {
        let mut nodes = self.nodes.lock();
        require(after.iter().all(|node| nodes.contains_key(node)))?;
        let node = Arc::new(Node { work: Mutex::new(work), after: Mutex::new(after.to_vec()) });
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
    fn schedule(&self) -> Result<Vec<(CUgraphNode, Work)>> {
        let mut waiting = self.nodes.lock().clone();
        let (mut order, mut placed) = (Vec::new(), BTreeSet::new());
        while !waiting.is_empty() {
            let before = order.len();
            waiting.retain(|&handle, node| {
                let ready = node.after.lock().iter().all(|other| placed.contains(other));
                if ready {
                    placed.insert(handle);
                    order.push((handle, node.work.lock().clone()));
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

fn as_work(order: &[(CUgraphNode, Work)]) -> Work {
    Work::Graph(order.iter().map(|(_, work)| work.clone()).collect())
}

pub fn cuGraphCreate(graph: Out<CUgraph>, flags: c_uint) -> Result {
    require(flags == 0)?;
    graph.set(CUgraph(GRAPHS.add(Graph::default())))
}

pub fn cuGraphClone(clone: Out<CUgraph>, original: Arc<Graph>) -> Result {
    let (copy, mut twins) = (Graph::default(), BTreeMap::new());
    for (handle, work) in original.schedule()? {
        let after: Vec<_> = NODES.get(handle.0)?.after.lock().iter().map(|other| twins[other]).collect();
        twins.insert(handle, copy.add(work, &after)?);
    }
    clone.set(CUgraph(GRAPHS.add(copy)))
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
    cuGraphAddChildGraphNode(child: Arc<Graph>) => as_work(&child.schedule()?);
    cuGraphAddHostNode(host: &CUDA_HOST_NODE_PARAMS)
        => Work::HostFunction(host.function.ok_or(CUresult::INVALID_VALUE)?, host.user_data as usize);
}

fn allocation_work(wish: &mut CUDA_MEM_ALLOC_NODE_PARAMS) -> Result<Work> {
    let allocation = pool::allocate(&*Context::current()?, wish.bytesize, None)?;
    wish.dptr = allocation.base;
    Ok(Work::Allocate(allocation))
}

fn as_v1(kernel: &CUDA_KERNEL_NODE_PARAMS) -> CUDA_KERNEL_NODE_PARAMS_v1 {
    let func = if kernel.v1.func.is_null() { CUfunction(kernel.kern.0) } else { kernel.v1.func };
    CUDA_KERNEL_NODE_PARAMS_v1 { func, ..kernel.v1 }
}

unsafe fn kernel_work(kernel: &CUDA_KERNEL_NODE_PARAMS_v1) -> Result<Work> {
    // SAFETY: the caller vouches for the arguments.
    unsafe { KernelLaunch::prepare(kernel, false) }.map(|launch| Work::Launch(launch.into()))
}

unsafe fn replace_kernel(work: &mut Work, kernel: &CUDA_KERNEL_NODE_PARAMS_v1) -> Result {
    require(matches!(work, Work::Launch(_)))?;
    // SAFETY: the caller vouches for the arguments.
    *work = unsafe { kernel_work(kernel) }?;
    Ok(())
}

pub unsafe fn cuGraphKernelNodeSetParams_v1(node: Arc<Node>, kernel: &CUDA_KERNEL_NODE_PARAMS_v1) -> Result {
    // SAFETY: the caller vouches for the arguments.
    unsafe { replace_kernel(&mut node.work.lock(), kernel) }
}

pub unsafe fn cuGraphKernelNodeSetParams(node: Arc<Node>, kernel: &CUDA_KERNEL_NODE_PARAMS) -> Result {
    // SAFETY: the caller vouches for the arguments.
    unsafe { cuGraphKernelNodeSetParams_v1(node, &as_v1(kernel)) }
}

pub unsafe fn cuGraphExecKernelNodeSetParams_v1(
    executable: Arc<Executable>,
    node: CUgraphNode,
    kernel: &CUDA_KERNEL_NODE_PARAMS_v1,
) -> Result {
    let mut order = executable.0.lock();
    let (_, work) = order.iter_mut().find(|(handle, _)| *handle == node).ok_or(CUresult::INVALID_VALUE)?;
    // SAFETY: the caller vouches for the arguments.
    unsafe { replace_kernel(work, kernel) }
}

pub unsafe fn cuGraphExecKernelNodeSetParams(
    executable: Arc<Executable>,
    node: CUgraphNode,
    kernel: &CUDA_KERNEL_NODE_PARAMS,
) -> Result {
    // SAFETY: the caller vouches for the arguments.
    unsafe { cuGraphExecKernelNodeSetParams_v1(executable, node, &as_v1(kernel)) }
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

unsafe fn list(graph: &Graph, out: Option<Out<CUgraphNode>>, count: &mut usize, wanted: fn(&Node) -> bool) -> Result {
    let nodes: Vec<_> = graph.nodes.lock().iter().filter(|(_, node)| wanted(node)).map(|(&handle, _)| handle).collect();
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
    // SAFETY: the caller says how much room there is.
    unsafe { list(&graph, out, count, |_| true) }
}

pub unsafe fn cuGraphGetRootNodes(graph: Arc<Graph>, out: Option<Out<CUgraphNode>>, count: &mut usize) -> Result {
    // SAFETY: the caller says how much room there is.
    unsafe { list(&graph, out, count, |node| node.after.lock().is_empty()) }
}

pub fn cuGraphNodeGetType(node: Arc<Node>, kind: Out<CUgraphNodeType>) -> Result {
    kind.set(node.work.lock().node_type())
}

pub fn cuGraphInstantiateWithFlags(executable: Out<CUgraphExec>, graph: Arc<Graph>, _: u64) -> Result {
    Context::current()?;
    executable.set(CUgraphExec(EXECUTABLES.add(Executable(Mutex::new(graph.schedule()?)))))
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
    let (mut old, new) = (executable.0.lock(), graph.schedule()?);
    if old.len() != new.len() {
        return Ok(UPDATE_TOPOLOGY_CHANGED);
    }
    if old.iter().zip(&new).any(|(old, new)| old.1.node_type() != new.1.node_type()) {
        return Ok(UPDATE_NODE_TYPE_CHANGED);
    }
    old.iter_mut().zip(new).for_each(|(old, new)| old.1 = new.1);
    Ok(0)
}

pub fn cuGraphUpload(_: Arc<Executable>, stream: Arc<Stream>) -> Result {
    stream.enqueue(Work::Nothing, None).map(drop)
}

pub fn cuGraphLaunch(executable: Arc<Executable>, stream: Arc<Stream>) -> Result {
    let order = executable.0.lock().clone();
    stream.submit(as_work(&order))?;
    // To the host, stream-ordered memory comes and goes when the work is submitted.
    for (_, work) in order {
        match work {
            Work::Allocate(allocation) if stream.context.memory.revive(&allocation) => pool::count(&allocation, true),
            Work::Free(allocation) => drop(pool::free(&stream.context, allocation.base)),
            _ => {}
        }
    }
    Ok(())
}
