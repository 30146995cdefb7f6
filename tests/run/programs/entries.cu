// Launches one kernel, which its arguments prove safe, in the way that the command line names.
#include <cuda.h>

#include "scenarios.h"

template <class Function> static Function *driver(const char *name) {
  void *found = nullptr;
  CHECK(cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault));
  return reinterpret_cast<Function *>(found);
}
#define DRIVER(name) driver<decltype(name)>(#name)

struct Arguments {
  int *out, first, value;
};

static void launch_by(int first, CUresult (*submit)(CUfunction, Arguments &)) {
  Arguments arguments{reinterpret_cast<int *>(device_bytes(128)), first, 7};
  cudaFunction_t function;
  CHECK(cudaGetFuncBySymbol(&function, reinterpret_cast<void *>(fill)));
  CHECK(submit(function, arguments));
  EXPECT(int_at(arguments.out + 31) == 7);
  CHECK(cudaFree(arguments.out));
}

static CUresult packed(CUfunction function, Arguments &arguments) {
  size_t size = sizeof arguments;
  void *extra[] = {CU_LAUNCH_PARAM_BUFFER_POINTER, &arguments, CU_LAUNCH_PARAM_BUFFER_SIZE, &size, CU_LAUNCH_PARAM_END};
  return DRIVER(cuLaunchKernel)(function, 1, 1, 1, 32, 1, 1, 0, nullptr, nullptr, extra);
}

static CUresult cooperative(CUfunction function, Arguments &arguments) {
  void *each[] = {&arguments.out, &arguments.first, &arguments.value};
  return DRIVER(cuLaunchCooperativeKernel)(function, 1, 1, 1, 32, 1, 1, 0, nullptr, each);
}

int main(int count, char **names) {
  return run_scenarios(count, names, {
    {"packed", [] { launch_by(0, packed); }},
    {"packed-overflow", [] { launch_by(1, packed); }},
    {"cooperative", [] { launch_by(0, cooperative); }},
    {"cooperative-overflow", [] { launch_by(1, cooperative); }},
  });
}
