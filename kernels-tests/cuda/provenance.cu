// Offsets that lead from one object into another, on purpose or not. Tests find a line by its @mark.
#include <cstdio>
#include <cuda/atomic>

#define KERNEL extern "C" __global__ void
#define FUNCTION __device__ __noinline__

KERNEL batch(unsigned *first, long stride, int row) {
  first[blockIdx.x * stride + row + threadIdx.x] = 1 + blockIdx.x; // @batch
}

KERNEL batch_in_a_loop(unsigned *first, int stride, int count) {
#pragma unroll 1
  for (int buffer = 0; buffer < count; ++buffer) first[buffer * stride + int(threadIdx.x)] = 1 + buffer;
}

FUNCTION void put(unsigned *p, long index, unsigned value) {
  p[index] = value; // @put
}

FUNCTION unsigned *element(unsigned *p, long index) { return p + index; }
FUNCTION long entry(const long *table, int at) { return table[at]; }

KERNEL batch_by_call(unsigned *first, long stride) { put(first, blockIdx.x * stride + threadIdx.x, 1 + blockIdx.x); }
KERNEL batch_by_result(unsigned *first, long stride) {
  *element(first, blockIdx.x * stride + threadIdx.x) = 1 + blockIdx.x;
}

KERNEL table(unsigned *first, const long *distances) {
  first[distances[blockIdx.x] + threadIdx.x] = 1 + blockIdx.x; // @table
}

KERNEL table_by_call(unsigned *first, const long *distances) {
  put(first + (blockIdx.x ? entry(distances, blockIdx.x) : 0), threadIdx.x, 1 + blockIdx.x);
}

KERNEL table_of_bytes(unsigned *first, const long *bytes) {
  (first + bytes[blockIdx.x] / 4)[threadIdx.x] = 1 + blockIdx.x;
}

KERNEL tile(unsigned *origin, int first) { origin[first + int(threadIdx.x)] = 1; }

// The compiler unrolls this, and steps by several strides at once.
KERNEL batch_by_steps(unsigned *buffer, long stride, int count) {
  for (int done = 0; done < count; ++done, buffer += stride) buffer[threadIdx.x] = 1 + done;
}

FUNCTION void put_in(unsigned *const *buffers, long index, unsigned value) {
  (*buffers)[index] = value; // @put_in
}

FUNCTION void put_own_in(unsigned *const *buffers, long start) { put_in(buffers, start + threadIdx.x, 1 + blockIdx.x); }

KERNEL batch_of_loaded(unsigned *const *first, long stride, int row) {
  put_own_in(first, blockIdx.x * stride + row);
}

FUNCTION void put_by_pointer(unsigned *p, long index, unsigned value) { p[index] = value; }
__device__ void (*putter)(unsigned *, long, unsigned) = put_by_pointer;

KERNEL batch_by_pointer(unsigned *first, long stride) { putter(first, blockIdx.x * stride + threadIdx.x, 1 + blockIdx.x); }

// The grid covers the whole array, and only the guards know the tile.
KERNEL guarded_tile(unsigned *origin, int way, int first, int last) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (way == 0 && i >= first && i <= last) origin[i] = 3; // @guarded_tile
  if (way == 1 && unsigned(i - first) < 4) origin[i] = 4;
  if (i < first || i > last) return;
  if (way == 2) put(origin, i, 5);
}

KERNEL tile_of_blocks(unsigned *origin, unsigned first) { origin[(first + blockIdx.x) * blockDim.x + threadIdx.x] = 6; }

KERNEL difference(unsigned *out, int way, size_t to, size_t from, const size_t *pair) {
  char *bytes = reinterpret_cast<char *>(out);
  if (way == 0) bytes[to - from] = 7; // @difference_of_arguments
  if (way == 1) bytes[pair[0] - pair[1]] = 8; // @difference_of_entries
  if (way == 2) put(out, long(to - from) / 4, 9); // @difference_before_call
}

// The kernel is given a pool's block, whose pieces start 16 and 48 bytes on.
KERNEL pieces_by_offset(char *block, int way, unsigned offset, unsigned more, const unsigned *offsets) {
  auto piece = [block](size_t offset) { return reinterpret_cast<volatile unsigned *>(block + offset); };
  if (way == 0) piece(offset)[threadIdx.x] = 10; // @by_offset
  if (way == 1) piece(size_t(offset) + more)[threadIdx.x] = 11;
  if (way == 2) piece(48)[threadIdx.x] = 12;
  if (way == 3) piece(offsets[blockIdx.x])[threadIdx.x] = 13;
  if (way == 4) put(reinterpret_cast<unsigned *>(block + 16), threadIdx.x, 14);
}

struct Rows {
  unsigned *origin;
  int first, width;
};

KERNEL tile_of_rows(Rows rows) { rows.origin[(rows.first + int(threadIdx.x)) * rows.width] = 2; }

// Each node holds the distance to the next.
KERNEL relative_list(char *node, int count, unsigned *out) {
#pragma unroll 1
  for (int step = 1; step < count; ++step) node += *reinterpret_cast<long *>(node);
  *out = reinterpret_cast<unsigned *>(node)[2];
}

KERNEL scatter(unsigned *out, const int *index, const size_t *rows, size_t *length) {
  *length = rows[1] - rows[0];
  put(out, *index, 7); // @scatter
}

KERNEL scatter_rows(unsigned *out, const long *row) {
  out[*row * 64 + threadIdx.x] = 7; // @scatter_rows
}

__device__ unsigned variable[64], neighbour[64];
__constant__ unsigned constant[4] = {1, 2, 3, 4}, other_constant[4] = {5, 6, 7, 8};

FUNCTION void put_at(unsigned *p, size_t at, size_t first) {
  p[at - first] = 5; // @put_at
}

KERNEL subtracted(unsigned *out, int way, size_t at, size_t first) {
  if (way == 0) variable[at - first] = 5; // @subtracted
  if (way == 1) put(variable, at - first, 5); // @subtracted_before_call
  if (way == 2) put_at(variable, at, first); // @subtracted_in_call
  if (way == 3) *out = constant[at - first] + other_constant[at & 3]; // @subtracted_constant
  neighbour[threadIdx.x] += 1;
}

FUNCTION unsigned *ahead(unsigned *p, int count) { return p + count; }

// The index is a position in another variable.
KERNEL by_position(int way, int count) {
  unsigned *found = neighbour;
  while (found != neighbour + count && *found != 77) ++found;
  if (way == 0) variable[found - neighbour] = 5; // @position
  if (way == 1) neighbour[found - neighbour] = 5; // @own_position
  if (way == 2) variable[ahead(neighbour, count) - neighbour] = 5; // @returned_position
}

FUNCTION void copy_by_distance(unsigned *from, unsigned *to) {
  long distance = to - from;
  asm volatile("" : "+l"(distance));
  from[distance + threadIdx.x] = 9;
}

KERNEL between_variables(unsigned *out) {
  copy_by_distance(variable, neighbour + 8);
  out[threadIdx.x] = neighbour[8 + threadIdx.x];
}

FUNCTION unsigned *word_of(void *p) { return reinterpret_cast<unsigned *>(reinterpret_cast<size_t>(p) & ~size_t(3)); }
FUNCTION char *word_below(char *p) { return p - (reinterpret_cast<size_t>(p) & 3); }

template <int way> __device__ __forceinline__ void add_to_half(unsigned short *half) {
  char *bytes = reinterpret_cast<char *>(half);
  size_t address = reinterpret_cast<size_t>(half);
  void *word = way == 0   ? bytes - (address & 2)
               : way == 1 ? bytes - address % 4
               : way == 2 ? reinterpret_cast<char *>(address / 4 * 4)
               : way == 3 ? (address & 2 ? bytes - 2 : bytes)
               : way == 4 ? reinterpret_cast<char *>(word_of(half))
               : way == 5 ? bytes - long(address) % 4
                          : word_below(bytes);
  unsigned seen = *static_cast<volatile unsigned *>(word), assumed;
  do {
    assumed = seen;
    seen = atomicCAS(static_cast<unsigned *>(word), assumed, assumed + (1u << 8 * (address & 2)));
  } while (seen != assumed);
}

KERNEL half_by_subtraction(unsigned short *bins, int i) { add_to_half<0>(bins + i); }
KERNEL half_by_remainder(unsigned short *bins, int i) { add_to_half<1>(bins + i); }
KERNEL half_by_division(unsigned short *bins, int i) { add_to_half<2>(bins + i); }
KERNEL half_by_choice(unsigned short *bins, int i) { add_to_half<3>(bins + i); }
KERNEL half_by_call(unsigned short *bins, int i) { add_to_half<4>(bins + i); }
KERNEL half_by_sign(unsigned short *bins, int i) { add_to_half<5>(bins + i); }
KERNEL half_by_subtracting_call(unsigned short *bins, int i) { add_to_half<6>(bins + i); }
KERNEL flag_by_offset(char *flags, size_t i) {
  atomicOr(reinterpret_cast<unsigned *>(flags + (i & ~size_t(3))), 1u << 8 * (i & 3));
}
KERNEL half_by_long_word(unsigned short *bins, int i) {
  size_t skew = reinterpret_cast<size_t>(bins + i) & 7;
  atomicAdd(reinterpret_cast<unsigned long long *>(reinterpret_cast<char *>(bins + i) - skew), 1ull << 8 * skew);
}
KERNEL half_by_library(unsigned short *bins, int i) {
  cuda::atomic_ref<unsigned short, cuda::thread_scope_device>(bins[i]).fetch_add(1, cuda::memory_order_relaxed);
}

KERNEL load_flag(bool *flags, int i, unsigned *out) {
  *out = cuda::atomic_ref<bool, cuda::thread_scope_device>(flags[i]).load(cuda::memory_order_relaxed);
}

KERNEL read_through(const unsigned *given, int i, unsigned *out) {
  *out = given[i]; // @read_through
}

KERNEL print(const char *label, int precision) {
  if (label) printf("%.0d%.0s%.*s", 0, label + 1000, precision, label); // @print
}

// One of the two summands is 0, and the other is the address. Assembly keeps nvcc from showing that `in` is a pointer.
KERNEL either_summand(unsigned *out, size_t in, int way, int is_shared) {
  __shared__ unsigned word;
  word = 5;
  const size_t shared = reinterpret_cast<size_t>(&word);
  auto read_sum = [](size_t one, size_t other) {
    unsigned value;
    asm volatile("{ .reg .b64 sum; add.s64 sum, %1, %2; ld.u32 %0, [sum]; }" : "=r"(value) : "l"(one), "l"(other) : "memory");
    return value;
  };
  if (way == 0) out[0] = read_sum(in, is_shared ? shared - in : 0);
  if (way == 1) out[1] = read_sum(is_shared ? 0 : in, is_shared ? shared : 0);
}
