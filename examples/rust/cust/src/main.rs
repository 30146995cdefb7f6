//! A cust program that knows nothing of ptxsan. With the argument `tight`, its buffer has no room for the one element
//! too many that the quickstart's `squares` writes.

use cust::error::CudaError;
use cust::prelude::*;

fn main() -> Result<(), CudaError> {
    let _context = cust::quick_init()?;
    let module = Module::from_ptx(include_str!("../../../quickstart/kernels.ptx"), &[])?;
    let stream = Stream::new(StreamFlags::NON_BLOCKING, None)?;
    let spare = usize::from(!std::env::args().any(|arg| arg == "tight"));
    let out = DeviceBuffer::<u32>::zeroed(4 + spare)?; // @allocated
    // SAFETY: it would be, with a spare element.
    unsafe { launch!(module.squares<<<1, 32, 0, stream>>>(out.as_device_ptr(), 4_u32)) }?; // @launched
    stream.synchronize()?;
    println!("{:?}\nok", &out.as_host_vec()?[..4]);
    Ok(())
}
