//! Kernels for stock rustc. Each is right or wrong depending on its arguments.

#![no_std]
#![feature(abi_ptx, stdarch_nvptx)]

use core::arch::nvptx;
use core::slice::from_raw_parts;

/// Multiplies `len` values by `factor`.
///
/// # Safety
/// `values` must have `len` elements.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn scale(values: *mut f32, len: u32, factor: f32) {
    let i = thread_index();
    if i < len as usize {
        // SAFETY: `i` is below the length.
        unsafe { values.add(i).write(values.add(i).read() * factor) }; // @scale
    }
}

/// Gives each thread the element of `table` that its element of `keys` names. An index past either array panics.
///
/// # Safety
/// The arrays must have their lengths, and `out` that of `keys`.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn look_up(out: *mut f32, keys: *const u32, len: u32, table: *const f32, size: u32) {
    // SAFETY: the caller's promise.
    let (keys, table) = unsafe { (from_raw_parts(keys, len as usize), from_raw_parts(table, size as usize)) };
    let i = thread_index();
    let key = keys[i]; // @keys
    let found = table[key as usize]; // @table
    // SAFETY: `i` is below the length of `keys`.
    unsafe { out.add(i).write(found) };
}

/// Stores the first of `len` values in `out`. It checks the whole range itself, though it reads only one element.
///
/// # Safety
/// `values` must have `len` elements, at least one.
#[unsafe(no_mangle)]
pub unsafe extern "ptx-kernel" fn first(out: *mut f32, values: *const f32, len: u32) {
    let is_whole = ptxsan_device_rt::check_read(values, len as usize); // @first
    // SAFETY: the caller's promise.
    unsafe { out.write(if is_whole { values.read() } else { -1.0 }) };
}

/// Stores the sum of `values` in `out`.
///
/// # Safety
/// `out` must have one element.
#[unsafe(no_mangle)]
#[allow(improper_ctypes_definitions)]
pub unsafe extern "ptx-kernel" fn sum(values: &[f32], out: *mut f32) {
    // SAFETY: the caller's promise.
    unsafe { out.write(values.iter().sum()) };
}

fn thread_index() -> usize {
    // SAFETY: every thread may read its own position.
    unsafe { (nvptx::_block_idx_x() * nvptx::_block_dim_x() + nvptx::_thread_idx_x()) as usize }
}

#[panic_handler]
fn stop(info: &core::panic::PanicInfo) -> ! {
    ptxsan_device_rt::abort_with_message(info)
}
