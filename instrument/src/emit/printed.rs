//! What all checked forms of a function share.
//!
//! A kernel is written many times: up to five entries, and a cold copy in each general one. So its own statements are printed once,
//! and a copy is a list of [`Line`]s that point into that text.

use ptxsan_ptx::{Body, Constant, Function, Instruction, Op, Operand, Statement};
use rustc_hash::{FxHashMap, FxHashSet};

use super::text_buffer::{Line, Role, TextBuffer};
use crate::analysis::access::{address_of, is_matrix_instruction, is_param_load, is_param_store};

/// Whether a statement may be duplicated, as the cold copy of a run needs.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Duplicability {
    /// Each thread may run either copy.
    PerThread,
    /// A matrix instruction: a whole warp must run the same copy.
    PerWarp,
    /// It loads the result of a call, and nothing may come between the two.
    CallResult,
    /// All threads must meet at this very statement, or it is not known.
    Convergent,
}

/// The lists go by statement.
pub(crate) struct Printed {
    pub(super) text_buffer: TextBuffer,
    pub(super) lines: Vec<Line>,
    pub(super) duplicability: Vec<Duplicability>,
    /// Whether a later statement reads the carry flag as it then stands.
    pub(super) carries: Vec<bool>,
    /// The `.loc` that holds for it; for a `.loc`, that of the call which it was inlined at.
    pub(super) locations: Vec<Option<u32>>,
    /// Not by statement: the statement of each `setmaxnreg`, and its count.
    pub(super) register_limits: Vec<(usize, usize)>,
}

impl Printed {
    pub fn new(function: &Function, body: &Body) -> Self {
        let params: FxHashSet<_> = function.params.iter().map(|param| &param.name).collect();
        let loads_result = |instruction: &Instruction| {
            is_param_load(instruction)
                && matches!(address_of(instruction), Some((Operand::Symbol(name, _), _)) if !params.contains(name))
        };
        let classify = |statement: &Statement| match statement {
            Statement::Instruction(instruction) => match instruction.op() {
                _ if loads_result(instruction) => Duplicability::CallResult,
                _ if is_param_store(instruction) => Duplicability::Convergent,
                op if op.is_arithmetic() || op.access().is_some() => Duplicability::PerThread,
                Op::ZeroFill(_) | Op::AsyncCopy(_) | Op::BulkCopy(_) | Op::Mbarrier(_) | Op::CacheHint => {
                    Duplicability::PerThread
                }
                op @ (Op::CommitGroup(_) | Op::WaitGroup(_)) if !op.is_aligned() => Duplicability::PerThread,
                // Under a guard, it does not show that the whole warp comes this way.
                _ if is_matrix_instruction(instruction) && instruction.guard.is_none() => Duplicability::PerWarp,
                _ => Duplicability::Convergent,
            },
            Statement::Loc(_) | Statement::Pragma(_) | Statement::Variable(_) => Duplicability::PerThread,
            _ => Duplicability::Convergent,
        };
        let duplicability: Vec<Duplicability> = body.statements.iter().map(classify).collect();
        let mut text_buffer = TextBuffer::default().with_room(duplicability.len());
        let line = |(statement, duplicability): (&Statement, &Duplicability)| {
            let line = text_buffer.statement(body, statement);
            // A parameter stays in its place, and the result of a call does not.
            if *duplicability == Duplicability::CallResult { line.with_role(Role::Other) } else { line }
        };
        let lines = body.statements.iter().zip(&duplicability).map(line).collect();
        let (carries, locations, register_limits) = (live_carries(body), locations(body), register_limits(body));
        Self { text_buffer, lines, duplicability, carries, locations, register_limits }
    }
}

fn register_limits(body: &Body) -> Vec<(usize, usize)> {
    let limit = |(index, statement): (usize, &Statement)| {
        let instruction = statement.instruction().filter(|it| it.op() == Op::SetMaxRegisters)?;
        let [Operand::Constant(Constant::Int(count))] = instruction.operands[..] else { return None };
        Some((index, usize::try_from(count).ok()?))
    };
    body.statements.iter().enumerate().filter_map(limit).collect()
}

fn locations(body: &Body) -> Vec<Option<u32>> {
    let (mut latest, mut current) = (FxHashMap::default(), None);
    let location = |(index, statement): (u32, &Statement)| {
        let Statement::Loc(loc) = statement else { return current };
        let call = loc.inlined.as_ref().and_then(|inlined| latest.get(&inlined.at).copied());
        latest.insert(loc.position, index);
        if loc.position.line != 0 || loc.inlined.is_some() {
            current = Some(index);
        }
        call
    };
    (0..).zip(&body.statements).map(location).collect()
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
