//! The number types that `--arg` knows, each with its ways from text and to and from `.npy`.

use std::fmt::Display;
use std::io;
use std::str::FromStr;

use bytemuck::Pod;
use half::f16;
use ptxsan::Arg;

use super::npy;

pub struct Element {
    pub name: &'static str,
    pub size: usize,
    /// The bytes of the number that the text spells.
    pub parse: fn(&str) -> Result<Vec<u8>, String>,
    /// Those bytes as a scalar argument.
    pub scalar: fn(&[u8]) -> Arg,
    pub read_npy: fn(&[u8]) -> anyhow::Result<npy::Array>,
    pub write_npy: fn(&npy::Array) -> io::Result<Vec<u8>>,
}

macro_rules! elements {
    ($($number:ident: $parse:ident $scalar:ident,)*) => {
        pub const ELEMENTS: &[Element] = &[$(Element {
            name: stringify!($number),
            size: size_of::<$number>(),
            parse: $parse::<$number>,
            scalar: $scalar::<$number>,
            read_npy: npy::read::<$number>,
            write_npy: npy::write::<$number>,
        },)*];
    };
}

elements! {
    i8: integer typed, u8: integer typed, i16: integer typed, u16: integer typed,
    i32: integer typed, u32: integer typed, i64: integer typed, u64: integer typed,
    f16: float untyped, f32: float typed, f64: float typed,
}

fn integer<T: Pod + TryFrom<i128>>(text: &str) -> Result<Vec<u8>, String> {
    let wide = text.strip_prefix("0x").map_or_else(|| text.parse(), |digits| i128::from_str_radix(digits, 16));
    let number = T::try_from(wide.map_err(|error| error.to_string())?).map_err(|_| "it is out of range")?;
    Ok(bytemuck::bytes_of(&number).to_vec())
}

fn float<T: Pod + FromStr<Err: Display> + Into<f64>>(text: &str) -> Result<Vec<u8>, String> {
    let number = text.parse::<T>().map_err(|error| error.to_string())?;
    // `inf` is the only way to ask for infinity.
    if number.into().is_infinite() && text.contains(|found: char| found.is_ascii_digit()) {
        return Err("it is out of range".into());
    }
    Ok(bytemuck::bytes_of(&number).to_vec())
}

fn typed<T: Pod + Into<Arg>>(bytes: &[u8]) -> Arg {
    bytemuck::pod_read_unaligned::<T>(bytes).into()
}

/// Compilers pass a half as two plain bytes.
fn untyped<T: Pod>(bytes: &[u8]) -> Arg {
    Arg::value(&bytemuck::pod_read_unaligned::<T>(bytes))
}
