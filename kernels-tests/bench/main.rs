//! What ptxsan costs, as one table of ratios. Each part measures both sides of its own rows.

mod parts;
mod table;
mod unaided;
mod workload;
mod workloads;

use std::error::Error;
use std::fs;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use ptxsan_test_toolkit::{repository, with_section};

use crate::table::{Row, Table};

type Result<T> = std::result::Result<T, Box<dyn Error + Send + Sync>>;

/// Measures what ptxsan costs. Fails if a result is wrong or a count misses its bar; a time never fails it.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    /// With a GPU, its rows are measured too.
    #[arg(long, default_value = "cpu", value_parser = ["cpu", "gpu"])]
    device: String,
    /// Time nothing. What is left is the same on every machine, and needs no optimized build.
    #[arg(long)]
    counts: bool,
    /// Also print the figures of each kernel.
    #[arg(long)]
    each: bool,
    /// Run only this kernel, and enforce no bar. Implies --each.
    #[arg(long, value_parser = PossibleValuesParser::new(workloads::ALL.iter().map(|kernel| kernel.name)))]
    kernel: Vec<String>,
    /// Leave out `--checks calls`, which takes most of the time.
    #[arg(long)]
    without_calls: bool,
    /// On a GPU, leave out compute-sanitizer, which takes most of the time.
    #[arg(long)]
    without_compute_sanitizer: bool,
    /// Put the tables into docs/performance.md.
    #[arg(long, conflicts_with_all = ["kernel", "parts", "without_calls", "without_compute_sanitizer"])]
    write: bool,
    /// Run only these.
    #[arg(value_parser = PossibleValuesParser::new(parts::ALL.iter().map(|(name, _)| name)))]
    parts: Vec<String>,
    /// The command to measure. `cargo xtask bench` builds it.
    #[arg(long, default_value = "ptxsan", hide = true)]
    ptxsan: PathBuf,
    #[command(flatten)]
    unaided: unaided::Arguments,
}

/// What a part is told, and where it leaves its findings.
struct Bench {
    kernels: Vec<&'static workloads::Kernel>,
    has_gpu: bool,
    /// False under `--counts`. A part then leaves out its timed rows.
    takes_times: bool,
    runs_calls: bool,
    runs_compute_sanitizer: bool,
    /// The `ptxsan` command, from the same build as this program.
    command: PathBuf,
    rows: Vec<Row>,
    /// The figures behind the rows.
    details: Vec<Table>,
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
    let is_among = |names: &[String], name: &str| names.is_empty() || names.iter().any(|wanted| wanted == name);
    let kernels: Vec<_> = workloads::ALL.iter().filter(|kernel| is_among(&arguments.kernel, kernel.name)).collect();
    if let Some(done) = arguments.unaided.run(&kernels) {
        return done;
    }
    let mut bench = Bench {
        kernels,
        has_gpu: arguments.device == "gpu",
        takes_times: !arguments.counts,
        runs_calls: !arguments.without_calls,
        runs_compute_sanitizer: !arguments.without_compute_sanitizer,
        command: arguments.ptxsan.clone(),
        rows: Vec::new(),
        details: Vec::new(),
    };
    for (name, measure) in parts::ALL.iter().filter(|(name, _)| is_among(&arguments.parts, name)) {
        measure(&mut bench).map_err(|error| format!("{name}: {error}"))?;
    }

    let (ratios, has_every_kernel) = (table::ratios(&bench.rows), arguments.kernel.is_empty());
    if arguments.each || !has_every_kernel {
        bench.details.iter().for_each(|table| println!("{}:\n\n{table}", table.name));
    }
    print!("{ratios}");
    if arguments.write {
        let page = repository().join("docs/performance.md");
        let put = |text: String, table: &Table| with_section(&text, table.name, &table.to_string());
        fs::write(&page, bench.details.iter().chain([&ratios]).fold(fs::read_to_string(&page)?, put))?;
    }
    match bench.rows.iter().find(|row| has_every_kernel && row.is_enforced && row.is_met == Some(false)) {
        Some(row) => Err(format!("a bar was missed: {}", row.measure).into()),
        None => Ok(()),
    }
}
