//! A function with its plan carried out.
//!
//! On the tuned path, a straight run of code with accesses in it is written twice:
//!
//! ```text
//!       compare group 1; @fails bra cold1        cold1:  exact check; access a
//!       access a; access b                               exact check; access b
//!       compare group 2; @fails bra cold2        cold2:  exact check; access c
//!       access c                                         bra join
//! join:
//! ```
//!
//! So one compare covers many accesses, and reports are those of a call per access. A run stops short of anything that
//! threads do together, such as a barrier, since all of them must meet at the same instruction.

mod code;
mod context;
mod exact;
mod filter;

use std::ops::Range;

use indexmap::IndexSet;
use ptxsan_ptx::{Body, Instruction, Label, Name, Operand, Reg, StateSpace, Statement, Type, Variable};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::analysis::access::{address_of, is_param, is_thread_private, used_bytes_mask};
use crate::analysis::cfg::never_falls_through;
use crate::analysis::provenance::Root;
use crate::analysis::values::{Field, Node, Value};
use crate::plan::{Check, Limits, Lineage, Plan, Step, Subject};
use crate::table::Window;
use code::{Code, aligned_bytes};
pub(crate) use context::added_params;
use filter::{Group, Invariant};

/// Offsets beyond this are not merged, so that sums of them fit a 32-bit address.
const MAX_MERGED_OFFSET: u64 = 1 << 28;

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

/// How the inline compares use a pointer.
#[derive(Clone, Copy, Default)]
struct RootUse {
    /// Whether it serves enough accesses to repay a lookup.
    is_worth_a_lookup: bool,
    alignment: u64,
}

struct Emitter<'a> {
    subject: &'a Subject<'a>,
    original: &'a Body,
    flavor: Flavor,
    inherited: &'a [Field],
    fleeting: &'a FxHashSet<Root>,
    /// By statement.
    steps: Vec<Option<&'a Step>>,
    code: Code,
    prologue: Vec<Statement>,
    cold: Vec<Statement>,
    uses: FxHashMap<Root, RootUse>,
    /// Copies of loaded roots, whose own registers may be overwritten.
    captured: FxHashMap<Value, Reg>,
    /// The loaded roots to copy after a statement, and the registers that they are in.
    captures: FxHashMap<usize, Vec<(Value, Reg)>>,
    bounds: FxHashMap<Root, [Reg; 2]>,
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
        inherited: &plan.inherited,
        fleeting: &plan.fleeting,
        steps,
        code: Code::new(original),
        prologue: Vec::new(),
        cold: Vec::new(),
        uses: FxHashMap::default(),
        captured: FxHashMap::default(),
        captures: FxHashMap::default(),
        bounds: FxHashMap::default(),
        invariants: FxHashMap::default(),
        windows: IndexSet::default(),
        carries: live_carries(original),
        is_carry_live: false,
    };
    emitter.survey_roots(plan);
    let mut next = 0;
    while next < original.statements.len() {
        if emitter.limits(next).is_some() {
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

impl<'a> Emitter<'a> {
    fn loop_depth(&self, statement: usize) -> u32 {
        let cfg = &self.subject.analysis.cfg;
        cfg.blocks[cfg.block_of(statement)].loop_depth
    }

    fn check(&self, statement: usize) -> Option<&'a Check> {
        if let Some(Step::Check(check)) = self.steps[statement] { Some(check) } else { None }
    }

    /// What the inline compare of a statement goes by, if it has one.
    fn limits(&self, statement: usize) -> Option<Limits> {
        let check = self.check(statement).filter(|check| check.access.offset.unsigned_abs() < MAX_MERGED_OFFSET)?;
        check.limits.filter(|limits| match (limits, self.flavor) {
            (Limits::Root(Root::Parameter(_)), Flavor::Direct { .. }) => true,
            (Limits::Root(root @ (Root::Parameter(_) | Root::Loaded(_))), _) => self.uses[root].is_worth_a_lookup,
            _ => true,
        })
    }

    /// Finds which pointers to look up, and which loaded ones to keep.
    fn survey_roots(&mut self, plan: &Plan) {
        let definition = |root| match root {
            Root::Loaded(value) => match *self.subject.analysis.values.node(value) {
                Node::Wide { statement, reg, .. } => Some((value, statement, reg)),
                _ => None,
            },
            _ => None,
        };
        let mut kept = Vec::new();
        for (statement, step) in &plan.steps {
            let pointer =
                |lineage: &Lineage| if let Lineage::Pointer(root) = *lineage { definition(root) } else { None };
            kept.extend(step.lineages().iter().filter_map(pointer));
            let Some(check @ Check { limits: Some(Limits::Root(root)), .. }) = self.check(*statement) else { continue };
            let defined_at = definition(*root).map_or(0, |(_, statement, _)| self.loop_depth(statement));
            let repeats = self.uses.contains_key(root) || self.loop_depth(*statement) > defined_at;
            let found = self.uses.entry(*root).or_default();
            found.is_worth_a_lookup |= repeats;
            found.alignment = found.alignment.max(check.root_alignment());
            kept.extend(definition(*root).filter(|_| repeats));
        }
        for (value, mut statement, reg) in kept {
            if self.captured.contains_key(&value) {
                continue;
            }
            self.captured.insert(value, self.code.register(Type::U64));
            // No call may come between another and the loads of its results.
            let rest = self.original.statements.iter().enumerate().skip(statement + 1);
            let results = rest
                .filter(|(_, next)| !matches!(next, Statement::Loc(_)))
                .take_while(|(_, next)| self.loads_result(next));
            statement = results.last().map_or(statement, |(index, _)| index);
            self.captures.entry(statement).or_default().push((value, reg));
        }
    }

    fn loads_result(&self, statement: &Statement) -> bool {
        let is_own = |name: &Name| self.subject.function.params.iter().any(|param| param.name == *name);
        statement.instruction().is_some_and(|instruction| {
            is_param(instruction, "ld")
                && matches!(address_of(instruction), Some((Operand::Symbol(name, _), _)) if !is_own(name))
        })
    }

    /// From a statement with an inline compare to the last one before something that cannot be written twice.
    fn run_from(&self, start: usize) -> Range<usize> {
        let can_be_copied = |&index: &usize| match &self.original.statements[index] {
            statement @ Statement::Instruction(instruction) => {
                let is_access = matches!(instruction.opcode(), "ld" | "st" | "atom" | "red");
                is_thread_private(instruction)
                    || is_access && !is_param(instruction, "st") && !self.loads_result(statement)
            }
            statement => matches!(statement, Statement::Loc(_) | Statement::Pragma(_) | Statement::Variable(_)),
        };
        let rest = (start + 1..self.original.statements.len()).take_while(can_be_copied);
        start..rest.filter(|&index| self.limits(index).is_some()).last().unwrap_or(start) + 1
    }

    fn groups(&self, run: Range<usize>) -> Vec<(Group<'a>, Limits)> {
        let values = &self.subject.analysis.values;
        let mut groups: Vec<(Group<'a>, Limits)> = Vec::new();
        let mut by_key = FxHashMap::default();
        for statement in run {
            let (Some(limits), Some(check)) = (self.limits(statement), self.check(statement)) else { continue };
            let (access, uses) = (&check.access, values.uses(statement));
            let guard = self.original.statements[statement].instruction().and_then(|instruction| instruction.guard);
            let linear = values.linear(uses.address).filter(|(_, offset)| offset.unsigned_abs() < MAX_MERGED_OFFSET);
            let own_offset = linear.map_or(0, |(_, offset)| offset);
            // Where alignment must be tested, one test serves only accesses that need the same of the base.
            let alignment = (!check.is_aligned_with_root)
                .then(|| (access.width, (own_offset + access.offset) % access.width as i64));
            let key = linear.map(|(base, _)| (base, limits, access.space, guard, uses.guard, alignment));
            let new = (groups.len(), own_offset);
            let (index, leader_offset) = key.map_or(new, |key| *by_key.entry(key).or_insert(new));
            let start = own_offset - leader_offset + access.offset;
            let (first, end) = (start + access.used.start as i64, start + access.used.end as i64);
            if index == groups.len() {
                groups.push((Group { statement, leader: check, guard, first, end, root_alignment: 1 }, limits));
            }
            let (group, _) = &mut groups[index];
            (group.first, group.end) = (group.first.min(first), group.end.max(end));
            group.root_alignment = group.root_alignment.max(check.root_alignment());
        }
        groups
    }

    /// Writes a run with inline compares here, and with exact checks among the cold code.
    fn twice(&mut self, run: Range<usize>) {
        let groups = self.groups(run.clone());
        let entries: Vec<Label> = groups.iter().map(|_| self.code.label()).collect();
        let join = self.code.label();

        let mut leaders = groups.iter().zip(&entries).peekable();
        for statement in run.clone() {
            if let Some(((group, limits), &cold)) = leaders.next_if(|((group, _), _)| group.statement == statement) {
                self.filter(group, *limits, cold);
                self.code.release_scratch();
            }
            self.statement(statement, self.limits(statement).is_none());
        }
        self.code.push(Statement::Label(join));

        std::mem::swap(&mut self.code.body.statements, &mut self.cold);
        let mut leaders = groups.iter().zip(&entries).peekable();
        for statement in run.filter(|&index| self.original.statements[index].instruction().is_some()) {
            if let Some((_, &cold)) = leaders.next_if(|((group, _), _)| group.statement == statement) {
                self.code.push(Statement::Label(cold));
            }
            self.statement(statement, true);
        }
        self.code.branch(None, join);
        std::mem::swap(&mut self.code.body.statements, &mut self.cold);
    }

    /// Writes a statement; its access, if it needs a check, `with_exact_check` or bare.
    fn statement(&mut self, index: usize, with_exact_check: bool) {
        let statement = &self.original.statements[index];
        let Statement::Instruction(instruction) = statement else {
            if !is_object(statement) && used_bytes_mask(statement).is_none() {
                self.code.push(statement.clone());
            }
            return;
        };
        self.is_carry_live = self.carries[index];
        match self.steps[index] {
            Some(Step::Check(check)) if with_exact_check => self.exactly_checked(index, instruction, check),
            Some(Step::Check(_)) | None => self.original(index, instruction.clone()),
            Some(Step::Call { name, trail, suppressed, lineages, .. }) => {
                self.extended_call(instruction, name, *trail, *suppressed, lineages);
            }
            Some(&Step::Face { face, word, lineage, suppressed }) => {
                self.face_call(instruction, face, word, lineage, suppressed)
            }
            Some(&Step::Heap { function, word, suppressed }) => self.heap_call(instruction, function, word, suppressed),
        }
        for (value, reg) in self.captures.get(&index).cloned().unwrap_or_default() {
            self.code.assign(self.captured[&value], "mov", [Operand::Register(reg)]);
            if self.uses.get(&Root::Loaded(value)).is_some_and(|found| found.is_worth_a_lookup) {
                self.look_up(Root::Loaded(value));
            }
        }
        self.code.release_scratch();
    }

    /// Writes the instruction of statement `index`, right after the pragma that belongs to it.
    fn original(&mut self, index: usize, instruction: Instruction) {
        let before = self.original.statements[..index].iter().rev().take_while(|before| before.instruction().is_none());
        self.code.body.statements.extend(before.filter(|before| used_bytes_mask(before).is_some()).cloned());
        self.code.push(Statement::Instruction(instruction));
    }

    /// Writes code that runs when the function starts. Its scratch registers are its own, and so keep their values.
    fn in_prologue<T>(&mut self, write: impl FnOnce(&mut Self) -> T) -> T {
        std::mem::swap(&mut self.code.body.statements, &mut self.prologue);
        let outside = (std::mem::take(&mut self.is_carry_live), std::mem::take(&mut self.code.scratch));
        let result = write(self);
        (self.is_carry_live, self.code.scratch) = outside;
        std::mem::swap(&mut self.code.body.statements, &mut self.prologue);
        result
    }

    fn finish(mut self) -> (Body, Vec<Window>) {
        let is_code = |statement: &&Statement| matches!(statement, Statement::Instruction(_) | Statement::Label(_));
        if !self.cold.is_empty() && !self.code.body.statements.iter().rfind(is_code).is_some_and(never_falls_through) {
            self.code.guarded(None, "ret", []);
        }
        let mut body = self.code.body;
        let objects = self.original.statements.iter().filter(|statement| is_object(statement)).cloned();
        body.statements.splice(0..0, objects.chain(self.prologue));
        body.statements.append(&mut self.cold);
        (body, self.windows.into_iter().collect())
    }
}
