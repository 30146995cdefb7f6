//! The host runtime as the interposer drives it: the program's own contexts and streams, and no waiting.

use std::ffi::{CString, c_void};
use std::ptr::null_mut;
use std::sync::Arc;

use ptxsan_driver::{
    CU_STREAM_NON_BLOCKING, CUcontext, CUgraph, CUmodule, CUresult, CUstream, CUstreamCaptureMode, Driver,
};
use ptxsan_host_rt::{
    Access, Error, FreeWith, Freed, Kernel, Kind, Launch, Memory, Need, Output, Reporter, Runtime, Sanitizer, Settings,
    Space, Stack, Suppressions, instrument,
};
use ptxsan_test_toolkit::assemble;

use crate::{FILL_INT, ptx};

fn runtime(quarantine: u64) -> Arc<Runtime> {
    let reporter = Arc::new(Reporter::new("cpu", Suppressions::default(), Output::default()));
    let settings = Settings { recover: true, quarantine, ..Settings::default() };
    Runtime::new(Arc::new(ptxsan_cpu_device::driver()), settings, reporter).unwrap()
}

/// A program's context, left current, with a stream and the kernel `fill<int>`.
struct Program {
    driver: Driver,
    sanitizer: Sanitizer,
    stream: CUstream,
    fill: Arc<Kernel>,
}

impl Program {
    fn new(runtime: &Arc<Runtime>) -> Self {
        let settings = Settings { recover: true, ..Settings::default() };
        let checked = instrument(&ptx(), &settings, &Suppressions::default()).unwrap().ptx;
        assemble(&checked);
        let (driver, text) = (ptxsan_cpu_device::driver(), CString::new(checked).unwrap());
        let (mut context, mut stream, mut module) = (CUcontext::NULL, CUstream::NULL, CUmodule::NULL);
        // SAFETY: the results are valid for a write, and nothing made here is ever destroyed.
        let (sanitizer, module) = unsafe {
            driver.cuInit(0).ok().unwrap();
            driver.cuCtxCreate(&mut context, 0, 0).ok().unwrap();
            driver.cuStreamCreate(&mut stream, CU_STREAM_NON_BLOCKING).ok().unwrap();
            driver.cuModuleLoadData(&mut module, text.as_ptr().cast()).ok().unwrap();
            let sanitizer = Sanitizer::new(runtime.clone(), context).unwrap();
            let module = sanitizer.attach(module, None).unwrap();
            (sanitizer, module)
        };
        let fill = sanitizer.kernel(&module, FILL_INT).unwrap();
        Self { driver, sanitizer, stream, fill }
    }

    fn allocate(&self, memory: Memory, size: u64) -> u64 {
        self.sanitizer.allocate(memory, size, Stack::capture()).unwrap()
    }

    fn free(&self, address: u64, with: FreeWith) -> Result<Freed, Error> {
        self.sanitizer.runtime().free(address, with, Stack::capture())
    }

    /// Queues a launch in which each thread writes one `int`.
    fn fill(&self, mut address: u64, threads: u32) {
        let mut value = 1_i32;
        let mut params: [*mut c_void; 2] = [(&raw mut address).cast(), (&raw mut value).cast()];
        let (kernel, stream, block, stack) = (&self.fill, self.stream, [threads, 1, 1], Stack::capture());
        let launch = Launch {
            kernel,
            stream,
            grid: [1; 3],
            block,
            shared: 0,
            cooperative: false,
            params: params.as_mut_ptr(),
            stack,
        };
        // SAFETY: the two arguments are the kernel's.
        let status = unsafe {
            self.sanitizer.launch(launch, |entry, params| {
                self.driver.cuLaunchKernel(entry, 1, 1, 1, threads, 1, 1, 0, stream, params, null_mut())
            })
        };
        assert_eq!(status, CUresult::SUCCESS);
    }

    /// Waits for the stream, and polls.
    fn found(&self) -> Vec<(Kind, Space, u64)> {
        // SAFETY: the stream is ours.
        unsafe { self.driver.cuStreamSynchronize(self.stream) }.ok().unwrap();
        self.sanitizer.poll().reports.iter().map(|report| (report.kind, report.space, report.count)).collect()
    }
}

fn refused<T: std::fmt::Debug>(result: Result<T, Error>) -> Kind {
    match result {
        Err(Error::Reported(report)) => report.kind,
        other => panic!("expected a report, got {other:?}"),
    }
}

#[test]
fn a_fault_that_comes_again_is_folded_into_the_first() {
    let runtime = runtime(1 << 20);
    let program = Program::new(&runtime);
    let buffer = program.allocate(Memory::Device, 8);
    for threads in [5, 3] {
        program.fill(buffer, threads);
        assert_eq!(program.found(), [(Kind::OutOfBounds, Space::Global, u64::from(threads) - 2)]);
    }
    let summary = runtime.reporter.summary();
    assert_eq!((summary.findings, summary.repeats, summary.launches), (1, 1, 2));
}

#[test]
fn a_free_spares_the_kernels_queued_before_it() {
    let program = Program::new(&runtime(1 << 20));
    let [waited, ordered] = [0, 1].map(|_| program.allocate(Memory::Device, 16));
    // An interior pointer, on its own, is checked against the shadow when the kernel runs.
    program.fill(waited + 4, 2);
    assert_eq!(program.free(waited, FreeWith::Device).unwrap(), Freed::Done);
    program.fill(ordered + 4, 2);
    assert_eq!(program.sanitizer.free_on(program.stream, ordered, Stack::capture()).unwrap(), Freed::Done);
    program.fill(ordered, 3);
    assert_eq!(program.found(), [(Kind::UseAfterFree, Space::Global, 3)]);
}

#[test]
fn pinned_memory_is_known_to_contexts_made_before_and_after_it() {
    let runtime = runtime(1 << 20);
    let early = Program::new(&runtime);
    let pinned = early.allocate(Memory::Pinned(3), 8);
    let late = Program::new(&runtime);
    late.fill(pinned, 3);
    assert_eq!(late.found(), [(Kind::OutOfBounds, Space::Host, 1)]);
    assert_eq!(early.free(pinned, FreeWith::Host).unwrap(), Freed::Done);
    late.fill(pinned, 2);
    assert_eq!(late.found(), [(Kind::UseAfterFree, Space::Host, 2)]);
}

#[test]
fn each_kind_of_memory_has_its_own_free_and_its_own_side_of_a_copy() {
    let runtime = runtime(1 << 20);
    let program = Program::new(&runtime);
    let [device, managed, pinned] =
        [Memory::Device, Memory::Managed(1), Memory::Pinned(0)].map(|memory| program.allocate(memory, 8));
    let check = |address, need| runtime.checks.check_range(address, 8, Access::Read, need, Stack::capture);
    assert!(check(managed, Need::Host).and(check(pinned, Need::Device)).and(check(device, Need::Any)).is_ok());
    assert_eq!([check(device, Need::Host), check(managed, Need::PlainHost)].map(refused), [Kind::WrongPointerKind; 2]);
    let wrong = [program.free(device, FreeWith::Host), program.free(pinned, FreeWith::Device)];
    assert_eq!(wrong.map(refused), [Kind::InvalidFree; 2]);
    // A refused free is not told again as a leak.
    assert_eq!(runtime.checks.report_leaks().iter().map(|leak| leak.address).collect::<Vec<_>>(), [managed]);
}

#[test]
fn the_quarantine_is_bounded_and_gives_way() {
    let bounded = runtime(10_000);
    let program = Program::new(&bounded);
    for _ in 0..20 {
        let _ = program.free(program.allocate(Memory::Device, 100), FreeWith::Device).unwrap();
    }
    assert!((8000..=10_000).contains(&bounded.quarantine.bytes()));

    let program = Program::new(&runtime(u64::MAX));
    let mut total = 0;
    // SAFETY: the result is valid for a write.
    unsafe { program.driver.cuDeviceTotalMem(&mut total, 0) }.ok().unwrap();
    for _ in 0..2 {
        let _ = program.free(program.allocate(Memory::Device, total as u64 / 5 * 3), FreeWith::Device).unwrap();
    }
    program.sanitizer.close();
}

#[test]
fn our_own_work_leaves_a_capture_intact() {
    let runtime = runtime(0);
    let program = Program::new(&runtime);
    let mut graph = CUgraph::NULL;
    runtime.set_capturing(true);
    // SAFETY: the stream is ours.
    unsafe { program.driver.cuStreamBeginCapture(program.stream, CUstreamCaptureMode::THREAD_LOCAL) }.ok().unwrap();
    let buffer = program.allocate(Memory::Device, 8);
    program.fill(buffer, 2);
    assert!(program.sanitizer.poll().reports.is_empty());
    assert_eq!(program.free(buffer, FreeWith::Device).unwrap(), Freed::Done);
    // SAFETY: the stream is ours, and the result is valid for a write.
    assert_eq!(unsafe { program.driver.cuStreamEndCapture(program.stream, &mut graph) }, CUresult::SUCCESS);
}
