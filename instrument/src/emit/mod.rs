//! A function with its plan carried out.

mod bounds;
mod choice;
mod code;
mod context;
mod exact;
mod filter;
mod live;
mod recover;
mod runs;
mod shelter;

use indexmap::IndexSet;
use ptxsan_ptx::{Body, Instruction, Operand, Reg, StateSpace, Statement, Variable};
use rustc_hash::{FxBuildHasher, FxHashMap};

use crate::analysis::access::used_bytes_mask;
use crate::analysis::cfg::never_falls_through;
use crate::analysis::provenance::Root;
use crate::analysis::transfers::is_barrier_wait;
use crate::analysis::values::Value;
use crate::plan::{Limits, Plan, Step, Subject};
use crate::table::Window;
use bounds::RootUse;
use choice::Tracking;
use code::{Code, aligned_bytes};
pub(crate) use context::added_params;
use filter::Invariant;
pub(crate) use recover::{STALLED, stalled_clusters};

/// What a function is told beyond its own parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Flavor {
    /// Nothing: a kernel under its own name, or a function that is called through a pointer.
    Standalone,
    /// The launch id, and bounds for its pointer parameters: a kernel's direct entry.
    Direct { max_windows: usize },
    /// The trail, the launch id, and where its pointer parameters come from.
    Extended,
}

struct Emitter<'a> {
    subject: &'a Subject<'a>,
    original: &'a Body,
    flavor: Flavor,
    plan: &'a Plan,
    /// By statement.
    steps: Vec<Option<&'a Step>>,
    code: Code,
    prologue: Vec<Statement>,
    cold: Vec<Statement>,
    cold_runs: Vec<shelter::ColdRun>,
    uses: FxHashMap<Root, RootUse>,
    /// Copies of loaded roots, whose own registers may be overwritten.
    captured: FxHashMap<Value, Reg>,
    /// The loaded roots to copy after a statement, and the registers that they are in.
    captures: FxHashMap<usize, Vec<(Value, Reg)>>,
    tracking: Tracking,
    bounds: FxHashMap<Limits, [Reg; 2]>,
    /// Its link in the chain of live objects, once that is written.
    link: Option<Operand>,
    invariants: FxHashMap<Invariant, [Operand; 2]>,
    windows: IndexSet<Window, FxBuildHasher>,
    /// By statement, whether a later one reads the carry flag as it then stands; and that for the current one.
    carries: Vec<bool>,
    is_carry_live: bool,
}

/// The parameter that a direct entry has after the kernel's own.
pub(crate) fn direct_param(windows: usize) -> Variable {
    aligned_bytes(context::LAUNCH.into(), 16 + 16 * windows as u64)
}

/// The checked body, and the windows that a direct entry expects.
pub(crate) fn emit(subject: &Subject<'_>, plan: &Plan, flavor: Flavor) -> (Body, Vec<Window>) {
    let original = subject.body;
    let mut steps = vec![None; original.statements.len()];
    plan.steps.iter().for_each(|(statement, step)| steps[*statement] = Some(step));
    let mut emitter = Emitter {
        subject,
        original,
        flavor,
        plan,
        steps,
        code: Code::new(original),
        prologue: Vec::new(),
        cold: Vec::new(),
        cold_runs: Vec::new(),
        uses: FxHashMap::default(),
        captured: FxHashMap::default(),
        captures: FxHashMap::default(),
        tracking: Tracking::default(),
        bounds: FxHashMap::default(),
        link: None,
        invariants: FxHashMap::default(),
        windows: IndexSet::default(),
        carries: live_carries(original),
        is_carry_live: false,
    };
    emitter.survey_roots();
    let mut next = 0;
    while next < original.statements.len() {
        emitter.leave_block(next);
        if emitter.is_compared(next) {
            let run = emitter.run_from(next);
            next = run.end;
            emitter.twice(run);
        } else {
            emitter.statement(next, true);
            next += 1;
        }
    }
    emitter.finish()
}

fn live_carries(body: &Body) -> Vec<bool> {
    let mut live = false;
    let after = |statement: &Statement| {
        let after = live;
        if let Some(instruction) = statement.instruction().filter(|found| found.mnemonic.contains('c')) {
            live = matches!(instruction.opcode(), "addc" | "subc" | "madc") || live && !instruction.has("cc");
        }
        after
    };
    let mut carries: Vec<bool> = body.statements.iter().rev().map(after).collect();
    carries.reverse();
    carries
}

/// Whether the prologue may name it, so that it must be declared first.
fn is_object(statement: &Statement) -> bool {
    matches!(statement, Statement::Variable(variable) if variable.space != StateSpace::Param)
}

impl Emitter<'_> {
    /// Writes a statement; its access, if it needs a check, `with_exact_check` or bare.
    fn statement(&mut self, index: usize, with_exact_check: bool) {
        let statement = &self.original.statements[index];
        let Statement::Instruction(instruction) = statement else {
            if !is_object(statement) && used_bytes_mask(statement).is_none() {
                self.code.push(statement.clone());
            }
            return self.follow_choices(index);
        };
        self.is_carry_live = self.carries[index];
        match self.steps[index] {
            Some(Step::Checks(checks)) if with_exact_check => self.exactly_checked(index, instruction, checks),
            Some(Step::Checks(_)) | None => self.original(index, instruction.clone()),
            Some(Step::Call { name, trail, suppressed, lineages, takes_chain, .. }) => {
                self.extended_call(instruction, name, *trail, *suppressed, lineages, *takes_chain);
            }
            Some(&Step::Face { face, word, lineage, suppressed }) => {
                self.face_call(instruction, face, word, lineage, suppressed)
            }
            Some(&Step::Heap { function, word, suppressed }) => self.heap_call(instruction, function, word, suppressed),
        }
        if self.plan.may_be_left_waiting && is_barrier_wait(instruction) {
            self.give_up_if_stalled(instruction);
        }
        self.capture_roots(index);
        self.follow_choices(index);
        self.code.release_scratch();
    }

    /// Writes the instruction of statement `index`, right after the pragma that belongs to it.
    fn original(&mut self, index: usize, instruction: Instruction) {
        let before = self.original.statements[..index].iter().rev().take_while(|before| before.instruction().is_none());
        self.code.body.statements.extend(before.filter(|before| used_bytes_mask(before).is_some()).cloned());
        self.code.push(Statement::Instruction(instruction));
    }

    /// Writes code that runs when the function starts. Its scratch registers are its own, and so keep their values.
    /// What it writes to the prologue in turn comes before it.
    fn in_prologue<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let statements = std::mem::take(&mut self.code.body.statements);
        let outside = (std::mem::take(&mut self.is_carry_live), std::mem::take(&mut self.code.scratch));
        let result = write(self);
        (self.is_carry_live, self.code.scratch) = outside;
        self.prologue.append(&mut std::mem::replace(&mut self.code.body.statements, statements));
        result
    }

    fn finish(mut self) -> (Body, Vec<Window>) {
        let is_code = |statement: &&Statement| matches!(statement, Statement::Instruction(_) | Statement::Label(_));
        if !self.cold.is_empty() && !self.code.body.statements.iter().rfind(is_code).is_some_and(never_falls_through) {
            self.code.guarded(None, "ret", []);
        }
        let body = &mut self.code.body;
        let objects = self.original.statements.iter().filter(|statement| is_object(statement)).cloned();
        body.statements.splice(0..0, objects.chain(self.prologue));
        let hot = body.statements.len();
        body.statements.append(&mut self.cold);
        shelter::shelter(&mut self.code, hot, &self.cold_runs);
        (self.code.body, self.windows.into_iter().collect())
    }
}
