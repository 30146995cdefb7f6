// Races and misused barriers, each with its mended twin. The first argument is "faulty" or "fixed".
#include <cooperative_groups.h>
#include <cstring>
#include <cuda/barrier>
#include <unistd.h>

#include "scenarios.h"

#define KERNEL extern "C" __global__ void
namespace cg = cooperative_groups;

static bool fixed;

static int *zeros(int count) {
  char *bytes = device_bytes(4 * count);
  CHECK(cudaMemset(bytes, 0, 4 * count));
  CHECK(cudaDeviceSynchronize());
  return reinterpret_cast<int *>(bytes);
}

static void finish(void *bytes) {
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaFree(bytes));
}

static cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

static void join(cudaStream_t from, cudaStream_t to) {
  cudaEvent_t event;
  CHECK(cudaEventCreate(&event));
  CHECK(cudaEventRecord(event, from));
  CHECK(cudaStreamWaitEvent(to, event));
}

KERNEL produce(int *data, int value) {
  data[threadIdx.x] = value + threadIdx.x; // @produce
}

KERNEL consume(const int *data, int *out) {
  out[threadIdx.x] = data[threadIdx.x]; // @consume
}

KERNEL neighbours(int *out, bool fixed) {
  __shared__ int tile[64];
  tile[threadIdx.x] = out[threadIdx.x];
  __syncthreads();
  int other = tile[63 - threadIdx.x]; // @neighbour
  if (fixed) __syncthreads();
  tile[threadIdx.x] = other + 1; // @overwrite
  __syncthreads();
  out[threadIdx.x] = tile[threadIdx.x ^ 1];
}

KERNEL bytes_of_a_word(char *out, bool fixed) {
  out[fixed ? blockIdx.x : blockIdx.x / 2] = blockIdx.x; // @byte
}

KERNEL scatter(int *out, int count, bool fixed) {
  int i = blockIdx.x * blockDim.x + threadIdx.x;
  out[(!fixed && i == count - 5 ? 777 : i) * 37 % count] = i + 1; // @scatter
}

// The offset leads into another allocation, so the access runs in the code behind a failed compare.
KERNEL by_offset(int *first, long offset, bool fixed) {
  first[offset + (fixed ? blockIdx.x : 0)] = blockIdx.x; // @by-offset
  __syncthreads();
  if (offset == 0) first[1] = 0;
}

KERNEL last_one_wins(int *out, bool fixed) {
  __shared__ int winner;
  if (!fixed || threadIdx.x == 0) winner = threadIdx.x; // @winner
  __syncthreads();
  out[threadIdx.x] = winner;
}

// The thread that draws the last ticket has seen all the others, and needs no fence to reset the counter.
KERNEL tickets(int *counter, bool fixed) {
  int ticket = atomicAdd(counter, 1); // @ticket
  if (ticket == (fixed ? gridDim.x * blockDim.x - 1 : 0)) *counter = 0; // @reset
}

KERNEL seeded_loop(int *greatest, bool fixed) {
  int seen = *greatest, assumed; // @seed
  if (!fixed && blockIdx.x == 0 && threadIdx.x == 0) *greatest = -1; // @unseeded
  do {
    assumed = seen;
    seen = atomicCAS(greatest, assumed, max(assumed, int(blockIdx.x * 64 + threadIdx.x)));
  } while (seen != assumed);
}

KERNEL two_phases(int *data, bool fixed) {
  cg::grid_group grid = cg::this_grid();
  int i = grid.thread_rank(), n = grid.size();
  data[i] = i + 1; // @phase-one
  if (fixed) grid.sync();
  data[n + i] = data[n - 1 - i]; // @phase-two
}

// The last thread's own atomic is the last to run here, but nothing says so.
KERNEL compact(int *out, bool fixed) {
  __shared__ int count;
  if (threadIdx.x == 0) count = 0;
  __syncthreads();
  out[1 + atomicAdd(&count, 1)] = 1; // @append
  if (fixed) __syncthreads();
  if (threadIdx.x == blockDim.x - 1) *out = count; // @total
}

// It races between lanes and between warps too, in both instances.
template <int N> __global__ void count_in_bins(int *bins, bool fixed) {
  if (fixed) atomicAdd(&bins[threadIdx.x % N], 1);
  else bins[threadIdx.x % N] += threadIdx.x; // @bin
}

KERNEL heap_users(int *out) {
  for (int round = 0; round < 40; ++round) {
    volatile int *own = static_cast<int *>(malloc(1 << 16));
    if (own == nullptr) continue;
    const_cast<int *>(own)[round % 2] = blockIdx.x * 100 + round;
    out[blockIdx.x] += own[round % 2];
    free(const_cast<int *>(own));
  }
}

// Each block fills its log with reads of one table, which the last then clears.
KERNEL table_readers(int *table, bool fixed) {
  int sum = 0;
  for (int i = 0; i < 5000; ++i) sum += table[(i + sum) % 32]; // @table-read
  __syncthreads();
  if (threadIdx.x != 0) return;
  __threadfence();
  if (atomicAdd(&table[32], 1 + sum) != gridDim.x - 1) return;
  if (fixed) __threadfence();
  table[0] = 1; // @table-write
}

// More accesses between two barriers than one log holds.
KERNEL long_reader(int *table, int *out, bool fixed) {
  int sum = 0;
  for (int k = 0; k < 40000; ++k) sum += table[(k + threadIdx.x) % 512]; // @long-read
  out[blockIdx.x * 64 + threadIdx.x] = sum;
  if (!fixed && blockIdx.x == 1 && threadIdx.x == 0) table[7] = 1; // @late-write
}

KERNEL hand_over(int *data, bool fixed) {
  __shared__ int slot[32];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> ready;
  if (threadIdx.x == 0) init(&ready, 64);
  __syncthreads();
  if (threadIdx.x < 32 && fixed) slot[threadIdx.x] = 1;
  auto token = ready.arrive();
  if (threadIdx.x < 32 && !fixed) slot[threadIdx.x] = 2; // @after-arrival
  ready.wait(std::move(token));
  if (threadIdx.x >= 32) data[threadIdx.x] = slot[threadIdx.x - 32]; // @after-wait
}

KERNEL another_lanes_copy(const int *in, int *out, bool fixed) {
  __shared__ int tile[32];
  unsigned to = __cvta_generic_to_shared(tile + threadIdx.x);
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4;" ::"r"(to), "l"(in + threadIdx.x) : "memory"); // @lane-copy
  asm volatile("cp.async.wait_all;" ::: "memory");
  int own = tile[threadIdx.x];
  if (fixed) __syncwarp();
  out[threadIdx.x] = own + tile[31 - threadIdx.x]; // @lane-read
}

KERNEL signal_host(int *data, volatile int *flag) {
  data[threadIdx.x] = 5; // @before-signal
  __syncthreads();
  __threadfence_system();
  if (threadIdx.x == 0) *flag = 1;
  if (flag[1] == 1) data[threadIdx.x] = 6; // @after-signal
}

KERNEL counts(bool fixed) {
  if (threadIdx.x < 32) asm volatile("bar.arrive 1, %0;" ::"r"(fixed ? 64 : 96)); // @count-96
  else asm volatile("bar.sync 1, 64;"); // @count-64
}

KERNEL lanes_go_elsewhere(int *out, bool fixed) {
  if (threadIdx.x < 16) *out = __shfl_sync(fixed ? 0xffff : ~0u, 3, 0); // @shuffle
  __syncthreads(); // @elsewhere
}

KERNEL mbarrier(int arrivals, bool waits_for_init) {
  __shared__ unsigned long long object;
  unsigned at = __cvta_generic_to_shared(&object);
  if (threadIdx.x == 0) asm volatile("mbarrier.init.shared.b64 [%0], 3;" ::"r"(at)); // @init
  if (waits_for_init) __syncthreads();
  if (threadIdx.x == 32) asm volatile("{ .reg .b64 s; mbarrier.arrive.noComplete.shared.b64 s, [%0], %1; }" ::"r"(at), "r"(arrivals)); // @arrive
}

static void two_kernels(bool in_a_graph) {
  int *data = zeros(64);
  cudaStream_t a = new_stream(), b = new_stream();
  if (in_a_graph) {
    CHECK(cudaStreamBeginCapture(a, cudaStreamCaptureModeGlobal));
    join(a, b);
  }
  produce<<<1, 32, 0, a>>>(data, 1);
  if (fixed) join(a, b);
  consume<<<1, 32, 0, b>>>(data, data + 32);
  if (in_a_graph) {
    join(b, a);
    cudaGraph_t graph;
    cudaGraphExec_t executable;
    CHECK(cudaStreamEndCapture(a, &graph));
    CHECK(cudaGraphInstantiate(&executable, graph));
    for (cudaStream_t stream : {a, b, a}) CHECK(cudaGraphLaunch(executable, stream));
  }
  // A wait that comes after both orders neither.
  CHECK(cudaStreamSynchronize(a));
  finish(data);
}

static void fill_beside_kernel() {
  int *data = zeros(64);
  cudaStream_t a = new_stream(), b = new_stream();
  CHECK(cudaMemsetAsync(data, 1, 128, a)); // @memset
  if (fixed) CHECK(cudaStreamSynchronize(a));
  CHECK(cudaStreamDestroy(a));
  consume<<<1, 32, 0, b>>>(data, data + 32);
  finish(data);
}

static void two_copies() {
  int *data = zeros(64), *pinned;
  CHECK(cudaMallocHost(&pinned, 512));
  for (int i = 0; i < 128; ++i) pinned[i] = fixed ? 1 + i % 64 : 1 + i;
  CHECK(cudaMemcpyAsync(data, pinned, 256, cudaMemcpyHostToDevice, new_stream())); // @first-copy
  CHECK(cudaMemcpyAsync(data, pinned + 64, 256, cudaMemcpyHostToDevice, new_stream())); // @second-copy
  finish(data);
  CHECK(cudaFreeHost(pinned));
}

static void signalled() {
  int *data = zeros(64), *flag;
  CHECK(cudaMallocHost(&flag, 8));
  flag[0] = 0, flag[1] = !fixed;
  signal_host<<<1, 32, 0, new_stream()>>>(data, flag);
  while (*static_cast<volatile int *>(flag) == 0) usleep(1000);
  consume<<<1, 32, 0, new_stream()>>>(data, data + 32);
  finish(data);
  CHECK(cudaFreeHost(flag));
}

static void wrong_stream() {
  int *data = zeros(4096), *pinned;
  cudaStream_t a = new_stream(), b = new_stream();
  CHECK(cudaMallocHost(&pinned, 16384));
  std::memset(pinned, 0, 16384);
  for (int round = 0; round < 2; ++round) {
    CHECK(cudaMemcpyAsync(data, pinned, 16384, cudaMemcpyHostToDevice, a));
    CHECK(cudaMemcpyAsync(pinned, data, 16384, cudaMemcpyDeviceToHost, a)); // @download
    CHECK(cudaStreamSynchronize(fixed || round == 0 ? a : b));
    EXPECT(pinned[2000] == 0); // @early-read
  }
  finish(data);
  CHECK(cudaFreeHost(pinned));
}

static void polled_copy() {
  int *data = zeros(32), *flag;
  CHECK(cudaMallocHost(&flag, 4));
  *flag = 0;
  cudaStream_t stream = new_stream();
  produce<<<1, 32, 0, stream>>>(data, 1);
  CHECK(cudaMemcpyAsync(flag, data, 4, cudaMemcpyDeviceToHost, stream));
  while (*static_cast<volatile int *>(flag) == 0) usleep(1000);
  consume<<<1, 1, 0, new_stream()>>>(data, data + 1);
  finish(data);
  CHECK(cudaFreeHost(flag));
}

#define ON_ZEROS(count, ...) [] { int *data = zeros(count); __VA_ARGS__; finish(data); }

int main(int count, char **names) {
  fixed = std::string(names[1]) == "fixed";
  return run_scenarios(count - 1, names + 1, {
    {"neighbours", ON_ZEROS(64, neighbours<<<1, 64>>>(data, fixed))},
    {"bytes", ON_ZEROS(64, bytes_of_a_word<<<256, 1>>>(reinterpret_cast<char *>(data), fixed))},
    {"scatter", ON_ZEROS(1 << 16, scatter<<<256, 256>>>(data, 1 << 16, fixed))},
    {"offset", ON_ZEROS(4, int *other = zeros(4); by_offset<<<4, 1>>>(data, other - data, fixed); finish(other))},
    {"winner", ON_ZEROS(64, last_one_wins<<<1, 64>>>(data, fixed))},
    {"tickets", ON_ZEROS(1, tickets<<<600, 64>>>(data, fixed))},
    {"total", ON_ZEROS(129, compact<<<1, 128>>>(data, fixed))},
    {"bins", ON_ZEROS(8, count_in_bins<8><<<4, 128>>>(data, fixed); count_in_bins<4><<<4, 128>>>(data, fixed))},
    {"seed", ON_ZEROS(1, seeded_loop<<<8, 64>>>(data, fixed))},
    {"grid", ON_ZEROS(1024, void *each[] = {&data, &fixed}; cudaLaunchCooperativeKernel((void *)two_phases, 8, 64, each))},
    {"heap", ON_ZEROS(8, heap_users<<<8, 1>>>(data))},
    {"long", ON_ZEROS(1024, long_reader<<<2, 64>>>(data, data + 512, fixed))},
    {"table", ON_ZEROS(64, table_readers<<<4, 256>>>(data, fixed))},
    {"hand-over", ON_ZEROS(64, hand_over<<<1, 64>>>(data, fixed))},
    {"lane-copy", ON_ZEROS(64, another_lanes_copy<<<1, 32>>>(data, data + 32, fixed))},
    {"streams", [] { two_kernels(false); }},
    {"graph", [] { two_kernels(true); }},
    {"fill", fill_beside_kernel},
    {"copies", two_copies},
    {"signal", signalled},
    {"wrong-stream", wrong_stream},
    {"polled-copy", polled_copy},
    {"counts", [] { counts<<<1, 64>>>(fixed); }},
    {"elsewhere", ON_ZEROS(1, lanes_go_elsewhere<<<1, 32>>>(data, fixed))},
    {"before-init", [] { mbarrier<<<1, 64>>>(1, fixed); }},
    {"overflow", [] { mbarrier<<<1, 64>>>(fixed ? 2 : 4, true); }},
  });
}
