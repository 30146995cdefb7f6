"""Has PyTorch's own operators compute on the host, since its wheels hold no PTX for the CPU device to run.

Tensors stay in device memory, where the program's own kernels find them. Each of ATen's CUDA kernels is replaced by one
that copies its arguments to the host in stream order, calls the CPU's kernel, and copies the results back.
"""

from __future__ import annotations

import functools
import time
import warnings
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import capture, recurrent, strides
from .call import ABOVE_BACKENDS, Call, Key, Operator
from .cuda import PROCESS, Stream

BACKENDS = ["CUDA", "SparseCUDA", "SparseCsrCUDA", "QuantizedCUDA"]
# By the starts of their names: the operators that launch no kernel. Views launch none either.
LAUNCH_NOTHING = (
    *("empty", "_empty", "resize_", "set_", "is_set_to", "record_stream", "is_pinned", "_pin_memory"),
    *("_local_scalar_dense", "_efficientzerotensor", "_fused_sdp_choice", "_nested_view", "_nested_compute"),
    *("_nnz", "_dim", "sparse_dim", "dense_dim", "is_coalesced", "_coalesced_", "sparse_resize", "_sparse_coo_tensor"),
    *("copy_", "clone", "q_", "qscheme"),
)
# Written once for all backends, and yet they choose a CUDA kernel or cuDNN by themselves.
ALSO = ["convolution", "_convolution"]
# The other operators on nested tensors hand their work to those on dense ones.
NESTED = ["to_padded_tensor", "bmm", "_nested_tensor_softmax_with_shape", "_transform_bias_rescale_qkv"]
NESTED += ["_native_multi_head_attention", "_transformer_encoder_layer_fwd"]

LIBRARY = torch.library.Library("aten", "IMPL")


@functools.cache
def operator(name: str) -> Operator:
    PROCESS.ptxsan_note_unchecked(b"PyTorch's own operators", b"they ran on the host, unchecked")
    return Operator(name)


def on_host(name: str, /, *args: Any, **kwargs: Any) -> Any:
    with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(ABOVE_BACKENDS):
        call = Call(operator(name), args, kwargs)
        device = call.staging.device
        with Stream(torch.cuda.current_device() if device is None or device.index is None else device.index) as stream:
            number = stream.capture_id()
            return call.run() if number is None else capture.record(call, stream, number)


def copy(to: Tensor, source: Any, non_blocking: bool = False) -> Tensor:
    """PyTorch's own copy launches a kernel only within the device, where the bytes cannot be taken as they are."""
    with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(ABOVE_BACKENDS):
        if not isinstance(source, Tensor):
            return to.fill_(source)
        form = [(one.dtype, one.shape, one.stride(), one.is_conj(), one.is_neg()) for one in (to, source)]
        if to.is_cuda and source.is_cuda and not (form[0] == form[1] and strides.is_dense(to)):
            return on_host("copy_", to, source)
        return torch.ops.aten.copy_.default._op_dk(Key.CompositeExplicitAutograd, to, source, non_blocking)


def zero(tensor: Tensor) -> Tensor:
    """Benchmarks clear hundreds of megabytes between launches, which need not pass through the host."""
    with torch._C.DisableTorchFunction(), torch._C._ExcludeDispatchKeyGuard(ABOVE_BACKENDS):
        if not (tensor.numel() and strides.is_dense(tensor)):
            return on_host("zero_", tensor)
        with Stream(tensor.get_device()) as stream:
            stream.clear(tensor.data_ptr(), tensor.nbytes)
        return tensor


def launches_kernels(name: str) -> bool:
    packet, _, overload = name.partition(".")
    if packet.startswith(LAUNCH_NOTHING):
        return False
    arguments = torch._C._get_schema(f"aten::{packet}", overload).arguments
    return not any(argument.alias_info and not argument.is_write for argument in arguments)


def hide_from_dynamo(function: Callable[..., Any]) -> None:
    """At a graph break `torch.compile` would take a kernel for the program's code, and compile it."""
    frames = torch._C._dynamo.eval_frame
    skip = frames._FrameAction.SKIP
    frames.set_code_exec_strategy(function.__code__, frames._FrameExecStrategy(skip, skip))


def install() -> None:
    kernels: dict[tuple[str, str], Callable[..., Any]] = {}
    for backend in BACKENDS:
        names = torch._C._dispatch_get_registrations_for_dispatch_key(backend)
        names = [name.removeprefix("aten::") for name in names if name.startswith("aten::")]
        kernels |= {(name, backend): functools.partial(on_host, name) for name in names if launches_kernels(name)}
    kernels |= {(name, "CUDA"): functools.partial(on_host, name) for name in ALSO}
    kernels |= {(name, "NestedTensorCUDA"): functools.partial(on_host, name) for name in NESTED}
    kernels |= {("copy_", "CUDA"): copy, ("zero_", "CUDA"): zero}
    kernels |= recurrent.without_cudnn()
    for function in on_host, copy, zero, recurrent.decompose:
        hide_from_dynamo(function)
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        # Not through `LIBRARY.impl`, which would then refuse the program a kernel of its own for the same operator.
        for (name, key), kernel in kernels.items():
            LIBRARY.m.impl(name, key, kernel)
    capture.install()
    # TorchScript would fuse operators into kernels without PTX.
    torch._C._jit_override_can_fuse_on_gpu(False)
    torch._C._cuda_sleep = lambda cycles: time.sleep(cycles / 1e9)
