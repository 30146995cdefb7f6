"""A Numba program that knows nothing of ptxsan.

ptxsan run -- python numba_app.py [--bug]
"""

import sys

import numpy as np
from numba import cuda
from numpy.typing import NDArray


@cuda.jit
def saxpy(y: NDArray[np.float32], x: NDArray[np.float32], a: float) -> None:
    i = cuda.grid(1)
    if i < y.size:
        y[i] += a * x[i]


@cuda.jit
def saxpy_unguarded(y: NDArray[np.float32], x: NDArray[np.float32], a: float) -> None:
    i = cuda.grid(1)
    y[i] += a * x[i]


if __name__ == "__main__":
    x = cuda.to_device(np.arange(1000, dtype=np.float32))
    y = cuda.to_device(np.ones(1000, np.float32))
    kernel = saxpy_unguarded if "--bug" in sys.argv else saxpy
    kernel[8, 128](y, x, 2.0)
    assert (y.copy_to_host() == 2 * np.arange(1000) + 1).all()
    print("ok")
