//! The passes over a whole module, in order.

use std::collections::BTreeSet;

use ptxsan_ptx::{Body, Directive, Function, Item, Linkage, Module, Name, Operand, StateSpace};
use rustc_hash::FxHashMap;

use crate::analysis::provenance::Distances;
use crate::analysis::symbols;
use crate::call_graph::{CallGraph, FunctionId, defined};
use crate::catalog::Catalog;
use crate::emit::{self, Flavor};
use crate::plan::{Analysis, Plan, Planner, Subject, extended_name};
use crate::runtime::{self, Face};
use crate::source::Sources;
use crate::table::{self, DirectEntry, Kernel, Param};
use crate::{Checks, Error, Options, SiteTable, embed, heap, prepare};

/// With this many registers a thread, any block of 1,024 threads fits.
const REGISTERS_FOR_ANY_BLOCK: u64 = 64;
/// With this many, any device holds as many threads at once as it ever can, as a cooperative grid may need.
const REGISTERS_FOR_ANY_GRID: u64 = 32;
/// The size of a parameter block; newer targets take the larger one.
const PARAM_LIMITS: [u64; 2] = [4096, 32764];

fn body(function: &Function) -> &Body {
    function.body.as_ref().expect("only defined functions are asked for")
}

fn reads_special(function: &Function, prefix: &str) -> bool {
    let mut operands = body(function).instructions().flat_map(|instruction| &instruction.operands);
    operands.any(|operand| matches!(operand, Operand::Special(name) if name.starts_with(prefix)))
}

fn faces(function: &Function) -> impl Iterator<Item = Face> {
    body(function).instructions().filter_map(|instruction| Face::named(instruction.as_call()?.name()?))
}

fn describe(kernel: &Function, gaps: Vec<String>) -> Kernel {
    let params = kernel.params.iter().zip(kernel.param_layout().0);
    let params =
        params.map(|(param, offset)| Param { ty: param.ty.name().into(), offset, size: param.size() }).collect();
    Kernel { name: kernel.name.to_string(), params, direct: None, gaps, touches: Vec::new(), uses_heap: false }
}

/// Refuses what cannot be checked or linked, and leaves the runtime's functions to the runtime.
fn admit(module: &mut Module) -> Result<(), Error> {
    if module.address_size != 64 {
        let cause = "the module has 32-bit addresses; ptxsan needs `.address_size 64`".into();
        return Err(Error::Unsupported { line: 1, cause });
    }
    for function in module.functions_mut().filter(|function| function.name.starts_with("__asan_")) {
        if runtime::defines(&function.name) {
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

/// Checks `module` in place. Returns its table, and whether it now has the runtime in it.
pub(crate) fn instrument(module: &mut Module, mut options: Options<'_>) -> Result<(SiteTable, bool), Error> {
    admit(module)?;
    let modes: Vec<bool> = defined(module)
        .flat_map(faces)
        .filter_map(|face| if let Face::Access { recovers, .. } = face { Some(recovers) } else { None })
        .collect();
    if !modes.is_empty() {
        options.recover = modes.contains(&true);
    }
    let asks = crate::rust::remove_stand_ins(module);
    if options.checks == Checks::None && !asks && !module.functions().any(|function| runtime::defines(&function.name)) {
        prepare::drop_debug_data(module);
        let kernels =
            defined(module).filter(|function| function.is_kernel).map(|kernel| describe(kernel, Vec::new())).collect();
        return Ok((
            SiteTable { checks: options.checks, recover: options.recover, kernels, ..SiteTable::default() },
            false,
        ));
    }

    crate::rust::mark_panics(module);
    heap::wrap_pointed_to(module);
    let (table, replacements) = check_functions(module, options)?;
    replace_functions(module, replacements);
    prepare::drop_debug_data(module);
    runtime::link(module);
    embed::write(module, &table);
    Ok((table, true))
}

/// The functions that take the place of each defined one, by its name.
type Replacements = FxHashMap<Name, Vec<Function>>;

fn check_functions(module: &Module, options: Options<'_>) -> Result<(SiteTable, Replacements), Error> {
    let functions: Vec<(usize, &Function)> = (module.items.iter().enumerate())
        .filter_map(|(item, found)| if let Item::Function(function) = found { Some((item, function)) } else { None })
        .filter(|(_, function)| function.body.is_some())
        .collect();
    let graph = CallGraph::new(module);
    let objects = symbols::of_module(module);
    let prepared: Vec<(Body, Vec<usize>)> =
        functions.iter().map(|(_, function)| prepare::for_checks(body(function))).collect();
    let analyses: Vec<Analysis> = functions
        .iter()
        .zip(&prepared)
        .map(|((_, function), (body, _))| Analysis::new(function, body, &objects))
        .collect();
    let subjects: Vec<Subject<'_>> = (0..functions.len())
        .map(|id| Subject { id, function: functions[id].1, body: &prepared[id].0, analysis: &analyses[id] })
        .collect();

    let mut planner = Planner {
        options,
        graph: &graph,
        distances: Distances::of(analyses.iter().map(|analysis| (&analysis.values, &analysis.provenance))),
        uses_reserved_shared: beside(&subjects, &graph, |id| reads_special(functions[id].1, "%reserved_smem")),
        catalog: Catalog::default(),
    };
    let checks_itself = graph.reaches(|id| faces(functions[id].1).next().is_some());
    let sources = Sources::new(module);
    let mut plans = Vec::new();
    for (subject, &(item, function)) in subjects.iter().zip(&functions) {
        let (mut locator, origins) = (sources.locator(item, function, body(function)), &prepared[subject.id].1);
        plans.push(planner.plan(subject, checks_itself[subject.id], |statement| locator.frames(origins[statement]))?);
    }
    planner.hand_down_lineages(&subjects, &mut plans);
    let beside_free = beside(&subjects, &graph, |id| plans[id].heap_calls().any(|function| !function.allocates));
    heap::find_fleeting_roots(&subjects, &mut plans, &graph, &beside_free);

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
    entries.iter_mut().for_each(|entry| entry.callers.sort_by_key(|caller| caller.first_trail));
    let globals =
        module.variables().map(|variable| &objects[&variable.name]).filter(|object| object.space == StateSpace::Global);
    let variables = globals.filter_map(|object| Some(catalog.symbol(object, object.kind?))).collect();

    let (kernels, replacements) = rewrite(&subjects, &plans, &graph);
    let Options { checks, recover, .. } = options;
    Ok((SiteTable { checks, recover, kernels, variables, functions: entries, ..catalog.finish() }, replacements))
}

/// The functions that an indirect call can reach.
fn pointed_to(subjects: &[Subject<'_>], graph: &CallGraph) -> Vec<FunctionId> {
    (0..subjects.len()).filter(|&id| graph.nodes[id].is_address_taken && !subjects[id].function.is_kernel).collect()
}

/// For each function, whether it can run in a kernel in which any function `is_wanted`.
fn beside(subjects: &[Subject<'_>], graph: &CallGraph, is_wanted: impl Fn(FunctionId) -> bool) -> Vec<bool> {
    let asks: Vec<bool> = (0..subjects.len()).map(is_wanted).collect();
    let (mut beside, pointed_to) = (asks.clone(), pointed_to(subjects, graph));
    for kernel in subjects.iter().filter(|subject| subject.function.is_kernel && asks.contains(&true)) {
        let reachable = graph.reachable(kernel.id, &pointed_to);
        if reachable.iter().any(|&id| asks[id]) {
            reachable.into_iter().for_each(|id| beside[id] = true);
        }
    }
    beside
}

fn rewrite(subjects: &[Subject<'_>], plans: &[Plan], graph: &CallGraph) -> (Vec<Kernel>, Replacements) {
    let is_cooperative = graph.reaches(|id| reads_special(subjects[id].function, "%envreg"));
    // These cannot be assembled in few registers, so their kernels never ran in large blocks.
    let is_register_bound = graph.reaches(|id| {
        subjects[id].body.instructions().any(|found| matches!(found.opcode(), "wgmma" | "tcgen05" | "setmaxnreg"))
    });
    let pointed_to = pointed_to(subjects, graph);
    let uses_heap: Vec<bool> = plans.iter().map(|plan| plan.heap_calls().next().is_some()).collect();

    let (mut kernels, mut replacements) = (Vec::new(), Replacements::default());
    for (subject, plan) in subjects.iter().zip(plans) {
        let (id, original) = (subject.id, subject.function);
        let flavor = if graph.nodes[id].is_extended { Flavor::Extended } else { Flavor::Standalone };
        let mut checked = vec![with_body(original, emit::emit(subject, plan, flavor).0)];
        if flavor == Flavor::Extended {
            checked[0].name = extended_name(&original.name);
            checked[0].linkage = Linkage::Internal;
            checked[0].params.splice(0..0, emit::added_params(plan.inherited.len()));
        }
        if original.is_kernel {
            let reachable = graph.reachable(id, &pointed_to);
            let gaps: BTreeSet<&String> = reachable.iter().flat_map(|&id| &plans[id].gaps).collect();
            let mut kernel = describe(original, gaps.into_iter().map(|gap| format!("no check for {gap}")).collect());
            kernel.touches = crate::touches::of(plan);
            kernel.uses_heap = reachable.iter().any(|&id| uses_heap[id]);
            if let Some((entry, direct)) = direct_entry(subject, plan) {
                kernel.direct = Some(direct);
                checked.push(entry);
            }
            if !plan.steps.is_empty() && !is_register_bound[id] {
                cap_registers(&mut checked[0], is_cooperative[id]);
            }
            kernels.push(kernel);
        }
        replacements.insert(original.name.clone(), checked);
    }
    (kernels, replacements)
}

fn with_body(function: &Function, body: Body) -> Function {
    let Function { linkage, is_kernel, name, attribute, results, params, directives, line, .. } = function;
    Function {
        linkage: *linkage,
        is_kernel: *is_kernel,
        name: name.clone(),
        attribute: attribute.clone(),
        results: results.clone(),
        params: params.clone(),
        directives: directives.clone(),
        body: Some(body),
        line: *line,
    }
}

/// Keeps the registers that checks add from making a launch fail that worked without them.
fn cap_registers(kernel: &mut Function, is_cooperative: bool) {
    let has_block_size = kernel.tuning("maxntid").or(kernel.tuning("reqntid")).is_some();
    if kernel.tuning("maxnreg").is_none() && (is_cooperative || !has_block_size) {
        let cap = if is_cooperative { REGISTERS_FOR_ANY_GRID } else { REGISTERS_FOR_ANY_BLOCK };
        kernel.directives.push(Directive::Tuning("maxnreg".into(), vec![cap]));
    }
}

fn direct_entry(subject: &Subject<'_>, plan: &Plan) -> Option<(Function, DirectEntry)> {
    // A copy of the kernel would have its own copy of these.
    let has_statics =
        subject.body.variables().any(|variable| matches!(variable.space, StateSpace::Global | StateSpace::Const));
    if has_statics || plan.steps.is_empty() {
        return None;
    }
    let size = subject.function.param_layout().1;
    let offset = size.next_multiple_of(16);
    let room = PARAM_LIMITS.into_iter().find(|&limit| size <= limit)?.checked_sub(offset + 16)?;
    let max_windows = (room as usize / 16).min(DirectEntry::MAX_WORDS / 2 - 1);
    let (body, windows) = emit::emit(subject, plan, Flavor::Direct { max_windows });
    let mut entry = with_body(subject.function, body);
    entry.name = format!("{}$direct", entry.name).into();
    entry.params.push(emit::direct_param(windows.len()));
    let direct = DirectEntry { name: entry.name.to_string(), offset, windows };
    Some((entry, direct))
}

fn replace_functions(module: &mut Module, mut replacements: Replacements) {
    // A declaration must say what the definition now says.
    for function in module.functions_mut().filter(|function| function.body.is_none()) {
        if let Some([checked, ..]) = replacements.get(&function.name).map(Vec::as_slice) {
            *function = Function { body: None, ..with_body(checked, Body::default()) };
            function
                .directives
                .retain(|directive| !matches!(directive, Directive::Tuning(name, _) if name == "maxnreg"));
        }
    }
    for item in std::mem::take(&mut module.items) {
        match item {
            Item::Function(Function { body: Some(_), name, .. }) => {
                module.items.extend(replacements.remove(&name).into_iter().flatten().map(Item::Function));
            }
            item => module.items.push(item),
        }
    }
}
