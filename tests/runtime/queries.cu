// Queries, hints and debugging calls, none of which may fail the run. The argument is a file to write. Prints "ok".
#undef NDEBUG
#include <cassert>
#include <cstdio>
#include <dlfcn.h>
#include <fstream>
#include <sstream>

#define OK(call) assert((call) == 0)

template <class... Arguments> static int in_12(const char *name, Arguments... arguments) {
  void *found = dlvsym(dlopen("libcudart.so.12", RTLD_NOW), name, "libcudart.so.12");
  assert(found);
  return reinterpret_cast<int (*)(Arguments...)>(found)(arguments...);
}

static std::string contents(const char *path) {
  std::stringstream text;
  text << std::ifstream(path).rdbuf();
  return text.str();
}

extern "C" __global__ void put(int *out, int value) { *out = value; }

static void logs(const char *path) {
  std::string heard;
  auto hear = [](void *to, cudaLogLevel level, char *message, size_t length) {
    assert(level == cudaLogLevelError);
    static_cast<std::string *>(to)->append(message, length);
  };
  cudaLogsCallbackHandle handle;
  cudaLogIterator start, again;
  size_t limit;
  OK(cudaLogsCurrent(&start, 0));
  again = start;
  OK(cudaLogsRegisterCallback(hear, &heard, &handle));
  assert(cudaDeviceGetLimit(&limit, cudaLimit(99)) == cudaErrorUnsupportedLimit);
  OK(cudaLogsUnregisterCallback(handle));
  assert(cudaDeviceGetLimit(&limit, cudaLimit(99)) == cudaErrorUnsupportedLimit);
  const std::string line = "cuCtxGetLimit returned CUDA_ERROR_UNSUPPORTED_LIMIT", both = line + "\n" + line + "\n";
  assert(heard == line && cudaLogsUnregisterCallback(handle) == cudaErrorInvalidValue);

  char text[256];
  size_t size = 8;
  assert(cudaLogsDumpToMemory(&start, text, &size, 0) == cudaErrorInvalidValue && size == 0);
  OK(cudaLogsDumpToMemory(&start, text, &(size = sizeof text), 0));
  assert(text == both && size == both.size());
  OK(cudaLogsDumpToMemory(&start, text, &(size = sizeof text), 0));
  OK(cudaLogsDumpToFile(&again, path, 0));
  assert(size == 0 && again == start && contents(path) == both);
}

static void graphs(const char *path) {
  cudaStream_t stream;
  cudaEvent_t event;
  cudaGraph_t graph;
  cudaGraphNode_t nodes[3];
  size_t count = 3;
  int *value, *host;
  float time;
  OK(cudaStreamCreate(&stream) | cudaEventCreate(&event) | cudaMalloc(&value, 4) | cudaMallocHost(&host, 4));
  for (int call = 0; call < 3; ++call) {
    OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    OK(cudaEventRecord(event, stream));
    cudaError_t error = call == 0   ? cudaEventQuery(event)
                        : call == 1 ? cudaEventSynchronize(event)
                                    : cudaEventElapsedTime(&time, event, event);
    assert(error == cudaErrorCapturedEvent);
    assert(cudaStreamEndCapture(stream, &graph) == cudaErrorStreamCaptureInvalidated);
  }

  OK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  put<<<2, 3, 0, stream>>>(value, 1);
  OK(cudaMemcpyAsync(host, value, 4, cudaMemcpyDefault, stream));
  put<<<4096, 1, 0, stream>>>(value, 2);
  OK(cudaStreamEndCapture(stream, &graph));
  OK(cudaGraphDebugDotPrint(graph, path, 0));
  assert(contents(path) == R"(digraph dot {
subgraph cluster_1 {
label="graph_1";
"graph_1_node_0" [shape="box" label="0: KERNEL\nput"];
"graph_1_node_1" [shape="box" label="1: MEMCPY\nDtoH"];
"graph_1_node_0" -> "graph_1_node_1";
"graph_1_node_2" [shape="box" label="2: KERNEL\nput"];
"graph_1_node_1" -> "graph_1_node_2";
}
}
)");
  OK(cudaGraphDebugDotPrint(graph, path, cudaGraphDebugDotFlagsVerbose));
  assert(contents(path).find("grid [2, 1, 1], block [3, 1, 1]") != std::string::npos);
  assert(cudaGraphDebugDotPrint(graph, (std::string(path) + "/below").c_str(), 0) == cudaErrorOperatingSystem);

  // Attributes are copied, outlive new parameters, and are held to the launch's limits.
  cudaLaunchAttributeValue given = {}, found;
  cudaKernelNodeParams parameters;
  OK(cudaGraphGetNodes(graph, nodes, &count));
  given.priority = -2;
  OK(cudaGraphKernelNodeSetAttribute(nodes[0], cudaLaunchAttributePriority, &given));
  OK(cudaGraphKernelNodeCopyAttributes(nodes[2], nodes[0]));
  OK(cudaGraphKernelNodeGetParams(nodes[2], &parameters));
  OK(cudaGraphKernelNodeSetParams(nodes[2], &parameters));
  OK(cudaGraphKernelNodeGetAttribute(nodes[2], cudaLaunchAttributePriority, &found));
  assert(found.priority == -2);
  given.cooperative = 1;
  OK(cudaGraphKernelNodeSetAttribute(nodes[0], cudaLaunchAttributeCooperative, &given));
  assert(cudaGraphKernelNodeCopyAttributes(nodes[2], nodes[0]) == cudaErrorCooperativeLaunchTooLarge);
  assert(cudaGraphKernelNodeGetAttribute(nodes[1], cudaLaunchAttributePriority, &found) == cudaErrorInvalidValue);
  OK(cudaGraphDestroy(graph) | cudaFree(value) | cudaFreeHost(host));
}

static void ranges() {
  constexpr size_t HALF = 1 << 16;
  const cudaMemLocation device = {cudaMemLocationTypeDevice, 0}, host = {cudaMemLocationTypeHost};
  char *managed;
  OK(cudaMallocManaged(&managed, 2 * HALF));
  auto ask = [&](cudaMemRangeAttribute attribute, size_t start, size_t size) {
    int answer;
    OK(cudaMemRangeGetAttribute(&answer, 4, attribute, managed + start, size));
    return answer;
  };
  OK(cudaMemAdvise(managed, 2 * HALF, cudaMemAdviseSetReadMostly, device));
  OK(cudaMemAdvise(managed + HALF, HALF, cudaMemAdviseUnsetReadMostly, device));
  assert(ask(cudaMemRangeAttributeReadMostly, 0, HALF) == 1 && ask(cudaMemRangeAttributeReadMostly, 0, 2 * HALF) == 0);
  OK(cudaMemAdvise(managed, HALF, cudaMemAdviseSetPreferredLocation, host));
  assert(ask(cudaMemRangeAttributePreferredLocation, 0, HALF) == cudaCpuDeviceId);
  assert(ask(cudaMemRangeAttributePreferredLocation, 0, 2 * HALF) == cudaInvalidDeviceId);

  void *halves[] = {managed, managed + HALF};
  size_t sizes[] = {HALF, HALF}, starts[] = {0, 1};
  cudaMemLocation places[] = {host, device};
  OK(cudaMemPrefetchBatchAsync(halves, sizes, 2, places, starts, 2, 0, cudaStreamPerThread));
  assert(ask(cudaMemRangeAttributeLastPrefetchLocationType, 0, HALF) == cudaMemLocationTypeHost);
  assert(ask(cudaMemRangeAttributeLastPrefetchLocation, HALF, HALF) == 0);

  int users[2];
  void *out = users;
  size_t size = sizeof users;
  cudaMemRangeAttribute attribute = cudaMemRangeAttributeAccessedBy;
  OK(cudaMemAdvise(managed, 2 * HALF, cudaMemAdviseSetAccessedBy, device));
  OK(cudaMemRangeGetAttributes(&out, &size, &attribute, 1, managed, 2 * HALF));
  assert(users[0] == 0 && users[1] == cudaInvalidDeviceId);
  OK(cudaFree(managed));
}

static void devices() {
  int valid[] = {0}, absent[] = {7};
  OK(cudaSetValidDevices(valid, 1));
  assert(cudaSetValidDevices(absent, 1) == cudaErrorInvalidDevice);
  assert(cudaSetValidDevices(nullptr, 1) == cudaErrorInvalidValue);

  cudaMemPool_t pool, same;
  cudaMemLocation device = {cudaMemLocationTypeDevice, 0};
  OK(cudaDeviceGetDefaultMemPool(&pool, 0) | cudaMemGetDefaultMemPool(&same, &device, cudaMemAllocationTypePinned));
  assert(pool == same);

  cudaDeviceProp properties;
  int height, layers;
  OK(cudaGetDeviceProperties(&properties, 0));
  OK(cudaDeviceGetAttribute(&height, cudaDevAttrMaxTexture2DLinearHeight, 0));
  OK(cudaDeviceGetAttribute(&layers, cudaDevAttrMaxSurfaceCubemapLayeredLayers, 0));
  assert(height == 65000 && properties.maxTexture2DLinear[1] == height);
  assert(layers == 2046 && properties.maxSurfaceCubemapLayered[1] == layers);

  // A query that the device lacks fails, and the run does not.
  int (*luid)(char *, unsigned *, int);
  char id[8];
  unsigned mask;
  OK(cudaGetDriverEntryPointByVersion("cuDeviceGetLuid", (void **)&luid, 13000, 0));
  assert(luid(id, &mask, 0) == cudaErrorNotSupported);

  size_t limit;
  OK(in_12("cudaThreadSetLimit", cudaLimitStackSize, size_t(4096)));
  OK(in_12("cudaThreadGetLimit", &limit, cudaLimitStackSize));
  assert(limit == 4096);
}

int main(int, char **arguments) {
  devices();
  logs(arguments[1]);
  graphs(arguments[1]);
  ranges();
  std::puts("ok");
}
