// Accesses to global memory. The arguments decide whether one is a fault. Tests find a line by its @mark.
#define KERNEL extern "C" __global__ void

static __device__ __forceinline__ long thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL store(unsigned *p, long first) {
  p[first + thread_index()] = 7; // @store
}

KERNEL load(unsigned *out, const unsigned *p, long first) {
  unsigned value = p[first + thread_index()]; // @load
  out[thread_index()] = value;
}

KERNEL load_read_only(unsigned *out, const unsigned *__restrict__ p, long first) {
  unsigned value = __ldg(p + first + thread_index()); // @load_read_only
  out[thread_index()] = value;
}

KERNEL store_at_byte(char *p, long offset) {
  *reinterpret_cast<unsigned *>(p + offset) = 7; // @store_at_byte
}

KERNEL atomic_add(unsigned *p, long first, unsigned *old) {
  unsigned before = atomicAdd(p + first + thread_index(), 7); // @atomic_add
  old[thread_index()] = before;
}

KERNEL compare_and_swap(unsigned long long *p, long index, unsigned long long *old) {
  unsigned long long before = atomicCAS(p + index, 0, 7); // @compare_and_swap
  *old = before;
}

KERNEL reduce_add(unsigned *p, long first) {
  size_t address = __cvta_generic_to_global(p + first + thread_index());
  asm volatile("red.global.add.u32 [%0], 7;" ::"l"(address) : "memory"); // @reduce_add
}

#define IF_BELOW(access) "{ .reg .pred p; setp.lt.u32 p, %2, %3; @p " access "; }"
#define UNLESS_PAST(access) "{ .reg .pred p; setp.ge.u32 p, %2, %3; @!p " access "; }"

KERNEL predicated_store(unsigned *p, unsigned limit) {
  unsigned i = threadIdx.x;
  size_t address = __cvta_generic_to_global(p + i);
  asm volatile(IF_BELOW("st.global.u32 [%1], %0")::"r"(7), "l"(address), "r"(i), "r"(limit)); // @predicated_store
}

KERNEL predicated_load(unsigned *out, const unsigned *p, unsigned limit) {
  unsigned i = threadIdx.x, value = 99;
  asm volatile(UNLESS_PAST("ld.u32 %0, [%1]") : "+r"(value) : "l"(p + i), "r"(i), "r"(limit)); // @predicated_load
  out[i] = value;
}

KERNEL store_through_table(unsigned *const *rows, long column) {
  unsigned *row = rows[threadIdx.x];
  row[column] = 7; // @store_through_table
}

struct View {
  long first;
  unsigned *data;
};

KERNEL store_through_field(View view) {
  view.data[view.first + thread_index()] = 7; // @store_through_field
}

// Four accesses at one base, which one check may serve.
KERNEL four_stores(volatile unsigned *p) {
  p += thread_index();
  p[0] = 1; // @first_of_four
  p[1] = 2; // @second_of_four
  p[2] = 3; // @third_of_four
  p[3] = 4; // @last_of_four
}

// Unrolling makes several copies of one access.
KERNEL sum(unsigned *out, const unsigned *p, int n) {
  unsigned total = 0;
#pragma unroll 4
  for (int i = 0; i < n; ++i) total += p[i]; // @sum
  out[thread_index()] = total;
}

// The address is the same in every round, and there may be no round.
KERNEL poll(unsigned *out, const volatile unsigned *p, long index, int rounds) {
  unsigned total = 0;
  for (int i = 0; i < rounds; ++i) total += p[index]; // @poll
  *out = total;
}

KERNEL crowd_and_loner(unsigned *a, long crowd_index, unsigned *b, long loner_index) {
  a[crowd_index] = 7; // @crowd
  if (thread_index() == gridDim.x * blockDim.x - 1) b[loner_index] = 7; // @loner
}

__device__ unsigned table[10];

KERNEL through_device_array(unsigned *out, long index) {
  volatile unsigned *entries = table;
  entries[index] = 7; // @device_array
  *out = entries[9];
}
