//! How fast modules are instrumented, text to text, beside ptxas on the same file; and what the cache saves.

use std::fmt::Write;
use std::fs;
use std::process::Command;
use std::time::Instant;

use ptxsan_host_rt::{Settings, Suppressions, cache, instrument};
use ptxsan_test_toolkit::{Build, test_kernels, tool};

use crate::table::{Row, Table};
use crate::workloads::Source;
use crate::{Bench, Result};

const LEAST_SPEED: f64 = 10.0;
/// Ten times the text may take this many times as long: it fits the processor's caches less well.
const MOST_GROWTH: f64 = 15.0;
const MOST_CACHED: f64 = 0.25;
/// A time is the least of this many.
const ROUNDS: usize = 5;

const HEADER: &str = ".version 8.0\n.target sm_80\n.address_size 64\n";

/// A kernel of so many stages, each a guarded loop over global and shared memory.
fn kernel(name: &str, stages: usize) -> String {
    let mut text = format!(
        ".visible .entry {name}(.param .u64 in, .param .u64 out, .param .u32 n)\n{{
        .reg .b32 %r<{count}>;\n.reg .b64 %rd<{count}>;\n.reg .f32 %f<{count}>;\n.reg .pred %p<{count}>;
        .shared .align 4 .b8 tile[4096];
        ld.param.u64 %rd0, [in];\nld.param.u64 %rd1, [out];\nld.param.u32 %r0, [n];\nmov.u32 %r1, %tid.x;\n",
        count = 4 * stages + 4
    );
    for stage in 1..=stages {
        let [a, b, c, d] = [0, 1, 2, 3].map(|index| 4 * stage + index);
        let _ = writeln!(
            text,
            "\tadd.s32 \t%r{a}, %r1, {stage};\n\tmov.f32 \t%f{a}, 0f00000000;\n\tsetp.ge.s32 \t%p{a}, %r{a}, %r0;\n\
             \t@%p{a} bra \t$L__BB0_{b};\n$L__BB0_{a}:\n\tmul.wide.s32 \t%rd{a}, %r{a}, 4;\n\
             \tadd.s64 \t%rd{b}, %rd0, %rd{a};\n\tld.global.f32 \t%f{b}, [%rd{b}];\n\
             \tmul.f32 \t%f{c}, %f{b}, 0f3FB8AA3B;\n\tex2.approx.f32 \t%f{d}, %f{c};\n\
             \tfma.rn.f32 \t%f{a}, %f{d}, %f{b}, %f{a};\n\tadd.s32 \t%r{a}, %r{a}, 256;\n\
             \tsetp.lt.s32 \t%p{b}, %r{a}, %r0;\n\t@%p{b} bra \t$L__BB0_{a};\n$L__BB0_{b}:\n\
             \tshl.b32 \t%r{b}, %r1, 2;\n\tmov.u32 \t%r{c}, tile;\n\tadd.s32 \t%r{d}, %r{c}, %r{b};\n\
             \tst.shared.f32 \t[%r{d}], %f{a};\n\tbar.sync \t0;"
        );
    }
    text + "ret;\n}\n"
}

fn seconds<T>(mut work: impl FnMut() -> Result<T>) -> Result<f64> {
    (0..ROUNDS).try_fold(f64::INFINITY, |least, _| {
        let start = Instant::now();
        work().map(|_| least.min(start.elapsed().as_secs_f64()))
    })
}

fn instrumenting(ptx: &str) -> Result<f64> {
    seconds(|| Ok(instrument(ptx, &Settings::default(), &Suppressions::default())?))
}

fn assembling(ptx: &str) -> Result<f64> {
    let (folder, mut ptxas) = (tempfile::tempdir()?, Command::new(tool("ptxas")));
    fs::write(folder.path().join("module.ptx"), ptx)?;
    let start = Instant::now();
    let status = ptxas.current_dir(folder.path()).args(["-arch=sm_90", "module.ptx"]).status()?;
    if status.success() { Ok(start.elapsed().as_secs_f64()) } else { Err(format!("ptxas ended with {status}").into()) }
}

/// The time to key a module and read its checked form.
fn cached(ptx: &str) -> Result<f64> {
    let (folder, checked) = (tempfile::tempdir()?, instrument(ptx, &Settings::default(), &Suppressions::default())?);
    let key = || cache::hash([ptx.as_bytes()]);
    cache::write(folder.path(), key(), &checked.ptx, &checked.table)?;
    seconds(|| Ok(cache::read(folder.path(), key()).ok_or("the cache has lost a module")?))
}

pub fn measure(bench: &mut Bench) -> Result<()> {
    let speed = Row::new("instrumenting, slowest file", format!("at least {LEAST_SPEED} MB/s"));
    let overall = Row::new("instrumenting, all files", format!("at least {LEAST_SPEED} MB/s"));
    let growth = Row::new("instrumenting ten times as much", format!("at most {MOST_GROWTH}x"));
    let start = Row::new("a cached start, over instrumenting", format!("at most {MOST_CACHED}x"));
    if !bench.takes_times {
        return Ok(());
    } else if cfg!(debug_assertions) || ptxsan_test_toolkit::prebuilt().is_some() {
        bench.rows.extend([overall, speed, growth, start].map(|row| row.needs("an optimized build and ptxas")));
        return Ok(());
    }

    let files = [
        ("CUB's scan and sort", Source::Cub.ptx()),
        ("the same, under `-G`", test_kernels("bench_cub.cu", Build::DeviceDebug)),
        ("the other CUDA C++ kernels", Source::Usual.ptx()),
        ("Triton's matmul", Source::TritonMatmul.ptx()),
    ];
    let mut table = Table::new("instrumenting", &["PTX", "MB", "instrumenting, ms", "MB/s", "cached, ms", "ptxas, ms"]);
    let (mut slowest, mut cached_share) = ((f64::INFINITY, 0.0), 0f64);
    let mut totals = [0.0; 3];
    for (name, ptx) in &files {
        let (size, ours, cached, theirs) =
            (ptx.len() as f64 / 1e6, instrumenting(ptx)?, cached(ptx)?, assembling(ptx)?);
        slowest = if size / ours < slowest.0 { (size / ours, size / theirs) } else { slowest };
        totals.iter_mut().zip([size, ours, theirs]).for_each(|(total, own)| *total += own);
        cached_share = cached_share.max(cached / ours);
        let figures = [1e3 * ours, size / ours, 1e3 * cached, 1e3 * theirs].map(|figure| format!("{figure:.1}"));
        table.lines.push([name.to_string(), format!("{size:.2}")].into_iter().chain(figures).collect());
    }
    let many = |count: usize| (0..count).map(|index| kernel(&format!("k{index}"), 5)).collect::<String>();
    let ratio = |[small, large]: [String; 2]| -> Result<f64> {
        Ok(instrumenting(&format!("{HEADER}{large}"))? / instrumenting(&format!("{HEADER}{small}"))?)
    };
    let (of_many, of_one) = (ratio([200, 2000].map(many))?, ratio([1000, 10_000].map(|stages| kernel("k", stages)))?);
    let rate = |row: Row, (ours, theirs): (f64, f64)| {
        row.timed(format!("{ours:.1} MB/s"), ours >= LEAST_SPEED).beside(format!("ptxas {theirs:.2} MB/s"))
    };
    bench.rows.extend([
        rate(overall, (totals[0] / totals[1], totals[0] / totals[2])),
        rate(speed, slowest),
        growth.timed(format!("{of_many:.1}x in many kernels, {of_one:.1}x in one"), of_many.max(of_one) <= MOST_GROWTH),
        start.timed(format!("at most {cached_share:.2}x"), cached_share <= MOST_CACHED),
    ]);
    bench.details.push(table);
    Ok(())
}
