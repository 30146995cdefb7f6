// Launches that decide what is loaded, and when. The scenarios with a waiter hang if anything is loaded behind it.
#include <cooperative_groups.h>
#include <cuda.h>
#include <dlfcn.h>

#include "scenarios.h"

template <class Function> static Function *driver(const char *name) {
  void *found = nullptr;
  CHECK(cudaGetDriverEntryPointByVersion(name, &found, 12040, cudaEnableDefault));
  return reinterpret_cast<Function *>(found);
}
#define DRIVER(name) driver<decltype(name)>(#name)

__device__ int counter = 5;
__device__ int twice(int value) { return 2 * value; }
__device__ int (*pointer)(int) = twice;
// The pointer keeps it in the rest of the module.
extern "C" __global__ void count(int step) { counter += pointer(step) / 2; }

extern "C" __global__ void take_ticket(int *out, int rounds) {
  for (int round = 0; round < rounds; ++round) {
    out[1] = atomicAdd(out, 1), __threadfence();
    cooperative_groups::this_grid().sync();
  }
}

// Only a launch whose `n` is within `out` is proved.
extern "C" __global__ void mark(volatile int *out, int n, const int *is_wanted) {
  int i = threadIdx.x;
  if (i < n && is_wanted[i]) out[i] = 1;
}

// It gives up after a while, so that a load which waits for it fails the test and does not hang it.
extern "C" __global__ void wait_for(volatile int *flag, int *has_come, long long nanoseconds) {
  for (long long start = clock64(); !*flag && clock64() - start < nanoseconds;) __nanosleep(1000);
  *has_come = *flag;
}

template <bool IS_FENCED> __global__ void poll(int *flag, int *has_come) {
  for (long long start = clock64(); clock64() - start < 20'000'000'000;) {
    if (IS_FENCED) __threadfence();
    if ((*has_come = IS_FENCED ? *flag : __ldcv(flag))) return;
  }
}

static int *ints(int count, int byte = 0) {
  char *bytes = device_bytes(4 * count);
  CHECK(cudaMemset(bytes, byte, 4 * count));
  return reinterpret_cast<int *>(bytes);
}

static CUfunction function_of(const void *kernel) {
  cudaFunction_t function;
  CHECK(cudaGetFuncBySymbol(&function, kernel));
  return function;
}

// Whether `mark` gets to run while `wait_for` waits for it. Its launch takes the direct entry.
static bool meet(void (*preload)(int *flag, int *is_wanted), long long nanoseconds = 60'000'000'000) {
  int *flag = ints(1), *is_wanted = ints(32), *has_come = ints(1);
  cudaStream_t streams[2];
  for (auto &stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  preload(flag, is_wanted);
  CHECK(cudaMemset(is_wanted, 1, 4));
  CHECK(cudaDeviceSynchronize());
  wait_for<<<1, 1, 0, streams[0]>>>(flag, has_come, nanoseconds);
  mark<<<1, 32, 0, streams[1]>>>(flag, 32, is_wanted);
  CHECK(cudaDeviceSynchronize());
  const bool has_met = int_at(has_come);
  for (int *buffer : {flag, is_wanted, has_come}) CHECK(cudaFree(buffer));
  return has_met;
}

// `fill` has been launched before, but a node whose parameters are read needs its own entry.
static void meet_in_graph(void (*poller)(int *, int *)) {
  int *flag = ints(1), *has_come = ints(1);
  cudaStream_t streams[2];
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  for (auto &stream : streams) CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  launch(has_come, 0, 1);
  CHECK(cudaDeviceSynchronize());
  poller<<<1, 1, 0, streams[0]>>>(flag, has_come);
  CHECK(cudaStreamBeginCapture(streams[1], cudaStreamCaptureModeRelaxed));
  launch(flag, 0, 1, streams[1]);
  CHECK(cudaStreamEndCapture(streams[1], &graph));
  cudaGraphNode_t node;
  cudaKernelNodeParams params;
  size_t nodes = 1;
  CHECK(cudaGraphGetNodes(graph, &node, &nodes));
  CHECK(cudaGraphKernelNodeGetParams(node, &params));
  CHECK(cudaGraphInstantiate(&executable, graph));
  CHECK(cudaGraphLaunch(executable, streams[1]));
  CHECK(cudaDeviceSynchronize());
  EXPECT(int_at(has_come) == 7);
  for (int *buffer : {flag, has_come}) CHECK(cudaFree(buffer));
}

static void query(int *, int *) {
  cudaFuncAttributes attributes;
  CHECK(cudaFuncGetAttributes(&attributes, mark));
}

#ifdef WAITS
// Its launch bounds keep it from getting a cap on its registers, so fewer of its blocks may fit with checks.
extern "C" __global__ void __launch_bounds__(64, 1) bounded(volatile int *flag) {
  while (WAITS && !*flag) {}
  flag[1] = 1;
}

static void query_bounded(bool is_of_occupancy) {
  int blocks;
  cudaFuncAttributes attributes;
  CHECK(cudaFuncGetAttributes(&attributes, bounded));
  if (is_of_occupancy) CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, bounded, 32, 0));
}
#endif

static void query_cooperative() {
  int blocks;
  cudaFuncAttributes attributes;
  CHECK(cudaFuncGetAttributes(&attributes, take_ticket));
  CHECK(cudaOccupancyMaxActiveBlocksPerMultiprocessor(&blocks, take_ticket, 32, 0));
}

static void one_launch() {
  int *out = ints(32);
  launch(out, 0, 32);
  CHECK(cudaFree(out));
}

static void after_unchecked(bool is_torch_operator) {
  void *library = dlopen(std::getenv("LIBRARY"), RTLD_NOW);
  reinterpret_cast<void (*)(bool)>(dlsym(library, "launch_closed"))(is_torch_operator);
  one_launch();
}

static void after_ticket() {
  int *out = ints(32), rounds = 3;
  void *arguments[] = {&out, &rounds};
  CHECK(cudaLaunchCooperativeKernel(take_ticket, 1, 1, arguments));
  CHECK(cudaFree(out));
  one_launch();
}

// The kernels of one module, and its variable, are found from each other whichever part has them.
static void handles() {
  CUmodule module, other;
  CHECK(DRIVER(cuFuncGetModule)(&module, function_of(reinterpret_cast<void *>(fill))));
  CHECK(DRIVER(cuFuncGetModule)(&other, function_of(reinterpret_cast<void *>(count))));
  EXPECT(module == other);
  CUfunction functions[7];
  unsigned number;
  CHECK(DRIVER(cuModuleGetFunctionCount)(&number, module));
  EXPECT(number == 7);
  CHECK(DRIVER(cuModuleEnumerateFunctions)(functions, number, module));
  int step = 2, *address;
  void *arguments[] = {&step};
  for (CUfunction function : functions) {
    const char *name;
    CHECK(DRIVER(cuFuncGetName)(&name, function));
    if (name == std::string("count")) CHECK(DRIVER(cuLaunchKernel)(function, 1, 1, 1, 1, 1, 1, 0, 0, arguments, 0));
  }
  count<<<1, 1>>>(3);
  CHECK(DRIVER(cuModuleGetGlobal)(reinterpret_cast<CUdeviceptr *>(&address), nullptr, module, "counter"));
  EXPECT(int_at(address) == 10);
  launch(address, 0, 1);
  CHECK(cudaMemcpyFromSymbol(&step, counter, sizeof step));
  EXPECT(step == 7);
}

// An attribute that is set between two launches holds for the entry that the second takes.
static void attributes() {
  int *out = ints(32);
  launch(out, 0, 32);
  CHECK(cudaFuncSetAttribute(fill, cudaFuncAttributePreferredSharedMemoryCarveout, 100));
  CHECK(cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10));
  fill<<<1, 32, 64 << 10>>>(out, 0, 7);
  CHECK(cudaGetLastError());
  CHECK(cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 10));
  fill<<<1, 32, 2 << 10>>>(out, 0, 7);
  EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
  CHECK(cudaFree(out));
}

#ifdef CONSTANT
__constant__ int table[4] = {1, 2, 3, 4};
__global__ void publish(const int **slot) { *slot = table; }
__global__ void follow(const int **slot, int *out) { *out = (*slot)[3]; }

// A kernel that names no variable reads one through a pointer.
static void constant() {
  int *slot = ints(2), *out = ints(1);
  publish<<<1, 1>>>(reinterpret_cast<const int **>(slot));
  follow<<<1, 1>>>(reinterpret_cast<const int **>(slot), out);
  EXPECT(int_at(out) == 4);
  for (int *buffer : {slot, out}) CHECK(cudaFree(buffer));
}
#endif

// A graph that clears `out` and fills it, and has been replayed once.
struct Replay {
  int *out = ints(32), first = 0, value = 7;
  void *arguments[3] = {&out, &first, &value};
  cudaKernelNodeParams params{reinterpret_cast<void *>(fill), 1, 32, 0, arguments, nullptr};
  cudaMemsetParams clear{out, 0, 0, 4, 32, 1};
  cudaGraph_t graph;
  cudaGraphNode_t nodes[2];
  cudaGraphExec_t executable;

  explicit Replay(bool is_captured = false) {
    if (is_captured) {
      size_t count = 2;
      CHECK(cudaStreamBeginCapture(cudaStreamPerThread, cudaStreamCaptureModeGlobal));
      CHECK(cudaMemsetAsync(out, 0, 128, cudaStreamPerThread));
      launch(out, 0, 32, cudaStreamPerThread);
      CHECK(cudaStreamEndCapture(cudaStreamPerThread, &graph));
      CHECK(cudaGraphGetNodes(graph, nodes, &count));
    } else {
      CHECK(cudaGraphCreate(&graph, 0));
      CHECK(cudaGraphAddMemsetNode(nodes, graph, nullptr, 0, &clear));
      CHECK(cudaGraphAddKernelNode(nodes + 1, graph, nodes, 1, &params));
    }
    CHECK(cudaGraphInstantiate(&executable, graph));
    run();
    EXPECT(int_at(out + 31) == 7);
    cudaKernelNodeParams back;
    CHECK(cudaGraphKernelNodeGetParams(nodes[1], &back));
    EXPECT(back.func == params.func && *static_cast<int *>(back.kernelParams[2]) == 7);
  }

  void run() {
    CHECK(cudaGraphLaunch(executable, nullptr));
    CHECK(cudaDeviceSynchronize());
  }

  void run_updated() {
    CHECK(cudaGraphExecKernelNodeSetParams(executable, nodes[1], &params));
    run();
  }
};

static void replays(bool is_captured) {
  Replay replay(is_captured);
  int *smaller = replay.out, *other = ints(32, 1);
  replay.clear.dst = other;
  CHECK(cudaGraphExecMemsetNodeSetParams(replay.executable, replay.nodes[0], &replay.clear));
  replay.out = ints(64), replay.first = 32, replay.value = 8;
  replay.run_updated();
  EXPECT(int_at(replay.out + 63) == 8 && int_at(smaller) == 7 && int_at(other) == 0);

  // The program's graph still has the first parameters.
  cudaGraphExecUpdateResultInfo result;
  CHECK(cudaMemset(smaller, 0, 128));
  CHECK(cudaGraphExecUpdate(replay.executable, replay.graph, &result));
  CHECK(cudaGraphDestroy(replay.graph));
  for (int *buffer : {other, replay.out}) CHECK(cudaFree(buffer));
  replay.run();
  EXPECT(int_at(smaller) == 7);
  CHECK(cudaGraphExecDestroy(replay.executable));
  CHECK(cudaFree(smaller));
}

// A node keeps its shared memory, though the kernel may no longer be launched with as much.
static void replay_after_lower_limit() {
  Replay replay;
  CHECK(cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, 64 << 10));
  replay.params.sharedMemBytes = 64 << 10;
  replay.run_updated();
  CHECK(cudaFuncSetAttribute(fill, cudaFuncAttributeMaxDynamicSharedMemorySize, 1 << 10));
  launch(replay.out, 0, 1);
  replay.run();
  EXPECT(int_at(replay.out + 31) == 7);
  fill<<<1, 32, 2 << 10>>>(replay.out, 0, 7);
  EXPECT(cudaGetLastError() == cudaErrorInvalidValue);
  CHECK(cudaFree(replay.out));
}

static void replay_after_free() {
  Replay replay(true);
  CHECK(cudaGraphNodeSetEnabled(replay.executable, replay.nodes[0], false));
  CHECK(cudaGraphDestroy(replay.graph));
  CHECK(cudaFree(replay.out));
  replay.run();
}

static void replay_past_the_end() {
  Replay replay;
  replay.first = 1;
  replay.run_updated();
}

int main(int count, char **names) {
  return run_scenarios(count, names, {
#ifdef CONSTANT
    {"constant", constant},
#endif
#ifdef WAITS
    {"query-attributes", [] { query_bounded(false); }},
    {"query-occupancy", [] { query_bounded(true); }},
#endif
    {"one-launch", one_launch},
    {"handles", handles},
    {"attributes", attributes},
    {"not-preloaded", [] { EXPECT(!meet([](int *, int *) {}, 600'000'000)); }},
    {"eager", [] { EXPECT(meet([](int *, int *) {})); }},
    {"queried", [] { EXPECT(meet(query)); }},
    {"looked-up", [] { EXPECT(meet([](int *, int *) { function_of(reinterpret_cast<void *>(mark)); })); }},
    {"loaded", [] { EXPECT(meet([](int *, int *) { CHECK(DRIVER(cuFuncLoad)(function_of((void *)mark))); })); }},
    {"launched", [] { EXPECT(meet([](int *flag, int *is_wanted) { mark<<<1, 1>>>(flag, 1, is_wanted); })); }},
    {"uncached-poll", [] { meet_in_graph(poll<false>); }},
    {"fenced-poll", [] { meet_in_graph(poll<true>); }},
    {"only-query", [] { query(nullptr, nullptr); }},
    {"query-cooperative", query_cooperative},
    {"after-ticket", after_ticket},
    {"after-unknown", [] { after_unchecked(false); }},
    {"after-torch", [] { after_unchecked(true); }},
    {"only-load", [] { CHECK(DRIVER(cuFuncLoad)(function_of((void *)mark))); }},
    {"built-graph", [] { replays(false); }},
    {"captured-graph", [] { replays(true); }},
    {"replay-after-lower-limit", replay_after_lower_limit},
    {"replay-after-free", replay_after_free},
    {"replay-past-the-end", replay_past_the_end},
  });
}
