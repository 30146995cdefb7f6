//! Stream capture and graphs.

use crate::copy::{Copy3D, Direction, Linear};
use crate::prelude::*;
use crate::registry::{function, host_address};

type Node = CUgraphNode;
type Fill = CUDA_MEMSET_NODE_PARAMS;
type HostNode = CUDA_HOST_NODE_PARAMS;
type Status = CUstreamCaptureStatus;
/// `cudaKernelNodeParams`, whose `func` is a host address.
type KernelNode = CUDA_KERNEL_NODE_PARAMS_v1;

fn for_driver(cu: &Driver, kernel: KernelNode) -> Result<CUDA_KERNEL_NODE_PARAMS> {
    Ok(CUDA_KERNEL_NODE_PARAMS {
        v1: KernelNode { func: function(cu, kernel.func.0)?, ..kernel },
        ..Default::default()
    })
}

/// Defines functions that add a node, from the driver's function and the last parameters and arguments.
macro_rules! nodes {
    ($cu:ident; $($name:ident($($parameter:ident: $ty:ty),*) => $add:ident($($argument:expr),*);)*) => {
        functions! {
            $cu = context;
            $(fn $name(node: *mut Node, graph: CUgraph, after: *const Node, count: usize $(, $parameter: $ty)*) {
                $cu.$add(node, graph, after, count $(, $argument)*)
            })*
        }
    };
}

nodes! {
    cu;
    cudaGraphAddEmptyNode() => cuGraphAddEmptyNode();
    cudaGraphAddChildGraphNode(child: CUgraph) => cuGraphAddChildGraphNode(child);
    cudaGraphAddMemAllocNode(wish: *mut CUDA_MEM_ALLOC_NODE_PARAMS) => cuGraphAddMemAllocNode(wish);
    cudaGraphAddMemFreeNode(pointer: CUdeviceptr) => cuGraphAddMemFreeNode(pointer);
    cudaGraphAddHostNode(host: *const CUDA_HOST_NODE_PARAMS) => cuGraphAddHostNode(host);
    cudaGraphAddKernelNode(kernel: *const KernelNode) => cuGraphAddKernelNode(&for_driver(cu, get(kernel)?)?);
    cudaGraphAddMemsetNode(fill: *const CUDA_MEMSET_NODE_PARAMS)
        => cuGraphAddMemsetNode(fill, ask!(cu.cuCtxGetCurrent())?);
    cudaGraphAddMemcpyNode(copy: *const Copy3D)
        => cuGraphAddMemcpyNode(&get(copy)?.for_driver()?, ask!(cu.cuCtxGetCurrent())?);
    cudaGraphAddMemcpyNode1D(to: u64, from: u64, len: usize, direction: Direction)
        => cuGraphAddMemcpyNode(&Linear::new(to, from, len, direction).for_driver()?, ask!(cu.cuCtxGetCurrent())?);
}

functions! {
    cu = context;

    fn cudaStreamBeginCapture | cudaStreamBeginCapture_ptsz (stream: CUstream, mode: CUstreamCaptureMode) {
        cu.cuStreamBeginCapture(stream, mode)
    }
    fn cudaStreamEndCapture | cudaStreamEndCapture_ptsz (stream: CUstream, graph: *mut CUgraph) {
        cu.cuStreamEndCapture(stream, graph)
    }
    fn cudaStreamIsCapturing | cudaStreamIsCapturing_ptsz (stream: CUstream, status: *mut Status) {
        cu.cuStreamIsCapturing(stream, status)
    }
    fn cudaThreadExchangeStreamCaptureMode(mode: *mut CUstreamCaptureMode) {
        cu.cuThreadExchangeStreamCaptureMode(mode)
    }

    fn cudaGraphCreate(graph: *mut CUgraph, flags: c_uint) { cu.cuGraphCreate(graph, flags) }
    fn cudaGraphClone(clone: *mut CUgraph, original: CUgraph) { cu.cuGraphClone(clone, original) }
    fn cudaGraphDestroy(graph: CUgraph) { cu.cuGraphDestroy(graph) }
    fn cudaGraphGetNodes(graph: CUgraph, nodes: *mut Node, count: *mut usize) {
        cu.cuGraphGetNodes(graph, nodes, count)
    }
    fn cudaGraphGetRootNodes(graph: CUgraph, nodes: *mut Node, count: *mut usize) {
        cu.cuGraphGetRootNodes(graph, nodes, count)
    }
    fn cudaGraphNodeGetType(node: Node, kind: *mut CUgraphNodeType) { cu.cuGraphNodeGetType(node, kind) }
    fn cudaGraphKernelNodeGetParams(node: Node, kernel: *mut KernelNode) {
        let mut found = CUDA_KERNEL_NODE_PARAMS::default();
        cu.cuGraphKernelNodeGetParams(node, &mut found).ok()?;
        put(kernel, KernelNode { func: CUfunction(host_address(cu, found.v1.func)), ..found.v1 })
    }
    fn cudaGraphMemcpyNodeGetParams(node: Node, copy: *mut Copy3D) {
        let mut found = CUDA_MEMCPY3D::default();
        cu.cuGraphMemcpyNodeGetParams(node, &mut found).ok()?;
        put(copy, Copy3D::from_driver(found))
    }
    fn cudaGraphKernelNodeSetParams(node: Node, kernel: *const KernelNode) {
        cu.cuGraphKernelNodeSetParams(node, &for_driver(cu, get(kernel)?)?)
    }

    fn cudaGraphMemcpyNodeSetParams(node: Node, copy: *const Copy3D) {
        cu.cuGraphMemcpyNodeSetParams(node, &get(copy)?.for_driver()?)
    }
    fn cudaGraphMemcpyNodeSetParams1D(node: Node, to: u64, from: u64, len: usize, direction: Direction) {
        cu.cuGraphMemcpyNodeSetParams(node, &Linear::new(to, from, len, direction).for_driver()?)
    }
    fn cudaGraphMemsetNodeGetParams(node: Node, fill: *mut Fill) { cu.cuGraphMemsetNodeGetParams(node, fill) }
    fn cudaGraphMemsetNodeSetParams(node: Node, fill: *const Fill) { cu.cuGraphMemsetNodeSetParams(node, fill) }
    fn cudaGraphHostNodeGetParams(node: Node, host: *mut HostNode) { cu.cuGraphHostNodeGetParams(node, host) }
    fn cudaGraphHostNodeSetParams(node: Node, host: *const HostNode) { cu.cuGraphHostNodeSetParams(node, host) }
    fn cudaGraphChildGraphNodeGetGraph(node: Node, child: *mut CUgraph) {
        cu.cuGraphChildGraphNodeGetGraph(node, child)
    }
    fn cudaGraphMemAllocNodeGetParams(node: Node, wish: *mut CUDA_MEM_ALLOC_NODE_PARAMS) {
        cu.cuGraphMemAllocNodeGetParams(node, wish)
    }
    fn cudaGraphMemFreeNodeGetParams(node: Node, pointer: *mut CUdeviceptr) {
        cu.cuGraphMemFreeNodeGetParams(node, pointer)
    }

    fn cudaGraphInstantiateWithParams | cudaGraphInstantiateWithParams_ptsz
        (out: *mut CUgraphExec, graph: CUgraph, wish: *mut CUDA_GRAPH_INSTANTIATE_PARAMS) {
        cu.cuGraphInstantiateWithParams(out, graph, wish)
    }
    fn cudaGraphInstantiate(out: *mut CUgraphExec, graph: CUgraph, flags: u64) {
        cu.cuGraphInstantiateWithFlags(out, graph, flags)
    }
    fn cudaGraphInstantiateWithFlags(out: *mut CUgraphExec, graph: CUgraph, flags: u64) {
        cu.cuGraphInstantiateWithFlags(out, graph, flags)
    }
    fn cudaGraphExecKernelNodeSetParams(graph: CUgraphExec, node: Node, kernel: *const KernelNode) {
        cu.cuGraphExecKernelNodeSetParams(graph, node, &for_driver(cu, get(kernel)?)?)
    }
    fn cudaGraphExecMemcpyNodeSetParams(graph: CUgraphExec, node: Node, copy: *const Copy3D) {
        cu.cuGraphExecMemcpyNodeSetParams(graph, node, &get(copy)?.for_driver()?, ask!(cu.cuCtxGetCurrent())?)
    }
    fn cudaGraphExecMemcpyNodeSetParams1D
        (graph: CUgraphExec, node: Node, to: u64, from: u64, len: usize, direction: Direction) {
        let copy = Linear::new(to, from, len, direction).for_driver()?;
        cu.cuGraphExecMemcpyNodeSetParams(graph, node, &copy, ask!(cu.cuCtxGetCurrent())?)
    }
    fn cudaGraphExecMemsetNodeSetParams(graph: CUgraphExec, node: Node, fill: *const Fill) {
        cu.cuGraphExecMemsetNodeSetParams(graph, node, fill, ask!(cu.cuCtxGetCurrent())?)
    }
    fn cudaGraphExecHostNodeSetParams(graph: CUgraphExec, node: Node, host: *const HostNode) {
        cu.cuGraphExecHostNodeSetParams(graph, node, host)
    }
    fn cudaGraphExecChildGraphNodeSetParams(graph: CUgraphExec, node: Node, child: CUgraph) {
        cu.cuGraphExecChildGraphNodeSetParams(graph, node, child)
    }
    fn cudaGraphNodeSetEnabled(graph: CUgraphExec, node: Node, is_enabled: c_uint) {
        cu.cuGraphNodeSetEnabled(graph, node, is_enabled)
    }
    fn cudaGraphNodeGetEnabled(graph: CUgraphExec, node: Node, is_enabled: *mut c_uint) {
        cu.cuGraphNodeGetEnabled(graph, node, is_enabled)
    }
    fn cudaGraphExecUpdate(graph: CUgraphExec, model: CUgraph, outcome: *mut CUgraphExecUpdateResultInfo) {
        cu.cuGraphExecUpdate(graph, model, outcome)
    }
    fn cudaGraphUpload | cudaGraphUpload_ptsz (graph: CUgraphExec, stream: CUstream) { cu.cuGraphUpload(graph, stream) }
    fn cudaGraphLaunch | cudaGraphLaunch_ptsz (graph: CUgraphExec, stream: CUstream) { cu.cuGraphLaunch(graph, stream) }
    fn cudaGraphExecDestroy(graph: CUgraphExec) { cu.cuGraphExecDestroy(graph) }
}

#[cfg(feature = "cuda-12")]
functions! {
    cu = context;

    fn cudaGraphAddDependencies(graph: CUgraph, from: *const Node, to: *const Node, count: usize) {
        cu.cuGraphAddDependencies(graph, from, to, count)
    }
    fn cudaStreamGetCaptureInfo | cudaStreamGetCaptureInfo_ptsz (stream: CUstream, status: *mut Status, id: *mut u64) {
        cu.cuStreamGetCaptureInfo(stream, status, id)
    }
    fn cudaStreamGetCaptureInfo_v2 | cudaStreamGetCaptureInfo_v2_ptsz (
        stream: CUstream, status: *mut Status, id: *mut u64, graph: *mut CUgraph, nodes: *mut *const Node,
        count: *mut usize,
    ) {
        cu.cuStreamGetCaptureInfo_v2(stream, status, id, graph, nodes, count)
    }
}

/// CUDA 13 gave the plain names to the forms that have edge data.
macro_rules! edges {
    ($add:ident $info:ident $per_thread:ident) => {
        functions! {
            cu = context;

            fn $add(graph: CUgraph, from: *const Node, to: *const Node, edges: *const c_void, count: usize) {
                cu.cuGraphAddDependencies_v2(graph, from, to, edges, count)
            }
            fn $info | $per_thread (
                stream: CUstream, status: *mut Status, id: *mut u64, graph: *mut CUgraph, nodes: *mut *const Node,
                edges: *mut *const c_void, count: *mut usize,
            ) {
                cu.cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, edges, count)
            }
        }
    };
}
#[cfg(feature = "cuda-12")]
edges!(cudaGraphAddDependencies_v2 cudaStreamGetCaptureInfo_v3 cudaStreamGetCaptureInfo_v3_ptsz);
#[cfg(not(feature = "cuda-12"))]
edges!(cudaGraphAddDependencies cudaStreamGetCaptureInfo cudaStreamGetCaptureInfo_ptsz);
