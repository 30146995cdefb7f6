//! Kernels checked through the public library, on the device that `PTXSAN_TEST_DEVICE` names.
//!
//! A case first launches its kernel correctly and compares the results, then makes it fault by the least that it
//! can. The fault comes last, since in abort mode nothing runs after it.

#[macro_use]
mod mode;
#[macro_use]
mod rig;
mod expect;
mod source;

mod asan_calls;
mod caller_owned;
mod compilers;
mod functions;
mod global;
mod handwritten;
mod heap;
mod lifetimes;
mod loops;
mod proved;
mod provenance;
mod random;
mod ring;
mod shared;
mod spaces;
mod suspicious;
mod transfers;
mod widths;
