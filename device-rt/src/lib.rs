//! Internal to ptxsan: the checks that run on the device.
//!
//! `cargo xtask regen` compiles this crate to `device-rt.ptx`, and the instrumenter copies what a module needs from
//! there. That copy must assemble under any module's `.version` and `.target`, so the code keeps to what sm_52 has.
//! Off the device the crate is empty.
#![no_std]
#![cfg(target_arch = "nvptx64")]
#![feature(asm_experimental_arch)]

mod case;
mod check;
mod faces;
mod heap;
mod machine;
mod ring;
mod shadow;
mod uses;
mod verdict;

pub use faces::*;

#[cfg(feature = "standalone")]
#[panic_handler]
fn panic(_: &core::panic::PanicInfo<'_>) -> ! {
    machine::trap()
}
