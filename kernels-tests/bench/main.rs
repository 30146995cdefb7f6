//! What the checks cost on ten usual kernels: executed instructions on the CPU device, and time on a GPU.

mod measure;
mod workloads;

use std::error::Error;
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use ptxsan::{Checks, DeviceChoice, Options};

use crate::measure::{Cost, Variant, measure};

type Result<T> = std::result::Result<T, Box<dyn Error>>;

/// The most instructions that `inline` may execute for each plain one, as a geometric mean.
const MOST_INLINE_RATIO: f64 = 2.0;
/// The most that `inline` may add, as a share of what `calls` adds.
const MOST_SHARE_OF_CALLS: f64 = 1.0 / 3.0;

/// Measures what ptxsan's checks cost. Fails if a result is wrong, or if the instruction counts miss their bars.
#[derive(Parser)]
#[command(bin_name = "cargo xtask bench")]
struct Arguments {
    /// The CPU device counts instructions, and a GPU is timed.
    #[arg(long, default_value = "cpu", value_parser = ["cpu", "gpu"])]
    device: String,
    /// Run only these, and leave out the bars.
    #[arg(value_parser = PossibleValuesParser::new(workloads::ALL.map(|(name, _)| name)))]
    kernels: Vec<String>,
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

fn run(Arguments { device, kernels }: &Arguments) -> Result<()> {
    let on_gpu = device == "gpu";
    let options = Options::default().device(if on_gpu { DeviceChoice::Gpu } else { DeviceChoice::Cpu });
    let variant = |checks, recover| Variant::load(&options.clone().checks(checks).recover(recover));
    let variants = [
        variant(Checks::None, false)?,
        variant(Checks::Calls, false)?,
        variant(Checks::Inline, false)?,
        variant(Checks::Calls, true)?,
        variant(Checks::Inline, true)?,
    ];
    let mut rows = Vec::new();
    for (name, make) in workloads::ALL {
        if kernels.is_empty() || kernels.iter().any(|kernel| kernel == name) {
            let costs = measure(name, &make(on_gpu), &variants);
            rows.push((name, costs.map_err(|error| format!("{name}: {error}"))?));
        }
    }

    let unit = if on_gpu { "kernel time in microseconds" } else { "executed instructions" };
    let mut missed = false;
    for (mode, columns) in [("abort", [0, 1, 2]), ("recover", [0, 3, 4])] {
        println!("\n{}, {mode} mode: {unit}, and registers for sm_90\n", variants[0].device.name());
        let [calls, inline] = table(rows.iter().map(|(name, costs)| (*name, columns.map(|column| costs[column]))));
        if !on_gpu && kernels.is_empty() {
            println!();
            missed |= !bar("inline / none", inline, MOST_INLINE_RATIO);
            missed |= !bar("added by inline / added by calls", (inline - 1.0) / (calls - 1.0), MOST_SHARE_OF_CALLS);
        }
    }
    if missed { Err("a bar was missed".into()) } else { Ok(()) }
}

/// Prints the costs of `none`, `calls` and `inline` as Markdown, and gives the geometric means of the two ratios.
fn table<'a>(rows: impl ExactSizeIterator<Item = (&'a str, [Cost; 3])>) -> [f64; 2] {
    let print = |name: &str, cells: [String; 6]| {
        println!("| {name:14} |{}", cells.map(|cell| format!(" {cell:>13} |")).concat());
    };
    print("kernel", ["none", "calls", "inline", "calls / none", "inline / none", "registers"].map(String::from));
    print("---", ["---:"; 6].map(String::from));
    let (count, mut means) = (rows.len() as f64, [1.0; 2]);
    for (name, costs) in rows {
        let ratios = [1, 2].map(|column| costs[column].amount / costs[0].amount);
        means = [0, 1].map(|column| means[column] * ratios[column].powf(1.0 / count));
        let [none, calls, inline] = costs.map(|cost| format!("{:.0}", cost.amount));
        let registers = costs.map(|cost| cost.registers.map_or("-".into(), |count| count.to_string())).join(" / ");
        print(name, [none, calls, inline, format!("{:.2}", ratios[0]), format!("{:.2}", ratios[1]), registers]);
    }
    let [calls, inline] = means.map(|mean| format!("{mean:.2}"));
    print("geometric mean", ["", "", "", &calls, &inline, ""].map(String::from));
    means
}

fn bar(name: &str, measured: f64, most: f64) -> bool {
    // A share is negative or not a number when `calls` adds nothing, which means that nothing was checked.
    let met = (0.0..=most).contains(&measured);
    println!("{name}: {measured:.3}, at most {most:.3}: {}", if met { "met" } else { "MISSED" });
    met
}
