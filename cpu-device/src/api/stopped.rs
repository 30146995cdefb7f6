//! Where the threads of a launch were when it had to be stopped.

use super::function::KernelFunction;
use super::prelude::*;
use ptxsan_executor::{Fault, ThreadGroup};

pub(super) fn note_stopped(context: &Context, function: &KernelFunction, fault: &Fault) {
    let line = |&ThreadGroup { activity, ref stack, threads, block, thread }: &ThreadGroup| {
        let lines = stack.iter().map(|(_, line)| *line).collect();
        StoppedThreads { threads, block, thread, lines, activity: activity.to_string() }.to_line()
    };
    if !fault.thread_groups.is_empty() && context.sticky_error().is_ok() {
        let thread_groups: String = fault.thread_groups.iter().map(line).collect();
        let texts = [&function.kernel().name, function.loaded.text(), &thread_groups];
        context.stopped.get_or_init(|| texts.map(|text| CString::new(text.trim_end_matches('\0')).unwrap_or_default()));
    }
}

pub unsafe fn ptxsanCtxGetStoppedThreads(texts: *mut *const c_char, context: Arc<Context>) -> Result {
    let stopped = context.stopped.get().ok_or(CUresult::NOT_FOUND)?;
    // SAFETY: the caller passes room for three pointers.
    unsafe { Out::from_c(texts.cast()) }?.set(stopped.each_ref().map(|text| text.as_ptr()))
}
