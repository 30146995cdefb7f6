//! Runs a function on a new stack, from which the unwinder finds its way back to the old one.

/// What a thread has by default.
const SIZE: usize = 8 << 20;

/// Calls `function(data)` with the stack pointer at `top`. The frame pointer keeps the old one.
#[unsafe(naked)]
unsafe extern "C" fn call_on(
    data: *mut &mut dyn FnMut(),
    function: extern "C" fn(*mut &mut dyn FnMut()),
    top: *mut u128,
) {
    #[cfg(target_arch = "x86_64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "push rbp; .cfi_def_cfa_offset 16; .cfi_offset rbp, -16",
        "mov rbp, rsp; .cfi_def_cfa_register rbp",
        "mov rsp, rdx; call rsi",
        "leave; .cfi_def_cfa rsp, 8",
        "ret",
        ".cfi_endproc",
    );
    #[cfg(target_arch = "aarch64")]
    std::arch::naked_asm!(
        ".cfi_startproc",
        "stp x29, x30, [sp, #-16]!; .cfi_def_cfa_offset 16; .cfi_offset x29, -16; .cfi_offset x30, -8",
        "mov x29, sp; .cfi_def_cfa_register x29",
        "mov sp, x2; blr x1",
        "mov sp, x29; .cfi_def_cfa_register sp",
        "ldp x29, x30, [sp], #16; .cfi_def_cfa_offset 0; .cfi_restore x29; .cfi_restore x30",
        "ret",
        ".cfi_endproc",
    );
}

/// For a signal handler, whose own stack may be small. `run` must not panic.
///
/// Signals are blocked meanwhile, since another handler would take the alternate stack to be unused.
pub(crate) fn on_new_stack(mut run: &mut dyn FnMut()) {
    extern "C" fn start(run: *mut &mut dyn FnMut()) {
        // SAFETY: the pointer is to the argument of the function that waits for this one.
        unsafe { (*run)() }
    }
    let mut stack = Vec::<u128>::with_capacity(SIZE / size_of::<u128>());
    // SAFETY: zeros are a valid signal set, and the stack is aligned, unused, and outlives the call.
    unsafe {
        let (mut all, mut before) = std::mem::zeroed();
        libc::sigfillset(&mut all);
        libc::pthread_sigmask(libc::SIG_SETMASK, &all, &mut before);
        call_on(&raw mut run, start, stack.spare_capacity_mut().as_mut_ptr_range().end.cast());
        libc::pthread_sigmask(libc::SIG_SETMASK, &before, std::ptr::null_mut());
    }
}
