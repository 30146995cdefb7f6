// Programs that leak, never end, or ignore what their calls return.
#include <csignal>
#include <dlfcn.h>
#include <iostream>
#include <thread>
#include <unistd.h>

#include "scenarios.h"

extern "C" __global__ void wait_for(volatile int *flags, int at) {
  while (!flags[at]) {}  // @wait
}

extern "C" __global__ void keep(int size) { *static_cast<volatile char *>(malloc(size)) = 0; }  // @keep

extern "C" __global__ void stop() { __trap(); }

static void leak_at_five_places() {
  void *p;
  CHECK(cudaMalloc(&p, 10));
  for (size_t size : {300, 500, 400}) CHECK(cudaMalloc(&p, size));  // @several
  CHECK(cudaMalloc(&p, 20));
  CHECK(cudaMallocHost(&p, 1000));  // @pinned
  keep<<<1, 2>>>(64);
}

// The element past the end reads as 0 under --recover, and so does the first.
static void hang_in_kernel(int at) {
  int *flags = reinterpret_cast<int *>(device_bytes(128));
  CHECK(cudaMemset(flags, 0, 128));
  wait_for<<<1, 1>>>(flags, at);
}

template <class... Arguments>
static void call_driver(const char *name, Arguments... arguments) {
  reinterpret_cast<int (*)(Arguments...)>(dlsym(dlopen("libcuda.so.1", RTLD_NOW), name))(arguments...);
}

static void refused_by_driver() {
  cudaFunction_t function;
  CHECK(cudaGetFuncBySymbol(&function, reinterpret_cast<void *>(stop)));
  call_driver("cuLaunchKernel", function, 1, 1, 1, 2048, 1, 1, 0, nullptr, nullptr, nullptr);
}

// A query that says "not yet" has not failed.
static void not_ready() {
  int *flag;
  CHECK(cudaMallocHost(&flag, sizeof(int)));
  *flag = 0;
  wait_for<<<1, 1>>>(flag, 0);
  EXPECT(cudaStreamQuery(nullptr) == cudaErrorNotReady);
  *static_cast<volatile int *>(flag) = 1;
  CHECK(cudaDeviceSynchronize());
  CHECK(cudaFreeHost(flag));
}

int main(int count, char **names) {
  return run_scenarios(count, names, {
      {"leaks", leak_at_five_places},
      {"clean", [] {
         char *bytes = device_bytes(4);
         launch(bytes, 0, 1);
         CHECK(cudaFree(bytes));
       }},
      {"overflow", [] { launch(device_bytes(4), 0, 2); }},
      {"reset", [] { CHECK(cudaDeviceReset()); }},
      {"trap", [] { stop<<<1, 1>>>(); }},

      {"refused", [] { fill<<<dim3(1, 66000), 1>>>(nullptr, 0, 0); }},  // @refused
      {"refused-by-driver", refused_by_driver},
      {"ask", [] { EXPECT(cudaGetLastError() != cudaSuccess); }},
      {"bad-device", [] { cudaSetDevice(99); }},
      {"bad-driver-call", [] { call_driver("cuDeviceGet", new int, 99); }},
      {"long-fill", [] { cudaMemset(device_bytes(4), 0, 5); }},
      {"not-ready", not_ready},

      {"print", [] { std::printf("one\ntwo"); }},
      {"print-c++", [] { std::ios::sync_with_stdio(false), std::cout << "three"; }},
      {"print-to-file", [] { std::fputs("four", std::fopen("results", "w")); }},
      {"kill", [] { raise(SIGKILL); }},
      {"exit", [] { std::exit(0); }},
      {"endless-kernel", [] { hang_in_kernel(0); }},
      {"endless-overread", [] { hang_in_kernel(32); }},
      {"endless-host", [] { for (;;) std::this_thread::yield(); }},
      {"endless-input", [] {
         int ends[2];
         CHECK(pipe(ends));
         dup2(ends[0], STDIN_FILENO), std::getchar();
       }},
      {"endless-launches", [] {
         for (char *bytes = device_bytes(4);;) launch(bytes, 0, 1);
       }},
  });
}
