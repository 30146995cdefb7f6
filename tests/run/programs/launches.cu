// Launches behind a stream that is held up, and prints what the interposer allocated meanwhile.
// Usage: launches plain|async. If a launch waited for the device, the alarm would end the program.
#include <atomic>
#include <cstdio>
#include <cstdlib>
#include <cstring>
#include <dlfcn.h>
#include <unistd.h>

static thread_local void *watched;
static thread_local long allocations;

static void *library_of(void *address) {
  Dl_info info = {};
  return dladdr(address, &info) ? info.dli_fbase : nullptr;
}

#define COUNT (allocations += watched && library_of(__builtin_return_address(0)) == watched)

extern "C" {
void *__libc_malloc(size_t), *__libc_calloc(size_t, size_t), *__libc_realloc(void *, size_t);
void *__libc_memalign(size_t, size_t);
// Under their own names, nvcc would take these for device functions too.
void *allocate(size_t) asm("malloc");
void *allocate_zeros(size_t, size_t) asm("calloc");
void *reallocate(void *, size_t) asm("realloc");
int allocate_aligned(void **, size_t, size_t) asm("posix_memalign");

void *allocate(size_t size) { return COUNT, __libc_malloc(size); }
void *allocate_zeros(size_t count, size_t size) { return COUNT, __libc_calloc(count, size); }
void *reallocate(void *old, size_t size) { return COUNT, __libc_realloc(old, size); }
int allocate_aligned(void **block, size_t alignment, size_t size) {
  return COUNT, (*block = __libc_memalign(alignment, size)) ? 0 : 12;
}
}

__global__ void gather(int *out, const int *in, int n) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i < n) out[i] = in[in[i]];
}

static std::atomic<bool> is_open;

static void hold(void *) {
  while (!is_open) usleep(1000);
}

int main(int, char **args) {
  alarm(300);
  const bool is_async = !std::strcmp(args[1], "async");
  void *interposer = library_of(dlsym(dlopen("libcuda.so.1", RTLD_NOW), "cuLaunchKernel"));
  cudaStream_t stream;
  cudaStreamCreate(&stream);
  int *out, *in;
  watched = interposer;
  for (int **buffer : {&out, &in}) is_async ? cudaMallocAsync(buffer, 256, stream) : cudaMalloc(buffer, 256);
  watched = nullptr;
  if (!allocations) return std::puts("the count misses what cudaMalloc allocates");
  cudaMemsetAsync(in, 0, 256, stream);

  size_t before, after, total;
  for (int round = 0; round < 2; ++round) {
    cudaStreamSynchronize(stream);
    cudaMemGetInfo(&before, &total);
    is_open = false;
    cudaLaunchHostFunc(stream, hold, nullptr);
    // The first launches load the kernel, and make room for what later ones note.
    for (int launch = 0; launch < 300; ++launch) {
      if (round == 1 && launch == 10) allocations = 0, watched = interposer;
      gather<<<2, 32, 0, stream>>>(out, in, 20 + launch % 45);
    }
    watched = nullptr;
    cudaMemGetInfo(&after, &total);
    is_open = true;
  }
  std::printf("%ld allocations, %zu bytes of the device\n", allocations, before - after);
  for (int *buffer : {out, in}) is_async ? cudaFreeAsync(buffer, stream) : cudaFree(buffer);
  std::puts(cudaDeviceSynchronize() ? "failed" : "ok");
}
