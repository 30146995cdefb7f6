// Kernels that use variables, each compiled by itself.
#include "scenarios.h"

__constant__ int offsets[2] = {100, 200};
__constant__ int weights[8];
__constant__ int4 corners[2] = {{1, 2, 3, 4}, {5, 6, 7, 8}};
__device__ int totals[4], behind_totals[4];
__device__ int *cursor = totals + 1;
__managed__ int calls;

extern "C" __global__ void never_launched(int *out) { *out = totals[0] + weights[1]; }

// Its launches are wholly proved.
extern "C" __global__ void add_weights() { totals[threadIdx.x] += weights[threadIdx.x]; }

extern "C" __global__ void weigh(const int *index, int *out) {
  *out = weights[*index] + offsets[1];  // @weigh
}

extern "C" __global__ void corner(const int *index, int *out) {
  const int4 point = corners[*index];
  *out = point.x + point.y * point.z + point.w;
}

__device__ __noinline__ int element(const int *array, int index) {
  return array[index];  // @element
}

extern "C" __global__ void weigh_by_call(const int *index, int *out) { *out = element(weights, *index); }

extern "C" __global__ void tally(const int *index, int *) {
  static __device__ int launches;
  totals[*index] += ++launches;  // @tally
  ++calls;
}

extern "C" __global__ void follow_cursor(const int *index, int *out) { *out = cursor[*index]; }

extern "C" __global__ void overwrite(const int *index, int *out) {
  out[*index] = weights[0];  // @overwrite
}

extern "C" __global__ void publish_text(const char **slot) { *slot = "text"; }
extern "C" __global__ void publish_variable(const char **slot) { *slot = reinterpret_cast<char *>(behind_totals); }
extern "C" __global__ void second_byte(const char **slot, int *out) { *out = (*slot)[1]; }

// These stay together, with their variables.
__device__ int near[2], far[2] = {0, 9};
__device__ long distance, multiplier = 3;
extern "C" __global__ void measure() { distance = (char *)far - (char *)near; }
extern "C" __global__ void cross(const int *index, int *out) { *out = ((int *)((char *)near + distance))[*index]; }

__device__ int scaled(int value) { return value * multiplier; }
__device__ int (*operation)(int) = scaled;
extern "C" __global__ void operate(const int *index, int *out) { *out = operation(*index); }
extern "C" __global__ void set_multiplier(const int *index, int *) { multiplier = *index; }

static int *device_int(int value) {
  int *one = reinterpret_cast<int *>(device_bytes(4));
  CHECK(cudaMemcpy(one, &value, 4, cudaMemcpyHostToDevice));
  return one;
}

static int result(void (*kernel)(const int *, int *), int index) {
  int *in = device_int(index), *out = device_int(0);
  kernel<<<1, 1>>>(in, out);
  const int value = int_at(out);
  for (int *buffer : {in, out}) CHECK(cudaFree(buffer));
  return value;
}

static void set_weights(int first) {
  int values[8];
  for (int &value : values) value = first++;
  CHECK(cudaMemcpyToSymbol(weights, values, sizeof values));
}

static int total(int index) {
  int value;
  CHECK(cudaMemcpyFromSymbol(&value, totals, 4, 4 * index));
  return value;
}

static void proved() {
  set_weights(10);
  add_weights<<<1, 4>>>();
  EXPECT(total(3) == 13);
}

static void shared() {
  proved();
  EXPECT(result(weigh, 7) == 217 && result(corner, 1) == 55 && result(weigh_by_call, 2) == 12);
  set_weights(20);
  EXPECT(result(weigh, 7) == 227);
  result(tally, 2), result(tally, 2);
  add_weights<<<1, 4>>>();
  EXPECT(total(2) == 12 + 1 + 2 + 22 && calls == 2 && result(follow_cursor, 1) == total(2));
}

static void after_reset() {
  for (int round = 0; round < 2; ++round) {
    EXPECT(result(weigh, 7) == 200 && result(follow_cursor, 2) == 0);
    proved();
    EXPECT(result(weigh, 7) == 217 && result(follow_cursor, 2) == 13);
    CHECK(cudaDeviceReset());
  }
}

static void on_two_devices() {
  for (int device : {0, 1}) CHECK(cudaSetDevice(device)), set_weights(10 * device), result(tally, device);
  for (int device : {0, 1}) {
    CHECK(cudaSetDevice(device));
    EXPECT(result(weigh, 1) == 201 + 10 * device && total(0) == !device && calls == 2);
  }
}

static int published(void (*publish)(const char **)) {
  const char **slot = reinterpret_cast<const char **>(device_bytes(8));
  int *out = device_int(1);
  publish<<<1, 1>>>(slot);
  second_byte<<<1, 1>>>(slot, out);
  const int value = int_at(out);
  CHECK(cudaFree(slot));
  CHECK(cudaFree(out));
  return value;
}

static void together() {
  measure<<<1, 1>>>();
  EXPECT(result(cross, 1) == 9 && result(operate, 2) == 6);
  result(set_multiplier, 5);
  long value;
  CHECK(cudaMemcpyFromSymbol(&value, multiplier, sizeof value));
  EXPECT(value == 5 && result(operate, 2) == 10);
}

static void write_constant() {
  int *address;
  CHECK(cudaGetSymbolAddress(reinterpret_cast<void **>(&address), weights));
  overwrite<<<1, 1>>>(device_int(8), address);
}

// nvcc loads both weights whatever the condition, which must not count as a race with the copy.
extern "C" __global__ void pick(const int *index, int *out, bool is_second) {
  out[*index] = weights[0] + (is_second ? weights[1] : 0);
}

static void copy_beside_launch() {
  cudaStream_t streams[2];
  for (auto &stream : streams) CHECK(cudaStreamCreate(&stream));
  int *index = device_int(0), *out = device_int(0);
  pick<<<1, 1, 0, streams[0]>>>(index, out, false);
  CHECK(cudaMemcpyToSymbolAsync(weights, index, 4, 4, cudaMemcpyDeviceToDevice, streams[1]));
  for (int *buffer : {index, out}) CHECK(cudaFree(buffer));
}

int main(int count, char **names) {
  return run_scenarios(count, names, {
    {"proved", proved},
    {"shared", shared},
    {"after-reset", after_reset},
    {"on-two-devices", on_two_devices},
    {"published-text", [] { EXPECT(published(publish_text) == 'e'); }},
    {"published-variable", [] { EXPECT(published(publish_variable) == 0); }},
    {"together", together},
    {"past-constant", [] { result(weigh, 8); }},
    {"before-constant", [] { result(weigh, -3); }},
    {"past-constant-in-call", [] { result(weigh_by_call, 8); }},
    {"past-global", [] { result(tally, 4); }},
    {"past-constant-from-host", write_constant},
    {"unwritten-index", [] { weigh<<<1, 1>>>(reinterpret_cast<int *>(device_bytes(4)), device_int(0)); }},
    {"copy-beside-launch", copy_beside_launch},
  });
}
