// NVTX's permissions and its marks of initialized memory. Its scenarios are steps: each sets permissions, or uses `data`.
#include "scenarios.h"
#include <nvtx3/nvToolsExtMem.h>
#include <nvtx3/nvToolsExtMemCudaRt.h>

enum { READ = 1, WRITE = 2, ATOMIC = 4, RESET = 8 };
const size_t SIZE = 256;

static int *data, *result;
static cudaStream_t stream;
static nvtxMemPermissionsHandle_t object;

__global__ void peek(const int *from, int *to) { *to = from[1]; }  // @peek
__global__ void add(int *to) { to[threadIdx.x] += 1; }  // @add
__global__ void count(int *to) { atomicAdd(to, 1); }  // @count
__global__ void follow(int **to) { **to = 1; }  // @follow

__global__ void copy(const int *from, int *to) { *to = *from; }
__global__ void decide(const int *from, int *to) { if (*from > 0) atomicAdd(to, 1); }  // @decide

template <class T> static T described() {
  T description = {};
  description.extCompatID = NVTX_EXT_COMPATID_MEM, description.structSize = sizeof(T);
  return description;
}

static int *zeros(size_t size) {
  char *bytes = device_bytes(size);
  CHECK(cudaMemset(bytes, 0, size));
  return reinterpret_cast<int *>(bytes);
}

static void assign(uint32_t flags, nvtxMemPermissionsHandle_t to = nvtxMemCudaGetProcessWidePermissions(nullptr), void *region = data) {
  nvtxMemPermissionsAssignRegionDesc_t assignment = {flags, NVTX_MEM_REGION_REF_TYPE_POINTER, {region}};
  auto batch = described<nvtxMemPermissionsAssignBatch_t>();
  batch.permissions = to, batch.regionCount = 1, batch.regionElementSize = sizeof assignment, batch.regionElements = &assignment;
  nvtxMemPermissionsAssign(nullptr, &batch);
}

static void bind(uint32_t flags = 0) { nvtxMemPermissionsBind(nullptr, object, NVTX_MEM_PERMISSIONS_BIND_SCOPE_CUDA_STREAM, flags); }

static nvtxMemHeapHandle_t heap;

static void take(int *piece) {
  nvtxMemVirtualRangeDesc_t range = {SIZE / 2, piece};
  auto batch = described<nvtxMemRegionsRegisterBatch_t>();
  batch.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS, batch.heap = heap;
  batch.regionCount = 1, batch.regionDescElementSize = sizeof range, batch.regionDescElements = &range;
  nvtxMemRegionsRegister(nullptr, &batch);
  CHECK(cudaMemset(piece, 0, SIZE / 2));
}

// Makes `data` the first of two regions.
static void divide() {
  nvtxMemVirtualRangeDesc_t range = {SIZE, data};
  auto description = described<nvtxMemHeapDesc_t>();
  description.usage = NVTX_MEM_HEAP_USAGE_TYPE_SUB_ALLOCATOR, description.type = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  description.typeSpecificDescSize = sizeof range, description.typeSpecificDesc = &range;
  heap = nvtxMemHeapRegister(nullptr, &description);
  take(data), take(data + 32);
}

static void mark(size_t size) {
  nvtxMemVirtualRangeDesc_t range = {size, data};
  auto batch = described<nvtxMemMarkInitializedBatch_t>();
  batch.regionType = NVTX_MEM_TYPE_VIRTUAL_ADDRESS;
  batch.regionDescCount = 1, batch.regionDescElementSize = sizeof range, batch.regionDescElements = &range;
  nvtxMemCudaMarkInitialized(nullptr, nullptr, false, &batch);
}

static void replay() {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  launch(data, 0, 1, stream);
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  CHECK(cudaGraphLaunch(executable, stream));
}

int main(int length, char **names) {
  data = zeros(SIZE), result = zeros(8);
  CHECK(cudaStreamCreate(&stream));
  return run_scenarios(length, names, {
      {"read-only", [] { assign(READ); }},
      {"write-only", [] { assign(WRITE); }},
      {"all", [] { assign(READ | WRITE | ATOMIC); }},
      {"reset", [] { assign(RESET); }},
      {"reset-all", [] { nvtxMemPermissionsReset(nullptr, NVTX_MEM_PERMISSIONS_HANDLE_PROCESS_WIDE); }},
      {"interior", [] { assign(READ, nullptr, data + 1); }},
      {"device-writes", [] { assign(READ | WRITE, nvtxMemCudaGetDeviceWidePermissions(nullptr, 0)); }},
      {"other-device-reads", [] { assign(READ, nvtxMemCudaGetDeviceWidePermissions(nullptr, 1)); }},
      {"peers-read", [] { nvtxMemCudaSetPeerAccess(nullptr, nvtxMemCudaGetDeviceWidePermissions(nullptr, 0), -1, READ); }},
      {"own-peer-writes", [] { nvtxMemCudaSetPeerAccess(nullptr, nvtxMemCudaGetDeviceWidePermissions(nullptr, 0), 0, WRITE); }},
      {"create", [] { object = nvtxMemPermissionsCreate(nullptr, 0); }},
      {"create-excluding", [] { object = nvtxMemPermissionsCreate(nullptr, WRITE); }},
      {"object-reads", [] { assign(READ, object); }},
      {"object-writes", [] { assign(WRITE, object); }},
      {"bind", [] { bind(); }},
      {"bind-strictly", [] { bind(WRITE); }},
      {"unbind", [] { nvtxMemPermissionsUnbind(nullptr, NVTX_MEM_PERMISSIONS_BIND_SCOPE_CUDA_STREAM); }},
      {"destroy", [] { nvtxMemPermissionsDestroy(nullptr, object); }},
      {"divide", divide},
      {"take-again", [] { nvtxMemHeapReset(nullptr, heap), take(data); }},
      {"unwritten", [] { data = reinterpret_cast<int *>(device_bytes(SIZE)); }},
      {"mark", [] { mark(4); }},
      {"mark-half", [] { mark(2); }},

      {"copy-unwritten", [] { copy<<<1, 1>>>(reinterpret_cast<int *>(device_bytes(4)), data); }},
      {"decide", [] { decide<<<1, 1>>>(data, result); }},
      {"read", [] { peek<<<1, 1>>>(data, result); }},
      {"write", [] { launch(data, 0, 32); }},
      {"write-second", [] { launch(data + 32, 0, 32); }},
      {"write-on-stream", [] { launch(data, 0, 32, stream); }},
      {"add", [] { add<<<1, 32>>>(data); }},
      {"count", [] { count<<<1, 32>>>(data); }},
      {"follow", [] {
         CHECK(cudaMemcpy(result, &data, sizeof data, cudaMemcpyHostToDevice));
         follow<<<1, 1>>>(reinterpret_cast<int **>(result));
       }},
      {"replay", replay},
      {"memset", [] { CHECK(cudaMemset(data, 1, SIZE)); }},
  });
}
