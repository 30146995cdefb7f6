//! What a GPU has and we lack. Programs ignore error codes, so it is also said in words.

use std::sync::OnceLock;

use ptxsan_driver::CUresult;

static LISTENER: OnceLock<fn(String)> = OnceLock::new();

/// Has those words go to `listener` rather than to standard error. The first listener stays.
pub fn on_unsupported(listener: fn(String)) {
    LISTENER.get_or_init(|| listener);
}

pub(crate) fn lacking(what: &str) -> CUresult {
    LISTENER.get().copied().unwrap_or(crate::complain)(format!("the CPU device does not support {what}"));
    CUresult::NOT_SUPPORTED
}
