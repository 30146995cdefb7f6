"""A Triton kernel on NumPy arrays, with no GPU and no PyTorch.

python triton_kernel.py [--bug] [--cubin]
"""

import sys

import numpy as np
import ptxsan
import triton
import triton.language as tl


@triton.jit
def add(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: int, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n)
    tl.store(out + i, total, mask=i < n)


@triton.jit
def add_unmasked(x: tl.tensor, y: tl.tensor, out: tl.tensor, n: int, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    total = tl.load(x + i, mask=i < n) + tl.load(y + i, mask=i < n)
    tl.store(out + i, total)


if __name__ == "__main__":
    x, y, out = np.arange(1000, dtype=np.float32), np.ones(1000, np.float32), np.zeros(1000, np.float32)
    kernel = ptxsan.triton(add_unmasked if "--bug" in sys.argv else add, cubin="--cubin" in sys.argv)
    kernel[(triton.cdiv(1000, 256),)](x, y, out, 1000, BLOCK=256)
    assert (out == x + y).all()
    print("ok")
