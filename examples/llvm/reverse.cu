// A kernel for LLVM's own ASan pass. It needs no CUDA toolkit, so it spells out what the headers would define.
#define __global__ __attribute__((global))

// Reverses `len` elements, with a thread for each. With more threads than that, it reads and writes outside both arrays.
extern "C" __global__ void reverse(int *to, const int *from, int len) {
  int i = __nvvm_read_ptx_sreg_tid_x();
  int value = from[i]; // @read
  to[len - 1 - i] = value; // @write
}
