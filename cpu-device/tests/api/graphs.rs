//! Stream capture and graphs.

use crate::*;

const MODE: CUstreamCaptureMode = CUstreamCaptureMode::THREAD_LOCAL;

fn replay(graph: CUgraph, times: usize) {
    let executable = get!(cuGraphInstantiateWithFlags(graph, 0));
    ok!(cuGraphDestroy(graph));
    (0..times).for_each(|_| ok!(cuGraphLaunch(executable, CUstream::NULL)));
    ok!(cuGraphExecDestroy(executable));
}

#[test]
fn captured_work_runs_only_when_replayed_and_forks_must_be_joined() {
    let rig = Rig::new();
    let [origin, branch]: [CUstream; 2] = [(); 2].map(|()| get!(cuStreamCreate(0)));
    let (event, mut graph) = (get!(cuEventCreate(0)), CUgraph::NULL);
    for joined in [false, true] {
        ok!(cuStreamBeginCapture(origin, MODE));
        rig.add(origin, 1);
        ok!(cuEventRecord(event, origin));
        ok!(cuStreamWaitEvent(branch, event, 0));
        rig.add(branch, 10);
        if joined {
            ok!(cuEventRecord(event, branch));
            ok!(cuStreamWaitEvent(origin, event, 0));
            ok!(cuStreamEndCapture(origin, &mut graph));
        } else {
            expect!(STREAM_CAPTURE_UNJOINED, cuStreamEndCapture(origin, &mut graph));
        }
    }
    assert_eq!(read(rig.word), [0]);
    replay(graph, 3);
    assert_eq!(read(rig.word), [33]);
}

#[test]
fn an_illegal_call_spoils_the_capture() {
    let rig = Rig::new();
    let stream = get!(cuStreamCreate(0));
    let calls: [(&dyn Fn() -> CUresult, _); 5] = [
        (&|| call!(cuStreamSynchronize(stream)), CUresult::STREAM_CAPTURE_UNSUPPORTED),
        (&|| call!(cuStreamQuery(stream)), CUresult::STREAM_CAPTURE_UNSUPPORTED),
        (&|| call!(cuCtxSynchronize()), CUresult::STREAM_CAPTURE_UNSUPPORTED),
        (&|| call!(cuMemAlloc(&mut 0, 4)), CUresult::STREAM_CAPTURE_UNSUPPORTED),
        (&|| call!(cuMemsetD8(rig.word, 0, 1)), CUresult::STREAM_CAPTURE_IMPLICIT),
    ];
    for (illegal, error) in calls {
        ok!(cuStreamBeginCapture(stream, MODE));
        assert_eq!(illegal(), error);
        expect!(STREAM_CAPTURE_INVALIDATED, cuStreamEndCapture(stream, &mut Default::default()));
    }
}

#[test]
fn a_relaxed_thread_may_allocate_and_use_another_stream_during_a_capture() {
    let rig = Rig::new();
    let (stream, other) = (get!(cuStreamCreate(0)), get!(cuStreamCreate(CU_STREAM_NON_BLOCKING)));
    ok!(cuStreamBeginCapture(stream, MODE));
    ok!(cuThreadExchangeStreamCaptureMode(&mut { CUstreamCaptureMode::RELAXED }));
    ok!(cuMemAlloc(&mut 0, 4));
    rig.add(other, 2);
    ok!(cuStreamSynchronize(other));
    ok!(cuStreamEndCapture(stream, &mut Default::default()));
    assert_eq!(read(rig.word), [2]);
}

#[test]
fn nodes_run_in_the_order_of_their_edges_and_a_cycle_is_refused() {
    let _rig = Rig::new();
    let (word, graph): (u64, CUgraph) = (get!(cuMemAlloc(4)), get!(cuGraphCreate(0)));
    let [last, first]: [CUgraphNode; 2] = [7, 8].map(|value| {
        let fill = CUDA_MEMSET_NODE_PARAMS { dst: word, pitch: 0, value, element_size: 4, width: 1, height: 1 };
        get!(cuGraphAddMemsetNode(graph, std::ptr::null(), 0, &fill, CUcontext::NULL))
    });
    ok!(cuGraphAddDependencies(graph, &first, &last, 1));
    replay(get!(cuGraphClone(graph)), 1);
    assert_eq!(read(word), [7]);
    ok!(cuGraphAddDependencies(graph, &last, &first, 1));
    expect!(INVALID_VALUE, cuGraphInstantiateWithFlags(&mut Default::default(), graph, 0));
}

#[test]
fn each_replay_allocates_at_the_same_address_again() {
    let rig = Rig::new();
    let (stream, mut graph) = (get!(cuStreamCreate(0)), CUgraph::NULL);
    ok!(cuStreamBeginCapture(stream, MODE));
    let result = get!(cuMemAllocAsync(4, stream));
    ok!(cuMemsetD32Async(result, 5, 1, stream));
    assert_eq!(rig.launch(1, 0, stream, 1, result), CUresult::SUCCESS);
    ok!(cuStreamEndCapture(stream, &mut graph));
    let executable = get!(cuGraphInstantiateWithFlags(graph, 0));
    for _ in 0..2 {
        ok!(cuGraphLaunch(executable, stream));
        assert_eq!(read(result), [6]);
        ok!(cuMemFree(result));
        expect!(INVALID_VALUE, cuMemFree(result));
    }
}
