//! What the driver must compile. This program runs its kernels under `ptxsan run`, which writes each module that it
//! hands over, and ptxas stands in for the driver.

use std::process::Command;
use std::{env, fs};

use ptxsan_test_toolkit::{assembling_time, nvcc, nvcc_ptx, prebuilt, repository};

use crate::table::{Row, Table};
use crate::workloads::{Kernel, Source};
use crate::{Bench, Result};

const ARCHITECTURE: &str = "sm_90";
const MOST: f64 = 3.0;
/// The modules that have several kernels.
const SOURCES: [(&str, Source); 2] = [("bench.cu", Source::Usual), ("CUB", Source::Cub)];
/// Here CUB divides its temporary storage itself, so some pointers lead into the middle of an allocation.
const PROGRAM: &str = "kernels-tests/corpus/clean/cub_scan_sort_reduce.cu";

pub fn measure(bench: &mut Bench) -> Result<()> {
    let (mut needed, mut needless, mut idle, mut for_graphs) = (0, 0, 0, 0);
    let takes_times = bench.takes_times && prebuilt().is_none();
    let mut table = Table::new("compiling", &["kernel", "entry", "PTX, KB", "has the exact check", "ptxas, ms"]);
    for (name, source) in SOURCES {
        let kernels: Vec<_> = bench.kernels.iter().copied().filter(|kernel| kernel.source == source).collect();
        if kernels.is_empty() {
            continue;
        }
        let (some, plain) = (Vec::from_iter(kernels.iter().copied().step_by(2)), source.ptx());
        let modules = handed_over(bench, &some, false)?;
        let is_launched = |entry: &&str| some.iter().any(|kernel| kernel.symbol(&plain) == kernel_and_form(entry).0);
        needed += modules.iter().flat_map(|ptx| entries(ptx)).filter(is_launched).count();
        needless += modules.iter().flat_map(|ptx| entries(ptx)).filter(|entry| !is_launched(entry)).count();
        idle += entries(&plain).count() - some.len();
        for_graphs += handed_over(bench, &some, true)?.iter().filter(|ptx| !modules.contains(ptx)).count();

        if takes_times {
            let (mut total, mut lines) = (0.0, Vec::new());
            for ptx in handed_over(bench, &kernels, false)? {
                let ((symbol, form), seconds) = (kernel_and_form(entries(&ptx).next().unwrap_or_default()), time(&ptx));
                let kernel = kernels.iter().find(|it| it.symbol(&plain) == symbol).map_or(symbol, |it| it.name);
                let has_runtime = if ptx.contains("__asan_check") { "yes" } else { "no" };
                let [size, time] = [ptx.len() as f64 / 1e3, seconds * 1e3].map(|figure| format!("{figure:.0}"));
                lines.push(vec![kernel.into(), form.replace('$', ", "), size, has_runtime.into(), time]);
                total += seconds;
            }
            lines.sort();
            table.lines.extend(lines);
            bench.rows.push(time_row(name, total, &plain));
        }
    }
    if takes_times {
        let (source, flags) = (repository().join(PROGRAM), ["-arch=sm_80", "-lineinfo"]);
        let total = dumped_by(bench, &Command::new(nvcc(&source, &flags)))?.iter().map(|ptx| time(ptx)).sum();
        bench.rows.push(time_row("a CUB program", total, &nvcc_ptx(&source, &flags)));
    }
    let row = Row::new("entries compiled for kernels that are never launched", "none");
    // A run that hands nothing over shows nothing.
    let row = row.counted(needless.to_string(), needless == 0 && needed > 0);
    bench.rows.push(row.beside(format!("{idle} such kernels; {needed} entries for the others")));
    let row = Row::new("further entries compiled where those launches are in graphs", "none");
    bench.rows.push(row.counted(for_graphs.to_string(), for_graphs == 0));
    bench.details.extend((!table.lines.is_empty()).then_some(table));
    Ok(())
}

fn time(ptx: &str) -> f64 {
    assembling_time(ptx, ARCHITECTURE).as_secs_f64()
}

fn time_row(name: &str, seconds: f64, plain: &str) -> Row {
    let row = Row::new(format!("ptxas's time for a run over the plain module, {name}"), format!("at most {MOST}x"));
    let plain = time(plain);
    row.timed(format!("{:.1}x", seconds / plain), seconds / plain <= MOST).beside(format!("plain: {plain:.2} s"))
}

fn entries(ptx: &str) -> impl Iterator<Item = &str> {
    ptx.split(".entry ").skip(1).filter_map(|rest| rest.split('(').next())
}

fn kernel_and_form(entry: &str) -> (&str, &str) {
    entry.split_once('$').unwrap_or((entry, "own"))
}

/// The checked modules of a run that launches each of `kernels` once.
fn handed_over(bench: &Bench, kernels: &[&Kernel], in_graphs: bool) -> Result<Vec<String>> {
    let mut own = Command::new(env::current_exe()?);
    own.args(in_graphs.then_some("--in-graphs"));
    dumped_by(bench, own.arg("--once").args(kernels.iter().map(|kernel| format!("--kernel={}", kernel.name))))
}

fn dumped_by(bench: &Bench, program: &Command) -> Result<Vec<String>> {
    let folder = tempfile::tempdir()?;
    let mut command = Command::new(&bench.command);
    command.args(["run", "--device=cpu", "--tool=memcheck", "--dump-ptx"]).arg(folder.path());
    command.arg("--").arg(program.get_program()).args(program.get_args()).env_remove("CUDA_MODULE_LOADING");
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!("{command:?} failed:\n{}", String::from_utf8_lossy(&output.stderr)).into());
    }
    folder.path().read_dir()?.map(|file| Ok(fs::read_to_string(file?.path())?)).collect()
}
