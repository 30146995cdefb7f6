//! A cust program with two lines added, so that it prints ptxsan's reports: of overflows, and of a use after free.
//!
//! With a GPU: `cargo run --features cust --example cust`. docs/rust.md says how to run it without one.

use cust::prelude::*;
use ptxsan::{Device, Kind, Options};

fn main() -> Result<(), Box<dyn std::error::Error>> {
    let context = cust::quick_init()?;
    let early = DeviceBuffer::from_slice(&[1_u32; 8])?;
    let checks = Device::for_cust(&context, &Options::default())?; // The first added line.

    let module = Module::from_ptx(include_str!("quickstart/kernels.ptx"), &[])?;
    let stream = Stream::new(StreamFlags::NON_BLOCKING, None)?;
    let (squares, mut sums) = (DeviceBuffer::<u32>::zeroed(8)?, UnifiedBuffer::new(&0_u32, 8)?); // @allocated
    let (out, input) = (sums.as_unified_ptr(), squares.as_device_ptr());
    // SAFETY: it would be, but `squares` writes one element too many, and its buffer is dropped too soon.
    unsafe {
        launch!(module.squares<<<1, 32, 0, stream>>>(input, 8_u32))?; // @launched
        launch!(module.accumulate<<<1, 32, 0, stream>>>(out, input, 8_u32))?;
        launch!(module.accumulate<<<1, 32, 0, stream>>>(out, early.as_device_ptr(), 8_u32))?;
        drop(squares);
        launch!(module.accumulate<<<1, 32, 0, stream>>>(out, input, 8_u32))?;
    }
    stream.synchronize()?;

    let reports = checks.drain()?.reports; // The second.
    reports.iter().for_each(|report| report.print());
    assert_eq!(Vec::from_iter(reports.iter().map(|report| report.kind)), [Kind::UseAfterFree, Kind::OutOfBounds]);
    // The bad accesses were skipped, and all others took effect.
    assert_eq!(*sums, [1, 2, 5, 10, 17, 26, 37, 50]);

    // A copy that is too long is printed at once, and refused.
    // SAFETY: it is not: the buffer has 8 elements.
    let mut too_long = unsafe { DeviceSlice::from_raw_parts_mut(early.as_device_ptr(), 9) };
    assert!(too_long.copy_from(&[0; 9]).is_err());
    assert!(too_long.set_zero().is_err());
    assert_eq!((early.as_host_vec()?, checks.summary().findings), (vec![1; 8], 4));
    println!("ok");
    Ok(())
}
