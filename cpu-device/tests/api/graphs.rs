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
    let mut wish = CUDA_GRAPH_INSTANTIATE_PARAMS::default();
    expect!(INVALID_VALUE, cuGraphInstantiateWithParams(&mut Default::default(), graph, &mut wish));
    assert_eq!((wish.result, wish.error_node), (2, last));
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

/// A graph of empty nodes, each after the nodes with these indices.
fn shaped(after: &[&[usize]]) -> (CUgraph, Vec<CUgraphNode>) {
    let (graph, mut nodes) = (get!(cuGraphCreate(0)), Vec::new());
    for after in after {
        let after: Vec<CUgraphNode> = after.iter().map(|&index| nodes[index]).collect();
        nodes.push(get!(cuGraphAddEmptyNode(graph, after.as_ptr(), after.len())));
    }
    (graph, nodes)
}

fn edges(graph: CUgraph) -> Vec<(CUgraphNode, CUgraphNode)> {
    let (mut from, mut to, mut count) = ([CUgraphNode::NULL; 8], [CUgraphNode::NULL; 8], 8);
    ok!(cuGraphGetEdges(graph, from.as_mut_ptr(), to.as_mut_ptr(), &mut count));
    from.into_iter().zip(to).take(count).collect()
}

#[test]
fn an_edge_exists_once_and_goes_with_its_node() {
    let _rig = Rig::new();
    let (graph, nodes) = shaped(&[&[], &[0], &[1]]);
    let [a, b, c] = nodes[..] else { unreachable!() };
    expect!(INVALID_VALUE, cuGraphAddEmptyNode(&mut Default::default(), graph, [a, a].as_ptr(), 2));
    expect!(INVALID_VALUE, cuGraphAddDependencies(graph, [a, a].as_ptr(), [c, b].as_ptr(), 2));
    expect!(INVALID_VALUE, cuGraphRemoveDependencies(graph, &a, &c, 1));
    assert_eq!(edges(graph), [(a, b), (b, c)]);

    let clone = get!(cuGraphClone(graph));
    let twins: [CUgraphNode; 3] = [a, b, c].map(|node| get!(cuGraphNodeFindInClone(node, clone)));
    ok!(cuGraphRemoveDependencies(clone, &twins[0], &twins[1], 1));
    assert_eq!(edges(clone), [(twins[1], twins[2])]);
    ok!(cuGraphDestroyNode(twins[1]));
    expect!(INVALID_VALUE, cuGraphNodeFindInClone(&mut Default::default(), b, clone));
    assert_eq!((edges(clone).len(), edges(graph).len()), (0, 2));
}

#[test]
fn an_update_pairs_nodes_by_their_edges_and_names_the_one_that_differs() {
    let rig = Rig::new();
    let executable = get!(cuGraphInstantiateWithFlags(shaped(&[&[], &[], &[0], &[0, 1]]).0, 0));
    let update = |after: &[&[usize]]| {
        let ((graph, nodes), mut info) = (shaped(after), CUgraphExecUpdateResultInfo::default());
        assert_eq!(call!(cuGraphExecUpdate(executable, graph, &mut info)) == CUresult::SUCCESS, info.result == 0);
        let index = |wanted| nodes.iter().position(|&node| node == wanted);
        (info.result, index(info.error_node), index(info.error_from_node))
    };
    assert_eq!(update(&[&[], &[], &[1], &[1, 0]]), (0, None, None));
    assert_eq!(update(&[&[], &[], &[0]]), (2, None, None));
    assert_eq!(update(&[&[], &[], &[0], &[0]]), (2, Some(3), None));
    assert_eq!(update(&[&[], &[], &[0], &[1]]), (2, Some(3), None));
    assert_eq!(update(&[&[], &[], &[1], &[0, 1]]), (2, Some(2), Some(1)));

    let rows = |height| {
        let fill = CUDA_MEMSET_NODE_PARAMS { dst: rig.word, pitch: 1, value: 1, element_size: 1, width: 1, height };
        let graph = get!(cuGraphCreate(0));
        (graph, get!(cuGraphAddMemsetNode(graph, std::ptr::null(), 0, &fill, rig.context)))
    };
    let (executable, (taller, node)) = (get!(cuGraphInstantiateWithFlags(rows(2).0, 0)), rows(3));
    let mut info = CUgraphExecUpdateResultInfo::default();
    expect!(GRAPH_EXEC_UPDATE_FAILURE, cuGraphExecUpdate(executable, taller, &mut info));
    assert_eq!((info.result, info.error_node), (5, node));
}

#[test]
fn a_graph_that_allocates_has_one_copy_and_frees_only_graph_memory_once() {
    const AUTO_FREE_ON_LAUNCH: u64 = 1;
    let rig = Rig::new();
    let (stream, mut graph, mut node) = (get!(cuStreamCreate(0)), CUgraph::NULL, CUgraphNode::NULL);
    ok!(cuStreamBeginCapture(stream, MODE));
    let memory = get!(cuMemAllocAsync(4, stream));
    expect!(INVALID_VALUE, cuMemFreeAsync(rig.word, stream));
    ok!(cuStreamEndCapture(stream, &mut graph));
    expect!(INVALID_VALUE, cuGraphClone(&mut Default::default(), graph));
    expect!(INVALID_VALUE, cuGraphAddChildGraphNode(&mut node, shaped(&[]).0, std::ptr::null(), 0, graph));

    for (flags, again) in [(0, CUresult::INVALID_VALUE), (AUTO_FREE_ON_LAUNCH, CUresult::SUCCESS)] {
        let executable = get!(cuGraphInstantiateWithFlags(graph, flags));
        expect!(INVALID_VALUE, cuGraphInstantiateWithFlags(&mut Default::default(), graph, flags));
        let mut kept = 9;
        ok!(cuGraphExecGetFlags(executable, &mut kept));
        ok!(cuGraphLaunch(executable, stream));
        assert_eq!((call!(cuGraphLaunch(executable, stream)), kept), (again, flags));
        ok!(cuGraphExecDestroy(executable));
    }
    expect!(INVALID_VALUE, cuGraphInstantiateWithFlags(&mut Default::default(), graph, 16));

    let freeing = shaped(&[]).0;
    expect!(INVALID_VALUE, cuGraphAddMemFreeNode(&mut node, freeing, std::ptr::null(), 0, rig.word));
    ok!(cuGraphAddMemFreeNode(&mut node, freeing, std::ptr::null(), 0, memory));
    expect!(INVALID_VALUE, cuGraphDestroyNode(node));
    expect!(INVALID_VALUE, cuGraphAddMemFreeNode(&mut node, freeing, std::ptr::null(), 0, memory));
    replay(freeing, 1);
    expect!(INVALID_VALUE, cuMemFree(memory));
}
