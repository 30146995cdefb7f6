//! device-rt as the instrumenter sees it: its text, and the names that checked code uses.

use ptxsan_abi::check::Operation;

pub(crate) const TEXT: &str = include_str!("../../device-rt/device-rt.ptx");
/// The start of the names of special registers that it reads, and old targets lack.
pub(crate) const RESERVED_SHARED: &str = "%reserved_smem_offset_";

pub(crate) const CHECK: &str = "__asan_check";
pub(crate) const ABORT: &str = "__asan_abort";
pub(crate) const BOUNDS: &str = "__asan_bounds";
pub(crate) const RESOLVE: &str = "__asan_resolve";
pub(crate) const MOVE: &str = "__asan_move";
pub(crate) const FILL: &str = "__asan_fill";
pub(crate) const PRINT: &str = "__asan_printf";
pub(crate) const PANIC: &str = "__asan_panic";
pub(crate) const TILE: &str = "__asan_tile";
pub(crate) const COLUMN: &str = "__asan_column";
pub(crate) const TEXEL: &str = "__asan_texel";
pub(crate) const OPEN_MAP: &str = "__asan_open_map";
pub(crate) const CLOSE_MAP: &str = "__asan_close_map";
pub(crate) const SCREEN: &str = "__asan_screen";
pub(crate) const SCREEN_SYMBOL: &str = "__asan_screen_symbol";
pub(crate) const SCREEN_SHARED: &str = "__asan_screen_shared";
pub(crate) const SCREEN_GLOBAL: &str = "__asan_screen_global";
pub(crate) const CHECK_DEFERRED: &str = "__asan_check_deferred";
/// The runtime's name for dynamic shared memory.
pub(crate) const DYNAMIC_SHARED: &str = "__ptxsan_dynamic_shared";
/// For each cluster, modulo their number, the key of the last one that stalled.
pub(crate) const STALLED: &str = "__ptxsan_stalled";
/// More clusters than a device runs at once.
pub(crate) const STALLED_SLOTS: u64 = 1 << 13;

/// One of the functions that LLVM's AddressSanitizer pass calls, or that stand for the runtime in Rust kernels.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum AsanEntryPoint {
    /// With no size, the call gives it.
    Access {
        operation: Operation,
        size: Option<u64>,
        recovers: bool,
    },
    Move,
    Fill,
    /// A range that a kernel asks about, in the module's own mode and beside the usual checks.
    Asked(Operation),
    Panic,
    /// `vprintf`, where it may read a string.
    Print,
}

impl AsanEntryPoint {
    pub fn named(name: &str) -> Option<Self> {
        let name = name.strip_prefix("__asan_")?;
        let (name, recovers) = name.strip_suffix("_noabort").map_or((name, false), |name| (name, true));
        let (operation, size) = match name {
            "memcpy" | "memmove" if !recovers => return Some(Self::Move),
            "memset" if !recovers => return Some(Self::Fill),
            _ => match name.strip_prefix("load") {
                Some(size) => (Operation::Read, size),
                None => (Operation::Write, name.strip_prefix("store")?),
            },
        };
        matches!(size, "1" | "2" | "4" | "8" | "16" | "N").then(|| Self::Access {
            operation,
            size: size.parse().ok(),
            recovers,
        })
    }

    pub fn arguments(self) -> usize {
        match self {
            Self::Access { size: Some(_), .. } => 1,
            Self::Access { size: None, .. } | Self::Asked(_) | Self::Print => 2,
            Self::Panic => 0,
            Self::Move | Self::Fill => 3,
        }
    }
}
