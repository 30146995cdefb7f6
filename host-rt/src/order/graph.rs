//! What a graph does to memory at each replay. It is read back from the driver, so it is all one how it was built.
//!
//! Its kernels check themselves against the shadow. Its copies and fills are checked here, at each launch, and so is
//! the order of all its nodes: a replay is one point in its stream, and its edges order the nodes within.

use std::sync::Arc;

use ptxsan_driver::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUgraph, CUgraphNode, CUgraphNodeParams,
    CUgraphNodeType, CUresult,
};
use ptxsan_instrument::{Shape, Touch, Witness};
use rustc_hash::FxHashMap;

use super::launch::{touched, witness};
use super::lifetime::{Disorder, Use, User, Verdict};
use super::signals::{Audience, Signal};
use super::{Point, Span, Stream};
use crate::heap::Hold;
use crate::launch::Launched;
use crate::{DriverCall, Error, Heap, Kernel, Result, Stack};

enum Work {
    Nothing,
    Kernel(Arc<Kernel>, Vec<(Touch, u64)>, Option<Witness>),
    Transfer(Vec<Span>),
    Allocate(u64),
    Free(u64),
    HostFunction,
    Child(Vec<Node>),
    /// It orders work outside the graph.
    Signal,
}

struct Node {
    handle: CUgraphNode,
    /// Indices of the nodes that it depends on.
    after: Vec<usize>,
    work: Work,
    /// What it points to stays in quarantine, however large, so that a replay finds it freed and not reused.
    holds: Vec<Hold>,
    is_enabled: bool,
}

/// An instantiated graph.
pub struct Graph {
    nodes: Vec<Node>,
    /// For each allocation that the graph makes or frees, the nodes that would be wrong to use it.
    misplaced: Option<FxHashMap<(usize, u64), Disorder>>,
    /// Each replay waits for the one before, whatever its stream.
    last: Option<Point>,
}

/// Reads graphs and their nodes from the driver.
pub struct GraphReader<'a> {
    /// The allocations.
    pub heap: &'a Arc<Heap>,
    /// The checked kernel that a node launches.
    pub kernel: &'a dyn Fn(&CUDA_KERNEL_NODE_PARAMS) -> Option<Arc<Kernel>>,
}

/// What a function that fills in an array has to give. Its last argument is the room, and then the count.
fn listed(call: &'static str, ask: impl Fn(*mut CUgraphNode, &mut usize) -> CUresult) -> Result<Vec<CUgraphNode>> {
    let mut count = 0;
    ask(std::ptr::null_mut(), &mut count).of(call)?;
    let mut nodes = vec![CUgraphNode::NULL; count];
    if count > 0 {
        ask(nodes.as_mut_ptr(), &mut count).of(call)?;
    }
    Ok(nodes)
}

impl GraphReader<'_> {
    /// The graph as it now is.
    pub fn read(&self, graph: CUgraph) -> Result<Graph> {
        Ok(Graph { nodes: self.nodes(graph)?, misplaced: None, last: None })
    }

    fn nodes(&self, graph: CUgraph) -> Result<Vec<Node>> {
        let driver = &self.heap.driver;
        // SAFETY: there is room for as many nodes as the count says, and the driver checks the graph.
        let handles = listed("cuGraphGetNodes", |nodes, count| unsafe { driver.cuGraphGetNodes(graph, nodes, count) })?;
        let indices: FxHashMap<_, _> = handles.iter().zip(0..).collect();
        let node = |&handle: &CUgraphNode| {
            // SAFETY: the same, and an edge's data has 8 bytes. The older form refuses edges that have any.
            let after = listed("cuGraphNodeGetDependencies", |nodes, count| unsafe {
                let mut edges = vec![0u64; *count];
                let edges = if nodes.is_null() { std::ptr::null_mut() } else { edges.as_mut_ptr().cast() };
                match driver.cuGraphNodeGetDependencies_v2(handle, nodes, edges, count) {
                    CUresult::SUCCESS => CUresult::SUCCESS,
                    _ => driver.cuGraphNodeGetDependencies(handle, nodes, count),
                }
            })?;
            let after = after.iter().filter_map(|other| indices.get(other).copied()).collect();
            // SAFETY: the parameters are the driver's own.
            let (work, holds) = unsafe { self.work(&self.parameters(handle)?) }?;
            Ok(Node { handle, after, work, holds, is_enabled: true })
        };
        handles.iter().map(node).collect()
    }

    fn parameters(&self, node: CUgraphNode) -> Result<Parameters> {
        fn ask<T: Default>(ask: impl FnOnce(&mut T) -> CUresult) -> Result<T> {
            let mut answer = T::default();
            ask(&mut answer).of("cuGraphNodeGetParams").map(|()| answer)
        }
        let driver = &self.heap.driver;
        // SAFETY: each result is valid for a write, and of the type that goes with the node's.
        unsafe {
            Ok(match ask(|kind| driver.cuGraphNodeGetType(node, kind))? {
                // The driver does not describe kernels that were launched through its private interfaces.
                CUgraphNodeType::KERNEL => ask(|kernel| driver.cuGraphKernelNodeGetParams(node, kernel))
                    .map_or(Parameters::Other(CUgraphNodeType::EMPTY), Parameters::Kernel),
                CUgraphNodeType::MEMCPY => Parameters::Copy(ask(|copy| driver.cuGraphMemcpyNodeGetParams(node, copy))?),
                CUgraphNodeType::MEMSET => Parameters::Fill(ask(|fill| driver.cuGraphMemsetNodeGetParams(node, fill))?),
                CUgraphNodeType::GRAPH => {
                    Parameters::Child(ask(|child| driver.cuGraphChildGraphNodeGetGraph(node, child))?)
                }
                other => Parameters::Other(other),
            })
        }
    }

    /// # Safety
    /// A kernel's arguments are as `cuLaunchKernel` takes them.
    unsafe fn work(&self, parameters: &Parameters) -> Result<(Work, Vec<Hold>)> {
        let heap = self.heap;
        let work = match parameters {
            Parameters::Kernel(node) => {
                let params = node.v1.kernel_params;
                let Some(kernel) = (self.kernel)(node).filter(|_| !params.is_null()) else {
                    return Ok((Work::Nothing, Vec::new()));
                };
                let words = kernel.params().iter().enumerate().flat_map(|(index, param)| {
                    // SAFETY: there is a pointer for each parameter, to a value of its size.
                    (0..param.size as usize / 8)
                        .map(move |word| unsafe { params.add(index).read().cast::<u64>().add(word).read_unaligned() })
                });
                let holds = words.filter_map(|word| heap.hold(word)).collect();
                let shape = Shape { grid: node.v1.grid, block: node.v1.block, shared: node.v1.shared_mem_bytes };
                // SAFETY: as the caller promises.
                let (touched, witness) =
                    unsafe { (touched(&kernel, params).collect(), witness(&kernel, shape, params)) };
                return Ok((Work::Kernel(kernel, touched, witness), holds));
            }
            Parameters::Copy(copy) => Work::Transfer(Span::of_copy(copy).collect()),
            Parameters::Fill(fill) => match heap.marked_by(fill) {
                Some((base, true)) => Work::Free(base),
                Some((base, false)) => Work::Allocate(base),
                None => Work::Transfer(vec![Span::of_fill(fill)]),
            },
            Parameters::Child(child) => Work::Child(self.nodes(*child)?),
            Parameters::Other(CUgraphNodeType::HOST) => Work::HostFunction,
            Parameters::Other(CUgraphNodeType::EMPTY | CUgraphNodeType::MEM_ALLOC | CUgraphNodeType::MEM_FREE) => {
                Work::Nothing
            }
            Parameters::Other(CUgraphNodeType::CONDITIONAL) => {
                let why = "copies and fills in the body of a conditional node are not checked at a replay";
                heap.reporter().unchecked_call("cuGraphLaunch", why);
                Work::Nothing
            }
            Parameters::Other(_) => Work::Signal,
        };
        let holds = match &work {
            Work::Transfer(spans) => spans.iter().filter_map(|span| heap.hold(span.address)).collect(),
            Work::Allocate(base) | Work::Free(base) => heap.hold(*base).into_iter().collect(),
            _ => Vec::new(),
        };
        Ok((work, holds))
    }
}

/// What a node is to do.
pub enum Parameters {
    /// Launch a kernel.
    Kernel(CUDA_KERNEL_NODE_PARAMS),
    /// Copy.
    Copy(CUDA_MEMCPY3D),
    /// Fill.
    Fill(CUDA_MEMSET_NODE_PARAMS),
    /// Run another graph.
    Child(CUgraph),
    /// Something whose parameters do not matter here.
    Other(CUgraphNodeType),
}

impl From<CUgraphNodeParams> for Parameters {
    fn from(mut node: CUgraphNodeParams) -> Self {
        // SAFETY: each structure is the one for its kind.
        unsafe {
            match node.kind {
                CUgraphNodeType::KERNEL => Self::Kernel(*node.member()),
                CUgraphNodeType::MEMCPY => Self::Copy(*node.member()),
                CUgraphNodeType::MEMSET => Self::Fill(*node.member()),
                CUgraphNodeType::GRAPH => Self::Child(*node.member()),
                other => Self::Other(other),
            }
        }
    }
}

fn find(nodes: &mut [Node], handle: CUgraphNode) -> Option<&mut Node> {
    if let Some(index) = nodes.iter().position(|node| node.handle == handle) {
        return nodes.get_mut(index);
    }
    nodes.iter_mut().find_map(|node| if let Work::Child(inner) = &mut node.work { find(inner, handle) } else { None })
}

/// An update leaves each node its handle and its switch.
fn inherit(new: &mut Work, old: &Work) {
    if let (Work::Child(new), Work::Child(old)) = (new, old) {
        inherit_all(new, old);
    }
}

/// The indices of the nodes that no other depends on.
fn exits(nodes: &[Node]) -> impl Iterator<Item = usize> {
    let mut is_needed = vec![false; nodes.len()];
    nodes.iter().flat_map(|node| &node.after).for_each(|&earlier| is_needed[earlier] = true);
    (0..nodes.len()).filter(move |&index| !is_needed[index])
}

/// The driver pairs the exits in their order, and from there each pair's dependencies in theirs.
fn inherit_all(new: &mut [Node], old: &[Node]) {
    let (mut open, mut is_paired) = (Vec::from_iter(exits(new).zip(exits(old))), vec![false; new.len()]);
    while let Some((index, other)) = open.pop() {
        if !std::mem::replace(&mut is_paired[index], true) {
            let (new, old) = (&mut new[index], &old[other]);
            (new.handle, new.is_enabled) = (old.handle, old.is_enabled);
            inherit(&mut new.work, &old.work);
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
    /// Who may see a flag that it sets.
    fn audience(&self, heap: &Heap) -> Option<Audience> {
        match self {
            Self::Kernel(kernel, touched, _) => heap.audience(kernel, touched.iter().copied()),
            Self::Transfer(spans) => spans.iter().any(|span| heap.may_be_flag(span)).then_some(Audience::Host),
            _ => None,
        }
    }

    fn addresses(&self) -> Vec<u64> {
        match self {
            Self::Kernel(_, touched, _) => touched.iter().map(|(_, address)| *address).collect(),
            Self::Transfer(spans) => spans.iter().map(|span| span.address).collect(),
            _ => Vec::new(),
        }
    }
}

/// Which nodes can be reached from `start` along `edges`, itself included.
fn reach<'a>(start: usize, count: usize, edges: impl Fn(usize) -> &'a [usize]) -> Vec<bool> {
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
        // SAFETY: as the caller promises.
        let (mut work, holds) = unsafe { reader.work(parameters) }?;
        let node = find(&mut self.nodes, handle).ok_or_else(|| Error::Invalid("the node is not known".into()))?;
        inherit(&mut work, &node.work);
        (node.work, node.holds, self.misplaced) = (work, holds, None);
        Ok(())
    }

    /// What keeps the memory that its own nodes point to.
    pub fn into_holds(self) -> Vec<Hold> {
        self.nodes.into_iter().flat_map(|node| node.holds).collect()
    }

    /// Follows `cuGraphNodeSetEnabled`.
    pub fn enable(&mut self, handle: CUgraphNode, is_enabled: bool) {
        find(&mut self.nodes, handle).into_iter().for_each(|node| node.is_enabled = is_enabled);
        self.misplaced = None;
    }

    /// Follows `cuGraphExecUpdate`.
    pub fn update(&mut self, mut model: Graph) {
        inherit_all(&mut model.nodes, &self.nodes);
        (self.nodes, self.misplaced) = (model.nodes, None);
    }

    fn works(&self) -> Vec<(usize, &Work)> {
        let mut works = Vec::with_capacity(self.nodes.len());
        self.nodes.iter().enumerate().for_each(|(index, node)| node.visit(&mut |work| works.push((index, work))));
        works
    }

    fn find_misplaced(&self, heap: &Heap) -> FxHashMap<(usize, u64), Disorder> {
        let (works, count, mut misplaced) = (self.works(), self.nodes.len(), FxHashMap::default());
        if !works.iter().any(|(_, work)| matches!(work, Work::Allocate(_) | Work::Free(_))) {
            return misplaced;
        }
        let (mut users, mut before) = (FxHashMap::<u64, Vec<usize>>::default(), vec![Vec::new(); count]);
        for (index, work) in &works {
            let used = work.addresses().into_iter().filter_map(|address| heap.tracked_at(address));
            used.for_each(|tracked| users.entry(tracked.base).or_default().push(*index));
        }
        for (index, node) in self.nodes.iter().enumerate() {
            node.after.iter().for_each(|&earlier| before[earlier].push(index));
        }
        for &(index, work) in &works {
            let (Work::Allocate(base) | Work::Free(base)) = work else { continue };
            let later = reach(index, count, |node| &before[node]);
            let earlier = reach(index, count, |node| &self.nodes[node].after);
            for &user in users.get(base).into_iter().flatten().filter(|&&user| user != index) {
                let disorder = match work {
                    Work::Allocate(_) if !later[user] => Disorder::BeforeAllocation,
                    Work::Free(_) if later[user] => Disorder::AfterFree,
                    Work::Free(_) if !earlier[user] => Disorder::BesideFree,
                    _ => continue,
                };
                misplaced.entry((user, *base)).or_insert(disorder);
            }
        }
        misplaced
    }

    /// Checks a launch on `stream` that is about to be made. What it finds is reported, and stops nothing by itself.
    pub fn replay(&mut self, heap: &Heap, stream: Stream, stack: &Stack) {
        let point = heap.order.clocks.lock().submit(stream, self.last.as_ref());
        self.last = Some(point.clone());
        let misplaced = self.misplaced.take().unwrap_or_else(|| self.find_misplaced(heap));
        let works = self.works();
        if let Some(audience) = works.iter().find_map(|(_, work)| work.audience(heap)) {
            heap.order.clocks.lock().add_signal(Signal { point: point.clone(), audience, start: None });
        }
        let has = |wanted: fn(&ptxsan_instrument::Kernel) -> bool| {
            works.iter().any(|(_, work)| matches!(work, Work::Kernel(kernel, ..) if wanted(kernel.described())))
        };
        if has(|kernel| kernel.flags.polls) {
            heap.order.clocks.lock().add_poller(&point);
        }
        if has(|kernel| kernel.loads_pointers) {
            heap.order.clocks.lock().add_indirect(&point, false);
        }
        for (_, work) in &works {
            if let Work::Allocate(base) = work {
                heap.revive(*base, point.clone());
            }
        }
        for &(index, work) in &works {
            let misplaced = |address| {
                let tracked = heap.tracked_at(address)?;
                Some((misplaced.get(&(index, tracked.base)).copied(), tracked))
            };
            match work {
                Work::Kernel(kernel, touched, witness) => {
                    let launch = Launched { id: 0, kernel: kernel.clone(), stream: stream.key, stack: stack.clone() };
                    for &(touch, address) in touched {
                        let Some((disorder, tracked)) = misplaced(address) else { continue };
                        let user = User::Presumed { launch: launch.clone(), touch, witness: *witness };
                        let verdict = tracked.lifetime.lock().judge(&point);
                        match disorder {
                            // The kernel will find that for itself, if it does use the memory.
                            Some(Disorder::AfterFree) => {}
                            None if verdict == Verdict::Bad(Disorder::AfterFree) => {}
                            Some(disorder) => drop(heap.report_use(&tracked, &user, disorder)),
                            None => drop(heap.note_use(&tracked, Use { point: point.clone(), user })),
                        }
                    }
                }
                Work::Transfer(spans) => {
                    for &span in spans {
                        if let Some((Some(disorder), tracked)) = misplaced(span.address) {
                            heap.report_use(&tracked, &User::Call(span, stack.clone()), disorder);
                        } else if !heap.order.has_aborted() {
                            heap.heed(heap.check_span(span, &point, || stack.clone()));
                        }
                    }
                }
                Work::HostFunction => heap.order.ended(&heap.order.host_function(stream).before),
                Work::Signal => heap.order.lose_track("cuGraphLaunch"),
                _ => {}
            }
        }
        for (_, work) in &works {
            if let Work::Free(base) = work {
                heap.heed(heap.free_in_graph(*base, point.clone(), stack));
            }
        }
        self.misplaced = Some(misplaced);
    }
}
