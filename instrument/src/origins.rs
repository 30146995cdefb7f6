//! From a line of checked PTX back to the line that the user knows, for errors that the device itself raises.

use ptxsan_ptx::{Instruction, Module, Name};
use rustc_hash::FxHashSet;

/// For each instruction of a checked module, in order, its line in the input; 0 for one that was added.
#[derive(Clone, Debug, Default)]
pub struct Origins(Vec<u32>);

fn instructions(module: &Module) -> impl Iterator<Item = (&Name, &Instruction)> {
    module.functions().flat_map(|function| {
        function.body.iter().flat_map(|body| body.instructions()).map(|instruction| (&function.name, instruction))
    })
}

impl Origins {
    /// `own` names the functions that the input defines. The runtime's have the lines of another text.
    pub(crate) fn new(checked: &Module, own: &FxHashSet<Name>) -> Self {
        let is_own = |name: &Name| own.contains(name) || name.rsplit_once('$').is_some_and(|(of, _)| own.contains(of));
        Self(instructions(checked).map(|(function, found)| if is_own(function) { found.line.0 } else { 0 }).collect())
    }

    /// Where the instruction on `line` of `checked`, the text that these origins came with, stood in the input. One
    /// that was added counts with the next that was not.
    pub fn line_of(&self, checked: &str, line: u32) -> Option<u32> {
        let checked = ptxsan_ptx::parse(checked).ok()?;
        let mut rest =
            instructions(&checked).zip(&self.0).skip_while(|((_, found), _)| found.line.0 != line).peekable();
        let function = rest.peek()?.0.0;
        rest.take_while(|((own, _), _)| *own == function).map(|(_, &line)| line).find(|&line| line != 0)
    }
}
