// Streams that are put in order by a polled flag, and streams that are many. `forget` leaves the ordering out.
#include "scenarios.h"
#include <cuda.h>
#include <vector>

static bool forgets;
static cudaStream_t a, b;
static volatile int *pinned;
static int *data;
__device__ int in_device;
__managed__ int in_managed;

__global__ void fill_and_set(int *out, volatile int *flag) {
  out[0] = 7;  // @fill-and-set
  __threadfence_system();
  *flag = 1;
}

__global__ void set(int *flag) { *flag = 1; }
__global__ void set_managed() { *static_cast<volatile int *>(&in_managed) = 1; }
__global__ void set_in_device() { atomicExch(&in_device, 1); }
__global__ void await_in_device() { while (atomicAdd(&in_device, 0) == 0) {} }
__global__ void fill_through(int **table) { table[0][0] = 7; }

static cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

static void poll(volatile int *flag) {
  while (!forgets && !*flag) {}
  *flag = 0;
}

static void ready() {
  CHECK(cudaMallocAsync(&data, 4, a));
  CHECK(cudaStreamSynchronize(a));
}

// Uses the memory on a, and frees it on b after `order`.
template <class Order> static void hand_over(Order order) {
  ready();
  launch(data, 0, 1, a);
  order();
  CHECK(cudaFreeAsync(data, b));
  CHECK(cudaDeviceSynchronize());
}

template <class Body> static void replay(Body body) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(a, cudaStreamCaptureModeRelaxed));
  body();
  CHECK(cudaStreamEndCapture(a, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph, 0));
  CHECK(cudaGraphLaunch(executable, a));
}

static void set_pinned() { set<<<1, 1, 0, a>>>(const_cast<int *>(pinned)); }

template <class Function> static Function *from_driver(const char *name) {
  void *function;
  CHECK(cudaGetDriverEntryPointByVersion(name, &function, 12000, cudaEnableDefault));
  return reinterpret_cast<Function *>(function);
}
#define DRIVER(name) from_driver<decltype(name)>(#name)

// The instrumenter refuses this module, since its site table is damaged.
static void set_pinned_unchecked() {
  const char *ptx = ".version 7.0\n.target sm_75\n.address_size 64\n.global .u32 __ptxsan_table[2] = {2, 99};"
                    ".entry set(.param .u64 p) { .reg .b64 %p; ld.param.u64 %p, [p]; st.volatile.u32 [%p], 1; }";
  CUmodule module;
  CUfunction function;
  void *arguments[] = {&pinned};
  CHECK(DRIVER(cuModuleLoadData)(&module, ptx));
  CHECK(DRIVER(cuModuleGetFunction)(&function, module, "set"));
  CHECK(DRIVER(cuLaunchKernel)(function, 1, 1, 1, 1, 1, 1, 0, a, arguments, nullptr));
}

// Writes 4 and then 8 bytes, up to `end` bytes into a buffer of 20.
static void write_values(int end) {
  char *bytes = device_bytes(20);
  CUdeviceptr last = reinterpret_cast<CUdeviceptr>(bytes) + end - 8;
  CHECK(DRIVER(cuStreamWriteValue32)(a, last - 4, 5, 0));
  CHECK(DRIVER(cuStreamWriteValue64)(a, last, 7ull << 32 | 6, 0));  // @write-value
  CHECK(cudaStreamSynchronize(a));
  EXPECT(int_at(bytes + end - 12) == 5 && int_at(bytes + end - 8) == 6 && int_at(bytes + end - 4) == 7);
  CHECK(cudaFree(bytes));
}

// So many streams are given work between an allocation and its use on another.
static void many(int count) {
  CHECK(cudaMallocAsync(&data, 4, a));
  cudaEvent_t event;
  CHECK(cudaEventCreate(&event));
  while (count--) CHECK(cudaEventRecord(event, new_stream()));
  launch(data, 0, 1, b);
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaFree(data));
}

int main(int count, char **names) {
  a = new_stream(), b = new_stream();
  CHECK(cudaMallocHost(const_cast<int **>(&pinned), 16));
  *pinned = 0;
  std::atexit([] { cudaFreeHost(const_cast<int *>(pinned)); });
  return run_scenarios(count, names, {
      {"forget", [] { forgets = true; }},
      {"same-kernel", [] {
         ready();
         fill_and_set<<<1, 1, 0, a>>>(data, pinned);
         poll(pinned);
         CHECK(cudaFreeAsync(data, b));
       }},
      {"plain-memory", [] {
         data = reinterpret_cast<int *>(device_bytes(4));
         fill_and_set<<<1, 1, 0, a>>>(data, pinned);
         poll(pinned);
         CHECK(cudaFreeAsync(data, b));
       }},
      {"free-on-host", [] {
         ready();
         fill_and_set<<<1, 1, 0, a>>>(data, pinned);
         poll(pinned);
         CHECK(cudaFree(data));
       }},
      {"next-kernel", [] { hand_over([] { set_pinned(), poll(pinned); }); }},
      {"unchecked", [] { hand_over([] { set_pinned_unchecked(), poll(pinned); }); }},
      {"write-values", [] { write_values(16); }},
      {"write-past", [] { write_values(24); }},
      {"managed", [] { hand_over([] { set_managed<<<1, 1, 0, a>>>(), poll(&in_managed); }); }},
      {"memset", [] { hand_over([] { CHECK(cudaMemsetAsync(const_cast<int *>(pinned), 1, 4, a)), poll(pinned); }); }},
      {"graph", [] { hand_over([] { replay(set_pinned), poll(pinned); }); }},
      {"host-function", [] {
         hand_over([] { set_pinned(), CHECK(cudaLaunchHostFunc(b, [](void *) { poll(pinned); }, nullptr)); });
       }},
      {"kernel", [] {
         hand_over([] {
           if (!forgets) await_in_device<<<1, 1, 0, b>>>();
           set_in_device<<<1, 1, 0, a>>>();
         });
       }},
      {"allocation", [] {
         CHECK(cudaMallocAsync(&data, 4, a));
         set_pinned();
         poll(pinned);
         launch(data, 0, 1, b);
         CHECK(cudaFreeAsync(data, b));
       }},
      {"earlier-flag", [] {
         ready();
         set_pinned();
         poll(pinned);
         launch(data, 0, 1, a);
         CHECK(cudaFreeAsync(data, b));
       }},
      {"table-in-graph", [] {
         ready();
         int **table = reinterpret_cast<int **>(const_cast<int *>(pinned) + 2);
         *table = data;
         replay([=] { fill_through<<<1, 1, 0, a>>>(table); });
         CHECK(cudaFreeAsync(data, forgets ? b : a));
         CHECK(cudaStreamSynchronize(a));
       }},
      {"many", [] { many(1000); }},
      {"too-many", [] { many(4100); }},
  });
}
