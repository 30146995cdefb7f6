//! What to check in one function, and against what. The plan is the same for a kernel and for its direct entry.

mod base_pointer;
mod check;
mod descriptors;
mod displacement;
mod distances;
mod formats;
mod live;
mod repeats;
mod rounding;
mod terms;

use std::collections::BTreeSet;

use indexmap::{IndexMap, IndexSet};
use ptxsan_abi::check::{Access, Operation, Space};
use ptxsan_abi::ring::Fault;
use ptxsan_ptx::{Body, Call, Function, Instruction, Name, Op, Operand};
use rustc_hash::{FxBuildHasher, FxHashMap, FxHashSet};

use crate::analysis::Analysis;
use crate::analysis::access::{
    MAX_ADDRESSES, accesses, address_of, converts_param_address, is_param_load, is_param_store, used_bytes_mask,
};
use crate::analysis::mbarriers::{Signal, signal};
use crate::analysis::provenance::Root;
use crate::analysis::symbols::Object;
use crate::analysis::values::{Field, Value};
use crate::call_graph::{CallGraph, CallPath, FunctionId};
use crate::catalog::Catalog;
use crate::heap::HeapFunction;
use crate::runtime::AsanEntryPoint;
use crate::table::{Caller, Site};
use crate::{Checks, Error, Frame, Options};
use base_pointer::Indices;
pub(crate) use base_pointer::{BasePointer, Candidates};
pub(crate) use check::{Check, Limits, MAX_COMPARED_OFFSET};
pub(crate) use descriptors::Replacement;
pub(crate) use distances::{Distances, measured_from};
pub(crate) use formats::plain_formats;
pub(crate) use live::{Listing, Live, Signature};
pub(crate) use rounding::{Remainder, Rounding};
pub(crate) use terms::{Jump, Scalar, Source, Term};

/// What stands in for a statement.
#[derive(Clone, Debug)]
pub(crate) enum Step {
    /// For some of the instruction's addresses, in order.
    Checks(Vec<Check>),
    /// A call to an extended function, with a base pointer for each of its [`Plan::inherited`].
    Call {
        callee: FunctionId,
        name: Name,
        call_path: CallPath,
        suppressed: u64,
        base_pointers: Vec<(BasePointer, Jump)>,
        takes_chain: bool,
        /// The terms of the arguments that are its [`Plan::index_params`], if it has any.
        index_terms: Option<Jump>,
    },
    /// A call that passes the chain of live objects to a function whose address is taken. It goes to this function
    /// instead: the callee's form that takes a chain, or for a call through a pointer a dispatcher.
    ChainedCall(Name),
    AsanEntryPoint {
        entry_point: AsanEntryPoint,
        word: Access,
        base_pointer: (BasePointer, Jump),
        suppressed: u64,
    },
    /// A call to in-kernel `malloc` or `free`.
    Heap {
        function: &'static HeapFunction,
        word: Access,
        suppressed: u64,
    },
}

#[derive(Clone, Default)]
pub(crate) struct Plan {
    pub checks: Checks,
    /// By statement, in order.
    pub steps: Vec<(usize, Step)>,
    /// The parameters whose base pointer its callers hand down.
    pub inherited: Vec<Field>,
    /// Those to which it adds other parameters, and of these the terms, each with its scale. Only its callers know what
    /// went into them.
    indices: FxHashMap<Field, Indices>,
    /// The parameters that it adds to any other pointer, each with its scale. Its callers pass their terms.
    pub index_params: Indices,
    /// The roots that a `free` may overtake before their last access, so that a heap block's bounds cannot be kept.
    pub freeable_roots: FxHashSet<Root>,
    /// Whether it can run under a kernel that calls `free`.
    pub is_beside_free: bool,
    /// The roots that are chosen at run time, and followed.
    pub candidates: IndexMap<Value, Candidates, FxBuildHasher>,
    /// The index in the site table that the blocks of its `alloca`s have.
    pub stack_block: u32,
    pub live: Live,
    /// Whether its address is taken, and it has a form that takes its callers' chain of live objects.
    pub is_chained: bool,
    /// Whether a skipped instruction may leave its waits on barrier objects with nothing to wait for.
    pub may_be_left_waiting: bool,
    /// Whether no thread goes on from a fault, unless the access itself is suppressed.
    pub stops_at_faults: bool,
    /// Whether its module is one that the host loads. Any other may run before it is attached, and so unchecked.
    pub is_always_attached: bool,
    /// Whether its module is loaded an entry at a time, and so has [specialized](crate::specialization) ones.
    pub specializes: bool,
    /// Whether it may be on the stack more than once.
    pub may_recur: bool,
    /// Whether its module's target knows of clusters.
    pub has_clusters: bool,
    /// Whether it can run under a kernel that uses the driver's part of shared memory.
    pub uses_reserved_shared: bool,
    /// Whether it makes a generic address of a parameter.
    pub has_generic_params: bool,
    /// Whether its checks must make no call: with one anywhere in a kernel, ptxas serializes `wgmma` and ignores
    /// `setmaxnreg`.
    pub is_call_free: bool,
    /// Each `tensormap.replace`, by statement.
    pub replacements: FxHashMap<usize, Replacement>,
    /// The site of the first access through each pointer, and those of them that have a [`Limits::Recent`].
    first_sites: FxHashMap<Root, u32>,
    recent: IndexSet<u32, FxBuildHasher>,
    /// What goes unchecked.
    pub gaps: BTreeSet<String>,
    /// The calls that it makes, for the callees' entries in the table.
    pub calls: Vec<(FunctionId, Caller)>,
}

/// What planning shares across a module.
pub(crate) struct Planner<'a> {
    pub options: Options<'a>,
    pub graph: &'a CallGraph,
    pub subjects: &'a [Subject<'a>],
    pub distances: Distances,
    /// For each function, whether it can run under a kernel that uses the driver's part of shared memory.
    pub uses_reserved_shared: Vec<bool>,
    /// And whether under one that reaches into the shared memory of other blocks.
    pub maps_addresses: Vec<bool>,
    pub has_clusters: bool,
    pub is_for_storage: bool,
    pub plain_formats: FxHashSet<Name>,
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

impl<'a> Subject<'a> {
    pub fn object(&self, root: Root) -> Option<&'a Object> {
        if let Root::Symbol(index) = root { self.analysis.values.objects.get_index(index as usize) } else { None }
    }

    /// The function that the call at `statement` names.
    pub fn called_at(&self, statement: usize) -> Option<&'a Name> {
        self.body.statements[statement].instruction()?.as_call()?.name()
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

impl Step {
    pub fn checks(&self) -> &[Check] {
        if let Self::Checks(checks) = self { checks } else { &[] }
    }

    /// What a call hands down.
    pub fn passed(&self) -> &[(BasePointer, Jump)] {
        match self {
            Self::AsanEntryPoint { base_pointer, .. } => std::slice::from_ref(base_pointer),
            Self::Call { base_pointers, .. } => base_pointers,
            Self::Checks(_) | Self::Heap { .. } | Self::ChainedCall(_) => &[],
        }
    }

    pub fn base_pointers(&self) -> impl Iterator<Item = BasePointer> {
        self.checks()
            .iter()
            .map(|check| check.base_pointer)
            .chain(self.passed().iter().map(|&(base_pointer, _)| base_pointer))
    }

    /// The values that the runtime is told of, besides roots.
    pub fn kept_values(&self) -> impl Iterator<Item = Value> {
        let own = self.checks().iter().map(|check| (check.rounding, &check.jump));
        let passed = self.passed().iter().map(|(base_pointer, jump)| match *base_pointer {
            BasePointer::Word(rounding) => (Some(rounding), jump),
            _ => (None, jump),
        });
        let indices = if let Self::Call { index_terms, .. } = self { index_terms.as_ref() } else { None };
        own.chain(passed).chain(indices.map(|jump| (None, jump))).flat_map(|(rounding, jump)| {
            jump.terms.iter().flat_map(|term| term.loaded()).chain(rounding.and_then(|it| Some(it.remainder?.value)))
        })
    }
}

impl Plan {
    /// Whether it leaves the function's code as it is.
    pub fn is_unchanged(&self) -> bool {
        self.steps.is_empty() && self.replacements.is_empty()
    }

    /// Whether it may skip an instruction that a barrier object counts on, and cannot make up for that.
    pub fn may_stall(&self, body: &Body) -> bool {
        self.steps.iter().any(|(statement, step)| {
            let skippable = || step.checks().iter().filter(|check| check.word.recovers());
            match body.statements[*statement].instruction().map(signal) {
                // A tensor map has the position after the barrier's.
                Some(Signal::Bytes { barrier, .. }) => {
                    skippable().any(|check| (barrier..MAX_ADDRESSES).contains(&check.access.position))
                }
                Some(Signal::Other) => skippable().next().is_some(),
                _ => false,
            }
        })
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
        let mut plan = Plan { checks: self.options.checks, has_clusters: self.has_clusters, ..Plan::default() };
        let has = |wanted: fn(Op) -> bool| subject.body.instructions().any(|it| wanted(it.op()));
        // A caller may hand suppressions down, and a thread goes on from a suppressed fault.
        plan.stops_at_faults =
            !self.options.recover && (self.options.suppressor.is_none() || subject.function.is_kernel);
        plan.is_always_attached = !self.is_for_storage;
        plan.specializes = self.options.specializes;
        plan.uses_reserved_shared = self.uses_reserved_shared[subject.id];
        plan.has_generic_params = subject.body.instructions().any(converts_param_address);
        plan.is_call_free = subject.function.is_kernel
            && plan.checks == Checks::Inline
            && has(|op| matches!(op, Op::Wgmma(_) | Op::SetMaxRegisters))
            && !has(|op| op == Op::Call);
        if plan.checks != Checks::None {
            plan.find_replacements(subject);
        }
        let mut call_paths = self.graph.nodes[subject.id].call_paths.iter();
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
                        let call_path = call_paths.next().copied().unwrap_or(CallPath::Lost);
                        self.call(subject, callee, call_path, &frames(index), &mut plan)
                    }
                    None => self.extern_call(
                        subject,
                        &mut plan,
                        (index, instruction),
                        call,
                        &frames(index),
                        &mut unchecked,
                    )?,
                }
            } else if checks_itself || self.options.checks == Checks::None || is_argument_passing(instruction) {
                None
            } else {
                match accesses(instruction, subject.body, mask) {
                    Some(accesses) => {
                        let mut known = None;
                        let check = |access| {
                            let frames = || known.get_or_insert_with(|| frames(index)).clone();
                            self.check(subject, &mut plan, index, access, frames, &mut unchecked)
                        };
                        let checks: Vec<Check> = accesses.into_iter().filter_map(check).collect();
                        (!checks.is_empty()).then_some(Step::Checks(checks))
                    }
                    None => {
                        unchecked = Some(format!("`{}`", instruction.mnemonic.family()));
                        None
                    }
                }
            };
            plan.steps.extend(step.map(|step| (index, step)));
            // One example of each kind says enough.
            if let Some(what) = unchecked.filter(|what| gap_kinds.insert(what.clone())) {
                plan.gaps.insert(gap(&what, &frames(index)));
            }
        }
        self.drop_repeats(subject, &mut plan);
        Ok(plan)
    }

    /// The function of the module that the call at `statement` names.
    fn callee(&self, subject: &Subject<'_>, statement: usize) -> Option<&Subject<'_>> {
        Some(&self.subjects[self.graph.id(subject.called_at(statement)?)?])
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
        base_pointer: BasePointer,
        kind: impl std::hash::Hash,
    ) -> u32 {
        let param = match base_pointer {
            BasePointer::Pointer(Root::Parameter(field)) if subject.function.is_kernel => Some(field.param),
            _ => None,
        };
        let symbol = if let BasePointer::Symbol { index, .. } = base_pointer { Some(index) } else { None };
        let site = Site { function: subject.id as u32, place: self.catalog.place(frames), param, symbol };
        self.catalog.site(site, kind)
    }

    fn call(
        &mut self,
        subject: &Subject<'_>,
        (callee, name): (FunctionId, &Name),
        call_path: CallPath,
        frames: &[Frame<'_>],
        plan: &mut Plan,
    ) -> Option<Step> {
        if let CallPath::Longer(first_call_path) = call_path {
            plan.calls.push((
                callee,
                Caller { first_call_path, function: subject.id as u32, place: self.catalog.place(frames) },
            ));
        }
        self.graph.nodes[callee].is_extended.then(|| Step::Call {
            callee,
            name: extended_name(name),
            call_path,
            suppressed: self.suppressed(frames),
            base_pointers: Vec::new(),
            takes_chain: false,
            index_terms: None,
        })
    }

    fn extern_call(
        &mut self,
        subject: &Subject<'_>,
        plan: &mut Plan,
        (statement, instruction): (usize, &Instruction),
        call: Call<'_>,
        frames: &[Frame<'_>],
        unchecked: &mut Option<String>,
    ) -> Result<Option<Step>, Error> {
        let Some(name) = call.name() else { return Ok(None) };
        if let Some(function) = HeapFunction::named(name).filter(|found| found.arguments == call.arguments.len()) {
            let site = self.site(subject, frames, BasePointer::Unknown, name);
            let word = Access::new(site, Operation::Write, Space::Generic, 1, self.options.recover);
            return Ok(Some(Step::Heap { function, word, suppressed: self.suppressed(frames) }));
        }
        let prints_strings = name == "vprintf"
            && call.arguments.len() == AsanEntryPoint::Print.arguments()
            && self.options.checks != Checks::None
            && !self.has_plain_format(subject, statement);
        let entry_point = AsanEntryPoint::named(name)
            .or_else(|| crate::rust::entry_point(name))
            .or(prints_strings.then_some(AsanEntryPoint::Print));
        let Some(entry_point) = entry_point else {
            *unchecked = match name.as_str() {
                "vprintf" | "__assertfail" | "__asan_handle_no_return" => None,
                _ => Some(format!("`{name}`, defined elsewhere and called")),
            };
            return Ok(None);
        };
        if call.arguments.len() != entry_point.arguments() {
            let cause =
                format!("`{name}` takes {} arguments, and is given {}", entry_point.arguments(), call.arguments.len());
            return Err(Error::Unsupported { line: instruction.line.0, cause });
        }
        let (operation, alignment, recover, base_pointer) = match entry_point {
            AsanEntryPoint::Access { operation, size, recovers } => {
                let base_pointer =
                    self.argument_base_pointer(subject, plan, statement, Field { param: 0, offset: 0 }, None);
                (operation, size.map_or(1, Access::asan_alignment), recovers, base_pointer)
            }
            AsanEntryPoint::Asked(operation) => (
                operation,
                1,
                self.options.recover,
                self.argument_base_pointer(subject, plan, statement, Field { param: 0, offset: 0 }, None),
            ),
            AsanEntryPoint::Print => {
                (Operation::Read, 1, self.options.recover, (BasePointer::Unknown, Jump::default()))
            }
            AsanEntryPoint::Move | AsanEntryPoint::Fill | AsanEntryPoint::Panic => {
                (Operation::Write, 1, self.options.recover, (BasePointer::Unknown, Jump::default()))
            }
        };
        let site = self.site(subject, &crate::rust::frames_of_call(name, frames), base_pointer.0, name);
        let word = self.word(subject, Access::new(site, operation, Space::Generic, alignment, recover));
        Ok(Some(Step::AsanEntryPoint { entry_point, word, base_pointer, suppressed: self.suppressed(frames) }))
    }
}

/// Whether it moves an argument or a result by name, which the assembler checks.
fn is_argument_passing(instruction: &Instruction) -> bool {
    is_param_store(instruction)
        || is_param_load(instruction) && matches!(address_of(instruction), Some((Operand::Symbol(..), _)))
}
