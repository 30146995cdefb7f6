//! The routines on vectors. As in BLAS, a length below 1 is an empty vector, and so is a routine's only vector if its
//! increment is below 1.
//!
//! Those that are unsafe are so in one way: in host pointer mode, a [`Number`] must be null or point to its type.

use crate::job::{Access, Staged};
use crate::{Call, DataType, Error, Result, Vector};

/// The address and the type of a scalar argument or result.
#[derive(Clone, Copy)]
pub struct Number(pub u64, pub DataType);

fn length(n: i64) -> usize {
    n.max(0) as usize
}

fn length_alone(n: i64, x: Vector) -> usize {
    if x.2 > 0 { length(n) } else { 0 }
}

/// `y = alpha x + y`.
///
/// # Safety
/// See the module.
pub unsafe fn axpy(call: &Call, n: i64, alpha: Number, x: Vector, y: Vector) -> Result {
    let (mut job, n @ 1..) = (call.job(1), length(n)) else { return Ok(()) };
    // SAFETY: as the caller promises.
    let alpha = unsafe { job.scalar(alpha.0, alpha.1) }?;
    if alpha.is_zero() {
        return Ok(());
    }
    let accumulates = y.2 == 0;
    let (x, y) = (job.stage(x.of_length(n)?, Access::Read)?, job.stage(y.of_length(n)?, Access::Update)?);
    job.submit(move |staged| {
        let (alpha, mut sums) = (staged.scalar(alpha), staged.get(y, 0));
        for (index, x) in staged.get(x, 0).into_iter().enumerate().filter(|_| alpha != 0.0) {
            sums[if accumulates { n - 1 } else { index }] += alpha * x;
        }
        staged.set(y, 0, sums);
    })
}

/// `x = alpha x`.
///
/// # Safety
/// See the module.
pub unsafe fn scal(call: &Call, n: i64, alpha: Number, x: Vector) -> Result {
    let (mut job, n @ 1..) = (call.job(1), length_alone(n, x)) else { return Ok(()) };
    // SAFETY: as the caller promises.
    let alpha = unsafe { job.scalar(alpha.0, alpha.1) }?;
    let x = job.stage(x.of_length(n)?, Access::Update)?;
    job.submit(move |staged| {
        let alpha = staged.scalar(alpha);
        staged.set(x, 0, staged.get(x, 0).into_iter().map(|x| alpha * x).collect());
    })
}

/// Turns each pair of `x` and `y` by the angle of that cosine and sine.
///
/// # Safety
/// See the module.
pub unsafe fn rot(call: &Call, n: i64, x: Vector, y: Vector, c: Number, s: Number) -> Result {
    let (mut job, n @ 1..) = (call.job(1), length(n)) else { return Ok(()) };
    // SAFETY: as the caller promises.
    let angle = unsafe { [job.scalar(c.0, c.1)?, job.scalar(s.0, s.1)?] };
    let (x, y) = (job.stage(x.of_length(n)?, Access::Update)?, job.stage(y.of_length(n)?, Access::Update)?);
    job.submit(move |staged| {
        let [c, s] = angle.map(|scalar| staged.scalar(scalar));
        let pairs = staged.get(x, 0).into_iter().zip(staged.get(y, 0));
        let (xs, ys) = pairs.map(|(x, y)| (c * x + s * y, c * y - s * x)).unzip();
        staged.set(x, 0, xs);
        staged.set(y, 0, ys);
    })
}

/// `y = x`, bit for bit, and if `swaps` also the reverse.
pub fn copy(call: &Call, n: i64, x: Vector, y: Vector, swaps: bool) -> Result {
    if x.1 != y.1 {
        return Err(Error::Types);
    }
    let (mut job, n @ 1..) = (call.job(1), length(n)) else { return Ok(()) };
    let x = job.stage(x.of_length(n)?, if swaps { Access::Update } else { Access::Read })?;
    let y = job.stage(y.of_length(n)?, if swaps { Access::Update } else { Access::Write })?;
    job.submit(move |staged| {
        let xs = staged.get_bits(x);
        if swaps {
            staged.set_bits(x, staged.get_bits(y));
        }
        staged.set_bits(y, xs);
    })
}

/// The sum of the products of `x` and `y`.
///
/// # Safety
/// See the module.
pub unsafe fn dot(call: &Call, n: i64, x: Vector, y: Vector, result: Number) -> Result {
    let (mut job, n) = (call.job(1), length(n));
    let (x, y) = (job.stage(x.of_length(n)?, Access::Read)?, job.stage(y.of_length(n)?, Access::Read)?);
    // SAFETY: as the caller promises.
    let result = unsafe { job.result(result.0, result.1) }?;
    let dot = move |staged: &Staged| total(staged.get(x, 0).into_iter().zip(staged.get(y, 0)).map(|(x, y)| x * y));
    job.submit(move |staged| staged.set(result, 0, vec![dot(staged)]))
}

/// What `reduction` makes of `x`.
///
/// # Safety
/// See the module.
pub unsafe fn reduce(call: &Call, n: i64, x: Vector, result: Number, reduction: fn(&[f64]) -> f64) -> Result {
    let mut job = call.job(1);
    let x = job.stage(x.of_length(length_alone(n, x))?, Access::Read)?;
    // SAFETY: as the caller promises.
    let result = unsafe { job.result(result.0, result.1) }?;
    job.submit(move |staged| staged.set(result, 0, vec![reduction(&staged.get(x, 0))]))
}

/// Unlike `Iterator::sum`, it gives a positive 0 for nothing.
fn total(values: impl Iterator<Item = f64>) -> f64 {
    values.fold(0.0, |sum, value| sum + value)
}

/// The sum of the magnitudes.
pub fn asum(x: &[f64]) -> f64 {
    total(x.iter().map(|x| x.abs()))
}

/// The Euclidean norm. Scaling by a power of two keeps the squares in range, and rounds nothing.
pub fn nrm2(x: &[f64]) -> f64 {
    let largest = x.iter().fold(0.0, |largest: f64, x| largest.max(x.abs()));
    let scale = 2f64.powi((largest.log2() as i32).clamp(-1000, 1000));
    total(x.iter().map(|x| (x / scale).powi(2))).sqrt() * scale
}

fn first_position(x: &[f64], beats: fn(&f64, &f64) -> bool) -> f64 {
    let best = (0..x.len()).reduce(|best, next| if beats(&x[next].abs(), &x[best].abs()) { next } else { best });
    best.map_or(0.0, |index| index as f64 + 1.0)
}

/// The position of the first largest magnitude, from 1.
pub fn iamax(x: &[f64]) -> f64 {
    first_position(x, f64::gt)
}

/// The position of the first smallest magnitude, from 1.
pub fn iamin(x: &[f64]) -> f64 {
    first_position(x, f64::lt)
}
