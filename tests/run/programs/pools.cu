// A pool of one block, which declares its pieces through ptxsan.h or, with -DWITH_NVTX, through NVTX.
#include "scenarios.h"
#include <ptxsan.h>

const size_t BLOCK = 4096;
static char *block;

#ifdef WITH_NVTX
#include <nvtx3/nvToolsExtMem.h>

static nvtxMemHeapHandle_t heap;
static nvtxMemRegionHandle_t last_region;

template <class T> static T described() {
  T description = {};
  description.extCompatID = NVTX_EXT_COMPATID_MEM, description.structSize = sizeof(T);
  return description;
}

static void open_pool(uint32_t usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR) {
  nvtxMemVirtualRangeDesc_t range = {BLOCK, block = device_bytes(BLOCK)};
  auto description = described<nvtxMemHeapDesc_t>();
  description.usage = usage, description.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  description.typeSpecificDescSize = sizeof range, description.typeSpecificDesc = &range;
  heap = nvtxMemHeapRegister(nullptr, &description);
}

static char *take(size_t offset, size_t size) {
  nvtxMemVirtualRangeDesc_t range = {size, block + offset};
  auto batch = described<nvtxMemRegionsRegisterBatch_t>();
  batch.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS, batch.heap = heap, batch.regionHandleElementsOut = &last_region;
  batch.regionCount = 1, batch.regionDescElementSize = sizeof range, batch.regionDescElements = &range;
  nvtxMemRegionsRegister(nullptr, &batch);  // @take
  return block + offset;
}

static void give(const void *piece, uint32_t kind = NVTX_MEM_REGION_REF_TYPE_POINTER) {
  nvtxMemRegionRef_t reference = {piece};
  auto batch = described<nvtxMemRegionsUnregisterBatch_t>();
  batch.refType = kind, batch.refCount = 1, batch.refElementSize = sizeof reference, batch.refElements = &reference;
  nvtxMemRegionsUnregister(nullptr, &batch);  // @give
}

static void resize(char *piece, size_t size) {
  nvtxMemVirtualRangeDesc_t range = {size, piece};
  auto batch = described<nvtxMemRegionsResizeBatch_t>();
  batch.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  batch.regionDescCount = 1, batch.regionDescElementSize = sizeof range, batch.regionDescElements = &range;
  nvtxMemRegionsResize(nullptr, &batch);
}

static void name_last(const char *name) {
  nvtxMemRegionNameDesc_t naming = {NVTX_MEM_REGION_REF_TYPE_HANDLE, NVTX_MESSAGE_TYPE_ASCII};
  naming.region.handle = last_region, naming.name.ascii = name;
  auto batch = described<nvtxMemRegionsNameBatch_t>();
  batch.regionCount = 1, batch.regionElementSize = sizeof naming, batch.regionElements = &naming;
  nvtxMemRegionsName(nullptr, &batch);
}

static void reset() { nvtxMemHeapReset(nullptr, heap); }
#else
static void open_pool() { ptxsan_poison(block = device_bytes(BLOCK), BLOCK); }

static char *take(size_t offset, size_t size) {
  ptxsan_pool_alloc(block + offset, size);  // @take
  return block + offset;
}

static void give(const void *piece) {
  ptxsan_pool_free(piece);  // @give
}

static void reset() { ptxsan_pool_reset(block, BLOCK); }
#endif

// Nothing here waits, so each kernel is still queued when its piece is freed and handed out again.
static void clean() {
  char *first = take(0, 128), *second = take(128, 64);
  launch(first, 0, 32), launch(second, 0, 16);
  launch(first + 128, -32, 32);
  give(first), give(second), give(take(64, 0)), give(nullptr);
  char *again = take(32, 256);
  launch(again, 0, 64);
  EXPECT(int_at(again + 252) == 7);
  reset();
  launch(take(0, BLOCK), 0, 1024);
}

static void captured() {
  cudaStream_t stream;
  cudaGraph_t graph;
  cudaGraphExec_t replay;
  CHECK(cudaStreamCreate(&stream));
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  for (int count : {32, 8, 64}) launch(take(0, count * 4), 0, count, stream), give(block);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&replay, graph));
  CHECK(cudaGraphLaunch(replay, stream));
  EXPECT(int_at(block + 252) == 7);
}

static void give_in_host_function() {
  launch(take(0, 128), 0, 32);
  CHECK(cudaLaunchHostFunc(nullptr, [](void *piece) { give(piece); }, block));
  CHECK(cudaDeviceSynchronize());
}

int main(int count, char **names) {
  open_pool();
  std::atexit([] { cudaFree(block); });
  return run_scenarios(count, names, {
      {"clean", clean},
      {"captured", captured},
      {"host-function", give_in_host_function},
      {"use", [] { launch(block, 0, 1); }},
      {"into-next", [] { take(0, 128), take(128, 128), take(256, 128), launch(block + 128, 1, 32); }},
      {"freed", [] { give(take(0, 128)); }},
      {"give", [] { give(block); }},
      {"interior", [] { give(take(0, 128) + 4); }},
      {"reset", [] { take(0, 128), reset(); }},
      {"long-copy", [] { take(0, 2), take(2, 126), int_at(block); }},
      {"copy", [] { int_at(block); }},
      {"free-block", [] { take(0, 128), CHECK(cudaFree(block)), launch(block, 0, 1), block = nullptr; }},
      {"free-block-async", [] { take(0, 128), take(128, 128), launch(block, 1, 32), CHECK(cudaFreeAsync(block, 0)), block = nullptr; }},
#ifdef WITH_NVTX
      {"by-handle", [] { take(0, 128), give(last_region, NVTX_MEM_REGION_REF_TYPE_HANDLE); }},
      {"grown", [] { resize(take(0, 64), 128), launch(block, 0, 32); }},
      {"shrunk", [] { take(0, 128), name_last("weights"), resize(block, 64), launch(block, 0, 17); }},
      {"unregistered", [] { take(0, 8), nvtxMemHeapUnregister(nullptr, heap), launch(block, 0, 1024); }},
      {"layout", [] {
         CHECK(cudaFree(block));
         open_pool(NVTX_MEM_HEAP_USAGE_TYPE_LAYOUT), give(take(0, 8)), launch(block, 0, 1024);
       }},
      {"mark", [] { nvtxMarkA("mark"); }},
#else
      {"hole", [] { ptxsan_unpoison(block, BLOCK), ptxsan_poison(block + 64, 4), launch(block, 17, 32); }},
      {"into-hole", [] { launch(block, 0, 17); }},
#endif
  });
}
