//! What ptxsan adds to a launch on the host: the stack, the bounds, the proof and the poll. The driver's part is left
//! out, so this needs no GPU.

use std::ffi::{CString, c_void};
use std::sync::Arc;
use std::time::Instant;

use ptxsan_driver::{CUcontext, CUmodule, CUresult, CUstream};
use ptxsan_host_rt::{
    DriverCall, Launch, Memory, Output, Reporter, Runtime, Sanitizer, Settings, Stack, Suppressions, instrument,
};

use crate::table::Row;
use crate::{Bench, Result};

const PTX: &str = ".version 8.0\n.target sm_80\n.address_size 64
.visible .entry copy(.param .u64 to, .param .u64 from, .param .u32 n) {
  .reg .b32 %r<4>; .reg .b64 %rd<2>; .reg .pred %p;
  mov.u32 %r0, %ctaid.x; mov.u32 %r1, %ntid.x; mov.u32 %r2, %tid.x; mad.lo.s32 %r0, %r0, %r1, %r2;
  ld.param.u32 %r1, [n]; setp.ge.s32 %p, %r0, %r1; @%p ret;
  ld.param.u64 %rd0, [from]; mad.wide.s32 %rd0, %r0, 4, %rd0; ld.global.u32 %r3, [%rd0];
  ld.param.u64 %rd1, [to]; mad.wide.s32 %rd1, %r0, 4, %rd1; st.global.u32 [%rd1], %r3; ret;
}";
const ELEMENTS: u32 = 1 << 16;
const BURST: u32 = 200;
const ROUNDS: u32 = 10;
/// Well below what a driver takes for a launch.
const MOST_MICROSECONDS: f64 = 1.0;

pub fn measure(bench: &mut Bench) -> Result<()> {
    let row =
        Row::new("host time that a launch gains, without the driver's", format!("at most {MOST_MICROSECONDS} µs"));
    if !bench.takes_times {
        return Ok(());
    } else if cfg!(debug_assertions) {
        bench.rows.push(row.needs("an optimized build"));
        return Ok(());
    }
    let (driver, settings) = (Arc::new(ptxsan_cpu_device::driver()), Settings::default());
    let text = CString::new(instrument(PTX, &settings, &Suppressions::default())?.ptx)?;
    let reporter = Arc::new(Reporter::new("cpu", Suppressions::default(), Output::default()));
    let (mut context, mut module) = (CUcontext::NULL, CUmodule::NULL);
    // SAFETY: the results are valid for a write, and neither is ever destroyed.
    let (sanitizer, module) = unsafe {
        driver.cuInit(0).of("cuInit")?;
        driver.cuCtxCreate(&mut context, 0, 0).of("cuCtxCreate")?;
        driver.cuModuleLoadData(&mut module, text.as_ptr().cast()).of("cuModuleLoadData")?;
        let sanitizer = Sanitizer::new(Runtime::new(driver, settings, reporter)?, context)?;
        let module = sanitizer.attach(module, None)?;
        (sanitizer, module)
    };
    let kernel = &sanitizer.kernel(&module, "copy")?;
    let buffer = || sanitizer.allocate(Memory::Device, 4 * u64::from(ELEMENTS), Stack::default());
    let (mut to, mut from) = (buffer()?, buffer()?);

    let mut microseconds = |step: u32| {
        let burst = |round: u32| {
            let start = Instant::now();
            for index in 0..BURST {
                let mut count = ELEMENTS - 1 - step * (round * BURST + index);
                let mut params: [*mut c_void; 3] =
                    [(&raw mut to).cast(), (&raw mut from).cast(), (&raw mut count).cast()];
                let (grid, block, params, stack) =
                    ([ELEMENTS / 256, 1, 1], [256, 1, 1], params.as_mut_ptr(), Stack::capture());
                let launch = Launch {
                    kernel,
                    stream: CUstream::LEGACY,
                    grid,
                    block,
                    shared: 0,
                    cooperative: false,
                    params,
                    stack,
                };
                drop(sanitizer.poll());
                // SAFETY: the three arguments are the kernel's.
                let _ = unsafe { sanitizer.launch(launch, |_, _| CUresult::SUCCESS) };
            }
            start.elapsed().as_secs_f64() * 1e6 / f64::from(BURST)
        };
        (0..ROUNDS).map(burst).fold(f64::INFINITY, f64::min)
    };
    let (repeated, new) = (microseconds(0), microseconds(1));
    let beside = format!("{new:.2} µs with a new size to prove");
    bench.rows.push(row.timed(format!("{repeated:.2} µs"), repeated <= MOST_MICROSECONDS).beside(beside));
    Ok(())
}
