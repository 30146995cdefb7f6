//! Loads a kernel's entries ahead of its launches, where a load at a launch could hang the program.
//!
//! A load may wait for all that the context runs. So a program whose work waits for later work loads its kernels first:
//! by asking for that, by a query, by looking a function up, or by an earlier launch. The first loads all entries at
//! once. Runtimes and libraries do the others in any case, so those load all only from the first *waiter* on, which is any
//! work that might wait for later work. Just before it, the entries are loaded of all kernels that the program has loaded.

use std::ffi::c_int;
use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Once};

use ptxsan_driver::{CUdevice, CUfunction, CUfunction_attribute, CUkernel, CUresult, CUstream};
use ptxsan_host_rt::{Kernel, is_library_algorithm};

use crate::call::{Call, Status, answer};
use crate::contexts::Context;
use crate::instrumentation::is_self_contained;
use crate::kernels::{Named, named};
use crate::launch::context_for;
use crate::session::Session;

pub struct Waiters {
    are_expected: AtomicBool,
    catching_up: Once,
}

impl Default for Waiters {
    fn default() -> Self {
        Self { are_expected: false.into(), catching_up: Once::new() }
    }
}

/// Call it before a waiter is submitted.
pub fn expect_waiter(session: &Session) {
    session.waiters.catching_up.call_once_force(|_| {
        session.waiters.are_expected.store(true, Ordering::SeqCst);
        let all: Vec<_> = session.handles.lock().kernels.values().cloned().collect();
        for named in all {
            note_look_up(session, &named);
            for (context, kernel) in named.code.kernels_named(&named.symbol) {
                session.contexts.known(context).inspect(|context| context.sanitizer.preload(&kernel));
            }
        }
    });
}

/// Call it when the program has got a handle. A function is loaded by that, and a `CUkernel` is not.
pub fn note_look_up(session: &Session, Named { code, symbol, context }: &Named) {
    if let Some(context) = context.filter(|_| session.waiters.are_expected.load(Ordering::SeqCst) && code.table.is_ok())
        && let Ok(context) = session.contexts.get(session, context)
        && let Ok(kernel) = code.kernel(session, &context, symbol)
    {
        context.sanitizer.preload(&kernel);
    }
}

/// Call it before a kernel is launched, or put in a graph.
pub fn note_launch(session: &Session, context: &Context, kernel: &Kernel) {
    if kernel.may_wait() {
        expect_waiter(session);
    }
    preload_if_waited_for(session, context, kernel);
}

/// Call it before an unchecked kernel can run. Nothing shows whether that waits, unless its library is known.
pub fn note_unchecked(session: &Session, kernel: Option<&Named>) {
    let never_waits = |Named { code, symbol, .. }: &Named| {
        code.table.as_ref().is_err_and(is_self_contained) || is_library_algorithm(symbol) || is_torch_operator(symbol)
    };
    if !kernel.is_some_and(never_waits) {
        expect_waiter(session);
    }
}

/// Whether it is in `at::native`. PyTorch's kernels for communication are elsewhere.
fn is_torch_operator(symbol: &str) -> bool {
    symbol.starts_with("_ZN2at6native")
}

fn preload_if_waited_for(session: &Session, context: &Context, kernel: &Kernel) {
    if session.waiters.are_expected.load(Ordering::SeqCst) {
        context.sanitizer.preload(kernel);
    }
}

/// A checked kernel that the program has loaded by this call.
fn loaded(call: &Call, handle: usize) -> Option<(Arc<Named>, Arc<Context>, Arc<Kernel>)> {
    let named = named(call, handle).filter(|named| named.code.table.is_ok())?;
    let context = context_for(call, Some(&named), CUstream::NULL).ok()?;
    let kernel = named.code.kernel(call.session, &context, &named.symbol).ok()?;
    preload_if_waited_for(call.session, &context, &kernel);
    Some((named, context, kernel))
}

/// The own entry of such a kernel, if `handle` is not that already and the kernel `depends_on_answer`.
fn answering(
    call: &Call,
    handle: usize,
    depends_on_answer: impl FnOnce(&Kernel) -> bool,
) -> Option<(Arc<Context>, CUfunction)> {
    let (named, context, kernel) = loaded(call, handle)?;
    (named.code.is_on_demand() && kernel.is_measured_by_own_entry() && depends_on_answer(&kernel))
        .then(|| context.sanitizer.own_entry(&kernel))
        .map(|own| (context, own))
}

pub fn load(call: &Call, function: CUfunction) -> Status {
    call.forward()?;
    loaded(call, function.0).inspect(|(_, context, kernel)| context.sanitizer.preload(kernel));
    Ok(())
}

/// Puts an occupancy query to the own entry, if that is to answer.
pub fn occupancy(call: &Call, function: CUfunction, ask: impl FnOnce(CUfunction) -> CUresult) -> Status {
    answering(call, function.0, |_| true).map_or_else(|| call.forward(), |(_, own)| ask(own).ok())
}

/// Forwards the query of an attribute. If the kernel's blocks may wait for each other, the own entry answers for those from
/// which a program may work out how many of them run at once.
///
/// # Safety
/// `value` is null or valid for a write.
pub unsafe fn attribute(call: &Call, value: *mut c_int, attribute: CUfunction_attribute, handle: usize) -> Status {
    use CUfunction_attribute as Attribute;
    call.forward()?;
    let depends_on_checks =
        matches!(attribute, Attribute::MAX_THREADS_PER_BLOCK | Attribute::NUM_REGS | Attribute::LOCAL_SIZE_BYTES);
    let Some((context, own)) = answering(call, handle, |kernel| depends_on_checks && kernel.may_synchronize_blocks())
    else {
        return Ok(());
    };
    let _entered = context.sanitizer.enter();
    // SAFETY: as the caller promises, and the function is loaded.
    unsafe { call.driver.cuFuncGetAttribute(value, attribute, own) }.ok()
}

/// The same for a `CUkernel`. Only the thread's context is at hand to load it in.
///
/// # Safety
/// As for [`attribute`].
pub unsafe fn kernel_attribute(
    call: &Call,
    value: *mut c_int,
    which: CUfunction_attribute,
    (kernel, device): (CUkernel, CUdevice),
) -> Status {
    // SAFETY: as the caller promises, and the result is valid for a write.
    unsafe {
        let is_current = answer(|current| call.driver.cuCtxGetDevice(current)) == Ok(device);
        if is_current { attribute(call, value, which, kernel.0) } else { call.forward() }
    }
}
