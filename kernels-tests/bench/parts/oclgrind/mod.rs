//! The CPU device beside Oclgrind and scalar C: whole processes, on the same kernels.
//!
//! Every kernel takes an output of zeros, two inputs of 2s and 5s, and a size.

pub mod compiled;
mod races;
mod usage;

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::Instant;

use ptxsan_test_toolkit::{nvcc, repository};

use crate::table::{Row, Table, geometric_mean};
use crate::{Bench, Result};

/// The name, whether the size is the side of a square, and the size beside Oclgrind.
const KERNELS: [(&str, bool, u32); 8] = [
    ("matmul", true, 128),
    ("matmul_tiled", true, 128),
    ("saxpy", false, 1 << 20),
    ("stencil", true, 1024),
    ("reduction", false, 1 << 18),
    ("gather", false, 1 << 20),
    ("histogram", false, 1 << 19),
    ("collatz", false, 1 << 15),
];

/// Each time but Oclgrind's, which takes seconds, is the least of this many.
const RUNS: usize = 5;
const BAR: f64 = 100.0;
/// The share of each further core that scaling must get.
const EFFICIENCY: f64 = 0.5;

#[derive(Clone, Copy)]
struct Case {
    name: &'static str,
    is_square: bool,
    size: u32,
}

impl Case {
    fn elements(self) -> u32 {
        if self.is_square { self.size * self.size } else { self.size }
    }

    /// Threads in the grid, and in a block.
    fn shape(self) -> ([u32; 2], [u32; 2]) {
        if self.is_square { ([self.size; 2], [16; 2]) } else { ([self.size, 1], [256, 1]) }
    }

    fn counts(self) -> bool {
        matches!(self.name, "histogram" | "collatz")
    }
}

struct Programs {
    ptxsan: PathBuf,
    source: PathBuf,
    ptx: PathBuf,
    folder: tempfile::TempDir,
}

impl Programs {
    fn build(ptxsan: &Path) -> Result<Self> {
        let (here, folder) = (repository().join("kernels-tests/bench/parts/oclgrind"), tempfile::tempdir()?);
        let flags = ["-O2", "-fno-tree-vectorize", "-o"];
        output(Command::new("cc").args(flags).arg(folder.path().join("scalar")).arg(here.join("scalar.c")))?;
        let source = here.join("kernels.cu");
        Ok(Self { ptxsan: ptxsan.into(), ptx: nvcc(&source, &["-ptx", "-arch=sm_80", "-lineinfo"]), source, folder })
    }

    fn ptxsan(&self, case: Case, tool: &str) -> Command {
        let (([x, y], [i, j]), elements) = (case.shape(), case.elements());
        let mut command = Command::new(&self.ptxsan);
        command.env_remove("PTXSAN_OPTIONS").arg("launch").arg(&self.ptx).args([
            "--device=cpu",
            "--tool",
            tool,
            "--kernel",
            case.name,
        ]);
        command.args([format!("--grid={},{}", x / i, y / j), format!("--block={i},{j}")]);
        command
            .args([0, 2, 5].map(|value| format!("--arg=f32[{elements}]={value}")))
            .arg(format!("--arg=i32:{}", case.size));
        command
    }

    fn scalar(&self, case: Case) -> Command {
        let mut command = Command::new(self.folder.path().join("scalar"));
        command.arg(case.name).args([case.size, case.elements()].map(|number| number.to_string()));
        command
    }

    fn oclgrind(&self, case: Case, prints: bool) -> Result<Command> {
        let (([x, y], [i, j]), bytes) = (case.shape(), 4 * case.elements());
        let (source, name, dump) = (self.source.display(), case.name, if prints { " dump" } else { "" });
        let buffers = format!("<size={bytes} fill=0{dump}>\n<size={bytes} fill=2>\n<size={bytes} fill=5>");
        let path = self.folder.path().join("kernel.sim");
        fs::write(&path, format!("{source}\n{name}\n{x} {y} 1\n{i} {j} 1\n{buffers}\n<size=4>\n{}\n", case.size))?;
        let mut command = Command::new("oclgrind-kernel");
        command.arg(path);
        Ok(command)
    }

    fn expected(&self, case: Case) -> Result<Vec<u8>> {
        let path = self.folder.path().join("expected");
        output(self.scalar(case).arg(&path))?;
        Ok(fs::read(path)?)
    }

    fn check_ptxsan(&self, case: Case) -> Result<()> {
        let path = self.folder.path().join("found.npy");
        output(self.ptxsan(case, "all").arg(format!("--save=0={}", path.display())))?;
        let agrees = fs::read(path)?.ends_with(&self.expected(case)?);
        if agrees { Ok(()) } else { Err(format!("ptxsan and scalar C differ on {}", case.name).into()) }
    }

    /// On a small size, since printing the result takes long.
    fn check_oclgrind(&self, case: Case) -> Result<()> {
        let case = Case { size: if case.is_square { 16 } else { 256 }, ..case };
        let printed = output(&mut self.oclgrind(case, true)?)?;
        let values = printed.lines().filter_map(|line| line.split_once("] = ")?.1.parse::<f32>().ok());
        let found =
            values.flat_map(|value| if case.counts() { (value as u32).to_le_bytes() } else { value.to_le_bytes() });
        let agrees = found.eq(self.expected(case)?);
        if agrees { Ok(()) } else { Err(format!("Oclgrind and scalar C differ on {}", case.name).into()) }
    }
}

fn output(command: &mut Command) -> Result<String> {
    let output = command.output()?;
    if !output.status.success() {
        return Err(format!("{command:?} failed: {}", String::from_utf8_lossy(&output.stderr)).into());
    }
    Ok(String::from_utf8_lossy(&output.stdout).into_owned())
}

/// The least wall time of some runs, in seconds.
fn time(mut command: Command, runs: usize) -> Result<f64> {
    (0..runs).try_fold(f64::INFINITY, |least, _| {
        let start = Instant::now();
        output(&mut command).map(|_| start.elapsed().as_secs_f64().min(least))
    })
}

/// Runs `work`, and so the processes that it starts, on one core or on all.
fn on_cores<T: Send>(only_one: bool, work: impl FnOnce() -> T + Send) -> T {
    let pinned = || {
        // SAFETY: a set of zeros is valid, and the call reads one set.
        unsafe {
            let mut cores: libc::cpu_set_t = std::mem::zeroed();
            let current = libc::sched_getcpu() as usize;
            let wanted = (0..libc::CPU_SETSIZE as usize).filter(|&core| !only_one || core == current);
            wanted.for_each(|core| libc::CPU_SET(core, &mut cores));
            libc::sched_setaffinity(0, size_of_val(&cores), &cores);
        }
        work()
    };
    thread::scope(|scope| scope.spawn(pinned).join().expect("measuring does not panic"))
}

pub fn measure(bench: &mut Bench) -> Result<()> {
    if !bench.takes_times {
        return Ok(());
    }
    let speed = Row::new("CPU device, memcheck, whole process: speed over Oclgrind's", format!("at least {BAR}x"));
    let scaling = Row::new("CPU device: speed on all cores over one", "grows with the cores");
    if cfg!(debug_assertions) {
        bench.rows.extend([speed, scaling].map(|row| row.needs("an optimized build")));
        return Ok(());
    }
    let programs = Programs::build(&bench.command)?;
    let has_oclgrind = Command::new("oclgrind-kernel").arg("--version").output().is_ok();
    let cores = on_cores(false, thread::available_parallelism)?.get();
    let head =
        ["kernel", "size", "scalar C", "ptxsan", "Oclgrind", "Oclgrind / ptxsan", "4x size, 1 core", "all cores"];
    let mut table = Table::new("oclgrind", &head);
    let (mut over_oclgrind, mut over_scalar, mut over_one_core) = (Vec::new(), Vec::new(), Vec::new());
    for (name, is_square, size) in KERNELS {
        let (case, larger) = (Case { name, is_square, size }, Case { name, is_square, size: 4 * size });
        let (scalar, own, oclgrind, all) = on_cores(false, || -> Result<_> {
            programs.check_ptxsan(case)?;
            let oclgrind = has_oclgrind.then(|| {
                programs.check_oclgrind(case)?;
                time(programs.oclgrind(case, false)?, 1)
            });
            let (scalar, own) = (time(programs.scalar(case), RUNS)?, time(programs.ptxsan(case, "memcheck"), RUNS)?);
            Ok((scalar, own, oclgrind.transpose()?, time(programs.ptxsan(larger, "memcheck"), RUNS)?))
        })?;
        let one = on_cores(true, || time(programs.ptxsan(larger, "memcheck"), RUNS))?;
        over_oclgrind.extend(oclgrind.map(|oclgrind| oclgrind / own));
        over_scalar.push(own / scalar);
        over_one_core.push(one / all);
        let shown = |seconds: f64| format!("{:.1} ms", 1e3 * seconds);
        table.lines.push(vec![
            name.into(),
            if is_square { format!("{size} x {size}") } else { format!("2^{}", size.ilog2()) },
            shown(scalar),
            shown(own),
            oclgrind.map_or("not installed".into(), shown),
            oclgrind.map_or(String::new(), |oclgrind| format!("{:.0}x", oclgrind / own)),
            shown(one),
            shown(all),
        ]);
    }
    let speed = match over_oclgrind.iter().copied().reduce(f64::min) {
        Some(least) => {
            let mean = geometric_mean(over_oclgrind.into_iter());
            speed.timed(format!("{mean:.0}x, least {least:.0}x"), least >= BAR)
        }
        None => speed.needs("oclgrind"),
    };
    let (slowdown, gain) = (geometric_mean(over_scalar.into_iter()), geometric_mean(over_one_core.into_iter()));
    bench.rows.push(speed.beside(format!("{slowdown:.1}x the time of scalar C")));
    bench.rows.push(match cores {
        1 => scaling.needs("more than one core"),
        _ => scaling.timed(format!("{gain:.2}x on {cores} cores"), gain >= 1.0 + EFFICIENCY * (cores - 1) as f64),
    });
    bench.details.push(table);
    races::add_rows(bench, &programs, has_oclgrind)
}
