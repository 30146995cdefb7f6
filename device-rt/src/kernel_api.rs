//! What a kernel that depends on this crate may call. It is public API.
//!
//! Each check ends in a function that only says yes, which is how plain PTX runs. The instrumenter knows those
//! functions by name, and puts the runtime's one check in the place of each call.

use core::arch::asm;

macro_rules! stand_ins {
    ($($name:ident)*) => {$(
        #[unsafe(no_mangle)]
        #[inline(never)]
        extern "C" fn $name(address: u64, size: u64) -> u32 {
            let verdict;
            // SAFETY: this only sets a register. LLVM cannot see that, and so keeps the call and its arguments.
            unsafe { asm!("mov.u32 {}, 1; /* {} {} */", out(reg32) verdict, in(reg64) address, in(reg64) size) };
            verdict
        }
    )*};
}

stand_ins!(__ptxsan_check_read __ptxsan_check_write);

/// Checks that `count` elements from `pointer` may be read, whatever their alignment.
///
/// A bad range is reported at the caller's line. In abort mode the kernel then stops; in recover mode the result is
/// `false`. In PTX without checks the result is always `true`.
#[inline(always)]
pub fn check_read<T>(pointer: *const T, count: usize) -> bool {
    __ptxsan_check_read(pointer as u64, count.saturating_mul(size_of::<T>()) as u64) != 0
}

/// [`check_read`], for a range that is to be written.
#[inline(always)]
pub fn check_write<T>(pointer: *mut T, count: usize) -> bool {
    __ptxsan_check_write(pointer as u64, count.saturating_mul(size_of::<T>()) as u64) != 0
}
