//! The routines with a matrix. An `Ex` form's last parameter, the algorithm, is left out: we have one.

use ptxsan_cublas_core::Location::{Array, Strided};
use ptxsan_cublas_core::handle::call;
use ptxsan_cublas_core::level3::{Scalars, geam, gemm, gemv, ger};
use ptxsan_cublas_core::{ComputeType, DataType, Matrix, Operation, Vector, routines};

const COMPUTE_32F: ComputeType = ComputeType(68);

routines! {
    fn cublasHgemm<F16> | cublasSgemm_v2<F32> | cublasDgemm_v2<F64>(handle: u64, transa: Operation, transb: Operation,
        m: Int, n: Int, k: Int, alpha: u64, a: u64, lda: Int, b: u64, ldb: Int, beta: u64, c: u64, ldc: Int) {
        let matrices = [Matrix(a.into(), T, lda), Matrix(b.into(), T, ldb), Matrix(c.into(), T, ldc)];
        gemm(&call(NAME, handle)?, [transa, transb], [m, n, k], Scalars(alpha, beta, T), matrices, 1)
    }
    fn cublasHgemmBatched<F16> | cublasSgemmBatched<F32> | cublasDgemmBatched<F64>(handle: u64, transa: Operation,
        transb: Operation, m: Int, n: Int, k: Int, alpha: u64, a: u64, lda: Int, b: u64, ldb: Int, beta: u64, c: u64,
        ldc: Int, batch: Int) {
        let matrices = [Matrix(Array(a), T, lda), Matrix(Array(b), T, ldb), Matrix(Array(c), T, ldc)];
        gemm(&call(NAME, handle)?, [transa, transb], [m, n, k], Scalars(alpha, beta, T), matrices, batch)
    }
    fn cublasHgemmStridedBatched<F16> | cublasSgemmStridedBatched<F32> | cublasDgemmStridedBatched<F64>(handle: u64,
        transa: Operation, transb: Operation, m: Int, n: Int, k: Int, alpha: u64, a: u64, lda: Int, stride_a: i64,
        b: u64, ldb: Int, stride_b: i64, beta: u64, c: u64, ldc: Int, stride_c: i64, batch: Int) {
        let [a, b, c] = [Strided(a, stride_a), Strided(b, stride_b), Strided(c, stride_c)];
        let matrices = [Matrix(a, T, lda), Matrix(b, T, ldb), Matrix(c, T, ldc)];
        gemm(&call(NAME, handle)?, [transa, transb], [m, n, k], Scalars(alpha, beta, T), matrices, batch)
    }

    fn cublasSgemmEx(handle: u64, transa: Operation, transb: Operation, m: Int, n: Int, k: Int, alpha: u64, a: u64,
        a_type: DataType, lda: Int, b: u64, b_type: DataType, ldb: Int, beta: u64, c: u64, c_type: DataType, ldc: Int) {
        let scalars = Scalars(alpha, beta, COMPUTE_32F.scale_type([a_type, b_type, c_type])?);
        let matrices = [Matrix(a.into(), a_type, lda), Matrix(b.into(), b_type, ldb), Matrix(c.into(), c_type, ldc)];
        gemm(&call(NAME, handle)?, [transa, transb], [m, n, k], scalars, matrices, 1)
    }
    fn cublasGemmEx(handle: u64, transa: Operation, transb: Operation, m: Int, n: Int, k: Int, alpha: u64, a: u64,
        a_type: DataType, lda: Int, b: u64, b_type: DataType, ldb: Int, beta: u64, c: u64, c_type: DataType, ldc: Int,
        compute: ComputeType) {
        let scalars = Scalars(alpha, beta, compute.scale_type([a_type, b_type, c_type])?);
        let matrices = [Matrix(a.into(), a_type, lda), Matrix(b.into(), b_type, ldb), Matrix(c.into(), c_type, ldc)];
        gemm(&call(NAME, handle)?, [transa, transb], [m, n, k], scalars, matrices, 1)
    }
    fn cublasGemmBatchedEx(handle: u64, transa: Operation, transb: Operation, m: Int, n: Int, k: Int, alpha: u64,
        a: u64, a_type: DataType, lda: Int, b: u64, b_type: DataType, ldb: Int, beta: u64, c: u64, c_type: DataType,
        ldc: Int, batch: Int, compute: ComputeType) {
        let scalars = Scalars(alpha, beta, compute.scale_type([a_type, b_type, c_type])?);
        let matrices = [Matrix(Array(a), a_type, lda), Matrix(Array(b), b_type, ldb), Matrix(Array(c), c_type, ldc)];
        gemm(&call(NAME, handle)?, [transa, transb], [m, n, k], scalars, matrices, batch)
    }
    fn cublasGemmStridedBatchedEx(handle: u64, transa: Operation, transb: Operation, m: Int, n: Int, k: Int, alpha: u64,
        a: u64, a_type: DataType, lda: Int, stride_a: i64, b: u64, b_type: DataType, ldb: Int, stride_b: i64, beta: u64,
        c: u64, c_type: DataType, ldc: Int, stride_c: i64, batch: Int, compute: ComputeType) {
        let scalars = Scalars(alpha, beta, compute.scale_type([a_type, b_type, c_type])?);
        let [a, b, c] = [Strided(a, stride_a), Strided(b, stride_b), Strided(c, stride_c)];
        let matrices = [Matrix(a, a_type, lda), Matrix(b, b_type, ldb), Matrix(c, c_type, ldc)];
        gemm(&call(NAME, handle)?, [transa, transb], [m, n, k], scalars, matrices, batch)
    }

    fn cublasSgemv_v2<F32> | cublasDgemv_v2<F64>(handle: u64, trans: Operation, m: Int, n: Int, alpha: u64, a: u64,
        lda: Int, x: u64, incx: Int, beta: u64, y: u64, incy: Int) {
        let (a, vectors) = (Matrix(a.into(), T, lda), [Vector(x.into(), T, incx), Vector(y.into(), T, incy)]);
        gemv(&call(NAME, handle)?, trans, [m, n], Scalars(alpha, beta, T), a, vectors, 1)
    }
    fn cublasSgemvBatched<F32> | cublasDgemvBatched<F64>(handle: u64, trans: Operation, m: Int, n: Int, alpha: u64,
        a: u64, lda: Int, x: u64, incx: Int, beta: u64, y: u64, incy: Int, batch: Int) {
        let (a, vectors) = (Matrix(Array(a), T, lda), [Vector(Array(x), T, incx), Vector(Array(y), T, incy)]);
        gemv(&call(NAME, handle)?, trans, [m, n], Scalars(alpha, beta, T), a, vectors, batch)
    }
    fn cublasSgemvStridedBatched<F32> | cublasDgemvStridedBatched<F64>(handle: u64, trans: Operation, m: Int, n: Int,
        alpha: u64, a: u64, lda: Int, stride_a: i64, x: u64, incx: Int, stride_x: i64, beta: u64, y: u64, incy: Int,
        stride_y: i64, batch: Int) {
        let a = Matrix(Strided(a, stride_a), T, lda);
        let vectors = [Vector(Strided(x, stride_x), T, incx), Vector(Strided(y, stride_y), T, incy)];
        gemv(&call(NAME, handle)?, trans, [m, n], Scalars(alpha, beta, T), a, vectors, batch)
    }

    fn cublasSger_v2<F32> | cublasDger_v2<F64>(handle: u64, m: Int, n: Int, alpha: u64, x: u64, incx: Int, y: u64,
        incy: Int, a: u64, lda: Int) {
        let vectors = [Vector(x.into(), T, incx), Vector(y.into(), T, incy)];
        ger(&call(NAME, handle)?, [m, n], alpha, vectors, Matrix(a.into(), T, lda))
    }

    fn cublasSgeam<F32> | cublasDgeam<F64>(handle: u64, transa: Operation, transb: Operation, m: Int, n: Int,
        alpha: u64, a: u64, lda: Int, beta: u64, b: u64, ldb: Int, c: u64, ldc: Int) {
        let matrices = [Matrix(a.into(), T, lda), Matrix(b.into(), T, ldb), Matrix(c.into(), T, ldc)];
        geam(&call(NAME, handle)?, [transa, transb], [m, n], Scalars(alpha, beta, T), matrices)
    }
}
