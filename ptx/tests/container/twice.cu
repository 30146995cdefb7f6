extern __device__ int table[16];
__device__ int* second = &table[1];
template <class T> __device__ __noinline__ T shared_by_both(T* p) { return p[5]; }

static __device__ __forceinline__ float get(float* p, int i) { return p[i]; }
__device__ float twice(float* p, int i) { return 2 * get(p, i) + *second + shared_by_both(p); }

extern __device__ int defined_nowhere();
#ifdef UNUSED
__device__ int unused() { return defined_nowhere(); }
#endif
