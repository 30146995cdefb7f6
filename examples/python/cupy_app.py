"""A CuPy program that knows nothing of ptxsan. It needs a GPU.

ptxsan run -- python cupy_app.py [--bug]
"""

import sys

import cupy

SOURCE = """extern "C" __global__ void scale(float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= 2;
}"""

if __name__ == "__main__":
    # CuPy's pool rounds sizes up to 512 bytes, and an overflow within that is not seen.
    x = cupy.arange(1024, dtype=cupy.float32)
    n = 1025 if "--bug" in sys.argv else 1024
    cupy.RawKernel(SOURCE, "scale")((9,), (128,), (x, cupy.int32(n)))
    assert x.get().tolist() == list(range(0, 2048, 2))
    print("ok")
