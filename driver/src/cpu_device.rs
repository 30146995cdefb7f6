//! What the CPU device can tell of kernels that fail, run long, or never end.

use std::ffi::{CStr, CString};
use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{CUcontext, Driver};

/// What caused a context's sticky error. It crosses the C interface as JSON, since the CPU device may be a library of
/// another release.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct DeviceFault {
    /// What happened, in words that name no place.
    pub cause: String,
    /// For a failed `assert`, its message.
    pub assertion: Option<String>,
    /// Whether threads wait for each other, and none can go on.
    pub is_deadlock: bool,
    /// What `ptxsanObserveWork` was given before the work was submitted.
    pub tag: u64,
    /// The kernel that it happened in; `None` for a copy or a fill.
    pub kernel: Option<StoppedKernel>,
}

/// A kernel that did not run to its end.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoppedKernel {
    /// As the PTX spells it.
    pub symbol: String,
    /// The text of its module.
    pub ptx: String,
    /// The thread at fault.
    pub at_fault: ThreadLocation,
    /// After a deadlock or a timeout, where its threads were that had started and not exited.
    pub threads: Vec<StoppedThreads>,
}

/// A thread, and where it is in the code.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct ThreadLocation {
    /// `%ctaid`
    pub block: [u32; 3],
    /// `%tid`
    pub thread: [u32; 3],
    /// The instruction's PTX line, and then that of each call which led there.
    pub lines: Vec<u32>,
}

/// Threads that were at one instruction, by the same calls, when the CPU device stopped their kernel.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default)]
pub struct StoppedThreads {
    /// How many.
    pub count: u64,
    /// The first of them.
    pub first: ThreadLocation,
    /// What they were doing, in words.
    pub activity: String,
}

impl DeviceFault {
    /// One that is no kernel's.
    pub fn new(cause: impl Into<String>) -> Self {
        Self { cause: cause.into(), ..Self::default() }
    }

    /// As it crosses the C interface.
    pub fn to_json(&self) -> CString {
        CString::new(serde_json::to_vec(self).expect("it has no map")).expect("JSON escapes NUL")
    }
}

impl Driver {
    /// Has the CPU device stop any kernel of the context that runs for longer. False for a GPU.
    pub fn set_timeout(&self, context: CUcontext, timeout: Duration) -> bool {
        // SAFETY: the CPU device checks the handle.
        unsafe { self.ptxsanCtxSetTimeout(timeout.as_nanos().try_into().unwrap_or(u64::MAX), context) }.ok().is_ok()
    }

    /// The symbol of the kernel that has been running longest on the CPU device, its blocks that have ended, and all.
    pub fn running_kernel(&self) -> Option<(String, u64, u64)> {
        let (mut name, mut done, mut blocks) = ([0u8; 4096], 0, 0);
        // SAFETY: `name` is as long as we say, and the counts are valid for a write.
        unsafe { self.ptxsanGetRunningKernel(name.as_mut_ptr().cast(), name.len(), &mut done, &mut blocks) }
            .ok()
            .ok()?;
        Some((CStr::from_bytes_until_nul(&name).ok()?.to_string_lossy().into_owned(), done, blocks))
    }

    /// What caused the sticky error of the context (null: the current one). Only the CPU device knows.
    ///
    /// # Safety
    /// The context must live until this returns.
    pub unsafe fn last_fault(&self, context: CUcontext) -> Option<DeviceFault> {
        let mut json = std::ptr::null();
        // SAFETY: the device writes a C string, which lasts as long as the context.
        let json = unsafe { self.ptxsanCtxGetFault(&mut json, context).ok().map(|()| CStr::from_ptr(json)) }.ok()?;
        serde_json::from_slice(json.to_bytes()).ok()
    }
}
