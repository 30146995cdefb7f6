//! `alpha A B + beta C`, which is the heart of gemm, gemv, ger and cuBLASLt's matmul.

use std::thread;

use parking_lot::Mutex;

use crate::job::{Access, Job, Scalar, Slot, Staged};
use crate::{Operand, Result};

/// The multiplications that are worth a thread.
const WORK_PER_THREAD: usize = 1 << 26;

/// An `m` by `k` matrix times a `k` by `n` one, staged.
pub struct Product {
    shape: [usize; 3],
    alpha: Scalar,
    beta: Scalar,
    factors: Option<[Slot; 2]>,
    c: Option<Slot>,
}

impl Product {
    /// Stages only what is read: not `a` and `b` if alpha is 0, and not `c` if beta is.
    pub fn stage(
        job: &mut Job,
        shape: [usize; 3],
        [alpha, beta]: [Scalar; 2],
        [a, b, c]: [Operand; 3],
    ) -> Result<Self> {
        let factors = match alpha.is_zero() || shape[2] == 0 {
            true => None,
            false => Some([job.stage(a, Access::Read)?, job.stage(b, Access::Read)?]),
        };
        Ok(Self { shape, alpha, beta, factors, c: job.term(beta, c)? })
    }

    /// The result for one member of the batch, by columns.
    pub fn compute(&self, staged: &Staged, index: usize) -> Vec<f64> {
        let [m, n, _] = self.shape;
        let mut sum = vec![0.0; m * n];
        if let Some([a, b]) = self.factors {
            multiply(&mut sum, &staged.get(a, index), &staged.get(b, index), self.shape);
            update_rows(&mut sum, m, &staged.factors(self.alpha, index), |_, value, alpha| scaled(alpha, value));
        }
        if let Some(c) = self.c.map(|c| staged.get(c, index)) {
            update_rows(&mut sum, m, &staged.factors(self.beta, index), |at, value, beta| value + scaled(beta, c[at]));
        }
        sum
    }
}

/// A factor of 0 hides even a NaN, since BLAS does not read what it multiplies.
pub fn scaled(factor: f64, value: f64) -> f64 {
    if factor == 0.0 { 0.0 } else { factor * value }
}

/// Gives `update` each element's index, its value, and its row's entry in `by_row`, which may have one for all rows.
pub fn update_rows(matrix: &mut [f64], rows: usize, by_row: &[f64], update: impl Fn(usize, f64, f64) -> f64) {
    for (column, values) in matrix.chunks_mut(rows).enumerate() {
        for (row, value) in values.iter_mut().enumerate() {
            *value = update(column * rows + row, *value, by_row[row.min(by_row.len() - 1)]);
        }
    }
}

/// Large products are shared among the cores by columns, which does not change any sum.
fn multiply(c: &mut [f64], a: &[f64], b: &[f64], [m, n, k]: [usize; 3]) {
    assert_eq!([a.len(), b.len(), c.len()], [m * k, k * n, m * n]);
    let part = |c: &mut [f64], b: &[f64]| {
        let (rows, depth) = (m as isize, k as isize);
        // SAFETY: each matrix is packed by columns, `b` and `c` have as many, and the lengths were checked above.
        unsafe {
            let (n, a, b, c) = (c.len() / m, a.as_ptr(), b.as_ptr(), c.as_mut_ptr());
            matrixmultiply::dgemm(m, k, n, 1.0, a, 1, rows, b, 1, depth, 0.0, c, 1, rows);
        }
    };
    let wanted = (m * n).saturating_mul(k) / WORK_PER_THREAD;
    if wanted < 2 {
        return part(c, b);
    }
    let threads = wanted.min(thread::available_parallelism().map_or(1, usize::from));
    let columns = n.div_ceil(threads);
    let parts = Mutex::new(c.chunks_mut(columns * m).zip(b.chunks(columns * k)));
    let take_all = || std::iter::from_fn(|| parts.lock().next()).for_each(|(c, b)| part(c, b));
    thread::scope(|scope| {
        // A thread that cannot be started leaves its part to the others.
        (1..threads).for_each(|_| drop(thread::Builder::new().spawn_scoped(scope, take_all)));
        take_all();
    });
}
