__device__ int marks[4];

static __device__ __noinline__ void put(int *p, int value) { *p = value; }

extern "C" __global__ void fill(int *out) {
  put(out + threadIdx.x, 7);
  marks[threadIdx.x] = 1;
}
