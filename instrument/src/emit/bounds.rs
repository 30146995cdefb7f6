//! Where the inline compares get a pointer's bounds: from the host, from a lookup where the pointer gets its value, or
//! from the last lookup that a loop made.

use ptxsan_abi::check::{Bounds, Operation, Origin};
use ptxsan_abi::ring::Fault;
use ptxsan_ptx::{Operand, Reg, Statement, Type};

use super::builder::at;
use super::choice::Part;
use super::context::LAUNCH;
use super::printed::Duplicability;
use super::{Convention, Emitter};
use crate::analysis::provenance::Root;
use crate::analysis::values::{Field, Value};
use crate::plan::{BasePointer, Check, Limits, Live, Step};
use crate::runtime;
use crate::table::Window;

const SPILLED_BOUNDS: &str = "$bounds";

/// The place of a pair of bounds in [`SPILLED_BOUNDS`], which starts with its own address.
fn spilled_at(index: usize) -> u64 {
    16 * (index as u64 + 1)
}

/// How the inline compares use a pointer.
#[derive(Clone, Copy)]
pub(super) struct RootUse {
    /// Whether it serves enough accesses to repay a lookup.
    pub is_worth_a_lookup: bool,
    is_in_a_loop: bool,
    alignment: u64,
    may_hit_unnamed_object: bool,
}

impl Default for RootUse {
    fn default() -> Self {
        Self { is_worth_a_lookup: false, is_in_a_loop: false, alignment: 1, may_hit_unnamed_object: false }
    }
}

impl Emitter<'_> {
    /// Finds which pointers to look up, which loaded ones to keep, and which choices to follow.
    pub(super) fn find_root_uses(&mut self) {
        let (plan, analysis) = (self.plan, self.subject.analysis);
        let mut kept = Vec::new();
        for (statement, step) in &plan.steps {
            if !matches!(step, Step::Checks(_)) {
                step.base_pointers().for_each(|base_pointer| kept.extend(self.keep(base_pointer)));
            }
            for check in step.checks() {
                if self.distance_from_root(check).is_none() {
                    kept.extend(self.keep(check.base_pointer));
                }
                let writes = check.access.operation != Operation::Read;
                self.written.extend(check.limits.filter(|_| writes));
                match check.limits {
                    Some(Limits::Root(Root::Chosen(value))) => {
                        self.track(value, Part::Start);
                        for leaf in self.track(value, Part::End) {
                            if let BasePointer::Pointer(Root::Parameter(field)) | BasePointer::Inherited(field) = leaf {
                                self.written.extend(writes.then_some(Limits::Root(Root::Parameter(field))));
                                let found = self.uses.entry(Root::Parameter(field)).or_default();
                                found.is_in_a_loop |= analysis.loop_depth(*statement) > 0;
                                found.may_hit_unnamed_object |= check.may_hit_unnamed_object;
                            }
                        }
                    }
                    Some(Limits::Root(root)) => {
                        let defined_at = root.block(&analysis.values, &analysis.cfg);
                        let depth = defined_at.map_or(0, |block| analysis.cfg.loop_depth(block));
                        let repeats = self.uses.contains_key(&root) || analysis.loop_depth(*statement) > depth;
                        let found = self.uses.entry(root).or_default();
                        found.is_worth_a_lookup |= repeats;
                        found.is_in_a_loop |= analysis.loop_depth(*statement) > 0;
                        found.alignment = found.alignment.max(check.root_alignment());
                        found.may_hit_unnamed_object |= check.may_hit_unnamed_object;
                        kept.extend(repeats.then_some(BasePointer::Pointer(root)));
                    }
                    _ => {}
                }
            }
        }
        for base_pointer in kept {
            if let BasePointer::Pointer(root @ Root::Loaded(value)) = base_pointer {
                self.keep_value(value, root.load(&analysis.values));
            }
        }
        for (statement, step) in &plan.steps {
            for value in step.kept_values() {
                let Some((defined_at, _)) = analysis.values.definition(value) else { continue };
                self.keep_value(value, analysis.values.definition(value));
                let [from, to] = [defined_at, *statement].map(|statement| analysis.cfg.block_of(statement));
                if if from == to { defined_at >= *statement } else { !analysis.cfg.dominates(from, to) } {
                    self.in_prologue(|emitter| emitter.code.assign(emitter.captured[&value], "mov", [Operand::int(0)]));
                }
            }
        }
    }

    /// Arranges for a copy of the value, which is in a register after a statement.
    fn keep_value(&mut self, value: Value, definition: Option<(usize, Reg)>) {
        let Some((statement, reg)) = definition.filter(|_| !self.captured.contains_key(&value)) else { return };
        self.captured.insert(value, self.code.register(Type::U64));
        // No call may come between another and the loads of its results.
        let rest = self.original.statements.iter().enumerate().skip(statement + 1);
        let results = rest
            .filter(|(_, next)| !matches!(next, Statement::Loc(_)))
            .take_while(|&(next, _)| self.printed.duplicability[next] == Duplicability::CallResult);
        self.captures.entry(results.last().map_or(statement, |(index, _)| index)).or_default().push((value, reg));
    }

    /// A kernel's own entry looks up the bounds of its parameters when it starts, and each pair would take four registers
    /// until its last use. So where there are several, those that no loop needs wait in local memory.
    pub(super) fn spill_bounds(&mut self) {
        let looked_up = || {
            let all = self.uses.iter().filter(|(_, usage)| usage.is_worth_a_lookup);
            all.filter_map(|(root, usage)| if let Root::Parameter(field) = root { Some((*field, usage)) } else { None })
        };
        if self.convention != Convention::Standalone || !self.subject.function.is_kernel || looked_up().count() < 2 {
            return;
        }
        let mut fields: Vec<Field> =
            looked_up().filter(|(_, usage)| !usage.is_in_a_loop).map(|(field, _)| field).collect();
        if fields.is_empty() {
            return;
        }
        fields.sort_unstable_by_key(|field| (field.param, field.offset));
        self.in_prologue(|emitter| {
            let (variable, scratch) =
                (emitter.code.local(SPILLED_BOUNDS, spilled_at(fields.len())), emitter.code.scratch(Type::U64));
            emitter.code.lines.push(variable);
            emitter.code.keep_in_memory(SPILLED_BOUNDS, scratch);
        });
        for (index, root) in fields.into_iter().map(Root::Parameter).enumerate() {
            let bounds = Operand::Vector(self.bounds(Limits::Root(root)).into());
            self.in_prologue(|emitter| {
                emitter.code.guarded(None, "st.local.v2.u64", [at(SPILLED_BOUNDS, spilled_at(index)), bounds])
            });
            self.spilled.insert(root);
        }
    }

    /// The base pointers whose pointers must be at hand, for this one's base and origin to be.
    fn keep(&mut self, base_pointer: BasePointer) -> Vec<BasePointer> {
        let BasePointer::Pointer(Root::Chosen(value)) = base_pointer else { return vec![base_pointer] };
        self.track(value, Part::Origin);
        self.track(value, Part::Base)
    }

    /// Whether a statement gives a pointer whose bounds are looked up.
    pub(super) fn looks_up_after(&self, statement: usize) -> bool {
        let mut values = self.captures.get(&statement).into_iter().flatten();
        values.any(|&(value, _)| self.uses.get(&Root::Loaded(value)).is_some_and(|found| found.is_worth_a_lookup))
    }

    /// Writes the copies of the values that a statement gives, and the lookups of those that are pointers.
    pub(super) fn capture(&mut self, statement: usize) {
        for (value, reg) in self.captures.get(&statement).cloned().unwrap_or_default() {
            let operands = [self.captured[&value], reg].map(Operand::Register);
            let mnemonic = match self.original.register(reg).ty.size() {
                1 => "cvt.s64.s8",
                2 => "cvt.s64.s16",
                4 => "cvt.s64.s32",
                _ => "mov.u64",
            };
            self.code.guarded(None, mnemonic, operands);
            if self.uses.get(&Root::Loaded(value)).is_some_and(|found| found.is_worth_a_lookup) {
                self.look_up_root(Root::Loaded(value));
            }
        }
    }

    /// In a direct entry with room for it, the offset of the limits that the host appends for a compare.
    pub(super) fn window(&mut self, field: Field, first: i64, end: i64, alignment: u64) -> Option<u64> {
        let Convention::Direct { max_windows, .. } = self.convention else { return None };
        let window = Window { param: field.param, field: field.offset, first, end, alignment };
        let index = self.windows.get_index_of(&window);
        let index = index.or_else(|| (self.windows.len() < max_windows).then(|| self.windows.insert_full(window).0))?;
        Some(16 + 16 * index as u64)
    }

    /// The start or the end of what a parameter points into.
    pub(super) fn limit_of(&mut self, field: Field, is_end: bool) -> Operand {
        match self.window(field, 0, 0, 1) {
            Some(offset) => self.load_param(LAUNCH, offset + 8 * u64::from(is_end)),
            None => self.bounds(Limits::Root(Root::Parameter(field)))[usize::from(is_end)].clone(),
        }
    }

    /// The start and the end that a pointer's compares go by. A parameter's are looked up when the function starts.
    pub(super) fn bounds(&mut self, limits: Limits) -> [Operand; 2] {
        match limits {
            Limits::Root(root @ Root::Chosen(_)) => {
                [Part::Start, Part::End].map(|part| self.part(BasePointer::Pointer(root), part))
            }
            Limits::Root(root) if let Some(index) = self.spilled.get_index_of(&root) => {
                self.load_pair("ld.local.v2.u64", at(SPILLED_BOUNDS, spilled_at(index)))
            }
            _ => self.bounds_registers(limits).map(Operand::Register),
        }
    }

    fn bounds_registers(&mut self, limits: Limits) -> [Reg; 2] {
        if let Some(&known) = self.bounds.get(&limits) {
            return known;
        }
        let bounds = [(); 2].map(|()| self.code.register(Type::U64));
        self.bounds.insert(limits, bounds);
        match limits {
            Limits::Root(root @ Root::Parameter(_)) => self.in_prologue(|emitter| emitter.look_up_root(root)),
            Limits::Recent(_) => self.in_prologue(|emitter| {
                emitter.code.assign(bounds[0], "mov", [Operand::int(Bounds::EMPTY.start)]);
                emitter.code.assign(bounds[1], "mov", [Operand::int(Bounds::EMPTY.end)]);
            }),
            _ => {}
        }
        bounds
    }

    fn look_up_root(&mut self, root: Root) {
        let base_pointer = match root {
            Root::Parameter(field) if self.plan.inherited.contains(&field) => {
                self.base_pointer(BasePointer::Inherited(field), None)
            }
            _ => [Operand::int(0), Operand::int(Origin::UNKNOWN.0 as i64)],
        };
        // A choice may carry the bounds further than the root's own accesses.
        let may_be_freed =
            self.plan.freeable_roots.contains(&root) || self.plan.is_beside_free && !self.plan.candidates.is_empty();
        let pointer = self.pointer(root);
        self.look_up(Limits::Root(root), pointer, base_pointer, self.uses[&root], may_be_freed);
    }

    /// Gives [`Limits::Recent`] the bounds of what the access at `statement` is meant for.
    pub(super) fn refresh(&mut self, limits: Limits, statement: usize, check: &Check) {
        let address = self.exact_address(statement, check);
        let base_pointer = self.base_pointer_of(check, &address);
        let usage = RootUse { may_hit_unnamed_object: check.may_hit_unnamed_object, ..RootUse::default() };
        self.look_up(limits, address, base_pointer, usage, self.plan.is_beside_free);
    }

    fn look_up(
        &mut self,
        limits: Limits,
        pointer: Operand,
        mut base_pointer: [Operand; 2],
        usage: RootUse,
        may_be_freed: bool,
    ) {
        if usage.may_hit_unnamed_object && matches!(self.plan.live, Live::Listed(_)) {
            base_pointer = self.resolve(&pointer, 1, base_pointer);
        }
        let [base, origin] = base_pointer;
        let may_write_variable = origin.register().is_some() && self.written.contains(&limits);
        let flags = [(may_be_freed, Fault::MAY_BE_FREED), (may_write_variable, Fault::WRITTEN)];
        let launch = self.launch(flags.into_iter().filter(|&(is_set, _)| is_set).map(|(_, flag)| flag).sum());
        let bounds = self.bounds_registers(limits);
        self.call_for_pair(
            runtime::BOUNDS,
            vec![pointer, base, origin, Operand::int(usage.alignment as i64), launch],
            bounds,
        );
    }
}
