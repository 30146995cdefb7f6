#include <ATen/ops/zeros.h>
#include <c10/cuda/CUDAStream.h>
#include <torch/library.h>

__global__ void twice_kernel(const float *x, float *y, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = 2 * x[i]; // @extension
}

at::Tensor twice(const at::Tensor &x, int64_t room) {
  at::Tensor y = at::zeros({room}, x.options());
  int n = x.numel();
  twice_kernel<<<(n + 127) / 128, 128, 0, c10::cuda::getCurrentCUDAStream()>>>(x.data_ptr<float>(), y.data_ptr<float>(), n);
  return y;
}

TORCH_LIBRARY(twice, library) { library.def("twice", twice); }
