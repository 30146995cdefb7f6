// Builds and changes a graph by the general calls, as CUDA 13 has them and as CUDA 12 does. Prints "ok".
#undef NDEBUG
#include <cassert>
#include <cstdio>
#include <dlfcn.h>
#include <initializer_list>

#define OK(call) assert((call) == 0)

using Node = cudaGraphNode_t;

// Calls a function of libcudart.so.12 whose parameters are of these arguments' types.
template <class... Arguments> static int in_12(const char *name, Arguments... arguments) {
  void *found = dlvsym(dlopen("libcudart.so.12", RTLD_NOW), name, "libcudart.so.12");
  assert(found);
  return reinterpret_cast<int (*)(Arguments...)>(found)(arguments...);
}

__constant__ int factor;
__device__ int result;

__global__ void scale(int *value, int more) { result = *value = *value * factor + more; }

int main() {
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  cudaStream_t stream;
  int *value, *out, three = 3, more = 1;
  OK(cudaStreamCreate(&stream));
  OK(cudaMalloc(&value, sizeof *value));
  OK(cudaMallocHost(&out, 2 * sizeof *out));
  OK(cudaGraphCreate(&graph, 0));

  void *arguments[] = {&value, &more};
  cudaGraphNodeParams fill = {cudaGraphNodeTypeMemset}, kernel = {cudaGraphNodeTypeKernel};
  cudaGraphNodeParams copy = {cudaGraphNodeTypeMemcpy};
  fill.memset = {value, 0, 5, sizeof *value, 1, 1};
  kernel.kernel.func = reinterpret_cast<void *>(scale);
  kernel.kernel.gridDim = kernel.kernel.blockDim = dim3(1);
  kernel.kernel.kernelParams = arguments;
  copy.memcpy.copyParams.srcPtr = make_cudaPitchedPtr(value, 4, 4, 1);
  copy.memcpy.copyParams.dstPtr = make_cudaPitchedPtr(out, 4, 4, 1);
  copy.memcpy.copyParams.extent = make_cudaExtent(4, 1, 1);
  copy.memcpy.copyParams.kind = cudaMemcpyDeviceToHost;

  Node roots[2], scaled, copied, fetched;
  OK(cudaGraphAddNode(&roots[0], graph, nullptr, nullptr, 0, &fill));
  OK(cudaGraphAddMemcpyNodeToSymbol(&roots[1], graph, nullptr, 0, factor, &three, 4, 0, cudaMemcpyHostToDevice));
  OK(in_12("cudaGraphAddNode", &copied, graph, nullptr, size_t{0}, &copy));
  OK(cudaGraphAddNode(&scaled, graph, roots, nullptr, 2, &kernel));
  OK(in_12("cudaGraphAddDependencies", graph, &scaled, &copied, size_t{1}));
  OK(cudaGraphAddMemcpyNodeFromSymbol(&fetched, graph, &scaled, 1, out + 1, result, 4, 0, cudaMemcpyDeviceToHost));

  size_t count = 0;
  Node found[3];
  OK(in_12("cudaGraphGetEdges", graph, nullptr, nullptr, &count));
  assert(count == 4);
  OK(cudaGraphNodeGetDependentNodes(scaled, found, nullptr, &(count = 3)));
  assert(count == 2 && found[0] == copied && found[1] == fetched && !found[2]);
  OK(in_12("cudaGraphNodeGetDependencies_v2", scaled, &found[0], nullptr, &(count = 3)));
  assert(count == 2 && found[0] == roots[0] && found[1] == roots[1]);

  const auto gives = [&](int first, int second) {
    OK(cudaGraphLaunch(replay, stream));
    OK(cudaStreamSynchronize(stream));
    assert(out[0] == first && out[1] == second);
  };
  OK(cudaGraphInstantiate(&replay, graph));
  gives(16, 16);
  more = 2;
  OK(cudaGraphExecNodeSetParams(replay, scaled, &kernel));
  gives(17, 17);

  // A captured launch takes the place of the copy.
  OK(cudaGraphExecDestroy(replay));
  OK(cudaGraphDestroyNode(copied));
  OK(cudaStreamBeginCaptureToGraph(stream, graph, roots, nullptr, 1, cudaStreamCaptureModeGlobal));
  OK(cudaStreamUpdateCaptureDependencies(stream, &fetched, nullptr, 1, cudaStreamSetCaptureDependencies));
  scale<<<1, 1, 0, stream>>>(value, 0);
  OK(cudaMemcpyAsync(out, value, 4, cudaMemcpyDeviceToHost, stream));
  OK(cudaStreamEndCapture(stream, &graph));
  fill.memset.value = 1;
  OK(cudaGraphNodeSetParams(roots[0], &fill));
  OK(cudaGraphInstantiate(&replay, graph));
  gives(12, 4);

  // The address of a node's allocation comes back in its parameters.
  cudaGraphNodeParams allocation = {cudaGraphNodeTypeMemAlloc}, release = {cudaGraphNodeTypeMemFree};
  allocation.alloc.poolProps = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice}};
  allocation.alloc.bytesize = sizeof *value;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddNode(&roots[0], graph, nullptr, nullptr, 0, &allocation));
  release.free.dptr = fill.memset.dst = copy.memcpy.copyParams.srcPtr.ptr = allocation.alloc.dptr;
  for (cudaGraphNodeParams *next : {&fill, &copy, &release}) {
    const Node before = roots[0];
    OK(cudaGraphAddNode(&roots[0], graph, &before, nullptr, 1, next));
  }
  OK(cudaGraphInstantiate(&replay, graph));
  gives(1, 4);

  OK(cudaFree(value));
  OK(cudaFreeHost(out));
  std::puts("ok");
}
