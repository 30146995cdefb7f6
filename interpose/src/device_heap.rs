//! The heap behind in-kernel `malloc`. The driver's is larger than the program thinks, to make room for the checks.

use ptxsan_driver::CUlimit;

use crate::call::{Call, Status};
use crate::contexts::{Context, current_handle};
use crate::kernels::Named;

/// Call it before an unchecked kernel can run.
pub fn expect_unchecked(context: &Context, kernel: Option<&Named>) {
    if kernel.is_some_and(|kernel| kernel.code.uses_heap_unchecked) {
        context.sanitizer.expect_unchecked_heap_user();
    }
}

fn heap_owner(call: &Call, limit: CUlimit) -> Option<std::sync::Arc<Context>> {
    call.session.contexts.known(current_handle(call.session).filter(|_| limit == CUlimit::MALLOC_HEAP_SIZE)?)
}

/// # Safety
/// `value` is as the driver takes it.
pub unsafe fn get_limit(call: &Call, value: *mut usize, limit: CUlimit) -> Status {
    call.forward()?;
    if let Some(known) = heap_owner(call, limit).and_then(|context| context.sanitizer.device_heap_limit()) {
        // SAFETY: the driver has just written it.
        unsafe { *value = known as usize };
    }
    Ok(())
}

pub fn set_limit(call: &Call, limit: CUlimit, value: usize) -> Status {
    match heap_owner(call, limit) {
        Some(context) if context.sanitizer.device_heap_limit() == Some(value as u64) => Ok(()),
        Some(context) => call.forward().inspect(|()| context.sanitizer.forget_device_heap_limit()),
        None => call.forward(),
    }
}
