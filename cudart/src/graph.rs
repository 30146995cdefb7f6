//! Stream capture and graphs, but for the functions in [`edges`](crate::edges).

use crate::copy::{Copy3D, Direction, Linear};
use crate::prelude::*;
use crate::registry::{function, host_address};

type Node = CUgraphNode;
type AnyNode = CUgraphNodeParams;
type Fill = CUDA_MEMSET_NODE_PARAMS;
type HostNode = CUDA_HOST_NODE_PARAMS;
type Status = CUstreamCaptureStatus;
/// `cudaKernelNodeParams`, whose `func` is a host address.
type KernelNode = CUDA_KERNEL_NODE_PARAMS_v1;

fn for_driver(cu: &Driver, kernel: KernelNode) -> Result<CUDA_KERNEL_NODE_PARAMS> {
    Ok(KernelNode { func: function(cu, kernel.func.0)?, ..kernel }.into())
}

/// Has `call` take a `cudaGraphNodeParams` as the driver's. Only kernels and copies differ, and the context in a fill.
///
/// # Safety
/// `given` is null, or valid for its kind.
pub unsafe fn any_node(cu: &Driver, given: *mut AnyNode, call: impl FnOnce(&mut AnyNode) -> CUresult) -> Result {
    // SAFETY: as the caller promises, and each structure is the one for its kind.
    unsafe {
        let (mut node, context) = (get(given)?, ask!(cu.cuCtxGetCurrent())?);
        match node.kind {
            CUgraphNodeType::KERNEL => *node.member() = for_driver(cu, *node.member())?,
            CUgraphNodeType::MEMCPY => {
                *node.member() = node.member::<Copy3D>().for_driver()?;
                node.params[1] = context.0 as u64;
            }
            CUgraphNodeType::MEMSET => node.params[size_of::<Fill>() / 8] = context.0 as u64,
            // The driver answers in these: with an allocation's address, or a conditional node's graphs.
            _ => return call(&mut *given).ok(),
        }
        call(&mut node).ok()
    }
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
    cudaGraphAddEventRecordNode(event: CUevent) => cuGraphAddEventRecordNode(event);
    cudaGraphAddEventWaitNode(event: CUevent) => cuGraphAddEventWaitNode(event);
    cudaGraphAddKernelNode(kernel: *const KernelNode) => cuGraphAddKernelNode(&for_driver(cu, get(kernel)?)?);
    cudaGraphAddMemsetNode(fill: *const CUDA_MEMSET_NODE_PARAMS)
        => cuGraphAddMemsetNode(fill, ask!(cu.cuCtxGetCurrent())?);
}

/// Defines the functions that add a copy's node, change it, and change it in an executable graph.
macro_rules! copies {
    ($cu:ident; $($add:ident $set:ident $set_instantiated:ident($($parameter:ident: $ty:ty),*) => $copy:expr;)*) => {
        nodes! {
            $cu;
            $($add($($parameter: $ty),*) => cuGraphAddMemcpyNode(&$copy.for_driver()?, ask!($cu.cuCtxGetCurrent())?);)*
        }
        functions! {
            $cu = context;
            $(fn $set(node: Node $(, $parameter: $ty)*) { $cu.cuGraphMemcpyNodeSetParams(node, &$copy.for_driver()?) }
            fn $set_instantiated(graph: CUgraphExec, node: Node $(, $parameter: $ty)*) {
                $cu.cuGraphExecMemcpyNodeSetParams(graph, node, &$copy.for_driver()?, ask!($cu.cuCtxGetCurrent())?)
            })*
        }
    };
}

copies! {
    cu;
    cudaGraphAddMemcpyNode cudaGraphMemcpyNodeSetParams cudaGraphExecMemcpyNodeSetParams(copy: *const Copy3D)
        => get(copy)?;
    cudaGraphAddMemcpyNode1D cudaGraphMemcpyNodeSetParams1D cudaGraphExecMemcpyNodeSetParams1D
        (to: u64, from: u64, len: usize, direction: Direction) => Linear::new(to, from, len, direction);
    cudaGraphAddMemcpyNodeToSymbol cudaGraphMemcpyNodeSetParamsToSymbol cudaGraphExecMemcpyNodeSetParamsToSymbol
        (symbol: usize, from: u64, len: usize, offset: usize, direction: Direction)
        => Linear::to_symbol(cu, symbol, from, len, offset, direction)?;
    cudaGraphAddMemcpyNodeFromSymbol cudaGraphMemcpyNodeSetParamsFromSymbol cudaGraphExecMemcpyNodeSetParamsFromSymbol
        (to: u64, symbol: usize, len: usize, offset: usize, direction: Direction)
        => Linear::from_symbol(cu, to, symbol, len, offset, direction)?;
}

functions! {
    cu = context;

    fn cudaStreamBeginCapture | cudaStreamBeginCapture_ptsz (stream: CUstream, mode: CUstreamCaptureMode) {
        cu.cuStreamBeginCapture(stream, mode)
    }
    fn cudaStreamBeginCaptureToGraph | cudaStreamBeginCaptureToGraph_ptsz (
        stream: CUstream, graph: CUgraph, after: *const Node, edges: *const c_void, count: usize,
        mode: CUstreamCaptureMode,
    ) {
        cu.cuStreamBeginCaptureToGraph(stream, graph, after, edges, count, mode)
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
    fn cudaGraphDestroyNode(node: Node) { cu.cuGraphDestroyNode(node) }
    fn cudaGraphNodeFindInClone(twin: *mut Node, original: Node, clone: CUgraph) {
        cu.cuGraphNodeFindInClone(twin, original, clone)
    }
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
        put(copy, Copy3D::from_driver(found)?)
    }
    fn cudaGraphKernelNodeSetParams(node: Node, kernel: *const KernelNode) {
        cu.cuGraphKernelNodeSetParams(node, &for_driver(cu, get(kernel)?)?)
    }

    fn cudaGraphNodeSetParams(node: Node, what: *mut AnyNode) {
        any_node(cu, what, |what| cu.cuGraphNodeSetParams(node, what))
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
    fn cudaGraphEventRecordNodeGetEvent(node: Node, out: *mut CUevent) { cu.cuGraphEventRecordNodeGetEvent(node, out) }
    fn cudaGraphEventRecordNodeSetEvent(node: Node, event: CUevent) { cu.cuGraphEventRecordNodeSetEvent(node, event) }
    fn cudaGraphEventWaitNodeGetEvent(node: Node, out: *mut CUevent) { cu.cuGraphEventWaitNodeGetEvent(node, out) }
    fn cudaGraphEventWaitNodeSetEvent(node: Node, event: CUevent) { cu.cuGraphEventWaitNodeSetEvent(node, event) }
    fn cudaGraphKernelNodeGetAttribute(node: Node, id: CUlaunchAttributeID, value: *mut CUlaunchAttributeValue) {
        cu.cuGraphKernelNodeGetAttribute(node, id, value)
    }
    fn cudaGraphKernelNodeSetAttribute(node: Node, id: CUlaunchAttributeID, value: *const CUlaunchAttributeValue) {
        cu.cuGraphKernelNodeSetAttribute(node, id, value)
    }
    fn cudaGraphKernelNodeCopyAttributes(to: Node, from: Node) { cu.cuGraphKernelNodeCopyAttributes(to, from) }

    fn cudaUserObjectCreate(out: *mut CUuserObject, data: *mut c_void, destroy: CUhostFn, count: c_uint, flags: c_uint) {
        cu.cuUserObjectCreate(out, data, destroy, count, flags)
    }
    fn cudaUserObjectRetain(object: CUuserObject, count: c_uint) { cu.cuUserObjectRetain(object, count) }
    fn cudaUserObjectRelease(object: CUuserObject, count: c_uint) { cu.cuUserObjectRelease(object, count) }
    fn cudaGraphRetainUserObject(graph: CUgraph, object: CUuserObject, count: c_uint, flags: c_uint) {
        cu.cuGraphRetainUserObject(graph, object, count, flags)
    }
    fn cudaGraphReleaseUserObject(graph: CUgraph, object: CUuserObject, count: c_uint) {
        cu.cuGraphReleaseUserObject(graph, object, count)
    }

    fn cudaDeviceGetGraphMemAttribute(device: CUdevice, attribute: CUgraphMem_attribute, value: *mut c_void) {
        cu.cuDeviceGetGraphMemAttribute(device, attribute, value)
    }
    fn cudaDeviceSetGraphMemAttribute(device: CUdevice, attribute: CUgraphMem_attribute, value: *mut c_void) {
        cu.cuDeviceSetGraphMemAttribute(device, attribute, value)
    }
    fn cudaDeviceGraphMemTrim(device: CUdevice) { cu.cuDeviceGraphMemTrim(device) }
    fn cudaGraphDebugDotPrint(graph: CUgraph, path: *const c_char, flags: c_uint) {
        cu.cuGraphDebugDotPrint(graph, path, flags)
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
    fn cudaGraphExecNodeSetParams(graph: CUgraphExec, node: Node, what: *mut AnyNode) {
        any_node(cu, what, |what| cu.cuGraphExecNodeSetParams(graph, node, what))
    }
    fn cudaGraphExecGetFlags(graph: CUgraphExec, flags: *mut u64) { cu.cuGraphExecGetFlags(graph, flags) }
    fn cudaGraphExecMemsetNodeSetParams(graph: CUgraphExec, node: Node, fill: *const Fill) {
        cu.cuGraphExecMemsetNodeSetParams(graph, node, fill, ask!(cu.cuCtxGetCurrent())?)
    }
    fn cudaGraphExecHostNodeSetParams(graph: CUgraphExec, node: Node, host: *const HostNode) {
        cu.cuGraphExecHostNodeSetParams(graph, node, host)
    }
    fn cudaGraphExecChildGraphNodeSetParams(graph: CUgraphExec, node: Node, child: CUgraph) {
        cu.cuGraphExecChildGraphNodeSetParams(graph, node, child)
    }
    fn cudaGraphExecEventRecordNodeSetEvent(graph: CUgraphExec, node: Node, event: CUevent) {
        cu.cuGraphExecEventRecordNodeSetEvent(graph, node, event)
    }
    fn cudaGraphExecEventWaitNodeSetEvent(graph: CUgraphExec, node: Node, event: CUevent) {
        cu.cuGraphExecEventWaitNodeSetEvent(graph, node, event)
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
