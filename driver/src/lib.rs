//! Internal to ptxsan: the CUDA Driver API's types and function table.
//!
//! The functions are declared once, in [`for_each_function!`]. [`Driver`], which calls them, and [`Function`], which
//! describes them, are derived from that list, as is the dispatch of whoever implements them. Names are NVIDIA's.
#![allow(non_camel_case_types)]

#[macro_use]
mod list;

mod cpu_device;
mod enums;
mod function;
mod interposer;
mod notice;
mod observed;
mod table;
mod texture;
mod types;

pub use cpu_device::{DeviceFault, StoppedKernel, StoppedThreads, ThreadLocation};
pub use enums::*;
pub use function::{DefaultStream, Function, Variant};
pub use interposer::{Interposer, MemoryKind};
pub use notice::say;
pub use observed::*;
pub use table::{Driver, LIBRARY_NAME, LoadError};
pub use texture::*;
pub use types::*;
