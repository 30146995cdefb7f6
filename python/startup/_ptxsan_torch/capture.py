"""Operators in a CUDA graph: each becomes copies to the host, a host function and copies back."""

from __future__ import annotations

import functools
import gc
import weakref
from collections.abc import Iterator
from typing import Any

import torch
from torch import Tensor

from . import generators
from .call import ABOVE_BACKENDS, Call
from .cuda import HostFunction, Stream


class Recording:
    """The operators of one capture. It keeps no CUDA tensor alive, as a graph keeps none."""

    def __init__(self) -> None:
        self.nodes: list[Node] = []
        self.errors: list[Exception] = []


class Node:
    def __init__(self, call: Call, result: Any, errors: list[Exception]) -> None:
        self.call, self.result, self.errors = call, result, errors

    def replay(self) -> None:
        try:
            with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(ABOVE_BACKENDS):
                for kept, new in zip(tensors_in(self.result), tensors_in(self.call.compute())):
                    if kept is not new:
                        kept.copy_(new)
        # Nothing can be raised through the driver.
        except Exception as error:  # noqa: BLE001
            self.errors.append(error.with_traceback(None))


RECORDINGS: weakref.WeakValueDictionary[int, Recording] = weakref.WeakValueDictionary()
NODES: weakref.WeakValueDictionary[int, Node] = weakref.WeakValueDictionary()
# Captures that were begun without `torch.cuda.CUDAGraph`, whose end we cannot see.
UNOWNED: list[Recording] = []
REPLAY = HostFunction(lambda key: NODES[key].replay())


def tensors_in(value: Any) -> Iterator[Tensor]:
    if isinstance(value, Tensor):
        yield value
    elif isinstance(value, (list, tuple)):
        for item in value:
            yield from tensors_in(item)


def depends_on_values(call: Call) -> bool:
    """Whether the host must see the elements to know the result's shape, or the result is no tensor."""
    operator, arguments = call.operator, call.arguments
    if operator.name == "index":
        return any(index.dtype in (torch.bool, torch.uint8) for index in tensors_in(arguments["indices"]))
    return (operator.has_dynamic_shape and arguments.get("output_size") is None) or operator.name == "equal"


def record(call: Call, stream: Stream, capture: int) -> Any:
    if depends_on_values(call):
        # A GPU's kernel would wait here too, which fails the capture.
        stream.synchronize()
    if (recording := RECORDINGS.get(capture)) is None:
        recording = RECORDINGS[capture] = Recording()
        UNOWNED.append(recording)

    # A kernel takes a scalar on the CPU by value.
    for name, value in call.arguments.items():
        if isinstance(value, Tensor) and value.dim() == 0 and not call.staging.originals.get(id(value), value).is_cuda:
            call.arguments[name] = value.clone()
    # A trial gives the results' shapes. One is a valid probability and condition, and zero a valid index.
    for copy in call.staging.copies:
        copy.untyped_storage().fill_(0)
    for copy in call.staging.copies:
        if copy.is_floating_point() or call.operator.name == "_assert_async":
            copy.fill_(1)
    if call.operator.name == "repeat_interleave":
        call.arguments["repeats"][:1] = call.arguments["output_size"]
    node = Node(call, call.compute(), recording.errors)
    recording.nodes.append(node)
    NODES[id(node)] = node

    call.staging.download()
    stream.call(REPLAY, id(node))
    result = call.finish(node.result)
    call.staging.originals.clear()
    return result


def install() -> None:
    graph_class = torch.cuda.CUDAGraph
    begin, replay = graph_class.capture_begin, graph_class.replay

    @functools.wraps(begin)
    def begin_and_record(graph: Any, *args: Any, **kwargs: Any) -> None:
        begin(graph, *args, **kwargs)
        if (capture := Stream(torch.cuda.current_device()).capture_id()) is not None:
            graph._ptxsan_recording = RECORDINGS[capture] = Recording()

    @functools.wraps(replay)
    def replay_and_wait(graph: Any) -> None:
        recording = getattr(graph, "_ptxsan_recording", None)
        if recording is None or not recording.nodes:
            return replay(graph)
        for node in recording.nodes:
            if node.call.generators:
                generators.reseed(*node.call.generators)
        # A host function may make no CUDA call, so no tensor may be collected in one. And it needs the GIL, which a
        # later call might hold while it waits for the device.
        collects = gc.isenabled()
        gc.disable()
        try:
            replay(graph)
            Stream(torch.cuda.current_device()).synchronize()
        finally:
            if collects:
                gc.enable()
        errors, recording.errors[:] = recording.errors[:], []
        if errors:
            raise errors[0]

    graph_class.capture_begin, graph_class.replay = begin_and_record, replay_and_wait
