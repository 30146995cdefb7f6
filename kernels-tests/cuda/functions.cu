// Accesses inside device functions, by blocks of 32 threads. Tests find a line by its @mark.
#define KERNEL extern "C" __global__ void

// Its callers pass global, shared and local pointers, so its store is a generic one.
__device__ __noinline__ void put(unsigned *p, long index) {
  p[index] = 7; // @put
}

__device__ __noinline__ void put_own(unsigned *p, long first) {
  put(p, first + threadIdx.x); // @put_own
  __threadfence_block();
}

KERNEL call_with_global(unsigned *p, long first) {
  put_own(p, first); // @call_with_global
}

KERNEL call_with_shared(unsigned *out, long first) {
  __shared__ unsigned tile[32];
  put_own(tile, first); // @call_with_shared
  __syncthreads();
  out[threadIdx.x] = tile[31 - threadIdx.x];
}

KERNEL call_with_local(unsigned *out, long index) {
  unsigned scratch[8] = {};
  put(scratch, index);
  out[threadIdx.x] = scratch[index];
}

KERNEL call_twice(unsigned *p, long first, long second) {
  put(p, first);  // @first_call
  put(p, second); // @second_call
}

// Which space the store is in is known only when it runs.
KERNEL either_space(unsigned *global, long first, int use_shared, unsigned *out) {
  __shared__ unsigned tile[32];
  unsigned *p = use_shared ? tile : global;
  p[first + threadIdx.x] = 7; // @either_space
  __syncthreads();
  out[threadIdx.x] = p[31 - threadIdx.x];
}

namespace image {
template <class T> __global__ void clear(T *pixels) {
  pixels[threadIdx.x] = T(); // @clear
}
template __global__ void clear<float>(float *);
} // namespace image
