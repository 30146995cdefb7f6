// A product of two tiles that tensor maps bring in and take out, for sm_90a. Each scenario plants one bug in it.
#include <cstdint>
#include <cuda.h>
#include <cuda_fp16.h>
#include <vector>

#include "scenarios.h"

enum Bug { NONE, TILE_IN_FLIGHT, SUM_IN_FLIGHT, NO_PROXY_FENCE, WRONG_PHASE, TOO_MANY_BYTES, TOO_FEW_BYTES, STORE_IN_FLIGHT, UNWRITTEN };

constexpr int M = 64, N = 8, K = 16, STEPS = 3;

struct Maps {
  CUtensorMap a, b, c;
};

static __device__ uint32_t address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

// K-major, with the swizzle of 32 bytes.
static __device__ uint64_t descriptor(const half *tile) { return address(tile) >> 4 | 16ull << 32 | 3ull << 62; }

#define LOAD(tile, map, x) \
  asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {%2, 0}], [%3];" \
               ::"r"(address(tile)), "l"(&map), "r"(x), "r"(address(&full)) : "memory")

#define EXPECT_BYTES(count) \
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::"r"(address(&full)), "r"(count) : "memory")

#define WAIT(parity) \
  for (int is_over = 0; !is_over;) \
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }" \
                 : "=r"(is_over) : "r"(address(&full)), "r"(parity) : "memory")

#define SUMS "+f"(d[0]), "+f"(d[1]), "+f"(d[2]), "+f"(d[3])

#define MULTIPLY() \
  asm volatile("wgmma.fence.sync.aligned; wgmma.mma_async.sync.aligned.m64n8k16.f32.f16.f16 {%0, %1, %2, %3}, %4, %5, 1, 1, 1, 0, 0;" \
               "wgmma.commit_group.sync.aligned;" : SUMS : "l"(descriptor(a)), "l"(descriptor(b)) : "memory")

#define STORE() \
  asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, 0}], [%1]; cp.async.bulk.commit_group;" \
               ::"l"(&maps.c), "r"(address(c)) : "memory")

// The last warp copies, and the warpgroup before it multiplies.
template <Bug bug> __global__ void product(const __grid_constant__ Maps maps) {
  __shared__ __align__(256) half a[M * K], b[N * K];
  __shared__ __align__(128) float c[M * N];
  __shared__ uint64_t full;
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 1;" ::"r"(address(&full)) : "memory");
  __syncthreads();
  float d[4] = {};
  for (int step = 0; step < STEPS; ++step) {
    if (threadIdx.x == 128) {
      EXPECT_BYTES(int(sizeof a + sizeof b) + 16 * ((bug == TOO_MANY_BYTES) - (bug == TOO_FEW_BYTES))); // @expect
      LOAD(a, maps.a, K * step); // @load-a
      LOAD(b, maps.b, K * step); // @load-b
    } else if (threadIdx.x < 128) {
      WAIT((step & 1) ^ (bug == WRONG_PHASE && step == 0)); // @wait
      MULTIPLY(); // @multiply
      if (bug == SUM_IN_FLIGHT) d[0] *= 1.5f; // @scale
      if (bug != TILE_IN_FLIGHT) asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS::"memory");
    }
    __syncwarp();
    __syncthreads();
  }
  if (threadIdx.x < 128) {
    asm volatile("wgmma.wait_group.sync.aligned 0;" : SUMS::"memory");
    float *row = c + (threadIdx.x / 32 * 16 + threadIdx.x % 32 / 4) * N + threadIdx.x % 4 * 2;
    for (int i = 0; i < 4; ++i) row[i / 2 * 8 * N + i % 2] = d[i]; // @result
    if (bug != NO_PROXY_FENCE) asm volatile("fence.proxy.async;" ::: "memory");
  }
  __syncthreads();
  if (threadIdx.x != 128) return;
  STORE(); // @store
  if (bug == STORE_IN_FLIGHT) c[5] = -1; // @reuse
  asm volatile("cp.async.bulk.wait_group 0;" ::: "memory");
}

template <class T> static CUtensorMap map_of(T *data, cuuint32_t width, cuuint32_t height, cuuint32_t box) {
  decltype(cuTensorMapEncodeTiled) *encode;
  CHECK(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, cudaEnableDefault));
  cuuint64_t extents[] = {width, height}, pitch = width * sizeof(T);
  cuuint32_t tile[] = {box, height}, steps[] = {1, 1};
  bool is_half = sizeof(T) == 2;
  CUtensorMap map;
  CHECK(encode(&map, is_half ? CU_TENSOR_MAP_DATA_TYPE_FLOAT16 : CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, data, extents, &pitch,
               tile, steps, CU_TENSOR_MAP_INTERLEAVE_NONE, is_half ? CU_TENSOR_MAP_SWIZZLE_32B : CU_TENSOR_MAP_SWIZZLE_NONE,
               CU_TENSOR_MAP_L2_PROMOTION_NONE, CU_TENSOR_MAP_FLOAT_OOB_FILL_NONE));
  return map;
}

// The last step's boxes reach past the rows, where they read zeros.
template <Bug bug> static void multiply() {
  const int depth = STEPS * K - 8;
  std::vector<half> values(M * depth);
  for (int i = 0; i < M * depth; ++i) values[i] = i % 7;
  half *a = (half *)device_bytes(2 * M * depth), *b = (half *)device_bytes(2 * N * depth);
  float *c = (float *)device_bytes(4 * M * N), found[M * N];
  CHECK(cudaMemcpy(a, values.data(), 2 * (M * depth - (bug == UNWRITTEN)), cudaMemcpyHostToDevice));
  CHECK(cudaMemcpy(b, values.data(), 2 * N * depth, cudaMemcpyHostToDevice));
  product<bug><<<1, 160>>>({map_of(a, depth, M, K), map_of(b, depth, N, K), map_of(c, N, M, N)});
  CHECK(cudaMemcpy(found, c, 4 * (M - 1) * N, cudaMemcpyDeviceToHost));
  CHECK(cudaMemcpy(found, c, sizeof found, cudaMemcpyDeviceToHost)); // @fetch
  for (int cell = 0; bug == NONE && cell < M * N; ++cell) {
    float sum = 0;
    for (int k = 0; k < depth; ++k) sum += float(values[cell / N * depth + k]) * float(values[cell % N * depth + k]);
    EXPECT(found[cell] == sum);
  }
  for (void *each : {(void *)a, (void *)b, (void *)c}) CHECK(cudaFree(each));
}

int main(int count, char **names) {
  return run_scenarios(count, names, {
    {"correct", multiply<NONE>},
    {"tile", multiply<TILE_IN_FLIGHT>},
    {"sum", multiply<SUM_IN_FLIGHT>},
    {"proxy", multiply<NO_PROXY_FENCE>},
    {"phase", multiply<WRONG_PHASE>},
    {"many", multiply<TOO_MANY_BYTES>},
    {"few", multiply<TOO_FEW_BYTES>},
    {"store", multiply<STORE_IN_FLIGHT>},
    {"unwritten", multiply<UNWRITTEN>},
  });
}
