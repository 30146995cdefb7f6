// Clusters and asynchronous copies as NVIDIA's C++ libraries spell them. All of it is correct.
#undef NDEBUG
#include <cassert>
#include <cooperative_groups.h>
#include <cooperative_groups/memcpy_async.h>
#include <cstdio>
#include <cuda/barrier>
#include <cuda/pipeline>

namespace cg = cooperative_groups;
using Barrier = cuda::barrier<cuda::thread_scope_block>;
constexpr int THREADS = 64, BLOCKS = 8, COUNT = THREADS * BLOCKS;

__device__ void rotate(const int *in, int *out) {
  __shared__ int tile[THREADS];
  cg::cluster_group cluster = cg::this_cluster();
  tile[threadIdx.x] = in[blockIdx.x * THREADS + threadIdx.x];
  cluster.sync();
  int *next = cluster.map_shared_rank(tile, (cluster.block_rank() + 1) % cluster.num_blocks());
  out[blockIdx.x * THREADS + threadIdx.x] = atomicAdd(&next[threadIdx.x], 1);
  cg::tiled_partition<64>(cg::this_thread_block()).sync();
  cluster.barrier_wait(cluster.barrier_arrive());
}

__global__ void __cluster_dims__(2, 1, 1) rotate_pairs(const int *in, int *out) { rotate(in, out); }
__global__ void rotate_any(const int *in, int *out) { rotate(in, out); }

// Copies a block's part three times: in bulk with a barrier, through a pipeline, and as a group.
__global__ void triple(const int *in, int *out) {
  __shared__ alignas(16) int tiles[3][THREADS];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ Barrier barrier;
  cg::thread_block block = cg::this_thread_block();
  in += blockIdx.x * THREADS;
  if (threadIdx.x == 0) init(&barrier, THREADS);
  block.sync();
  cuda::memcpy_async(block, tiles[0], in, cuda::aligned_size_t<16>(sizeof tiles[0]), barrier);
  barrier.arrive_and_wait();
  cuda::pipeline<cuda::thread_scope_thread> pipeline = cuda::make_pipeline();
  pipeline.producer_acquire();
  cuda::memcpy_async(&tiles[1][threadIdx.x], in + threadIdx.x, sizeof(int), pipeline);
  pipeline.producer_commit();
  pipeline.consumer_wait();
  cg::memcpy_async(block, tiles[2], in, sizeof tiles[2]);
  cg::wait(block);
  out[blockIdx.x * THREADS + threadIdx.x] = tiles[0][threadIdx.x] + tiles[1][threadIdx.x] + tiles[2][threadIdx.x];
}

int main() {
  int *in, *out;
  assert(cudaMallocManaged(&in, COUNT * sizeof(int)) == 0 && cudaMallocManaged(&out, COUNT * sizeof(int)) == 0);
  for (int i = 0; i < COUNT; ++i) in[i] = i;
  auto is_rotated = [&](int blocks) {
    assert(cudaDeviceSynchronize() == cudaSuccess);
    for (int i = 0, span = blocks * THREADS; i < COUNT; ++i) assert(out[i] == i / span * span + (i + THREADS) % span);
  };
  rotate_pairs<<<BLOCKS, THREADS>>>(in, out);
  is_rotated(2);

  cudaLaunchAttribute shape = {cudaLaunchAttributeClusterDimension};
  shape.val.clusterDim = {4, 1, 1};
  cudaLaunchConfig_t config = {BLOCKS, THREADS, 0, nullptr, &shape, 1};
  assert(cudaLaunchKernelEx(&config, rotate_any, in, out) == cudaSuccess);
  is_rotated(4);
  int number = 0;
  assert(cudaOccupancyMaxActiveClusters(&number, rotate_any, &config) == cudaSuccess && number > 0);
  assert(cudaOccupancyMaxPotentialClusterSize(&number, rotate_any, &config) == cudaSuccess && number == 8);
  shape.val.clusterDim.x = 3;
  assert(cudaLaunchKernelEx(&config, rotate_any, in, out) == cudaErrorInvalidClusterSize);

  triple<<<BLOCKS, THREADS>>>(in, out);
  assert(cudaDeviceSynchronize() == cudaSuccess);
  for (int i = 0; i < COUNT; ++i) assert(out[i] == 3 * i);
  cudaFree(in), cudaFree(out);
  std::puts("ok");
}
