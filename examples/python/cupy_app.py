"""A CuPy program that knows nothing of ptxsan.

ptxsan run -- python cupy_app.py [--bug]
"""

import sys

import cupy

SOURCE = """extern "C" __global__ void scale(float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= 2;
}"""

if __name__ == "__main__":
    x = cupy.arange(1000, dtype=cupy.float32)
    n = 1001 if "--bug" in sys.argv else 1000
    cupy.RawKernel(SOURCE, "scale")((8,), (128,), (x, cupy.int32(n)))
    assert x.get().tolist() == list(range(0, 2000, 2))
    print("ok")
