//! A cudarc program that knows nothing of ptxsan. With the argument `tight`, its buffer has no room for the one element
//! too many that the quickstart's `squares` writes.

use cudarc::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

fn squares(len: u32, spare: usize) -> Result<Vec<u32>, DriverError> {
    let context = CudaContext::new(0)?;
    let stream = context.new_stream()?;
    let module = context.load_module(Ptx::from_src(include_str!("../../../quickstart/kernels.ptx")))?;
    let kernel = module.load_function("squares")?;
    let mut out = stream.alloc_zeros::<u32>(len as usize + spare)?; // @allocated
    let mut launch = stream.launch_builder(&kernel);
    // SAFETY: it would be, with a spare element.
    unsafe { launch.arg(&mut out).arg(&len).launch(LaunchConfig::for_num_elems(len)) }?; // @launched
    stream.clone_dtoh(&out.slice(..len as usize))
}

fn main() -> Result<(), DriverError> {
    let spare = usize::from(!std::env::args().any(|arg| arg == "tight"));
    println!("{:?}\nok", squares(4, spare)?);
    Ok(())
}

#[test]
fn with_room_to_spare() {
    assert_eq!(squares(4, 1).unwrap(), [0, 1, 4, 9]);
}

#[test]
#[ignore = "its values are right, but it overflows its buffer"]
fn in_a_tight_buffer() {
    assert_eq!(squares(4, 0).unwrap(), [0, 1, 4, 9]);
}
