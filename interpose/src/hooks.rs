//! Every hooked function, and the module that it is handed to.

use ptxsan_driver::{CUDA_MEMCPY3D, CUmemPool_attribute};
use ptxsan_host_rt::{FreeWith, Memory, Need};

use crate::launch::Shape;
use crate::{contexts, copies, foreign, graphs, kernels, launch, libraries, linker, memory, modules};

crate::call::hooks! { |call|
    // Any hook starts the process's session, and this one need do no more.
    cuInit(_) => call.forward();

    cuDevicePrimaryCtxRetain(context, device) => contexts::retain(call, context, device);
    cuDevicePrimaryCtxRelease_v1(device) => contexts::release(call, device);
    cuDevicePrimaryCtxRelease(device) => contexts::release(call, device);
    cuDevicePrimaryCtxReset_v1(device) => contexts::reset(call, device);
    cuDevicePrimaryCtxReset(device) => contexts::reset(call, device);
    cuCtxDestroy(context) => contexts::destroy(call, context);
    cuCtxDetach(context) => contexts::destroy(call, context);

    cuCtxSynchronize() => contexts::synchronize(call, None);
    cuCtxSynchronize_v2(context) => contexts::synchronize(call, Some(context));
    cuStreamSynchronize(_) => contexts::wait(call);
    cuStreamQuery(_) => contexts::wait(call);
    cuEventSynchronize(_) => contexts::wait(call);
    cuEventQuery(_) => contexts::wait(call);

    cuModuleLoad(module, path) => modules::load_file(call, module, path);
    cuModuleLoadData(module, image) => modules::load(call, module, image, None);
    cuModuleLoadFatBinary(module, image) => modules::load(call, module, image, None);
    cuModuleLoadDataEx(module, image, count, options, values)
        => modules::load(call, module, image, Some((count, options, values)));
    cuModuleUnload(module) => modules::unload(call, module);
    cuModuleGetFunction(function, module, name) => modules::function(call, function, module, name);
    cuModuleGetFunctionCount(count, module) => modules::count(call, count, module);
    cuModuleEnumerateFunctions(functions, count, module) => modules::enumerate(call, functions, count, module);
    cuModuleGetGlobal(address, size, module, name) => modules::global(call, address, size, module, name);

    cuLibraryLoadData(library, image, jit, jit_values, jit_count, options, values, count)
        => libraries::load(call, library, image, (jit_count, jit, jit_values), (count, options, values));
    cuLibraryLoadFromFile(library, path, jit, jit_values, jit_count, _, _, _)
        => libraries::load_file(call, library, path, (jit_count, jit, jit_values));
    cuLibraryUnload(library) => libraries::unload(call, library);
    cuLibraryGetKernel(kernel, library, name) => libraries::kernel(call, kernel, library, name);
    cuLibraryGetKernelCount(count, library) => libraries::count(call, count, library);
    cuLibraryEnumerateKernels(kernels, count, library) => libraries::enumerate(call, kernels, count, library);
    cuLibraryGetModule(module, library) => libraries::module(call, module, library);
    cuLibraryGetGlobal(address, size, library, name) => libraries::variable(call, address, size, library,
        |to, address, size| call.driver.cuLibraryGetGlobal(address, size, to, name));
    cuLibraryGetManaged(address, size, library, name) => libraries::variable(call, address, size, library,
        |to, address, size| call.driver.cuLibraryGetManaged(address, size, to, name));
    cuLibraryGetUnifiedFunction(function, library, name)
        => call.driver.cuLibraryGetUnifiedFunction(function, libraries::in_use(call, library), name).ok();
    cuKernelGetLibrary(library, _) => libraries::of_kernel(call, library);
    cuKernelGetFunction(function, kernel) => kernels::function_of(call, function, kernel);
    cuKernelSetAttribute(attribute, _, kernel, _) => kernels::set_attribute(call, kernel.0, attribute);
    cuFuncSetAttribute(function, attribute, _) => kernels::set_attribute(call, function.0, attribute);

    cuLinkAddData(state, _, data, size, _, _, _, _) => linker::add_data(call, state, data, size);
    cuLinkAddFile(state, _, path, _, _, _) => linker::add_file(call, state, path);
    cuLinkComplete(state, cubin, _) => linker::complete(call, state, cubin);
    cuLinkDestroy(state) => linker::destroy(call, state);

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

    cuMemAlloc(address, size) => memory::allocate(call, address, Memory::Device, size);
    cuMemAllocManaged(address, size, flags) => memory::allocate(call, address, Memory::Managed(flags), size);
    cuMemAllocHost(address, size) => memory::allocate(call, address.cast(), Memory::Pinned(0), size);
    cuMemHostAlloc(address, size, flags) => memory::allocate(call, address.cast(), Memory::Pinned(flags), size);
    cuMemAllocPitch(address, pitch, width, height, element)
        => memory::allocate_pitched(call, address, pitch, (width, height), element);
    cuMemAllocAsync(address, size, stream) => memory::allocate_on(call, address, size, stream);
    cuMemFree(address) => memory::free(call, address, FreeWith::Device);
    cuMemFreeHost(address) => memory::free(call, address as u64, FreeWith::Host);
    cuMemFreeAsync(address, stream) => memory::free_on(call, address, stream);
    cuDeviceSetMemPool(_, _) => memory::mind_pools(call, true);
    cuMemPoolSetAccess(_, _, _) => memory::mind_pools(call, true);
    cuMemPoolGetAttribute(_, attribute, _)
        => memory::mind_pools(call, attribute.0 >= CUmemPool_attribute::RESERVED_MEM_CURRENT.0);
    cuMemGetInfo(free, _) => memory::info(call, free);
    cuMemGetAddressRange(base, size, address) => memory::range(call, base, size, address);
    cuPointerGetAttribute(value, attribute, address) => memory::attributes(call, 1, &attribute, &value, address,
        |address| call.driver.cuPointerGetAttribute(value, attribute, address));
    cuPointerGetAttributes(count, attributes, values, address) => memory::attributes(call, count, attributes, values,
        address, |address| call.driver.cuPointerGetAttributes(count, attributes, values, address));
    cuStreamAttachMemAsync(stream, address, size, flags) => memory::attach(call, stream, address, size, flags);

    cuMemHostRegister(address, size, flags) => foreign::register(call, address, size, flags);
    cuMemHostGetDevicePointer(_, address, _) => memory::ask_about_pinned(call, address as u64);
    cuMemHostGetFlags(_, address) => memory::ask_about_pinned(call, address as u64);
    cuMemHostUnregister(address) => foreign::unregister(call, address as u64);
    cuMemAllocFromPoolAsync(address, size, _, _) => foreign::obtain(call, || (*address, size as u64));
    cuMemMap(address, size, _, _, _) => foreign::obtain(call, || (address, size as u64));
    cuMemUnmap(address, size) => foreign::unmap(call, address, size as u64);
    cuMemPoolImportPointer(address, _, _) => foreign::obtain(call, || foreign::driver_range(call, *address));
    cuGraphicsResourceGetMappedPointer(address, _, _)
        => foreign::obtain(call, || foreign::driver_range(call, address.as_ref().copied().unwrap_or(0)));
    // The description starts with an offset and a size.
    cuExternalMemoryGetMappedBuffer(address, _, buffer)
        => foreign::obtain(call, || (*address, *buffer.cast::<u64>().add(1)));
    cuIpcGetMemHandle(handle, address) => foreign::export(call, handle, address);
    cuIpcOpenMemHandle_v1(address, handle, _) => foreign::import(call, address, &handle);
    cuIpcOpenMemHandle(address, handle, _) => foreign::import(call, address, &handle);
    cuIpcCloseMemHandle(address) => foreign::close(call, address);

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
