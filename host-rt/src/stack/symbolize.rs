//! From an address in an ELF file to functions and lines, through its DWARF or else its symbol table.

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};

use addr2line::Loader;
use parking_lot::Mutex;

use super::trim;
use crate::finding::Frame;

struct Opened {
    loader: Option<Loader>,
    known: BTreeMap<u64, Vec<Frame>>,
}

/// The frames of one call instruction: those inlined there, then the function that holds it. Never empty.
pub(super) fn frames_at(path: &Path, offset: u64) -> Vec<Frame> {
    static FILES: Mutex<BTreeMap<PathBuf, Opened>> = Mutex::new(BTreeMap::new());
    let library = path.display().to_string();
    let mut files = FILES.lock();
    let Opened { loader, known } = files.entry(path.into()).or_insert_with(|| Opened {
        // Frames in the driver and the runtime are left out, so their files need not be read.
        loader: (!trim::is_cuda_library(&library)).then(|| Loader::new(path).ok()).flatten(),
        known: BTreeMap::new(),
    });
    let look_up = || {
        let mut frames = loader.as_ref().map(|loader| read(loader, offset)).unwrap_or_else(|| vec![Frame::default()]);
        for frame in &mut frames {
            frame.library = Some(library.clone());
            frame.offset = frame.line.is_none().then_some(offset);
        }
        frames
    };
    known.entry(offset).or_insert_with(look_up).clone()
}

fn read(loader: &Loader, offset: u64) -> Vec<Frame> {
    let mut frames = Vec::new();
    if let Ok(mut found) = loader.find_frames(offset) {
        while let Ok(Some(frame)) = found.next() {
            let symbol = frame.function.as_ref().and_then(|function| function.raw_name().ok());
            let (file, line) = frame.location.map_or((None, None), |at| (at.file.map(String::from), at.line));
            frames.push(Frame { file, line, is_inlined: true, ..Frame::in_function(symbol.as_deref()) });
        }
    }
    // With line tables only, DWARF has bare names; the symbol table has the path and the parameters.
    let mut holder = Frame { is_inlined: false, ..frames.pop().unwrap_or_default() };
    if let Some(symbol) = loader.find_symbol(offset) {
        let without_clone_suffix = symbol.split_once('.').filter(|_| !symbol.contains("..")).map(|(name, _)| name);
        let named = Frame::in_function(Some(without_clone_suffix.unwrap_or(symbol)));
        holder = Frame { file: holder.file, line: holder.line, ..named };
    }
    frames.push(holder);
    frames
}
