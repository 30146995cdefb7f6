"""What PyTorch loses with its caching allocator: statistics, its error for lack of memory, and sharing by processes."""

from __future__ import annotations

import ctypes
import functools
from collections.abc import Callable
from typing import Any

import torch

PROCESS = ctypes.CDLL(None)
# The fields of the interposer's `Usage`, which has them for the count of tensors and then for their bytes.
FIELDS = ["current", "peak", "allocated", "freed"]
COUNTS, BYTES = ["allocation", "active", "segment"], ["allocated_bytes", "active_bytes", "reserved_bytes"]


def statistics(device: int) -> dict[str, dict[str, int]]:
    numbers = (ctypes.c_uint64 * 8)()
    PROCESS.ptxsan_tensor_usage(device, numbers)
    counts, sizes = dict(zip(FIELDS, numbers[:4])), dict(zip(FIELDS, numbers[4:]))
    return {**dict.fromkeys(COUNTS, counts), **dict.fromkeys(BYTES, sizes)}


def with_statistics(original: Callable[[int], Any], device: int) -> Any:
    answer = original(device)
    for name, values in statistics(device).items():
        answer[name]["all"].update(values)
    return answer


def with_reset(original: Callable[[int], None], peaks: bool, device: int) -> None:
    original(device)
    PROCESS.ptxsan_reset_tensor_usage(device, ctypes.c_bool(peaks))


class Exports:
    """The storages that other processes have been sent. Each receiver counts a word of shared memory down."""

    # As many words as the receiver maps.
    SLOTS = 10_000

    def __init__(self) -> None:
        self.sent: list[tuple[Any, torch.Tensor]] = []
        self.used = self.SLOTS

    def share(self, storage: Any) -> tuple[Any, ...]:
        self.sent = [(kept, counter) for kept, counter in self.sent if counter.item() > 0]
        if not storage.data_ptr():
            return storage.device.index, None, storage.nbytes(), 0, None, 0, None, None
        if self.used == self.SLOTS:
            self.file = torch.UntypedStorage._new_using_filename_cpu(8 * self.SLOTS)
            self.used = 0
        counter = torch.empty(0, dtype=torch.int64, device="cpu").set_(self.file, self.used, (1,)).fill_(1)
        self.sent.append((storage, counter))
        self.used += 1

        handle, base, size = ctypes.create_string_buffer(64), ctypes.c_uint64(), ctypes.c_size_t()
        with torch.cuda.device(storage.device):
            torch.cuda.current_stream().synchronize()
            status = PROCESS.cuMemGetAddressRange_v2(
                ctypes.byref(base), ctypes.byref(size), ctypes.c_uint64(storage.data_ptr())
            ) or PROCESS.cuIpcGetMemHandle(handle, base)
        if status:
            raise RuntimeError(f"cannot share a CUDA tensor with another process: CUDA error {status}")
        counters = self.file._share_filename_cpu_()[1]
        offset = storage.data_ptr() - base.value
        return storage.device.index, handle.raw, storage.nbytes(), offset, counters, self.used - 1, b"", False


class OutOfMemoryError(torch.OutOfMemoryError, torch.AcceleratorError):
    """Programs catch the first, which the caching allocator raises. Without it, a failed `cudaMalloc` is the second."""

    def __init__(self, _message: str) -> None:
        super().__init__("CUDA out of memory.")


def new_error(kind: Any, *args: Any) -> Any:
    is_memory = kind is torch.AcceleratorError and args and str(args[0]).startswith("CUDA error: out of memory")
    return RuntimeError.__new__(OutOfMemoryError if is_memory else kind, *args)


def install() -> None:
    if torch._C._cuda_getAllocatorBackend() != "native":
        return
    for name in "_cuda_memoryStats", "_accelerator_getDeviceStats":
        setattr(torch._C, name, functools.partial(with_statistics, getattr(torch._C, name)))
    for name in "_cuda_reset{}MemoryStats", "_accelerator_reset{}Stats":
        for kind in "Peak", "Accumulated":
            original = getattr(torch._C, name.format(kind))
            setattr(torch._C, name.format(kind), functools.partial(with_reset, original, kind == "Peak"))
    torch.AcceleratorError.__new__ = new_error
    exports = Exports()
    torch.UntypedStorage._share_cuda_ = lambda storage: exports.share(storage)
