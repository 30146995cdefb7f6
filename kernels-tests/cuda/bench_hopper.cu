// A warp-specialized matrix product in the manner of CUTLASS, for sm_90a: one warpgroup copies tiles into a ring of
// stages, and two multiply them with wgmma. The rows of A are gathered through loaded indices, so checks stay in.
#include <cstdint>

constexpr int STAGES = 4, TILE = 64 * 64;  // halves in a tile

static __device__ uint32_t shared_address(const void *pointer) { return __cvta_generic_to_shared(pointer); }

static __device__ void wait(uint64_t *barrier, int parity) {
  for (int is_over = 0; !is_over;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], %2; selp.b32 %0, 1, 0, p; }"
                 : "=r"(is_over) : "r"(shared_address(barrier)), "r"(parity) : "memory");
}

static __device__ void arrive(uint64_t *barrier) {
  asm volatile("mbarrier.arrive.shared.b64 _, [%0];" ::"r"(shared_address(barrier)) : "memory");
}

// With no swizzle: core matrices of 128 bytes, which lie 128 bytes apart along K and 1,024 along the other side.
static __device__ uint64_t descriptor(const uint16_t *tile) { return shared_address(tile) >> 4 | 8 << 16 | 64ull << 32; }

#define EIGHT(at) "+f"(d[at]), "+f"(d[at + 1]), "+f"(d[at + 2]), "+f"(d[at + 3]), "+f"(d[at + 4]), "+f"(d[at + 5]), "+f"(d[at + 6]), "+f"(d[at + 7])

static __device__ void multiply(float (&d)[32], uint64_t a, uint64_t b) {
  asm volatile("wgmma.mma_async.sync.aligned.m64n64k16.f32.f16.f16 {%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, "
               "%12, %13, %14, %15, %16, %17, %18, %19, %20, %21, %22, %23, %24, %25, %26, %27, %28, %29, %30, %31}, "
               "%32, %33, 1, 1, 1, 0, 0;" : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24) : "l"(a), "l"(b));
}

// Copies 64 rows of 64 halves, each thread 16 bytes at a time.
template <class Row> static __device__ void copy_tile(uint16_t *tile, Row row) {
#pragma unroll
  for (int piece = threadIdx.x; piece < threadIdx.x + 512; piece += 128)
    asm volatile("cp.async.cg.shared.global [%0], [%1], 16;" ::"r"(shared_address(tile + 8 * piece)),
                 "l"(row(piece / 64 * 8 + piece % 8) + piece / 8 % 8 * 8) : "memory");
}

extern "C" __global__ void __launch_bounds__(384, 1)
    gemm_specialized(float *c, const uint16_t *a, const int *rows, const uint16_t *b, int n) {
  extern __shared__ __align__(128) uint16_t tiles[];
  __shared__ uint64_t full[STAGES], empty[STAGES];
  if (threadIdx.x < STAGES) {
    asm volatile("mbarrier.init.shared.b64 [%0], 128;" ::"r"(shared_address(full + threadIdx.x)));
    asm volatile("mbarrier.init.shared.b64 [%0], 256;" ::"r"(shared_address(empty + threadIdx.x)));
  }
  __syncthreads();
  int group = threadIdx.x / 128, top = blockIdx.y * 128, left = blockIdx.x * 64;
  if (group == 0) {
    asm volatile("setmaxnreg.dec.sync.aligned.u32 56;");
    for (int step = 0; step < n / 64; ++step) {
      uint16_t *stage = tiles + step % STAGES * 3 * TILE;
      wait(empty + step % STAGES, ~step / STAGES & 1);
      for (int half = 0; half < 2; ++half)
        copy_tile(stage + half * TILE, [&](int row) { return a + rows[top + 64 * half + row] * n + 64 * step; });
      copy_tile(stage + 2 * TILE, [&](int row) { return b + (left + row) * n + 64 * step; });
      asm volatile("cp.async.mbarrier.arrive.noinc.shared.b64 [%0];" ::"r"(shared_address(full + step % STAGES)));
    }
    return;
  }
  asm volatile("setmaxnreg.inc.sync.aligned.u32 224;");
  float d[32] = {};
  for (int step = 0; step < n / 64; ++step) {
    uint16_t *stage = tiles + step % STAGES * 3 * TILE;
    wait(full + step % STAGES, step / STAGES & 1);
    asm volatile("fence.proxy.async; wgmma.fence.sync.aligned;" ::: "memory");
#pragma unroll
    for (int k = 0; k < 4; ++k) multiply(d, descriptor(stage + (group - 1) * TILE + 128 * k), descriptor(stage + 2 * TILE + 128 * k));
    asm volatile("wgmma.commit_group.sync.aligned; wgmma.wait_group.sync.aligned 1;" ::: "memory");
    if (step > 0) arrive(empty + (step - 1) % STAGES);
  }
  asm volatile("wgmma.wait_group.sync.aligned 0;" : EIGHT(0), EIGHT(8), EIGHT(16), EIGHT(24)::"memory");
  int row = top + (group - 1) * 64 + threadIdx.x % 128 / 32 * 16 + threadIdx.x % 32 / 4, column = left + threadIdx.x % 4 * 2;
#pragma unroll
  for (int i = 0; i < 32; ++i) c[rows[row + i / 2 % 2 * 8] * n + column + i / 4 * 8 + i % 2] = d[i];
}
