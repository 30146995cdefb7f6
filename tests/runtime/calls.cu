// What the Runtime API adds to the Driver API: registration, symbols, structures, error rules and the reset.
#undef NDEBUG
#include <cassert>
#include <cstdio>
#include <cstring>
#include <thread>

#define OK(call) assert((call) == cudaSuccess)

__device__ int total = 5;
__constant__ int table[4];
__managed__ int counter = 3;

__global__ void __launch_bounds__(128) add(int amount) {
  __shared__ volatile int staged[10];
  staged[threadIdx.x % 10] = table[threadIdx.x % 4];
  __syncthreads();
  atomicAdd(&total, amount + staged[0]);
  atomicAdd(&counter, 1);
}

static int read_total() {
  int value;
  OK(cudaMemcpyFromSymbol(&value, total, sizeof value));
  return value;
}

static void symbols_and_launches() {
  const int values[2] = {100, 200};
  size_t size;
  OK(cudaGetSymbolSize(&size, table));
  assert(size == sizeof(int[4]));
  OK(cudaMemcpyToSymbol(table, values, sizeof values));
  assert(cudaMemcpyToSymbol(values, values, 4) == cudaErrorInvalidSymbol);
  assert(cudaMemcpyToSymbol(table, values, 4, 0, cudaMemcpyDeviceToHost) == cudaErrorInvalidMemcpyDirection);

  // The inner launch happens between the outer one's configuration and its call.
  add<<<2, 1>>>((add<<<1, 3>>>(1), 2));
  assert(read_total() == 5 + 3 * 101 + 2 * 102 && counter == 8);
  cudaLaunchConfig_t config = {1, 1};
  OK(cudaLaunchKernelEx(&config, add, -100));
  OK(cudaDeviceSynchronize());
  int copy;
  OK(cudaMemcpyFromSymbol(&copy, counter, sizeof copy));
  assert(copy == 9);

  cudaFuncAttributes attributes;
  OK(cudaFuncGetAttributes(&attributes, add));
  assert(attributes.ptxVersion == 80 && attributes.binaryVersion == 80);
  assert(attributes.maxThreadsPerBlock == 128 && attributes.sharedSizeBytes == sizeof(int[10]));
  int grid, block;
  OK(cudaOccupancyMaxPotentialBlockSize(&grid, &block, add));
  assert(block == 128 && grid > 0);
}

static void last_error() {
  cudaGetLastError();
  add<<<1, 2048>>>(0);
  OK(cudaDeviceSynchronize());
  std::thread([] { OK(cudaGetLastError()); OK(cudaFree(nullptr)); }).join();
  assert(cudaPeekAtLastError() == cudaErrorInvalidConfiguration);
  assert(cudaGetLastError() == cudaErrorInvalidConfiguration);
  OK(cudaGetLastError());
  assert(cudaLaunchKernel(reinterpret_cast<void *>(read_total), 1, 1, nullptr) == cudaErrorInvalidDeviceFunction);
  assert(cudaSetDevice(1) == cudaErrorInvalidDevice);
  void *memory;
  assert(cudaMalloc(&memory, size_t{1} << 50) == cudaErrorMemoryAllocation);
  assert(!std::strcmp(cudaGetErrorName(cudaPeekAtLastError()), "cudaErrorMemoryAllocation"));
  assert(!std::strcmp(cudaGetErrorString(cudaGetLastError()), "out of memory"));
  assert(!std::strcmp(cudaGetErrorString(cudaErrorInvalidDevicePointer), "invalid device pointer"));
  OK(cudaMalloc(&memory, 0));
  assert(!memory);
}

static void properties() {
  struct { cudaDeviceProp device; int after; } guarded;
  std::memset(&guarded, 0xff, sizeof guarded);
  const cudaDeviceProp &device = guarded.device;
  OK(cudaGetDeviceProperties(&guarded.device, 0));
  assert(guarded.after == -1 && device.reserved[55] == 0);
  const struct { size_t field; cudaDeviceAttr attribute; } pairs[] = {
      {device.memPitch, cudaDevAttrMaxPitch},
      {size_t(device.maxGridSize[2]), cudaDevAttrMaxGridDimZ},
      {size_t(device.major), cudaDevAttrComputeCapabilityMajor},
      {size_t(device.multiProcessorCount), cudaDevAttrMultiProcessorCount},
      {device.surfaceAlignment, cudaDevAttrSurfaceAlignment},
      {size_t(device.l2CacheSize), cudaDevAttrL2CacheSize},
      {device.sharedMemPerMultiprocessor, cudaDevAttrMaxSharedMemoryPerMultiprocessor},
      {device.sharedMemPerBlockOptin, cudaDevAttrMaxSharedMemoryPerBlockOptin},
      {size_t(device.maxBlocksPerMultiProcessor), cudaDevAttrMaxBlocksPerMultiprocessor},
      {size_t(device.memoryPoolsSupported), cudaDevAttrMemoryPoolsSupported},
  };
  for (auto [field, attribute] : pairs) {
    int value;
    OK(cudaDeviceGetAttribute(&value, attribute, 0));
    assert(value != 0 && field == size_t(value));
  }
}

static cudaMemoryType type_of(void *pointer) {
  cudaPointerAttributes attributes;
  OK(cudaPointerGetAttributes(&attributes, pointer));
  return attributes.type;
}

static void pitched_memory() {
  cudaPitchedPtr volume;
  OK(cudaMalloc3D(&volume, {3, 2, 2}));
  OK(cudaMemset3D(volume, '.', {3, 2, 2}));
  char *second_row = static_cast<char *>(volume.ptr) + volume.pitch;
  OK(cudaMemcpy2D(second_row + 1, volume.pitch, "ab-cd", 3, 2, 2, cudaMemcpyDefault));
  char *flat, copy[13];
  OK(cudaMallocHost(&flat, 13));
  flat[12] = 0;
  cudaMemcpy3DParms back = {nullptr, {}, volume, nullptr, {}, {flat, 3, 3, 2}, {3, 2, 2}, cudaMemcpyDeviceToHost};
  OK(cudaMemcpy3DAsync(&back));
  OK(cudaMemcpy(copy, flat, 13, cudaMemcpyHostToHost));
  assert(!std::strcmp(copy, "....ab.cd..."));
  assert(cudaMemcpy2D(flat, 2, volume.ptr, volume.pitch, 3, 2, cudaMemcpyDefault) == cudaErrorInvalidPitchValue);
  assert(type_of(volume.ptr) == cudaMemoryTypeDevice && type_of(flat + 1) == cudaMemoryTypeHost);
  assert(type_of(&counter) == cudaMemoryTypeManaged && type_of(copy) == cudaMemoryTypeUnregistered);
  OK(cudaFreeHost(flat));
  OK(cudaFree(volume.ptr));
}

static void graphs() {
  const int before = read_total();
  int amount = 1;
  void *arguments[] = {&amount};
  cudaKernelNodeParams launch = {reinterpret_cast<void *>(add), 1, 2, 0, arguments, nullptr};
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t replay;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &launch));
  OK(cudaGraphInstantiate(&replay, graph));
  OK(cudaGraphLaunch(replay, 0));
  amount = 7;
  OK(cudaGraphExecKernelNodeSetParams(replay, node, &launch));
  OK(cudaGraphLaunch(replay, 0));
  assert(read_total() == before + 2 * 101 + 2 * 107);
  OK(cudaGraphExecDestroy(replay));
  OK(cudaGraphDestroy(graph));
}

static void reset() {
  OK(cudaDeviceReset());
  add<<<1, 1>>>(1);
  assert(read_total() == 6 && counter == 4);
}

int main() {
  symbols_and_launches();
  last_error();
  properties();
  pitched_memory();
  graphs();
  reset();
  std::puts("ok");
}
