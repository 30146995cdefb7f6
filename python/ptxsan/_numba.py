"""Numba's kernels: Numba compiles them to PTX, and their arguments are spread out as its calling convention has it."""

from __future__ import annotations

import enum
import inspect
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from types import SimpleNamespace
from typing import Any

from ._launch import run

CAPABILITY = (8, 0)


def numba(kernel: Any, *, tool: str | None = None) -> NumbaKernel:
    """A `@cuda.jit` kernel for the CPU device: `ptxsan.numba(scale)[blocks, threads](x, y)`.

    NumPy arrays take the place of device arrays. `tool` is as the command's `--tool`.
    """
    if not hasattr(kernel, "targetoptions"):
        raise TypeError(f"{kernel!r} is not a @cuda.jit kernel, or NUMBA_ENABLE_CUDASIM is set")
    return NumbaKernel(kernel, tool)


@dataclass
class NumbaKernel:
    kernel: Any
    tool: str | None

    def __getitem__(self, configuration: tuple[Any, ...]) -> Callable[..., None]:
        if not isinstance(configuration, tuple) or not 2 <= len(configuration) <= 4:
            raise ValueError("expected [blocks, threads], or [blocks, threads, stream, shared bytes]")
        grid, block, _stream, shared = (*configuration, 0, 0)[:4]

        def call(*args: Any) -> None:
            __tracebackhide__ = True
            named = inspect.signature(self.kernel.py_func).bind(*args).arguments
            values = [one for name, value in named.items() for one in parameters(name, value)]
            run(compile_ptx(self.kernel, args), values, grid, block, shared, tool=self.tool)

        return call


def compile_ptx(kernel: Any, args: tuple[Any, ...]) -> str:
    from unittest.mock import patch

    from numba import cuda
    from numba.cuda import dispatcher

    plain = dispatcher.compile_cuda

    def with_lines(*args: Any, **kwargs: Any) -> Any:
        return plain(*args, **{**kwargs, "lineinfo": not kwargs.get("debug")})

    chosen = kernel.targetoptions
    options = {
        name: chosen[name] for name in ("debug", "fastmath", "opt", "launch_bounds") if chosen.get(name) is not None
    }
    device = SimpleNamespace(compute_capability=CAPABILITY)
    # The dispatcher compiles the device functions that the kernel calls, and would ask a GPU what to compile for.
    patched = patch.multiple(dispatcher, get_current_device=lambda: device, compile_cuda=with_lines)
    with dispatcher.global_compiler_lock, patched:
        types = tuple(map(dispatcher.typeof, args))
        ptx, _ = cuda.compile_ptx(kernel.py_func, types, lineinfo=not options.get("debug"), cc=CAPABILITY, **options)
    return str(ptx)


def parameters(name: str, value: Any) -> Iterator[tuple[str, Any]]:
    import numpy as np

    if isinstance(value, np.ndarray):
        # The first two are the array's owner, which the device has no use for.
        yield from ((name, np.int64(number)) for number in (0, 0, value.size, value.itemsize))
        yield name, value
        yield from ((name, np.int64(number)) for number in (*value.shape, *value.strides))
    elif isinstance(value, tuple):
        for index, item in enumerate(value):
            yield from parameters(f"{name}[{index}]", item)
    elif isinstance(value, (complex, np.complexfloating)):
        yield from parameters(name, (value.real, value.imag))
    elif isinstance(value, enum.Enum):
        yield from parameters(name, value.value)
    elif isinstance(value, (np.datetime64, np.timedelta64)):
        yield name, value.astype(np.int64)
    elif isinstance(value, np.void):
        yield name, np.asarray(value)
    else:
        yield name, np.asarray(value)[()] if isinstance(value, (int, float)) else value
