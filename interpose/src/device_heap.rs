//! The heap behind in-kernel `malloc`.

use crate::contexts::Context;
use crate::kernels::Named;

/// Call it before an unchecked kernel can run.
pub fn expect_unchecked(context: &Context, kernel: Option<&Named>) {
    if kernel.is_some_and(|kernel| kernel.code.uses_heap_unchecked) {
        context.sanitizer.expect_unchecked_heap_user();
    }
}
