//! Internal to ptxsan: the CUDA Driver API on CPU cores.

pub mod exec;

mod entry;

pub use entry::{driver, get_proc_address};
