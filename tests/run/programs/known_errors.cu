// One error of each kind that a suppression file may name.
#include "scenarios.h"

__device__ __forceinline__ void Scatter(int *to, int value) { *to = value; }

__global__ void share_a_slot(int *out) {
  __shared__ int slot;
  Scatter(&slot, threadIdx.x);
  __syncthreads();
  out[threadIdx.x] = slot;
}

__global__ void share_a_word(int *out) { Scatter(out, threadIdx.x); }

template <class T> __global__ void store(T *out, int at) { out[at] = 1; }

__global__ void load(int *out, int at) { *out = out[at]; }

__device__ __forceinline__ short ThreadLoad(const short *from) { return *from; }
__device__ __forceinline__ short LoadTile(const short *from) { return ThreadLoad(from + threadIdx.x); }

__global__ void branch(const short *from, int *out) {
  if (LoadTile(from) > 0) atomicAdd(out, 1);
}

__global__ void scale(const int *from, int *out) { *out = 3 * *from; }

template <class Work> static void with_ints(Work work) {
  int *ints = reinterpret_cast<int *>(device_bytes(256));
  CHECK(cudaMemset(ints, 0, 256));
  work(ints);
  CHECK(cudaFree(ints));
}

static inline __attribute__((always_inline)) void set_device(int device) { cudaSetDevice(device); }

void choose_device(const char *, int device) { set_device(device); }

void fetch(const void *from) {
  char bytes[256];
  CHECK(cudaMemcpy(bytes, from, sizeof bytes, cudaMemcpyDeviceToHost));
}

void start_branch(int *out) { branch<<<1, 1>>>(reinterpret_cast<short *>(device_bytes(2)), out); }

int main(int count, char **names) {
  return run_scenarios(count, names, {
      {"shared-race", [] { with_ints([](int *ints) { share_a_slot<<<1, 64>>>(ints); }); }},
      {"global-race", [] { with_ints([](int *ints) { share_a_word<<<1, 64>>>(ints); }); }},
      {"overflow", [] { with_ints([](int *ints) { store<<<1, 1>>>(ints, 64); }); }},
      {"overflow-again", [] { with_ints([](int *ints) { store<<<1, 1>>>(ints, 65); }); }},
      {"overread", [] { with_ints([](int *ints) { load<<<1, 1>>>(ints, 64); }); }},
      {"unwritten-branch", [] { with_ints(start_branch); }},
      {"unwritten-copy", [] { fetch(device_bytes(256)); }},
      {"unwritten-result", [] {
         with_ints([](int *ints) { scale<<<1, 1>>>(reinterpret_cast<int *>(device_bytes(4)), ints), fetch(ints); });
       }},
      {"bad-device", [] { choose_device("", 99), cudaGetLastError(); }},
      {"double-free", [] {
         char *bytes = device_bytes(4);
         cudaFree(bytes), cudaFree(bytes), cudaGetLastError();
       }},
      {"leak", [] { device_bytes(100); }},
      {"clean", [] { with_ints([](int *ints) { store<<<1, 1>>>(ints, 63); }); }},
  });
}
