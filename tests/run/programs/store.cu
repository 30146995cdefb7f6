#ifdef LINKED
__device__ void put(int *out, int index);
#else
static __device__ void put(int *out, int index) {
  out[index] = index;  // @store
}
#endif

extern "C" __global__ void store(int *out) { put(out, threadIdx.x); }

#ifdef MAIN
int main() {
  int *out;
  cudaMalloc(&out, 32 * sizeof(int));
  store<<<1, 33>>>(out);
  return cudaFree(out);
}
#endif
