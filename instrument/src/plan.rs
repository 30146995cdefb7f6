//! What to check in one function, and against what. The plan is the same for a kernel and for its direct entry.

use std::collections::BTreeSet;

use ptxsan_abi::check::{Access, Operation, Space};
use ptxsan_abi::ring::Fault;
use ptxsan_ptx::{Body, Call, Function, Instruction, Name, Operand, StateSpace};
use rustc_hash::FxHashSet;

use crate::analysis::access::{Effect, MemoryAccess, effect, is_param, used_bytes_mask};
use crate::analysis::cfg::Cfg;
use crate::analysis::provenance::{Distances, Fact, Provenance, Root};
use crate::analysis::symbols::{self, Objects};
use crate::analysis::values::{Field, Values};
use crate::call_graph::{CallGraph, FunctionId, Trail};
use crate::catalog::Catalog;
use crate::heap::HeapFunction;
use crate::runtime::Face;
use crate::table::{Caller, Site};
use crate::{Checks, Error, Frame, Options, SymbolKind};

/// All that analysis knows of a function.
pub(crate) struct Analysis {
    pub cfg: Cfg,
    pub values: Values,
    pub provenance: Provenance,
}

impl Analysis {
    pub fn new(function: &Function, body: &Body, module_objects: &Objects) -> Self {
        let cfg = Cfg::new(body);
        let values = Values::new(function, body, &cfg, [&symbols::of_function(function), module_objects]);
        let provenance = Provenance::new(&values, &cfg, function.is_kernel);
        Self { cfg, values, provenance }
    }
}

/// What the exact check is told of where an address comes from.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Lineage {
    Unknown,
    Driver,
    /// One of [`Values::objects`], with its index in the site table.
    Symbol {
        object: u32,
        index: u32,
    },
    /// A parameter or a loaded pointer.
    Pointer(Root),
    /// Whatever the caller says of this parameter.
    Inherited(Field),
}

/// Whose bounds let an access pass without the exact check.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Limits {
    Root(Root),
    /// All of the block's shared memory.
    SharedWindow,
}

/// An access that needs a check.
#[derive(Clone, Debug)]
pub(crate) struct Check {
    pub access: MemoryAccess,
    pub word: Access,
    pub lineage: Lineage,
    pub limits: Option<Limits>,
    /// Whether it is aligned if its root is.
    pub is_aligned_with_root: bool,
    /// Suppression bits.
    pub suppressed: u64,
}

/// What stands in for a statement.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    Check(Box<Check>),
    /// A call to an extended function, with a lineage for each of its [`Plan::inherited`].
    Call {
        callee: FunctionId,
        name: Name,
        trail: Trail,
        suppressed: u64,
        lineages: Vec<Lineage>,
    },
    Face {
        face: Face,
        word: Access,
        lineage: Lineage,
        suppressed: u64,
    },
    /// A call to in-kernel `malloc` or `free`.
    Heap {
        function: &'static HeapFunction,
        word: Access,
        suppressed: u64,
    },
}

#[derive(Default)]
pub(crate) struct Plan {
    /// By statement, in order.
    pub steps: Vec<(usize, Step)>,
    /// The parameters whose lineage its callers hand down.
    pub inherited: Vec<Field>,
    /// The roots that a `free` may overtake before their last access, so that a heap block's bounds cannot be kept.
    pub fleeting: FxHashSet<Root>,
    /// What goes unchecked.
    pub gaps: BTreeSet<String>,
    /// The calls that it makes, for the callees' entries in the table.
    pub calls: Vec<(FunctionId, Caller)>,
}

/// What planning shares across a module.
pub(crate) struct Planner<'a> {
    pub options: Options<'a>,
    pub graph: &'a CallGraph,
    pub distances: Distances,
    /// For each function, whether it can run under a kernel that uses the driver's part of shared memory.
    pub uses_reserved_shared: Vec<bool>,
    pub catalog: Catalog,
}

/// The function that is being planned.
pub(crate) struct Subject<'a> {
    pub id: FunctionId,
    pub function: &'a Function,
    /// Its body, prepared for checks.
    pub body: &'a Body,
    pub analysis: &'a Analysis,
}

fn space_code(space: Option<StateSpace>) -> Space {
    match space {
        Some(StateSpace::Shared) => Space::Shared,
        Some(StateSpace::Local) => Space::Local,
        Some(StateSpace::Const | StateSpace::Param) => Space::Const,
        _ => Space::Generic,
    }
}

fn gap(what: &str, frames: &[Frame<'_>]) -> String {
    match frames.last() {
        Some(Frame { file: Some(file), line, .. }) => {
            format!("{what} at {}:{line}", file.rsplit('/').next().unwrap_or(file))
        }
        Some(Frame { line, .. }) => format!("{what} at PTX line {line}"),
        None => what.into(),
    }
}

/// An extended function has another name, so that nothing outside the module can call it the old way.
pub(crate) fn extended_name(name: &str) -> Name {
    format!("{name}$checked").into()
}

impl Check {
    /// What it needs of its root for the inline compare to leave out the alignment test.
    pub fn root_alignment(&self) -> u64 {
        if self.is_aligned_with_root { self.access.width } else { 1 }
    }
}

impl Step {
    pub fn lineages(&self) -> &[Lineage] {
        match self {
            Self::Check(check) => std::slice::from_ref(&check.lineage),
            Self::Face { lineage, .. } => std::slice::from_ref(lineage),
            Self::Call { lineages, .. } => lineages,
            Self::Heap { .. } => &[],
        }
    }
}

impl Planner<'_> {
    /// `frames` gives those of a statement. A function that `checks_itself` gets no checks but those that it calls.
    pub fn plan<'f>(
        &mut self,
        subject: &Subject<'_>,
        checks_itself: bool,
        mut frames: impl FnMut(usize) -> Vec<Frame<'f>>,
    ) -> Result<Plan, Error> {
        let mut plan = Plan::default();
        let mut trails = self.graph.nodes[subject.id].trails.iter();
        let mut gap_kinds = BTreeSet::new();
        let mut mask = None;
        for (index, statement) in subject.body.statements.iter().enumerate() {
            mask = used_bytes_mask(statement).or(mask);
            let Some(instruction) = statement.instruction() else { continue };
            let mask = mask.take();
            let mut unchecked = None;
            let step = if let Some(call) = instruction.as_call() {
                match call.name().and_then(|name| Some((self.graph.id(name)?, name))) {
                    Some(callee) => {
                        let trail = trails.next().copied().unwrap_or(Trail::Lost);
                        self.call(subject, callee, trail, &frames(index), &mut plan)
                    }
                    None => self.extern_call(subject, index, instruction, call, &frames(index), &mut unchecked)?,
                }
            } else if checks_itself || self.options.checks == Checks::None {
                None
            } else {
                match effect(instruction, mask) {
                    Effect::Access(access) if !is_argument_passing(instruction, &access) => {
                        self.check(subject, index, access, || frames(index), &mut unchecked)
                    }
                    Effect::Unchecked => {
                        let name: Vec<&str> = instruction.mnemonic.split('.').take(2).collect();
                        unchecked = Some(format!("`{}`", name.join(".")));
                        None
                    }
                    _ => None,
                }
            };
            plan.steps.extend(step.map(|step| (index, step)));
            // One example of each kind says enough.
            if let Some(what) = unchecked.filter(|what| gap_kinds.insert(what.clone())) {
                plan.gaps.insert(gap(&what, &frames(index)));
            }
        }
        Ok(plan)
    }

    /// Works out whose lineage each function needs of its callers, and what each call then says.
    pub fn hand_down_lineages(&mut self, subjects: &[Subject<'_>], plans: &mut [Plan]) {
        let order = self.graph.top_down();
        // Only recursion needs more than one pass to settle.
        let mut changed = true;
        while std::mem::take(&mut changed) {
            for &id in order.iter().rev() {
                let mut steps = std::mem::take(&mut plans[id].steps);
                for (statement, step) in &mut steps {
                    if let Step::Call { callee, lineages, .. } = step {
                        let new = &plans[*callee].inherited[lineages.len()..];
                        lineages
                            .extend(new.iter().map(|&field| self.argument_lineage(&subjects[id], *statement, field)));
                    }
                    for lineage in step.lineages() {
                        if let Lineage::Inherited(field) = lineage
                            && !plans[id].inherited.contains(field)
                        {
                            plans[id].inherited.push(*field);
                            changed = true;
                        }
                    }
                }
                plans[id].steps = steps;
            }
        }
    }

    fn suppressed(&self, frames: &[Frame<'_>]) -> u64 {
        let Some(suppressor) = self.options.suppressor else { return 0 };
        let hidden = Fault::ALL.into_iter().filter(|&fault| frames.iter().any(|frame| suppressor(frame, fault)));
        hidden.map(Fault::suppression).sum()
    }

    fn word(&self, subject: &Subject<'_>, word: Access) -> Access {
        if self.uses_reserved_shared[subject.id] { word.with_reserved_shared() } else { word }
    }

    fn site(
        &mut self,
        subject: &Subject<'_>,
        frames: &[Frame<'_>],
        lineage: Lineage,
        kind: impl std::hash::Hash,
    ) -> u32 {
        let param = match lineage {
            Lineage::Pointer(Root::Parameter(field)) if subject.function.is_kernel => Some(field.param),
            _ => None,
        };
        let site = Site { function: subject.id as u32, place: self.catalog.place(frames), param };
        let symbol = if let Lineage::Symbol { index, .. } = lineage { Some(index) } else { None };
        self.catalog.site(site, (symbol, kind))
    }

    fn call(
        &mut self,
        subject: &Subject<'_>,
        (callee, name): (FunctionId, &Name),
        trail: Trail,
        frames: &[Frame<'_>],
        plan: &mut Plan,
    ) -> Option<Step> {
        if let Trail::Longer(first_trail) = trail {
            plan.calls
                .push((callee, Caller { first_trail, function: subject.id as u32, place: self.catalog.place(frames) }));
        }
        self.graph.nodes[callee].is_extended.then(|| Step::Call {
            callee,
            name: extended_name(name),
            trail,
            suppressed: self.suppressed(frames),
            lineages: Vec::new(),
        })
    }

    fn extern_call(
        &mut self,
        subject: &Subject<'_>,
        statement: usize,
        instruction: &Instruction,
        call: Call<'_>,
        frames: &[Frame<'_>],
        unchecked: &mut Option<String>,
    ) -> Result<Option<Step>, Error> {
        let Some(name) = call.name() else { return Ok(None) };
        if let Some(function) = HeapFunction::named(name).filter(|found| found.arguments == call.arguments.len()) {
            let site = self.site(subject, frames, Lineage::Unknown, name);
            let word = Access::new(site, Operation::Write, Space::Generic, 1, self.options.recover);
            return Ok(Some(Step::Heap { function, word, suppressed: self.suppressed(frames) }));
        }
        let Some(face) = Face::named(name).or_else(|| crate::rust::face(name)) else {
            *unchecked = match name.as_str() {
                "vprintf" | "__assertfail" | "__asan_handle_no_return" => None,
                _ => Some(format!("`{name}`, defined elsewhere and called")),
            };
            return Ok(None);
        };
        if call.arguments.len() != face.arguments() {
            let cause = format!("`{name}` takes {} arguments, and is given {}", face.arguments(), call.arguments.len());
            return Err(Error::Unsupported { line: instruction.line.0, cause });
        }
        let (operation, alignment, recover, lineage) = match face {
            Face::Access { operation, size, recovers } => {
                let lineage = self.argument_lineage(subject, statement, Field { param: 0, offset: 0 });
                (operation, size.map_or(1, Access::face_alignment), recovers, lineage)
            }
            Face::Asked(operation) => (
                operation,
                1,
                self.options.recover,
                self.argument_lineage(subject, statement, Field { param: 0, offset: 0 }),
            ),
            Face::Move | Face::Fill | Face::Panic => (Operation::Write, 1, self.options.recover, Lineage::Unknown),
        };
        let site = self.site(subject, &crate::rust::frames_of_call(name, frames), lineage, name);
        let word = self.word(subject, Access::new(site, operation, Space::Generic, alignment, recover));
        Ok(Some(Step::Face { face, word, lineage, suppressed: self.suppressed(frames) }))
    }

    /// The lineage of what a call passes in `field`.
    fn argument_lineage(&mut self, subject: &Subject<'_>, statement: usize, field: Field) -> Lineage {
        let mut passed = subject.analysis.values.arguments.get(&statement).into_iter().flatten();
        let fact = passed.find(|(found, _)| *found == field).map(|&(_, value)| subject.analysis.provenance.fact(value));
        fact.filter(|fact| !fact.is_in_space).map_or(Lineage::Unknown, |fact| self.lineage(subject, fact))
    }

    fn lineage(&mut self, subject: &Subject<'_>, fact: Fact) -> Lineage {
        let objects = &subject.analysis.values.objects;
        let symbol = if let Some(Root::Symbol(object)) = fact.root { Some(&objects[object as usize]) } else { None };
        match fact.root.filter(|_| fact.is_strict(&self.distances, symbol)) {
            Some(Root::Symbol(object)) => {
                let found = &objects[object as usize];
                found.kind.map_or(Lineage::Unknown, |kind| Lineage::Symbol {
                    object,
                    index: self.catalog.symbol(found, kind),
                })
            }
            Some(Root::Driver) => Lineage::Driver,
            Some(Root::Parameter(field)) if self.graph.nodes[subject.id].is_extended => Lineage::Inherited(field),
            Some(root) if self.options.checks == Checks::Inline => Lineage::Pointer(root),
            _ => Lineage::Unknown,
        }
    }

    fn check<'f>(
        &mut self,
        subject: &Subject<'_>,
        statement: usize,
        access: MemoryAccess,
        frames: impl FnOnce() -> Vec<Frame<'f>>,
        unchecked: &mut Option<String>,
    ) -> Option<Step> {
        let values = &subject.analysis.values;
        let mut fact = subject.analysis.provenance.fact(values.uses(statement).address);
        let space = space_code(access.space);
        let is_extended = self.graph.nodes[subject.id].is_extended;
        let object =
            if let Some(Root::Symbol(object)) = fact.root { Some(&values.objects[object as usize]) } else { None };
        // A root counts only where its address can be put in the access's own terms.
        let fits = match (fact.root, object) {
            (_, Some(object)) => access.space.is_none_or(|space| space == object.space),
            (Some(Root::Parameter(_)), _) if is_extended => access.space != Some(StateSpace::Param),
            _ => space == Space::Generic,
        };
        fact.root = fact.root.filter(|_| fits);
        let object = object.filter(|_| fits);

        let zeros = fact.zeros.min(access.offset.trailing_zeros());
        let is_aligned_with_root = fact.root.is_some()
            && 1 << zeros >= access.width
            && object.is_none_or(|object| object.alignment >= access.width);
        if let (Some(object), Some(offset)) = (object, fact.exact.and_then(|exact| exact.checked_add(access.offset))) {
            let is_inside = u64::try_from(offset).is_ok_and(|offset| offset + access.used.end <= object.size);
            let is_generic_enough =
                access.space.is_some() || !fact.is_in_space || matches!(access.base, Operand::Symbol(..));
            // The baseline checks every access, but the stack's and the parameters' are the compiler's own.
            let is_private = matches!(object.kind, Some(SymbolKind::Local | SymbolKind::Const));
            let is_aligned = object.alignment >= access.width && (offset as u64).is_multiple_of(access.width);
            if is_inside && is_aligned && is_generic_enough && (is_private || self.options.checks == Checks::Inline) {
                return None;
            }
        }

        let lineage = self.lineage(subject, fact);
        if lineage == Lineage::Driver {
            return None;
        }
        if lineage == Lineage::Unknown && matches!(space, Space::Local | Space::Const) {
            let name = access.space.map_or("", StateSpace::name);
            *unchecked = Some(format!("a `.{name}` access whose variable is not known"));
            return None;
        }
        let limits = match fact.root {
            _ if self.options.checks != Checks::Inline => None,
            Some(Root::Driver) => None,
            Some(root) => Some(Limits::Root(root)),
            None => (space == Space::Shared).then_some(Limits::SharedWindow),
        };
        let frames = frames();
        let site = self.site(subject, &frames, lineage, (access.operation, access.width, space));
        // What a caller hands down is generic, so the address is made generic to match.
        let space = if matches!(lineage, Lineage::Inherited(_)) { Space::Generic } else { space };
        let word = Access::new(site, access.operation, space, access.width, self.options.recover);
        let word = self.word(subject, word).skewed(access.used.start);
        let suppressed = self.suppressed(&frames);
        Some(Step::Check(Box::new(Check { access, word, lineage, limits, is_aligned_with_root, suppressed })))
    }
}

/// Whether it moves an argument or a result by name, which the assembler checks.
fn is_argument_passing(instruction: &Instruction, access: &MemoryAccess) -> bool {
    is_param(instruction, "st") || is_param(instruction, "ld") && matches!(access.base, Operand::Symbol(..))
}
