// Arrays, and the copies to, from and between them. With an argument, makes that bad copy. Prints "ok".
#undef NDEBUG
#include <cassert>
#include <cstdio>
#include <cstring>
#include <cuda.h>
#include <numeric>
#include <string>

#define OK(call) assert((call) == 0)
#define REFUSED(call) assert((call) == cudaErrorInvalidValue)
#define DRIVER(name) driver<decltype(name)>(#name)

constexpr int WIDTH = 5, HEIGHT = 4, DEPTH = 3, ROW = WIDTH * sizeof(int), PLANE = WIDTH * HEIGHT;
constexpr cudaMemcpyKind ANY = cudaMemcpyDefault;

static int numbers[DEPTH * PLANE], found[DEPTH * PLANE];
static cudaArray_t plane, other, volume;
static cudaStream_t stream;

template <class Function> static Function *driver(const char *name) {
  void *function;
  OK(cudaGetDriverEntryPointByVersion(name, &function, 13000, 0));
  return reinterpret_cast<Function *>(function);
}

template <size_t N> static bool holds(const int *at, const int (&expected)[N]) {
  return !std::memcmp(at, expected, sizeof expected);
}

static void descriptions() {
  cudaChannelFormatDesc format = cudaCreateChannelDesc<short2>();
  cudaExtent extent;
  cudaArray_t layers;
  unsigned flags;
  OK(cudaMalloc3DArray(&layers, &format, {7, 0, 2}, cudaArrayLayered));
  OK(cudaArrayGetInfo(&(format = {}), &extent, &flags, layers));
  assert(format.x == 16 && format.y == 16 && format.z == 0 && format.f == cudaChannelFormatKindSigned);
  assert(extent.width == 7 && extent.height == 0 && extent.depth == 2 && flags == cudaArrayLayered);
  OK(cudaFreeArray(layers) | cudaFreeArray(nullptr));
  assert(cudaGetChannelDesc(&format, layers) == cudaErrorInvalidResourceHandle);
  OK(cudaGetChannelDesc(&format, plane));
  assert(format.x == 32 && format.y == 0);
  REFUSED(cudaMalloc3DArray(&layers, &format, {7, 0, 2}));
  REFUSED(cudaMalloc3DArray(&layers, &format, {7, 7, 5}, cudaArrayCubemap));
  REFUSED(cudaMallocArray(&layers, &format, 1 << 20));
  format = {32, 32, 32, 0, cudaChannelFormatKindFloat};
  assert(cudaMallocArray(&layers, &format, 4) == cudaErrorInvalidChannelDescriptor);
}

static void rows_and_runs() {
  OK(cudaMemcpy2DToArray(plane, 0, 0, numbers, ROW, ROW, HEIGHT, cudaMemcpyHostToDevice));
  OK(cudaMemcpy2DFromArrayAsync(found, 8, plane, 4, 2, 8, 2, cudaMemcpyDeviceToHost, stream));
  OK(cudaStreamSynchronize(stream));
  assert(holds(found, {11, 12, 16, 17}));
  REFUSED(cudaMemcpy2DToArray(plane, 4, 0, numbers, ROW, ROW, 1, ANY));
  REFUSED(cudaMemcpy2DFromArray(found, ROW, plane, 0, 1, ROW, HEIGHT, ANY));
  assert(cudaMemcpy2DToArray(plane, 0, 0, numbers, ROW, ROW, 1, cudaMemcpyDeviceToHost) ==
         cudaErrorInvalidMemcpyDirection);

  // From inside the first row to inside the last, and on to another column of another array.
  OK(cudaMemcpyToArray(plane, 12, 0, numbers + 40, 14 * 4, ANY));
  OK(cudaMemcpyFromArray(found, plane, 0, 0, PLANE * 4, ANY));
  assert(holds(found, {0, 1, 2, 40, 41, 42, 43, 44, 45, 46, 47, 48, 49, 50, 51, 52, 53, 17, 18, 19}));
  REFUSED(cudaMemcpyToArray(plane, 4, 0, numbers, PLANE * 4, ANY));
  OK(cudaMemcpy2DArrayToArray(other, 0, 0, plane, 0, 0, ROW, HEIGHT));
  OK(cudaMemcpyArrayToArray(other, 4, 1, plane, 8, 0, 7 * 4));
  OK(cudaMemcpyFromArray(found, other, 0, 1, 9 * 4, ANY));
  assert(holds(found, {42, 2, 40, 41, 42, 43, 44, 45, 50}));
}

static void volumes_and_graphs(int *device) {
  cudaMemcpy3DParms in = {}, out = {}, read;
  in.srcPtr = {numbers, ROW, WIDTH, HEIGHT}, in.dstArray = volume, in.extent = {WIDTH, HEIGHT, DEPTH}, in.kind = ANY;
  OK(cudaMemcpy3D(&in));
  out.srcArray = volume, out.srcPos = {3, 2, 1}, out.dstPtr = {device, 8, 2, 2}, out.extent = {2, 2, 2};
  out.kind = cudaMemcpyDeviceToDevice;

  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t replay;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddMemcpyNode(&node, graph, nullptr, 0, &out));
  OK(cudaGraphMemcpyNodeGetParams(node, &read));
  assert(read.srcArray == volume && read.srcPos.x == 3 && read.srcPos.y == 2 && read.srcPos.z == 1);
  assert(read.extent.width == 2 && read.dstPtr.ptr == device && !read.dstArray && read.kind == out.kind);
  OK(cudaGraphInstantiate(&replay, graph));
  OK(cudaGraphLaunch(replay, stream));
  OK(cudaMemcpy(found, device, 32, ANY));
  assert(holds(found, {33, 34, 38, 39, 53, 54, 58, 59}));
  OK(cudaGraphExecDestroy(replay) | cudaGraphDestroy(graph));

  cudaMemcpy3DPeerParms peer = {};
  peer.srcArray = volume, peer.srcPos = {0, 1, 0}, peer.dstPtr = out.dstPtr, peer.extent = {2, 1, 2};
  OK(cudaMemcpy3DPeer(&peer));
  OK(cudaMemcpy(found, device, 32, ANY));
  assert(holds(found, {5, 6, 38, 39, 25, 26, 58, 59}));
}

static void through_the_driver(int *device) {
  CUarray line;
  CUDA_ARRAY_DESCRIPTOR shape = {6, 0, CU_AD_FORMAT_SIGNED_INT32, 1};
  OK(DRIVER(cuArrayCreate)(&line, &shape));
  OK(DRIVER(cuMemcpyHtoA)(line, 0, numbers, 24));
  OK(DRIVER(cuMemcpyAtoD)(CUdeviceptr(device), line, 16, 8));
  OK(DRIVER(cuMemcpyDtoA)(line, 0, CUdeviceptr(device), 8));
  OK(DRIVER(cuMemcpyAtoA)(line, 20, line, 8, 4));
  OK(DRIVER(cuMemcpyAtoH)(found, line, 0, 24));
  assert(holds(found, {4, 5, 2, 3, 4, 2}));
  OK(DRIVER(cuArrayDestroy)(line));
}

static cudaError_t batch(int *device, size_t second) {
  void *to[] = {device, device + 4};
  const void *from[] = {numbers + 7, numbers + 20};
  size_t sizes[] = {16, second}, start = 0;
  cudaMemcpyAttributes how = {cudaMemcpySrcAccessOrderStream};
  return cudaMemcpyBatchAsync(to, from, sizes, 2, &how, &start, 1, stream);
}

int main(int count, char **arguments) {
  const std::string scenario = count > 1 ? arguments[1] : "";
  const cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
  int *device;
  std::iota(std::begin(numbers), std::end(numbers), 0);
  OK(cudaStreamCreate(&stream) | cudaMalloc(&device, 32));
  OK(cudaMallocArray(&plane, &format, WIDTH, HEIGHT) | cudaMallocArray(&other, &format, WIDTH, HEIGHT));
  OK(cudaMalloc3DArray(&volume, &format, {WIDTH, HEIGHT, DEPTH}));

  if (scenario == "rows") REFUSED(cudaMemcpy2DToArray(plane, 0, 0, device, ROW, ROW, 2, ANY));
  if (scenario == "driver") assert(DRIVER(cuMemcpyAtoD)(CUdeviceptr(device + 4), CUarray(plane), 0, ROW) == 1);
  if (scenario == "batch") REFUSED(batch(device, 20));
  if (scenario == "graph") {
    cudaGraph_t graph;
    cudaGraphExec_t replay;
    int *freed;
    OK(cudaMalloc(&freed, ROW));
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaMemcpy2DFromArrayAsync(freed, ROW, plane, 0, 0, ROW, 1, ANY, stream));
    OK(cudaStreamEndCapture(stream, &graph));
    OK(cudaGraphInstantiate(&replay, graph));
    OK(cudaFree(freed));
    OK(cudaGraphLaunch(replay, stream));
  }
  if (scenario.empty()) {
    descriptions();
    rows_and_runs();
    volumes_and_graphs(device);
    through_the_driver(device);
    OK(batch(device, 16));
    OK(cudaMemcpy(found, device, 32, ANY));
    assert(holds(found, {7, 8, 9, 10, 20, 21, 22, 23}));
  }
  OK(cudaFreeArray(plane) | cudaFreeArray(other) | cudaFreeArray(volume) | cudaFree(device));
  std::puts("ok");
}
