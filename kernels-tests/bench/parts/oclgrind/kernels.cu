// Kernels for Oclgrind and for ptxsan: this file is OpenCL C, and with the first lines also CUDA C++.
#ifdef __CUDACC__
#define __kernel extern "C" __global__
#define __global
#define __local __shared__
#define get_local_id(axis) (axis ? threadIdx.y : threadIdx.x)
#define get_group_id(axis) (axis ? blockIdx.y : blockIdx.x)
#define get_global_id(axis) (get_group_id(axis) * (axis ? blockDim.y : blockDim.x) + get_local_id(axis))
#define barrier(what) __syncthreads()
#define atomic_inc(cell) atomicAdd(cell, 1)
#endif

__kernel void matmul(__global float *out, __global const float *a, __global const float *b, int n) {
  int x = get_global_id(0), y = get_global_id(1);
  if (x >= n || y >= n) return;
  float sum = 0;
  for (int k = 0; k < n; ++k) sum += a[y * n + k] * b[k * n + x];
  out[y * n + x] = sum;
}

__kernel void matmul_tiled(__global float *out, __global const float *a, __global const float *b, int n) {
  __local float tile_a[16][16], tile_b[16][16];
  int i = get_local_id(0), j = get_local_id(1), x = get_global_id(0), y = get_global_id(1);
  float sum = 0;
  for (int first = 0; first < n; first += 16) {
    tile_a[j][i] = a[y * n + first + i];
    tile_b[j][i] = b[(first + j) * n + x];
    barrier(CLK_LOCAL_MEM_FENCE);
    for (int k = 0; k < 16; ++k) sum += tile_a[j][k] * tile_b[k][i];
    barrier(CLK_LOCAL_MEM_FENCE);
  }
  out[y * n + x] = sum;
}

__kernel void saxpy(__global float *out, __global const float *a, __global const float *b, int n) {
  int i = get_global_id(0);
  if (i < n) out[i] = 3 * a[i] + b[i];
}

__kernel void stencil(__global float *out, __global const float *a, __global const float *b, int n) {
  int x = get_global_id(0), y = get_global_id(1), i = y * n + x;
  if (x < 1 || y < 1 || x >= n - 1 || y >= n - 1) return;
  out[i] = a[i - n] + a[i - 1] + a[i + 1] + a[i + n] - 4 * b[i];
}

__kernel void reduction(__global float *out, __global const float *a, __global const float *b, int n) {
  __local float sums[256];
  int own = get_local_id(0), i = get_global_id(0);
  sums[own] = i < n ? a[i] * b[i] : 0;
  for (int step = 128; step > 0; step /= 2) {
    barrier(CLK_LOCAL_MEM_FENCE);
    if (own < step) sums[own] += sums[own + step];
  }
  if (own == 0) out[get_group_id(0)] = sums[0];
}

__kernel void gather(__global float *out, __global const float *a, __global const float *b, int n) {
  unsigned i = get_global_id(0);
  if (i < n) out[i] = a[(i * 2654435761u >> 8) % n] * b[i];
}

__kernel void histogram(__global unsigned *out, __global const float *a, __global const float *b, int n) {
  __local unsigned bins[256];
  unsigned own = get_local_id(0), i = get_global_id(0);
  bins[own] = 0;
  barrier(CLK_LOCAL_MEM_FENCE);
  if (i < n) atomic_inc(&bins[(i + (unsigned)a[i]) * 2654435761u >> 24]);
  barrier(CLK_LOCAL_MEM_FENCE);
  out[i] = bins[own];
}

// Threads of one warp leave the loop at different times.
__kernel void collatz(__global unsigned *out, __global const float *a, __global const float *b, int n) {
  unsigned i = get_global_id(0), steps = 0;
  if (i >= n) return;
  for (unsigned value = i + 1; value > 1; ++steps) value = value % 2 ? 3 * value + 1 : value / 2;
  out[i] = steps;
}

// Each body is a position in `a` and a mass in `b`.
__kernel void nbody(__global float *out, __global const float *a, __global const float *b, int n) {
  int i = get_global_id(0);
  float pull = 0, own = a[i] + i;
  for (int j = 0; j < n; ++j) {
    float distance = a[j] - own, inverse = 1 / sqrt(distance * distance + 1);
    pull += b[j] * distance * inverse * inverse * inverse;
  }
  out[i] = pull;
}
