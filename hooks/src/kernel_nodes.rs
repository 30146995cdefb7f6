//! The kernel nodes of graphs. A node has its kernel's plain function until it is known which entry it will run, or else
//! the own entry. Either way the program reads its own function back.

use std::sync::Arc;

use ptxsan_driver::{
    CUDA_KERNEL_NODE_PARAMS, CUfunction, CUgraph, CUgraphExec, CUgraphNode, CUkernel, CUresult, CUstream,
};
use ptxsan_host_rt::Kernel;

use crate::call::{Call, Status};
use crate::contexts::Context;
use crate::graphs::{self, with_reader};
use crate::kernels::{Named, expect_unchecked, list_unchecked, named};
use crate::launch::context_for;
use crate::preloading;

fn named_by(call: &Call, node: &CUDA_KERNEL_NODE_PARAMS) -> Option<Arc<Named>> {
    [node.v1.func.0, node.kern.0].into_iter().find_map(|handle| named(call, handle))
}

fn context_of(call: &Call, node: &CUDA_KERNEL_NODE_PARAMS, named: Option<&Named>) -> Status<Arc<Context>> {
    match node.v1.func.is_null() && !node.ctx.is_null() {
        true => call.session.contexts.get(call.session, node.ctx),
        false => context_for(call, named, CUstream::NULL),
    }
}

/// From now on, `function` and the program's own are known as `kernel` when they are read back.
pub fn remember(call: &Call, Named { code, symbol, .. }: &Named, kernel: &Kernel, function: CUfunction) {
    let kernels = &mut call.session.handles.lock().kernels;
    for function in [function, kernel.function()] {
        let named = || Named { code: code.clone(), symbol: symbol.clone(), context: Some(kernel.context()) }.into();
        kernels.entry(function.0).or_insert_with(named);
    }
}

/// The own entry of a kernel that a node has, in whichever context.
pub fn own_entry(call: &Call, kernel: &Kernel) -> CUfunction {
    let context = call.session.contexts.known(kernel.context());
    let own = context.map_or(kernel.function(), |context| context.sanitizer.own_entry(kernel));
    named(call, kernel.function().0).inspect(|named| remember(call, named, kernel, own));
    own
}

/// Gives each node of `graph` that has a plain function the own entry. Returns whether it changed any.
pub fn give_own_entries(call: &Call, graph: CUgraph) -> bool {
    with_reader(call, |reader| reader.give_own_entries(graph, &|kernel| own_entry(call, kernel)))
}

/// Forwards a call that copies `child` into another graph, where its nodes may be out of reach.
pub fn embed(call: &Call, child: CUgraph) -> Status {
    give_own_entries(call, child);
    call.forward()
}

/// The node's kernel, ready to run, and the function that a new node gets. It is listed if it is not wholly checked.
fn prepare(call: &Call, node: &CUDA_KERNEL_NODE_PARAMS) -> Option<(Arc<Kernel>, CUfunction)> {
    let named = named_by(call, node);
    let context = context_of(call, node, named.as_deref());
    let Some(checked) = named.as_deref().filter(|named| named.code.table.is_ok()) else {
        context.iter().for_each(|context| expect_unchecked(call, context, named.as_deref()));
        list_unchecked(call, [node.v1.func.0, node.kern.0].into_iter().find(|&handle| handle != 0)?, named.as_deref());
        return None;
    };
    let Ok(context) = context else {
        call.session.reporter().unchecked(&checked.symbol, "it was put in a graph with no context current");
        return None;
    };
    let kernel = checked.code.kernel(call.session, &context, &checked.symbol).ok()?;
    preloading::note_launch(call.session, &context, &kernel);
    context.sanitizer.list_gaps(&kernel);
    let function = context.sanitizer.node_entry(&kernel);
    remember(call, checked, &kernel, function);
    Some((kernel, function))
}

/// The kernel of a node that the driver has described.
pub fn kernel_of(call: &Call, node: &CUDA_KERNEL_NODE_PARAMS) -> Option<Arc<Kernel>> {
    // A captured kernel was prepared and listed at its launch, and may be named here by a handle that we never saw.
    named_by(call, node).and_then(|_| prepare(call, node)).map(|(kernel, _)| kernel)
}

/// Has `submit` give the driver the program's `node`, for a graph or for an `executable` one. Returns it as it was given.
pub fn put(
    call: &Call,
    executable: Option<CUgraphExec>,
    node: Option<CUDA_KERNEL_NODE_PARAMS>,
    submit: impl FnOnce(&CUDA_KERNEL_NODE_PARAMS) -> CUresult,
) -> Status<CUDA_KERNEL_NODE_PARAMS> {
    let Some(mut node) = node else { return call.forward().and(Err(CUresult::INVALID_VALUE)) };
    if !named_by(call, &node).is_some_and(|named| named.code.is_on_demand()) {
        // Only a kernel that the driver takes is listed.
        return call.forward().map(|()| _ = prepare(call, &node)).map(|()| node);
    }
    if let Some((kernel, function)) = prepare(call, &node) {
        let is_chosen_later = |executable| graphs::holds_bounds(call, executable) && node.v1.extra.is_null();
        let function = if executable.is_none_or(is_chosen_later) { function } else { own_entry(call, &kernel) };
        (node.v1.func, node.kern) = (function, CUkernel::NULL);
    }
    submit(&node).ok().map(|()| node)
}

/// Forwards a call that describes `node`, whose function is then at `function`, and its `CUkernel` at `kernel`.
///
/// The program gets pointers that last until the node is changed. So it is given its own entry now, and never later.
///
/// # Safety
/// Once the call has succeeded, `function` is valid for a read and a write, and `kernel` is so too or null.
pub unsafe fn describe(call: &Call, node: CUgraphNode, function: *mut CUfunction, kernel: *mut CUkernel) -> Status {
    with_reader(call, |reader| reader.give_own_entry(node, &|kernel| own_entry(call, kernel)));
    call.forward()?;
    // SAFETY: as the caller promises.
    let (function, kernel) = unsafe { (&mut *function, kernel.as_mut()) };
    let Some(named) = named(call, function.0).filter(|named| named.code.is_on_demand()) else { return Ok(()) };
    let ready =
        named.code.kernels_named(&named.symbol).into_iter().find(|(context, _)| Some(*context) == named.context);
    *function = ready.map_or(*function, |(_, kernel)| kernel.function());
    if let Some(kernel) = kernel.filter(|kernel| !kernel.is_null()) {
        let is_it = |other: &Named| other.context.is_none() && Arc::ptr_eq(&other.code, &named.code);
        let kernels = &call.session.handles.lock().kernels;
        *kernel =
            kernels.iter().find(|(_, other)| is_it(other)).map_or(CUkernel::NULL, |(&handle, _)| CUkernel(handle));
    }
    Ok(())
}
