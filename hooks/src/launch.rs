//! Launches. Nothing here waits for the device, unless the user has asked for that.

use std::ffi::c_void;
use std::sync::Arc;

use ptxsan_driver::{CUevent, CUfunction, CUlaunchAttribute, CUlaunchAttributeID, CUlaunchConfig, CUresult, CUstream};
use ptxsan_host_rt::{Launch, Stack};

use crate::call::{Call, Status};
use crate::contexts::Context;
use crate::kernels::{Named, expect_unchecked_heap_user, list_unchecked, named};
use crate::order;

/// What decides how a kernel is launched, whichever function the program called.
pub struct Shape {
    pub grid: [u32; 3],
    pub block: [u32; 3],
    pub shared: u32,
    pub stream: CUstream,
    pub cooperative: bool,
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
        let mut attributes = unsafe { attributes(config) };
        // A cluster, like a cooperative grid, was sized for the registers of the kernel under its own name.
        let cooperative = attributes.any(|attribute| {
            matches!(attribute.id, CUlaunchAttributeID::COOPERATIVE | CUlaunchAttributeID::CLUSTER_DIMENSION)
                && attribute.value[0] as u32 != 0
        });
        Self {
            grid: config.grid,
            block: config.block,
            shared: config.shared_mem_bytes,
            stream: config.stream,
            cooperative,
        }
    }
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
    params: *mut *mut c_void,
    shape: Shape,
    submit: impl Fn(CUfunction, *mut *mut c_void) -> CUresult,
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
        let Some(Named { code, symbol, .. }) = named.as_deref().filter(|named| named.code.table.is_ok()) else {
            expect_unchecked_heap_user(&context, named.as_deref());
            if !call.is_captured(shape.stream) {
                context.sanitizer.expect_unchecked_kernel(call.stream(shape.stream));
            }
            call.forward()?;
            session.reporter().count_launch();
            list_unchecked(call, handle.0, named.as_deref());
            return Ok(());
        };
        let kernel = code.kernel(session, &context, symbol)?;
        let checked = || {
            let Shape { grid, block, shared, stream, cooperative } = shape;
            let (stream, stack) = (call.stream(stream), Stack::capture());
            let launch = Launch { kernel: &kernel, stream, grid, block, shared, cooperative, params, stack };
            // The program's own handle has whatever the program has set on it.
            let own = |function| if function == kernel.function() { handle } else { function };
            // SAFETY: the arguments and the stream are those that the program gave for this kernel.
            unsafe { context.sanitizer.launch(launch, |function, params| submit(own(function), params)) }.ok()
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
