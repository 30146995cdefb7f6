// Products whose factor B just fits its array, in each layout. Runs the layout that its first argument names, and with a
// second argument moves B on by 16 bytes, or by a row of its swizzle. Prints "ok".
#include <cstdint>
#include <cstdio>
#include <map>
#include <string>

constexpr int N = 32, THREADS = 128;
constexpr uint32_t ONES = 0x3c003c00;
enum Swizzle : uint64_t { NONE, BYTES_128, BYTES_64, BYTES_32 };

static __device__ __forceinline__ uint64_t descriptor(const void *tile, uint64_t leading, uint64_t stride, Swizzle swizzle) {
  return (__cvta_generic_to_shared(tile) & 0x3ffff) >> 4 | leading >> 4 << 16 | stride >> 4 << 32 | uint64_t(swizzle) << 62;
}

#define FOUR(at) "+f"(d[at]), "+f"(d[at + 1]), "+f"(d[at + 2]), "+f"(d[at + 3])
#define SUMS "{%0, %1, %2, %3, %4, %5, %6, %7, %8, %9, %10, %11, %12, %13, %14, %15}"

// B has SIZE bytes. While the product is in flight, each thread stores to `marks` at `stride` times its number.
template <int SIZE, int LEADING, int STRIDE, Swizzle SWIZZLE, int TRANSPOSES>
__global__ void multiply(float *out, int shift_a, int shift_b, int *marks, int stride) {
  __shared__ alignas(1024) uint32_t b[SIZE / 4];
  extern __shared__ uint32_t a[];
  for (int i = threadIdx.x; i < SIZE / 4; i += THREADS) b[i] = ONES;
  for (int i = threadIdx.x; i < 512; i += THREADS) a[i] = ONES;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  float d[N / 2] = {};
  uint64_t left = descriptor(a + shift_a / 4, 128, 256, NONE), right = descriptor(b + shift_b / 4, LEADING, STRIDE, SWIZZLE);
  asm volatile("wgmma.fence.sync.aligned;" : FOUR(0), FOUR(4), FOUR(8), FOUR(12)::"memory");
  asm volatile("wgmma.mma_async.sync.aligned.m64n32k16.f32.f16.f16 " SUMS ", %16, %17, 1, 1, 1, 0, %18;" : FOUR(0), FOUR(4), FOUR(8), FOUR(12) : "l"(left), "l"(right), "n"(TRANSPOSES));  // @product
  asm volatile("wgmma.commit_group.sync.aligned;" ::: "memory");
  marks[threadIdx.x * stride] = 1;  // @mark
  asm volatile("wgmma.wait_group.sync.aligned 0;" : FOUR(0), FOUR(4), FOUR(8), FOUR(12)::"memory");
  for (int i = 0; i < N / 2; ++i) out[threadIdx.x * N / 2 + i] = d[i];
}

struct Layout {
  void (*kernel)(float *, int, int, int *, int);
  int shift_a, shift_b, missing_marks;
};

static const std::map<std::string, Layout> LAYOUTS = {
    {"a", {multiply<1024, 128, 256, NONE, 0>, 16, 0, 0}},
    {"in-flight", {multiply<1024, 128, 256, NONE, 0>, 0, 0, 1}},
    {"k-major", {multiply<1024, 128, 256, NONE, 0>, 0, 16, 0}},
    {"k-major-32", {multiply<1024, 16, 256, BYTES_32, 0>, 0, 32, 0}},
    {"k-major-64", {multiply<2048, 16, 512, BYTES_64, 0>, 0, 64, 0}},
    {"k-major-128", {multiply<4096, 16, 1024, BYTES_128, 0>, 0, 128, 0}},
    {"n-major", {multiply<1024, 512, 128, NONE, 1>, 0, 16, 0}},
    {"n-major-32", {multiply<1024, 512, 256, BYTES_32, 1>, 0, 32, 0}},
    {"n-major-64", {multiply<1024, 4096, 512, BYTES_64, 1>, 0, 64, 0}},
    {"n-major-128", {multiply<2048, 4096, 1024, BYTES_128, 1>, 0, 128, 0}},
};

int main(int count, char **arguments) {
  Layout layout = LAYOUTS.at(arguments[1]);
  int is_buggy = count > 2, *marks;
  float *out;
  cudaMallocManaged(&out, THREADS * N / 2 * sizeof(float));
  cudaMalloc(&marks, (THREADS - is_buggy * layout.missing_marks) * sizeof(int));
  layout.kernel<<<1, THREADS, 2048>>>(out, is_buggy * layout.shift_a, is_buggy * layout.shift_b, marks, 1);
  bool is_right = cudaDeviceSynchronize() == cudaSuccess;
  for (int i = 0; is_right && !is_buggy && i < THREADS * N / 2; ++i) is_right = out[i] == 16;
  std::puts(is_right ? "ok" : "FAILED");
}
