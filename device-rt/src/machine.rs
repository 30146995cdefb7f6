//! What the runtime needs of PTX that Rust has no words for.

use core::arch::{asm, global_asm};
use core::mem::transmute_copy;
use core::ops::Range;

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
    let row = special!("%ctaid.z").wrapping_mul(special!("%nctaid.y")).wrapping_add(special!("%ctaid.y"));
    row.wrapping_mul(special!("%nctaid.x")).wrapping_add(special!("%ctaid.x"))
}

/// The number of the launch in its context.
pub fn grid_id() -> u64 {
    let id: u64;
    // SAFETY: reading a special register has no effect.
    unsafe { asm!("mov.u64 {}, %gridid;", out(reg64) id, options(nomem, nostack)) };
    id
}

/// The address of the driver's workspace for `grid.sync()`, in a cooperative launch.
pub fn grid_workspace() -> u64 {
    u64::from(special!("%envreg1")) << 32 | u64::from(special!("%envreg2"))
}

/// The shared address at which the block's shared memory ends. The dynamic part comes last.
pub fn shared_end() -> u32 {
    special!("__ptxsan_dynamic_shared").wrapping_add(special!("%dynamic_smem_size"))
}

/// The offsets in shared memory of the region that the driver reserves. Old targets lack these registers, so the
/// instrumenter puts 0 in their place in a module that reads none of them itself.
pub fn reserved_shared() -> Range<u32> {
    let start = special!("%reserved_smem_offset_begin");
    start..special!("%reserved_smem_offset_end").max(start.wrapping_add(special!("%reserved_smem_offset_cap")))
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

/// A pointer to the thread's own stack. It takes one register where a generic one takes four.
#[derive(Clone, Copy)]
pub struct Local(u32);

impl Local {
    #[inline(always)]
    pub fn new<T>(pointer: *mut T) -> Self {
        let local: u64;
        // SAFETY: `cvta` only computes a number.
        unsafe {
            asm!("cvta.to.local.u64 {}, {};", out(reg64) local, in(reg64) pointer as u64, options(pure, nomem, nostack))
        };
        Self(local as u32)
    }

    #[inline(always)]
    pub fn at(address: u32) -> Self {
        Self(address)
    }

    #[inline(always)]
    pub fn plus(self, bytes: u32) -> Self {
        Self(self.0 + bytes)
    }

    /// # Safety
    /// There must be a `T`, of 4 or 8 bytes, `OFFSET` bytes on.
    #[inline(always)]
    pub unsafe fn read<T, const OFFSET: usize>(self) -> T {
        let (narrow, wide): (u32, u64);
        // SAFETY: the caller's promise.
        unsafe {
            if const { is_wide::<T>() } {
                asm!("ld.local.u64 {}, [{}+{}];", out(reg64) wide, in(reg32) self.0, const OFFSET, options(nostack));
                transmute_copy(&wide)
            } else {
                asm!("ld.local.u32 {}, [{}+{}];", out(reg32) narrow, in(reg32) self.0, const OFFSET, options(nostack));
                transmute_copy(&narrow)
            }
        }
    }

    /// # Safety
    /// There must be room for a `T`, of 4 or 8 bytes, `OFFSET` bytes on.
    #[inline(always)]
    pub unsafe fn write<T, const OFFSET: usize>(self, value: T) {
        // SAFETY: the caller's promise.
        unsafe {
            if const { is_wide::<T>() } {
                let wide: u64 = transmute_copy(&value);
                asm!("st.local.u64 [{}+{}], {};", in(reg32) self.0, const OFFSET, in(reg64) wide, options(nostack));
            } else {
                let narrow: u32 = transmute_copy(&value);
                asm!("st.local.u32 [{}+{}], {};", in(reg32) self.0, const OFFSET, in(reg32) narrow, options(nostack));
            }
        }
    }
}

const fn is_wide<T>() -> bool {
    assert!(matches!(size_of::<T>(), 4 | 8));
    size_of::<T>() == 8
}

/// The address of the `u64` in `table` whose index is `count` bits of `word` from `start`. LLVM needs more instructions
/// for it, and more registers.
#[inline(always)]
pub fn entry(table: u64, word: u32, start: u32, count: u32) -> u64 {
    let index = word >> start & ((1 << count) - 1);
    let place: u64;
    // SAFETY: this only computes a number.
    unsafe {
        asm!("mad.wide.u32 {}, {}, 8, {};", out(reg64) place, in(reg32) index, in(reg64) table, options(pure, nomem, nostack))
    };
    place
}

/// Reads global memory `OFFSET` bytes past `at`. LLVM would merge neighbouring reads, into registers that are scarce.
///
/// # Safety
/// There must be a `u64` there.
#[inline(always)]
pub unsafe fn load_cached<const OFFSET: usize>(at: *const u64) -> u64 {
    let value: u64;
    // SAFETY: the caller's promise.
    unsafe {
        asm!("ld.global.u64 {}, [{}+{}];", out(reg64) value, in(reg64) at, const OFFSET, options(pure, readonly, nostack))
    };
    value
}

/// In a form that LLVM does not widen again.
#[inline(always)]
pub fn high_half(number: u64) -> u32 {
    let high: u32;
    // SAFETY: this only computes a number.
    unsafe {
        asm!("{{ .reg .b32 low; mov.b64 {{low, {}}}, {}; }}", out(reg32) high, in(reg64) number, options(pure, nomem, nostack))
    };
    high
}

/// Both tests in one compare.
#[inline(always)]
pub fn is_even_and_nonzero(number: u64) -> bool {
    let reversed: i64;
    // SAFETY: this only computes a number.
    unsafe { asm!("brev.b64 {}, {};", out(reg64) reversed, in(reg64) number, options(pure, nomem, nostack)) };
    reversed > 0
}

/// A copy of which LLVM knows nothing, so that it cannot tell how often a loop runs.
#[inline(always)]
pub fn opaque(number: u32) -> u32 {
    let copy: u32;
    // SAFETY: this only copies a number.
    unsafe { asm!("mov.u32 {}, {};", out(reg32) copy, in(reg32) number, options(nomem, nostack)) };
    copy
}

/// `0..count`, for a loop that LLVM may not unroll: every kernel gets its own copy of this code.
pub fn rolled(count: u32) -> impl Iterator<Item = u32> {
    let mut next = 0;
    core::iter::from_fn(move || {
        let index = opaque(next);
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
