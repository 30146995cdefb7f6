// cuBLAS: results against plain loops, order and capture, and mistakes.
#include <atomic>
#include <malloc.h>
#include <thread>

#include "matrices.h"

constexpr int m = 5, n = 3, k = 4, batch = 3;
static const float one = 1, zero = 0;

// Has `multiply` compute C = 2 op(A) op(B) - C, with each transposition, and with and without gaps.
template <class In, class Out, class Multiply> static void each_shape(int count, Multiply multiply) {
  for (int gap : {0, 2})
    for (auto ta : {N, T})
      for (auto tb : {N, CUBLAS_OP_C}) {
        Matrices<In> a(ta == N ? m : k, ta == N ? k : m, gap, count), b(tb == N ? k : n, tb == N ? n : k, gap, count);
        Matrices<Out> c(m, n, gap, count);
        CHECK(multiply(ta, tb, a, b, c));
        expect_product(c, 2, ta, a, tb, b, -1, count);
        EXPECT(c.is_right() && a.is_right() && b.is_right());
      }
}

#define OPERANDS auto ta, auto tb, auto &a, auto &b, auto &c

template <class E, class Plain, class Strided, class Batched>
static void typed(Plain plain, Strided strided, Batched batched) {
  const E alpha = 2.0f, beta = -1.0f;
  each_shape<E, E>(1, [&](OPERANDS) {
    return plain(blas(), ta, tb, m, n, k, &alpha, a, a.ld, b, b.ld, &beta, c, c.ld);
  });
  each_shape<E, E>(batch, [&](OPERANDS) {
    return strided(blas(), ta, tb, m, n, k, &alpha, a, a.ld, a.stride, b, b.ld, b.stride, &beta, c, c.ld, c.stride,
                   batch);
  });
  each_shape<E, E>(batch, [&](OPERANDS) {
    Buffer<E *> as(pointers(a, batch)), bs(pointers(b, batch)), cs(pointers(c, batch));
    return batched(blas(), ta, tb, m, n, k, &alpha, as, a.ld, bs, b.ld, &beta, cs, c.ld, batch);
  });
}

template <class In, class Out, class Scale>
static void extended(cudaDataType in, cudaDataType out, cublasComputeType_t compute) {
  const Scale alpha = 2.0f, beta = -1.0f;
  const auto any = CUBLAS_GEMM_DEFAULT;
  each_shape<In, Out>(1, [&](OPERANDS) {
    return cublasGemmEx(blas(), ta, tb, m, n, k, &alpha, a, in, a.ld, b, in, b.ld, &beta, c, out, c.ld, compute, any);
  });
  each_shape<In, Out>(batch, [&](OPERANDS) {
    return cublasGemmStridedBatchedEx_64(blas(), ta, tb, m, n, k, &alpha, a, in, a.ld, a.stride, b, in, b.ld, b.stride,
                                         &beta, c, out, c.ld, c.stride, batch, compute, any);
  });
  each_shape<In, Out>(batch, [&](OPERANDS) {
    Buffer<In *> as(pointers(a, batch)), bs(pointers(b, batch));
    Buffer<Out *> cs(pointers(c, batch));
    return cublasGemmBatchedEx(blas(), ta, tb, m, n, k, &alpha, (void **)as.device, in, a.ld, (void **)bs.device, in,
                               b.ld, &beta, (void **)cs.device, out, c.ld, batch, compute, any);
  });
}

static void gemm() {
  typed<__half>(cublasHgemm, cublasHgemmStridedBatched, cublasHgemmBatched);
  typed<float>(cublasSgemm, cublasSgemmStridedBatched, cublasSgemmBatched);
  typed<double>(cublasDgemm_64, cublasDgemmStridedBatched_64, cublasDgemmBatched_64);
  extended<__half, __half, __half>(CUDA_R_16F, CUDA_R_16F, CUBLAS_COMPUTE_16F);
  extended<__nv_bfloat16, __nv_bfloat16, float>(CUDA_R_16BF, CUDA_R_16BF, CUBLAS_COMPUTE_32F);
  extended<__half, float, float>(CUDA_R_16F, CUDA_R_32F, CUBLAS_COMPUTE_32F);
  extended<double, double, double>(CUDA_R_64F, CUDA_R_64F, CUBLAS_COMPUTE_64F);
  const float alpha = 2, beta = -1;
  each_shape<__half, float>(1, [&](OPERANDS) {
    return cublasSgemmEx(blas(), ta, tb, m, n, k, &alpha, a, CUDA_R_16F, a.ld, b, CUDA_R_16F, b.ld, &beta, c,
                         CUDA_R_32F, c.ld);
  });

  Buffer<signed char> a({100, -128}), b({127, 3});
  Buffer<int> c(std::vector<int>{5});
  const int whole = 1;
  CHECK(cublasGemmEx(blas(), T, N, 1, 1, 2, &whole, a, CUDA_R_8I, 2, b, CUDA_R_8I, 2, &whole, c, CUDA_R_32I, 1,
                     CUBLAS_COMPUTE_32I, CUBLAS_GEMM_DEFAULT));
  c.expected = {12321};
  EXPECT(c.is_right());
}

// Large enough for several threads. Column j of B picks column j % 300 of A.
static void large() {
  Matrices<float> a(300, 600), b(300, 801), c(600, 801);
  for (int j = 0; j < 801; ++j) {
    for (int i = 0; i < 300; ++i) b.at(i, j) = i == j % 300;
    for (int i = 0; i < 600; ++i) c.at(i, j) = a.at(j % 300, i);
  }
  b.upload();
  CHECK(cublasSgemm(blas(), T, N, 600, 801, 300, &one, a, 300, b, 300, &zero, c, 600));
  EXPECT(c.is_right());
}

static void strides() {
  // One A for all, B backwards, and the Cs interleaved, as attention heads are.
  Matrices<float> a(2, 2), b(2, 2, 0, 2), c(4, 2);
  CHECK(cublasSgemmStridedBatched(blas(), N, N, 2, 2, 2, &one, a, 2, 0, b.device + 4, 2, -4, &zero, c, 4, 2, 2));
  for (int i = 0; i < 4; ++i)
    for (int j = 0; j < 2; ++j)
      c.at(i, j) = a.at(i % 2, 0) * b.at(0, j, 1 - i / 2) + a.at(i % 2, 1) * b.at(1, j, 1 - i / 2);
  EXPECT(c.is_right());
}

static void zeros() {
  Buffer<float> scalars({1, 0});
  for (bool on_device : {false, true}) {
    CHECK(cublasSetPointerMode(blas(), on_device ? CUBLAS_POINTER_MODE_DEVICE : CUBLAS_POINTER_MODE_HOST));
    const float *by_one = on_device ? scalars.device : &one, *by_zero = on_device ? scalars.device + 1 : &zero;
    Matrices<float> a(m, k), b(k, n), c(m, n);
    c.spoil();
    CHECK(cublasSgemm(blas(), N, N, m, n, k, by_one, a, m, b, k, by_zero, c, m));
    expect_product(c, 1, N, a, N, b, 0);
    a.spoil();
    CHECK(cublasSgemm(blas(), N, N, m, n, k, by_zero, a, m, b, k, by_one, c, m));
    CHECK(cublasSgemm(blas(), N, N, 0, n, k, by_one, nullptr, 1, nullptr, k, by_one, nullptr, 1));
    CHECK(cublasSgemv(blas(), N, m, 0, by_one, nullptr, m, nullptr, 1, by_zero, c, 1));
    CHECK(cublasSgeam(blas(), N, N, m, n, by_one, c, m, by_zero, nullptr, m, c, m));
    EXPECT(c.is_right());
    CHECK(cublasSgemm(blas(), N, N, m, n, 0, by_one, nullptr, m, nullptr, 1, by_zero, c, m));
    c.expected.assign(m * n, 0);
    EXPECT(c.is_right());
  }
  CHECK(cublasSetPointerMode(blas(), CUBLAS_POINTER_MODE_HOST));
}

static void level2() {
  const double two = 2, minus = -1;
  Buffer<double> a({1, 2, NAN, 3, 4, NAN, 5, 6}), x({1, NAN, 0, NAN, -2}), y({10, 20}), c({0, 0, 0, 0, 0, 0});
  CHECK(cublasDgemv(blas(), N, 2, 3, &two, a, 3, x, -2, &minus, y, 1));
  y.expected = {-4, -16};
  EXPECT(y.is_right());
  CHECK(cublasDgemv(blas(), T, 2, 3, &minus, a, 3, y, 1, &two, x, -2));
  x.expected = {118, NAN, 76, NAN, 32};
  EXPECT(x.is_right());
  CHECK(cublasDger(blas(), 3, 2, &minus, x, 2, y, -1, c, 3));
  c.expected = {1888, 1216, 512, 472, 304, 128};
  EXPECT(c.is_right());
  CHECK(cublasDgeam(blas(), T, N, 3, 2, &two, a, 3, &minus, c, 3, c, 3));
  c.expected = {-1886, -1210, -502, -468, -296, -116};
  EXPECT(c.is_right());

  Matrices<float> as(m, k, 1, batch), xs(k, 1, 1, batch), ys(m, 1, 1, batch);
  Buffer<float *> ap(pointers(as, batch)), xp(pointers(xs, batch)), yp(pointers(ys, batch));
  CHECK(cublasSgemvStridedBatched(blas(), N, m, k, &one, as, as.ld, as.stride, xs, 1, xs.stride, &one, ys, 1,
                                  ys.stride, batch));
  CHECK(cublasSgemvBatched(blas(), N, m, k, &one, ap, as.ld, xp, 1, &one, yp, 1, batch));
  expect_product(ys, 2, N, as, N, xs, 1, batch);
  EXPECT(ys.is_right());
}

static void level1() {
  Buffer<float> x({3, NAN, -4, NAN, 4}), y({1, 2, 3});
  const float two = 2;
  float number = -1;
  int index[2] = {-1, -1};
  int64_t wide = -1;
  EXPECT(!cublasSdot(blas(), 3, x, 2, y, -1, &number) && number == 5);
  EXPECT(!cublasSdot(blas(), 3, x, 0, y, 1, &number) && number == 18);
  EXPECT(!cublasSnrm2(blas(), 2, x, 2, &number) && number == 5);
  EXPECT(!cublasSasum(blas(), 3, x, 2, &number) && number == 11);
  EXPECT(!cublasSasum(blas(), 3, x, -2, &number) && number == 0);
  EXPECT(!cublasIsamax(blas(), 3, x, 2, index) && index[0] == 2 && index[1] == -1);
  EXPECT(!cublasIsamin_64(blas(), 3, x, 2, &wide) && wide == 1);
  EXPECT(!cublasIsamax(blas(), 0, nullptr, 1, index) && index[0] == 0);
  auto gives = [&](cublasStatus_t status, std::vector<float> xs, std::vector<float> ys) {
    x.expected = {xs[0], NAN, xs[1], NAN, xs[2]}, y.expected = ys;
    return !status && x.is_right() && y.is_right();
  };
  EXPECT(gives(cublasSaxpy(blas(), 3, &two, x, -2, y, 1), {3, -4, 4}, {9, -6, 9}));
  EXPECT(gives(cublasSscal(blas(), 2, &two, x, 2), {6, -8, 4}, {9, -6, 9}));
  EXPECT(gives(cublasSrot(blas(), 3, x, 2, y, 1, &one, &two), {24, -20, 22}, {-3, 10, 1}));
  EXPECT(gives(cublasSswap(blas(), 3, x, 2, y, -1), {1, 10, -3}, {22, -20, 24}));
  EXPECT(gives(cublasScopy(blas(), 3, y, 1, x, -2), {24, -20, 22}, {22, -20, 24}));
  EXPECT(gives(cublasScopy(blas(), 3, x, 0, y, 1), {24, -20, 22}, {24, 24, 24}));

  Buffer<double> huge({3e200, 4e200});
  double norm = 0;
  EXPECT(!cublasDnrm2(blas(), 2, huge, 1, &norm) && std::fabs(norm / 5e200 - 1) < 1e-15);

  const auto H = CUDA_R_16F, S = CUDA_R_32F;
  Buffer<__half> u({3, 4}), v({1, 1});
  __half small;
  CHECK(cublasAxpyEx(blas(), 2, &two, S, u, H, 1, v, H, 1, S));
  CHECK(cublasScalEx(blas(), 2, &two, S, u, H, 1, S));
  EXPECT(!cublasNrm2Ex(blas(), 2, u, H, 1, &small, H, S) && float(small) == 10);
  EXPECT(!cublasDotEx(blas(), 2, u, H, 1, v, H, 1, &small, H, S) && float(small) == 114);
  CHECK(cublasRotEx(blas(), 2, u, H, 1, v, H, 1, &zero, &one, S, S));
  CHECK(cublasSwapEx(blas(), 2, u, H, 1, v, H, 1));
  EXPECT(!cublasAsumEx(blas(), 2, u, H, 1, &small, H, S) && float(small) == 14);
  CHECK(cublasCopyEx(blas(), 2, v, H, -1, u, H, 1));
  EXPECT(!cublasIaminEx(blas(), 2, u, H, 1, index) && !cublasIamaxEx(blas(), 2, u, H, 1, index + 1));
  u.expected = {9, 7};
  EXPECT(u.is_right() && index[0] == 2 && index[1] == 1);
}

static void transfers() {
  Buffer<float> device({0, 0, 0, 0, 0});
  float host[6] = {1, 2, 3, 4, 5, 6};
  CHECK(cublasSetMatrix(2, 2, 4, host, 4, device, 3));
  CHECK(cublasSetVectorAsync(2, 4, host + 2, 1, device, 2, nullptr));
  device.expected = {3, 2, 4, 5, 6};
  EXPECT(device.is_right());
  CHECK(cublasGetVector_64(3, 4, device, 2, host, 1));
  CHECK(cublasGetMatrixAsync(1, 2, 4, device, 1, host + 3, 2, nullptr));
  CHECK(cudaDeviceSynchronize());
  EXPECT((std::vector<float>(host, host + 6) == std::vector<float>{3, 4, 6, 3, 5, 2}));
}

static void settings() {
  cublasHandle_t handle;
  cublasMath_t math;
  cublasAtomicsMode_t atomics;
  cudaStream_t stream;
  int version = 0, major = 0;
  CHECK(cublasCreate(&handle));
  EXPECT(!cublasGetVersion(handle, &version) && version / 10000 == CUBLAS_VER_MAJOR && cublasLtGetVersion() == version);
  EXPECT(!cublasGetProperty(MAJOR_VERSION, &major) && major == CUBLAS_VER_MAJOR);
  CHECK(cublasSetMathMode(handle, CUBLAS_TF32_TENSOR_OP_MATH));
  CHECK(cublasSetAtomicsMode(handle, CUBLAS_ATOMICS_ALLOWED));
  CHECK(cublasSetStream(handle, cudaStreamPerThread));
  EXPECT(!cublasGetMathMode(handle, &math) && math == CUBLAS_TF32_TENSOR_OP_MATH);
  EXPECT(!cublasGetAtomicsMode(handle, &atomics) && atomics == CUBLAS_ATOMICS_ALLOWED);
  EXPECT(!cublasGetStream(handle, &stream) && stream == cudaStreamPerThread);
  EXPECT(!cublasGetStream(blas(), &stream) && stream == nullptr);
  EXPECT(!std::strcmp(cublasGetStatusName(CUBLAS_STATUS_INVALID_VALUE), "CUBLAS_STATUS_INVALID_VALUE"));

  Matrices<float> a(2, 2);
  CHECK(cublasSetWorkspace(handle, a, a.bytes()));
  std::thread([&] { CHECK(cublasSscal(handle, 1, &zero, a, 1)); }).join();
  CHECK(cublasDestroy(handle));
  a.at(0, 0) = 0;
  EXPECT(a.is_right() && cublasSscal(handle, 4, &zero, a, 1) == CUBLAS_STATUS_NOT_INITIALIZED);
}

static void arguments() {
  Matrices<float> a(4, 4);
  const auto invalid = CUBLAS_STATUS_INVALID_VALUE;
  EXPECT(cublasSgemm(blas(), N, N, -1, 2, 2, &one, a, 2, a, 2, &one, a, 2) == invalid);
  EXPECT(cublasSgemm(blas(), T, N, 2, 2, 3, &one, a, 2, a, 3, &one, a, 2) == invalid);
  EXPECT(cublasSgemm(blas(), N, N, 0, 2, 2, &one, a, 1, a, 2, &one, a, 0) == invalid);
  EXPECT(cublasSgemm(blas(), cublasOperation_t(3), N, 2, 2, 2, &one, a, 2, a, 2, &one, a, 2) == invalid);
  EXPECT(cublasSgemm(blas(), N, N, 2, 2, 2, nullptr, a, 2, a, 2, &one, a, 2) == invalid);
  EXPECT(cublasSgemv(blas(), N, 2, 2, &one, a, 2, a, 0, &one, a, 1) == invalid);
  EXPECT(cublasSetVector(2, 0, &one, 1, a, 1) == invalid);
  EXPECT(cublasSgemmEx(blas(), N, N, 2, 2, 2, &one, a, CUDA_R_16F, 2, a, CUDA_R_32F, 2, &one, a, CUDA_R_32F, 2) ==
         CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT(a.is_right());
}

__global__ void point(float **array, float *first, int stride) { array[threadIdx.x] = first + threadIdx.x * stride; }

// Work whose every input, but for one host scalar, is made by the work before it.
struct Chain {
  Matrices<float> a{1, 1, 0, 2}, c{1, 1, 0, 2};
  Buffer<float> sum{std::vector<float>{0}};
  Buffer<float *> as{std::vector<float *>(2)}, cs{std::vector<float *>(2)};
  cudaStream_t stream;

  Chain() {
    a.expected = {1, 2}, c.expected = {1, 1};
    a.upload(), c.upload();
    CHECK(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    CHECK(cublasSetStream(blas(), stream));
  }
  ~Chain() {
    CHECK(cublasSetStream(blas(), nullptr));
    CHECK(cudaStreamDestroy(stream));
  }

  void submit() {
    float alpha = 2;
    point<<<1, 2, 0, stream>>>(as, a, 1);
    point<<<1, 2, 0, stream>>>(cs, c, 1);
    CHECK(cublasSgemmBatched(blas(), N, N, 1, 1, 1, &alpha, as, 1, as, 1, &one, cs, 1, 2));
    *(volatile float *)&alpha = NAN;
    CHECK(cublasSetPointerMode(blas(), CUBLAS_POINTER_MODE_DEVICE));
    CHECK(cublasSasum(blas(), 2, c, 1, sum));
    CHECK(cublasSscal(blas(), 2, sum, c, 1));
    CHECK(cublasSetPointerMode(blas(), CUBLAS_POINTER_MODE_HOST));
  }

  bool gives(std::vector<float> values) {
    CHECK(cudaStreamSynchronize(stream));
    c.expected = values;
    return c.is_right();
  }
};

// No call may wait for the stream, which waits for the host.
static void order() {
  static std::atomic<bool> is_open{false};
  Chain chain;
  CHECK(cudaLaunchHostFunc(chain.stream, [](void *) { while (!is_open) std::this_thread::yield(); }, nullptr));
  chain.submit();
  EXPECT(chain.c.is_right());
  is_open = true;
  EXPECT(chain.gives({36, 108}));
}

template <class Submit> static cudaGraphExec_t captured(cudaStream_t stream, Submit submit) {
  cudaGraph_t graph;
  cudaGraphExec_t executable;
  CHECK(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
  submit();
  CHECK(cudaStreamEndCapture(stream, &graph));
  CHECK(cudaGraphInstantiate(&executable, graph));
  CHECK(cudaGraphDestroy(graph));
  return executable;
}

static void capture() {
  Chain chain;
  cudaGraphExec_t graph = captured(chain.stream, [&] { chain.submit(); });
  EXPECT(chain.gives({1, 1}));
  CHECK(cudaGraphLaunch(graph, chain.stream));
  EXPECT(chain.gives({36, 108}));
  CHECK(cudaGraphLaunch(graph, chain.stream));
  CHECK(cudaGraphExecDestroy(graph));
  EXPECT(chain.gives({38 * 154, 116 * 154}));
}

// The host memory of a call goes when it has run, and that of a captured one with its graph.
static void staging() {
  auto mebibytes = [] { return long(mallinfo2().uordblks + mallinfo2().hblkhd) >> 20; };
  Chain chain;
  Buffer<float> x(std::vector<float>(4 << 20));
  auto scale = [&] { CHECK(cublasSscal(blas(), 4 << 20, &one, x, 1)); };
  long before = mebibytes();
  scale();
  cudaGraphExec_t graph = captured(chain.stream, scale);
  CHECK(cudaDeviceSynchronize());
  EXPECT(std::labs(mebibytes() - before - 16) < 8);
  CHECK(cudaGraphExecDestroy(graph));
  // The driver may run a user object's destructor on a thread of its own.
  while (mebibytes() - before >= 8) std::this_thread::yield();
}

// Each of these is one element short.
static Buffer<float> floats(int count) { return std::vector<float>(count); }

static void short_a() {
  auto a = floats(m * k - 1), b = floats(k * n), c = floats(m * n);
  cublasSgemm(blas(), N, N, m, n, k, &one, a, m, b, k, &zero, c, m);  // @short-a
}

static void short_c() {
  auto a = floats(m * k), b = floats(k * n), c = floats(7 * (n - 1) + m - 1);
  const auto S = CUDA_R_32F;
  cublasGemmEx(blas(), N, N, m, n, k, &one, a, S, m, b, S, k, &zero, c, S, 7, S, CUBLAS_GEMM_DEFAULT);  // @short-c
}

static void short_batch() {
  auto a = floats(4), c = floats(5 + 4 - 1);
  cublasSgemmStridedBatched(blas(), N, N, 2, 2, 2, &one, a, 2, 0, a, 2, 0, &zero, c, 2, 5, 2);  // @short-batch
}

static void stray_stride() {
  auto a = floats(4), c = floats(4), other = floats(16);
  CHECK(cublasSgemmStridedBatched(blas(), N, N, 2, 2, 2, &one, a, 2, 0, a, 2, 0, &zero, c, 2, other.device - c.device, 2));
  long long stride = other.device + 4 - c.device;
  cublasSgemmStridedBatched(blas(), N, N, 2, 2, 2, &one, a, 2, 0, a, 2, 0, &zero, c, 2, stride, 2);  // @stray-stride
}

static void short_member() {
  auto a = floats(4), c = floats(4), last = floats(3);
  Buffer<float *> as({a, a}), cs({c, last});
  cublasSgemmBatched(blas(), N, N, 2, 2, 2, &one, as, 2, as, 2, &zero, cs, 2, 2);  // @short-member
}

static void short_vector() {
  auto x = floats(3), y = floats(4);
  cublasSaxpy(blas(), 3, &one, x, 1, y, -2);  // @short-vector
}

static void short_download() {
  float host[4];
  cublasGetVector(4, 4, floats(3), 1, host, 1);  // @short-download
}

static void vast() {
  cublasSscal_64(blas(), 1ll << 50, &one, floats(3), 1);  // @vast
}

static void freed() {
  float *x = floats(3);
  cublasSscal(blas(), 3, &one, x, 1);  // @freed
}

static void freed_before_replay() {
  Chain chain;
  cudaGraphExec_t graph = captured(chain.stream, [&] { CHECK(cublasSscal(blas(), 2, &one, chain.a, 1)); });
  CHECK(cudaFree(chain.a));
  cudaGraphLaunch(graph, chain.stream);  // @freed-before-replay
}

// The free is in another stream.
static void unordered_free() {
  Chain chain;
  float *x;
  CHECK(cudaMallocAsync(&x, 8, chain.stream));
  cublasScopy(blas(), 2, x, 1, chain.c, 1);  // @unordered-free
  cudaFreeAsync(x, nullptr);
}

static void unordered_free_of_replay() {
  Chain chain;
  float *x;
  CHECK(cudaMallocAsync(&x, 8, chain.stream));
  cudaGraphExec_t graph = captured(chain.stream, [&] { CHECK(cublasScopy(blas(), 2, x, 1, chain.c, 1)); });
  cudaGraphLaunch(graph, chain.stream);  // @unordered-free-of-replay
  cudaFreeAsync(x, nullptr);
}

static void device_alpha() {
  auto x = floats(3);
  cublasSscal(blas(), 3, x, x, 1);  // @device-alpha
}

static void host_vector() {
  float x[3] = {};
  cublasSscal(blas(), 3, &one, x, 1);  // @host-vector
}

static void missing() {
  auto a = floats(4);
  EXPECT(cublasStrsm(blas(), CUBLAS_SIDE_LEFT, CUBLAS_FILL_MODE_LOWER, N, CUBLAS_DIAG_UNIT, 1, 1, &one, a, 1, a, 1) ==
         CUBLAS_STATUS_NOT_SUPPORTED);
  EXPECT(cublasScalEx(blas(), 1, &one, CUDA_R_32F, a, CUDA_C_32F, 1, CUDA_C_32F) == CUBLAS_STATUS_NOT_SUPPORTED);
}

#define SCENARIO(name) {#name, name}

int main(int count, char **names) {
  return run_scenarios(count, names, {
      SCENARIO(gemm), SCENARIO(large), SCENARIO(strides), SCENARIO(zeros), SCENARIO(level2), SCENARIO(level1),
      SCENARIO(transfers), SCENARIO(settings), SCENARIO(arguments), SCENARIO(order), SCENARIO(capture),
      SCENARIO(staging), SCENARIO(short_a), SCENARIO(short_c), SCENARIO(short_batch), SCENARIO(short_member),
      SCENARIO(short_vector), SCENARIO(short_download), SCENARIO(vast), SCENARIO(freed), SCENARIO(freed_before_replay),
      SCENARIO(unordered_free), SCENARIO(unordered_free_of_replay),
      SCENARIO(stray_stride), SCENARIO(device_alpha), SCENARIO(host_vector), SCENARIO(missing)});
}
