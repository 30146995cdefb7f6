//! What the allocator costs: memory beside large allocations, and time among many small ones. On the CPU device.

use std::sync::Arc;

use ptxsan_driver::CUcontext;
use ptxsan_host_rt::{DriverCall, FreeWith, Memory, Output, Reporter, Runtime, Sanitizer, Settings, Stack};

use crate::table::Row;
use crate::{Bench, Result};

const MIB: u64 = 1 << 20;
const MOST_OVERHEAD: f64 = 0.02;
/// No slowdown, give or take the noise and the cache misses of a larger process.
const MOST_SLOWDOWN: f64 = 1.25;
const LIVE: [usize; 2] = [10_000, 1_000_000];
/// Enough to fill the quarantine, after which each free also gives an older block back to the driver.
const WARM_UP: usize = 40_000;

/// Runs `measure` in a context of its own.
fn in_new_context<T>(measure: impl FnOnce(&Sanitizer) -> Result<T>) -> Result<T> {
    let (driver, mut context) = (Arc::new(ptxsan_cpu_device::driver()), CUcontext::NULL);
    let reporter = Reporter::new("cpu", Default::default(), Output::default());
    let runtime = Runtime::new(driver.clone(), Settings::default(), Arc::new(reporter))?;
    // SAFETY: the result is valid for a write, and the context outlives the sanitizer's last use.
    unsafe {
        driver.cuInit(0).of("cuInit")?;
        driver.cuCtxCreate(&mut context, 0, 0).of("cuCtxCreate")?;
        let measured = measure(&Sanitizer::new(runtime, context)?);
        driver.cuCtxDestroy(context).of("cuCtxDestroy")?;
        measured
    }
}

/// The bytes of redzones and shadow for each byte of some allocations. The shadow's root is there before them.
fn overhead(memory: Memory, size: u64) -> Result<f64> {
    const COUNT: u64 = 8;
    in_new_context(|sanitizer| {
        let (runtime, mut taken) = (sanitizer.runtime(), 0);
        let root = runtime.allocations.shadow_bytes();
        for _ in 0..COUNT {
            let address = sanitizer.allocate(memory, size, Stack::default())?;
            taken += runtime.allocations.find(address).ok_or("an allocation is lost")?.outer_size;
        }
        Ok((taken + runtime.allocations.shadow_bytes() - root) as f64 / (COUNT * size) as f64 - 1.0)
    })
}

/// Unlike the time of day, it does not count what other processes take.
fn processor_microseconds() -> f64 {
    let mut now = libc::timespec { tv_sec: 0, tv_nsec: 0 };
    // SAFETY: the result is valid for a write.
    unsafe { libc::clock_gettime(libc::CLOCK_PROCESS_CPUTIME_ID, &mut now) };
    now.tv_sec as f64 * 1e6 + now.tv_nsec as f64 / 1e3
}

/// The microseconds to free a random allocation and make another, among each number of live ones.
fn churn() -> Result<[f64; 2]> {
    in_new_context(|sanitizer| {
        let (mut rng, mut live, mut times) = (fastrand::Rng::with_seed(1), Vec::new(), [f64::MAX; 2]);
        let allocate = |rng: &mut fastrand::Rng| sanitizer.allocate(Memory::Device, rng.u64(1..2048), Stack::capture());
        for (count, least) in LIVE.into_iter().zip(&mut times) {
            while live.len() < count {
                live.push(allocate(&mut rng)?);
            }
            for pairs in [WARM_UP].into_iter().chain([2000; 20]) {
                let start = processor_microseconds();
                for _ in 0..pairs {
                    let victim = &mut live[rng.usize(..count)];
                    let _done = sanitizer.runtime().free(*victim, FreeWith::Device, Stack::capture())?;
                    *victim = allocate(&mut rng)?;
                }
                if pairs != WARM_UP {
                    *least = least.min((processor_microseconds() - start) / pairs as f64);
                }
            }
        }
        Ok(times)
    })
}

pub fn measure(bench: &mut Bench) -> Result<()> {
    let mut worst: f64 = 0.0;
    for size in [MIB, MIB + 1, MIB + MIB / 8 + 200, 2 * MIB - 1, 12 * MIB, 100 * MIB + 4] {
        for memory in [Memory::Device, Memory::Managed(1), Memory::Pinned(0)] {
            worst = worst.max(overhead(memory, size)?);
        }
    }
    let row = Row::new("shadow and redzones from 1 MiB on, worst size", format!("at most {}%", 100.0 * MOST_OVERHEAD));
    bench.rows.push(row.counted(format!("{:.1}%", 100.0 * worst), worst <= MOST_OVERHEAD));

    let row = Row::new("allocation and free, among 1 million over 10 thousand", format!("at most {MOST_SLOWDOWN}x"));
    if bench.takes_times && cfg!(debug_assertions) {
        bench.rows.push(row.needs("an optimized build"));
    } else if bench.takes_times {
        let [few, many] = churn()?;
        let row = row.timed(format!("{:.2}x", many / few), many / few <= MOST_SLOWDOWN);
        bench.rows.push(row.beside(format!("{few:.1} and {many:.1} microseconds a pair")));
    }
    Ok(())
}
