// Correct kernels that tempt a sanitizer into a false report, or that leave it no room.
#include <cuda/atomic>

#define KERNEL extern "C" __global__ void

// `from` points one element before its array.
KERNEL one_based(unsigned *out, const unsigned *from) { out[threadIdx.x] = from[threadIdx.x + 1]; }

KERNEL backwards_from_end(unsigned *out, const unsigned *end, int n) {
  for (int i = 0; i < n; ++i) out[i] = *--end;
}

// Reaches `b` from `a`, by their difference.
KERNEL by_difference(unsigned *out, const unsigned *a, const unsigned *b) {
  long distance = b - a;
  asm volatile("" : "+l"(distance));
  out[threadIdx.x] = a[threadIdx.x] + a[distance + threadIdx.x];
}

KERNEL untag(unsigned *out, unsigned long tagged) {
  out[threadIdx.x] = reinterpret_cast<const unsigned *>(tagged & 0x0000fffffffffffc)[threadIdx.x];
}

KERNEL by_select(unsigned *out, const unsigned *even, const unsigned *odd) {
  out[threadIdx.x] = (threadIdx.x % 2 ? odd : even)[threadIdx.x];
}

KERNEL ping_pong(unsigned *a, unsigned *b, int rounds) {
#pragma unroll 1
  for (int round = 0; round < rounds; ++round) {
    b[threadIdx.x] = a[threadIdx.x] + 1;
    unsigned *was_a = a;
    a = b;
    b = was_a;
  }
}

// The address is the integer plus the pointer, and the integer is the first parameter.
KERNEL offset_first(unsigned long offset, const char *base, unsigned *out) {
  out[threadIdx.x] = reinterpret_cast<const unsigned *>(offset + reinterpret_cast<unsigned long>(base))[threadIdx.x];
}

KERNEL optional_input(unsigned *out, const unsigned *bias) { out[threadIdx.x] = bias ? bias[threadIdx.x] : 7; }

// nvcc reads the seven words with two 16-byte loads.
KERNEL widened(unsigned *out, const unsigned *in) {
  __shared__ __align__(16) unsigned staged[7];
  staged[threadIdx.x] = in[threadIdx.x];
  __syncthreads();
  auto aligned = static_cast<const unsigned *>(__builtin_assume_aligned(in, 16));
  unsigned total = 0;
  for (int i = 0; i < 7; ++i) total += staged[i] + aligned[i];
  out[threadIdx.x] = total;
}

// Keeps 52 values alive at once. A block of 1,024 threads has 64 registers for each.
static __device__ __forceinline__ void reverse_52(volatile unsigned *out, const volatile unsigned *in) {
  unsigned held[52];
#pragma unroll
  for (int i = 0; i < 52; ++i) held[i] = in[i * 1024 + threadIdx.x];
  __syncthreads();
#pragma unroll
  for (int i = 0; i < 52; ++i) out[i * 1024 + threadIdx.x] = held[51 - i];
}

KERNEL many_registers(unsigned *out, const unsigned *in) { reverse_52(out, in); }

KERNEL all_static_shared(unsigned *out, const unsigned *in) {
  const int words = 48 * 1024 / 4;
  __shared__ unsigned staged[words];
  for (int i = threadIdx.x; i < words; i += blockDim.x) staged[i] = in[i];
  __syncthreads();
  for (int i = threadIdx.x; i < words; i += blockDim.x) out[i] = staged[words - 1 - i];
}

// With `out`, these are the 32,764 bytes that a kernel's parameters may have; the other fills the older limit.
template <int N> struct Words {
  unsigned at[N];
};
KERNEL full_parameters(unsigned *out, const __grid_constant__ Words<8189> words) {
  out[threadIdx.x] = words.at[8188 - threadIdx.x];
}
KERNEL full_4k_parameters(unsigned *out, const __grid_constant__ Words<1022> words) {
  out[threadIdx.x] = words.at[1021 - threadIdx.x];
}

// An atomic on a byte works on the whole word around it.
KERNEL count_in_a_byte(unsigned char *bytes, int i) {
  cuda::atomic_ref<unsigned char, cuda::thread_scope_device>(bytes[i]).fetch_add(1, cuda::memory_order_relaxed);
}
