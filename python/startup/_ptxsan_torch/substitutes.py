"""What the host runs for an operator whose CPU kernel is missing, or is not the CUDA kernel's equal."""

from __future__ import annotations

import functools
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import attention, normalization, recurrent
from .precision import in_float32, widened

aten = torch.ops.aten

# A GPU sums these in float32. Some CPU kernels sum in the narrow type, and the rest are slow at it or lack it.
ACCUMULATE = {"mm", "bmm", "addmm", "baddbmm", "addbmm", "addmv", "dot", "convolution", "_convolution"}
ACCUMULATE |= {"convolution_backward", "embedding_dense_backward", "nll_loss_forward", "nll_loss2d_forward"}
ACCUMULATE |= {"_fft_r2c", "_fft_c2r", "_fft_c2c", "add", "add_", "sub", "sub_", "rsub"}
DIVISIONS = {"div", "floor_divide", "remainder", "fmod"}


def product(name: str) -> Callable[..., Tensor]:
    """`mm.dtype` and its like, whose last argument is the type of the result."""

    def compute(*args: Any, **scales: Any) -> Tensor:
        return getattr(aten, name).default(*map(widened, args[:-1]), **scales).to(args[-1])

    return compute


def softmax(function: Any) -> Callable[..., Tensor]:
    return lambda tensor, dim, to_float: function(tensor.float() if to_float else tensor, dim, False)


def softmax_backward(function: Any) -> Callable[..., Tensor]:
    return lambda grad, output, dim, dtype: function(grad, output.to(grad.dtype), dim, grad.dtype).to(dtype)


def dropout(tensor: Tensor, p: float, train: bool | None, *, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    if train is False:
        return tensor.clone(), torch.ones_like(tensor, dtype=torch.bool)
    mask = torch.empty_like(tensor, dtype=torch.bool).bernoulli_(1 - p, generator=generator)
    return tensor * mask * (0 if p == 1 else 1 / (1 - p)), mask


def fused_dropout(tensor: Tensor, keep: float, generator: torch.Generator) -> tuple[Tensor, Tensor]:
    output, mask = dropout(tensor, 1 - keep, True, generator=generator)
    return output, mask.to(torch.uint8)


def histogram(tensor: Tensor, *args: Any) -> Tensor:
    return aten.histc(tensor if tensor.is_floating_point() else tensor.double(), *args).to(tensor.dtype)


SUBSTITUTES: dict[str, Callable[..., Any]] = {
    **{f"{name}.dtype": product(name) for name in ("mm", "bmm", "addmm", "baddbmm")},
    **{name: softmax(getattr(aten, name)) for name in ("_softmax", "_log_softmax")},
    **{
        name: softmax_backward(getattr(aten, name)) for name in ("_softmax_backward_data", "_log_softmax_backward_data")
    },
    "native_dropout": dropout,
    "_fused_dropout": fused_dropout,
    "_masked_scale": lambda tensor, mask, scale: tensor * mask * scale,
    "histc": histogram,
    **{
        f"_use_{library}_ctc_loss{form}": lambda *_: False
        for library in ("cudnn", "miopen")
        for form in ("", ".Tensor")
    },
    "cudnn_grid_sampler": in_float32(lambda image, grid: aten.grid_sampler_2d(image, grid, 0, 0, True)),
    "cudnn_grid_sampler_backward": in_float32(
        lambda image, grid, grad: aten.grid_sampler_2d_backward(grad, image, grid, 0, 0, True, [True, True])
    ),
    **attention.SUBSTITUTES,
    **normalization.SUBSTITUTES,
    **recurrent.SUBSTITUTES,
}


def into_out(function: Callable[..., Tensor], name: str, *args: Any, **kwargs: Any) -> Tensor:
    out = kwargs.pop(name)
    result = function(*args, **kwargs)
    return out.resize_(result.shape).copy_(result)


def divide(overload: Any, dividend: Any, divisor: Any, *args: Any, **kwargs: Any) -> Any:
    """On a GPU an integer that is divided by zero gives some value, which programs mask away, and no error."""
    is_whole = overload.overloadpacket.__name__.rstrip("_") != "div" or kwargs.get("rounding_mode")
    if is_whole and isinstance(divisor, Tensor) and not torch.result_type(dividend, divisor).is_floating_point:
        divisor = divisor.masked_fill(divisor == 0, 1)
    return with_any_float(overload, dividend, divisor, *args, **kwargs)


def with_any_float(overload: Any, *args: Any, **kwargs: Any) -> Any:
    """Many CPU kernels lack the 16-bit types that their CUDA twins have."""
    try:
        return overload(*args, **kwargs)
    except RuntimeError as error:
        if not any(f"{words} {name}" in str(error).replace("'", "") for words in LACKS for name in NARROW):
            raise
    return in_float32(overload)(*args, **kwargs)


LACKS, NARROW = ("not implemented for", "Unsupported dtype"), ("Half", "BFloat16", "ComplexHalf")


def substitute(name: str, overload: Any) -> Callable[..., Any]:
    if name in SUBSTITUTES:
        return SUBSTITUTES[name]
    functional = name.removesuffix("out").rstrip("._")
    outputs = [argument.name for argument in overload._schema.arguments if argument.is_out]
    if functional in SUBSTITUTES and len(outputs) == 1:
        return functools.partial(into_out, SUBSTITUTES[functional], outputs[0])
    has_kernel = functools.partial(torch._C._dispatch_has_computed_kernel_for_dispatch_key, f"aten::{name}")
    if not any(map(has_kernel, ["CPU", "SparseCPU", "SparseCsrCPU", "QuantizedCPU", "NestedTensorCPU"])):
        raise NotImplementedError(f"ptxsan's CPU device cannot run aten::{name}: PyTorch has it only for a GPU")
    if name.partition(".")[0] in ACCUMULATE:
        return in_float32(overload, one_type=True)
    return functools.partial(divide if name.partition(".")[0].rstrip("_") in DIVISIONS else with_any_float, overload)
