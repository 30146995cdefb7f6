//! What finding races and unwritten values costs: whole processes, beside `--tool memcheck` and `oclgrind --data-races`.

use std::process::Command;

use ptxsan_test_toolkit::{nvcc, repository};

use super::usage::{Usage, usage};
use super::{Case, KERNELS, Programs, RUNS, on_cores};
use crate::table::{Row, Table, geometric_mean};
use crate::{Bench, Result};

const MOST_TIME: f64 = 3.0;
const MOST_TIME_OF_ALL: f64 = 4.0;
const LEAST_SPEED: f64 = 50.0;
const MOST_MEMORY: f64 = 4.0;
/// Of time or memory, for ten times the work.
const MOST_GROWTH: f64 = 15.0;

/// How many of its three arrays a kernel touches. A reduction's output is too small to count.
fn arrays(case: Case) -> f64 {
    match case.name {
        "collatz" => 1.0,
        "reduction" | "histogram" => 2.0,
        _ => 3.0,
    }
}

fn growth(name: &str, [small, large]: [Usage; 2]) -> Row {
    let (time, memory) = (large.seconds / small.seconds, large.bytes / small.bytes);
    let row = Row::new(format!("finding races in ten times as many {name}"), format!("at most {MOST_GROWTH}x"));
    row.timed(format!("{time:.1}x the time, {memory:.1}x the memory"), time.max(memory) <= MOST_GROWTH)
}

pub(super) fn add_rows(bench: &mut Bench, programs: &Programs, has_oclgrind: bool) -> Result<()> {
    let with = |tool: &str, case| on_cores(false, || usage(&programs.ptxsan(case, tool), RUNS));
    let head =
        ["kernel", "memcheck", "races", "initcheck", "all", "memory, races", "memory, initcheck", "Oclgrind / ptxsan"];
    let (mut table, [mut times, mut memories, mut speeds]) = (Table::new("races", &head), [const { Vec::new() }; 3]);
    let (mut of_all, mut of_shadows) = (Vec::new(), Vec::new());
    for (name, is_square, size) in KERNELS {
        let (case, larger) = (Case { name, is_square, size }, Case { name, is_square, size: 4 * size });
        let [plain, races, values, all] =
            ["memcheck", "racecheck,synccheck", "initcheck", "all"].map(|tool| with(tool, larger));
        let (plain, races, values, all) = (plain?, races?, values?, all?);
        let speed = has_oclgrind.then(|| -> Result<f64> {
            let theirs = on_cores(false, || usage(programs.oclgrind(case, false)?.arg("--data-races"), 1))?;
            Ok(theirs.seconds / with("all", case)?.seconds)
        });
        let speed = speed.transpose()?;
        let [time, time_of_values, time_of_all] = [races, values, all].map(|it| it.seconds / plain.seconds);
        let touched = 4.0 * arrays(case) * f64::from(larger.elements());
        let [memory, shadows] = [races, values].map(|it| (it.bytes - plain.bytes).max(0.0) / touched);
        for (list, figure) in
            [(&mut times, time), (&mut memories, memory), (&mut of_all, time_of_all), (&mut of_shadows, shadows)]
        {
            list.push(figure);
        }
        speeds.extend(speed);
        let ratios = [time, time_of_values, time_of_all, memory, shadows].map(|ratio| format!("{ratio:.1}x"));
        let speed = speed.map_or("not installed".into(), |speed| format!("{speed:.0}x"));
        table.lines.push([&[name.into(), format!("{:.0} ms", 1e3 * plain.seconds)], &ratios[..], &[speed]].concat());
    }
    let (mean, most) =
        (|all: &[f64]| geometric_mean(all.iter().copied()), |all: &[f64]| all.iter().copied().fold(0.0, f64::max));
    let time = Row::new("finding races: processor time over memcheck's", format!("at most {MOST_TIME}x"));
    bench.rows.push(time.timed(format!("{:.1}x, worst {:.1}x", mean(&times), most(&times)), mean(&times) <= MOST_TIME));
    let speed = Row::new("finding races: speed over `oclgrind --data-races`", format!("at least {LEAST_SPEED}x"));
    bench.rows.push(match speeds.iter().copied().reduce(f64::min) {
        Some(least) => speed.timed(format!("{:.0}x, least {least:.0}x", mean(&speeds)), least >= LEAST_SPEED),
        None => speed.needs("oclgrind"),
    });
    let memory = Row::new("finding races: memory over the bytes touched", format!("at most {MOST_MEMORY}x"));
    bench.rows.push(memory.timed(format!("worst {:.1}x", most(&memories)), most(&memories) <= MOST_MEMORY));

    let time = Row::new("all tools: processor time over memcheck's", format!("at most {MOST_TIME_OF_ALL}x"));
    bench.rows.push(
        time.timed(format!("{:.1}x, worst {:.1}x", mean(&of_all), most(&of_all)), mean(&of_all) <= MOST_TIME_OF_ALL),
    );
    let memory = Row::new("unwritten values: memory over the bytes touched", "at most 1x");
    bench.rows.push(memory.timed(format!("worst {:.1}x", most(&of_shadows)), most(&of_shadows) <= 1.0));

    let saxpy = |size| with("all", Case { name: "saxpy", is_square: false, size });
    bench.rows.push(growth("threads, from a million", [saxpy(1 << 20)?, saxpy(10 << 20)?]));
    let program = nvcc(&repository().join("kernels-tests/bench/parts/oclgrind/launches.cu"), &["-arch=sm_80"]);
    let launches = |count| {
        let mut command = Command::new(&programs.ptxsan);
        command.args(["run", "--device=cpu"]).arg(&program).arg(count);
        on_cores(false, || usage(&command, 2))
    };
    bench.rows.push(growth("launches, to 100,000", [launches("10000")?, launches("100000")?]));
    bench.details.push(table);
    Ok(())
}
