//! Reads a graph and its nodes from the driver.

use std::sync::Arc;

use ptxsan_driver::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUDA_MEMSET_NODE_PARAMS, CUfunction, CUgraph, CUgraphNode,
    CUgraphNodeParams, CUgraphNodeType, CUlaunchAttributeID, CUlaunchAttributeValue, CUresult, Driver,
};
use ptxsan_instrument::Shape;
use rustc_hash::FxHashMap;

use super::{Graph, Node, NodeLaunch, Work};
use crate::error::{DriverCall, Result};
use crate::memory::Hold;
use crate::module::{Arguments, Kernel, Residency};
use crate::report::Gap;
use crate::runtime::Runtime;
use crate::span::Span;

/// Reads graphs and their nodes from the driver.
pub struct GraphReader<'a> {
    /// The process's checks.
    pub runtime: &'a Runtime,
    /// The checked kernel that a node launches.
    pub kernel: &'a dyn Fn(&CUDA_KERNEL_NODE_PARAMS) -> Option<Arc<Kernel>>,
}

/// Calls a function of the driver's that lists nodes: once for their count, and once for the nodes.
fn listed(call: &'static str, ask: impl Fn(*mut CUgraphNode, &mut usize) -> CUresult) -> Result<Vec<CUgraphNode>> {
    let mut count = 0;
    ask(std::ptr::null_mut(), &mut count).of(call)?;
    let mut nodes = vec![CUgraphNode::NULL; count];
    if count > 0 {
        ask(nodes.as_mut_ptr(), &mut count).of(call)?;
    }
    Ok(nodes)
}

pub(super) fn nodes_of(driver: &Driver, graph: CUgraph) -> Result<Vec<CUgraphNode>> {
    // SAFETY: there is room for as many nodes as the count says, and the driver checks the graph.
    listed("cuGraphGetNodes", |nodes, count| unsafe { driver.cuGraphGetNodes(graph, nodes, count) })
}

/// An attribute of a kernel node. One that the driver does not know is 0.
pub(super) fn attribute(driver: &Driver, node: CUgraphNode, id: CUlaunchAttributeID) -> CUlaunchAttributeValue {
    let mut value = CUlaunchAttributeValue::default();
    // SAFETY: the result is valid for a write, and the driver checks the node.
    let _ = unsafe { driver.cuGraphKernelNodeGetAttribute(node, id, &mut value) };
    value
}

/// The function that a node of `kernel` launches.
pub(super) fn function_of(node: &CUDA_KERNEL_NODE_PARAMS, kernel: &Kernel) -> CUfunction {
    if node.v1.func.is_null() { kernel.function } else { node.v1.func }
}

impl GraphReader<'_> {
    /// The graph as it now is.
    pub fn read(&self, graph: CUgraph) -> Result<Graph> {
        Ok(Graph { nodes: self.nodes(graph)?, violations: None, last: None, twin: None })
    }

    fn nodes(&self, graph: CUgraph) -> Result<Vec<Node>> {
        let driver = &self.runtime.driver;
        let handles = nodes_of(driver, graph)?;
        let indices: FxHashMap<_, _> = handles.iter().zip(0..).collect();
        let node = |&handle: &CUgraphNode| {
            // SAFETY: there is room for as many as the count says, and an edge's data has 8 bytes. The older form refuses edges that have any.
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
            let residency =
                if matches!(work, Work::Kernel(..)) { self.residency(handle) } else { Residency::COOPERATIVE };
            Ok(Node { handle, after, work, residency, holds, is_enabled: true })
        };
        handles.iter().map(node).collect()
    }

    fn residency(&self, node: CUgraphNode) -> Residency {
        Residency::of(Residency::ATTRIBUTES.map(|id| (id, attribute(&self.runtime.driver, node, id))))
    }

    pub(super) fn parameters(&self, node: CUgraphNode) -> Result<Parameters> {
        fn ask<T: Default>(ask: impl FnOnce(&mut T) -> CUresult) -> Result<T> {
            let mut answer = T::default();
            ask(&mut answer).of("cuGraphNodeGetParams").map(|()| answer)
        }
        let driver = &self.runtime.driver;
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
    pub(super) unsafe fn work(&self, parameters: &Parameters) -> Result<(Work, Vec<Hold>)> {
        let Runtime { allocations, quarantine, reporter, .. } = self.runtime;
        let work = match parameters {
            Parameters::Kernel(node) => {
                let Some(kernel) = (self.kernel)(node) else { return Ok((Work::Nothing, Vec::new())) };
                // SAFETY: as the caller promises.
                let arguments = unsafe { Arguments::new(&kernel, node.v1.kernel_params) };
                if !arguments.are_known() {
                    return Ok((Work::PackedKernel, Vec::new()));
                }
                let holds = arguments.words().filter_map(|word| quarantine.hold(word)).collect();
                let shape = Shape { grid: node.v1.grid, block: node.v1.block, shared: node.v1.shared_mem_bytes };
                let (pointers, witness) = (arguments.pointers().collect(), arguments.witness(shape));
                let launch = NodeLaunch::new(&kernel, function_of(node, &kernel), shape, arguments);
                return Ok((Work::Kernel(kernel, pointers, witness, launch.into()), holds));
            }
            Parameters::Copy(copy) => Work::Transfer(Span::of_copy(copy).collect()),
            Parameters::Fill(fill) => match allocations.decode_state_memset(fill) {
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
                reporter.note_gap(Gap::ConditionalNode);
                Work::Nothing
            }
            Parameters::Other(_) => Work::ExternalSync,
        };
        let holds = match &work {
            Work::Transfer(spans) => spans.iter().filter_map(|span| quarantine.hold(span.address)).collect(),
            Work::Allocate(base) | Work::Free(base) => quarantine.hold(*base).into_iter().collect(),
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
    /// Memset.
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
