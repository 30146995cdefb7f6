//! The order of work.

use std::sync::atomic::{AtomicU32, Ordering};
use std::sync::mpsc::{Receiver, Sender, channel};

use crate::*;

/// Holds `stream` up until the result is dropped.
fn block(stream: CUstream) -> Sender<()> {
    unsafe extern "C" fn wait(gate: *mut c_void) {
        let _ = unsafe { Box::<Receiver<()>>::from_raw(gate.cast()) }.recv();
    }
    let (sender, receiver) = channel();
    ok!(cuLaunchHostFunc(stream, Some(wait), Box::into_raw(Box::new(receiver)).cast()));
    sender
}

#[test]
fn the_legacy_stream_waits_for_blocking_streams_only() {
    let rig = Rig::new();
    let (blocking, other) = (get!(cuStreamCreate(0)), get!(cuStreamCreate(CU_STREAM_NON_BLOCKING)));
    let gate = block(other);
    rig.add(other, 100);
    rig.add(blocking, 1);
    ok!(cuStreamDestroy(blocking));
    assert_eq!(read(rig.word), [1]);
    expect!(NOT_READY, cuStreamQuery(other));
    drop(gate);
    while call!(cuStreamQuery(other)) == CUresult::NOT_READY {}
    assert_eq!(read(rig.word), [101]);
}

#[test]
fn per_thread_streams_do_not_wait_for_each_other() {
    let rig = Rig::new();
    let gate = block(CUstream::PER_THREAD);
    std::thread::scope(|scope| {
        scope.spawn(|| {
            let (own, mut word) = (CU.with_default_stream(DefaultStream::PerThread), 1u32);
            ok!(cuCtxSetCurrent(rig.context));
            assert_eq!(unsafe { own.cuMemcpyDtoH((&raw mut word).cast(), rig.word, 4) }, CUresult::SUCCESS);
            assert_eq!(word, 0);
            expect!(NOT_READY, cuStreamQuery(CUstream::NULL));
        });
    });
    drop(gate);
}

#[test]
fn an_event_orders_streams_and_tells_the_time() {
    let rig = Rig::new();
    let [first, second]: [CUstream; 2] = [(); 2].map(|()| get!(cuStreamCreate(CU_STREAM_NON_BLOCKING)));
    let [start, end]: [CUevent; 2] = [(); 2].map(|()| get!(cuEventCreate(0)));
    expect!(INVALID_HANDLE, cuEventElapsedTime(&mut 0.0, start, end));
    let gate = block(first);
    ok!(cuMemsetD32Async(rig.word, 10, 1, first));
    ok!(cuEventRecord(start, first));
    ok!(cuStreamWaitEvent(second, start, 0));
    rig.add(second, 1);
    ok!(cuEventRecord(end, second));
    expect!(NOT_READY, cuEventQuery(end));
    expect!(NOT_READY, cuEventElapsedTime(&mut 0.0, start, end));
    drop(gate);
    ok!(cuEventSynchronize(end));
    let milliseconds: f32 = get!(cuEventElapsedTime(start, end));
    assert!(milliseconds > 0.0);
    assert_eq!(read(rig.word), [11]);
}

#[test]
fn after_a_fault_host_functions_are_skipped_and_callbacks_are_told() {
    unsafe extern "C" fn call_cuda(seen: *mut c_void) {
        unsafe { (*seen.cast::<AtomicU32>()).fetch_add(CU.cuCtxSynchronize().0, Ordering::Relaxed) };
    }
    unsafe extern "C" fn note(_: CUstream, status: CUresult, seen: *mut c_void) {
        unsafe { (*seen.cast::<AtomicU32>()).store(status.0, Ordering::Relaxed) };
    }
    let (rig, stream) = (Rig::new(), CUstream::NULL);
    let seen = [const { AtomicU32::new(0) }; 3];
    let gate = block(stream);
    ok!(cuLaunchHostFunc(stream, Some(call_cuda), seen[0].as_ptr().cast()));
    rig.add(stream, 0);
    ok!(cuLaunchHostFunc(stream, Some(call_cuda), seen[1].as_ptr().cast()));
    ok!(cuStreamAddCallback(stream, Some(note), seen[2].as_ptr().cast(), 0));
    drop(gate);
    expect!(LAUNCH_FAILED, cuStreamSynchronize(stream));
    let seen = seen.map(|code| CUresult(code.into_inner()));
    assert_eq!(seen, [CUresult::NOT_PERMITTED, CUresult::SUCCESS, CUresult::LAUNCH_FAILED]);
}

#[test]
fn threads_share_streams_and_the_allocator() {
    let rig = Rig::new();
    let shared: CUstream = get!(cuStreamCreate(0));
    let work = || {
        ok!(cuCtxSetCurrent(rig.context));
        for round in 0..150 {
            rig.add([shared, CUstream::PER_THREAD, CUstream::NULL][round % 3], 1);
            if round % 7 == 0 {
                let scratch = get!(cuMemAlloc(100));
                ok!(cuMemFree(scratch));
            }
        }
    };
    std::thread::scope(|scope| (0..4).for_each(|_| drop(scope.spawn(work))));
    assert_eq!(read(rig.word), [600]);
}

#[test]
fn a_priority_is_clamped_and_copied_with_the_attributes() {
    let _rig = Rig::new();
    let (urgent, plain) = (get!(cuStreamCreateWithPriority(0, -100)), get!(cuStreamCreate(0)));
    let (mut greatest, mut priority) = (0, 0);
    ok!(cuCtxGetStreamPriorityRange(null_mut(), &mut greatest));
    ok!(cuStreamCopyAttributes(plain, urgent));
    ok!(cuStreamGetPriority(plain, &mut priority));
    assert!(priority == greatest && greatest < 0);
}
