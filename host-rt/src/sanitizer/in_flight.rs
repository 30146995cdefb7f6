//! Finds out which launches may still be running, without waiting: an event is recorded behind each stream's last one.
//!
//! Only kernels that continue after a report need this, to know when a hit count is final and when the ring may be
//! emptied.

use ptxsan_driver::{CU_EVENT_DISABLE_TIMING, CUevent, CUresult, CUstream};
use rustc_hash::FxHashMap;

use crate::context::{Entered, StreamKey};
use crate::error::{DriverCall, Result};

/// With events on more streams than this, those that have completed are recycled.
const STREAMS_BEFORE_PRUNING: usize = 64;

#[derive(Default)]
pub(crate) struct InFlight {
    /// Launches that have begun and have no event yet.
    pub submitting: usize,
    latest: FxHashMap<StreamKey, CUevent>,
    /// Events that a report waits for, and that must not be recorded again.
    held: Vec<(StreamKey, CUevent)>,
    spare: Vec<CUevent>,
}

/// Whether the work before the event is over. It is, too, after a sticky error.
pub(crate) fn is_complete(entered: &Entered, event: CUevent) -> bool {
    // SAFETY: the event is one of ours, which are destroyed only when the context closes.
    unsafe { entered.driver().cuEventQuery(event) != CUresult::NOT_READY }
}

impl InFlight {
    /// Marks the end of what `stream` has been given so far.
    pub fn record(&mut self, entered: &Entered, stream: CUstream) -> Result<()> {
        if self.latest.len() > STREAMS_BEFORE_PRUNING {
            self.spare.extend(self.latest.extract_if(|_, event| is_complete(entered, *event)).map(|(_, event)| event));
        }
        let key = StreamKey::new(stream);
        let event = match self.latest.get(&key).copied().or_else(|| self.spare.pop()) {
            Some(event) => event,
            None => entered.event(CU_EVENT_DISABLE_TIMING)?,
        };
        self.latest.insert(key, event);
        // SAFETY: the event is ours, and the program has just launched on the stream.
        unsafe { entered.driver().cuEventRecord(event, stream) }.of("cuEventRecord")
    }

    /// Events that complete once all launches so far have ended: those on `stream`, or on every stream.
    pub fn hold(&mut self, stream: Option<StreamKey>) -> Vec<CUevent> {
        let wanted = |key: &StreamKey| stream.is_none_or(|stream| stream == *key);
        self.held.extend(self.latest.extract_if(|key, _| wanted(key)));
        self.held.iter().filter(|(key, _)| wanted(key)).map(|(_, event)| *event).collect()
    }

    pub fn is_idle(&self, entered: &Entered) -> bool {
        let mut events = self.latest.values().chain(self.held.iter().map(|(_, event)| event));
        self.submitting == 0 && events.all(|event| is_complete(entered, *event))
    }

    /// Recycles every event. No kernel may be running.
    pub fn clear(&mut self) {
        self.spare.extend(self.latest.drain().chain(self.held.drain(..)).map(|(_, event)| event));
    }

    pub fn release(&mut self, entered: &Entered) {
        self.clear();
        for event in self.spare.drain(..) {
            // SAFETY: the event is ours.
            let _ = unsafe { entered.driver().cuEventDestroy(event) };
        }
    }
}
