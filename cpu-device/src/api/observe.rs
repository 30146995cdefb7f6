//! The device's own calls by which work is observed for races and misused barriers, and the findings are fetched.

use super::prelude::*;
use crate::observation::REQUEST;

pub fn ptxsanObserveWork(tag: u64, checks: u32) -> Result {
    REQUEST.set((tag, checks));
    Ok(())
}

pub unsafe fn ptxsanCtxTakeFindings(json: *mut *const c_char, context: Arc<Context>) -> Result {
    let findings = context.findings.lock().take();
    let mut taken = context.taken_findings.lock();
    *taken = (!findings.is_empty()).then(|| DeviceFinding::to_json(&findings));
    // SAFETY: the caller passes room for a pointer.
    unsafe { Out::from_c(json) }?.set(taken.as_ref().map_or(std::ptr::null(), |json| json.as_ptr()))
}

pub unsafe fn ptxsanCtxGetObservedPtx(
    text: *mut *const c_char,
    length: Out<usize>,
    module: u64,
    context: Arc<Context>,
) -> Result {
    let findings = context.findings.lock();
    let found = findings.text_of(module).ok_or(CUresult::NOT_FOUND)?.trim_end_matches('\0');
    length.set(found.len())?;
    // SAFETY: the caller passes room for a pointer.
    unsafe { Out::from_c(text) }?.set(found.as_ptr().cast::<c_char>())
}
