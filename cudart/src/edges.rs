//! The functions about a graph's edges. CUDA 12 has each with and without the edges' data; CUDA 13 has only the form
//! with it, under the plain name.

use crate::graph::any_node;
use crate::prelude::*;

type Node = CUgraphNode;
type Status = CUstreamCaptureStatus;

/// Each entry has the name and the variant for per-thread streams in CUDA 13, then those in CUDA 12.
macro_rules! with_data {
    ($cu:ident; $(fn $($new:ident)|+, $($old:ident)|+ ($($parameters:tt)*) $body:block)*) => {
        #[cfg(not(feature = "cuda-12"))]
        functions! { $cu = context; $(fn $($new)|+ ($($parameters)*) $body)* }
        #[cfg(feature = "cuda-12")]
        functions! { $cu = context; $(fn $($old)|+ ($($parameters)*) $body)* }
    };
}

with_data! {
    cu;

    fn cudaGraphAddNode, cudaGraphAddNode_v2 (
        node: *mut Node, graph: CUgraph, after: *const Node, edges: *const c_void, count: usize,
        what: *mut CUgraphNodeParams,
    ) {
        any_node(cu, what, |what| cu.cuGraphAddNode_v2(node, graph, after, edges, count, what))
    }
    fn cudaGraphAddDependencies, cudaGraphAddDependencies_v2
        (graph: CUgraph, from: *const Node, to: *const Node, edges: *const c_void, count: usize) {
        cu.cuGraphAddDependencies_v2(graph, from, to, edges, count)
    }
    fn cudaGraphRemoveDependencies, cudaGraphRemoveDependencies_v2
        (graph: CUgraph, from: *const Node, to: *const Node, edges: *const c_void, count: usize) {
        cu.cuGraphRemoveDependencies_v2(graph, from, to, edges, count)
    }
    fn cudaGraphGetEdges, cudaGraphGetEdges_v2
        (graph: CUgraph, from: *mut Node, to: *mut Node, edges: *mut c_void, count: *mut usize) {
        cu.cuGraphGetEdges_v2(graph, from, to, edges, count)
    }
    fn cudaGraphNodeGetDependencies, cudaGraphNodeGetDependencies_v2
        (node: Node, out: *mut Node, edges: *mut c_void, count: *mut usize) {
        cu.cuGraphNodeGetDependencies_v2(node, out, edges, count)
    }
    fn cudaGraphNodeGetDependentNodes, cudaGraphNodeGetDependentNodes_v2
        (node: Node, out: *mut Node, edges: *mut c_void, count: *mut usize) {
        cu.cuGraphNodeGetDependentNodes_v2(node, out, edges, count)
    }
    fn cudaStreamGetCaptureInfo | cudaStreamGetCaptureInfo_ptsz,
        cudaStreamGetCaptureInfo_v3 | cudaStreamGetCaptureInfo_v3_ptsz (
        stream: CUstream, status: *mut Status, id: *mut u64, graph: *mut CUgraph, nodes: *mut *const Node,
        edges: *mut *const c_void, count: *mut usize,
    ) {
        cu.cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, edges, count)
    }
    fn cudaStreamUpdateCaptureDependencies | cudaStreamUpdateCaptureDependencies_ptsz,
        cudaStreamUpdateCaptureDependencies_v2 | cudaStreamUpdateCaptureDependencies_v2_ptsz
        (stream: CUstream, after: *mut Node, edges: *const c_void, count: usize, flags: c_uint) {
        cu.cuStreamUpdateCaptureDependencies_v2(stream, after, edges, count, flags)
    }
}

#[cfg(feature = "cuda-12")]
functions! {
    cu = context;

    fn cudaGraphAddNode(node: *mut Node, graph: CUgraph, after: *const Node, count: usize, what: *mut CUgraphNodeParams) {
        any_node(cu, what, |what| cu.cuGraphAddNode(node, graph, after, count, what))
    }
    fn cudaGraphAddDependencies(graph: CUgraph, from: *const Node, to: *const Node, count: usize) {
        cu.cuGraphAddDependencies(graph, from, to, count)
    }
    fn cudaGraphRemoveDependencies(graph: CUgraph, from: *const Node, to: *const Node, count: usize) {
        cu.cuGraphRemoveDependencies(graph, from, to, count)
    }
    fn cudaGraphGetEdges(graph: CUgraph, from: *mut Node, to: *mut Node, count: *mut usize) {
        cu.cuGraphGetEdges(graph, from, to, count)
    }
    fn cudaGraphNodeGetDependencies(node: Node, out: *mut Node, count: *mut usize) {
        cu.cuGraphNodeGetDependencies(node, out, count)
    }
    fn cudaGraphNodeGetDependentNodes(node: Node, out: *mut Node, count: *mut usize) {
        cu.cuGraphNodeGetDependentNodes(node, out, count)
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
    fn cudaStreamUpdateCaptureDependencies | cudaStreamUpdateCaptureDependencies_ptsz
        (stream: CUstream, after: *mut Node, count: usize, flags: c_uint) {
        cu.cuStreamUpdateCaptureDependencies(stream, after, count, flags)
    }
}
