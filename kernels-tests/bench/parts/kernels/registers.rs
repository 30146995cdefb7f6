//! Registers and spills, beside those of the plain kernel and of NVIDIA's compile-time mode.
//!
//! Graphs, and callers who launch a kernel themselves, use the entry under the kernel's own name. So the bars are for
//! that entry as well as for the one that the host chooses.

use ptxsan_test_toolkit::{Resources, resources, resources_under_memcheck};
use rayon::prelude::*;

use super::{ARCHITECTURE, MODES, Run, Runs};
use crate::Bench;
use crate::table::{Row, Table};

/// With no more than this, all of a multiprocessor's 2,048 threads fit.
const FULL_OCCUPANCY: u32 = 32;
const ENTRIES: [&str; 2] = ["launched entry", "own entry"];

struct Figures {
    kernel: &'static str,
    plain: Resources,
    nvidia: Resources,
    /// By [`ENTRIES`], then by [`MODES`].
    checked: [[Resources; 2]; 2],
}

impl Figures {
    fn of(runs: &Runs) -> Self {
        let (ptx, own) = (runs.kernel.source.ptx(), &runs.plain.entry);
        let checked = |run: &Run, entry| resources(run.module.ptx().expect("we loaded it"), ARCHITECTURE)[entry];
        let inline = runs.inline.each_ref();
        Self {
            kernel: runs.kernel.name,
            plain: resources(&ptx, ARCHITECTURE)[own],
            nvidia: resources_under_memcheck(&ptx, ARCHITECTURE)[own],
            checked: [inline.map(|run| checked(run, &run.entry)), inline.map(|run| checked(run, own))],
        }
    }

    fn is_above_nvidia(&self, ours: Resources) -> bool {
        ours.registers > self.nvidia.registers
    }

    fn spills_more(&self, ours: Resources) -> bool {
        ours.spilled > self.plain.spilled
    }

    fn stays_lean(&self, ours: Resources) -> bool {
        ours.registers <= self.plain.registers.max(FULL_OCCUPANCY)
    }
}

pub(super) fn add_rows(bench: &mut Bench, runs: &[Runs]) {
    let figures: Vec<_> = runs.par_iter().map(Figures::of).collect();
    let all = figures.len();
    type Test = fn(&Figures, Resources) -> bool;
    // Last comes, by entry, whether the bar is enforced. One that has never held is only shown as missed.
    let measures: [(&str, Test, _, _, _); 3] = [
        ("kernels with more registers than NVIDIA's mode", Figures::is_above_nvidia, "none", 0..=0, [false, false]),
        ("kernels with new spills", Figures::spills_more, "none", 0..=0, [true, true]),
        (
            "kernels within max(plain, 32) registers",
            Figures::stays_lean,
            "at least half",
            all.div_ceil(2)..=all,
            [true, false],
        ),
    ];
    for (measure, test, bar, allowed, is_enforced) in measures {
        let nvidia = figures.iter().filter(|kernel| test(kernel, kernel.nvidia)).count();
        for (index, entry) in ENTRIES.iter().enumerate() {
            let count = |mode: usize| figures.iter().filter(|kernel| test(kernel, kernel.checked[index][mode])).count();
            let counts = [count(0), count(1)];
            let measured = format!("{} of {all} ({}: {})", counts[0], MODES[1], counts[1]);
            let row = Row::new(format!("{measure}, {entry}"), bar).beside(format!("`-sanitize=memcheck` {nvidia}"));
            let row = row.counted(measured, counts.iter().all(|count| allowed.contains(count)));
            bench.rows.push(Row { is_enforced: is_enforced[index], ..row });
        }
    }

    let head = ["kernel", "plain", "NVIDIA's", "launched, abort", "launched, recover", "own, abort", "own, recover"];
    let mut table = Table::new("registers", &head);
    let cell = |&Resources { registers, spilled }| match spilled {
        0 => registers.to_string(),
        _ => format!("{registers} + {spilled} B"),
    };
    for Figures { kernel, plain, nvidia, checked } in &figures {
        let cells = [plain, nvidia].into_iter().chain(checked.as_flattened()).map(cell);
        table.lines.push([(*kernel).into()].into_iter().chain(cells).collect());
    }
    bench.details.push(table);
}
