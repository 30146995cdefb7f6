//! ptxsan's checks that run on the device. A kernel that depends on this crate gets `check_read`, `check_write` and
//! `abort_with_message`.
//!
//! The rest is internal, and behind the feature `standalone`. `cargo xtask regen` compiles it to `device-rt.ptx`, and
//! the instrumenter copies what a module needs from there. That copy must assemble under any module's `.version` and
//! `.target`, so the code keeps to what sm_52 has. Off the device the crate is empty.
#![no_std]
#![cfg(target_arch = "nvptx64")]
#![feature(asm_experimental_arch)]

#[cfg(feature = "standalone")]
mod asan_interface;
#[cfg(feature = "standalone")]
mod blocks;
#[cfg(feature = "standalone")]
mod case;
#[cfg(feature = "standalone")]
mod check;
#[cfg(feature = "standalone")]
mod context;
#[cfg(feature = "standalone")]
mod descriptors;
#[cfg(feature = "standalone")]
mod heap;
#[cfg(not(feature = "standalone"))]
mod kernel_api;
#[cfg(feature = "standalone")]
mod live;
#[cfg(feature = "standalone")]
mod machine;
#[cfg(feature = "standalone")]
mod memory;
#[cfg(not(feature = "standalone"))]
mod panic_handler;
#[cfg(feature = "standalone")]
mod printf;
#[cfg(feature = "standalone")]
mod ring;
#[cfg(feature = "standalone")]
mod screen;
#[cfg(feature = "standalone")]
mod shadow;
#[cfg(feature = "standalone")]
mod terms;
#[cfg(feature = "standalone")]
mod uses;
#[cfg(feature = "standalone")]
mod verdict;

#[cfg(feature = "standalone")]
pub use asan_interface::*;
#[cfg(not(feature = "standalone"))]
pub use kernel_api::{check_read, check_write};
#[cfg(not(feature = "standalone"))]
pub use panic_handler::abort_with_message;

#[cfg(feature = "standalone")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    machine::trap()
}
