//! The device heap, which no shadow describes. Its extent is remembered so that its addresses are not taken for wild.

use core::sync::atomic::{AtomicU64, Ordering::Relaxed};

use crate::shadow::Context;

unsafe extern "C" {
    safe fn malloc(size: u64) -> u64;
    safe fn __cuda_syscall_aligned_malloc(size: u64, alignment: u64) -> u64;
    safe fn free(block: u64);
}

fn extent(context: Context) -> [&'static AtomicU64; 2] {
    let control = context.control();
    // SAFETY: the control block outlives the module, and these two fields are only ever used atomically.
    unsafe {
        [
            AtomicU64::from_ptr(&raw mut (*control).heap_start_complement),
            AtomicU64::from_ptr(&raw mut (*control).heap_end),
        ]
    }
}

/// Takes the place of `malloc` in checked code.
#[unsafe(no_mangle)]
extern "C" fn __asan_malloc(size: u64, _: u64, _: u64, _: u64) -> u64 {
    remember(malloc(size), size)
}

/// Takes the place of the aligned `malloc`.
#[unsafe(no_mangle)]
extern "C" fn __asan_aligned_malloc(size: u64, alignment: u64, _: u64, _: u64, _: u64) -> u64 {
    remember(__cuda_syscall_aligned_malloc(size, alignment), size)
}

/// Takes the place of `free`.
#[unsafe(no_mangle)]
extern "C" fn __asan_free(block: u64, _: u64, _: u64, _: u64) {
    free(block)
}

fn remember(block: u64, size: u64) -> u64 {
    if block != 0
        && let Some(context) = Context::get()
    {
        let [start_complement, end] = extent(context);
        start_complement.fetch_max(!block, Relaxed);
        end.fetch_max(block.wrapping_add(size), Relaxed);
    }
    block
}

pub fn holds(context: Context, address: u64) -> bool {
    let [start_complement, end] = extent(context);
    (!start_complement.load(Relaxed)..end.load(Relaxed)).contains(&address)
}
