//! Streams, and the order that the legacy stream puts among them.

use std::collections::BTreeMap;

use ptxsan_observer::Clock;

use super::capture::{self, CapturePosition};
use super::context::STREAM_PRIORITIES;
use super::prelude::*;
use crate::handles::Handles;
use crate::observation::Submission;
use crate::queue::{Queue, SyncPoint};
use crate::work::BRANCH_BITS;

#[derive(Clone, Copy, PartialEq, Eq)]
pub enum StreamKind {
    Legacy,
    Blocking,
    NonBlocking,
}

pub struct Stream {
    pub context: Arc<Context>,
    pub kind: StreamKind,
    /// While it is captured: the nodes that the next one will depend on.
    pub(super) captured: Mutex<Option<CapturePosition>>,
    id: usize,
    /// Hints, kept to be read back. The priority is among them.
    attributes: Mutex<BTreeMap<u32, CUlaunchAttributeValue>>,
    queue: Arc<Queue>,
}

/// A context's streams.
#[derive(Default)]
pub struct Streams {
    /// Also those that were destroyed and still have work.
    all: Vec<Arc<Stream>>,
    /// By kind, the work of those that are no longer listed.
    retired: [Clock; 3],
    /// The legacy stream under `None`, and each thread's own under the thread's id.
    implicit: BTreeMap<Option<usize>, Arc<Stream>>,
}

static STREAMS: Handles<Stream> = Handles::new();

impl Streams {
    fn create(&mut self, context: &Arc<Context>, kind: StreamKind) -> Arc<Stream> {
        for gone in self.all.extract_if(.., |it| Arc::strong_count(it) == 1 && it.queue.tail().is_reached()) {
            self.retired[gone.kind as usize].join(&gone.queue.tail().clock());
        }
        let (context, id, queue) = (context.clone(), handles::next_id(), Queue::new());
        let (captured, attributes) = Default::default();
        let stream = Arc::new(Stream { context, kind, captured, id, attributes, queue });
        self.all.push(stream.clone());
        stream
    }

    pub fn tails(&self, wanted: impl Fn(StreamKind) -> bool) -> Vec<SyncPoint> {
        let kinds = [StreamKind::Legacy, StreamKind::Blocking, StreamKind::NonBlocking].into_iter().zip(&self.retired);
        let retired = kinds.filter(|(kind, clock)| wanted(*kind) && !clock.is_empty());
        let live = self.all.iter().filter(|stream| wanted(stream.kind)).map(|stream| stream.queue.tail());
        live.chain(retired.map(|(_, clock)| SyncPoint::reached(clock.clone()))).collect()
    }
}

pub(super) fn destroy_streams_of(context: &Context) {
    STREAMS.remove_if(|stream| stream.context.id == context.id);
    capture::abandon_in(context);
    *context.streams.lock() = Streams::default();
}

impl FromC<CUstream> for Arc<Stream> {
    unsafe fn from_c(handle: CUstream) -> Result<Self> {
        Stream::get(handle)
    }
}

impl Stream {
    pub fn get(handle: CUstream) -> Result<Arc<Self>> {
        let (owner, kind) = match handle {
            CUstream::NULL => return Self::get(thread::DEFAULT_STREAM.get()),
            CUstream::LEGACY => (None, StreamKind::Legacy),
            CUstream::PER_THREAD => (Some(thread::id()), StreamKind::Blocking),
            _ => return STREAMS.get(handle.0),
        };
        let context = Context::current_even_if_failed()?;
        let mut streams = context.streams.lock();
        if let Some(stream) = streams.implicit.get(&owner) {
            return Ok(stream.clone());
        }
        let stream = streams.create(&context, kind);
        streams.implicit.insert(owner, stream.clone());
        Ok(stream)
    }

    pub fn is_capturing(&self) -> bool {
        self.captured.lock().is_some()
    }

    fn attribute(&self, id: CUlaunchAttributeID) -> CUlaunchAttributeValue {
        self.attributes.lock().get(&id.0).copied().unwrap_or_default()
    }

    /// What new work waits for in other streams.
    fn implicit_dependencies(&self) -> Result<Vec<SyncPoint>> {
        capture::forbid_legacy(self)?;
        let waits_for = |other| {
            matches!(
                (self.kind, other),
                (StreamKind::Legacy, StreamKind::Blocking) | (StreamKind::Blocking, StreamKind::Legacy)
            )
        };
        Ok(self.context.streams.lock().tails(waits_for))
    }

    /// Queues `work`, or captures it.
    pub fn submit(&self, work: Work) -> Result {
        self.context.sticky_error()?;
        if let Some(captured) = &mut *self.captured.lock() {
            return captured.add(work);
        }
        self.enqueue(work, None).map(drop)
    }

    /// Queues work that cannot be captured.
    pub fn enqueue(&self, work: Work, after: Option<SyncPoint>) -> Result<SyncPoint> {
        self.context.sticky_error()?;
        capture::forbid(self)?;
        let mut dependencies = self.implicit_dependencies()?;
        dependencies.extend(after);
        let (context, submission) = (self.context.clone(), Submission::new((self.id as u64) << BRANCH_BITS));
        Ok(self
            .queue
            .submit(dependencies, move |before| submission.run(before, |observed| work.run(&context, observed))))
    }

    /// Does `work`, and all that comes before it.
    pub fn complete(&self, work: Work) -> Result {
        self.enqueue(work, None)?.synchronize();
        self.context.after_waiting()
    }

    /// What the host waits for when it waits for this stream.
    fn outstanding(&self) -> Result<Vec<SyncPoint>> {
        capture::forbid(self)?;
        let mut points = if self.kind == StreamKind::Legacy { self.implicit_dependencies()? } else { Vec::new() };
        points.push(self.queue.tail());
        Ok(points)
    }
}

pub fn cuStreamCreate(stream: Out<CUstream>, flags: c_uint) -> Result {
    cuStreamCreateWithPriority(stream, flags, 0)
}

pub fn cuStreamCreateWithPriority(stream: Out<CUstream>, flags: c_uint, priority: c_int) -> Result {
    let context = Context::current()?;
    require(flags <= CU_STREAM_NON_BLOCKING)?;
    let kind = if flags == CU_STREAM_NON_BLOCKING { StreamKind::NonBlocking } else { StreamKind::Blocking };
    let created = context.streams.lock().create(&context, kind);
    cuStreamSetAttribute(created.clone(), CUlaunchAttributeID::PRIORITY, &[priority as u64; 8])?;
    stream.set(CUstream(STREAMS.add(created)))
}

pub fn cuStreamDestroy(stream: CUstream) -> Result {
    let stream = STREAMS.remove(stream.0)?;
    capture::abandon_from(&stream);
    stream.context.sticky_error()
}

pub fn cuStreamQuery(stream: Arc<Stream>) -> Result {
    let unfinished = stream.outstanding()?.iter().filter(|point| !point.poll()).count();
    stream.context.sticky_error()?;
    if unfinished == 0 { stream.context.after_waiting() } else { Err(CUresult::NOT_READY) }
}

pub fn cuStreamSynchronize(stream: Arc<Stream>) -> Result {
    stream.outstanding()?.iter().for_each(SyncPoint::synchronize);
    stream.context.after_waiting()
}

pub fn cuStreamAddCallback(stream: CUstream, callback: CUstreamCallback, data: *mut c_void, flags: c_uint) -> Result {
    require(flags == 0)?;
    let work = Work::Callback(callback.ok_or(CUresult::INVALID_VALUE)?, stream, data as usize);
    Stream::get(stream)?.enqueue(work, None).map(drop)
}

pub fn cuLaunchHostFunc(stream: Arc<Stream>, function: CUhostFn, data: *mut c_void) -> Result {
    stream.submit(Work::HostFunction(function.ok_or(CUresult::INVALID_VALUE)?, data as usize))
}

pub fn ptxsanLaunchHostWork(stream: Arc<Stream>, function: CUhostFn, data: *mut c_void) -> Result {
    stream.submit(Work::LibraryFunction(function.ok_or(CUresult::INVALID_VALUE)?, data as usize))
}

pub fn cuStreamGetFlags(stream: Arc<Stream>, flags: Out<c_uint>) -> Result {
    flags.set(if stream.kind == StreamKind::NonBlocking { CU_STREAM_NON_BLOCKING } else { 0 })
}

pub fn cuStreamGetPriority(stream: Arc<Stream>, priority: Out<c_int>) -> Result {
    priority.set(stream.attribute(CUlaunchAttributeID::PRIORITY)[0] as c_int)
}

pub fn cuStreamGetId(stream: Arc<Stream>, id: Out<u64>) -> Result {
    id.set(stream.id as u64)
}

pub fn cuStreamGetCtx(stream: Arc<Stream>, context: Out<CUcontext>) -> Result {
    context.set(stream.context.handle)
}

pub fn cuStreamGetCtx_v2(
    stream: Arc<Stream>,
    context: Option<Out<CUcontext>>,
    green: Option<Out<*mut c_void>>,
) -> Result {
    set_optional(green, std::ptr::null_mut())?;
    set_optional(context, stream.context.handle)
}

pub fn cuStreamGetDevice(stream: Arc<Stream>, device: Out<CUdevice>) -> Result {
    device.set(stream.context.device)
}

pub fn cuStreamGetAttribute(stream: Arc<Stream>, id: CUlaunchAttributeID, out: Out<CUlaunchAttributeValue>) -> Result {
    require(id.name().is_some())?;
    out.set(stream.attribute(id))
}

pub fn cuStreamSetAttribute(stream: Arc<Stream>, id: CUlaunchAttributeID, value: &CUlaunchAttributeValue) -> Result {
    require(id.name().is_some())?;
    let mut value = *value;
    if id == CUlaunchAttributeID::PRIORITY {
        value[0] = (value[0] as c_int).clamp(*STREAM_PRIORITIES.start(), *STREAM_PRIORITIES.end()) as u64;
    }
    stream.attributes.lock().insert(id.0, value);
    Ok(())
}

pub fn cuStreamCopyAttributes(to: Arc<Stream>, from: Arc<Stream>) -> Result {
    let attributes = from.attributes.lock().clone();
    *to.attributes.lock() = attributes;
    Ok(())
}
