//! Copies of vectors and matrices.

use ptxsan_cublas_core::transfer::Direction::{Get, Set};
use ptxsan_cublas_core::transfer::matrix;
use ptxsan_cublas_core::{CUstream, routines};

routines! {
    fn cublasSetVector(n: Int, size: Int, x: u64, incx: Int, y: u64, incy: Int) {
        matrix(Set, [1, n, size], (x, incx), (y, incy), None)
    }
    fn cublasGetVector(n: Int, size: Int, x: u64, incx: Int, y: u64, incy: Int) {
        matrix(Get, [1, n, size], (x, incx), (y, incy), None)
    }
    fn cublasSetVectorAsync(n: Int, size: Int, x: u64, incx: Int, y: u64, incy: Int, stream: CUstream) {
        matrix(Set, [1, n, size], (x, incx), (y, incy), Some(stream))
    }
    fn cublasGetVectorAsync(n: Int, size: Int, x: u64, incx: Int, y: u64, incy: Int, stream: CUstream) {
        matrix(Get, [1, n, size], (x, incx), (y, incy), Some(stream))
    }
    fn cublasSetMatrix(rows: Int, columns: Int, size: Int, a: u64, lda: Int, b: u64, ldb: Int) {
        matrix(Set, [rows, columns, size], (a, lda), (b, ldb), None)
    }
    fn cublasGetMatrix(rows: Int, columns: Int, size: Int, a: u64, lda: Int, b: u64, ldb: Int) {
        matrix(Get, [rows, columns, size], (a, lda), (b, ldb), None)
    }
    fn cublasSetMatrixAsync(rows: Int, columns: Int, size: Int, a: u64, lda: Int, b: u64, ldb: Int, stream: CUstream) {
        matrix(Set, [rows, columns, size], (a, lda), (b, ldb), Some(stream))
    }
    fn cublasGetMatrixAsync(rows: Int, columns: Int, size: Int, a: u64, lda: Int, b: u64, ldb: Int, stream: CUstream) {
        matrix(Get, [rows, columns, size], (a, lda), (b, ldb), Some(stream))
    }
}
