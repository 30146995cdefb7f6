//! Internal to ptxsan: cuBLAS and cuBLASLt on top of the Driver API, for machines without a GPU.
//!
//! A routine checks its arguments, describes each matrix or vector as an [`Operand`], and queues a `Job`: copies to the
//! host, a host function that computes, and copies back. So it takes its place in a stream or a graph as a kernel
//! would, and whoever checks copies checks its operands. All arithmetic is in `f64`, rounded once when it is stored.
//!
//! The packages around this one only export it, under each soname. An address that a program passes is a `u64`.

mod context;
mod element;
mod export;
pub mod handle;
mod job;
pub mod level1;
pub mod level3;
pub mod lt;
mod operand;
mod pointer_array;
mod product;
mod status;
pub mod transfer;
pub mod version;

pub use element::{ComputeType, DataType};
pub use export::{Widen, put};
pub use job::Call;
pub use operand::{Location, Matrix, Operand, Operation, Vector};
pub use ptxsan_driver::CUstream;
pub use status::{Error, Name, Result, Status, require};
