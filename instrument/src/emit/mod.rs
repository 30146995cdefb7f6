//! A function with its plan carried out.

mod abort;
mod batches;
mod bounds;
mod builder;
mod choice;
mod cold_spill;
mod context;
mod deferred;
mod descriptors;
mod exact;
mod filter;
mod groups;
mod inline;
mod live;
mod liveness;
mod printed;
mod recover;
mod runs;
mod screen_loop;
mod side_exits;
mod terms;
mod text_buffer;
pub(crate) mod thunks;
mod trip_count;
mod versioning;
mod wgmma;

use indexmap::{IndexMap, IndexSet};
use ptxsan_ptx::{Body, Guard, Instruction, Label, Op, Operand, Reg, StateSpace, Statement, Variable};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::analysis::access::used_bytes_mask;
use crate::analysis::mbarriers::is_barrier_wait;
use crate::analysis::provenance::Root;
use crate::analysis::values::Value;
use crate::plan::{Check, Limits, Plan, Step, Subject};
use crate::table::Window;
use bounds::RootUse;
use builder::{BodyBuilder, aligned_bytes};
use choice::Tracking;
pub(crate) use context::added_params;
use filter::Invariant;
use liveness::Liveness;
pub(crate) use printed::Printed;
use text_buffer::{Line, Role};

/// About how many lines a check adds.
const LINES_FOR_A_STEP: usize = 16;
/// No use is made of a count of live words beyond this.
const MOST_COUNTED_WORDS: u64 = 48;

/// What a function is told beyond its own parameters.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Convention {
    /// Nothing: a kernel under its own name, or a function whose address is taken.
    Standalone,
    /// The chain of live objects: a function whose address is taken, behind its [thunk](thunks).
    Chained,
    /// The launch id, and bounds for its pointer parameters: a kernel's direct entry.
    Direct { max_windows: usize, is_specialized: bool },
    /// The call path, the launch id, and where its pointer parameters come from.
    Extended,
}

/// A checked body.
#[derive(Default)]
pub(crate) struct Emitted {
    /// What stands between its braces.
    pub text: String,
    /// For each of its instructions, the line in the input; 0 for one that was added.
    pub origins: Vec<u32>,
    /// What it names of the runtime.
    pub needs: Vec<&'static str>,
    /// What a direct entry expects of the host.
    pub windows: Vec<Window>,
    /// In a kernel with checks, the most 32-bit words that its hot code keeps at once, up to [`MOST_COUNTED_WORDS`].
    pub live_words: Option<u64>,
    /// The size of the local variables that were added.
    pub local_bytes: u64,
}

struct Emitter<'a> {
    subject: &'a Subject<'a>,
    original: &'a Body,
    printed: &'a Printed,
    convention: Convention,
    plan: &'a Plan,
    /// By statement.
    steps: Vec<Option<&'a Step>>,
    code: BodyBuilder,
    prologue: Vec<Line>,
    cold: Vec<Line>,
    cold_runs: Vec<cold_spill::ColdRun>,
    /// The code that no thread comes back from, and its end.
    faults: Vec<Line>,
    abort: Option<abort::Abort>,
    /// Whether the compares being written stand outside the loops of their accesses.
    is_outside_loops: bool,
    uses: FxHashMap<Root, RootUse>,
    /// Copies of loaded roots and of terms, whose own registers may be overwritten.
    captured: FxHashMap<Value, Reg>,
    /// The values to copy after a statement, and the registers that they are in.
    captures: FxHashMap<usize, Vec<(Value, Reg)>>,
    tracking: Tracking,
    bounds: FxHashMap<Limits, [Reg; 2]>,
    /// The limits that serve a store or an atomic.
    written: FxHashSet<Limits>,
    /// The bytes of [`terms::TERMS`] that the current statement has filled, and the most that any has.
    term_bytes: u64,
    most_term_bytes: u64,
    /// The size that [`screen_loop::LIST`] must have.
    most_list_bytes: u64,
    /// The roots whose bounds wait in local memory.
    spilled: IndexSet<Root, FxBuildHasher>,
    /// Its link in the chain of live objects, once that is written.
    link: Option<Operand>,
    invariants: FxHashMap<Invariant, [Operand; 2]>,
    windows: IndexSet<Window, FxBuildHasher>,
    /// Whether a later statement reads the carry flag as it now stands.
    is_carry_live: bool,
    /// Where the copy of the current loop goes on: a statement, and the label that is to stand before it.
    loop_exit: Option<(usize, Label)>,
    side_exits: side_exits::SideExits,
    /// The groups of the current loop that were compared before it, by their keys.
    compared_ahead: FxHashSet<(usize, usize)>,
    /// The statements that copy through a tensor map, in order.
    tensor_copies: Vec<usize>,
    /// Where its exact checks wait, if it must have no call.
    slots: Option<deferred::Slots>,
    /// In such a function, the checks of the factors of `wgmma`, by site.
    factors: IndexMap<u32, &'a Check, FxBuildHasher>,
    /// For each function of the runtime that it has a copy of, the registers of that copy and of its result.
    inlined: FxHashMap<&'static str, (Vec<Reg>, Vec<Reg>)>,
}

/// The parameter that a direct entry has after the kernel's own.
pub(crate) fn direct_param(windows: usize) -> Variable {
    aligned_bytes(context::LAUNCH.into(), 16 + 16 * windows as u64)
}

pub(crate) fn emit(subject: &Subject<'_>, printed: &Printed, plan: &Plan, convention: Convention) -> Emitted {
    let original = subject.body;
    let mut steps = vec![None; original.statements.len()];
    plan.steps.iter().for_each(|(statement, step)| steps[*statement] = Some(step));
    let mut emitter = Emitter {
        subject,
        original,
        printed,
        convention,
        plan,
        steps,
        code: BodyBuilder::new(original, printed, LINES_FOR_A_STEP * plan.steps.len()),
        prologue: Vec::new(),
        cold: Vec::with_capacity(LINES_FOR_A_STEP * plan.steps.len()),
        cold_runs: Vec::new(),
        faults: Vec::new(),
        abort: None,
        is_outside_loops: false,
        uses: FxHashMap::default(),
        captured: FxHashMap::default(),
        captures: FxHashMap::default(),
        tracking: Tracking::default(),
        bounds: FxHashMap::default(),
        written: FxHashSet::default(),
        term_bytes: 0,
        most_term_bytes: 0,
        most_list_bytes: 0,
        spilled: IndexSet::default(),
        link: None,
        invariants: FxHashMap::default(),
        windows: IndexSet::default(),
        is_carry_live: false,
        loop_exit: None,
        side_exits: Default::default(),
        compared_ahead: FxHashSet::default(),
        tensor_copies: Vec::new(),
        slots: None,
        factors: IndexMap::default(),
        inlined: FxHashMap::default(),
    };
    emitter.declare_query();
    emitter.declare_slots();
    emitter.declare_factors();
    emitter.find_root_uses();
    emitter.spill_bounds();
    let mut next = 0;
    while next < original.statements.len() {
        emitter.place_loop_exit(next);
        emitter.leave_block(next);
        emitter.version_loop(next);
        if emitter.is_compared(next) {
            let run = emitter.run_from(next);
            next = run.end;
            emitter.twice(run);
        } else {
            emitter.statement(next, true);
            next += 1;
        }
    }
    emitter.place_loop_exit(next);
    emitter.write_abort();
    emitter.check_deferred();
    emitter.finish()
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
                self.code.lines.push(self.printed.lines[index].clone());
            }
            self.capture(index);
            return self.follow_choices(index);
        };
        (self.is_carry_live, self.term_bytes) = (self.printed.carries[index], 0);
        match self.steps[index] {
            Some(Step::Checks(checks)) if matches!(instruction.op(), Op::Wgmma(_)) => {
                self.checked_wgmma(instruction, checks)
            }
            None if let (Op::Return | Op::Exit, Some(slots)) = (instruction.op(), &self.slots) => {
                self.code.branch(instruction.guard, slots.exit);
            }
            None if let Some(again) = self.side_exits.way_back(index) => self.code.branch(instruction.guard, again),
            Some(Step::Checks(checks)) if with_exact_check => self.exactly_checked(index, instruction, checks),
            Some(Step::Checks(_)) | None => self.original(index, instruction.guard),
            Some(Step::Call { name, call_path, suppressed, base_pointers, takes_chain, index_terms, .. }) => {
                self.extended_call(
                    instruction,
                    name,
                    *call_path,
                    *suppressed,
                    base_pointers,
                    (*takes_chain, index_terms.as_ref()),
                );
            }
            Some(Step::ChainedCall(call)) => self.chained_call(instruction, call),
            Some(&Step::AsanEntryPoint { entry_point, word, ref base_pointer, suppressed }) => {
                self.entry_point_call(instruction, entry_point, word, base_pointer, suppressed)
            }
            Some(&Step::Heap { function, word, suppressed }) => self.heap_call(instruction, function, word, suppressed),
        }
        if self.plan.may_be_left_waiting && is_barrier_wait(instruction) {
            self.give_up_if_stalled(instruction);
        }
        self.capture(index);
        self.follow_choices(index);
        self.code.release_scratch();
    }

    /// Writes the instruction of statement `index` under `guard`, right after the pragma that belongs to it.
    fn original(&mut self, index: usize, guard: Option<Guard>) {
        let (statements, lines) = (&self.original.statements, &self.printed.lines);
        if let (Some(&run), Some(instruction)) = (self.plan.replacements.get(&index), statements[index].instruction()) {
            return self.replacement(index, instruction, guard, run);
        }
        let before = (0..index).rev().take_while(|&before| !lines[before].is_instruction());
        let pragmas = before.filter(|&before| used_bytes_mask(&statements[before]).is_some());
        self.code.lines.extend(pragmas.map(|before| lines[before].clone()));
        match statements[index].instruction().filter(|instruction| instruction.guard != guard) {
            Some(instruction) => self.code.push(Statement::Instruction(Instruction { guard, ..instruction.clone() })),
            None => self.code.lines.push(lines[index].clone()),
        }
    }

    /// Writes code that runs when the function starts. Its scratch registers are its own, and so keep their values.
    /// What it writes to the prologue in turn comes before it.
    fn in_prologue<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        let lines = std::mem::take(&mut self.code.lines);
        let outside = (std::mem::take(&mut self.is_carry_live), std::mem::take(&mut self.code.scratch));
        let result = write(self);
        (self.is_carry_live, self.code.scratch) = outside;
        self.prologue.append(&mut std::mem::replace(&mut self.code.lines, lines));
        result
    }

    fn finish(mut self) -> Emitted {
        let mut code = self.code;
        self.cold.append(&mut self.faults);
        let last = code.lines.iter().rfind(|line| !matches!(line.role, Role::Directive | Role::Pragma));
        if !self.cold.is_empty()
            && !last.is_some_and(|last| matches!(last.role, Role::Branch { is_guarded: false, .. }))
        {
            code.guarded(None, "ret", []);
        }
        for (name, bytes) in [(terms::TERMS, self.most_term_bytes), (screen_loop::LIST, self.most_list_bytes)] {
            self.prologue.splice(0..0, (bytes > 0).then(|| code.local(name, bytes)));
        }
        let objects = self.original.statements.iter().zip(&self.printed.lines).filter(|(found, _)| is_object(found));
        code.lines.splice(0..0, objects.map(|(_, line)| line.clone()).chain(self.prologue));
        let hot = code.lines.len();
        code.lines.append(&mut self.cold);

        // In a recursion stack is scarcer than registers, and with no call there is nothing to gain.
        if self.plan.may_recur || self.plan.is_call_free {
            self.cold_runs.clear();
        }
        let is_counted = self.subject.function.is_kernel && !self.plan.steps.is_empty();
        let mut live_words = is_counted.then_some(MOST_COUNTED_WORDS);
        if (is_counted || !self.cold_runs.is_empty())
            && let Some(liveness) = Liveness::new(&code, self.original)
        {
            live_words = live_words.map(|most| liveness.peak(&code, hot, most));
            let has_matrices = self.printed.duplicability.contains(&printed::Duplicability::PerWarp);
            cold_spill::spill(&mut code, &liveness, hot, &self.cold_runs, has_matrices);
        }

        let mut text = String::new();
        text.reserve(code.lines.iter().map(Line::length).sum::<usize>() + 12 * code.names.registers.len());
        code.names.write_registers(&mut text);
        code.text_buffer.write(&mut text, &code.lines);
        let mut origins = Vec::with_capacity(code.lines.len());
        origins.extend(code.lines.iter().filter(|line| line.is_instruction()).map(|line| line.origin));
        let (windows, local_bytes) = (self.windows.into_iter().collect(), code.local_bytes);
        Emitted { text, origins, needs: code.needs, windows, live_words, local_bytes }
    }
}
