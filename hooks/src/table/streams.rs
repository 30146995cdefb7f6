//! The hooked functions that give work to streams, order it or wait for it.

use std::mem::offset_of;
use std::ptr::null_mut;

use ptxsan_driver::{CUDA_KERNEL_NODE_PARAMS, CUDA_MEMCPY3D, CUcontext};
use ptxsan_host_rt::Need::{Any, Device, Host};
use ptxsan_host_rt::{Parameters, Residency};

use crate::copies::When::{InGraph, Now, On, Queued};
use crate::launch::Shape;
use crate::{copies, graph_memory, graphs, kernel_nodes, launch, order, stream_memory};

crate::call::hooks! { |call|
    cuCtxSynchronize() => order::wait_for_context(call, CUcontext::NULL);
    cuCtxSynchronize_v2(context) => order::wait_for_context(call, context);
    cuStreamSynchronize(stream) => order::wait_for_stream(call, stream);
    cuStreamQuery(stream) => order::wait_for_stream(call, stream);
    cuEventSynchronize(event) => order::wait_for_events(call, [event]);
    cuEventQuery(event) => order::wait_for_events(call, [event]);
    cuEventElapsedTime(_, start, end) => order::wait_for_events(call, [start, end]);
    cuEventElapsedTime_v2(_, start, end) => order::wait_for_events(call, [start, end]);
    cuEventRecord(event, stream) => order::record(call, event, stream);
    cuEventRecordWithFlags(event, stream, _) => order::record(call, event, stream);
    cuEventDestroy(event) => order::destroy_event(call, event);
    cuStreamWaitEvent(stream, event, _) => order::follow_event(call, stream, event);
    cuStreamCreate(_, _) => order::create_stream(call);
    cuStreamCreateWithPriority(_, _, _) => order::create_stream(call);
    cuStreamDestroy(stream) => order::destroy_stream(call, stream);
    cuLaunchHostFunc(stream, function, data) => order::host_function(call, stream, function, data);
    cuStreamAddCallback(stream, function, data, flags) => order::callback(call, stream, function, data, flags);
    cuMemPrefetchAsync(_, _, _, stream) => order::work(call, stream);
    cuMemPrefetchAsync_v2(_, _, _, _, stream) => order::work(call, stream);

    cuLaunchKernel(f, gx, gy, gz, x, y, z, shared, stream, params, extra)
        => launch::kernel(call, f, [params, extra],
            Shape { grid: [gx, gy, gz], block: [x, y, z], shared, stream, residency: Residency::default() },
            |f, [params, extra]| call.driver.cuLaunchKernel(f, gx, gy, gz, x, y, z, shared, stream, params, extra));
    cuLaunchCooperativeKernel(f, gx, gy, gz, x, y, z, shared, stream, params)
        => launch::kernel(call, f, [params, std::ptr::null_mut()],
            Shape { grid: [gx, gy, gz], block: [x, y, z], shared, stream, residency: Residency::COOPERATIVE },
            |f, [params, _]| call.driver.cuLaunchCooperativeKernel(f, gx, gy, gz, x, y, z, shared, stream, params));
    cuLaunchKernelEx(config, f, params, extra) => match config.as_ref() {
        None => call.forward(),
        Some(config) => launch::kernel(call, f, [params, extra], Shape::of(config),
            |f, [params, extra]| call.driver.cuLaunchKernelEx(config, f, params, extra))
            .map(|()| launch::note_events(call, config)),
    };

    cuMemAllocAsync(address, size, stream) => stream_memory::allocate(call, address, size, None, stream);
    cuMemAllocFromPoolAsync(address, size, pool, stream)
        => stream_memory::allocate(call, address, size, Some(pool), stream);
    cuMemFreeAsync(address, stream) => stream_memory::free(call, address, stream);
    cuMemPoolCreate(pool, properties) => stream_memory::create_pool(call, pool, properties);
    cuMemPoolDestroy(pool) => stream_memory::destroy_pool(call, pool);
    cuMemPoolTrimTo(_, _) => stream_memory::trim_pool(call);
    cuMemPoolGetAttribute(pool, attribute, value) => stream_memory::read_attribute(call, pool, attribute, value);
    cuMemPoolSetAttribute(pool, attribute, _) => stream_memory::write_attribute(call, pool, attribute);

    cuMemcpy(to, from, size) => copies::linear(call, (to, Any), (from, Any), size, Now);
    cuMemcpyAsync(to, from, size, on) => copies::linear(call, (to, Any), (from, Any), size, On(on));
    cuMemcpyHtoD(to, from, size) => copies::linear(call, (to, Device), (from as u64, Host), size, Now);
    cuMemcpyHtoDAsync(to, from, size, on) => copies::linear(call, (to, Device), (from as u64, Host), size, On(on));
    cuMemcpyDtoH(to, from, size) => copies::linear(call, (to as u64, Host), (from, Device), size, Now);
    cuMemcpyDtoHAsync(to, from, size, on) => copies::linear(call, (to as u64, Host), (from, Device), size, On(on));
    cuMemcpyDtoD(to, from, size) => copies::linear(call, (to, Device), (from, Device), size, Now);
    cuMemcpyDtoDAsync(to, from, size, on) => copies::linear(call, (to, Device), (from, Device), size, On(on));
    cuMemcpyPeer(to, _, from, _, size)
        => copies::between_contexts(call, || copies::linear(call, (to, Device), (from, Device), size, Now));
    cuMemcpyPeerAsync(to, _, from, _, size, on) => copies::linear(call, (to, Device), (from, Device), size, On(on));
    cuMemcpy2D(copy) => copies::pitched(call, copy.as_ref().copied().map(CUDA_MEMCPY3D::from), Now);
    cuMemcpy2DUnaligned(copy) => copies::pitched(call, copy.as_ref().copied().map(CUDA_MEMCPY3D::from), Now);
    cuMemcpy2DAsync(copy, on) => copies::pitched(call, copy.as_ref().copied().map(CUDA_MEMCPY3D::from), On(on));
    cuMemcpy3D(copy) => copies::pitched(call, copy.as_ref().copied(), Now);
    cuMemcpy3DAsync(copy, on) => copies::pitched(call, copy.as_ref().copied(), On(on));
    ptxsanMemcpy3DInOrder(copy, on) => copies::pitched(call, copy.as_ref().copied(), Queued(on));

    cuMemsetD8(to, _, count) => copies::fill(call, to, 1, [count, 1, 0], Now);
    cuMemsetD8Async(to, _, count, on) => copies::fill(call, to, 1, [count, 1, 0], On(on));
    cuMemsetD16(to, _, count) => copies::fill(call, to, 2, [count, 1, 0], Now);
    cuMemsetD16Async(to, _, count, on) => copies::fill(call, to, 2, [count, 1, 0], On(on));
    cuMemsetD32(to, _, count) => copies::fill(call, to, 4, [count, 1, 0], Now);
    cuMemsetD32Async(to, _, count, on) => copies::fill(call, to, 4, [count, 1, 0], On(on));
    cuMemsetD2D8(to, pitch, _, width, height) => copies::fill(call, to, 1, [width, height, pitch], Now);
    cuMemsetD2D8Async(to, pitch, _, width, height, on) => copies::fill(call, to, 1, [width, height, pitch], On(on));
    cuMemsetD2D16(to, pitch, _, width, height) => copies::fill(call, to, 2, [width, height, pitch], Now);
    cuMemsetD2D16Async(to, pitch, _, width, height, on) => copies::fill(call, to, 2, [width, height, pitch], On(on));
    cuMemsetD2D32(to, pitch, _, width, height) => copies::fill(call, to, 4, [width, height, pitch], Now);
    cuMemsetD2D32Async(to, pitch, _, width, height, on) => copies::fill(call, to, 4, [width, height, pitch], On(on));
    cuStreamWriteValue32_v1(on, to, _, _) => copies::write_value(call, to, 4, on);
    cuStreamWriteValue32(on, to, _, _) => copies::write_value(call, to, 4, on);
    cuStreamWriteValue64_v1(on, to, _, _) => copies::write_value(call, to, 8, on);
    cuStreamWriteValue64(on, to, _, _) => copies::write_value(call, to, 8, on);

    cuStreamBeginCapture(_, _) => graphs::begin_capture(call);
    cuStreamBeginCaptureToGraph(_, _, _, _, _, _) => graphs::begin_capture(call);
    cuStreamEndCapture(stream, _) => graphs::end_capture(call, stream);
    cuGraphDestroy(graph) => graphs::destroy(call, graph);
    cuGraphAddKernelNode_v1(node, graph, after, count, what)
        => kernel_nodes::put(call, None, what.as_ref().map(|&it| it.into()),
            |what| call.next.cuGraphAddKernelNode_v1(node, graph, after, count, &what.v1)).map(drop);
    cuGraphAddKernelNode(node, graph, after, count, what) => kernel_nodes::put(call, None, what.as_ref().copied(),
        |what| call.next.cuGraphAddKernelNode(node, graph, after, count, what)).map(drop);
    cuGraphKernelNodeSetParams_v1(node, what) => kernel_nodes::put(call, None, what.as_ref().map(|&it| it.into()),
        |what| call.next.cuGraphKernelNodeSetParams_v1(node, &what.v1)).map(drop);
    cuGraphKernelNodeSetParams(node, what) => kernel_nodes::put(call, None, what.as_ref().copied(),
        |what| call.next.cuGraphKernelNodeSetParams(node, what)).map(drop);
    // Both structures start with the function.
    cuGraphKernelNodeGetParams_v1(node, what) => kernel_nodes::describe(call, node, what.cast(), null_mut());
    cuGraphKernelNodeGetParams(node, what) => kernel_nodes::describe(call, node, what.cast(),
        what.wrapping_byte_add(offset_of!(CUDA_KERNEL_NODE_PARAMS, kern)).cast());
    cuGraphAddChildGraphNode(_, _, _, _, child) => kernel_nodes::embed(call, child);
    cuGraphAddMemcpyNode(_, _, _, _, copy, _) => copies::pitched(call, copy.as_ref().copied(), InGraph);
    cuGraphAddMemsetNode(_, _, _, _, fill, _) => match fill.as_ref() {
        None => call.forward(),
        Some(fill) => copies::fill(call, fill.dst, fill.element_size, [fill.width, fill.height, fill.pitch], InGraph),
    };
    cuGraphAddMemAllocNode(node, graph, after, count, wish)
        => graph_memory::add_allocation(call, (node, graph, after, count), wish);
    cuGraphAddMemFreeNode(node, graph, after, count, address)
        => graph_memory::add_free(call, (node, graph, after, count), address);
    cuGraphAddNode(node, graph, after, count, what) => graphs::any_node(call, Some((node, graph, after, count)), what,
        |what| call.next.cuGraphAddNode(node, graph, after, count, what));
    cuGraphAddNode_v2(node, graph, after, edges, count, what)
        => graphs::any_node(call, Some((node, graph, after, count)), what,
            |what| call.next.cuGraphAddNode_v2(node, graph, after, edges, count, what));
    cuGraphNodeSetParams(node, what)
        => graphs::any_node(call, None, what, |what| call.next.cuGraphNodeSetParams(node, what));
    cuGraphNodeGetType(node, kind) => graph_memory::node_type(call, node, kind);
    cuGraphMemAllocNodeGetParams(node, wish) => graph_memory::describe_allocation(call, node, wish.as_mut());
    cuGraphMemFreeNodeGetParams(node, address) => graph_memory::describe_free(call, node, address.as_mut());

    cuGraphInstantiate_v1(executable, graph, _, _, _) => graphs::instantiate(call, executable, graph);
    cuGraphInstantiate(executable, graph, _, _, _) => graphs::instantiate(call, executable, graph);
    cuGraphInstantiateWithFlags(executable, graph, _) => graphs::instantiate(call, executable, graph);
    cuGraphInstantiateWithParams(executable, graph, _) => graphs::instantiate(call, executable, graph);
    cuGraphExecUpdate_v1(graph, model, _, _) => graphs::update(call, graph, model);
    cuGraphExecUpdate(graph, model, _) => graphs::update(call, graph, model);
    cuGraphExecKernelNodeSetParams_v1(graph, node, what) => graphs::set(call, graph, node,
        || kernel_nodes::put(call, Some(graph), what.as_ref().map(|&it| it.into()),
            |what| call.next.cuGraphExecKernelNodeSetParams_v1(graph, node, &what.v1)).map(Parameters::Kernel));
    cuGraphExecKernelNodeSetParams(graph, node, what) => graphs::set(call, graph, node,
        || kernel_nodes::put(call, Some(graph), what.as_ref().copied(),
            |what| call.next.cuGraphExecKernelNodeSetParams(graph, node, what)).map(Parameters::Kernel));
    cuGraphExecMemcpyNodeSetParams(graph, node, copy, _)
        => graphs::set(call, graph, node, || call.forward().map(|()| Parameters::Copy(*copy)));
    cuGraphExecMemsetNodeSetParams(graph, node, fill, _)
        => graphs::set(call, graph, node, || call.forward().map(|()| Parameters::Fill(*fill)));
    cuGraphExecChildGraphNodeSetParams(graph, node, child)
        => graphs::set(call, graph, node, || kernel_nodes::embed(call, child).map(|()| Parameters::Child(child)));
    cuGraphExecNodeSetParams(graph, node, what) => graphs::set_any(call, graph, node, what);
    cuGraphNodeSetEnabled(graph, node, is_enabled) => graphs::enable(call, graph, node, is_enabled != 0);
    cuGraphExecDestroy(graph) => graphs::destroy_executable(call, graph);
    cuGraphLaunch(graph, stream) => graphs::launch(call, graph, stream);
    cuDeviceGetGraphMemAttribute(device, attribute, value)
        => graph_memory::usage::read(call, device, attribute, value.cast());
    cuDeviceSetGraphMemAttribute(device, attribute, _) => graph_memory::usage::reset(call, device, attribute);
}
