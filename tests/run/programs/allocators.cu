// Memory that is mapped, registered, another process's or another device's.
#include "scenarios.h"
#include <cuda.h>
#include <unistd.h>

static void *look_up(const char *name) {
  void *found = nullptr;
  CHECK(cudaGetDriverEntryPointByVersion(name, &found, 12000, cudaEnableDefault));
  return found;
}
#define DRIVER(name) reinterpret_cast<decltype(&name)>(look_up(#name))

const size_t GRANULE = 2 << 20;
const int WORDS = GRANULE / 4;
static char *memory;

static CUdeviceptr at(size_t granule) { return reinterpret_cast<CUdeviceptr>(memory) + granule * GRANULE; }

static void allow(size_t granule) {
  const CUmemAccessDesc access = {{CU_MEM_LOCATION_TYPE_DEVICE, 0}, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CHECK(DRIVER(cuMemSetAccess)(at(granule), GRANULE, &access, 1));
}

// Of five granules, 0 and 1 are adjacent, 2 is left out, 3 is an alias of 0, and 4 has no access.
static void map() {
  const CUmemAllocationProp properties = {CU_MEM_ALLOCATION_TYPE_PINNED, {}, {CU_MEM_LOCATION_TYPE_DEVICE, 0}};
  CUmemGenericAllocationHandle physical[2];
  CHECK(DRIVER(cuMemAddressReserve)(reinterpret_cast<CUdeviceptr *>(&memory), 5 * GRANULE, 0, 0, 0));
  for (auto &handle : physical) CHECK(DRIVER(cuMemCreate)(&handle, GRANULE, &properties, 0));
  for (int granule : {0, 1, 3, 4}) CHECK(DRIVER(cuMemMap)(at(granule), GRANULE, 0, physical[granule == 1], 0));
  for (int granule : {0, 1, 3}) allow(granule);
  for (auto handle : physical) CHECK(DRIVER(cuMemRelease)(handle));
}

static void use_mapped() {
  CHECK(cudaMemset(memory, 0, 2 * GRANULE));
  launch(memory, WORDS - 16, 32), launch(memory + GRANULE, -16, 32), launch(memory, 3 * WORDS, 1);
  EXPECT(int_at(memory) == 7 && int_at(memory + 4 * GRANULE - 4) == 7 && int_at(memory + GRANULE + 60) == 7);
  launch(memory, 0, 32);
}

static void unmap() {
  CHECK(DRIVER(cuMemUnmap)(at(0), 2 * GRANULE));  // @unmap
}

static void register_host() {
  memory = static_cast<char *>(std::aligned_alloc(4096, 3 * 4096));
  CHECK(cudaHostRegister(memory, 4096, cudaHostRegisterMapped));
}

static struct {
  cudaIpcMemHandle_t memory;
  cudaIpcEventHandle_t filled;
} handles;

// The importer is this program again, with the handles on its standard input.
static void share(const char *scenarios) {
  memory = device_bytes(128);
  cudaEvent_t filled;
  CHECK(cudaEventCreateWithFlags(&filled, cudaEventInterprocess | cudaEventDisableTiming));
  CHECK(cudaIpcGetEventHandle(&handles.filled, filled));
  CHECK(cudaIpcGetMemHandle(&handles.memory, memory));
  CHECK(cudaMemsetAsync(memory, 1, 128));
  CHECK(cudaEventRecord(filled));
  const std::string command = "/proc/" + std::to_string(getpid()) + "/exe open " + scenarios;
  const char *launcher = std::getenv("IMPORTER_LAUNCHER");
  FILE *importer = popen(((launcher ? launcher : "") + (" " + command)).c_str(), "w");
  std::fwrite(&handles, sizeof handles, 1, importer);
  if (pclose(importer) == 0) EXPECT(int_at(memory) == 7 && int_at(memory + 124) == 7);
  CHECK(cudaFree(memory));
}

static void open_shared() {
  EXPECT(std::fread(&handles, sizeof handles, 1, stdin) == 1);
  cudaEvent_t filled;
  CHECK(cudaIpcOpenEventHandle(&filled, handles.filled));
  CHECK(cudaStreamWaitEvent(nullptr, filled));
  void *again;
  CUdeviceptr base;
  size_t size;
  CHECK(cudaIpcOpenMemHandle(reinterpret_cast<void **>(&memory), handles.memory, cudaIpcMemLazyEnablePeerAccess));
  CHECK(cudaIpcOpenMemHandle(&again, handles.memory, cudaIpcMemLazyEnablePeerAccess));
  CHECK(cudaIpcCloseMemHandle(again));
  CHECK(DRIVER(cuMemGetAddressRange)(&base, &size, at(0) + 5));
  EXPECT(again == memory && base == at(0) && size == 128 && int_at(memory) == 0x01010101);
}

static void allocate_on_other_device() {
  CHECK(cudaSetDevice(1));
  memory = device_bytes(128);
  CHECK(cudaSetDevice(0));
}

int main(int count, char **names) {
  return run_scenarios(count, names, {
      {"use", [] { launch(memory, 0, 32); }},
      {"overflow", [] { launch(memory, 1, 32); }},
      {"read", [] { EXPECT(int_at(memory) == 7); }},
      {"free", [] { CHECK(cudaFree(memory)); }},  // @free
      {"reset", [] { CHECK(cudaDeviceReset()); }},

      {"map", map},
      {"use-mapped", use_mapped},
      {"past-mapped", [] { launch(memory, 2 * WORDS - 31, 32); }},
      {"copy-past-mapped", [] { int_at(memory + 2 * GRANULE - 2); }},
      {"no-access", [] { launch(memory + 4 * GRANULE, 0, 1); }},
      {"unmap", unmap},
      {"unreserve", [] {
         CHECK(DRIVER(cuMemUnmap)(at(3), 2 * GRANULE));
         CHECK(DRIVER(cuMemAddressFree)(at(0), 5 * GRANULE));
       }},

      {"register", register_host},
      {"register-next", [] { CHECK(cudaHostRegister(memory + 4096, 4096, cudaHostRegisterMapped)); }},
      {"past-page", [] { launch(memory, 1024 - 31, 32); }},
      {"unregister", [] { CHECK(cudaHostUnregister(memory)); }},

      {"share", [] { share("use close"); }},
      {"share-overflow", [] { share("overflow"); }},
      {"share-closed", [] { share("close use"); }},
      {"open", open_shared},
      {"close", [] { CHECK(cudaIpcCloseMemHandle(memory)); }},

      {"other-device", allocate_on_other_device},
      {"peer", [] { CHECK(cudaDeviceEnablePeerAccess(1, 0)); }},
      {"no-peer", [] { CHECK(cudaDeviceDisablePeerAccess(1)); }},
  });
}
