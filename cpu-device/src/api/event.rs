//! Events.

use std::sync::OnceLock;
use std::time::Instant;

use super::capture::{self, CapturePosition};
use super::prelude::*;
use crate::queue::SyncPoint;
use crate::shared_event::{self, SharedEvent};

pub struct Event {
    pub(super) handle: CUevent,
    pub context: Arc<Context>,
    timed: bool,
    /// For an interprocess event.
    shared: Option<Arc<SharedEvent>>,
    last: Mutex<Recording>,
}

#[derive(Clone)]
enum Recording {
    None,
    Queued(SyncPoint, Arc<OnceLock<Instant>>),
    Captured(CapturePosition),
}

handle_table!(EVENTS: CUevent => Event);

impl Event {
    fn create(context: Arc<Context>, timed: bool, shared: Option<Arc<SharedEvent>>) -> CUevent {
        let handle = CUevent(handles::next_id());
        EVENTS.put(handle.0, Self { handle, context, timed, shared, last: Mutex::new(Recording::None) });
        handle
    }

    /// Records it in a stream that is not being captured.
    pub(super) fn record(&self, stream: &Stream) -> Result {
        let time = Arc::new(OnceLock::new());
        if let Some(shared) = &self.shared {
            stream.enqueue(Work::Shared(SharedEvent::reach, shared.clone(), shared.record()), None)?;
        }
        let point = stream.enqueue(Work::Timestamp(time.clone()), None)?;
        *self.last.lock() = Recording::Queued(point, time);
        Ok(())
    }

    /// Has a stream that is not being captured wait for it.
    pub(super) fn hold_up(&self, stream: &Stream) -> Result {
        let own = if let Recording::Queued(point, _) = self.recording() { Some(point) } else { None };
        match &self.shared {
            Some(shared) => stream.enqueue(Work::Shared(SharedEvent::wait, shared.clone(), shared.latest()), own),
            None if own.is_none() => return stream.context.sticky_error(),
            None => stream.enqueue(Work::Nothing, own),
        }
        .map(drop)
    }

    fn recording(&self) -> Recording {
        self.last.lock().clone()
    }

    /// What the host waits for when it waits for this event.
    fn point(&self) -> Result<Option<SyncPoint>> {
        match self.recording() {
            Recording::None => Ok(None),
            Recording::Queued(point, _) => Ok(Some(point)),
            Recording::Captured(captured) => Err(captured.invalidate(CUresult::CAPTURED_EVENT)),
        }
    }
}

pub fn cuEventCreate(event: Out<CUevent>, flags: c_uint) -> Result {
    let context = Context::current()?;
    let timed = flags & CU_EVENT_DISABLE_TIMING == 0;
    require(flags < 8 && !(timed && flags & CU_EVENT_INTERPROCESS != 0))?;
    let shared = (flags & CU_EVENT_INTERPROCESS != 0).then(SharedEvent::new).transpose()?.map(Arc::new);
    event.set(Event::create(context, timed, shared))
}

pub fn cuIpcGetEventHandle(out: Out<CUipcMemHandle>, event: Arc<Event>) -> Result {
    out.set(super::ipc::handle_of(&event.shared.as_ref().ok_or(CUresult::INVALID_HANDLE)?.file, [0; 2])?)
}

pub fn cuIpcOpenEventHandle(out: Out<CUevent>, handle: CUipcMemHandle) -> Result {
    let (context, (file, ..)) = (Context::current()?, super::ipc::file_of(handle)?);
    require(file.metadata().is_ok_and(|file| file.len() == shared_event::SIZE))?;
    let shared = Some(Arc::new(SharedEvent::in_file(file)?));
    out.set(Event::create(context, false, shared))
}

pub fn cuEventDestroy(event: CUevent) -> Result {
    EVENTS.remove(event.0)?.context.sticky_error()
}

pub fn cuEventRecord(event: Arc<Event>, stream: Arc<Stream>) -> Result {
    cuEventRecordWithFlags(event, stream, 0)
}

pub fn cuEventRecordWithFlags(event: Arc<Event>, stream: Arc<Stream>, flags: c_uint) -> Result {
    require(flags <= CU_EVENT_RECORD_EXTERNAL)?;
    if event.context.id != stream.context.id {
        return Err(CUresult::INVALID_HANDLE);
    }
    let Some(captured) = stream.captured.lock().clone() else { return event.record(&stream) };
    if flags == CU_EVENT_RECORD_EXTERNAL {
        return stream.submit(Work::Record(event));
    }
    *event.last.lock() = Recording::Captured(captured);
    Ok(())
}

pub fn cuStreamWaitEvent(stream: Arc<Stream>, event: Arc<Event>, flags: c_uint) -> Result {
    require(flags <= CU_EVENT_WAIT_EXTERNAL)?;
    let position = stream.captured.lock().clone();
    match (event.recording(), position) {
        (_, Some(_)) if flags == CU_EVENT_WAIT_EXTERNAL => stream.submit(Work::Wait(event)),
        (Recording::Captured(captured), _) => capture::join(&stream, captured),
        (_, None) => event.hold_up(&stream),
        (Recording::None, Some(_)) => stream.context.sticky_error(),
        (Recording::Queued(..), Some(position)) => Err(position.invalidate(CUresult::STREAM_CAPTURE_ISOLATION)),
    }
}

pub fn cuEventQuery(event: Arc<Event>) -> Result {
    let point = event.point()?;
    capture::forbid_unsafe_call()?;
    let done = point.is_none_or(|point| point.poll());
    let done = done && event.shared.as_ref().is_none_or(|shared| shared.has_reached(shared.latest()));
    event.context.sticky_error()?;
    if done { event.context.after_waiting() } else { Err(CUresult::NOT_READY) }
}

pub fn cuEventSynchronize(event: Arc<Event>) -> Result {
    let point = event.point()?;
    capture::forbid_unsafe_call()?;
    point.inspect(SyncPoint::synchronize);
    event.shared.iter().for_each(|shared| shared.wait(shared.latest()));
    event.context.after_waiting()
}

pub use cuEventElapsedTime as cuEventElapsedTime_v2;
pub fn cuEventElapsedTime(milliseconds: Out<f32>, start: Arc<Event>, end: Arc<Event>) -> Result {
    end.context.sticky_error()?;
    start.point().and(end.point())?;
    let (Recording::Queued(started, from), Recording::Queued(ended, to), true) =
        (start.recording(), end.recording(), start.timed && end.timed)
    else {
        return Err(CUresult::INVALID_HANDLE);
    };
    if !ended.poll() {
        return Err(CUresult::NOT_READY);
    }
    // Programs wait for the end alone, though the start may be in a stream that we have not yet had to run.
    started.wait();
    let (from, to) = from.get().zip(to.get()).ok_or(CUresult::NOT_READY)?;
    milliseconds.set(to.saturating_duration_since(*from).as_secs_f32() * 1000.0)
}
