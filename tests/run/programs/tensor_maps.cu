// Copies through tensor maps. Runs the scenario that its first argument names, and with a second argument plants that
// scenario's bug. Prints "ok". With -DCALL_FREE each kernel has a `setmaxnreg`, so that its checks make no call.
#include <cstdio>
#include <cstdlib>
#include <cuda.h>
#include <cuda_runtime.h>
#include <map>
#include <numeric>
#include <string>
#include <vector>

#define EXPECT(condition) ((condition) || is_buggy ? void() : (std::printf("line %d failed\n", __LINE__), std::exit(9)))
#define CHECK(call) EXPECT((call) == 0)
#define DRIVER(name) driver<decltype(name)>(#name)
#define SHARED(pointer) "r"(unsigned(__cvta_generic_to_shared(pointer)))
#define REPLACE(rest, ...) asm volatile("tensormap.replace.tile." rest ::__VA_ARGS__ : "memory")
#ifdef CALL_FREE
#define BEGIN() asm volatile("setmaxnreg.dec.sync.aligned.u32 64;")
#else
#define BEGIN()
#endif

constexpr int WIDTH = 32, ROWS = 20, BOX_ROWS = 8, BOX = WIDTH * BOX_ROWS, ROW_SIZE = WIDTH * sizeof(int), THREADS = 128;

static bool is_buggy;
static int *out;
__constant__ CUtensorMap constant_map;

static __device__ __forceinline__ void expect_bytes(uint64_t *barrier, int bytes) {
  asm volatile("mbarrier.init.shared.b64 [%0], 1; fence.proxy.async;" ::SHARED(barrier) : "memory");
  asm volatile("mbarrier.arrive.expect_tx.shared.b64 _, [%0], %1;" ::SHARED(barrier), "r"(bytes) : "memory");
}

static __device__ __forceinline__ void wait_and_show(uint64_t *barrier, const int *box, int count, int *out) {
  __syncthreads();
  for (int done = 0; !done;)
    asm volatile("{ .reg .pred p; mbarrier.try_wait.parity.shared.b64 p, [%1], 0; selp.b32 %0, 1, 0, p; }"
                 : "=r"(done) : SHARED(barrier) : "memory");
  for (int i = threadIdx.x; i < count; i += THREADS) out[blockIdx.x * count + i] = box[i];
}

// Each block loads the box at `row` to `shift` integers into its array.
static __device__ __forceinline__ void load_box(const CUtensorMap *map, int row, int shift, int *out) {
  __shared__ alignas(128) int box[BOX];
  __shared__ uint64_t barrier;
  if (threadIdx.x == 0) {
    expect_bytes(&barrier, sizeof box);
    asm volatile("cp.async.bulk.tensor.2d.shared::cluster.global.mbarrier::complete_tx::bytes [%0], [%1, {0, %2}], [%3];" ::SHARED(box + shift), "l"(map), "r"(row), SHARED(&barrier) : "memory");  // @load
  }
  wait_and_show(&barrier, box, BOX, out);
}

__global__ void by_value(const __grid_constant__ CUtensorMap map, int row, int shift, int *out) {
  BEGIN();
  load_box(&map, row, shift, out);
}

__global__ void by_pointer(const CUtensorMap *map, int row, int *out) {
  BEGIN();
  load_box(map ? map : &constant_map, row, 0, out);
}

static __device__ __forceinline__ void acquire(const CUtensorMap *map) {
  __syncthreads();
  asm volatile("fence.proxy.tensormap::generic.acquire.gpu [%0], 128;" ::"l"(map) : "memory");
}

static __device__ __forceinline__ void publish(CUtensorMap *to, const CUtensorMap *from) {
  __syncthreads();
  if (threadIdx.x < 32)
    asm volatile("tensormap.cp_fenceproxy.global.shared::cta.tensormap::generic.release.gpu.sync.aligned [%0], [%1], 128;"
                 ::"l"(to), SHARED(from) : "memory");
  acquire(to);
}

// As Triton does, each block makes a map from zeros.
__global__ void from_zeros(CUtensorMap *scratch, int *tensor, int rows, int row, int *out) {
  BEGIN();
  __shared__ alignas(128) CUtensorMap map;
  if (threadIdx.x < 32) reinterpret_cast<int *>(&map)[threadIdx.x] = 0;
  __syncthreads();
  if (threadIdx.x == 0) {
    REPLACE("global_address.shared::cta.b1024.b64 [%0], %1;", SHARED(&map), "l"(tensor));
    REPLACE("rank.shared::cta.b1024.b32 [%0], 1;", SHARED(&map));
    REPLACE("box_dim.shared::cta.b1024.b32 [%0], 0, %1;", SHARED(&map), "r"(WIDTH));
    REPLACE("box_dim.shared::cta.b1024.b32 [%0], 1, %1;", SHARED(&map), "r"(BOX_ROWS));
    REPLACE("global_dim.shared::cta.b1024.b32 [%0], 0, %1;", SHARED(&map), "r"(WIDTH));
    REPLACE("global_dim.shared::cta.b1024.b32 [%0], 1, %1;", SHARED(&map), "r"(rows));
    REPLACE("global_stride.shared::cta.b1024.b64 [%0], 0, %1;", SHARED(&map), "l"(uint64_t(ROW_SIZE)));
    REPLACE("element_stride.shared::cta.b1024.b32 [%0], 1, 1;", SHARED(&map));
    // `.f32.ftz`, whose number the Driver API gives to a type of 8 bytes.
    REPLACE("elemtype.shared::cta.b1024.b32 [%0], 8;", SHARED(&map));
    REPLACE("interleave_layout.shared::cta.b1024.b32 [%0], 0;", SHARED(&map));
    REPLACE("swizzle_mode.shared::cta.b1024.b32 [%0], 0;", SHARED(&map));
    REPLACE("fill_mode.shared::cta.b1024.b32 [%0], 0;", SHARED(&map));
  }
  publish(scratch + blockIdx.x, &map);
  load_box(scratch + blockIdx.x, row, 0, out);
}

// As CUTLASS does, each block changes a copy of the host's map.
__global__ void from_copy(const __grid_constant__ CUtensorMap given, CUtensorMap *scratch, int *tensor, int row, int *out) {
  BEGIN();
  __shared__ alignas(128) CUtensorMap map;
  if (threadIdx.x == 0) {
    map = given;
    REPLACE("global_address.shared::cta.b1024.b64 [%0], %1;", SHARED(&map), "l"(tensor));
  }
  publish(scratch + blockIdx.x, &map);
  load_box(scratch + blockIdx.x, row, 0, out);
}

__global__ void set_stride(CUtensorMap *map, uint64_t stride) {
  BEGIN();
  if (threadIdx.x == 0) REPLACE("global_stride.global.b1024.b64 [%0], 0, %1;", "l"(map), "l"(stride));  // @replace
  asm volatile("fence.proxy.tensormap::generic.release.gpu;" ::: "memory");
}

__global__ void store_ones(const __grid_constant__ CUtensorMap map, int row, bool adds) {
  BEGIN();
  __shared__ alignas(128) int box[BOX];
  for (int i = threadIdx.x; i < BOX; i += THREADS) box[i] = 1;
  asm volatile("fence.proxy.async;" ::: "memory");
  __syncthreads();
  if (threadIdx.x != 0) return;
  if (adds)
    asm volatile("cp.reduce.async.bulk.tensor.2d.global.shared::cta.add.bulk_group [%0, {0, %1}], [%2];" ::"l"(&map), "r"(row), SHARED(box) : "memory");  // @reduce
  else
    asm volatile("cp.async.bulk.tensor.2d.global.shared::cta.bulk_group [%0, {0, %1}], [%2];" ::"l"(&map), "r"(row), SHARED(box) : "memory");  // @store
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

constexpr int CHANNELS = 4, SIDE = 3, IMAGES = 2, PIXELS = 8, ELEMENTS = IMAGES * SIDE * SIDE * CHANNELS;

// The top right tap of a filter of 3 by 3, from the last row of an image on.
__global__ void load_column(const __grid_constant__ CUtensorMap map, int image, int *out) {
  BEGIN();
  __shared__ alignas(128) int column[PIXELS * CHANNELS];
  __shared__ uint64_t barrier;
  if (threadIdx.x == 0) {
    expect_bytes(&barrier, sizeof column);
    asm volatile("cp.async.bulk.tensor.4d.shared::cluster.global.im2col.mbarrier::complete_tx::bytes [%0], [%1, {0, 0, 1, %2}], [%3], {%4, %5};" ::SHARED(column), "l"(&map), "r"(image), SHARED(&barrier), "h"(short(2)), "h"(short(0)) : "memory");  // @column
  }
  wait_and_show(&barrier, column, PIXELS * CHANNELS, out);
}

// From the last two pixels of the last image on.
__global__ void store_column(const __grid_constant__ CUtensorMap map) {
  BEGIN();
  __shared__ alignas(128) int column[PIXELS * CHANNELS];
  if (threadIdx.x != 0) return;
  for (int i = 0; i < PIXELS * CHANNELS; ++i) column[i] = -i;
  asm volatile("fence.proxy.async;" ::: "memory");
  asm volatile("cp.async.bulk.tensor.4d.global.shared::cta.im2col_no_offs.bulk_group [%0, {0, 1, 2, 1}], [%1];" ::"l"(&map), SHARED(column) : "memory");  // @store-column
  asm volatile("cp.async.bulk.commit_group; cp.async.bulk.wait_group 0;" ::: "memory");
}

template <class Function> static Function *driver(const char *name) {
  void *function;
  CHECK(cudaGetDriverEntryPointByVersion(name, &function, 13000, 0));
  return reinterpret_cast<Function *>(function);
}

template <class T> static T *uploaded(const T *values, size_t count) {
  T *copy;
  CHECK(cudaMalloc(&copy, count * sizeof(T)));
  CHECK(cudaMemcpy(copy, values, count * sizeof(T), cudaMemcpyHostToDevice));
  return copy;
}

// 1, 2, 3 and so on.
static int *counting(int count = ROWS * WIDTH) {
  std::vector<int> values(count);
  std::iota(values.begin(), values.end(), 1);
  return uploaded(values.data(), count);
}

static std::vector<int> downloaded(const int *from, int count) {
  std::vector<int> values(count);
  CHECK(cudaMemcpy(values.data(), from, count * sizeof(int), cudaMemcpyDeviceToHost));
  return values;
}

static CUtensorMap tiled(int *tensor, cuuint64_t rows, cuuint64_t stride = ROW_SIZE) {
  CUtensorMap map;
  cuuint64_t extents[] = {WIDTH, rows};
  cuuint32_t box[] = {WIDTH, BOX_ROWS}, steps[] = {1, 1};
  CHECK(DRIVER(cuTensorMapEncodeTiled)(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 2, tensor, extents, &stride, box, steps, {}, {}, {}, {}));
  return map;
}

// With a bug, it has one image too many.
static CUtensorMap im2col(int *tensor, int corner) {
  constexpr int PIXEL_SIZE = CHANNELS * sizeof(int);
  CUtensorMap map;
  cuuint64_t extents[] = {CHANNELS, SIDE, SIDE, cuuint64_t(IMAGES + is_buggy)};
  cuuint64_t strides[] = {PIXEL_SIZE, SIDE * PIXEL_SIZE, SIDE * SIDE * PIXEL_SIZE};
  cuuint32_t steps[] = {1, 1, 1, 1};
  int corners[] = {corner, corner};
  CHECK(DRIVER(cuTensorMapEncodeIm2col)(&map, CU_TENSOR_MAP_DATA_TYPE_INT32, 4, tensor, extents, strides, corners, corners,
                                        CHANNELS, PIXELS, steps, {}, {}, {}, {}));
  return map;
}

// The box at `row` of a tensor that counts, with zeros outside.
static void expect_box(int row, int blocks = 1) {
  std::vector<int> found = downloaded(out, blocks * BOX);
  for (int i = 0; i < blocks * BOX; ++i) {
    int index = row * WIDTH + i % BOX;
    EXPECT(found[i] == (index >= 0 && index < ROWS * WIDTH ? index + 1 : 0));
  }
}

constexpr int LAST = ROWS - 4, BLOCKS = 4;

static void store(bool adds) {
  int *tensor = counting();
  store_ones<<<1, THREADS>>>(tiled(tensor, ROWS + is_buggy), LAST, adds);
  std::vector<int> found = downloaded(tensor, ROWS * WIDTH);
  for (int i = 0; i < ROWS * WIDTH; ++i) EXPECT(found[i] == (i < LAST * WIDTH ? i + 1 : adds * (i + 1) + 1));
}

static const std::map<std::string, void (*)()> SCENARIOS = {
    {"parameter", [] {
       CUtensorMap map = tiled(counting(), ROWS + is_buggy);
       // What CUTLASS and Triton do to a small tensor's map.
       reinterpret_cast<uint64_t *>(&map)[1] &= ~(1ull << 21);
       for (int row : {-100, -3, 1000, LAST}) by_value<<<1, THREADS>>>(map, row, 0, out), expect_box(row);
     }},
    {"too-large", [] {
       int row = ROWS - BOX_ROWS + is_buggy;
       by_value<<<1, THREADS>>>(tiled(counting(), 1 << 20), row, 0, out), expect_box(row);
     }},
    {"jump", [] {
       int *first = counting(), *second = counting();
       if (second < first) std::swap(first, second);
       by_value<<<1, THREADS>>>(tiled(first, 1 << 30), is_buggy ? (second - first) / WIDTH + 1 : 0, 0, out), expect_box(0);
     }},
    {"constant", [] {
       CUtensorMap map = tiled(counting(), ROWS + is_buggy);
       CHECK(cudaMemcpyToSymbol(constant_map, &map, sizeof map));
       by_pointer<<<1, THREADS>>>(nullptr, LAST, out), expect_box(LAST);
     }},
    {"freed", [] {
       int *tensor = counting();
       CUtensorMap map = tiled(tensor, ROWS), *copy = uploaded(&map, 1);
       by_pointer<<<1, THREADS>>>(copy, 0, out);
       if (is_buggy) CHECK(cudaFree(tensor));
       by_pointer<<<1, THREADS>>>(copy, LAST, out), expect_box(LAST);
     }},
    {"freed-map", [] {
       CUtensorMap map = tiled(counting(), ROWS), *copy = uploaded(&map, 1);
       if (is_buggy) CHECK(cudaFree(copy));
       by_pointer<<<1, THREADS>>>(copy, 0, out), expect_box(0);
     }},
    {"new-address", [] {
       int *old = counting();
       CUtensorMap map = tiled(old, ROWS);
       CHECK(cudaFree(old));
       CHECK(DRIVER(cuTensorMapReplaceAddress)(&map, counting((ROWS - is_buggy) * WIDTH)));
       by_value<<<1, THREADS>>>(map, LAST, 0, out), expect_box(LAST);
     }},
    {"shared", [] { by_value<<<1, THREADS>>>(tiled(counting(), ROWS), 0, is_buggy * WIDTH, out), expect_box(0); }},
    {"from-zeros", [] {
       auto scratch = reinterpret_cast<CUtensorMap *>(counting());
       from_zeros<<<BLOCKS, THREADS>>>(scratch, counting(), ROWS + is_buggy, LAST, out), expect_box(LAST, BLOCKS);
     }},
    {"from-copy", [] {
       auto scratch = reinterpret_cast<CUtensorMap *>(counting());
       from_copy<<<BLOCKS, THREADS>>>(tiled(nullptr, ROWS), scratch, counting((ROWS - is_buggy) * WIDTH), LAST, out);
       expect_box(LAST, BLOCKS);
     }},
    {"in-place", [] {
       CUtensorMap map = tiled(counting(), ROWS, 4 * ROW_SIZE), *copy = uploaded(&map, 1);
       set_stride<<<1, THREADS>>>(copy, ROW_SIZE + 16 * is_buggy);
       by_pointer<<<1, THREADS>>>(copy, LAST, out), expect_box(LAST);
     }},
    {"past-maps", [] {
       CUtensorMap map = tiled(counting(), ROWS);
       set_stride<<<1, THREADS>>>(uploaded(&map, 1) + is_buggy, ROW_SIZE);
     }},
    {"store", [] { store(false); }},
    {"reduce", [] { store(true); }},
    {"im2col", [] {
       CUtensorMap map = im2col(counting(ELEMENTS), -1);
       // The pixels that arrive, by their index in the tensor: the end of one image, a row of padding, the next image.
       const int pixels[IMAGES][PIXELS] = {{5, -1, -1, -1, -1, 10, 11, -1}, {14, -1, -1, -1, -1, -1, -1, -1}};
       for (int image = 0; image < IMAGES; ++image) {
         load_column<<<1, THREADS>>>(map, image, out);
         std::vector<int> found = downloaded(out, PIXELS * CHANNELS);
         for (int i = 0; i < PIXELS * CHANNELS; ++i) {
           int pixel = pixels[image][i / CHANNELS];
           EXPECT(found[i] == (pixel < 0 ? 0 : pixel * CHANNELS + i % CHANNELS + 1));
         }
       }
     }},
    {"im2col-store", [] {
       int *tensor = counting(ELEMENTS), first = ELEMENTS - 2 * CHANNELS;
       store_column<<<1, THREADS>>>(im2col(tensor, 0));
       std::vector<int> found = downloaded(tensor, ELEMENTS);
       for (int i = 0; i < ELEMENTS; ++i) EXPECT(found[i] == (i < first ? i + 1 : first - i));
     }},
    // The next two are correct, and cannot be checked.
    {"patched", [] {
       CUtensorMap map = tiled(counting(), ROWS);
       reinterpret_cast<char *>(&map)[127] ^= 1;
       by_value<<<1, THREADS>>>(map, 0, 0, out), expect_box(0);
     }},
    {"two-allocations", [] {
       int *first = counting(WIDTH), *second = counting(WIDTH);
       if (second < first) std::swap(first, second);
       by_value<<<1, THREADS>>>(tiled(first, 2, (second - first) * sizeof(int)), 0, 0, out);
       EXPECT(downloaded(out, BOX)[WIDTH] == 1);
     }},
};

int main(int count, char **arguments) {
  is_buggy = count > 2;
  out = counting(BLOCKS * BOX);
  SCENARIOS.at(arguments[1])();
  CHECK(cudaDeviceSynchronize());
  std::puts("ok");
}
