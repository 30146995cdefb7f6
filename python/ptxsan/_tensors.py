"""PyTorch's tensors as NumPy arrays. PyTorch is not imported: a program that has a tensor has done that."""

from __future__ import annotations

import sys
from typing import Any


class Tensors:
    """The tensors of one launch. A CPU tensor's array is its own memory; any other's is a copy of its storage."""

    def __init__(self) -> None:
        self.dtypes: dict[int, Any] = {}
        """By an array's `id`, its tensor's type, which NumPy may lack."""
        self.storages: dict[tuple[Any, int], Any] = {}
        self.copies: list[tuple[Any, Any]] = []

    def as_arrays(self, value: Any) -> Any:
        torch = sys.modules.get("torch")
        if type(value) is tuple:
            return tuple(map(self.as_arrays, value))
        if torch is None or not isinstance(value, torch.Tensor):
            return value
        integers = {1: torch.uint8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
        if value.layout != torch.strided or value.element_size() not in integers:
            raise TypeError(f"a kernel cannot take a {value.layout} tensor of {value.dtype}")
        storage = value.untyped_storage()
        key = value.device, storage.data_ptr()
        if key not in self.storages or value.is_cpu:
            self.storages[key] = storage.cpu()
        host = torch.empty(0, dtype=integers[value.element_size()], device="cpu")
        host.set_(self.storages[key], value.storage_offset(), value.shape, value.stride())
        if not value.is_cpu:
            self.copies.append((storage, self.storages[key]))
        array = host.numpy()
        self.dtypes[id(array)] = value.dtype
        return array

    def write_back(self) -> None:
        for storage, copy in self.copies:
            storage.copy_(copy)
