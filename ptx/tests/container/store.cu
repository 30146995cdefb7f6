#include <cstdio>

__device__ int table[16];
static __device__ __noinline__ float scale(float v) { return v * table[3]; }
template <class T> __device__ __noinline__ T shared_by_both(T* p) { return p[5]; }
extern __device__ float twice(float* p, int i);

static __device__ __forceinline__ void put(float* p, int i, float v) {
  p[i] = v;  // STORE
}

extern "C" __global__ void store(float* y, int n) {
  float v = y[n + 1];  // LOAD
#ifdef LINKED
  v += twice(y, n) + shared_by_both(y);
#endif
  put(y, n, scale(v));  // CALL
  if (n < 0) printf("%d\n", n);
}

extern "C" __global__ void other(int* y) { y[threadIdx.x] = table[threadIdx.x]; }
