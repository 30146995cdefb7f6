//! Executed instructions, checked over plain.

use super::{MODES, Run, Runs};
use crate::Bench;
use crate::table::{Row, Table, geometric_mean};

const MOST: f64 = 1.35;

pub(super) fn add_rows(bench: &mut Bench, runs: &[Runs]) {
    let ratio = |runs: &Runs, run: &Run| run.instructions as f64 / runs.plain.instructions as f64;
    for (index, mode) in MODES.iter().enumerate() {
        let inline = geometric_mean(runs.iter().map(|runs| ratio(runs, &runs.inline[index])));
        let calls: Option<Vec<_>> = runs.iter().map(|runs| Some(ratio(runs, &runs.calls.as_ref()?[index]))).collect();
        let calls = calls.map(|ratios| geometric_mean(ratios.into_iter()));
        let row = Row::new(format!("executed instructions, {mode} mode"), format!("at most {MOST}x"));
        // If `calls` adds nothing, then nothing was checked.
        let row = row.counted(format!("{inline:.2}x"), inline <= MOST && calls.is_none_or(|calls| calls > MOST));
        bench.rows.push(row.beside(calls.map(|calls| format!("`--checks calls` {calls:.2}x")).unwrap_or_default()));
    }

    let head = ["kernel", "plain", "abort", "recover", "calls, abort", "calls, recover", "launched"];
    let mut table = Table::new("instructions", &head);
    for runs in runs {
        let mut line = vec![runs.kernel.name.into(), runs.plain.instructions.to_string()];
        line.extend(
            runs.inline.iter().chain(runs.calls.iter().flatten()).map(|run| format!("{:.2}x", ratio(runs, run))),
        );
        line.resize(head.len() - 1, String::new());
        line.push(runs.inline[0].entry.split_once('$').map_or("own", |(_, variant)| variant).replace('$', ", "));
        table.lines.push(line);
    }
    bench.details.push(table);
}
