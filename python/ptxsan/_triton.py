"""Triton's kernels: Triton compiles and specializes them as for a launch, and is only told what the device is."""

from __future__ import annotations

import math
import re
import threading
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from ._launch import run
from ._memory import lay_out
from ._tensors import Tensors

# Triton has one driver for all threads.
DRIVER_LOCK = threading.Lock()
SCALARS = {"i1": "bool", "u1": "bool", "fp16": "float16", "fp32": "float32", "fp64": "float64"}


def triton(kernel: Any, *, cubin: bool = False, tool: str | None = None) -> TritonKernel:
    """A `@triton.jit` kernel for the CPU device: `ptxsan.triton(add)[grid](x, y, n, BLOCK=128)`.

    It takes PyTorch tensors and NumPy arrays. With `cubin`, the PTX is taken out of Triton's cubin, as `ptxsan run` does.
    `tool` is as the command's `--tool`.
    """
    if not hasattr(kernel, "arg_names"):
        raise TypeError(f"{kernel!r} is not a @triton.jit kernel, or TRITON_INTERPRET is set")
    return TritonKernel(kernel, cubin, tool)


@dataclass
class TritonKernel:
    kernel: Any
    cubin: bool
    tool: str | None

    def __getitem__(self, grid: Any) -> Callable[..., None]:
        def call(*args: Any, **kwargs: Any) -> None:
            __tracebackhide__ = True
            variants = list(unwrap(self.kernel, args, kwargs))
            for index, (function, options) in enumerate(variants):
                self.run(function, grid, args, options, keep_results=index == len(variants) - 1)

        return call

    def run(self, function: Any, grid: Any, args: tuple[Any, ...], kwargs: dict[str, Any], keep_results: bool) -> None:
        import numpy as np

        __tracebackhide__ = True
        bound = function.signature.bind(*args, **{name: kwargs[name] for name in kwargs if name in function.arg_names})
        bound.apply_defaults()
        tensors = Tensors()
        arguments = {name: tensors.as_arrays(value) for name, value in bound.arguments.items()}
        compiled = compile_for_sm80(function, {**kwargs, **arguments}, tensors.dtypes)
        grid = tuple(grid(dict(bound.arguments)) if callable(grid) else grid)
        if math.prod(grid) == 0:
            return
        types, metadata, ptx = compiled.src.signature, compiled.metadata, compiled.asm["ptx"]
        values = [one for name, value in arguments.items() for one in parameters(name, types[name], value)]

        # After the kernel's own parameters come Triton's scratch buffers.
        declared = re.split(r"\.entry [^(]*\(", ptx)[1].split(")")[0].count(".param")
        for name in ["global_scratch", "profile_scratch"][: declared - len(values)]:
            size = getattr(metadata, f"{name}_size", 0) * math.prod(grid)
            values.append((name, np.zeros(size, np.uint8) if size else np.uint64(0)))
        flags = ["--cooperative"] if getattr(metadata, "launch_cooperative_grid", False) else []
        code = compiled.asm["cubin"] if self.cubin else ptx
        run(code, values, grid, 32 * metadata.num_warps, metadata.shared, flags, keep_results, self.tool)
        if keep_results:
            tensors.write_back()


def unwrap(kernel: Any, args: tuple[Any, ...], kwargs: dict[str, Any]) -> Iterator[tuple[Any, dict[str, Any]]]:
    """The function under `@heuristics` and `@autotune`, with the arguments of each configuration that may be chosen."""
    named = dict(zip(kernel.arg_names, args))
    if hasattr(kernel, "configs"):
        kernel.nargs = named
        for config in kernel.prune_configs(kwargs):
            options = {**kwargs, **config.all_kwargs()}
            if config.pre_hook:
                config.pre_hook({**named, **options})
            yield from unwrap(kernel.fn, args, options)
    elif hasattr(kernel, "values"):
        kwargs = dict(kwargs)
        for name, heuristic in kernel.values.items():
            kwargs[name] = heuristic({**named, **kwargs})
        yield from unwrap(kernel.fn, args, kwargs)
    else:
        yield kernel, kwargs


def compile_for_sm80(function: Any, kwargs: dict[str, Any], dtypes: dict[int, Any]) -> Any:
    from unittest.mock import patch

    import numpy as np
    from triton.backends.compiler import GPUTarget
    from triton.runtime import driver

    buffers = lay_out(value for _, value in parameters("", None, tuple(kwargs.values())))

    def as_tensor(value: Any) -> Any:
        if type(value) is tuple:
            return tuple(map(as_tensor, value))
        if isinstance(value, np.ndarray):
            # Triton asks for the address only to see how it is aligned.
            dtype = dtypes.get(id(value), value.dtype.name)
            return SimpleNamespace(dtype=dtype, data_ptr=lambda: buffers[id(value)].offset(value))
        return value.item() if isinstance(value, np.generic) else value

    stand_in = SimpleNamespace(
        get_current_device=lambda: "ptxsan",
        get_current_stream=lambda device: 0,
        get_current_target=lambda: GPUTarget("cuda", 80, 32),
    )
    with DRIVER_LOCK, patch.object(driver, "_active", stand_in):
        options = {name: as_tensor(value) for name, value in kwargs.items()}
        return function.run(grid=None, warmup=True, **options)


def parameters(name: str, kind: Any, value: Any) -> Iterator[tuple[str, Any]]:
    """The kernel parameters of an argument whose type in Triton is `kind`; only the arrays, if that is None."""
    import numpy as np

    if kind == "constexpr":
        return
    if isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from parameters(f"{name}[{index}]", kind and kind[index], item)
    elif isinstance(value, np.ndarray):
        yield name, value
    elif kind is not None:
        if kind not in SCALARS and not re.fullmatch(r"[iu]\d+", kind):
            raise TypeError(f"{name} has Triton's type {kind}; pass a tensor, a NumPy array or a number")
        yield name, np.dtype(SCALARS.get(kind) or f"{kind[0]}{int(kind[1:]) // 8}").type(value)
