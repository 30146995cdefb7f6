// The ways in which a launch of `fill` gets into an executable graph. With FIRST=1 in the environment, it overflows.
#include <cuda.h>

#include "scenarios.h"

static int *out;
static const int first = std::atoi(std::getenv("FIRST")), zero = 0, seven = 7;
static const void *arguments[] = {&out, &first, &seven}, *harmless[] = {&out, &zero, &zero};

static cudaKernelNodeParams params(const void **values) {
  return {reinterpret_cast<void *>(fill), 1, 32, 0, const_cast<void **>(values), nullptr};
}

struct Graph {
  cudaGraph_t graph;
  cudaGraphNode_t node;

  Graph() { CHECK(cudaGraphCreate(&graph, 0)); }
  explicit Graph(cudaKernelNodeParams kernel) : Graph() { CHECK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &kernel)); }

  Graph parent() const {
    Graph outer;
    CHECK(cudaGraphAddChildGraphNode(&outer.node, outer.graph, nullptr, 0, graph));
    return outer;
  }

  Graph &with_host_node() {
    cudaGraphNode_t host;
    cudaHostNodeParams nothing{[](void *) {}, nullptr};
    CHECK(cudaGraphAddHostNode(&host, graph, &node, 1, &nothing));
    return *this;
  }

  cudaGraphExec_t instantiate(unsigned long long flags = 0) const {
    cudaGraphExec_t executable;
    CHECK(cudaGraphInstantiate(&executable, graph, flags));
    return executable;
  }
};

static void replay(cudaGraphExec_t executable) {
  CHECK(cudaGraphLaunch(executable, nullptr));
  EXPECT(int_at(out + 31) == 7);
}

static void replay_captured(void (*work)()) {
  Graph captured;
  CHECK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeRelaxed));
  work();
  CHECK(cudaStreamEndCapture(cudaStreamPerThread, &captured.graph));
  replay(captured.instantiate());
}

static void updated(Graph old, Graph model, unsigned long long flags = 0) {
  cudaGraphExec_t executable = old.instantiate(flags);
  cudaGraphExecUpdateResultInfo result;
  CHECK(cudaGraphExecUpdate(executable, model.graph, &result));
  CHECK(cudaGraphDestroy(model.graph));
  replay(executable);
}

static void node_set(Graph graph, cudaKernelNodeParams kernel) {
  cudaGraphExec_t executable = graph.instantiate();
  CHECK(cudaGraphExecKernelNodeSetParams(executable, graph.node, &kernel));
  replay(executable);
}

static cudaKernelNodeParams packed() {
  static struct { int *out, first, value; } buffer;
  static size_t size = sizeof buffer;
  static void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &buffer, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  buffer = {out, first, 7};
  return {reinterpret_cast<void *>(fill), 1, 32, 0, nullptr, extra};
}

static void child_set() {
  Graph outer = Graph(params(harmless)).parent();
  cudaGraphExec_t executable = outer.instantiate();
  CHECK(cudaGraphExecChildGraphNodeSetParams(executable, outer.node, Graph(params(arguments)).graph));
  replay(executable);
}

static void added_to_child() {
  Graph outer = Graph().parent(), inner;
  cudaKernelNodeParams kernel = params(arguments), back;
  CHECK(cudaGraphChildGraphNodeGetGraph(outer.node, &inner.graph));
  CHECK(cudaGraphAddKernelNode(&inner.node, inner.graph, nullptr, 0, &kernel));
  replay(outer.instantiate());
  CHECK(cudaGraphKernelNodeGetParams(inner.node, &back));
  EXPECT(back.func == kernel.func);
}

// What the program has read of a node lasts until it changes the node.
static void read_back() {
  Graph graph(params(arguments));
  cudaKernelNodeParams before, after;
  CHECK(cudaGraphKernelNodeGetParams(graph.node, &before));
  const void *value = before.kernelParams[2];
  replay(graph.with_host_node().instantiate());
  CHECK(cudaGraphKernelNodeGetParams(graph.node, &after));
  EXPECT(after.kernelParams[2] == value && *static_cast<int *>(before.kernelParams[2]) == 7);
}

static void cloned() {
  Graph clone;
  CHECK(cudaGraphClone(&clone.graph, Graph(params(arguments)).graph));
  replay(clone.instantiate());
}

static void replay_in_capture() { CHECK(cudaGraphLaunch(Graph(params(arguments)).instantiate(), cudaStreamPerThread)); }

int main(int count, char **names) {
  out = reinterpret_cast<int *>(device_bytes(128));
  constexpr auto DEVICE_LAUNCH = cudaGraphInstantiateFlagDeviceLaunch;
  const int status = run_scenarios(count, names, {
    {"built", [] { replay(Graph(params(arguments)).instantiate()); }},
    {"captured", [] { replay_captured([] { launch(out, first, 32, cudaStreamPerThread); }); }},
    {"cloned", cloned},
    {"updated", [] { updated(Graph(params(harmless)), Graph(params(arguments))); }},
    {"node-set", [] { node_set(Graph(params(harmless)), params(arguments)); }},
    {"packed", [] { replay(Graph(packed()).instantiate()); }},
    {"node-set-packed", [] { node_set(Graph(params(harmless)), packed()); }},
    {"beside-host-node", [] { replay(Graph(params(arguments)).with_host_node().instantiate()); }},
    {"node-set-beside-host-node", [] { node_set(Graph(params(harmless)).with_host_node(), params(arguments)); }},
    {"for-device-launch", [] { replay(Graph(params(arguments)).instantiate(DEVICE_LAUNCH)); }},
    {"updated-for-device-launch", [] { updated(Graph(params(harmless)), Graph(params(arguments)), DEVICE_LAUNCH); }},
    {"child", [] { replay(Graph(params(arguments)).parent().instantiate()); }},
    {"read-back", read_back},
    {"child-set", child_set},
    {"added-to-child", added_to_child},
    {"replay-captured", [] { replay_captured(replay_in_capture); }},
  });
  CHECK(cudaFree(out));
  return status;
}
