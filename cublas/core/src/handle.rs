//! Handles, and what a program sets on them. A handle is a number that is never given out twice.

use std::collections::BTreeMap;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use ptxsan_driver::CUstream;

use crate::{Call, Error, Name, Result, Status, context};

/// Only the stream and the pointer mode change what a call does. The rest is kept to be read back.
#[derive(Clone, Copy, Default)]
pub struct Settings {
    /// Where work goes.
    pub stream: CUstream,
    /// `cublasPointerMode_t`.
    pub pointer_mode: u32,
    /// `cublasAtomicsMode_t`.
    pub atomics_mode: u32,
    /// `cublasMath_t`.
    pub math_mode: u32,
    /// The multiprocessors to plan for.
    pub sm_count_target: u32,
    /// `cublasEmulationStrategy_t`.
    pub emulation_strategy: u32,
}

static HANDLES: Mutex<BTreeMap<u64, Settings>> = Mutex::new(BTreeMap::new());

const UNKNOWN: Error = Error::Status(Status::NOT_INITIALIZED);

/// A new handle. It also sets the thread's context up.
pub fn create() -> Result<u64> {
    static NEXT: AtomicU64 = AtomicU64::new(0x1000);
    context::current().or(Err(UNKNOWN))?;
    let handle = NEXT.fetch_add(16, Ordering::Relaxed);
    HANDLES.lock().insert(handle, Settings::default());
    Ok(handle)
}

/// Ends a handle, and waits for the device.
pub fn destroy(handle: u64) -> Result {
    HANDLES.lock().remove(&handle).ok_or(UNKNOWN)?;
    context::synchronize();
    Ok(())
}

/// What is set on a handle.
pub fn settings(handle: u64) -> Result<Settings> {
    HANDLES.lock().get(&handle).copied().ok_or(UNKNOWN)
}

/// Changes that, if the new value `is_valid`.
pub fn set(handle: u64, is_valid: bool, change: impl FnOnce(&mut Settings)) -> Result {
    let mut handles = HANDLES.lock();
    let settings = handles.get_mut(&handle).ok_or(UNKNOWN)?;
    crate::require(is_valid, "value").map(|()| change(settings))
}

/// Begins a routine.
pub fn call(name: Name, handle: u64) -> Result<Call> {
    let Settings { stream, pointer_mode, .. } = settings(handle)?;
    Ok(Call { cu: context::current()?, name, stream, scalars_on_device: pointer_mode == 1 })
}
