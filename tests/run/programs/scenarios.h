// What the programs about allocators share. Each runs the scenarios that its command line names, then prints "ok".
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <map>
#include <string>

#define EXPECT(condition) ((condition) ? void() : (std::printf("line %d failed\n", __LINE__), std::exit(9)))
#define CHECK(call) EXPECT((call) == 0)

extern "C" __global__ void fill(int *out, int first, int value) {
  out[first + static_cast<int>(threadIdx.x)] = value;  // @fill
}

static void launch(void *out, int first, int count, cudaStream_t stream = nullptr) {
  fill<<<1, count, 0, stream>>>(static_cast<int *>(out), first, 7);
}

static char *device_bytes(size_t size) {
  char *bytes = nullptr;
  CHECK(cudaMalloc(&bytes, size));
  return bytes;
}

static int int_at(const void *address) {
  int value = 0;
  CHECK(cudaMemcpy(&value, address, sizeof value, cudaMemcpyDeviceToHost));  // @int-at
  return value;
}

static int run_scenarios(int count, char **names, const std::map<std::string, void (*)()> &scenarios) {
  for (int i = 1; i < count; ++i) scenarios.at(names[i])();
  CHECK(cudaDeviceSynchronize());
  std::puts("ok");
  return 0;
}
