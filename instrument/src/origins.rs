//! From a line of checked PTX back to the line that the user knows, for errors that the device itself raises.

use ptxsan_ptx::Name;
use rustc_hash::FxHashMap;

/// For each function of a checked module but the runtime's, the line in the input of each of its instructions; 0 for one
/// that was added.
#[derive(Clone, Debug, Default)]
pub struct Origins(FxHashMap<Name, Vec<u32>>);

impl Origins {
    pub(crate) fn insert(&mut self, function: Name, lines: Vec<u32>) {
        self.0.insert(function, lines);
    }

    /// Where the instruction on `line` of `checked`, the text that these origins came with, stood in the input. One
    /// that was added counts with the next that was not.
    pub fn line_of(&self, checked: &str, line: u32) -> Option<u32> {
        ptxsan_ptx::parse(checked).ok()?.functions().find_map(|function| {
            let index = function.body.as_ref()?.instructions().position(|found| found.line.0 == line)?;
            self.0.get(&function.name)?.get(index..)?.iter().copied().find(|&line| line != 0)
        })
    }
}
