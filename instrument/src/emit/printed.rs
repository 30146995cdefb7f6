//! What all checked forms of a function share.
//!
//! A kernel is written up to six times: three entries, each with a cold copy. So its own statements are printed once,
//! and a copy is a list of [`Line`]s that point into that text.

use ptxsan_ptx::{Body, Function, Instruction, Op, Operand, Statement};
use rustc_hash::FxHashSet;

use super::sheet::{Line, Role, Sheet};
use crate::analysis::access::{address_of, is_matrix_instruction, is_param_load, is_param_store};

/// How a statement stands to the runs that are written twice.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Nature {
    /// A copy of it can stand in for it.
    Private,
    /// So can one of a matrix instruction, if the whole warp goes there.
    Matrix,
    /// It loads the result of a call, and nothing may come between the two.
    Result,
    /// All threads must meet at this very statement, or it is not known.
    Fixed,
}

/// The lists go by statement.
pub(crate) struct Printed {
    pub(super) sheet: Sheet,
    pub(super) lines: Vec<Line>,
    pub(super) natures: Vec<Nature>,
    /// Whether a later statement reads the carry flag as it then stands.
    pub(super) carries: Vec<bool>,
}

impl Printed {
    pub fn new(function: &Function, body: &Body) -> Self {
        let params: FxHashSet<_> = function.params.iter().map(|param| &param.name).collect();
        let loads_result = |instruction: &Instruction| {
            is_param_load(instruction)
                && matches!(address_of(instruction), Some((Operand::Symbol(name, _), _)) if !params.contains(name))
        };
        let nature = |statement: &Statement| match statement {
            Statement::Instruction(instruction) => match instruction.op() {
                _ if loads_result(instruction) => Nature::Result,
                _ if is_param_store(instruction) => Nature::Fixed,
                op if op.is_arithmetic() || op.access().is_some() => Nature::Private,
                Op::ZeroFill(_) | Op::AsyncCopy(_) | Op::BulkCopy(_) | Op::Mbarrier(_) | Op::CacheHint => {
                    Nature::Private
                }
                op @ (Op::CommitGroup(_) | Op::WaitGroup(_)) if !op.is_aligned() => Nature::Private,
                // Under a guard, it does not show that the whole warp comes this way.
                _ if is_matrix_instruction(instruction) && instruction.guard.is_none() => Nature::Matrix,
                _ => Nature::Fixed,
            },
            Statement::Loc(_) | Statement::Pragma(_) | Statement::Variable(_) => Nature::Private,
            _ => Nature::Fixed,
        };
        let natures: Vec<Nature> = body.statements.iter().map(nature).collect();
        let mut sheet = Sheet::default().with_room(natures.len());
        let line = |(statement, nature): (&Statement, &Nature)| {
            let line = sheet.statement(body, statement);
            // A parameter stays in its place, and the result of a call does not.
            if *nature == Nature::Result { line.with_role(Role::Other) } else { line }
        };
        let lines = body.statements.iter().zip(&natures).map(line).collect();
        Self { sheet, lines, natures, carries: live_carries(body) }
    }
}

fn live_carries(body: &Body) -> Vec<bool> {
    let (mut carries, mut live) = (vec![false; body.statements.len()], false);
    for (statement, after) in body.statements.iter().zip(&mut carries).rev() {
        *after = live;
        if let Some(instruction) = statement.instruction() {
            live = instruction.op().reads_carry() || live && !instruction.op().writes_carry();
        }
    }
    carries
}
