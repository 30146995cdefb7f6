//! The program's line behind code that is inlined from Rust's libraries, where the compiler does not name the call.
//!
//! rustc_codegen_nvvm gives such code only the library's own line. The last line of the program's on the way there is
//! then the best guess: it is that of the call's arguments, or of the condition that leads to it.

use ptxsan_ptx::{Body, Label, Operand, Position, Statement};
use rustc_hash::FxHashMap;

/// The most statements that are looked at for one answer.
const FURTHEST: usize = 4096;

pub(super) struct OwnLines<'a> {
    body: &'a Body,
    /// The first branch to each label.
    branches: FxHashMap<Label, usize>,
}

impl<'a> OwnLines<'a> {
    pub fn new(body: &'a Body) -> Self {
        let branch = |(index, statement): (usize, &Statement)| match statement.instruction()?.operands[..] {
            [Operand::Label(target)] => Some((target, index)),
            _ => None,
        };
        Self { body, branches: body.statements.iter().enumerate().rev().filter_map(branch).collect() }
    }

    /// The last position that `is_own` on a path to `statement`.
    pub fn before(&self, statement: usize, is_own: impl Fn(Position) -> bool) -> Option<Position> {
        let statements = &self.body.statements;
        let falls_into = |index: usize| {
            let last = statements[..index].iter().rev().find_map(Statement::instruction);
            last.is_none_or(|last| last.guard.is_some() || !last.op().is_terminator())
        };
        let previous = |&index: &usize| match &statements[index] {
            Statement::Label(label) if self.branches.contains_key(label) && !falls_into(index) => {
                self.branches.get(label).copied()
            }
            _ => index.checked_sub(1),
        };
        std::iter::successors(Some(statement), previous).take(FURTHEST).find_map(|index| match &statements[index] {
            Statement::Loc(loc) if loc.position.line != 0 && is_own(loc.position) => Some(loc.position),
            _ => None,
        })
    }
}
