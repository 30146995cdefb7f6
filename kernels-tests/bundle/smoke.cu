// The least that every CUDA program does: a launch, a graph, a variable, copies. `launch` or `graph` plants an overflow.
#include <cstdio>
#include <cstdlib>
#include <cstring>

#define CHECK(call)                                                                                                    \
  if (cudaError_t error = (call)) std::printf("%s: %s\n", #call, cudaGetErrorName(error)), std::exit(9)

__device__ int step;

__global__ void add(int *sums) { sums[threadIdx.x] = step + threadIdx.x; }

int main(int count, char **words) {
  auto threads = [=](const char *fault) { return 32 + (count > 1 && !std::strcmp(words[1], fault)); };
  int *sums, last = 0;
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaMalloc(&sums, 32 * sizeof(int)));
  CHECK(cudaStreamCreate(&stream));
  add<<<1, threads("launch"), 0, stream>>>(sums);
  CHECK(cudaStreamSynchronize(stream));

  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  add<<<1, threads("graph"), 0, stream>>>(sums);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  const int hundred = 100;
  CHECK(cudaMemcpyToSymbol(step, &hundred, sizeof hundred));
  CHECK(cudaGraphLaunch(executable, stream));
  CHECK(cudaMemcpy(&last, sums + 31, sizeof last, cudaMemcpyDeviceToHost));
  CHECK(cudaFree(sums));
  return last != 131;
}
