//! The routines with a matrix: gemm and geam, and gemv and ger, which are gemm with a dimension of 1.
//!
//! Each is unsafe in one way: in host pointer mode, alpha and beta must be null or point to numbers of their type.

use crate::job::{Access, Job, Scalar};
use crate::operand::dimension;
use crate::product::{Product, scaled};
use crate::{Call, DataType, Matrix, Operand, Operation, Result, Vector, require};

/// The addresses of alpha and beta, and their type.
#[derive(Clone, Copy)]
pub struct Scalars(pub u64, pub u64, pub DataType);

impl Scalars {
    unsafe fn stage(self, job: &mut Job) -> Result<[Scalar; 2]> {
        // SAFETY: as each routine's caller promises.
        unsafe { Ok([job.scalar(self.0, self.2)?, job.scalar(self.1, self.2)?]) }
    }
}

fn multiply(
    call: &Call,
    shape: [usize; 3],
    operands: [Operand; 3],
    batch: i64,
    scalars: impl FnOnce(&mut Job) -> Result<[Scalar; 2]>,
) -> Result {
    let batch = dimension(batch, "batch count")?;
    if [shape[0], shape[1], batch].contains(&0) {
        return Ok(());
    }
    let mut job = call.job(batch);
    let scalars = scalars(&mut job)?;
    let product = Product::stage(&mut job, shape, scalars, operands)?;
    let c = job.stage(operands[2], Access::Write)?;
    job.submit(move |staged| (0..batch).for_each(|index| staged.set(c, index, product.compute(staged, index))))
}

/// `C = alpha op(A) op(B) + beta C`.
///
/// # Safety
/// See the module.
pub unsafe fn gemm(
    call: &Call,
    [transa, transb]: [Operation; 2],
    [m, n, k]: [i64; 3],
    scalars: Scalars,
    [a, b, c]: [Matrix; 3],
    batch: i64,
) -> Result {
    let [m, n, k] = [dimension(m, "m")?, dimension(n, "n")?, dimension(k, "k")?];
    let a = a.shaped(m, k, transa.transposes()?, "lda")?;
    let b = b.shaped(k, n, transb.transposes()?, "ldb")?;
    // SAFETY: as the caller promises.
    multiply(call, [m, n, k], [a, b, c.shaped(m, n, false, "ldc")?], batch, |job| unsafe { scalars.stage(job) })
}

/// `y = alpha op(A) x + beta y`. Unlike gemm, it leaves `y` alone if `x` is empty.
///
/// # Safety
/// See the module.
pub unsafe fn gemv(
    call: &Call,
    trans: Operation,
    [m, n]: [i64; 2],
    scalars: Scalars,
    a: Matrix,
    [x, y]: [Vector; 2],
    batch: i64,
) -> Result {
    let (m, n, transposed) = (dimension(m, "m")?, dimension(n, "n")?, trans.transposes()?);
    let (m, k) = if transposed { (n, m) } else { (m, n) };
    require(x.2 != 0, "incx").and(require(y.2 != 0, "incy"))?;
    let operands = [a.shaped(m, k, transposed, "lda")?, x.of_length(k)?, y.of_length(m)?];
    // SAFETY: as the caller promises.
    multiply(call, [m, k.min(1), k], operands, batch, |job| unsafe { scalars.stage(job) })
}

/// `A = alpha x y' + A`.
///
/// # Safety
/// See the module.
pub unsafe fn ger(call: &Call, [m, n]: [i64; 2], alpha: u64, [x, y]: [Vector; 2], a: Matrix) -> Result {
    let [m, n] = [dimension(m, "m")?, dimension(n, "n")?];
    require(x.2 != 0, "incx").and(require(y.2 != 0, "incy"))?;
    let operands = [x.of_length(m)?, y.of_length(n)?, a.shaped(m, n, false, "lda")?];
    // SAFETY: as the caller promises.
    multiply(call, [m, n, 1], operands, 1, |job| Ok([unsafe { job.scalar(alpha, a.1) }?, Scalar::Known(1.0)]))
}

/// `C = alpha op(A) + beta op(B)`.
///
/// # Safety
/// See the module.
pub unsafe fn geam(
    call: &Call,
    [transa, transb]: [Operation; 2],
    [m, n]: [i64; 2],
    scalars: Scalars,
    [a, b, c]: [Matrix; 3],
) -> Result {
    let [m, n] = [dimension(m, "m")?, dimension(n, "n")?];
    let a = a.shaped(m, n, transa.transposes()?, "lda")?;
    let b = b.shaped(m, n, transb.transposes()?, "ldb")?;
    let c = c.shaped(m, n, false, "ldc")?;
    if m == 0 || n == 0 {
        return Ok(());
    }
    let mut job = call.job(1);
    // SAFETY: as the caller promises.
    let [alpha, beta] = unsafe { scalars.stage(&mut job) }?;
    let terms = [(alpha, job.term(alpha, a)?), (beta, job.term(beta, b)?)];
    let c = job.stage(c, Access::Write)?;
    job.submit(move |staged| {
        let mut sum = vec![0.0; m * n];
        for (factor, term) in terms {
            let (factor, values) = (staged.scalar(factor), term.map(|term| staged.get(term, 0)).unwrap_or_default());
            sum.iter_mut().zip(values).for_each(|(sum, value)| *sum += scaled(factor, value));
        }
        staged.set(c, 0, sum);
    })
}
