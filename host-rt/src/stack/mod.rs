//! Host call stacks: captured as bare addresses at every allocation and launch, turned into lines only for a report.
//!
//! The unwinder reads `.eh_frame`, so frame pointers are not needed. A stack shares the list of libraries that were
//! loaded when it was captured, and so outlives a `dlclose`. Under Python, the frames of the script take the place of
//! the interpreter's.

mod cpython;
mod frameworks;
mod interrupted;
mod loaded;
mod switch;
mod symbolize;
mod trim;
mod unwind;

use std::panic::Location;
use std::path::Path;
use std::sync::Arc;

use cpython::{Call, Interpreter};
use loaded::Loaded;
pub use loaded::library_at;
pub(crate) use switch::on_new_stack;

use crate::finding::Frame;
use crate::names::Name;

/// A host call stack, cheap to capture and to clone. The default is empty.
#[derive(Clone, Debug, Default)]
pub struct Stack {
    returns: Arc<[usize]>,
    loaded: Arc<[Loaded]>,
    python: Option<Arc<[Call]>>,
    caller: Option<&'static Location<'static>>,
}

impl Stack {
    /// The current thread's stack.
    pub fn capture() -> Self {
        let loaded = loaded::now();
        let python = Interpreter::get().and_then(Interpreter::calls);
        // The interpreter's own frames differ between calls from one line, as it specializes the code.
        let inside = python.as_ref().and(Interpreter::get()).map(Interpreter::address);
        let interpreter = inside.and_then(|address| loaded.iter().find(|object| object.locate(address).is_some()));
        let returns = unwind::returns(&|address| interpreter.is_none_or(|code| code.locate(address).is_none()));
        Self { returns, loaded, python, caller: None }
    }

    /// The same, for the Rust library: the caller's line is known even in a program without debug information.
    #[track_caller]
    pub fn capture_with_caller() -> Self {
        Self::capture_from(Location::caller())
    }

    /// The same, for a caller that was noted earlier in this call.
    pub fn capture_from(caller: &'static Location<'static>) -> Self {
        Self { caller: Some(caller), ..Self::capture() }
    }

    /// The program's own frames, innermost first.
    pub fn frames(&self) -> Vec<Frame> {
        self.frames_launching(None)
    }

    /// The file that holds each frame, innermost first. Unlike [`Self::frames`], it reads none of them.
    pub fn libraries(&self) -> impl Iterator<Item = &Path> {
        self.calls().map(|(path, _)| path)
    }

    fn calls(&self) -> impl Iterator<Item = (&Path, u64)> {
        // The byte before a return address is still in the call instruction.
        let calls = self.returns.iter().map(|address| address.saturating_sub(1));
        calls.filter_map(|call| self.loaded.iter().find_map(|object| object.locate(call)))
    }

    /// The frames of a launch of `kernel`, whose host stub is left out too.
    pub(crate) fn frames_launching(&self, kernel: Option<&Name>) -> Vec<Frame> {
        let calls = self.calls().map(|(path, offset)| symbolize::frames_at(path, offset)).collect();
        let mut frames = trim::program_frames(calls, kernel);
        if let Some((frame, caller)) = frames.first_mut().filter(|frame| frame.line.is_none()).zip(self.caller) {
            (frame.file, frame.line, frame.offset) = (Some(caller.file().into()), Some(caller.line()), None);
        }
        if let Some(python) = &self.python {
            frames.retain(|frame| !frameworks::is_binding(frame));
            frames.extend(python.iter().map(Call::frame).take_while(|frame| !frameworks::is_test_runner(frame)));
        }
        frames
    }

    pub(crate) fn is_from_python(&self) -> bool {
        self.python.is_some()
    }

    /// Equal for stacks captured by the same chain of calls.
    pub(crate) fn key(&self) -> impl Clone + Ord + std::hash::Hash + Send + Sync + use<> {
        (self.returns.clone(), self.python.clone(), self.caller)
    }
}
