"""Host copies of CUDA tensors. A copy has its tensor's strides, and tensors that share a storage share its copy."""

from __future__ import annotations

import contextlib
from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from . import strides
from .cuda import TO_DEVICE, TO_HOST, Stream, staged

CPU = torch.device("cpu")


def is_plain(tensor: Tensor) -> bool:
    return tensor.layout == torch.strided and not (tensor.is_quantized or tensor.is_nested)


def with_bits_of(model: Tensor, tensor: Tensor) -> Tensor:
    """Conjugation and negation are lazy, and some kernels take a tensor that still has them to do."""
    if model.is_conj():
        torch._C._set_conj(tensor, True)
    if model.is_neg():
        torch._C._set_neg(tensor, True)
    return tensor


class Staging:
    """The tensors of one call of an operator."""

    def __init__(self, whole_storages: bool, computes: bool, uses: Callable[[torch.dtype], bool]) -> None:
        self.whole_storages, self.computes, self.uses = whole_storages, computes, uses
        self.storages: dict[int, Any] = {}
        self.originals: dict[int, Tensor] = {}
        """Each argument, by the `id` of what the host's kernel gets in its place."""
        self.device: torch.device | None = None
        self.copies: list[Tensor] = []

    def to_host(self, value: Any) -> Any:
        """An argument as the CPU's kernel wants it. Its elements come with `download`."""
        if isinstance(value, Tensor):
            host = self.mirror(value) if value.is_cuda else value
            self.originals[id(host)] = value
            return host
        if isinstance(value, (list, tuple)):
            return [self.to_host(item) for item in value]
        if isinstance(value, torch.device) and value.type == "cuda":
            self.device = self.device or value
            return CPU
        return value

    def mirror(self, tensor: Tensor) -> Tensor:
        self.device = self.device or tensor.device
        if not is_plain(tensor):
            return tensor.to(CPU)
        storage = tensor.untyped_storage()
        offset = tensor.storage_offset()
        if storage._cdata not in self.storages:
            # The system gives pages only as they are touched, so a small view of a large storage costs little.
            self.storages[storage._cdata] = torch.UntypedStorage(storage.nbytes(), device=CPU)
        host = torch.empty(0, dtype=tensor.dtype, device=CPU)
        host.set_(self.storages[storage._cdata], offset, tensor.shape, tensor.stride())
        self.copies.append(with_bits_of(tensor, host))
        return host

    def download(self) -> None:
        for host in self.copies:
            tensor = self.originals[id(host)]
            to, source, size = host.data_ptr(), tensor.data_ptr(), strides.span(tensor)
            if self.whole_storages:
                storage = tensor.untyped_storage()
                to, source, size = host.untyped_storage().data_ptr(), storage.data_ptr(), storage.nbytes()
            if size:
                is_used = self.uses(tensor.dtype) and strides.is_dense(tensor)
                staging = contextlib.nullcontext() if is_used else staged(tensor.dtype, self.computes)
                with Stream(tensor.get_device()) as stream, staging:
                    stream.copy(to, source, size, TO_HOST)

    def write_back(self, host: Any) -> None:
        """Brings an argument that the kernel has written, and perhaps resized, to the device."""
        if isinstance(host, list):
            for item in host:
                self.write_back(item)
        elif isinstance(host, Tensor) and (tensor := self.originals.get(id(host), host)).is_cuda:
            if not is_plain(tensor):
                if tensor.layout != torch.sparse_coo and not tensor.is_quantized:
                    tensor.resize_as_sparse_(host.to(tensor.device))
                tensor.copy_(host.to(tensor.device))
                return
            if tensor.shape != host.shape or tensor.stride() != host.stride():
                tensor.resize_(strides.span(host) // host.element_size())
                tensor.as_strided_(host.shape, host.stride())
            upload(tensor, host, self.computes)

    def to_device(self, result: Any) -> Any:
        if isinstance(result, (list, tuple)):
            return (list if isinstance(result, list) else tuple)(map(self.to_device, result))
        if not isinstance(result, Tensor):
            return result
        if id(result) in self.originals:
            return self.originals[id(result)]
        if not is_plain(result):
            return result.to(self.device)
        tensor = torch.empty_strided(result.shape, result.stride(), dtype=result.dtype, device=self.device or "cuda")
        upload(tensor, result, self.computes)
        return with_bits_of(result, tensor)


def upload(tensor: Tensor, host: Tensor, computes: bool) -> None:
    """The gaps in a view are left alone, since another stream may be writing them."""
    to, source = tensor.data_ptr(), host.data_ptr()
    with Stream(tensor.get_device()) as stream, staged(tensor.dtype, computes):
        blocks = strides.rows(tensor)
        if blocks is None and tensor.numel():
            stream.copy(to, source, strides.span(tensor), TO_DEVICE)
        for offset, pitch, width, height in blocks or ():
            stream.copy_rows(to + offset, source + offset, pitch, width, height, TO_DEVICE)
