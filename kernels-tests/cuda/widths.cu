// One access of each width. Tests find a line by its @mark.
#define KERNEL extern "C" __global__ void

template <class T> static __device__ __forceinline__ void copy(T *to, const T *from) {
  *to = *from; // @copy
}

KERNEL copy1(unsigned char *to, const unsigned char *from, long i) { copy(to + i, from + i); } // @copy1
KERNEL copy2(unsigned short *to, const unsigned short *from, long i) { copy(to + i, from + i); } // @copy2
KERNEL copy4(float *to, const float *from, long i) { copy(to + i, from + i); } // @copy4
KERNEL copy8(double *to, const double *from, long i) { copy(to + i, from + i); } // @copy8
KERNEL copy16(uint4 *to, const uint4 *from, long i) { copy(to + i, from + i); } // @copy16
KERNEL copy8_as_floats(float2 *to, const float2 *from, long i) { copy(to + i, from + i); } // @copy8_as_floats
