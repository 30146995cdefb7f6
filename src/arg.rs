//! A kernel's arguments, and whether they fit its parameters.

use std::fmt;

use bytemuck::Pod;
use ptxsan_host_rt::Param;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Class {
    Integer,
    Float,
    Pointer,
    Slice,
    Bytes,
}

/// One argument of a launch: a number (`1000_i32.into()`), a buffer ([`Buffer::arg`](crate::Buffer::arg)), a slice
/// ([`Buffer::slice_arg`](crate::Buffer::slice_arg)), an address or a struct.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Arg {
    pub(crate) bytes: Vec<u8>,
    class: Class,
}

impl Arg {
    /// A pointer to device memory, valid or not.
    pub fn address(address: u64) -> Self {
        Self { class: Class::Pointer, ..address.into() }
    }

    /// A Rust kernel's `&[T]` or `&mut [T]`, of `len` elements. rustc makes that one parameter, and cuda_std a pointer
    /// and a length; this fits either.
    pub fn slice(address: u64, len: usize) -> Self {
        Self { class: Class::Slice, ..Self::value(&[address, len as u64]) }
    }

    /// Any value, such as a `#[repr(C)]` struct. It fits every parameter of its size.
    pub fn value<T: Pod>(value: &T) -> Self {
        Self::bytes(bytemuck::bytes_of(value))
    }

    /// The bytes of a value. They fit every parameter of their size.
    pub fn bytes(bytes: &[u8]) -> Self {
        Self { bytes: bytes.to_vec(), class: Class::Bytes }
    }

    /// `args`, with each slice in two parts unless its parameter holds both.
    pub(crate) fn for_params(args: &[Self], params: &[Param]) -> Vec<Self> {
        let mut passed = Vec::with_capacity(params.len());
        for arg in args {
            if arg.class == Class::Slice && params.get(passed.len()).is_some_and(|param| param.size == 8) {
                let (address, len) = arg.bytes.split_at(8);
                passed.push(Self { class: Class::Pointer, ..Self::bytes(address) });
                passed.push(Self { class: Class::Integer, ..Self::bytes(len) });
            } else {
                passed.push(arg.clone());
            }
        }
        passed
    }

    /// PTX does not tell signed from unsigned, nor a pointer from an integer, and a `.b` type says only its size.
    pub(crate) fn fits(&self, param: &Param) -> bool {
        let class_fits = match (self.class, param.ty.chars().next()) {
            (Class::Float, family) => !matches!(family, Some('u' | 's')),
            (Class::Integer | Class::Pointer, family) => family != Some('f'),
            (Class::Slice | Class::Bytes, _) => true,
        };
        class_fits && self.bytes.len() as u64 == param.size
    }
}

impl fmt::Display for Arg {
    fn fmt(&self, f: &mut fmt::Formatter) -> fmt::Result {
        let size = self.bytes.len();
        match self.class {
            Class::Integer => write!(f, "an integer of {} bits", 8 * size),
            Class::Float => write!(f, "a float of {} bits", 8 * size),
            Class::Pointer => write!(f, "a pointer"),
            Class::Slice => write!(f, "a slice"),
            Class::Bytes => write!(f, "a value of {size} bytes"),
        }
    }
}

macro_rules! numbers {
    ($class:ident: $($number:ty)*) => {$(
        impl From<$number> for Arg {
            fn from(number: $number) -> Self {
                Self { class: Class::$class, ..Self::value(&number) }
            }
        }
    )*};
}

numbers!(Integer: i8 u8 i16 u16 i32 u32 i64 u64 isize usize);
numbers!(Float: f32 f64);
