// Looks at libcudart.so.13 and libcudart.so.12 through the loader. The arguments are the functions of NVIDIA's 13.
#undef NDEBUG
#include <cassert>
#include <cstdio>
#include <cstring>
#include <dlfcn.h>

template <class Function> Function *in_12(const char *name) {
  void *found = dlvsym(dlopen("libcudart.so.12", RTLD_NOW), name, "libcudart.so.12");
  assert(found);
  return reinterpret_cast<Function *>(found);
}

int main(int count, char **names) {
  for (int i = 1; i < count; ++i)
    if (!dlvsym(RTLD_DEFAULT, names[i], "libcudart.so.13")) return std::fprintf(stderr, "no %s\n", names[i]);

  int version;
  assert(cudaRuntimeGetVersion(&version) == cudaSuccess && version / 1000 == 13);
  assert(in_12<int(int *)>("cudaRuntimeGetVersion")(&version) == 0 && version / 1000 == 12);

  // The size and the offsets are those of cudaDeviceProp in CUDA 12.9's driver_types.h.
  cudaDeviceProp now;
  int old[1032 / 4 + 1];
  std::memset(old, 0xff, sizeof old);
  assert(cudaGetDeviceProperties(&now, 0) == cudaSuccess);
  assert(in_12<int(int *, int)>("cudaGetDeviceProperties_v2")(old, 0) == 0);
  assert(old[360 / 4] == now.major && old[388 / 4] == now.multiProcessorCount);
  assert(old[688 / 4] == now.cooperativeLaunch && old[696 / 4] == int(now.sharedMemPerBlockOptin));
  assert(old[744 / 4] == now.memoryPoolsSupported && old[1032 / 4 - 1] == 0 && old[1032 / 4] == -1);

  // CUDA 12 takes a device number where 13 takes a location.
  void *managed;
  assert(in_12<int(void **, size_t, unsigned)>("cudaMallocManaged")(&managed, 8, cudaMemAttachGlobal) == 0);
  assert(in_12<int(void *, size_t, int, cudaStream_t)>("cudaMemPrefetchAsync")(managed, 8, cudaCpuDeviceId, 0) == 0);
  assert(in_12<int(void *)>("cudaFree")(managed) == 0);

  cudaMipmappedArray_t array;
  cudaChannelFormatDesc format = cudaCreateChannelDesc<float>();
  assert(format.x == 32 && format.f == cudaChannelFormatKindFloat);
  assert(cudaMallocMipmappedArray(&array, &format, {4}, 1) == cudaErrorNotSupported);
  assert(cudaGetLastError() == cudaErrorNotSupported);
  std::puts("ok");
}
