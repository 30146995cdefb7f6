//! Stream capture and graphs. Each executable graph is read back from the driver, and kept in step with its updates.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use ptxsan_driver::{
    CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphExec, CUgraphNode, CUgraphNodeParams, CUgraphNodeType, CUstream,
};
use ptxsan_host_rt::{Graph, GraphReader, Hold, Kernel, Parameters, Result, Stack};
use rustc_hash::FxHashMap;

use crate::call::{Call, Status};
use crate::frameworks::deferred_frees;
use crate::graph_memory::{self, NodePosition};
use crate::kernels::{expect_unchecked_heap_user, list_unchecked, named};
use crate::{launch, order};

#[derive(Default)]
pub struct Graphs {
    /// The memory that a graph allocates, and that a captured one points to.
    pub holds: FxHashMap<CUgraph, Vec<Hold>>,
    executables: FxHashMap<CUgraphExec, Arc<Mutex<Graph>>>,
}

fn set_capturing(call: &Call, begins: bool) {
    let step = |count: usize| if begins { count.checked_add(1) } else { count.checked_sub(1) };
    let _ = call.session.captures.fetch_update(Ordering::AcqRel, Ordering::Acquire, step);
    call.session.runtime.set_capturing(begins);
}

pub fn begin_capture(call: &Call) -> Status {
    // Setting a context up is best not left to the middle of a capture.
    let _ = call.session.contexts.current(call.session);
    deferred_frees::begin_capture(call);
    set_capturing(call, true);
    call.forward().inspect_err(|_| set_capturing(call, false))
}

pub fn end_capture(call: &Call, stream: CUstream) -> Status {
    let (was_captured, graph) = (call.is_captured(stream), graph_memory::captured_graph(call, stream));
    let status = call.forward();
    if let Some(graph) = graph.filter(|_| status.is_ok()) {
        let holds = with_reader(call, |reader| reader.read(graph)).map(Graph::into_holds).unwrap_or_default();
        call.session.graphs.lock().holds.entry(graph).or_default().extend(holds);
    }
    // A capture that was invalidated ends with an error, and some errors end nothing.
    if was_captured && (status.is_ok() || !call.is_captured(stream)) {
        deferred_frees::end_capture(call, graph.filter(|_| status.is_ok()));
        set_capturing(call, false);
    }
    status
}

pub fn destroy(call: &Call, graph: CUgraph) -> Status {
    graph_memory::usage::sample(call);
    let _holds = call.session.graphs.lock().holds.remove(&graph);
    call.forward()
}

pub fn destroy_executable(call: &Call, executable: CUgraphExec) -> Status {
    graph_memory::usage::sample(call);
    let _graph = call.session.graphs.lock().executables.remove(&executable);
    call.forward()
}

/// The node's kernel, ready to run. It is listed if it is not wholly checked.
fn kernel_of(call: &Call, node: &CUDA_KERNEL_NODE_PARAMS) -> Option<Arc<Kernel>> {
    let handles = [node.v1.func.0, node.kern.0];
    let named = handles.into_iter().find_map(|handle| named(call, handle));
    let Some(checked) = named.as_deref().filter(|named| named.code.table.is_ok()) else {
        if let Ok(context) = launch::context_for(call, named.as_deref(), CUstream::NULL) {
            expect_unchecked_heap_user(&context, named.as_deref());
        }
        list_unchecked(call, handles.into_iter().find(|&handle| handle != 0)?, named.as_deref());
        return None;
    };
    let Ok(context) = launch::context_for(call, Some(checked), CUstream::NULL) else {
        call.session.reporter().unchecked(&checked.symbol, "it was put in a graph with no context current");
        return None;
    };
    let kernel = checked.code.kernel(call.session, &context, &checked.symbol).ok()?;
    context.sanitizer.list_gaps(&kernel);
    Some(kernel)
}

fn with_reader<T>(call: &Call, read: impl FnOnce(&GraphReader) -> T) -> T {
    // A captured kernel was prepared and listed at its launch, and may be named here by a handle that we never saw.
    let kernel = |node: &CUDA_KERNEL_NODE_PARAMS| {
        [node.v1.func.0, node.kern.0].into_iter().find_map(|handle| named(call, handle)).and(Some(node))?;
        kernel_of(call, node)
    };
    read(&GraphReader { runtime: &call.session.runtime, kernel: &kernel })
}

/// Forwards a call that puts a kernel into a graph. `node` is asked once the driver has accepted it.
pub fn kernel_node(call: &Call, node: impl FnOnce() -> CUDA_KERNEL_NODE_PARAMS) -> Status {
    call.forward()?;
    kernel_of(call, &node());
    Ok(())
}

/// Forwards a call that adds a node of any kind at `place`, or changes one.
pub unsafe fn any_node(call: &Call, place: Option<NodePosition>, node: *mut CUgraphNodeParams) -> Status {
    // SAFETY: the program passes null or a node, whose kind says which structure its parameters are.
    unsafe {
        match (node.as_ref().map(|node| node.kind), place) {
            (Some(CUgraphNodeType::KERNEL), _) => kernel_node(call, || *(*node).member()),
            (Some(CUgraphNodeType::MEM_ALLOC), Some(place)) => {
                graph_memory::add_allocation(call, place, (*node).member())
            }
            (Some(CUgraphNodeType::MEM_FREE), Some(place)) => graph_memory::add_free(call, place, *(*node).member()),
            _ => call.forward(),
        }
    }
}

pub unsafe fn instantiate(call: &Call, executable: *mut CUgraphExec, graph: CUgraph) -> Status {
    call.forward()?;
    if let Ok(graph) = with_reader(call, |reader| reader.read(graph)) {
        // SAFETY: the driver has just written it.
        call.session.graphs.lock().executables.insert(unsafe { *executable }, Arc::new(graph.into()));
    }
    Ok(())
}

/// Forwards a call that changes an executable graph, and has `change` follow. If it cannot, the graph is forgotten.
fn follow(call: &Call, executable: CUgraphExec, change: impl FnOnce(&mut Graph, &GraphReader) -> Result<()>) -> Status {
    call.forward()?;
    let graph = call.session.graphs.lock().executables.get(&executable).cloned();
    if graph.is_some_and(|graph| with_reader(call, |reader| change(&mut graph.lock(), reader)).is_err()) {
        call.session.graphs.lock().executables.remove(&executable);
    }
    Ok(())
}

pub fn update(call: &Call, executable: CUgraphExec, model: CUgraph) -> Status {
    follow(call, executable, |graph, reader| reader.read(model).map(|model| graph.update(model)))
}

pub fn enable(call: &Call, executable: CUgraphExec, node: CUgraphNode, is_enabled: bool) -> Status {
    follow(call, executable, |graph, _| {
        graph.enable(node, is_enabled);
        Ok(())
    })
}

/// `parameters` is asked once the driver has accepted them.
pub unsafe fn set(
    call: &Call,
    executable: CUgraphExec,
    node: CUgraphNode,
    parameters: impl Fn() -> Parameters,
) -> Status {
    // SAFETY: the driver has accepted them by then.
    follow(call, executable, |graph, reader| unsafe { graph.set(reader, node, &parameters()) })?;
    if let Parameters::Kernel(node) = parameters() {
        kernel_of(call, &node);
    }
    Ok(())
}

pub fn launch(call: &Call, executable: CUgraphExec, stream: CUstream) -> Status {
    let session = call.session;
    let Ok(context) = session.contexts.of_stream(call, stream) else { return call.forward() };
    let launch = || {
        let graph = session.graphs.lock().executables.get(&executable).cloned();
        if let Some((graph, stream)) = graph.as_ref().zip(order::stream(call, stream)) {
            graph.lock().replay(&session.runtime, stream, &Stack::capture());
            session.embedder.take_reports(&context, false);
        }
        let submit = || {
            let _observing = session.runtime.observation.observe(Stack::capture);
            call.forward().into()
        };
        // SAFETY: the stream is the forwarded call's own.
        unsafe { context.sanitizer.launch_opaque(call.stream(stream), submit) }.ok()?;
        session.reporter().count_launch();
        if graph.is_none() {
            call.note_gap("the driver would not describe the graph, so its copies and its order are not checked");
            session.runtime.order.stop_tracking(call.function.name());
        }
        Ok(())
    };
    launch::around(call, &context, stream, || session.embedder.launch(call, &context, None, &launch))
}
