//! Features that the CPU device lacks. Programs ignore error codes, so each use also gets a message.

use std::sync::OnceLock;

use ptxsan_driver::CUresult;

static LISTENER: OnceLock<fn(String)> = OnceLock::new();

/// Sends those messages to `listener` rather than to standard error. The first listener stays.
pub fn on_unsupported(listener: fn(String)) {
    LISTENER.get_or_init(|| listener);
}

pub(crate) fn unsupported(what: &str) -> CUresult {
    LISTENER.get().copied().unwrap_or(crate::say)(format!("the CPU device does not support {what}"));
    CUresult::NOT_SUPPORTED
}
