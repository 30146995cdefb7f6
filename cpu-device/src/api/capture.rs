//! Stream capture, and the calls that are illegal while it lasts. Each of those also invalidates the capture.

use std::sync::atomic::{AtomicBool, Ordering};

use super::graph::{GRAPHS, Graph};
use super::prelude::*;
use super::stream::StreamKind;
use crate::handles::Handles;

struct Capture {
    id: usize,
    graph: Arc<Graph>,
    handle: CUgraph,
    /// Whether the graph was made for it, and so goes if it fails.
    owns_graph: bool,
    origin: Arc<Stream>,
    /// Every stream that takes part, the origin too.
    members: Mutex<Vec<Arc<Stream>>>,
    /// The nodes that the program has taken out of a stream's dependencies, and so need not join.
    dropped_dependencies: Mutex<Vec<CUgraphNode>>,
    mode: CUstreamCaptureMode,
    thread: usize,
    invalid: AtomicBool,
}

/// A position in a capture: the nodes that the next one will depend on.
#[derive(Clone)]
pub struct CapturePosition {
    capture: Arc<Capture>,
    nodes: Vec<CUgraphNode>,
}

static ACTIVE: Handles<Capture> = Handles::new();

impl Capture {
    /// Ends the capture on its streams, and returns the last nodes of each.
    fn end(&self) -> Vec<CUgraphNode> {
        let _ = ACTIVE.remove(self.id);
        let members = std::mem::take(&mut *self.members.lock());
        members.iter().filter_map(|stream| stream.captured.lock().take()).flat_map(|position| position.nodes).collect()
    }

    fn abandon(&self) {
        self.end();
        if self.owns_graph {
            let _ = GRAPHS.remove(self.handle.0);
        }
    }
}

impl CapturePosition {
    pub fn add(&mut self, work: Work) -> Result {
        if self.capture.invalid.load(Ordering::Relaxed) {
            return Err(CUresult::STREAM_CAPTURE_INVALIDATED);
        }
        self.nodes = vec![self.capture.graph.add(work, &self.nodes)?];
        Ok(())
    }

    /// Keeps the order, since an update pairs edges by it.
    fn add_dependencies(&mut self, more: &[CUgraphNode]) {
        let new: Vec<_> = more.iter().filter(|node| !self.nodes.contains(node)).collect();
        self.nodes.extend(new);
    }

    pub fn invalidate(&self, error: CUresult) -> CUresult {
        self.capture.invalid.store(true, Ordering::Relaxed);
        error
    }
}

fn invalidate_where(error: CUresult, is_affected: impl Fn(&Capture) -> bool) -> Result {
    let mut result = Ok(());
    for capture in ACTIVE.all().iter().filter(|capture| is_affected(capture)) {
        capture.invalid.store(true, Ordering::Relaxed);
        result = Err(error);
    }
    result
}

/// The graph that `stream` is being captured into.
pub(super) fn graph_of(stream: &Stream) -> Option<Arc<Graph>> {
    stream.captured.lock().as_ref().map(|position| position.capture.graph.clone())
}

/// For what must not be done to a stream that is being captured.
pub(super) fn forbid(stream: &Stream) -> Result {
    stream
        .captured
        .lock()
        .as_ref()
        .map_or(Ok(()), |position| Err(position.invalidate(CUresult::STREAM_CAPTURE_UNSUPPORTED)))
}

/// For what waits for every stream of a context.
pub(super) fn forbid_in(context: &Context) -> Result {
    invalidate_where(CUresult::STREAM_CAPTURE_UNSUPPORTED, |capture| capture.origin.context.id == context.id)
}

fn blocks(capture: &Capture, stream: &Stream) -> bool {
    stream.kind == StreamKind::Legacy
        && capture.origin.context.id == stream.context.id
        && capture.members.lock().iter().any(|member| member.kind == StreamKind::Blocking)
}

/// The legacy stream cannot wait for a blocking stream that is being captured.
pub(super) fn forbid_legacy(stream: &Stream) -> Result {
    invalidate_where(CUresult::STREAM_CAPTURE_IMPLICIT, |capture| blocks(capture, stream))
}

/// For calls, such as allocating, that take effect at once and so would be missing from a replay.
pub(super) fn forbid_unsafe_call() -> Result {
    type Mode = CUstreamCaptureMode;
    let mode = thread::CAPTURE_MODE.get();
    invalidate_where(CUresult::STREAM_CAPTURE_UNSUPPORTED, |capture| {
        if capture.thread == thread::id() {
            mode != Mode::RELAXED && capture.mode != Mode::RELAXED
        } else {
            mode == Mode::GLOBAL && capture.mode == Mode::GLOBAL
        }
    })
}

pub(super) fn abandon_in(context: &Context) {
    ACTIVE.remove_if(|capture| capture.origin.context.id == context.id).iter().for_each(|capture| capture.abandon());
}

pub(super) fn abandon_from(origin: &Arc<Stream>) {
    ACTIVE.remove_if(|capture| Arc::ptr_eq(&capture.origin, origin)).iter().for_each(|capture| capture.abandon());
}

/// Makes `stream` wait for an event that was recorded in a capture.
pub(super) fn join(stream: &Arc<Stream>, event: CapturePosition) -> Result {
    ACTIVE.get(event.capture.id).map_err(|_| CUresult::INVALID_VALUE)?;
    if stream.kind == StreamKind::Legacy {
        return Err(event.invalidate(CUresult::STREAM_CAPTURE_IMPLICIT));
    }
    match &mut *stream.captured.lock() {
        Some(position) if position.capture.id != event.capture.id => {
            return Err(position.invalidate(event.invalidate(CUresult::STREAM_CAPTURE_MERGE)));
        }
        Some(position) => position.add_dependencies(&event.nodes),
        free => {
            event.capture.members.lock().push(stream.clone());
            *free = Some(event);
        }
    }
    Ok(())
}

pub fn cuStreamBeginCapture(stream: Arc<Stream>, mode: CUstreamCaptureMode) -> Result {
    begin(&stream, None, &[], mode)
}

pub unsafe fn cuStreamBeginCaptureToGraph(
    stream: Arc<Stream>,
    graph: CUgraph,
    after: *const CUgraphNode,
    _: *const c_void,
    count: usize,
    mode: CUstreamCaptureMode,
) -> Result {
    // SAFETY: the caller passes `count` nodes.
    begin(&stream, Some(graph), unsafe { array(after, count) }?, mode)
}

fn begin(stream: &Arc<Stream>, given: Option<CUgraph>, after: &[CUgraphNode], mode: CUstreamCaptureMode) -> Result {
    stream.context.sticky_error()?;
    require(mode.name().is_some())?;
    if stream.kind == StreamKind::Legacy {
        return Err(CUresult::STREAM_CAPTURE_UNSUPPORTED);
    }
    let mut captured = stream.captured.lock();
    if captured.is_some() {
        return Err(CUresult::ILLEGAL_STATE);
    }
    let graph = given.map_or(Ok(Arc::default()), |given| GRAPHS.get(given.0))?;
    require(graph.has_each_once(after))?;
    let capture = Arc::new(Capture {
        id: handles::next_id(),
        handle: given.unwrap_or_else(|| CUgraph(GRAPHS.add(graph.clone()))),
        owns_graph: given.is_none(),
        graph,
        origin: stream.clone(),
        members: Mutex::new(vec![stream.clone()]),
        dropped_dependencies: Mutex::default(),
        mode,
        thread: thread::id(),
        invalid: AtomicBool::new(false),
    });
    ACTIVE.put(capture.id, capture.clone());
    *captured = Some(CapturePosition { capture, nodes: after.to_vec() });
    Ok(())
}

pub unsafe fn cuStreamUpdateCaptureDependencies(
    stream: Arc<Stream>,
    after: *mut CUgraphNode,
    count: usize,
    flags: c_uint,
) -> Result {
    const REPLACE: c_uint = 1;
    // SAFETY: the caller passes `count` nodes. They are copied, since they may be the stream's own.
    let after = unsafe { array(after, count) }?.to_vec();
    let Some(position) = &mut *stream.captured.lock() else { return Err(CUresult::ILLEGAL_STATE) };
    require(flags <= REPLACE && position.capture.graph.has_each_once(&after))?;
    if flags == REPLACE {
        position.capture.dropped_dependencies.lock().append(&mut position.nodes);
    }
    position.add_dependencies(&after);
    Ok(())
}

pub unsafe fn cuStreamUpdateCaptureDependencies_v2(
    stream: Arc<Stream>,
    after: *mut CUgraphNode,
    _: *const c_void,
    count: usize,
    flags: c_uint,
) -> Result {
    // SAFETY: the same promise.
    unsafe { cuStreamUpdateCaptureDependencies(stream, after, count, flags) }
}

pub fn cuStreamEndCapture(stream: Arc<Stream>, graph: Option<Out<CUgraph>>) -> Result {
    let position = stream.captured.lock().clone().ok_or(CUresult::ILLEGAL_STATE)?;
    let capture = &position.capture;
    if !Arc::ptr_eq(&capture.origin, &stream) {
        return Err(position.invalidate(CUresult::STREAM_CAPTURE_UNMATCHED));
    }
    if capture.mode != CUstreamCaptureMode::RELAXED && capture.thread != thread::id() {
        return Err(CUresult::STREAM_CAPTURE_WRONG_THREAD);
    }
    let (ends, joined) =
        (capture.end(), capture.graph.ancestry(&[&position.nodes[..], &capture.dropped_dependencies.lock()].concat()));
    let error = if capture.invalid.load(Ordering::Relaxed) {
        CUresult::STREAM_CAPTURE_INVALIDATED
    } else if !ends.iter().all(|node| joined.contains(node)) {
        CUresult::STREAM_CAPTURE_UNJOINED
    } else {
        return set_optional(graph, capture.handle);
    };
    capture.abandon();
    set_optional(graph, CUgraph::NULL)?;
    Err(error)
}

pub fn cuStreamIsCapturing(stream: Arc<Stream>, status: Out<CUstreamCaptureStatus>) -> Result {
    cuStreamGetCaptureInfo(stream, status, None)
}

pub fn cuStreamGetCaptureInfo(stream: Arc<Stream>, status: Out<CUstreamCaptureStatus>, id: Option<Out<u64>>) -> Result {
    cuStreamGetCaptureInfo_v3(stream, status, id, None, None, None, None)
}

pub fn cuStreamGetCaptureInfo_v2(
    stream: Arc<Stream>,
    status: Out<CUstreamCaptureStatus>,
    id: Option<Out<u64>>,
    graph: Option<Out<CUgraph>>,
    nodes: Option<Out<*const CUgraphNode>>,
    count: Option<Out<usize>>,
) -> Result {
    cuStreamGetCaptureInfo_v3(stream, status, id, graph, nodes, None, count)
}

pub fn cuStreamGetCaptureInfo_v3(
    stream: Arc<Stream>,
    status: Out<CUstreamCaptureStatus>,
    id: Option<Out<u64>>,
    graph: Option<Out<CUgraph>>,
    nodes: Option<Out<*const CUgraphNode>>,
    edges: Option<Out<*const c_void>>,
    count: Option<Out<usize>>,
) -> Result {
    if ACTIVE.all().iter().any(|capture| blocks(capture, &stream)) {
        return Err(CUresult::STREAM_CAPTURE_IMPLICIT);
    }
    let Some(position) = &*stream.captured.lock() else { return status.set(CUstreamCaptureStatus::NONE) };
    let invalid = position.capture.invalid.load(Ordering::Relaxed);
    status.set(if invalid { CUstreamCaptureStatus::INVALIDATED } else { CUstreamCaptureStatus::ACTIVE })?;
    set_optional(id, position.capture.id as u64)?;
    set_optional(graph, position.capture.handle)?;
    set_optional(nodes, position.nodes.as_ptr())?;
    set_optional(edges, std::ptr::null())?;
    set_optional(count, position.nodes.len())
}

pub fn cuThreadExchangeStreamCaptureMode(mode: &mut CUstreamCaptureMode) -> Result {
    require(mode.name().is_some())?;
    *mode = thread::CAPTURE_MODE.replace(*mode);
    Ok(())
}
