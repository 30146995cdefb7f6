// Launches that may take a specialized entry, and launches of the same kernels that rightly leave a pointer's allocation.
#include <atomic>
#include <sys/mman.h>
#include <thread>
#include <vector>

#include "scenarios.h"

// No launch proves these accesses, since their indices are loaded.
extern "C" __global__ void gather(int *out, const char *in, const int *offsets) {
  out[threadIdx.x] = *reinterpret_cast<const int *>(in + offsets[threadIdx.x]);  // @gather
}

extern "C" __global__ void gather_batch(int *out, const int *in, const int *indices, long long stride) {
  out[threadIdx.x] = in[threadIdx.x * stride + indices[threadIdx.x]];  // @batch
}

extern "C" __global__ void gather_from(int *out, const int *in, const int *indices, int first) {
  out[threadIdx.x] = (in + first)[indices[threadIdx.x]];
}

extern "C" __global__ void gather_rebased(int *out, const int *in, const int *indices, size_t from, size_t to) {
  out[threadIdx.x] = *reinterpret_cast<const int *>(reinterpret_cast<const char *>(in + indices[threadIdx.x]) - from + to);
}

extern "C" __global__ void gather_either(int *out, const int *even, const int *odd, const int *indices) {
  out[threadIdx.x] = (threadIdx.x & 1 ? odd : even)[indices[threadIdx.x]];  // @either
}

// It copies all of an element or nothing, as Triton's kernels do.
extern "C" __global__ void gather_async(int *out, const int *in, const int *indices, int count) {
  __shared__ int staged[2];
  const unsigned to = __cvta_generic_to_shared(staged + (threadIdx.x & 1));
  const int *from = in + indices[threadIdx.x], size = threadIdx.x < count ? 4 : 0;
  asm volatile("cp.async.ca.shared.global [%0], [%1], 4, %2;" ::"r"(to), "l"(from), "r"(size) : "memory");  // @async
  asm volatile("cp.async.wait_all;" ::: "memory");
  out[threadIdx.x] = staged[threadIdx.x & 1];
}

extern "C" __global__ void sleep_for(long long nanoseconds) {
  for (long long start = clock64(); clock64() - start < nanoseconds;) __nanosleep(1000);
}

extern "C" __global__ void allocate(int **block) { *(*block = static_cast<int *>(malloc(64))) = 3; }
extern "C" __global__ void release(int **block) { free(*block); }

// Two threads read from `a`, whose numbers are all 1, or from `b`, whose are all 2.
struct Arrays {
  std::vector<void *> all;
  int *a = upload(std::vector<int>(64, 1)), *b = upload(std::vector<int>(64, 2)), *out = upload({0, 0});
  char *bytes = reinterpret_cast<char *>(a);

  int *upload(const std::vector<int> &numbers) {
    all.push_back(device_bytes(4 * numbers.size()));
    CHECK(cudaMemcpy(all.back(), numbers.data(), 4 * numbers.size(), cudaMemcpyHostToDevice));
    return static_cast<int *>(all.back());
  }

  void gather_at(int offset) { gather<<<1, 2>>>(out, bytes, upload({0, offset})); }
  void expect(int first, int second) { EXPECT(int_at(out) == first && int_at(out + 1) == second); }

  ~Arrays() {
    for (void *array : all) cudaFree(array);
  }
};

static void inside() {
  Arrays arrays;
  arrays.gather_at(252);
  arrays.expect(1, 1);
  gather_either<<<1, 2>>>(arrays.out, arrays.a, arrays.b, arrays.upload({63, 63}));
  arrays.expect(1, 2);
  gather_async<<<1, 2>>>(arrays.out, arrays.a, arrays.upload({63, 64}), 1);
  arrays.expect(1, 0);
}

// `b - first` happens to point into `a`.
static void from_interior() {
  Arrays arrays;
  arrays.gather_at(0);
  const int first = 4 * (arrays.b - arrays.a) - 8;
  gather<<<1, 2>>>(arrays.out, arrays.bytes + 8, arrays.upload({first, first + 4}));
  arrays.expect(2, 2);
}

static void by_terms() {
  Arrays arrays;
  int *const a = arrays.a, *const b = arrays.b, *const indices = arrays.upload({5, 6});
  for (int *second : {a, b}) {
    gather_batch<<<1, 2>>>(arrays.out, a, indices, second - a);
    arrays.expect(1, second == a ? 1 : 2);
    gather_from<<<1, 2>>>(arrays.out, second, indices, a - second);
    arrays.expect(1, 1);
  }
  gather_rebased<<<1, 2>>>(arrays.out, a, indices, size_t(a + 1), size_t(b + 2));
  arrays.expect(2, 2);
}

static void into_heap() {
  Arrays arrays;
  int **slot = reinterpret_cast<int **>(arrays.upload({0, 0})), *block;
  allocate<<<1, 1>>>(slot);
  CHECK(cudaMemcpy(&block, slot, sizeof block, cudaMemcpyDeviceToHost));
  gather_batch<<<1, 2>>>(arrays.out, arrays.a, arrays.upload({0, 0}), block - arrays.a);
  arrays.expect(1, 3);
  release<<<1, 1>>>(slot);
}

// The first replay may take the specialized entry, and the second may not.
static void in_graph() {
  Arrays arrays;
  int *indices = arrays.upload({5, 6});
  long long stride = 1;
  void *arguments[] = {&arrays.out, &arrays.a, &indices, &stride};
  cudaKernelNodeParams params{reinterpret_cast<void *>(gather_batch), 1, 2, 0, arguments, nullptr};
  cudaGraph_t graph;
  cudaGraphNode_t node;
  cudaGraphExec_t executable;
  CHECK(cudaGraphCreate(&graph, 0));
  CHECK(cudaGraphAddKernelNode(&node, graph, nullptr, 0, &params));
  CHECK(cudaGraphInstantiate(&executable, graph));
  CHECK(cudaGraphLaunch(executable, nullptr));
  arrays.expect(1, 1);
  stride = arrays.b - arrays.a;
  CHECK(cudaGraphExecKernelNodeSetParams(executable, node, &params));
  CHECK(cudaGraphLaunch(executable, nullptr));
  arrays.expect(1, 2);
}

// The second page is registered after the launch, but before the kernel runs.
static void into_later_page() {
  static std::atomic<bool> is_registered;
  Arrays arrays;
  int *const indices = arrays.upload({0, 1500});
  int *pages = static_cast<int *>(mmap(nullptr, 8192, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0));
  pages[0] = 4, pages[1500] = 5;
  gather_batch<<<1, 1>>>(arrays.out, arrays.a, indices, 0);
  CHECK(cudaHostRegister(pages, 4096, cudaHostRegisterMapped));
  CHECK(cudaLaunchHostFunc(nullptr, [](void *) { while (!is_registered) {} }, nullptr));
  gather_batch<<<1, 2>>>(arrays.out, pages, indices, 0);
  CHECK(cudaHostRegister(pages + 1024, 4096, cudaHostRegisterMapped));
  is_registered = true;
  arrays.expect(4, 5);
  for (int *page : {pages, pages + 1024}) CHECK(cudaHostUnregister(page));
}

// Under lazy loading, the launch has chosen its entry and waits to load that while another thread frees `a`.
static void freed_while_loading() {
  Arrays arrays;
  int *const offsets = arrays.upload({0, 4});
  gather<<<1, 2>>>(arrays.out, arrays.bytes + 4, offsets);
  sleep_for<<<1, 1>>>(500'000'000);
  std::thread other([&] {
    std::this_thread::sleep_for(std::chrono::milliseconds(200));
    cudaFree(arrays.a);
  });
  gather<<<1, 2>>>(arrays.out, arrays.bytes, offsets);
  other.join();
  arrays.all.erase(arrays.all.begin());
}

static void into_neighbour() {
  Arrays arrays;
  arrays.gather_at(4 * (arrays.b - arrays.a) + 8);
}

static void past_the_chosen() {
  Arrays arrays;
  gather_either<<<1, 2>>>(arrays.out, arrays.a, arrays.upload({1, 2, 3}), arrays.upload({3, 3}));
}

static void past_the_copied() {
  Arrays arrays;
  gather_async<<<1, 2>>>(arrays.out, arrays.a, arrays.upload({63, 64}), 2);
}

static void to_null() {
  Arrays arrays;
  gather_batch<<<1, 2>>>(arrays.out, arrays.a, arrays.upload({0, 2}), -static_cast<long long>(size_t(arrays.a) / 4));
}

int main(int count, char **names) {
  return run_scenarios(count, names, {
    {"inside", inside},
    {"from-interior", from_interior},
    {"by-terms", by_terms},
    {"into-heap", into_heap},
    {"in-graph", in_graph},
    {"freed-while-loading", freed_while_loading},
    {"into-later-page", into_later_page},
    {"past-the-end", [] { Arrays().gather_at(256); }},
    {"before-the-start", [] { Arrays().gather_at(-4); }},
    {"far-away", [] { Arrays().gather_at(-(1 << 30)); }},
    {"misaligned", [] { Arrays().gather_at(6); }},
    {"into-neighbour", into_neighbour},
    {"past-the-chosen", past_the_chosen},
    {"past-the-copied", past_the_copied},
    {"to-null", to_null},
  });
}
