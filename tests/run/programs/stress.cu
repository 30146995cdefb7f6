// Runs each scenario that is named on its command line, then prints "ok" if every call and result was right.
#include <atomic>
#include <csignal>
#include <cstdio>
#include <cstdlib>
#include <cuda_runtime.h>
#include <fstream>
#include <map>
#include <string>
#include <sys/wait.h>
#include <thread>
#include <unistd.h>
#include <vector>

static std::atomic<int> failures{0}, rounds{0};
#define EXPECT(condition) ((condition) ? 0 : (std::printf("line %d failed\n", __LINE__), ++failures))
#define CHECK(call) EXPECT((call) == cudaSuccess)

const int N = 32, THREADS = 16;
static char *self;

__global__ void fill(int *out, int value) {
  out[threadIdx.x] = value;  // @fill
}

template <int> __global__ void fill_too_far(int *out) { out[threadIdx.x + 1] = 1; }

__global__ void spin(volatile int *flag) {
  while (!*flag) {}
}

static cudaStream_t new_stream() {
  cudaStream_t stream;
  CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
  return stream;
}

// Allocates, launches, reads back and frees, in stream order if `value` is odd.
static void round_trip(cudaStream_t stream, int value, int threads = N) {
  int *data, last = -1;
  CHECK(value % 2 ? cudaMallocAsync(&data, N * sizeof(int), stream) : cudaMalloc(&data, N * sizeof(int)));
  fill<<<1, threads, 0, stream>>>(data, value);
  CHECK(cudaMemcpyAsync(&last, data + N - 1, sizeof last, cudaMemcpyDeviceToHost, stream));
  CHECK(value % 2 ? cudaFreeAsync(data, stream) : cudaFree(data));
  CHECK(cudaStreamSynchronize(stream));
  EXPECT(last == value);
  ++rounds;
}

template <int... ID> static void overflow_as(int id, cudaStream_t stream, std::integer_sequence<int, ID...>) {
  void (*kernels[])(int *) = {fill_too_far<ID>...};
  int *data;
  CHECK(cudaMallocAsync(&data, N * sizeof(int), stream));
  kernels[id]<<<1, N, 0, stream>>>(data);
  CHECK(cudaFreeAsync(data, stream));
}

// With `faulty`, each thread has a fault of its own, halfway through.
static void crowd(bool faulty) {
  std::vector<std::thread> threads;
  for (int id = 0; id < THREADS; ++id) {
    threads.emplace_back([=] {
      cudaStream_t stream = id % 2 ? new_stream() : cudaStreamPerThread;
      for (int round = 0; round < 20; ++round) {
        if (faulty && round == 10) overflow_as(id, stream, std::make_integer_sequence<int, THREADS>());
        round_trip(stream, id * 100 + round);
      }
    });
  }
  for (auto &thread : threads) thread.join();
}

// Leaves threads at work for as long as the process lasts.
static void bustle() {
  for (int id = 0; id < 4; ++id) {
    std::thread([] {
      cudaStream_t stream = new_stream();
      for (int round = 0;; ++round) round_trip(stream, round);
    }).detach();
  }
  while (rounds < 20) std::this_thread::yield();
}

static long resident_kib() {
  long size, resident;
  std::ifstream("/proc/self/statm") >> size >> resident;
  return resident * sysconf(_SC_PAGESIZE) / 1024;
}

// Two streams take turns, and only the queue's depth holds the host back.
static void many_launches() {
  cudaStream_t streams[] = {new_stream(), new_stream()};
  cudaEvent_t turn;
  int *data;
  long warm = 0;
  CHECK(cudaEventCreate(&turn));
  CHECK(cudaMallocAsync(&data, sizeof(int), streams[0]));
  for (int launch = 0; launch < 100000; ++launch) {
    cudaStream_t stream = streams[launch / 10 % 2];
    if (launch % 10 == 0) CHECK(cudaStreamWaitEvent(stream, turn));
    fill<<<1, 1, 0, stream>>>(data, launch);
    if (launch % 10 == 9) CHECK(cudaEventRecord(turn, stream));
    // A stream's own thread takes its memory only once the host has left work to it.
    if (launch == 10000 || launch == 15010) usleep(600'000);
    if (launch == 20000) warm = resident_kib();
  }
  std::printf("grew by %ld KiB\n", resident_kib() - warm);
  EXPECT(resident_kib() - warm < 1024);
  CHECK(cudaFreeAsync(data, streams[1]));
}

// Every byte that was freed can be had again, and the checks still work when there is no more.
static void exhaust() {
  // With its redzones, a block is still small enough for the driver to pack it.
  const size_t size = 1000 << 10;
  size_t most = 0;
  for (int pass = 0; pass < 3; ++pass) {
    std::vector<void *> blocks;
    void *block;
    cudaError_t status;
    auto allocate = [&] { return pass == 1 ? cudaMallocAsync(&block, size, 0) : cudaMalloc(&block, size); };
    while ((status = allocate()) == cudaSuccess) blocks.push_back(block);
    EXPECT(status == cudaErrorMemoryAllocation && cudaGetLastError() == status);
    EXPECT(blocks.size() >= most && blocks.size() > 32);
    most = blocks.size();
    if (pass == 2) fill<<<1, 2>>>(static_cast<int *>(blocks.back()) + size / sizeof(int) - 1, 1);
    for (void *taken : blocks) CHECK(pass == 1 ? cudaFreeAsync(taken, 0) : cudaFree(taken));
  }
}

static void spawn(const char *scenario) {
  pid_t child = fork();
  if (child == 0) _exit(execl(self, self, scenario, nullptr));
  EXPECT(waitpid(child, nullptr, 0) == child);
}

static const std::map<std::string, void (*)()> scenarios = {
    {"clean", [] { round_trip(0, 1); }},
    {"overflow", [] { round_trip(0, 1, N + 1); }},
    {"crowd", [] { crowd(false); }},
    {"faulty-crowd", [] { crowd(true); }},
    {"bustle", bustle},
    {"many-launches", many_launches},
    {"exhaust", exhaust},
    {"spawn", [] { for (auto scenario : {"clean", "overflow", "clean"}) spawn(scenario); }},
    {"exec", [] { execl(self, self, "clean", nullptr); }},
    {"exit-elsewhere", [] { std::thread([] { std::exit(5); }).join(); }},
    {"kill", [] { std::raise(SIGKILL); }},
    {"spin", [] {
       int *flag;
       CHECK(cudaMalloc(&flag, sizeof(int)));
       CHECK(cudaMemset(flag, 0, sizeof(int)));
       spin<<<1, 1>>>(flag);
     }},
    // The program's own file then gets the numbers that ours had.
    {"close-all", [] {
       for (int descriptor = 3; descriptor < 1024; ++descriptor) close(descriptor);
       for (int copy = 0; copy < 16; ++copy) EXPECT(std::fopen(std::getenv("OWN_FILE"), "a"));
     }},
};

int main(int argc, char **argv) {
  self = argv[0];
  for (int index = 1; index < argc; ++index) scenarios.at(argv[index])();
  std::puts(failures ? "FAILED" : "ok");
  return failures != 0;
}
