__device__ void put(int *out, int index) {
  out[index] = index;  // @put
}
