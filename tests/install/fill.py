"""Has this many threads fill 32 words, with nothing but Python and a driver: fill.py THREADS"""

import sys
from ctypes import CDLL, addressof, byref, c_size_t, c_uint32, c_void_p

PTX = b""".version 8.0
.target sm_80
.address_size 64
.visible .entry fill(.param .u64 words) {
    .reg .b32 i; .reg .b64 p;
    ld.param.u64 p, [words]; mov.u32 i, %tid.x; mad.wide.u32 p, i, 4, p; st.global.u32 [p], i; ret;
}"""

cuda = CDLL("libcuda.so.1")
context, module, kernel, buffer, words = c_void_p(), c_void_p(), c_void_p(), c_void_p(), (c_uint32 * 32)()
statuses = [
    cuda.cuInit(0),
    cuda.cuDevicePrimaryCtxRetain(byref(context), 0),
    cuda.cuCtxSetCurrent(context),
    cuda.cuModuleLoadData(byref(module), PTX),
    cuda.cuModuleGetFunction(byref(kernel), module, b"fill"),
    cuda.cuMemAlloc_v2(byref(buffer), c_size_t(128)),
    cuda.cuLaunchKernel(kernel, 1, 1, 1, int(sys.argv[1]), 1, 1, 0, None, byref(c_void_p(addressof(buffer))), None),
    cuda.cuMemcpyDtoH_v2(words, buffer, c_size_t(128)),
    cuda.cuMemFree_v2(buffer),
]
assert not any(statuses), statuses
assert list(words) == list(range(32))
