//! The program under test: an ordinary user of the Driver API, which knows nothing of the tool that it runs under.
//!
//! It prints a line for each kernel that has ended, so that its caller can tell which one stopped it.

use std::ffi::CString;
use std::path::PathBuf;
use std::{fs, ptr};

use bytemuck::{Pod, Zeroable};
use ptxsan_driver::{CUcontext, CUfunction, CUmodule, CUstream, Driver};
use ptxsan_host_rt::{DriverCall, find_gpu};

use crate::Result;
use crate::allocators::{Allocator, Slot};
use crate::cases::{Effect, Fault, Kernel, Space};

/// Word `i` of an object holds `PATTERN + i`, and a write stores `FRESH + i`. Both are fine halves and floats too.
const PATTERN: u32 = 0x3c00_3c00;
const FRESH: u32 = 0x4000_4000;
const LONGEST: usize = 128;

/// As in `kernels.cu`.
#[repr(C)]
#[derive(Clone, Copy, Pod, Zeroable)]
struct Results {
    read: [u32; LONGEST],
    after: [u32; LONGEST],
    table: u64,
}

/// As in `kernels.cu`.
#[repr(C)]
struct Case {
    object: u64,
    neighbour: u64,
    fresh: u64,
    results: u64,
    index: i64,
    window: i64,
    jump: i64,
    is_stale: i32,
    is_reused: i32,
}

/// Runs kernels of one space.
#[derive(clap::Args)]
pub struct Program {
    space: Space,
    ptx: PathBuf,
    /// The first kernel, by its place in the space's list.
    first: usize,
    count: usize,
    /// Without it, the twin of every fault runs, and its results are compared.
    fault: Option<Fault>,
}

struct Device<'a> {
    driver: &'a Driver,
    allocator: Allocator<'a>,
    space: Space,
    fresh: u64,
    results: u64,
}

impl Program {
    pub fn run(&self) -> Result<()> {
        let (driver, text) = (&find_gpu()?, CString::new(fs::read(&self.ptx)?)?);
        let (mut context, mut module, mut fresh, mut results) = (CUcontext::NULL, CUmodule::NULL, 0, 0);
        let words: Vec<u32> = (FRESH..).take(LONGEST).collect();
        // SAFETY: the results are valid for a write, and the sizes are those of the data.
        unsafe {
            driver.cuCtxCreate(&mut context, 0, 0).of("cuCtxCreate")?;
            driver.cuModuleLoadData(&mut module, text.as_ptr().cast()).of("cuModuleLoadData")?;
            driver.cuMemAlloc(&mut results, size_of::<Results>()).of("cuMemAlloc")?;
            driver.cuMemAlloc(&mut fresh, 4 * LONGEST).of("cuMemAlloc")?;
            driver.cuMemcpyHtoD(fresh, words.as_ptr().cast(), 4 * LONGEST).of("cuMemcpyHtoD")?;
        }
        let device =
            Device { driver, allocator: Allocator::new(driver, self.space)?, space: self.space, fresh, results };
        for kernel in self.space.kernels().into_iter().skip(self.first).take(self.count) {
            let (name, mut function) = (CString::new(kernel.name())?, CUfunction::NULL);
            // SAFETY: the name is a C string, and the result is valid for a write.
            unsafe { driver.cuModuleGetFunction(&mut function, module, name.as_ptr()) }.of("cuModuleGetFunction")?;
            for fault in self.fault.map_or_else(|| self.space.faults(), |fault| vec![fault]) {
                let ran = device.run(kernel, function, fault, self.fault.is_some());
                ran.map_err(|why| format!("{}, {}: {why}", kernel.name(), fault.label()))?;
            }
            println!("{}", kernel.name());
        }
        device.allocator.close()?;
        // SAFETY: both are ours.
        Ok([fresh, results].into_iter().try_for_each(|address| unsafe { driver.cuMemFree(address) }.of("cuMemFree"))?)
    }
}

impl Device<'_> {
    /// Runs a faulty case or its twin, which differs by as little as it can.
    fn run(&self, kernel: Kernel, function: CUfunction, fault: Fault, is_faulty: bool) -> Result<()> {
        let (allocator, (_, span, alignment)) = (&self.allocator, kernel.access.shape());
        let (window, stray) = match fault {
            Fault::Adjacent => (allocator.size as i64 / 4 - span, alignment),
            Fault::Underflow => (-(allocator.before() as i64) / 4, -alignment),
            _ => (alignment, 0),
        };
        let is_reused = fault == Fault::AfterReuse;
        let is_stale = is_faulty && matches!(fault, Fault::AfterFree | Fault::AfterReuse | Fault::AfterReturn);

        let (first, neighbour) = (allocator.make(Slot::Object)?, allocator.make(Slot::Neighbour)?);
        let mut live = Some(first);
        if is_stale || is_reused {
            allocator.end(Slot::Object, first)?;
            live = is_reused.then(|| allocator.make(Slot::Object)).transpose()?;
        }
        let case = Case {
            object: live.filter(|_| !is_stale).unwrap_or(first),
            neighbour,
            fresh: self.fresh,
            results: self.results,
            index: if is_faulty { window + stray } else { window },
            window,
            jump: (is_faulty && fault == Fault::Far).into(),
            is_stale: is_stale.into(),
            is_reused: is_reused.into(),
        };
        let results = self.launch(kernel, function, &case)?;
        live.map(|object| allocator.end(Slot::Object, object)).transpose()?;
        allocator.end(Slot::Neighbour, neighbour)?;
        if is_faulty { Ok(()) } else { compare(kernel, window, &results) }
    }

    fn launch(&self, kernel: Kernel, function: CUfunction, case: &Case) -> Result<Results> {
        let blocks = if self.space == Space::ClusterShared { 2 } else { 1 };
        let threads = if kernel.access.takes_a_warp() { 32 } else { 1 };
        let shared = if self.space == Space::DynamicShared { self.allocator.size as u32 } else { 0 };
        let (driver, size, mut results) = (self.driver, size_of::<Results>(), Results::zeroed());
        let mut params = [ptr::from_ref(case).cast_mut().cast()];
        // SAFETY: the kernel's one parameter is a `Case`, and both sides of each copy hold one `Results`.
        unsafe {
            driver.cuMemcpyHtoD(self.results, (&raw const results).cast(), size).of("cuMemcpyHtoD")?;
            let (stream, params) = (CUstream::NULL, params.as_mut_ptr());
            let launched =
                driver.cuLaunchKernel(function, blocks, 1, 1, threads, 1, 1, shared, stream, params, ptr::null_mut());
            launched.of("cuLaunchKernel")?;
            driver.cuCtxSynchronize().of("cuCtxSynchronize")?;
            driver.cuMemcpyDtoH((&raw mut results).cast(), self.results, size).of("cuMemcpyDtoH")?;
        }
        Ok(results)
    }
}

/// Compares what a twin read, and what it left in the object, with what it must have.
fn compare(kernel: Kernel, window: i64, results: &Results) -> Result<()> {
    let (effect, span, _) = kernel.access.shape();
    for (at, (old, fresh)) in (PATTERN.wrapping_add(window as u32)..).zip(FRESH..).take(span as usize).enumerate() {
        let found = (results.read[at], results.after[at]);
        let expected = match effect {
            Effect::Read => (old, old),
            Effect::Write => (0, fresh),
            Effect::AddInteger => (old, old + 1),
            Effect::AddFloat => (old, (f32::from_bits(old) + 1.0).to_bits()),
            Effect::Barrier => (if at == 0 { fresh } else { 0 }, found.1),
        };
        if found != expected {
            return Err(format!("word {at} was read and left as {found:x?}, and must be {expected:x?}").into());
        }
    }
    Ok(())
}
