//! Exported symbols that are bound at their first call, as a PLT's are.
//!
//! An export knows nothing of its signature: it jumps to a hook or into the driver with registers and stack as the
//! caller left them. So a function that ptxsan has never heard of is forwarded exactly.

use std::ffi::c_void;
use std::sync::atomic::{AtomicPtr, Ordering};

use ptxsan_driver::CUresult;

/// Gives the target of a symbol at its first call. It must not panic.
pub type Resolver = fn(&'static str) -> *mut c_void;

/// One exported symbol.
#[repr(C)]
pub struct Export {
    /// Where the trampoline jumps to. The assembly below counts on it being the first field.
    target: AtomicPtr<c_void>,
    /// Its name.
    pub symbol: &'static str,
    /// The exported function itself.
    pub entry: unsafe extern "C" fn(),
    resolve: Resolver,
}

impl Export {
    /// A symbol that is not bound yet.
    pub const fn new(symbol: &'static str, entry: unsafe extern "C" fn(), resolve: Resolver) -> Self {
        Self { target: AtomicPtr::new(bind as *mut c_void), symbol, entry, resolve }
    }
}

/// The target of every symbol if there is no driver.
pub extern "C" fn no_driver() -> CUresult {
    CUresult::NO_DEVICE
}

/// The target of a symbol that the driver lacks.
pub extern "C" fn no_function() -> CUresult {
    CUresult::NOT_SUPPORTED
}

extern "C" fn resolve(export: &Export) -> *mut c_void {
    let target = (export.resolve)(export.symbol);
    export.target.store(target, Ordering::Release);
    target
}

/// Entered with the [`Export`] in r11. Keeps the argument registers across [`resolve`], then jumps to its answer.
#[cfg(target_arch = "x86_64")]
#[unsafe(naked)]
unsafe extern "C" fn bind() {
    std::arch::naked_asm!(
        ".irp r, rdi, rsi, rdx, rcx, r8, r9", "push \\r", ".endr",
        "sub rsp, 72",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7", "movq [rsp + 8 * \\n], xmm\\n", ".endr",
        "mov rdi, r11",
        "call {resolve}",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7", "movq xmm\\n, [rsp + 8 * \\n]", ".endr",
        "add rsp, 72",
        ".irp r, r9, r8, rcx, rdx, rsi, rdi", "pop \\r", ".endr",
        "jmp rax",
        resolve = sym resolve,
    )
}

/// Entered with the [`Export`] in x17. Keeps the argument registers across [`resolve`], then jumps to its answer.
#[cfg(target_arch = "aarch64")]
#[unsafe(naked)]
unsafe extern "C" fn bind() {
    std::arch::naked_asm!(
        "stp x29, x30, [sp, -144]!",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7", "str x\\n, [sp, 16 + 16 * \\n]", "str d\\n, [sp, 24 + 16 * \\n]", ".endr",
        "mov x0, x17",
        "bl {resolve}",
        "mov x16, x0",
        ".irp n, 0, 1, 2, 3, 4, 5, 6, 7", "ldr x\\n, [sp, 16 + 16 * \\n]", "ldr d\\n, [sp, 24 + 16 * \\n]", ".endr",
        "ldp x29, x30, [sp], 144",
        "br x16",
        resolve = sym resolve,
    )
}

/// Defines each symbol, and gives a slice of their [`Export`]s.
#[macro_export]
macro_rules! export_symbols {
    ($resolve:path; $($symbol:ident)*) => {
        &[$({
            static EXPORT: $crate::trampoline::Export =
                $crate::trampoline::Export::new(stringify!($symbol), $symbol, $resolve);

            #[unsafe(naked)]
            #[unsafe(no_mangle)]
            unsafe extern "C" fn $symbol() {
                #[cfg(target_arch = "x86_64")]
                std::arch::naked_asm!("lea r11, [rip + {0}]", "jmp [r11]", sym EXPORT);
                #[cfg(target_arch = "aarch64")]
                std::arch::naked_asm!("adrp x17, {0}", "add x17, x17, :lo12:{0}", "ldr x16, [x17]", "br x16", sym EXPORT);
            }
            &EXPORT
        }),*]
    };
}
