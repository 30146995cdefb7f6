// Rules that cuda.h and cuda_runtime_api.h state, on two devices. Prints "ok" if all hold.
#undef NDEBUG
#include <cassert>
#include <cstdint>
#include <cstdio>
#include <cuda.h>

#define GIVES(code, call) assert(static_cast<int>(call) == static_cast<int>(code))
#define OK(call) GIVES(0, call)
#define REFUSED(call) GIVES(cudaErrorInvalidValue, call)

static void *look_up(const char *name) {
  void *found = nullptr;
  OK(cudaGetDriverEntryPointByVersion(name, &found, 13000, cudaEnableDefault));
  return found;
}
#define DRIVER(name) reinterpret_cast<decltype(&name)>(look_up(#name))

__managed__ int shared_count = 40;
__device__ int own_count;

__global__ void count(int *out) {
  ++shared_count;
  *out = ++own_count;
}

__global__ void speak() { std::printf("\n"); }

static void each_device_has_its_variables_but_shares_managed_ones() {
  int *own;
  OK(cudaMallocManaged(&own, sizeof *own));
  for (int device : {0, 1}) {
    OK(cudaSetDevice(device));
    count<<<1, 1>>>(own);
    OK(cudaDeviceSynchronize());
    assert(*own == 1 && shared_count == 41 + device);
  }
  OK(cudaSetDevice(0));
  OK(cudaFree(own));
}

static void free_memory_is_each_devices_own() {
  size_t before, after, total;
  void *block;
  OK(cudaMemGetInfo(&before, &total));
  OK(cudaSetDevice(1));
  OK(cudaMalloc(&block, 64 << 20));
  OK(cudaFree(block));
  OK(cudaSetDevice(0));
  OK(cudaMemGetInfo(&after, &total));
  assert(after == before);
  GIVES(cudaErrorInvalidDevice, cudaSetDevice(2));
  GIVES(cudaErrorInvalidDevice, cudaDeviceEnablePeerAccess(0, 0));
  GIVES(cudaErrorPeerAccessNotEnabled, cudaDeviceDisablePeerAccess(1));
  OK(cudaDeviceEnablePeerAccess(1, 0));
  GIVES(cudaErrorPeerAccessAlreadyEnabled, cudaDeviceEnablePeerAccess(1, 0));
}

static void allocating_spoils_a_capture_unless_it_is_relaxed() {
  cudaStream_t stream;
  cudaGraph_t graph;
  void *block, *more;
  OK(cudaStreamCreate(&stream));
  OK(cudaMalloc(&block, 64));
  for (bool frees : {false, true}) {
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    GIVES(cudaErrorStreamCaptureUnsupported, frees ? cudaFree(block) : cudaMalloc(&more, 64));
    GIVES(cudaErrorStreamCaptureInvalidated, cudaStreamEndCapture(stream, &graph));
  }
  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeRelaxed));
  OK(cudaMalloc(&more, 64));
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaFree(block));
  OK(cudaFree(more));
}

static void contexts_have_flags_limits_and_users() {
  unsigned flags;
  REFUSED(cudaSetDeviceFlags(cudaDeviceScheduleSpin | cudaDeviceScheduleYield));
  OK(cudaSetDeviceFlags(cudaDeviceScheduleYield));
  OK(DRIVER(cuCtxGetFlags)(&flags));
  assert(flags == CU_CTX_SCHED_YIELD);
  OK(cudaDeviceSetLimit(cudaLimitPrintfFifoSize, 2 << 20));
  speak<<<1, 1>>>();
  REFUSED(cudaDeviceSetLimit(cudaLimitPrintfFifoSize, 4 << 20));

  // Neither call ends its context, so the block is no leak and can still be freed.
  CUcontext context;
  void *block;
  OK(cudaMalloc(&block, 64));
  OK(DRIVER(cuCtxGetCurrent)(&context));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, DRIVER(cuCtxDestroy)(context));
  OK(cudaFree(block));
  const auto attach = reinterpret_cast<CUresult (*)(CUcontext *, unsigned)>(look_up("cuCtxAttach"));
  const auto detach = reinterpret_cast<CUresult (*)(CUcontext)>(look_up("cuCtxDetach"));
  OK(DRIVER(cuCtxCreate)(&context, nullptr, 0, 0));
  OK(cudaMalloc(&block, 64));
  OK(attach(&context, 0));
  OK(detach(context));
  OK(cudaFree(block));
  OK(detach(context));
  GIVES(CUDA_ERROR_INVALID_CONTEXT, detach(context));
}

static void bad_arguments_are_refused() {
  void *found, *managed;
  REFUSED(cudaGetDriverEntryPointByVersion("cuInit", &found, 99000, cudaEnableDefault));

  CUfunction function;
  CUmodule module;
  OK(cudaGetFuncBySymbol(&function, reinterpret_cast<void *>(speak)));
  OK(DRIVER(cuFuncGetModule)(&module, function));
  GIVES(CUDA_ERROR_NOT_PERMITTED, DRIVER(cuModuleUnload)(module));
  REFUSED(DRIVER(cuModuleGetGlobal)(nullptr, nullptr, module, "own_count"));

  OK(cudaMallocManaged(&managed, 64));
  REFUSED(cudaStreamAttachMemAsync(nullptr, managed, 32, cudaMemAttachHost));
  GIVES(cudaErrorInvalidDevice, cudaMemAdvise(managed, 64, cudaMemAdviseSetAccessedBy, {cudaMemLocationTypeDevice, 2}));
  OK(cudaMemAdvise(managed, 64, cudaMemAdviseSetReadMostly, {}));
  int synchronous = 1;
  OK(DRIVER(cuPointerSetAttribute)(&synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, CUdeviceptr(managed)));
  synchronous = 0;
  OK(DRIVER(cuPointerGetAttribute)(&synchronous, CU_POINTER_ATTRIBUTE_SYNC_MEMOPS, CUdeviceptr(managed)));
  assert(synchronous == 1);
  OK(cudaFree(managed));

  cudaMemPool_t pool;
  uint64_t mark = 1;
  OK(cudaDeviceGetDefaultMemPool(&pool, 0));
  REFUSED(cudaMemPoolSetAttribute(pool, cudaMemPoolAttrUsedMemHigh, &mark));
  REFUSED(cudaDeviceSetMemPool(1, pool));
}

int main() {
  each_device_has_its_variables_but_shares_managed_ones();
  free_memory_is_each_devices_own();
  allocating_spoils_a_capture_unless_it_is_relaxed();
  contexts_have_flags_limits_and_users();
  bad_arguments_are_refused();
  std::puts("ok");
}
