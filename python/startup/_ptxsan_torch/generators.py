"""Random numbers on the host, from the state of a CUDA generator.

That state is a seed and an offset. An operator seeds a CPU generator from the two and advances the offset, so seeding,
saving and restoring work as on a GPU. The numbers differ from a GPU's.
"""

from __future__ import annotations

import threading

import torch

# Philox gives four numbers at a time, and PyTorch takes no other offsets.
STEP = 4
LOCK = threading.Lock()


def reseed(host: torch.Generator, cuda: torch.Generator) -> None:
    with LOCK:
        offset = cuda.get_offset()
        cuda.set_offset(offset + STEP)
    host.manual_seed(hash((cuda.initial_seed(), offset)))


def source(given: torch.Generator | None, device: torch.device | None) -> torch.Generator:
    """The CUDA generator that an operator draws on."""
    if given is None:
        index = torch.cuda.current_device() if device is None or device.index is None else device.index
        return torch.cuda.default_generators[index]
    if given.device.type != "cuda":
        raise RuntimeError(f"Expected a 'cuda' device type for generator but found '{given.device.type}'")
    return given
