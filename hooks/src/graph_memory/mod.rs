//! A graph's nodes that allocate and free. The driver gets the heap's marks in their place, which are fill nodes, and
//! the program is told that they are what it asked for.

pub mod usage;

use ptxsan_driver::{
    CU_MEM_ALLOCATION_TYPE_PINNED, CU_MEM_LOCATION_TYPE_DEVICE, CUDA_MEM_ALLOC_NODE_PARAMS, CUDA_MEMSET_NODE_PARAMS,
    CUgraph, CUgraphNode, CUgraphNodeType, CUmemLocation, CUresult, CUstream, CUstreamCaptureStatus,
};
use ptxsan_host_rt::Stack;

use crate::call::{Call, Status, answer};
use crate::contexts::Context;
use crate::external_memory;
use crate::stream_memory::is_plain;

/// Where a new node goes: the place for its handle, its graph, and the nodes that it depends on.
pub type NodePosition = (*mut CUgraphNode, CUgraph, *const CUgraphNode, usize);

/// Memory that lives as long as `graph`, and its mark. A graph of the driver's own can reuse memory from node to node,
/// so that is left to try if ours runs out.
fn set_aside(call: &Call, context: &Context, graph: CUgraph, size: usize) -> Option<(u64, CUDA_MEMSET_NODE_PARAMS)> {
    let (base, hold) = context.sanitizer.allocate_for_graph(size as u64, Stack::capture()).ok()?;
    call.session.graphs.lock().holds.entry(graph).or_default().extend(hold);
    Some((base, call.session.runtime.allocations.state_memset(base, false)?))
}

fn capture_mark(call: &Call, mark: CUDA_MEMSET_NODE_PARAMS, stream: CUstream) -> Status {
    // SAFETY: the address is in the shadow, and the stream is the program's.
    unsafe { call.driver.cuMemsetD8Async(mark.dst, mark.value as u8, 1, stream) }.ok()
}

/// The graph that `stream` is being captured into.
pub fn captured_graph(call: &Call, stream: CUstream) -> Option<CUgraph> {
    let (mut status, mut graph, null) = (CUstreamCaptureStatus::NONE, CUgraph::NULL, std::ptr::null_mut());
    // SAFETY: each result is null or valid for a write.
    let asked = unsafe { call.driver.cuStreamGetCaptureInfo_v2(stream, &mut status, &mut 0, &mut graph, null, &mut 0) };
    (asked == CUresult::SUCCESS && status == CUstreamCaptureStatus::ACTIVE).then_some(graph)
}

/// `None` leaves the call to the driver.
pub fn capture_allocation(call: &Call, context: &Context, size: usize, stream: CUstream) -> Status<Option<u64>> {
    let made = captured_graph(call, stream).and_then(|graph| set_aside(call, context, graph, size));
    made.map(|(base, mark)| capture_mark(call, mark, stream).map(|()| base)).transpose()
}

/// The driver refuses any memory but a graph's.
pub fn capture_free(call: &Call, address: u64, stream: CUstream) -> Status {
    call.session
        .runtime
        .allocations
        .state_memset(address, true)
        .map_or_else(|| call.forward(), |mark| capture_mark(call, mark, stream))
}

unsafe fn add_mark(call: &Call, (node, graph, after, count): NodePosition, mark: CUDA_MEMSET_NODE_PARAMS) -> Status {
    let context = call.session.contexts.current(call.session)?;
    // SAFETY: the place is as the program gave it for a node of another kind.
    unsafe { call.driver.cuGraphAddMemsetNode(node, graph, after, count, &mark, context.handle) }.ok()
}

pub unsafe fn add_allocation(call: &Call, place: NodePosition, wish: *mut CUDA_MEM_ALLOC_NODE_PARAMS) -> Status {
    // SAFETY: the program passes null or a description.
    let Some(asked) = (unsafe { wish.as_ref() }).copied() else { return call.forward() };
    let is_local = |context: &Context| {
        let device = context.sanitizer.enter().and_then(|entered| entered.device());
        device.is_ok_and(|device| device == asked.pool_props.location.id)
    };
    let context = call.session.contexts.current(call.session).ok().filter(|context| {
        is_plain(&asked.pool_props) && asked.access_desc_count == 0 && asked.bytesize > 0 && is_local(context)
    });
    // SAFETY: the same description, which has a place for the address.
    unsafe {
        match context.and_then(|context| set_aside(call, &context, place.1, asked.bytesize)) {
            Some((base, mark)) => add_mark(call, place, mark).map(|()| (*wish).dptr = base),
            None => external_memory::obtain(call, || ((*wish).dptr, asked.bytesize as u64)),
        }
    }
}

pub unsafe fn add_free(call: &Call, place: NodePosition, address: u64) -> Status {
    // SAFETY: as the caller promises.
    call.session
        .runtime
        .allocations
        .state_memset(address, true)
        .map_or_else(|| call.forward(), |mark| unsafe { add_mark(call, place, mark) })
}

/// If the node is a mark: the base of its memory, and whether it frees.
fn marked(call: &Call, node: CUgraphNode) -> Option<(u64, bool)> {
    // SAFETY: each result is valid for a write, and the program has passed the node to the driver.
    unsafe {
        answer(|kind| call.driver.cuGraphNodeGetType(node, kind))
            .ok()
            .filter(|&kind| kind == CUgraphNodeType::MEMSET)?;
        call.session
            .runtime
            .allocations
            .decode_state_memset(&answer(|fill| call.driver.cuGraphMemsetNodeGetParams(node, fill)).ok()?)
    }
}

pub unsafe fn node_type(call: &Call, node: CUgraphNode, kind: *mut CUgraphNodeType) -> Status {
    call.forward()?;
    if let Some((_, frees)) = marked(call, node) {
        // SAFETY: the driver has just written there.
        unsafe { *kind = if frees { CUgraphNodeType::MEM_FREE } else { CUgraphNodeType::MEM_ALLOC } };
    }
    Ok(())
}

pub fn describe_free(call: &Call, node: CUgraphNode, address: Option<&mut u64>) -> Status {
    let Some(((base, true), address)) = marked(call, node).zip(address) else { return call.forward() };
    *address = base;
    Ok(())
}

pub fn describe_allocation(call: &Call, node: CUgraphNode, wish: Option<&mut CUDA_MEM_ALLOC_NODE_PARAMS>) -> Status {
    let Some(((base, false), wish)) = marked(call, node).zip(wish) else { return call.forward() };
    let (size, id) = call.session.runtime.allocations.size_and_device(base).ok_or(CUresult::INVALID_VALUE)?;
    *wish = CUDA_MEM_ALLOC_NODE_PARAMS { bytesize: size as usize, dptr: base, ..Default::default() };
    wish.pool_props.alloc_type = CU_MEM_ALLOCATION_TYPE_PINNED;
    wish.pool_props.location = CUmemLocation { kind: CU_MEM_LOCATION_TYPE_DEVICE, id };
    Ok(())
}
