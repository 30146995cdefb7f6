// Event nodes, and the memory of graphs. With an argument, leaves out that piece of order. Prints "ok".
#undef NDEBUG
#include <cassert>
#include <cstdint>
#include <cstdio>
#include <string>

#define OK(call) assert((call) == 0)

static cudaStream_t a, b, c;
static cudaEvent_t filled, copied, unused;
static std::string scenario;

// Stream `a` fills memory, a graph in `b` copies it, and `c` frees it. Only event nodes order the three.
static void hand_over(cudaGraphExec_t replay, int *data, int *out) {
  int found;
  OK(cudaMemsetAsync(data, 3, 4, a));
  OK(cudaEventRecord(filled, a));
  OK(cudaGraphLaunch(replay, b));
  OK(cudaStreamWaitEvent(c, copied));
  OK(cudaFreeAsync(data, c));
  OK(cudaMemcpyAsync(&found, out, 4, cudaMemcpyDefault, c));
  OK(cudaStreamSynchronize(c));
  assert(found == 0x03030303 || !scenario.empty());
  OK(cudaDeviceSynchronize());
}

static int *fresh(int *out) {
  int *data;
  OK(cudaMemset(out, 0, 4));
  OK(cudaDeviceSynchronize());
  OK(cudaMallocAsync(&data, 4, a));
  return data;
}

static void captured(int *out) {
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  int *data = fresh(out);
  OK(cudaStreamBeginCapture(b, cudaStreamCaptureModeGlobal));
  if (scenario != "late-wait") OK(cudaStreamWaitEvent(b, filled, cudaEventWaitExternal));
  if (scenario == "early-record") OK(cudaEventRecordWithFlags(copied, b, cudaEventRecordExternal));
  OK(cudaMemcpyAsync(out, data, 4, cudaMemcpyDefault, b));
  if (scenario == "late-wait") OK(cudaStreamWaitEvent(b, filled, cudaEventWaitExternal));
  if (scenario != "early-record") OK(cudaEventRecordWithFlags(copied, b, cudaEventRecordExternal));
  OK(cudaStreamEndCapture(b, &graph));
  OK(cudaGraphInstantiate(&replay, graph));
  hand_over(replay, data, out);
}

// The nodes get their events in the executable of a clone, by an update, or in a child graph.
static void built(int *out, int way) {
  cudaGraph_t graph, clone, parent;
  cudaGraphExec_t replay;
  cudaGraphNode_t wait, copy, record, twin;
  cudaGraphExecUpdateResultInfo outcome;
  cudaEvent_t found;
  cudaGraphNodeType type;
  cudaGraphNodeParams recording = {cudaGraphNodeTypeEventRecord};
  recording.eventRecord.event = unused;
  int *data = fresh(out);
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddEventWaitNode(&wait, graph, nullptr, 0, unused));
  OK(cudaGraphAddMemcpyNode1D(&copy, graph, &wait, 1, out, data, 4, cudaMemcpyDefault));
  OK(cudaGraphAddNode(&record, graph, &copy, nullptr, 1, &recording));
  OK(cudaGraphClone(&clone, graph));
  OK(cudaGraphEventWaitNodeSetEvent(wait, filled) | cudaGraphEventRecordNodeSetEvent(record, copied));
  assert(cudaGraphEventWaitNodeGetEvent(wait, &found) == cudaSuccess && found == filled);
  assert(cudaGraphEventRecordNodeGetEvent(record, &found) == cudaSuccess && found == copied);
  assert(cudaGraphNodeGetType(wait, &type) == cudaSuccess && type == cudaGraphNodeTypeWaitEvent);
  assert(cudaGraphEventRecordNodeSetEvent(wait, copied) == cudaErrorInvalidValue);

  OK(cudaGraphInstantiate(&replay, clone));
  if (way == 0) {
    OK(cudaGraphNodeFindInClone(&twin, wait, clone));
    OK(cudaGraphExecEventWaitNodeSetEvent(replay, twin, filled));
    OK(cudaGraphNodeFindInClone(&twin, record, clone));
    OK(cudaGraphExecEventRecordNodeSetEvent(replay, twin, copied));
  } else if (way == 1) {
    OK(cudaGraphExecUpdate(replay, graph, &outcome));
  } else {
    OK(cudaGraphCreate(&parent, 0));
    OK(cudaGraphAddChildGraphNode(&twin, parent, nullptr, 0, graph));
    OK(cudaGraphInstantiate(&replay, parent));
  }
  hand_over(replay, data, out);
}

static uint64_t usage(cudaGraphMemAttributeType attribute) {
  uint64_t bytes;
  OK(cudaDeviceGetGraphMemAttribute(0, attribute, &bytes));
  return bytes;
}

static void memory() {
  cudaGraph_t graph;
  void *scratch;
  uint64_t zero = 0;
  for (size_t size : {4096, 1024}) {
    OK(cudaStreamBeginCapture(b, cudaStreamCaptureModeGlobal));
    OK(cudaMallocAsync(&scratch, size, b));
    OK(cudaFreeAsync(scratch, b));
    OK(cudaStreamEndCapture(b, &graph));
    if (size == 4096) OK(cudaGraphDestroy(graph));
  }
  assert(usage(cudaGraphMemAttrUsedMemCurrent) == 1024 && usage(cudaGraphMemAttrUsedMemHigh) == 4096);
  OK(cudaGraphDestroy(graph));
  OK(cudaDeviceGraphMemTrim(0) | cudaDeviceSetGraphMemAttribute(0, cudaGraphMemAttrUsedMemHigh, &zero));
  assert(usage(cudaGraphMemAttrReservedMemCurrent) == 0 && usage(cudaGraphMemAttrUsedMemHigh) == 0);
  assert(usage(cudaGraphMemAttrReservedMemHigh) == 4096);
}

int main(int count, char **arguments) {
  scenario = count > 1 ? arguments[1] : "";
  int *out;
  for (cudaStream_t *stream : {&a, &b, &c}) OK(cudaStreamCreateWithFlags(stream, cudaStreamNonBlocking));
  for (cudaEvent_t *event : {&filled, &copied, &unused}) OK(cudaEventCreate(event));
  OK(cudaMalloc(&out, 4));
  captured(out);
  if (scenario.empty()) {
    for (int way : {0, 1, 2}) built(out, way);
    float time;
    assert(cudaEventElapsedTime(&time, filled, copied) == cudaSuccess && time >= 0);
    memory();
  }
  OK(cudaFree(out));
  std::puts("ok");
}
