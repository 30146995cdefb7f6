//! cuBLASLt: a product that is described by descriptors, and may end in an epilogue.

pub mod descriptor;
mod epilogue;
mod matmul;

pub use matmul::{Descriptors, Problem};
