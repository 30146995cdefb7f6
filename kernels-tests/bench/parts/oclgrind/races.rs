//! What finding races costs: whole processes, beside `--tool memcheck` and `oclgrind --data-races`.

use std::process::Command;

use ptxsan_test_toolkit::{nvcc, repository};

use super::{Case, KERNELS, Programs, RUNS, on_cores};
use crate::table::{Row, Table, geometric_mean};
use crate::{Bench, Result};

const MOST_TIME: f64 = 3.0;
const LEAST_SPEED: f64 = 50.0;
const MOST_MEMORY: f64 = 4.0;
/// Of time or memory, for ten times the work.
const MOST_GROWTH: f64 = 15.0;

/// Of a process and its children.
#[derive(Clone, Copy)]
struct Usage {
    seconds: f64,
    /// The most that was resident.
    bytes: f64,
}

/// Gives the id of a child that runs `command`. A process starts with its parent's peak of memory, so a shell forks it.
fn spawn_small(command: &Command) -> Result<i32> {
    let mut shell = Command::new("sh");
    shell.args(["-c", r#""$@" > /dev/null 2>&1 & exec echo $!"#, "sh"]);
    shell.arg(command.get_program()).args(command.get_args()).env_remove("PTXSAN_OPTIONS");
    // SAFETY: the call takes no pointer. It makes us the parent of what the shell leaves running.
    unsafe { libc::prctl(libc::PR_SET_CHILD_SUBREAPER, 1) };
    Ok(super::output(&mut shell)?.trim().parse()?)
}

/// The least of some runs.
fn usage(command: &Command, runs: usize) -> Result<Usage> {
    (0..runs).try_fold(Usage { seconds: f64::INFINITY, bytes: f64::INFINITY }, |least, _| {
        let child = spawn_small(command)?;
        // SAFETY: zeros are a valid `rusage`, and the call only fills it and the status in.
        let (status, used) = unsafe {
            let (mut status, mut used) = (-1, std::mem::zeroed::<libc::rusage>());
            libc::wait4(child, &mut status, 0, &mut used);
            (status, used)
        };
        let seconds: f64 =
            [used.ru_utime, used.ru_stime].iter().map(|it| it.tv_sec as f64 + it.tv_usec as f64 / 1e6).sum();
        let own = Usage { seconds: least.seconds.min(seconds), bytes: least.bytes.min(1024.0 * used.ru_maxrss as f64) };
        if status == 0 { Ok(own) } else { Err(format!("{command:?} failed").into()) }
    })
}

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
    let head = ["kernel", "memcheck", "all tools", "time", "memory over the bytes touched", "Oclgrind / ptxsan"];
    let (mut table, [mut times, mut memories, mut speeds]) = (Table::new("races", &head), [const { Vec::new() }; 3]);
    for (name, is_square, size) in KERNELS {
        let (case, larger) = (Case { name, is_square, size }, Case { name, is_square, size: 4 * size });
        let (plain, all) = (with("memcheck", larger)?, with("all", larger)?);
        let speed = has_oclgrind.then(|| -> Result<f64> {
            let theirs = on_cores(false, || usage(programs.oclgrind(case, false)?.arg("--data-races"), 1))?;
            Ok(theirs.seconds / with("all", case)?.seconds)
        });
        let (time, speed) = (all.seconds / plain.seconds, speed.transpose()?);
        let memory = (all.bytes - plain.bytes).max(0.0) / (4.0 * arrays(case) * f64::from(larger.elements()));
        times.push(time);
        memories.push(memory);
        speeds.extend(speed);
        let [plain, all] = [plain, all].map(|it| format!("{:.0} ms", 1e3 * it.seconds));
        let speed = speed.map_or("not installed".into(), |speed| format!("{speed:.0}x"));
        table.lines.push(vec![name.into(), plain, all, format!("{time:.1}x"), format!("{memory:.1}x"), speed]);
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
