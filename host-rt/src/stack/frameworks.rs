//! The frames of Python's bindings and of pytest, which are left out of a stack.

use crate::finding::Frame;

/// Parts of the paths of the libraries that only pass a call from Python on to CUDA.
const BINDINGS: [&str; 5] = ["/cuda/bindings/", "/_ctypes.", "/_cffi_backend.", "/libffi.", "/libffi-"];

pub(super) fn is_binding(frame: &Frame) -> bool {
    frame.library.as_ref().is_some_and(|path| BINDINGS.iter().any(|part| path.contains(part)))
}

/// Whether the frame is where pytest starts a test. What lies below is the same for all.
pub(super) fn is_test_runner(frame: &Frame) -> bool {
    frame.file.as_ref().is_some_and(|file| file.ends_with("/_pytest/runner.py"))
}
