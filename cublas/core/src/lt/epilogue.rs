//! What follows a product: a bias, an activation or its gradient, and the gradient of the bias.

use super::descriptor::{Descriptor, Matmul};
use crate::job::{Access, Job, Slot, Staged};
use crate::product::update_rows;
use crate::{DataType, Location, Matrix, Operand, Result, Vector, require};

// The bits of `cublasLtEpilogue_t`.
const RELU: i64 = 2;
const BIAS: i64 = 4;
const DRELU: i64 = 8;
const BGRAD: i64 = 16;
const GELU: i64 = 32;
const DGELU: i64 = 64;
const AUX: i64 = 128;
const BGRADA: i64 = 256;
const BGRADB: i64 = 512;

/// `cublasLtEpilogue_t`.
#[derive(Clone, Copy)]
pub struct Epilogue(i64);

/// An epilogue with its operands.
pub struct StagedEpilogue {
    epilogue: Epilogue,
    shape: [usize; 3],
    /// The bias, or its gradient.
    bias: Option<Slot>,
    /// GELU's input, or a bit for each element that ReLU let through.
    aux: Option<Slot>,
    /// A or B, if the gradient of the bias is its sum.
    summed: Option<Slot>,
}

impl Epilogue {
    pub fn of(matmul: Descriptor<Matmul>) -> Result<Self> {
        let bits = matmul.value(Matmul::EPILOGUE)?;
        let is_forward = [RELU, GELU].contains(&(bits & !(BIAS | AUX)));
        let is_backward = [DRELU | AUX, DGELU | AUX].contains(&(bits & !BGRAD));
        require(is_forward || is_backward || [1, BIAS, BGRADA, BGRADB].contains(&bits), "epilogue").map(|()| Self(bits))
    }

    fn has(self, any_of: i64) -> bool {
        self.0 & any_of != 0
    }

    pub fn stage(
        self,
        job: &mut Job,
        matmul: Descriptor<Matmul>,
        shape @ [m, n, _]: [usize; 3],
        [a, b, d]: [Operand; 3],
    ) -> Result<StagedEpilogue> {
        let type_or =
            |attribute, default| matmul.value(attribute).map(|ty| u32::try_from(ty).map_or(default, DataType));
        let location = |pointer, stride| Ok(Location::Strided(matmul.value(pointer)? as u64, stride)) as Result<_>;
        let mut staged = StagedEpilogue { epilogue: self, shape, bias: None, aux: None, summed: None };
        if self.has(BIAS | BGRAD | BGRADA | BGRADB) {
            let ty = type_or(Matmul::BIAS_DATA_TYPE, if d.ty == DataType::I8 { DataType::F32 } else { d.ty })?;
            let bias = Vector(location(Matmul::BIAS_POINTER, matmul.value(Matmul::BIAS_BATCH_STRIDE)?)?, ty, 1);
            let access = if self.has(BIAS) { Access::Read } else { Access::Write };
            staged.bias = Some(job.stage(bias.of_length(if self.has(BGRADB) { n } else { m })?, access)?);
        }
        if self.has(BGRADA | BGRADB) {
            staged.summed = Some(job.stage(if self.has(BGRADA) { a } else { b }, Access::Read)?);
        }
        if self.has(AUX) {
            const NAME: &str = "leading dimension or batch stride for the auxiliary matrix";
            let (ld, stride) =
                (matmul.value(Matmul::EPILOGUE_AUX_LD)?, matmul.value(Matmul::EPILOGUE_AUX_BATCH_STRIDE)?);
            let aux = if self.has(RELU | DRELU) {
                require(ld % 128 == 0 && stride % 128 == 0, NAME)?;
                let mask = Matrix(location(Matmul::EPILOGUE_AUX_POINTER, stride / 8)?, DataType::U8, ld / 8);
                mask.shaped(m.div_ceil(8), n, false, NAME)?
            } else {
                let ty = type_or(Matmul::EPILOGUE_AUX_DATA_TYPE, d.ty)?;
                Matrix(location(Matmul::EPILOGUE_AUX_POINTER, stride)?, ty, ld).shaped(m, n, false, NAME)?
            };
            staged.aux = Some(job.stage(aux, if self.has(RELU | GELU) { Access::Write } else { Access::Read })?);
        }
        Ok(staged)
    }
}

impl StagedEpilogue {
    /// Applies it to one product of the batch.
    pub fn apply(&self, staged: &Staged, index: usize, values: &mut [f64]) {
        let Self { epilogue, shape: [m, n, k], bias, aux, summed } = *self;
        if let Some(bias) = bias.filter(|_| epilogue.has(BIAS)) {
            update_rows(values, m, &staged.get(bias, index), |_, value, bias| value + bias);
        }
        match aux {
            Some(aux) if epilogue.has(GELU) => staged.set(aux, index, values.to_vec()),
            Some(aux) if epilogue.has(RELU) => {
                let byte = |eight: &[f64]| eight.iter().rfold(0.0, |bits, &value| bits * 2.0 + f64::from(value > 0.0));
                staged.set(aux, index, values.chunks(m).flat_map(|column| column.chunks(8).map(byte)).collect());
            }
            Some(aux) if epilogue.has(DGELU) => {
                values.iter_mut().zip(staged.get(aux, index)).for_each(|(value, input)| *value *= gelu_slope(input));
            }
            Some(aux) => {
                for (column, mask) in values.chunks_mut(m).zip(staged.get(aux, index).chunks(m.div_ceil(8))) {
                    let is_blocked = |row: usize| mask[row / 8] as u8 >> (row % 8) & 1 == 0;
                    (0..m).filter(|&row| is_blocked(row)).for_each(|row| column[row] = 0.0);
                }
            }
            None => {}
        }
        if epilogue.has(RELU) {
            values.iter_mut().for_each(|value| *value = value.max(0.0));
        } else if epilogue.has(GELU) {
            values.iter_mut().for_each(|value| *value *= 0.5 * (1.0 + gelu_tanh(*value)));
        }
        if let Some(gradient) = bias.filter(|_| !epilogue.has(BIAS)) {
            let summed = summed.map(|summed| staged.get(summed, index));
            let matrix = summed.as_deref().unwrap_or(values);
            let sums = match epilogue.has(BGRADB) {
                true => (0..n).map(|column| matrix[column * k..][..k].iter().sum()).collect(),
                false => (0..m).map(|row| matrix.iter().skip(row).step_by(m).sum()).collect(),
            };
            staged.set(gradient, index, sums);
        }
    }
}

/// The square root of 2 / pi, and the weight of the cube, in the approximation of GELU that cuBLASLt uses.
const SCALE: f64 = std::f64::consts::FRAC_2_SQRT_PI * std::f64::consts::FRAC_1_SQRT_2;
const CUBIC: f64 = 0.044715;

fn gelu_tanh(x: f64) -> f64 {
    (SCALE * (x + CUBIC * x * x * x)).tanh()
}

fn gelu_slope(x: f64) -> f64 {
    let tanh = gelu_tanh(x);
    0.5 * (1.0 + tanh + x * (1.0 - tanh * tanh) * SCALE * (1.0 + 3.0 * CUBIC * x * x))
}
