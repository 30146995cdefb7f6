//! Building graphs of launches, copies, fills, host functions, events and allocations.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Weak;

use super::copy::{copy_work, fill_work};
use super::event::{EVENTS, Event};
use super::executable::Executable;
use super::launch::KernelLaunch;
use super::pool;
use super::prelude::*;
use super::user_object::References;

#[derive(Default)]
pub struct Graph {
    /// In the order in which they were made.
    pub(super) nodes: Mutex<BTreeMap<CUgraphNode, Arc<Node>>>,
    /// Its latest instantiation.
    pub(super) executable: Mutex<Weak<Executable>>,
    pub(super) references: Mutex<References>,
    /// For a clone, its node for each of the original's.
    twins: Mutex<BTreeMap<CUgraphNode, CUgraphNode>>,
}

pub struct Node {
    pub(super) handle: CUgraphNode,
    owner: Weak<Graph>,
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

handle_table!(GRAPHS: CUgraph => Graph);
handle_table!(NODES: CUgraphNode => Node);

impl Node {
    pub(super) fn owner(&self) -> Result<Arc<Graph>> {
        self.owner.upgrade().ok_or(CUresult::INVALID_VALUE)
    }
}

impl Graph {
    pub fn add(self: &Arc<Self>, work: Work, after: &[CUgraphNode]) -> Result<CUgraphNode> {
        if let Work::Free(memory) = &work {
            require(!self.has(|other| matches!(other, Work::Free(other) if Arc::ptr_eq(memory, other))))?;
        }
        let Work::Graph(works, references) = work else { return self.insert(work, None, after) };
        let (child, mut handles) = (Arc::<Self>::default(), Vec::new());
        *child.references.lock() = references;
        for node in works.iter() {
            let after: Vec<CUgraphNode> = node.after.iter().map(|&earlier| handles[earlier]).collect();
            handles.push(child.add(node.work.clone(), &after)?);
        }
        self.add_child(child, after)
    }

    fn add_child(self: &Arc<Self>, child: Arc<Self>, after: &[CUgraphNode]) -> Result<CUgraphNode> {
        self.insert(Work::Graph([].into(), References::default()), Some(Child(CUgraph(GRAPHS.add(child)))), after)
    }

    pub(super) fn has(&self, wanted: impl Fn(&Work) -> bool) -> bool {
        self.nodes.lock().values().any(|node| wanted(&node.work.lock()))
    }

    /// Such a graph cannot be copied, lose a node or an edge, or have two instantiations at once.
    pub(super) fn has_memory_nodes(&self) -> bool {
        self.has(|work| matches!(work, Work::Allocate(_) | Work::Free(_)))
    }

    fn copy(&self) -> Result<Arc<Self>> {
        require(!self.has_memory_nodes())?;
        let (copy, nodes, mut twins) = (Arc::<Self>::default(), self.nodes.lock().clone(), BTreeMap::new());
        for node in nodes.values() {
            let twin = match &node.child {
                Some(child) => copy.add_child(GRAPHS.get(child.0.0)?.copy()?, &[]),
                None => copy.add(node.work.lock().clone(), &[]),
            };
            twins.insert(node.handle, twin?);
        }
        for (node, twin) in nodes.values().zip(copy.nodes.lock().values()) {
            *twin.after.lock() = node.after.lock().iter().map(|other| twins[other]).collect();
        }
        *copy.twins.lock() = twins;
        *copy.references.lock() = self.references.lock().clone();
        Ok(copy)
    }

    /// Whether these are all its own, and none comes twice.
    pub(super) fn has_each_once(&self, some: &[CUgraphNode]) -> bool {
        let (nodes, mut seen) = (self.nodes.lock(), BTreeSet::new());
        some.iter().all(|node| nodes.contains_key(node) && seen.insert(node))
    }

    fn insert(self: &Arc<Self>, work: Work, child: Option<Child>, after: &[CUgraphNode]) -> Result<CUgraphNode> {
        require(self.has_each_once(after))?;
        let (handle, owner) = (CUgraphNode(handles::next_id()), Arc::downgrade(self));
        let (work, after) = (work.into(), after.to_vec().into());
        let node = Arc::new(Node { handle, owner, work, after, child, arguments: Mutex::default() });
        NODES.put(handle.0, node.clone());
        self.nodes.lock().insert(handle, node);
        Ok(handle)
    }

    /// The nodes in `last`, and all that they depend on.
    pub fn ancestry(&self, last: &[CUgraphNode]) -> BTreeSet<CUgraphNode> {
        let nodes = self.nodes.lock();
        let (mut found, mut open) = (BTreeSet::new(), last.to_vec());
        while let Some(node) = open.pop() {
            if let Some(node) = nodes.get(&node).filter(|_| found.insert(node)) {
                open.extend(node.after.lock().iter());
            }
        }
        found
    }
}

impl Drop for Graph {
    fn drop(&mut self) {
        self.nodes.get_mut().keys().for_each(|node| drop(NODES.remove(node.0)));
    }
}

pub fn cuGraphCreate(graph: Out<CUgraph>, flags: c_uint) -> Result {
    require(flags == 0)?;
    graph.set(CUgraph(GRAPHS.add(Graph::default())))
}

pub fn cuGraphClone(clone: Out<CUgraph>, original: Arc<Graph>) -> Result {
    clone.set(CUgraph(GRAPHS.add(original.copy()?)))
}

pub fn cuGraphNodeFindInClone(twin: Out<CUgraphNode>, original: CUgraphNode, clone: Arc<Graph>) -> Result {
    let found = clone.twins.lock().get(&original).copied();
    twin.set(found.filter(|found| clone.nodes.lock().contains_key(found)).ok_or(CUresult::INVALID_VALUE)?)
}

pub fn cuGraphDestroy(graph: CUgraph) -> Result {
    require(GRAPHS.remove(graph.0).is_ok())
}

pub fn cuGraphDestroyNode(node: Arc<Node>) -> Result {
    let graph = node.owner()?;
    require(!graph.has_memory_nodes())?;
    let mut nodes = graph.nodes.lock();
    nodes.remove(&node.handle);
    nodes.values().for_each(|other| other.after.lock().retain(|&earlier| earlier != node.handle));
    NODES.remove(node.handle.0).map(drop)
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
    cuGraphAddMemAllocNode(request: &mut CUDA_MEM_ALLOC_NODE_PARAMS) => allocation_work(request)?;
    cuGraphAddMemFreeNode(pointer: CUdeviceptr) => Work::Free(pool::graph_memory(pointer)?);
    cuGraphAddHostNode(host: &CUDA_HOST_NODE_PARAMS) => host_work(host)?;
    cuGraphAddEventRecordNode(event: Arc<Event>) => Work::Record(event);
    cuGraphAddEventWaitNode(event: Arc<Event>) => Work::Wait(event);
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

fn allocation_work(request: &mut CUDA_MEM_ALLOC_NODE_PARAMS) -> Result<Work> {
    let allocation = pool::allocate(&*Context::current()?, request.bytesize, None)?;
    pool::give_to_graphs(&allocation);
    request.dptr = allocation.base;
    Ok(Work::Allocate(allocation))
}

pub(super) fn as_v1(kernel: &CUDA_KERNEL_NODE_PARAMS) -> CUDA_KERNEL_NODE_PARAMS_v1 {
    let func = if kernel.v1.func.is_null() { CUfunction(kernel.kern.0) } else { kernel.v1.func };
    CUDA_KERNEL_NODE_PARAMS_v1 { func, ..kernel.v1 }
}

pub(super) unsafe fn kernel_work(kernel: &CUDA_KERNEL_NODE_PARAMS_v1) -> Result<Work> {
    // SAFETY: the caller vouches for the arguments.
    unsafe { KernelLaunch::prepare(kernel, BTreeMap::new()) }.map(|launch| Work::Launch(launch.into()))
}

/// The work of a node of a kind that can be changed, other than a child graph.
///
/// # Safety
/// The parameters are valid for their kind.
pub(super) unsafe fn described_work(node: &mut CUgraphNodeParams) -> Result<Work> {
    // SAFETY: as the caller promises.
    unsafe {
        match node.kind {
            CUgraphNodeType::KERNEL => kernel_work(&as_v1(node.member())),
            CUgraphNodeType::MEMCPY => copy_work(node.member()),
            CUgraphNodeType::MEMSET => fill_work(node.member()),
            CUgraphNodeType::HOST => host_work(node.member()),
            CUgraphNodeType::EVENT_RECORD => EVENTS.get(*node.member()).map(Work::Record),
            CUgraphNodeType::WAIT_EVENT => EVENTS.get(*node.member()).map(Work::Wait),
            CUgraphNodeType::EMPTY => Ok(Work::Nothing),
            CUgraphNodeType::MEM_ALLOC | CUgraphNodeType::MEM_FREE | CUgraphNodeType::GRAPH => {
                Err(CUresult::INVALID_VALUE)
            }
            other => Err(other.name().map_or(CUresult::INVALID_VALUE, |name| unsupported(&format!("{name} nodes")))),
        }
    }
}

pub unsafe fn cuGraphAddNode(
    node: Out<CUgraphNode>,
    graph: Arc<Graph>,
    after: *const CUgraphNode,
    count: usize,
    what: &mut CUgraphNodeParams,
) -> Result {
    // SAFETY: the caller passes `count` nodes, and parameters that are valid for their kind.
    unsafe {
        match what.kind {
            CUgraphNodeType::MEM_ALLOC => cuGraphAddMemAllocNode(node, graph, after, count, what.member()),
            CUgraphNodeType::MEM_FREE => cuGraphAddMemFreeNode(node, graph, after, count, *what.member()),
            // The word after the graph says who is to own it.
            CUgraphNodeType::GRAPH if what.params[1] as u32 != 0 => Err(unsupported("moving a graph into a node")),
            CUgraphNodeType::GRAPH => cuGraphAddChildGraphNode(node, graph, after, count, GRAPHS.get(*what.member())?),
            _ => node.set(graph.add(described_work(what)?, array(after, count)?)?),
        }
    }
}

pub unsafe fn cuGraphAddNode_v2(
    node: Out<CUgraphNode>,
    graph: Arc<Graph>,
    after: *const CUgraphNode,
    _: *const c_void,
    count: usize,
    what: &mut CUgraphNodeParams,
) -> Result {
    // SAFETY: the same promise.
    unsafe { cuGraphAddNode(node, graph, after, count, what) }
}
