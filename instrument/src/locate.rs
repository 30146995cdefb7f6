//! From lines of a PTX text to the source, for threads that were stopped where there is no site.

use ptxsan_ptx::{Item, Statement};
use rustc_hash::FxHashSet;

use crate::Frame;
use crate::source::Sources;

/// Gives `found` each of `lines` that has an instruction, and its frames, innermost first.
pub fn locate(ptx: &str, lines: impl IntoIterator<Item = u32>, mut found: impl FnMut(u32, &[Frame<'_>])) {
    let Ok(module) = ptxsan_ptx::parse(ptx) else { return };
    let (sources, mut wanted) = (Sources::new(&module), FxHashSet::from_iter(lines));
    for (item, function) in module.items.iter().enumerate() {
        let Item::Function(function @ ptxsan_ptx::Function { body: Some(body), .. }) = function else { continue };
        if !body.instructions().any(|it| wanted.contains(&it.line.0)) {
            continue;
        }
        let mut locator = sources.locator(item, function, body);
        // Where only the DWARF told what was inlined, the call is the last place before in the function's own file.
        let mut own: Option<Frame<'_>> = None;
        for (index, statement) in body.statements.iter().enumerate() {
            if !matches!(statement, Statement::Instruction(_) | Statement::Loc(_)) {
                continue;
            }
            let mut frames = locator.frames(index);
            match (frames.last(), &own) {
                (Some(outer), Some(call)) if outer.file != call.file => frames.push(*call),
                (outer, _) => own = outer.filter(|outer| outer.file.is_some()).copied(),
            }
            if let Some(instruction) = statement.instruction().filter(|it| wanted.remove(&it.line.0)) {
                found(instruction.line.0, &frames);
            }
        }
    }
}
