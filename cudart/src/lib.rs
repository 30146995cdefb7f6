//! Internal to ptxsan: a `libcudart` on top of the Driver API, for machines without a GPU.
//!
//! NVIDIA's runtime needs private parts of NVIDIA's driver, so it cannot run on the CPU device. This one loads
//! `libcuda.so.1` as theirs does and makes only public calls. It checks no more than theirs: a bad pointer or size
//! goes on to the driver, where the interposer reports it.
//!
//! Handles, flags and most error codes are the same numbers in both APIs, so the driver's types serve for both.
#![allow(non_snake_case)]

#[macro_use]
mod export;

mod arrays;
mod channels;
mod copy;
mod device;
mod edges;
mod error;
mod graph;
mod kernel;
mod memory;
mod missing;
mod properties;
mod registry;
mod state;
mod stream;
mod texture;

/// What nearly every topic needs.
mod prelude {
    pub use std::ffi::{CStr, c_char, c_int, c_uint, c_void};
    pub use std::ptr::null_mut;

    pub use ptxsan_driver::*;

    pub use crate::error::*;
    pub use crate::export::{get, put};
    pub use crate::state::{context, driver};

    pub type Result<T = ()> = std::result::Result<T, CUresult>;

    pub const CUDA_12: bool = cfg!(feature = "cuda-12");
}
