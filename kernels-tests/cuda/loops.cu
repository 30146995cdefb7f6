// Loops whose accesses are compared before they start. Tests find a line by its @mark.
#define KERNEL extern "C" __global__ void

KERNEL sum_strided(const unsigned *in, int first, int count, int stride, unsigned *out) {
  unsigned sum = 0;
  for (int k = 0; k < count; ++k) sum += in[first + k * stride]; // @sum_strided
  *out = sum;
}

KERNEL fill_strided(unsigned *out, unsigned first, unsigned end, unsigned step) {
#pragma unroll 1
  for (unsigned k = first; k != end; k += step) out[k] = k; // @fill_strided
}

KERNEL sum_gathered(const unsigned *in, const int *indices, int count, unsigned *out) {
  unsigned sum = 0;
  for (int k = 0; k < count; ++k) sum = 10 * sum + in[indices[k]]; // @sum_gathered
  *out = sum;
}
