//! The passes over a whole module, in order.

mod entries;

use std::collections::BTreeSet;

use ptxsan_ptx::{Body, Directive, Function, Item, Linkage, Module, Name, Operand, StateSpace};
use rustc_hash::FxHashMap;

use crate::analysis::Analysis;
use crate::analysis::provenance::Distances;
use crate::analysis::symbols::{self, Objects};
use crate::call_graph::{CallGraph, defined};
use crate::catalog::Catalog;
use crate::emit::{self, Flavor};
use crate::plan::{Plan, Planner, Subject, extended_name};
use crate::runtime::{self, Face};
use crate::source::Sources;
use crate::table::{self, Kernel, Param};
use crate::workers::Workers;
use crate::{Checks, Error, Options, SiteTable, embed, heap, prepare};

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
    Kernel {
        name: kernel.name.to_string(),
        params,
        direct: None,
        proved: None,
        gaps,
        touches: Vec::new(),
        uses_heap: false,
    }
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
pub(crate) fn instrument(
    module: &mut Module,
    mut options: Options<'_>,
    workers: Workers,
) -> Result<(SiteTable, bool), Error> {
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
    let (table, replacements) = check_functions(module, options, workers)?;
    replace_functions(module, replacements);
    prepare::drop_debug_data(module);
    runtime::link(module);
    embed::write(module, &table);
    Ok((table, true))
}

/// The functions that take the place of each defined one, by its name.
type Replacements = FxHashMap<Name, Vec<Function>>;

fn check_functions(
    module: &Module,
    options: Options<'_>,
    workers: Workers,
) -> Result<(SiteTable, Replacements), Error> {
    let functions: Vec<(usize, &Function)> = (module.items.iter().enumerate())
        .filter_map(|(item, found)| if let Item::Function(function) = found { Some((item, function)) } else { None })
        .filter(|(_, function)| function.body.is_some())
        .collect();
    let graph = CallGraph::new(module);
    let objects = symbols::of_module(module);
    let prepared: Vec<(Body, Vec<usize>)> =
        workers.map(&functions, |(_, function)| prepare::for_checks(body(function)));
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
        distances: Distances::of(analyses.iter().map(|analysis| (&analysis.values, &analysis.provenance))),
        uses_reserved_shared: graph.beside(|id| reads_special(functions[id].1, "%reserved_smem")),
        maps_addresses: graph.beside(|id| subjects[id].body.instructions().any(|found| found.opcode() == "mapa")),
        has_clusters: module.sm().is_some_and(|sm| sm >= 90),
        catalog: Catalog::default(),
    };
    let checks_itself = graph.reaches(|id| faces(functions[id].1).next().is_some());
    let mut plans = Vec::new();
    for (subject, &(item, function)) in subjects.iter().zip(&functions) {
        let (mut locator, origins) = (sources.locator(item, function, body(function)), &prepared[subject.id].1);
        plans.push(planner.plan(subject, checks_itself[subject.id], |statement| locator.frames(origins[statement]))?);
    }
    planner.hand_down_lineages(&subjects, &mut plans);
    planner.list_live_objects(module, &objects, &subjects, &mut plans);
    let may_be_left_waiting = graph.beside(|id| plans[id].may_stall(subjects[id].body));
    plans.iter_mut().zip(may_be_left_waiting).for_each(|(plan, may_be)| plan.may_be_left_waiting = may_be);
    let beside_free = graph.beside(|id| plans[id].heap_calls().any(|function| !function.allocates));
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

    let (kernels, replacements) = rewrite(&subjects, &plans, &graph, &objects, workers);
    let Options { checks, recover, .. } = options;
    Ok((SiteTable { checks, recover, kernels, variables, functions: entries, ..catalog.finish() }, replacements))
}

fn rewrite(
    subjects: &[Subject<'_>],
    plans: &[Plan],
    graph: &CallGraph,
    objects: &Objects,
    workers: Workers,
) -> (Vec<Kernel>, Replacements) {
    let is_cooperative = graph.reaches(|id| reads_special(subjects[id].function, "%envreg"));
    // These cannot be assembled in few registers, so their kernels never ran in large blocks.
    let is_register_bound = graph.reaches(|id| {
        subjects[id].body.instructions().any(|found| matches!(found.opcode(), "wgmma" | "tcgen05" | "setmaxnreg"))
    });
    let uses_heap: Vec<bool> = plans.iter().map(|plan| plan.heap_calls().next().is_some()).collect();

    let flavor = |id: usize| if graph.nodes[id].is_extended { Flavor::Extended } else { Flavor::Standalone };
    // Each of a function's three forms is a task, so that one large kernel is shared out too.
    let forms = workers.map(0..3 * subjects.len(), |task| {
        let (subject, plan) = (&subjects[task / 3], &plans[task / 3]);
        match (task % 3, subject.function.is_kernel) {
            (0, _) => (Some(emit::emit(subject, plan, flavor(subject.id)).0), None, None),
            (1, true) => (None, entries::direct(subject, plan), None),
            (_, true) => (None, None, entries::proved(subject, plan, objects)),
            _ => (None, None, None),
        }
    });
    let (bodies, directs, proveds): (Vec<_>, Vec<_>, Vec<_>) = forms.into_iter().collect();
    let copies = directs.into_iter().skip(1).step_by(3).zip(proveds.into_iter().skip(2).step_by(3));
    let forms = bodies.into_iter().flatten().zip(copies);

    let (mut kernels, mut replacements) = (Vec::new(), Replacements::default());
    for ((subject, plan), (body, (direct, proved))) in subjects.iter().zip(plans).zip(forms) {
        let (id, original) = (subject.id, subject.function);
        let mut checked = vec![with_body(original, body)];
        if flavor(id) == Flavor::Extended {
            checked[0].name = extended_name(&original.name);
            checked[0].linkage = Linkage::Internal;
            checked[0].params.splice(0..0, emit::added_params(plan));
        }
        if original.is_kernel {
            let reachable = graph.reachable(id);
            let gaps: BTreeSet<&String> = reachable.iter().flat_map(|&id| &plans[id].gaps).collect();
            let mut kernel = describe(original, gaps.into_iter().map(|gap| format!("no check for {gap}")).collect());
            kernel.touches = crate::touches::of(plans, id);
            kernel.uses_heap = reachable.iter().any(|&id| uses_heap[id]);
            if let Some((entry, direct)) = direct {
                kernel.direct = Some(direct);
                checked.push(entry);
                if let Some((entry, proved)) = proved {
                    kernel.proved = Some(proved);
                    checked.push(entry);
                }
            }
            if !plan.steps.is_empty() && !is_register_bound[id] {
                entries::cap_registers(&mut checked[0], is_cooperative[id], reachable.len() == 1);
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
