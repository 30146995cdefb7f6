// Textures and surfaces. Runs the scenario that its first argument names, and with a second argument plants that
// scenario's bug. Prints "ok".
#include <cstdio>
#include <cstdlib>
#include <map>
#include <numeric>
#include <string>

#define EXPECT(condition) ((condition) || is_buggy ? void() : (std::printf("line %d failed\n", __LINE__), std::exit(9)))
#define CHECK(call) EXPECT((call) == 0)

constexpr int SIDE = 32, ROW_SIZE = SIDE * sizeof(int);

static bool is_buggy;
static int numbers[SIDE * SIDE], *out;

__global__ void fetch(cudaTextureObject_t line, int index, int *out) {
  *out = tex1Dfetch<int>(line, index);  // @fetch
}

__global__ void sample(cudaTextureObject_t plane, int *out) {
  *out = tex2D<int>(plane, 3.5f, 2.5f);  // @sample
}

__global__ void paint(cudaSurfaceObject_t surface, int value) {
  surf2Dwrite(value, surface, 3 * sizeof(int), 2);  // @paint
}

static int result() {
  int value = 0;
  CHECK(cudaMemcpy(&value, out, sizeof value, cudaMemcpyDeviceToHost));
  return value;
}

static int *rows(int count) {
  int *texels;
  CHECK(cudaMalloc(&texels, count * ROW_SIZE));
  CHECK(cudaMemcpy(texels, numbers, count * ROW_SIZE, cudaMemcpyHostToDevice));
  return texels;
}

static cudaResourceDesc pitched(int *texels) {
  cudaResourceDesc resource = {cudaResourceTypePitch2D};
  resource.res.pitch2D = {texels, cudaCreateChannelDesc<int>(), SIDE, SIDE, ROW_SIZE};
  return resource;
}

static cudaResourceDesc array() {
  cudaResourceDesc resource = {cudaResourceTypeArray};
  cudaChannelFormatDesc format = cudaCreateChannelDesc<int>();
  CHECK(cudaMallocArray(&resource.res.array.array, &format, SIDE, SIDE, cudaArraySurfaceLoadStore));  // @create
  CHECK(cudaMemcpy2DToArray(resource.res.array.array, 0, 0, numbers, ROW_SIZE, ROW_SIZE, SIDE, cudaMemcpyHostToDevice));
  return resource;
}

static void destroy(cudaResourceDesc resource) {
  CHECK(cudaFreeArray(resource.res.array.array));  // @destroy
}

static cudaTextureObject_t texture_over(cudaResourceDesc resource) {
  cudaTextureObject_t texture;
  cudaTextureDesc how = {};
  CHECK(cudaCreateTextureObject(&texture, &resource, &how, nullptr));
  return texture;
}

static const std::map<std::string, void (*)()> SCENARIOS = {
    {"too-long", [] {
       cudaResourceDesc resource = {cudaResourceTypeLinear};
       resource.res.linear = {rows(1), cudaCreateChannelDesc<int>(), 2 * ROW_SIZE};
       cudaTextureObject_t line = texture_over(resource);
       for (int outside : {-1, 2 * SIDE}) fetch<<<1, 1>>>(line, outside, out), EXPECT(result() == 0);
       fetch<<<1, 1>>>(line, SIDE - 1 + is_buggy, out), EXPECT(result() == SIDE - 1);
     }},
    {"pitched", [] {
       int *texels = rows(SIDE);
       cudaTextureObject_t plane = texture_over(pitched(texels));
       if (is_buggy) CHECK(cudaFree(texels));
       sample<<<1, 1>>>(plane, out), EXPECT(result() == 2 * SIDE + 3);
     }},
    {"array", [] {
       cudaResourceDesc resource = array();
       cudaTextureObject_t plane = texture_over(resource);
       sample<<<1, 1>>>(plane, out);
       destroy(is_buggy ? resource : array());
       sample<<<1, 1>>>(plane, out), EXPECT(result() == 2 * SIDE + 3);
     }},
    {"surface", [] {
       cudaResourceDesc resource = array();
       cudaSurfaceObject_t surface;
       CHECK(cudaCreateSurfaceObject(&surface, &resource));
       if (is_buggy) destroy(resource);
       paint<<<1, 1>>>(surface, -7);
       if (!is_buggy) sample<<<1, 1>>>(texture_over(resource), out), EXPECT(result() == -7);
     }},
    // This one cannot be checked.
    {"too-tall", [] { sample<<<1, 1>>>(texture_over(pitched(rows(3))), out), EXPECT(result() == 2 * SIDE + 3); }},
};

int main(int count, char **arguments) {
  is_buggy = count > 2;
  std::iota(std::begin(numbers), std::end(numbers), 0);
  CHECK(cudaMalloc(&out, sizeof *out));
  SCENARIOS.at(arguments[1])();
  CHECK(cudaDeviceSynchronize());
  std::puts("ok");
}
