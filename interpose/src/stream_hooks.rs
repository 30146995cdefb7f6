//! The hooked functions that give work to streams, order it or wait for it, and the module that each is handed to.

use ptxsan_driver::{CUDA_MEMCPY3D, CUmemPool_attribute};
use ptxsan_host_rt::Need;

use crate::launch::Shape;
use crate::{contexts, copies, foreign, graphs, launch, memory};

crate::call::hooks! { |call|
    cuCtxSynchronize() => contexts::synchronize(call, None);
    cuCtxSynchronize_v2(context) => contexts::synchronize(call, Some(context));
    cuStreamSynchronize(_) => contexts::wait(call);
    cuStreamQuery(_) => contexts::wait(call);
    cuEventSynchronize(_) => contexts::wait(call);
    cuEventQuery(_) => contexts::wait(call);

    cuLaunchKernel(f, gx, gy, gz, x, y, z, shared, stream, params, extra)
        => launch::kernel(call, f, params, Shape { block: [x, y, z], shared, stream, cooperative: false },
            |f, params| call.driver.cuLaunchKernel(f, gx, gy, gz, x, y, z, shared, stream, params, extra));
    cuLaunchCooperativeKernel(f, gx, gy, gz, x, y, z, shared, stream, params)
        => launch::kernel(call, f, params, Shape { block: [x, y, z], shared, stream, cooperative: true },
            |f, params| call.driver.cuLaunchCooperativeKernel(f, gx, gy, gz, x, y, z, shared, stream, params));
    cuLaunchKernelEx(config, f, params, extra) => match config.as_ref() {
        None => call.forward(),
        Some(config) => launch::kernel(call, f, params, Shape::of(config),
            |f, params| call.driver.cuLaunchKernelEx(config, f, params, extra)),
    };

    cuMemAllocAsync(address, size, stream) => memory::allocate_on(call, address, size, stream);
    cuMemFreeAsync(address, stream) => memory::free_on(call, address, stream);
    cuDeviceSetMemPool(_, _) => memory::mind_pools(call, true);
    cuMemPoolSetAccess(_, _, _) => memory::mind_pools(call, true);
    cuMemPoolGetAttribute(_, attribute, _)
        => memory::mind_pools(call, attribute.0 >= CUmemPool_attribute::RESERVED_MEM_CURRENT.0);
    cuMemAllocFromPoolAsync(address, size, _, _) => foreign::obtain(call, || (*address, size as u64));
    cuMemcpy(to, from, size) => copies::linear(call, (to, Need::Any), (from, Need::Any), size);
    cuMemcpyAsync(to, from, size, _) => copies::linear(call, (to, Need::Any), (from, Need::Any), size);
    cuMemcpyHtoD(to, from, size) => copies::linear(call, (to, Need::Device), (from as u64, Need::Host), size);
    cuMemcpyHtoDAsync(to, from, size, _) => copies::linear(call, (to, Need::Device), (from as u64, Need::Host), size);
    cuMemcpyDtoH(to, from, size) => copies::linear(call, (to as u64, Need::Host), (from, Need::Device), size);
    cuMemcpyDtoHAsync(to, from, size, _) => copies::linear(call, (to as u64, Need::Host), (from, Need::Device), size);
    cuMemcpyDtoD(to, from, size) => copies::linear(call, (to, Need::Device), (from, Need::Device), size);
    cuMemcpyDtoDAsync(to, from, size, _) => copies::linear(call, (to, Need::Device), (from, Need::Device), size);
    cuMemcpyPeer(to, _, from, _, size) => copies::linear(call, (to, Need::Device), (from, Need::Device), size);
    cuMemcpyPeerAsync(to, _, from, _, size, _) => copies::linear(call, (to, Need::Device), (from, Need::Device), size);
    cuMemcpy2D(copy) => copies::pitched(call, copy.as_ref().copied().map(CUDA_MEMCPY3D::from));
    cuMemcpy2DUnaligned(copy) => copies::pitched(call, copy.as_ref().copied().map(CUDA_MEMCPY3D::from));
    cuMemcpy2DAsync(copy, _) => copies::pitched(call, copy.as_ref().copied().map(CUDA_MEMCPY3D::from));
    cuMemcpy3D(copy) => copies::pitched(call, copy.as_ref().copied());
    cuMemcpy3DAsync(copy, _) => copies::pitched(call, copy.as_ref().copied());

    cuMemsetD8(to, _, count) => copies::fill(call, to, 1, count, 1, 0);
    cuMemsetD8Async(to, _, count, _) => copies::fill(call, to, 1, count, 1, 0);
    cuMemsetD16(to, _, count) => copies::fill(call, to, 2, count, 1, 0);
    cuMemsetD16Async(to, _, count, _) => copies::fill(call, to, 2, count, 1, 0);
    cuMemsetD32(to, _, count) => copies::fill(call, to, 4, count, 1, 0);
    cuMemsetD32Async(to, _, count, _) => copies::fill(call, to, 4, count, 1, 0);
    cuMemsetD2D8(to, pitch, _, width, height) => copies::fill(call, to, 1, width, height, pitch);
    cuMemsetD2D8Async(to, pitch, _, width, height, _) => copies::fill(call, to, 1, width, height, pitch);
    cuMemsetD2D16(to, pitch, _, width, height) => copies::fill(call, to, 2, width, height, pitch);
    cuMemsetD2D16Async(to, pitch, _, width, height, _) => copies::fill(call, to, 2, width, height, pitch);
    cuMemsetD2D32(to, pitch, _, width, height) => copies::fill(call, to, 4, width, height, pitch);
    cuMemsetD2D32Async(to, pitch, _, width, height, _) => copies::fill(call, to, 4, width, height, pitch);

    cuStreamBeginCapture(_, _) => graphs::begin_capture(call);
    cuStreamBeginCaptureToGraph(_, _, _, _, _, _) => graphs::begin_capture(call);
    cuStreamEndCapture(stream, _) => graphs::end_capture(call, stream);
    cuGraphAddKernelNode_v1(_, _, _, _, node) => graphs::kernel_node(call, || (*node).func.0);
    cuGraphKernelNodeSetParams_v1(_, node) => graphs::kernel_node(call, || (*node).func.0);
    cuGraphExecKernelNodeSetParams_v1(_, _, node) => graphs::kernel_node(call, || (*node).func.0);
    cuGraphAddKernelNode(_, _, _, _, node) => graphs::kernel_node(call, || graphs::handle_in(&*node));
    cuGraphKernelNodeSetParams(_, node) => graphs::kernel_node(call, || graphs::handle_in(&*node));
    cuGraphExecKernelNodeSetParams(_, _, node) => graphs::kernel_node(call, || graphs::handle_in(&*node));
    cuGraphAddMemcpyNode(_, _, _, _, copy, _) => copies::pitched(call, copy.as_ref().copied());
    cuGraphAddMemsetNode(_, _, _, _, fill, _) => match fill.as_ref() {
        None => call.forward(),
        Some(fill) => copies::fill(call, fill.dst, fill.element_size as usize, fill.width, fill.height, fill.pitch),
    };
    cuGraphAddMemAllocNode(_, _, _, _, node) => foreign::obtain(call, || ((*node).dptr, (*node).bytesize as u64));
    cuGraphAddNode(_, _, _, _, node) => graphs::any_node(call, node);
    cuGraphAddNode_v2(_, _, _, _, _, node) => graphs::any_node(call, node);
    cuGraphNodeSetParams(_, node) => graphs::any_node(call, node);
    cuGraphExecNodeSetParams(_, _, node) => graphs::any_node(call, node);
    cuGraphLaunch(_, stream) => graphs::launch(call, stream);
}
