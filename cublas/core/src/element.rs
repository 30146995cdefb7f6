//! The types of elements, and their values as `f64`, which holds each of them exactly.

use half::{bf16, f16};

use crate::{Error, Result};

/// `cudaDataType`.
#[derive(Clone, Copy, PartialEq, Eq)]
#[repr(transparent)]
pub struct DataType(pub u32);

macro_rules! data_types {
    ($($name:ident = $code:literal, $rust:ident, $round:expr;)*) => {
        impl DataType {
            $(#[doc = concat!("`", stringify!($rust), "`.")] pub const $name: Self = Self($code);)*

            /// The bytes in an element. It fails for the types that we lack: complex ones, and floats of under 16 bits.
            pub(crate) fn size(self) -> Result<usize> {
                match self {
                    $(Self::$name => Ok(size_of::<$rust>()),)*
                    Self(code) => Err(Error::Lacking(format!("cudaDataType {code}"))),
                }
            }

            pub(crate) fn decode(self, bytes: &[u8]) -> Vec<f64> {
                match self {
                    $(Self::$name => {
                        bytes.as_chunks().0.iter().map(|&one| $rust::from_ne_bytes(one).to_f64()).collect()
                    })*
                    _ => Vec::new(),
                }
            }

            pub(crate) fn encode(self, values: &[f64]) -> Vec<u8> {
                match self {
                    $(Self::$name => {
                        let round: fn(f64) -> $rust = $round;
                        values.iter().map(|&value| round(value).to_ne_bytes()).collect::<Vec<_>>().into_flattened()
                    })*
                    _ => Vec::new(),
                }
            }
        }
    };
}

data_types! {
    F32 = 0, f32, |value| value as f32;
    F64 = 1, f64, |value| value;
    F16 = 2, f16, f16::from_f64;
    I8 = 3, i8, |value| value.round_ties_even() as i8;
    U8 = 8, u8, |value| value as u8;
    I32 = 10, i32, |value| value as i64 as i32;
    BF16 = 14, bf16, bf16::from_f64;
    I64 = 24, i64, |value| value as i64;
}

impl DataType {
    /// For floating point, the bytes in an element and the bits in its fraction.
    pub(crate) fn float(self) -> Option<(u32, u32)> {
        let all = [(Self::F16, (2, 10)), (Self::BF16, (2, 7)), (Self::F32, (4, 23)), (Self::F64, (8, 52))];
        all.into_iter().find_map(|(ty, layout)| (ty == self).then_some(layout))
    }
}

/// Gives Rust's own numbers the method that `half`'s have.
trait ToF64 {
    fn to_f64(self) -> f64;
}

macro_rules! to_f64 {
    ($($rust:ty)*) => {$(
        impl ToF64 for $rust {
            fn to_f64(self) -> f64 {
                self as f64
            }
        }
    )*};
}
to_f64!(f32 f64 i8 u8 i32 i64);

/// `cublasComputeType_t`, or the `cudaDataType` that stood in its place before CUDA 11.
#[derive(Clone, Copy)]
#[repr(transparent)]
pub struct ComputeType(pub u32);

impl ComputeType {
    /// The type of alpha and beta, if a product of `a` and `b` can be computed so and stored as `c`.
    pub fn scale_type(self, [a, b, c]: [DataType; 3]) -> Result<DataType> {
        use DataType as T;
        [a, b, c].into_iter().try_for_each(|ty| ty.size().map(drop))?;
        let scale = match self.0 {
            2 | 64 | 65 => T::F16,
            0 | 68 | 69 | 74 | 75 | 77 | 78 => T::F32,
            1 | 70 | 71 | 79 => T::F64,
            10 | 72 | 73 => T::I32,
            _ => return Err(Error::Invalid("compute type")),
        };
        let fits = match (scale, a) {
            (T::F16, T::F16) | (T::F32, T::F32) | (T::F64, T::F64) => c == a,
            (T::F32, T::F16 | T::BF16) => c == a || c == T::F32,
            (T::F32, T::I8) => c == T::F32,
            (T::I32, T::I8) => c == T::I32 || c == T::I8,
            _ => false,
        };
        if fits && a == b { Ok(scale) } else { Err(Error::Types) }
    }
}
