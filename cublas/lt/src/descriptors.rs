//! Making descriptors, and their attributes.

use ptxsan_cublas_core::lt::descriptor::{Algorithm, Descriptor, Layout, Matmul, Preference};
use ptxsan_cublas_core::{Result, functions};

fn layout(it: Descriptor<Layout>, size: usize, ty: u32, [rows, columns, ld]: [i64; 3]) -> Result {
    it.initialize(size, &[(Layout::TYPE, ty.into()), (Layout::ROWS, rows), (Layout::COLS, columns), (Layout::LD, ld)])
}

fn matmul(it: Descriptor<Matmul>, size: usize, compute: u32, scale: u32) -> Result {
    it.initialize(size, &[(Matmul::COMPUTE_TYPE, compute.into()), (Matmul::SCALE_TYPE, scale.into())])
}

functions! {
    fn cublasLtMatrixLayoutCreate(out: *mut Descriptor<Layout>, ty: u32, rows: i64, columns: i64, ld: i64) {
        Descriptor::create(out, |it, size| layout(it, size, ty, [rows, columns, ld]))
    }
    fn cublasLtMatrixLayoutInit_internal(it: Descriptor<Layout>, size: usize, ty: u32, rows: i64, columns: i64,
        ld: i64) {
        layout(it, size, ty, [rows, columns, ld])
    }
    fn cublasLtMatrixLayoutDestroy(it: Descriptor<Layout>) { it.destroy() }

    fn cublasLtMatmulDescCreate(out: *mut Descriptor<Matmul>, compute: u32, scale: u32) {
        Descriptor::create(out, |it, size| matmul(it, size, compute, scale))
    }
    fn cublasLtMatmulDescInit_internal(it: Descriptor<Matmul>, size: usize, compute: u32, scale: u32) {
        matmul(it, size, compute, scale)
    }
    fn cublasLtMatmulDescDestroy(it: Descriptor<Matmul>) { it.destroy() }

    fn cublasLtMatmulPreferenceCreate(out: *mut Descriptor<Preference>) {
        Descriptor::create(out, |it, size| it.initialize(size, &[]))
    }
    fn cublasLtMatmulPreferenceInit_internal(it: Descriptor<Preference>, size: usize) { it.initialize(size, &[]) }
    fn cublasLtMatmulPreferenceDestroy(it: Descriptor<Preference>) { it.destroy() }
}

macro_rules! attributes {
    ($($kind:ident: $set:ident, $get:ident;)*) => {$(
        functions! {
            fn $set(it: Descriptor<$kind>, attribute: u32, value: *const u8, size: usize) {
                it.set(attribute, value, size)
            }
            fn $get(it: Descriptor<$kind>, attribute: u32, value: *mut u8, size: usize, written: *mut usize) {
                it.get(attribute, value, size, written)
            }
        }
    )*};
}

attributes! {
    Layout: cublasLtMatrixLayoutSetAttribute, cublasLtMatrixLayoutGetAttribute;
    Matmul: cublasLtMatmulDescSetAttribute, cublasLtMatmulDescGetAttribute;
    Preference: cublasLtMatmulPreferenceSetAttribute, cublasLtMatmulPreferenceGetAttribute;
    Algorithm: cublasLtMatmulAlgoConfigSetAttribute, cublasLtMatmulAlgoConfigGetAttribute;
}
