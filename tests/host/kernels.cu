// The kernels behind the tests of the commands and of the host runtime. A comment marks each line that they look for.

__global__ void saxpy(float *y, const float *x, float a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n)
    y[i] = a * x[i] + y[i]; // @saxpy
}

namespace ns {
template <class T> __global__ void fill(T *out, T value) {
  out[threadIdx.x] = value; // @fill
}
template __global__ void fill<int>(int *, int);
template __global__ void fill<double>(double *, double);
} // namespace ns

struct Span {
  short step;
  int *data;
  int length;
};

__global__ void ramp(Span span) {
  if (threadIdx.x < span.length) span.data[threadIdx.x] = span.step * threadIdx.x;
}

__device__ int table[4];

__global__ void look_up(int *out) { out[threadIdx.x] = table[threadIdx.x]; }

__global__ void stop() { __trap(); }
