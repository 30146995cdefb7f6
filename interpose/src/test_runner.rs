//! The call by which a test runner, such as the pytest plugin, ends a test. `ptxsan_run_protocol` has the protocol.

use std::panic::catch_unwind;

use crate::process::CheckedProcess;

/// Waits for the process's kernels and takes their reports. From then on, a fault that was seen before is new again.
///
/// False if the process had used CUDA before the runner set its variable, so that findings do not reach the runner.
#[unsafe(no_mangle)]
extern "C" fn ptxsan_between_tests() -> bool {
    let Some(process) = CheckedProcess::started() else { return true };
    let settle = || {
        process.contexts.settle_all(process);
        process.reporter().forget_findings();
    };
    if catch_unwind(std::panic::AssertUnwindSafe(settle)).is_err() {
        process.fail("internal error between two tests; please report it");
    }
    process.plan.test_findings.is_some()
}
