"""The few CUDA calls that PyTorch has no binding for. Each goes to a device's current stream."""

from __future__ import annotations

import contextlib
import ctypes
from collections.abc import Iterator
from ctypes import c_int, c_size_t, c_uint64, c_void_p
from typing import Any

import torch

HostFunction = ctypes.CFUNCTYPE(None, c_void_p)

# ptxsan's libraries are preloaded. Through `CDLL` a call releases the GIL, which a host function may be waiting for.
PROCESS = ctypes.CDLL(None)
RUNTIME = ctypes.CDLL("libcudart.so." + torch.version.cuda.split(".")[0])
RUNTIME.cudaMemcpyAsync.argtypes = [c_void_p, c_void_p, c_size_t, c_int, c_void_p]
RUNTIME.cudaMemcpy2DAsync.argtypes = [c_void_p, c_size_t, c_void_p, c_size_t, c_size_t, c_size_t, c_int, c_void_p]
RUNTIME.cudaMemsetAsync.argtypes = [c_void_p, c_int, c_size_t, c_void_p]
RUNTIME.cudaLaunchHostFunc.argtypes = [c_void_p, HostFunction, c_void_p]
RUNTIME.cudaStreamSynchronize.argtypes = [c_void_p]
RUNTIME.cudaGetErrorString.restype = ctypes.c_char_p

TO_DEVICE, TO_HOST = 1, 2
FRACTION_BITS = {torch.float16: 10, torch.bfloat16: 7, torch.float32: 23, torch.float64: 52}


@contextlib.contextmanager
def staged(dtype: torch.dtype, computes: bool) -> Iterator[None]:
    """The copies within stand for a kernel's loads and stores, so uninitialized values pass through them unreported."""
    layout = dtype.itemsize << 8 | FRACTION_BITS[dtype] << 16 if dtype in FRACTION_BITS else 0
    PROCESS.ptxsan_stage_copies(1 | computes << 1 | layout)
    try:
        yield
    finally:
        PROCESS.ptxsan_stage_copies(0)


class Stream:
    """The current stream of `device`, which is the current device inside a `with`."""

    def __init__(self, device: int) -> None:
        self.device = device
        self.handle = torch._C._cuda_getCurrentRawStream(device)

    def __enter__(self) -> Stream:  # noqa: PYI034
        self.previous = torch._C._cuda_exchangeDevice(self.device)
        return self

    def __exit__(self, *_: object) -> None:
        torch._C._cuda_maybeExchangeDevice(self.previous)

    def copy(self, to: int, source: int, size: int, kind: int) -> None:
        check(RUNTIME.cudaMemcpyAsync(to, source, size, kind, self.handle))

    def copy_rows(self, to: int, source: int, pitch: int, width: int, height: int, kind: int) -> None:
        check(RUNTIME.cudaMemcpy2DAsync(to, pitch, source, pitch, width, height, kind, self.handle))

    def clear(self, address: int, size: int) -> None:
        check(RUNTIME.cudaMemsetAsync(address, 0, size, self.handle))

    def call(self, function: Any, argument: int) -> None:
        check(RUNTIME.cudaLaunchHostFunc(self.handle, function, argument))

    def synchronize(self) -> None:
        check(RUNTIME.cudaStreamSynchronize(self.handle))

    def capture_id(self) -> int | None:
        """The number of the capture that the stream is part of."""
        status, number = c_int(), c_uint64()
        handle = c_void_p(self.handle)
        PROCESS.cuStreamGetCaptureInfo_v2(handle, ctypes.byref(status), ctypes.byref(number), None, None, None)
        return number.value if status.value else None


def check(status: int) -> None:
    if status:
        RUNTIME.cudaGetLastError()
        raise RuntimeError(f"CUDA error: {RUNTIME.cudaGetErrorString(status).decode()}")
