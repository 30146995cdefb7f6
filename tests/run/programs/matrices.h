// What the programs about cuBLAS share. Values are small integers, so every type holds every result exactly.
#include <cmath>
#include <cstring>
#include <cublasLt.h>
#include <cublas_v2.h>
#include <vector>

#include "scenarios.h"

constexpr cublasOperation_t N = CUBLAS_OP_N, T = CUBLAS_OP_T;

static cublasHandle_t blas() {
  static cublasHandle_t handle = nullptr;
  if (!handle) CHECK(cublasCreate(&handle));
  return handle;
}

// Device memory of exactly this size, and what the host expects it to hold.
template <class E> struct Buffer {
  std::vector<E> expected;
  E *device = nullptr;

  Buffer(std::vector<E> values) : expected(values) {
    CHECK(cudaMalloc(&device, bytes()));  // @malloc
    upload();
  }
  Buffer(const Buffer &) = delete;
  ~Buffer() { CHECK(cudaFree(device)); }
  size_t bytes() const { return expected.size() * sizeof(E); }
  operator E *() const { return device; }

  void upload() {
    CHECK(cudaMemcpy(device, expected.data(), bytes(), cudaMemcpyHostToDevice));
    CHECK(cudaDeviceSynchronize());
  }

  bool is_right(double tolerance = 0) const {
    std::vector<E> found(expected.size());
    CHECK(cudaMemcpy(found.data(), device, bytes(), cudaMemcpyDeviceToHost));
    for (size_t i = 0; i < found.size(); ++i) {
      bool is_close = std::fabs(double(found[i]) - double(expected[i])) <= tolerance;
      if (!is_close && std::memcmp(&found[i], &expected[i], sizeof(E))) return false;
    }
    return true;
  }
};

// A batch of matrices by columns. The gaps between columns and between matrices hold NaNs, and the last has none.
template <class E> struct Matrices : Buffer<E> {
  int rows, columns, ld;
  long long stride;

  Matrices(int rows, int columns, int gap = 0, int batch = 1)
      : Buffer<E>(std::vector<E>(((rows + gap) * columns + gap) * batch - 2 * gap, E(NAN))), rows(rows),
        columns(columns), ld(rows + gap), stride(ld * columns + gap) {
    for (int b = 0; b < batch; ++b)
      for (int j = 0; j < columns; ++j)
        for (int i = 0; i < rows; ++i) at(i, j, b) = E(float(std::rand() % 7 - 3));
    this->upload();
  }
  E &at(int i, int j, int b = 0) { return this->expected[b * stride + j * ld + i]; }
  double op(cublasOperation_t how, int i, int j, int b) { return double(how == N ? at(i, j, b) : at(j, i, b)); }

  // Makes a read of the device's copy show in the result.
  void spoil() { CHECK(cudaMemset(this->device, 0xff, this->bytes())); }
};

template <class In, class Out>
static void expect_product(Matrices<Out> &c, double alpha, cublasOperation_t ta, Matrices<In> &a, cublasOperation_t tb,
                           Matrices<In> &b, double beta, int batch = 1) {
  for (int index = 0; index < batch; ++index)
    for (int j = 0; j < c.columns; ++j)
      for (int i = 0; i < c.rows; ++i) {
        double sum = 0;
        for (int l = 0; l < (ta == N ? a.columns : a.rows); ++l) sum += a.op(ta, i, l, index) * b.op(tb, l, j, index);
        c.at(i, j, index) = Out(alpha * sum + beta * double(c.at(i, j, index)));
      }
}

template <class E> static std::vector<E *> pointers(Matrices<E> &matrices, int batch) {
  std::vector<E *> all;
  while (batch--) all.push_back(matrices.device + batch * matrices.stride);
  return all;
}
