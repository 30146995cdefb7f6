//! `D = epilogue(alpha op(A) op(B) + beta C)`, from its descriptors.

use ptxsan_driver::CUstream;

use super::descriptor::{Descriptor, Layout, Matmul};
use super::epilogue::Epilogue;
use crate::job::{Access, Job, Scalar};
use crate::operand::dimension;
use crate::product::Product;
use crate::{
    Call, ComputeType, DataType, Error, Location, Matrix, Name, Operand, Operation, Result, Status, Vector, context,
    require,
};

/// The operation, and the layouts of A, B, C and D.
pub struct Descriptors(pub Descriptor<Matmul>, pub [Descriptor<Layout>; 4]);

/// A product whose descriptors agree.
pub struct Problem {
    matmul: Descriptor<Matmul>,
    shape: [usize; 3],
    batch: usize,
    operands: [Operand; 4],
    epilogue: Epilogue,
}

/// The operand at `address`, and its rows and columns once `operation` is applied.
fn operand(layout: Descriptor<Layout>, address: u64, operation: i64, batch: usize) -> Result<(Operand, [usize; 2])> {
    let [rows, columns] = [layout.value(Layout::ROWS)?, layout.value(Layout::COLS)?];
    let [rows, columns] = [dimension(rows, "number of rows")?, dimension(columns, "number of columns")?];
    let by_rows = match layout.value(Layout::ORDER)? {
        order @ (0 | 1) => order == 1,
        order => return Err(Error::Lacking(format!("cublasLtOrder_t {order}"))),
    };
    let count = layout.value(Layout::BATCH_COUNT)?;
    require(count == 1 || count == batch as i64, "batch count")?;
    let location = match layout.value(Layout::BATCH_MODE)? {
        0 => Location::Strided(address, if count == 1 { 0 } else { layout.value(Layout::STRIDED_BATCH_OFFSET)? }),
        1 => require(count == batch as i64, "batch count").map(|()| Location::Array(address))?,
        mode => return Err(Error::Lacking(format!("cublasLtBatchMode_t {mode}"))),
    };
    let transposed = Operation(operation as u32).transposes()?;
    let [rows, columns] = if transposed { [columns, rows] } else { [rows, columns] };
    // An empty matrix may have a leading dimension of 0.
    let ld = layout.value(Layout::LD)?.max((rows == 0 || columns == 0).into());
    let matrix = Matrix(location, DataType(layout.value(Layout::TYPE)? as u32), ld);
    Ok((matrix.shaped(rows, columns, transposed != by_rows, "leading dimension")?, [rows, columns]))
}

impl Descriptors {
    /// Checks them, and places A, B, C and D at these addresses. A handle of cuBLAS serves too, so any will do.
    pub fn problem(self, handle: u64, addresses: [u64; 4]) -> Result<Problem> {
        let Self(matmul, [a, b, c, d]) = self;
        if handle == 0 {
            return Err(Error::Status(Status::NOT_INITIALIZED));
        }
        let batch = dimension(d.value(Layout::BATCH_COUNT)?, "batch count")?;
        let (a, [m, k]) = operand(a, addresses[0], matmul.value(Matmul::TRANSA)?, batch)?;
        let (b, [depth, n]) = operand(b, addresses[1], matmul.value(Matmul::TRANSB)?, batch)?;
        let (c, c_shape) =
            operand(if c.is_null() { d } else { c }, addresses[2], matmul.value(Matmul::TRANSC)?, batch)?;
        let (d, d_shape) = operand(d, addresses[3], 0, batch)?;
        require(depth == k && c_shape == [m, n] && d_shape == [m, n], "layout: the shapes do not agree")?;
        ComputeType(matmul.value(Matmul::COMPUTE_TYPE)? as u32).scale_type([a.ty, b.ty, d.ty])?;
        if matmul.value(Matmul::FILL_MODE)? != 2 {
            return Err(Error::Lacking("a triangular fill mode".into()));
        }
        for scale in [
            Matmul::A_SCALE_POINTER,
            Matmul::B_SCALE_POINTER,
            Matmul::C_SCALE_POINTER,
            Matmul::D_SCALE_POINTER,
            Matmul::D_OUT_SCALE_POINTER,
            Matmul::AMAX_D_POINTER,
            Matmul::EPILOGUE_AUX_SCALE_POINTER,
            Matmul::EPILOGUE_AUX_AMAX_POINTER,
        ] {
            if matmul.value(scale)? != 0 {
                return Err(Error::Lacking("scaling factors and absolute maxima".into()));
            }
        }
        Ok(Problem { matmul, shape: [m, n, k], batch, operands: [a, b, c, d], epilogue: Epilogue::of(matmul)? })
    }
}

impl Problem {
    /// Queues it.
    ///
    /// # Safety
    /// Where the pointer mode has alpha or beta on the host, it is null or points to a number of the scale type.
    pub unsafe fn submit(self, name: Name, stream: CUstream, alpha: u64, beta: u64) -> Result {
        let Self { matmul, shape, batch, operands: [a, b, c, d], epilogue } = self;
        if [shape[0], shape[1], batch].contains(&0) {
            return Ok(());
        }
        let (ty, mode) = (DataType(matmul.value(Matmul::SCALE_TYPE)? as u32), matmul.value(Matmul::POINTER_MODE)?);
        let call = Call { cu: context::current()?, name, stream, scalars_on_device: mode == 1 };
        let mut job = call.job(batch);
        let by_row = |job: &mut Job, address, stride| {
            let vector = Vector(Location::Strided(address, stride), ty, 1).of_length(shape[0])?;
            job.stage(vector, Access::Read).map(Scalar::Staged)
        };
        let stride = matmul.value(Matmul::ALPHA_VECTOR_BATCH_STRIDE)?;
        // SAFETY: as the caller promises.
        let scalars = unsafe {
            match mode {
                0 | 1 => [job.scalar(alpha, ty)?, job.scalar(beta, ty)?],
                2 => [by_row(&mut job, alpha, 0)?, by_row(&mut job, beta, 0)?],
                3 => [by_row(&mut job, alpha, 0)?, Scalar::Known(0.0)],
                4 => [by_row(&mut job, alpha, stride)?, job.scalar(beta, ty)?],
                _ => return Err(Error::Invalid("pointer mode")),
            }
        };
        let product = Product::stage(&mut job, shape, scalars, [a, b, c])?;
        let epilogue = epilogue.stage(&mut job, matmul, shape, [a, b, d])?;
        let d = job.stage(d, Access::Write)?;
        job.submit(move |staged| {
            for index in 0..batch {
                let mut values = product.compute(staged, index);
                epilogue.apply(staged, index, &mut values);
                staged.set(d, index, values);
            }
        })
    }
}
