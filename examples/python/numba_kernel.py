"""A Numba kernel on NumPy arrays, with no GPU.

python numba_kernel.py [--bug]
"""

import sys

import numpy as np
import ptxsan
from numba_app import saxpy, saxpy_unguarded

x, y = np.arange(1000, dtype=np.float32), np.ones(1000, np.float32)
ptxsan.numba(saxpy_unguarded if "--bug" in sys.argv else saxpy)[8, 128](y, x, 2.0)
assert (y == 2 * x + 1).all()
print("ok")
