//! Runs two kernels written in Rust, and prints the overflow and the use after free that ptxsan finds in them.

use std::error::Error;

use ptxsan::{Device, Kind, Options, Outcome, Shape};

const LEN: u32 = 1000;

fn main() -> Result<(), Box<dyn Error>> {
    // The PTX names its source relative to the repository, and a report reads its snippet from there.
    let _ = std::env::set_current_dir(env!("CARGO_MANIFEST_DIR"));

    // The checks and their runtime are linked into the PTX here. With `recover`, a kernel outlives its faults.
    let options = Options::default().recover(true);
    let checked_ptx = ptxsan::instrument(include_str!("kernels.ptx"), &options)?;

    let device = Device::open(&options)?;
    eprintln!("running on {}\n", device.name());
    let module = device.load(&checked_ptx)?;
    let shape = Shape::linear(LEN.div_ceil(256), 256);

    // One thread too many passes this kernel's guard.
    let squares = device.alloc::<u32>(LEN as usize)?;
    let outcome = module.kernel("squares")?.launch(shape, &[squares.arg(), LEN.into()])?;
    show(&outcome, Kind::OutOfBounds)?;

    // The bad store was skipped, and all others took effect.
    assert!(squares.to_vec()?.into_iter().eq((0..LEN).map(|i| i * i)));

    // This kernel is right, but its input is freed before it runs.
    let sums = device.alloc::<u32>(LEN as usize)?;
    let args = [sums.arg(), squares.arg(), LEN.into()];
    squares.free()?;
    let outcome = module.kernel("accumulate")?.launch(shape, &args)?;
    show(&outcome, Kind::UseAfterFree)?;

    eprintln!("ptxsan found {} errors, both made on purpose", device.summary().findings);
    Ok(())
}

/// Prints the launch's reports. They are data too: this example fails unless there is one, of the kind that it meant.
fn show(outcome: &Outcome, meant: Kind) -> Result<(), String> {
    outcome.reports.iter().for_each(|report| report.print());
    match &outcome.reports[..] {
        [report] if report.kind == meant => Ok(()),
        _ => Err(format!("expected one {meant} report")),
    }
}
