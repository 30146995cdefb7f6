// What textures and tensor maps give.
#undef NDEBUG
#include <cassert>
#include <cstdio>
#include <cuda.h>
#include <cuda/barrier>

namespace tma = cuda::device::experimental;
constexpr int SIDE = 32, ROWS = 8;

__global__ void fetch(float *out, cudaTextureObject_t line, cudaTextureObject_t plane) {
  out[0] = tex1Dfetch<float>(line, 37), out[1] = tex1Dfetch<float>(line, SIDE * SIDE);
  out[2] = tex2D<float>(plane, 2.75f, 3.5f), out[3] = tex2D<float>(plane, -9.0f, 1.5f);
}

// Loads a swizzled tile that hangs over the right edge, shows it, and stores it over the bottom edge.
__global__ void move_tile(float *out, const __grid_constant__ CUtensorMap map) {
  __shared__ alignas(1024) float tile[ROWS * SIDE];
#pragma nv_diag_suppress static_var_with_dynamic_init
  __shared__ cuda::barrier<cuda::thread_scope_block> barrier;
  init(&barrier, 1);
  tma::fence_proxy_async_shared_cta();
  tma::cp_async_bulk_tensor_2d_global_to_shared(tile, &map, 4, 2, barrier);
  barrier.wait(cuda::device::barrier_arrive_tx(barrier, 1, sizeof tile));
  for (int i = 0; i < ROWS * SIDE; ++i) out[i] = tile[i];
  tma::cp_async_bulk_tensor_2d_shared_to_global(&map, 0, SIDE - 2, tile);
  tma::cp_async_bulk_commit_group();
  tma::cp_async_bulk_wait_group_read<0>();
}

int main() {
  float *in, *out;
  size_t size = SIDE * SIDE * sizeof(float);
  assert(cudaMallocManaged(&in, size) == cudaSuccess && cudaMallocManaged(&out, size) == cudaSuccess);
  for (int i = 0; i < SIDE * SIDE; ++i) in[i] = i;

  cudaResourceDesc linear = {cudaResourceTypeLinear}, pitched = {cudaResourceTypePitch2D};
  linear.res.linear = {in, cudaCreateChannelDesc<float>(), size};
  pitched.res.pitch2D = {in, cudaCreateChannelDesc<float>(), SIDE, SIDE, SIDE * sizeof(float)};
  cudaTextureDesc plain = {}, filtered = {{cudaAddressModeClamp, cudaAddressModeClamp}, cudaFilterModeLinear};
  cudaTextureObject_t line, plane;
  assert(cudaCreateTextureObject(&line, &linear, &plain, nullptr) == cudaSuccess);
  assert(cudaCreateTextureObject(&plane, &pitched, &filtered, nullptr) == cudaSuccess);
  fetch<<<1, 1>>>(out, line, plane);
  assert(cudaDeviceSynchronize() == cudaSuccess);
  assert(cudaDestroyTextureObject(line) == cudaSuccess && cudaDestroyTextureObject(plane) == cudaSuccess);
  assert(out[0] == 37 && out[1] == 0 && out[2] == 3 * SIDE + 2.25f && out[3] == SIDE);

  decltype(cuTensorMapEncodeTiled) *encode;
  assert(cudaGetDriverEntryPointByVersion("cuTensorMapEncodeTiled", (void **)&encode, 12000, 0) == cudaSuccess);
  alignas(64) CUtensorMap map;
  cuuint64_t extents[] = {SIDE, SIDE}, stride = SIDE * sizeof(float);
  cuuint32_t tile[] = {SIDE, ROWS}, steps[] = {1, 1};
  assert(encode(&map, CU_TENSOR_MAP_DATA_TYPE_FLOAT32, 2, in, extents, &stride, tile, steps, {},
                CU_TENSOR_MAP_SWIZZLE_128B, {}, {}) == CUDA_SUCCESS);
  move_tile<<<1, 1>>>(out, map);
  assert(cudaDeviceSynchronize() == cudaSuccess);
  for (int y = 0; y < ROWS; ++y)
    for (int x = 0; x < SIDE; ++x) {
      float expected = x + 4 < SIDE ? (y + 2) * SIDE + x + 4 : 0;
      assert(out[y * SIDE + (x ^ 4 * y)] == expected && (y >= 2 || in[(SIDE - 2 + y) * SIDE + x] == expected));
    }
  cudaFree(in), cudaFree(out);
  std::puts("ok");
}
