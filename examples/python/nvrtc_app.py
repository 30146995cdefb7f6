"""A program on NVIDIA's cuda-bindings and NVRTC, which knows nothing of ptxsan.

ptxsan run -- python nvrtc_app.py [--bug] [--cubin]
"""

import sys
from typing import Any

import numpy as np
from cuda.bindings import driver, nvrtc
from numpy.typing import NDArray

SOURCE = b"""extern "C" __global__ void scale(float *x, int n) {
    int i = blockIdx.x * blockDim.x + threadIdx.x;
    if (i < n) x[i] *= 2;
}"""


def check(result: tuple[Any, ...]) -> Any:
    if result[0] != 0:
        raise RuntimeError(result[0])
    return result[1] if len(result) > 1 else None


def load(cubin: bool = False) -> Any:
    check(driver.cuInit(0))
    device = check(driver.cuDeviceGet(0))
    check(driver.cuCtxSetCurrent(check(driver.cuDevicePrimaryCtxRetain(device))))
    attribute = driver.CUdevice_attribute
    major = check(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MAJOR, device))
    minor = check(driver.cuDeviceGetAttribute(attribute.CU_DEVICE_ATTRIBUTE_COMPUTE_CAPABILITY_MINOR, device))

    program = check(nvrtc.nvrtcCreateProgram(SOURCE, b"scale.cu", 0, [], []))
    check(nvrtc.nvrtcCompileProgram(program, 1, [f"-arch={'sm' if cubin else 'compute'}_{major}{minor}".encode()]))
    size, get = (nvrtc.nvrtcGetCUBINSize, nvrtc.nvrtcGetCUBIN) if cubin else (nvrtc.nvrtcGetPTXSize, nvrtc.nvrtcGetPTX)
    image = b" " * check(size(program))
    check(get(program, image))
    return check(driver.cuModuleGetFunction(check(driver.cuModuleLoadData(image)), b"scale"))


def scale(kernel: Any, x: NDArray[np.float32], n: int) -> None:
    buffer = check(driver.cuMemAlloc(x.nbytes))
    check(driver.cuMemcpyHtoD(buffer, x, x.nbytes))
    args = np.array([int(buffer), n], np.uint64)
    pointers = np.array([args.ctypes.data, args.ctypes.data + 8], np.uint64)
    check(driver.cuLaunchKernel(kernel, (n + 127) // 128, 1, 1, 128, 1, 1, 0, 0, pointers.ctypes.data, 0))
    check(driver.cuMemcpyDtoH(x, buffer, x.nbytes))
    check(driver.cuMemFree(buffer))


if __name__ == "__main__":
    x = np.arange(1000, dtype=np.float32)
    scale(load("--cubin" in sys.argv), x, x.nbytes if "--bug" in sys.argv else x.size)
    assert (x == 2 * np.arange(1000)).all()
    print("ok")
