"""Lays NumPy arrays out in device buffers.

An array's buffer is exactly the bytes from its first element to its last, so that a step outside it is found. Arrays
that overlap share a buffer, as they would on a GPU.
"""

from __future__ import annotations

import ctypes
from collections.abc import Iterable
from dataclasses import dataclass
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from numpy.typing import NDArray


@dataclass(eq=False)
class Buffer:
    """A range of host addresses."""

    start: int
    end: int

    def offset(self, array: NDArray[Any]) -> int:
        return int(array.ctypes.data) - self.start

    def read(self) -> bytes:
        return bytes((ctypes.c_char * (self.end - self.start)).from_address(self.start))


def extent(array: NDArray[Any]) -> tuple[int, int]:
    start = int(array.ctypes.data)
    if array.size == 0:
        return start, start
    reaches = [(length - 1) * stride for length, stride in zip(array.shape, array.strides)]
    return start + sum(min(reach, 0) for reach in reaches), start + sum(
        max(reach, 0) for reach in reaches
    ) + array.itemsize


def lay_out(arrays: Iterable[NDArray[Any]]) -> dict[int, Buffer]:
    """The buffer of each array, by the array's `id`."""
    buffers = {}
    last = Buffer(0, 0)
    for array in sorted(arrays, key=extent):
        if array.dtype.hasobject:
            raise TypeError("a kernel cannot take an array of Python objects")
        start, end = extent(array)
        if start >= last.end:
            last = Buffer(start, end)
        last.end = max(last.end, end)
        buffers[id(array)] = last
    return buffers
