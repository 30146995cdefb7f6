//! Runs the kernels that `build.rs` compiled. Each argument names a mistake to make: `overflow`, `range`, `keys` or
//! `table`. With `ptx`, it prints the PTX instead.

use cudarc::driver::{CudaContext, DriverError, LaunchConfig, PushKernelArg};
use cudarc::nvrtc::Ptx;

const PTX: &str = include_str!(concat!(env!("OUT_DIR"), "/kernels.ptx"));

fn main() -> Result<(), DriverError> {
    let asked = |word: &str| u32::from(std::env::args().any(|arg| arg == word));
    if asked("ptx") == 1 {
        print!("{PTX}");
        return Ok(());
    }
    let context = CudaContext::new(0)?;
    let (stream, module) = (context.default_stream(), context.load_module(Ptx::from_src(PTX))?);
    let threads = |count| LaunchConfig { grid_dim: (1, 1, 1), block_dim: (count, 1, 1), shared_mem_bytes: 0 };
    let mut values = stream.clone_htod(&[1.0_f32, 2.0, 3.0])?;
    let mut out = stream.alloc_zeros::<f32>(2)?;

    let (scale, len) = (module.load_function("scale")?, 3 + asked("overflow"));
    // SAFETY: the arguments fit the kernel, unless a mistake is asked for.
    unsafe { stream.launch_builder(&scale).arg(&mut values).arg(&len).arg(&10.0_f32).launch(threads(32)) }?;
    println!("scaled {:?}", stream.clone_dtoh(&values)?);

    let (first, len) = (module.load_function("first")?, 3 + asked("range"));
    // SAFETY: as above.
    unsafe { stream.launch_builder(&first).arg(&mut out).arg(&values).arg(&len).launch(threads(1)) }?;
    println!("first {:?}", stream.clone_dtoh(&out)?[0]);

    let (look_up, keys) = (module.load_function("look_up")?, stream.clone_htod(&[0, 2 + asked("table")])?);
    let mut launch = stream.launch_builder(&look_up);
    launch.arg(&mut out).arg(&keys).arg(&2_u32).arg(&values).arg(&3_u32);
    // SAFETY: the arguments fit the kernel, which checks its indices itself.
    unsafe { launch.launch(threads(2 + asked("keys"))) }?;
    println!("found {:?}\nok", stream.clone_dtoh(&out)?);
    Ok(())
}
