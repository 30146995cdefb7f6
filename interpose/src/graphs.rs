//! Stream capture and graphs. Their kernels check themselves against the shadow, so a replay needs only draining.

use std::sync::atomic::Ordering;

use ptxsan_driver::{
    CUDA_KERNEL_NODE_PARAMS, CUDA_MEM_ALLOC_NODE_PARAMS, CUgraphNodeParams, CUgraphNodeType, CUstream,
};

use crate::call::{Call, Status};
use crate::kernels::{list_unchecked, named};
use crate::{foreign, launch};

fn set_capturing(call: &Call, begins: bool) {
    let step = |count: usize| if begins { count.checked_add(1) } else { count.checked_sub(1) };
    let _ = call.session.captures.fetch_update(Ordering::AcqRel, Ordering::Acquire, step);
    call.session.heap.set_capturing(begins);
}

pub fn begin_capture(call: &Call) -> Status {
    // Setting a context up is best not left to the middle of a capture.
    let _ = call.session.contexts.current(call.session);
    set_capturing(call, true);
    call.forward().inspect_err(|_| set_capturing(call, false))
}

pub fn end_capture(call: &Call, stream: CUstream) -> Status {
    let was_captured = call.is_captured(stream);
    let status = call.forward();
    // A capture that was invalidated ends with an error, and some errors end nothing.
    if was_captured && (status.is_ok() || !call.is_captured(stream)) {
        set_capturing(call, false);
    }
    status
}

pub fn handle_in(node: &CUDA_KERNEL_NODE_PARAMS) -> usize {
    if node.v1.func.is_null() { node.kern.0 } else { node.v1.func.0 }
}

/// Forwards a call that puts a kernel into a graph. `handle` is asked once the driver has accepted it.
pub fn kernel_node(call: &Call, handle: impl FnOnce() -> usize) -> Status {
    call.forward()?;
    prepare(call, handle())
}

fn prepare(call: &Call, handle: usize) -> Status {
    let named = named(call, handle);
    match named.as_deref().filter(|named| named.code.table.is_ok()) {
        None => list_unchecked(call, handle, named.as_deref()),
        Some(named) => match launch::context_for(call, Some(named), CUstream::NULL) {
            Ok(context) => context.sanitizer.list_gaps(&*named.code.kernel(call.session, &context, &named.symbol)?),
            Err(_) => call.session.reporter().unchecked(&named.symbol, "it was put in a graph with no context current"),
        },
    }
    Ok(())
}

pub unsafe fn any_node(call: &Call, node: *const CUgraphNodeParams) -> Status {
    call.forward()?;
    // SAFETY: the driver has just read the node, whose kind says which structure its parameters are.
    unsafe {
        let params = &raw const (*node).params;
        match (*node).kind {
            CUgraphNodeType::KERNEL => prepare(call, handle_in(&*params.cast()))?,
            CUgraphNodeType::MEM_ALLOC => {
                let allocation = &*params.cast::<CUDA_MEM_ALLOC_NODE_PARAMS>();
                foreign::adopt(call, (allocation.dptr, allocation.bytesize as u64));
            }
            CUgraphNodeType::MEMCPY | CUgraphNodeType::MEMSET => call.note_gap("copy and fill nodes are not checked"),
            _ => {}
        }
    }
    Ok(())
}

pub fn launch(call: &Call, stream: CUstream) -> Status {
    let session = call.session;
    let Ok(context) = session.contexts.of_stream(call, stream) else { return call.forward() };
    if let Some(selection) = &session.selection {
        selection.check_everything(call)?;
    }
    launch::around(call, &context, stream, || {
        let status = context.sanitizer.launch_opaque(call.stream(stream), || call.forward().into());
        status.ok().inspect(|()| session.reporter().count_launch())
    })
}
