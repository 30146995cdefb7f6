//! Internal to ptxsan: the CUDA Driver API on CPU cores.

pub mod exec;
