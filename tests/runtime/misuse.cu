// Makes the bad call that its argument names, and prints "ok" if that was refused and changed nothing.
#undef NDEBUG
#include <cassert>
#include <cstdio>
#include <string>
#include <sys/wait.h>
#include <unistd.h>

#define OK(call) assert((call) == cudaSuccess)
#define REFUSED(call) assert((call) == cudaErrorInvalidValue)

__device__ int table[4];
__constant__ int weights[4], neighbour[4];

__global__ void weigh(const int *from, int *out) { *out = from[3] + weights[0] + neighbour[0]; }

int main(int, char **arguments) {
  const std::string scenario = arguments[1];
  int host[8] = {1, 1, 1, 1, 1}, *data, *other;
  OK(cudaMalloc(&data, 64));

  if (scenario == "to-symbol") REFUSED(cudaMemcpyToSymbol(table, host, 8, 12));
  if (scenario == "from-symbol") REFUSED(cudaMemcpyFromSymbolAsync(host, table, 20));
  if (scenario == "past-symbol") REFUSED(cudaMemcpyToSymbol(table, host, 4, 256));
  if (scenario == "to-constant") REFUSED(cudaMemcpyToSymbol(weights, host, 20));
  if (scenario == "constant-address") {
    OK(cudaGetSymbolAddress((void **)&other, weights));
    REFUSED(cudaMemcpy(other, host, 17, cudaMemcpyDefault));
    OK(cudaMemcpy(other, host, 16, cudaMemcpyDefault));
    OK(cudaMemcpyToSymbol(neighbour, host, 16));
    weigh<<<1, 1>>>(other, data);
    OK(cudaMemcpy(host + 7, data, 4, cudaMemcpyDefault));
    assert(host[7] == 3);
  }
  if (scenario == "far-copy") REFUSED(cudaMemcpy(data + (1 << 28), host, 4, cudaMemcpyHostToDevice));
  if (scenario == "wrong-free") {
    OK(cudaMallocHost(&other, 64));
    REFUSED(cudaFree(other));
  }
  if (scenario == "interior-free") {
    OK(cudaMalloc(&other, 64));
    REFUSED(cudaFree(other + 1));
  }
  if (scenario == "fork") {
    if (fork() == 0) _exit(cudaMalloc(&other, 64));
    int status;
    wait(&status);
    assert(WIFEXITED(status) && WEXITSTATUS(status) == cudaErrorInitializationError);
  }

  OK(cudaDeviceSynchronize());
  assert(host[0] == 1);
  OK(cudaMemcpyFromSymbol(host, table, sizeof table));
  assert(host[3] == 0);
  OK(cudaFree(data));
  std::puts("ok");
}
