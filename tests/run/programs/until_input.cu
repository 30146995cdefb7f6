// A kernel that runs until standard input ends.
#include <cstdio>

__global__ void spin(volatile int *flag) {
  while (*flag == 0) {}
}

int main() {
  volatile int *flag;
  cudaMallocHost((void **)&flag, sizeof(int));
  *flag = 0;
  spin<<<2, 64>>>(flag);
  std::getchar();
  *flag = 1;
  cudaDeviceSynchronize();
  return cudaFreeHost((void *)flag);
}
