// Driver API scenarios. Usage: driver SCENARIO THREADS [FILE...]; the kernel `store` has room for 32 threads.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <cudaTypedefs.h>
#include <dlfcn.h>
#include <fstream>
#include <iterator>
#include <string>

#define EXPECT(condition) ((condition) ? void() : (std::printf("line %d failed\n", __LINE__), std::exit(9)))
#define CHECK(call) EXPECT((call) == CUDA_SUCCESS)

static std::string contents(const char *path) {
  std::ifstream file(path, std::ios::binary);
  return {std::istreambuf_iterator<char>(file), {}};
}

template <class Function> static Function look_up(const char *name, int version, int flags = 0) {
  void *found = nullptr;
  auto get = reinterpret_cast<PFN_cuGetProcAddress_v12000>(dlsym(dlopen("libcuda.so", RTLD_NOW), "cuGetProcAddress_v2"));
  // As NVIDIA's runtime does, go on with the answer to a look-up of the look-up.
  CHECK(get("cuGetProcAddress", reinterpret_cast<void **>(&get), 12000, 0, nullptr));
  CHECK(get(name, &found, version, flags, nullptr));
  return reinterpret_cast<Function>(found);
}

// What the stand-in driver alone can answer.
static void forwarding() {
  const void *table = nullptr;
  CUuuid id = {};
  CHECK(look_up<PFN_cuGetExportTable_v3000>("cuGetExportTable", 3000)(&table, &id));
  EXPECT(std::string(static_cast<const char *>(table)) == "private");
  EXPECT(look_up<void *>("", 0) == nullptr && look_up<void *>("cuMemAllocAsync", 11010) == nullptr);
  for (int round = 0; round < 2; ++round) {
    auto clamp = reinterpret_cast<int (*)(size_t, float, float)>(dlsym(RTLD_DEFAULT, "cuTexRefSetMipmapLevelClamp"));
    EXPECT(clamp(100, 20, 3) == 123);
    auto many = reinterpret_cast<int (*)(int, int, int, int, int, int, int, int, int)>(cuTensorMapEncodeIm2colWide);
    EXPECT(many(1, 2, 3, 4, 5, 6, 7, 8, 9) == 123456789);
  }
  EXPECT(cuCheckpointProcessUnlock(0, nullptr) == CUDA_ERROR_NOT_SUPPORTED);
  CHECK(look_up<PFN_cuMemcpy3DBatchAsync_v12080>("cuMemcpy3DBatchAsync", 12080)(0, nullptr, nullptr, 0, nullptr));
}

int main(int count, char **args) {
  const std::string scenario = args[1];
  const unsigned threads = std::atoi(args[2]);
  CUcontext context;
  CUmodule module;
  CUfunction store;
  CUdeviceptr out, base;
  size_t size;
  unsigned kernels;
  CHECK(cuInit(0));
  CHECK(cuCtxCreate(&context, nullptr, 0, 0));
  CHECK(cuMemAlloc(&out, 128));
  CHECK(cuMemGetAddressRange(&base, &size, out + 5));
  EXPECT(base == out && size == 128);
  CHECK(cuPointerGetAttribute(&base, CU_POINTER_ATTRIBUTE_RANGE_START_ADDR, out + 5));
  EXPECT(base == out);

  if (scenario == "library") {
    CUlibrary library, unused, owner;
    CUkernel kernel;
    // Each image is gone by the time it is needed.
    CHECK(cuLibraryLoadData(&library, contents(args[3]).c_str(), nullptr, nullptr, 0, nullptr, nullptr, 0));
    if (count > 4) CHECK(cuLibraryLoadFromFile(&unused, args[4], nullptr, nullptr, 0, nullptr, nullptr, 0));
    CHECK(cuLibraryGetKernel(&kernel, library, "store"));
    CHECK(cuLibraryGetKernelCount(&kernels, library));
    CHECK(cuLibraryEnumerateKernels(&kernel, 1, library));
    CHECK(cuKernelGetLibrary(&owner, kernel));
    EXPECT(kernels == 1 && owner == library);
    store = reinterpret_cast<CUfunction>(kernel);
  } else {
    if (scenario == "link") {
      CUlinkState state;
      void *linked;
      CHECK(cuLinkCreate(0, nullptr, nullptr, &state));
      std::string first = contents(args[3]);
      CHECK(cuLinkAddData(state, CU_JIT_INPUT_PTX, first.data(), first.size() + 1, "first", 0, nullptr, nullptr));
      CHECK(cuLinkAddFile(state, CU_JIT_INPUT_PTX, args[4], 0, nullptr, nullptr));
      CHECK(cuLinkComplete(state, &linked, &size));
      const std::string copy(static_cast<char *>(linked), size);
      CHECK(cuLinkDestroy(state));
      CHECK(cuModuleLoadData(&module, copy.c_str()));
    } else {
      CHECK(cuModuleLoad(&module, args[3]));
    }
    CHECK(cuModuleGetFunction(&store, module, "store"));
    CHECK(cuModuleGetFunctionCount(&kernels, module));
    EXPECT(kernels == 1);
  }

  void *params[] = {&out};
  size = sizeof out;
  void *packed[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &out, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  if (scenario == "per-thread") {
    auto launch = look_up<PFN_cuLaunchKernel_v7000_ptsz>("cuLaunchKernel", 7000, 2);
    CUgraph graph;
    CUgraphExec replay;
    // Only the per-thread variant takes a null stream for the one that is captured.
    CHECK(cuStreamBeginCapture(CU_STREAM_PER_THREAD, CU_STREAM_CAPTURE_MODE_GLOBAL));
    CHECK(launch(store, 1, 1, 1, threads, 1, 1, 0, nullptr, params, nullptr));
    CHECK(cuStreamEndCapture(CU_STREAM_PER_THREAD, &graph));
    CHECK(cuGraphInstantiate(&replay, graph, 0));
    CHECK(cuGraphLaunch(replay, CU_STREAM_PER_THREAD));
  } else if (scenario == "extended") {
    CUlaunchConfig config = {1, 1, 1, threads, 1, 1};
    CHECK(cuLaunchKernelEx(&config, store, nullptr, packed));
  } else {
    CHECK(cuLaunchKernel(store, 1, 1, 1, threads, 1, 1, 0, nullptr, params, nullptr));
  }
  CHECK(look_up<PFN_cuCtxSynchronize_v13000>("cuCtxSynchronize", 13000)(context));
  int last = 0;
  CHECK(cuMemcpyDtoH(&last, out + 124, 4));
  EXPECT(last == 31);
  if (scenario == "forwarding") forwarding();
  if (scenario != "leak") CHECK(cuMemFree(out));
  CHECK(cuCtxDestroy(context));
  std::puts("ok");
}
