//! The passes over a whole module, in order.

mod entries;
mod link;
mod lone_entry;
mod output;
mod registers;
mod rewrite;
mod stack;

use ptxsan_ptx::{Body, Function, Item, Linkage, Module, Name, Op, Operand, StateSpace};

use crate::analysis::Analysis;
use crate::analysis::symbols;
use crate::call_graph::{CallGraph, defined};
use crate::catalog::Catalog;
use crate::emit::thunks;
use crate::plan::{Distances, Plan, Planner, Signature, Subject, plain_formats};
use crate::runtime::{AsanEntryPoint, RESERVED_SHARED};
use crate::source::Sources;
use crate::workers::Workers;
use crate::{Checks, Error, Instrumented, Options, SiteTable, embed, heap, prepare, table};
pub(crate) use lone_entry::entry_alone;
use output::Replacements;
pub(crate) use output::unchanged;
pub use registers::FOR_ANY_GRID;

fn body(function: &Function) -> &Body {
    function.body.as_ref().expect("only defined functions are asked for")
}

fn reads_special(function: &Function, prefix: &str) -> bool {
    let mut operands = body(function).instructions().flat_map(|instruction| &instruction.operands);
    operands.any(|operand| matches!(operand, Operand::Special(name) if name.starts_with(prefix)))
}

fn entry_points(function: &Function) -> impl Iterator<Item = AsanEntryPoint> {
    body(function).instructions().filter_map(|instruction| AsanEntryPoint::named(instruction.as_call()?.name()?))
}

/// Refuses what cannot be checked or linked, and leaves the runtime's functions to the runtime.
fn admit(module: &mut Module) -> Result<(), Error> {
    if module.address_size != 64 {
        let cause = "the module has 32-bit addresses; ptxsan needs `.address_size 64`".into();
        return Err(Error::Unsupported { line: 1, cause });
    }
    for function in module.functions_mut().filter(|function| function.name.starts_with("__asan_")) {
        if link::defines(&function.name) {
            function.body = None;
        } else if function.linkage == Linkage::Extern {
            let cause = format!(
                "ptxsan's runtime has no `{}`; run LLVM's pass with -asan-instrumentation-with-call-threshold=0 \
                 -asan-globals=0 -asan-stack=0 -asan-constructor-kind=none",
                function.name
            );
            return Err(Error::Unsupported { line: function.line.0, cause });
        }
    }
    Ok(())
}

pub(crate) fn instrument(module: Module, options: Options<'_>) -> Result<Instrumented, Error> {
    instrument_with(module, options, false)
}

/// [`instrument`], for PTX that its user may assemble as relocatable code, or launch without attaching it.
pub(crate) fn instrument_for_storage(module: Module, options: Options<'_>) -> Result<Instrumented, Error> {
    instrument_with(module, options, true)
}

fn instrument_with(mut module: Module, mut options: Options<'_>, is_for_storage: bool) -> Result<Instrumented, Error> {
    admit(&mut module)?;
    options.is_launched.into_iter().for_each(|is_launched| prepare::drop_idle_kernels(&mut module, is_launched));
    let modes: Vec<bool> = defined(&module)
        .flat_map(entry_points)
        .filter_map(
            |entry_point| if let AsanEntryPoint::Access { recovers, .. } = entry_point { Some(recovers) } else { None },
        )
        .collect();
    if !modes.is_empty() {
        options.recover = modes.contains(&true);
    }
    prepare::allow_optimizing(&mut module);
    let asks = crate::rust::remove_stand_ins(&mut module);
    if options.checks == Checks::None && !asks && !module.functions().any(|function| link::defines(&function.name)) {
        prepare::drop_dwarf(&mut module);
        let kernels = defined(&module).filter(|function| function.is_kernel).map(rewrite::describe).collect();
        let table = SiteTable { checks: options.checks, recover: options.recover, kernels, ..SiteTable::default() };
        return Ok(unchanged(module, table, false));
    }

    crate::rust::mark_panics(&mut module);
    let (table, replacements, dispatchers) = check_functions(&module, options, is_for_storage)?;
    prepare::drop_dwarf(&mut module);
    let mut linked =
        link::link(&mut module, replacements.values().flatten().flat_map(|checked| &checked.body.needs).copied());
    if is_for_storage && registers::can_cap_functions(&module) {
        linked.before = registers::cap_runtime(&linked.before);
    }
    for (head, body) in dispatchers {
        linked.before.push_str(&format!("{head}\n"));
        linked.after.push_str(&format!("{}\n{{\n{body}}}\n", head.head()));
    }
    embed::write(&mut module, &table);
    Ok(output::replaced(module, table, &linked, replacements))
}

/// The head and the body of each [dispatcher](thunks).
type Dispatchers = Vec<(Function, String)>;

fn check_functions(
    module: &Module,
    options: Options<'_>,
    is_for_storage: bool,
) -> Result<(SiteTable, Replacements, Dispatchers), Error> {
    let workers = Workers::for_module(module);
    let functions: Vec<(usize, &Function)> = (module.items.iter().enumerate())
        .filter_map(|(item, found)| if let Item::Function(function) = found { Some((item, function)) } else { None })
        .filter(|(_, function)| function.body.is_some())
        .collect();
    let graph = CallGraph::new(module);
    let objects = symbols::of_module(module);
    let prepared: Vec<_> = functions.iter().map(|(_, function)| prepare::for_checks(body(function))).collect();
    let sources = Sources::new(module);
    // Callees come first, so that a pointer can be followed through those that return it.
    let mut analyses: Vec<Option<Analysis>> = functions.iter().map(|_| None).collect();
    let (mut order, mut heights) = (graph.top_down(), vec![0; functions.len()]);
    for &id in order.iter().rev() {
        heights[id] = 1 + graph.nodes[id].callees.iter().map(|&callee| heights[callee]).max().unwrap_or(0);
    }
    order.sort_by_key(|&id| heights[id]);
    for level in order.chunk_by(|&a, &b| heights[a] == heights[b]) {
        let result = |name: &Name| {
            analyses[graph.id(name)?].as_ref().and_then(|callee| callee.provenance.result(&callee.values))
        };
        let found = workers.map(level, |&id| {
            let (item, function) = functions[id];
            Analysis::new(function, &prepared[id].0, &objects, sources.stack_variables(item), &result)
        });
        level.iter().zip(found).for_each(|(&id, analysis)| analyses[id] = Some(analysis));
    }
    let analyses: Vec<Analysis> = analyses.into_iter().flatten().collect();
    let subjects: Vec<Subject<'_>> = (0..functions.len())
        .map(|id| Subject { id, function: functions[id].1, body: &prepared[id].0, analysis: &analyses[id] })
        .collect();

    let mut planner = Planner {
        options,
        graph: &graph,
        subjects: &subjects,
        distances: Distances::of(&graph, &subjects),
        uses_reserved_shared: graph.beside(|id| reads_special(functions[id].1, RESERVED_SHARED)),
        maps_addresses: graph
            .beside(|id| subjects[id].body.instructions().any(|found| matches!(found.op(), Op::MapToRank(_)))),
        has_clusters: module.sm().is_some_and(|sm| sm >= 90),
        is_for_storage,
        plain_formats: plain_formats(module),
        catalog: Catalog::default(),
    };
    let checks_itself = graph.reaches(|id| entry_points(functions[id].1).next().is_some());
    let mut plans = Vec::new();
    for (subject, &(item, function)) in subjects.iter().zip(&functions) {
        let (mut locator, origins) = (sources.locator(item, function, body(function)), &prepared[subject.id].1);
        plans.push(planner.plan(subject, checks_itself[subject.id], |statement| locator.frames(origins[statement]))?);
    }
    planner.hand_down_base_pointers(&subjects, &mut plans);
    planner.hand_down_index_terms(&subjects, &mut plans);
    let dispatchers = planner.list_live_objects(module, &objects, &subjects, &mut plans);
    let dispatchers = dispatchers.iter().map(|(name, signature)| {
        let chained = graph.pointed_to.iter().filter(|&&id| plans[id].is_chained).map(|&id| functions[id].1);
        let targets = chained.filter(|function| Signature::of(function).as_ref() == Some(signature));
        thunks::dispatcher(name, signature, targets.map(|function| &function.name))
    });
    let dispatchers: Dispatchers = dispatchers.collect();
    let may_be_left_waiting = graph.beside(|id| plans[id].may_stall(subjects[id].body));
    plans.iter_mut().zip(may_be_left_waiting).for_each(|(plan, may_be)| plan.may_be_left_waiting = may_be);
    plans.iter_mut().zip(graph.may_recur()).for_each(|(plan, may_recur)| plan.may_recur = may_recur);
    let beside_free = graph.beside(|id| plans[id].heap_calls().any(|function| !function.allocates));
    heap::find_freeable_roots(&subjects, &mut plans, &graph, &beside_free);

    let mut catalog = planner.catalog;
    let mut entries: Vec<table::Function> = (subjects.iter())
        .map(|Subject { function, .. }| table::Function {
            name: catalog.string(&function.name),
            is_kernel: function.is_kernel,
            callers: Vec::new(),
        })
        .collect();
    for (callee, caller) in plans.iter().flat_map(|plan| &plan.calls) {
        entries[*callee].callers.push(caller.clone());
    }
    entries.iter_mut().for_each(|entry| entry.callers.sort_by_key(|caller| caller.first_call_path));
    let globals =
        module.variables().map(|variable| &objects[&variable.name]).filter(|object| object.space == StateSpace::Global);
    let variables = globals.filter_map(|object| Some(catalog.symbol(object, object.kind?))).collect();

    let (kernels, mut replacements) = rewrite::rewrite(&subjects, &plans, &graph, &objects, workers);
    if is_for_storage && registers::can_cap_functions(module) {
        registers::cap_functions(&subjects, &graph, &mut replacements);
    }
    let (Options { checks, recover, .. }, uses_descriptors) = (options, plans.iter().any(Plan::uses_descriptors));
    Ok((
        SiteTable { checks, recover, kernels, variables, uses_descriptors, functions: entries, ..catalog.finish() },
        replacements,
        dispatchers,
    ))
}
