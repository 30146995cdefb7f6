"""Layer, RMS and batch normalization. CUDA's kernels keep their statistics in float32, whatever the input's type."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .precision import widened

aten = torch.ops.aten


def with_types_of(function: Callable[..., Any], *models: int, updates: tuple[int, ...] = ()) -> Callable[..., Any]:
    """`function` in float32. Its first results take the types of the arguments at `models`, and the rest stay wide."""

    def compute(*args: Any) -> tuple[Any, ...]:
        wide = [widened(value) for value in args]
        results = list(function(*wide))
        for index, model in enumerate(models):
            if results[index] is not None:
                results[index] = results[index].to((args[0] if args[model] is None else args[model]).dtype)
        for index in updates:
            if args[index] is not wide[index]:
                args[index].copy_(wide[index])
        return tuple(results)

    return compute


def rms_norm(tensor: Tensor, shape: list[int], weight: Tensor | None, eps: float | None) -> tuple[Tensor, Tensor]:
    eps = torch.finfo(tensor.dtype).eps if eps is None else eps
    tensor = tensor.contiguous()
    scale = (tensor.square().mean(list(range(-len(shape), 0)), keepdim=True) + eps).rsqrt()
    return tensor * scale * (1 if weight is None else weight), scale


def rms_norm_backward(
    grad: Tensor, tensor: Tensor, shape: list[int], scale: Tensor, weight: Tensor | None, wanted: list[bool]
) -> tuple[Tensor | None, Tensor | None]:
    grad, normalized = grad.contiguous(), tensor.contiguous() * scale
    weighted = grad if weight is None else grad * weight
    projection = (weighted * normalized).mean(list(range(-len(shape), 0)), keepdim=True)
    return (
        scale * (weighted - normalized * projection) if wanted[0] else None,
        (grad * normalized).reshape(-1, *shape).sum(0) if wanted[1] and weight is not None else None,
    )


def batch_norm(
    tensor: Tensor, weight: Any, bias: Any, mean: Any, variance: Any, training: bool, momentum: float, eps: float
) -> tuple[Tensor, ...]:
    results = aten.native_batch_norm(tensor, weight, bias, mean, variance, training, momentum, eps)
    return tuple(results) if training else (results[0], mean.clone(), (variance + eps).rsqrt())


def cudnn_batch_norm(*args: Any) -> tuple[Tensor, ...]:
    return *aten.native_batch_norm(*args), torch.empty(0, dtype=torch.uint8)


def cudnn_batch_norm_backward(tensor: Tensor, grad: Tensor, *args: Any) -> Any:
    *statistics, eps, _reserve = args
    return aten.native_batch_norm_backward(grad, tensor, *statistics, True, eps, [True] * 3)


# The rest are the steps of SyncBatchNorm.


def per_channel(values: Tensor, tensor: Tensor) -> Tensor:
    return values.view(-1, *[1] * (tensor.dim() - 2))


def other_dimensions(tensor: Tensor) -> list[int]:
    return [0, *range(2, tensor.dim())]


def statistics(tensor: Tensor, eps: float) -> tuple[Tensor, Tensor]:
    variance, mean = torch.var_mean(tensor, other_dimensions(tensor), correction=0)
    return mean, (variance + eps).rsqrt()


def gather_statistics(
    _: Tensor,
    means: Tensor,
    scales: Tensor,
    running_mean: Any,
    running_var: Any,
    momentum: float,
    eps: float,
    counts: Any,
) -> tuple[Tensor, Tensor]:
    counts = torch.as_tensor(counts, dtype=means.dtype).expand(len(means))[:, None]
    total = counts.sum()
    mean = (means * counts).sum(0) / total
    squares = ((scales**-2 - eps + (means - mean).square()) * counts).sum(0)
    if running_mean is not None:
        running_mean.lerp_(mean, momentum)
        running_var.lerp_(squares / (total - 1), momentum)
    return mean, (squares / total + eps).rsqrt()


def normalize(tensor: Tensor, weight: Any, bias: Any, mean: Tensor, scale: Tensor, _eps: float) -> Tensor:
    scale = scale if weight is None else scale * weight
    result = (widened(tensor) - per_channel(mean, tensor)) * per_channel(scale, tensor)
    return (result if bias is None else result + per_channel(bias, tensor)).to(tensor.dtype)


def reduce_gradient(grad: Tensor, tensor: Tensor, mean: Tensor, scale: Tensor, weight: Any, *wanted: bool) -> Any:
    grad, dtype = widened(grad), (mean if weight is None else weight).dtype
    total = grad.sum(other_dimensions(tensor))
    centred = (grad * (tensor - per_channel(mean, tensor))).sum(other_dimensions(tensor))
    sums = (total, centred) if wanted[0] else (None, None)
    return *sums, (centred * scale).to(dtype) if wanted[1] else None, total.to(dtype, copy=True) if wanted[2] else None


def input_gradient(
    grad: Tensor,
    tensor: Tensor,
    mean: Tensor,
    scale: Tensor,
    weight: Any,
    total: Tensor,
    centred: Tensor,
    counts: Tensor,
) -> Tensor:
    count = counts.sum()
    slope = per_channel(centred / count * scale.square(), tensor)
    result = widened(grad) - per_channel(total / count, tensor) - (widened(tensor) - per_channel(mean, tensor)) * slope
    return (result * per_channel(scale if weight is None else scale * weight, tensor)).to(grad.dtype)


SUBSTITUTES: dict[str, Callable[..., Any]] = {
    "native_layer_norm": with_types_of(aten.native_layer_norm, 0),
    "native_layer_norm_backward": with_types_of(aten.native_layer_norm_backward, 1, 5, 6),
    "_fused_rms_norm": with_types_of(rms_norm, 0),
    "_fused_rms_norm_backward": with_types_of(rms_norm_backward, 1, 4),
    "native_batch_norm": with_types_of(batch_norm, 0, updates=(3, 4)),
    "_native_batch_norm_legit": with_types_of(batch_norm, 0, updates=(3, 4)),
    "_native_batch_norm_legit.no_stats": with_types_of(aten._native_batch_norm_legit.no_stats, 0),
    "_batch_norm_with_update": with_types_of(aten._batch_norm_with_update, 0, updates=(3, 4)),
    "native_batch_norm_backward": with_types_of(aten.native_batch_norm_backward, 1, 2, 2),
    "batch_norm_backward": with_types_of(aten.batch_norm_backward, 1, 2, 2),
    "cudnn_batch_norm": with_types_of(cudnn_batch_norm, 0, updates=(3, 4)),
    "cudnn_batch_norm_backward": with_types_of(cudnn_batch_norm_backward, 0, 2, 2),
    "batch_norm_stats": with_types_of(statistics),
    "batch_norm_gather_stats": with_types_of(gather_statistics, updates=(3, 4)),
    "batch_norm_gather_stats_with_counts": with_types_of(gather_statistics, updates=(3, 4)),
    "batch_norm_elemt": normalize,
    "batch_norm_backward_reduce": reduce_gradient,
    "batch_norm_backward_elemt": input_gradient,
}
