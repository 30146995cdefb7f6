//! Where an allocator's declarations come in.

use std::collections::VecDeque;
use std::ffi::c_int;
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicBool, Ordering};

use parking_lot::Mutex;
use ptxsan_host_rt::{Declaration, Error, Stack, driver_code};

use crate::process::CheckedProcess;

/// Declarations from a stream's host function, which may not call the driver. They wait for a thread that may.
static PUT_OFF: Mutex<VecDeque<(u64, Declaration, Stack)>> = Mutex::new(VecDeque::new());
static ANY_PUT_OFF: AtomicBool = AtomicBool::new(false);

/// What `include/ptxsan.h` and `ptxsan::Pool` call. Programs hold its name and its codes, so neither may change.
#[unsafe(no_mangle)]
extern "C" fn __ptxsan_declare(code: c_int, address: u64, size: u64) {
    if let Some(declaration) = Declaration::from_code(code, size) {
        declare(address, declaration);
    }
}

/// Before the process has used CUDA there is no memory to declare anything about.
pub fn declare(address: u64, declaration: Declaration) {
    let Some(process) = CheckedProcess::started().filter(|_| address != 0) else { return };
    let declared = catch_unwind(AssertUnwindSafe(|| {
        let stack = Stack::capture();
        if !process.runtime.pools.may_call_the_driver() {
            PUT_OFF.lock().push_back((address, declaration, stack));
            return ANY_PUT_OFF.store(true, Ordering::Release);
        }
        apply_deferred(process);
        apply(process, address, &declaration, &stack);
        process.contexts.poll(process);
        process.publish();
    }));
    declared.unwrap_or_else(|_| process.fail("internal error in a pool's declaration; please report it"));
}

/// Applies what was put off, in its order, and what was mapped before there was a context.
pub fn apply_deferred(process: &CheckedProcess) {
    static TURN: Mutex<()> = Mutex::new(());
    process.contexts.catch_up(process);
    if !ANY_PUT_OFF.load(Ordering::Acquire) || !process.runtime.pools.may_call_the_driver() {
        return;
    }
    let _turn = TURN.lock();
    let next = || {
        let mut put_off = PUT_OFF.lock();
        // Lowered only once the last is applied, so that no other thread overtakes it.
        ANY_PUT_OFF.store(!put_off.is_empty(), Ordering::Release);
        put_off.pop_front()
    };
    std::iter::from_fn(next).for_each(|(address, declaration, stack)| apply(process, address, &declaration, &stack));
}

fn apply(process: &CheckedProcess, address: u64, declaration: &Declaration, stack: &Stack) {
    match process.runtime.pools.declare(address, declaration, stack) {
        Err(error @ Error::Reported(_)) => drop(process.to_status::<()>(Err(error))),
        Err(error) if driver_code(&error) == ptxsan_driver::CUresult::OUT_OF_MEMORY => {
            process.fail(format!("cannot track a pool's piece at {address:#x}: {error}"));
        }
        // A context is ruined or gone, and runs no kernel that could mind.
        _ => {}
    }
}
