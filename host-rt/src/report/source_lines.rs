//! The source frames of lines of the PTX that the CPU device ran.

use rustc_hash::FxHashMap;

use crate::finding::Frame;
use crate::names::Name;

/// Those of one module that have been asked for.
#[derive(Default)]
pub(crate) struct SourceLines {
    frames: FxHashMap<u32, Vec<Frame>>,
    /// Whether the PTX lines of the frames are the user's own.
    pub is_original: bool,
}

impl SourceLines {
    /// Looks up the lines that are new. `original` knows the user's line for a line of the PTX that the device ran.
    pub fn add<T: AsRef<str>>(
        &mut self,
        ptx: impl FnOnce() -> T,
        mut lines: Vec<u32>,
        original: &dyn Fn(u32) -> Option<u32>,
    ) {
        lines.retain(|&line| !self.frames.contains_key(&line) && self.frames.insert(line, Vec::new()).is_none());
        if lines.is_empty() {
            return;
        }
        ptxsan_instrument::locate(ptx().as_ref(), lines, |line, found| {
            let unvaried = |frame: &ptxsan_instrument::Frame| {
                let function = &Name::of_variant(frame.function).symbol;
                let frame = Frame::of_device(&ptxsan_instrument::Frame { function, ..*frame });
                let own_line = frame.ptx_line.and_then(original);
                self.is_original |= own_line.is_some();
                Frame { ptx_line: own_line.or(frame.ptx_line), ..frame }
            };
            let frames = found.iter().map(unvaried).collect();
            self.frames.insert(line, frames);
        });
    }

    /// The program's own frames of an instruction and the calls that led there, innermost first.
    pub fn frames(&self, lines: &[u32]) -> Vec<Frame> {
        let is_ours = |name: &String| name.contains("ptxsan") || name.starts_with("__asan_");
        let all = lines.iter().filter_map(|line| self.frames.get(line)).flatten();
        all.filter(|frame| frame.file.is_some() || !frame.function.as_ref().is_some_and(is_ours)).cloned().collect()
    }
}
