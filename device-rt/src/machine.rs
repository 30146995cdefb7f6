//! What the runtime needs of PTX that Rust has no words for.

use core::arch::{asm, global_asm};

global_asm!(".extern .shared .align 1 .b8 __ptxsan_dynamic_shared[];");

/// Reads a 32-bit special register.
macro_rules! special {
    ($name:literal) => {{
        let value: u32;
        // SAFETY: reading a special register has no effect.
        unsafe { asm!(concat!("mov.u32 {}, ", $name, ";"), out(reg32) value, options(nomem, nostack)) };
        value
    }};
}

/// Asks whether a generic address lies in a state space's window.
macro_rules! in_window {
    ($space:literal, $address:expr) => {{
        let inside: u32;
        // SAFETY: `isspacep` only looks at the number.
        unsafe {
            asm!(
                concat!("{{ .reg .pred inside; isspacep.", $space, " inside, {}; selp.u32 {}, 1, 0, inside; }}"),
                in(reg64) $address,
                out(reg32) inside,
                options(pure, nomem, nostack),
            )
        };
        inside != 0
    }};
}

pub fn block() -> [u32; 3] {
    [special!("%ctaid.x"), special!("%ctaid.y"), special!("%ctaid.z")]
}

pub fn thread() -> [u32; 3] {
    [special!("%tid.x"), special!("%tid.y"), special!("%tid.z")]
}

/// The block's linear id, modulo 2^32.
pub fn linear_block() -> u32 {
    let [x, y, z] = block();
    z.wrapping_mul(special!("%nctaid.y")).wrapping_add(y).wrapping_mul(special!("%nctaid.x")).wrapping_add(x)
}

/// The address of the driver's workspace for `grid.sync()`, in a cooperative launch.
pub fn grid_workspace() -> u64 {
    u64::from(special!("%envreg1")) << 32 | u64::from(special!("%envreg2"))
}

/// The shared address at which the block's shared memory ends. The dynamic part comes last.
pub fn shared_end() -> u32 {
    special!("__ptxsan_dynamic_shared").wrapping_add(special!("%dynamic_smem_size"))
}

pub fn is_global(address: u64) -> bool {
    in_window!("global", address)
}

pub fn is_shared(address: u64) -> bool {
    in_window!("shared", address)
}

pub fn is_local(address: u64) -> bool {
    in_window!("local", address)
}

/// Whether the address is in constant memory or the kernel's parameters, which both lie inside the global window.
/// The instrumenter drops `isspacep.param` from modules that cannot form such an address, since old targets lack it.
pub fn is_constant(address: u64) -> bool {
    in_window!("const", address) || in_window!("param", address)
}

/// A generic address in the shared window, as a shared address.
pub fn to_shared(address: u64) -> u32 {
    let shared: u64;
    // SAFETY: `cvta` only computes a number.
    unsafe { asm!("cvta.to.shared.u64 {}, {};", out(reg64) shared, in(reg64) address, options(pure, nomem, nostack)) };
    shared as u32
}

/// Makes this thread's earlier writes visible to the host before its later ones.
pub fn fence_system() {
    // SAFETY: a fence only orders accesses.
    unsafe { asm!("membar.sys;", options(nostack)) };
}

/// `0..count`, for a loop that neither LLVM nor the assembler may unroll: every kernel gets its own copy of this code.
pub fn rolled(count: u32) -> impl Iterator<Item = u32> {
    let mut next = 0;
    core::iter::from_fn(move || {
        let index: u32;
        // SAFETY: this copies the counter, so that LLVM cannot tell how often the loop runs.
        unsafe {
            asm!(".pragma \"nounroll\"; mov.u32 {}, {};", out(reg32) index, in(reg32) next, options(nomem, nostack))
        };
        next = index + 1;
        (index < count).then_some(index)
    })
}

pub fn trap() -> ! {
    // SAFETY: `trap` ends the kernel.
    unsafe { asm!("trap;", options(noreturn, nostack)) }
}

pub fn exit() -> ! {
    // SAFETY: `exit` ends the thread, and nothing on the device has a destructor to run.
    unsafe { asm!("exit;", options(noreturn, nostack)) }
}
