//! Makes of one case a test for each way of checking it.

use std::env;

use ptxsan::Checks;
use ptxsan_test_toolkit::{Build, alone};

/// How a case's kernels are compiled and checked.
#[derive(Clone, Copy, Debug)]
pub struct Mode {
    pub checks: Checks,
    pub recover: bool,
    pub build: Build,
}

impl Mode {
    /// The mode in a test's name, such as `calls_abort_debug`.
    fn named(name: &str) -> Self {
        Self {
            checks: if name.contains("calls") { Checks::Calls } else { Checks::Inline },
            recover: name.contains("recover"),
            build: if name.contains("debug") { Build::DeviceDebug } else { Build::LineInfo },
        }
    }
}

/// `cases!(MODES: a, b)` makes the tests `a::inline_recover`, `a::calls_abort` and so on, of `fn a(Mode)`.
macro_rules! cases {
    (every_mode: $($case:ident),+ $(,)?) => {
        cases!([inline_recover, calls_recover, inline_recover_debug, calls_recover_debug, inline_abort, calls_abort]: $($case),+);
    };
    (recover: $($case:ident),+ $(,)?) => {
        cases!([inline_recover, calls_recover, inline_recover_debug, calls_recover_debug]: $($case),+);
    };
    (optimized: $($case:ident),+ $(,)?) => {
        cases!([inline_recover, calls_recover, inline_abort, calls_abort]: $($case),+);
    };
    ($modes:tt: $($case:ident),+ $(,)?) => { $(cases!(@one $case $modes);)+ };
    (@one $case:ident [$($mode:ident),+]) => {
        mod $case {
            $(#[test] fn $mode() { crate::mode::run(stringify!($mode), super::$case) })+
        }
    };
}

/// Runs a case. A trap ruins CUDA for the whole process, so in abort mode the test starts itself again, alone.
/// With `PTXSAN_TEST_ISOLATE` set every case does, which tells the one that crashes a GPU from its victims.
pub fn run(mode: &str, case: fn(Mode)) {
    let mode = Mode::named(mode);
    let needs_process = !mode.recover || env::var_os("PTXSAN_TEST_ISOLATE").is_some();
    if needs_process { alone(|| case(mode)) } else { case(mode) }
}
