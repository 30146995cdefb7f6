// many_kernels THREADS: a large image, as a template library makes one.
#include <cstdio>
#include <cstdlib>
#include <utility>

template <int N> __global__ void fill(int *out) {
  out[threadIdx.x] = N;  // @fill
}

template <int... N> void launch(int which, int threads, int *out, std::integer_sequence<int, N...>) {
  void (*kernels[])(int *) = {fill<N>...};
  kernels[which]<<<1, threads>>>(out);
}

__device__ int counter = 5;
__global__ void add(int step) { counter += step; }
__global__ void get(int *out) { *out = counter; }

int main(int argc, char **argv) {
  int *out, filled, counted;
  cudaMalloc(&out, 32 * sizeof(int));
  launch(77, atoi(argv[1]), out, std::make_integer_sequence<int, 200>());
  cudaMemcpy(&filled, out + 31, sizeof filled, cudaMemcpyDeviceToHost);
  if (argc > 2) {
    add<<<1, 1>>>(2);
    get<<<1, 1>>>(out);
    cudaMemcpy(&counted, out, sizeof counted, cudaMemcpyDeviceToHost);
    if (counted != 7) return 3;
  }
  if (filled == 77 && !cudaFree(out)) puts("ok");
}
