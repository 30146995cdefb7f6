// Built with NVIDIA's static runtime, as a program (-DMAIN) and as a library.
#include <cstdio>
#include <cstdlib>

static __managed__ int launches;

static __global__ void fill(int *out) {
  out[threadIdx.x] = 7;  // @fill
  if (threadIdx.x == 0) ++launches;
}

// Both have names like the runtime's, and must stay the program's own.
extern "C" __attribute__((noinline)) int cudaAnswer() { return 42; }
static __attribute__((noinline, used)) int own_start() asm("cudaProfilerStart");
static int own_start() { return 43; }

static struct Buffer {
  int *data = nullptr;
  Buffer() {
    cudaMalloc(&data, 32 * sizeof(int));  // @malloc
  }
  ~Buffer() { cudaFree(data); }
} buffer;

extern "C" int work(int threads) {
  int last = 0, version = 0, (*volatile own[])() = {cudaAnswer, own_start};
  fill<<<1, threads>>>(buffer.data);  // @launch
  cudaMemcpy(&last, buffer.data + 31, sizeof last, cudaMemcpyDeviceToHost);
  cudaRuntimeGetVersion(&version);
  if (cudaGetLastError() || last != 7 || own[0]() != 42 || own[1]() != 43) return 1;
  printf("CUDA %d, launch %d\n", version / 1000, launches);
  return 0;
}

#ifdef MAIN
int main(int, char **argv) { return work(atoi(argv[1])) || puts("ok") < 0; }
#endif
