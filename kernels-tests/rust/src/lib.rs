//! Test kernels in Rust. Each access is marked by a comment that the tests look for, to learn its line.

#![no_std]
#![feature(abi_ptx, stdarch_nvptx)]
#![allow(clippy::missing_safety_doc, reason = "the tests break these kernels' one rule, in-bounds pointers")]

use core::arch::nvptx::{_block_dim_x, _block_idx_x, _thread_idx_x, trap};

#[panic_handler]
fn panic(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: a trap has no precondition.
    unsafe { trap() }
}

fn index() -> usize {
    // SAFETY: every thread may read its special registers.
    unsafe { (_block_idx_x() * _block_dim_x() + _thread_idx_x()) as usize }
}

/// `y[i] += a * x[i]`, with no guard.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn saxpy(y: *mut f32, x: *const f32, a: f32) {
    let i = index();
    // SAFETY: the launch has no more threads than either buffer has elements.
    unsafe {
        let term = a * *x.add(i); // @saxpy-read
        *y.add(i) += term;
    }
}

/// `out[i] = i`, through a function of `core` that is inlined.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn iota(out: *mut u32) {
    let i = index();
    // SAFETY: the launch has no more threads than the buffer has elements.
    unsafe { out.add(i).write(i as u32) } // @iota-write
}

#[inline(never)]
fn total(values: &[u32]) -> u32 {
    values.iter().fold(0, |sum, value| sum ^ value) // @total-read
}

/// The exclusive or of `values[..length]`, by a function that is not inlined.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn checksum(out: *mut u32, values: *const u32, length: usize) {
    // SAFETY: `values` has `length` elements, and `out` has one.
    unsafe { *out = total(core::slice::from_raw_parts(values, length)) } // @checksum-call
}
