// cuBLASLt: layouts and epilogues against plain loops, and mistakes.
#include "matrices.h"

constexpr int m = 11, n = 3, k = 4, batch = 2;
static const float two = 2, minus = -1, one = 1, zero = 0;

template <class E> constexpr cudaDataType type_of = sizeof(E) == 2 ? CUDA_R_16BF : CUDA_R_32F;

// By rows, the same memory is the transposed matrix.
struct Layout {
  cublasLtMatrixLayout_t it;

  template <class E> Layout(Matrices<E> &of, int count = 1, bool by_rows = false) {
    int rows = by_rows ? of.columns : of.rows, columns = by_rows ? of.rows : of.columns;
    CHECK(cublasLtMatrixLayoutCreate(&it, type_of<E>, rows, columns, of.ld));
    set(CUBLASLT_MATRIX_LAYOUT_ORDER, by_rows ? CUBLASLT_ORDER_ROW : CUBLASLT_ORDER_COL);
    set(CUBLASLT_MATRIX_LAYOUT_BATCH_COUNT, count);
    set(CUBLASLT_MATRIX_LAYOUT_STRIDED_BATCH_OFFSET, of.stride);
  }
  ~Layout() { CHECK(cublasLtMatrixLayoutDestroy(it)); }
  operator cublasLtMatrixLayout_t() const { return it; }
  template <class V> void set(cublasLtMatrixLayoutAttribute_t attribute, V value) {
    CHECK(cublasLtMatrixLayoutSetAttribute(it, attribute, &value, sizeof value));
  }
};

// In room of the program's own.
struct Matmul {
  cublasLtMatmulDescOpaque_t it;

  Matmul() { CHECK(cublasLtMatmulDescInit(&it, CUBLAS_COMPUTE_32F, CUDA_R_32F)); }
  template <class V> void set(cublasLtMatmulDescAttributes_t attribute, V value) {
    CHECK(cublasLtMatmulDescSetAttribute(&it, attribute, &value, sizeof value));
  }

  cublasStatus_t run(const float *alpha, void *a, const Layout &la, void *b, const Layout &lb, const float *beta,
                     void *c, const Layout &lc, void *d, const Layout &ld) {
    static cublasLtHandle_t handle = nullptr;
    if (!handle) CHECK(cublasLtCreate(&handle));
    cublasLtMatmulPreference_t preference;
    cublasLtMatmulHeuristicResult_t results[2];
    int count = -1;
    CHECK(cublasLtMatmulPreferenceCreate(&preference));
    auto status = cublasLtMatmulAlgoGetHeuristic(handle, &it, la, lb, lc, ld, preference, 2, results, &count);
    CHECK(cublasLtMatmulPreferenceDestroy(preference));
    EXPECT(count == !status);
    if (status) return status;
    EXPECT(results[0].state == 0 && results[0].workspaceSize == 0 && results[1].state != 0);
    auto *algo = &results[0].algo;
    return cublasLtMatmul(handle, &it, alpha, a, la, b, lb, beta, c, lc, d, ld, algo, nullptr, 0, 0);  // @matmul
  }
};

template <class E> static void layouts_of() {
  for (int choice = 0; choice < 8; ++choice) {
    bool transposes = choice & 1, a_by_rows = choice & 2, d_by_rows = choice & 4, is_turned = transposes != a_by_rows;
    Matrices<E> a(is_turned ? k : m, is_turned ? m : k, 1, batch), b(n, k, 2, batch), c(m, n, 0, batch);
    Matrices<E> d(d_by_rows ? n : m, d_by_rows ? m : n, 3, batch);
    Matmul matmul;
    matmul.set(CUBLASLT_MATMUL_DESC_TRANSA, transposes ? T : N);
    matmul.set(CUBLASLT_MATMUL_DESC_TRANSB, T);
    CHECK(matmul.run(&two, a, {a, batch, a_by_rows}, b, {b, batch}, &minus, c, {c, batch}, d, {d, batch, d_by_rows}));
    EXPECT(c.is_right());
    expect_product(c, 2, is_turned ? T : N, a, T, b, -1, batch);
    for (int i = 0; i < m * n * batch; ++i) {
      int row = i % m, column = i / m % n, index = i / m / n;
      (d_by_rows ? d.at(column, row, index) : d.at(row, column, index)) = c.at(row, column, index);
    }
    EXPECT(d.is_right());
  }
}

static void layouts() {
  layouts_of<float>();
  layouts_of<__nv_bfloat16>();
}

static double gelu(double x) { return 0.5 * x * (1 + std::tanh(std::sqrt(2 / M_PI) * (x + 0.044715 * x * x * x))); }

static void epilogues() {
  enum { RELU = 2, BIAS = 4, DRELU = 8, BGRAD = 16, GELU = 32, DGELU = 64, AUX = 128, BGRADA = 256, BGRADB = 512 };
  for (int epilogue : {CUBLASLT_EPILOGUE_BIAS, CUBLASLT_EPILOGUE_RELU, CUBLASLT_EPILOGUE_RELU_BIAS,
                       CUBLASLT_EPILOGUE_RELU_AUX_BIAS, CUBLASLT_EPILOGUE_DRELU_BGRAD, CUBLASLT_EPILOGUE_GELU,
                       CUBLASLT_EPILOGUE_GELU_AUX, CUBLASLT_EPILOGUE_GELU_AUX_BIAS, CUBLASLT_EPILOGUE_DGELU,
                       CUBLASLT_EPILOGUE_DGELU_BGRAD, CUBLASLT_EPILOGUE_BGRADA, CUBLASLT_EPILOGUE_BGRADB}) {
    Matrices<float> a(m, k), b(k, n), d(m, n), bias(epilogue & BGRADB ? n : m, 1), input(m, n, 5);
    Buffer<unsigned char> mask(std::vector<unsigned char>(16 * (n - 1) + 2, epilogue & DRELU ? 0x53 : 0));
    Matmul matmul;
    matmul.set(CUBLASLT_MATMUL_DESC_EPILOGUE, epilogue);
    matmul.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.device);
    bool has_mask = epilogue & (RELU | DRELU);
    matmul.set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_POINTER, has_mask ? (void *)mask.device : input.device);
    matmul.set(CUBLASLT_MATMUL_DESC_EPILOGUE_AUX_LD, int64_t(has_mask ? 128 : input.ld));
    const float quarter = 0.25;
    CHECK(matmul.run(&quarter, a, a, b, b, &one, d, d, d, d));

    expect_product(d, quarter, N, a, N, b, 1);
    if (epilogue & (BGRAD | BGRADA | BGRADB)) bias.expected.assign(bias.rows, 0);
    for (int j = 0; j < n; ++j)
      for (int i = 0; i < m; ++i) {
        float &value = d.at(i, j), &x = input.at(i, j);
        unsigned char &bits = mask.expected[16 * j + i / 8];
        if (epilogue & BIAS) value += bias.at(i, 0);
        if (epilogue & AUX && epilogue & GELU) x = value;
        if (epilogue & AUX && epilogue & RELU) bits |= (value > 0) << i % 8;
        if (epilogue & RELU) value = std::fmax(value, 0);
        if (epilogue & GELU) value = gelu(value);
        if (epilogue & DRELU) value *= bits >> i % 8 & 1;
        if (epilogue & DGELU) value *= (gelu(x + 1e-5) - gelu(x - 1e-5)) / 2e-5;
        if (epilogue & BGRAD) bias.at(i, 0) += value;
      }
    for (int l = 0; l < k; ++l)
      for (int i = 0; i < bias.rows; ++i)
        bias.at(i, 0) += epilogue & BGRADA ? a.at(i, l) : epilogue & BGRADB ? b.at(l, i) : 0;
    EXPECT(d.is_right(1e-5) && bias.is_right(1e-5) && input.is_right() && mask.is_right());
  }
}

static void pointer_modes() {
  Matrices<float> a(2, 1, 0, 2), b(1, 1, 0, 2), d(2, 1, 0, 2);
  a.expected = {1, 2, 3, 4}, b.expected = {1, 10};
  a.upload(), b.upload();
  Buffer<float> alpha({2, 3});
  Matmul matmul;
  matmul.set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_ALPHA_DEVICE_VECTOR_BETA_ZERO);
  CHECK(matmul.run(alpha, a, {a, 2}, b, {b, 2}, nullptr, nullptr, {d, 2}, d, {d, 2}));
  d.expected = {2, 6, 60, 120};
  EXPECT(d.is_right());

  Layout la(a, 2), lb(b, 2), ld(d, 2);
  for (Layout *layout : {&la, &lb, &ld})
    layout->set(CUBLASLT_MATRIX_LAYOUT_BATCH_MODE, CUBLASLT_BATCH_MODE_POINTER_ARRAY);
  Buffer<float *> as(pointers(a, 2)), bs(pointers(b, 2)), ds(pointers(d, 2));
  matmul.set(CUBLASLT_MATMUL_DESC_POINTER_MODE, CUBLASLT_POINTER_MODE_DEVICE);
  CHECK(matmul.run(alpha, as, la, bs, lb, alpha.device + 1, ds, ld, ds, ld));
  d.expected = {8, 22, 240, 440};
  EXPECT(d.is_right());
}

static void descriptors() {
  Matmul matmul;
  int value = 0;
  size_t size = 0;
  const auto bias_type = CUBLASLT_MATMUL_DESC_BIAS_DATA_TYPE;
  EXPECT(!cublasLtMatmulDescGetAttribute(&matmul.it, bias_type, &value, 4, nullptr) && value == -1);
  EXPECT(!cublasLtMatmulDescGetAttribute(&matmul.it, CUBLASLT_MATMUL_DESC_BIAS_POINTER, nullptr, 0, &size));
  EXPECT(size == 8);
  EXPECT(cublasLtMatmulDescSetAttribute(&matmul.it, bias_type, &size, 8) == CUBLAS_STATUS_INVALID_VALUE);
  Matrices<float> a(m, k), d(m, n);
  EXPECT(matmul.run(&one, a, a, a, a, &zero, d, d, d, d) == CUBLAS_STATUS_INVALID_VALUE);
}

static void short_bias() {
  Matrices<float> a(m, k), b(k, n), d(m, n), bias(m - 1, 1);
  Matmul matmul;
  matmul.set(CUBLASLT_MATMUL_DESC_EPILOGUE, CUBLASLT_EPILOGUE_BIAS);
  matmul.set(CUBLASLT_MATMUL_DESC_BIAS_POINTER, bias.device);
  matmul.run(&one, a, a, b, b, &zero, d, d, d, d);
}

static void missing() {
  cublasLtMatrixTransformDesc_t transform;
  EXPECT(cublasLtMatrixTransformDescCreate(&transform, CUDA_R_32F) == CUBLAS_STATUS_NOT_SUPPORTED);
}

int main(int count, char **names) {
  return run_scenarios(count, names, {{"layouts", layouts}, {"epilogues", epilogues}, {"pointer_modes", pointer_modes},
                                      {"descriptors", descriptors}, {"short_bias", short_bias}, {"missing", missing}});
}
