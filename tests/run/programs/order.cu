// usage: order faulty|fixed a|b SCENARIO...
// Each scenario has one fault, unless it is run fixed. Streams a and b do not block, and the one that is named is
// waited for first, which on the CPU device makes it run first.
#include <atomic>
#include <cstdio>
#include <cuda_runtime.h>
#include <map>
#include <string>
#include <thread>

static int failures = 0;
#define EXPECT(condition) ((condition) ? 0 : (std::printf("line %d failed\n", __LINE__), ++failures))
#define CHECK(call) EXPECT((call) == cudaSuccess)

const int N = 32;
const size_t BYTES = N * sizeof(int);
const size_t MORE_THAN_THE_QUARANTINE = 257 << 20;
static bool fixed, a_first;
static cudaStream_t a, b;
static int *pinned;

struct Pair {
  int *unused, *out;
};

__global__ void store(int *out) {
  out[threadIdx.x] = 7;  // @store
}

__global__ void store_in_pair(Pair pair, bool wanted) {
  if (wanted) pair.out[threadIdx.x] = 7;  // @pair
}

__global__ void store_through(int **table) {
  table[0][threadIdx.x] = 7;  // @through
}

__global__ void store_below(int *out, int count) {
  if (threadIdx.x < count) out[threadIdx.x] = 7;  // @below
}

__global__ void store_inside(int *out, int count) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  if (i > 0 && i < count - 1) out[threadIdx.x] = 7;  // @inside
}

__global__ void store_if(int *out, const int *wanted) {
  if (*wanted) out[threadIdx.x] = 7;  // @if
}

// Only the last few threads can store, and only in the loop's fourth round.
__global__ void store_late(int *out, int first, int count, int bias) {
  for (int index = blockIdx.x * blockDim.x + threadIdx.x; index < count; index += gridDim.x * blockDim.x) {
    if (index >= first) out[(index - first) % N + bias] = 7;  // @late
  }
}

__device__ __noinline__ void put(int *out) {
  out[threadIdx.x] = 7;  // @put
}

__global__ void store_in_callee(int *out) { put(out); }

static cudaStream_t new_stream(unsigned flags) {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, flags));
  return stream;
}

static cudaEvent_t recorded(cudaStream_t stream) {
  cudaEvent_t event;
  CHECK(cudaEventCreate(&event));
  CHECK(cudaEventRecord(event, stream));
  return event;
}

static void follow(cudaStream_t later, cudaStream_t earlier) {
  cudaEvent_t event = recorded(earlier);
  CHECK(cudaStreamWaitEvent(later, event));
  CHECK(cudaEventDestroy(event));
}

static void follow_if_fixed(cudaStream_t later, cudaStream_t earlier) {
  if (fixed) follow(later, earlier);
}

static void finish() {
  CHECK(cudaStreamSynchronize(a_first ? a : b));
  CHECK(cudaDeviceSynchronize());
}

static void finish_and_free(int *data) {
  finish();
  CHECK(cudaFree(data));
}

static int *on(cudaStream_t stream) {
  int *data;
  CHECK(cudaMallocAsync(&data, BYTES, stream));
  return data;
}

static int *plain(size_t bytes = BYTES) {
  int *data;
  CHECK(cudaMalloc(&data, bytes));
  return data;
}

static int *ready() {
  int *data = on(a);
  finish();
  return data;
}

static int **table_of(int *data) {
  *reinterpret_cast<int **>(pinned) = data;
  return reinterpret_cast<int **>(pinned);
}

// Allocates and uses on a, and frees on b after `order`.
template <class Order> static void hand_over(Order order) {
  int *data = ready();
  store<<<1, N, 0, a>>>(data);
  if (fixed) order();
  CHECK(cudaFreeAsync(data, b));
}

template <class Body> static cudaGraph_t captured(Body body) {
  cudaGraph_t graph;
  CHECK(cudaStreamBeginCapture(a, cudaStreamCaptureModeRelaxed));
  body();
  CHECK(cudaStreamEndCapture(a, &graph));
  return graph;
}

static cudaGraphExec_t instantiated(cudaGraph_t graph) {
  cudaGraphExec_t replay;
  CHECK(cudaGraphInstantiate(&replay, graph, 0));
  return replay;
}

static void launch(cudaGraphExec_t replay, cudaStream_t stream = a) {
  CHECK(cudaGraphLaunch(replay, stream));  // @replay
}

// Replays once while `data` is live, and once more: after its free, unless fixed.
static void replay_around_free(cudaGraphExec_t replay, int *data, size_t reuse = BYTES) {
  launch(replay);
  if (fixed) launch(replay);
  finish_and_free(data);
  int *other = plain(reuse);
  if (!fixed) launch(replay);
  finish_and_free(other);
  CHECK(cudaGraphExecDestroy(replay));
}

static cudaMemsetParams fill_of(int *data) { return {data, 0, 1, sizeof(int), N, 1}; }

static cudaGraph_t fill_graph(int *data, cudaGraphNode_t *node) {
  cudaGraph_t graph;
  cudaMemsetParams fill = fill_of(data);
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddMemsetNode(node, graph, nullptr, 0, &fill));
  return graph;
}

// A graph fills one buffer, `update` points it at another, and the first is freed.
template <class Update> static void updated(Update update) {
  int *first = plain(), *second = plain();
  cudaGraphNode_t node;
  cudaGraphExec_t replay = instantiated(fill_graph(first, &node));
  update(replay, node, second);
  CHECK(cudaFree(first));
  replay_around_free(replay, second);
}

static const std::map<std::string, void (*)()> scenarios = {
    {"early-kernel", [] {
       int *data = on(a);
       follow_if_fixed(b, a);
       store<<<1, N, 0, b>>>(data);
       CHECK(cudaFreeAsync(data, b));
     }},
    {"early-table", [] {
       int *data = on(a);
       follow_if_fixed(b, a);
       store_through<<<1, N, 0, b>>>(table_of(data));
       CHECK(cudaFreeAsync(data, b));
     }},
    {"early-fill", [] {
       int *data = on(a);
       follow_if_fixed(b, a);
       cudaMemsetAsync(data, 0, BYTES, b);  // @early-fill
       finish_and_free(data);
     }},
    {"early-free", [] {
       int *data = on(a);
       follow_if_fixed(b, a);
       CHECK(cudaFreeAsync(data, b));  // @early-free
     }},
    {"early-cooperative", [] {
       int *data = on(a);
       void *arguments[] = {&data};
       follow_if_fixed(b, a);
       CHECK(cudaLaunchCooperativeKernel((void *)store, 1, N, arguments, 0, b));
       finish_and_free(data);
     }},
    {"stale-event", [] {
       cudaEvent_t event = recorded(a);
       int *data = on(a);
       if (fixed) CHECK(cudaEventRecord(event, a));
       CHECK(cudaStreamWaitEvent(b, event));
       store<<<1, N, 0, b>>>(data);
       finish_and_free(data);
     }},
    {"own-pool", [] {
       cudaMemPoolProps properties = {cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice}};
       cudaMemPool_t pool;
       int *data;
       CHECK(cudaMemPoolCreate(&pool, &properties));
       CHECK(cudaMallocFromPoolAsync(&data, BYTES, pool, a));
       follow_if_fixed(b, a);
       store<<<1, N, 0, b>>>(data);
       finish_and_free(data);
       CHECK(cudaMemPoolDestroy(pool));
     }},
    {"legacy", [] {
       cudaStream_t other = fixed ? new_stream(cudaStreamDefault) : b;
       int *data = on(cudaStreamLegacy);
       store<<<1, N, 0, other>>>(data);
       CHECK(cudaFreeAsync(data, cudaStreamLegacy));
     }},
    {"legacy-between", [] {
       cudaStream_t first = new_stream(cudaStreamDefault), second = new_stream(cudaStreamDefault);
       int *data = on(first);
       if (fixed) recorded(cudaStreamLegacy);
       store<<<1, N, 0, second>>>(data);
       finish_and_free(data);
     }},
    {"per-thread", [] {
       int *data = on(cudaStreamPerThread);
       auto use = [=] { store<<<1, N, 0, cudaStreamPerThread>>>(data); };
       fixed ? use() : std::thread(use).join();
       finish_and_free(data);
     }},
    {"event", [] { hand_over([] { follow(b, a); }); }},
    {"stream-wait", [] { hand_over([] { CHECK(cudaStreamSynchronize(a)); }); }},
    {"event-wait", [] { hand_over([] { CHECK(cudaEventSynchronize(recorded(a))); }); }},
    {"stream-query", [] { hand_over([] { while (cudaStreamQuery(a) == cudaErrorNotReady) {} }); }},
    {"event-query", [] { hand_over([] { for (auto e = recorded(a); cudaEventQuery(e) == cudaErrorNotReady;) {} }); }},
    {"waiting-free", [] { hand_over([] { CHECK(cudaFree(plain())); }); }},
    {"waiting-thread", [] { hand_over([] { std::thread([] { cudaStreamSynchronize(a); }).join(); }); }},
    {"waiting-copy", [] {
       hand_over([] {
         int *other = on(cudaStreamLegacy), value;
         CHECK(cudaMemsetAsync(other, 0, sizeof value, cudaStreamLegacy));
         follow(cudaStreamLegacy, a);
         CHECK(cudaMemcpy(&value, other, sizeof value, cudaMemcpyDeviceToHost));
         CHECK(cudaFreeAsync(other, b));
       });
     }},
    {"callback", [] {
       hand_over([] {
         static std::atomic<bool> done;
         CHECK(cudaLaunchHostFunc(a, [](void *) { done = true; }, nullptr));
         while (!done) std::this_thread::yield();
       });
     }},
    {"gate", [] {
       static std::atomic<bool> open;
       int *data = ready();
       store<<<1, N, 0, a>>>(data);
       CHECK(cudaLaunchHostFunc(b, [](void *) { while (!open) std::this_thread::yield(); }, nullptr));
       CHECK(cudaFreeAsync(data, b));
       if (fixed) CHECK(cudaStreamSynchronize(a));
       open = true;
       CHECK(cudaStreamSynchronize(b));
     }},
    {"destroyed-stream", [] {
       cudaStream_t stream = new_stream(cudaStreamNonBlocking);
       int *data = on(stream);
       store<<<1, N, 0, stream>>>(data);
       CHECK(cudaStreamDestroy(stream));
       if (fixed) finish();
       CHECK(cudaFree(data));
     }},
    {"plain-memory", [] {
       int *data = plain();
       store_in_pair<<<1, N, 0, a>>>({nullptr, data}, true);
       follow_if_fixed(b, a);
       CHECK(cudaFreeAsync(data, b));
     }},
    {"racing-table", [] {
       int *data = ready();
       store_through<<<1, N, 0, a>>>(table_of(data));
       follow_if_fixed(b, a);
       CHECK(cudaFreeAsync(data, b));
     }},
    {"racing-copy", [] {
       int *data = ready();
       CHECK(cudaMemsetAsync(data, 0, BYTES, a));
       CHECK(cudaStreamSynchronize(a));
       CHECK(cudaMemcpyAsync(pinned, data, BYTES, cudaMemcpyDeviceToHost, a));  // @racing-copy
       follow_if_fixed(b, a);
       CHECK(cudaFreeAsync(data, b));
     }},
    {"unused-field", [] {
       int *data = ready(), *other = on(a);
       store_in_pair<<<1, N, 0, a>>>(fixed ? Pair{data, other} : Pair{other, data}, true);
       CHECK(cudaFreeAsync(data, b));
       CHECK(cudaFreeAsync(other, a));
     }},
    {"skipped-access", [] {
       int *data = ready();
       store_below<<<1, N, 0, a>>>(data, fixed ? 0 : N);
       CHECK(cudaFreeAsync(data, b));
     }},
    {"large-launch", [] {
       int *data = ready();
       store<<<257, N, 0, a>>>(data);
       follow_if_fixed(b, a);
       CHECK(cudaFreeAsync(data, b));
     }},
    {"skipped-by-many", [] {
       for (int round = 0; round < 12; ++round) {
         int *data = ready();
         store_below<<<1, N, 0, a>>>(data, fixed || round < 11 ? 0 : 1);
         CHECK(cudaFreeAsync(data, b));
       }
     }},
    {"skipped-at-the-ends", [] {
       int *data = ready();
       store_inside<<<257, N, 0, a>>>(data, fixed ? 0 : 257 * N);
       CHECK(cudaFreeAsync(data, b));
     }},
    {"skipped-in-loop", [] {
       int *data = ready(), first = 4 * 257 * N - 1;
       store_late<<<257, N, 0, a>>>(data, first, first + !fixed, 0);
       CHECK(cudaFreeAsync(data, b));
     }},
    {"skipped-in-graph", [] {
       int *data = plain();
       launch(instantiated(captured([=] { store_below<<<1, N, 0, a>>>(data, !fixed); })));
       CHECK(cudaFreeAsync(data, b));
     }},
    {"skipped-by-flag", [] {
       *pinned = !fixed;
       for (int round = 0; round < 2; ++round) {
         int *data = ready();
         store_if<<<257, N, 0, a>>>(data, pinned);
         CHECK(cudaFreeAsync(data, b));
       }
     }},
    {"moved-pointer", [] {
       int *data = ready(), *other = ready();
       int *used = fixed ? other : data;
       store_late<<<257, N, 0, a>>>(data + 1, 0, 1, used - data - 1);
       CHECK(cudaFreeAsync(data, b));
       CHECK(cudaFreeAsync(other, a));
     }},
    {"large-plain-launch", [] {
       int *data = plain();
       store<<<257, N, 0, a>>>(data);
       finish_and_free(data);
     }},
    {"callee", [] {
       int *data = plain();
       store_in_callee<<<1, N, 0, a>>>(data);
       follow_if_fixed(b, a);
       CHECK(cudaFreeAsync(data, b));
     }},
    {"beside-free", [] {
       int *data = plain();
       CHECK(cudaFreeAsync(data, a));
       store_in_pair<<<1, N, 0, b>>>({nullptr, data}, !fixed);
     }},
    {"copy-beside-free", [] {
       int *data = ready();
       CHECK(cudaFreeAsync(data, a));
       if (!fixed) cudaMemcpyAsync(data, pinned, BYTES, cudaMemcpyHostToDevice, b);  // @copy-beside-free
     }},
    {"after-free", [] {
       int *data = ready();
       CHECK(cudaFreeAsync(data, a));
       follow(b, a);
       store_in_pair<<<1, N, 0, b>>>({nullptr, data}, !fixed);
     }},
    {"fill-after-free", [] {
       int *data = ready();
       CHECK(cudaFreeAsync(data, a));
       if (!fixed) cudaMemsetAsync(data, 0, BYTES, a);  // @fill-after-free
     }},

    {"graph-kernel", [] {
       int *data = plain(MORE_THAN_THE_QUARANTINE);
       replay_around_free(instantiated(captured([=] { store<<<1, N, 0, a>>>(data); })), data, MORE_THAN_THE_QUARANTINE);
     }},
    {"graph-copy", [] {
       int *data = plain();
       CHECK(cudaMemsetAsync(data, 0, BYTES, a));
       auto copy = [=] { CHECK(cudaMemcpyAsync(pinned, data, BYTES, cudaMemcpyDeviceToHost, a)); };
       replay_around_free(instantiated(captured(copy)), data);
     }},
    {"graph-child", [] {
       int *data = plain();
       cudaGraph_t outer;
       cudaGraphNode_t node;
       CHECK(cudaGraphCreate(&outer, 0));
       CHECK(cudaGraphAddChildGraphNode(&node, outer, nullptr, 0, fill_graph(data, &node)));
       replay_around_free(instantiated(outer), data);
     }},
    {"graph-set", [] {
       updated([](cudaGraphExec_t replay, cudaGraphNode_t node, int *data) {
         cudaMemsetParams fill = fill_of(data);
         CHECK(cudaGraphExecMemsetNodeSetParams(replay, node, &fill));
       });
     }},
    {"graph-set-captured", [] {
       int *first = plain(), *second = plain();
       cudaGraph_t graph = captured([=] {
         store<<<1, N, 0, a>>>(first);
         CHECK(cudaMemcpyAsync(pinned, first, BYTES, cudaMemcpyDeviceToHost, a));
       });
       cudaGraphExec_t replay = instantiated(graph);
       cudaGraphNode_t nodes[2];
       cudaKernelNodeParams kernel;
       cudaMemcpy3DParms copy;
       size_t count = 2;
       CHECK(cudaGraphGetNodes(graph, nodes, &count));
       CHECK(cudaGraphKernelNodeGetParams(nodes[0], &kernel));
       CHECK(cudaGraphMemcpyNodeGetParams(nodes[1], &copy));
       EXPECT(kernel.func == store && *static_cast<int **>(kernel.kernelParams[0]) == first && copy.srcPtr.ptr == first);
       void *arguments[] = {&second};
       kernel.kernelParams = arguments;
       copy.srcPtr.ptr = second;
       if (fixed) CHECK(cudaGraphExecKernelNodeSetParams(replay, nodes[0], &kernel));
       CHECK(cudaGraphExecMemcpyNodeSetParams(replay, nodes[1], &copy));
       CHECK(cudaFree(first));
       launch(replay);
       finish_and_free(second);
     }},
    {"graph-update", [] {
       updated([](cudaGraphExec_t replay, cudaGraphNode_t node, int *data) {
         cudaGraphExecUpdateResultInfo outcome;
         CHECK(cudaGraphExecUpdate(replay, fill_graph(data, &node), &outcome));
       });
     }},
    {"graph-reordered", [] {
       // Two fills in a row, of which the update's graph has made the second first.
       int *kept = plain(), *gone = plain();
       cudaGraphNode_t first, second, twins[2];
       cudaMemsetParams fill = fill_of(kept);
       cudaGraph_t graph = fill_graph(kept, &first), model = fill_graph(gone, &twins[1]);
       CHECK(cudaGraphAddMemsetNode(&second, graph, &first, 1, &fill));
       CHECK(cudaGraphAddMemsetNode(&twins[0], model, nullptr, 0, &fill));
       CHECK(cudaGraphAddDependencies(model, &twins[0], &twins[1], nullptr, 1));
       cudaGraphExec_t replay = instantiated(graph);
       cudaGraphExecUpdateResultInfo outcome;
       CHECK(cudaGraphExecUpdate(replay, model, &outcome));
       CHECK(cudaGraphExecMemsetNodeSetParams(replay, fixed ? second : first, &fill));
       CHECK(cudaFree(gone));
       launch(replay);
       finish_and_free(kept);
     }},
    {"graph-disabled", [] {
       int *data = plain();
       cudaGraphNode_t node;
       cudaGraphExec_t replay = instantiated(fill_graph(data, &node));
       CHECK(cudaGraphNodeSetEnabled(replay, node, !fixed));
       CHECK(cudaFree(data));
       launch(replay);
     }},
    {"graph-beside-free", [] {
       int *data = ready();
       launch(instantiated(captured([=] { store<<<1, N, 0, a>>>(data); })));
       follow_if_fixed(b, a);
       CHECK(cudaFreeAsync(data, b));
     }},
    {"free-in-capture", [] {
       int *data = plain();
       cudaGraph_t graph = captured([=] {
         store<<<1, N, 0, a>>>(data);
         if (!fixed) CHECK(cudaFree(data));
       });
       launch(instantiated(graph));
       if (fixed) finish_and_free(data);
     }},
    {"node-overflow", [] {
       cudaGraphExec_t replay = instantiated(captured([] {
         int *data = on(a);
         store<<<1, N + !fixed, 0, a>>>(data);
         CHECK(cudaMemcpyAsync(pinned, data, BYTES, cudaMemcpyDeviceToHost, a));
         CHECK(cudaFreeAsync(data, a));
       }));
       for (cudaStream_t stream : {a, b, a}) launch(replay, stream);
       finish();
       EXPECT(pinned[N - 1] == 7);
     }},
    {"node-after-free", [] {
       launch(instantiated(captured([] {
         int *data = on(a);
         CHECK(cudaFreeAsync(data, a));
         store_in_pair<<<1, N, 0, a>>>({nullptr, data}, !fixed);
       })));
     }},
    {"node-beside-free", [] {
       launch(instantiated(captured([] {
         int *data = on(a);
         follow(b, a);
         store<<<1, N, 0, b>>>(data);
         follow_if_fixed(a, b);
         CHECK(cudaFreeAsync(data, a));
         follow(a, b);
       })));
     }},
    {"node-outlives", [] {
       static int *data;
       cudaGraph_t graph = captured([] { data = on(a); });
       cudaGraphExec_t replay = instantiated(graph);
       CHECK(cudaGraphDestroy(graph));
       for (int round = 0; round < 2; ++round) {
         launch(replay);
         store<<<1, N, 0, a>>>(data);
         CHECK(cudaFreeAsync(data, a));
       }
       if (!fixed) store<<<1, N, 0, a>>>(data);
     }},
    {"node-leak", [] {
       cudaGraph_t graph;
       cudaGraphNode_t made, freed;
       cudaGraphNodeType kind;
       cudaMemAllocNodeParams wish = {{cudaMemAllocationTypePinned, cudaMemHandleTypeNone, {cudaMemLocationTypeDevice}}};
       wish.bytesize = BYTES;
       CHECK(cudaGraphCreate(&graph, 0));
       CHECK(cudaGraphAddMemAllocNode(&made, graph, nullptr, 0, &wish));  // @node-leak
       CHECK(cudaGraphNodeGetType(made, &kind));
       EXPECT(kind == cudaGraphNodeTypeMemAlloc);
       if (fixed) CHECK(cudaGraphAddMemFreeNode(&freed, graph, &made, 1, wish.dptr));
       launch(instantiated(graph));
     }},
};

int main(int argc, char **argv) {
  fixed = argv[1] == std::string("fixed");
  a_first = argv[2][0] == 'a';
  a = new_stream(cudaStreamNonBlocking);
  b = new_stream(cudaStreamNonBlocking);
  CHECK(cudaMallocHost(&pinned, BYTES));
  for (int index = 3; index < argc; ++index) {
    scenarios.at(argv[index])();
    finish();
  }
  CHECK(cudaFreeHost(pinned));
  std::puts(failures ? "FAILED" : "ok");
  return failures != 0;
}
