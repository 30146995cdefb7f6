// Only threads below `readers` read the variable in the source, but nvcc lets all load it. Thread 0 writes it.
#include <cuda_pipeline.h>

#include "scenarios.h"

__device__ int values[8];

__global__ void selected(int *out, unsigned readers) {
  if (threadIdx.x == 0) values[3] = out[64];
  out[threadIdx.x] = threadIdx.x < readers ? values[3] : 0;
}

__global__ void computed(int *out, unsigned readers) {
  float sum = out[threadIdx.x];
  if (threadIdx.x == 0) values[2] = out[64];
  if (threadIdx.x < readers) sum = sum * values[2] + 1;
  out[threadIdx.x] = sum;
}

__global__ void in_rounds(int *out, unsigned readers) {
  __shared__ int sum;
  if (threadIdx.x == 0) sum = 0;
  for (int round = 0; round < out[64]; ++round) {
    __syncthreads();
    const int own = out[threadIdx.x];
    if (threadIdx.x == 0) sum += own;
    // With two readers, the second joins only in the last round.
    out[threadIdx.x] = threadIdx.x < (round + 1 == out[64] ? readers : 1) ? sum : own;
  }
}

__global__ void hoisted(int *out, unsigned readers) {
  int sum = 0;
  if (threadIdx.x == 0) values[4] = out[64];
  for (int step = 1; step < out[64]; ++step) {
    if (threadIdx.x < readers * (step == 2)) sum += values[4];
  }
  out[threadIdx.x] = sum;
}

__global__ void short_circuit(int *out, unsigned readers) {
  if (threadIdx.x == 0) values[1] = out[64];
  if (threadIdx.x < readers && values[1] > 1) out[threadIdx.x] = 1;
  if (threadIdx.x >= readers || values[1] > 5) atomicAdd(values + 7, 1);
}

__global__ void behind_branch(int *out, unsigned readers) {
  float sum = 0;
  if (threadIdx.x == 0) values[5] = out[64];
  for (int step = 0; step < out[64]; ++step) {
    if (threadIdx.x < readers * step / 2) sum += sqrtf(step + values[5]) / (sum + 1);
  }
  out[threadIdx.x] = sum;
}

__global__ void overwritten(int *out, unsigned readers) {
  int hash = 0;
  if (threadIdx.x == 0) values[6] = out[64];
  for (int step = 0; step < out[64]; ++step) {
    hash = hash * 3 + (threadIdx.x < readers ? values[6] : out[threadIdx.x] / (hash + 1));
  }
  out[threadIdx.x] = hash;
}

// The read comes before the thread's own copy, though its use does not.
__global__ void before_copy(int *out, unsigned readers) {
  __shared__ int staged;
  if (threadIdx.x >= readers) return;
  __pipeline_memcpy_async(&staged, out + 64, 4), __pipeline_commit(), __pipeline_wait_prior(0);
  const int seen = staged;
  __pipeline_memcpy_async(&staged, out + 63, 4), __pipeline_commit();
  if (out[threadIdx.x]) out[threadIdx.x] = seen;
  __pipeline_wait_prior(0);
}

// Here all threads do read it, and those that race hold the value across the barrier.
__global__ void kept(int *out, unsigned readers) {
  __shared__ int first;
  if (threadIdx.x == 0) first = 0;
  __syncthreads();
  if (threadIdx.x == 0) first = out[64];
  if (readers == 1) __syncthreads();
  const int seen = first;
  __syncthreads();
  if (out[threadIdx.x]) out[threadIdx.x] = seen;
}

int main(int, char **arguments) {
  const std::map<std::string, void (*)(int *, unsigned)> kernels = {
    {"selected", selected}, {"computed", computed}, {"in-rounds", in_rounds}, {"hoisted", hoisted}, {"kept", kept},
    {"short-circuit", short_circuit}, {"behind-branch", behind_branch}, {"overwritten", overwritten},
    {"before-copy", before_copy},
  };
  int *out = reinterpret_cast<int *>(device_bytes(4 * 65)), threes[65];
  for (int &value : threes) value = 3;
  CHECK(cudaMemcpy(out, threes, sizeof threes, cudaMemcpyHostToDevice));
  kernels.at(arguments[1])<<<1, 64>>>(out, std::atoi(arguments[2]));
  CHECK(cudaFree(out));
  return run_scenarios(0, arguments, {});
}
