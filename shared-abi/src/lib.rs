//! Internal to ptxsan: the memory layouts that the device runtime and the host share.
//!
//! Instrumented PTX that users stored holds a copy of the device runtime, so these layouts are a stored format.
//! Changing one means raising [`ABI_VERSION`]. A module of another version is then instrumented again, from the original
//! that it carries. The first release wrote version 2 with no original, so that version must always be served.
#![no_std]

pub mod check;
pub mod control;
pub mod descriptors;
pub mod heap;
pub mod ring;
pub mod shadow;
pub mod tensor;
pub mod uses;

/// The version of every layout in this crate. A module's site table records the one that it was built with.
pub const ABI_VERSION: u32 = 2;

/// One step of a hash.
#[inline(always)]
pub const fn mix(hash: u64, value: u64) -> u64 {
    let product = (hash ^ value).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    product ^ product >> 29
}
