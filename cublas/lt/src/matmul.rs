//! The product, and the search for an algorithm, of which we have one.

use ptxsan_cublas_core::lt::Descriptors;
use ptxsan_cublas_core::lt::descriptor::{self, Algorithm, Descriptor, Heuristic};
use ptxsan_cublas_core::{CUstream, Error, functions, put, require};

type Layout = Descriptor<descriptor::Layout>;
type Matmul = Descriptor<descriptor::Matmul>;

functions! {
    fn cublasLtMatmul(handle: u64, matmul: Matmul, alpha: u64, a: u64, a_layout: Layout, b: u64, b_layout: Layout,
        beta: u64, c: u64, c_layout: Layout, d: u64, d_layout: Layout, _algorithm: usize, _workspace: u64,
        _workspace_size: usize, stream: CUstream) {
        let problem = Descriptors(matmul, [a_layout, b_layout, c_layout, d_layout]).problem(handle, [a, b, c, d])?;
        problem.submit(NAME, stream, alpha, beta)
    }

    fn cublasLtMatmulAlgoGetHeuristic(handle: u64, matmul: Matmul, a: Layout, b: Layout, c: Layout, d: Layout,
        _preference: usize, room: i32, results: *mut Heuristic, count: *mut i32) {
        put(count, 0).and(require(room > 0, "number of algorithms"))?;
        Descriptors(matmul, [a, b, c, d]).problem(handle, [0; 4])?;
        put(results, Heuristic::only()?)?;
        (1..room as usize).try_for_each(|index| put(results.add(index), Heuristic::none()))?;
        put(count, 1)
    }
    fn cublasLtMatmulAlgoCheck(handle: u64, matmul: Matmul, a: Layout, b: Layout, c: Layout, d: Layout,
        _algorithm: usize, result: *mut Heuristic) {
        Descriptors(matmul, [a, b, c, d]).problem(handle, [0; 4])?;
        Heuristic::only()?.describe_in(result.as_mut().ok_or(Error::Invalid("place for its result"))?);
        Ok(())
    }
    fn cublasLtMatmulAlgoGetIds(_: u64, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, room: i32, ids: *mut i32,
        count: *mut i32) {
        require(room > 0, "number of algorithms").and_then(|()| put(ids, 0)).and_then(|()| put(count, 1))
    }
    fn cublasLtMatmulAlgoInit(_: u64, _: u32, _: u32, _: u32, _: u32, _: u32, _: u32, id: i32,
        it: Descriptor<Algorithm>) {
        it.initialize(size_of::<[u64; 8]>(), &[(Algorithm::ID, id.into())])
    }
}
