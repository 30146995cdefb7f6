"""A PyTorch program with a Triton kernel and a matrix product.

ptxsan run -- python torch_app.py [--bug]
"""

import sys

import torch
import triton
import triton.language as tl


@triton.jit
def scale(x: tl.tensor, n: int, BLOCK: tl.constexpr) -> None:
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    tl.store(x + i, 2 * tl.load(x + i, mask=i < n), mask=i < n)


x = torch.arange(1000, dtype=torch.float32, device="cuda")
scale[(4,)](x, 1001 if "--bug" in sys.argv else 1000, BLOCK=256)
assert x.cpu().tolist() == list(range(0, 2000, 2))
assert (x[None, :2] @ x[:2, None]).item() == 4
print("ok")
