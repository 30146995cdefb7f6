//! Carries out the plans of a module: each function's checked forms, and what the host must know of each kernel.

use std::collections::BTreeSet;
use std::sync::OnceLock;

use ptxsan_ptx::Function;

use super::entries::{self, Faster};
use super::output::{Checked, Replacements};
use super::reads_special;
use super::registers::{self, Callees, Launches};
use super::stack::Frames;
use crate::analysis::symbols::Objects;
use crate::call_graph::CallGraph;
use crate::emit::Printed;
use crate::flags::Flags;
use crate::plan::{Plan, Subject};
use crate::proof::ProvedEntry;
use crate::table::{DirectEntry, Kernel, Param};
use crate::workers::Workers;

/// A kernel, as far as its signature says.
pub(super) fn describe(kernel: &Function) -> Kernel {
    let params = kernel.params.iter().zip(kernel.param_layout().0);
    let params =
        params.map(|(param, offset)| Param { ty: param.ty.name().into(), offset, size: param.size() }).collect();
    Kernel {
        name: kernel.name.to_string(),
        params,
        direct: None,
        proved: None,
        plain_entry: None,
        allows_any_grid: false,
        gaps: Vec::new(),
        touches: Vec::new(),
        loads_pointers: false,
        uses_heap: false,
        flags: Flags::default(),
        stack_growth: None,
    }
}

#[derive(Clone, Copy, PartialEq)]
enum Form {
    Own,
    Direct,
    Proved,
}

/// What has been made of one form of a function.
struct Made {
    entries: Vec<Checked>,
    direct: Option<DirectEntry>,
    proved: Option<ProvedEntry>,
    is_plain: bool,
}

pub(super) fn rewrite(
    subjects: &[Subject<'_>],
    plans: &[Plan],
    graph: &CallGraph,
    objects: &Objects,
    workers: Workers,
) -> (Vec<Kernel>, Replacements) {
    // Each form is a task, so that one large kernel is shared out too.
    let forms = |subject: &Subject<'_>| match subject.function.is_kernel {
        true => &[Form::Own, Form::Direct, Form::Proved][..],
        false => &[Form::Own],
    };
    let tasks = subjects.iter().flat_map(|subject| forms(subject).iter().map(move |&form| (subject, form)));
    let printed: Vec<OnceLock<Printed>> = subjects.iter().map(|_| OnceLock::new()).collect();
    let made = workers.map(tasks.collect::<Vec<_>>(), |(subject, form)| {
        let (printed, plan) =
            (printed[subject.id].get_or_init(|| Printed::new(subject.function, subject.body)), &plans[subject.id]);
        Some(match form {
            Form::Own => {
                let own = entries::own(subject, printed, plan, graph.nodes[subject.id].is_extended);
                Made { entries: vec![own], is_plain: plan.is_unchanged(), direct: None, proved: None }
            }
            Form::Direct => {
                let Faster { entries, described, is_plain } = entries::direct(subject, printed, plan)?;
                Made { entries, is_plain, direct: Some(described), proved: None }
            }
            Form::Proved => {
                let Faster { entries, described, is_plain } = entries::proved(subject, printed, plan, objects)?;
                Made { entries, is_plain, direct: None, proved: Some(described) }
            }
        })
    });

    let is_cooperative = graph.reaches(|id| reads_special(subjects[id].function, "%envreg"));
    let is_uncapped = graph.reaches(|id| subjects[id].body.instructions().any(registers::takes_no_cap));
    let is_wide: Vec<bool> = subjects.iter().map(|it| it.body.instructions().any(registers::needs_many)).collect();
    let flags = Flags::of_all(graph, subjects, plans);
    let loads_pointers: Vec<bool> = plans.iter().map(crate::touches::loads_pointers).collect();
    let uses_heap: Vec<bool> = plans.iter().map(|plan| plan.heap_calls().next().is_some()).collect();

    let largest = |made: &Option<Made>| made.iter().flat_map(|it| &it.entries).map(|it| it.body.local_bytes).max();
    let mut sizes = made.iter().map(|made| largest(made).unwrap_or(0));
    let added: Vec<u64> = subjects.iter().map(|it| sizes.by_ref().take(forms(it).len()).max().unwrap_or(0)).collect();
    let frames = Frames::new(graph, subjects, |id| added[id]);

    let (mut made, mut kernels, mut replacements) = (made.into_iter(), Vec::new(), Replacements::default());
    for subject in subjects {
        let own = made.by_ref().take(forms(subject).len()).collect::<Vec<_>>();
        // A proved entry stands only beside a direct one.
        let mut own = Vec::from_iter(own.into_iter().map_while(|made| made));
        if subject.function.is_kernel {
            let reachable = graph.reachable(subject.id);
            let as_own = if is_cooperative[subject.id] { Launches::Cooperative } else { Launches::Ordinary };
            let code = match reachable.len() {
                _ if reachable.iter().any(|&id| is_wide[id]) => Callees::Wide,
                1 => Callees::Leaf,
                _ => Callees::Calling,
            };
            let launches = [as_own, Launches::Optional, Launches::Proved];
            for (made, launches) in own.iter_mut().zip(launches).filter(|_| !is_uncapped[subject.id]) {
                made.entries.iter_mut().for_each(|entry| registers::cap(entry, launches, code));
            }
            let gaps: BTreeSet<&String> = reachable.iter().flat_map(|&id| &plans[id].gaps).collect();
            let calls_no_check = reachable.iter().all(|&id| id == subject.id || plans[id].is_unchanged());
            let plain = own.iter().find(|made| made.is_plain && calls_no_check && plans[subject.id].specializes);
            kernels.push(Kernel {
                plain_entry: plain.map(|made| made.entries[0].head.name.to_string()),
                allows_any_grid: plans[subject.id].specializes && registers::allows_any_grid(&own[0].entries[0]),
                direct: own.iter_mut().find_map(|made| made.direct.take()),
                proved: own.iter_mut().find_map(|made| made.proved.take()),
                gaps: gaps.into_iter().map(|gap| format!("no check for {gap}")).collect(),
                touches: crate::touches::of(plans, subject.id),
                loads_pointers: reachable.iter().any(|&id| loads_pointers[id]),
                uses_heap: reachable.iter().any(|&id| uses_heap[id]),
                stack_growth: frames.growth(subject.id, &reachable),
                flags: flags(subject.id),
                ..describe(subject.function)
            });
        }
        let mut checked = Vec::from_iter(own.into_iter().flat_map(|made| made.entries));
        checked.extend(plans[subject.id].is_chained.then(|| entries::thunk(subject.function)));
        replacements.insert(subject.function.name.clone(), checked);
    }
    (kernels, replacements)
}
