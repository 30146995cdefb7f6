// Kernels that are passed several pointers into one allocation.
#include "ptxsan.h"
#include "scenarios.h"

const int N = 32;
static int *arena;

__global__ void copy(int *to, const int *from) { to[threadIdx.x] = from[threadIdx.x]; }

__global__ void clear(int *begin, int *end) {
  for (int *at = begin + threadIdx.x; at < end; at += blockDim.x) *at = 0;
}

static void make() {
  CHECK(cudaFree(arena));
  CHECK(cudaMalloc(&arena, 4096));  // @arena
  CHECK(cudaMemset(arena, 0, 4096));
}

int main(int count, char **names) {
  return run_scenarios(count, names, {
      {"make", make},
      {"declare", [] { for (int piece : {0, 1}) ptxsan_pool_alloc(arena + piece * N, N * sizeof(int)); }},
      {"pieces", [] { copy<<<1, N>>>(arena + N, arena); }},
      {"in-place", [] { copy<<<1, N>>>(arena, arena); }},
      {"neighbours", [] { copy<<<1, 1>>>(arena, arena + 1); }},
      {"range", [] { clear<<<1, N>>>(arena, arena + 4 * N); }},
      {"free", [] { CHECK(cudaFree(arena)); }},
  });
}
