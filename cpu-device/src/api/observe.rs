//! The device's own calls by which work is observed, and the findings are fetched.

use super::prelude::*;
use crate::observation::{DEFINEDNESS, REQUEST, STAGING};
use crate::work::fill_unwritten;

pub fn ptxsanObserveWork(tag: u64, checks: u32) -> Result {
    REQUEST.set((tag, checks));
    Ok(())
}

/// Only device and managed memory that no other process or address shares can be unwritten.
pub fn ptxsanSetUnwritten(address: CUdeviceptr, size: u64, is_unwritten: u32) -> Result {
    let memory = memory()?;
    let found = memory.find(address).filter(|found| found.holds(address, size)).ok_or(CUresult::INVALID_VALUE)?;
    let bytes = address..address + size;
    if is_unwritten == 0 {
        DEFINEDNESS.forget(bytes);
    } else if matches!(found.kind, Kind::Device | Kind::Pooled(_) | Kind::Managed) && found.file.lock().is_none() {
        fill_unwritten(memory, bytes.clone());
        DEFINEDNESS.unwrite(bytes, found.kind.is_managed());
    }
    Ok(())
}

pub fn ptxsanCountUnwritten(count: Out<u64>, first: Out<u64>, address: CUdeviceptr, size: u64) -> Result {
    let found = DEFINEDNESS.count_unwritten(&memory()?.space, address..address.saturating_add(size));
    count.set(found.0).and(first.set(found.1))
}

pub fn ptxsanStageCopies(staging: u32) -> Result {
    STAGING.set(staging.try_into().ok().map(Staging));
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
