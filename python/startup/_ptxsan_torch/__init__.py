"""Makes an unmodified PyTorch work under `ptxsan run`. The start-up module loads it when PyTorch first uses CUDA."""

import os


def install() -> None:
    if os.environ.get("PYTORCH_NO_CUDA_MEMORY_CACHING") == "1":
        from . import allocator

        allocator.install()
    if os.environ.get("PTXSAN_RUN_DEVICE") == "cpu":
        from . import operators

        operators.install()
