//! Launches. Nothing here waits for the device, unless the user has asked for that.

use std::ffi::c_void;
use std::ptr::null_mut;
use std::sync::Arc;

use ptxsan_driver::{
    CU_LAUNCH_PARAM_BUFFER_POINTER, CU_LAUNCH_PARAM_BUFFER_SIZE, CU_LAUNCH_PARAM_END, CUevent, CUfunction,
    CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUresult, CUstream,
};
use ptxsan_host_rt::{Launch, Param, Residency, Stack};

use crate::call::{Call, Status};
use crate::contexts::Context;
use crate::kernels::{Named, expect_unchecked, list_unchecked, named};
use crate::{kernel_nodes, order, preloading};

/// What decides how a kernel is launched, whichever function the program called.
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    pub stream: CUstream,
    pub residency: Residency,
}

/// # Safety
/// The configuration has as many attributes as it says.
unsafe fn attributes(config: &CUlaunchConfig) -> impl Iterator<Item = &CUlaunchAttribute> {
    let count = if config.attrs.is_null() { 0 } else { config.num_attrs as usize };
    // SAFETY: as the caller promises.
    (0..count).map(|index| unsafe { &*config.attrs.add(index) })
}

/// Notes the events that a launch has recorded. They may pass before its kernel ends, which is not followed.
///
/// # Safety
/// The configuration has as many attributes as it says.
pub unsafe fn note_events(call: &Call, config: &CUlaunchConfig) {
    // SAFETY: as the caller promises.
    for attribute in unsafe { attributes(config) } {
        if let CUlaunchAttributeID::PROGRAMMATIC_EVENT | CUlaunchAttributeID::LAUNCH_COMPLETION_EVENT = attribute.id {
            order::recorded(call, CUevent(attribute.value[0] as usize), config.stream);
        }
    }
}

impl Shape {
    /// # Safety
    /// The configuration has as many attributes as it says.
    pub unsafe fn of(config: &CUlaunchConfig) -> Self {
        // SAFETY: as the caller promises.
        let residency = Residency::of(unsafe { attributes(config) }.map(|attribute| (attribute.id, attribute.value)));
        Self {
            grid: config.grid,
            block: config.block,
            shared: config.shared_mem_bytes,
            stream: config.stream,
            residency,
        }
    }
}

/// A pointer to each argument in the buffer that `extra` names; `None` if the driver is to find fault with the list.
///
/// # Safety
/// `extra` is null, or pairs of a key and a value up to the key that ends them.
unsafe fn unpack(mut extra: *mut *mut c_void, params: &[Param]) -> Option<Vec<*mut c_void>> {
    let (mut buffer, mut size) = (null_mut::<c_void>(), 0);
    // SAFETY: as the caller promises, and the value of the size's key points to it.
    unsafe {
        loop {
            match extra.as_ref()?.addr() {
                CU_LAUNCH_PARAM_END => break,
                CU_LAUNCH_PARAM_BUFFER_POINTER => buffer = *extra.add(1),
                CU_LAUNCH_PARAM_BUFFER_SIZE => size = *(*extra.add(1)).cast::<usize>().as_ref()?,
                _ => return None,
            }
            extra = extra.add(2);
        }
    }
    let fits = |param: &Param| !buffer.is_null() && param.offset + param.size <= size as u64;
    params.iter().map(|param| fits(param).then(|| buffer.wrapping_byte_add(param.offset as usize))).collect()
}

pub fn context_for(call: &Call, kernel: Option<&Named>, stream: CUstream) -> Status<Arc<Context>> {
    match kernel.and_then(|kernel| kernel.context) {
        Some(handle) => call.session.contexts.get(call.session, handle),
        None => call.session.contexts.of_stream(call, stream),
    }
}

/// Has `submit` launch the kernel `handle` or its faster entry, with the arguments that it is given.
pub unsafe fn kernel(
    call: &Call,
    handle: CUfunction,
    [params, extra]: [*mut *mut c_void; 2],
    shape: Shape,
    submit: impl Fn(CUfunction, [*mut *mut c_void; 2]) -> CUresult,
) -> Status {
    let (session, named) = (call.session, named(call, handle.0));
    let Ok(context) = context_for(call, named.as_deref(), shape.stream) else { return call.forward() };
    let note_refusal = |code: &CUresult| {
        if let Some(entered) = context.sanitizer.enter().ok().filter(|_| !code.is_sticky()) {
            let description = entered.describe_refusal(handle, shape.grid, shape.block, shape.shared);
            session.embedder.launch_refused(named.as_ref().map(|named| named.symbol.as_str()), description);
        }
    };
    around(call, &context, shape.stream, || {
        let Some(known @ Named { code, symbol, .. }) = named.as_deref().filter(|named| named.code.table.is_ok()) else {
            expect_unchecked(call, &context, named.as_deref());
            if !call.is_captured(shape.stream) {
                context.sanitizer.expect_unchecked_kernel(call.stream(shape.stream));
            }
            call.forward()?;
            session.reporter().count_launch();
            list_unchecked(call, handle.0, named.as_deref());
            return Ok(());
        };
        let kernel = code.kernel(session, &context, symbol)?;
        preloading::note_launch(session, &context, &kernel);
        let is_captured = session.is_capturing() && call.is_captured(shape.stream);
        if is_captured {
            kernel_nodes::remember(call, known, &kernel, context.sanitizer.node_entry(&kernel));
        }
        let checked = || {
            let Shape { grid, block, shared, stream, residency } = shape;
            let (stream, cooperative, stack) = (call.stream(stream), residency.is_needed(&kernel), Stack::capture());
            // SAFETY: the program passes null or a list as the driver takes it.
            let mut unpacked = params.is_null().then(|| unsafe { unpack(extra, kernel.params()) }).flatten();
            let [params, extra] = unpacked.as_mut().map_or([params, extra], |list| [list.as_mut_ptr(), null_mut()]);
            let launch = Launch { kernel: &kernel, stream, grid, block, shared, cooperative, params, stack };
            // The program's own handle has whatever the program has set on it. A plain node must read back as one.
            let is_own = |function| function == kernel.function() && !(is_captured && kernel.is_plain(function));
            let own = |function| if is_own(function) { handle } else { function };
            // SAFETY: the arguments and the stream are those that the program gave for this kernel.
            unsafe { context.sanitizer.launch(launch, |function, params| submit(own(function), [params, extra])) }.ok()
        };
        let Some(module) = code.module_in(&context) else { return checked() };
        session.embedder.launch(call, &context, Some((&module, symbol)), &checked)
    })
    .inspect_err(note_refusal)
}

/// What goes with all work that runs kernels: it is noted for the wait at exit, and earlier reports are taken.
pub fn around(call: &Call, context: &Context, stream: CUstream, submit: impl FnOnce() -> Status) -> Status {
    let session = call.session;
    session.embedder.take_reports(context, false);
    context.touch();
    submit()?;
    context.touch();
    if session.options.blocking_launches && !call.is_captured(stream) {
        // SAFETY: the program has just launched on the stream.
        unsafe { call.driver.cuStreamSynchronize(stream) }.ok()?;
        session.embedder.take_reports(context, false);
    }
    Ok(())
}
