//! Reading and changing the nodes of a graph, and of an executable graph.

use super::arrays::Array;
use super::copy::{copy_work, fill_work};
use super::event::Event;
use super::executable::Executable;
use super::graph::{GRAPHS, Graph, Node, as_v1, described_work, host_work, kernel_work};
use super::launch::Attributes;
use super::prelude::*;
use crate::work::Region;

fn replace(work: &mut Work, new: Work) -> Result {
    require(work.node_type() == new.node_type())?;
    *work = with_attributes_of(work, new)?;
    Ok(())
}

/// New parameters leave a kernel node its attributes.
pub(super) fn with_attributes_of(old: &Work, new: Work) -> Result<Work> {
    match (old, &new) {
        (Work::Launch(old), Work::Launch(launch)) if !old.attributes().is_empty() => {
            Ok(Work::Launch(launch.with_attributes(old.attributes().clone())?.into()))
        }
        _ => Ok(new),
    }
}

/// Defines the functions that change a node in its graph and in an executable, from the work that they describe.
macro_rules! setters {
    ($($in_graph:ident $in_executable:ident($given:ident: $ty:ty $(, $context:ty)?) => $work:expr;)*) => {$(
        #[allow(unused_unsafe)]
        pub unsafe fn $in_graph(node: Arc<Node>, $given: $ty) -> Result {
            // SAFETY: the caller passes a valid description of the work.
            replace(&mut node.work.lock(), unsafe { $work }?)
        }

        #[allow(unused_unsafe)]
        pub unsafe fn $in_executable(
            executable: Arc<Executable>,
            node: CUgraphNode,
            $given: $ty,
            $(_: $context)?
        ) -> Result {
            // SAFETY: the caller passes a valid description of the work.
            executable.set(node, unsafe { $work }?)
        }
    )*};
}

setters! {
    cuGraphKernelNodeSetParams_v1 cuGraphExecKernelNodeSetParams_v1(kernel: &CUDA_KERNEL_NODE_PARAMS_v1)
        => kernel_work(kernel);
    cuGraphKernelNodeSetParams cuGraphExecKernelNodeSetParams(kernel: &CUDA_KERNEL_NODE_PARAMS)
        => kernel_work(&as_v1(kernel));
    cuGraphMemcpyNodeSetParams cuGraphExecMemcpyNodeSetParams(copy: &CUDA_MEMCPY3D, CUcontext) => copy_work(copy);
    cuGraphMemsetNodeSetParams cuGraphExecMemsetNodeSetParams(fill: &CUDA_MEMSET_NODE_PARAMS, CUcontext)
        => fill_work(fill);
    cuGraphHostNodeSetParams cuGraphExecHostNodeSetParams(host: &CUDA_HOST_NODE_PARAMS) => host_work(host);
    cuGraphEventRecordNodeSetEvent cuGraphExecEventRecordNodeSetEvent(event: Arc<Event>)
        => Result::Ok(Work::Record(event));
    cuGraphEventWaitNodeSetEvent cuGraphExecEventWaitNodeSetEvent(event: Arc<Event>) => Result::Ok(Work::Wait(event));
}

pub fn cuGraphExecChildGraphNodeSetParams(executable: Arc<Executable>, node: CUgraphNode, child: Arc<Graph>) -> Result {
    executable.set(node, child.as_work()?)
}

pub unsafe fn cuGraphNodeSetParams(node: Arc<Node>, what: &mut CUgraphNodeParams) -> Result {
    if what.kind == CUgraphNodeType::GRAPH {
        return Err(unsupported("replacing a node's child graph"));
    }
    // SAFETY: the caller passes parameters that are valid for their kind.
    replace(&mut node.work.lock(), unsafe { described_work(what) }?)
}

pub unsafe fn cuGraphExecNodeSetParams(
    executable: Arc<Executable>,
    node: CUgraphNode,
    what: &mut CUgraphNodeParams,
) -> Result {
    // SAFETY: the caller passes parameters that are valid for their kind.
    let work = unsafe {
        if what.kind == CUgraphNodeType::GRAPH { GRAPHS.get(*what.member())?.as_work() } else { described_work(what) }
    };
    executable.set(node, work?)
}

fn can_be_disabled(work: &Work) -> Result {
    require(matches!(work.node_type(), CUgraphNodeType::KERNEL | CUgraphNodeType::MEMCPY | CUgraphNodeType::MEMSET))
}

pub fn cuGraphNodeSetEnabled(executable: Arc<Executable>, node: CUgraphNode, is_enabled: c_uint) -> Result {
    executable.change(node, |step| can_be_disabled(&step.work).map(|()| step.is_enabled = is_enabled != 0))
}

pub fn cuGraphNodeGetEnabled(executable: Arc<Executable>, node: CUgraphNode, is_enabled: Out<c_uint>) -> Result {
    executable.change(node, |step| can_be_disabled(&step.work).and_then(|()| is_enabled.set(step.is_enabled.into())))
}

pub fn cuGraphNodeGetType(node: Arc<Node>, kind: Out<CUgraphNodeType>) -> Result {
    kind.set(node.work.lock().node_type())
}

/// The arguments stay the node's, and last until it changes.
fn describe_kernel(node: &Node) -> Result<CUDA_KERNEL_NODE_PARAMS_v1> {
    let Work::Launch(launch) = &*node.work.lock() else { return Err(CUresult::INVALID_VALUE) };
    Ok(launch.describe(&mut node.arguments.lock()))
}

pub fn cuGraphKernelNodeGetParams_v1(node: Arc<Node>, out: Out<CUDA_KERNEL_NODE_PARAMS_v1>) -> Result {
    out.set(describe_kernel(&node)?)
}

pub fn cuGraphKernelNodeGetParams(node: Arc<Node>, out: Out<CUDA_KERNEL_NODE_PARAMS>) -> Result {
    out.set(describe_kernel(&node)?.into())
}

pub fn cuGraphMemcpyNodeGetParams(node: Arc<Node>, out: Out<CUDA_MEMCPY3D>) -> Result {
    let Work::Copy { to, from, extent, .. } = *node.work.lock() else { return Err(CUresult::INVALID_VALUE) };
    let memory = memory()?;
    let linear = |region: Region| {
        let on_host = region.pageable || memory.find(region.start).is_some_and(|found| found.kind.is_host());
        let memory_type = if on_host { CUmemorytype::HOST } else { CUmemorytype::DEVICE };
        let height = region.slice_pitch.checked_div(region.pitch).unwrap_or(0);
        Memcpy3DSide::linear(memory_type, region.start, region.pitch as usize, height as usize)
    };
    let side = |region| Array::side(region).unwrap_or_else(|| linear(region));
    let [width_in_bytes, height, depth] = [extent.width, extent.height, extent.depth].map(|size| size as usize);
    out.set(CUDA_MEMCPY3D { src: side(from), dst: side(to), width_in_bytes, height, depth })
}

pub fn cuGraphMemsetNodeGetParams(node: Arc<Node>, out: Out<CUDA_MEMSET_NODE_PARAMS>) -> Result {
    let Work::Fill { to, extent, value, element } = *node.work.lock() else { return Err(CUresult::INVALID_VALUE) };
    let (pitch, width, height) = (to.pitch as usize, extent.width as usize / element, extent.height as usize);
    out.set(CUDA_MEMSET_NODE_PARAMS { dst: to.start, pitch, value, element_size: element as c_uint, width, height })
}

pub fn cuGraphHostNodeGetParams(node: Arc<Node>, out: Out<CUDA_HOST_NODE_PARAMS>) -> Result {
    let Work::HostFunction(function, data) = *node.work.lock() else { return Err(CUresult::INVALID_VALUE) };
    out.set(CUDA_HOST_NODE_PARAMS { function: Some(function), user_data: data as *mut c_void })
}

pub fn cuGraphEventRecordNodeGetEvent(node: Arc<Node>, out: Out<CUevent>) -> Result {
    let Work::Record(event) = &*node.work.lock() else { return Err(CUresult::INVALID_VALUE) };
    out.set(event.handle)
}

pub fn cuGraphEventWaitNodeGetEvent(node: Arc<Node>, out: Out<CUevent>) -> Result {
    let Work::Wait(event) = &*node.work.lock() else { return Err(CUresult::INVALID_VALUE) };
    out.set(event.handle)
}

fn attributes_of(node: &Node) -> Result<Attributes> {
    let Work::Launch(launch) = &*node.work.lock() else { return Err(CUresult::INVALID_VALUE) };
    Ok(launch.attributes().clone())
}

fn set_attributes(node: &Node, attributes: Attributes) -> Result {
    let Work::Launch(launch) = &mut *node.work.lock() else { return Err(CUresult::INVALID_VALUE) };
    *launch = launch.with_attributes(attributes)?.into();
    Ok(())
}

pub fn cuGraphKernelNodeGetAttribute(
    node: Arc<Node>,
    id: CUlaunchAttributeID,
    out: Out<CUlaunchAttributeValue>,
) -> Result {
    require(id.name().is_some())?;
    out.set(attributes_of(&node)?.get(&id.0).copied().unwrap_or_default())
}

pub fn cuGraphKernelNodeSetAttribute(
    node: Arc<Node>,
    id: CUlaunchAttributeID,
    value: &CUlaunchAttributeValue,
) -> Result {
    let mut attributes = attributes_of(&node)?;
    attributes.insert(id.0, *value);
    set_attributes(&node, attributes)
}

pub fn cuGraphKernelNodeCopyAttributes(to: Arc<Node>, from: Arc<Node>) -> Result {
    set_attributes(&to, attributes_of(&from)?)
}

pub fn cuGraphChildGraphNodeGetGraph(node: Arc<Node>, out: Out<CUgraph>) -> Result {
    out.set(node.child.as_ref().ok_or(CUresult::INVALID_VALUE)?.0)
}

pub fn cuGraphMemAllocNodeGetParams(node: Arc<Node>, out: Out<CUDA_MEM_ALLOC_NODE_PARAMS>) -> Result {
    let Work::Allocate(memory) = &*node.work.lock() else { return Err(CUresult::INVALID_VALUE) };
    let location = CUmemLocation::of_device(Context::current()?.device);
    let pool_props = CUmemPoolProps { alloc_type: CU_MEM_ALLOCATION_TYPE_PINNED, location, ..Default::default() };
    let (bytesize, dptr) = (memory.size as usize, memory.base);
    out.set(CUDA_MEM_ALLOC_NODE_PARAMS { pool_props, bytesize, dptr, ..Default::default() })
}

pub fn cuGraphMemFreeNodeGetParams(node: Arc<Node>, out: Out<CUdeviceptr>) -> Result {
    let Work::Free(memory) = &*node.work.lock() else { return Err(CUresult::INVALID_VALUE) };
    out.set(memory.base)
}
