"""Computing in float32 for tensors of a 16-bit type, as CUDA kernels do."""

from __future__ import annotations

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

WIDER = {torch.float16: torch.float32, torch.bfloat16: torch.float32, torch.complex32: torch.complex64}


def widened(value: Any) -> Any:
    return value.to(WIDER[value.dtype]) if isinstance(value, Tensor) and value.dtype in WIDER else value


def in_float32(function: Callable[..., Any], one_type: bool = False) -> Callable[..., Any]:
    """`function` on widened arguments. Its results, and the arguments that it wrote, are narrowed again.

    With `one_type`, a mix of floating types is left for `function` to refuse.
    """

    def compute(*args: Any, **kwargs: Any) -> Any:
        tensors = [value for value in (*args, *kwargs.values()) if isinstance(value, Tensor)]
        types = {tensor.dtype for tensor in tensors if tensor.is_floating_point() or tensor.is_complex()}
        narrow = next((dtype for dtype in WIDER if dtype in types), None)
        if narrow is None or (one_type and len(types) > 1):
            return function(*args, **kwargs)
        wide = {id(tensor): widened(tensor) for tensor in tensors}
        originals = {id(wide[id(tensor)]): tensor for tensor in tensors}

        def narrowed(result: Any) -> Any:
            if isinstance(result, tuple):
                return tuple(map(narrowed, result))
            if not isinstance(result, Tensor):
                return result
            if (original := originals.get(id(result))) is not None:
                return original if original is result else original.resize_(result.shape).copy_(result)
            if result.dtype == torch.complex64:
                return result.to(torch.complex32)
            return result.to(narrow.to_real()) if result.dtype == torch.float32 else result

        keywords = {name: wide.get(id(value), value) for name, value in kwargs.items()}
        return narrowed(function(*(wide.get(id(value), value) for value in args), **keywords))

    return compute
