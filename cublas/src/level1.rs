//! The routines on vectors. An `Ex` form's last parameter, the type to compute in, is left out: all is done in `f64`.

use ptxsan_cublas_core::handle::call;
use ptxsan_cublas_core::level1::{Number, asum, axpy, copy, dot, iamax, iamin, nrm2, reduce, rot, scal};
use ptxsan_cublas_core::{DataType, Vector, routines};

fn vector(address: u64, ty: DataType, increment: i64) -> Vector {
    Vector(address.into(), ty, increment)
}

/// The place for an index of type `Int`.
fn index<Int>(address: u64) -> Number {
    Number(address, if size_of::<Int>() == 4 { DataType::I32 } else { DataType::I64 })
}

routines! {
    fn cublasSaxpy_v2<F32> | cublasDaxpy_v2<F64>(handle: u64, n: Int, alpha: u64, x: u64, incx: Int, y: u64,
        incy: Int) {
        axpy(&call(NAME, handle)?, n, Number(alpha, T), vector(x, T, incx), vector(y, T, incy))
    }
    fn cublasAxpyEx(handle: u64, n: Int, alpha: u64, alpha_type: DataType, x: u64, x_type: DataType, incx: Int, y: u64,
        y_type: DataType, incy: Int) {
        axpy(&call(NAME, handle)?, n, Number(alpha, alpha_type), vector(x, x_type, incx), vector(y, y_type, incy))
    }

    fn cublasSscal_v2<F32> | cublasDscal_v2<F64>(handle: u64, n: Int, alpha: u64, x: u64, incx: Int) {
        scal(&call(NAME, handle)?, n, Number(alpha, T), vector(x, T, incx))
    }
    fn cublasScalEx(handle: u64, n: Int, alpha: u64, alpha_type: DataType, x: u64, x_type: DataType, incx: Int) {
        scal(&call(NAME, handle)?, n, Number(alpha, alpha_type), vector(x, x_type, incx))
    }

    fn cublasSrot_v2<F32> | cublasDrot_v2<F64>(handle: u64, n: Int, x: u64, incx: Int, y: u64, incy: Int, c: u64,
        s: u64) {
        rot(&call(NAME, handle)?, n, vector(x, T, incx), vector(y, T, incy), Number(c, T), Number(s, T))
    }
    fn cublasRotEx(handle: u64, n: Int, x: u64, x_type: DataType, incx: Int, y: u64, y_type: DataType, incy: Int,
        c: u64, s: u64, ty: DataType) {
        rot(&call(NAME, handle)?, n, vector(x, x_type, incx), vector(y, y_type, incy), Number(c, ty), Number(s, ty))
    }

    fn cublasScopy_v2<F32> | cublasDcopy_v2<F64>(handle: u64, n: Int, x: u64, incx: Int, y: u64, incy: Int) {
        copy(&call(NAME, handle)?, n, vector(x, T, incx), vector(y, T, incy), false)
    }
    fn cublasCopyEx(handle: u64, n: Int, x: u64, x_type: DataType, incx: Int, y: u64, y_type: DataType, incy: Int) {
        copy(&call(NAME, handle)?, n, vector(x, x_type, incx), vector(y, y_type, incy), false)
    }
    fn cublasSswap_v2<F32> | cublasDswap_v2<F64>(handle: u64, n: Int, x: u64, incx: Int, y: u64, incy: Int) {
        copy(&call(NAME, handle)?, n, vector(x, T, incx), vector(y, T, incy), true)
    }
    fn cublasSwapEx(handle: u64, n: Int, x: u64, x_type: DataType, incx: Int, y: u64, y_type: DataType, incy: Int) {
        copy(&call(NAME, handle)?, n, vector(x, x_type, incx), vector(y, y_type, incy), true)
    }

    fn cublasSdot_v2<F32> | cublasDdot_v2<F64>(handle: u64, n: Int, x: u64, incx: Int, y: u64, incy: Int, out: u64) {
        dot(&call(NAME, handle)?, n, vector(x, T, incx), vector(y, T, incy), Number(out, T))
    }
    fn cublasDotEx | cublasDotcEx(handle: u64, n: Int, x: u64, x_type: DataType, incx: Int, y: u64, y_type: DataType,
        incy: Int, out: u64, out_type: DataType) {
        dot(&call(NAME, handle)?, n, vector(x, x_type, incx), vector(y, y_type, incy), Number(out, out_type))
    }

    fn cublasSnrm2_v2<F32> | cublasDnrm2_v2<F64>(handle: u64, n: Int, x: u64, incx: Int, out: u64) {
        reduce(&call(NAME, handle)?, n, vector(x, T, incx), Number(out, T), nrm2)
    }
    fn cublasNrm2Ex(handle: u64, n: Int, x: u64, x_type: DataType, incx: Int, out: u64, out_type: DataType) {
        reduce(&call(NAME, handle)?, n, vector(x, x_type, incx), Number(out, out_type), nrm2)
    }
    fn cublasSasum_v2<F32> | cublasDasum_v2<F64>(handle: u64, n: Int, x: u64, incx: Int, out: u64) {
        reduce(&call(NAME, handle)?, n, vector(x, T, incx), Number(out, T), asum)
    }
    fn cublasAsumEx(handle: u64, n: Int, x: u64, x_type: DataType, incx: Int, out: u64, out_type: DataType) {
        reduce(&call(NAME, handle)?, n, vector(x, x_type, incx), Number(out, out_type), asum)
    }
    fn cublasIsamax_v2<F32> | cublasIdamax_v2<F64>(handle: u64, n: Int, x: u64, incx: Int, out: u64) {
        reduce(&call(NAME, handle)?, n, vector(x, T, incx), index::<Int>(out), iamax)
    }
    fn cublasIamaxEx(handle: u64, n: Int, x: u64, x_type: DataType, incx: Int, out: u64) {
        reduce(&call(NAME, handle)?, n, vector(x, x_type, incx), index::<Int>(out), iamax)
    }
    fn cublasIsamin_v2<F32> | cublasIdamin_v2<F64>(handle: u64, n: Int, x: u64, incx: Int, out: u64) {
        reduce(&call(NAME, handle)?, n, vector(x, T, incx), index::<Int>(out), iamin)
    }
    fn cublasIaminEx(handle: u64, n: Int, x: u64, x_type: DataType, incx: Int, out: u64) {
        reduce(&call(NAME, handle)?, n, vector(x, x_type, incx), index::<Int>(out), iamin)
    }
}
