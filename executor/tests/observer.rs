//! The events of small kernels.

mod device;

use std::sync::Arc;

use parking_lot::Mutex;
use ptxsan_executor::observer::{ClusterObserver, Event, Location, MbarrierChange, Observer, Place, Threads};
use ptxsan_executor::{AddressSpace, Launch, Mapping, Module};

use self::device::Device;

const BUFFER: u64 = 1 << 32;

#[derive(Default)]
struct Recorder(Mutex<Vec<String>>);

impl Observer for Recorder {
    fn start_cluster(&self, _index: u64) -> Box<dyn ClusterObserver + '_> {
        Box::new(self)
    }

    fn checks_exited_blocks(&self) -> bool {
        false
    }
}

impl ClusterObserver for &Recorder {
    fn instruction(
        &mut self,
        Threads { rank, warp, lanes }: Threads,
        Place { line, .. }: Place<'_>,
        event: &Event<'_>,
    ) {
        let last = lanes.ilog2() as usize;
        let what = match event {
            Event::Exit => return,
            Event::Access(it) => {
                let location = match it.base {
                    Location::Global(base) => Location::Global(base + u64::from(it.offsets.0[last])),
                    Location::Shared { rank, .. } => Location::Shared { rank, offset: it.offsets.0[last] },
                };
                let stored = it.stored.get((last - lanes.trailing_zeros() as usize) * it.size as usize);
                let (size, asynchronous) = (it.size, it.completion.is_some());
                format!("{:?} {size} {location:x?} {:?} {:?} {asynchronous} {stored:?}", it.kind, it.order, it.scope)
            }
            Event::Barrier { barrier, threads } => format!("barrier of {threads} {}", barrier.is_aligned),
            Event::WarpBarrierPassed(_) => "passed".into(),
            Event::ClusterBarrier(barrier) => format!("cluster {:?}", barrier.order),
            Event::Warp(warp, members) => format!("{:?} {:x}", warp.op, members.0[last]),
            Event::Fence(fence) => format!("fence {:?} {:?}", fence.order, fence.scope),
            Event::WaitGroup(wait, pending) => format!("wait {:?} {pending}", wait.group),
            other => format!("{other:?}"),
        };
        self.0.lock().push(format!("{}: {rank}.{warp} {lanes:x} {what}", line - FIRST_LINE));
    }

    fn warp_arrived(&mut self, _: u32, _: usize, _: Option<usize>, _: bool) {}

    fn mbarrier_changed(&mut self, _: Location, change: MbarrierChange) {
        self.0.lock().push(format!("{change:?}"));
    }

    fn barrier_completed(&mut self, rank: u32, barrier: Option<usize>, warps: u32) {
        self.0.lock().push(format!("{rank}: {barrier:?} frees {warps:b}"));
    }

    fn warp_exited(&mut self, rank: u32, warp: usize) {
        self.0.lock().push(format!("{rank}.{warp} exits"));
    }
}

const FIRST_LINE: u32 = 5;

/// The events of a cluster that runs `lines`, where `%g` and `%s` address the thread's own 16 bytes in global and in
/// shared memory. It runs as many instructions, and leaves the same bytes, as with no observer.
fn events(blocks: u32, threads: u32, lines: &[&str]) -> Vec<String> {
    let text = format!(
        ".version 8.0\n.target sm_90\n.address_size 64\n\
         .entry k(.param .u64 p) {{ .reg .b64 %g, %d; .reg .b32 %t, %s, %r; .reg .pred %p; .shared .align 16 .b8 s[1024];
         ld.param.u64 %g, [p]; mov.u32 %t, %tid.x; mad.wide.u32 %g, %t, 16, %g; mov.u32 %s, s; mad.lo.u32 %s, %t, 16, %s;
         {}\nret; }}",
        lines.join("\n")
    );
    let recorder = Recorder::default();
    let [plain, observed] = [None, Some(&recorder as &dyn Observer)].map(|observer| {
        let (device, mut bytes) = (Device(AddressSpace::default()), vec![0u128; 64]);
        // SAFETY: the vector owns the bytes, and nothing else refers to them.
        device.0.map(BUFFER, unsafe { Mapping::new(bytes.as_mut_ptr().cast(), 1024, Arc::new(bytes)) }).unwrap();
        let (grid, block, parameters) = ([blocks, 1, 1], [threads, 1, 1], &BUFFER.to_le_bytes());
        let launch = Launch { grid, block, cluster: Some(grid), parameters, observer, ..Launch::default() };
        let module = Module::load(&text, &device.0, &mut |_, _, _| None).unwrap();
        let (executed, mut left) = (module.launch(0, &launch, &device).unwrap(), [0; 1024]);
        device.0.read(BUFFER, &mut left).unwrap();
        (executed, left)
    });
    assert_eq!(plain, observed);
    recorder.0.into_inner()
}

#[test]
fn accesses_keep_their_order_and_scope() {
    let lines = [
        "st.global.u32 [%g+4], %t;",
        "setp.eq.u32 %p, %t, 0; @%p ld.acquire.gpu.u64 %d, [%g];",
        "atom.release.cta.shared.add.u32 %r, [%s], 1;",
        "cvt.u64.u32 %d, %s; cvta.shared.u64 %d, %d; ld.volatile.u8 %r, [%d+3];",
        "fence.acq_rel.sys; membar.cta;",
    ];
    let expected = [
        "1: 0.0 3 Write 4 Global(100000014) Weak None false Some(1)",
        "2: 0.0 1 Read 8 Global(100000000) Acquire Some(Gpu) false None",
        "2: 0.0 1 Performed { failed: 0 }",
        "3: 0.0 3 Atomic 4 Shared { rank: 0, offset: 410 } Release Some(Cta) false None",
        "3: 0.0 3 Performed { failed: 0 }",
        "4: 0.0 3 Read 1 Shared { rank: 0, offset: 413 } Volatile Some(Sys) false None",
        "4: 0.0 3 Performed { failed: 0 }",
        "5: 0.0 3 fence AcqRel Some(Sys)",
        "5: 0.0 3 fence Sc Some(Cta)",
        "0.0 exits",
    ];
    assert_eq!(events(1, 2, &lines), expected);
}

#[test]
fn an_asynchronous_copy_has_two_sides_and_a_wait() {
    let lines = ["cp.async.cg.shared.global [%s], [%g], 16, 6;", "cp.async.commit_group;", "cp.async.wait_group 1;"];
    let expected = [
        "1: 0.0 1 Read 6 Global(100000000) Weak None true None",
        "1: 0.0 1 Write 16 Shared { rank: 0, offset: 400 } Weak None true Some(0)",
        "2: 0.0 1 CommitGroup(Copy)",
        "3: 0.0 1 wait Copy 1",
        "0.0 exits",
    ];
    assert_eq!(events(1, 1, &lines), expected);
}

#[test]
fn a_barrier_completes_after_the_last_arrival() {
    let lines = ["bar.sync 0;", "barrier.red.popc.u32 %r, 3, 64, %p; bar.warp.sync -1;"];
    let expected = [
        "1: 0.0 ffffffff barrier of 0 true",
        "1: 0.1 1 barrier of 0 true",
        "0: Some(0) frees 11",
        "2: 0.0 ffffffff barrier of 64 false",
        "2: 0.1 1 barrier of 64 false",
        "0: Some(3) frees 11",
        "2: 0.0 ffffffff Barrier ffffffff",
        "2: 0.0 ffffffff passed",
        "0.0 exits",
        "2: 0.1 1 Barrier ffffffff",
        "2: 0.1 1 passed",
        "0.1 exits",
    ];
    assert_eq!(events(1, 33, &lines), expected);
}

#[test]
fn another_blocks_shared_memory_is_named_by_its_rank() {
    let lines = [
        "mapa.shared::cluster.u32 %r, %s, 1; st.shared::cluster.u32 [%r], %t;",
        "barrier.cluster.arrive; barrier.cluster.wait;",
    ];
    let expected = [
        "1: 0.0 1 Write 4 Shared { rank: 1, offset: 400 } Weak None false Some(0)",
        "2: 0.0 1 cluster Release",
        "2: 0.0 1 cluster Acquire",
        "1: 1.0 1 Write 4 Shared { rank: 1, offset: 400 } Weak None false Some(0)",
        "2: 1.0 1 cluster Release",
        "2: 1.0 1 cluster Acquire",
        "0: None frees 1",
        "1: None frees 1",
        "0.0 exits",
        "1.0 exits",
    ];
    assert_eq!(events(2, 1, &lines), expected);
}
