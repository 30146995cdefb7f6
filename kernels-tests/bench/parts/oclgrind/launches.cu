// Launches a small kernel as often as its argument says, and waits only at the end.
#include <cstdlib>

__global__ void step(float *values) { values[threadIdx.x] += 1; }

int main(int, char **arguments) {
  float *values, first = 0;
  cudaMalloc(&values, 1024);
  cudaMemset(values, 0, 1024);
  int count = std::atoi(arguments[1]);
  for (int i = 0; i < count; ++i) step<<<1, 256>>>(values);
  cudaMemcpy(&first, values, sizeof first, cudaMemcpyDeviceToHost);
  cudaFree(values);
  return first != count;
}
