// Launches one of kernels.cu again and again: `repeat KERNEL WIDTH HEIGHT TIMES`. Prints an element of the result.
#include <cstdio>
#include <cstdlib>
#include <map>
#include <string>
#include <vector>

#include "kernels.cu"

int main(int, char **arguments) {
  std::map<std::string, void (*)(float *, const float *, const float *, int)> kernels = {
      {"matmul", matmul}, {"matmul_tiled", matmul_tiled}, {"nbody", nbody}, {"stencil", stencil}, {"saxpy", saxpy}};
  int width = atoi(arguments[2]), height = atoi(arguments[3]), elements = width * height;
  float *arrays[3], values[] = {0, 2, 5}, found;
  for (int i = 0; i < 3; ++i) {
    cudaMalloc(&arrays[i], 4ul * elements);
    cudaMemcpy(arrays[i], std::vector<float>(elements, values[i]).data(), 4ul * elements, cudaMemcpyHostToDevice);
  }
  dim3 block = height > 1 ? dim3(16, 16) : dim3(256), grid(width / block.x, height / block.y);
  for (int left = atoi(arguments[4]); left > 0; --left)
    kernels.at(arguments[1])<<<grid, block>>>(arrays[0], arrays[1], arrays[2], width);
  if (cudaMemcpy(&found, arrays[0] + elements / 2 + 1, 4, cudaMemcpyDeviceToHost)) return 1;
  printf("%.3g\n", found);
}
