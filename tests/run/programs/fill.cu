// The kernel of self_checking.rs, for a fatbin.
extern "C" __global__ void fill(unsigned *out) { out[threadIdx.x] = threadIdx.x; }
