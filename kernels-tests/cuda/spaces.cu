// Local arrays, and pointers whose object is known only at run time. Tests find a line by its @mark.
#include <alloca.h>

#define KERNEL extern "C" __global__ void

__device__ __noinline__ void fill(unsigned *p, int n, unsigned value) {
  for (int k = 0; k < n; ++k) p[k] = value + k;
}

KERNEL two_arrays(unsigned *out, int i, int j) {
  unsigned first[8], second[12];
  fill(first, 8, 100);
  fill(second, 12, 200);
  first[i] = 1; // @first
  second[j] = 2; // @second
  unsigned sum = 0;
  for (int k = 0; k < 8; ++k) sum += first[k];
  for (int k = 0; k < 12; ++k) sum += second[k];
  *out = sum;
}

// Padding follows `text`, and only debug data says where the array ends.
KERNEL padded_array(unsigned *out, int i) {
  char text[5];
  unsigned words[2];
  fill(words, 2, 1);
  text[i] = 3; // @text
  *out = words[1] + text[4];
}

KERNEL stack_block(unsigned *out, int n, int i) {
  unsigned *block = static_cast<unsigned *>(alloca(4 * n));
  fill(block, n, 5);
  *out = block[i]; // @stack_block
}

struct View {
  unsigned *data;
};

__device__ __noinline__ void lend_local(View *view, unsigned value) {
  unsigned gone[4];
  fill(gone, 4, value);
  view->data = gone;
  view->data[1] += 1;
}

__device__ __noinline__ unsigned read(const View *view, int i) {
  return view->data[i]; // @read
}

KERNEL after_return(unsigned *out, int is_late) {
  unsigned kept[4];
  fill(kept, 4, 40);
  View view;
  lend_local(&view, 9);
  if (!is_late) view.data = kept;
  *out = read(&view, 2); // @after_return
}

KERNEL publish_local(View *view) { lend_local(view, 9); }

KERNEL use_published(const View *view, unsigned *out) {
  *out = view->data[2]; // @use_published
}

__constant__ unsigned low[4] = {10, 11, 12, 13};
__constant__ unsigned high[4] = {20, 21, 22, 23};

// Each pointer goes through memory. The arrays of a space are neighbours.
KERNEL through_table(unsigned *out, int which, int i) {
  __shared__ unsigned a[4], b[4];
  unsigned c[4], d[4];
  fill(a, 4, 30), fill(b, 4, 40), fill(c, 4, 50), fill(d, 4, 60);
  View views[6] = {{low}, {high}, {a}, {b}, {c}, {d}};
  *out = read(&views[which], i); // @through_table
}

// Pointers to an end, and to before a start, equal the address of a neighbour.
KERNEL borrowed_addresses(unsigned *out, int which, int one) {
  __shared__ unsigned before[1], middle[4], after[1];
  fill(before, 1, 1), fill(middle, 4, 10), fill(after, 1, 2);
  View views[4] = {{middle - 1}, {middle + 4}, {before}, {after}};
  out[0] = read(&views[which], 4 * one);
  out[1] = read(&views[which + 1], -4 * one);
  out[2] = read(&views[which + 2], 0) + read(&views[which + 3], 0);
}

KERNEL biased_by_argument(unsigned *out, int which, int bias) {
  __shared__ unsigned a[4], b[4];
  fill(a, 4, 10), fill(b, 4, 20);
  View views[2] = {{a + bias}, {b + bias}};
  *out = read(&views[which], 1 - bias);
}

KERNEL swapped_buffers(unsigned *out, int rounds, int reach) {
  __shared__ unsigned a[32], b[32];
  unsigned *from = a, *to = b;
  from[threadIdx.x] = threadIdx.x;
  for (int round = 0; round < rounds; ++round) {
    __syncthreads();
    int shift = round == rounds - 1 ? reach : 0;
    to[threadIdx.x] = from[threadIdx.x + shift] + 1; // @swapped_buffers
    unsigned *was = from;
    from = to, to = was;
  }
  out[threadIdx.x] = from[threadIdx.x];
}

KERNEL either_buffer(unsigned *a, unsigned *b, int use_b, long i) {
  (use_b ? b : a)[i] = 7; // @either_buffer
}

struct Node {
  const Node *next;
  unsigned long long value;
};

KERNEL walk(const Node *node, unsigned *out) {
  unsigned sum = 0;
  for (; node != nullptr; node = node->next) sum += node->value; // @walk
  *out = sum;
}

KERNEL gather_rows(unsigned *const *rows, const long *columns, int n, unsigned *out) {
  unsigned sum = 0;
#pragma unroll 1
  for (int k = 0; k < n; ++k) sum += rows[k][columns[k]]; // @gather_rows
  *out = sum;
}

struct Totals {
  unsigned read, count;
  char tag;
};

__device__ __noinline__ Totals peek(const View *view, int i, Totals totals) {
  return {view->data[i], totals.count + 1, totals.tag}; // @peek
}

__device__ __noinline__ Totals skip(const View *, int, Totals totals) { return totals; }

__device__ Totals (*readers[2])(const View *, int, Totals) = {peek, skip};

// Way 0 calls through a pointer, way 1 does so after a return, and way 2 calls the same function by name.
KERNEL behind_a_pointer(unsigned *out, int way, int reader, int i) {
  unsigned first[4], second[4];
  fill(first, 4, 10), fill(second, 4, 20);
  View views[2] = {{first}, {second}};
  if (way == 1) lend_local(views, 9);
  Totals totals = way == 2 ? peek(views, i, {1, 2, 3}) : readers[reader](views, i, {1, 2, 3});
  *out = 100 * totals.read + 10 * totals.count + totals.tag;
}

KERNEL published_behind_a_pointer(const View *view, int reader, unsigned *out) {
  *out = readers[reader](view, 2, {}).read;
}

__device__ __noinline__ void clear(unsigned *p, int n) {
#pragma unroll 1
  for (int k = 0; k < n; ++k) p[k] = 0; // @clear
}

KERNEL write_constant(unsigned *out, int way, int which) {
  View views[2] = {{out}, {high}};
  if (way == 0) which ? clear(low, which) : clear(out, 1); // @passed
  if (way == 1) views[which].data[0] = 0; // @loaded
  if (way == 2) *static_cast<volatile unsigned *>(which ? low : out) = 0; // @chosen
  if (way == 3) out[0] = low[0] + high[0];
}
