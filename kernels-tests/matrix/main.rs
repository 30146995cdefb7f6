//! The detection matrix: every space, fault, access and route that go together, each case with a correct twin.
//!
//! docs/detection.md is both its output and what it expects, so no miss can go unlisted, and no entry can go stale.

mod allocators;
mod batch;
mod cases;
mod ours;
mod program;
mod source;
mod tables;
mod theirs;

use std::collections::BTreeMap;
use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::{Parser, Subcommand};
use ptxsan_test_toolkit::{Build, Table, repository, with_section};
use rayon::prelude::*;

use crate::batch::Batch;
use crate::cases::{Fault, Kernel, Space};
use crate::ours::Ptxsan;
use crate::tables::Verdict;

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

const PAGE: &str = include_str!("../../docs/detection.md");

/// Runs the detection matrix. Fails on a false or wrong report, or if the result is not that in docs/detection.md.
#[derive(Parser)]
#[command(bin_name = "cargo xtask matrix")]
struct Arguments {
    #[arg(long, default_value = "cpu", value_parser = ["cpu", "gpu"])]
    device: String,
    /// Run only this space.
    #[arg(long)]
    space: Vec<Space>,
    /// Put the tables into docs/detection.md.
    #[arg(long, conflicts_with = "space")]
    write: bool,
    /// Also run the optimized cases under compute-sanitizer, if it is installed.
    #[arg(long)]
    compare: bool,
    /// Also have ptxas assemble each checked module.
    #[arg(long)]
    assemble: bool,
    /// The command to test. `cargo xtask matrix` builds it.
    #[arg(long, default_value = "ptxsan", hide = true)]
    ptxsan: PathBuf,
    /// Only write the PTX into this folder, for a machine with no nvcc.
    #[arg(long, hide = true)]
    prebuild: Option<PathBuf>,
    #[command(subcommand)]
    inner: Option<Inner>,
}

#[derive(Subcommand)]
enum Inner {
    #[command(hide = true)]
    Program(program::Program),
}

fn main() -> ExitCode {
    match run(&Arguments::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("error: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(arguments: &Arguments) -> Result<()> {
    if let Some(Inner::Program(program)) = &arguments.inner {
        return program.run();
    }
    let spaces = if arguments.space.is_empty() { Space::ALL } else { &arguments.space };
    let pairs = || spaces.iter().flat_map(|&space| Build::ALL.map(|build| (space, build)));
    let key = |(space, build)| (source::object(space), build);
    let modules: BTreeMap<_, _> = pairs().map(|pair| (key(pair), pair)).collect();
    let compile = |(key, &(space, build))| Ok((key, source::ptx(space, build)?));
    let ptx: BTreeMap<_, _> = modules.par_iter().map(compile).collect::<Result<_>>()?;
    let twins = pairs().map(|(space, build)| Batch {
        space,
        build,
        ptx: &ptx[&key((space, build))],
        fault: None,
        kernels: 0..space.kernels().len(),
    });
    let twins: Vec<_> = twins.collect();
    if let Some(folder) = &arguments.prebuild {
        let copy = |batch: &Batch| fs::copy(batch.ptx, source::place_in(folder, batch.space, batch.build)).map(drop);
        return Ok(twins.iter().try_for_each(copy)?);
    }

    let ptxsan = Ptxsan { command: &arguments.ptxsan, device: &arguments.device };
    let (_, mut failures) = run_all(&twins, |batch| ptxsan.run_twins(batch, arguments.assemble).map(|()| Vec::new()));
    let faulty = twins
        .iter()
        .flat_map(|batch| batch.space.faults().into_iter().map(|fault| Batch { fault: Some(fault), ..batch.clone() }));
    let faulty: Vec<_> = faulty.collect();
    let (verdicts, failed) = run_all(&faulty, |batch| ptxsan.run_faults(batch, true));
    let (aborted, failed_to_abort) =
        run_all(&sample_for_abort_mode(&verdicts, &faulty), |batch| ptxsan.run_faults(batch, false));
    let lost = aborted.iter().filter(|case| !case.is_found);
    let lost = lost.map(|case| {
        format!("{}, {}, {}: missed in abort mode", case.space.name(), case.fault.name(), case.kernel.name())
    });
    failures.extend(failed.into_iter().chain(failed_to_abort).chain(lost));

    let tables = tables::ours(&verdicts);
    tables.iter().for_each(|table| println!("{table}"));
    let found = verdicts.iter().filter(|verdict| verdict.is_found).count();
    let total = format!("ptxsan finds {found} of the {} faulty cases.\n", verdicts.len());
    println!("{total}{} ran again in abort mode.", aborted.len());
    if arguments.compare {
        compare(&verdicts, faulty);
    }
    failures.iter().for_each(|failure| eprintln!("FAILED {failure}\n"));
    match failures.len() {
        0 => check_or_write_page(arguments, &tables, &total),
        count => Err(format!("{count} batches failed").into()),
    }
}

/// The verdicts of the batches that ran as they should, and what went wrong with the others.
fn run_all(
    batches: &[Batch],
    run: impl Fn(Batch) -> Result<Vec<(Kernel, bool)>> + Sync,
) -> (Vec<Verdict>, Vec<String>) {
    let outcomes: Vec<_> = batches.par_iter().with_max_len(1).map(|batch| run(batch.clone())).collect();
    let (mut verdicts, mut failures) = (Vec::new(), Vec::new());
    for (&Batch { space, build, fault, .. }, outcome) in batches.iter().zip(outcomes) {
        match (outcome, fault) {
            (Err(why), _) => failures.push(format!(
                "{}, {}, {}: {why}",
                space.name(),
                fault.map_or("twins".into(), Fault::name),
                build.flag()
            )),
            (Ok(found), Some(fault)) => {
                verdicts.extend(found.into_iter().map(|(kernel, is_found)| Verdict {
                    space,
                    fault,
                    kernel,
                    build,
                    is_found,
                }));
            }
            (Ok(_), None) => {}
        }
    }
    (verdicts, failures)
}

/// An abort ends its process, so each space runs just one of the optimized cases that were found. They take turns.
fn sample_for_abort_mode<'a>(verdicts: &[Verdict], batches: &[Batch<'a>]) -> Vec<Batch<'a>> {
    const STRIDE: usize = 37;
    let pick = |(turn, &space): (usize, &Space)| {
        let found =
            verdicts.iter().filter(|case| case.is_found && case.space == space && case.build == Build::LineInfo);
        let case = found.cycle().nth(STRIDE * turn)?;
        let batch = batches
            .iter()
            .find(|batch| (batch.space, batch.fault, batch.build) == (space, Some(case.fault), case.build))?;
        let at = space.kernels().iter().position(|kernel| *kernel == case.kernel)?;
        Some(Batch { kernels: at..at + 1, ..batch.clone() })
    };
    Space::ALL.iter().enumerate().filter_map(pick).collect()
}

/// What compute-sanitizer does is shown, and fails nothing.
fn compare(ours: &[Verdict], mut batches: Vec<Batch>) {
    if !theirs::is_installed() {
        return println!("compute-sanitizer is not installed, so there is nothing to compare with.");
    }
    batches.retain(|batch| batch.build == Build::LineInfo);
    let (verdicts, failures) = run_all(&batches, theirs::run_faults);
    println!("\n{}", tables::side_by_side(ours, &verdicts));
    failures.iter().for_each(|failure| println!("not compared: {failure}"));
}

fn check_or_write_page(arguments: &Arguments, tables: &[Table; 4], total: &str) -> Result<()> {
    let put = |page: String, table: &Table| with_section(&page, table.name, &table.to_string());
    let page = tables.iter().fold(with_section(PAGE, "total", total), put);
    if arguments.write {
        return Ok(fs::write(repository().join("docs/detection.md"), page)?);
    }
    // A part of the matrix has its own sums, but its spaces' lines and misses must be on the page.
    let squeezed = |text: &str| text.replace(' ', "");
    let is_on_page = |line: &Vec<String>| squeezed(PAGE).contains(&squeezed(&format!("|{}|", line.join("|"))));
    let [spaces, _, _, misses] = tables;
    let is_fresh = if arguments.space.is_empty() {
        page == PAGE
    } else {
        spaces.lines.iter().chain(&misses.lines).all(is_on_page)
    };
    if is_fresh {
        Ok(())
    } else {
        Err("docs/detection.md says otherwise; if this is right, run `cargo xtask matrix --write`".into())
    }
}
