//! Internal to ptxsan: the memory layouts that the device runtime and the host share.
//!
//! Instrumented PTX that users stored holds a copy of the device runtime, so these layouts are a stored format.
//! Changing one means raising [`ABI_VERSION`]. A module of another version is then instrumented again, from the original
//! that it carries. The first release wrote version 2 with no original, so that version must always be served.
#![no_std]

pub mod check;
pub mod control;
pub mod heap;
pub mod ring;
pub mod shadow;
pub mod uses;

/// The version of every layout in this crate. A module's site table records the one that it was built with.
pub const ABI_VERSION: u32 = 2;
