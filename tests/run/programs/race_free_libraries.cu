// Documented uses of libcu++, cooperative groups and Thrust that rely on more than the PTX memory model promises.
#include <cooperative_groups.h>
#include <cooperative_groups/reduce.h>
#include <cuda/pipeline>
#include <thrust/device_vector.h>
#include <thrust/remove.h>
#include <thrust/unique.h>
#include <vector>

#include "scenarios.h"

namespace cg = cooperative_groups;

__global__ void reverse(int *data) {
  auto block = cg::this_thread_block();
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::pipeline_shared_state<cuda::thread_scope_block, 1> state;
  __shared__ int tile[64];
  auto pipeline = cuda::make_pipeline(block, &state);
  pipeline.producer_acquire();
  cuda::memcpy_async(block, tile, data, sizeof tile, pipeline);
  pipeline.producer_commit();
  pipeline.consumer_wait();
  data[64 + threadIdx.x] = tile[63 - threadIdx.x];
  pipeline.consumer_release();
}

__global__ void reduce_twice(int *data) {
  auto tile = cg::tiled_partition<64>(cg::this_thread_block());
  int sum = cg::reduce(tile, data[threadIdx.x], cg::plus<int>());
  data[threadIdx.x] = cg::reduce(tile, sum + int(threadIdx.x), cg::greater<int>());
}

static void run_block(void (*kernel)(int *)) {
  thrust::device_vector<int> data(std::vector<int>(128, 1));
  kernel<<<1, 64>>>(data.data().get());
  CHECK(cudaDeviceSynchronize());
}

struct IsOdd {
  __device__ bool operator()(int number) const { return number & 1; }
};

static void in_place() {
  std::vector<int> thirds(18000);
  for (int i = 0; i < 18000; ++i) thirds[i] = i / 3;
  thrust::device_vector<int> a(thirds), b(thirds), keys(thirds), values(thirds);
  EXPECT(thrust::remove_if(a.begin(), a.end(), IsOdd{}) - a.begin() == 9000);
  EXPECT(thrust::unique(b.begin(), b.end()) - b.begin() == 6000);
  EXPECT(thrust::unique_by_key(keys.begin(), keys.end(), values.begin()).first - keys.begin() == 6000);
}

int main(int count, char **arguments) {
  return run_scenarios(count, arguments, {
    {"pipeline", [] { run_block(reverse); }},
    {"tiles", [] { run_block(reduce_twice); }},
    {"in-place", in_place},
  });
}
