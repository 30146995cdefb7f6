// The device heap. The arguments decide whether there is a fault. Tests find a line by its @mark.
#include <cstdint>
#include <cstdlib>

#define KERNEL extern "C" __global__ void

static __device__ __forceinline__ long thread_index() { return blockIdx.x * blockDim.x + threadIdx.x; }

KERNEL allocate(char **blocks, long size) {
  blocks[thread_index()] = static_cast<char *>(malloc(size)); // @allocate
}

KERNEL release(char **blocks, long offset) {
  free(blocks[thread_index()] + offset); // @release
}

KERNEL touch(char **blocks, long which, long offset) {
  blocks[which][offset] = 7; // @touch
}

// In a loop, so that the block's bounds are looked up once.
KERNEL fill(unsigned *sums, long size, long count) {
  auto *block = static_cast<volatile char *>(malloc(size)); // @fill_malloc
  unsigned sum = 0;
#pragma unroll 1
  for (long i = 0; i < count; ++i) {
    block[i] = 1; // @fill
    sum += block[i % size];
  }
  sums[thread_index()] = sum;
  free(const_cast<char *>(block));
}

KERNEL read_after_delete(unsigned *out, long count, int early) {
  volatile unsigned *block = new unsigned[count]; // @new
  for (long i = 0; i < count; ++i) block[i] = i;
  if (early) delete[] block; // @delete
  unsigned value = block[1]; // @after_delete
  *out = value;
  if (!early) delete[] block;
}

// Thread 0 frees the block that thread 32 has been using.
KERNEL freed_by_a_neighbour(unsigned *out, unsigned **blocks, int early) {
  volatile unsigned *block = blocks[0];
  if (threadIdx.x == 32) block[0] = block[1] = 5;
  __syncthreads();
  if (threadIdx.x == 0 && early) free(blocks[0]); // @neighbour_free
  __syncthreads();
  if (threadIdx.x == 32) {
    unsigned value = block[1]; // @neighbour_read
    *out = value;
  }
}

KERNEL aligned(unsigned *out, long size, long alignment, long offset) {
  auto *block = static_cast<volatile char *>(__nv_aligned_device_malloc(size, alignment));
  out[thread_index()] = block && reinterpret_cast<uintptr_t>(block) % alignment == 0;
  block[offset] = 1; // @aligned
  free(const_cast<char *>(block));
}

__device__ void *obtain(size_t size) { return malloc(size); }
__device__ void give_back(void *block) { free(block); }
__device__ void *(*allocator)(size_t) = obtain;

KERNEL through_pointers(void (**slot)(void *), long size, long offset) {
  void (*volatile *release)(void *) = slot;
  *release = give_back;
  auto *block = static_cast<volatile char *>(allocator(size));
  block[offset] = 1; // @through_pointers
  (*release)(const_cast<char *>(block));
}

// Counts the blocks that fit, which it chains together, and frees them.
KERNEL exhaust(unsigned *count, long size) {
  void *chain = nullptr;
  for (*count = 0; void **block = static_cast<void **>(malloc(size)); ++*count) {
    *block = chain;
    chain = block;
  }
  while (void **block = static_cast<void **>(chain)) {
    chain = *block;
    free(block);
  }
}

// Every thread keeps a few blocks of changing sizes, and counts those that came back as it left them.
KERNEL churn(unsigned *intact, unsigned rounds, unsigned largest) {
  unsigned *blocks[4] = {}, last[4] = {}, state = thread_index() * 2654435761u + 1, good = 0;
  for (unsigned round = 0; round < rounds + 4; ++round) {
    unsigned *&block = blocks[round % 4], &end = last[round % 4];
    if (block) good += block[0] == thread_index() && block[end] == thread_index();
    free(block);
    state = state * 1664525 + 1013904223;
    end = (state >> 8) % largest >> (state >> 28);
    block = round < rounds ? static_cast<unsigned *>(malloc(4 * end + 4)) : nullptr;
    if (block) block[0] = block[end] = thread_index();
  }
  intact[thread_index()] = good;
}

__managed__ unsigned managed_table[8];

KERNEL store_in_managed(unsigned **out, long index) {
  *out = managed_table;
  managed_table[index] = 1; // @managed
}

KERNEL store_through(unsigned **p, long index) {
  (*p)[index] = 1; // @store_through
}
