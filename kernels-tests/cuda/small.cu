// Kernels that need fewer registers than the runtime.
#define KERNEL extern "C" __global__ void

KERNEL store(float *y) { y[threadIdx.x] = 1; }

// A value is live across each check but the first.
KERNEL saxpy(float *y, const float *x, float a, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) y[i] = a * x[i] + y[i];
}

KERNEL gather(float *y, const float *x, const int *index) { y[threadIdx.x] = x[index[threadIdx.x]]; }
