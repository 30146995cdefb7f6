//! The quickstart's kernels. `cargo xtask regen` compiles them to `../kernels.ptx`.

#![no_std]
#![feature(abi_ptx, stdarch_nvptx)]

use core::arch::nvptx;

/// Sets `out[i]` to the square of `i`. Its guard is off by one.
///
/// # Safety
/// `out` must have `len` elements.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn squares(out: *mut u32, len: u32) {
    let i = thread_index();
    if i <= len {
        // SAFETY: it would be, with `i < len`.
        unsafe { out.add(i as usize).write(i * i) };
    }
}

/// Adds `input[i]` to `sums[i]`.
///
/// # Safety
/// Both must have `len` elements.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn accumulate(sums: *mut u32, input: *const u32, len: u32) {
    let i = thread_index() as usize;
    if i < len as usize {
        // SAFETY: `i` is below both lengths.
        unsafe { *sums.add(i) += *input.add(i) };
    }
}

fn thread_index() -> u32 {
    // SAFETY: every thread may read its own position.
    unsafe { nvptx::_block_idx_x() * nvptx::_block_dim_x() + nvptx::_thread_idx_x() }
}

#[panic_handler]
fn stop(_: &core::panic::PanicInfo) -> ! {
    // SAFETY: any thread may trap.
    unsafe { nvptx::trap() }
}
