// Recurs as deep as its argument says, with a small array in each frame, under a stack of 2 KiB.
#include <cstdio>
#include <cstdlib>

__device__ __noinline__ int descend(const int *above, int depth) {
  int own[4];
  for (int i = 0; i < 4; ++i) own[(i + depth) % 4] = above[i] + 1;
  return depth == 0 ? own[0] : descend(own, depth - 1) + own[depth % 4] - above[0] - 1;
}

// The local addresses come out of memory, so that the checks keep a list of the arrays.
__device__ __noinline__ int start(const int *volatile *seeds, int depth) { return descend(*seeds, depth); }

__global__ void recur(int *out, int depth) {
  int seeds[4] = {};
  const int *volatile kept = seeds;
  *out = start(&kept, depth);
}

int main(int, char **arguments) {
  int *out, reached = 0;
  size_t limit = 0;
  cudaMalloc(&out, sizeof reached);
  recur<<<1, 1>>>(out, 1);
  cudaDeviceSetLimit(cudaLimitStackSize, 2048);
  recur<<<1, 1>>>(out, std::atoi(arguments[1]));
  cudaMemcpy(&reached, out, sizeof reached, cudaMemcpyDeviceToHost);
  cudaDeviceGetLimit(&limit, cudaLimitStackSize);
  cudaFree(out);
  std::printf("%d frames, limit %zu\nok\n", reached, limit);
}
