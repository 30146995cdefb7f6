// Holds the occupancy calls against the calculator in cuda_occupancy.h. Prints "ok" if they agree.
#undef NDEBUG
#include <cassert>
#include <cstdio>
#include <cuda_occupancy.h>

#define OK(call) assert((call) == 0)

__global__ void reverse(int *data) {
  __shared__ int tile[250];
  tile[threadIdx.x] = data[threadIdx.x];
  __syncthreads();
  data[threadIdx.x] = tile[249 - threadIdx.x];
}

int main() {
  cudaDeviceProp properties;
  cudaFuncAttributes attributes;
  OK(cudaGetDeviceProperties(&properties, 0));
  OK(cudaFuncGetAttributes(&attributes, reverse));
  const cudaOccDeviceProp device(properties);
  const cudaOccFuncAttributes kernel(attributes);
  const cudaOccDeviceState state;
  const auto expected = [&](int threads, size_t shared) {
    cudaOccResult result;
    OK(cudaOccMaxActiveBlocksPerMultiprocessor(&result, &device, &kernel, &state, threads, shared));
    return result.activeBlocksPerMultiprocessor;
  };

  int blocks;
  for (int threads : {1, 33, 96, 250, 1024, 1025}) {
    for (size_t shared = 0; shared < 50000; shared += 37) {
      OK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, reverse, threads, shared));
      assert(blocks == expected(threads, shared));
    }
  }
  for (int wanted = 4; wanted <= 32; ++wanted) {
    size_t shared;
    OK(cudaOccupancyAvailableDynamicSMemPerBlock(&shared, reverse, wanted, 32));
    assert(expected(32, shared) >= wanted && expected(32, shared + 1) < wanted);
  }
  assert(cudaOccupancyMaxActiveBlocksPerMultiprocessorWithFlags(&blocks, reverse, 32, 0, 2) == cudaErrorInvalidValue);
  std::puts("ok");
}
