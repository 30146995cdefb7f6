// A user object lives as long as any graph, clone, executable or unfinished launch that has it. Prints "ok".
#undef NDEBUG
#include <atomic>
#include <cassert>
#include <cstdio>
#include <thread>

#define OK(call) assert((call) == cudaSuccess)

using Count = std::atomic<int>;

static void count(void *destroyed) { ++*static_cast<Count *>(destroyed); }

static cudaUserObject_t object_for(Count &destroyed, unsigned references = 1) {
  cudaUserObject_t object;
  OK(cudaUserObjectCreate(&object, &destroyed, count, references, cudaUserObjectNoDestructorSync));
  return object;
}

// Destructors run in order on one thread, so all that are due have run once a new one has.
static int settled(Count &destroyed) {
  Count last{0};
  OK(cudaUserObjectRelease(object_for(last)));
  while (!last) std::this_thread::yield();
  return destroyed;
}

static cudaGraph_t graph_owning(Count &destroyed) {
  cudaGraph_t graph;
  cudaGraphNode_t node;
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphAddEmptyNode(&node, graph, nullptr, 0));
  OK(cudaGraphRetainUserObject(graph, object_for(destroyed), 1, cudaGraphUserObjectMove));
  return graph;
}

static void wait_for(void *flag) {
  while (!*static_cast<Count *>(flag)) std::this_thread::yield();
}

int main() {
  cudaGraph_t graph, clone, parent;
  cudaGraphExec_t replay;
  cudaGraphNode_t node;
  cudaStream_t stream;
  OK(cudaStreamCreate(&stream));

  Count counted{0};
  cudaUserObject_t object = object_for(counted, 2);
  OK(cudaUserObjectRetain(object, 3));
  OK(cudaGraphCreate(&graph, 0));
  OK(cudaGraphRetainUserObject(graph, object, 2));
  assert(cudaUserObjectRelease(object, 0) == cudaErrorInvalidValue);
  OK(cudaUserObjectRelease(object, 5));
  OK(cudaGraphReleaseUserObject(graph, object, 1));
  assert(settled(counted) == 0);
  OK(cudaGraphReleaseUserObject(graph, object, 1));
  assert(settled(counted) == 1);
  OK(cudaGraphDestroy(graph));
  assert(cudaUserObjectCreate(&object, &counted, count, 1, 0) == cudaErrorInvalidValue);

  // From a graph to its clone, to a parent, to an executable, and to a launch that is held up.
  Count passed{0}, released{0};
  graph = graph_owning(passed);
  OK(cudaGraphClone(&clone, graph));
  OK(cudaGraphDestroy(graph));
  assert(settled(passed) == 0);
  OK(cudaGraphCreate(&parent, 0));
  OK(cudaGraphAddChildGraphNode(&node, parent, nullptr, 0, clone));
  OK(cudaGraphDestroy(clone));
  assert(settled(passed) == 0);
  OK(cudaGraphInstantiate(&replay, parent));
  OK(cudaGraphDestroy(parent));
  assert(settled(passed) == 0);
  OK(cudaLaunchHostFunc(stream, wait_for, &released));
  OK(cudaGraphLaunch(replay, stream));
  OK(cudaGraphExecDestroy(replay));
  assert(settled(passed) == 0);
  released = 1;
  OK(cudaStreamSynchronize(stream));
  assert(settled(passed) == 1);

  // An update replaces the executable's references.
  Count before{0}, after{0};
  graph = graph_owning(before), clone = graph_owning(after);
  cudaGraphExecUpdateResultInfo outcome;
  OK(cudaGraphInstantiate(&replay, graph));
  OK(cudaGraphDestroy(graph));
  assert(settled(before) == 0);
  OK(cudaGraphExecUpdate(replay, clone, &outcome));
  OK(cudaGraphDestroy(clone));
  assert(settled(before) == 1 && after == 0);
  OK(cudaGraphExecDestroy(replay));
  assert(settled(after) == 1 && counted == 1 && passed == 1);
  std::puts("ok");
}
