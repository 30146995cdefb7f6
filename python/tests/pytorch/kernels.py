"""The kernels of the two suites. Each doubles `n` elements."""

import functools
from pathlib import Path

import torch
import triton
import triton.language as tl


@triton.jit
def double_kernel(x, y, n, BLOCK: tl.constexpr):
    i = tl.program_id(0) * BLOCK + tl.arange(0, BLOCK)
    value = tl.load(x + i, mask=i < n)  # @triton-load
    tl.store(y + i, 2 * value, mask=i < n)  # @triton-store


def double_into(x, y, n):
    double_kernel[(triton.cdiv(n, 128),)](x, y, n, BLOCK=128)
    return y


def double(x):
    return double_into(x, torch.empty_like(x), x.numel())


class Double(torch.autograd.Function):
    @staticmethod
    def forward(_, x):
        return double(x.contiguous())

    @staticmethod
    def backward(_, grad):
        return double(grad.contiguous())


@functools.cache
def extension():
    from torch.utils.cpp_extension import load

    load("twice", [str(Path(__file__).with_name("extension.cu"))], is_python_module=False)
    return torch.ops.twice.twice
