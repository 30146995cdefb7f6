"""Runs one CUDA kernel on NumPy arrays with ptxsan's checks, and with no GPU.

These names are the public API. NumPy, Triton and Numba are imported only when they are needed.
"""

from ._launch import KernelError, LaunchError, launch
from ._numba import numba
from ._triton import triton

__all__ = ["KernelError", "LaunchError", "launch", "numba", "triton"]
