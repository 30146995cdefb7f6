//! Stream capture and graphs. Each executable graph is read back from the driver, and kept in step with its updates.

use std::sync::Arc;
use std::sync::atomic::Ordering;

use parking_lot::Mutex;
use ptxsan_driver::{
    CUDA_KERNEL_NODE_PARAMS, CUgraph, CUgraphExec, CUgraphNode, CUgraphNodeParams, CUgraphNodeType, CUresult, CUstream,
};
use ptxsan_host_rt::{Graph, GraphReader, Hold, Kernel, Parameters, Result, Stack};
use rustc_hash::FxHashMap;

use crate::call::{Call, Status};
use crate::frameworks::deferred_frees;
use crate::graph_memory::{self, NodePosition};
use crate::{kernel_nodes, launch, order, preloading};

#[derive(Default)]
pub struct Graphs {
    /// The memory that a graph allocates, and that a captured one points to.
    pub holds: FxHashMap<CUgraph, Vec<Hold>>,
    executables: FxHashMap<CUgraphExec, Arc<Mutex<Graph>>>,
}

fn known(call: &Call, executable: CUgraphExec) -> Option<Arc<Mutex<Graph>>> {
    call.session.graphs.lock().executables.get(&executable).cloned()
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

pub fn with_reader<T>(call: &Call, read: impl FnOnce(&GraphReader) -> T) -> T {
    read(&GraphReader { runtime: &call.session.runtime, kernel: &|node| kernel_nodes::kernel_of(call, node) })
}

/// Has `submit` give the driver a kernel node in the form that serves every kind of node.
///
/// # Safety
/// `node` is of a kernel.
unsafe fn put_kernel(
    call: &Call,
    executable: Option<CUgraphExec>,
    mut node: CUgraphNodeParams,
    submit: impl FnOnce(*mut CUgraphNodeParams) -> CUresult,
) -> Status<CUDA_KERNEL_NODE_PARAMS> {
    // SAFETY: as the caller promises.
    unsafe {
        kernel_nodes::put(call, executable, Some(*node.member()), |kernel| {
            *node.member() = *kernel;
            submit(&mut node)
        })
    }
}

/// Adds a node of any kind at `place`, or changes one. `submit` makes the program's call with other parameters.
pub unsafe fn any_node(
    call: &Call,
    place: Option<NodePosition>,
    node: *mut CUgraphNodeParams,
    submit: impl FnOnce(*mut CUgraphNodeParams) -> CUresult,
) -> Status {
    // SAFETY: the program passes null or a node, whose kind says which structure its parameters are.
    unsafe {
        match (node.as_ref().map(|node| node.kind), place) {
            (Some(CUgraphNodeType::KERNEL), _) => put_kernel(call, None, *node, submit).map(drop),
            (Some(CUgraphNodeType::GRAPH), _) => kernel_nodes::embed(call, *(*node).member()),
            (Some(CUgraphNodeType::CONDITIONAL), _) => {
                call.session.runtime.has_conditional_nodes.store(true, Ordering::Release);
                // It may repeat a kernel until that sees a flag.
                preloading::expect_waiter(call.session);
                call.forward()
            }
            (Some(CUgraphNodeType::MEM_ALLOC), Some(place)) => {
                graph_memory::add_allocation(call, place, (*node).member())
            }
            (Some(CUgraphNodeType::MEM_FREE), Some(place)) => graph_memory::add_free(call, place, *(*node).member()),
            _ => call.forward(),
        }
    }
}

/// Forwards a call that makes or updates an `executable` graph from `graph`, so that no node of it is left plain. If that takes
/// a second call, `undo` comes before it.
fn with_entries(
    call: &Call,
    graph: CUgraph,
    executable: impl Fn() -> CUgraphExec,
    undo: impl FnOnce(),
) -> Status<Result<Graph>> {
    let read = || with_reader(call, |reader| reader.read_with_twin(graph));
    let forward = |mut model: Result<Graph>| {
        call.forward()?;
        model.iter_mut().for_each(|model| model.bind(executable()));
        Ok(model)
    };
    let mut model = read();
    if !model.as_ref().is_ok_and(Graph::has_twin) {
        return forward(if kernel_nodes::give_own_entries(call, graph) { read() } else { model });
    }
    model = forward(model)?;
    // A first choice shows whether the driver lets us update the graph, while there is still a way back.
    if let Ok(model) = &mut model
        && let Some(kernel) = model.first_plain_kernel()
    {
        let own = |kernel: &Kernel| kernel_nodes::own_entry(call, kernel);
        call.session.contexts.known(kernel.context()).map(|it| it.sanitizer.choose_entries(model, false, own));
        if !model.holds_bounds() && kernel_nodes::give_own_entries(call, graph) {
            undo();
            return forward(read());
        }
    }
    Ok(model)
}

pub unsafe fn instantiate(call: &Call, executable: *mut CUgraphExec, graph: CUgraph) -> Status {
    // SAFETY: it is read only once the driver has written it, and the program has not seen the graph that is destroyed.
    let (made, destroy) = (|| unsafe { *executable }, || _ = unsafe { call.next.cuGraphExecDestroy(*executable) });
    if let Ok(graph) = with_entries(call, graph, made, destroy)? {
        call.session.graphs.lock().executables.insert(made(), Arc::new(graph.into()));
    }
    Ok(())
}

/// Whether its nodes' entries are chosen anew before each replay, and a failure to do so fails the run.
pub fn holds_bounds(call: &Call, executable: CUgraphExec) -> bool {
    known(call, executable).is_some_and(|graph| graph.lock().holds_bounds())
}

/// Has `change` follow a change to an executable graph. If it cannot, the graph is forgotten.
fn follow(call: &Call, executable: CUgraphExec, change: impl FnOnce(&mut Graph, &GraphReader) -> Result<()>) {
    let graph = known(call, executable);
    if graph.is_some_and(|graph| with_reader(call, |reader| change(&mut graph.lock(), reader)).is_err()) {
        call.session.graphs.lock().executables.remove(&executable);
    }
}

pub fn update(call: &Call, executable: CUgraphExec, model: CUgraph) -> Status {
    // Nothing would choose the entries of a graph that is not known.
    if known(call, executable).is_none() {
        kernel_nodes::give_own_entries(call, model);
    }
    let model = with_entries(call, model, || executable, || ())?;
    follow(call, executable, |graph, _| model.map(|model| graph.update(model)));
    Ok(())
}

pub fn enable(call: &Call, executable: CUgraphExec, node: CUgraphNode, is_enabled: bool) -> Status {
    call.forward()?;
    follow(call, executable, |graph, _| {
        graph.enable(node, is_enabled);
        Ok(())
    });
    Ok(())
}

/// Has `submit` change one node of an executable graph, and give the parameters that the driver has accepted.
///
/// # Safety
/// What the parameters point to is as the driver demands.
pub unsafe fn set(
    call: &Call,
    executable: CUgraphExec,
    node: CUgraphNode,
    submit: impl FnOnce() -> Status<Parameters>,
) -> Status {
    let parameters = submit()?;
    follow(call, executable, |graph, reader| {
        // SAFETY: as the caller promises.
        unsafe { graph.set(reader, node, &parameters) }.inspect_err(|error| {
            if graph.holds_bounds() {
                call.session.reporter().fail(format!("cannot update the bounds in a graph: {error}"));
            }
        })
    });
    Ok(())
}

/// The same for a node of any kind.
///
/// # Safety
/// `what` is null or a node, whose kind says which structure its parameters are.
pub unsafe fn set_any(call: &Call, executable: CUgraphExec, node: CUgraphNode, what: *mut CUgraphNodeParams) -> Status {
    // SAFETY: as the caller promises. The driver accepts no null.
    unsafe {
        set(call, executable, node, || match what.as_ref().map(|what| (what.kind, *what)) {
            Some((CUgraphNodeType::KERNEL, what)) => {
                let submit = |what| call.next.cuGraphExecNodeSetParams(executable, node, what);
                put_kernel(call, Some(executable), what, submit).map(Parameters::Kernel)
            }
            Some((CUgraphNodeType::GRAPH, mut what)) => kernel_nodes::embed(call, *what.member()).map(|()| what.into()),
            _ => call.forward().map(|()| Parameters::from(*what)),
        })
    }
}

pub fn launch(call: &Call, executable: CUgraphExec, stream: CUstream) -> Status {
    let session = call.session;
    let Ok(context) = session.contexts.of_stream(call, stream) else { return call.forward() };
    let launch = || {
        let graph = known(call, executable);
        if graph.as_ref().is_none_or(|graph| graph.lock().may_wait()) {
            preloading::expect_waiter(session);
        }
        if let Some((graph, stream)) = graph.as_ref().zip(order::stream(call, stream)) {
            graph.lock().replay(&session.runtime, stream, &Stack::capture());
            session.embedder.take_reports(&context, false);
        }
        let submit = || {
            let (is_captured, own) =
                (call.is_captured(stream), |kernel: &Kernel| kernel_nodes::own_entry(call, kernel));
            if graph.as_ref().is_some_and(|it| context.sanitizer.choose_entries(&mut it.lock(), is_captured, own)) {
                session.reporter().update_stats(|stats| stats.proved_launches += 1);
            }
            let _observing = session.runtime.observation.observe(Stack::capture);
            call.forward().into()
        };
        // SAFETY: the stream is the forwarded call's own.
        unsafe { context.sanitizer.launch_opaque(call.stream(stream), submit) }.ok()?;
        session.reporter().count_launch();
        if graph.is_none() {
            call.note_gap("the driver would not describe the graph, so its copies, its order and maybe its kernels are not checked");
            session.runtime.order.stop_tracking(call.function.name());
        }
        Ok(())
    };
    launch::around(call, &context, stream, || session.embedder.launch(call, &context, None, &launch))
}
