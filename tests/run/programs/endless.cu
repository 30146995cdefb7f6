// Kernels that never finish. The argument names one.
#include <cooperative_groups.h>
#include <cstring>
#include <cuda/barrier>

__global__ void spin(volatile int *flag) {
  if (threadIdx.x < 3)
    while (*flag == 0) {} // @spin
  __syncthreads(); // @sync
}

__global__ void short_of_arrivals() {
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  if (threadIdx.x == 0) init(&barrier, blockDim.x + 1);
  __syncthreads();
  barrier.arrive_and_wait(); // @mbarrier
}

__global__ void leaves_the_grid() {
  if (blockIdx.x > 0) cooperative_groups::this_grid().sync(); // @grid
}

int main(int, char **arguments) {
  int *flag;
  cudaMalloc(&flag, sizeof(int));
  cudaMemset(flag, 0, sizeof(int));
  if (!std::strcmp(arguments[1], "spin")) spin<<<2, 64>>>(flag);
  if (!std::strcmp(arguments[1], "mbarrier")) short_of_arrivals<<<1, 64>>>();
  if (!std::strcmp(arguments[1], "grid")) cudaLaunchCooperativeKernel(leaves_the_grid, 3, 64, nullptr);
  cudaDeviceSynchronize();
}
